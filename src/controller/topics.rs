//! Creates, grows and deletes topics. A refused topic changes nothing, and does not stop the next one.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::placement::Placer;
use super::{Draft, Growth, Layout, NewTopic, Outcome, Refusal, TopicKey, assignment, policy, settings};
use super::{MAX_PARTITIONS, MAX_SETTINGS_BYTES, MAX_TOPICS};
use crate::metadata::{Image, Partition, Record, Topic, name, settings_bytes};
use crate::types::TopicId;

pub(super) fn create(draft: &mut Draft, new: NewTopic, random_id: &mut impl FnMut() -> TopicId) -> Outcome {
    check_not_internal(&new.name)?;
    create_any(draft, new, random_id)
}

pub(super) fn create_any(
    draft: &mut Draft,
    new: NewTopic,
    random_id: &mut impl FnMut() -> TopicId,
) -> Outcome {
    let image = &draft.image;
    check_new_name(image, &new.name)?;
    let overrides = settings::check(&draft.config, new.settings)?;
    check_limit("topics", image.topics().len(), 1, MAX_TOPICS)?;
    let size_bytes = settings_bytes(&overrides);
    check_limit("bytes of topic settings", image.settings_bytes(), size_bytes, MAX_SETTINGS_BYTES)?;
    let mut partitions = match new.layout {
        Layout::Counts { partitions, replication_factor } => {
            let replication_factor = check_replication_factor(image, replication_factor)?;
            let count = check_partition_count(image, partitions)?;
            Placer::new(image, &[]).spread(count, replication_factor)
        }
        Layout::Manual(assignments) => {
            let assignments = assignment::in_order(assignments)?;
            check_limit("partitions", image.partition_count(), assignments.len(), MAX_PARTITIONS)?;
            place_as_assigned(image, &[], &assignments, assignments[0].len())?
        }
    };
    mark_eligible(&mut partitions, draft.config.topic_config(&overrides).min_insync_replicas);
    let id = unused_id(image, random_id);
    let topic = Topic { id, name: new.name, overrides, partitions };
    policy::check_new(&draft.config.policies, image, &topic)?;
    draft.push(Record::TopicSet(topic));
    find_by_id(&draft.image, id)
}

pub(super) fn grow(draft: &mut Draft, growth: Growth) -> Outcome {
    let image = &draft.image;
    let topic = find_by_name(image, &growth.name)?;
    check_not_internal(&topic.name)?;
    let before = topic.partitions.len();
    let added = usize::try_from(growth.count).unwrap_or(0).saturating_sub(before);
    if added == 0 {
        let message = format!(
            "Topic '{}' already has {before} partition(s), and can only grow: ask for more than {before}.",
            topic.name
        );
        return Err(Refusal::new(ResponseError::InvalidPartitions, message));
    }
    check_limit("partitions", image.partition_count(), added, MAX_PARTITIONS)?;
    policy::check_quota(&draft.config.policies, image, &topic, added)?;
    let mut partitions = match growth.assignments {
        None => {
            let factor = check_replication_factor(image, topic.replication_factor() as i16)?;
            Placer::new(image, &topic.partitions).spread(added, factor)
        }
        Some(assignments) if assignments.len() == added => {
            place_as_assigned(image, &topic.partitions, &assignments, topic.replication_factor())?
        }
        Some(assignments) => {
            let given = assignments.len();
            let message = format!("The request adds {added} partition(s), but assigns replicas for {given}.");
            return Err(assignment::invalid(message));
        }
    };
    mark_eligible(&mut partitions, draft.config.topic_config(&topic.overrides).min_insync_replicas);
    draft.push(Record::PartitionsAdded { topic: topic.id, partitions });
    find_by_id(&draft.image, topic.id)
}

/// A partition that starts with too few replicas in sync commits nothing, so those that are down lack nothing.
fn mark_eligible(partitions: &mut [Partition], min_isr: usize) {
    for partition in partitions.iter_mut().filter(|new| new.isr.len() < new.min_isr(min_isr)) {
        partition.eligible = partition.brokers().filter(|broker| !partition.isr.contains(broker)).collect();
    }
}

pub(super) fn delete(draft: &mut Draft, keys: &[TopicKey]) -> Vec<Outcome> {
    let find = |key: &TopicKey| match key {
        TopicKey::Name(name) => find_by_name(&draft.image, name),
        TopicKey::Id(id) => find_by_id(&draft.image, *id),
    };
    let found: Vec<Outcome> = keys.iter().map(find).collect();
    let mut seen = BTreeSet::new();
    let twice: BTreeSet<TopicId> =
        found.iter().flatten().map(|topic| topic.id).filter(|&id| !seen.insert(id)).collect();
    let delete_one = |outcome: Outcome| {
        let topic = outcome?;
        check_not_internal(&topic.name)?;
        if twice.contains(&topic.id) {
            let message = format!("The request gives both the name and the id of topic '{}'.", topic.name);
            return Err(Refusal::new(ResponseError::InvalidRequest, message));
        }
        policy::check_deletion(&draft.config, &topic)?;
        draft.push(Record::TopicDeleted(topic.id));
        Ok(topic)
    };
    found.into_iter().map(delete_one).collect()
}

pub(super) fn find_by_name(image: &Image, name: &str) -> Outcome {
    image.topic_by_name(name).map(Arc::clone).ok_or_else(|| Refusal::unknown_topic(name))
}

fn find_by_id(image: &Image, id: TopicId) -> Outcome {
    let unknown = || Refusal::new(ResponseError::UnknownTopicId, format!("There is no topic with id {id}."));
    image.topic_by_id(id).map(Arc::clone).ok_or_else(unknown)
}

fn check_not_internal(topic: &str) -> Result<(), Refusal> {
    if !name::is_internal(topic) {
        return Ok(());
    }
    let message = format!("'{topic}' is reserved for the broker: clients cannot create, grow or delete it.");
    Err(Refusal::new(ResponseError::InvalidRequest, message))
}

fn check_new_name(image: &Image, new: &str) -> Result<(), Refusal> {
    name::check(new).map_err(|message| Refusal::new(ResponseError::InvalidTopicException, message))?;
    match image.colliding_topic(new) {
        None => Ok(()),
        Some(topic) if topic.name == new => {
            Err(Refusal::new(ResponseError::TopicAlreadyExists, format!("Topic '{new}' already exists.")))
        }
        Some(topic) => Err(Refusal::new(
            ResponseError::InvalidTopicException,
            format!("Topic '{new}' collides with topic '{}', as '.' and '_' count as the same.", topic.name),
        )),
    }
}

fn check_replication_factor(image: &Image, asked: i16) -> Result<usize, Refusal> {
    let brokers = image.brokers().count();
    let message = match usize::try_from(asked) {
        Ok(0) | Err(_) => {
            format!("The replication factor is {asked}: give 1 or more, or -1 for the default.")
        }
        Ok(_) if !image.brokers().any(|broker| image.is_live(broker.id)) => {
            "No broker is live, so a new partition would have no leader: start one.".to_owned()
        }
        Ok(factor) if factor <= brokers => return Ok(factor),
        Ok(_) => format!(
            "Replication factor {asked} needs {asked} brokers, and the cluster has {brokers}. \
             Brokers that are down count, and a broker's shards count as one."
        ),
    };
    Err(Refusal::new(ResponseError::InvalidReplicationFactor, message))
}

fn check_partition_count(image: &Image, asked: i32) -> Result<usize, Refusal> {
    let Ok(count @ 1..) = usize::try_from(asked) else {
        let message = format!("The number of partitions is {asked}: give 1 or more, or -1 for the default.");
        return Err(Refusal::new(ResponseError::InvalidPartitions, message));
    };
    check_limit("partitions", image.partition_count(), count, MAX_PARTITIONS)?;
    Ok(count)
}

pub(super) fn check_limit(what: &str, held: usize, added: usize, limit: usize) -> Result<(), Refusal> {
    if held + added <= limit {
        return Ok(());
    }
    let message = format!(
        "A cluster holds at most {limit} {what}. It has {held}, and the request adds {added}: \
         ask for fewer, or delete topics."
    );
    Err(Refusal::new(ResponseError::PolicyViolation, message))
}

fn place_as_assigned(
    image: &Image,
    existing: &[Partition],
    assignments: &[Vec<i32>],
    replication_factor: usize,
) -> Result<Vec<Partition>, Refusal> {
    let mut placer = Placer::new(image, existing);
    let place = |ids: &Vec<i32>| Ok(placer.place(&assignment::check_new(image, ids, replication_factor)?));
    assignments.iter().map(place).collect()
}

/// Kafka reserves ids 0 and 1. An id that prints with a leading '-' would pass for a command-line option.
fn unused_id(image: &Image, random_id: &mut impl FnMut() -> TopicId) -> TopicId {
    loop {
        let id = random_id();
        if u128::from_be_bytes(id.0) > 1
            && !id.to_string().starts_with('-')
            && image.topic_by_id(id).is_none()
        {
            return id;
        }
    }
}
