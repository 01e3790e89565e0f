//! Produce requests and replies. Records stay where they arrived, and a small request allocates nothing.

use std::ops::Range;

use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError;
use smallvec::SmallVec;

use super::hint::{self, LeaderHint};
use super::reader::Reader;
use super::writer::{PREFIX_BYTES, Writer, prefix};
use super::{Malformed, Request, TopicRef};
use crate::types::TopicId;

const FIRST_FLEXIBLE: i16 = 9;
const FIRST_WITH_HINTS: i16 = 10;
const FIRST_WITH_TOPIC_IDS: i16 = 13;
/// Enough for a reply's own fields, or for a partition's without its message.
const FIELDS_BYTES: usize = 40;

#[derive(Debug)]
pub(crate) struct Produce {
    /// Where it lies in the body. It is not known to be UTF-8.
    pub(crate) transactional_id: Option<Range<usize>>,
    pub(crate) acks: i16,
    pub(crate) timeout_ms: i32,
    /// Each topic, with how many of `partitions` are its own.
    pub(crate) topics: SmallVec<[(TopicRef, usize); 1]>,
    /// Each partition's index, and where its records lie in the body. Null records are empty.
    pub(crate) partitions: SmallVec<[(i32, Range<usize>); 4]>,
}

/// What became of one partition's records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Outcome {
    pub(crate) index: i32,
    pub(crate) error: Option<ResponseError>,
    pub(crate) message: Option<String>,
    /// Sent as -1 beside an error.
    pub(crate) base_offset: i64,
    pub(crate) log_append_time_ms: i64,
    pub(crate) log_start_offset: i64,
    pub(crate) leader: Option<Box<LeaderHint>>,
}

#[inline]
pub(crate) fn decode(request: &Request<'_>) -> Result<Produce, Malformed> {
    let mut reader = request.reader();
    let transactional_id = reader.string()?.map(|id| reader.position() - id.len()..reader.position());
    let acks = reader.i16()?;
    let timeout_ms = reader.i32()?;
    let mut produce =
        Produce { transactional_id, acks, timeout_ms, topics: SmallVec::new(), partitions: SmallVec::new() };
    for _ in 0..read_count(&mut reader)? {
        let topic = read_topic(&mut reader, request.version)?;
        let count = read_count(&mut reader)?;
        produce.topics.push((topic, count));
        for _ in 0..count {
            let index = reader.i32()?;
            let size_bytes = reader.length()?.unwrap_or(0);
            let start = reader.position();
            reader.take(size_bytes)?;
            produce.partitions.push((index, start..start + size_bytes));
            reader.skip_tags()?;
        }
        reader.skip_tags()?;
    }
    reader.skip_tags()?;
    Ok(produce)
}

#[inline]
fn read_count(reader: &mut Reader<'_>) -> Result<usize, Malformed> {
    reader.count()?.ok_or(Malformed::Field("a null list of topics or partitions"))
}

#[inline]
fn read_topic(reader: &mut Reader<'_>, version: i16) -> Result<TopicRef, Malformed> {
    if version >= FIRST_WITH_TOPIC_IDS {
        return Ok(TopicRef::Id(TopicId(reader.array()?)));
    }
    match reader.string()?.map(str::from_utf8) {
        Some(Ok(name)) => Ok(TopicRef::Name(name.into())),
        _ => Err(Malformed::Field("a topic name that is null or not UTF-8")),
    }
}

/// Appends a whole frame. `results` has an entry for each partition that `topics` counts, in order.
pub(crate) fn encode(
    out: &mut BytesMut,
    correlation_id: i32,
    version: i16,
    topics: &[(TopicRef, usize)],
    mut results: &[Outcome],
    throttle_ms: i32,
) {
    let writer = Writer { flexible: version >= FIRST_FLEXIBLE, topic_ids: version >= FIRST_WITH_TOPIC_IDS };
    let topics_bytes: usize = topics.iter().map(|(topic, _)| topic.max_wire_bytes() + 4).sum();
    out.reserve(topics_bytes + FIELDS_BYTES * (1 + results.len()));
    let hints = results.iter().filter_map(|outcome| outcome.leader.as_deref());
    let start = out.len();
    writer.header(out, correlation_id);
    writer.length(out, Some(topics.len()));
    for (topic, count) in topics {
        writer.topic(out, topic);
        writer.length(out, Some(*count));
        for outcome in results.split_off(..*count).expect("every partition has an outcome") {
            write_outcome(out, writer, version, outcome);
        }
        writer.end_struct(out);
    }
    assert!(results.is_empty(), "every outcome has a partition");
    out.put_i32(throttle_ms);
    hint::end_reply(out, writer, hints.filter(|_| version >= FIRST_WITH_HINTS));
    let prefix = prefix(out.len() - start);
    out[start..][..PREFIX_BYTES].copy_from_slice(&prefix);
}

#[inline]
fn write_outcome(out: &mut BytesMut, writer: Writer, version: i16, outcome: &Outcome) {
    out.put_i32(outcome.index);
    out.put_i16(outcome.error.map_or(0, |error| error.code()));
    out.put_i64(if outcome.error.is_some() { -1 } else { outcome.base_offset });
    out.put_i64(outcome.log_append_time_ms);
    if version >= 5 {
        out.put_i64(outcome.log_start_offset);
    }
    if version >= 8 {
        writer.length(out, Some(0)); // Errors of single records.
        writer.string(out, outcome.message.as_deref());
    }
    match &outcome.leader {
        Some(leader) if version >= FIRST_WITH_HINTS => leader.end_partition(out, 0),
        _ => writer.end_struct(out),
    }
}
