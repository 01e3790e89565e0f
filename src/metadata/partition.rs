//! One partition: where its replicas are, which of them may lead it, and where it is moving.

use borsh::{BorshDeserialize, BorshSerialize};

use crate::types::{BrokerId, LeaderEpoch, ShardIndex};

/// Where one copy of a partition lives.
pub(crate) type Replica = (BrokerId, ShardIndex);

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Partition {
    /// At most one on each broker. The first is the preferred leader, and those being removed come last.
    pub(crate) replicas: Box<[Replica]>,
    /// Live brokers, the leader among them. Empty exactly when there is no leader.
    pub(crate) isr: Box<[BrokerId]>,
    /// Outside the ISR, yet holding every committed record (KIP-966). That stays true only because the leader
    /// freezes its high watermark while there are any.
    pub(crate) eligible: Box<[BrokerId]>,
    /// May hold nothing: they have not been in sync since they were assigned, or since their broker lost a disk.
    pub(crate) blank: Box<[BrokerId]>,
    pub(crate) leader_broker: Option<BrokerId>,
    /// Set only while there is no leader.
    pub(crate) last_leader: Option<BrokerId>,
    /// Rises when the leader changes, also to or from none, and when a replica is removed or changes shard.
    pub(crate) leader_epoch: LeaderEpoch,
    /// Rises with every change.
    pub(crate) version: i32,
    pub(crate) moving: Option<Box<Move>>,
}

/// A reassignment in progress (KIP-455).
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Move {
    pub(crate) adding: Box<[BrokerId]>,
    pub(crate) removing: Box<[BrokerId]>,
    pub(crate) bytes_per_second: Option<u64>,
    /// What cancelling goes back to, in order.
    pub(crate) original: Box<[BrokerId]>,
}

impl Partition {
    /// A new partition, led by its first replica and with every replica in sync.
    pub(crate) fn new(replicas: Box<[Replica]>) -> Self {
        Self {
            isr: replicas.iter().map(|&(broker, _)| broker).collect(),
            eligible: Box::default(),
            blank: Box::default(),
            leader_broker: Some(replicas[0].0),
            last_leader: None,
            leader_epoch: LeaderEpoch(0),
            version: 0,
            moving: None,
            replicas,
        }
    }

    pub(crate) fn leader(&self) -> Option<Replica> {
        self.replica_on(self.leader_broker?)
    }

    pub(crate) fn replica_on(&self, broker: BrokerId) -> Option<Replica> {
        self.replicas.iter().copied().find(|&(id, _)| id == broker)
    }

    pub(crate) fn shard_on(&self, broker: BrokerId) -> Option<ShardIndex> {
        self.replica_on(broker).map(|(_, shard)| shard)
    }

    /// The brokers that hold a replica.
    pub(crate) fn brokers(&self) -> impl Iterator<Item = BrokerId> {
        self.replicas.iter().map(|&(broker, _)| broker)
    }

    /// The replicas that are left once a move is complete.
    pub(crate) fn target(&self) -> &[Replica] {
        let removing = self.moving.as_ref().map_or(0, |moving| moving.removing.len());
        &self.replicas[..self.replicas.len() - removing]
    }

    /// `min.insync.replicas`, held to the number of replicas both before and after a move.
    pub(crate) fn min_isr(&self, configured: usize) -> usize {
        let before = self.moving.as_ref().map_or(usize::MAX, |moving| moving.original.len());
        configured.min(before).min(self.target().len()).max(1)
    }

    pub(super) fn is_sound(&self) -> bool {
        can_move(&self.replicas, self.moving.as_deref())
    }

    pub(super) fn apply(&mut self, change: PartitionChange) {
        let mut is_new_epoch = change.leader_broker != self.leader_broker;
        if let Some(placement) = change.placement {
            is_new_epoch |= self.replicas.iter().any(|replica| !placement.replicas.contains(replica));
            (self.replicas, self.moving) = (placement.replicas, placement.moving);
        }
        (self.isr, self.eligible, self.blank) = (change.isr, change.eligible, change.blank);
        (self.leader_broker, self.last_leader) = (change.leader_broker, change.last_leader);
        self.leader_epoch.0 = self.leader_epoch.0.wrapping_add(is_new_epoch.into());
        self.version = self.version.wrapping_add(1);
    }
}

/// A partition's next state. Its leader epoch and version follow from the difference.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct PartitionChange {
    pub(super) index: u32,
    /// Left out if it stays, as it does when a broker fails.
    pub(super) placement: Option<Placement>,
    isr: Box<[BrokerId]>,
    eligible: Box<[BrokerId]>,
    blank: Box<[BrokerId]>,
    leader_broker: Option<BrokerId>,
    last_leader: Option<BrokerId>,
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(super) struct Placement {
    replicas: Box<[Replica]>,
    moving: Option<Box<Move>>,
}

/// A move removes no more replicas than there are.
fn can_move(replicas: &[Replica], moving: Option<&Move>) -> bool {
    moving.is_none_or(|moving| moving.removing.len() <= replicas.len())
}

impl PartitionChange {
    pub(super) fn is_sound(&self) -> bool {
        self.placement.as_ref().is_none_or(|it| can_move(&it.replicas, it.moving.as_deref()))
    }

    pub(crate) fn between(index: usize, before: &Partition, after: Partition) -> Self {
        let Partition { replicas, moving, isr, eligible, blank, leader_broker, last_leader, .. } = after;
        let stays = replicas == before.replicas && moving == before.moving;
        let placement = (!stays).then_some(Placement { replicas, moving });
        Self { index: index as u32, placement, isr, eligible, blank, leader_broker, last_leader }
    }
}
