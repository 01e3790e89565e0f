//! ExplainRetention, corelog's own request: why a partition's oldest data is there, and when it goes.
//!
//! It has the classic request and response headers and one version, and ApiVersions does not list it. Like
//! ListOffsets, it goes to the partitions' leader. `docs/retention.md` has the layout.

use bytes::{BufMut, BytesMut};

use super::Malformed;
use super::reader::Reader;
use super::writer::{PREFIX_BYTES, Writer, prefix};

pub(crate) const API_KEY: i16 = 10_000;
pub(crate) const VERSION: i16 = 0;
/// The most partitions in one request.
pub(crate) const MAX_PARTITIONS: usize = 10_000;
const CLASSIC: Writer = Writer { flexible: false, topic_ids: false };

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ExplainRequest {
    pub(crate) topic: String,
    pub(crate) partitions: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ExplainResponse {
    /// In the order of the request.
    pub(crate) partitions: Vec<Explained>,
}

/// With an error code, only `index` says anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Explained {
    pub(crate) index: i32,
    pub(crate) error_code: i16,
    pub(crate) start_offset: i64,
    pub(crate) end_offset: i64,
    pub(crate) size_bytes: i64,
    pub(crate) segments: i32,
    /// When the oldest data goes if nothing more is written, if time alone makes it go.
    pub(crate) goes_at_ms: Option<i64>,
    /// Why it is still there, for people to read.
    pub(crate) reason: String,
    /// Why compaction or retention last failed, until it has succeeded again.
    pub(crate) trouble: Option<String>,
}

impl ExplainRequest {
    /// The whole frame, with its length prefix.
    pub(crate) fn encode(&self, correlation_id: i32, client_id: &str) -> BytesMut {
        let mut out = BytesMut::zeroed(PREFIX_BYTES);
        out.put_i16(API_KEY);
        out.put_i16(VERSION);
        out.put_i32(correlation_id);
        CLASSIC.string(&mut out, Some(client_id));
        CLASSIC.string(&mut out, Some(&self.topic));
        CLASSIC.length(&mut out, Some(self.partitions.len()));
        self.partitions.iter().for_each(|&index| out.put_i32(index));
        framed(out)
    }

    /// Reads a frame without its length prefix. Returns the correlation id too.
    pub(crate) fn decode(frame: &[u8]) -> Result<(i32, Self), Malformed> {
        let reader = &mut Reader::new(frame, false);
        let (key, version, correlation_id) = (reader.i16()?, reader.i16()?, reader.i32()?);
        if (key, version) != (API_KEY, VERSION) {
            return Err(Malformed::Field("a version of ExplainRetention other than 0"));
        }
        let _client_id = reader.string()?;
        let topic = text(reader)?.ok_or(Malformed::Field("a null topic name"))?;
        let count = reader.count()?.unwrap_or(0);
        if count > MAX_PARTITIONS {
            return Err(Malformed::Field("more than 10,000 partitions to explain"));
        }
        let partitions = (0..count).map(|_| reader.i32()).collect::<Result<_, _>>()?;
        Ok((correlation_id, Self { topic, partitions }))
    }
}

impl ExplainResponse {
    /// The whole frame, with its length prefix.
    pub(crate) fn encode(&self, correlation_id: i32) -> BytesMut {
        let mut out = BytesMut::new();
        CLASSIC.header(&mut out, correlation_id);
        CLASSIC.length(&mut out, Some(self.partitions.len()));
        for partition in &self.partitions {
            out.put_i32(partition.index);
            out.put_i16(partition.error_code);
            out.put_i64(partition.start_offset);
            out.put_i64(partition.end_offset);
            out.put_i64(partition.size_bytes);
            out.put_i32(partition.segments);
            out.put_i64(partition.goes_at_ms.unwrap_or(-1));
            CLASSIC.string(&mut out, Some(&partition.reason));
            CLASSIC.string(&mut out, partition.trouble.as_deref());
        }
        framed(out)
    }

    /// Reads a frame without its length prefix. Returns the correlation id too.
    pub(crate) fn decode(frame: &[u8]) -> Result<(i32, Self), Malformed> {
        let reader = &mut Reader::new(frame, false);
        let correlation_id = reader.i32()?;
        let partitions = (0..reader.count()?.unwrap_or(0)).map(|_| {
            Ok(Explained {
                index: reader.i32()?,
                error_code: reader.i16()?,
                start_offset: int64(reader)?,
                end_offset: int64(reader)?,
                size_bytes: int64(reader)?,
                segments: reader.i32()?,
                goes_at_ms: Some(int64(reader)?).filter(|ms| *ms >= 0),
                reason: text(reader)?.unwrap_or_default(),
                trouble: text(reader)?,
            })
        });
        Ok((correlation_id, Self { partitions: partitions.collect::<Result<_, _>>()? }))
    }
}

fn framed(mut frame: BytesMut) -> BytesMut {
    let prefix = prefix(frame.len());
    frame[..PREFIX_BYTES].copy_from_slice(&prefix);
    frame
}

fn int64(reader: &mut Reader<'_>) -> Result<i64, Malformed> {
    reader.array().map(i64::from_be_bytes)
}

fn text(reader: &mut Reader<'_>) -> Result<Option<String>, Malformed> {
    let text = reader.string()?.map(|bytes| String::from_utf8(bytes.to_vec())).transpose();
    text.map_err(|_| Malformed::Field("a string that is not UTF-8"))
}
