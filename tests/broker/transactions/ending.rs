//! EndTxn: in time, repeated, late, and with nothing to end.

use kafka_protocol::ResponseError::*;

use super::{NOTHING, SETTINGS, two_partitions};
use crate::common::broker::Broker;
use crate::wire::batch::Batch;
use crate::wire::{Group, OK, Producer, Server, Topic, Versions};

#[test]
fn transactions_that_follow_each_other_at_once_are_whole_in_every_partition() {
    let server = Server::with(SETTINGS);
    for versions in Versions::all() {
        println!("{versions:?}");
        let mut partitions = two_partitions(&server);
        let topic = partitions[0].topic.clone();
        let (group, mut producer) = (Group::new(&server.address), Producer::new(&server.address, versions));
        for round in 0..5 {
            assert_eq!(producer.epoch, if versions.is_v2() { round } else { 0 });
            producer.write_offset(&group, &topic, round.into());
            partitions.iter_mut().for_each(|partition| _ = producer.write(partition, &round.to_string()));
            assert_eq!(producer.end(round % 2 == 1), OK);
        }
        producer.wait_for_state("CompleteAbort");
        for partition in &mut partitions {
            assert_eq!(partition.settled(), ["1", "3"]);
            assert_eq!(partition.end_offset(), 10, "a record and one marker for each transaction");
        }
        assert_eq!(group.stable(&topic), Ok(3));
    }
}

#[test]
fn a_repeated_end_gets_the_same_answer_and_the_opposite_one_is_refused() {
    let server = Server::with(SETTINGS);
    for (versions, commit) in Versions::all().flat_map(|versions| [(versions, true), (versions, false)]) {
        println!("{versions:?}, commit {commit}");
        let (mut partition, mut producer) = (server.partition(), Producer::new(&server.address, versions));
        producer.write(&mut partition, "x");
        let before = producer.clone();
        assert_eq!(producer.end(commit), OK);
        // First while the markers may be on their way, then after them.
        for _ in 0..2 {
            let mut retry = before.clone();
            assert_eq!([retry.end(!commit), retry.end(commit)], [InvalidTxnState.code(), OK]);
            assert_eq!((retry.id, retry.epoch), (producer.id, producer.epoch));
            producer.wait_for_state(if commit { "CompleteCommit" } else { "CompleteAbort" });
        }
        assert_eq!(partition.settled(), Vec::from_iter(commit.then_some("x")));
        assert_eq!(partition.end_offset(), 2);
    }
}

#[test]
fn a_batch_with_the_sequence_of_an_aborted_one_is_not_taken_for_its_resend() {
    let broker = Broker::start(SETTINGS);
    let topic = Topic::create(&broker.address(), "t", 1, &[]);
    let (mut partition, mut producer) = (topic.partition(0), Producer::new(&broker.address(), Versions::V1));
    let mut unanswered = producer.clone();
    producer.write(&mut partition, "aborted");
    producer.abort();
    assert_eq!(unanswered.add_partitions(&topic, &[0]), [OK]);
    assert_eq!(unanswered.produce(&mut partition, Batch::of("next")), Err(OutOfOrderSequenceNumber.code()));
    // The batch behind it is in sequence, and its success would pass for that of both.
    assert_eq!(producer.produce(&mut partition, Batch::of("behind")), Err(NotEnoughReplicas.code()));
}

#[test]
fn in_the_second_protocol_a_late_end_leaves_the_next_transaction_open() {
    let server = Server::with(SETTINGS);
    for commit in [true, false] {
        let (mut partition, mut producer) =
            (server.partition(), Producer::new(&server.address, Versions::V2));
        producer.write(&mut partition, "first");
        let mut late = producer.clone();
        assert_eq!(producer.end(commit), OK);
        producer.write(&mut partition, "second");
        assert_eq!([late.end(commit), late.end(!commit)], [ProducerFenced.code(); 2]);
        assert_eq!((producer.state().as_str(), partition.stable_offset()), ("Ongoing", 2));
        if commit {
            producer.abort()
        } else {
            producer.commit()
        }
        assert_eq!(partition.settled(), [if commit { "first" } else { "second" }]);
    }
}

#[test]
fn with_no_transaction_open_only_the_second_protocol_may_abort() {
    let (server, invalid) = (Server::with(SETTINGS), InvalidTxnState.code());
    for versions in Versions::original() {
        let mut producer = Producer::new(&server.address, versions);
        assert_eq!([producer.end(true), producer.end(false)], [invalid; 2], "{versions:?}");
    }
    // Its client cannot know whether a write that failed has begun a transaction.
    let (mut partition, mut producer) = (server.partition(), Producer::new(&server.address, Versions::V2));
    assert_eq!([producer.end(true), producer.end(false), producer.end(false)], [invalid, OK, OK]);
    assert_eq!(producer.epoch, 2);
    producer.write(&mut partition, "x");
    producer.commit();
    assert_eq!([producer.end(true), producer.end(false)], [invalid, OK]);
    assert_eq!((producer.epoch, partition.settled()), (4, vec!["x".to_owned()]));
}

#[test]
fn a_transactional_id_changes_protocol_between_transactions() {
    let server = Server::with(SETTINGS);
    let (mut partition, mut producer) = (server.partition(), Producer::new(&server.address, Versions::V1));
    for (round, versions) in Versions::BOTH.into_iter().cycle().take(5).enumerate() {
        producer.versions = versions;
        producer.write(&mut partition, &round.to_string());
        assert_eq!(producer.end(round != 2), OK);
        // Java takes a new epoch when it changes.
        assert_eq!(producer.init(), OK);
    }
    assert_eq!(partition.settled(), ["0", "1", "3", "4"]);
}

#[test]
fn a_transaction_ends_although_one_of_its_topics_is_deleted() {
    let server = Server::with(SETTINGS);
    for versions in Versions::BOTH {
        let (mut kept, mut producer) = (server.partition(), Producer::new(&server.address, versions));
        let mut doomed = two_partitions(&server);
        doomed.iter_mut().for_each(|partition| _ = producer.write(partition, "x"));
        producer.write(&mut kept, "x");
        doomed[0].topic.delete();
        producer.commit();
        assert_eq!(kept.settled(), ["x"]);
    }
}

#[test]
fn after_kill_9_what_was_ended_is_carried_out_and_what_was_open_goes_on() {
    let mut broker = Broker::start(SETTINGS);
    let address = broker.address();
    let cases = Versions::BOTH.into_iter().flat_map(|it| [(it, Some(true)), (it, Some(false)), (it, None)]);
    let mut cases = Vec::from_iter(cases.enumerate().map(|(place, (versions, outcome))| {
        let topic = Topic::create(&address, &format!("t{place}"), 2, &[]);
        let (group, mut producer) = (Group::new(&address), Producer::new(&address, versions));
        (0..2).for_each(|index| _ = producer.write(&mut topic.partition(index), "before"));
        producer.write_offset(&group, &topic, 5);
        (topic, group, producer, outcome)
    }));
    for (_, _, producer, outcome) in &mut cases {
        outcome.iter().for_each(|&commit| assert_eq!(producer.end(commit), OK));
    }
    broker.kill();
    // With another count of shards, so that coordinators and partitions meet anew.
    broker.restart(&["shards=3"]);
    for (topic, group, mut producer, outcome) in cases {
        println!("{producer:?} {outcome:?}");
        let (topic, group) = (Topic::find(&address, &topic.name), Group::find(&address, &group.id));
        let mut partitions = [0, 1].map(|index| topic.partition(index));
        let (values, offset): (&[&str], _) = match outcome {
            Some(true) => (&["before"], 5),
            Some(false) => (&NOTHING, -1),
            None => {
                assert_eq!(group.stable(&topic), Err(UnstableOffsetCommit.code()));
                for partition in &mut partitions {
                    assert_eq!((producer.write(partition, "after"), partition.stable_offset()), (1, 0));
                }
                assert_eq!(producer.end(true), OK);
                (&["before", "after"], 5)
            }
        };
        producer.wait_for_state(if outcome == Some(false) { "CompleteAbort" } else { "CompleteCommit" });
        partitions.iter_mut().for_each(|partition| assert_eq!(partition.settled(), values));
        assert_eq!(group.stable(&topic), Ok(offset));
    }
}
