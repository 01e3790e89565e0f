//! What a partition's leader knows of its followers in one epoch: how far the high watermark may go, and
//! who should join or leave the ISR.
//!
//! Only the controller changes the ISR. Until it has, the watermark waits for the old members and the
//! proposed ones, so a replica that may be elected always has every committed record.

use std::time::Duration;

use crate::controller::IsrChange;
use crate::metadata::Partition;
use crate::types::{BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionId};

/// Under a steady load a follower may never be level with a watermark that does not wait for it. So once it is
/// less than this far behind, the watermark does wait, for as long again.
const CLOSE_BEHIND: Duration = Duration::from_millis(200);

pub(crate) struct Leadership {
    me: BrokerId,
    epoch: LeaderEpoch,
    /// Of the partition in the metadata. A proposal is pending until this moves.
    version: i32,
    is_short: bool,
    followers: Vec<Follower>,
    proposal: Option<Vec<(BrokerId, BrokerEpoch)>>,
}

/// The leader's own log.
#[derive(Clone, Copy)]
pub(crate) struct Ends {
    pub(crate) start: Offset,
    /// Where the current epoch begins.
    pub(crate) epoch_start: Offset,
    pub(crate) committed: Offset,
    pub(crate) appended: Offset,
}

struct Follower {
    id: BrokerId,
    standing: Standing,
    /// None until its log is known to be a prefix of the leader's.
    report: Option<Report>,
    /// When it last had all that the leader had.
    level_at: Duration,
    /// The leader's end at some time, which counts as `level_at` once the follower gets there.
    goal: Option<(Offset, Duration)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Out,
    AwaitedUntil(Duration),
    Proposed,
    InSync,
}

#[derive(Clone, Copy)]
struct Report {
    run: BrokerEpoch,
    start: Offset,
    durable: Offset,
}

impl Follower {
    fn durable(&self) -> Offset {
        self.report.map_or(Offset(0), |report| report.durable)
    }

    /// Returns whether `level_at` has moved.
    fn observe(&mut self, appended: Offset, now: Duration) -> bool {
        let Some(Report { durable, .. }) = self.report else { return false };
        let (goal, set_at) = *self.goal.get_or_insert((appended, now));
        if durable < goal {
            return false;
        }
        self.level_at = if durable >= appended { now } else { set_at };
        self.goal = Some((appended, now));
        true
    }
}

impl Leadership {
    pub(crate) fn new(me: BrokerId, assigned: &Partition, min_isr: usize, now: Duration) -> Self {
        let (epoch, version) = (assigned.leader_epoch, assigned.version);
        let mut new = Self { me, epoch, version, is_short: false, followers: Vec::new(), proposal: None };
        new.update(assigned, min_isr, now);
        new
    }

    /// Takes in newer metadata of the same leader epoch. `min_isr` is the topic's setting.
    pub(crate) fn update(&mut self, assigned: &Partition, min_isr: usize, now: Duration) {
        if std::mem::replace(&mut self.version, assigned.version) != assigned.version {
            self.proposal = None;
        }
        // Eligible replicas count as complete, whatever this broker takes the minimum to be.
        self.is_short = assigned.isr.len() < assigned.min_isr(min_isr) || !assigned.eligible.is_empty();
        self.followers.retain(|follower| assigned.shard_on(follower.id).is_some());
        for id in assigned.brokers().filter(|&id| id != self.me) {
            let place = self.followers.iter().position(|follower| follower.id == id).unwrap_or_else(|| {
                let new = Follower { id, standing: Standing::Out, report: None, level_at: now, goal: None };
                self.followers.push(new);
                self.followers.len() - 1
            });
            let standing = &mut self.followers[place].standing;
            if assigned.isr.contains(&id) {
                *standing = Standing::InSync;
            } else if *standing != Standing::Proposed || self.proposal.is_none() {
                *standing = Standing::Out;
            }
        }
    }

    pub(crate) fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    /// Whether there are too few replicas in sync for anything to be committed.
    pub(crate) fn is_short(&self) -> bool {
        self.is_short
    }

    pub(crate) fn has_follower(&self, id: BrokerId) -> bool {
        self.followers.iter().any(|follower| follower.id == id)
    }

    /// Whether the watermark waits for this follower.
    pub(crate) fn awaits(&self, id: BrokerId) -> bool {
        self.awaited().any(|follower| follower.id == id)
    }

    pub(crate) fn awaited_count(&self) -> usize {
        self.awaited().count()
    }

    fn awaited(&self) -> impl Iterator<Item = &Follower> {
        self.followers.iter().filter(|follower| follower.standing != Standing::Out)
    }

    /// How far the high watermark may go.
    pub(crate) fn in_sync(&self) -> Offset {
        #[cfg(test)]
        if super::sabotage::is(super::sabotage::Sabotage::AcknowledgeEarly) {
            return Offset(i64::MAX);
        }
        if self.is_short { Offset(0) } else { least(self.awaited().map(Follower::durable)) }
    }

    /// How far every follower has come, in sync or not.
    pub(crate) fn everywhere(&self) -> Offset {
        least(self.followers.iter().map(Follower::durable))
    }

    /// The least start offset among the followers that could be elected.
    pub(crate) fn in_sync_start(&self) -> Offset {
        // An eligible replica hears of no deletion, and would bring the records back.
        if self.is_short {
            return Offset(0);
        }
        least(self.awaited().map(|follower| follower.report.map_or(Offset(0), |report| report.start)))
    }

    /// Takes in what a follower has made durable. `run` is its broker's epoch.
    pub(crate) fn report(&mut self, id: BrokerId, run: BrokerEpoch, start: Offset, durable: Offset) {
        let Some(follower) = self.followers.iter_mut().find(|follower| follower.id == id) else { return };
        // An old connection may still deliver after a new one has.
        if follower.report.is_none_or(|known| (known.run, known.durable) <= (run, durable)) {
            follower.report = Some(Report { run, start, durable });
        }
    }

    /// Proposes a new ISR if one is due and none is pending, and returns whether it has. `is_live` says
    /// whether a broker may join in that run.
    pub(crate) fn review(
        &mut self,
        ends: Ends,
        now: Duration,
        max_lag: Duration,
        is_live: impl Fn(BrokerId, BrokerEpoch) -> bool,
    ) -> bool {
        let is_lagging = |follower: &Follower| now.saturating_sub(follower.level_at) > max_lag;
        let mut is_due = false;
        for follower in &mut self.followers {
            let is_close = follower.observe(ends.appended, now) && now - follower.level_at < CLOSE_BEHIND;
            if matches!(follower.standing, Standing::AwaitedUntil(until) if now >= until) {
                follower.standing = Standing::Out;
            }
            match (follower.standing, follower.report) {
                _ if self.proposal.is_some() => {}
                (Standing::InSync, _) => is_due |= is_lagging(follower),
                (_, Some(Report { run, start, durable }))
                    if !is_lagging(follower) && is_live(follower.id, run) =>
                {
                    if durable >= ends.committed.max(ends.epoch_start) && start >= ends.start {
                        (follower.standing, is_due) = (Standing::Proposed, true);
                    } else if is_close && follower.standing == Standing::Out {
                        follower.standing = Standing::AwaitedUntil(now + CLOSE_BEHIND);
                    }
                }
                _ => {}
            }
        }
        if is_due {
            let members = self.followers.iter().filter(|follower| {
                matches!(follower.standing, Standing::InSync | Standing::Proposed) && !is_lagging(follower)
            });
            // The controller looks at the broker epochs of newcomers only.
            let members =
                members.map(|member| (member.id, member.report.map(|it| it.run).unwrap_or_default()));
            self.proposal = Some([(self.me, BrokerEpoch::default())].into_iter().chain(members).collect());
        }
        is_due
    }

    /// What to send the controller, again and again until the metadata changes.
    pub(crate) fn proposal(&self, id: PartitionId) -> Option<IsrChange> {
        Some(IsrChange { id, leader_epoch: self.epoch, version: self.version, isr: self.proposal.clone()? })
    }
}

fn least(offsets: impl Iterator<Item = Offset>) -> Offset {
    offsets.min().unwrap_or(Offset(i64::MAX))
}
