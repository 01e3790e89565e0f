//! A shard's list of connections, and the memory that they draw on.
//!
//! A connection that needs memory waits for it. While one waits, those that have sat on theirs without
//! finishing a request or a reply are closed, largest first, so a stalled client cannot stall the rest.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use super::Budget;
use super::admission::Seat;
use super::input::SMALL_BYTES;
use super::overtaking::Refused;
use super::quota::Meter;
use super::rights::Verdicts;
use crate::auth::Principal;
use crate::env::Env;
use crate::env::wait::{Signal, race};

/// How long a connection may sit on memory that another is waiting for.
const PATIENCE: Duration = Duration::from_secs(1);
const CROWDED_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Links {
    limit_bytes: usize,
    large_limit_bytes: usize,
    used_bytes: Cell<usize>,
    freed: Signal,
    /// Whether a connection has had to wait for memory since the reaper last looked.
    crowded: Cell<bool>,
    open: RefCell<BTreeMap<u64, Rc<Link>>>,
    next_id: Cell<u64>,
    spares: Cell<usize>,
    is_closed: Cell<bool>,
    /// Notified when it gets crowded, and when a connection ends.
    pub(super) changed: Signal,
}

/// What the shard knows of one connection.
pub(super) struct Link {
    links: Rc<Links>,
    id: u64,
    pub(super) peer: SocketAddr,
    /// The name of the listener that accepted it.
    pub(super) listener: Rc<str>,
    held_bytes: [Cell<usize>; 3],
    phase: Cell<Phase>,
    phase_changed: Signal,
    /// Whether it has finished a request or a reply since the reaper last looked, and when it last had.
    progressed: Cell<bool>,
    progressed_at: Cell<Duration>,
    waits_for: Cell<Cause>,
    /// Whether it owes replies, and has sent all that are ready.
    pub(super) awaits_commit: Cell<bool>,
    pub(super) refused: Refused,
    /// Whether it is beyond a limit on connections, and let in only in case it is another shard's.
    is_spare: Cell<bool>,
    pub(super) seat: Cell<Option<Box<Seat>>>,
    /// Whether it has yet to finish TLS's handshake or to log in.
    is_stranger: Cell<bool>,
    principal: RefCell<Principal>,
    pub(super) verdicts: Verdicts,
    pub(super) meter: Meter,
}

/// What keeps a connection from going on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Peer,
    Memory(usize),
    Disk,
    /// Its request, such as a long poll.
    Handler,
}

#[derive(Clone, Copy)]
pub(super) enum Use {
    Input,
    /// The request that is being handled.
    Work,
    Output,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Open,
    /// It takes no more requests, and sends the replies that it owes.
    Draining,
    Closed,
}

impl Links {
    pub(super) fn new(budget: &Budget) -> Self {
        Self::with_limits(budget.network_bytes, budget.network_bytes - budget.network_reserve_bytes)
    }

    /// For connections that bound their own memory.
    pub(super) fn unlimited() -> Self {
        Self::with_limits(usize::MAX / 2, usize::MAX / 2)
    }

    fn with_limits(limit_bytes: usize, large_limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            large_limit_bytes,
            used_bytes: Cell::new(0),
            freed: Signal::default(),
            crowded: Cell::new(false),
            open: RefCell::default(),
            next_id: Cell::new(0),
            spares: Cell::new(0),
            is_closed: Cell::new(false),
            changed: Signal::default(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.open.borrow().len()
    }

    pub(super) fn used_bytes(&self) -> usize {
        self.used_bytes.get()
    }

    /// How many of them are beyond a limit.
    pub(super) fn spares(&self) -> usize {
        self.spares.get()
    }

    pub(super) fn add(self: &Rc<Self>, peer: SocketAddr, listener: Rc<str>, now: Duration) -> Rc<Link> {
        let link = Rc::new(Link {
            links: self.clone(),
            id: self.next_id.replace(self.next_id.get() + 1),
            peer,
            listener,
            held_bytes: Default::default(),
            phase: Cell::new(if self.is_closed() { Phase::Closed } else { Phase::Open }),
            phase_changed: Signal::default(),
            progressed: Cell::new(false),
            progressed_at: Cell::new(now),
            waits_for: Cell::new(Cause::Peer),
            awaits_commit: Cell::new(false),
            refused: Refused::default(),
            is_spare: Cell::new(false),
            seat: Cell::new(None),
            is_stranger: Cell::new(false),
            principal: RefCell::default(),
            verdicts: Verdicts::default(),
            meter: Meter::default(),
        });
        self.open.borrow_mut().insert(link.id, link.clone());
        link
    }

    /// For a connection to or from another shard.
    pub(super) fn add_shard(self: &Rc<Self>, now: Duration) -> Rc<Link> {
        self.add(([0; 4], 0).into(), "".into(), now)
    }

    /// Closes them all, and those that are added later.
    pub(super) fn close(&self) {
        self.is_closed.set(true);
        self.advance_all(Phase::Closed);
        self.changed.notify();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    pub(super) fn advance_all(&self, phase: Phase) {
        self.open.borrow().values().for_each(|link| link.advance(phase));
    }

    /// Closes idle connections, and those that keep memory from others. Never returns.
    pub(super) async fn reap(&self, env: &impl Env, max_idle: Duration) {
        let interval = (max_idle / 4).clamp(CROWDED_INTERVAL, Duration::from_secs(10));
        loop {
            race(self.changed.wait_until(|| self.crowded.get()), env.sleep(interval)).await;
            let now = env.now();
            for link in self.open.borrow().values() {
                if link.progressed.take() {
                    link.progressed_at.set(now);
                } else if now - link.progressed_at.get() > max_idle {
                    link.advance(Phase::Closed);
                }
            }
            if self.crowded.take() {
                self.close_stalled(now);
                env.sleep(CROWDED_INTERVAL).await;
                // Whoever still lacks memory says so again.
                self.freed.notify();
            }
        }
    }

    fn close_stalled(&self, now: Duration) {
        let open = self.open.borrow();
        let is_stalled =
            |link: &&Rc<Link>| link.held_bytes() > 0 && now - link.progressed_at.get() > PATIENCE;
        let mut stalled: Vec<_> = open.values().filter(is_stalled).collect();
        stalled.sort_by_key(|link| std::cmp::Reverse(link.held_bytes()));
        let mut used_bytes = self.used_bytes.get();
        for link in stalled.iter().filter(|link| link.is_at_fault()) {
            link.evict("it has stalled");
            used_bytes -= link.held_bytes();
            if used_bytes <= self.large_limit_bytes / 4 {
                break;
            }
        }
        // Those that wait for memory are not at fault, but one has to go if they wait for each other.
        let need =
            |link: &Link| if let Cause::Memory(bytes) = link.waits_for.get() { Some(bytes) } else { None };
        stalled.retain(|link| need(link).is_some());
        let mut held_bytes: usize = stalled.iter().map(|link| link.held_bytes()).sum();
        let least_bytes = stalled.iter().filter_map(|link| need(link)).min().unwrap_or(0);
        for link in stalled {
            if held_bytes + least_bytes <= self.large_limit_bytes {
                break;
            }
            link.evict("too many large requests are arriving at once for `memory`");
            held_bytes -= link.held_bytes();
        }
    }
}

impl Link {
    /// How many connections its list has.
    pub(super) fn peers(&self) -> usize {
        self.links.len()
    }

    /// ANONYMOUS until a certificate or a login says otherwise.
    pub(super) fn principal(&self) -> Principal {
        self.principal.borrow().clone()
    }

    pub(super) fn set_principal(&self, principal: Principal) {
        self.principal.replace(principal);
        self.verdicts.clear();
        self.meter.clear();
    }

    pub(super) fn is_spare(&self) -> bool {
        self.is_spare.get()
    }

    pub(super) fn set_spare(&self) {
        self.is_spare.set(true);
        self.links.spares.update(|count| count + 1);
    }

    pub(super) fn is_stranger(&self) -> bool {
        self.is_stranger.get()
    }

    pub(super) fn set_stranger(&self) {
        self.is_stranger.set(true);
    }

    pub(super) fn set_known(&self) {
        if self.is_stranger.take() {
            self.phase_changed.notify();
        }
    }

    /// Also completes when it is removed.
    pub(super) async fn until_known(&self) {
        self.phase_changed.wait_until(|| !self.is_stranger()).await;
    }

    pub(super) fn phase(&self) -> Phase {
        self.phase.get()
    }

    pub(super) fn advance(&self, phase: Phase) {
        self.phase.set(self.phase.get().max(phase));
        self.phase_changed.notify();
    }

    /// Has the current task woken when the phase changes.
    pub(super) fn watch_phase(&self, waker: &std::task::Waker) {
        self.phase_changed.register(waker);
    }

    /// Awaits `wait` unless the connection stops taking requests first. It must be safe to drop.
    pub(super) async fn while_open<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        let ended = self.phase_changed.wait_for(|| (self.phase.get() != Phase::Open).then_some(None));
        race(async { Some(wait.await) }, ended).await
    }

    pub(super) fn note_progress(&self) {
        self.progressed.set(true);
    }

    fn held_bytes(&self) -> usize {
        self.held_bytes.iter().map(Cell::get).sum()
    }

    /// Records what the connection now holds for one use, whether or not there is room for it.
    pub(super) fn hold(&self, what: Use, bytes: usize) {
        if bytes > 0 && self.held_bytes() == 0 {
            self.note_progress();
        }
        let before = self.held_bytes[what as usize].replace(bytes);
        self.links.used_bytes.update(|used| used - before + bytes);
        if bytes < before {
            self.links.freed.notify();
        }
    }

    /// Waits until there is room for `least_bytes` more, and returns how much room there is.
    pub(super) async fn room(&self, least_bytes: usize) -> Option<usize> {
        let links = &self.links;
        let limit_bytes =
            if least_bytes <= SMALL_BYTES { links.limit_bytes } else { links.large_limit_bytes };
        let room = || {
            let used_bytes = links.used_bytes.get();
            if used_bytes + least_bytes <= limit_bytes {
                return Some(links.large_limit_bytes.saturating_sub(used_bytes).max(least_bytes));
            }
            links.crowded.set(true);
            links.changed.notify();
            None
        };
        match room() {
            Some(bytes) => Some(bytes),
            None => self.excused(Cause::Memory(least_bytes), links.freed.wait_for(room)).await,
        }
    }

    pub(super) fn is_memory_scarce(&self) -> bool {
        self.links.used_bytes.get() > self.links.large_limit_bytes / 4
    }

    /// As `while_open`, for a wait that is the broker's doing and so is not held against the connection.
    pub(super) async fn for_disk<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        self.excused(Cause::Disk, wait).await
    }

    async fn excused<T>(&self, cause: Cause, wait: impl Future<Output = T>) -> Option<T> {
        self.because(cause, self.while_open(wait)).await
    }

    /// Awaits the handler of a request, to its end.
    pub(super) async fn for_handler<T>(&self, handler: impl Future<Output = T>) -> T {
        self.because(Cause::Handler, handler).await
    }

    async fn because<T>(&self, cause: Cause, wait: impl Future<Output = T>) -> T {
        let before = self.waits_for.replace(cause);
        let outcome = wait.await;
        self.waits_for.set(before);
        self.note_progress();
        outcome
    }

    fn is_at_fault(&self) -> bool {
        match self.waits_for.get() {
            Cause::Peer => !self.awaits_commit.get(),
            Cause::Handler => self.held_bytes() > SMALL_BYTES,
            Cause::Memory(_) | Cause::Disk => false,
        }
    }

    fn evict(&self, why: &str) {
        // Strangers could fill the log.
        if self.phase.get() != Phase::Closed && !self.is_stranger() {
            tracing::warn!(
                "closing {}, which holds {} bytes that others wait for: {why}",
                self.peer,
                self.held_bytes()
            );
        }
        self.advance(Phase::Closed);
    }

    pub(super) fn remove(&self) {
        [Use::Input, Use::Work, Use::Output].into_iter().for_each(|what| self.hold(what, 0));
        self.links.spares.update(|count| count - usize::from(self.is_spare.take()));
        self.seat.take();
        self.set_known();
        self.links.open.borrow_mut().remove(&self.id);
        self.links.changed.notify();
    }
}
