//! The consumer groups of a run. Each member talks to its coordinator on a thread of its own, since a join blocks,
//! and tells its reader through a seat what to fetch.
//!
//! A member commits as far as its group has checked. Whoever gets a partition goes on from the offset that the
//! coordinator gives back, so one that is too high shows as lost records, and one too low as records read again.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::crew::Crew;
use super::ledger::Ledger;
use super::reader::{Assignment, Seat};
use super::tally::GroupEvents;
use super::{Run, lock};
use crate::cluster::membership::{Membership, Setback};
use crate::interrupt;

/// Between a member's heartbeats, each of which a commit follows.
const INTERVAL: Duration = Duration::from_secs(1);
/// Instead, after a failure and while the groups form.
const SHORT_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_GOODBYE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);
const NO_GENERATION: i32 = -1;

struct Common {
    ledger: Arc<Ledger>,
    crew: Arc<Crew>,
    timeout: Duration,
    /// By group.
    groups: Vec<Group>,
    /// By member.
    generations: Vec<AtomicI32>,
    has_settled: AtomicBool,
    must_leave: AtomicBool,
    rebalances: AtomicU64,
    commits: AtomicU64,
    coordinator_changes: AtomicU64,
}

#[derive(Default)]
struct Group {
    generation: AtomicI32,
    coordinator: Mutex<Option<i32>>,
}

/// Dropping it makes the members leave.
pub(super) struct Groups {
    common: Arc<Common>,
    threads: Vec<JoinHandle<()>>,
}

struct Member {
    index: usize,
    common: Arc<Common>,
    seat: Arc<Seat>,
    membership: Membership,
    /// `None` while it has to join.
    owned: Option<Vec<u32>>,
}

impl Groups {
    /// Returns when each group has one generation with all its members.
    pub(super) fn form(run: &Run, crew: &Arc<Crew>, seats: &[Arc<Seat>]) -> Result<Self> {
        let common = Arc::new(Common {
            ledger: run.ledger.clone(),
            crew: crew.clone(),
            timeout: run.settings.timeout(),
            groups: (0..run.settings.consumers).map(|_| Group::default()).collect(),
            generations: seats.iter().map(|_| AtomicI32::new(NO_GENERATION)).collect(),
            has_settled: AtomicBool::new(false),
            must_leave: AtomicBool::new(false),
            rebalances: AtomicU64::new(0),
            commits: AtomicU64::new(0),
            coordinator_changes: AtomicU64::new(0),
        });
        let mut groups = Self { common: common.clone(), threads: Vec::new() };
        for (index, seat) in seats.iter().enumerate() {
            let membership = run.topics.membership(seat.consumer)?;
            let member =
                Member { index, common: common.clone(), seat: seat.clone(), membership, owned: None };
            let thread = thread::Builder::new().name("member".into()).spawn(move || member.run());
            groups.threads.push(thread.context("cannot start a thread: lower --group-members")?);
        }
        common.await_settled(run.settings.group_members as usize)?;
        Ok(groups)
    }

    pub(super) fn leave(self) -> GroupEvents {
        let common = self.common.clone();
        drop(self);
        GroupEvents {
            rebalances: common.rebalances.load(Relaxed),
            commits: common.commits.load(Relaxed),
            coordinator_changes: common.coordinator_changes.load(Relaxed),
            reread_records: common.ledger.reread_records(),
        }
    }
}

impl Drop for Groups {
    fn drop(&mut self) {
        self.common.must_leave.store(true, Relaxed);
        self.threads.iter().for_each(|thread| thread.thread().unpark());
        // One that a dead coordinator holds up is left to end with the process.
        let deadline = Instant::now() + LONGEST_GOODBYE;
        while !self.threads.iter().all(JoinHandle::is_finished) && Instant::now() < deadline {
            thread::sleep(POLL);
        }
    }
}

impl Common {
    fn await_settled(&self, members: usize) -> Result<()> {
        let is_settled = |group: &[AtomicI32]| {
            let first = group[0].load(Relaxed);
            first != NO_GENERATION && group.iter().all(|generation| generation.load(Relaxed) == first)
        };
        // A member that fails knows why, so it is given the time to say.
        let deadline = Instant::now() + self.timeout * 2;
        while !self.generations.chunks(members).all(is_settled) {
            interrupt::check()?;
            if let Some(failure) = self.crew.accord().failure {
                bail!(failure);
            }
            ensure!(
                Instant::now() < deadline,
                "the groups do not settle: check the broker's log, or raise --timeout"
            );
            thread::sleep(POLL);
        }
        self.has_settled.store(true, Relaxed);
        Ok(())
    }
}

impl Member {
    fn run(mut self) {
        if let Err(error) = self.stay() {
            self.common.crew.fail(&error.context(format!("consumer group {}", self.seat.consumer)));
        }
        let _the_run_is_over = self.commit();
        self.membership.leave();
    }

    fn stay(&mut self) -> Result<()> {
        let mut succeeded = Instant::now();
        while !self.common.must_leave.load(Relaxed) {
            let why = match if self.owned.is_none() { self.join() } else { self.beat() } {
                Ok(()) => {
                    succeeded = Instant::now();
                    self.note_coordinator();
                    thread::park_timeout(if self.common.has_settled.load(Relaxed) {
                        INTERVAL
                    } else {
                        SHORT_INTERVAL
                    });
                    continue;
                }
                Err(Setback::Rejoin(why)) => {
                    self.revoke();
                    why
                }
                Err(Setback::Retry(why)) => {
                    thread::park_timeout(SHORT_INTERVAL);
                    why
                }
                Err(Setback::Final(why)) => return Err(why),
            };
            ensure!(
                succeeded.elapsed() < self.common.timeout + INTERVAL,
                "no success within --timeout: {why:#}"
            );
        }
        Ok(())
    }

    fn join(&mut self) -> Result<(), Setback> {
        let partitions = self.membership.join()?;
        let positions = self.membership.committed(&partitions)?;
        self.tell(Assignment::From(positions));
        self.owned = Some(partitions);
        let (common, generation) = (&self.common, self.membership.generation);
        let is_new =
            common.groups[self.seat.consumer as usize].generation.fetch_max(generation, Relaxed) < generation;
        common.rebalances.fetch_add((is_new && common.has_settled.load(Relaxed)).into(), Relaxed);
        common.generations[self.index].store(generation, Relaxed);
        Ok(())
    }

    fn beat(&mut self) -> Result<(), Setback> {
        self.membership.heartbeat()?;
        self.commit()
    }

    fn commit(&mut self) -> Result<(), Setback> {
        let Common { ledger, commits, has_settled, .. } = &*self.common;
        if let Some(owned) =
            self.owned.as_ref().filter(|owned| !owned.is_empty() && has_settled.load(Relaxed))
        {
            self.membership
                .commit(owned, |partition| ledger.account(self.seat.consumer, partition).next_offset)?;
            commits.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    fn revoke(&mut self) {
        self.common.generations[self.index].store(NO_GENERATION, Relaxed);
        self.tell(Assignment::Revoked);
        let _else_the_next_owner_reads_some_again = self.commit();
        self.owned = None;
    }

    fn tell(&self, assignment: Assignment) {
        *lock(&self.seat.news) = Some(assignment);
        self.common.crew.ring(self.seat.thread);
    }

    fn note_coordinator(&self) {
        let now = self.membership.coordinator_id;
        let before = lock(&self.common.groups[self.seat.consumer as usize].coordinator).replace(now);
        self.common.coordinator_changes.fetch_add(before.is_some_and(|before| before != now).into(), Relaxed);
    }
}
