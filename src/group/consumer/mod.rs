//! A consumer group (KIP-848), in which the broker assigns and each member moves at its own pace.
//!
//! A change of members or topics raises the group's epoch. The next heartbeat has a target worked out for
//! every member, and each approaches its own in `reconcile`. No partition is given to one member before
//! another has let go of it. All but the deadlines is stored.

mod classic_members;
mod heartbeat;
mod reconcile;
mod room;
mod subscription;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::protocol::StrBytes;

use super::assign::{self, Seat};
use super::membership::Claim;
use super::record::{Change, Epoch, Phase, Profile, Progress, TargetEpoch};
use super::{Commit, Context, Step, require};
use crate::config::Assignor;
use crate::metadata::Image;
use crate::record::crc32c;
use crate::types::{PartitionId, TopicId};
pub(super) use heartbeat::{Refusal, check_heartbeat};
pub(super) use subscription::{Subscription, Topics};

/// However often the metadata changes, a group looks at it no more often than this.
const REFRESH_INTERVAL_MS: i64 = 250;
/// Before this version of OffsetCommit, the field for the epoch holds a generation.
const FIRST_COMMIT_WITH_EPOCH: i16 = 9;

#[derive(Default)]
pub(super) struct Consumer {
    pub(super) epoch: Epoch,
    pub(super) target_epoch: TargetEpoch,
    pub(super) members: BTreeMap<StrBytes, Member>,
    /// How many members have or are revoking each partition: one, but for a moment while a compacted log loads.
    holders: BTreeMap<PartitionId, u32>,
    /// The version of the metadata that the epoch was last compared with, and when.
    checked: Option<(u64, i64)>,
    /// When the epoch last rose.
    raised_ms: Option<i64>,
}

#[derive(Default)]
pub(super) struct Member {
    pub(super) profile: Profile,
    pub(super) target: Vec<PartitionId>,
    pub(super) progress: Progress,
    session_ends_ms: i64,
    /// Set while the member owes something: to revoke partitions or, if it is classic, to rejoin or sync.
    act_by_ms: Option<i64>,
}

impl Member {
    fn renew_session(&mut self, cx: &Context<'_>) {
        let own_ms = self.profile.classic.as_ref().map(|classic| classic.session_timeout_ms);
        self.session_ends_ms = cx.now_ms + i64::from(own_ms.unwrap_or(cx.config.consumer_session_timeout_ms));
    }

    fn expect_action(&mut self, cx: &Context<'_>) {
        self.act_by_ms = Some(cx.now_ms + i64::from(self.profile.rebalance_timeout_ms));
    }

    fn deadline_ms(&self) -> i64 {
        self.session_ends_ms.min(self.act_by_ms.unwrap_or(i64::MAX))
    }
}

impl Consumer {
    /// Compaction keeps a member's records in the order of their last change, so any may come first.
    pub(super) fn replay(&mut self, change: Change) {
        match change {
            Change::Epoch(new) => self.epoch = new.unwrap_or_default(),
            Change::TargetEpoch(new) => self.target_epoch = new.unwrap_or_default(),
            Change::Profile(id, Some(mut profile)) => {
                profile.subscription = self.shared(profile.subscription);
                self.members.entry(id).or_default().profile = *profile;
            }
            Change::Profile(id, None) => {
                self.replay(Change::Progress(id.clone(), None));
                self.members.remove(&id);
            }
            Change::Target(id, None) | Change::Progress(id, None) if !self.members.contains_key(&id) => {}
            Change::Target(id, new) => self.members.entry(id).or_default().target = new.unwrap_or_default(),
            Change::Progress(id, new) => self.replay_progress(id, new.unwrap_or_default()),
            Change::Offset(..) | Change::Classic(_) => {}
        }
    }

    fn replay_progress(&mut self, id: StrBytes, new: Progress) {
        for partition in new.assigned.keys().chain(new.revoking.keys()) {
            *self.holders.entry(*partition).or_default() += 1;
        }
        let old = std::mem::replace(&mut self.members.entry(id).or_default().progress, new);
        for partition in old.assigned.keys().chain(old.revoking.keys()) {
            match self.holders.get_mut(partition) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.holders.remove(partition)),
            }
        }
    }

    pub(super) fn write(&mut self, step: &mut Step<'_>, change: Change) {
        self.replay(step.record(change));
    }

    /// A member's subscription that equals this one, or else this one.
    fn shared(&self, subscription: Rc<Subscription>) -> Rc<Subscription> {
        let mut known = self.members.values().map(|member| &member.profile.subscription);
        known.find(|known| **known == subscription).cloned().unwrap_or(subscription)
    }

    fn subscriptions(&self) -> impl Iterator<Item = &Rc<Subscription>> {
        let mut seen = BTreeSet::new();
        let all = self.members.values().map(|member| &member.profile.subscription);
        all.filter(move |subscription| seen.insert(Rc::as_ptr(subscription)))
    }

    /// With their numbers of partitions.
    pub(super) fn subscribed_topics(&self, image: &Image) -> BTreeMap<TopicId, i32> {
        self.subscriptions().flat_map(|subscription| subscription.topics(image).to_vec()).collect()
    }

    /// Gives the member `id` this profile, and the partitions of the member `old`, which it replaces unless it is
    /// the same. Then brings the targets up to date.
    fn enrol(&mut self, step: &mut Step<'_>, id: &StrBytes, old: Option<&StrBytes>, profile: Profile) {
        let before = old.map(|old| &self.members[old].profile);
        let affects_targets = before.is_none_or(|before| {
            before.subscription != profile.subscription || before.assignor != profile.assignor
        });
        if old != Some(id) || before != Some(&profile) {
            self.write(step, Change::Profile(id.clone(), Some(Box::new(profile))));
        }
        if let Some(old) = old.filter(|old| *old != id) {
            let Member { target, progress, .. } = &self.members[old];
            let (target, progress) = (target.clone(), progress.handed_over(0));
            self.erase(step, old);
            self.write(step, Change::Target(id.clone(), Some(target)));
            self.write(step, Change::Progress(id.clone(), Some(progress)));
        }
        if affects_targets {
            self.raise_epoch(step);
        }
        self.refresh(step);
        if self.target_epoch.number != self.epoch.number {
            self.assign(step);
        }
    }

    pub(super) fn erase(&mut self, step: &mut Step<'_>, id: &StrBytes) {
        self.write(step, Change::Progress(id.clone(), None));
        self.write(step, Change::Target(id.clone(), None));
        self.write(step, Change::Profile(id.clone(), None));
    }

    fn remove(&mut self, step: &mut Step<'_>, ids: &[StrBytes]) {
        ids.iter().for_each(|id| self.erase(step, id));
        self.raise_epoch(step);
        if self.members.is_empty() {
            // This stores when the group became empty, from which its offsets' retention counts.
            self.assign(step);
        }
    }

    fn topics_hash(&self, image: &Image) -> i64 {
        let topics = self.subscribed_topics(image);
        let bytes = topics.iter().flat_map(|(topic, count)| topic.0.into_iter().chain(count.to_be_bytes()));
        let partitions: i64 = topics.values().map(|&count| i64::from(count)).sum();
        // Never 0, which a converted classic group starts with.
        (partitions + 1) << 32 | i64::from(crc32c(&Vec::from_iter(bytes)))
    }

    fn raise_epoch(&mut self, step: &mut Step<'_>) {
        let Context { image, now_ms, .. } = *step.cx;
        let number = self.epoch.number.checked_add(1).unwrap_or(1);
        self.write(step, Change::Epoch(Some(Epoch { number, topics_hash: self.topics_hash(image) })));
        (self.checked, self.raised_ms) = (Some((image.version(), now_ms)), Some(now_ms));
    }

    /// Raises the epoch if a subscribed topic has come, gone or grown.
    fn refresh(&mut self, step: &mut Step<'_>) {
        let Context { image, now_ms, .. } = *step.cx;
        let is_stale = |(version, at_ms)| version != image.version() && now_ms >= at_ms + REFRESH_INTERVAL_MS;
        if self.checked.is_none_or(is_stale) {
            self.checked = Some((image.version(), now_ms));
            if self.topics_hash(image) != self.epoch.topics_hash {
                self.raise_epoch(step);
            }
        }
    }

    /// The one that most members ask for, or else the first that the broker has.
    pub(super) fn assignor(&self, cx: &Context<'_>) -> Assignor {
        let votes = |assignor: &Assignor| {
            self.members
                .values()
                .filter(|member| member.profile.assignor.as_deref() == Some(assignor.name()))
                .count()
        };
        cx.config
            .assignors
            .iter()
            .copied()
            .rev()
            .max_by_key(votes)
            .expect("the configuration has an assignor")
    }

    fn assign(&mut self, step: &mut Step<'_>) {
        let cx = step.cx;
        if self.topics_hash(cx.image) != self.epoch.topics_hash {
            self.raise_epoch(step);
        }
        let seats = self.members.iter().map(|(id, member)| Seat {
            rank: member.profile.instance.as_ref().unwrap_or(id),
            topics: member.profile.subscription.topics(cx.image),
            before: &member.target,
        });
        let targets = assign::assign(self.assignor(cx), &Vec::from_iter(seats));
        let moved = self.members.iter().zip(targets).filter(|((_, member), target)| member.target != *target);
        for change in Vec::from_iter(moved.map(|((id, _), target)| Change::Target(id.clone(), Some(target))))
        {
            self.write(step, change);
        }
        let number = self.epoch.number;
        self.write(step, Change::TargetEpoch(Some(TargetEpoch { number, wall_ms: cx.wall_ms })));
        step.note(format_args!("enters epoch {number} with {} member(s)", self.members.len()));
    }

    pub(super) fn renew_deadlines(&mut self, cx: &Context<'_>) {
        for member in self.members.values_mut() {
            member.renew_session(cx);
            if member.act_by_ms.is_some() || member.progress.phase == Phase::Revoking {
                member.expect_action(cx);
            }
        }
    }

    pub(super) fn deadline_ms(&self) -> Option<i64> {
        self.members.values().map(Member::deadline_ms).min()
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        let now_ms = step.cx.now_ms;
        let mut late = Vec::new();
        for (id, member) in self.members.iter().filter(|(_, member)| member.deadline_ms() <= now_ms) {
            let silent = member.session_ends_ms <= now_ms;
            let why = if silent { "its session ran out" } else { "it did not follow a rebalance in time" };
            step.note(format_args!("drops member {id:?}: {why}"));
            late.push(id.clone());
        }
        if !late.is_empty() {
            self.remove(step, &late);
        }
        // Classic members' heartbeats write nothing, and there may be no others.
        if !self.members.is_empty() {
            self.refresh(step);
        }
    }

    fn id_of_instance(&self, instance: &StrBytes) -> Option<&StrBytes> {
        let mut members = self.members.iter();
        members.find(|(_, member)| member.profile.instance.as_ref() == Some(instance)).map(|(id, _)| id)
    }

    fn member(&self, id: &StrBytes, instance: Option<&StrBytes>) -> Result<&Member, ResponseError> {
        match (self.members.get(id), instance) {
            (Some(member), _) if instance.is_none() || member.profile.instance.as_ref() == instance => {
                Ok(member)
            }
            (_, Some(instance)) if self.id_of_instance(instance).is_some() => Err(FencedInstanceId),
            _ => Err(UnknownMemberId),
        }
    }

    /// A member that has not yet heard of its newest epoch may commit for the partitions that it had already.
    pub(super) fn check_commit(
        &self,
        claim: Claim<'_>,
        kind: Commit,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ResponseError> {
        let Member { profile, progress, .. } = self.member(claim.member, None)?;
        // Whether the sender takes the number for a generation.
        let is_classic = profile.classic.is_some() || kind == Commit::Transactional;
        require(is_classic || kind.is_plain_from(FIRST_COMMIT_WITH_EPOCH), UnsupportedVersion)?;
        let had = |partition| {
            let since = progress.assigned.get(&partition).or(progress.revoking.get(&partition));
            since.is_some_and(|&since| since <= claim.generation)
        };
        let is_valid =
            claim.generation == progress.epoch || claim.generation < progress.epoch && partitions.all(had);
        require(is_valid, if is_classic { IllegalGeneration } else { StaleMemberEpoch })
    }

    pub(super) fn check_fetch(&self, id: &StrBytes, epoch: i32) -> Result<(), ResponseError> {
        require(self.member(id, None)?.progress.epoch == epoch, StaleMemberEpoch)
    }
}
