//! Produce: checks each batch and appends it. The reply then waits until all of them are durable here
//! (`acks=1`), or committed (`acks=all`).

mod transactional;

use std::ops::{Range, RangeInclusive};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use smallvec::SmallVec;

use crate::auth::quota::Kind;
use crate::config::TopicConfig;
use crate::env::Env;
use crate::log::{Batch, Refusal};
use crate::protocol::produce::{self, Outcome};
use crate::protocol::{Request, TopicRef};
use crate::record::{self, Codec, Header, Recompression, Rejection, Rules};
use crate::shard::Shard;
use crate::shard::end::End;
use crate::shard::input::Frame;
use crate::shard::link::{Link, Phase};
use crate::shard::replica::Wait;
use crate::shard::routes::{Led, refusal_code};
use crate::types::Offset;
use transactional::Admissions;

const FIRST_WITH_ZSTD: i16 = 7;
const ALL: i16 = -1;
const ACKS: RangeInclusive<i16> = ALL..=1;

pub(in crate::shard) struct Reply {
    correlation_id: i32,
    version: i16,
    throttle_ms: i32,
    topics: SmallVec<[(TopicRef, usize); 1]>,
    outcomes: SmallVec<[Outcome; 1]>,
    /// Which outcomes wait for which offsets.
    waits: SmallVec<[(usize, Wait); 1]>,
}

type Failure = (ResponseError, Option<String>);

/// Returns no reply for `acks=0`. The request's timeout runs from `arrived`.
pub(in crate::shard) async fn handle<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    mut frame: Frame,
    arrived: Duration,
) -> Result<Option<Reply>, End> {
    let request = Request::parse(&frame.bytes)?;
    let (correlation_id, version, body_start) =
        (request.correlation_id, request.version, frame.bytes.len() - request.body.len());
    let produce = produce::decode(&request)?;
    let throttle_ms = shard
        .metered(link, Kind::ProducedBytes, request.client_id)
        .map_or(0, |quota| quota.throttle(frame.bytes.len()));
    frame.bytes.advance(body_start);
    let count = produce.partitions.len();
    frame.owns_buffer &= count == 1;
    let (rights, mut allowed, mut admissions) = (shard.rights(link), Ok(()), Admissions::default());
    if produce.transactional_id.is_some() {
        allowed = transactional::authorize(rights, &produce, &frame.bytes);
        if allowed.is_ok() && ACKS.contains(&produce.acks) {
            let obtain = Box::pin(Admissions::obtain(shard, link, &produce, &frame.bytes, version));
            admissions = obtain.await.ok_or(End::Closed)?;
        }
    }

    let (mut outcomes, mut waits) = (SmallVec::with_capacity(count), SmallVec::with_capacity(count));
    let topics = topic_of_each(&produce.topics);
    let timeout = Duration::from_millis(produce.timeout_ms.max(0) as u64);
    let commit_by = (produce.acks == ALL).then(|| arrived + timeout);
    let mut must_reconnect = false;
    // A batch that need not wait passes through no future, which would cost more than appending a small one.
    for (topic, (index, range)) in topics.zip(&produce.partitions) {
        let index = *index;
        let mut led = match allowed.and_then(|()| rights.write(topic)) {
            Ok(()) if ACKS.contains(&produce.acks) => shard.look_up(topic, index),
            Ok(()) => Err(ResponseError::InvalidRequiredAcks),
            Err(error) => Err(error),
        };
        if let Ok(found) = &led
            && !(found.partition.is_open() && found.store.has_room())
        {
            match found.load().await {
                Ok(()) => link.for_disk(found.store.room()).await.ok_or(End::Closed)?,
                Err(error) => led = Err(error),
            }
        }
        let (mut batch, now_ms) = (take_batch(&mut frame, range.clone()), shard.env.wall_ms());
        let idempotent = Header::parse(&batch).filter(|head| head.producer_id().is_some()).cloned();
        let mut admitted = match &led {
            Ok(led) => admit(led, &mut batch, now_ms, version).map(|()| led),
            Err(error) => Err((*error, None)),
        };
        if let Ok(led) = admitted
            && let Some(codec) = led.config.compression.codec
        {
            // Boxed, so that the usual way carries no room for a codec's state.
            let recompressed = Box::pin(recompress(shard, &led.config, codec, &mut batch)).await;
            admitted = recompressed.map(|()| led).map_err(rejected);
        }
        let appended = admitted.and_then(|led| {
            if let Some(head) = idempotent.as_ref().filter(|head| head.is_transactional()) {
                admissions.recheck(outcomes.len(), led, head, version)?;
            }
            let size_bytes = batch.len();
            let append = || append(led, index, batch, now_ms, commit_by.is_some());
            let (outcome, offset) = match &idempotent {
                Some(head) => in_order(link, led, (topic, index), head, now_ms, append),
                None => append(),
            }?;
            shard.tally.produced.update(|sum| sum.plus(size_bytes, (offset.0 - outcome.base_offset) as u64));
            waits.push((outcomes.len(), Wait { term: led.term.clone(), offset, commit_by }));
            outcomes.push(outcome);
            Ok(())
        });
        if let Err(failure @ (error, _)) = appended {
            let is_retriable = error.is_retriable() || error == ResponseError::ConcurrentTransactions;
            let is_gap = error == ResponseError::OutOfOrderSequenceNumber;
            if let Some(head) = idempotent.filter(|head| is_retriable || is_gap && head.is_transactional()) {
                // On a new connection the client resends all in order.
                must_reconnect |= error == ResponseError::KafkaStorageError
                    || !link.refused.note(topic, index, &head, error, now_ms);
            }
            // A gap is fatal to some clients, and a deposed leader sees one where batches went to its successor.
            // Such a leader cannot commit its log, so its client gets an error to retry instead.
            if let (true, Ok(led), Some(_)) = (is_gap, &led, commit_by) {
                let offset = led.partition.appended_offset();
                waits.push((outcomes.len(), Wait { term: led.term.clone(), offset, commit_by }));
            }
            outcomes.push(failed(shard, link, topic, index, failure));
        }
        if count > 1 {
            shard.env.yield_if_needed().await;
        }
    }
    if must_reconnect {
        link.advance(Phase::Draining);
    }
    if produce.acks == 0 {
        let error = first_error(&outcomes);
        shard.tally.note_request(ApiKey::Produce as i16, shard.env.now() - arrived);
        shard.tally.note_error(ApiKey::Produce as i16, error.map(|error| error.code()));
        return error.map_or(Ok(None), |error| Err(End::Unacknowledged(error)));
    }
    Ok(Some(Reply { correlation_id, version, throttle_ms, topics: produce.topics, outcomes, waits }))
}

fn first_error(outcomes: &[Outcome]) -> Option<ResponseError> {
    outcomes.iter().find_map(|outcome| outcome.error)
}

fn topic_of_each(topics: &[(TopicRef, usize)]) -> impl Iterator<Item = &TopicRef> {
    topics.iter().flat_map(|(topic, count)| std::iter::repeat_n(topic, *count))
}

/// The cache keeps the batch, so it gets the frame's memory only if that holds little else.
fn take_batch(frame: &mut Frame, range: Range<usize>) -> Batch<'_> {
    if !frame.owns_buffer || range.len() < frame.bytes.len() / 16 * 15 {
        return Batch::Lent(&mut frame.bytes[range]);
    }
    let mut batch = std::mem::take(&mut frame.bytes);
    batch.truncate(range.end);
    batch.advance(range.start);
    Batch::Given(batch)
}

fn admit<E: Env>(led: &Led<E>, batch: &mut [u8], now_ms: i64, version: i16) -> Result<(), Failure> {
    if led.internal {
        return Err((
            ResponseError::InvalidTopicException,
            Some("only the broker writes to this topic".into()),
        ));
    }
    let config = &led.config;
    let rules = Rules {
        max_bytes: config.max_message_bytes,
        now_ms,
        log_append_time: config.log_append_time,
        before_max_ms: config.timestamp_before_max_ms,
        after_max_ms: config.timestamp_after_max_ms,
        allow_zstd: version >= FIRST_WITH_ZSTD,
        needs_keys: config.compact,
    };
    record::admit(batch, &rules).map_err(rejected)
}

/// Gives the batch the topic's codec, unless it has it. Other tasks run between the steps.
async fn recompress<E: Env>(
    shard: &Shard<E>,
    config: &TopicConfig,
    codec: u8,
    batch: &mut Batch<'_>,
) -> Result<(), Rejection> {
    let codec = Codec::numbered(codec)?;
    if Header::parse(batch).is_some_and(|header| header.codec() == Ok(codec)) {
        return Ok(());
    }
    let _turn = shard.recompressing.enter().await;
    let max_bytes = config.max_message_bytes.min(shard.budget.max_request_bytes);
    let mut work = Recompression::new(batch, codec, config.compression.level(), max_bytes)?;
    while work.step()? {
        shard.env.yield_if_needed().await;
    }
    *batch = work.finish()?.into();
    Ok(())
}

fn append<E: Env>(
    led: &Led<E>,
    index: i32,
    batch: Batch<'_>,
    now_ms: i64,
    must_commit: bool,
) -> Result<(Outcome, Offset), Failure> {
    let config = &led.config;
    if batch.len() as u64 > config.segment_bytes {
        let message = format!(
            "the batch has {} bytes, and the topic's segment.bytes is {}",
            batch.len(),
            config.segment_bytes
        );
        return Err((ResponseError::RecordListTooLarge, Some(message)));
    }
    let unled = |error| {
        let cause = "fewer replicas are in sync than min.insync.replicas: start the brokers that are down";
        (error, (error == ResponseError::NotEnoughReplicas).then(|| cause.to_owned()))
    };
    let appended = led.append(batch, now_ms, must_commit).map_err(unled)?.map_err(refused)?;
    let outcome = Outcome {
        index,
        error: None,
        message: None,
        base_offset: appended.base.0,
        log_append_time_ms: if config.log_append_time { appended.timestamp_ms } else { -1 },
        log_start_offset: led.partition.start_offset().0,
        leader: None,
    };
    Ok((outcome, appended.next))
}

/// Appends an idempotent batch, unless it would overtake one that was refused on this connection.
fn in_order<E: Env, T>(
    link: &Link,
    led: &Led<E>,
    (topic, index): (&TopicRef, i32),
    head: &Header,
    now_ms: i64,
    append: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let Some(earlier) = link.refused.ahead_of(topic, index, head, now_ms) else { return append() };
    let held_back = |error| (error, Some("an earlier batch was refused: send that one again first".into()));
    let Some(known) = head.producer_id().and_then(|id| led.partition.producer(id)) else {
        return Err(held_back(earlier));
    };
    if head.is_transactional() && known.open_from.is_none() && known.next_sequence == head.base_sequence() {
        // It follows a batch of an ended transaction, whose sequence the refused one may have used again. Success
        // would tell librdkafka that both are stored. It may also be in order, so it can be retried.
        link.refused.forget(topic, index, head);
        let is_gap = earlier == ResponseError::OutOfOrderSequenceNumber;
        return Err(held_back(if is_gap { ResponseError::NotEnoughReplicas } else { earlier }));
    }
    match append() {
        Err((ResponseError::OutOfOrderSequenceNumber, _)) => Err(held_back(earlier)),
        Err(failure) => Err(failure),
        Ok(appended) => {
            link.refused.forget(topic, index, head);
            Ok(appended)
        }
    }
}

fn rejected(rejection: Rejection) -> Failure {
    (rejection.error, Some(rejection.message))
}

fn refused(refusal: Refusal) -> Failure {
    (refusal_code(&refusal), Some(refusal.to_string()))
}

fn failed<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    topic: &TopicRef,
    index: i32,
    (error, message): Failure,
) -> Outcome {
    Outcome {
        index,
        error: Some(error),
        message,
        base_offset: -1,
        log_append_time_ms: -1,
        log_start_offset: -1,
        leader: shard.leader_hint(&link.listener, topic, index, error),
    }
}

impl Reply {
    pub(in crate::shard) fn cost_bytes(&self) -> usize {
        size_of::<Self>() + (self.topics.len() + self.outcomes.len()) * 128
    }

    pub(in crate::shard) fn poll_ready<E: Env>(
        &mut self,
        shard: &Shard<E>,
        link: &Link,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        // The last batch is the likeliest to be late, so waiting for it first saves wake-ups.
        while let Some((place, wait)) = self.waits.last() {
            if let Err(error) = ready!(wait.poll(cx)) {
                let (outcome, mut topics) = (&mut self.outcomes[*place], topic_of_each(&self.topics));
                let topic = topics.nth(*place).expect("every outcome has a topic");
                *outcome = failed(shard, link, topic, outcome.index, (error, None));
            }
            self.waits.pop();
        }
        Poll::Ready(())
    }

    pub(in crate::shard) fn first_error(&self) -> Option<i16> {
        first_error(&self.outcomes).map(|error| error.code())
    }

    pub(in crate::shard) fn encode(&self, out: &mut BytesMut) {
        produce::encode(
            out,
            self.correlation_id,
            self.version,
            &self.topics,
            &self.outcomes,
            self.throttle_ms,
        );
    }
}
