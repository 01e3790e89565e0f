//! The four codecs, in the Java client's framing and at its default levels. Each keeps its state and buffers
//! from one batch to the next.

use std::io::{Cursor, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use flate2::{FlushCompress, FlushDecompress, Status};
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use super::{Reader, patch};
use crate::settings::Compression;

const GZIP_WINDOW_BITS: u8 = 15;
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

pub(super) enum Compressor {
    Gzip(flate2::Compress),
    Snappy(Box<snap::raw::Encoder>),
    Lz4(Box<FrameEncoder<Vec<u8>>>),
    Zstd(zstd::bulk::Compressor<'static>),
}

impl Compressor {
    pub(super) fn new(compression: Compression) -> Result<Option<Self>> {
        Ok(Some(match compression {
            Compression::None => return Ok(None),
            Compression::Gzip => {
                Self::Gzip(flate2::Compress::new_gzip(flate2::Compression::default(), GZIP_WINDOW_BITS))
            }
            Compression::Snappy => Self::Snappy(Box::new(snap::raw::Encoder::new())),
            Compression::Lz4 => {
                let framing = FrameInfo::new().block_size(BlockSize::Max64KB);
                Self::Lz4(Box::new(FrameEncoder::with_frame_info(framing, Vec::new())))
            }
            Compression::Zstd => Self::Zstd(zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?),
        }))
    }

    /// Replaces the contents of `out`.
    pub(super) fn compress(&mut self, plain: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        // More than any of them adds to data that does not compress.
        out.reserve(plain.len() + plain.len() / 4 + 1024);
        match self {
            Self::Gzip(gzip) => {
                gzip.reset();
                let status = gzip.compress_vec(plain, out, FlushCompress::Finish)?;
                ensure!(status == Status::StreamEnd, "gzip ran out of room");
            }
            Self::Snappy(snappy) => {
                out.extend(XERIAL_MAGIC.iter().chain(XERIAL_VERSIONS));
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let at = out.len() + 4;
                    out.resize(at + snap::raw::max_compress_len(block.len()), 0);
                    let size = snappy.compress(block, &mut out[at..])?;
                    patch(out, at - 4, (size as u32).to_be_bytes());
                    out.truncate(at + size);
                }
            }
            Self::Lz4(lz4) => {
                lz4.write_all(plain)?;
                lz4.try_finish()?;
                std::mem::swap(lz4.get_mut(), out);
            }
            Self::Zstd(zstd) => drop(zstd.compress_to_buffer(plain, out)?),
        }
        Ok(())
    }
}

/// Takes any codec, since a topic's `compression.type` may differ from the producer's.
#[derive(Default)]
pub(crate) struct Decompressor {
    plain: Vec<u8>,
    lz4: Option<FrameDecoder<Cursor<Vec<u8>>>>,
    zstd: Option<zstd::bulk::Decompressor<'static>>,
}

impl Decompressor {
    /// Fails for damaged data, and for more than `max_bytes` of it.
    pub(super) fn decompress(&mut self, codec: i16, packed: &[u8], max_bytes: usize) -> Result<&[u8]> {
        if self.plain.len() < max_bytes {
            self.plain.resize(max_bytes, 0);
        }
        let plain = &mut self.plain[..max_bytes];
        let size = match codec {
            1 => {
                let mut gzip = flate2::Decompress::new_gzip(GZIP_WINDOW_BITS);
                ensure!(gzip.decompress(packed, plain, FlushDecompress::Finish)? == Status::StreamEnd);
                gzip.total_out() as usize
            }
            2 => unsnap(packed, plain)?,
            3 => {
                // A decoder that fails is left in the middle of a frame, and so is not put back.
                let mut lz4 = self.lz4.take().unwrap_or_else(|| FrameDecoder::new(Cursor::default()));
                let size = read_lz4_frame(&mut lz4, packed, plain)?;
                self.lz4 = Some(lz4);
                size
            }
            4 => self.zstd.get_or_insert_default().decompress_to_buffer(packed, plain)?,
            _ => bail!("there is no codec {codec}"),
        };
        Ok(&plain[..size])
    }
}

fn unsnap(packed: &[u8], plain: &mut [u8]) -> Result<usize> {
    let mut snappy = snap::raw::Decoder::new();
    let Some(framed) = packed.strip_prefix(XERIAL_MAGIC) else {
        return Ok(snappy.decompress(packed, plain)?);
    };
    let mut blocks = Reader(framed.get(XERIAL_VERSIONS.len()..).context("the header is cut short")?);
    let mut size = 0;
    while !blocks.0.is_empty() {
        let length = blocks.length()?;
        size += snappy.decompress(blocks.take(length)?, &mut plain[size..])?;
    }
    Ok(size)
}

fn read_lz4_frame(lz4: &mut FrameDecoder<Cursor<Vec<u8>>>, packed: &[u8], plain: &mut [u8]) -> Result<usize> {
    let input = lz4.get_mut();
    input.set_position(0);
    packed.clone_into(input.get_mut());
    let mut size = 0;
    loop {
        ensure!(size < plain.len(), "the frame is too large");
        match lz4.read(&mut plain[size..])? {
            0 => return Ok(size),
            more => size += more,
        }
    }
}
