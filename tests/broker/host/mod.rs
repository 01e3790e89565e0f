//! `corelog doctor` and `corelog tune`. `tune` only ever runs with `--root`, on a tree that is made here.

mod doctor;
mod doctor_copy;
mod profiles;
mod tune;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::common::programs::{self, Finished};
use crate::common::temp_dir;

const BINARY: &str = env!("CARGO_BIN_EXE_corelog");
const NVME: &str = "/sys/devices/pci0/0:1/nvme/nvme0/nvme0n1";

/// A server with two NUMA nodes, on which `doctor` finds nothing wrong.
const SERVER: &[(&str, &str)] = &[
    ("/proc/meminfo", "MemTotal: 67108864 kB\nSwapTotal: 0 kB"),
    ("/proc/self/cgroup", "0::/system.slice/corelog.service"),
    ("/proc/self/limits", "Max open files  1024  524288  files\nMax locked memory  65536  unlimited  bytes"),
    (
        "/proc/self/mountinfo",
        "1 0 0:9 / / rw - overlay overlay rw\n2 1 259:1 / /data rw shared:1 - xfs /dev/nvme0n1p1 rw",
    ),
    ("/proc/self/status", "Name:\tcorelog\nCpus_allowed_list:\t0-3"),
    ("/proc/sys/kernel/numa_balancing", "0"),
    ("/proc/sys/kernel/random/boot_id", "first"),
    ("/proc/sys/net/core/netdev_max_backlog", "1000"),
    ("/proc/sys/net/core/rmem_max", "212992"),
    ("/proc/sys/net/core/somaxconn", "4096"),
    ("/proc/sys/net/core/wmem_max", "212992"),
    ("/proc/sys/net/ipv4/tcp_max_syn_backlog", "2048"),
    ("/proc/sys/net/ipv4/tcp_rmem", "4096\t131072\t6291456"),
    ("/proc/sys/net/ipv4/tcp_slow_start_after_idle", "1"),
    ("/proc/sys/net/ipv4/tcp_wmem", "4096\t16384\t4194304"),
    ("/proc/sys/vm/swappiness", "60"),
    ("/sys/devices/pci0/0:1/irq", "16"),
    ("/sys/devices/pci0/0:1/numa_node", "0"),
    ("/sys/devices/system/clocksource/clocksource0/available_clocksource", "tsc hpet acpi_pm"),
    ("/sys/devices/system/clocksource/clocksource0/current_clocksource", "tsc"),
    ("/sys/devices/system/node/node0/cpulist", "0-3"),
    ("/sys/devices/system/node/node1/cpulist", "4-7"),
    ("/sys/fs/cgroup/system.slice/corelog.service/cpu.max", "max 100000"),
    ("/sys/fs/cgroup/system.slice/corelog.service/memory.max", "max"),
    ("/sys/kernel/mm/transparent_hugepage/defrag", "always defer defer+madvise [madvise] never"),
    ("/sys/kernel/mm/transparent_hugepage/enabled", "[always] madvise never"),
];

/// A copy of a machine's `/proc` and `/sys`, with the symbolic links that the kernel makes.
struct Machine(TempDir);

impl Machine {
    fn new() -> Machine {
        let machine = Machine(temp_dir());
        SERVER.iter().for_each(|(path, text)| machine.write(path, text));
        for cpu in 0..4 {
            let cpus = "/sys/devices/system/cpu";
            machine.write(&format!("{cpus}/cpufreq/policy{cpu}/scaling_governor"), "performance");
            machine.write(&format!("{cpus}/cpu{cpu}/power/pm_qos_resume_latency_us"), "0");
            machine.link(&format!("{cpus}/cpu{cpu}/cpufreq"), format!("../cpufreq/policy{cpu}"));
            machine.write(&format!("/sys/devices/pci0/0:1/msi_irqs/3{cpu}"), "msix");
            machine.write(&format!("/proc/irq/3{cpu}/effective_affinity_list"), &cpu.to_string());
        }
        machine.add_disk(NVME, "259:0", "[none] mq-deadline");
        machine.link(&format!("{NVME}/device"), "../../nvme0");
        machine.add_partition(NVME, "nvme0n1p1", "259:1");
        machine
    }

    fn add_disk(&self, dir: &str, number: &str, scheduler: &str) {
        let (name, within) = (dir.rsplit('/').next().unwrap(), dir.trim_start_matches("/sys/"));
        self.write(&format!("{dir}/uevent"), &format!("DEVNAME={name}\nDEVTYPE=disk"));
        self.write(&format!("{dir}/queue/scheduler"), scheduler);
        self.write(&format!("{dir}/queue/rotational"), "0");
        self.write(&format!("{dir}/queue/zoned"), "none");
        self.link(&format!("/sys/block/{name}"), format!("../{within}"));
        self.link(&format!("/sys/dev/block/{number}"), format!("../../{within}"));
    }

    fn add_partition(&self, disk: &str, name: &str, number: &str) {
        self.write(&format!("{disk}/{name}/partition"), "1");
        self.write(&format!("{disk}/{name}/uevent"), &format!("DEVNAME={name}\nDEVTYPE=partition"));
        self.link(&format!("/sys/dev/block/{number}"), format!("{disk}/{name}"));
        self.link(&format!("/sys/class/block/{name}"), format!("{disk}/{name}"));
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(&path[1..])
    }

    fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), format!("{text}\n")).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap().trim_end().into()
    }

    fn link(&self, path: &str, target: impl AsRef<Path>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        let _ = fs::remove_file(self.path(path));
        symlink(target, self.path(path)).unwrap();
    }

    /// Every regular file, without following links.
    fn files(&self) -> BTreeMap<PathBuf, String> {
        let (mut files, mut dirs) = (BTreeMap::new(), vec![self.0.path().to_owned()]);
        while let Some(dir) = dirs.pop() {
            for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
                match entry.file_type().unwrap() {
                    kind if kind.is_dir() => dirs.push(entry.path()),
                    kind if kind.is_file() => {
                        drop(files.insert(entry.path(), fs::read_to_string(entry.path()).unwrap()))
                    }
                    _ => {}
                }
            }
        }
        files
    }

    fn run(&self, arguments: &str) -> Finished {
        programs::run(corelog(arguments).arg("--root").arg(self.0.path()), b"")
    }
}

/// Runs without root's power to pass over a file's permissions, whoever runs the tests.
fn corelog(arguments: &str) -> Command {
    let mut command = programs::command("setpriv");
    if rustix::process::geteuid().is_root() {
        command.args(["--bounding-set=-all", "--inh-caps=-all"]);
    }
    command.arg(BINARY).args(arguments.split_whitespace());
    command
}

#[track_caller]
fn json(finished: &Finished) -> Value {
    serde_json::from_str(&finished.stdout).unwrap_or_else(|error| panic!("{error}: {finished:?}"))
}

fn findings<'a>(report: &'a Value, check: &str) -> Vec<&'a Value> {
    report["findings"].as_array().unwrap().iter().filter(|finding| finding["check"] == check).collect()
}

/// `phrase` is in the finding's detail or remedy.
#[track_caller]
fn assert_found(report: &Value, check: &str, status: &str, phrase: &str) {
    let found = findings(report, check);
    let fits = |finding: &&Value| finding["status"] == status && finding.to_string().contains(phrase);
    assert!(found.iter().any(fits), "no {status} with {phrase:?} in {found:#?}");
    assert!(found.iter().all(|finding| finding["remedy"].is_null() == (finding["status"] == "ok")));
}
