//! What the shard keeps for each partition of a coordinator's topic, for as long as it leads that.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::ResponseError::{self, NotCoordinator};

use super::host::Written;
use super::machine::Machine;
use crate::env::wait::{Gate, Signal};
use crate::group::Ticket;
use crate::shard::replica::Term;

pub(in crate::shard) struct Slots<M: Machine> {
    /// By partition index.
    pub(super) led: RefCell<BTreeMap<i32, Rc<Slot<M>>>>,
    pub(super) used_bytes: Cell<usize>,
}

pub(super) struct Slot<M: Machine> {
    pub(super) index: i32,
    pub(super) term: Term,
    pub(super) loading: Gate,
    /// After a failure, loading is not tried again before this.
    pub(super) reload_ms: Cell<i64>,
    pub(super) loaded: RefCell<Option<Loaded<M>>>,
    /// For requests that cannot go on yet. Also notified when the term is over.
    pub(super) progress: Signal,
}

pub(super) struct Loaded<M: Machine> {
    pub(super) machine: M,
    /// The machine's size as the shard's total has it.
    pub(super) counted_bytes: usize,
    /// The records of a step that the log refused, and when to try them again.
    pub(super) owed: Option<(Vec<M::Record>, i64)>,
    pub(super) waiting: BTreeMap<Ticket, Rc<Awaited<M>>>,
    pub(super) next_ticket: u64,
}

/// Where a ticket's answer goes.
pub(super) type Awaited<M> = Waiter<Result<(<M as Machine>::Answer, Written), ResponseError>>;

pub(super) struct Waiter<T> {
    pub(super) answer: Cell<Option<T>>,
    pub(super) answered: Signal,
}

impl<M: Machine> Default for Slots<M> {
    fn default() -> Self {
        Self { led: RefCell::default(), used_bytes: Cell::new(0) }
    }
}

impl<M: Machine> Slots<M> {
    /// The slot for a term that holds, which is blank if the term is new.
    pub(super) fn open(&self, index: i32, term: &Term) -> Rc<Slot<M>> {
        if let Some(slot) = self.led.borrow().get(&index).filter(|slot| slot.term.is(term)) {
            return slot.clone();
        }
        self.unload_lost();
        let slot = Rc::new(Slot {
            index,
            term: term.clone(),
            loading: Gate::new(1),
            reload_ms: Cell::new(0),
            loaded: RefCell::new(None),
            progress: Signal::default(),
        });
        self.led.borrow_mut().insert(index, slot.clone());
        slot
    }

    /// For the calls of other shards, which must not wait for as long as a load can take.
    pub(super) fn check_not_loading(&self, index: i32) -> Result<(), ResponseError> {
        let is_loading = self.led.borrow().get(&index).is_some_and(|slot| !slot.loading.is_empty());
        if is_loading { Err(ResponseError::CoordinatorLoadInProgress) } else { Ok(()) }
    }

    /// Forgets the partitions that the shard no longer leads.
    pub(super) fn unload_lost(&self) {
        for (_, slot) in self.led.borrow_mut().extract_if(.., |_, slot| !slot.term.holds()) {
            let Some(loaded) = slot.loaded.take() else { continue };
            self.used_bytes.update(|used| used - loaded.counted_bytes);
            loaded.waiting.into_values().for_each(|waiter| waiter.give(Err(NotCoordinator)));
            slot.progress.notify();
        }
    }
}

impl<M: Machine> Slot<M> {
    pub(super) fn deadline_ms(&self) -> i64 {
        self.loaded.borrow().as_ref().map_or(i64::MAX, Loaded::deadline_ms)
    }

    /// A partition that is still loading looks for deleted topics when it is done.
    pub(super) fn note_topic_deletion(&self) {
        self.loaded.borrow_mut().iter_mut().for_each(|loaded| loaded.machine.forget_deleted_topics());
    }
}

impl<M: Machine> Loaded<M> {
    pub(super) fn deadline_ms(&self) -> i64 {
        self.owed.as_ref().map_or_else(|| self.machine.next_deadline_ms(), |&(_, retry_ms)| retry_ms)
    }

    /// Nothing may be written while the machine is ahead of its log.
    pub(super) fn check_not_owing(&self) -> Result<(), ResponseError> {
        if self.owed.is_some() { Err(ResponseError::CoordinatorNotAvailable) } else { Ok(()) }
    }
}

impl<T> Waiter<T> {
    pub(super) fn give(&self, answer: T) {
        self.answer.set(Some(answer));
        self.answered.notify();
    }
}
