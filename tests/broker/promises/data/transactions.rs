//! Committed, aborted and open transactions of both protocols, and an idempotent producer.

use kafka_protocol::ResponseError::{OutOfOrderSequenceNumber, UnstableOffsetCommit};

use super::{corelog, table};
use crate::common::secured::Secured;
use crate::wire::batch::{Batch, PRODUCER_ID};
use crate::wire::{Group, Producer, Topic, Versions};

pub(super) fn write(broker: &Secured) {
    let address = broker.address();
    let mut idempotent = Topic::create(&address, "idempotent", 1, &[]).partition(0);
    let id = idempotent.new_producer_id();
    idempotent.append(&Batch::of("once").by(id, 0, 0));

    // Only a closed segment has its aborts in a file.
    let topic = Topic::create(&address, "transactions", 2, &[("segment.ms", "1")]);
    let group = Group::find(&address, "copier");
    for (index, versions) in (0..).zip(Versions::BOTH) {
        let mut partition = topic.partition(index);
        let mut producer = |name: &str| {
            let mut producer = Producer::named(&address, &format!("{name}-{index}"), versions).started();
            producer.write(&mut partition, name);
            producer
        };
        let mut committed = producer("committed");
        committed.write_offset(&group, &topic, 1);
        committed.commit();
        producer("aborted").abort();
        let open = producer("open");
        if versions.is_v2() {
            open.write_offset(&group, &topic, 4);
        }
        partition.append(&Batch::of("plain"));
    }
}

/// The producer of an open transaction, as if it had waited through the upgrade.
fn resumed(address: &str, id: &str, versions: Versions) -> Producer {
    let mut producer = Producer::named(address, id, versions);
    let stored = producer.describe();
    (producer.id, producer.epoch) = (stored.producer_id.0, stored.producer_epoch);
    producer
}

pub(super) fn check(broker: &Secured) {
    let address = broker.address();
    let mut idempotent = Topic::find(&address, "idempotent").partition(0);
    let id = idempotent.contents()[0].get(PRODUCER_ID);
    assert_eq!(idempotent.append(&Batch::of("once").by(id, 0, 0)), 0, "a duplicate was appended");
    assert_eq!(idempotent.refusal(&Batch::of("gap").by(id, 0, 2)), OutOfOrderSequenceNumber.code());
    assert_eq!(idempotent.append(&Batch::of("next").by(id, 0, 1)), 1);

    let listed = corelog(broker, "txn list", "");
    let states = [("aborted", "CompleteAbort"), ("committed", "CompleteCommit"), ("open", "Ongoing")];
    let expected = states.map(|(name, state)| [0, 1].map(|index| format!("{name}-{index} {state}")));
    assert_eq!(table(&listed, &["transactional_id", "state"]), expected.concat());
    let used = [table(&listed, &["producer_id"]), vec![id.to_string()]].concat();
    assert!(!used.contains(&idempotent.new_producer_id().to_string()), "a producer id is given twice");

    let (topic, group) = (Topic::find(&address, "transactions"), Group::find(&address, "copier"));
    assert_eq!(group.committed(&topic), [1, -1]);
    assert_eq!(group.stable(&topic), Err(UnstableOffsetCommit.code()));
    for (index, versions) in (0..).zip(Versions::BOTH) {
        let mut partition = topic.partition(index);
        assert_eq!((partition.stable_offset(), partition.end_offset()), (4, 6));
        assert_eq!(partition.visible(), ["committed"]);
        resumed(&address, &format!("open-{index}"), versions).commit();
        assert_eq!(partition.settled(), ["committed", "open", "plain"]);
    }
    assert_eq!(group.stable(&topic), Ok(4));
}
