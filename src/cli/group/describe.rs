//! `corelog group describe`: a row for each partition that the group has committed or is assigned.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;

use crate::cli::options::Common;
use crate::cli::output::{Table, or_dash};
use crate::client::{Client, Error, Group, Topic, TopicPartition};

#[derive(Serialize)]
struct Described<'a> {
    group: &'a str,
    state: &'a str,
    #[serde(rename = "type")]
    kind: &'a str,
    assignor: Option<&'a str>,
    coordinator: i32,
    /// Over the partitions that have one.
    lag: Option<i64>,
    partitions: Vec<Partition<'a>>,
    members: Vec<Member<'a>>,
}

#[derive(Serialize)]
struct Partition<'a> {
    topic: String,
    partition: i32,
    committed_offset: Option<i64>,
    end_offset: Option<i64>,
    lag: Option<i64>,
    member_id: Option<&'a str>,
}

#[derive(Serialize)]
struct Member<'a> {
    member_id: &'a str,
    instance_id: Option<&'a str>,
    client_id: &'a str,
    host: &'a str,
    partitions: usize,
}

pub(super) fn run(client: &mut Client, name: &str, common: &Common) -> Result<()> {
    let group = client.group(name)?.ok_or_else(|| Error::missing_group(name))?;
    let partitions = partitions(client, name, &group)?;
    let members = group.members.iter().map(|member| Member {
        member_id: &member.id,
        instance_id: member.instance_id.as_deref(),
        client_id: &member.client_id,
        host: &member.host,
        partitions: member.partitions.len(),
    });
    let described = Described {
        group: name,
        state: &group.state,
        kind: group.kind,
        assignor: group.assignor.as_deref(),
        coordinator: client.broker_of(group.coordinator)?,
        lag: partitions.iter().filter_map(|partition| partition.lag).reduce(i64::saturating_add),
        partitions,
        members: members.collect(),
    };
    common.report(&described, || described.text())
}

fn partitions<'a>(client: &mut Client, name: &str, group: &'a Group) -> Result<Vec<Partition<'a>>> {
    // The commits come before the ends, so that a busy group never seems to be ahead of the log.
    let committed = client.committed(name)?;
    let assigned =
        group.members.iter().flat_map(|member| member.partitions.iter().map(|p| (p, member.id.as_str())));
    let owners: BTreeMap<&TopicPartition, &str> = assigned.collect();
    let all: BTreeSet<&TopicPartition> = committed.keys().chain(owners.keys().copied()).collect();
    let names: BTreeSet<&str> = all.iter().map(|partition| partition.topic.as_str()).collect();
    let topics = client.existing_topics(&Vec::from_iter(names))?;
    let led = topics.iter().flat_map(Topic::led_partitions).filter(|partition| all.contains(partition));
    let ends = client.available_ends(&Vec::from_iter(led))?;
    let rows = all.into_iter().map(|partition| {
        let (committed_offset, end_offset) =
            (committed.get(partition).copied(), ends.get(partition).copied());
        Partition {
            topic: partition.topic.clone(),
            partition: partition.index,
            committed_offset,
            end_offset,
            lag: end_offset.zip(committed_offset).map(|(end, committed)| end - committed),
            member_id: owners.get(partition).copied(),
        }
    });
    Ok(rows.collect())
}

impl Described<'_> {
    fn text(&self) -> String {
        let mut facts = Table::default();
        facts.row(&[&"Group:", &self.group]);
        facts.row(&[&"State:", &self.state]);
        facts.row(&[&"Type:", &self.kind]);
        facts.row(&[&"Assignor:", &or_dash(self.assignor)]);
        facts.row(&[&"Coordinator:", &self.coordinator]);
        facts.row(&[&"Members:", &self.members.len()]);
        facts.row(&[&"Lag:", &or_dash(self.lag)]);
        let mut partitions =
            Table::new(&["TOPIC", "PARTITION", "COMMITTED-OFFSET", "END-OFFSET", "LAG", "MEMBER"]);
        for row in &self.partitions {
            let [committed, end, lag] = [row.committed_offset, row.end_offset, row.lag].map(or_dash);
            partitions.row(&[&row.topic, &row.partition, &committed, &end, &lag, &or_dash(row.member_id)]);
        }
        let mut members = Table::new(&["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"]);
        for row in &self.members {
            let [instance, client, host] =
                [row.instance_id, Some(row.client_id), Some(row.host)].map(or_dash);
            members.row(&[&row.member_id, &instance, &client, &host, &row.partitions]);
        }
        let tables = [(partitions, self.partitions.len()), (members, self.members.len())];
        let tables = tables.iter().filter(|(_, rows)| *rows > 0).map(|(table, _)| format!("\n{table}"));
        facts.to_string() + &String::from_iter(tables)
    }
}
