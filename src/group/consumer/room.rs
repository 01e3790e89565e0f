//! The memory that a consumer group takes, and whether it has room for a member.

use std::rc::Rc;

use kafka_protocol::protocol::StrBytes;

use super::{Consumer, Member};
use crate::group::record::Profile;
use crate::group::{Context, protocols_bytes, text_bytes};

/// A partition's share of the targets, the assignments and the index of holders.
const PARTITION_BYTES: usize = 128;
/// Each is matched against every topic when the metadata changes.
const MAX_PATTERNS: usize = 100;

impl Member {
    fn partitions_bytes(&self) -> usize {
        let held = self.progress.assigned.len() + self.progress.revoking.len();
        held.max(self.target.len()) * PARTITION_BYTES
    }
}

/// The subscription is shared, but each member's record and description has a copy of its text.
fn profile_bytes(id: &str, profile: &Profile) -> usize {
    let protocols = profile.classic.as_ref().map_or(0, |classic| protocols_bytes(&classic.protocols));
    let texts = [&profile.instance, &profile.rack].map(text_bytes).iter().sum::<usize>();
    1024 + id.len() + profile.client.id.len() + texts + protocols + profile.subscription.copy_bytes()
}

impl Consumer {
    pub(in crate::group) fn size_bytes(&self) -> usize {
        let members = self.members.iter();
        let members =
            members.map(|(id, member)| profile_bytes(id, &member.profile) + member.partitions_bytes());
        size_of::<Self>() + members.chain(self.subscriptions().map(|known| known.size_bytes())).sum::<usize>()
    }

    /// Whether a member may have `profile`, in place of the member `old` if there is one.
    pub(super) fn check_admission(
        &self,
        cx: &Context<'_>,
        old: Option<&StrBytes>,
        profile: &Profile,
    ) -> Result<(), String> {
        let max_size = cx.config.consumer_max_size;
        if old.is_none() && self.members.len() >= max_size {
            return Err(format!("The group has {max_size} members, which is group.consumer.max.size."));
        }
        let old_bytes = old.map_or(0, |id| profile_bytes("", &self.members[id].profile));
        let mut more_bytes = profile_bytes("", profile).saturating_sub(old_bytes);
        let subscription = &profile.subscription;
        if !self.subscriptions().any(|known| Rc::ptr_eq(known, subscription)) {
            let patterns = self.subscriptions().filter(|known| known.pattern().is_some());
            if subscription.pattern().is_some() && patterns.count() >= MAX_PATTERNS {
                return Err(format!(
                    "The group has {MAX_PATTERNS} different subscriptions by pattern: use fewer."
                ));
            }
            let (known, topics) = (self.subscribed_topics(cx.image), subscription.topics(cx.image));
            let added = topics.iter().filter(|(topic, _)| !known.contains_key(topic));
            more_bytes += added.map(|&(_, count)| count as usize * PARTITION_BYTES).sum::<usize>();
            more_bytes += subscription.size_bytes();
        }
        if more_bytes > cx.room_bytes {
            return Err(
                "The broker's memory for groups is full: raise `memory`, or delete groups.".to_owned()
            );
        }
        Ok(())
    }
}
