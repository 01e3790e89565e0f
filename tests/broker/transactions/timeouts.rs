//! Transactions and transactional ids whose time runs out.

use kafka_protocol::ResponseError::*;

use super::fencing::fenced;
use super::{NOTHING, SETTINGS, two_partitions};
use crate::common::broker::Broker;
use crate::common::{wait_for, wait_until};
use crate::wire::batch::Batch;
use crate::wire::{Group, OK, Partition, Producer, Server, Topic, Versions, unique};

const MAX_TIMEOUT_MS: i32 = 900_000;

/// A producer that has left a record in each partition and a pending offset, and whose timeout is running or over.
/// On a machine too busy to write them in time, it starts again with a longer one.
fn abandon(server: &str, versions: Versions, partitions: &mut [Partition], group: &Group) -> Producer {
    let (topic, mut timeout_ms) = (partitions[0].topic.clone(), 500);
    let indexes = Vec::from_iter(partitions.iter().map(|partition| partition.index));
    wait_for("a transaction to be written within its timeout", || {
        let mut producer = Producer::named(server, &unique("txn"), versions);
        timeout_ms *= 2;
        producer.timeout_ms = timeout_ms;
        producer = producer.started();
        let is_added = versions.is_v2()
            || producer.add_partitions(&topic, &indexes)[0] == OK && producer.add_offsets(group) == OK;
        let is_written = is_added
            && partitions.iter_mut().all(|partition| producer.produce(partition, Batch::of("left")).is_ok())
            && producer.send_offsets(group, &producer.offset_request(group, &topic, 7)) == OK;
        is_written.then_some(producer)
    })
}

#[test]
fn a_timeout_must_be_positive_and_within_the_brokers_limit() {
    let server = Server::with(SETTINGS);
    for versions in Versions::original().take(6) {
        let (mut partition, mut owner) = (server.partition(), Producer::new(&server.address, versions));
        owner.write(&mut partition, "x");
        let init = |timeout_ms| {
            let mut producer = Producer::named(&server.address, &owner.transactional_id, versions);
            producer.timeout_ms = timeout_ms;
            producer.init()
        };
        let refused = [MAX_TIMEOUT_MS + 1, i32::MAX, 0, -1].map(init);
        assert_eq!(refused, [InvalidTransactionTimeout.code(); 4], "{versions:?}");
        assert_eq!(owner.state(), "Ongoing", "a refused producer fences nobody");
        assert_eq!(init(MAX_TIMEOUT_MS), OK);
        assert_eq!(owner.describe().transaction_timeout_ms, MAX_TIMEOUT_MS);
    }
}

#[test]
fn a_transaction_whose_producer_never_returns_is_aborted_and_its_offsets_clear() {
    let server = Server::with(SETTINGS);
    let abandoned = Vec::from_iter(Versions::all().map(|versions| {
        let (mut partitions, group) = (two_partitions(&server), Group::new(&server.address));
        assert_eq!(group.commit(&partitions[0].topic, 0, 3), OK);
        let producer = abandon(&server.address, versions, &mut partitions, &group);
        partitions.iter_mut().for_each(|partition| _ = partition.append(&Batch::of("plain")));
        (producer, partitions, group)
    }));
    for (mut producer, mut partitions, group) in abandoned {
        let (versions, topic) = (producer.versions, partitions[0].topic.clone());
        println!("{versions:?}");
        wait_until("the pending offset to clear", || group.stable(&topic) == Ok(3));
        producer.wait_for_state("CompleteAbort");
        for partition in &mut partitions {
            wait_until("the marker", || partition.stable_offset() == partition.end_offset());
            assert_eq!(partition.visible(), ["plain"]);
            assert_eq!(producer.produce(partition, Batch::of("late")), Err(InvalidProducerEpoch.code()));
        }
        assert_eq!(producer.add_partitions(&topic, &[0]), [fenced(versions.add_partitions, 2)]);
        // In the second protocol, the coordinator's abort looks like the producer's own.
        let expected =
            if versions.is_v2() { [InvalidTxnState.code(), OK] } else { [fenced(versions.end, 2); 2] };
        assert_eq!([producer.clone().end(true), producer.clone().end(false)], expected);
        if versions.init >= 3 {
            assert_eq!(producer.init(), OK, "it was not replaced, so it may go on");
        }
    }
}

#[test]
fn a_timeout_runs_on_across_a_restart() {
    let mut broker = Broker::start(SETTINGS);
    let address = broker.address();
    let (topic, group) = (Topic::create(&address, "t", 2, &[]), Group::new(&address));
    for versions in Versions::BOTH {
        abandon(&address, versions, &mut [0, 1].map(|index| topic.partition(index)), &group);
    }
    broker.kill();
    broker.restart(&[]);
    // No request reaches the transactions' coordinators.
    for mut partition in [0, 1].map(|index| topic.partition(index)) {
        wait_until("the markers", || partition.stable_offset() == partition.end_offset());
        assert_eq!(partition.visible(), NOTHING);
    }
    wait_until("the pending offsets to clear", || group.stable(&topic) == Ok(-1));
}

#[test]
fn an_idle_transactional_id_expires_for_good_and_one_with_an_open_transaction_does_not() {
    let mut broker = Broker::start(SETTINGS);
    let address = broker.address();
    let topic = Topic::create(&address, "t", 1, &[]);
    let [mut open, mut idle] = Versions::BOTH.map(|versions| Producer::new(&address, versions));
    open.write(&mut topic.partition(0), "open");
    idle.write(&mut topic.partition(0), "idle");
    idle.commit();
    let unused = Producer::new(&address, Versions::V1);

    broker.stop();
    broker.restart(&["transactional.id.expiration.ms=1"]);
    let is_gone = |producer: &Producer| producer.describe().error_code == TransactionalIdNotFound.code();
    wait_until("the idle ids to expire", || is_gone(&idle) && is_gone(&unused));
    broker.kill();
    broker.restart(&["transactional.id.expiration.ms=604800000"]);
    assert!(is_gone(&idle) && is_gone(&unused));

    let (mut partition, unmapped) = (topic.partition(0), InvalidProducerIdMapping.code());
    assert_eq!((idle.produce(&mut partition, Batch::of("late")), idle.end(false)), (Err(unmapped), unmapped));
    let old_id = idle.id;
    assert_eq!(idle.init(), OK);
    assert!(idle.id != old_id && idle.epoch == 0, "{idle:?}");
    open.commit();
    assert_eq!(partition.settled(), ["open", "idle"]);
}
