//! The checks that run after every step of a broker, and after every change of the agreed metadata.
//!
//! Only the `scribe` reads records. One leader writes all of an epoch, so two logs that have the same epoch at an offset
//! should be the same up to there. The clients and the audit check that they are.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::cluster::Cluster;
use super::faults::Moment;
use super::ledger::{Holds, Ledger};
use super::node::{Harm, Node};
use super::scenario::Losses;
use crate::metadata::name::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::metadata::{self, Image, Replica};
use crate::shard::inspect::{Inspected, Offsets};
use crate::types::{BrokerId, LeaderEpoch, PartitionId};

#[derive(Default)]
pub(super) struct Watch {
    /// Who has led in each epoch: the broker with its shard, and the process.
    leaders: RefCell<BTreeMap<(PartitionId, LeaderEpoch), (Replica, u64)>>,
}

/// How one process's replicas stood when they were last checked, each with its shard.
pub(super) type Seen = RefCell<BTreeMap<PartitionId, (u16, Offsets)>>;

impl Cluster {
    pub(super) fn check_node(&self, node: &Node) {
        let Some(process) = node.process().filter(|process| process.has_changed()) else { return };
        let has_transactions = self.scenario.transactors > 0;
        for (_, shard) in process.shards.borrow().iter().filter(|_| has_transactions) {
            shard.inspect_appends(|id, batch| self.note_append(node.id, id, batch));
        }
        process.for_each_replica(|shard, replica| {
            let (id, now) = (replica.id(), replica.offsets());
            let before = process.seen.borrow_mut().insert(id, (shard.0, now));
            if before == Some((shard.0, now)) {
                return;
            }
            let (name, host) = (self.ledger(id).name.clone(), &node.host);
            self.trace(format_args!("{name}: on {host}/{shard} {now}"));
            if let Some((_, before)) = before {
                self.check_step(node, id, before, now);
            }
            if let Some(epoch) = now.elected_in {
                let this = ((node.id, shard), process.incarnation);
                let first = *self.watch.leaders.borrow_mut().entry((id, epoch)).or_insert(this);
                assert_eq!(first, this, "{name}: epoch {epoch} has two leaders");
            }
            let has_advanced = self.ledger(id).note_replica(host, replica);
            if has_advanced && has_transactions {
                self.note_commits((node.id, shard), replica);
            }
            if has_advanced {
                self.check_partition(id);
            } else {
                self.check_complete(node.id, replica);
            }
            self.ledger(id).check_stable_offset(host, now);
        });
    }

    fn check_step(&self, node: &Node, id: PartitionId, before: Offsets, now: Offsets) {
        let name = self.ledger(id).name.clone();
        if now.is_shut && !before.is_shut {
            self.meet(Moment::BeforeCut, node.id);
        }
        if now.is_shut && before.is_shut {
            let has_grown = now.appended > before.appended.max(now.start);
            assert!(!has_grown, "{name}: a replica that is being cut grows from {before} to {now}");
            if now.elected_in.is_some() && before.elected_in.is_none() {
                self.count("elections during a cut");
            }
        }
        if now.leads_in().is_some() && now.leads_in() == before.leads_in() {
            let has_fallen = now.appended < before.appended || now.watermark < before.watermark;
            assert!(!has_fallen, "{name}: a leader goes back from {before} to {now}");
        }
        if now.appended < before.appended {
            self.count("truncations");
            if self.ledger(id).history.has_marker_in(now.appended..before.appended) {
                self.count("truncations of a marker");
            }
            self.meet(Moment::Cut, node.id);
        } else if now.start > before.appended {
            self.count("restarts at the leader's start");
            self.meet(Moment::Cut, node.id);
        }
    }

    fn check_partition(&self, id: PartitionId) {
        for node in &self.nodes {
            node.process().inspect(|process| {
                process.for_each_replica(|_, replica| {
                    if replica.id() == id {
                        self.check_complete(node.id, replica);
                    }
                });
            });
        }
    }

    /// Whoever could be elected holds all that is committed.
    fn check_complete(&self, broker: BrokerId, replica: &Inspected<'_>) {
        let (image, id) = (self.quorum.image(), replica.id());
        let Some(partition) = image.topic_by_id(id.topic).and_then(|topic| topic.partition(id.index)) else {
            return;
        };
        let ledger = self.ledger(id);
        if is_candidate(partition, broker) && !ledger.is_forfeit {
            let (name, (end, epoch), offsets) = (&ledger.name, ledger.committed, replica.offsets());
            assert!(
                offsets.durable >= end && ledger.matches(replica),
                "{name}: broker {broker} could be elected, but lacks committed records. They end at {end} in \
                 epoch {epoch:?}, and it has {offsets}"
            );
        }
    }

    pub(super) fn check_metadata(&self, before: &Image) {
        let image = self.quorum.image();
        for topic in image.topics() {
            for (index, partition) in (0..).zip(&topic.partitions) {
                let id = PartitionId { topic: topic.id, index };
                let earlier = before.topic_by_id(topic.id).and_then(|topic| topic.partition(index));
                if earlier == Some(partition) {
                    continue;
                }
                let has =
                    |name: &str, word| topic.overrides.get(name).is_some_and(|value| value.contains(word));
                self.ledgers.borrow_mut().entry(id).or_insert_with(|| {
                    let mut ledger = Ledger::default();
                    ledger.name = format!("{}-{index}", topic.name);
                    ledger.holds = match &*topic.name {
                        OFFSETS_TOPIC => Holds::Offsets,
                        TRANSACTIONS_TOPIC => Holds::Transactions,
                        _ => Holds::Records,
                    };
                    ledger.is_compacted = has("cleanup.policy", "compact");
                    ledger.has_retention = has("retention.ms", "") || has("retention.bytes", "");
                    ledger
                });
                self.trace(format_args!(
                    "{}: in image {} {}",
                    self.ledger(id).name,
                    image.version(),
                    describe(partition)
                ));
                earlier.inspect(|earlier| self.check_change(id, earlier, partition));
                self.check_partition(id);
            }
        }
        for node in self.nodes.iter().filter(|node| node.harm.get() != Harm::None) {
            let mut held = image
                .topics()
                .flat_map(|topic| &topic.partitions)
                .filter(|held| held.shard_on(node.id).is_some());
            let is_registered = node
                .process()
                .zip(image.broker(node.id))
                .is_some_and(|(process, known)| process.incarnation == known.incarnation);
            if is_registered && held.all(|partition| partition.isr.contains(&node.id)) {
                node.harm.set(Harm::None);
            }
        }
    }

    fn check_change(&self, id: PartitionId, before: &metadata::Partition, after: &metadata::Partition) {
        let ledger = &mut *self.ledger(id);
        let is_led_from_isr =
            after.leader_broker.map_or(after.isr.is_empty(), |leader| after.isr.contains(&leader));
        assert!(is_led_from_isr, "{}: the leader is not in the ISR", ledger.name);
        if let Some(leader) = after.leader_broker.filter(|_| after.leader_broker != before.leader_broker) {
            let has_waited = !is_candidate(before, leader);
            ledger.is_forfeit |= has_waited && self.scenario.losses == Losses::Reckless;
            if ledger.is_forfeit && ledger.holds == Holds::Transactions {
                self.verdicts.is_forfeit.set(true);
            }
            self.count(match (has_waited, before.isr.contains(&leader)) {
                (true, _) if before.last_leader == Some(leader) => "elections of the last leader",
                (true, _) => "unclean elections",
                (false, true) => "elections from the ISR",
                (false, false) => "elections of an eligible replica",
            });
        }
        if before.moving.is_some() && after.moving.is_none() {
            self.count("ended moves");
        }
        if before
            .replicas
            .iter()
            .any(|&(broker, shard)| after.shard_on(broker).is_some_and(|now| now != shard))
        {
            self.count("changes of shard");
        }
    }
}

impl Ledger {
    /// Whether a replica that reaches the committed end has the same history, as far as that can be told.
    fn matches(&self, replica: &Inspected<'_>) -> bool {
        let (end, epoch) = self.committed;
        // Compaction can take the first batches of an epoch before a follower copies them, but never the last.
        replica.offsets().start >= end || epoch.is_none() || replica.epoch_at(end + -1) == epoch
    }

    fn check_stable_offset(&self, host: &str, offsets: Offsets) {
        let allowed = self.history.stable_offsets(offsets.start, offsets.watermark, self.is_compacted);
        assert!(
            self.is_forfeit || allowed.contains(&offsets.stable),
            "{}: {host} has {offsets}, but its last stable offset should be from {} to {}",
            self.name,
            allowed.start(),
            allowed.end()
        );
    }

    /// Gives whether more is committed now.
    fn note_replica(&mut self, host: &str, replica: &Inspected<'_>) -> bool {
        let (offsets, name) = (replica.offsets(), &self.name);
        let has_advanced = offsets.leads_in().is_some() && offsets.watermark > self.committed.0;
        self.trimmed = self.trimmed.max(offsets.start);
        if has_advanced {
            assert!(
                self.is_forfeit || self.matches(replica),
                "{name}: {host} commits on top of another history"
            );
            self.committed = (offsets.watermark, replica.epoch_at(offsets.watermark + -1));
        }
        if !self.is_forfeit {
            let end = self.committed.0;
            assert!(offsets.watermark <= end, "{name}: {host} has {offsets}, but only {end} is committed");
            let limit = if self.has_retention { end } else { self.deletable.min(end) };
            assert!(
                offsets.start <= limit,
                "{name}: {host} has {offsets}, and may start no later than {limit}"
            );
        }
        has_advanced
    }
}

fn is_candidate(partition: &metadata::Partition, broker: BrokerId) -> bool {
    partition.isr.contains(&broker) || partition.eligible.contains(&broker)
}

pub(super) fn describe(partition: &metadata::Partition) -> String {
    let ids = |brokers: &[BrokerId]| Vec::from_iter(brokers.iter().map(|broker| broker.0));
    let replicas =
        Vec::from_iter(partition.replicas.iter().map(|(broker, shard)| format!("{broker}/{shard}")));
    let moving = partition
        .moving
        .as_ref()
        .map(|moving| format!(" +{:?} -{:?}", ids(&moving.adding), ids(&moving.removing)));
    format!(
        "epoch {} version {}: leader {:?} of {}{}, ISR {:?}, eligible {:?}, last leader {:?}",
        partition.leader_epoch,
        partition.version,
        ids(partition.leader_broker.as_slice()),
        replicas.join(" "),
        moving.unwrap_or_default(),
        ids(&partition.isr),
        ids(&partition.eligible),
        ids(partition.last_leader.as_slice()),
    )
}
