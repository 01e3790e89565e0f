//! `corelog topic describe`: the topic's own settings, and a row for each partition.

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::Result;
use serde::Serialize;

use crate::admin::topics::replication_factor;
use crate::cli::options::Common;
use crate::cli::output::{Table, comma_list, or_dash};
use crate::client::{Client, Resource, Source, TopicPartition};

#[derive(Serialize)]
struct Described<'a> {
    topic: &'a str,
    id: Option<String>,
    internal: bool,
    replication_factor: usize,
    configs: BTreeMap<String, Option<String>>,
    partitions: Vec<DescribedPartition<'a>>,
}

#[derive(Serialize)]
struct DescribedPartition<'a> {
    partition: i32,
    leader: Option<i32>,
    replicas: &'a [i32],
    isr: &'a [i32],
    adding: &'a [i32],
    removing: &'a [i32],
    start_offset: Option<i64>,
    end_offset: Option<i64>,
}

pub(super) fn run(client: &mut Client, name: &str, common: &Common) -> Result<()> {
    let (topic, moves) = (client.topic(name)?, client.reassignments()?);
    let led: Vec<TopicPartition> = topic.led_partitions().collect();
    let (starts, ends) = (client.available_starts(&led)?, client.available_ends(&led)?);
    let own =
        client.settings(&Resource::Topic(name.into()))?.into_iter().filter(|s| s.source == Source::Topic);
    let partitions = topic.partitions.iter().zip(topic.all_partitions()).map(|(partition, key)| {
        Ok(DescribedPartition {
            partition: partition.index,
            leader: partition.leader.map(|node| client.broker_of(node)).transpose()?,
            replicas: &partition.replicas,
            isr: &partition.isr,
            adding: moves.get(&key).map_or(&[], |moving| &moving.adding),
            removing: moves.get(&key).map_or(&[], |moving| &moving.removing),
            start_offset: starts.get(&key).copied(),
            end_offset: ends.get(&key).copied(),
        })
    });
    let described = Described {
        topic: name,
        id: topic.id.map(|id| id.to_string()),
        internal: topic.internal,
        replication_factor: replication_factor(&topic, &moves),
        configs: own.map(|setting| (setting.name, setting.value)).collect(),
        partitions: partitions.collect::<Result<_>>()?,
    };
    common.report(&described, || described.text())
}

impl Described<'_> {
    fn text(&self) -> String {
        let mut facts = Table::default();
        facts.row(&[&"Topic:", &self.topic]);
        facts.row(&[&"Id:", &or_dash(self.id.as_ref())]);
        facts.row(&[&"Partitions:", &self.partitions.len()]);
        facts.row(&[&"Replication factor:", &self.replication_factor]);
        for (name, value) in &self.configs {
            facts.row(&[&"Config:", &format_args!("{name}={}", value.as_deref().unwrap_or_default())]);
        }
        let headings =
            ["PARTITION", "LEADER", "REPLICAS", "ISR", "START-OFFSET", "END-OFFSET", "ADDING", "REMOVING"];
        let is_moving = self.partitions.iter().any(|row| row.adding.len() + row.removing.len() > 0);
        let columns = headings.len() - if is_moving { 0 } else { 2 };
        let mut table = Table::new(&headings[..columns]);
        for row in &self.partitions {
            let [replicas, isr, adding, removing] =
                [row.replicas, row.isr, row.adding, row.removing].map(comma_list);
            let (start, end) = (or_dash(row.start_offset), or_dash(row.end_offset));
            let cells: [&dyn Display; 8] =
                [&row.partition, &or_dash(row.leader), &replicas, &isr, &start, &end, &adding, &removing];
            table.row(&cells[..columns]);
        }
        format!("{facts}\n{table}")
    }
}
