//! A record as one JSON object: what `consume --json` prints and `produce --input-format json` reads.
//!
//! Bytes that are UTF-8 are a string. Others go, in base64, under the same name with `_base64` added.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize};

use super::output::json_line;
use crate::client::TopicPartition;
use crate::record::Record;

/// Absent, null, or a string.
type Text<'a> = Option<Option<Cow<'a, str>>>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object with a \"value\"")]
struct Object<'a> {
    topic: Option<Cow<'a, str>>,
    partition: Option<i32>,
    offset: Option<i64>,
    timestamp_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    key: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    value: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
    headers: Vec<Header<'a>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a header, with a \"key\" and a \"value\"")]
struct Header<'a> {
    key: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    value: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
}

fn present<'de, 'a, D: Deserializer<'de>>(field: D) -> Result<Text<'a>, D::Error> {
    Option::deserialize(field).map(Some)
}

fn encode(bytes: Option<&[u8]>) -> (Text<'_>, Option<String>) {
    match bytes.map(str::from_utf8).transpose() {
        Ok(text) => (Some(text.map(Cow::from)), None),
        Err(_) => (None, bytes.map(|bytes| STANDARD.encode(bytes))),
    }
}

fn decode(name: &str, text: Text, base64: Option<String>) -> Result<Option<Vec<u8>>> {
    match (text.flatten(), base64) {
        (Some(_), Some(_)) => bail!("it has both \"{name}\" and \"{name}_base64\""),
        (text, None) => Ok(text.map(|text| text.into_owned().into_bytes())),
        (None, Some(base64)) => {
            STANDARD.decode(base64).map(Some).with_context(|| format!("\"{name}_base64\" is not base64"))
        }
    }
}

pub(super) fn write(partition: &TopicPartition, record: &Record) -> String {
    let ((key, key_base64), (value, value_base64)) = (encode(record.key), encode(record.value));
    let headers = record.headers.iter().map(|(key, value)| {
        let (value, value_base64) = encode(value);
        Header { key: String::from_utf8_lossy(key), value, value_base64 }
    });
    json_line(&Object {
        topic: Some(partition.topic.as_str().into()),
        partition: Some(partition.index),
        offset: Some(record.offset.0),
        timestamp_ms: Some(record.timestamp_ms).filter(|time_ms| *time_ms >= 0),
        key,
        key_base64,
        value,
        value_base64,
        headers: headers.collect(),
    })
}

/// What `produce` takes from an object. Its topic, partition and offset say only where it once was.
pub(super) struct Parsed {
    pub(super) timestamp_ms: Option<i64>,
    pub(super) key: Option<Vec<u8>>,
    pub(super) value: Option<Vec<u8>>,
    pub(super) headers: Vec<(String, Option<Vec<u8>>)>,
}

pub(super) fn read(line: &[u8]) -> Result<Parsed> {
    let object: Object = serde_json::from_slice(line).map_err(|error| {
        let cause = error.to_string().replace(" at line 1 column ", " at column ");
        anyhow!("{cause}: write one object a line, such as {{\"key\":\"k\",\"value\":\"v\"}}")
    })?;
    // A forgotten value must not delete its key from a compacted topic.
    if object.value.is_none() && object.value_base64.is_none() {
        bail!("it has no \"value\": write \"value\":null for a tombstone");
    }
    if object.timestamp_ms.is_some_and(|time_ms| time_ms < 0) {
        bail!("its \"timestamp_ms\" is negative");
    }
    let header =
        |header: Header| Ok((header.key.into(), decode("value", header.value, header.value_base64)?));
    Ok(Parsed {
        timestamp_ms: object.timestamp_ms,
        key: decode("key", object.key, object.key_base64)?,
        value: decode("value", object.value, object.value_base64)?,
        headers: object.headers.into_iter().map(header).collect::<Result<_>>()?,
    })
}
