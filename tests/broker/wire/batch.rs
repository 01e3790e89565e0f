//! Builds v2 record batches, valid or not, and takes fetched ones apart.

use std::io::Write;
use std::ops::Range;
use std::time::UNIX_EPOCH;

use bytes::BufMut;

pub(crate) const BASE_OFFSET: Range<usize> = 0..8;
pub(crate) const LENGTH: Range<usize> = 8..12;
pub(crate) const LEADER_EPOCH: Range<usize> = 12..16;
pub(crate) const MAGIC: Range<usize> = 16..17;
pub(crate) const CRC: Range<usize> = 17..21;
pub(crate) const ATTRIBUTES: Range<usize> = 21..23;
pub(crate) const LAST_OFFSET_DELTA: Range<usize> = 23..27;
pub(crate) const BASE_TIMESTAMP: Range<usize> = 27..35;
pub(crate) const MAX_TIMESTAMP: Range<usize> = 35..43;
pub(crate) const PRODUCER_ID: Range<usize> = 43..51;
pub(crate) const PRODUCER_EPOCH: Range<usize> = 51..53;
pub(crate) const BASE_SEQUENCE: Range<usize> = 53..57;
pub(crate) const COUNT: Range<usize> = 57..61;
pub(crate) const HEADER_BYTES: usize = 61;
/// A bit of the attributes.
pub(crate) const TRANSACTIONAL: i64 = 0x10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Codec {
    None,
    Gzip,
    RawSnappy,
    XerialSnappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub(crate) const ALL: [Codec; 6] =
        [Codec::None, Codec::Gzip, Codec::RawSnappy, Codec::XerialSnappy, Codec::Lz4, Codec::Zstd];

    pub(crate) fn id(self) -> i64 {
        match self {
            Codec::None => 0,
            Codec::Gzip => 1,
            Codec::RawSnappy | Codec::XerialSnappy => 2,
            Codec::Lz4 => 3,
            Codec::Zstd => 4,
        }
    }

    pub(crate) fn compress(self, plain: &[u8]) -> Vec<u8> {
        match self {
            Codec::None => plain.to_vec(),
            Codec::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Codec::RawSnappy => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
            Codec::XerialSnappy => {
                let blocks = plain.chunks(32 << 10).map(|block| Codec::RawSnappy.compress(block));
                let framed = blocks.flat_map(|block| super::frame(&[&block]));
                b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".iter().copied().chain(framed).collect()
            }
            Codec::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Codec::Zstd => zstd::encode_all(plain, 1).unwrap(),
        }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct Batch(pub(crate) Vec<u8>);

impl std::fmt::Debug for Batch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes: {:02x?}", self.0.len(), &self.0[..self.0.len().min(HEADER_BYTES)])
    }
}

impl Batch {
    /// One record, of the present time.
    pub(crate) fn of(value: impl AsRef<[u8]>) -> Batch {
        Batch::new(&[(now_ms(), value.as_ref())])
    }

    /// A small record for each time.
    pub(crate) fn at(times_ms: &[i64]) -> Batch {
        Batch::new(&times_ms.iter().map(|&time| (time, &b"value"[..])).collect::<Vec<_>>())
    }

    pub(crate) fn new(records: &[(i64, &[u8])]) -> Batch {
        let mut bytes = vec![0; HEADER_BYTES];
        for (index, (time_ms, value)) in records.iter().enumerate() {
            bytes.extend(record_prefix(time_ms - records[0].0, index as i64, value.len()));
            bytes.extend(*value);
            bytes.put_u8(0);
        }
        Batch(bytes).with_fields(&[
            (LEADER_EPOCH, -1),
            (MAGIC, 2),
            (LAST_OFFSET_DELTA, records.len() as i64 - 1),
            (BASE_TIMESTAMP, records[0].0),
            (MAX_TIMESTAMP, records.iter().map(|record| record.0).max().unwrap()),
            (PRODUCER_ID, -1),
            (PRODUCER_EPOCH, -1),
            (BASE_SEQUENCE, -1),
            (COUNT, records.len() as i64),
        ])
    }

    pub(crate) fn compressed(self, codec: Codec) -> Batch {
        let payload = codec.compress(&self.0[HEADER_BYTES..]);
        self.with_payload(codec, &payload)
    }

    /// Replaces what follows the header.
    pub(crate) fn with_payload(self, codec: Codec, payload: &[u8]) -> Batch {
        Batch([&self.0[..HEADER_BYTES], payload].concat()).with(ATTRIBUTES, codec.id())
    }

    pub(crate) fn by(self, producer_id: i64, epoch: i64, sequence: i64) -> Batch {
        self.with_fields(&[(PRODUCER_ID, producer_id), (PRODUCER_EPOCH, epoch), (BASE_SEQUENCE, sequence)])
    }

    pub(crate) fn with(self, field: Range<usize>, value: i64) -> Batch {
        self.with_fields(&[(field, value)])
    }

    /// Sets fields, then the length and the CRC to match.
    pub(crate) fn with_fields(mut self, fields: &[(Range<usize>, i64)]) -> Batch {
        for (field, value) in fields {
            self = self.overwrite(field.clone(), *value);
        }
        let length = (self.0.len() - LENGTH.end) as i64;
        let crc = crc_fast::crc32_iscsi(&self.0[CRC.end..]);
        self.overwrite(LENGTH, length).overwrite(CRC, crc.into())
    }

    /// Sets a field and nothing else.
    pub(crate) fn overwrite(mut self, field: Range<usize>, value: i64) -> Batch {
        self.0[field.clone()].copy_from_slice(&value.to_be_bytes()[8 - field.len()..]);
        self
    }

    pub(crate) fn get(&self, field: Range<usize>) -> i64 {
        let bytes = &self.0[field];
        bytes[1..].iter().fold(i64::from(bytes[0] as i8), |value, &byte| value << 8 | i64::from(byte))
    }

    pub(crate) fn next_offset(&self) -> i64 {
        self.get(BASE_OFFSET) + self.get(LAST_OFFSET_DELTA) + 1
    }

    /// As a producer sends it: without the fields that the broker fills in.
    pub(crate) fn unstamped(self) -> Batch {
        self.overwrite(BASE_OFFSET, 0).overwrite(LEADER_EPOCH, -1)
    }

    /// The whole batches at the front of `bytes`. Kafka may end a reply with part of one.
    pub(crate) fn split(mut bytes: &[u8]) -> Vec<Batch> {
        let mut batches = Vec::new();
        while let Some(length) = bytes.get(LENGTH) {
            let size = LENGTH.end + u32::from_be_bytes(length.try_into().unwrap()) as usize;
            let Some((batch, rest)) = bytes.split_at_checked(size) else { break };
            batches.push(Batch(batch.to_vec()));
            bytes = rest;
        }
        batches
    }
}

/// A keyless record up to its value. The value and a zero, for no headers, complete it.
pub(crate) fn record_prefix(time_delta_ms: i64, offset_delta: i64, value_bytes: usize) -> Vec<u8> {
    let fields = [0, time_delta_ms, offset_delta, -1, value_bytes as i64].map(zigzag).concat();
    [zigzag((fields.len() + value_bytes + 1) as i64), fields].concat()
}

pub(crate) fn zigzag(value: i64) -> Vec<u8> {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    let mut bytes = Vec::new();
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}

pub(crate) fn now_ms() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// Bytes that do not compress and that differ with the seed.
pub(crate) fn noise(seed: u64, size_bytes: usize) -> Vec<u8> {
    let mut bytes = vec![0; size_bytes];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
