//! Zombies, and writes that belong to no transaction.

use kafka_protocol::ResponseError::*;

use super::{NOTHING, SETTINGS, two_partitions};
use crate::common::broker::Broker;
use crate::wire::batch::Batch;
use crate::wire::{Group, OK, Producer, Server, Topic, Versions};

/// PRODUCER_FENCED, for a request that is new enough to know it.
pub(super) fn fenced(version: i16, first_version: i16) -> i16 {
    if version >= first_version { ProducerFenced } else { InvalidProducerEpoch }.code()
}

/// The same for TRANSACTION_ABORTABLE.
fn abortable(version: i16, first_version: i16) -> i16 {
    if version >= first_version { TransactionAbortable } else { InvalidTxnState }.code()
}

#[test]
fn a_successor_aborts_the_zombies_transaction_and_every_request_of_the_zombie_is_refused() {
    let (server, stale) = (Server::with(SETTINGS), InvalidProducerEpoch.code());
    for versions in Versions::all() {
        println!("{versions:?}");
        let topic = server.topic(3, &[]);
        let [mut first, mut second, mut untouched] = [0, 1, 2].map(|index| topic.partition(index));
        let (group, mut zombie) = (Group::new(&server.address), Producer::new(&server.address, versions));
        zombie.write(&mut first, "zombie");
        zombie.write(&mut second, "zombie");
        zombie.write_offset(&group, &topic, 7);

        let mut successor = zombie.successor();
        assert!(successor.id == zombie.id && successor.epoch > zombie.epoch, "{successor:?}");
        assert_eq!([first.settled(), second.settled()], [NOTHING; 2]);
        assert_eq!(group.stable(&topic), Ok(-1));
        successor.write(&mut first, "successor");

        for partition in [&mut first, &mut second, &mut untouched] {
            assert_eq!(zombie.produce(partition, Batch::of("zombie")), Err(stale), "{}", partition.index);
        }
        assert_eq!(zombie.add_partitions(&topic, &[2]), [fenced(versions.add_partitions, 2)]);
        assert_eq!(zombie.add_offsets(&group), fenced(versions.add_offsets, 2));
        for group in [&group, &Group::new(&server.address)] {
            assert_eq!(zombie.send_offsets(group, &zombie.offset_request(group, &topic, 8)), stale);
        }
        assert_eq!([zombie.end(true), zombie.end(false)], [fenced(versions.end, 2); 2]);

        successor.commit();
        if versions.init >= 3 {
            assert_eq!(zombie.init(), fenced(versions.init, 4));
        }
        assert_eq!(first.settled(), ["successor"]);
        assert_eq!((second.end_offset(), untouched.end_offset(), group.stable(&topic)), (2, 0, Ok(-1)));
    }
}

/// Kafka refuses the zombie too, but only after it has aborted the successor's transaction.
#[test]
fn a_zombie_that_asks_for_a_new_epoch_leaves_its_successor_alone() {
    let broker = Broker::start(SETTINGS);
    let mut partition = Topic::create(&broker.address(), "t", 1, &[]).partition(0);
    for versions in Versions::BOTH {
        let mut zombie = Producer::new(&broker.address(), versions);
        let mut successor = zombie.successor();
        successor.write(&mut partition, "successor");
        assert_eq!(zombie.init(), ProducerFenced.code());
        successor.commit();
    }
    assert_eq!(partition.settled(), ["successor"; 2]);
}

#[test]
fn a_write_that_was_not_added_is_refused_before_during_and_after_a_transaction() {
    let server = Server::with(SETTINGS);
    for versions in Versions::original() {
        println!("{versions:?}");
        let (mut partitions, mut added) = (two_partitions(&server), server.partition());
        let (group, mut producer) = (Group::new(&server.address), Producer::new(&server.address, versions));
        let topic = added.topic.clone();
        let mut check_refusals = |producer: &mut Producer| {
            for partition in &mut partitions {
                assert_eq!(producer.produce(partition, Batch::of("x")), Err(abortable(versions.produce, 11)));
                assert_eq!(partition.end_offset(), 0);
            }
            let code = producer.send_offsets(&group, &producer.offset_request(&group, &topic, 1));
            assert_eq!((code, group.stable(&topic)), (abortable(versions.commit_offsets, 4), Ok(-1)));
        };
        check_refusals(&mut producer);
        producer.write(&mut added, "inside");
        check_refusals(&mut producer);
        producer.commit();
        check_refusals(&mut producer);
        assert_eq!(added.settled(), ["inside"]);
    }
}

#[test]
fn a_write_that_arrives_after_its_transactions_end_opens_no_other() {
    let server = Server::with(SETTINGS);
    for (versions, commit) in Versions::all().zip([true, false].into_iter().cycle()) {
        println!("{versions:?}");
        let mut partitions = two_partitions(&server);
        let topic = partitions[0].topic.clone();
        let (group, mut producer) = (Group::new(&server.address), Producer::new(&server.address, versions));
        partitions.iter_mut().for_each(|partition| _ = producer.write(partition, "in time"));
        producer.write_offset(&group, &topic, 1);
        let mut late = producer.clone();
        if commit {
            producer.commit()
        } else {
            producer.abort()
        }

        let refusal = |version, first| {
            if versions.is_v2() { InvalidProducerEpoch.code() } else { abortable(version, first) }
        };
        for partition in &mut partitions {
            assert_eq!(late.produce(partition, Batch::of("late")), Err(refusal(versions.produce, 11)));
            assert_eq!(partition.settled(), Vec::from_iter(commit.then_some("in time")));
        }
        let code = late.send_offsets(&group, &late.offset_request(&group, &topic, 2));
        assert_eq!(code, refusal(versions.commit_offsets, 4));
        assert_eq!(group.stable(&topic), Ok(if commit { 1 } else { -1 }));
    }
}

#[test]
fn a_producer_id_that_is_not_the_transactional_ids_is_refused() {
    let (server, unmapped) = (Server::with(SETTINGS), InvalidProducerIdMapping.code());
    let (mut partition, group) = (server.partition(), Group::new(&server.address));
    let topic = partition.topic.clone();
    for versions in Versions::all() {
        let owner = Producer::new(&server.address, versions);
        let (mut wrong_id, mut unknown_name) = (owner.clone(), owner.clone());
        wrong_id.id += 1_000_000;
        unknown_name.transactional_id.0 = "never initialised".into();
        for mut impostor in [wrong_id, unknown_name] {
            let codes = [
                impostor.add_partitions(&topic, &[0])[0],
                impostor.add_offsets(&group),
                impostor.produce(&mut partition, Batch::of("x")).unwrap_err(),
                impostor.send_offsets(&group, &impostor.offset_request(&group, &topic, 1)),
                impostor.end(false),
            ];
            assert_eq!(codes, [unmapped; 5], "{impostor:?}");
        }
        assert_eq!(owner.state(), "Empty");
    }
    assert_eq!((partition.end_offset(), group.stable(&topic)), (0, Ok(-1)));
}

#[test]
fn a_transactions_batches_need_its_id_its_flag_and_their_sequence() {
    let server = Server::with(SETTINGS);
    for versions in Versions::BOTH {
        println!("{versions:?}");
        let (mut partition, mut producer) = (server.partition(), Producer::new(&server.address, versions));
        let mut retry = producer.clone();
        assert_eq!(producer.write(&mut partition, "a"), 0);
        assert_eq!(retry.produce(&mut partition, Batch::of("a")), Ok(0));

        let without_id = producer.stamp(&partition, Batch::of("b"));
        assert_eq!(partition.refusal(&without_id), TransactionalIdAuthorizationFailed.code());
        let without_flag = Batch::of("c").by(producer.id, producer.epoch.into(), 1);
        assert_eq!(partition.refusal(&without_flag), InvalidTxnState.code());
        producer.commit();
        assert_eq!(partition.settled(), ["a"]);
    }
}

#[test]
fn a_producer_raises_its_own_epoch_once_however_often_it_asks() {
    let server = Server::with(SETTINGS);
    for versions in Versions::all().filter(|versions| versions.init >= 3) {
        println!("{versions:?}");
        let (mut partition, mut producer) = (server.partition(), Producer::new(&server.address, versions));
        let (mut retry, mut older) = (producer.clone(), producer.clone());
        assert_eq!([producer.init(), retry.init()], [OK; 2]);
        assert_eq!(
            [(producer.id, producer.epoch), (retry.id, retry.epoch)],
            [(older.id, older.epoch + 1); 2]
        );

        producer.write(&mut partition, "given up");
        assert_eq!(producer.init(), OK);
        assert_eq!(older.init(), fenced(versions.init, 4));
        producer.write(&mut partition, "kept");
        producer.commit();
        assert_eq!(partition.settled(), ["kept"]);
    }
}
