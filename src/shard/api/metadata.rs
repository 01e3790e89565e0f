//! Metadata: tells clients where to send their records, and creates the topics that they miss.
//!
//! Each shard of a live broker is listed as a node, and a partition's leader is its shard, so clients connect
//! to the core that owns it. Replicas, the ISR and the controller are brokers. A topic is described once
//! however often it is asked for.

use hashlink::LinkedHashSet;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};

use super::admin::{Admin, MAX_TOPICS_PER_CHANGE};
use super::admin::{broker_ids, missing_topic, offline_replicas, text, topic_name};
use super::create_topics;
use crate::auth::acl::{Operation, ResourceType};
use crate::controller::{Command, Layout, NewTopic};
use crate::metadata::{Image, Partition, Replica, Topic, name};
use crate::types::{ShardIndex, TopicId, WireNodeId};

/// Versions 10 and 11 have the field for an id, but Kafka refuses its use.
const FIRST_VERSION_BY_ID: i16 = 12;

#[derive(PartialEq, Eq, Hash)]
enum Wanted {
    Name(TopicName),
    Id(TopicId),
}

/// Why topics could not be created.
type Failures = std::collections::HashMap<TopicName, ResponseError>;

pub(crate) async fn handle(cx: &Admin<'_>, request: MetadataRequest, version: i16) -> MetadataResponse {
    let asked = request.topics.filter(|topics| version > 0 || !topics.is_empty());
    let wanted = asked.map(|topics| distinct(cx, topics, version));
    let failures = match &wanted {
        Some(wanted) if request.allow_auto_topic_creation && cx.config.auto_create_topics => {
            create_missing(cx, wanted).await
        }
        _ => Failures::new(),
    };
    let image = cx.mailbox.image();
    let mut topics: Vec<MetadataResponseTopic> = match wanted {
        None => {
            let visible = image.topics().filter(|topic| cx.rights.may_see(ResourceType::Topic, &topic.name));
            visible.map(|topic| describe(&image, cx.listener, topic)).collect()
        }
        Some(wanted) => {
            wanted.into_iter().map(|wanted| answer(cx, &image, wanted, &failures, version)).collect()
        }
    };
    if request.include_topic_authorized_operations {
        let refused = ResponseError::TopicAuthorizationFailed.code();
        for topic in topics.iter_mut().filter(|topic| topic.error_code != refused) {
            if let Some(name) = &topic.name {
                topic.topic_authorized_operations = cx.rights.topic_operations(name);
            }
        }
    }
    let mut response = MetadataResponse::default()
        .with_brokers(nodes(&image, cx.listener))
        .with_cluster_id(Some(text(cx.cluster_id)))
        .with_controller_id(cx.controller_id(&image))
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = cx.rights.cluster_operations();
    }
    response
}

/// A topic that is asked for by both name and id counts as asked for by id, if the caller may know that they
/// are the same.
fn distinct(cx: &Admin<'_>, topics: Vec<MetadataRequestTopic>, version: i16) -> LinkedHashSet<Wanted> {
    let ids: Vec<TopicId> =
        topics.iter().filter(|topic| !topic.topic_id.is_nil()).map(|topic| topic.topic_id.into()).collect();
    let mut wanted = LinkedHashSet::new();
    for topic in topics {
        wanted.replace(match topic.name {
            Some(name) if topic.topic_id.is_nil() => Wanted::Name(name),
            _ => Wanted::Id(topic.topic_id.into()),
        });
    }
    if version >= FIRST_VERSION_BY_ID {
        let image = cx.mailbox.image();
        let known = ids.into_iter().filter_map(|id| image.topic_by_id(id));
        for topic in known.filter(|topic| cx.rights.may_see(ResourceType::Topic, &topic.name)) {
            wanted.remove(&Wanted::Name(topic_name(&topic.name)));
        }
    }
    wanted
}

/// Topics beyond the limit of one change stay unknown, and are created when the client asks again.
async fn create_missing(cx: &Admin<'_>, wanted: &LinkedHashSet<Wanted>) -> Failures {
    let image = cx.mailbox.image();
    let is_missing = |new: &str| {
        let is_legal = name::check(new).is_ok() && !name::is_internal(new);
        is_legal && image.topic_by_name(new).is_none() && cx.rights.may_see(ResourceType::Topic, new)
    };
    let missing = wanted.iter().filter_map(|wanted| match wanted {
        Wanted::Name(name) if is_missing(name) => {
            let layout = Layout::Counts {
                partitions: cx.config.num_partitions,
                replication_factor: cx.config.default_replication_factor,
            };
            let new = NewTopic { name: name.to_string(), layout, settings: Vec::new() };
            Some((name.clone(), create_topics::may_create(cx, name).map(|()| new)))
        }
        _ => None,
    });
    let missing = missing.take(MAX_TOPICS_PER_CHANGE).collect();
    let outcomes = cx
        .mutate_topics(missing, false, |topics| Command::CreateTopics { topics, validate_only: false })
        .await;
    create_topics::audit(cx, &outcomes);
    let failures = outcomes.into_iter().filter_map(|(name, outcome)| match outcome.err()?.error {
        ResponseError::TopicAlreadyExists => None,
        // Every client asks again after this one.
        passing if passing.is_retriable() => Some((name, ResponseError::LeaderNotAvailable)),
        lasting => Some((name, lasting)),
    });
    failures.collect()
}

fn answer(
    cx: &Admin<'_>,
    image: &Image,
    wanted: Wanted,
    failures: &Failures,
    version: i16,
) -> MetadataResponseTopic {
    let failed = |error: ResponseError| MetadataResponseTopic::default().with_error_code(error.code());
    let is_hidden = |name: &str| !cx.rights.allows(Operation::Describe, ResourceType::Topic, name);
    match wanted {
        Wanted::Name(name) if is_hidden(&name) => {
            failed(ResponseError::TopicAuthorizationFailed).with_name(Some(name))
        }
        Wanted::Name(name) => match image.topic_by_name(&name) {
            Some(topic) => describe(image, cx.listener, topic),
            None => {
                let error = failures.get(&name).copied().unwrap_or_else(|| missing_topic(&name).error);
                failed(error).with_name(Some(name))
            }
        },
        Wanted::Id(id) if version < FIRST_VERSION_BY_ID => failed(ResponseError::InvalidRequest)
            .with_name(Some(TopicName::default()))
            .with_topic_id(id.into()),
        Wanted::Id(id) => match image.topic_by_id(id) {
            Some(topic) if is_hidden(&topic.name) => {
                failed(ResponseError::TopicAuthorizationFailed).with_name(None).with_topic_id(id.into())
            }
            Some(topic) => describe(image, cx.listener, topic),
            None => failed(ResponseError::UnknownTopicId).with_name(None).with_topic_id(id.into()),
        },
    }
}

fn describe(image: &Image, listener: &str, topic: &Topic) -> MetadataResponseTopic {
    let describe_partition = |(index, partition): (i32, &Partition)| {
        let is_listed =
            |&(id, _): &Replica| image.broker(id).is_some_and(|broker| broker.endpoint(listener).is_some());
        let leader =
            partition.leader().filter(is_listed).map(|(broker, shard)| WireNodeId::new(broker, shard).get());
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_error_code(if leader.is_some() { 0 } else { ResponseError::LeaderNotAvailable.code() })
            .with_leader_id(leader.unwrap_or(-1).into())
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(broker_ids(partition.brokers()))
            .with_isr_nodes(broker_ids(partition.isr.iter().copied()))
            .with_offline_replicas(offline_replicas(image, partition))
    };
    MetadataResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.into())
        .with_is_internal(name::is_internal(&topic.name))
        .with_partitions((0..).zip(&topic.partitions).map(describe_partition).collect())
}

/// Of the live brokers, or of all if none is. Given an empty list, librdkafka forgets every broker for good.
fn nodes(image: &Image, listener: &str) -> Vec<MetadataResponseBroker> {
    let is_any_live = image.brokers().any(|broker| image.is_live(broker.id));
    let listed = image.brokers().filter(|broker| !is_any_live || image.is_live(broker.id));
    let reachable = listed.filter_map(|broker| Some((broker, broker.endpoint(listener)?)));
    let nodes = reachable.flat_map(|(broker, endpoint)| {
        (0..).zip(&endpoint.ports).map(|(shard, &port)| {
            MetadataResponseBroker::default()
                .with_node_id(WireNodeId::new(broker.id, ShardIndex(shard)).get().into())
                .with_host(text(&endpoint.host))
                .with_port(port.into())
                .with_rack(broker.rack.as_deref().map(text))
        })
    });
    nodes.collect()
}
