//! Checks that the kernel and this process's limits let the broker run, before anything is written.
//!
//! Soft limits are raised to the hard ones first, so only a limit that takes privilege to change is an error.

use std::{fs, io};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::BrokerConfig;
use crate::io::Support;

/// The rings count against this limit.
const MIN_MEMLOCK_BYTES: u64 = 512 << 10;
const MIN_PROCESS_FILES: u64 = 64;
/// Rings, listeners and journal files, with room for a few segments and connections.
const MIN_SHARD_FILES: u64 = 96;
/// What a shard needs more for each further data directory.
const MIN_DIRECTORY_FILES: u64 = 40;
const AMPLE_SHARD_FILES: u64 = 1024;
const RAISE_MEMLOCK: &str =
    "raise it with `ulimit -l`, LimitMEMLOCK= in a systemd unit, or `docker run --ulimit memlock=`";
pub(crate) const RAISE_FILES: &str =
    "raise it with `ulimit -n`, LimitNOFILE= in a systemd unit, or `docker run --ulimit nofile=`";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// File descriptors for the whole process.
    pub(crate) open_files: u64,
}

/// Why a broker cannot start.
#[derive(Debug, thiserror::Error)]
#[error("{cause}: {remedy}")]
pub(crate) struct Obstacle {
    pub(crate) cause: String,
    pub(crate) remedy: String,
}

pub(crate) fn check(config: &BrokerConfig) -> Result<Limits, Obstacle> {
    let open_files = raise(Resource::Nofile);
    if !config.cluster.is_broker {
        return Ok(Limits { open_files });
    }
    check_open_files(config, open_files)?;
    if open_files < AMPLE_SHARD_FILES * u64::from(config.shards) {
        tracing::warn!(
            "the limit on open files (nofile) is {open_files}, which allows few connections: {RAISE_FILES}"
        );
    }
    check_memlock(raise(Resource::Memlock))?;
    check_io_uring()?;
    Ok(Limits { open_files })
}

pub(crate) fn check_open_files(config: &BrokerConfig, open_files: u64) -> Result<(), Obstacle> {
    let shards = u64::from(config.shards);
    let least = MIN_PROCESS_FILES
        + (MIN_SHARD_FILES + MIN_DIRECTORY_FILES * (config.log_dirs.len() as u64 - 1)) * shards;
    if open_files >= least {
        return Ok(());
    }
    let cause = format!(
        "the limit on open files (nofile) is {open_files}, and shards={shards} needs at least {least}"
    );
    Err(Obstacle { cause, remedy: RAISE_FILES.into() })
}

pub(crate) fn check_memlock(memlock_bytes: u64) -> Result<(), Obstacle> {
    if memlock_bytes >= MIN_MEMLOCK_BYTES {
        return Ok(());
    }
    let cause = format!(
        "the limit on locked memory (memlock) is {} KiB, and io_uring needs at least {} KiB",
        memlock_bytes >> 10,
        MIN_MEMLOCK_BYTES >> 10
    );
    Err(Obstacle { cause, remedy: RAISE_MEMLOCK.into() })
}

pub(crate) fn check_io_uring() -> Result<Support, Obstacle> {
    let support = crate::io::probe().map_err(|error| {
        let sysctl = fs::read_to_string("/proc/sys/kernel/io_uring_disabled").unwrap_or_default();
        Obstacle {
            cause: format!("io_uring is not available: {error}"),
            remedy: explain_io_uring(&error, sysctl.trim()),
        }
    })?;
    if support.missing.is_empty() {
        return Ok(support);
    }
    let cause = format!("this kernel's io_uring lacks {}", support.missing.join(", "));
    Err(Obstacle { cause, remedy: "use Linux 5.13 or later".into() })
}

/// Returns the limit that is then in force.
pub(crate) fn raise(resource: Resource) -> u64 {
    let Rlimit { current, maximum } = getrlimit(resource);
    let raised = setrlimit(resource, Rlimit { current: maximum, maximum }).is_ok();
    if raised { maximum } else { current }.unwrap_or(u64::MAX)
}

pub(crate) fn explain_io_uring(error: &io::Error, disabled_sysctl: &str) -> String {
    const ENABLE: &str = "run `sysctl -w kernel.io_uring_disabled=0` as root";
    const SECCOMP: &str = "allow io_uring_setup, io_uring_enter and io_uring_register in the container's seccomp \
                           profile or the unit's SystemCallFilter=";
    match (error.raw_os_error(), disabled_sysctl) {
        (Some(libc::EPERM), "2") => format!("kernel.io_uring_disabled=2 switches it off: {ENABLE}"),
        (Some(libc::EPERM), "1") => format!(
            "kernel.io_uring_disabled=1 keeps it for one group: {ENABLE}, or join the group in kernel.io_uring_group"
        ),
        (Some(libc::EPERM | libc::EACCES), _) => {
            format!(
                "a seccomp filter, such as Docker's default one, or a security module blocks it: {SECCOMP}"
            )
        }
        (Some(libc::ENOMEM), _) => {
            format!("this user has used up the limit on locked memory (memlock): {RAISE_MEMLOCK}")
        }
        _ => format!(
            "the kernel lacks it or a seccomp filter hides it: use a kernel with CONFIG_IO_URING, and {SECCOMP}"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_io_uring_is_traced_to_the_sysctl_only_when_that_is_set() {
        let explain = |errno, sysctl| explain_io_uring(&io::Error::from_raw_os_error(errno), sysctl);
        assert!(explain(libc::EPERM, "2").contains("sysctl -w kernel.io_uring_disabled=0"));
        assert!(explain(libc::EPERM, "1").contains("kernel.io_uring_group"));
        assert!(explain(libc::EPERM, "0").contains("seccomp"));
        assert!(explain(libc::ENOSYS, "").contains("CONFIG_IO_URING"));
        assert!(explain(libc::ENOMEM, "0").contains("memlock"));
    }
}
