//! Checks a machine for one broker's settings, and measures its disks.
//!
//! It changes no setting and leaves no file. A check that cannot be made is reported as such.

mod capacity;
mod cpu;
mod finding;
mod measure;
mod memory;
mod placement;
mod process;
mod sockets;
mod storage;

use std::collections::BTreeSet;

use serde::Serialize;

use super::Tree;
use super::devices::Card;
use crate::config::{BrokerConfig, cgroup_dirs};
use capacity::Capacity;
pub(crate) use finding::Status;
use finding::{Finding, ok, warning};
use measure::Speed;
pub(crate) use measure::{Bounds, MIN_MEASURE_BYTES, Measure};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
pub(crate) struct Report {
    format_version: u32,
    pub(crate) findings: Vec<Finding>,
    disks: Vec<Speed>,
    pub(crate) capacity: Capacity,
}

impl Report {
    pub(crate) fn count(&self, status: Status) -> usize {
        self.findings.iter().filter(|finding| finding.status == status).count()
    }
}

/// A machine, and the broker that is to run on it.
struct Host<'a> {
    tree: &'a Tree,
    config: &'a BrokerConfig,
}

impl Host<'_> {
    /// The text of a file in each cgroup that has it, from this process's upward.
    fn cgroup_files(&self, controller: &str, file: &str) -> Vec<String> {
        let dirs = cgroup_dirs(&self.tree.read("/proc/self/cgroup").unwrap_or_default(), controller);
        dirs.iter().filter_map(|dir| self.tree.read(dir.join(file)).ok()).collect()
    }

    fn cards(&self, disks: &BTreeSet<String>) -> Vec<Card> {
        let disks = disks.iter().filter_map(|disk| Card::find(self.tree, "/sys/block", disk));
        disks.chain(Card::network(self.tree)).collect()
    }
}

/// `warnings` are those that loading `config` gave.
pub(crate) fn examine(tree: &Tree, config: &BrokerConfig, warnings: &[String], bounds: Bounds) -> Report {
    let host = Host { tree, config };
    let storage = storage::examine(&host, bounds);
    let cards = host.cards(&storage.disks);
    let settings = match warnings {
        [] => vec![ok(config.summary())],
        _ => warnings.iter().map(|text| warning(text, "change or remove the setting")).collect(),
    };
    let machine = [
        // First, since it raises the soft limit that a ring counts against.
        ("memlock", process::memlock(&host)),
        ("open-files", process::open_files(&host)),
        ("io-uring", process::io_uring(&host)),
        ("cpu", cpu::allowance(&host)),
        ("governor", cpu::governor(&host)),
        ("clock-source", cpu::clock_source(&host)),
        ("memory", memory::allowance(&host)),
        ("huge-pages", memory::huge_pages(&host)),
        ("swap", memory::swap(&host)),
        ("irq-affinity", placement::interrupts(&host, &cards)),
        ("numa", placement::numa(&host, &cards)),
        ("listen-backlog", sockets::backlog(&host)),
        ("socket-buffers", sockets::buffers(&host)),
    ];
    let user = process::as_root(&host).map(|verdict| ("user", Ok(verdict)));
    let checks = settings.into_iter().map(|verdict| ("settings", Ok(verdict))).chain(user).chain(machine);
    let findings = checks.map(|(check, checked)| Finding::new(check, None, checked)).chain(storage.findings);
    Report {
        format_version: FORMAT_VERSION,
        findings: findings.collect(),
        capacity: Capacity::new(&host, &storage.speeds),
        disks: storage.speeds,
    }
}
