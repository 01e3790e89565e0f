//! The groups of one partition: replay, deadlines, and the count of their memory.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::protocol::StrBytes;

use super::membership::Membership;
use super::offsets::Offsets;
use super::pending::Writes;
use super::record::{Change, Record};
use super::sweep::Sweep;
use super::{Context, Effects, Step};

pub(crate) struct Groups {
    pub(super) groups: BTreeMap<StrBytes, Group>,
    /// When each group is next looked at. A heartbeat leaves this alone, so that may be early.
    deadlines: BTreeSet<(i64, StrBytes)>,
    pub(super) sweep: Sweep,
    pub(super) writes: Writes,
    size_bytes: usize,
    random: fastrand::Rng,
}

/// Exists while it has a membership or offsets, committed or pending.
#[derive(Default)]
pub(super) struct Group {
    pub(super) membership: Membership,
    pub(super) offsets: Offsets,
    deadline_ms: Option<i64>,
    /// As last measured, since that visits every member.
    membership_bytes: usize,
}

impl Group {
    pub(super) fn replay(&mut self, id: &str, change: Change) {
        match change {
            Change::Offset(topic, partition, new) => self.offsets.replay(id, topic, partition, new),
            change => self.membership.replay(change),
        }
    }

    pub(super) fn empty_bytes(id: &str) -> usize {
        2 * size_of::<Self>() + 512 + id.len()
    }

    fn size_bytes(&self, id: &str) -> usize {
        Self::empty_bytes(id) + self.membership_bytes + self.offsets.size_bytes()
    }

    fn is_gone(&self) -> bool {
        matches!(self.membership, Membership::None) && self.offsets.is_empty()
    }
}

impl Groups {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            groups: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            sweep: Sweep::default(),
            writes: Writes::default(),
            size_bytes: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// An estimate of the memory in use, and no less than the size of the records that would restore it.
    pub(crate) fn size_bytes(&self) -> usize {
        self.size_bytes + self.writes.size_bytes()
    }

    pub(crate) fn replay(&mut self, Record { group: id, change }: Record) {
        self.edit(&id, |group| group.replay(&id, change));
    }

    /// As `step`, for a replay.
    pub(super) fn edit(&mut self, id: &StrBytes, edit: impl FnOnce(&mut Group)) {
        let group = open(&mut self.groups, &mut self.size_bytes, id);
        self.size_bytes -= group.size_bytes(id);
        edit(group);
        self.size_bytes += group.size_bytes(id);
        if group.is_gone() {
            self.remove(id);
        }
    }

    /// Starts the clocks, after loading or after a time in which members could not be served.
    pub(crate) fn resume(&mut self, cx: &Context<'_>) {
        for id in Vec::from_iter(self.groups.keys().cloned()) {
            self.step(cx, &id, &mut Effects::default(), |group, step| {
                group.membership.renew_deadlines(cx);
                step.changed = true;
            });
        }
        self.sweep.resume(cx);
    }

    /// When `tick` next has something to do.
    pub(crate) fn deadline_ms(&self) -> i64 {
        self.deadlines.first().map_or(i64::MAX, |first| first.0).min(self.sweep.deadline_ms())
    }

    /// The step for the first deadline, if it has passed.
    pub(crate) fn tick(&mut self, cx: &Context<'_>) -> Effects {
        let mut effects = Effects::default();
        match self.deadlines.first().filter(|first| first.0 <= cx.now_ms).cloned() {
            Some((_, id)) => self.step(cx, &id, &mut effects, |group, step| {
                group.membership.tick(step);
                step.changed = true;
            }),
            None => self.continue_sweep(cx, &mut effects),
        }
        effects
    }

    /// Runs `act` on a group, which is blank if it does not exist, and is forgotten if it ends so.
    pub(super) fn step<T>(
        &mut self,
        cx: &Context<'_>,
        id: &StrBytes,
        effects: &mut Effects,
        act: impl FnOnce(&mut Group, &mut Step<'_>) -> T,
    ) -> T {
        let group = open(&mut self.groups, &mut self.size_bytes, id);
        self.size_bytes -= group.size_bytes(id);
        let mut step = Step { cx, group: id, effects, random: &mut self.random, changed: false };
        let outcome = act(group, &mut step);
        if step.changed {
            group.membership_bytes = group.membership.size_bytes();
            if let Some(before_ms) = group.deadline_ms {
                self.deadlines.remove(&(before_ms, id.clone()));
            }
            group.deadline_ms = group.membership.deadline_ms();
            self.deadlines.extend(group.deadline_ms.map(|at_ms| (at_ms, id.clone())));
        }
        self.size_bytes += group.size_bytes(id);
        if group.is_gone() {
            self.remove(id);
        }
        outcome
    }

    fn remove(&mut self, id: &StrBytes) {
        let group = self.groups.remove(id).expect("the group was just changed");
        self.size_bytes -= group.size_bytes(id);
        if let Some(deadline_ms) = group.deadline_ms {
            self.deadlines.remove(&(deadline_ms, id.clone()));
        }
    }
}

fn open<'a>(
    groups: &'a mut BTreeMap<StrBytes, Group>,
    size_bytes: &mut usize,
    id: &StrBytes,
) -> &'a mut Group {
    groups.entry(id.clone()).or_insert_with(|| {
        *size_bytes += Group::empty_bytes(id);
        Group::default()
    })
}
