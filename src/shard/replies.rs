//! The replies that a connection owes, in the order of its requests.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use kafka_protocol::messages::ApiKey;

use super::Shard;
use super::api::{offset_commit, produce};
use super::link::{Link, Phase, Use};
use crate::env::{Env, Stream};
use crate::protocol::Output;

const SLICES_PER_WRITE: usize = 128;

/// A reply that waits for the disk or for followers.
pub(super) enum Waiting {
    Produce(produce::Reply),
    Commit(offset_commit::Reply),
}

#[derive(Default)]
pub(super) struct Replies {
    /// Replies that wait, oldest first, each with when its request arrived. They follow `output`.
    waiting: VecDeque<(Waiting, Duration)>,
    waiting_bytes: usize,
    pub(super) output: Output,
}

impl Waiting {
    fn cost_bytes(&self) -> usize {
        match self {
            Self::Produce(reply) => reply.cost_bytes(),
            Self::Commit(reply) => reply.cost_bytes(),
        }
    }

    /// Appends the reply to `output` once it may be sent, and gives its API and its first error.
    fn poll_release<E: Env>(
        &mut self,
        shard: &Shard<E>,
        link: &Link,
        cx: &mut Context<'_>,
        output: &mut Output,
    ) -> Poll<(ApiKey, Option<i16>)> {
        Poll::Ready(match self {
            Self::Produce(reply) => {
                ready!(reply.poll_ready(shard, link, cx));
                reply.encode(output.buffer());
                (ApiKey::Produce, reply.first_error())
            }
            Self::Commit(reply) => {
                ready!(reply.poll_ready(cx));
                reply.encode(output.buffer());
                (ApiKey::OffsetCommit, reply.first_error())
            }
        })
    }
}

impl Replies {
    pub(super) fn push(&mut self, reply: Waiting, arrived: Duration) {
        self.waiting_bytes += reply.cost_bytes();
        self.waiting.push_back((reply, arrived));
    }

    pub(super) fn waiting_count(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn backlog_bytes(&self) -> usize {
        self.waiting_bytes + self.output.len()
    }

    /// Sends the replies that are due. Ready when none is left.
    pub(super) fn poll_send<E: Env>(
        &mut self,
        shard: &Shard<E>,
        link: &Link,
        stream: &mut impl Stream,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        self.release(shard, link, cx);
        while !self.output.is_empty() && link.phase() != Phase::Closed {
            let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
            let count = self.output.io_slices(&mut slices);
            match stream.poll_write(cx, &slices[..count]) {
                Poll::Ready(Ok(sent_bytes @ 1..)) => self.output.advance(sent_bytes),
                Poll::Ready(_) => link.advance(Phase::Closed),
                Poll::Pending => break,
            }
            if self.output.is_empty() {
                link.note_progress();
            }
        }
        let flushed = stream.poll_flush(cx);
        if let Poll::Ready(Err(_)) = flushed
            && link.phase() != Phase::Closed
        {
            link.advance(Phase::Closed);
        }
        let is_flushed = flushed.is_ready() || link.phase() == Phase::Closed;
        if link.phase() == Phase::Closed {
            *self = Self::default();
        }
        link.hold(Use::Output, self.backlog_bytes() + stream.held_bytes());
        link.awaits_commit.set(!self.waiting.is_empty() && self.output.is_empty() && is_flushed);
        if self.backlog_bytes() == 0 && is_flushed { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Moves the replies that are due to the output.
    fn release<E: Env>(&mut self, shard: &Shard<E>, link: &Link, cx: &mut Context<'_>) {
        // One look at the clock serves all that a commit releases.
        let mut now = None;
        while let Some((reply, arrived)) = self.waiting.front_mut() {
            let Poll::Ready((api, error)) = reply.poll_release(shard, link, cx, &mut self.output) else {
                return;
            };
            shard.tally.note_request(api as i16, *now.get_or_insert_with(|| shard.env.now()) - *arrived);
            shard.tally.note_error(api as i16, error);
            self.waiting_bytes -= reply.cost_bytes();
            self.waiting.pop_front();
        }
        self.waiting.shrink_to(8);
    }
}
