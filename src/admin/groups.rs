//! Lists and describes groups, with their lag.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use utoipa::ToSchema;

use crate::client::{Client, Error, Offsets, Result, Topic, TopicPartition};

#[derive(Serialize, ToSchema)]
pub(crate) struct ListedGroup {
    pub(crate) group: String,
    pub(crate) state: Option<String>,
    #[serde(rename = "type")]
    pub(crate) kind: String,
    pub(crate) coordinator: i32,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct GroupSummary {
    #[serde(flatten)]
    listed: ListedGroup,
    /// Null if the caller may list the group but not describe it.
    members: Option<usize>,
    /// Those in which it has committed.
    topics: Vec<String>,
    lag: Option<i64>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct GroupDetails {
    pub(crate) group: String,
    pub(crate) state: String,
    #[serde(rename = "type")]
    pub(crate) kind: &'static str,
    pub(crate) assignor: Option<String>,
    pub(crate) coordinator: i32,
    /// Over the partitions that have one.
    pub(crate) lag: Option<i64>,
    /// Those that the group has committed or is assigned.
    pub(crate) partitions: Vec<PartitionLag>,
    pub(crate) members: Vec<MemberRow>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct PartitionLag {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) committed_offset: Option<i64>,
    pub(crate) end_offset: Option<i64>,
    pub(crate) lag: Option<i64>,
    pub(crate) member_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct MemberRow {
    pub(crate) member_id: String,
    pub(crate) instance_id: Option<String>,
    pub(crate) client_id: String,
    pub(crate) host: String,
    pub(crate) partitions: usize,
}

/// In order of name.
pub(crate) fn list(client: &mut Client) -> Result<Vec<ListedGroup>> {
    let mut listed = Vec::new();
    for group in client.list_groups()? {
        let coordinator = client.broker_of(group.coordinator)?;
        listed.push(ListedGroup { group: group.name, state: group.state, kind: group.kind, coordinator });
    }
    Ok(listed)
}

/// Takes a few requests for each group, and looks up the partitions' ends once for all.
pub(crate) fn summarize(client: &mut Client, groups: Vec<ListedGroup>) -> Result<Vec<GroupSummary>> {
    let mut seen = Vec::new();
    for ListedGroup { group: name, .. } in &groups {
        seen.push(match client.group(name) {
            Ok(Some(group)) => (Some(group.members.len()), client.committed(name)?),
            Ok(None) | Err(Error::Refused { .. }) => (None, Offsets::new()),
            Err(error) => return Err(error),
        });
    }
    let ends = ends(client, &seen.iter().flat_map(|(_, committed)| committed.keys()).collect())?;
    let summaries = groups.into_iter().zip(seen).map(|(listed, (members, committed))| {
        let lags = committed.keys().filter_map(|partition| lag(partition, &committed, &ends));
        let topics = BTreeSet::from_iter(committed.keys().map(|partition| &partition.topic));
        let topics = topics.into_iter().cloned().collect();
        GroupSummary { listed, members, topics, lag: lags.reduce(i64::saturating_add) }
    });
    Ok(summaries.collect())
}

pub(crate) fn describe(client: &mut Client, name: &str) -> Result<GroupDetails> {
    let group = client.group(name)?.ok_or_else(|| Error::missing_group(name))?;
    let committed = client.committed(name)?;
    let assigned = group.members.iter().flat_map(|member| member.partitions.iter().map(|p| (p, &member.id)));
    let owners: BTreeMap<&TopicPartition, &String> = assigned.collect();
    let all: BTreeSet<&TopicPartition> = committed.keys().chain(owners.keys().copied()).collect();
    let ends = ends(client, &all)?;
    let partitions = Vec::from_iter(all.into_iter().map(|partition| PartitionLag {
        topic: partition.topic.clone(),
        partition: partition.index,
        committed_offset: committed.get(partition).copied(),
        end_offset: ends.get(partition).copied(),
        lag: lag(partition, &committed, &ends),
        member_id: owners.get(partition).copied().cloned(),
    }));
    let members = group.members.into_iter().map(|member| MemberRow {
        member_id: member.id,
        instance_id: member.instance_id,
        client_id: member.client_id,
        host: member.host,
        partitions: member.partitions.len(),
    });
    Ok(GroupDetails {
        group: name.into(),
        state: group.state,
        kind: group.kind,
        assignor: group.assignor,
        coordinator: client.broker_of(group.coordinator)?,
        lag: partitions.iter().filter_map(|partition| partition.lag).reduce(i64::saturating_add),
        partitions,
        members: members.collect(),
    })
}

/// Call it after reading the commits, so that a busy group never seems to be ahead of the log.
fn ends(client: &mut Client, partitions: &BTreeSet<&TopicPartition>) -> Result<Offsets> {
    let names: BTreeSet<&str> = partitions.iter().map(|partition| partition.topic.as_str()).collect();
    let topics = client.existing_topics(&Vec::from_iter(names))?;
    let led = topics.iter().flat_map(Topic::led_partitions).filter(|one| partitions.contains(one));
    client.available_ends(&Vec::from_iter(led))
}

fn lag(partition: &TopicPartition, committed: &Offsets, ends: &Offsets) -> Option<i64> {
    Some(ends.get(partition)? - committed.get(partition)?)
}
