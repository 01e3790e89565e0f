//! `tune` on a copy of a machine.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use super::{Machine, NVME, json};
use crate::common::programs::Finished;
use crate::common::temp_dir;

const SAVED: &str = "/var/lib/corelog-tune/saved.json";
const BACKLOG: &str = "/proc/sys/net/core/somaxconn";
const SWAPPINESS: &str = "/proc/sys/vm/swappiness";
const HUGE_PAGES: &str = "/sys/kernel/mm/transparent_hugepage/enabled";

#[track_caller]
fn tune(machine: &Machine, arguments: &str) -> Value {
    let finished = machine.run(&format!("tune --json {arguments}"));
    assert!(finished.status.success(), "{finished:?}");
    json(&finished)
}

#[track_caller]
fn fails(machine: &Machine, arguments: &str, phrase: &str) -> Finished {
    let finished = machine.run(&format!("tune --json {arguments}"));
    assert!(finished.status.code() == Some(1) && finished.stderr.contains(phrase), "{finished:?}");
    finished
}

fn paths(report: &Value, outcome: &str) -> Vec<String> {
    let settings = report["settings"].as_array().unwrap().iter().filter(|step| step["outcome"] == outcome);
    settings.map(|step| step["path"].as_str().unwrap().into()).collect()
}

fn set_mode(machine: &Machine, path: &str, mode: u32) {
    fs::set_permissions(machine.path(path), fs::Permissions::from_mode(mode)).unwrap();
}

#[test]
fn it_prints_what_apply_then_changes_and_revert_restores_every_byte() {
    for profile in ["--profile throughput", "--profile latency"] {
        let machine = Machine::new();
        machine.write(&format!("{NVME}/queue/scheduler"), "none [mq-deadline] kyber");
        let before = machine.files();
        let plan = tune(&machine, profile);
        assert_eq!((&plan["format_version"], paths(&plan, "skipped").len()), (&1.into(), 0));
        assert!(machine.run(&format!("tune {profile}")).stdout.contains("Nothing was changed. --apply"));
        assert_eq!(machine.files(), before);

        let applied = tune(&machine, &format!("{profile} --apply"));
        assert_eq!(paths(&applied, "changed"), paths(&plan, "would-change"));
        assert_eq!(machine.read(BACKLOG), "65535");
        assert_eq!(machine.read("/sys/block/nvme0n1/queue/scheduler"), "[none] mq-deadline kyber");
        assert_eq!(paths(&tune(&machine, profile), "would-change"), [""; 0]);

        tune(&machine, "--revert");
        assert_eq!(machine.files(), before);
        assert!(machine.run("tune --revert").stdout.contains("nothing to revert"));
    }
}

#[test]
fn further_applies_keep_the_first_values() {
    let machine = Machine::new();
    machine.write("/sys/kernel/mm/transparent_hugepage/defrag", "[always] defer madvise never");
    let before = machine.files();
    tune(&machine, "--apply");
    machine.write(SWAPPINESS, "30");
    tune(&machine, "--apply --profile latency");
    tune(&machine, "--apply");
    tune(&machine, "--revert");
    assert_eq!(machine.files(), before);
}

#[test]
fn a_value_that_goes_further_than_the_profiles_stays() {
    let machine = Machine::new();
    let wake = |cpu| format!("/sys/devices/system/cpu/cpu{cpu}/power/pm_qos_resume_latency_us");
    let kept = [
        (BACKLOG, "100000"),
        (SWAPPINESS, "0"),
        (&wake(0), "n/a"),
        (&wake(1), "2"),
        (HUGE_PAGES, "[always] madvise never"),
    ];
    kept.iter().for_each(|(path, value)| machine.write(path, value));
    machine.write("/proc/sys/net/ipv4/tcp_rmem", "8192\t87380\t67108864");
    tune(&machine, "--apply --profile latency");
    kept.iter().for_each(|(path, value)| assert_eq!(machine.read(path), *value));
    assert_eq!(machine.read("/proc/sys/net/ipv4/tcp_rmem"), "8192\t131072\t67108864");
    assert_eq!(machine.read(&wake(2)), "10");
}

#[test]
fn spinning_and_zoned_disks_missing_settings_and_missing_choices_are_left_alone() {
    let machine = Machine::new();
    for (name, rotates) in
        [("sda", "0"), ("sdb", "1"), ("vda", "1"), ("loop0", "0"), ("sdc", "0"), ("nvme1n1", "0")]
    {
        machine.add_disk(&format!("/sys/devices/block/{name}"), name, "none [bfq]");
        machine.write(&format!("/sys/block/{name}/queue/rotational"), rotates);
    }
    machine.write("/sys/block/sdc/queue/zoned", "host-aware");
    machine.write("/sys/block/nvme1n1/queue/zoned", "host-managed");
    fs::remove_file(machine.path(SWAPPINESS)).unwrap();
    machine.write(HUGE_PAGES, "always [never]");
    let report = tune(&machine, "--apply");
    assert_eq!(paths(&report, "skipped"), [SWAPPINESS, HUGE_PAGES]);
    let disks = Vec::from_iter(paths(&report, "changed").into_iter().filter(|path| path.contains("block")));
    assert_eq!(disks, ["/sys/block/sda/queue/scheduler", "/sys/block/vda/queue/scheduler"]);
    assert!(!machine.path(SWAPPINESS).exists());
}

#[test]
fn a_partial_apply_and_a_partial_revert_are_reported_and_can_be_finished() {
    let machine = Machine::new();
    machine.write(HUGE_PAGES, "always madvise [never]");
    let before = machine.files();
    set_mode(&machine, BACKLOG, 0o444);
    let applied = json(&fails(&machine, "--apply", "1 setting could not be changed"));
    assert_eq!((paths(&applied, "failed"), machine.read(SWAPPINESS)), (vec![BACKLOG.into()], "1".into()));

    set_mode(&machine, SWAPPINESS, 0o444);
    assert_eq!(paths(&json(&fails(&machine, "--revert", "revert again")), "failed"), [SWAPPINESS]);
    assert_eq!(machine.read(HUGE_PAGES), "always madvise [never]");
    assert!(machine.run("tune --revert").stdout.contains("still holds 1 old value,"));
    set_mode(&machine, SWAPPINESS, 0o644);
    assert_eq!(paths(&tune(&machine, "--revert"), "changed"), [SWAPPINESS]);
    assert_eq!(machine.files(), before);
}

#[test]
fn nothing_changes_unless_the_old_values_can_be_saved() {
    let machine = Machine::new();
    let (before, directory) = (machine.files(), "/var/lib/corelog-tune");
    fs::create_dir_all(machine.path(directory)).unwrap();
    set_mode(&machine, directory, 0o555);
    fails(&machine, "--apply", "run as root");
    set_mode(&machine, directory, 0o755);
    let other = File::open(machine.path(directory)).unwrap();
    other.lock().unwrap();
    fails(&machine, "--apply", "another `corelog tune`");
    assert_eq!(machine.files(), before);
}

#[test]
fn values_saved_before_a_reboot_are_not_put_back() {
    let machine = Machine::new();
    let reboot = |id, swappiness| {
        machine.write("/proc/sys/kernel/random/boot_id", id);
        machine.write(SWAPPINESS, swappiness);
    };
    tune(&machine, "--apply");
    reboot("second", "30");
    assert_eq!(tune(&machine, "--apply")["discarded_stale"], true);
    tune(&machine, "--revert");
    assert_eq!(machine.read(SWAPPINESS), "30");

    tune(&machine, "--apply");
    reboot("third", "20");
    assert!(machine.run("tune --revert").stdout.contains("before the last reboot"));
    assert_eq!(machine.read(SWAPPINESS), "20");
    assert!(!machine.path(SAVED).exists());
}

#[test]
fn values_saved_in_another_network_namespace_stop_both_until_a_reboot() {
    let machine = Machine::new();
    let enter = |namespace| machine.link("/proc/self/ns/net", namespace);
    enter("net:[1]");
    tune(&machine, "--apply");
    let tuned = machine.files();
    enter("net:[2]");
    fails(&machine, "--revert", "net:[1]");
    fails(&machine, "--apply --profile latency", "net:[1]");
    assert_eq!(machine.files(), tuned);
    enter("net:[1]");
    tune(&machine, "--revert");
    assert_eq!(machine.read(BACKLOG), "4096");

    tune(&machine, "--apply");
    enter("net:[2]");
    machine.write("/proc/sys/kernel/random/boot_id", "second");
    assert_eq!(tune(&machine, "--revert")["discarded_stale"], true);
}

#[test]
fn a_revert_says_how_many_values_it_could_not_reach() {
    let machine = Machine::new();
    tune(&machine, "--apply");
    fs::remove_file(machine.path(BACKLOG)).unwrap();
    fs::remove_file(machine.path(SWAPPINESS)).unwrap();
    assert!(machine.run("tune --revert").stdout.contains("still holds 2 old values"));
}

#[test]
fn a_damaged_or_newer_saved_file_stops_both_and_is_kept() {
    let machine = Machine::new();
    for (text, phrase) in [
        ("{\"format_version\": 1, \"val", "is damaged"),
        (r#"{"format_version": 2}"#, "format version 2"),
        (r#"{"format_version": 1, "values": {"/sys/../notes": "x"}}"#, "not a kernel setting"),
    ] {
        machine.write(SAVED, text);
        let before = machine.files();
        fails(&machine, "--apply", phrase);
        fails(&machine, "--revert", phrase);
        assert_eq!(machine.files(), before);
    }
}

#[test]
fn no_link_leads_out_of_the_copy() {
    let (machine, other) = (Machine::new(), Machine::new());
    let before = other.files();
    let neighbour = other.0.path().file_name().unwrap().to_str().unwrap();
    machine.link(BACKLOG, other.path(BACKLOG));
    machine.link(SWAPPINESS, format!("../../../../{neighbour}{SWAPPINESS}"));
    machine.link("/var/lib/corelog-tune/saved.json.new", other.path(SWAPPINESS));
    // An absolute link means the copy's own file.
    machine.write("/elsewhere", "always madvise [never]");
    machine.link(HUGE_PAGES, "/elsewhere");
    assert_eq!(paths(&tune(&machine, "--apply"), "skipped"), [BACKLOG, SWAPPINESS]);
    assert_eq!(machine.read("/elsewhere"), "always [madvise] never");
    tune(&machine, "--revert");

    fs::remove_dir_all(machine.path("/var")).unwrap();
    machine.link("/var", other.path("/"));
    fails(&machine, "--apply", "cannot write the old values");
    assert_eq!(other.files(), before);
}

#[test]
fn a_directory_that_is_no_copy_is_refused_and_stays_empty() {
    let empty = Machine(temp_dir());
    fails(&empty, "--apply", "holds proc and sys");
    assert_eq!(empty.run("tune --apply --revert").status.code(), Some(2));
    tune(&empty, "--revert");
    fs::remove_dir(empty.path("/")).unwrap();
    fails(&empty, "--apply", "cannot open");
}
