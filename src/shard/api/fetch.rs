//! Fetch: waits until there is enough to read or the time is up, and then reads it. Under read_committed a
//! partition ends at its last stable offset, and its records come with the aborted transactions among them.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FetchRequest, TopicName};

use crate::auth::quota::Kind;
use crate::env::Env;
use crate::env::wait::race;
use crate::log::{Aborted, Partition};
use crate::metadata::name::MAX_NAME_BYTES;
use crate::protocol::fetch::{self, ABORTED_BYTES, Fetched};
use crate::protocol::{Malformed, Output, Request, TopicRef};
use crate::record::Header;
use crate::shard::Shard;
use crate::shard::fetch_session::{Session, Slot, Wanted};
use crate::shard::link::{Link, Use};
use crate::shard::routes::Led;
use crate::types::Offset;

/// A closed connection is noticed only when its fetch ends, so no fetch waits longer than this.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// A reply waits for room for this much, which covers one batch of Kafka's default maximum size.
const LEAST_ROOM_BYTES: usize = 1 << 20;
const SESSIONLESS_EPOCH: i32 = -1;
pub(super) const READ_COMMITTED: i8 = 1;

/// Where a partition ends for a consumer.
pub(super) fn visible_end(partition: &Partition, read_committed: bool) -> Offset {
    if read_committed { partition.stable_offset() } else { partition.committed_offset() }
}

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    header: Request<'_>,
) -> Result<Output, Malformed> {
    let request: FetchRequest = header.decode()?;
    // A session keeps the name with each partition.
    if request
        .topics
        .iter()
        .map(|topic| &topic.topic)
        .chain(request.forgotten_topics_data.iter().map(|topic| &topic.topic))
        .any(|name| name.len() > MAX_NAME_BYTES)
    {
        return Err(Malformed::Field("a topic name of more than 249 bytes"));
    }
    let quota = shard.metered(link, Kind::FetchedBytes, header.client_id);
    let reply = |error: Option<ResponseError>, session_id, partitions: Vec<Fetched>| {
        let first_error = error.or_else(|| partitions.iter().find_map(|partition| partition.error));
        shard.tally.note_error(header.api as i16, first_error.map(|error| error.code()));
        let throttle_ms =
            quota.as_ref().map_or(0, |quota| quota.throttle(fetch::estimate_bytes(&partitions)));
        Ok(fetch::encode(header.correlation_id, header.version, error, session_id, partitions, throttle_ms))
    };
    let uses_topic_ids = header.version >= 13;
    let rights = shard.rights(link);
    let owner = rights.is_enforced().then(|| rights.principal());
    let mut session =
        match shard.sessions.take(request.session_id, request.session_epoch, uses_topic_ids, owner) {
            Ok(session) => session,
            Err(error) => return reply(Some(error), 0, Vec::new()),
        };
    let counted_bytes = session.cost_bytes();
    update(&mut session, &request, uses_topic_ids);
    let work_bytes = 2 * (session.cost_bytes() - counted_bytes);
    link.hold(Use::Work, work_bytes);

    let mut readable_bytes = wait(shard, link, &mut session, &request).await;
    if session.reads_committed() {
        // For the lists of aborted transactions. An entry is less than a quarter of its marker.
        readable_bytes = readable_bytes.saturating_add(readable_bytes / 4);
    }
    let wanted_bytes =
        readable_bytes.min(request.max_bytes.max(1) as usize).min(shard.budget.max_fetch_bytes);
    let wanted_bytes = quota.as_ref().map_or(wanted_bytes, |quota| wanted_bytes.min(quota.portion()));
    // A connection that is being closed gets its reply without records.
    let max_bytes = link.room(wanted_bytes.min(LEAST_ROOM_BYTES)).await.unwrap_or(0).min(wanted_bytes);
    link.hold(Use::Work, work_bytes + max_bytes);
    let partitions = read(shard, link, &mut session, max_bytes).await;

    let keep = request.session_epoch != SESSIONLESS_EPOCH && (session.id != 0 || !session.slots.is_empty());
    let id = if keep { shard.sessions.put_back(session, shard.env.now(), || shard.env.random()) } else { 0 };
    reply(None, id, partitions)
}

fn update(session: &mut Session, request: &FetchRequest, uses_topic_ids: bool) {
    let topic_ref = |name: &TopicName, id: uuid::Uuid| {
        if uses_topic_ids { TopicRef::Id(id.into()) } else { TopicRef::Name(name.as_str().into()) }
    };
    for topic in &request.topics {
        let topic_ref = topic_ref(&topic.topic, topic.topic_id);
        topic.partitions.iter().for_each(|partition| session.want(&topic_ref, partition));
    }
    for topic in &request.forgotten_topics_data {
        let topic_ref = topic_ref(&topic.topic, topic.topic_id);
        topic.partitions.iter().for_each(|&index| session.forget(&topic_ref, index));
    }
    session.set_read_committed(request.isolation_level == READ_COMMITTED);
}

/// Returns how much there is to read.
async fn wait<E: Env>(shard: &Shard<E>, link: &Link, session: &mut Session, request: &FetchRequest) -> usize {
    let deadline = shard.env.now() + Duration::from_millis(request.max_wait_ms.max(0) as u64).min(MAX_WAIT);
    loop {
        let (readable_bytes, has_error) = survey(shard, link, session).await;
        if has_error || readable_bytes >= request.min_bytes.max(0) as usize || session.slots.is_empty() {
            return readable_bytes;
        }
        let watcher = &session.watcher;
        let changed = watcher.signal.wait_for(|| (!watcher.changed.borrow().is_empty()).then_some(true));
        let timed_out = async {
            shard.env.sleep_until(deadline).await;
            false
        };
        if link.while_open(race(timed_out, changed)).await != Some(true) {
            return readable_bytes;
        }
    }
}

/// Leaves ready only the slots that have something to report. Returns how much they have to read, and
/// whether one has an error.
async fn survey<E: Env>(shard: &Shard<E>, link: &Link, session: &mut Session) -> (usize, bool) {
    session.catch_up(shard.reconcile());
    let (mut readable_bytes, mut has_error, read_committed) = (0usize, false, session.reads_committed());
    for _ in 0..session.ready.len() {
        let number = session.ready.pop_front().expect("counted above");
        let slot = &mut session.slots[number as usize];
        slot.is_ready = match locate(shard, link, slot).await {
            None => false,
            Some(Err(_)) => {
                has_error = true;
                true
            }
            Some(Ok((Led { partition, .. }, wanted))) => {
                if !std::mem::replace(&mut slot.is_watched, true) {
                    partition.watch(&session.watcher, number);
                }
                let bytes = match read_committed {
                    true => partition.stable_bytes(wanted.offset),
                    false => partition.readable_bytes(wanted.offset),
                };
                let bytes = bytes.min(wanted.max_bytes.max(1));
                readable_bytes = readable_bytes.saturating_add(bytes);
                bytes > 0 || slot.reported != Some((partition.start_offset(), partition.committed_offset()))
            }
        };
        if slot.is_ready {
            session.ready.push_back(number);
        }
    }
    (readable_bytes, has_error)
}

async fn locate<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    slot: &Slot,
) -> Option<Result<(Led<E>, Wanted), ResponseError>> {
    let wanted = slot.wanted?;
    if let Err(error) = shard.rights(link).read(&slot.topic) {
        return Some(Err(error));
    }
    let led = shard.route(&slot.topic, slot.index).await.and_then(|led| led.check_epoch(wanted.leader_epoch));
    Some(led.and_then(|led| {
        let in_range =
            (led.partition.start_offset()..=led.partition.appended_offset()).contains(&wanted.offset);
        if in_range { Ok((led, wanted)) } else { Err(ResponseError::OffsetOutOfRange) }
    }))
}

/// Reads the ready slots in order. Those that get records go to the back, so that none starves.
async fn read<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    session: &mut Session,
    max_bytes: usize,
) -> Vec<Fetched> {
    let read_committed = session.reads_committed();
    let mut room = Room { left_bytes: max_bytes, is_first: true, read_committed };
    let (mut partitions, mut served) = (Vec::with_capacity(session.ready.len()), VecDeque::new());
    for _ in 0..session.ready.len() {
        let number = session.ready.pop_front().expect("counted above");
        let slot = &mut session.slots[number as usize];
        let Some(located) = locate(shard, link, slot).await else { continue };
        let outcome = async {
            let (led, wanted) = located?;
            let (read, log) = (room.fill(&led, wanted).await?, &led.partition);
            Ok((read, (log.start_offset(), log.committed_offset()), log.stable_offset()))
        };
        let (error, (records, aborted), offsets, stable) = match outcome.await {
            Ok((read, offsets, stable)) => (None, read, Some(offsets), stable),
            Err(error) => (Some(error), Read::default(), None, Offset(-1)),
        };
        for batch in &records {
            let count = Header::parse(batch).map_or(0, Header::data_records);
            shard.tally.fetched.update(|sum| sum.plus(batch.len(), count));
        }
        if records.is_empty() { &mut session.ready } else { &mut served }.push_back(number);
        if std::mem::replace(&mut slot.reported, offsets) != offsets || error.is_some() || !records.is_empty()
        {
            let (log_start_offset, high_watermark) =
                offsets.map_or((-1, -1), |(start, end)| (start.0, end.0));
            let (topic, index) = (slot.topic.clone(), slot.index);
            partitions.push(Fetched {
                leader: error.and_then(|error| shard.leader_hint(&link.listener, &topic, index, error)),
                topic,
                index,
                error,
                high_watermark,
                last_stable_offset: stable.0,
                log_start_offset,
                aborted: read_committed
                    .then(|| aborted.into_iter().map(|it| (it.producer.0, it.first.0)).collect()),
                records,
            });
        }
        shard.env.yield_if_needed().await;
    }
    session.ready.append(&mut served);
    partitions
}

/// Batches, and the aborted transactions among them.
type Read = (Vec<Bytes>, Vec<Aborted>);

/// What is left of a reply's size.
struct Room {
    left_bytes: usize,
    /// The first batch of a reply may exceed every limit, or its consumer could never get past it.
    is_first: bool,
    read_committed: bool,
}

impl Room {
    async fn fill<E: Env>(&mut self, led: &Led<E>, wanted: Wanted) -> Result<Read, ResponseError> {
        let Led { store, partition, .. } = led;
        if self.left_bytes == 0 || wanted.offset >= visible_end(partition, self.read_committed) {
            return Ok(Read::default());
        }
        let max_bytes = wanted.max_bytes.min(self.left_bytes);
        let read = match self.read_committed {
            true => store.read_stable(partition, wanted.offset, max_bytes).await,
            false => {
                store.read(partition, wanted.offset, max_bytes).await.map(|records| (records, Vec::new()))
            }
        };
        let (records, aborted) = led.vouch(read)?;
        let size_bytes: usize = records.iter().map(Bytes::len).sum();
        if size_bytes > max_bytes && !self.is_first {
            if size_bytes > self.left_bytes {
                self.left_bytes = 0;
            }
            return Ok(Read::default());
        }
        self.left_bytes = self.left_bytes.saturating_sub(size_bytes + aborted.len() * ABORTED_BYTES);
        self.is_first = false;
        Ok((records, aborted))
    }
}
