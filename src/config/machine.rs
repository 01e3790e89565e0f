//! The facts about this machine that defaults depend on.

use std::fs;
use std::path::{Path, PathBuf};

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
    let limit_bytes = cgroup_limit_bytes(&membership, |path| fs::read_to_string(path).ok());
    limit_bytes.unwrap_or(u64::MAX).min(installed_bytes)
}

/// The directories of a process's cgroup and of those above it, in version 1 and 2. `membership` is the text
/// of its `/proc/PID/cgroup`.
pub(crate) fn cgroup_dirs(membership: &str, controller: &str) -> Vec<PathBuf> {
    let mount = Path::new("/sys/fs/cgroup");
    let groups = membership.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
        ("", group) => Some((mount.to_owned(), group)),
        (names, group) => {
            names.split(',').any(|name| name == controller).then(|| (mount.join(controller), group))
        }
    });
    groups.flat_map(|(root, group)| Path::new(group).ancestors().map(move |group| root.join(group))).collect()
}

/// The least of those cgroups' limits on memory.
pub(crate) fn cgroup_limit_bytes(membership: &str, read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let dirs = cgroup_dirs(membership, "memory");
    let files =
        dirs.iter().flat_map(|dir| ["memory.max", "memory.limit_in_bytes"].map(|file| dir.join(file)));
    files.filter_map(|file| read(&file)?.trim().parse().ok()).min()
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
        let read = |path: &Path| {
            fs::read_to_string(mount.path().join(path.strip_prefix("/sys/fs/cgroup").ok()?)).ok()
        };
        assert_eq!(cgroup_limit_bytes("0::/a/b\n", read), Some(500));
        assert_eq!(cgroup_limit_bytes("4:memory:/unmounted\n1:cpu:/a\n0::/\n", read), Some(70));
        assert_eq!(cgroup_limit_bytes("0::/\n", read), None);
    }
}
