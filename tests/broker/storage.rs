//! The data directory across restarts, damage, deletion and a full disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use kafka_protocol::ResponseError::{CorruptMessage, KafkaStorageError, UnknownTopicId};
use kafka_protocol::messages::MetadataRequest;

use crate::common::broker::Broker;
use crate::common::{files_under, wait_until};
use crate::wire::batch::*;
use crate::wire::{Connection, FETCH, OK, Partition, Topic};

const SMALL_SEGMENTS: &[(&str, &str)] = &[("segment.bytes", "1048576")];

/// The files of one kind, of all partitions, in order of offset.
pub(crate) fn files_of(broker: &Broker, extension: &str) -> Vec<PathBuf> {
    let files = files_under(&broker.data_dir().join("partitions")).into_iter();
    files.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

fn reopen(broker: &Broker) -> Partition {
    Topic::find(&broker.address(), "t").partition(0)
}

/// A stopped broker whose topic `t` has two closed segments and an open one, and the batches as stored.
fn stopped_with_three_segments() -> (Broker, Vec<Batch>) {
    let mut broker = Broker::start(&[]);
    let mut partition = Topic::create(&broker.address(), "t", 1, SMALL_SEGMENTS).partition(0);
    let start_ms = now_ms();
    for n in 0..130 {
        partition.append(&Batch::new(&[(start_ms + n, &noise(n as u64, 20_000))]));
    }
    let stored = partition.read_from(0);
    broker.stop();
    assert_eq!(files_of(&broker, "log").len(), 3);
    (broker, stored)
}

fn flip(path: &Path, position: usize, bits: u8) {
    let mut bytes = fs::read(path).unwrap();
    bytes[position] ^= bits;
    fs::write(path, bytes).unwrap();
}

#[test]
fn after_a_restart_with_no_new_writes_a_consumer_reads_to_the_last_acknowledged_record() {
    for durability in ["durability=sync", "durability=write"] {
        let mut broker = Broker::start(&[durability]);
        Topic::create(&broker.address(), "t", 1, &[]);
        let mut sent = Vec::new();
        for end in [Broker::kill, Broker::stop, Broker::kill] {
            for size in [10, 300_000, 10] {
                sent.push(Batch::of(noise(sent.len() as u64, size)));
                reopen(&broker).append(sent.last().unwrap());
            }
            for _ in 0..2 {
                end(&mut broker);
                broker.restart(&[]);
                assert_eq!(reopen(&broker).contents(), sent);
            }
        }
    }
}

#[test]
fn a_crash_keeps_the_cluster_id_and_each_topics_id_and_settings() {
    let mut broker = Broker::start(&[]);
    let cluster_id = |server: &str| Connection::open(server).call(12, &MetadataRequest::default()).cluster_id;
    let cluster = cluster_id(&broker.address()).unwrap();
    let topic = Topic::create(&broker.address(), "t", 3, &[("max.message.bytes", "1000")]);
    broker.kill();
    broker.restart(&[]);
    let mut partition = reopen(&broker);
    assert_eq!(cluster_id(&broker.address()), Some(cluster));
    assert_eq!((partition.topic.id, partition.topic.leaders.len()), (topic.id, 3));
    assert_ne!(partition.refusal(&Batch::of([0; 1000])), OK);
}

#[test]
fn a_clean_stop_leaves_every_batch_in_segments_named_by_base_offset() {
    let (broker, stored) = stopped_with_three_segments();
    let mut on_disk = Vec::new();
    for path in files_of(&broker, "log") {
        assert!(path.ends_with(format!("{:020}.log", on_disk.len())), "{path:?}");
        let bytes = fs::read(&path).unwrap();
        assert!(bytes.len() <= 1 << 20);
        // Zeros may pad the open segment.
        on_disk.extend(Batch::split(&bytes).into_iter().take_while(|batch| batch.get(LENGTH) > 0));
    }
    assert_eq!(on_disk, stored);
}

#[test]
fn a_segment_rolls_by_age() {
    let mut broker = Broker::start(&[]);
    let mut partition = Topic::create(&broker.address(), "t", 1, &[("segment.ms", "50")]).partition(0);
    partition.append(&Batch::of("old"));
    let due_ms = now_ms() + 100;
    wait_until("the segment to age", || now_ms() > due_ms);
    partition.append(&Batch::of("new"));
    broker.stop();
    assert_eq!(files_of(&broker, "log").len(), 2);
}

#[test]
fn a_clean_stop_does_not_wait_for_idle_stuck_or_polling_clients() {
    let mut broker = Broker::start(&[]);
    let topic = Topic::create(&broker.address(), "t", 1, &[]);
    let [mut idle, mut deaf, mut polling] = [(); 3].map(|()| topic.partition(0));
    idle.append(&Batch::of(noise(1, 1_000_000)));
    (0..50).for_each(|_| deaf.connection.send(FETCH, &deaf.fetch_request(0)));
    polling.connection.send(FETCH, &polling.fetch_request(1).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    assert_eq!(idle.end_offset(), 1);
    broker.stop();
    assert!(idle.connection.closes_without_reply());
}

#[test]
fn a_damaged_or_missing_index_is_rebuilt() {
    let (mut broker, stored) = stopped_with_three_segments();
    let damages: [fn(&Path); 4] = [
        |path| flip(path, 0, 1),
        |path| flip(path, 100, 1),
        |path| File::options().write(true).open(path).unwrap().set_len(50).unwrap(),
        |path| fs::remove_file(path).unwrap(),
    ];
    for extension in ["offsets", "times"] {
        let index = files_of(&broker, extension).remove(0);
        let intact = fs::read(&index).unwrap();
        for (case, damage) in damages.iter().enumerate() {
            damage(&index);
            broker.restart(&[]);
            let mut partition = reopen(&broker);
            for (offset, batch) in (0..60).zip(&stored).collect::<Vec<_>>().into_iter().rev() {
                assert_eq!(Batch::split(&partition.fetch(offset).records.unwrap()).first(), Some(batch));
                assert_eq!(partition.look_up(batch.get(MAX_TIMESTAMP)).0, offset);
            }
            broker.stop();
            assert!(fs::read(&index).is_ok_and(|bytes| bytes == intact), "damage {case} stays in {index:?}");
        }
    }
}

/// Flips a bit of a batch at the start, in the middle and at the end of a closed segment, in turn.
fn damage_is_reported_and_never_served(byte_in_batch: usize) {
    let (mut broker, stored) = stopped_with_three_segments();
    let segment = files_of(&broker, "log").remove(0);
    let per_segment = Batch::split(&fs::read(&segment).unwrap()).len();
    for damaged in [0, 21, per_segment - 1] {
        let position = damaged * stored[0].0.len() + byte_in_batch;
        flip(&segment, position, 1);
        let logged_before = broker.log().len();
        broker.restart(&[]);
        let mut partition = reopen(&broker);
        for offset in 0..per_segment + 2 {
            let reply = partition.fetch(offset as i64);
            let served = Batch::split(&reply.records.unwrap());
            let context = format!("batch {damaged} is damaged, {offset} fetched");
            assert_eq!(served, stored[offset..offset + served.len()], "{context}");
            if offset == damaged {
                assert_eq!((reply.error_code, served.len()), (CorruptMessage.code(), 0), "{context}");
            } else if offset < damaged || offset >= per_segment {
                assert!(reply.error_code == OK && !served.is_empty(), "{context}");
            }
        }
        assert_eq!(partition.end_offset(), stored.len() as i64, "the log was cut");
        broker.stop();
        assert!(broker.log()[logged_before..].contains(segment.to_str().unwrap()), "the file is not named");
        flip(&segment, position, 1);
    }
    broker.restart(&[]);
    assert_eq!(reopen(&broker).read_from(0), stored, "the damaged segment was changed");
}

#[test]
fn a_flipped_payload_byte_is_reported_and_never_served() {
    damage_is_reported_and_never_served(HEADER_BYTES + 5000);
}

#[test]
fn a_flipped_base_offset_is_reported_and_never_served() {
    damage_is_reported_and_never_served(BASE_OFFSET.end - 1);
}

#[test]
fn a_flipped_length_is_reported_and_never_served() {
    damage_is_reported_and_never_served(LENGTH.start);
    damage_is_reported_and_never_served(LENGTH.end - 1);
}

#[test]
fn a_flipped_leader_epoch_is_reported_and_never_served() {
    damage_is_reported_and_never_served(LEADER_EPOCH.end - 1);
}

#[test]
fn a_topic_created_again_at_once_is_empty_and_stays_so_after_a_crash() {
    let mut broker = Broker::start(&[]);
    let mut topic = Topic::create(&broker.address(), "t", 2, &[]);
    let producer = topic.partition(0).new_producer_id();
    let batch = |round: u8| Batch::new(&[(1, &[round])]).by(producer, 0, 0);
    for round in 0..10 {
        let mut stale = topic.partition(0);
        topic.delete();
        topic = Topic::create(&broker.address(), "t", 2, &[]);
        assert_eq!(topic.partition(0).append(&batch(round)), 0);
        assert_eq!(topic.partition(0).contents(), [batch(round)]);
        let by_old_id = stale.connection.call(13, &stale.fetch_request(0));
        assert_eq!(by_old_id.responses[0].partitions[0].error_code, UnknownTopicId.code());
    }
    broker.kill();
    broker.restart(&[]);
    assert_eq!(reopen(&broker).contents(), [batch(9)]);
    wait_until("the old topics' files to go", || partition_directories(&broker) <= 1);
}

fn partition_directories(broker: &Broker) -> usize {
    fs::read_dir(broker.data_dir().join("partitions")).unwrap().count()
}

#[test]
fn a_deleted_topics_files_go_even_if_the_broker_is_killed_at_once() {
    let mut broker = Broker::start(&[]);
    for killed in [false, true] {
        let topic = Topic::create(&broker.address(), "t", 4, SMALL_SEGMENTS);
        for mut partition in (0..4).map(|index| topic.partition(index)) {
            for size in [600_000, 600_000, 10] {
                partition.append(&Batch::of(noise(1, size)));
            }
        }
        wait_until("segments", || partition_directories(&broker) == 4);
        topic.delete();
        if killed {
            broker.kill();
            broker.restart(&[]);
        }
        wait_until("the files to go", || partition_directories(&broker) == 0);
        let descriptors = || fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap().flatten();
        let open_files = || descriptors().flat_map(|descriptor| fs::read_link(descriptor.path()));
        wait_until("the files to be closed", || {
            !open_files().any(|path| path.starts_with(broker.data_dir().join("partitions")))
        });
    }
}

#[test]
fn an_unwritten_partition_has_no_files() {
    let mut broker = Broker::start(&[]);
    let topic = Topic::create(&broker.address(), "t", 50, &[]);
    assert_eq!(topic.partition(7).contents(), []);
    broker.stop();
    assert_eq!(partition_directories(&broker), 0);
}

const DISK_BYTES: u64 = 384 << 20;

/// Appends until the broker refuses for lack of space, and adds what it accepted to `accepted`.
fn fill(partition: &mut Partition, batch_bytes: usize, accepted: &mut Vec<Batch>) {
    for _ in 0..=DISK_BYTES as usize / batch_bytes {
        let batch = Batch::of(noise(accepted.len() as u64, batch_bytes));
        let reply = partition.produce(&batch);
        if reply.error_code != OK {
            assert_eq!((reply.error_code, reply.base_offset), (KafkaStorageError.code(), -1));
            return;
        }
        assert_eq!(reply.base_offset, accepted.len() as i64);
        accepted.push(batch);
    }
    panic!("the broker accepted more than the disk holds");
}

fn append_when_possible(partition: &mut Partition, accepted: &mut Vec<Batch>) {
    let batch = Batch::of(noise(0, 400_000));
    wait_until("writes to be accepted again", || partition.produce(&batch).error_code == OK);
    accepted.push(batch);
}

#[test]
fn a_disk_that_the_broker_filled_serves_reads_and_recovers_when_a_topic_is_deleted() {
    let broker = Broker::start_on_small_disk(DISK_BYTES, &[]);
    let [mut kept, mut hog] =
        ["kept", "hog"].map(|t| Topic::create(&broker.address(), t, 1, &[]).partition(0));
    let (mut in_kept, mut in_hog) = (Vec::new(), Vec::new());
    append_when_possible(&mut kept, &mut in_kept);
    fill(&mut hog, 900_000, &mut in_hog);
    fill(&mut kept, 20_000, &mut in_kept);
    assert!(hog.contents() == in_hog && kept.contents() == in_kept);

    hog.topic.delete();
    append_when_possible(&mut kept, &mut in_kept);
    assert!(kept.contents() == in_kept);
}

#[test]
fn a_disk_that_another_program_filled_serves_reads_and_recovers_when_space_returns() {
    let mut broker = Broker::start_on_small_disk(DISK_BYTES, &[]);
    let mut partition = Topic::create(&broker.address(), "t", 1, SMALL_SEGMENTS).partition(0);
    let mut accepted = Vec::new();
    let ballast = broker.data_dir().with_file_name("ballast");
    for batch_bytes in [20_000, 400_000] {
        append_when_possible(&mut partition, &mut accepted);
        let full = io::copy(&mut io::repeat(1), &mut File::create(&ballast).unwrap()).unwrap_err();
        assert_eq!(full.kind(), ErrorKind::StorageFull);
        fill(&mut partition, batch_bytes, &mut accepted);
        assert!(partition.contents() == accepted);
        fs::remove_file(&ballast).unwrap();
    }
    append_when_possible(&mut partition, &mut accepted);
    assert!(partition.contents() == accepted);
    broker.stop();
}

#[test]
fn an_idempotent_batch_cannot_overtake_one_that_a_full_disk_refused() {
    let broker = Broker::start_on_small_disk(DISK_BYTES, &[]);
    let mut partition = Topic::create(&broker.address(), "t", 1, &[]).partition(0);
    let producer = partition.new_producer_id();
    fill(&mut partition, 900_000, &mut Vec::new());
    let mut refused = reopen(&broker);
    let first = Batch::of(noise(1, 1_000_000)).by(producer, 0, 0);
    assert_eq!(refused.refusal(&first), KafkaStorageError.code());
    assert!(refused.connection.closes_without_reply());
}

#[test]
fn metadata_from_an_old_backup_costs_no_records_of_newer_topics() {
    let mut broker = Broker::start(&[]);
    broker.stop();
    let metadata = broker.data_dir().join("metadata.redb");
    let older = fs::read(&metadata).unwrap();
    broker.restart(&[]);
    let batch = Batch::of("kept");
    Topic::create(&broker.address(), "t", 1, &[]).partition(0).append(&batch);
    broker.kill();

    let newer = fs::read(&metadata).unwrap();
    fs::write(&metadata, older).unwrap();
    broker.restart(&[]);
    assert!(broker.log().contains("belong to no topic that the metadata knows"));
    broker.stop();
    fs::write(&metadata, newer).unwrap();
    broker.restart(&[]);
    assert!(reopen(&broker).contents() == [batch]);
}
