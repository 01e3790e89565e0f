use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::{EntryOf, LeaderIdOf, LogIdOf};
use openraft::{EntryPayload, StorageError};
use redb::{BackendError, Database, Durability, ReadableTableMetadata, StorageBackend};
use tempfile::{TempDir, tempdir};

use super::log_store::LogStore;
use super::state_machine::StateMachine;
use super::store::Store;
use super::testing::{TestQuorum, TestShard, default_config, registration};
use super::*;
use crate::controller::{Command, Layout, NewTopic, Outcome, TopicKey};
use crate::metadata::{BrokerState, Partition, Topic};
use crate::types::{BrokerId, LeaderEpoch, ShardIndex, TopicId};

fn creation(name: &str, partitions: i32) -> Command {
    let layout = Layout::Counts { partitions, replication_factor: 1 };
    let topics = vec![NewTopic { name: name.to_owned(), layout, settings: Vec::new() }];
    Command::CreateTopics { topics, validate_only: false }
}

fn change(shard: &TestShard, command: Command) -> Outcome {
    shard.block_on(shard.mailbox.call(command)).into_topics(1).remove(0)
}

fn deletion(name: &str) -> Command {
    Command::DeleteTopics(vec![TopicKey::Name(name.to_owned())])
}

fn names(shard: &TestShard) -> Vec<String> {
    shard.mailbox.image().topics().map(|topic| topic.name.clone()).collect()
}

/// A file that keeps only what was synced, and whose syncs begin to fail when told.
#[derive(Clone, Debug, Default)]
struct Disk(Arc<Mutex<DiskState>>);

#[derive(Debug, Default)]
struct DiskState {
    written: Vec<u8>,
    synced: Vec<u8>,
    syncs_left: Option<usize>,
}

impl Disk {
    fn formatted() -> Self {
        let disk = Self::default();
        store::create_tables(&disk.open()).unwrap();
        disk
    }

    fn open(&self) -> Database {
        Database::builder().create_with_backend(self.clone()).unwrap()
    }

    fn fail_after(&self, syncs: usize) {
        self.0.lock().unwrap().syncs_left = Some(syncs);
    }

    fn after_power_cut(&self) -> Self {
        let synced = self.0.lock().unwrap().synced.clone();
        Self(Arc::new(Mutex::new(DiskState { written: synced.clone(), synced, syncs_left: None })))
    }
}

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().unwrap().written.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        out.copy_from_slice(&self.0.lock().unwrap().written[offset as usize..][..out.len()]);
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.lock().unwrap().written.resize(len as usize, 0);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let mut disk = self.0.lock().unwrap();
        if let Some(left) = &mut disk.syncs_left {
            *left = left.checked_sub(1).ok_or(io::Error::from(io::ErrorKind::StorageFull))?;
        }
        disk.synced = disk.written.clone();
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.lock().unwrap().written[offset as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }
}

/// Runs `test` beside a leader on `store`, and returns how the leader ended.
fn with_leader(store: Store, test: impl FnOnce(&TestShard, &AtomicU64)) -> anyhow::Result<()> {
    let free_bytes = Arc::new(AtomicU64::new(u64::MAX));
    let reading = Arc::clone(&free_bytes);
    let storage =
        Storage { path: "memory".into(), store, free_bytes: Box::new(move || Ok(reading.load(SeqCst))) };
    let quorum = TestQuorum::on(storage, registration(2))?;
    test(&quorum.shard, &free_bytes);
    quorum.end()
}

fn log_length(store: &Store) -> u64 {
    store.read(|transaction| Ok(transaction.open_table(store::LOG)?.len()?)).unwrap()
}

fn wait_for_empty_log(store: &Store) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while log_length(store) > 0 {
        assert!(Instant::now() < deadline, "the log was never purged");
        thread::sleep(Duration::from_millis(1));
    }
}

/// For openraft's suite, which numbers its nodes.
impl From<u64> for VoterId {
    fn from(number: u64) -> Self {
        Self { node: BrokerId(number as i32), directory: [9; 16] }
    }
}

struct OnFile;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for OnFile {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let directory = tempdir().unwrap();
        let store = Store::open(&directory.path().join("metadata.redb")).unwrap();
        let node =
            Node::new(Arc::new(default_config()), Guards::open(), [1; 16], None, None, Box::new(|_| Ok(())));
        Ok((directory, LogStore(store.clone()), StateMachine::load(store, Arc::new(node)).unwrap()))
    }
}

#[test]
fn the_store_passes_openrafts_suite() {
    runtime().unwrap().block_on(Suite::test_all(OnFile)).unwrap();
}

#[test]
fn a_restart_keeps_topics_raises_epochs_and_follows_the_shard_count() {
    let directory = tempdir().unwrap();
    let quorum = TestQuorum::start(directory.path(), registration(2)).unwrap();
    let created = change(&quorum.shard, creation("kept", 6)).unwrap();
    assert_eq!(quorum.shard.mailbox.image().topic_by_name("kept"), Some(&created));
    change(&quorum.shard, creation("gone", 1)).unwrap();
    change(&quorum.shard, deletion("gone")).unwrap();
    drop(quorum);
    for (restarts, shards) in [(1, 2), (2, 3), (3, 1)] {
        let quorum = TestQuorum::start(directory.path(), registration(shards)).unwrap();
        assert_eq!(names(&quorum.shard), ["kept"]);
        let image = quorum.shard.mailbox.image();
        let partitions = &image.topic_by_id(created.id).unwrap().partitions;
        assert!(partitions.iter().all(|partition| partition.leader_epoch == LeaderEpoch(2 * restarts)));
        let used: BTreeSet<u16> =
            partitions.iter().map(|partition| partition.leader().unwrap().1.0).collect();
        assert_eq!(used, (0..shards).collect());
    }
}

#[test]
fn commands_that_arrive_together_see_each_others_changes() {
    let directory = tempdir().unwrap();
    let quorum = TestQuorum::start(directory.path(), registration(2)).unwrap();
    let calls = (0..300).map(|number| quorum.shard.mailbox.call(creation(&format!("t{}", number / 3), 1)));
    let replies = quorum.shard.block_on(join_all(calls));
    let created = replies.into_iter().flat_map(|reply| reply.into_topics(1)).flatten().count();
    assert_eq!((created, names(&quorum.shard).len()), (100, 100));
}

#[test]
fn a_failed_sync_at_any_point_acknowledges_nothing_that_a_power_cut_then_loses() {
    for syncs in 0.. {
        let disk = Disk::formatted();
        let store = Store::new(disk.open());
        disk.fail_after(syncs);
        let (mut acknowledged, mut issued) = (Vec::new(), 0);
        let end = with_leader(store, |shard, _| {
            for name in ["a", "b", "c"] {
                acknowledged.extend(change(shard, creation(name, 2)));
                let reply = shard.block_on(shard.mailbox.call(Command::AllocateProducerIds));
                issued = reply.into_producer_ids().map_or(issued, |block| block.end);
            }
        });
        let recovered = with_leader(Store::new(disk.after_power_cut().open()), |shard, _| {
            let reply = shard.block_on(shard.mailbox.call(Command::AllocateProducerIds));
            assert!(reply.into_producer_ids().unwrap().start >= issued, "after {syncs} syncs");
            let image = shard.mailbox.image();
            assert!(acknowledged.iter().all(|topic| image.topic_by_id(topic.id).is_some()), "{syncs} syncs");
        });
        recovered.unwrap();
        if end.is_ok() {
            assert!(syncs >= 6 && acknowledged.len() == 3);
            break;
        }
    }
}

#[test]
fn a_nearly_full_disk_refuses_changes_but_for_deletions_and_recovers() {
    let end = with_leader(Store::new(Disk::formatted().open()), |shard, free_bytes| {
        change(shard, creation("old", 1)).unwrap();
        free_bytes.store(7 << 20, SeqCst);
        assert_eq!(change(shard, creation("new", 1)).unwrap_err().error, ResponseError::KafkaStorageError);
        assert_eq!(change(shard, creation("old", 1)).unwrap_err().error, ResponseError::TopicAlreadyExists);
        change(shard, deletion("old")).unwrap();
        free_bytes.store(9 << 20, SeqCst);
        let refusal = change(shard, creation("huge", 100_000)).unwrap_err();
        assert_eq!(refusal.error, ResponseError::KafkaStorageError);
        change(shard, creation("new", 1)).unwrap();
        assert_eq!(names(shard), ["new"]);
    });
    end.unwrap();
}

#[test]
fn a_nearly_full_disk_does_not_stop_fencing() {
    let end = with_leader(Store::new(Disk::formatted().open()), |shard, free_bytes| {
        free_bytes.store(4096, SeqCst);
        let (broker, state) = (BrokerId(1), BrokerState::Fenced);
        let (epoch, _) = shard.mailbox.image().standing(broker).unwrap();
        shard
            .block_on(shard.mailbox.call(Command::SetBrokerState { broker, epoch, state }))
            .into_done()
            .unwrap();
        assert!(!shard.mailbox.image().is_live(broker));
    });
    end.unwrap();
}

#[test]
fn a_long_log_gives_way_to_a_snapshot_that_holds_everything() {
    let disk = Disk::formatted();
    let store = Store::new(disk.open());
    let end = with_leader(store.clone(), |shard, _| {
        change(shard, creation("small", 1000)).unwrap();
        assert_ne!(log_length(&store), 0);
        change(shard, creation("huge", 100_000)).unwrap();
        wait_for_empty_log(&store);
        change(shard, creation("last", 1)).unwrap();
    });
    end.unwrap();
    let end = with_leader(Store::new(disk.after_power_cut().open()), |shard, _| {
        change(shard, deletion("none")).unwrap_err();
        assert_eq!(shard.mailbox.image().partition_count(), 101_001);
    });
    end.unwrap();
}

fn start_error(directory: &TempDir, broker: Registration) -> String {
    format!("{:#}", TestQuorum::start(directory.path(), broker).err().expect("the start is refused"))
}

#[test]
fn another_nodes_file_is_refused() {
    let directory = tempdir().unwrap();
    drop(TestQuorum::start(directory.path(), registration(1)).unwrap());
    let error = start_error(&directory, Registration { id: BrokerId(2), ..registration(1) });
    assert!(error.contains("metadata.redb") && error.contains("node.id"), "{error}");
}

#[test]
fn a_newer_format_is_refused() {
    let directory = tempdir().unwrap();
    let store = Store::open(&directory.path().join("metadata.redb")).unwrap();
    let written = store.write(Durability::Immediate, |transaction| store::put(transaction, "vote", &[4, 0]));
    runtime().unwrap().block_on(written).unwrap();
    drop(store);
    let error = start_error(&directory, registration(1));
    assert!(error.contains("format version 4"), "{error}");
}

#[test]
fn a_damaged_or_emptied_file_is_refused_rather_than_taken_for_a_new_cluster() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("metadata.redb");
    let quorum = TestQuorum::start(directory.path(), registration(1)).unwrap();
    change(&quorum.shard, creation("needle", 1)).unwrap();
    drop(quorum);
    let mut bytes = fs::read(&path).unwrap();
    while let Some(at) = bytes.windows(6).position(|window| window == b"needle") {
        bytes[at] = b'm';
    }
    for content in [bytes, Vec::new()] {
        fs::write(&path, content).unwrap();
        assert!(start_error(&directory, registration(1)).contains("metadata.redb"));
    }
}

#[test]
fn damage_to_the_newest_commit_is_not_taken_for_a_torn_write() {
    let (running, crashed) = (tempdir().unwrap(), tempdir().unwrap());
    let store = Store::open(&running.path().join("metadata.redb")).unwrap();
    let written = store.write(Durability::Immediate, |transaction| store::put(transaction, "key", b"needle"));
    runtime().unwrap().block_on(written).unwrap();
    let mut bytes = fs::read(running.path().join("metadata.redb")).unwrap();
    let at = bytes.windows(6).position(|window| window == b"needle").unwrap();
    bytes[at] = b'm';
    fs::write(crashed.path().join("metadata.redb"), bytes).unwrap();
    assert!(Store::open(&crashed.path().join("metadata.redb")).is_err());
}

#[test]
fn the_stored_form_of_an_entry_does_not_change() {
    let topic = Topic {
        id: TopicId([7; 16]),
        name: "t".to_owned(),
        overrides: [("k".to_owned(), "v".to_owned())].into(),
        partitions: vec![Partition::new([(BrokerId(1), ShardIndex(5))].into())],
    };
    let entry = EntryOf::<Types> {
        log_id: LogIdOf::<Types>::new(LeaderIdOf::<Types> { term: 2, node_id: 1.into() }, 3),
        payload: EntryPayload::Normal(Change(vec![Record::TopicSet(topic)])),
    };
    let expected: [&[u8]; 11] = [
        &[3],
        &[2, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0],
        &[9; 16],
        &[3, 0, 0, 0, 0, 0, 0, 0],
        &[1, 1, 0, 0, 0, 1],
        &[7; 16],
        b"\x01\0\0\0t\x01\0\0\0\x01\0\0\0k\x01\0\0\0v",
        &[1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 5, 0],
        &[1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        &[1, 1, 0, 0, 0, 0],
        &[0; 9],
    ];
    assert_eq!(encoding::encode(&encoding::Entry::from(entry)).unwrap(), expected.concat());
}
