//! Kafka's v2 record batches, read in place.
//!
//! A batch that [`admit`] accepts can be read by any client, and is stored and served as it came but for
//! the fields that the broker owns. No input makes anything here panic, or exceed the limits in `codec`.

mod admit;
mod build;
mod codec;
mod compress;
mod header;
mod marker;
mod read;
mod recompress;
mod records;
pub(crate) mod sieve;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

pub(crate) use admit::{Rejection, Rules, admit};
pub(crate) use build::Builder;
pub(crate) use codec::Codec;
#[cfg(test)]
pub(crate) use header::stamp_transactional;
pub(crate) use header::{HEADER_BYTES, Header, crc32c, stamp, stamp_producer, verify};
pub(crate) use marker::Marker;
pub(crate) use read::{Record, Records};
pub(crate) use recompress::Recompression;
#[cfg(test)]
use recompress::tests::recompress;
pub(crate) use records::{find_timestamp, max_timestamp};

/// What is wrong with the bytes of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Damage {
    #[error("the batch is cut short")]
    Incomplete,
    #[error("the batch has format version {0}, not 2")]
    Magic(i8),
    #[error("the batch's length of {0} bytes is too small for its header")]
    Length(i32),
    #[error("the batch's CRC is {stored:#010x}, but its bytes give {computed:#010x}")]
    Crc { stored: u32, computed: u32 },
    #[error("the batch's last offset delta is {0}, so it ends before it begins")]
    Backwards(i32),
    #[error("the batch names compression codec {0}, which does not exist")]
    UnknownCodec(u8),
    #[error("the batch's records are not valid {0} data")]
    Compression(codec::Codec),
    #[error("the batch's records decompress to more than {limit_bytes} bytes: send smaller batches")]
    Expansion { limit_bytes: usize },
    #[error("the batch holds fewer records than its header counts, or one is cut short")]
    MissingRecords,
    #[error("the batch has bytes after the last record that its header counts")]
    ExtraBytes,
    #[error("a record has a length or a count that does not match its content")]
    Framing,
}
