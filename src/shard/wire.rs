//! A connection between two shards, on which either side sends whenever it likes.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::IoSlice;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use borsh::BorshSerialize;
use bytes::{Bytes, BytesMut};

use super::Shard;
use super::input::{Frame, Input};
use super::link::{Link, Phase};
use crate::env::wait::Signal;
use crate::env::{Env, Stream};
use crate::protocol::{Output, peer};

const SLICES_PER_WRITE: usize = 128;
/// With this much left to send, a connection has no room for more.
const MAX_UNSENT_BYTES: usize = 1 << 20;

pub(super) struct Wire<S> {
    pub(super) link: Rc<Link>,
    stream: RefCell<S>,
    output: RefCell<Output>,
    sent: Signal,
}

impl<S: Stream> Wire<S> {
    pub(super) fn new(link: Rc<Link>, stream: S) -> Self {
        Self { link, stream: RefCell::new(stream), output: RefCell::default(), sent: Signal::default() }
    }

    /// `buffer` is what has been read already.
    pub(super) fn input<'a, E: Env>(
        &'a self,
        shard: &'a Shard<E>,
        max_bytes: usize,
        buffer: BytesMut,
    ) -> Input<'a, E, S> {
        let (env, scratch) = (&shard.env, &shard.scratch);
        Input { env, stream: &self.stream, link: &self.link, scratch, max_bytes, buffer }
    }

    /// `None` once the connection has ended.
    pub(super) async fn receive<E: Env>(&self, input: &mut Input<'_, E, S>) -> Option<Frame> {
        input.release();
        input.env.yield_if_needed().await;
        let frame = input.next().await.ok().filter(|_| self.is_open())?;
        self.link.note_progress();
        Some(frame)
    }

    pub(super) fn is_open(&self) -> bool {
        self.link.phase() == Phase::Open
    }

    pub(super) fn close(&self) {
        self.link.advance(Phase::Closed);
    }

    pub(super) fn output(&self) -> std::cell::RefMut<'_, Output> {
        self.output.borrow_mut()
    }

    pub(super) fn send(&self, message: &impl BorshSerialize) {
        self.send_with(message, Vec::new());
    }

    pub(super) fn send_with(&self, message: &impl BorshSerialize, batches: Vec<Bytes>) {
        peer::encode(&mut self.output(), message, batches);
    }

    /// Waits until little enough is left to send. False once the connection has ended.
    pub(super) async fn has_room(&self) -> bool {
        self.until(&self.sent, || (self.output.borrow().len() < MAX_UNSENT_BYTES).then_some(()))
            .await
            .is_some()
    }

    /// As `Signal::wait_for`, but gives `None` once the connection has ended.
    pub(super) async fn until<T>(&self, signal: &Signal, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
        signal.wait_for(|| if self.is_open() { ready().map(Some) } else { Some(None) }).await
    }

    /// Runs `work` to its end, and writes what it sends. All that it waits for is looked at again when the
    /// connection ends.
    pub(super) async fn drive<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|cx| {
            self.link.watch_phase(cx.waker());
            let outcome = work.as_mut().poll(cx);
            self.write(cx);
            outcome
        })
        .await
    }

    fn write(&self, cx: &mut Context<'_>) {
        let output = &mut *self.output();
        let was_full = output.len() >= MAX_UNSENT_BYTES;
        while !output.is_empty() && self.is_open() {
            let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
            let count = output.io_slices(&mut slices);
            match self.stream.borrow_mut().poll_write(cx, &slices[..count]) {
                Poll::Ready(Ok(sent_bytes @ 1..)) => output.advance(sent_bytes),
                Poll::Ready(_) => self.close(),
                Poll::Pending => break,
            }
        }
        if self.is_open() && matches!(self.stream.borrow_mut().poll_flush(cx), Poll::Ready(Err(_))) {
            self.close();
        }
        if was_full && output.len() < MAX_UNSENT_BYTES {
            self.sent.notify();
        }
    }
}

impl<S> Drop for Wire<S> {
    fn drop(&mut self) {
        self.link.remove();
    }
}
