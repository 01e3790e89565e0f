//! A broker's life: it registers, goes live, is fenced or stops, and may at last be unregistered.

use kafka_protocol::ResponseError;

use super::placement::Respread;
use super::revision::{self, Rules};
use super::{Draft, Refusal};
use crate::metadata::{BrokerState, Partition, Record, Registration};
use crate::types::{BrokerEpoch, BrokerId, WireNodeId};

pub(super) fn register(
    draft: &mut Draft,
    new: Registration,
    clean_stop: Option<BrokerEpoch>,
) -> Result<BrokerEpoch, Refusal> {
    check(&new)?;
    let (id, epoch) = (new.id, BrokerEpoch(draft.image.version() as i64 + 1));
    let Some((old, (old_epoch, _))) = draft.image.broker(id).zip(draft.image.standing(id)) else {
        draft.push(Record::BrokerRegistered(new, epoch));
        return Ok(epoch);
    };
    if old.incarnation == new.incarnation {
        return Ok(old_epoch);
    }
    let lost_directory = old.directories.iter().any(|directory| !new.directories.contains(directory));
    let may_lack_records = lost_directory || !(old.synced || clean_stop == Some(old_epoch));
    let mut respread = (old.shards != new.shards).then(|| Respread::new(&new));
    draft.push(Record::BrokerRegistered(new, epoch));
    let edit = |rules: &Rules, partition: &mut Partition| {
        leave_isr(rules, partition, id);
        if may_lack_records {
            partition.eligible = partition.eligible.iter().copied().filter(|&other| other != id).collect();
        }
        if lost_directory && partition.replicas.len() > 1 {
            partition.blank = partition.blank.iter().copied().chain([id]).collect();
            partition.leader_broker.take_if(|leader| *leader == id);
            partition.last_leader.take_if(|leader| *leader == id);
        }
        if let Some(respread) = &mut respread {
            respread.deal(rules.image, partition);
        }
    };
    revision::revise_all(draft, |partition| partition.shard_on(id).is_some(), edit);
    Ok(epoch)
}

fn check(broker: &Registration) -> Result<(), Refusal> {
    let has_ports =
        broker.endpoints.iter().all(|endpoint| endpoint.ports.len() == usize::from(broker.shards));
    if (0..WireNodeId::SHARD_STEP).contains(&broker.id.0) && broker.shards > 0 && has_ports {
        return Ok(());
    }
    let message = format!(
        "Broker {} needs an id from 0 to {}, a shard, and a port for each shard on each listener.",
        broker.id,
        WireNodeId::SHARD_STEP - 1
    );
    Err(Refusal::new(ResponseError::InvalidRegistration, message))
}

pub(super) fn set_state(
    draft: &mut Draft,
    id: BrokerId,
    epoch: BrokerEpoch,
    state: BrokerState,
) -> Result<(), Refusal> {
    let Some((_, before)) = draft.image.standing(id).filter(|&(current, _)| current == epoch) else {
        let message = format!("Broker {id} is no longer registered in epoch {epoch}.");
        return Err(Refusal::new(ResponseError::StaleBrokerEpoch, message));
    };
    if state != before {
        draft.push(Record::BrokerStateSet(id, state));
        let must_leave = |partition: &Partition| state != BrokerState::Live && partition.isr.contains(&id);
        revision::revise_all(draft, must_leave, |rules, partition| leave_isr(rules, partition, id));
    }
    Ok(())
}

fn leave_isr(rules: &Rules, partition: &mut Partition, id: BrokerId) {
    let isr = partition.isr.clone();
    rules.set_isr(partition, |broker| broker != id && isr.contains(&broker));
}

pub(super) fn unregister(draft: &mut Draft, id: BrokerId) -> Result<(), Refusal> {
    let image = &draft.image;
    let Some((_, state)) = image.standing(id) else {
        let message = match WireNodeId::split(id.0).filter(|&(broker, _)| image.broker(broker).is_some()) {
            Some((broker, shard)) => {
                format!("Node {id} stands for shard {shard} of broker {broker}: use {broker}.")
            }
            None => format!("Broker {id} is not in the cluster."),
        };
        return Err(Refusal::new(ResponseError::BrokerIdNotRegistered, message));
    };
    let mut held = image.topics().flat_map(|topic| {
        let partitions = topic.partitions.iter().enumerate();
        partitions
            .filter(|(_, partition)| partition.shard_on(id).is_some())
            .map(|(index, _)| (&topic.name, index))
    });
    let cause = if let Some((topic, index)) = held.next() {
        let count = 1 + held.count();
        format!("holds {count} replica(s), such as {topic}-{index}: move them to other brokers, then stop it")
    } else if state == BrokerState::Live {
        "is running: stop it first".to_owned()
    } else {
        drop(held);
        draft.push(Record::BrokerUnregistered(id));
        return Ok(());
    };
    Err(Refusal::new(ResponseError::InvalidRequest, format!("Broker {id} {cause}.")))
}
