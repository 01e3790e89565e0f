//! `corelog config`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::options::{Common, key_and_value};
use super::output::{Table, escape, or_dash};
use crate::admin::configs::{Changes, find};
use crate::client::{Client, Resource, Setting, Source};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show settings, and where each value comes from
    #[command(after_help = examples![
        "config get --topic orders",
        "config get --topic orders retention.ms retention.bytes",
        "config get --broker 1 --all --json",
    ])]
    Get {
        #[command(flatten)]
        owner: Owner,
        /// The settings to show [default: those that someone has set]
        #[arg(value_name = "KEY")]
        keys: Vec<String>,
        /// Show those at their defaults too
        #[arg(short, long, conflicts_with = "keys")]
        all: bool,
    },
    /// Change settings without a restart: all of them, or none if one is refused
    #[command(after_help = examples![
        "config set --topic orders retention.ms=86400000 max.message.bytes=10485760",
        "config set --cluster log.retention.ms=259200000",
    ])]
    Set {
        #[command(flatten)]
        owner: Owner,
        /// The settings and their new values
        #[arg(value_name = "KEY=VALUE", required = true, value_parser = key_and_value)]
        settings: Vec<(String, String)>,
    },
    /// Take back settings, so that the value beneath each applies again
    #[command(after_help = examples![
        "config unset --topic orders retention.ms",
        "config unset --broker 1 log.retention.ms",
    ])]
    Unset {
        #[command(flatten)]
        owner: Owner,
        /// The settings to take back
        #[arg(value_name = "KEY", required = true)]
        keys: Vec<String>,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(super) struct Owner {
    /// The settings of this topic
    #[arg(short, long)]
    topic: Option<String>,
    /// The settings of the broker with this node.id
    #[arg(long, value_name = "ID")]
    broker: Option<i32>,
    /// The defaults of every broker
    #[arg(long, alias = "broker-defaults")]
    cluster: bool,
}

impl Owner {
    fn resource(self) -> Resource {
        self.topic.map(Resource::Topic).or(self.broker.map(Resource::Broker)).unwrap_or(Resource::Cluster)
    }
}

pub(super) fn run(command: Command, common: &Common) -> Result<()> {
    let client = &mut common.client()?;
    let (resource, set, unset) = match command {
        Command::Get { owner, keys, all } => return get(client, &owner.resource(), &keys, all, common),
        Command::Set { owner, settings } => (owner.resource(), settings, Vec::new()),
        Command::Unset { owner, keys } => (owner.resource(), Vec::new(), keys),
    };
    let changes = Changes { set: &set, unset: &unset };
    changes.validate(client, &resource)?;
    changes.apply(client, &resource)?;
    common.report(&json(&changes), || text(&changes, &resource))
}

fn get(client: &mut Client, resource: &Resource, keys: &[String], all: bool, common: &Common) -> Result<()> {
    let settings = client.settings(resource)?;
    let shown: Vec<&Setting> = match keys {
        [] => settings.iter().filter(|setting| all || setting.source != Source::Default).collect(),
        _ => keys.iter().map(|key| find(&settings, key, resource)).collect::<Result<_, _>>()?,
    };
    let as_json = |setting: &&Setting| {
        json!({
            "key": setting.name,
            "value": setting.value,
            "source": setting.source.name(),
            "read_only": setting.read_only,
            "sensitive": setting.sensitive,
        })
    };
    common.report(&Vec::from_iter(shown.iter().map(as_json)), || {
        let mut table = Table::new(&["KEY", "SOURCE", "VALUE"]);
        for setting in &shown {
            let value = if setting.sensitive { Some("(secret)") } else { setting.value.as_deref() };
            table.row(&[&setting.name, &setting.source.name(), &or_dash(value)]);
        }
        table.to_string()
    })
}

/// Values are left out of both reports, because they may be secrets.
pub(super) fn json(changes: &Changes) -> Value {
    json!({ "set": Vec::from_iter(changes.set.iter().map(|(key, _)| key)), "unset": changes.unset })
}

pub(super) fn text(changes: &Changes, resource: &Resource) -> String {
    let set = changes.set.iter().map(|(key, _)| ("Set", key));
    let changes = set.chain(changes.unset.iter().map(|key| ("Unset", key)));
    changes.map(|(verb, key)| format!("{verb} {} for {resource}.\n", escape(key))).collect()
}
