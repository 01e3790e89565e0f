//! The leader's end of a standing fetch: checks each subscription, sends what the tail cache holds, and takes in
//! the follower's reports. What needs the disk or is throttled goes to `catch_up`, and holds nothing up here.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use futures_util::future::{join, join5};
use futures_util::{StreamExt, stream};

use super::catch_up::{Lane, Lanes};
use super::{MAX_STEP_BYTES, PARTITIONS_AT_ONCE, PING_INTERVAL};
use crate::env::wait::{Signal, race};
use crate::env::{Env, Stream};
use crate::log::Watcher;
use crate::protocol::replication::{Follow, Marks, PROTOCOL, Records, Ticket, ToFollower, ToLeader};
use crate::protocol::{MAX_ELEMENTS, peer};
use crate::record::Header;
use crate::replica;
use crate::shard::link::Link;
use crate::shard::replica::Replica;
use crate::shard::wire::Wire;
use crate::shard::{Shard, greeting};
use crate::types::{BrokerEpoch, BrokerId, LeaderEpoch, Offset};

const MAX_MESSAGE_BYTES: usize = 1024;
/// Those that are being replaced count too.
const MAX_SUBSCRIPTIONS: usize = 2 * MAX_ELEMENTS;
/// A watermark that moves is sent with the partition's next records, or alone after this long.
const MARKS_DELAY: Duration = Duration::from_millis(50);

pub(super) struct Feed<'a, E: Env, S> {
    pub(super) shard: &'a Shard<E>,
    pub(super) wire: &'a Wire<S>,
    pub(super) follower: BrokerId,
    run: BrokerEpoch,
    /// Subscriptions that have yet to be checked, oldest first.
    asked: RefCell<VecDeque<Follow>>,
    /// Those that wait for newer metadata.
    early: RefCell<Vec<Follow>>,
    slots: RefCell<HashMap<Ticket, Rc<Slot>>>,
    watcher: Rc<Watcher>,
    /// Those with more to send.
    ready: RefCell<VecDeque<Rc<Slot>>>,
    /// Those whose follower has not been told the newest marks.
    outdated: RefCell<BTreeSet<Ticket>>,
    pub(super) lanes: Lanes,
    /// Notified when `asked` or `outdated` gets an entry.
    changed: Signal,
}

pub(super) struct Slot {
    ticket: Ticket,
    pub(super) replica: Rc<Replica>,
    epoch: LeaderEpoch,
    /// Where the follower's log will end once it has all that was sent.
    next: Cell<Offset>,
    told: Cell<Marks>,
    is_watched: Cell<bool>,
    is_ready: Cell<bool>,
    is_dropped: Cell<bool>,
    /// By `Lane`.
    pub(super) is_queued: [Cell<bool>; 2],
    pub(super) is_being_read: Cell<bool>,
}

impl Slot {
    pub(super) fn is_current(&self) -> bool {
        !self.is_dropped.get() && self.replica.leader_epoch() == Some(self.epoch)
    }

    /// Where to read from, if the follower lacks anything.
    pub(super) fn lacks_from(&self) -> Option<Offset> {
        let log = &self.replica.log;
        (self.next.get() < log.appended_offset()).then(|| self.next.get().max(log.start_offset()))
    }

    fn marks(&self) -> Marks {
        let (log, committed) = (&self.replica.log, self.replica.log.committed_offset());
        let everywhere = log.replicated().everywhere.min(committed);
        Marks { start: log.start_offset(), committed, everywhere, purged: log.purged_offset().min(committed) }
    }
}

/// Serves a connection that has opened with `hello`, which was followed by `rest`.
pub(in crate::shard) async fn serve<E: Env>(
    shard: &Shard<E>,
    client: &Link,
    stream: impl Stream,
    hello: &[u8],
    rest: BytesMut,
) {
    let wire = &Wire::new(shard.replication.links.add_shard(shard.env.now()), stream);
    let greeted = greeting::welcome::<E, BrokerEpoch>(shard, client, wire, PROTOCOL, hello);
    wire.drive(async {
        let (follower, run) = match greeted {
            Ok(hello) => (hello.from, hello.detail),
            Err(cause) => return shard.warn_of(client, format_args!("refusing to replicate: {cause}")),
        };
        let feed = Feed {
            shard,
            wire,
            follower,
            run,
            asked: RefCell::default(),
            early: RefCell::default(),
            slots: RefCell::default(),
            watcher: Rc::default(),
            ready: RefCell::default(),
            outdated: RefCell::default(),
            lanes: Lanes::default(),
            changed: Signal::default(),
        };
        let lanes = join(feed.catch_up(Lane::Cold), feed.catch_up(Lane::Throttled));
        let all = join5(feed.listen(rest), feed.admit(), feed.send_records(), feed.send_marks(), lanes);
        greeting::while_trusted(shard, client, wire, all).await;
    })
    .await;
}

impl<E: Env, S: Stream> Feed<'_, E, S> {
    async fn listen(&self, rest: BytesMut) {
        let mut input = self.wire.input(self.shard, MAX_MESSAGE_BYTES, rest);
        while let Some(frame) = self.wire.receive(&mut input).await
            && let Some((message, _)) = peer::decode(&frame.bytes)
            && self.asked.borrow().len() + self.early.borrow().len() + self.slots.borrow().len()
                < MAX_SUBSCRIPTIONS
        {
            match message {
                ToLeader::Ping => {}
                ToLeader::Follow(follow) => {
                    self.asked.borrow_mut().push_back(follow);
                    self.changed.notify();
                }
                ToLeader::Unfollow(ticket) => self.drop_slot(ticket),
                ToLeader::Resume { max_bytes } => self.lanes.resume(max_bytes as usize),
                ToLeader::Ack { ticket, start, durable } => {
                    let is_sound = |slot: &Rc<Slot>| slot.is_current() && durable <= slot.next.get();
                    if let Some(slot) = self.slot(ticket).filter(is_sound) {
                        self.shard.review(&slot.replica, Some((self.follower, self.run, start, durable)));
                    }
                }
            }
        }
        self.wire.close();
    }

    fn slot(&self, ticket: Ticket) -> Option<Rc<Slot>> {
        self.slots.borrow().get(&ticket).cloned()
    }

    fn drop_slot(&self, ticket: Ticket) {
        if let Some(slot) = self.slots.borrow_mut().remove(&ticket) {
            slot.is_dropped.set(true);
            slot.replica.log.stop_watching_closely(&self.watcher, ticket);
        }
    }

    pub(super) fn refuse(&self, slot: &Slot) {
        if !slot.is_dropped.get() {
            self.drop_slot(slot.ticket);
            self.wire.send(&ToFollower::Refused(slot.ticket));
        }
    }

    async fn admit(&self) {
        let next = async |()| {
            self.wire.has_room().await.then_some(())?;
            Some((self.wire.until(&self.changed, || self.asked.borrow_mut().pop_front()).await?, ()))
        };
        let check = async |follow: Follow| {
            let (ticket, replicas) = (follow.ticket, &self.shard.replicas);
            let is_behind = self.shard.reconcile() < follow.image_version;
            if is_behind && !replicas.get(follow.id).is_some_and(|replica| self.leads(&replica, follow.epoch))
            {
                self.early.borrow_mut().push(follow);
            } else if self.check(follow).await.is_none() {
                self.wire.send(&ToFollower::Refused(ticket));
            }
        };
        join(stream::unfold((), &next).for_each_concurrent(PARTITIONS_AT_ONCE, &check), self.ask_again())
            .await;
    }

    async fn ask_again(&self) {
        let replicas = &self.shard.replicas;
        let mut seen = replicas.changes();
        while let Some(now) =
            self.wire.until(&replicas.changed, || Some(replicas.changes()).filter(|&now| now != seen)).await
        {
            seen = now;
            self.asked.borrow_mut().extend(self.early.take());
            self.changed.notify();
        }
    }

    fn leads(&self, replica: &Replica, epoch: LeaderEpoch) -> bool {
        replica.leading(|it| it.epoch() == epoch && it.has_follower(self.follower)) == Some(true)
    }

    /// `None` if this shard does not lead the partition for that follower in that epoch.
    async fn check(&self, Follow { ticket, id, epoch, end, last_epoch, .. }: Follow) -> Option<()> {
        let replica = self.shard.replicas.get(id)?;
        let leads = || self.leads(&replica, epoch);
        if !leads() || self.shard.stores.of(&replica).load(&replica.log).await.is_err() || !leads() {
            return None;
        }
        let log = &replica.log;
        let ours = last_epoch.map_or((None, log.appended_offset()), |epoch| log.end_of_epoch(epoch));
        // What ends before the start cannot be compared, and is of no use.
        if end >= log.start_offset() && replica::diverges((last_epoch, end), ours) {
            self.wire.send(&ToFollower::Diverged { ticket, epoch: ours.0, end: ours.1 });
            return Some(());
        }
        let slot = Rc::new(Slot {
            ticket,
            replica,
            epoch,
            next: Cell::new(end),
            told: Cell::default(),
            is_watched: Cell::new(false),
            is_ready: Cell::new(false),
            is_dropped: Cell::new(false),
            is_queued: Default::default(),
            is_being_read: Cell::new(false),
        });
        self.drop_slot(ticket);
        self.slots.borrow_mut().insert(ticket, slot.clone());
        if end >= slot.replica.log.start_offset() {
            self.send(&slot, end, Vec::new(), false);
        }
        self.make_ready(slot);
        Some(())
    }

    pub(super) fn make_ready(&self, slot: Rc<Slot>) {
        if !slot.is_ready.replace(true) {
            self.ready.borrow_mut().push_back(slot);
            self.watcher.signal.notify();
        }
    }

    async fn send_records(&self) {
        let next = || {
            for slot in self.watcher.changed.borrow_mut().drain(..).filter_map(|ticket| self.slot(ticket)) {
                slot.is_watched.set(false);
                if !slot.is_ready.replace(true) {
                    self.ready.borrow_mut().push_back(slot);
                }
            }
            self.ready.borrow_mut().pop_front()
        };
        while let Some(slot) = self.wire.until(&self.watcher.signal, next).await
            && self.wire.has_room().await
        {
            slot.is_ready.set(false);
            self.serve(slot);
            self.shard.env.yield_if_needed().await;
        }
    }

    fn serve(&self, slot: Rc<Slot>) {
        if !slot.is_current() {
            return self.refuse(&slot);
        }
        let log = &slot.replica.log;
        if !slot.is_watched.replace(true) {
            log.watch_closely(&self.watcher, slot.ticket);
        }
        let Some(from) = slot.lacks_from() else {
            if slot.told.get() != slot.marks() && self.outdated.borrow_mut().insert(slot.ticket) {
                self.changed.notify();
            }
            return;
        };
        if slot.is_being_read.get() {
            return;
        }
        if self.pace(&slot).is_some() {
            return self.lanes.add(Lane::Throttled, slot);
        }
        let Some(batches) = log.read_cached(from..log.appended_offset(), MAX_STEP_BYTES) else {
            return self.lanes.add(Lane::Cold, slot);
        };
        self.send(&slot, from, batches, false);
        if slot.lacks_from().is_some() {
            self.make_ready(slot);
        }
    }

    /// Sends what was read at `from`.
    pub(super) fn send(&self, slot: &Slot, from: Offset, batches: Vec<Bytes>, is_metered: bool) {
        let [first, last] = [batches.first(), batches.last()].map(|batch| Header::parse(batch?));
        slot.next.set(last.map_or(from, Header::next_offset));
        slot.told.set(slot.marks());
        let from = first.map_or(from, Header::base_offset);
        let records = Records { ticket: slot.ticket, from, marks: slot.told.get(), is_metered };
        self.wire.send_with(&ToFollower::Records(records), batches);
    }

    async fn send_marks(&self) {
        let env = &self.shard.env;
        let send = async {
            loop {
                race(
                    self.changed.wait_until(|| !self.outdated.borrow().is_empty()),
                    env.sleep(PING_INTERVAL),
                )
                .await;
                env.sleep(MARKS_DELAY).await;
                self.wire.has_room().await;
                for slot in self.outdated.take().into_iter().filter_map(|ticket| self.slot(ticket)) {
                    if slot.is_current() && slot.lacks_from().is_none() && slot.told.get() != slot.marks() {
                        self.send(&slot, slot.next.get(), Vec::new(), false);
                    }
                }
                self.wire.send(&ToFollower::Ping);
            }
        };
        self.wire.link.while_open::<()>(send).await;
    }
}
