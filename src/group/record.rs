//! What groups store. A record replaces the last one with its key, and `None` deletes that one.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;

use super::consumer::Subscription;
use super::{Client, Protocol};
use crate::types::{PartitionId, TopicId};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Record {
    pub(super) group: StrBytes,
    pub(super) change: Change,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Change {
    /// By topic name and partition.
    Offset(StrBytes, i32, Option<Committed>),
    /// All of a classic group. The rest are the parts of a consumer group, some by member id.
    Classic(Option<Generation>),
    Epoch(Option<Epoch>),
    TargetEpoch(Option<TargetEpoch>),
    Profile(StrBytes, Option<Box<Profile>>),
    /// The partitions that a member is to have, in order.
    Target(StrBytes, Option<Vec<PartitionId>>),
    Progress(StrBytes, Option<Progress>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Committed {
    pub(super) offset: i64,
    pub(super) leader_epoch: i32,
    pub(super) metadata: StrBytes,
    pub(super) wall_ms: i64,
    /// Tells this topic from a later one of the same name.
    pub(super) topic: TopicId,
    /// Set if the client chose how long the offset is kept.
    pub(super) expires_wall_ms: Option<i64>,
}

/// A classic group that is stable or empty. Rebalances under way are not stored.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Generation {
    pub(super) protocol_type: StrBytes,
    pub(super) number: i32,
    pub(super) protocol: Option<StrBytes>,
    pub(super) leader: Option<StrBytes>,
    pub(super) wall_ms: i64,
    pub(super) members: Vec<Seat>,
}

/// One member of a generation.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Seat {
    pub(super) id: StrBytes,
    pub(super) identity: Identity,
    pub(super) metadata: Bytes,
    pub(super) assignment: Bytes,
}

/// What a classic member says of itself when it joins.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Identity {
    pub(super) instance: Option<StrBytes>,
    pub(super) client: Client,
    pub(super) rebalance_timeout_ms: i32,
    pub(super) session_timeout_ms: i32,
}

/// Rises whenever the members, or the partitions that they subscribe to, change.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Epoch {
    pub(super) number: i32,
    /// Of the subscribed topics' ids and partition counts.
    pub(super) topics_hash: i64,
}

/// The epoch for which the members' targets were worked out, and when.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct TargetEpoch {
    pub(super) number: i32,
    pub(super) wall_ms: i64,
}

/// What a member of a consumer group has said of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Profile {
    pub(super) instance: Option<StrBytes>,
    pub(super) rack: Option<StrBytes>,
    pub(super) client: Client,
    pub(super) subscription: Rc<Subscription>,
    pub(super) rebalance_timeout_ms: i32,
    pub(super) assignor: Option<StrBytes>,
    /// Set if the member speaks the classic protocol.
    pub(super) classic: Option<ClassicProfile>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ClassicProfile {
    pub(super) session_timeout_ms: i32,
    /// Never empty.
    pub(super) protocols: Vec<Protocol>,
}

/// Partitions, each with the epoch in which the member was given it.
pub(super) type Held = BTreeMap<PartitionId, i32>;

/// How far a member has come towards its target.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Progress {
    pub(super) epoch: i32,
    pub(super) previous_epoch: i32,
    pub(super) phase: Phase,
    pub(super) assigned: Held,
    pub(super) revoking: Held,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Stable = 0,
    /// It must give up partitions before it enters the next epoch.
    Revoking = 1,
    /// Some of its partitions are still another member's.
    Waiting = 2,
}
