//! A shard's list of connections.

mod memory;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use super::Budget;
use super::admission::Seat;
use super::overtaking::Refused;
use super::quota::Meter;
use super::rights::Verdicts;
use crate::auth::Principal;
use crate::env::wait::{Signal, race};
use memory::Cause;
pub(super) use memory::Use;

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

    pub(super) fn remove(&self) {
        [Use::Input, Use::Work, Use::Output].into_iter().for_each(|what| self.hold(what, 0));
        self.links.spares.update(|count| count - usize::from(self.is_spare.take()));
        self.seat.take();
        self.set_known();
        self.links.open.borrow_mut().remove(&self.id);
        self.links.changed.notify();
    }
}
