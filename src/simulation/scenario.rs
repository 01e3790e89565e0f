//! What a seed decides before it starts: the cluster's size and settings, and which troubles it meets.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::BrokerConfig;
use crate::env::sim::Sim;
use crate::log::Options;
use crate::types::{BrokerId, Durability};

const KIB: usize = 1024;
pub(super) const MAX_SHARDS: usize = 3;
pub(super) const SESSION_TIMEOUT: Duration = Duration::from_millis(900);
pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

/// How many replicas may lose what they had stored, by a wiped disk or a power cut under `durability=write`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Losses {
    None,
    /// One broker at a time, with `min.insync.replicas` of two or more. KIP-966 promises that no record goes.
    Tolerable,
    /// Any, with unclean elections too.
    Reckless,
}

#[derive(Debug)]
pub(super) struct Scenario {
    pub(super) brokers: usize,
    pub(super) durability: Durability,
    pub(super) losses: Losses,
    pub(super) faults: usize,
    /// How often each client writes during the faults, at most.
    pub(super) bursts: usize,
    /// How many transactional ids are at work.
    pub(super) transactors: usize,
    pub(super) admin_actions: usize,
    /// Whether records go, by retention, compaction and DeleteRecords.
    pub(super) trims: bool,
    /// One command in this many is lost, and as many are doubled, late, or lose their replies. Zero means none.
    pub(super) mishap_one_in: usize,
    pub(super) directories: usize,
    has_tiny_storage: bool,
}

impl Scenario {
    pub(super) fn draw(sim: &Sim) -> Self {
        Self {
            brokers: sim.choose(&[2, 3, 3, 3, 4, 5]),
            durability: sim.choose(&[Durability::Sync, Durability::Sync, Durability::Write]),
            losses: sim.choose(&[Losses::None, Losses::None, Losses::Tolerable, Losses::Reckless]),
            faults: sim.choose(&[2, 2, 3, 3, 4, 4, 6, 6, 10, 16]),
            bursts: sim.choose(&[6, 12, 24]),
            transactors: sim.choose(&[0, 1, 1, 2]),
            admin_actions: sim.choose(&[0, 0, 2, 2, 4, 4, 8, 16]),
            trims: sim.one_in(2),
            mishap_one_in: sim.choose(&[0, 30, 8]),
            directories: sim.choose(&[1, 1, 1, 2]),
            has_tiny_storage: sim.one_in(2),
        }
    }

    /// The lowest replication factor and `min.insync.replicas` that the admin may choose.
    pub(super) fn least_replicas(&self) -> usize {
        if self.losses == Losses::Tolerable { 2 } else { 1 }
    }

    pub(super) fn roots(&self) -> Vec<PathBuf> {
        (0..self.directories).map(|number| format!("/data{number}").into()).collect()
    }

    pub(super) fn config(&self, id: BrokerId, shards: u16) -> BrokerConfig {
        thread_local! {
            /// Loading reads the machine's limits, which takes longer than a restart does.
            static LOADED: [BrokerConfig; 2] = [60_000, 500].map(|rest_ms| {
                let fixed = ["memory=512M", "shards=1", "replica.lag.time.max.ms=1000"].map(str::to_owned);
                let rests = ["log.retention.check.interval.ms", "log.cleaner.backoff.ms"];
                let settings = [&fixed[..], &rests.map(|name| format!("{name}={rest_ms}"))].concat();
                BrokerConfig::load(None, &settings).unwrap().0
            });
        }
        let mut config = LOADED.with(|loaded| loaded[usize::from(self.trims)].clone());
        (config.node_id, config.shards, config.durability) = (id, shards, self.durability);
        config.log_dirs = self.roots();
        config
    }

    /// Small enough for a few dozen batches to fill journals and caches.
    pub(super) fn options(&self, root: PathBuf) -> Options {
        let scale = if self.has_tiny_storage { 1 } else { 2 };
        Options {
            cache_bytes: 24 * KIB * scale,
            read_ahead_bytes: 32 * KIB,
            index_cache_bytes: 2 * KIB,
            cleaner_bytes: 4 * KIB,
            bypass_bytes: 2 * KIB * scale,
            flush_bytes: 4 * KIB * scale,
            transfer_bytes: 8 * KIB,
            journal_file_bytes: 16 * KIB * scale,
            checkpoint_bytes: 16 * KIB * scale,
            checkpoint_interval: Duration::from_secs(if self.has_tiny_storage { 2 } else { 60 }),
            index_interval_bytes: if self.has_tiny_storage { 64 } else { 1024 },
            reserve_bytes: 64 * KIB as u64,
            discard_step_bytes: 8 * KIB as u64,
            max_open_files: 4 * scale,
            max_last_blocks: 4 * scale,
            ..Options::new(root, self.durability, 32 << 20)
        }
    }
}
