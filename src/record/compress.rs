//! Writes a batch's records through a codec, in the framing that every client reads.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use zstd::zstd_safe::CParameter;

use super::codec::{Codec, XERIAL_MAGIC};
use super::header::{CODEC_MASK, LENGTH_FROM, seal};
use super::{HEADER_BYTES, Header};

/// Small writes gather up to this size, which is also that of Java's snappy blocks.
const CHUNK_BYTES: usize = 32 << 10;
const XERIAL_VERSIONS: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const IN_MEMORY: &str = "compressing into memory cannot fail";

/// A batch in the making: room for its header, and then its records.
pub(super) struct Compressor {
    codec: Option<Codec>,
    encoder: Encoder,
    chunk: Vec<u8>,
}

enum Encoder {
    Plain(Vec<u8>),
    Gzip(GzEncoder<Vec<u8>>),
    Snappy(Vec<u8>),
    Lz4(FrameEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Compressor {
    /// `level` is for gzip and zstd. Without it they use their defaults.
    pub(super) fn new(codec: Option<Codec>, level: Option<i32>) -> Self {
        let batch = vec![0; HEADER_BYTES];
        let encoder = match codec {
            None => Encoder::Plain(batch),
            Some(Codec::Gzip) => {
                let level = level.and_then(|level| u32::try_from(level).ok());
                Encoder::Gzip(GzEncoder::new(batch, level.map(flate2::Compression::new).unwrap_or_default()))
            }
            Some(Codec::Snappy) => Encoder::Snappy([&batch, XERIAL_MAGIC, XERIAL_VERSIONS].concat()),
            Some(Codec::Lz4) => Encoder::Lz4(FrameEncoder::with_frame_info(
                FrameInfo::new().block_size(BlockSize::Max64KB),
                batch,
            )),
            Some(Codec::Zstd) => Encoder::Zstd(zstd_encoder(batch, level.unwrap_or(0)).expect(IN_MEMORY)),
        };
        Self { codec, encoder, chunk: Vec::new() }
    }

    pub(super) fn write(&mut self, mut bytes: &[u8]) {
        if let Encoder::Plain(batch) = &mut self.encoder {
            return batch.extend_from_slice(bytes);
        }
        while let Some((part, rest)) = bytes.split_at_checked(CHUNK_BYTES - self.chunk.len()) {
            self.chunk.extend_from_slice(part);
            self.compress_chunk().expect(IN_MEMORY);
            bytes = rest;
        }
        self.chunk.extend_from_slice(bytes);
    }

    pub(super) fn write_varint(&mut self, value: i64) {
        let (bytes, len) = varint(value);
        self.write(&bytes[..len]);
    }

    /// The size of the batch so far, without what the codec still holds back.
    pub(super) fn written_bytes(&self) -> usize {
        match &self.encoder {
            Encoder::Plain(batch) | Encoder::Snappy(batch) => batch.len(),
            Encoder::Gzip(gzip) => gzip.get_ref().len(),
            Encoder::Lz4(lz4) => lz4.get_ref().len(),
            Encoder::Zstd(zstd) => zstd.get_ref().len(),
        }
    }

    fn compress_chunk(&mut self) -> io::Result<()> {
        match &mut self.encoder {
            _ if self.chunk.is_empty() => {}
            Encoder::Plain(batch) => batch.extend_from_slice(&self.chunk),
            Encoder::Gzip(gzip) => gzip.write_all(&self.chunk)?,
            Encoder::Snappy(batch) => {
                let block = snap::raw::Encoder::new().compress_vec(&self.chunk)?;
                batch.extend_from_slice(&(block.len() as u32).to_be_bytes());
                batch.extend_from_slice(&block);
            }
            Encoder::Lz4(lz4) => lz4.write_all(&self.chunk)?,
            Encoder::Zstd(zstd) => zstd.write_all(&self.chunk)?,
        }
        self.chunk.clear();
        Ok(())
    }

    /// The whole batch. It takes its length, codec and checksum from here, and the rest from `header`.
    pub(super) fn finish(mut self, header: &Header) -> Vec<u8> {
        self.compress_chunk().expect(IN_MEMORY);
        let mut batch = match self.encoder {
            Encoder::Plain(batch) | Encoder::Snappy(batch) => batch,
            Encoder::Gzip(gzip) => gzip.finish().expect(IN_MEMORY),
            Encoder::Lz4(lz4) => lz4.finish().expect(IN_MEMORY),
            Encoder::Zstd(zstd) => zstd.finish().expect(IN_MEMORY),
        };
        let length = (batch.len() - LENGTH_FROM) as i32;
        let written = Header::edit(&mut batch);
        *written = header.clone();
        written.length.set(length);
        written
            .attributes
            .set(header.attributes.get() & !CODEC_MASK | self.codec.map_or(0, |codec| codec as u16));
        seal(&mut batch);
        batch
    }
}

/// Left to themselves, the higher levels take up to 800 MiB for a stream of unknown size. This keeps them to 5.
fn zstd_encoder(batch: Vec<u8>, level: i32) -> io::Result<zstd::Encoder<'static, Vec<u8>>> {
    let mut encoder = zstd::Encoder::new(batch, level)?;
    if level > zstd::DEFAULT_COMPRESSION_LEVEL {
        for limit in [CParameter::WindowLog(20), CParameter::HashLog(18), CParameter::ChainLog(18)] {
            encoder.set_parameter(limit)?;
        }
    }
    Ok(encoder)
}

/// The zigzag encoding of `value`, and its length.
pub(super) fn varint(value: i64) -> ([u8; 10], usize) {
    let mut bits = (value << 1 ^ value >> 63) as u64;
    let (mut bytes, mut len) = ([0; 10], 0);
    while bits >= 0x80 {
        bytes[len] = bits as u8 | 0x80;
        (bits, len) = (bits >> 7, len + 1);
    }
    bytes[len] = bits as u8;
    (bytes, len + 1)
}
