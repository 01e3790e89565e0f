//! Several data directories, and DescribeLogDirs.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use kafka_protocol::messages::DescribeLogDirsRequest;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use tempfile::TempDir;

use crate::common::broker::Broker;
use crate::common::programs::{command, run};
use crate::common::{files_under, temp_dir, wait_until};
use crate::wire::batch::{Batch, noise};
use crate::wire::{Connection, OK, Topic, name};

/// By topic and partition: the directory's last name, and the size.
type Sizes = BTreeMap<(String, i32), (String, usize)>;

struct Disks(TempDir);

impl Disks {
    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn setting(&self, names: &str) -> String {
        let paths: Vec<String> = names.split(',').map(|name| self.path(name).display().to_string()).collect();
        format!("log.dirs={}", paths.join(","))
    }

    /// What a start that must be refused prints.
    fn refusal(&self, names: &str) -> String {
        let mut serve = command(env!("CARGO_BIN_EXE_corelog"));
        serve.args(["serve", "--override=listeners=PLAINTEXT://127.0.0.1:0", "--override=shards=2"]);
        serve.arg("--override=http.listener=off");
        let finished = run(serve.args(["--override", &self.setting(names)]), b"");
        assert_eq!(finished.status.code(), Some(1), "{finished:?}");
        finished.stderr
    }
}

fn sizes_for(server: &str, version: i16, topics: Option<Vec<DescribableLogDirTopic>>) -> Sizes {
    let reply =
        Connection::open(server).call(version, &DescribeLogDirsRequest::default().with_topics(topics));
    assert!(!reply.results.is_empty());
    let mut sizes = Sizes::new();
    for dir in reply.results {
        assert!(dir.error_code == OK && dir.log_dir.starts_with('/'), "{dir:?}");
        assert!(version < 4 || (1..dir.total_bytes).contains(&dir.usable_bytes), "{dir:?}");
        for topic in &dir.topics {
            for partition in &topic.partitions {
                let place =
                    (dir.log_dir.rsplit('/').next().unwrap().to_owned(), partition.partition_size as usize);
                assert_eq!(sizes.insert((topic.name.to_string(), partition.partition_index), place), None);
            }
        }
    }
    sizes
}

fn sizes(server: &str) -> Sizes {
    sizes_for(server, 4, None)
}

fn count_in(sizes: &Sizes, topic: &str, dir: &str) -> usize {
    sizes.iter().filter(|((name, _), (place, _))| name == topic && place == dir).count()
}

/// A topic with one batch in each partition, and those batches.
fn filled(broker: &Broker, name: &str, partitions: i32) -> (Topic, Vec<Batch>) {
    let topic = Topic::create(&broker.address(), name, partitions, &[]);
    let batches: Vec<Batch> =
        (0..partitions).map(|index| Batch::of(noise(1, 100 + index as usize))).collect();
    (0..).zip(&batches).for_each(|(index, batch)| _ = topic.partition(index).append(batch));
    (topic, batches)
}

#[track_caller]
fn assert_holds(broker: &Broker, (topic, batches): &(Topic, Vec<Batch>)) {
    let topic = Topic::find(&broker.address(), &topic.name);
    for (index, batch) in (0..).zip(batches) {
        assert_eq!(topic.partition(index).contents(), std::slice::from_ref(batch));
    }
}

#[test]
fn the_plain_id_gives_the_sizes_of_every_shards_partitions_loaded_or_not() {
    let mut broker = Broker::start(&[]);
    let (_, batches) = filled(&broker, "t", 4);
    Topic::create(&broker.address(), "empty", 1, &[]);
    let entry = |topic: &str, index, size_bytes| ((topic.to_owned(), index), ("data".to_owned(), size_bytes));
    let written = (0..).zip(&batches).map(|(index, batch)| entry("t", index, batch.0.len()));
    let expected: Sizes = written.chain([entry("empty", 0, 0)]).collect();
    for version in 1..=4 {
        assert_eq!(sizes_for(&broker.address(), version, None), expected);
    }
    assert_eq!(sizes(&format!("127.0.0.1:{}", broker.port(1))), Sizes::new());
    broker.kill();
    broker.restart(&[]);
    assert_eq!(sizes(&broker.address()), expected);

    let asked = [("t", vec![1, 9]), ("missing", vec![0]), ("empty", vec![])];
    let asked = asked
        .map(|(topic, all)| DescribableLogDirTopic::default().with_topic(name(topic)).with_partitions(all));
    assert_eq!(
        sizes_for(&broker.address(), 4, Some(asked.into())),
        [entry("t", 1, batches[1].0.len())].into()
    );
    assert_eq!(sizes_for(&broker.address(), 4, Some(Vec::new())), Sizes::new());
}

#[test]
fn partitions_spread_over_directories_and_are_found_after_a_crash_with_other_shards_and_a_new_directory() {
    let disks = Disks(temp_dir());
    let mut broker = Broker::start(&[&disks.setting("a,b")]);
    let old = filled(&broker, "old", 8);
    let before = sizes(&broker.address());
    assert_eq!([count_in(&before, "old", "a"), count_in(&before, "old", "b")], [4, 4]);

    broker.kill();
    broker.restart(&[&disks.setting("c,b,a"), "shards=1"]);
    assert_eq!(sizes(&broker.address()), before);
    assert_holds(&broker, &old);
    let new = filled(&broker, "new", 4);
    assert_eq!(count_in(&sizes(&broker.address()), "new", "c"), 4);

    broker.stop();
    broker.restart(&["shards=2"]);
    assert_holds(&broker, &new);
    [old, new].iter().for_each(|(topic, _)| Topic::find(&broker.address(), &topic.name).delete());
    let is_empty = |name| files_under(&disks.path(name).join("partitions")).is_empty();
    wait_until("the partitions' files to go", || ["a", "b", "c"].into_iter().all(is_empty));
}

#[test]
fn new_partitions_keep_off_a_disk_with_little_space() {
    let (mut broker, large) = (Broker::start_on_small_disk(80 << 20, &[]), temp_dir());
    let small = broker.data_dir().to_str().unwrap().split_once("/root").unwrap().1.to_owned();
    broker.kill();
    broker.restart(&[&format!("log.dirs={small},{}/large", large.path().display())]);
    filled(&broker, "t", 6);
    assert_eq!(count_in(&sizes(&broker.address()), "t", "large"), 6);
}

#[test]
fn a_directory_can_be_given_up_only_on_purpose_and_its_partitions_can_be_moved_first() {
    let disks = Disks(temp_dir());
    let mut broker = Broker::start(&[&disks.setting("a,b")]);
    let topic = filled(&broker, "t", 4);
    broker.stop();
    assert!(disks.refusal("b").contains("which lists the topics"));
    assert!(disks.refusal("a,b,a").contains("twice"));
    let refusal = disks.refusal("a");
    assert!(refusal.contains("/b\" is missing, emptied or not in log.dirs"), "{refusal}");

    for entry in fs::read_dir(disks.path("b/partitions")).unwrap().map(Result::unwrap) {
        let target = disks.path("a/partitions").join(entry.file_name());
        fs::create_dir(&target).unwrap();
        assert!(disks.refusal("a,b").contains("in two data directories"));
        fs::rename(entry.path(), target).unwrap();
    }
    fs::remove_file(refusal.rsplit('"').nth(1).unwrap()).unwrap();
    broker.restart(&[&disks.setting("a")]);
    assert_holds(&broker, &topic);
}
