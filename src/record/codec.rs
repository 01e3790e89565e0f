//! Streams the records of a compressed batch through a small buffer.
//!
//! This runs on a shard's thread, so both the output, which costs time, and the window that a codec keeps
//! in memory have limits. They grow with the compressed size, so that a topic may allow large batches.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Read};

use flate2::bufread::MultiGzDecoder;
use lz4_flex::frame::FrameDecoder;
use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer, ResetDirective};

use super::Damage;
use super::records::Source;

const CHUNK_BYTES: usize = 64 << 10;
/// A thread keeps its buffer and its zstd context for the next batch, unless they have grown past this.
const KEPT_BYTES: usize = 4 << 20;

pub(super) const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic and two version numbers, which clients fill in inconsistently.
const XERIAL_HEADER_BYTES: usize = 16;
/// Snappy's densest element gives 64 bytes for 3.
const SNAPPY_MAX_RATIO: usize = 22;
const LZ4_MAGIC: &[u8] = &[0x04, 0x22, 0x4d, 0x18];
const LZ4_INDEPENDENT_BLOCKS: u8 = 1 << 5;

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    static ZSTD: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
}

pub(super) fn output_limit_bytes(compressed_bytes: usize) -> usize {
    (16 * compressed_bytes).max(64 << 20)
}

/// Gzip (32 KiB) and lz4 (8 MiB) stay under this by their formats.
pub(super) fn window_limit_bytes(compressed_bytes: usize) -> usize {
    (4 * compressed_bytes).max(16 << 20)
}

/// Numbered as in a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Gzip = 1,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    /// Number 0 stands for no compression.
    pub(crate) fn numbered(number: u8) -> Result<Option<Codec>, Damage> {
        let codecs = [None, Some(Codec::Gzip), Some(Codec::Snappy), Some(Codec::Lz4), Some(Codec::Zstd)];
        codecs.get(usize::from(number)).copied().ok_or(Damage::UnknownCodec(number))
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Codec::Gzip => "gzip",
            Codec::Snappy => "snappy",
            Codec::Lz4 => "lz4",
            Codec::Zstd => "zstd",
        })
    }
}

pub(super) struct Decompressed<'a> {
    decoder: Decoder<'a>,
    pub(super) output_limit_bytes: usize,
    /// `buffer[next..filled]` has been decompressed and not yet read.
    buffer: Vec<u8>,
    next: usize,
    filled: usize,
    /// The output that came before the buffer's.
    earlier_bytes: usize,
}

enum Decoder<'a> {
    Gzip(MultiGzDecoder<&'a [u8]>),
    Snappy(Snappy<'a>),
    Lz4(FrameDecoder<Lz4Input<'a>>),
    Zstd(Zstd<'a>),
}

impl<'a> Decompressed<'a> {
    pub(super) fn open(codec: Codec, payload: &'a [u8]) -> Result<Self, Damage> {
        let decoder = match codec {
            Codec::Gzip => Decoder::Gzip(MultiGzDecoder::new(payload)),
            Codec::Snappy => Decoder::Snappy(Snappy::open(payload)?),
            Codec::Lz4 => Decoder::Lz4(FrameDecoder::new(Lz4Input::open(payload)?)),
            Codec::Zstd => Decoder::Zstd(Zstd::open(payload)),
        };
        let mut buffer = BUFFER.take();
        buffer.resize(buffer.len().max(CHUNK_BYTES), 0);
        let output_limit_bytes = output_limit_bytes(payload.len());
        Ok(Self { decoder, output_limit_bytes, buffer, next: 0, filled: 0, earlier_bytes: 0 })
    }

    /// Replaces the buffer's content with the next chunk. False at the end of the stream.
    #[inline(never)]
    fn refill(&mut self) -> Result<bool, Damage> {
        self.earlier_bytes += self.filled;
        let chunk = &mut self.buffer[..CHUNK_BYTES];
        self.filled = match &mut self.decoder {
            Decoder::Gzip(gzip) => gzip.read(chunk).map_err(|_| Damage::Compression(Codec::Gzip))?,
            Decoder::Snappy(snappy) => snappy.read(&mut self.buffer)?,
            Decoder::Lz4(lz4) => read_lz4(lz4, chunk)?,
            Decoder::Zstd(zstd) => zstd.read(chunk, self.earlier_bytes)?,
        };
        self.next = 0;
        if self.earlier_bytes + self.filled > self.output_limit_bytes {
            return Err(Damage::Expansion { limit_bytes: self.output_limit_bytes });
        }
        Ok(self.filled > 0)
    }
}

impl Source for Decompressed<'_> {
    #[inline]
    fn byte(&mut self) -> Result<u8, Damage> {
        if self.is_exhausted()? {
            return Err(Damage::MissingRecords);
        }
        self.next += 1;
        Ok(self.buffer[self.next - 1])
    }

    #[inline]
    fn skip(&mut self, mut count: usize) -> Result<(), Damage> {
        while count > self.filled - self.next {
            count -= self.filled - self.next;
            if !self.refill()? {
                return Err(Damage::MissingRecords);
            }
        }
        self.next += count;
        Ok(())
    }

    fn take(&mut self, max_bytes: usize) -> Result<&[u8], Damage> {
        if self.is_exhausted()? {
            return Err(Damage::MissingRecords);
        }
        let part = &self.buffer[self.next..][..max_bytes.min(self.filled - self.next)];
        self.next += part.len();
        Ok(part)
    }

    fn position(&self) -> usize {
        self.earlier_bytes + self.next
    }

    #[inline]
    fn is_exhausted(&mut self) -> Result<bool, Damage> {
        Ok(self.next == self.filled && !self.refill()?)
    }
}

impl Drop for Decompressed<'_> {
    fn drop(&mut self) {
        if self.buffer.capacity() <= KEPT_BYTES {
            BUFFER.set(std::mem::take(&mut self.buffer));
        }
    }
}

/// One raw block, as librdkafka sends, or blocks with lengths behind a header, as Java's xerial does.
struct Snappy<'a> {
    input: &'a [u8],
    xerial: bool,
    window_limit_bytes: usize,
}

impl<'a> Snappy<'a> {
    const INVALID: Damage = Damage::Compression(Codec::Snappy);

    fn open(payload: &'a [u8]) -> Result<Self, Damage> {
        let xerial = payload.starts_with(XERIAL_MAGIC);
        let input = if xerial { payload.get(XERIAL_HEADER_BYTES..).ok_or(Self::INVALID)? } else { payload };
        Ok(Self { input, xerial, window_limit_bytes: window_limit_bytes(payload.len()) })
    }

    /// A block can only be decompressed whole, so `buffer` grows to fit it.
    fn read(&mut self, buffer: &mut Vec<u8>) -> Result<usize, Damage> {
        while !self.input.is_empty() {
            let block = self.next_block().ok_or(Self::INVALID)?;
            let size_bytes = snap::raw::decompress_len(block).map_err(|_| Self::INVALID)?;
            if size_bytes > SNAPPY_MAX_RATIO * block.len() {
                return Err(Self::INVALID);
            }
            if size_bytes > self.window_limit_bytes {
                return Err(Damage::Expansion { limit_bytes: self.window_limit_bytes });
            }
            if size_bytes > buffer.len() {
                // Growing in place would copy the old content, and could double the capacity.
                *buffer = vec![0; size_bytes];
            }
            if snap::raw::Decoder::new().decompress(block, buffer).map_err(|_| Self::INVALID)? > 0 {
                return Ok(size_bytes);
            }
        }
        Ok(0)
    }

    fn next_block(&mut self) -> Option<&'a [u8]> {
        if !self.xerial {
            return Some(std::mem::take(&mut self.input));
        }
        let (length, rest) = self.input.split_first_chunk()?;
        let (block, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        self.input = rest;
        Some(block)
    }
}

/// Fails when it runs dry, since the decoder would take a frame without its end mark for a whole one.
struct Lz4Input<'a>(&'a [u8]);

impl<'a> Lz4Input<'a> {
    /// The decoder also knows legacy frames and linked blocks, which Java consumers cannot read.
    fn open(payload: &'a [u8]) -> Result<Self, Damage> {
        match payload.strip_prefix(LZ4_MAGIC) {
            Some([flags, ..]) if flags & LZ4_INDEPENDENT_BLOCKS != 0 => Ok(Self(payload)),
            _ => Err(Damage::Compression(Codec::Lz4)),
        }
    }
}

impl Read for Lz4Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() && !buffer.is_empty() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.0.read(buffer)
    }
}

fn read_lz4(decoder: &mut FrameDecoder<Lz4Input<'_>>, chunk: &mut [u8]) -> Result<usize, Damage> {
    match decoder.read(chunk) {
        Ok(count) if count > 0 || decoder.get_ref().0.is_empty() => Ok(count),
        _ => Err(Damage::Compression(Codec::Lz4)),
    }
}

struct Zstd<'a> {
    /// Present until the drop, which hands it back to the thread.
    context: Option<DCtx<'static>>,
    input: InBuffer<'a>,
    inside_frame: bool,
}

impl<'a> Zstd<'a> {
    fn open(payload: &'a [u8]) -> Self {
        let context = Some(ZSTD.take().unwrap_or_default());
        Self { context, input: InBuffer::around(payload), inside_frame: false }
    }

    fn read(&mut self, chunk: &mut [u8], earlier_bytes: usize) -> Result<usize, Damage> {
        const INVALID: Damage = Damage::Compression(Codec::Zstd);
        let context = self.context.as_mut().expect("the context stays until the drop");
        let mut output = OutBuffer::around(chunk);
        while output.pos() == 0 && (self.inside_frame || self.input.pos() < self.input.src.len()) {
            let before = self.input.pos();
            let expected = context.decompress_stream(&mut output, &mut self.input).map_err(|_| INVALID)?;
            self.inside_frame = expected != 0;
            if self.inside_frame && output.pos() == 0 && self.input.pos() == before {
                return Err(INVALID);
            }
        }
        // At high levels a producer declares a window of up to 128 MiB for a batch of any size. It is only
        // address space until output fills it, so the limit applies to the part in use.
        let limit_bytes = window_limit_bytes(self.input.src.len());
        if earlier_bytes + output.pos() > limit_bytes && context.sizeof() > limit_bytes {
            return Err(Damage::Expansion { limit_bytes });
        }
        Ok(output.pos())
    }
}

impl Drop for Zstd<'_> {
    fn drop(&mut self) {
        if let Some(mut context) = self.context.take()
            && context.sizeof() <= KEPT_BYTES
            && context.reset(ResetDirective::SessionOnly).is_ok()
        {
            ZSTD.set(Some(context));
        }
    }
}
