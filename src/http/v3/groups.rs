//! Consumer groups, their members, and how far behind they are.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use serde::Serialize;
use utoipa::ToSchema;

use super::Result;
use super::links::{Head, Link, List, Related};
use super::table::{Call, Table};
use crate::admin;
use crate::client::{self, Client, GroupMember, TopicPartition, upper_snake_case};
use crate::http::{ApiError, Json};

const GROUP: &str = "KafkaConsumerGroup";
const CONSUMER: &str = "KafkaConsumer";
const ASSIGNMENT: &str = "KafkaConsumerAssignment";
const LAG: &str = "KafkaConsumerLag";

pub(super) fn add(table: &mut Table) {
    let one = "GET /consumer-groups/{consumer_group_id}";
    let (member, partition) = ("consumers/{consumer_id}", "{topic_name}/partitions/{partition_id}");
    table.add("GET /consumer-groups", "List the groups", list);
    table.add(one, "Get a group", |client, call| {
        let found = find(client, call)?;
        group(client, call, &call.path.consumer_group_id, found).map(Json)
    });
    table.add(&format!("{one}/consumers"), "List the members of a group", |client, call| {
        let members = find(client, call)?.members.into_iter().map(|member| consumer(call, member));
        Ok(List::at(link(call).below("consumers"), CONSUMER, members.collect()))
    });
    table.add(&format!("{one}/{member}"), "Get a member", |client, call| {
        Ok(Json(consumer(call, find_member(client, call)?)))
    });
    table.add(&format!("{one}/{member}/assignments"), "List the partitions of a member", |client, call| {
        let assigned = find_member(client, call)?.partitions.into_iter().map(|each| assignment(call, each));
        let url = member_link(call, &call.path.consumer_id).below("assignments");
        Ok(List::at(url, ASSIGNMENT, assigned.collect()))
    });
    table.add(
        &format!("{one}/{member}/assignments/{partition}"),
        "Get a partition of a member",
        get_assignment,
    );
    table.add(&format!("{one}/lags"), "List the lags of a group", |client, call| {
        Ok(List::at(link(call).below("lags"), LAG, lags(client, call)?))
    });
    table.add(&format!("{one}/lags/{partition}"), "Get the lag in a partition", get_lag);
    table.add(&format!("{one}/lag-summary"), "Get the largest and the total lag", summarize);
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::ConsumerGroup)]
struct Group {
    #[serde(flatten)]
    head: Head,
    consumer_group_id: String,
    is_simple: bool,
    partition_assignor: String,
    /// Such as `STABLE`, `EMPTY` or `PREPARING_REBALANCE`.
    state: String,
    /// `CLASSIC` or `CONSUMER`.
    #[serde(rename = "type")]
    protocol: String,
    coordinator: Related,
    consumers: Related,
    lag_summary: Related,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::Consumer)]
struct Consumer {
    #[serde(flatten)]
    head: Head,
    consumer_group_id: String,
    consumer_id: String,
    instance_id: Option<String>,
    client_id: String,
    assignments: Related,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::ConsumerAssignment)]
struct Assignment {
    #[serde(flatten)]
    head: Head,
    consumer_group_id: String,
    consumer_id: String,
    topic_name: String,
    partition_id: i32,
    partition: Related,
    lag: Related,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::ConsumerLag)]
struct Lag {
    #[serde(flatten)]
    head: Head,
    consumer_group_id: String,
    topic_name: String,
    partition_id: i32,
    /// Empty if no member has the partition, and so is `client_id`.
    consumer_id: String,
    instance_id: Option<String>,
    client_id: String,
    current_offset: i64,
    log_end_offset: i64,
    lag: i64,
}

#[derive(Serialize, ToSchema)]
struct LagSummary {
    #[serde(flatten)]
    head: Head,
    consumer_group_id: String,
    max_lag_consumer_id: String,
    max_lag_instance_id: Option<String>,
    max_lag_client_id: String,
    max_lag_topic_name: String,
    max_lag_partition_id: i32,
    max_lag: i64,
    total_lag: i64,
    max_lag_consumer: Related,
    max_lag_partition: Related,
}

fn link(call: &Call) -> Link {
    call.cluster.item("consumer-groups", &call.path.consumer_group_id)
}

fn member_link(call: &Call, id: &str) -> Link {
    link(call).item("consumers", &id)
}

fn find(client: &mut Client, call: &Call) -> Result<client::Group> {
    let name = &call.path.consumer_group_id;
    Ok(client.group(name)?.ok_or_else(|| client::Error::missing_group(name))?)
}

fn find_member(client: &mut Client, call: &Call) -> Result<GroupMember> {
    let (name, id) = (&call.path.consumer_group_id, &call.path.consumer_id);
    let found = find(client, call)?.members.into_iter().find(|member| member.id == *id);
    found.ok_or_else(|| ApiError::not_found(format!("group {name:?} has no member {id:?}")))
}

/// Describe on the cluster lists groups that the caller may not describe, and those are left out.
fn list(client: &mut Client, call: &Call) -> Result<Json<List<Group>>> {
    let mut groups = Vec::new();
    for listed in client.list_groups()? {
        match client.group(&listed.name) {
            Ok(Some(found)) => groups.push(group(client, call, &listed.name, found)?),
            Err(error) if error.code() != Some(ResponseError::GroupAuthorizationFailed) => {
                return Err(error.into());
            }
            Ok(None) | Err(_) => {}
        }
    }
    Ok(List::at(call.cluster.below("consumer-groups"), GROUP, groups))
}

fn group(client: &mut Client, call: &Call, name: &str, group: client::Group) -> Result<Group> {
    let link = call.cluster.item("consumer-groups", &name);
    Ok(Group {
        consumer_group_id: name.into(),
        is_simple: group.is_simple,
        partition_assignor: group.assignor.unwrap_or_default(),
        state: upper_snake_case(&group.state),
        protocol: upper_snake_case(group.kind),
        coordinator: call.cluster.broker(client.broker_of(group.coordinator)?).into(),
        consumers: link.related("consumers"),
        lag_summary: link.related("lag-summary"),
        head: link.head(GROUP, &call.cluster_id),
    })
}

fn consumer(call: &Call, member: GroupMember) -> Consumer {
    let link = member_link(call, &member.id);
    Consumer {
        consumer_group_id: call.path.consumer_group_id.clone(),
        consumer_id: member.id,
        instance_id: member.instance_id,
        client_id: member.client_id,
        assignments: link.related("assignments"),
        head: link.head(CONSUMER, &call.cluster_id),
    }
}

fn assignment(call: &Call, TopicPartition { topic, index }: TopicPartition) -> Assignment {
    let own = member_link(call, &call.path.consumer_id).item("assignments", &topic).partition(index);
    Assignment {
        head: own.head(ASSIGNMENT, &call.cluster_id),
        consumer_group_id: call.path.consumer_group_id.clone(),
        consumer_id: call.path.consumer_id.clone(),
        partition: call.cluster.topic(&topic).partition(index).into(),
        lag: link(call).item("lags", &topic).partition(index).into(),
        topic_name: topic,
        partition_id: index,
    }
}

fn get_assignment(client: &mut Client, call: &Call) -> Result<Json<Assignment>> {
    let wanted = TopicPartition::new(&call.path.topic_name, call.path.partition_id);
    if !find_member(client, call)?.partitions.contains(&wanted) {
        return Err(ApiError::not_found(format!(
            "member {:?} does not have {wanted}",
            call.path.consumer_id
        )));
    }
    Ok(Json(assignment(call, wanted)))
}

/// For each partition that has a committed offset and a leader.
fn lags(client: &mut Client, call: &Call) -> Result<Vec<Lag>> {
    let group = admin::groups::describe(client, &call.path.consumer_group_id)?;
    let members: HashMap<_, _> = group.members.iter().map(|member| (&member.member_id, member)).collect();
    let lags = group.partitions.into_iter().filter_map(|row| {
        let member = row.member_id.as_ref().and_then(|id| members.get(id));
        Some(Lag {
            head: link(call).item("lags", &row.topic).partition(row.partition).head(LAG, &call.cluster_id),
            consumer_group_id: group.group.clone(),
            topic_name: row.topic,
            partition_id: row.partition,
            instance_id: member.and_then(|member| member.instance_id.clone()),
            client_id: member.map(|member| member.client_id.clone()).unwrap_or_default(),
            consumer_id: row.member_id.unwrap_or_default(),
            current_offset: row.committed_offset?,
            log_end_offset: row.end_offset?,
            lag: row.lag?,
        })
    });
    Ok(lags.collect())
}

fn no_lag(call: &Call, place: &dyn std::fmt::Display) -> ApiError {
    let name = &call.path.consumer_group_id;
    ApiError::not_found(format!(
        "group {name:?} has no lag in {place}: that takes a committed offset and a leader"
    ))
}

fn get_lag(client: &mut Client, call: &Call) -> Result<Json<Lag>> {
    let wanted = TopicPartition::new(&call.path.topic_name, call.path.partition_id);
    let is_wanted = |lag: &Lag| lag.topic_name == wanted.topic && lag.partition_id == wanted.index;
    lags(client, call)?.into_iter().find(is_wanted).map(Json).ok_or_else(|| no_lag(call, &wanted))
}

fn summarize(client: &mut Client, call: &Call) -> Result<Json<LagSummary>> {
    let lags = lags(client, call)?;
    let total_lag = lags.iter().map(|each| each.lag).fold(0, i64::saturating_add);
    let max = lags.into_iter().max_by_key(|each| each.lag).ok_or_else(|| no_lag(call, &"any partition"))?;
    Ok(Json(LagSummary {
        head: link(call).part("lag-summary").head("KafkaConsumerGroupLagSummary", &call.cluster_id),
        max_lag_consumer: member_link(call, &max.consumer_id).into(),
        max_lag_partition: call.cluster.topic(&max.topic_name).partition(max.partition_id).into(),
        consumer_group_id: max.consumer_group_id,
        max_lag_consumer_id: max.consumer_id,
        max_lag_instance_id: max.instance_id,
        max_lag_client_id: max.client_id,
        max_lag_topic_name: max.topic_name,
        max_lag_partition_id: max.partition_id,
        max_lag: max.lag,
        total_lag,
    }))
}
