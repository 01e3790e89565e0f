//! The operator's optional rules for topics. Internal topics may always be created and count for nothing,
//! so that no policy can keep consumer groups from working.

use kafka_protocol::ResponseError;

use super::Refusal;
use crate::config::{BrokerConfig, Policies};
use crate::metadata::{Image, Topic, name};

fn violation(message: String) -> Result<(), Refusal> {
    Err(Refusal::new(ResponseError::PolicyViolation, message))
}

pub(super) fn check_new(policies: &Policies, image: &Image, topic: &Topic) -> Result<(), Refusal> {
    let (factor, least) = (topic.replication_factor(), policies.min_replication_factor);
    if factor < least && !name::is_internal(&topic.name) {
        return violation(format!(
            "Topic '{}' would have replication factor {factor}, and policy.min.replication.factor is {least}: \
             ask for at least {least}.",
            topic.name
        ));
    }
    check_quota(policies, image, topic, topic.partitions.len())
}

/// Whether `topic` may have `added` partitions that `image` does not count yet.
pub(super) fn check_quota(
    policies: &Policies,
    image: &Image,
    topic: &Topic,
    added: usize,
) -> Result<(), Refusal> {
    let Some(quota) = policies.max_partition_replicas.filter(|_| !name::is_internal(&topic.name)) else {
        return Ok(());
    };
    let (used, factor) = (image.user_replica_count(), topic.replication_factor());
    if used + added * factor <= quota {
        return Ok(());
    }
    violation(format!(
        "Topic '{}' would add {added} x {factor} = {} partition replicas to the {used} in use, and \
         policy.max.partition.replicas is {quota}: ask for fewer, delete topics or raise the quota.",
        topic.name,
        added * factor
    ))
}

/// Whether a partition may go from `before` replicas to `after`, while the cluster has `used` in all. One that
/// breaks a rule already may still move.
pub(super) fn check_move(
    policies: &Policies,
    topic: &Topic,
    used: usize,
    before: usize,
    after: usize,
) -> Result<(), Refusal> {
    let least = policies.min_replication_factor;
    match policies.max_partition_replicas {
        _ if name::is_internal(&topic.name) => Ok(()),
        _ if after < before.min(least) => violation(format!(
            "A partition of topic '{}' would have {after} replica(s), and policy.min.replication.factor is \
             {least}: ask for at least {least}.",
            topic.name
        )),
        Some(quota) if after > before && used + after - before > quota => violation(format!(
            "A partition of topic '{}' would add {} partition replica(s) to the {used} in use, and \
             policy.max.partition.replicas is {quota}: delete topics or raise the quota.",
            topic.name,
            after - before
        )),
        _ => Ok(()),
    }
}

pub(super) fn check_deletion(config: &BrokerConfig, topic: &Topic) -> Result<(), Refusal> {
    if !config.topic_config(&topic.overrides).delete_protection {
        return Ok(());
    }
    let own = topic.overrides.contains_key("delete.protection");
    let cause = if own { "its delete.protection=true" } else { "the broker's policy.delete.protection=true" };
    violation(format!(
        "Topic '{}', with {} partition(s), is protected by {cause}: set delete.protection=false on the topic first.",
        topic.name,
        topic.partitions.len()
    ))
}
