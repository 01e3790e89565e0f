//! The subscriptions and assignments that classic consumers embed in their requests.
//!
//! A classic group passes these on unread. They are read to tell which topics are in use, and for classic
//! members of a consumer group. The kafka-protocol crate would believe any count in them.

use std::collections::BTreeSet;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::protocol::StrBytes;

use crate::metadata::Image;
use crate::protocol::stored::{optional_text, text};
use crate::protocol::{Malformed, Reader, Writer};
use crate::types::{PartitionId, TopicId};

const NEWEST_VERSION: i16 = 3;

type Result<T> = std::result::Result<T, Malformed>;

pub(super) struct Subscribed {
    pub(super) topics: Vec<StrBytes>,
    pub(super) owned: BTreeSet<PartitionId>,
    pub(super) rack: Option<StrBytes>,
}

pub(super) fn subscribed_topics(metadata: &[u8]) -> Result<Vec<StrBytes>> {
    let from = &mut Reader::new(metadata, false);
    from.i16()?;
    counted(from, text)
}

pub(super) fn subscription(metadata: &[u8], image: &Image) -> Result<Subscribed> {
    let from = &mut Reader::new(metadata, false);
    let (version, topics, _user_data) = (from.i16()?, counted(from, text)?, bytes(from)?);
    let owned = if version >= 1 { partitions(from, image)? } else { BTreeSet::new() };
    let rack = if version >= 3 { from.i32().and_then(|_generation| optional_text(from))? } else { None };
    Ok(Subscribed { topics, owned, rack: rack.filter(|rack| !rack.is_empty()) })
}

/// The partitions, and whether the assignor added data of its own.
pub(super) fn assignment(assignment: &[u8], image: &Image) -> Result<(BTreeSet<PartitionId>, bool)> {
    if assignment.is_empty() {
        return Ok((BTreeSet::new(), false));
    }
    let from = &mut Reader::new(assignment, false);
    from.i16()?;
    Ok((partitions(from, image)?, !bytes(from)?.is_empty()))
}

/// In the version of the member's own `metadata`. The partitions are in order.
pub(super) fn encode_assignment<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
    metadata: &[u8],
    image: &Image,
) -> Bytes {
    let writer = Writer { flexible: false, topic_ids: false };
    let named = |(topic, indexes)| Some((image.topic_by_id(topic)?, indexes));
    let topics: Vec<(_, Vec<i32>)> = by_topic(partitions).into_iter().filter_map(named).collect();
    let out = &mut BytesMut::new();
    out.put_i16(Reader::new(metadata, false).i16().unwrap_or(0).clamp(0, NEWEST_VERSION));
    writer.length(out, Some(topics.len()));
    for (topic, indexes) in topics {
        writer.string(out, Some(&topic.name));
        writer.length(out, Some(indexes.len()));
        indexes.into_iter().for_each(|index| out.put_i32(index));
    }
    writer.length(out, None);
    Bytes::copy_from_slice(out)
}

/// Gathers neighbours of one topic.
pub(super) fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
) -> Vec<(TopicId, Vec<i32>)> {
    let mut topics: Vec<(TopicId, Vec<i32>)> = Vec::new();
    for partition in partitions {
        match topics.last_mut() {
            Some((topic, indexes)) if *topic == partition.topic => indexes.push(partition.index),
            _ => topics.push((partition.topic, vec![partition.index])),
        }
    }
    topics
}

/// Leaves out those that do not exist.
fn partitions(from: &mut Reader<'_>, image: &Image) -> Result<BTreeSet<PartitionId>> {
    let mut found = BTreeSet::new();
    for (name, indexes) in counted(from, |from| Ok((text(from)?, counted(from, Reader::i32)?)))? {
        if let Some(topic) = image.topic_by_name(&name) {
            let known =
                indexes.into_iter().filter(|index| (0..topic.partitions.len() as i32).contains(index));
            found.extend(known.map(|index| PartitionId { topic: topic.id, index }));
        }
    }
    Ok(found)
}

/// An array from a client, within the limit on a request's elements.
fn counted<'a, T>(from: &mut Reader<'a>, item: impl Fn(&mut Reader<'a>) -> Result<T>) -> Result<Vec<T>> {
    (0..from.count()?.unwrap_or(0)).map(|_| item(from)).collect()
}

pub(super) fn bytes(from: &mut Reader<'_>) -> Result<Bytes> {
    let size_bytes = from.length()?.unwrap_or(0);
    from.take(size_bytes).map(Bytes::copy_from_slice)
}
