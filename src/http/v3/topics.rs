//! Lists, creates, grows and deletes topics.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::{PartialSchema, ToSchema};

use super::Result;
use super::configs::{Text, needs_value};
use super::links::{Head, List, Related};
use super::table::{Call, Reply, Route, Table};
use crate::admin::topics::replication_factor;
use crate::client::{self, Client, NewTopic, Reassigning, TopicPartition, upper_snake_case};
use crate::http::{ApiError, Json};

const TOPIC: &str = "KafkaTopic";
const WITH_OPERATIONS: &str = "include_authorized_operations";

pub(super) fn add(table: &mut Table) {
    table.add("GET /topics", "List the topics", list).asks(WITH_OPERATIONS, false, bool::schema());
    table.add_with_body("POST /topics", "Create a topic", create);
    table.add("GET /topics/{topic_name}", "Get a topic", get).asks(WITH_OPERATIONS, false, bool::schema());
    table.add_with_body("PATCH /topics/{topic_name}", "Add partitions to a topic", grow);
    table.add("DELETE /topics/{topic_name}", "Delete a topic", |client, call| {
        Ok(client.delete_topic(&call.path.topic_name)?)
    });
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::Topic)]
struct Topic {
    #[serde(flatten)]
    head: Head,
    topic_name: String,
    is_internal: bool,
    replication_factor: usize,
    partitions_count: usize,
    partitions: Related,
    configs: Related,
    partition_reassignments: Related,
    /// Empty unless it was asked for.
    authorized_operations: Vec<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Creation {
    topic_name: String,
    partitions_count: Option<i32>,
    replication_factor: Option<i16>,
    /// The brokers of each partition, by its number, instead of the two counts.
    #[schema(value_type = Option<BTreeMap<String, Vec<i32>>>)]
    replicas_assignments: Option<BTreeMap<i32, Vec<i32>>>,
    configs: Option<Vec<InitialConfig>>,
    validate_only: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = v3::InitialConfig)]
struct InitialConfig {
    name: String,
    #[schema(value_type = String)]
    value: Option<Text>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Growth {
    /// The new number, which can only rise.
    partitions_count: i32,
}

/// A topic that was created, or only could be.
struct Created(StatusCode, Topic);

impl Reply for Created {
    fn respond(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }

    fn describe(route: &mut Route) {
        route.answers::<Topic>(StatusCode::OK);
        route.answers::<Topic>(StatusCode::CREATED);
    }
}

impl Topic {
    fn new(call: &Call, name: &str, (partitions_count, replication_factor): (usize, usize)) -> Topic {
        let link = call.cluster.topic(name);
        Topic {
            topic_name: name.into(),
            is_internal: false,
            replication_factor,
            partitions_count,
            partitions: link.related("partitions"),
            configs: link.related("configs"),
            partition_reassignments: link.related("partitions/-/reassignment"),
            authorized_operations: Vec::new(),
            head: link.head(TOPIC, &call.cluster_id),
        }
    }

    fn of(call: &Call, topic: &client::Topic, moves: &BTreeMap<TopicPartition, Reassigning>) -> Topic {
        let shape = (topic.partitions.len(), replication_factor(topic, moves));
        Topic { is_internal: topic.internal, ..Topic::new(call, &topic.name, shape) }
    }
}

fn describe(client: &mut Client, call: &Call, topics: &[client::Topic]) -> Result<Vec<Topic>> {
    let with_operations =
        call.query.get(WITH_OPERATIONS).map_or(Ok(false), |text| text.to_lowercase().parse());
    let with_operations =
        with_operations.map_err(|_| ApiError::bad_request(format!("{WITH_OPERATIONS} is true or false")))?;
    let moves = client.reassignments()?;
    let mut described = Vec::from_iter(topics.iter().map(|topic| Topic::of(call, topic, &moves)));
    for topic in described.iter_mut().filter(|_| with_operations) {
        let operations = client.topic_operations(&topic.topic_name)?;
        topic.authorized_operations =
            operations.iter().map(|operation| upper_snake_case(operation.name())).collect();
    }
    Ok(described)
}

/// As Kafka's admin client does, it leaves out the broker's own topics.
pub(super) fn listed(client: &mut Client) -> Result<Vec<client::Topic>> {
    Ok(client.all_topics()?.into_iter().filter(|topic| !topic.internal).collect())
}

fn list(client: &mut Client, call: &Call) -> Result<Json<List<Topic>>> {
    let topics = listed(client)?;
    Ok(List::at(call.cluster.below("topics"), TOPIC, describe(client, call, &topics)?))
}

fn get(client: &mut Client, call: &Call) -> Result<Json<Topic>> {
    let topic = client.topic(&call.path.topic_name)?;
    Ok(Json(describe(client, call, &[topic])?.remove(0)))
}

fn grow(client: &mut Client, call: &Call, growth: Growth) -> Result<Json<Topic>> {
    let topic = client.grow_topic(&call.path.topic_name, growth.partitions_count)?;
    Ok(Json(Topic::of(call, &topic, &client.reassignments()?)))
}

fn create(client: &mut Client, call: &Call, creation: Creation) -> Result<Created> {
    let settings =
        creation.configs.into_iter().flatten().map(|config| needs_value(config.name, config.value));
    let new = NewTopic {
        name: &creation.topic_name,
        partitions: creation.partitions_count,
        replication_factor: creation.replication_factor,
        assignments: creation.replicas_assignments.unwrap_or_default(),
        settings: &settings.collect::<Result<Vec<_>>>()?,
    };
    let (status, shape) = match creation.validate_only {
        Some(true) => (StatusCode::OK, client.validate_topic(&new)?),
        _ => (StatusCode::CREATED, client.create_topic(&new)?),
    };
    Ok(Created(status, Topic::new(call, new.name, shape.unwrap_or_default())))
}
