//! The changes of ISR that leaders propose, and the elections that are asked for rather than forced.

use kafka_protocol::ResponseError;

use super::revision::{self, Revision, Rules};
use super::{Draft, Election, IsrChange, Refusal};
use crate::metadata::{BrokerState, Partition};

pub(super) fn alter_isr(draft: &mut Draft, changes: Vec<IsrChange>) {
    let mut revision = Revision::default();
    for IsrChange { id, leader_epoch, version, isr } in changes {
        let Some(topic) = draft.image.topic_by_id(id.topic) else { continue };
        let Some(before) = topic.partition(id.index) else { continue };
        let Some(leader) = before.leader_broker else { continue };
        if (before.leader_epoch, before.version) != (leader_epoch, version) || revision.has(topic, id.index) {
            continue;
        }
        let is_accepted = |&(broker, epoch)| {
            before.isr.contains(&broker) || draft.image.standing(broker) == Some((epoch, BrokerState::Live))
        };
        let (rules, mut after) = (Rules::new(draft, topic), before.clone());
        rules.set_isr(&mut after, |broker| {
            broker == leader || isr.iter().any(|member| member.0 == broker && is_accepted(member))
        });
        rules.settle(&mut after);
        revision.set(topic, id.index, after);
    }
    revision.commit(draft);
}

pub(super) fn elect_all_preferred(draft: &mut Draft) {
    let is_due = |partition: &Partition| {
        let preferred = partition.replicas[0].0;
        partition.leader_broker != Some(preferred) && partition.isr.contains(&preferred)
    };
    revision::revise_all(draft, is_due, |_, partition| {
        partition.leader_broker = Some(partition.replicas[0].0)
    });
}

pub(super) fn elect(
    draft: &mut Draft,
    election: Election,
    partitions: &[(String, i32)],
) -> Vec<Result<(), Refusal>> {
    let mut revision = Revision::default();
    let elect_one = |(name, index): &(String, i32)| {
        revision.edit(draft, (name, *index), |_, rules, partition| match election {
            Election::Preferred => elect_preferred(partition),
            Election::Unclean => elect_unclean(rules, partition),
        })
    };
    let outcomes = partitions.iter().map(elect_one).collect();
    revision.commit(draft);
    outcomes
}

fn elect_preferred(partition: &mut Partition) -> Result<(), Refusal> {
    let preferred = partition.replicas[0].0;
    if partition.leader_broker == Some(preferred) {
        return Err(Refusal::new(
            ResponseError::ElectionNotNeeded,
            format!("Broker {preferred} leads already."),
        ));
    }
    if !partition.isr.contains(&preferred) {
        let message = format!(
            "The preferred leader, broker {preferred}, is not in sync: start it, or let it catch up."
        );
        return Err(Refusal::new(ResponseError::PreferredLeaderNotAvailable, message));
    }
    partition.leader_broker = Some(preferred);
    Ok(())
}

fn elect_unclean(rules: &Rules, partition: &mut Partition) -> Result<(), Refusal> {
    if let Some(leader) = partition.leader_broker {
        return Err(Refusal::new(
            ResponseError::ElectionNotNeeded,
            format!("Broker {leader} leads already."),
        ));
    }
    rules.unclean().settle(partition);
    if partition.leader_broker.is_none() {
        let message = "No replica is on a live broker: start one, or reassign the partition first.";
        return Err(Refusal::new(ResponseError::EligibleLeadersNotAvailable, message));
    }
    Ok(())
}
