//! What `doctor` makes of other machines than this one.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use super::{Machine, NVME, assert_found, findings, json};
use crate::common::temp_dir;

const DOCTOR: &str = "doctor --override log.dirs=/data/corelog --override shards=4 --override memory=512M";
const SERVICE: &str = "/sys/fs/cgroup/system.slice/corelog.service";

fn examine(machine: &Machine, more: &str) -> Value {
    json(&machine.run(&format!("{DOCTOR} --json {more}")))
}

#[track_caller]
fn assert_finds(files: &[(&str, &str)], check: &str, status: &str, phrase: &str) {
    let machine = Machine::new();
    files.iter().for_each(|(path, text)| machine.write(path, text));
    assert_found(&examine(&machine, ""), check, status, phrase);
}

fn checks_with(report: &Value, status: &str) -> Vec<String> {
    let all = report["findings"].as_array().unwrap().iter().filter(|finding| finding["status"] == status);
    all.map(|finding| finding["check"].as_str().unwrap().into()).collect()
}

#[test]
fn a_sound_server_passes_strictly_but_for_what_a_copy_cannot_show() {
    let machine = Machine::new();
    let before = machine.files();
    let finished = machine.run(&format!("{DOCTOR} --json --strict"));
    assert!(finished.status.success(), "{finished:?}");
    let report = json(&finished);
    assert_eq!(report["format_version"], 1);
    let live = ["io-uring", "data-directory", "free-space", "direct-io", "disk-speed"];
    assert_eq!(checks_with(&report, "unchecked"), live);
    assert_found(&report, "irq-affinity", "ok", "nvme0n1 interrupts 4 CPUs");
    assert_eq!(report["capacity"]["connections_per_shard"], 4096);
    assert_eq!(machine.files(), before);
}

#[test]
fn a_problem_gives_status_5_and_a_warning_only_if_strict() {
    let machine = Machine::new();
    machine.write("/proc/sys/net/core/somaxconn", "128");
    let finished = machine.run(DOCTOR);
    assert!(
        finished.status.success() && finished.stdout.contains("remedy: run `corelog tune"),
        "{finished:?}"
    );
    assert_eq!(machine.run(&format!("{DOCTOR} --strict")).status.code(), Some(5));
    machine.write("/proc/sys/kernel/io_uring_disabled", "2");
    let finished = machine.run(DOCTOR);
    assert_eq!(finished.status.code(), Some(5));
    assert!(finished.stdout.contains("sysctl -w kernel.io_uring_disabled=0"), "{finished:?}");
    assert_eq!(machine.run("doctor --override shards=many").status.code(), Some(1));
}

#[test]
fn the_hard_limits_count_and_not_the_soft_ones() {
    let limits = "/proc/self/limits";
    assert_finds(&[(limits, "Max locked memory 65536 65536 bytes")], "memlock", "problem", "ulimit -l");
    assert_finds(&[(limits, "Max open files 64 256 files")], "open-files", "problem", "at least 448");
    assert_finds(&[(limits, "Max open files 1024 4096 files")], "open-files", "warning", "LimitNOFILE");
}

#[test]
fn the_tightest_cgroup_counts_in_version_2() {
    let own = |file| format!("{SERVICE}/{file}");
    assert_finds(&[("/sys/fs/cgroup/system.slice/cpu.max", "150000 100000")], "cpu", "warning", "1.50 CPUs");
    assert_finds(&[(&own("cpu.max"), "400000 100000")], "cpu", "ok", "4.00 CPUs");
    assert_finds(&[("/sys/fs/cgroup/system.slice/memory.max", "268435456")], "memory", "problem", "256 MiB");
    assert_finds(&[(&own("memory.max"), "536870912")], "memory", "warning", "set memory=409M");
    assert_finds(&[(&own("memory.high"), "268435456")], "memory", "warning", "MemoryHigh");
    assert_finds(&[("/proc/self/status", "Cpus_allowed_list:\t1,3")], "cpu", "warning", "set shards=2");
}

#[test]
fn a_containers_cgroup_counts_in_version_1() {
    // Its own cgroup is mounted as the root, so the path that it is told does not exist.
    let machine = Machine::new();
    machine.write("/proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/");
    machine.link("/sys/fs/cgroup/cpu", "cpu,cpuacct");
    machine.write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
    for (quota, bytes, cpu, memory) in
        [("-1", "9223372036854771712", "ok", "ok"), ("200000", "268435456", "warning", "problem")]
    {
        machine.write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", quota);
        machine.write("/sys/fs/cgroup/memory/memory.limit_in_bytes", bytes);
        let report = examine(&machine, "");
        assert_found(&report, "cpu", cpu, "quota");
        assert_found(&report, "memory", memory, "512 MiB");
    }
}

#[test]
fn the_file_system_is_that_of_the_nearest_and_latest_mount() {
    let root = "1 0 259:1 / / rw - ext4 /dev/nvme0n1p1 rw";
    for (mounts, status, phrase) in [
        ("2 1 0:5 / /dat rw - tmpfs none rw", "ok", "ext4 at /"),
        ("2 1 259:1 / /data rw - xfs x rw\n3 2 0:5 / /data rw - tmpfs none rw", "problem", "in memory"),
        ("2 1 259:1 / /data ro - xfs x rw", "problem", "read-only"),
        ("2 1 259:1 / /data rw - ext4 x rw,nobarrier", "problem", "power cut"),
        ("2 1 0:5 / /data/corelog rw - nfs4 server:/x rw", "warning", "another machine"),
        ("2 1 0:5 / /data rw - overlay overlay rw", "warning", "mount a volume"),
    ] {
        assert_finds(
            &[("/proc/self/mountinfo", &format!("{root}\n{mounts}"))],
            "file-system",
            status,
            phrase,
        );
    }
    let machine = Machine::new();
    machine.write("/proc/self/mountinfo", &format!("{root}\n2 1 259:1 / /my\\040disk rw - xfs x rw"));
    machine.write("/server.properties", "\u{feff}log.dirs = /my disk/a\r\n");
    let mut command = super::corelog("doctor --json --root");
    command.arg(machine.path("/")).arg(machine.path("/server.properties"));
    assert_found(&json(&super::programs::run(&mut command, b"")), "file-system", "ok", "xfs at /my disk");
}

#[test]
fn schedulers_are_found_beneath_device_mapper_md_partitions_and_btrfs() {
    let machine = Machine::new();
    let [dm, md, sda, sdb] = ["dm-0", "md0", "sda", "sdb"].map(|name| format!("/sys/devices/block/{name}"));
    machine.add_disk(&dm, "253:0", "none");
    machine.add_disk(&md, "9:0", "none");
    machine.add_disk(&sda, "8:0", "none [bfq]");
    machine.add_disk(&sdb, "8:16", "none [bfq]");
    machine.write(&format!("{sdb}/queue/rotational"), "1");
    machine.add_partition(&sda, "sda2", "8:2");
    machine.link(&format!("{dm}/slaves/md0"), "../../md0");
    machine.link(&format!("{md}/slaves/sda2"), "../../sda/sda2");
    machine.link(&format!("{md}/slaves/sdb"), "../../sdb");
    machine.link(&format!("{md}/slaves/nvme0n1p1"), format!("{NVME}/nvme0n1p1"));
    machine.write("/sys/fs/btrfs/id/devices/sda2", "");
    machine.write("/sys/fs/btrfs/id/devices/nvme0n1p1", "");
    let schedulers = |mount| {
        machine.write("/proc/self/mountinfo", mount);
        let report = examine(&machine, "");
        let found = findings(&report, "io-scheduler").into_iter();
        Vec::from_iter(found.map(|one| format!("{} {}", one["subject"], one["status"]).replace('"', "")))
    };
    let on_lvm = "1 0 253:0 / / rw - xfs /dev/mapper/data rw";
    assert_eq!(schedulers(on_lvm), ["nvme0n1 ok", "sda warning", "sdb ok"]);
    assert_eq!(schedulers("1 0 0:31 / / rw - btrfs /dev/sda2 rw"), ["nvme0n1 ok", "sda warning"]);
    machine.link(&format!("{md}/slaves/dm-0"), "../../dm-0");
    assert_eq!(schedulers(on_lvm), ["/data/corelog unchecked"]);
}

#[test]
fn interrupts_on_one_cpu_and_shards_far_from_their_disk_get_warnings() {
    let irqs = Vec::from_iter((0..4).map(|n| format!("/proc/irq/3{n}/effective_affinity_list")));
    let crowded = Vec::from_iter(irqs.iter().map(|path| (path.as_str(), "0")));
    assert_finds(&crowded, "irq-affinity", "warning", "all 4 interrupts of nvme0n1 go to CPU 0");
    assert_finds(&[("/sys/devices/pci0/0:1/numa_node", "1")], "numa", "warning", "--cpunodebind=1");
    assert_finds(&[("/sys/devices/pci0/0:1/numa_node", "-1")], "numa", "ok", "1 of 2 nodes");
}

#[test]
fn a_network_card_gives_its_speed_and_its_interrupts() {
    let machine = Machine::new();
    machine.write("/sys/class/net/eth0/speed", "25000");
    machine.write("/sys/class/net/veth1/speed", "100000");
    machine.link("/sys/class/net/eth0/device", "../../../devices/pci0/0:1");
    let report = examine(&machine, "");
    assert_eq!(report["capacity"]["network_bytes_per_second"], 3_125_000_000_u64);
    assert_found(&report, "irq-affinity", "ok", "eth0 interrupts 4 CPUs");
}

#[test]
fn a_slow_clock_and_fixed_socket_buffers_have_their_own_remedies() {
    let clock = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    assert_finds(&[(clock, "hpet")], "clock-source", "warning", "clocksource=tsc");
    let with = |size| examine(&Machine::new(), &format!("--override socket.send.buffer.bytes={size}"));
    assert_found(&with("102400"), "socket-buffers", "warning", "socket.send.buffer.bytes=-1");
    assert_found(&with("8M"), "socket-buffers", "warning", "net.core.wmem_max=8388608");
}

#[test]
fn remedies_name_the_profile_and_the_container_option_that_work() {
    let defrag = ("/sys/kernel/mm/transparent_hugepage/defrag", "[always] defer");
    assert_finds(&[defrag], "huge-pages", "warning", "--profile latency");
    let backlog = ("/proc/sys/net/core/somaxconn", "128");
    assert_finds(&[backlog], "listen-backlog", "warning", "docker run --sysctl net.core.somaxconn=");
}

#[test]
fn either_profile_cures_all_that_names_tune_as_its_remedy() {
    for profile in ["throughput", "latency"] {
        let machine = Machine::new();
        machine.write("/proc/meminfo", "MemTotal: 67108864 kB\nSwapTotal: 1048576 kB");
        machine.write("/proc/sys/kernel/numa_balancing", "1");
        machine.write("/proc/sys/net/core/somaxconn", "128");
        machine.write("/proc/sys/net/ipv4/tcp_wmem", "4096\t16384\t65536");
        machine.write("/sys/devices/system/cpu/cpufreq/policy2/scaling_governor", "powersave");
        machine.write("/sys/kernel/mm/transparent_hugepage/defrag", "[always] defer madvise never");
        machine.write(&format!("{NVME}/queue/scheduler"), "none [mq-deadline]");
        let ill =
            ["governor", "huge-pages", "swap", "numa", "listen-backlog", "socket-buffers", "io-scheduler"];
        assert_eq!(checks_with(&examine(&machine, ""), "warning"), ill);
        assert!(machine.run(&format!("tune --apply --profile {profile}")).status.success());
        assert_eq!(checks_with(&examine(&machine, ""), "warning"), [""; 0]);
    }
}

#[test]
fn what_is_missing_unreadable_or_garbled_is_unchecked_and_not_ok() {
    let empty = examine(&Machine(temp_dir()), "");
    assert_eq!(checks_with(&empty, "ok"), ["settings"]);
    assert_found(&empty, "memory", "unchecked", "cannot read /proc/meminfo");

    let machine = Machine::new();
    fs::set_permissions(machine.path("/proc/meminfo"), fs::Permissions::from_mode(0o000)).unwrap();
    machine.write("/proc/sys/net/core/somaxconn", "many");
    machine.write("/sys/devices/system/clocksource/clocksource0/current_clocksource", "\x1b[2J");
    let report = examine(&machine, "");
    assert_found(&report, "swap", "unchecked", "as root");
    assert_found(&report, "listen-backlog", "unchecked", "not as expected");
    assert!(machine.run(DOCTOR).stdout.contains(r"\u{1b}[2J"));
}
