//! What a start checks too: this process's limits, and io_uring.

use std::io;

use rustix::process::Resource;

use super::Host;
use super::finding::{Checked, Verdict, not_in_a_copy, ok, problem, size, unchecked, warning};
use crate::host::tree::Unreadable;
use crate::node::preflight::{self, RAISE_FILES};
use crate::shard::Budget;

const LIMITS: &str = "/proc/self/limits";
/// Each client takes a connection to every shard.
const FEW_CONNECTIONS: usize = 1000;

/// The hard limit, to which a broker raises its soft one.
fn limit(host: &Host, resource: Resource, label: &str) -> Result<u64, Verdict> {
    if !host.tree.is_copy() {
        return Ok(preflight::raise(resource));
    }
    let hard = match host.tree.field(LIMITS, label)?.split_whitespace().nth(1) {
        Some("unlimited") => Some(u64::MAX),
        hard => hard.and_then(|hard| hard.parse().ok()),
    };
    Ok(hard.ok_or_else(|| Unreadable::malformed(LIMITS))?)
}

/// Root passes checks that the broker's user may fail.
pub(super) fn as_root(host: &Host) -> Option<Verdict> {
    (!host.tree.is_copy() && rustix::process::geteuid().is_root()).then(|| {
        unchecked(
            "this is root, so what is found of access, limits and io_uring may not hold for another user",
            "run `corelog doctor` as the broker's user, in its unit or container",
        )
    })
}

fn needs_a_ring(host: &Host) -> Result<(), Verdict> {
    if host.config.cluster.is_broker {
        Ok(())
    } else {
        Err(ok("a controller has no shards, and does not need it"))
    }
}

pub(super) fn memlock(host: &Host) -> Checked {
    needs_a_ring(host)?;
    let bytes = limit(host, Resource::Memlock, "Max locked memory")?;
    preflight::check_memlock(bytes)?;
    Ok(ok(if bytes == u64::MAX { "unlimited".into() } else { size(bytes) }))
}

fn open_files_limit(host: &Host) -> Result<u64, Verdict> {
    limit(host, Resource::Nofile, "Max open files")
}

/// What each shard takes, by the settings and the limit on open files.
pub(super) fn shard_connections(host: &Host) -> Result<usize, Verdict> {
    Ok(Budget::new(host.config, open_files_limit(host)?).max_connections.min(host.config.max_connections))
}

pub(super) fn open_files(host: &Host) -> Checked {
    let files = open_files_limit(host)?;
    if !host.config.cluster.is_broker {
        return Ok(ok(files.to_string()));
    }
    preflight::check_open_files(host.config, files)?;
    let connections = shard_connections(host)?;
    let detail = format!("the limit is {files}, and each shard takes {connections} connections");
    let is_tight = connections < FEW_CONNECTIONS.min(host.config.max_connections);
    Ok(if is_tight { warning(detail, RAISE_FILES) } else { ok(detail) })
}

pub(super) fn io_uring(host: &Host) -> Checked {
    needs_a_ring(host)?;
    if host.tree.is_copy() {
        return Ok(match host.tree.read("/proc/sys/kernel/io_uring_disabled").as_deref() {
            Ok(off @ "2") => {
                let refusal = io::Error::from_raw_os_error(libc::EPERM);
                problem("io_uring is not available", preflight::explain_io_uring(&refusal, off))
            }
            _ => not_in_a_copy(),
        });
    }
    let support = preflight::check_io_uring()?;
    let detail = format!("it has all that a shard uses: {}", support.present.join(", "));
    Ok(match support.defers_completions {
        true => ok(detail),
        false => warning(detail + ". But completions interrupt a shard's work", "use Linux 6.1 or later"),
    })
}
