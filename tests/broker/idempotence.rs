//! An idempotent producer's resent batch is stored once.

use std::collections::HashSet;

use kafka_protocol::ResponseError::{InvalidProducerEpoch, OutOfOrderSequenceNumber};

use crate::common::broker::Broker;
use crate::common::wait_until;
use crate::wire::batch::{Batch, now_ms};
use crate::wire::{OK, PRODUCE, Server, Topic};

#[test]
fn the_last_five_batches_are_remembered() {
    let server = Server::start();
    let mut partition = server.partition();
    let producer = partition.new_producer_id();
    let batch = |sequence| Batch::of("once").by(producer, 0, sequence);
    for sequence in (0..5).chain(0..5) {
        assert_eq!(partition.append(&batch(sequence)), sequence);
    }
    assert_eq!(partition.end_offset(), 5);
    assert_eq!(partition.refusal(&batch(9)), OutOfOrderSequenceNumber.code());

    assert_eq!(partition.append(&batch(5)), 5);
    assert_eq!(partition.refusal(&batch(0)), OutOfOrderSequenceNumber.code());
    assert_eq!(partition.end_offset(), 6);
}

#[test]
fn sequences_count_records_and_a_duplicate_matches_a_whole_batch() {
    let server = Server::start();
    let mut partition = server.partition();
    let producer = partition.new_producer_id();
    let batch = |sequence, records| Batch::at(&vec![now_ms(); records]).by(producer, 0, sequence);
    assert_eq!(partition.append(&batch(0, 3)), 0);
    for overlapping in [batch(0, 2), batch(1, 2), batch(2, 3)] {
        assert_eq!(partition.refusal(&overlapping), OutOfOrderSequenceNumber.code());
    }
    assert_eq!(partition.append(&batch(3, 1)), 3);
}

#[test]
fn a_duplicate_is_acknowledged_only_once_its_original_is_committed() {
    let server = Server::start();
    let mut original = server.partition();
    let mut duplicate = original.topic.partition(0);
    let producer = original.new_producer_id();
    for sequence in 0..100 {
        let request = original.produce_request(&Batch::of("raced").by(producer, 0, sequence));
        original.connection.send(PRODUCE, &request);
        duplicate.connection.send(PRODUCE, &request);
        let reply = duplicate.produced();
        assert_eq!((reply.error_code, reply.base_offset), (OK, sequence));
        assert_eq!(duplicate.end_offset(), sequence + 1);
        assert_eq!(original.produced().base_offset, sequence);
    }
}

#[test]
fn an_unknown_producer_may_start_at_any_sequence_and_sequences_wrap() {
    let server = Server::start();
    let mut partition = server.partition();
    let producer = partition.new_producer_id();
    partition.append(&Batch::of("from someone else"));
    let last = i64::from(i32::MAX);
    for (offset, sequence) in [(1, last - 1), (2, last), (3, 0), (2, last)] {
        assert_eq!(partition.append(&Batch::of("x").by(producer, 0, sequence)), offset);
    }
}

#[test]
fn a_raised_epoch_starts_at_zero_and_fences_the_older_one() {
    let server = Server::start();
    let mut partition = server.partition();
    let producer = partition.new_producer_id();
    let batch = |epoch, sequence| Batch::of("x").by(producer, epoch, sequence);
    assert_eq!(partition.append(&batch(0, 0)), 0);
    assert_eq!(partition.refusal(&batch(1, 1)), OutOfOrderSequenceNumber.code());
    assert_eq!(partition.append(&batch(1, 0)), 1);
    assert_eq!(partition.refusal(&batch(0, 1)), InvalidProducerEpoch.code());
    assert_eq!(partition.refusal(&batch(0, 0)), InvalidProducerEpoch.code());
}

#[test]
fn each_producer_has_its_own_sequence_in_each_partition() {
    let server = Server::start();
    let topic = server.topic(4, &[]);
    for offset in 0..2 {
        let batch = Batch::of("x").by(topic.partition(0).new_producer_id(), 0, 0);
        (0..4).for_each(|index| assert_eq!(topic.partition(index).append(&batch), offset));
    }
}

#[test]
fn a_batch_whose_reply_was_lost_is_stored_once_across_restarts_and_shard_counts() {
    let mut broker = Broker::start(&[]);
    let mut topic = Topic::create(&broker.address(), "t", 4, &[]);
    let producer = topic.partition(0).new_producer_id();
    let endings = [Broker::kill, Broker::stop, Broker::kill, Broker::stop];
    for ((sequence, end), shards) in (0..).zip(endings).zip(["shards=2", "shards=2", "shards=3", "shards=1"])
    {
        let batch = Batch::of("once").by(producer, 0, sequence);
        for index in 0..4 {
            let (mut writer, mut reader) = (topic.partition(index), topic.partition(index));
            writer.connection.send(PRODUCE, &writer.produce_request(&batch));
            wait_until("the batch to commit", || reader.end_offset() == sequence + 1);
        }
        end(&mut broker);
        broker.restart(&[shards]);
        topic = Topic::find(&broker.address(), "t");
        for mut partition in (0..4).map(|index| topic.partition(index)) {
            for resent in 0..=sequence {
                assert_eq!(partition.append(&Batch::of("once").by(producer, 0, resent)), resent);
            }
            assert_eq!(partition.end_offset(), sequence + 1);
        }
    }
}

#[test]
fn no_producer_id_is_given_twice_by_any_shard_or_after_a_crash() {
    let mut broker = Broker::start(&[]);
    let topic = Topic::create(&broker.address(), "t", 2, &[]);
    let mut ids = HashSet::new();
    for _ in 0..2 {
        for mut partition in [topic.partition(0), topic.partition(1)] {
            assert!((0..1500).all(|_| ids.insert(partition.new_producer_id())));
        }
        broker.kill();
        broker.restart(&[]);
    }
}
