//! Decides whether one partition's produce data may enter the log, with Kafka's checks in Kafka's order.

use std::ops::{ControlFlow, RangeInclusive};

use kafka_protocol::ResponseError;
use kafka_protocol::ResponseError::{
    CorruptMessage, InvalidRecord, InvalidTimestamp, MessageTooLarge, UnsupportedCompressionType,
};

use super::header::{CONTROL, LOG_APPEND_TIME, MAGIC, MAGIC_AT, TRANSACTIONAL, seal, verify_checksum};
use super::records::walk;
use super::{Damage, HEADER_BYTES, Header};

const NO_TIMESTAMP: i64 = -1;

/// What the topic and the request allow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    pub(crate) max_bytes: usize,
    pub(crate) now_ms: i64,
    pub(crate) log_append_time: bool,
    pub(crate) before_max_ms: i64,
    pub(crate) after_max_ms: i64,
    pub(crate) allow_zstd: bool,
    pub(crate) needs_keys: bool,
}

/// What the producer is told.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Rejection {
    pub(crate) error: ResponseError,
    pub(crate) message: String,
}

impl From<Damage> for Rejection {
    #[cold]
    fn from(damage: Damage) -> Self {
        let error = match damage {
            Damage::Crc { .. } | Damage::Length(_) => CorruptMessage,
            // Formats 0 and 1 exist, but not in the Produce versions that are served.
            Damage::Magic(0 | 1) => InvalidRecord,
            Damage::Magic(_) => CorruptMessage,
            Damage::Expansion { .. } => MessageTooLarge,
            _ => InvalidRecord,
        };
        Self { error, message: damage.to_string() }
    }
}

#[cold]
fn reject<T>(error: ResponseError, message: impl Into<String>) -> Result<T, Rejection> {
    Err(Rejection { error, message: message.into() })
}

/// Checks that `batch` is exactly one valid batch, and sets its timestamp type and maximum timestamp.
/// A rejected batch is left as it was.
pub(crate) fn admit(batch: &mut [u8], rules: &Rules) -> Result<(), Rejection> {
    let header = check_envelope(batch, rules)?;
    check_header(header)?;
    let latest_ms = check_records(header, &batch[HEADER_BYTES..], rules)?;

    let others = header.attributes.get() & !LOG_APPEND_TIME;
    let (attributes, max_timestamp) =
        if rules.log_append_time { (others | LOG_APPEND_TIME, rules.now_ms) } else { (others, latest_ms) };
    if (attributes, max_timestamp) != (header.attributes.get(), header.max_timestamp()) {
        let header = Header::edit(batch);
        header.attributes.set(attributes);
        header.max_timestamp.set(max_timestamp);
        seal(batch);
    }
    Ok(())
}

fn check_envelope<'a>(batch: &'a [u8], rules: &Rules) -> Result<&'a Header, Rejection> {
    // An old message set can be shorter than a header, and deserves the more telling message.
    if let Some(magic) = batch.get(MAGIC_AT).map(|magic| magic.cast_signed())
        && magic != MAGIC
    {
        return Err(Damage::Magic(magic).into());
    }
    let header = Header::parse(batch).ok_or(Damage::Incomplete)?;
    let size_bytes = header.size_bytes();
    if size_bytes < HEADER_BYTES {
        return Err(Damage::Length(header.length.get()).into());
    }
    if size_bytes > batch.len() {
        return Err(Damage::Incomplete.into());
    }
    if header.is_zstd() && !rules.allow_zstd {
        return reject(UnsupportedCompressionType, "zstd needs Produce version 7 or later");
    }
    if size_bytes < batch.len() {
        return reject(InvalidRecord, "a request must hold exactly one batch for each partition");
    }
    if header.base_offset().0 != 0 {
        return reject(InvalidRecord, format!("the batch's base offset is {}, not 0", header.base_offset()));
    }
    if size_bytes > rules.max_bytes {
        let limit = rules.max_bytes;
        let message =
            format!("the batch has {size_bytes} bytes, and the topic's max.message.bytes is {limit}");
        return reject(MessageTooLarge, message);
    }
    Ok(verify_checksum(batch)?)
}

fn check_header(header: &Header) -> Result<(), Rejection> {
    let (count, last) = (header.record_count.get(), header.last_offset_delta());
    if count <= 0 {
        return reject(InvalidRecord, format!("the batch counts {count} records, and needs at least one"));
    }
    if last != count - 1 {
        let message = format!("the batch counts {count} records, but its last offset delta is {last}");
        return reject(InvalidRecord, message);
    }
    if header.has(CONTROL) {
        return reject(InvalidRecord, "clients may not write control batches");
    }
    if header.has(TRANSACTIONAL) && (header.producer_id().is_none() || header.producer_epoch() < 0) {
        return reject(
            InvalidRecord,
            "the batch is transactional, but has no producer id or no producer epoch",
        );
    }
    if header.producer_id().is_some() && header.base_sequence() < 0 {
        let message = format!("the batch has a producer id, but its sequence is {}", header.base_sequence());
        return reject(InvalidRecord, message);
    }
    Ok(())
}

/// Returns the latest of the records' timestamps.
fn check_records(header: &Header, payload: &[u8], rules: &Rules) -> Result<i64, Rejection> {
    if rules.log_append_time && header.is_log_append_time() {
        return reject(InvalidTimestamp, "a producer may not set the timestamp type to LogAppendTime");
    }
    let allowed_ms = allowed_times_ms(rules);
    let mut latest_ms = NO_TIMESTAMP;
    let mut index = 0;
    let offender = walk(header, payload, |record| {
        let timely = allowed_ms.contains(&record.timestamp_ms) || record.timestamp_ms == NO_TIMESTAMP;
        if record.offset_delta != index || !timely || rules.needs_keys && !record.has_key {
            return ControlFlow::Break(record);
        }
        latest_ms = latest_ms.max(record.timestamp_ms);
        index += 1;
        ControlFlow::Continue(())
    })?;
    match offender {
        None => Ok(latest_ms),
        Some(record) if record.offset_delta != index => {
            let delta = record.offset_delta;
            reject(
                InvalidRecord,
                format!("record {index} has offset delta {delta}: they must count up from 0"),
            )
        }
        Some(record) if rules.needs_keys && !record.has_key => reject(
            InvalidRecord,
            format!("record {index} has no key, and the topic is compacted (cleanup.policy)"),
        ),
        Some(record) => {
            let (time, bound, setting) = match record.timestamp_ms {
                time if time > *allowed_ms.end() => (time, allowed_ms.end(), "after"),
                time => (time, allowed_ms.start(), "before"),
            };
            let message = format!(
                "record {index} has timestamp {time}, which is {setting} {bound}: \
                 check the producer's clock, or raise message.timestamp.{setting}.max.ms"
            );
            reject(InvalidTimestamp, message)
        }
    }
}

fn allowed_times_ms(rules: &Rules) -> RangeInclusive<i64> {
    if rules.log_append_time {
        return i64::MIN..=i64::MAX;
    }
    rules.now_ms.saturating_sub(rules.before_max_ms)..=rules.now_ms.saturating_add(rules.after_max_ms)
}
