//! `corelog topic`.

mod describe;
mod explain;

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand, value_parser};
use kafka_protocol::ResponseError;
use serde::Serialize;
use serde_json::json;

use super::options::{Common, TopicName, key_and_value};
use super::output::{Table, counted};
use super::{config, moves};
use crate::admin::configs::Changes;
use crate::admin::topics::replication_factor;
use crate::client::{Client, Error, NewTopic, Resource};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Create a topic
    #[command(after_help = examples![
        "topic create orders --partitions 6",
        "topic create prices --config cleanup.policy=compact --if-not-exists",
    ])]
    Create(Create),
    /// List the topics
    #[command(after_help = examples!["topic list", "topic list --exclude-internal --json"])]
    List {
        /// Leave out the broker's own topics, such as __consumer_offsets
        #[arg(long)]
        exclude_internal: bool,
    },
    /// Show a topic's own settings, and each partition's brokers and offsets
    #[command(after_help = examples!["topic describe orders", "topic describe orders --json"])]
    Describe(TopicName),
    /// Add partitions to a topic, or change its settings
    #[command(after_help = examples![
        "topic alter orders --partitions 12",
        "topic alter orders --config retention.ms=3600000 --delete-config retention.bytes",
    ])]
    Alter(Alter),
    /// Change how many copies each partition has, by copying or dropping replicas (corelog brokers only)
    #[command(after_help = examples![
        "topic set-replication orders 3",
        "topic set-replication __consumer_offsets 3 --throttle 10M --yes",
    ])]
    SetReplication {
        /// The topic's name
        topic: String,
        /// The new replication factor
        #[arg(value_name = "N", value_parser = value_parser!(u16).range(1..))]
        factor: u16,
        #[command(flatten)]
        options: moves::Options,
    },
    /// Delete a topic and all its records
    #[command(after_help = examples!["topic delete orders", "topic delete orders --if-exists"])]
    Delete {
        #[command(flatten)]
        topic: TopicName,
        /// Succeed if there is no such topic
        #[arg(long)]
        if_exists: bool,
    },
    /// Say why each partition's oldest data is still there, and when it goes (corelog brokers only)
    #[command(after_help = examples!["topic explain orders", "topic explain orders --partition 3 --json"])]
    Explain {
        #[command(flatten)]
        topic: TopicName,
        /// Only this partition. May be repeated
        #[arg(short, long = "partition", value_name = "N", value_delimiter = ',')]
        partitions: Vec<i32>,
    },
}

#[derive(Args)]
pub(super) struct Create {
    #[command(flatten)]
    topic: TopicName,
    /// How many partitions [default: the broker's num.partitions]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many copies of each [default: the broker's default.replication.factor]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A setting of the topic. May be repeated
    #[arg(short = 'c', long = "config", value_name = "KEY=VALUE", value_parser = key_and_value)]
    settings: Vec<(String, String)>,
    /// Succeed if the topic exists, and leave it as it is
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub(super) struct Alter {
    #[command(flatten)]
    topic: TopicName,
    /// The new number of partitions, which can only rise. Keys move to other partitions; old records stay
    #[arg(short, long, group = "change", value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// A setting to change. May be repeated
    #[arg(short = 'c', long = "config", group = "change")]
    #[arg(value_name = "KEY=VALUE", value_parser = key_and_value)]
    set: Vec<(String, String)>,
    /// A setting to put back to its default. May be repeated
    #[arg(long = "delete-config", group = "change", value_name = "KEY")]
    unset: Vec<String>,
}

pub(super) fn run(command: Command, common: &Common) -> Result<()> {
    let client = &mut common.client()?;
    match command {
        Command::Create(arguments) => create(client, &arguments, common),
        Command::List { exclude_internal } => list(client, exclude_internal, common),
        Command::Describe(topic) => describe::run(client, topic.get(), common),
        Command::Alter(arguments) => alter(client, &arguments, common),
        Command::SetReplication { topic, factor, options } => moves::run(
            client,
            moves::Goal::Replication { topic: &topic, factor: factor.into() },
            &options,
            common,
        ),
        Command::Delete { topic, if_exists } => delete(client, topic.get(), if_exists, common),
        Command::Explain { topic, partitions } => explain::run(client, topic.get(), &partitions, common),
    }
}

fn create(client: &mut Client, arguments: &Create, common: &Common) -> Result<()> {
    let Create { partitions, replication_factor: factor, .. } = *arguments;
    let name = arguments.topic.get();
    let new = NewTopic {
        name,
        partitions,
        replication_factor: factor,
        settings: &arguments.settings,
        ..NewTopic::default()
    };
    let (shape, created) = match client.create_topic(&new) {
        Err(error) if arguments.if_not_exists && error.code() == Some(ResponseError::TopicAlreadyExists) => {
            match client.topic(name) {
                Err(error) if error.code() == Some(ResponseError::TopicAuthorizationFailed) => (None, false),
                topic => {
                    let (topic, moves) = (topic?, client.reassignments()?);
                    (Some((topic.partitions.len(), replication_factor(&topic, &moves))), false)
                }
            }
        }
        outcome => (outcome?, true),
    };
    let (partitions, factor) = shape.unzip();
    let json =
        json!({ "topic": name, "created": created, "partitions": partitions, "replication_factor": factor });
    let shape = shape.map_or("partitions that the ACLs hide".into(), |(partitions, factor)| {
        format!("{} and replication factor {factor}", counted(partitions, "partition"))
    });
    common.report(&json, || match created {
        true => format!("Created topic {name:?} with {shape}.\n"),
        false => format!("Topic {name:?} exists already, with {shape}.\n"),
    })
}

#[derive(Serialize)]
struct Listed<'a> {
    topic: &'a str,
    partitions: usize,
    replication_factor: usize,
    internal: bool,
}

fn list(client: &mut Client, exclude_internal: bool, common: &Common) -> Result<()> {
    let (topics, moves) = (client.all_topics()?, client.reassignments()?);
    let listed = topics.iter().filter(|topic| !(exclude_internal && topic.internal)).map(|topic| Listed {
        topic: &topic.name,
        partitions: topic.partitions.len(),
        replication_factor: replication_factor(topic, &moves),
        internal: topic.internal,
    });
    let listed: Vec<Listed> = listed.collect();
    common.report(&listed, || {
        let mut table = Table::new(&["TOPIC", "PARTITIONS", "REPLICATION-FACTOR"]);
        listed.iter().for_each(|row| table.row(&[&row.topic, &row.partitions, &row.replication_factor]));
        table.to_string()
    })
}

fn alter(client: &mut Client, arguments: &Alter, common: &Common) -> Result<()> {
    let name = arguments.topic.get();
    let resource = Resource::Topic(name.into());
    let changes = Changes { set: &arguments.set, unset: &arguments.unset };
    // Two requests cannot be one step, but a bad setting at least stops both.
    changes.validate(client, &resource)?;
    let topic = match arguments.partitions {
        Some(count) => client.grow_topic(name, count)?,
        None => client.topic(name)?,
    };
    changes.apply(client, &resource)?;
    let mut json = config::json(&changes);
    json["topic"] = name.into();
    json["partitions"] = topic.partitions.len().into();
    let grown = arguments.partitions.map(|count| format!("Topic {name:?} now has {count} partitions.\n"));
    common.report(&json, || grown.unwrap_or_default() + &config::text(&changes, &resource))
}

fn delete(client: &mut Client, name: &str, if_exists: bool, common: &Common) -> Result<()> {
    let deleted = match client.delete_topic(name) {
        Err(Error::Missing(_)) if if_exists => false,
        outcome => outcome.map(|()| true)?,
    };
    common.report(&json!({ "topic": name, "deleted": deleted }), || match deleted {
        true => format!("Deleted topic {name:?}.\n"),
        false => format!("There is no topic {name:?}.\n"),
    })
}
