//! A snapshot of the metadata, and then records to replay on it.

use std::collections::BTreeMap;

use super::{Target, join, pieces};
use crate::auth::acl::{Acl, Operation, PatternType, Permission, ResourceType};
use crate::auth::quota::{Entity, Kind, Name, Rates};
use crate::auth::users::{Credential, User};
use crate::metadata::{
    BrokerState, Endpoint, Image, Move, Partition, PartitionChange, Record, Registration, Topic,
};
use crate::secure::scram::Hash;
use crate::types::{BrokerEpoch, BrokerId, ShardIndex, TopicId};

pub(super) const METADATA: Target = Target { run, seeds, memory_mib: 8 };

/// Whatever is replayed, the image equals the one that its own snapshot gives, with its indexes and totals.
fn run(input: &[u8]) {
    let pieces = pieces(input);
    let mut image = borsh::from_slice::<Image>(pieces[0]).unwrap_or_default();
    for record in pieces[1..].iter().filter_map(|piece| borsh::from_slice(piece).ok()) {
        if has_collision(&image) || image.replay(record).is_err() {
            return;
        }
    }
    if has_collision(&image) {
        return;
    }
    assert!(borsh::from_slice::<Image>(&borsh::to_vec(&image).unwrap()).unwrap() == image);
    for topic in image.topics() {
        assert_eq!(image.topic_by_id(topic.id), Some(topic));
        assert!(topic.replication_factor() <= topic.partitions[0].replicas.len());
    }
}

/// The controller refuses names that differ only in '.' and '_', and the image's index of them relies on that.
fn has_collision(image: &Image) -> bool {
    image.topics().any(|topic| image.colliding_topic(&topic.name).is_none_or(|it| it.name != topic.name))
}

/// One or more of each kind.
fn records() -> Vec<Record> {
    let (id, topic, gone) = (BrokerId(1), TopicId([7; 16]), TopicId([8; 16]));
    let settings = || BTreeMap::from([("retention.ms".to_owned(), "1".to_owned())]);
    let registration = |id| Registration {
        id,
        rack: Some("a".into()),
        shards: 1,
        endpoints: vec![Endpoint { listener: "A".into(), host: "localhost".into(), ports: vec![9092] }],
        incarnation: 1,
        directories: vec!["d".into()],
        synced: true,
        replication_listener: "A".into(),
    };
    let partition = || Partition::new([(id, ShardIndex(0)), (BrokerId(2), ShardIndex(1))].into());
    let named = |id, name: &str| Topic {
        id,
        name: name.into(),
        overrides: settings(),
        partitions: vec![partition()],
    };
    let moving = Move {
        adding: [].into(),
        removing: [BrokerId(2)].into(),
        bytes_per_second: None,
        original: [id].into(),
    };
    let change =
        PartitionChange::between(0, &partition(), Partition { moving: Some(moving.into()), ..partition() });
    let acl = |name: &str| Acl {
        resource_type: ResourceType::ALL[0],
        pattern_type: PatternType::ALL[0],
        name: name.into(),
        principal: "User:a".into(),
        host: "*".into(),
        operation: Operation::ALL[0],
        permission: Permission::ALL[0],
    };
    let (mut user, mut rates) = (User::default(), Rates::default());
    user.set(Hash::Sha256, Some(Credential::from_salted(Hash::Sha256, b"salted", b"salt", 4096)));
    rates.set(Kind::FetchedBytes, Some(1.0));
    vec![
        Record::BrokerRegistered(registration(id), BrokerEpoch(1)),
        Record::BrokerRegistered(registration(BrokerId(2)), BrokerEpoch(2)),
        Record::BrokerStateSet(id, BrokerState::Live),
        Record::BrokerSettingsSet { broker: Some(id), settings: settings() },
        Record::TopicSet(named(topic, "orders")),
        Record::TopicSet(named(gone, "a.b")),
        Record::AclCreated(acl("a")),
        Record::AclCreated(acl("b")),
        Record::UserSet("a".into(), user),
        Record::QuotasSet(Entity { user: Name::Given("a".into()), client_id: Name::Default }, rates),
        Record::PartitionsAdded { topic, partitions: vec![partition()] },
        Record::PartitionsChanged { topic, changes: vec![change] },
        Record::TopicSettingsSet { topic, overrides: settings() },
        Record::ProducerIdsIssued { end: 1000 },
        Record::TopicDeleted(gone),
        Record::AclDeleted(acl("a")),
        Record::BrokerUnregistered(BrokerId(2)),
    ]
}

/// It has the topic "orders".
pub(crate) fn image() -> Image {
    let mut image = Image::default();
    records().into_iter().for_each(|record| image.replay(record).unwrap());
    image
}

/// The same history, with the snapshot taken at each point.
fn seeds() -> Vec<Vec<u8>> {
    let (records, mut image, mut seeds) = (records(), Image::default(), Vec::new());
    for (at, record) in records.iter().enumerate() {
        let later = records[at..].iter().map(borsh::to_vec);
        seeds.push(join([borsh::to_vec(&image)].into_iter().chain(later).map(Result::unwrap)));
        image.replay(record.clone()).unwrap();
    }
    seeds
}
