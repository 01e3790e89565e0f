//! The facts about this machine that defaults depend on.

use std::fs;
use std::path::Path;

/// The CPUs that shards are pinned to: the affinity mask, cut to the cgroup's quota. Never empty.
pub(crate) fn usable_cpus() -> Vec<usize> {
    let allowed = core_affinity::get_core_ids().unwrap_or_default();
    let quota = std::thread::available_parallelism().map_or(usize::MAX, usize::from);
    let cpus: Vec<usize> = allowed.into_iter().map(|core| core.id).take(quota).collect();
    if cpus.is_empty() { vec![0] } else { cpus }
}

/// The machine's memory, or the cgroup's limit if that is less.
pub(super) fn memory_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    let installed_bytes = system.totalram as u64 * u64::from(system.mem_unit);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit_bytes(Path::new("/sys/fs/cgroup"), &membership).unwrap_or(u64::MAX).min(installed_bytes)
}

/// The least limit on this process's cgroup and those above it, in version 1 or 2.
fn cgroup_limit_bytes(mount: &Path, membership: &str) -> Option<u64> {
    let limits = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group: &Path| fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(limit).min()
    });
    limits.min()
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_above_the_process_limits_its_memory() {
        let mount = tempfile::tempdir().unwrap();
        let files =
            [("a/b/memory.max", "max\n"), ("a/memory.max", "500\n"), ("memory/memory.limit_in_bytes", "70")];
        for (file, limit) in files {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        assert_eq!(cgroup_limit_bytes(mount.path(), "0::/a/b\n"), Some(500));
        assert_eq!(cgroup_limit_bytes(mount.path(), "4:memory:/unmounted\n1:cpu:/a\n0::/\n"), Some(70));
        assert_eq!(cgroup_limit_bytes(mount.path(), "0::/\n"), None);
    }
}
