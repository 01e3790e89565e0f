//! Fetch replies, which refer to large records instead of copying them.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;

use super::hint::{self, LeaderHint};
use super::writer::Writer;
use super::{Output, TopicRef};

const FIRST_FLEXIBLE: i16 = 12;
const FIRST_WITH_TOPIC_IDS: i16 = 13;
const FIRST_WITH_HINTS: i16 = 16;
/// Enough for a reply's own fields, or for a partition's with its share of the topic's.
const FIELDS_BYTES: usize = 48;
/// At least the size of one aborted transaction.
pub(crate) const ABORTED_BYTES: usize = 17;

/// One partition's part of a reply.
#[derive(Clone, Debug)]
pub(crate) struct Fetched {
    pub(crate) topic: TopicRef,
    pub(crate) index: i32,
    pub(crate) error: Option<ResponseError>,
    pub(crate) high_watermark: i64,
    pub(crate) last_stable_offset: i64,
    pub(crate) log_start_offset: i64,
    /// The producer id and first offset of each aborted transaction. Null unless the fetch is read_committed.
    pub(crate) aborted: Option<Vec<(i64, i64)>>,
    /// Sent one after another. They may be cut anywhere.
    pub(crate) records: Vec<Bytes>,
    pub(crate) leader: Option<Box<LeaderHint>>,
}

/// About the size of the reply.
pub(crate) fn estimate_bytes(partitions: &[Fetched]) -> usize {
    let records = partitions.iter().flat_map(|partition| &partition.records);
    FIELDS_BYTES * (1 + partitions.len()) + records.map(Bytes::len).sum::<usize>()
}

/// A whole frame, which the caller keeps under 2 GiB. Neighbours of one topic share its entry.
pub(crate) fn encode(
    correlation_id: i32,
    version: i16,
    error: Option<ResponseError>,
    session_id: i32,
    mut partitions: Vec<Fetched>,
    throttle_ms: i32,
) -> Output {
    let writer = Writer { flexible: version >= FIRST_FLEXIBLE, topic_ids: version >= FIRST_WITH_TOPIC_IDS };
    let same_topic = |one: &Fetched, next: &Fetched| one.topic == next.topic;
    let (mut topic_count, mut buffer_bytes) = (0, FIELDS_BYTES);
    for topic in partitions.chunk_by(same_topic) {
        topic_count += 1;
        buffer_bytes += topic[0].topic.max_wire_bytes() + topic.iter().map(copied_bytes).sum::<usize>();
    }

    let mut output = Output::default();
    let out = output.buffer();
    out.reserve(buffer_bytes);
    writer.header(out, correlation_id);
    out.put_i32(throttle_ms);
    if version >= 7 {
        out.put_i16(error.map_or(0, |error| error.code()));
        out.put_i32(session_id);
    }
    writer.length(out, Some(topic_count));
    for topic in partitions.chunk_by_mut(same_topic) {
        writer.topic(output.buffer(), &topic[0].topic);
        writer.length(output.buffer(), Some(topic.len()));
        for partition in topic {
            write_fields(output.buffer(), writer, version, partition);
            partition.records.drain(..).for_each(|records| output.push(records));
            match &partition.leader {
                Some(leader) if version >= FIRST_WITH_HINTS => leader.end_partition(output.buffer(), 1),
                _ => writer.end_struct(output.buffer()),
            }
        }
        writer.end_struct(output.buffer());
    }
    let hints = partitions.iter().filter_map(|partition| partition.leader.as_deref());
    hint::end_reply(output.buffer(), writer, hints.filter(|_| version >= FIRST_WITH_HINTS));
    output.finish_frame();
    output
}

fn copied_bytes(partition: &Fetched) -> usize {
    let sizes = partition.records.iter().map(Bytes::len);
    let aborted_bytes = partition.aborted.as_ref().map_or(0, |aborted| aborted.len() * ABORTED_BYTES);
    FIELDS_BYTES + aborted_bytes + sizes.filter(|size| *size < Output::COPY_BELOW_BYTES).sum::<usize>()
}

/// Everything up to the records themselves.
fn write_fields(out: &mut BytesMut, writer: Writer, version: i16, partition: &Fetched) {
    out.put_i32(partition.index);
    out.put_i16(partition.error.map_or(0, |error| error.code()));
    out.put_i64(partition.high_watermark);
    out.put_i64(partition.last_stable_offset);
    if version >= 5 {
        out.put_i64(partition.log_start_offset);
    }
    writer.length(out, partition.aborted.as_ref().map(Vec::len));
    for &(producer_id, first_offset) in partition.aborted.iter().flatten() {
        out.put_i64(producer_id);
        out.put_i64(first_offset);
        writer.end_struct(out);
    }
    if version >= 11 {
        out.put_i32(-1); // No preferred read replica.
    }
    writer.length(out, Some(partition.records.iter().map(Bytes::len).sum()));
}
