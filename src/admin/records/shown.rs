//! A record as a page holds it: text where it is UTF-8, and cut to its share of the page.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use utoipa::ToSchema;

use crate::record::Record;

/// What a header costs beyond its bytes, so that empty ones cannot fill a page.
const HEADER_BYTES: usize = 64;

#[derive(Serialize, ToSchema)]
pub(super) struct ShownRecord {
    partition: i32,
    offset: i64,
    timestamp_ms: Option<i64>,
    key: Option<Content>,
    value: Option<Content>,
    headers: Vec<ShownHeader>,
    /// Whether bytes or headers are left out.
    truncated: bool,
}

#[derive(Serialize, ToSchema)]
struct ShownHeader {
    key: String,
    value: Option<Content>,
}

#[derive(Serialize, ToSchema)]
struct Content {
    /// `utf8` or `base64`.
    encoding: &'static str,
    data: String,
    /// Before any cut.
    size_bytes: usize,
}

struct Room {
    left_bytes: usize,
    has_cut: bool,
}

impl Room {
    fn take(&mut self, size_bytes: usize) -> usize {
        let taken = size_bytes.min(self.left_bytes);
        self.left_bytes -= taken;
        self.has_cut |= taken < size_bytes;
        taken
    }

    fn content(&mut self, bytes: &[u8]) -> Content {
        let taken = self.take(bytes.len());
        let (encoding, data) = match str::from_utf8(bytes) {
            Ok(text) => ("utf8", text[..text.floor_char_boundary(taken)].into()),
            Err(_) => ("base64", STANDARD.encode(&bytes[..taken])),
        };
        Content { encoding, data, size_bytes: bytes.len() }
    }
}

impl ShownRecord {
    /// The value comes last, as it is the most likely to be large.
    pub(super) fn new(partition: i32, record: &Record, room_bytes: usize) -> ShownRecord {
        let mut room = Room { left_bytes: room_bytes, has_cut: false };
        let key = record.key.map(|key| room.content(key));
        let headers = Vec::from_iter(record.headers.iter().map_while(|(key, value)| {
            let cost_bytes = HEADER_BYTES + key.len();
            (room.take(cost_bytes) == cost_bytes).then(|| ShownHeader {
                key: String::from_utf8_lossy(key).into(),
                value: value.map(|value| room.content(value)),
            })
        }));
        let value = record.value.map(|value| room.content(value));
        let timestamp_ms = Some(record.timestamp_ms).filter(|time_ms| *time_ms >= 0);
        ShownRecord {
            partition,
            offset: record.offset.0,
            timestamp_ms,
            key,
            value,
            headers,
            truncated: room.has_cut,
        }
    }
}
