//! Holds this module against the kafka-protocol crate, whose codecs are generated from Kafka's schemas.

mod data_path;
mod headers;
mod shapes;

use std::ops::RangeInclusive;

use bytes::Buf;
use kafka_protocol::messages::{ApiKey, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use super::Request;
use super::apis::Api;

const CORRELATION_ID: i32 = 77;

fn versions(api: ApiKey) -> RangeInclusive<i16> {
    Api::find(api as i16).unwrap().versions.clone()
}

fn request(api: ApiKey, version: i16, body: &[u8]) -> Request<'_> {
    Request { api, version, correlation_id: CORRELATION_ID, client_id: &[], body }
}

fn encoded(message: &impl Encodable, version: i16) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode(&mut bytes, version).unwrap();
    bytes
}

/// Decodes one frame, which must have no byte to spare.
fn reply<T: Decodable + HeaderVersion>(mut frame: &[u8], version: i16) -> T {
    assert_eq!(frame.get_i32() as usize, frame.len());
    let header = ResponseHeader::decode(&mut frame, T::header_version(version)).unwrap();
    assert_eq!(header.correlation_id, CORRELATION_ID);
    let response = T::decode(&mut frame, version).unwrap();
    assert!(frame.is_empty());
    response
}
