//! Runs operations on the groups of one partition, and appends their records.
//!
//! When the log refuses a proposal, nothing has changed. When it refuses a step, the groups are ahead of it: the
//! records are kept and tried again, and until they are in, all else that would write is refused and no deadline
//! passes. So the log always holds a prefix of the groups' history.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context as Task, Poll};
use std::time::Duration;

use bytes::BytesMut;
use kafka_protocol::ResponseError::{self, CoordinatorNotAvailable, NotCoordinator};

use crate::env::Env;
use crate::env::wait::{Gate, Signal};
use crate::group::{Answer, Context, Effects, Groups, Record, Ticket};
use crate::record::Builder;
use crate::shard::Shard;
use crate::shard::link::Link;
use crate::shard::replica::{Term, Wait};
use crate::shard::routes::Led;

const RETRY_MS: i64 = 1000;
/// How long a reply waits for the partition's followers.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

type Result<T> = std::result::Result<T, ResponseError>;

/// What the shard keeps for one partition, for as long as it leads that.
pub(super) struct Slot {
    pub(super) term: Term,
    pub(super) loading: Gate,
    /// After a failure, loading is not tried again before this.
    pub(super) reload_ms: Cell<i64>,
    loaded: RefCell<Option<Loaded>>,
}

struct Loaded {
    groups: Groups,
    /// The groups' size as the shard's total has it.
    counted_bytes: usize,
    /// The records of a step that the log refused, and when to try them again.
    owed: Option<(Vec<Record>, i64)>,
    waiting: BTreeMap<Ticket, Rc<Waiter>>,
    next_ticket: u64,
}

#[derive(Default)]
struct Waiter {
    answer: Cell<Option<Result<(Answer, Written)>>>,
    answered: Signal,
}

/// A point in a partition's log, which must be committed before a reply is sent.
pub(in crate::shard) struct Written(Wait);

/// A loaded partition, for the length of one request.
pub(in crate::shard) struct Host<'a, E: Env> {
    pub(super) shard: &'a Shard<E>,
    pub(super) led: Led<E>,
    pub(super) slot: Rc<Slot>,
}

/// Sends a member elsewhere, or has it try again.
pub(super) fn for_members(error: ResponseError) -> ResponseError {
    match error {
        ResponseError::NotLeaderOrFollower | ResponseError::UnknownTopicOrPartition => NotCoordinator,
        _ => CoordinatorNotAvailable,
    }
}

impl Slot {
    pub(super) fn new(term: Term) -> Self {
        Self { term, loading: Gate::new(1), reload_ms: Cell::new(0), loaded: RefCell::new(None) }
    }

    /// Drops the groups once the term is over, and returns what they counted for.
    pub(super) fn unload(&self) -> usize {
        let Some(loaded) = self.loaded.take() else { return 0 };
        for waiter in loaded.waiting.into_values() {
            waiter.answer.set(Some(Err(NotCoordinator)));
            waiter.answered.notify();
        }
        loaded.counted_bytes
    }

    pub(super) fn deadline_ms(&self) -> i64 {
        self.loaded.borrow().as_ref().map_or(i64::MAX, Loaded::deadline_ms)
    }

    /// A partition that is still loading looks for deleted topics when it is done.
    pub(super) fn note_topic_deletion(&self) {
        self.loaded.borrow_mut().iter_mut().for_each(|loaded| loaded.groups.note_topic_deletion());
    }
}

impl Loaded {
    fn deadline_ms(&self) -> i64 {
        self.owed.as_ref().map_or_else(|| self.groups.deadline_ms(), |&(_, retry_ms)| retry_ms)
    }
}

impl Written {
    pub(in crate::shard) fn poll_committed(&self, cx: &mut Task<'_>) -> Poll<Result<()>> {
        self.0.poll(cx).map_err(for_members)
    }

    pub(in crate::shard) async fn committed(self) -> Result<()> {
        poll_fn(|cx| self.poll_committed(cx)).await
    }
}

impl<E: Env> Host<'_, E> {
    pub(super) fn is_loaded(&self) -> bool {
        self.slot.loaded.borrow().is_some()
    }

    pub(super) fn install(&self, groups: Groups) {
        let loaded =
            Loaded { groups, counted_bytes: 0, owed: None, waiting: BTreeMap::new(), next_ticket: 0 };
        self.slot.loaded.replace(Some(loaded));
        let _ = self.run(|loaded, cx| {
            loaded.groups.resume(cx);
            Ok(())
        });
    }

    /// Runs an operation that writes nothing, and waits until what it saw is committed.
    pub(in crate::shard) async fn read<T>(
        &self,
        read: impl FnOnce(&mut Groups, &Context<'_>) -> T,
    ) -> Result<T> {
        let reply = self.run(|loaded, cx| Ok(read(&mut loaded.groups, cx)))?;
        self.written().committed().await.map(|()| reply)
    }

    /// Appends and replays the records that `propose` returns.
    pub(in crate::shard) async fn propose<T>(
        &self,
        propose: impl FnOnce(&mut Groups, &Context<'_>) -> Result<(T, Vec<Record>)>,
    ) -> Result<(T, Written)> {
        self.led.store.room().await;
        self.run(|loaded, cx| {
            let (reply, records) = propose(&mut loaded.groups, cx)?;
            if loaded.owed.is_some() {
                return Err(CoordinatorNotAvailable);
            }
            self.append(&records, cx)?;
            records.into_iter().for_each(|record| loaded.groups.replay(record));
            Ok((reply, self.written()))
        })
    }

    pub(in crate::shard) async fn step<T>(
        &self,
        step: impl FnOnce(&mut Groups, &Context<'_>) -> (T, Effects),
    ) -> Result<(T, Written)> {
        self.led.store.room().await;
        self.run(|loaded, cx| {
            if loaded.owed.is_some() {
                return Err(CoordinatorNotAvailable);
            }
            let (reply, effects) = step(&mut loaded.groups, cx);
            self.carry_out(loaded, effects, cx).map(|()| (reply, self.written()))
        })
    }

    /// Takes a step that gives a ticket its answer, then or later, and waits for that while the link is open.
    pub(in crate::shard) async fn ask(
        &self,
        link: &Link,
        step: impl FnOnce(&mut Groups, &Context<'_>, Ticket) -> Effects,
    ) -> Result<Answer> {
        self.led.store.room().await;
        let waiter = Rc::new(Waiter::default());
        self.run(|loaded, cx| {
            if loaded.owed.is_some() {
                return Err(CoordinatorNotAvailable);
            }
            loaded.next_ticket += 1;
            let ticket = Ticket(loaded.next_ticket);
            loaded.waiting.insert(ticket, waiter.clone());
            let effects = step(&mut loaded.groups, cx, ticket);
            self.carry_out(loaded, effects, cx)
        })?;
        let answered = link.while_open(waiter.answered.wait_for(|| waiter.answer.take())).await;
        let (answer, written) = answered.ok_or(NotCoordinator)??;
        written.committed().await.map(|()| answer)
    }

    /// Acts on the first deadline that has passed.
    pub(super) fn tick(&self) {
        let _ = self.run(|loaded, cx| {
            let was_stalled = loaded.owed.is_some();
            let effects = match loaded.owed.take() {
                Some((records, _)) => Effects { records, ..Effects::default() },
                None => loaded.groups.tick(cx),
            };
            self.carry_out(loaded, effects, cx)?;
            if was_stalled {
                loaded.groups.resume(cx);
            }
            Ok(())
        });
    }

    fn run<T>(&self, operation: impl FnOnce(&mut Loaded, &Context<'_>) -> Result<T>) -> Result<T> {
        self.led.term.check().map_err(for_members)?;
        let (shard, coordinator) = (self.shard, &self.shard.coordinator);
        let mut loaded = self.slot.loaded.borrow_mut();
        let loaded = loaded.as_mut().expect("a host is loaded before it is used");
        let cx = Context {
            config: &shard.config.groups,
            image: &shard.mailbox.image(),
            now_ms: shard.now_ms(),
            wall_ms: shard.env.wall_ms(),
            room_bytes: shard.budget.group_bytes.saturating_sub(coordinator.used_bytes.get()),
        };
        let outcome = operation(loaded, &cx);
        let before_bytes = std::mem::replace(&mut loaded.counted_bytes, loaded.groups.size_bytes());
        coordinator.used_bytes.update(|used| used - before_bytes + loaded.counted_bytes);
        coordinator.wake_by(loaded.deadline_ms());
        outcome
    }

    fn carry_out(&self, loaded: &mut Loaded, effects: Effects, cx: &Context<'_>) -> Result<()> {
        effects.notes.iter().for_each(|note| tracing::info!("{note}"));
        let appended = self.append(&effects.records, cx);
        if appended.is_err() {
            loaded.owed = Some((effects.records, cx.now_ms + RETRY_MS));
        }
        for (ticket, answer) in effects.answers {
            let waiter = loaded.waiting.remove(&ticket).expect("a ticket is answered once");
            waiter.answer.set(Some(appended.map(|()| (answer, self.written()))));
            waiter.answered.notify();
        }
        appended
    }

    /// In one batch, so that a crash keeps all of them or none.
    fn append(&self, records: &[Record], cx: &Context<'_>) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let (mut batch, mut key, mut value) =
            (Builder::new(None), BytesMut::with_capacity(128), BytesMut::with_capacity(128));
        for record in records {
            key.clear();
            value.clear();
            record.encode(&mut key, &mut value);
            batch.push(cx.wall_ms, Some(&key), Some(&value[..]).filter(|value| !value.is_empty()), &[]);
        }
        let appended = self.led.append(batch.finish().into(), cx.wall_ms, true).map_err(for_members)?;
        appended.map(drop).map_err(|_| CoordinatorNotAvailable)
    }

    fn written(&self) -> Written {
        let (term, offset) = (self.led.term.clone(), self.led.partition.appended_offset());
        Written(Wait { term, offset, commit_by: Some(self.shard.env.now() + COMMIT_TIMEOUT) })
    }
}
