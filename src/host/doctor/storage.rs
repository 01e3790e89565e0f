//! Each data directory: whether a start would take it, its file system, and the disks beneath.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Host;
use super::finding::{Checked, Finding, Verdict, not_in_a_copy, ok, problem, size, unchecked, warning};
use super::measure::{self, Bounds, Measure, Speed};
use crate::host::devices::Mount;
use crate::host::tree::chosen;
use crate::host::tune::disk_wishes;
use crate::node;
use crate::shard::Budget;

const ON_A_DISK: &str = "set log.dirs to a directory on a local disk with ext4 or XFS";
/// What a shard's journal takes at a start.
const START_BYTES: u64 = 32 << 20;
const LITTLE_SPACE_BYTES: u64 = 1 << 30;

#[derive(Default)]
pub(super) struct Storage {
    pub(super) findings: Vec<Finding>,
    /// Their names in `/sys/block`.
    pub(super) disks: BTreeSet<String>,
    pub(super) speeds: Vec<Speed>,
}

pub(super) fn examine(host: &Host, bounds: Bounds) -> Storage {
    let mut storage = Storage::default();
    let place =
        |dir: &PathBuf| if host.tree.is_copy() { Path::new("/").join(dir) } else { node::resolve(dir) };
    let dirs = Vec::from_iter(host.config.log_dirs.iter().map(place));
    if !host.tree.is_copy()
        && let Err(error) = node::check_distinct(&host.config.log_dirs)
    {
        storage.findings.push(Finding::new("settings", None, Ok(refusal(&error))));
    }
    for (at, dir) in dirs.iter().enumerate() {
        storage.add("data-directory", dir, directory(host, dir));
        storage.add("file-system", dir, file_system(host, dir));
        storage.add("free-space", dir, free_space(host, dir));
        storage.add("direct-io", dir, writable(host, dir).and_then(measure::direct_io));
        storage.add_disks(host, dir);
        let speed = storage.measure(host, dir, &dirs[..at], &dirs, bounds);
        storage.add("disk-speed", dir, speed);
    }
    storage
}

impl Storage {
    fn add(&mut self, check: &'static str, dir: &Path, checked: Checked) {
        self.findings.push(Finding::new(check, Some(&dir.to_string_lossy()), checked));
    }

    fn add_disks(&mut self, host: &Host, dir: &Path) {
        let disks = match Mount::holding(host.tree, dir).and_then(|mount| mount.disks(host.tree)) {
            Ok(disks) if !disks.is_empty() => disks,
            Ok(_) => {
                let verdict = unchecked("its file system shows no block device", ON_A_DISK);
                return self.add("io-scheduler", dir, Ok(verdict));
            }
            Err(error) => return self.add("io-scheduler", dir, Err(error.into())),
        };
        for disk in disks {
            if self.disks.insert(disk.clone()) {
                self.findings.push(Finding::new("io-scheduler", Some(&disk), scheduler(host, &disk)));
            }
        }
    }

    fn measure(
        &mut self,
        host: &Host,
        dir: &Path,
        earlier: &[PathBuf],
        all: &[PathBuf],
        bounds: Bounds,
    ) -> Checked {
        let existing = writable(host, dir)?;
        if bounds.when == Measure::Never {
            return Ok(unchecked("it was not measured", "leave out `--measure never`"));
        }
        if let Some(other) = earlier.iter().find(|other| share_a_disk(host, dir, other)) {
            let detail = format!("it shares a disk with {}, and adds no speed", other.display());
            return Ok(warning(detail, "give log.dirs one directory for each disk"));
        }
        if bounds.when == Measure::Idle && all.iter().any(|dir| node::is_locked(dir)) {
            let detail = "a broker is running, and the measurement would slow it down";
            return Ok(unchecked(detail, "stop the broker, or add `--measure always`"));
        }
        let speed = measure::speed(dir, existing, bounds)?;
        let verdict = speed.verdict();
        self.speeds.push(speed);
        Ok(verdict)
    }
}

/// The directory or, if a start has yet to make it, the nearest above it.
fn on_machine<'a>(host: &Host, dir: &'a Path) -> Result<&'a Path, Verdict> {
    if host.tree.is_copy() {
        return Err(not_in_a_copy());
    }
    Ok(dir.ancestors().find(|path| path.is_dir()).unwrap_or(dir))
}

/// Where to make a file. A directory that a start refuses may be in use by another program, such as Kafka.
fn writable<'a>(host: &Host, dir: &'a Path) -> Result<&'a Path, Verdict> {
    let existing = on_machine(host, dir)?;
    node::check_usable(dir, host.config.node_id).map_err(|_| {
        unchecked(
            "nothing is written where a start would be refused",
            "remedy the data-directory problem first",
        )
    })?;
    Ok(existing)
}

fn share_a_disk(host: &Host, one: &Path, other: &Path) -> bool {
    let device = |dir| Some(fs::metadata(on_machine(host, dir).ok()?).ok()?.dev());
    let disks =
        |dir| Mount::holding(host.tree, dir).and_then(|mount| mount.disks(host.tree)).unwrap_or_default();
    device(one).is_some_and(|one| Some(one) == device(other)) || !disks(one).is_disjoint(&disks(other))
}

/// Takes apart a start's error, which is `CAUSE: REMEDY`, or `CAUSE (REMEDY)` with the system's error beneath.
fn refusal(error: &anyhow::Error) -> Verdict {
    let text = error.to_string();
    match (text.strip_suffix(')').and_then(|text| text.rsplit_once(" (")), text.rsplit_once(": ")) {
        (Some((cause, remedy)), _) => problem(format!("{cause}: {}", error.root_cause()), remedy),
        (None, Some((cause, remedy))) => problem(cause, remedy),
        (None, None) => problem(format!("{error:#}"), "change log.dirs"),
    }
}

fn directory(host: &Host, dir: &Path) -> Checked {
    on_machine(host, dir)?;
    if let Err(error) = node::check_usable(dir, host.config.node_id) {
        return Ok(refusal(&error));
    }
    Ok(ok(match (dir.exists(), node::is_locked(dir)) {
        (false, _) => "a start will create it",
        (true, true) => "a broker is running on it",
        (true, false) => "it is empty or this node's",
    }))
}

fn file_system(host: &Host, dir: &Path) -> Checked {
    let mount = Mount::holding(host.tree, dir)?;
    let has = |wanted: &[&str]| mount.options.iter().any(|option| wanted.contains(&option.as_str()));
    let detail = format!("{} at {}", mount.file_system, mount.point.display());
    let kind = mount.file_system.split('.').next().unwrap_or_default();
    Ok(match kind {
        _ if has(&["ro"]) => problem(detail + " is read-only", "mount it for writing, or change log.dirs"),
        "tmpfs" | "ramfs" => problem(detail + " is in memory, so a reboot loses every record", ON_A_DISK),
        _ if has(&["nobarrier", "barrier=0", "volatile", "fsync=volatile"]) => problem(
            detail + " is mounted not to flush, so a power cut can lose acknowledged records",
            "mount it without nobarrier, barrier=0 or volatile",
        ),
        "ext4" if has(&["data=journal"]) => {
            warning(detail + " has data=journal, so it writes everything twice", "mount it with data=ordered")
        }
        "ext4" | "xfs" => ok(detail),
        "overlay" => warning(detail + " goes when its container is removed", "mount a volume at log.dirs"),
        "btrfs" | "zfs" | "bcachefs" => warning(
            detail + " copies on write, so each write to the journal also updates metadata",
            ON_A_DISK,
        ),
        "nfs" | "nfs4" | "cifs" | "smb3" | "ceph" | "9p" | "virtiofs" | "fuse" | "fuseblk" => {
            warning(detail + " leaves syncs and locks to another machine or program", ON_A_DISK)
        }
        _ => warning(detail + " is not one that corelog is made for", ON_A_DISK),
    })
}

fn free_space(host: &Host, dir: &Path) -> Checked {
    let free_bytes = measure::free_bytes(on_machine(host, dir)?)?;
    let reserve_bytes = Budget::new(host.config, 0).storage(host.config, dir.into()).reserve_bytes;
    let shards = if host.config.cluster.is_broker { host.config.shards } else { 0 };
    let least_bytes = reserve_bytes + START_BYTES * u64::from(shards);
    let (detail, remedy) = (format!("{} is free", size(free_bytes)), "free some space, or change log.dirs");
    Ok(if free_bytes < least_bytes {
        problem(format!("{detail}, and the journals and the reserve need {}", size(least_bytes)), remedy)
    } else if free_bytes < least_bytes + LITTLE_SPACE_BYTES {
        warning(detail + ", which leaves under 1 GiB for records", remedy)
    } else {
        ok(detail)
    })
}

fn scheduler(host: &Host, disk: &str) -> Checked {
    let path = format!("/sys/block/{disk}/queue/scheduler");
    let text = match host.tree.read(&path) {
        Err(error) if error.is_absent() && host.tree.list(format!("/sys/block/{disk}/queue")).is_ok() => {
            return Ok(ok("it takes no scheduler"));
        }
        text => text?,
    };
    let now = chosen(&text);
    Ok(match disk_wishes(host.tree, disk).into_iter().find(|wish| wish.path == path) {
        Some(wish) if wish.value != now => warning(
            format!("{now} orders requests for a disk that does so itself, which costs CPU and time"),
            format!("run `corelog tune --apply`, which sets {}", wish.value),
        ),
        _ => ok(now),
    })
}
