//! The limits of a node, beyond which it does not start.

use std::time::Instant;

use super::report;
use crate::common::broker::Broker;
use crate::common::secured::{SASL_SSL, Secured};
use crate::common::temp_dir;

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((1..=count).map(item)).join(",")
}

#[track_caller]
fn does_not_start(what: &str, broker: &mut Broker, setting: &str, cause: &str) {
    let began = Instant::now();
    broker.spawn(&[setting]);
    assert!(!broker.wait_for_exit().success() && broker.log().contains(cause), "{what}: {}", broker.log());
    report(what, began, &format!("no start, and the log says {cause:?}"));
}

#[test]
fn a_node_beyond_a_limit_does_not_start() {
    let dir = temp_dir();
    let dirs = list(65, |n| format!("{}/{n}", dir.path().display()));
    let listeners = list(17, |n| format!("L{n}://127.0.0.1:{n}"));
    let voters = list(8, |n| format!("{n}@127.0.0.1:{n}"));
    for (what, setting, cause) in [
        ("node 10,000", "node.id=10000", "from 0 to 9999"),
        ("513 shards", "shards=513", "from 1 to 512"),
        ("31 MiB a shard", "memory=62M", "need at least 64M"),
        ("65 directories", &format!("log.dirs={dirs}"), "at most 64 directories"),
        ("17 listeners", &format!("listeners={listeners}"), "at most 16 listeners"),
        ("a rack of 256 bytes", &format!("broker.rack={}", "r".repeat(256)), "at most 255 bytes"),
        ("8 voters", &format!("controller.quorum.voters={voters}"), "at most 7 controllers"),
    ] {
        does_not_start(what, &mut Broker::prepare(None), setting, cause);
    }
    for (key, cause) in
        [("ssl.keystore.location", "over 4194304 bytes"), ("initial.user.password.file", "up to 4 KiB")]
    {
        let mut broker = Secured::prepare(SASL_SSL);
        if key.starts_with("initial") {
            broker.unset("initial.user.password");
        }
        does_not_start(&format!("an endless {key}"), &mut broker, &format!("{key}=/dev/zero"), cause);
    }
}

#[test]
fn only_a_small_broker_does_without_huge_pages() {
    let has_huge_pages = |process: String| {
        std::fs::read_to_string(format!("/proc/{process}/status")).unwrap().contains("THP_enabled:\t1")
    };
    for (memory, expected) in [("memory=254M", false), ("memory=256M", has_huge_pages("self".into()))] {
        let broker = Broker::start(&[memory]);
        assert_eq!(has_huge_pages(broker.pid().to_string()), expected, "{memory}");
    }
}
