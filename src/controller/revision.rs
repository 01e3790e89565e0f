//! Changes partitions. Whatever a command does to one, [`Rules::settle`] then draws the consequences, so the
//! rules for leaders, eligibility and finished moves are here and nowhere else.

use std::cell::Cell;
use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::{Draft, Refusal, topics};
use crate::metadata::{Image, Partition, PartitionChange, Record, Replica, Topic};
use crate::types::{BrokerId, TopicId};

/// What decides the fate of one topic's partitions.
#[derive(Clone, Copy)]
pub(super) struct Rules<'a> {
    pub(super) image: &'a Image,
    /// Counts the leaders elected that may lack committed records.
    doubtful_elections: &'a Cell<usize>,
    min_isr: usize,
    is_unclean_enabled: bool,
    is_unclean_asked: bool,
}

impl<'a> Rules<'a> {
    pub(super) fn new(draft: &'a Draft, topic: &Topic) -> Self {
        let Draft { image, config, doubtful_elections, .. } = draft;
        let config = config.topic_config(&topic.overrides);
        Self {
            image,
            doubtful_elections,
            min_isr: config.min_insync_replicas,
            is_unclean_enabled: config.unclean_election,
            is_unclean_asked: false,
        }
    }

    pub(super) fn unclean(self) -> Self {
        Self { is_unclean_asked: true, ..self }
    }

    /// Those that leave an ISR that is then too small stay eligible: nothing is committed without them.
    pub(super) fn set_isr(&self, partition: &mut Partition, is_member: impl Fn(BrokerId) -> bool) {
        let isr: Box<[BrokerId]> = partition.brokers().filter(|&broker| is_member(broker)).collect();
        partition.eligible = if isr.len() < partition.min_isr(self.min_isr) {
            let is_complete =
                |broker| partition.isr.contains(&broker) || partition.eligible.contains(&broker);
            partition.brokers().filter(|&broker| is_complete(broker) && !isr.contains(&broker)).collect()
        } else {
            Box::default()
        };
        partition.isr = isr;
    }

    /// Finds a leader if the partition needs one, and completes its move if that is due.
    pub(super) fn settle(&self, partition: &mut Partition) {
        self.find_leader(partition);
        if let Some(moving) = &partition.moving
            && moving.adding.iter().all(|broker| partition.isr.contains(broker))
            && self.is_enough(partition, partition.target())
        {
            let target = partition.target().into();
            self.end_move(partition, target);
        }
        if partition.isr.len() >= partition.min_isr(self.min_isr) {
            partition.eligible = Box::default();
        }
        if !partition.blank.is_empty() {
            let is_blank =
                |broker: &BrokerId| partition.blank.contains(broker) && !partition.isr.contains(broker);
            partition.blank = partition.brokers().filter(is_blank).collect();
        }
    }

    /// Whether the partition would have a leader and take writes with only `replicas`.
    pub(super) fn is_enough(&self, partition: &Partition, replicas: &[Replica]) -> bool {
        let in_sync = replicas.iter().filter(|(broker, _)| partition.isr.contains(broker)).count();
        in_sync >= self.min_isr.clamp(1, replicas.len())
    }

    pub(super) fn end_move(&self, partition: &mut Partition, replicas: Box<[Replica]>) {
        (partition.replicas, partition.moving) = (replicas, None);
        let isr = partition.isr.clone();
        self.set_isr(partition, |broker| isr.contains(&broker));
        self.find_leader(partition);
    }

    fn find_leader(&self, partition: &mut Partition) {
        if partition.leader_broker.is_some_and(|leader| partition.isr.contains(&leader)) {
            return;
        }
        partition.last_leader = partition.leader_broker.take().or(partition.last_leader);
        let doubt = || self.doubtful_elections.update(|count| count + 1);
        let in_sync = partition.brokers().find(|broker| partition.isr.contains(broker));
        let leader = if in_sync.is_some() {
            in_sync
        } else if let Some(leader) = self.safe_leader(partition) {
            if partition.eligible.is_empty() && partition.replicas.len() > 1 {
                doubt();
            }
            self.set_isr(partition, |broker| broker == leader);
            Some(leader)
        } else if let Some(leader) = self.unclean_leader(partition) {
            doubt();
            // Its log is the truth from now on, whatever the others hold.
            (partition.isr, partition.eligible) = ([leader].into(), Box::default());
            Some(leader)
        } else {
            return;
        };
        (partition.leader_broker, partition.last_leader) = (leader, None);
    }

    /// With nobody eligible, the last leader is the likeliest to have everything.
    fn safe_leader(&self, partition: &Partition) -> Option<BrokerId> {
        let mut live = partition.brokers().filter(|&broker| self.image.is_live(broker));
        if partition.eligible.is_empty() {
            live.find(|&broker| partition.last_leader == Some(broker) || partition.replicas.len() == 1)
        } else {
            live.find(|broker| partition.eligible.contains(broker))
        }
    }

    /// The others cut their logs back to the leader's. So a blank replica comes last, and unless an operator asks
    /// for it, it waits for any replica that holds something.
    fn unclean_leader(&self, partition: &Partition) -> Option<BrokerId> {
        let is_blank = |broker: &BrokerId| partition.blank.contains(broker);
        let best = partition.brokers().filter(|&broker| self.image.is_live(broker)).min_by_key(is_blank)?;
        let is_worthy = !is_blank(&best) || partition.brokers().all(|broker| is_blank(&broker));
        (self.is_unclean_asked || (self.is_unclean_enabled && is_worthy)).then_some(best)
    }
}

/// Lets `edit` change each partition that `concerns` it, and settles all the others too.
pub(super) fn revise_all(
    draft: &mut Draft,
    concerns: impl Fn(&Partition) -> bool,
    mut edit: impl FnMut(&Rules, &mut Partition),
) {
    let revised = draft.image.topics().filter_map(|topic| revise(draft, topic, &concerns, &mut edit));
    let records: Vec<Record> = revised.collect();
    records.into_iter().for_each(|record| draft.push(record));
}

pub(super) fn settle_all(draft: &mut Draft) {
    revise_all(draft, |_| false, |_, _| ());
}

pub(super) fn settle_topic(draft: &mut Draft, topic: &Topic) {
    if let Some(record) = revise(draft, topic, |_| false, |_, _| ()) {
        draft.push(record);
    }
}

fn revise(
    draft: &Draft,
    topic: &Topic,
    concerns: impl Fn(&Partition) -> bool,
    mut edit: impl FnMut(&Rules, &mut Partition),
) -> Option<Record> {
    let (mut rules, mut changes) = (None, Vec::new());
    for (index, before) in topic.partitions.iter().enumerate() {
        let is_concerned = concerns(before);
        let is_calm = before.leader_broker.is_some() && before.eligible.is_empty() && before.moving.is_none();
        if is_calm && !is_concerned {
            continue;
        }
        let rules = rules.get_or_insert_with(|| Rules::new(draft, topic));
        let mut after = before.clone();
        if is_concerned {
            edit(rules, &mut after);
        }
        rules.settle(&mut after);
        if after != *before {
            changes.push(PartitionChange::between(index, before, after));
        }
    }
    (!changes.is_empty()).then_some(Record::PartitionsChanged { topic: topic.id, changes })
}

/// Changes to partitions that a command names one by one, gathered into one record for each topic.
#[derive(Default)]
pub(super) struct Revision(BTreeMap<TopicId, BTreeMap<i32, PartitionChange>>);

impl Revision {
    pub(super) fn has(&self, topic: &Topic, index: i32) -> bool {
        self.0.get(&topic.id).is_some_and(|changes| changes.contains_key(&index))
    }

    /// Raises the partition's version even if `after` is no different.
    pub(super) fn set(&mut self, topic: &Topic, index: i32, after: Partition) {
        let change = PartitionChange::between(index as usize, &topic.partitions[index as usize], after);
        self.0.entry(topic.id).or_default().insert(index, change);
    }

    /// Lets `edit` change the partition that a client names, unless it refuses to.
    pub(super) fn edit(
        &mut self,
        draft: &Draft,
        (name, index): (&str, i32),
        edit: impl FnOnce(&Topic, &Rules, &mut Partition) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let topic = topics::find_by_name(&draft.image, name)?;
        let Some(before) = topic.partition(index) else {
            let message =
                format!("Topic '{name}' has partitions 0 to {}, not {index}.", topic.partitions.len() - 1);
            return Err(Refusal::new(ResponseError::UnknownTopicOrPartition, message));
        };
        if self.has(&topic, index) {
            let message = format!("The request names partition {index} of topic '{name}' more than once.");
            return Err(Refusal::new(ResponseError::InvalidRequest, message));
        }
        let (rules, mut after) = (Rules::new(draft, &topic), before.clone());
        edit(&topic, &rules, &mut after)?;
        rules.settle(&mut after);
        if after != *before {
            self.set(&topic, index, after);
        }
        Ok(())
    }

    pub(super) fn commit(self, draft: &mut Draft) {
        for (topic, changes) in self.0 {
            draft.push(Record::PartitionsChanged { topic, changes: changes.into_values().collect() });
        }
    }
}
