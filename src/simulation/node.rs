//! A broker's machine and the process on it, as faults and checks see them from outside.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::future::join_all;

use super::invariants::Seen;
use crate::env::sim::{Faults, Sim};
use crate::env::wait::Signal;
use crate::shard::Shard;
use crate::shard::inspect::{Contents, Inspected, Offsets};
use crate::types::{BrokerEpoch, BrokerId, PartitionId, ShardIndex};

/// What a broker has been through since it was last in sync everywhere.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Harm {
    None,
    /// It has lost nothing, but the controller cannot know that.
    Suspect,
    Lossy,
}

pub(super) struct Node {
    pub(super) id: BrokerId,
    pub(super) host: String,
    pub(super) sim: Sim,
    pub(super) harm: Cell<Harm>,
    pub(super) process: RefCell<Option<Rc<Process>>>,
    pub(super) starts: Cell<u64>,
    pub(super) wipes: Cell<u64>,
    pub(super) shards: Cell<u16>,
    /// The note that a clean stop leaves on the disk.
    pub(super) clean_stop: Cell<Option<BrokerEpoch>>,
}

#[derive(Default)]
pub(super) struct Process {
    pub(super) incarnation: u64,
    pub(super) seen: Seen,
    pub(super) shards: RefCell<Vec<(ShardIndex, Rc<Shard<Sim>>)>>,
    fingerprint: Cell<u64>,
    pub(super) image_version: Cell<u64>,
    pub(super) phase: Cell<Phase>,
    pub(super) has_failed: Cell<bool>,
    pub(super) changed: Signal,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    #[default]
    Running,
    /// It gives up its leaderships.
    Leaving,
    /// Its shards wind down.
    Stopping,
    Ended,
}

impl Node {
    pub(super) fn new(sim: &Sim, id: BrokerId) -> Self {
        let host = format!("broker{id}");
        let sim = sim.add_machine(&host);
        sim.set_skew_ms(sim.pick(..400) as i64 - 200);
        Self {
            harm: Cell::new(Harm::None),
            process: RefCell::default(),
            starts: Cell::new(0),
            wipes: Cell::new(0),
            shards: Cell::new(0),
            clean_stop: Cell::new(None),
            id,
            host,
            sim,
        }
    }

    pub(super) fn process(&self) -> Option<Rc<Process>> {
        self.process.borrow().clone()
    }

    pub(super) fn is_serving(&self) -> bool {
        self.process().is_some_and(|process| process.shards.borrow().len() == usize::from(self.shards.get()))
    }

    pub(super) fn set_disk_lag_us(&self, lag_us: usize) {
        self.sim.set_faults(|faults| faults.lag_us = lag_us);
    }

    pub(super) fn set_disk_room(&self, room_bytes: Option<usize>) {
        let capacity_bytes =
            room_bytes.map_or(Faults::default().capacity_bytes, |room| self.sim.used_bytes() + room);
        self.sim.set_faults(|faults| faults.capacity_bytes = capacity_bytes);
    }

    pub(super) fn kill(&self) {
        self.sim.kill();
        self.sim.take_events();
        if let Some(process) = self.process.take() {
            process.shards.take();
            process.advance(Phase::Ended);
        }
    }

    pub(super) fn cut_power(&self) {
        self.sim.cut_power();
        self.kill();
    }

    pub(super) fn wipe(&self) {
        self.cut_power();
        self.sim.replace_disk();
        self.wipes.update(|wipes| wipes + 1);
        self.clean_stop.set(None);
    }
}

impl Process {
    pub(super) fn new(incarnation: u64) -> Self {
        Self { incarnation, ..Self::default() }
    }

    pub(super) fn image_version(&self) -> u64 {
        self.image_version.get()
    }

    /// Whether its replicas have changed since the last call.
    pub(super) fn has_changed(&self) -> bool {
        let now =
            self.shards.borrow().iter().fold(0u64, |sum, (_, shard)| sum.wrapping_add(shard.fingerprint()));
        self.fingerprint.replace(now) != now
    }

    /// Visits the replicas that are loaded.
    pub(super) fn for_each_replica(&self, mut visit: impl FnMut(ShardIndex, &Inspected<'_>)) {
        for (index, shard) in self.shards.borrow().iter() {
            shard.inspect(|replica| visit(*index, replica));
        }
    }

    pub(super) fn offsets(&self, id: PartitionId) -> Option<Offsets> {
        let mut found = None;
        self.for_each_replica(|_, replica| found = found.or((replica.id() == id).then(|| replica.offsets())));
        found
    }

    pub(super) async fn read(&self, id: PartitionId) -> Contents {
        let shards = self.shards.borrow().clone();
        let copies = join_all(shards.iter().map(|(_, shard)| shard.read_replica(id))).await;
        copies.into_iter().flatten().next().unwrap_or_default()
    }

    /// As SIGTERM does. It also completes if the process is killed meanwhile.
    pub(super) async fn stop(&self) {
        self.advance(Phase::Leaving);
        self.reached(Phase::Ended).await;
    }

    pub(super) fn advance(&self, phase: Phase) {
        self.phase.update(|before| before.max(phase));
        self.changed.notify();
    }

    pub(super) async fn reached(&self, phase: Phase) {
        self.changed.wait_until(|| self.phase.get() >= phase).await;
    }
}
