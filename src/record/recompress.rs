//! Turns an admitted batch into the same batch in another codec, a small step at a time.

use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError::MessageTooLarge;

use super::codec::{Codec, output_limit_bytes};
use super::compress::Compressor;
use super::records::{Payload, Source};
use super::{Damage, HEADER_BYTES, Header, Rejection};

/// The records' bytes that one step takes on.
const STEP_BYTES: usize = 32 << 10;

/// The records are never all in memory, and the work ends as soon as the result is too large.
pub(crate) struct Recompression<'a> {
    header: &'a Header,
    source: Payload<'a>,
    records: Compressor,
    max_bytes: usize,
}

impl<'a> Recompression<'a> {
    /// `level` is for gzip and zstd.
    pub(crate) fn new(
        batch: &'a [u8],
        codec: Option<Codec>,
        level: i32,
        max_bytes: usize,
    ) -> Result<Self, Rejection> {
        let header = Header::parse(batch).ok_or(Damage::Incomplete)?;
        let source = Payload::open(header, batch)?;
        Ok(Self { header, source, records: Compressor::new(codec, Some(level)), max_bytes })
    }

    /// False when no work is left.
    pub(crate) fn step(&mut self) -> Result<bool, Rejection> {
        if self.source.is_exhausted()? {
            return Ok(false);
        }
        self.records.write(self.source.take(STEP_BYTES)?);
        check_size(self.records.written_bytes(), self.max_bytes)?;
        Ok(true)
    }

    pub(crate) fn finish(self) -> Result<BytesMut, Rejection> {
        let mut batch = self.records.finish(self.header);
        check_size(batch.len(), self.max_bytes)?;
        // Whatever reads the batch later holds it to the limit for its new size.
        let limit_bytes = output_limit_bytes(batch.len() - HEADER_BYTES);
        if self.source.position() > limit_bytes {
            return Err(Damage::Expansion { limit_bytes }.into());
        }
        // The cache counts a batch by its length.
        batch.shrink_to_fit();
        Ok(Bytes::from(batch).into())
    }
}

fn check_size(size_bytes: usize, max_bytes: usize) -> Result<(), Rejection> {
    if size_bytes <= max_bytes {
        return Ok(());
    }
    let message = format!(
        "in the topic's compression.type the batch has more than the {max_bytes} bytes allowed: send smaller \
         batches, or raise max.message.bytes"
    );
    Err(Rejection { error: MessageTooLarge, message })
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::record::testing::batch;

    pub(in crate::record) fn recompress(
        batch: &[u8],
        codec: Option<Codec>,
        level: Option<i32>,
    ) -> Result<BytesMut, Rejection> {
        let mut work = Recompression::new(batch, codec, level.unwrap_or(1), usize::MAX)?;
        while work.step()? {}
        work.finish()
    }

    #[test]
    fn the_work_ends_as_soon_as_the_result_passes_its_limit() {
        let small = recompress(&batch(&[(0, &vec![0; 8 << 20])], None), Some(Codec::Zstd), None).unwrap();
        let mut work = Recompression::new(&small, None, 0, 100_000).unwrap();
        let refusal = (0..4).find_map(|_| work.step().err()).unwrap();
        assert_eq!(refusal.error, MessageTooLarge);
    }

    #[test]
    fn a_result_that_readers_would_refuse_for_its_expansion_is_refused() {
        let large = batch(&[(0, &vec![0; 65 << 20])], None);
        assert_eq!(recompress(&large, Some(Codec::Zstd), None).unwrap_err().error, MessageTooLarge);
    }
}
