//! Records as the keys and values that Kafka writes to `__consumer_offsets`, so that its tools read them.
//!
//! A key starts with its type and a value with its version. One version of each is written and read.

use std::rc::Rc;

use bytes::{BufMut, BytesMut};
use kafka_protocol::protocol::StrBytes;

use super::consumer::Subscription;
use super::embedded::{self, by_topic};
use super::record::{Change, ClassicProfile, Committed, Epoch, Generation, Held, Identity, Phase, Profile};
use super::record::{Progress, Record, Seat, TargetEpoch};
use super::{Client, Protocol};
use crate::auth::Principal;
use crate::auth::authorizer::Viewer;
use crate::protocol::stored::{KEY, VALUE, list, long, optional_text, put_tags, tags, text};
use crate::protocol::{Malformed, Reader};
use crate::types::{PartitionId, TopicId};

const OFFSET: i16 = 1;
const CLASSIC: i16 = 2;
const EPOCH: i16 = 3;
const PROFILE: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const PROGRESS: i16 = 8;

/// Kafka's newest layout of an offset has no field for its expiry, and its readers skip unknown tags.
const EXPIRY_TAG: u32 = 10_000;
/// Nor has its layout of a member one for whose rights a pattern follows.
const VIEWER_TAG: u32 = 10_000;

type Result<T> = std::result::Result<T, Malformed>;

fn value_version(kind: i16) -> i16 {
    if matches!(kind, OFFSET | CLASSIC) { 4 } else { 0 }
}

impl Record {
    /// Appends to `key` and `value`. A deletion appends no value.
    pub(crate) fn encode(&self, key: &mut BytesMut, value: &mut BytesMut) {
        fn put<T>(out: &mut BytesMut, kind: i16, value: &Option<T>, put: impl Fn(&mut BytesMut, &T)) -> i16 {
            if let Some(value) = value {
                out.put_i16(value_version(kind));
                put(out, value);
            }
            kind
        }
        let (kind, name) = match &self.change {
            Change::Offset(topic, _, new) => (put(value, OFFSET, new, put_offset), Some(topic)),
            Change::Classic(new) => (put(value, CLASSIC, new, put_generation), None),
            Change::Epoch(new) => {
                (put(value, EPOCH, new, |out, new| put_epoch(out, new.number, new.topics_hash)), None)
            }
            Change::TargetEpoch(new) => {
                (put(value, TARGET_EPOCH, new, |out, new| put_epoch(out, new.number, new.wall_ms)), None)
            }
            Change::Profile(id, new) => {
                (put(value, PROFILE, new, |out, new| put_profile(out, new)), Some(id))
            }
            Change::Target(id, new) => (put(value, TARGET, new, |out, new| put_target(out, new)), Some(id)),
            Change::Progress(id, new) => (put(value, PROGRESS, new, put_progress), Some(id)),
        };
        key.put_i16(kind);
        KEY.string(key, Some(&self.group));
        if let Some(name) = name {
            KEY.string(key, Some(name));
        }
        if let Change::Offset(_, partition, _) = self.change {
            key.put_i32(partition);
        }
    }

    pub(crate) fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Record> {
        let key = &mut Reader::new(key, false);
        let (kind, group) = (key.i16()?, text(key)?);
        let mut value = value.map(|value| Reader::new(value, true));
        if value.as_mut().map(Reader::i16).transpose()?.is_some_and(|version| version != value_version(kind))
        {
            return Err(Malformed::Field("a value of an unknown version"));
        }
        let value = value.as_mut();
        let change = match kind {
            OFFSET => Change::Offset(text(key)?, key.i32()?, value.map(offset).transpose()?),
            CLASSIC => Change::Classic(value.map(generation).transpose()?),
            EPOCH => {
                let new = value.map(epoch).transpose()?;
                Change::Epoch(new.map(|(number, topics_hash)| Epoch { number, topics_hash }))
            }
            TARGET_EPOCH => {
                let new = value.map(epoch).transpose()?;
                Change::TargetEpoch(new.map(|(number, wall_ms)| TargetEpoch { number, wall_ms }))
            }
            PROFILE => Change::Profile(text(key)?, value.map(profile).transpose()?.map(Box::new)),
            TARGET => {
                let new = value.map(held).transpose()?;
                Change::Target(text(key)?, new.map(|partitions| partitions.into_keys().collect()))
            }
            PROGRESS => Change::Progress(text(key)?, value.map(progress).transpose()?),
            _ => return Err(Malformed::Field("a key of an unknown type")),
        };
        Ok(Record { group, change })
    }
}

fn put_bytes(out: &mut BytesMut, bytes: &[u8]) {
    VALUE.length(out, Some(bytes.len()));
    out.put_slice(bytes);
}

fn put_offset(out: &mut BytesMut, new: &Committed) {
    out.put_i64(new.offset);
    out.put_i32(new.leader_epoch);
    VALUE.string(out, Some(&new.metadata));
    out.put_i64(new.wall_ms);
    let expires = new.expires_wall_ms.map(i64::to_be_bytes);
    put_tags(out, &[(0, Some(&new.topic.0)), (EXPIRY_TAG, expires.as_ref().map(|bytes| &bytes[..]))]);
}

fn offset(from: &mut Reader<'_>) -> Result<Committed> {
    let (offset, leader_epoch, metadata, wall_ms) = (long(from)?, from.i32()?, text(from)?, long(from)?);
    let [topic, mut expires] = tags(from, [0, EXPIRY_TAG])?;
    let topic = TopicId(topic.ok_or(Malformed::Field("an offset without a topic id"))?.array()?);
    let expires_wall_ms = expires.as_mut().map(long).transpose()?;
    Ok(Committed { offset, leader_epoch, metadata, wall_ms, topic, expires_wall_ms })
}

fn put_generation(out: &mut BytesMut, new: &Generation) {
    VALUE.string(out, Some(&new.protocol_type));
    out.put_i32(new.number);
    VALUE.string(out, new.protocol.as_deref());
    VALUE.string(out, new.leader.as_deref());
    out.put_i64(new.wall_ms);
    VALUE.length(out, Some(new.members.len()));
    for Seat { id, identity, metadata, assignment } in &new.members {
        VALUE.string(out, Some(id));
        VALUE.string(out, identity.instance.as_deref());
        VALUE.string(out, Some(&identity.client.id));
        VALUE.string(out, Some(&identity.client.host));
        out.put_i32(identity.rebalance_timeout_ms);
        out.put_i32(identity.session_timeout_ms);
        put_bytes(out, metadata);
        put_bytes(out, assignment);
        VALUE.end_struct(out);
    }
    VALUE.end_struct(out);
}

fn generation(from: &mut Reader<'_>) -> Result<Generation> {
    let seat = |from: &mut Reader<'_>| {
        let seat = Seat {
            id: text(from)?,
            identity: Identity {
                instance: optional_text(from)?,
                client: client(from)?,
                rebalance_timeout_ms: from.i32()?,
                session_timeout_ms: from.i32()?,
            },
            metadata: embedded::bytes(from)?,
            assignment: embedded::bytes(from)?,
        };
        tags(from, []).map(|[]| seat)
    };
    Ok(Generation {
        protocol_type: text(from)?,
        number: from.i32()?,
        protocol: optional_text(from)?,
        leader: optional_text(from)?,
        wall_ms: long(from)?,
        members: list(from, seat)?,
    })
}

fn put_epoch(out: &mut BytesMut, number: i32, tagged: i64) {
    out.put_i32(number);
    put_tags(out, &[(0, Some(&tagged.to_be_bytes()))]);
}

fn epoch(from: &mut Reader<'_>) -> Result<(i32, i64)> {
    let (number, [mut tagged]) = (from.i32()?, tags(from, [0])?);
    Ok((number, tagged.as_mut().map_or(Ok(0), long)?))
}

fn put_profile(out: &mut BytesMut, new: &Profile) {
    VALUE.string(out, new.instance.as_deref());
    VALUE.string(out, new.rack.as_deref());
    VALUE.string(out, Some(&new.client.id));
    VALUE.string(out, Some(&new.client.host));
    VALUE.length(out, Some(new.subscription.names().len()));
    new.subscription.names().iter().for_each(|name| VALUE.string(out, Some(name)));
    VALUE.string(out, new.subscription.pattern().map(StrBytes::as_str));
    out.put_i32(new.rebalance_timeout_ms);
    VALUE.string(out, new.assignor.as_deref());
    let classic = new.classic.as_ref().map(|classic| {
        // A struct that may be null starts with a 1 if it is not.
        let mut out = BytesMut::from(&[1][..]);
        out.put_i32(classic.session_timeout_ms);
        VALUE.length(&mut out, Some(classic.protocols.len()));
        for protocol in &classic.protocols {
            VALUE.string(&mut out, Some(&protocol.name));
            put_bytes(&mut out, &protocol.metadata);
            VALUE.end_struct(&mut out);
        }
        VALUE.end_struct(&mut out);
        out
    });
    let viewer = new.subscription.viewer().map(|viewer| {
        let mut out = BytesMut::new();
        VALUE.string(&mut out, Some(viewer.principal.name()));
        VALUE.string(&mut out, Some(&viewer.address.to_string()));
        out.put_u8(viewer.allow_everyone.into());
        out
    });
    put_tags(out, &[(0, classic.as_deref()), (VIEWER_TAG, viewer.as_deref())]);
}

fn client(from: &mut Reader<'_>) -> Result<Client> {
    Ok(Client { id: text(from)?, host: text(from)?, viewer: None })
}

fn viewer(from: &mut Reader<'_>) -> Result<Viewer> {
    let (name, address) = (text(from)?, text(from)?);
    Ok(Viewer {
        principal: Principal::user(&name),
        address: address.parse().map_err(|_| Malformed::Field("a bad address"))?,
        allow_everyone: from.array()? == [1],
    })
}

fn profile(from: &mut Reader<'_>) -> Result<Profile> {
    let protocol = |from: &mut Reader<'_>| {
        let protocol = Protocol { name: text(from)?, metadata: embedded::bytes(from)? };
        tags(from, []).map(|[]| protocol)
    };
    let (instance, rack, client) = (optional_text(from)?, optional_text(from)?, client(from)?);
    let subscription = Subscription::new(list(from, text)?, optional_text(from)?);
    let (rebalance_timeout_ms, assignor) = (from.i32()?, optional_text(from)?);
    let [mut classic, mut seen_by] = tags(from, [0, VIEWER_TAG])?;
    let subscription = Rc::new(subscription.seen_by(seen_by.as_mut().map(viewer).transpose()?));
    let mut profile =
        Profile { instance, rack, client, subscription, rebalance_timeout_ms, assignor, classic: None };
    if let Some(from) = &mut classic
        && from.varint()? == 1
    {
        let classic = ClassicProfile { session_timeout_ms: from.i32()?, protocols: list(from, protocol)? };
        profile.classic = Some(classic).filter(|classic| !classic.protocols.is_empty());
    }
    Ok(profile)
}

fn put_numbers(out: &mut BytesMut, numbers: &[i32]) {
    VALUE.length(out, Some(numbers.len()));
    numbers.iter().for_each(|&number| out.put_i32(number));
}

fn put_target(out: &mut BytesMut, partitions: &[PartitionId]) {
    let topics = by_topic(partitions);
    VALUE.length(out, Some(topics.len()));
    for (topic, indexes) in topics {
        out.put_slice(&topic.0);
        put_numbers(out, &indexes);
        VALUE.end_struct(out);
    }
    VALUE.end_struct(out);
}

fn put_held(out: &mut BytesMut, held: &Held) {
    let (topics, mut epochs) = (by_topic(held.keys()), held.values().copied());
    VALUE.length(out, Some(topics.len()));
    for (topic, indexes) in topics {
        out.put_slice(&topic.0);
        put_numbers(out, &indexes);
        let mut tagged = BytesMut::new();
        put_numbers(&mut tagged, &Vec::from_iter(epochs.by_ref().take(indexes.len())));
        put_tags(out, &[(0, Some(&tagged))]);
    }
}

/// Also reads a target, whose partitions have no epochs.
fn held(from: &mut Reader<'_>) -> Result<Held> {
    let topics = list(from, |from| {
        let (topic, indexes) = (TopicId(from.array()?), list(from, Reader::i32)?);
        let [mut epochs] = tags(from, [0])?;
        let epochs = epochs.as_mut().map_or(Ok(Vec::new()), |from| list(from, Reader::i32))?;
        let partitions = indexes.into_iter().map(move |index| PartitionId { topic, index });
        Ok(partitions.zip(epochs.into_iter().chain(std::iter::repeat(0))))
    })?;
    Ok(topics.into_iter().flatten().collect())
}

fn put_progress(out: &mut BytesMut, new: &Progress) {
    out.put_i32(new.epoch);
    out.put_i32(new.previous_epoch);
    out.put_u8(new.phase as u8);
    put_held(out, &new.assigned);
    put_held(out, &new.revoking);
    VALUE.end_struct(out);
}

fn progress(from: &mut Reader<'_>) -> Result<Progress> {
    Ok(Progress {
        epoch: from.i32()?,
        previous_epoch: from.i32()?,
        phase: match from.array()? {
            [0] => Phase::Stable,
            [1] => Phase::Revoking,
            [2] => Phase::Waiting,
            _ => return Err(Malformed::Field("a member in an unknown state")),
        },
        assigned: held(from)?,
        revoking: held(from)?,
    })
}
