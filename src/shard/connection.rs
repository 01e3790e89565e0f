//! One client connection: handles its requests in order, and sends the replies in the same order.
//!
//! A Produce or an OffsetCommit is appended at once and answered when it is committed, so many can be under
//! way. Any other request waits for those, and holds up the ones behind it, as in Kafka.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::IoSlice;
use std::pin::pin;
use std::task::{Context, Poll};

use bytes::BytesMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use super::api::{self, offset_commit, produce};
use super::input::{Frame, Input};
use super::link::{Link, Phase, Use};
use super::replication::feed;
use super::{Shard, courier};
use crate::env::wait::Signal;
use crate::env::{Env, Stream};
use crate::protocol::{self, Malformed, Output, Request, explain, replication};

/// No request is taken while this much in replies waits to be sent or for its records.
const MAX_BACKLOG_BYTES: usize = 256 << 10;
const SLICES_PER_WRITE: usize = 128;

/// Why a connection takes no more requests.
#[derive(Debug, thiserror::Error)]
pub(super) enum End {
    #[error("it was closed")]
    Closed,
    #[error(
        "a request claims {claimed} bytes, and the limit is {max_bytes} (socket.request.max.bytes, or an eighth \
         of a shard's memory). A client that is set up for TLS also looks like this"
    )]
    Size { claimed: i32, max_bytes: usize },
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("a Produce with acks=0 failed with {0:?}, and there is no reply to say so in")]
    Unacknowledged(ResponseError),
    /// With its greeting, and what has been read after that.
    #[error("it is another shard's")]
    Shard(BytesMut, BytesMut),
}

/// A reply that waits for the disk or for followers.
enum Waiting {
    Produce(produce::Reply),
    Commit(offset_commit::Reply),
}

#[derive(Default)]
struct Replies {
    /// Replies that wait, oldest first. They follow `output`.
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
    output: Output,
}

struct Connection<'a, E: Env, S> {
    shard: &'a Shard<E>,
    link: &'a Link,
    stream: RefCell<S>,
    replies: RefCell<Replies>,
    sent: Signal,
}

pub(super) async fn serve<E: Env>(shard: &Shard<E>, link: &Link, stream: impl Stream) {
    let connection = Connection {
        shard,
        link,
        stream: RefCell::new(stream),
        replies: RefCell::default(),
        sent: Signal::default(),
    };
    let end = connection.run().await;
    link.remove();
    let End::Shard(hello, rest) = end else { return };
    let stream = connection.stream.into_inner();
    if replication::PROTOCOL.is_opened_by(&hello) {
        Box::pin(feed::serve(shard, link, stream, &hello, rest)).await;
    } else {
        Box::pin(courier::serve(shard, link, stream, &hello, rest)).await;
    }
}

impl<E: Env, S: Stream> Connection<'_, E, S> {
    async fn run(&self) -> End {
        let mut requests = pin!(self.take_requests());
        let mut ended = None;
        // The requests' future is never dropped early, since it may be in the middle of disk operations.
        poll_fn(|cx| {
            self.link.watch_phase(cx.waker());
            if ended.is_none()
                && let Poll::Ready(end) = requests.as_mut().poll(cx)
            {
                if !matches!(end, End::Closed | End::Shard(..)) {
                    tracing::warn!("closing {}: {end}", self.link.peer);
                }
                ended = Some(end);
            }
            let is_sent = self.poll_send(cx).is_ready();
            ended.take_if(|_| is_sent).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    async fn take_requests(&self) -> End {
        let mut input = Input {
            env: &self.shard.env,
            stream: &self.stream,
            link: self.link,
            scratch: &self.shard.scratch,
            max_bytes: self.shard.budget.max_request_bytes,
            buffer: BytesMut::new(),
        };
        while self.link.phase() == Phase::Open {
            let handled = async {
                self.until(|replies| replies.backlog_bytes() < MAX_BACKLOG_BYTES).await?;
                let frame = input.next().await?;
                if replication::PROTOCOL.is_opened_by(&frame.bytes)
                    || protocol::courier::PROTOCOL.is_opened_by(&frame.bytes)
                {
                    return Err(End::Shard(frame.bytes, input.buffer.split()));
                }
                self.handle(frame).await
            };
            if let Err(end) = handled.await {
                return end;
            }
            input.release();
            self.link.note_progress();
            self.shard.env.yield_if_needed().await;
        }
        End::Closed
    }

    async fn handle(&self, frame: Frame) -> Result<(), End> {
        if self.link.is_spare.get() {
            return Err(End::Closed);
        }
        self.shard.requests.update(|count| count + 1);
        self.shard.request_bytes.update(|bytes| bytes + frame.bytes.len() as u64);
        if frame.bytes.starts_with(&(ApiKey::Produce as i16).to_be_bytes()) {
            if let Some(reply) = produce::handle(self.shard, self.link, frame).await? {
                self.replies.borrow_mut().push(Waiting::Produce(reply));
            }
            return Ok(());
        }
        // The crate's `ApiKey` has no place for corelog's own requests.
        let parsed = Request::parse(&frame.bytes);
        let is_layout = matches!(parsed, Err(Malformed::Api(key)) if api::layout::serves(key));
        let request = match parsed {
            Err(Malformed::Api(key)) if is_layout || key == explain::API_KEY => None,
            request => Some(request?),
        };
        if let Some(request) = request.filter(|request| request.api == ApiKey::OffsetCommit) {
            let reply = Box::pin(offset_commit::handle(self.shard, request)).await?;
            self.replies.borrow_mut().push(Waiting::Commit(reply));
            return Ok(());
        }
        self.until(|replies| replies.waiting.is_empty()).await?;
        self.link.room(0).await.ok_or(End::Closed)?;
        let reply = match request {
            Some(request) => self.link.for_handler(api::handle(self.shard, self.link, request)).await?,
            None if is_layout => Box::pin(api::layout::handle(self.shard, &frame.bytes)).await?,
            None => Box::pin(api::explain::handle(self.shard, &frame.bytes)).await?,
        };
        let mut replies = self.replies.borrow_mut();
        replies.output.append(reply);
        self.link.hold(Use::Output, replies.backlog_bytes());
        self.link.hold(Use::Work, 0);
        Ok(())
    }

    async fn until(&self, ready: impl Fn(&Replies) -> bool) -> Result<(), End> {
        if ready(&self.replies.borrow()) {
            return Ok(());
        }
        self.link.while_open(self.sent.wait_until(|| ready(&self.replies.borrow()))).await.ok_or(End::Closed)
    }

    /// Sends the replies that are due. Ready when none is left.
    fn poll_send(&self, cx: &mut Context<'_>) -> Poll<()> {
        let replies = &mut *self.replies.borrow_mut();
        let before = (replies.waiting.len(), replies.backlog_bytes());
        replies.release(self.shard, self.link, cx);
        while !replies.output.is_empty() && self.link.phase() != Phase::Closed {
            match self.poll_write(cx, &replies.output) {
                Poll::Ready(Ok(sent_bytes @ 1..)) => replies.output.advance(sent_bytes),
                Poll::Ready(_) => self.link.advance(Phase::Closed),
                Poll::Pending => break,
            }
            if replies.output.is_empty() {
                self.link.note_progress();
            }
        }
        if self.link.phase() == Phase::Closed {
            *replies = Replies::default();
        }
        self.link.hold(Use::Output, replies.backlog_bytes());
        self.link.awaits_commit.set(!replies.waiting.is_empty() && replies.output.is_empty());
        if before != (replies.waiting.len(), replies.backlog_bytes()) {
            self.sent.notify();
        }
        if replies.backlog_bytes() == 0 { Poll::Ready(()) } else { Poll::Pending }
    }

    fn poll_write(&self, cx: &mut Context<'_>, output: &Output) -> Poll<std::io::Result<usize>> {
        let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
        let count = output.io_slices(&mut slices);
        self.stream.borrow_mut().poll_write(cx, &slices[..count])
    }
}

impl Waiting {
    fn cost_bytes(&self) -> usize {
        match self {
            Self::Produce(reply) => reply.cost_bytes(),
            Self::Commit(reply) => reply.cost_bytes(),
        }
    }

    /// Appends the reply to `output` once it may be sent.
    fn poll_release<E: Env>(
        &mut self,
        shard: &Shard<E>,
        link: &Link,
        cx: &mut Context<'_>,
        output: &mut Output,
    ) -> Poll<()> {
        match self {
            Self::Produce(reply) => reply.poll_ready(shard, link, cx).map(|()| reply.encode(output.buffer())),
            Self::Commit(reply) => reply.poll_ready(cx).map(|()| reply.encode(output.buffer())),
        }
    }
}

impl Replies {
    fn push(&mut self, reply: Waiting) {
        self.waiting_bytes += reply.cost_bytes();
        self.waiting.push_back(reply);
    }

    fn backlog_bytes(&self) -> usize {
        self.waiting_bytes + self.output.len()
    }

    /// Moves the replies that are due to the output.
    fn release<E: Env>(&mut self, shard: &Shard<E>, link: &Link, cx: &mut Context<'_>) {
        while let Some(reply) = self.waiting.front_mut() {
            if reply.poll_release(shard, link, cx, &mut self.output).is_pending() {
                return;
            }
            self.waiting_bytes -= reply.cost_bytes();
            self.waiting.pop_front();
        }
        self.waiting.shrink_to(8);
    }
}
