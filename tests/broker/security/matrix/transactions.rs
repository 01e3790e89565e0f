//! The cases about producer ids and transactions.

use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::*;

use super::groups::{find_coordinator, watch_offsets};
use super::scene::{CLUSTER, GROUP, Scene, TOPIC, TXN};
use super::topics::watch_offset;
use super::{Case, case};
use crate::security::rig::Operation::*;
use crate::wire::batch::Batch;
use crate::wire::{LATEST, OK, Producer, Versions};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case(&[(Describe, TXN)], |scene, version| {
            find_coordinator(version, scene.producer(Versions::V1).transactional_id.0).with_key_type(1)
        })
        .called("of a transaction")
        .since(1),
        case(&[(Write, TOPIC)], idempotent_producer),
        case(&[(IdempotentWrite, CLUSTER)], idempotent_producer).called("by the cluster's right"),
        case(&[(Write, TXN)], |scene, _| {
            let producer = scene.producer(Versions::V1);
            watch_transaction(scene, &producer);
            let request = InitProducerIdRequest::default().with_transaction_timeout_ms(60_000);
            request.with_transactional_id(Some(producer.transactional_id))
        })
        .called("of a transaction"),
        case(&[(Write, TXN), (Write, TOPIC)], |scene, _| {
            let producer = scene.producer(Versions::V1);
            watch_transaction(scene, &producer);
            AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(producer.transactional_id)
                .with_v3_and_below_producer_id(producer.id.into())
                .with_v3_and_below_producer_epoch(producer.epoch)
                .with_v3_and_below_topics(partitions(scene))
        })
        .until(3),
        case(&[(ClusterAction, CLUSTER)], |scene, _| {
            let producer = scene.producer(Versions::V1);
            watch_transaction(scene, &producer);
            let transaction = AddPartitionsToTxnTransaction::default()
                .with_transactional_id(producer.transactional_id)
                .with_producer_id(producer.id.into())
                .with_producer_epoch(producer.epoch);
            AddPartitionsToTxnRequest::default()
                .with_transactions(vec![transaction.with_topics(partitions(scene))])
        })
        .called("as a broker")
        .since(4),
        case(&[(Write, TXN), (Write, TOPIC)], |scene, version| {
            let producer = open_transaction(scene, if version < 12 { Versions::V1 } else { Versions::V2 });
            scene.address = scene.topic.leaders[0].address.clone();
            watch_offset(scene, LATEST);
            let batch = producer.stamp(&scene.topic.partition(0), Batch::of("x"));
            scene.asked.produce_request(&[(0, &batch)]).with_transactional_id(Some(producer.transactional_id))
        })
        .called("in a transaction"),
        case(&[(Write, TXN), (Read, GROUP)], |scene, _| {
            let (group, producer) = (scene.group(), scene.producer(Versions::V1));
            watch_transaction(scene, &producer);
            AddOffsetsToTxnRequest::default()
                .with_transactional_id(producer.transactional_id)
                .with_producer_id(producer.id.into())
                .with_producer_epoch(producer.epoch)
                .with_group_id(group.id)
        }),
        case(&[(Write, TXN), (Read, GROUP), (Read, TOPIC)], |scene, _| {
            let (producer, group) = (scene.producer(Versions::V1), scene.group());
            assert_eq!(producer.add_offsets(&group), OK);
            let request = producer.offset_request(&group, &scene.asked, 1);
            watch_offsets(scene, group);
            request
        }),
        case(&[(Write, TXN)], |scene, _| {
            let producer = open_transaction(scene, Versions::V1);
            watch_transaction(scene, &producer);
            producer.end_request(true)
        }),
        case(&[(Alter, CLUSTER)], write_txn_markers),
        case(&[(ClusterAction, CLUSTER)], write_txn_markers).called("as a broker"),
        case(&[(Describe, TXN), (Describe, TOPIC)], |scene, _| {
            let id = open_transaction(scene, Versions::V1).transactional_id;
            DescribeTransactionsRequest::default().with_transactional_ids(vec![id])
        }),
        case(&[(Describe, TXN)], |scene, _| {
            scene.producer(Versions::V1);
            ListTransactionsRequest::default()
        }),
    ]
}

fn idempotent_producer(_: &mut Scene, _: i16) -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None)
}

fn partitions(scene: &Scene) -> Vec<AddPartitionsToTxnTopic> {
    vec![AddPartitionsToTxnTopic::default().with_name(scene.topic_name()).with_partitions(vec![0])]
}

fn open_transaction(scene: &mut Scene, versions: Versions) -> Producer {
    let mut producer = scene.producer(versions);
    producer.write(&mut scene.topic.partition(0), "x");
    producer
}

/// The abort of a hanging transaction.
fn write_txn_markers(scene: &mut Scene, _: i16) -> WriteTxnMarkersRequest {
    scene.own_topic();
    let producer = open_transaction(scene, Versions::V1);
    scene.address = scene.topic.leaders[0].address.clone();
    watch_offset(scene, LATEST);
    let topic =
        WritableTxnMarkerTopic::default().with_name(scene.topic_name()).with_partition_indexes(vec![0]);
    let marker =
        WritableTxnMarker::default().with_producer_id(producer.id.into()).with_producer_epoch(producer.epoch);
    WriteTxnMarkersRequest::default().with_markers(vec![marker.with_topics(vec![topic])])
}

fn watch_transaction(scene: &mut Scene, producer: &Producer) {
    let producer = producer.clone();
    scene.watch(move || producer.describe());
}
