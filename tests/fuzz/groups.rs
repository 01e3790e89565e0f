//! Keys and values of `__consumer_offsets` in turn. Each is also read as what a classic consumer embeds.

use std::rc::Rc;
use std::sync::LazyLock;

use bytes::{Bytes, BytesMut};

use super::consumer::Subscription;
use super::record::{
    Change, ClassicProfile, Committed, Epoch, Generation, Profile, Progress, Seat, TargetEpoch,
};
use super::{Groups, Protocol, Record, embedded};
use crate::auth::Principal;
use crate::auth::authorizer::Viewer;
use crate::fuzz::{self, Target, join, pieces};
use crate::metadata::Image;
use crate::types::PartitionId;

pub(crate) const GROUP: Target = Target { run, seeds, memory_mib: 8 };

static IMAGE: LazyLock<Image> = LazyLock::new(fuzz::image);

fn encode(record: &Record) -> [BytesMut; 2] {
    let (mut key, mut value) = Default::default();
    record.encode(&mut key, &mut value);
    [key, value]
}

fn decode(key: &[u8], value: &[u8]) -> Option<Record> {
    Record::decode(key, Some(value).filter(|value| !value.is_empty())).ok()
}

/// What is read survives being written again, and can be replayed in any order.
fn run(input: &[u8]) {
    let (pieces, mut groups) = (pieces(input), Groups::new(1));
    for record in pieces.chunks_exact(2).filter_map(|pair| decode(pair[0], pair[1])) {
        let [key, value] = encode(&record);
        assert_eq!(decode(&key, &value).as_ref(), Some(&record));
        groups.replay(record);
    }
    for piece in pieces {
        if let Ok(subscribed) = embedded::subscription(piece, &IMAGE) {
            assert_eq!(embedded::subscribed_topics(piece), Ok(subscribed.topics));
        }
        if let Ok((partitions, _)) = embedded::assignment(piece, &IMAGE) {
            let again = embedded::encode_assignment(&partitions, piece, &IMAGE);
            assert_eq!(embedded::assignment(&again, &IMAGE), Ok((partitions, false)));
        }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let topic = IMAGE.topic_by_name("orders").unwrap().id;
    let partitions = [0, 1].map(|index| PartitionId { topic, index });
    let assignment = embedded::encode_assignment(&partitions, &[], &IMAGE);
    // Version 3, one topic, no user data, no partitions owned, generation 1 and a rack.
    let metadata =
        Bytes::from_static(b"\0\x03\0\0\0\x01\0\x06orders\xff\xff\xff\xff\0\0\0\0\0\0\0\x01\0\x01a");
    let committed = Committed {
        offset: 5,
        leader_epoch: 1,
        metadata: "a".into(),
        wall_ms: 1,
        topic,
        expires_wall_ms: Some(2),
    };
    let seat = Seat {
        id: "m".into(),
        identity: Default::default(),
        metadata: metadata.clone(),
        assignment: assignment.clone(),
    };
    let generation = Generation {
        protocol_type: "consumer".into(),
        number: 1,
        protocol: Some("range".into()),
        leader: Some("m".into()),
        wall_ms: 1,
        members: vec![seat],
    };
    let viewer =
        Viewer { principal: Principal::user("a"), address: [127, 0, 0, 1].into(), allow_everyone: true };
    let protocols = vec![Protocol { name: "range".into(), metadata: metadata.clone() }];
    let profile = Profile {
        subscription: Rc::new(
            Subscription::new(vec!["orders".into()], Some("o.*".into())).seen_by(Some(viewer)),
        ),
        classic: Some(ClassicProfile { session_timeout_ms: 1000, protocols }),
        ..Profile::default()
    };
    let progress = Progress { assigned: partitions.map(|id| (id, 1)).into(), ..Progress::default() };
    let changes = [
        Change::Offset("orders".into(), 0, Some(committed)),
        Change::Classic(Some(generation)),
        Change::Epoch(Some(Epoch::default())),
        Change::TargetEpoch(Some(TargetEpoch::default())),
        Change::Profile("m".into(), Some(profile.into())),
        Change::Target("m".into(), Some(partitions.into())),
        Change::Progress("m".into(), Some(progress)),
        Change::Profile("m".into(), None),
    ];
    let records = changes.map(|change| join(encode(&Record { group: "g".into(), change })));
    [join(&records), metadata.into(), assignment.into()].into_iter().chain(records).collect()
}
