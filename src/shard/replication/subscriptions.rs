//! The follower's end of a standing fetch: subscribes each partition, cuts its log where the leader's differs,
//! hands what arrives to the `intake`, and reports what is durable.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, Bytes};
use foldhash::HashMap;
use futures_util::future::{join3, join4};
use futures_util::{StreamExt, stream};

use super::intake::{self, Setback};
use super::meter::Meter;
use super::source::Source;
use super::{PARTITIONS_AT_ONCE, PING_INTERVAL};
use crate::env::Env;
use crate::log::{Cut, Watcher};
use crate::metadata::BrokerState;
use crate::protocol::peer;
use crate::protocol::replication::{Follow, Records, Ticket, ToFollower, ToLeader};
use crate::shard::Shard;
use crate::shard::dial::Dialled;
use crate::shard::input::Input;
use crate::shard::replica::Term;
use crate::shard::wire::Wire;
use crate::types::{LeaderEpoch, Offset};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(4);

pub(super) struct Subscriptions<'a, E: Env> {
    shard: &'a Shard<E>,
    source: &'a Source,
    wire: &'a Wire<Dialled<E>>,
    slots: RefCell<HashMap<Ticket, Rc<Slot>>>,
    next_ticket: Cell<Ticket>,
    watcher: Rc<Watcher>,
    jobs: RefCell<VecDeque<Job>>,
    /// To be tried again.
    failed: RefCell<Vec<Term>>,
    meter: Meter<'a, E>,
}

struct Slot {
    term: Term,
    epoch: LeaderEpoch,
    /// The leader's, once it has accepted the subscription.
    leaders_start: Cell<Option<Offset>>,
    is_moving_start: Cell<bool>,
    reported: Cell<Option<(Offset, Offset)>>,
}

/// What needs the disk, and so must not hold up the other partitions' records.
enum Job {
    Subscribe(Term, Option<Cut>),
    MoveStart(Rc<Slot>, Offset),
}

impl<'a, E: Env> Subscriptions<'a, E> {
    pub(super) fn new(shard: &'a Shard<E>, source: &'a Source, wire: &'a Wire<Dialled<E>>) -> Self {
        Self {
            shard,
            source,
            wire,
            slots: RefCell::default(),
            next_ticket: Cell::new(0),
            watcher: Rc::default(),
            jobs: RefCell::default(),
            failed: RefCell::default(),
            meter: Meter::new(shard),
        }
    }

    /// Returns when the connection has ended, and the jobs under way have.
    pub(super) async fn run(&self, input: Input<'_, E, Dialled<E>>) {
        let link = &self.wire.link;
        let timed = link.while_open(join3(self.ping(), self.retry(), self.meter.pay(self.wire)));
        join4(self.listen(input), self.do_jobs(), self.report(), timed).await;
    }

    fn add_job(&self, job: Job) {
        self.jobs.borrow_mut().push_back(job);
        self.source.changed.notify();
    }

    async fn do_jobs(&self) {
        let next = || {
            let job = self.jobs.borrow_mut().pop_front();
            job.or_else(|| Some(Job::Subscribe(self.source.take_fresh()?, None)))
        };
        let jobs =
            stream::unfold(
                (),
                |()| async move { Some((self.wire.until(&self.source.changed, next).await?, ())) },
            );
        let work = async |job| match job {
            Job::Subscribe(term, cut) => {
                if self.subscribe(&term, cut).await.is_none() && term.holds() {
                    self.failed.borrow_mut().push(term);
                }
            }
            Job::MoveStart(slot, start) => {
                let replica = &slot.term.replica;
                if slot.term.holds()
                    && self.shard.stores.of(replica).delete_records(&replica.log, start).await.is_err()
                {
                    self.shard.env.sleep(PING_INTERVAL).await;
                }
                slot.is_moving_start.set(false);
                replica.log.wake_all();
            }
        };
        jobs.for_each_concurrent(PARTITIONS_AT_ONCE, &work).await;
    }

    async fn subscribe(&self, term: &Term, cut: Option<Cut>) -> Option<()> {
        let (store, log) = (self.shard.stores.of(&term.replica), &term.replica.log);
        term.check().ok()?;
        store.load(log).await.ok()?;
        #[cfg(test)]
        let cut = cut.or_else(|| {
            use crate::replica::sabotage::{self, Sabotage};
            let is_ahead = log.committed_offset() < log.appended_offset();
            (is_ahead && sabotage::is(Sabotage::TruncateToWatermark))
                .then(|| Cut::From(log.committed_offset()))
        });
        if let Some(cut) = cut {
            term.check().ok()?;
            // A broker that is about to stop leaves this for its next start.
            let (_, state) = self.shard.mailbox.image().standing(self.shard.config.node_id)?;
            (state != BrokerState::Stopping).then_some(())?;
            let (id, before) = (log.id(), log.appended_offset());
            let outcome = store.cut(log, cut).await;
            outcome
                .inspect_err(|error| tracing::warn!("cannot cut {id} to its leader's log: {error}"))
                .ok()?;
            let after = log.appended_offset();
            tracing::info!("{id} ended at offset {before}, and goes on at {after} to agree with its leader");
        }
        let (_, epoch) = term.replica.followed().filter(|_| term.holds())?;
        let ticket = self.next_ticket.replace(self.next_ticket.get().wrapping_add(1));
        let slot = Slot {
            term: term.clone(),
            epoch,
            leaders_start: Cell::new(None),
            is_moving_start: Cell::new(false),
            reported: Cell::new(None),
        };
        self.slots.borrow_mut().insert(ticket, Rc::new(slot));
        log.watch_closely(&self.watcher, ticket);
        let (id, end, last_epoch) = (log.id(), log.appended_offset(), log.last_epoch());
        let image_version = self.shard.routes.borrow().image.version();
        self.wire.send(&ToLeader::Follow(Follow { ticket, id, epoch, image_version, end, last_epoch }));
        Some(())
    }

    fn slot(&self, ticket: Ticket) -> Option<Rc<Slot>> {
        self.slots.borrow().get(&ticket).filter(|slot| slot.term.holds()).cloned()
    }

    async fn listen(&self, mut input: Input<'_, E, Dialled<E>>) {
        while let Some(mut frame) = self.wire.receive(&mut input).await
            && let Some((message, message_bytes)) = peer::decode(&frame.bytes)
        {
            match message {
                ToFollower::Ping => {}
                ToFollower::Refused(ticket) => self.end(ticket, Setback::Failed),
                ToFollower::Diverged { ticket, epoch, end } => {
                    let own = self
                        .slot(ticket)
                        .zip(epoch)
                        .map(|(slot, epoch)| slot.term.replica.log.end_of_epoch(epoch).1);
                    self.end(ticket, Setback::Cut(Cut::From(own.map_or(end, |own| own.min(end)))));
                }
                ToFollower::Records(records) => {
                    frame.bytes.advance(message_bytes);
                    if records.is_metered {
                        let term = self.slot(records.ticket).map(|slot| slot.term.clone());
                        self.meter.charge(term, frame.bytes.len());
                    }
                    let Some(slot) = self.slot(records.ticket) else {
                        // The leader had yet to check it when it was given up.
                        self.wire.send(&ToLeader::Unfollow(records.ticket));
                        continue;
                    };
                    let store = self.shard.stores.of(&slot.term.replica);
                    if !frame.bytes.is_empty() {
                        self.wire.link.for_disk(store.room()).await;
                    }
                    if !self.wire.is_open() {
                        break;
                    }
                    // The cache keeps the batches, so they may not hold on to other frames.
                    let batches = if frame.owns_buffer {
                        frame.bytes.freeze()
                    } else {
                        Bytes::copy_from_slice(&frame.bytes)
                    };
                    if let Err(setback) = self.append(&slot, &records, batches) {
                        self.wire.send(&ToLeader::Unfollow(records.ticket));
                        self.end(records.ticket, setback);
                    }
                }
            }
        }
        self.wire.close();
    }

    fn append(&self, slot: &Slot, records: &Records, batches: Bytes) -> Result<(), Setback> {
        slot.term.check().map_err(|_| Setback::Failed)?;
        intake::append(self.shard, &slot.term.replica, slot.epoch, records, batches)?;
        if slot.leaders_start.replace(Some(records.marks.start)) != Some(records.marks.start) {
            slot.term.replica.log.wake_all();
        }
        Ok(())
    }

    fn end(&self, ticket: Ticket, setback: Setback) {
        let Some(slot) = self.slots.borrow_mut().remove(&ticket).filter(|slot| slot.term.holds()) else {
            return;
        };
        slot.term.replica.log.stop_watching_closely(&self.watcher, ticket);
        match setback {
            Setback::Cut(cut) => self.add_job(Job::Subscribe(slot.term.clone(), Some(cut))),
            Setback::Failed => self.failed.borrow_mut().push(slot.term.clone()),
        }
    }

    async fn report(&self) {
        poll_fn(|cx| {
            for ticket in self.watcher.changed.take() {
                match self.slot(ticket) {
                    Some(slot) => self.report_on(ticket, slot),
                    None if self.slots.borrow_mut().remove(&ticket).is_some() => {
                        self.wire.send(&ToLeader::Unfollow(ticket));
                    }
                    None => {}
                }
            }
            self.watcher.signal.register(cx.waker());
            if self.wire.is_open() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    fn report_on(&self, ticket: Ticket, slot: Rc<Slot>) {
        let log = slot.term.replica.log.clone();
        log.watch_closely(&self.watcher, ticket);
        let Some(leaders_start) = slot.leaders_start.get() else { return };
        let (start, durable) = (log.saved_start_offset(), log.durable_offset());
        if slot.reported.replace(Some((start, durable))) != Some((start, durable)) {
            self.wire.send(&ToLeader::Ack { ticket, start, durable });
        }
        if start < leaders_start
            && leaders_start <= log.committed_offset()
            && !slot.is_moving_start.replace(true)
        {
            self.add_job(Job::MoveStart(slot, leaders_start));
        }
    }

    async fn ping(&self) {
        loop {
            self.shard.env.sleep(PING_INTERVAL).await;
            self.wire.send(&ToLeader::Ping);
        }
    }

    async fn retry(&self) {
        let mut rest = FIRST_RETRY;
        loop {
            self.shard.env.sleep(rest).await;
            let mut failed = self.failed.take();
            failed.retain(Term::holds);
            rest = if failed.is_empty() { FIRST_RETRY } else { (2 * rest).min(LONGEST_RETRY) };
            // The leader would only read and send what this disk has to refuse.
            let has_space = |term: &mut Term| self.shard.stores.of(&term.replica).has_space_for(1);
            failed.extract_if(.., has_space).for_each(|term| self.add_job(Job::Subscribe(term, None)));
            self.failed.borrow_mut().extend(failed);
        }
    }
}
