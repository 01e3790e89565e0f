//! Moves one member towards its target: it first gives up what it loses, and then gets what is free.

use std::collections::BTreeSet;

use kafka_protocol::protocol::StrBytes;

use super::{Consumer, Member};
use crate::group::Step;
use crate::group::record::{Change, Held, Phase, Progress};
use crate::metadata::Image;
use crate::types::PartitionId;

impl Progress {
    /// For a static member that has stopped: the next one gets its assignment, and has nothing to revoke.
    pub(super) fn handed_over(&self, epoch: i32) -> Progress {
        let assigned = self.assigned.keys().map(|&partition| (partition, 0)).collect();
        Progress { epoch, assigned, ..Progress::default() }
    }
}

impl Consumer {
    /// `owned` is what the member says it has, if it says. Returns whether its assignment changed.
    pub(super) fn reconcile(
        &mut self,
        step: &mut Step<'_>,
        id: &StrBytes,
        owned: Option<&BTreeSet<PartitionId>>,
    ) -> bool {
        let member = &self.members[id];
        let next = self.next_progress(step.cx.image, member, owned);
        let Some(next) = next.filter(|next| *next != member.progress) else { return false };
        let (reassigned, phase) = (!next.assigned.keys().eq(member.progress.assigned.keys()), next.phase);
        self.write(step, Change::Progress(id.clone(), Some(next)));
        self.members.entry(id.clone()).and_modify(|member| match phase {
            Phase::Revoking => member.expect_action(step.cx),
            Phase::Stable | Phase::Waiting => member.act_by_ms = None,
        });
        reassigned
    }

    fn next_progress(
        &self,
        image: &Image,
        member: &Member,
        owned: Option<&BTreeSet<PartitionId>>,
    ) -> Option<Progress> {
        let (now, epoch) = (&member.progress, self.target_epoch.number);
        let owns_any =
            |held: &Held| held.keys().any(|partition| owned.is_none_or(|owned| owned.contains(partition)));
        if now.phase == Phase::Stable && now.epoch == epoch {
            return None;
        }
        // Until it has let go, a member only loses the topics that it has unsubscribed from.
        if owns_any(&now.revoking) {
            let (topics, mut next) = (member.profile.subscription.topics(image), now.clone());
            let is_unread = |partition: &PartitionId, _: &mut i32| {
                topics.binary_search_by_key(&partition.topic, |(topic, _)| *topic).is_err()
            };
            next.revoking.extend(next.assigned.extract_if(.., is_unread));
            return Some(next);
        }
        let is_kept = |(partition, _): &(PartitionId, i32)| member.target.binary_search(partition).is_ok();
        let (mut assigned, revoking): (Held, Held) = now.assigned.clone().into_iter().partition(is_kept);
        if owns_any(&revoking) {
            return Some(Progress { phase: Phase::Revoking, assigned, revoking, ..*now });
        }
        for partition in member.target.iter().filter(|partition| self.is_free_for(member, partition)) {
            assigned.insert(*partition, epoch);
        }
        Some(Progress {
            epoch,
            previous_epoch: if now.epoch == epoch { now.previous_epoch } else { now.epoch },
            phase: if assigned.len() == member.target.len() { Phase::Stable } else { Phase::Waiting },
            assigned,
            revoking: Held::new(),
        })
    }

    /// Whether nobody has the partition, once `member` has let go of what it was revoking.
    pub(super) fn is_free_for(&self, member: &Member, partition: &PartitionId) -> bool {
        !self.holders.contains_key(partition) || member.progress.revoking.contains_key(partition)
    }
}
