//! Cuts a connection's bytes into frames. Memory follows what has arrived, not what a frame claims.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};

use super::end::End;
use super::link::{Link, Phase, Use};
use crate::env::wait::race;
use crate::env::{Clock, Stream};

/// Frames up to this size are read together and share a buffer. A larger one gets its own.
pub(super) const SMALL_BYTES: usize = 64 << 10;
const PREFIX_BYTES: usize = 4;
/// A large frame's buffer starts at no more than this, and grows fourfold. It covers what clients send by
/// default, so that many of them cannot each hold a part and wait for the rest.
const FIRST_STEP_BYTES: usize = (1 << 20) + SMALL_BYTES;
/// A sender that is silent for this long early in a frame gives back the room for the rest.
const PAUSE: Duration = Duration::from_millis(50);

/// A request without its length prefix.
pub(super) struct Frame {
    pub(super) bytes: BytesMut,
    /// Whether keeping a part of it keeps no other frame's memory.
    pub(super) owns_buffer: bool,
}

pub(super) struct Input<'a, E, S> {
    pub(super) env: &'a E,
    pub(super) stream: &'a RefCell<S>,
    pub(super) link: &'a Link,
    pub(super) scratch: &'a RefCell<BytesMut>,
    pub(super) max_bytes: usize,
    pub(super) buffer: BytesMut,
}

impl<E: Clock, S: Stream> Input<'_, E, S> {
    /// Stops counting the last frame's memory, once that frame has been handled.
    pub(super) fn release(&mut self) {
        if self.buffer.len() <= PREFIX_BYTES {
            self.grow(self.buffer.len());
        }
    }

    /// The next frame, if all of it has been read.
    #[inline]
    pub(super) fn buffered(&mut self) -> Option<Frame> {
        let size_bytes = usize::try_from(i32::from_be_bytes(*self.buffer.first_chunk()?)).ok()?;
        if size_bytes > self.max_bytes.min(self.buffer.len() - PREFIX_BYTES) {
            return None;
        }
        self.buffer.advance(PREFIX_BYTES);
        Some(Frame { bytes: self.buffer.split_to(size_bytes), owns_buffer: false })
    }

    pub(super) async fn next(&mut self) -> Result<Frame, End> {
        loop {
            if let Some(frame) = self.buffered() {
                return Ok(frame);
            }
            let mut end = 0;
            if let Some(prefix) = self.buffer.first_chunk() {
                let claimed = i32::from_be_bytes(*prefix);
                let size_bytes = usize::try_from(claimed).ok().filter(|&bytes| bytes <= self.max_bytes);
                let size_bytes = size_bytes.ok_or(End::Size { claimed, max_bytes: self.max_bytes })?;
                end = PREFIX_BYTES + size_bytes;
                if size_bytes > SMALL_BYTES {
                    return self.read_large(end).await;
                }
            }
            self.read_small(end + PREFIX_BYTES - self.buffer.len()).await?;
        }
    }

    /// Reads at least one byte, and no more than `missing_bytes` if memory is scarce. Otherwise many
    /// connections could each hold the start of a large frame, and none have room to finish it.
    async fn read_small(&mut self, missing_bytes: usize) -> Result<(), End> {
        self.grow(self.buffer.len());
        loop {
            self.link.room(SMALL_BYTES).await.ok_or(End::Closed)?;
            let mut waited = false;
            let read = poll_fn(|cx| {
                // The room may have gone to others meanwhile.
                if std::mem::replace(&mut waited, true) {
                    return Poll::Ready(None);
                }
                self.poll_append(cx, missing_bytes).map(Some)
            });
            match read.await {
                Some(Ok(1..)) => return Ok(()),
                Some(Err(error)) => return Err(error.into()),
                None if self.link.phase() == Phase::Open => {}
                _ => return Err(End::Closed),
            }
        }
    }

    fn poll_append(&mut self, cx: &mut Context<'_>, missing_bytes: usize) -> Poll<io::Result<usize>> {
        let (mut shared, mut own) = (self.scratch.borrow_mut(), None);
        let scratch = if self.link.is_memory_scarce() {
            own.insert(BytesMut::with_capacity(missing_bytes))
        } else {
            &mut *shared
        };
        scratch.clear();
        let len_bytes = ready!(self.stream.borrow_mut().poll_read(cx, scratch))?;
        self.grow(self.buffer.len() + len_bytes);
        self.buffer.extend_from_slice(scratch);
        Poll::Ready(Ok(len_bytes))
    }

    async fn read_large(&mut self, end: usize) -> Result<Frame, End> {
        // With room for the next prefix, a run of large frames never passes through the scratch buffer.
        let (full_bytes, mut capacity_bytes) = (end + PREFIX_BYTES, 0);
        while self.buffer.len() < end {
            if self.buffer.len() >= capacity_bytes {
                capacity_bytes = (self.buffer.len() * 4).max(FIRST_STEP_BYTES).min(full_bytes);
                let more_bytes = (capacity_bytes - self.buffer.len()).max(SMALL_BYTES + 1);
                self.link.room(more_bytes).await.ok_or(End::Closed)?;
                self.grow(capacity_bytes);
            }
            let may_shrink = self.buffer.len() < FIRST_STEP_BYTES.min(capacity_bytes - 1);
            let pause = if may_shrink { PAUSE } else { Duration::from_secs(3600) };
            let read = poll_fn(|cx| self.stream.borrow_mut().poll_read(cx, &mut self.buffer).map(Some));
            let paused = async {
                self.env.sleep(pause).await;
                None
            };
            match self.link.while_open(race(read, paused)).await {
                Some(Some(Ok(1..))) => {}
                Some(Some(Err(error))) => return Err(error.into()),
                Some(None) => {
                    capacity_bytes = self.buffer.len() + 1;
                    self.grow(capacity_bytes);
                }
                _ => return Err(End::Closed),
            }
        }
        let rest = BytesMut::from(&self.buffer[end..]);
        let mut bytes = std::mem::replace(&mut self.buffer, rest);
        bytes.truncate(end);
        bytes.advance(PREFIX_BYTES);
        Ok(Frame { bytes, owns_buffer: true })
    }

    fn grow(&mut self, capacity_bytes: usize) {
        let mut larger = BytesMut::with_capacity(capacity_bytes);
        larger.extend_from_slice(&self.buffer);
        self.buffer = larger;
        self.link.hold(Use::Input, capacity_bytes);
    }
}
