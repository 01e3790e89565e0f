//! One client connection: handles its requests in order, and sends the replies in the same order.
//!
//! A Produce or an OffsetCommit is appended at once and answered when it is committed, so many can be under
//! way. Any other request waits for those, and holds up the ones behind it, as in Kafka.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use bytes::BytesMut;
use kafka_protocol::messages::ApiKey;

use super::api::{self, offset_commit, produce};
use super::end::End;
use super::input::{Frame, Input, SMALL_BYTES};
use super::link::{Link, Phase, Use};
use super::login::Login;
use super::replication::feed;
use super::replies::{Replies, Waiting};
use super::{Shard, courier, delegation};
use crate::env::wait::Signal;
use crate::env::{Env, Stream};
use crate::guard::INNER_LISTENER;
use crate::protocol::{self, Malformed, Request, explain, replication};

/// No request is taken while this much in replies waits to be sent or for its records.
const MAX_BACKLOG_BYTES: usize = 256 << 10;

struct Connection<'a, E: Env, S> {
    shard: &'a Shard<E>,
    link: &'a Link,
    stream: RefCell<S>,
    replies: RefCell<Replies>,
    sent: Signal,
    /// Whether a node has opened it for a caller that has logged in there.
    is_delegated: bool,
}

pub(super) async fn serve<E: Env>(shard: &Shard<E>, link: &Link, socket: impl Stream) {
    let Some(stream) = shard.secure(link, socket).await else { return link.remove() };
    let connection = Connection::new(shard, link, stream);
    let end = connection.run().await;
    link.remove();
    let End::Shard(hello, rest) = end else { return };
    let stream = connection.stream.into_inner();
    if replication::PROTOCOL.is_opened_by(&hello) {
        Box::pin(feed::serve(shard, link, stream, &hello, rest)).await;
    } else if protocol::courier::PROTOCOL.is_opened_by(&hello) {
        Box::pin(courier::serve(shard, link, stream, &hello, rest)).await;
    } else {
        Box::pin(serve_delegated(shard, link, stream, &hello)).await;
    }
}

/// The node waits for the verdict, so nothing has been read after the greeting.
async fn serve_delegated<E: Env>(shard: &Shard<E>, node: &Link, stream: impl Stream, greeting: &[u8]) {
    let (link, verdict) = delegation::admit(shard, node, greeting);
    let connection = Connection { is_delegated: true, ..Connection::new(shard, &link, stream) };
    protocol::delegation::encode_verdict(&mut connection.replies.borrow_mut().output, &verdict);
    connection.run().await;
    link.remove();
}

fn is_greeting(frame: &Frame) -> bool {
    let protocols = [replication::PROTOCOL, protocol::courier::PROTOCOL, protocol::delegation::PROTOCOL];
    protocols.iter().any(|protocol| protocol.is_opened_by(&frame.bytes))
}

impl<'a, E: Env, S: Stream> Connection<'a, E, S> {
    fn new(shard: &'a Shard<E>, link: &'a Link, stream: S) -> Self {
        let (replies, sent) = Default::default();
        Self { shard, link, stream: RefCell::new(stream), replies, sent, is_delegated: false }
    }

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
                    self.shard.warn_of(self.link, format_args!("{end}"));
                }
                if matches!(end, End::Malformed(_) | End::Size { .. } | End::SizeBeforeLogin { .. }) {
                    self.shard.tally.malformed_requests.update(|count| count + 1);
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
        let mut login = Login::new(self.shard, self.link).filter(|_| !self.is_delegated).map(Box::new);
        if self.link.is_stranger()
            && let Err(end) = Box::pin(self.meet(&mut input, login.as_deref_mut())).await
        {
            return end;
        }
        while self.link.phase() == Phase::Open {
            let handled = async {
                if self.link.meter.is_muted() {
                    Box::pin(self.link.while_open(self.shard.sit_out(self.link))).await.ok_or(End::Closed)?;
                }
                self.until(|replies| replies.backlog_bytes() < MAX_BACKLOG_BYTES).await?;
                // Most small requests arrive with the one before, and need not pass through a future.
                let frame = match input.buffered() {
                    Some(frame) => frame,
                    None => input.next().await?,
                };
                if let Some(login) = login.as_deref_mut()
                    && login.wants(self.shard, &frame.bytes)
                {
                    return Box::pin(self.log_in(login, frame)).await;
                }
                if is_greeting(&frame) {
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

    /// Takes small frames until the peer has logged in. Without a login this is an inner port, which takes a
    /// greeting and nothing else.
    async fn meet(&self, input: &mut Input<'_, E, S>, login: Option<&mut Login>) -> Result<(), End> {
        let Some(login) = login else {
            input.max_bytes = SMALL_BYTES;
            return Err(match input.next().await? {
                frame if *self.link.listener == *INNER_LISTENER && is_greeting(&frame) => {
                    End::Shard(frame.bytes, input.buffer.split())
                }
                _ => End::Intruder,
            });
        };
        let max_bytes = input.max_bytes;
        input.max_bytes = max_bytes.min(self.shard.config.security.sasl_max_receive_bytes);
        while !login.is_authenticated() {
            if self.link.phase() != Phase::Open {
                return Err(End::Closed);
            }
            self.until(|replies| replies.output.is_empty()).await?;
            let frame = input.next().await.map_err(|end| match end {
                End::Size { claimed, max_bytes } => End::SizeBeforeLogin { claimed, max_bytes },
                end => end,
            })?;
            self.log_in(login, frame).await?;
            input.release();
            self.shard.env.yield_if_needed().await;
        }
        input.max_bytes = max_bytes;
        self.link.set_known();
        self.link.note_progress();
        Ok(())
    }

    async fn log_in(&self, login: &mut Login, frame: Frame) -> Result<(), End> {
        self.until(|replies| replies.waiting_count() == 0).await?;
        let step = self.link.for_handler(login.handle(self.shard, self.link, &frame.bytes)).await;
        self.replies.borrow_mut().output.push(step.reply.freeze());
        step.failure.map_or(Ok(()), |cause| Err(End::Login(cause)))
    }

    async fn handle(&self, frame: Frame) -> Result<(), End> {
        if self.link.is_spare() {
            return Err(End::Closed);
        }
        self.shard.requests.update(|count| count + 1);
        self.shard.request_bytes.update(|bytes| bytes + frame.bytes.len() as u64);
        let arrived = self.shard.env.now();
        if frame.bytes.starts_with(&(ApiKey::Produce as i16).to_be_bytes()) {
            if let Some(reply) = produce::handle(self.shard, self.link, frame, arrived).await? {
                self.replies.borrow_mut().push(Waiting::Produce(reply), arrived);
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
            let reply = Box::pin(offset_commit::handle(self.shard, self.link, request)).await?;
            self.replies.borrow_mut().push(Waiting::Commit(reply), arrived);
            return Ok(());
        }
        self.until(|replies| replies.waiting_count() == 0).await?;
        self.link.room(0).await.ok_or(End::Closed)?;
        let reply = match request {
            Some(request) => self.link.for_handler(api::handle(self.shard, self.link, request)).await?,
            None if is_layout => Box::pin(api::layout::handle(self.shard, self.link, &frame.bytes)).await?,
            None => Box::pin(api::explain::handle(self.shard, self.link, &frame.bytes)).await?,
        };
        let key = i16::from_be_bytes([frame.bytes[0], frame.bytes[1]]);
        self.shard.tally.note_request(key, self.shard.env.now() - arrived);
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

    /// Ready when no reply is left.
    fn poll_send(&self, cx: &mut Context<'_>) -> Poll<()> {
        let replies = &mut *self.replies.borrow_mut();
        let before = (replies.waiting_count(), replies.backlog_bytes());
        let polled = replies.poll_send(self.shard, self.link, &mut *self.stream.borrow_mut(), cx);
        if before != (replies.waiting_count(), replies.backlog_bytes()) {
            self.sent.notify();
        }
        polled
    }
}
