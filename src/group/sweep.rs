//! Walks over the groups, a few at a time, and removes the offsets that have expired or whose topic is gone.
//!
//! An offset is kept while a member may read its topic. After that it lasts `offsets.retention.minutes` from its
//! commit or from when the group became empty, whichever is later. An empty group goes with its last offset.

use kafka_protocol::protocol::StrBytes;

use super::groups::{Group, Groups};
use super::membership::Membership;
use super::record::{Change, Committed};
use super::{Context, Effects, Step};

/// A step ends with the group that takes it past this many groups and offsets.
const VISITS_PER_STEP: usize = 2000;

#[derive(Default)]
pub(super) struct Sweep {
    /// The first group that the walk under way has yet to see.
    next: Option<StrBytes>,
    /// Whether that walk also looks for what has expired.
    expires: bool,
    next_expiry_ms: i64,
}

impl Sweep {
    /// Topics may have been deleted meanwhile.
    pub(super) fn resume(&mut self, cx: &Context<'_>) {
        self.next = Some(StrBytes::default());
        self.next_expiry_ms = cx.now_ms.saturating_add(cx.config.retention_check_interval_ms);
    }

    pub(super) fn deadline_ms(&self) -> i64 {
        if self.next.is_some() { 0 } else { self.next_expiry_ms }
    }
}

impl Groups {
    /// Has the offsets of deleted topics removed by the next ticks.
    pub(crate) fn note_topic_deletion(&mut self) {
        self.sweep.next = Some(StrBytes::default());
    }

    pub(super) fn continue_sweep(&mut self, cx: &Context<'_>, effects: &mut Effects) {
        if self.sweep.next.is_none() && cx.now_ms >= self.sweep.next_expiry_ms {
            self.sweep.resume(cx);
            self.sweep.expires = true;
        }
        let (expires, mut visits) = (self.sweep.expires, 0);
        while let Some(from) = self.sweep.next.take() {
            let mut ids = self.groups.range(from..).map(|(id, _)| id.clone());
            let Some(id) = ids.next() else { break };
            self.sweep.next = ids.next();
            self.step(cx, &id, effects, |group, step| {
                visits += 1 + group.offsets.iter().len();
                group.sweep(step, expires);
            });
            if visits >= VISITS_PER_STEP {
                break;
            }
        }
        self.sweep.expires &= self.sweep.next.is_some();
    }
}

impl Group {
    fn sweep(&mut self, step: &mut Step<'_>, expires: bool) {
        let cx = step.cx;
        let subscribed = if expires { self.membership.subscribed_topics(cx.image) } else { None };
        let emptied_wall_ms = match &self.membership {
            Membership::Classic(classic) if classic.is_empty() => classic.stored_wall_ms,
            Membership::Consumer(consumer) if consumer.members.is_empty() => consumer.target_epoch.wall_ms,
            _ => 0,
        };
        let has_expired = |topic: &StrBytes, committed: &Committed| {
            let usual_ms = committed.wall_ms.max(emptied_wall_ms).saturating_add(cx.config.retention_ms);
            let is_unused = subscribed.as_ref().is_some_and(|subscribed| !subscribed.contains(topic));
            is_unused && cx.wall_ms >= committed.expires_wall_ms.unwrap_or(usual_ms)
        };
        // A deletion would take with it what a transaction is about to commit.
        let doomed = self.offsets.iter().filter(|&(topic, index, kept)| {
            (!kept.is_current(cx.image) || has_expired(topic, kept))
                && !self.offsets.pending.may_commit(topic, index, cx.image)
        });
        for change in
            Vec::from_iter(doomed.map(|(topic, index, _)| Change::Offset(topic.clone(), index, None)))
        {
            self.replay(step.group, step.record(change));
        }
        let expects_members =
            matches!(&self.membership, Membership::Classic(classic) if classic.expects_members());
        if expires && self.offsets.is_empty() && self.membership.is_empty() && !expects_members {
            self.membership.delete(step);
        }
    }
}
