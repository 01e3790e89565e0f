//! The Kafka messages on the hot path, encoded and parsed by hand so that a record costs no allocation.
//!
//! Only the fixed-width versions of Produce and Fetch are spoken so. Kafka, Redpanda and corelog all serve them.
//! Other messages go through kafka-protocol, with `put_request` and `read_reply`.

pub(crate) mod aborted;
pub(crate) mod batch;
pub(crate) mod compress;
pub(crate) mod fetch;
pub(crate) mod keys;
pub(crate) mod names;
pub(crate) mod produce;
pub(crate) mod templates;
pub(crate) mod transactions;

use anyhow::{Context, Result, bail};
use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

pub(crate) const CLIENT_ID: &str = "corelog-bench";
/// A bound on replies, well above the most that a fetch asks for.
pub(crate) const MAX_REPLY_BYTES: usize = 128 << 20;
const CORRELATION_ID_AT: usize = 8;

/// An error code as people look it up: `NotLeaderOrFollower [6]`.
pub(crate) fn error_name(code: i16) -> String {
    ResponseError::try_from_code(code).map_or_else(|| "no error".into(), |error| format!("{error} [{code}]"))
}

pub(crate) fn is_retriable(code: i16) -> bool {
    ResponseError::try_from_code(code).is_some_and(|error| error.is_retriable())
}

/// The size of the reply that follows a length prefix.
pub(crate) fn reply_size(prefix: [u8; 4]) -> Result<usize> {
    let size = u32::from_be_bytes(prefix) as usize;
    if size > MAX_REPLY_BYTES {
        bail!(
            "a reply claims {size} bytes: check that the address is a Kafka listener, and for TLS give --command-config"
        );
    }
    Ok(size)
}

/// Appends a whole request.
pub(crate) fn put_request<R: Request>(
    out: &mut Vec<u8>,
    request: &R,
    version: i16,
    correlation_id: i32,
) -> Result<()> {
    let start = out.len();
    out.put_i32(0);
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_client_id(Some(CLIENT_ID.into()))
        .encode(out, R::header_version(version))?;
    request.encode(out, version)?;
    seal_request(&mut out[start..], correlation_id);
    Ok(())
}

pub(crate) fn read_reply<R: Request>(
    mut frame: Bytes,
    version: i16,
    correlation_id: i32,
) -> Result<R::Response> {
    Reader::reply(&frame, correlation_id)?;
    ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
    R::Response::decode(&mut frame, version)
}

/// Appends a request header, leaving the length and correlation id to `seal_request`.
fn begin_request(out: &mut Vec<u8>, api: ApiKey, version: i16) {
    out.put_i32(0);
    out.put_i16(api as i16);
    out.put_i16(version);
    out.put_i32(0);
    put_string(out, CLIENT_ID);
}

fn seal_request(frame: &mut [u8], correlation_id: i32) {
    let size = frame.len() as i32 - 4;
    patch(frame, 0, size.to_be_bytes());
    patch(frame, CORRELATION_ID_AT, correlation_id.to_be_bytes());
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

fn patch<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&value);
}

/// A cursor over a reply. Running off its end is an error, never a panic.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn reply(frame: &'a [u8], correlation_id: i32) -> Result<Self> {
        let mut reader = Self(frame);
        let found = reader.i32()?;
        if found != correlation_id {
            bail!("the reply to request {found} came where that to request {correlation_id} was due");
        }
        Ok(reader)
    }

    fn take(&mut self, size: usize) -> Result<&'a [u8]> {
        self.0.split_off(..size).context("a reply ends in the middle of a field")
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into()?)
    }

    fn i16(&mut self) -> Result<i16> {
        self.array().map(i16::from_be_bytes)
    }

    fn i32(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    fn i64(&mut self) -> Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    /// The length of an array or a byte string, where null counts as empty.
    fn length(&mut self) -> Result<usize> {
        Ok(self.i32()?.max(0) as usize)
    }

    fn string(&mut self) -> Result<&'a [u8]> {
        let size = self.i16()?.max(0) as usize;
        self.take(size)
    }

    fn varint(&mut self) -> Result<i64> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        bail!("a varint is longer than ten bytes")
    }

    fn varint_bytes(&mut self) -> Result<&'a [u8]> {
        let size = self.varint()?.max(0) as usize;
        self.take(size)
    }
}
