//! The bytes that wait to be sent on a connection. Small pieces are gathered in a buffer, large ones are
//! kept by reference, and a queue that has been sent whole holds no memory.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};

use super::writer::{PREFIX_BYTES, prefix};

#[derive(Debug, Default)]
pub(crate) struct Output {
    /// None of these is empty.
    pieces: VecDeque<Bytes>,
    pieces_bytes: usize,
    /// Follows the pieces.
    tail: BytesMut,
}

impl Output {
    /// Below this a copy is cheaper than one more slice in a vectored write.
    pub(crate) const COPY_BELOW_BYTES: usize = 4096;

    /// The end of the queue, to append to.
    #[inline]
    pub(crate) fn buffer(&mut self) -> &mut BytesMut {
        &mut self.tail
    }

    pub(crate) fn push(&mut self, bytes: Bytes) {
        if bytes.len() < Self::COPY_BELOW_BYTES {
            self.tail.extend_from_slice(&bytes);
            return;
        }
        self.pieces_bytes += self.tail.len() + bytes.len();
        if !self.tail.is_empty() {
            self.pieces.push_back(self.tail.split().freeze());
        }
        self.pieces.push_back(bytes);
    }

    pub(crate) fn append(&mut self, other: Output) {
        if other.is_empty() {
            return;
        }
        if self.is_empty() {
            *self = other;
            return;
        }
        other.pieces.into_iter().for_each(|piece| self.push(piece));
        self.push(other.tail.freeze());
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.pieces_bytes + self.tail.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Fills `slices` from the front of the queue, and says how many it filled. None of those is empty.
    pub(crate) fn io_slices<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let tail = Some(&self.tail[..]).filter(|tail| !tail.is_empty());
        let pieces = self.pieces.iter().map(|piece| &piece[..]).chain(tail);
        let mut filled = 0;
        for (slice, piece) in slices.iter_mut().zip(pieces) {
            *slice = IoSlice::new(piece);
            filled += 1;
        }
        filled
    }

    /// Drops the first `sent_bytes`.
    pub(crate) fn advance(&mut self, mut sent_bytes: usize) {
        if sent_bytes == self.len() {
            *self = Self::default();
            return;
        }
        while let Some(piece) = self.pieces.front_mut() {
            let step = sent_bytes.min(piece.len());
            piece.advance(step);
            self.pieces_bytes -= step;
            sent_bytes -= step;
            if !piece.is_empty() {
                return;
            }
            self.pieces.pop_front();
        }
        self.tail.advance(sent_bytes);
    }

    /// Fills in the length of the one frame that the queue holds.
    pub(super) fn finish_frame(&mut self) {
        let prefix = prefix(self.len());
        match self.pieces.front_mut() {
            None => self.tail[..PREFIX_BYTES].copy_from_slice(&prefix),
            Some(frozen) => {
                frozen.advance(PREFIX_BYTES);
                self.pieces.push_front(Bytes::copy_from_slice(&prefix));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    fn front(output: &Output, slots: usize) -> Vec<u8> {
        let mut slices = vec![IoSlice::new(&[]); slots];
        let filled = output.io_slices(&mut slices);
        assert!(slices[..filled].iter().all(|slice| !slice.is_empty()));
        slices[..filled].iter().flat_map(|slice| slice.iter().copied()).collect()
    }

    proptest! {
        #[test]
        fn bytes_leave_in_order_and_take_their_memory_along(
            steps in vec((0..4, prop_oneof![0..9usize, 4000..4200usize], any::<Index>()), 0..30),
        ) {
            let (mut output, mut expected) = (Output::default(), Vec::new());
            let mut random = fastrand::Rng::with_seed(0);
            for (step, size, cut) in steps {
                let bytes: Bytes = (0..size).map(|_| random.u8(..)).collect();
                expected.extend_from_slice(&bytes);
                match step {
                    0 => output.buffer().extend_from_slice(&bytes),
                    1 => output.push(bytes),
                    2 => {
                        let mut other = Output::default();
                        other.push(bytes.slice(..size - size / 100));
                        other.push(bytes.slice(size - size / 100..));
                        output.append(other);
                    }
                    _ => {
                        output.push(bytes);
                        let sent = cut.index(expected.len() + 1);
                        output.advance(sent);
                        expected.drain(..sent);
                    }
                }
                prop_assert_eq!(output.len(), expected.len());
                prop_assert!(front(&output, 100) == expected && expected.starts_with(&front(&output, 2)));
            }
            output.advance(expected.len());
            prop_assert!(output.is_empty());
            prop_assert_eq!((output.pieces.capacity(), output.tail.capacity()), (0, 0));
        }
    }
}
