//! A record as JSON, and the report of what became of it.

use axum::http::StatusCode;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::Result;
use super::splitter::Quoting;
use super::table::Call;
use crate::admin::time;
use crate::client::{Client, Outgoing, Receipt, Topic};
use crate::http::ApiError;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = v3::Record)]
pub(super) struct Record {
    /// Its report repeats this. In a batch it is needed, and unique.
    pub(super) id: Option<String>,
    /// Without it, the key decides.
    partition_id: Option<i32>,
    headers: Option<Vec<Header>>,
    key: Option<Data>,
    value: Option<Data>,
    /// The present if absent.
    #[schema(format = DateTime)]
    timestamp: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = v3::RecordHeader)]
struct Header {
    name: String,
    /// In base64.
    value: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = v3::RecordData)]
struct Data {
    #[serde(rename = "type")]
    format: Option<Format>,
    /// Base64 for `BINARY`, text for `STRING`, and anything for `JSON`. Null makes a null key or a tombstone.
    #[schema(value_type = Option<serde_json::Value>)]
    data: Option<Box<RawValue>>,
    /// This and the next four need a schema registry, so they must be null.
    subject: Option<String>,
    subject_name_strategy: Option<String>,
    schema: Option<String>,
    schema_id: Option<i32>,
    schema_version: Option<i32>,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
#[schema(as = v3::RecordFormat)]
enum Format {
    Binary,
    Json,
    String,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub(super) enum Report {
    Written(Written),
    Failed(Failed),
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::RecordWritten)]
pub(super) struct Written {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    /// Always 200.
    error_code: u16,
    cluster_id: String,
    topic_name: String,
    partition_id: i32,
    offset: i64,
    timestamp: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Size>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::RecordFailed)]
pub(super) struct Failed {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(flatten)]
    error: ApiError,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::RecordSize)]
struct Size {
    #[serde(rename = "type")]
    format: Format,
    /// In bytes.
    size: usize,
}

/// A record as it goes to the broker.
pub(super) struct Decoded {
    partition: Option<i32>,
    timestamp_ms: i64,
    key: Option<(Format, Vec<u8>)>,
    value: Option<(Format, Vec<u8>)>,
    headers: Vec<(String, Option<Vec<u8>>)>,
}

/// A record's id, and the record or why it cannot be read.
pub(super) type Entry = (Option<String>, Result<Decoded>);

impl Record {
    pub(super) fn into_entry(mut self) -> Entry {
        (self.id.take(), self.decode())
    }

    fn decode(self) -> Result<Decoded> {
        let headers = self.headers.into_iter().flatten().enumerate().map(|(at, Header { name, value })| {
            let value = value.map(|text| base64(&text)).transpose();
            Ok((name, value.map_err(|cause| wrong(&format!("headers[{at}].value"), &cause))?))
        });
        let data = |field, data: Option<Data>| {
            data.map_or(Ok(None), Data::decode).map_err(|cause| wrong(field, &cause))
        };
        let timestamp_ms = self.timestamp.map_or_else(|| Ok(time::now_ms()), |text| time::parse(&text));
        Ok(Decoded {
            partition: self.partition_id,
            timestamp_ms: timestamp_ms.map_err(|cause| wrong("timestamp", &cause))?,
            key: data("key", self.key)?,
            value: data("value", self.value)?,
            headers: headers.collect::<Result<_>>()?,
        })
    }
}

fn wrong(field: &str, cause: &str) -> ApiError {
    ApiError::bad_request(format!("the record's {field} is wrong: {cause}"))
}

fn base64(text: &str) -> std::result::Result<Vec<u8>, String> {
    STANDARD.decode(text).map_err(|error| format!("it is not base64: {error}"))
}

impl Data {
    fn decode(self) -> std::result::Result<Option<(Format, Vec<u8>)>, String> {
        let names_schema = self.subject.or(self.subject_name_strategy).or(self.schema).is_some();
        if names_schema || self.schema_id.or(self.schema_version).is_some() {
            return Err("corelog has no schema registry: encode it yourself, and send it as BINARY".into());
        }
        let Some(data) = self.data else { return Ok(None) };
        let format = self.format.ok_or("it needs a type: BINARY, JSON or STRING")?;
        let text =
            || serde_json::from_str::<String>(data.get()).map_err(|_| "for this type, data is a string");
        let bytes = match format {
            Format::Binary => base64(&text()?)?,
            Format::String => text()?.into_bytes(),
            // Spacing must not change a key's partition. Numbers and the order of fields stay as written.
            Format::Json => {
                let mut quoting = Quoting::default();
                data.get()
                    .bytes()
                    .filter(|&byte| quoting.covers(byte) || !byte.is_ascii_whitespace())
                    .collect()
            }
        };
        Ok(Some((format, bytes)))
    }
}

impl Report {
    pub(super) fn failed(id: Option<String>, error: ApiError) -> Report {
        Report::Failed(Failed { id, error })
    }
}

/// Writes those that could be read, and reports on all, in order.
pub(super) fn write(client: &mut Client, call: &Call, topic: &Topic, entries: Vec<Entry>) -> Vec<Report> {
    let good = || entries.iter().filter_map(|(_, record)| record.as_ref().ok());
    let headers = Vec::from_iter(good().map(|record| {
        Vec::from_iter(record.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref())))
    }));
    let outgoing = good().zip(&headers).map(|(record, headers)| {
        let [key, value] =
            [&record.key, &record.value].map(|data| data.as_ref().map(|(_, bytes)| &bytes[..]));
        Outgoing { partition: record.partition, timestamp_ms: record.timestamp_ms, key, value, headers }
    });
    let mut receipts = client.write(topic, &Vec::from_iter(outgoing)).into_iter();
    let reports = entries.into_iter().map(|(id, record)| {
        match record.and_then(|record| Ok((record, receipts.next().expect("each has an outcome")?))) {
            Ok((record, receipt)) => Report::Written(written(call, id, record, receipt)),
            Err(error) => Report::failed(id, error),
        }
    });
    reports.collect()
}

fn written(call: &Call, id: Option<String>, record: Decoded, receipt: Receipt) -> Written {
    let [key, value] =
        [record.key, record.value].map(|data| data.map(|(format, bytes)| Size { format, size: bytes.len() }));
    Written {
        id,
        error_code: StatusCode::OK.as_u16(),
        cluster_id: call.cluster_id.clone(),
        topic_name: call.path.topic_name.clone(),
        partition_id: receipt.partition,
        offset: receipt.offset,
        timestamp: time::format(receipt.timestamp_ms),
        key,
        value,
    }
}
