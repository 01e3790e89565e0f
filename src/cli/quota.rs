//! `corelog quota`.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use serde_json::json;

use super::options::{Common, key_and_value};
use super::output::{Table, escape};
use crate::auth::quota::{CLIENT_ID, USER};
use crate::client::{Client, Entity};
use crate::config::parse_size;

#[derive(Subcommand)]
pub(super) enum Command {
    /// List every quota
    #[command(after_help = examples!["quota list", "quota list --json"])]
    List,
    /// Limit a user, a client id, or a user's client id, on each broker
    ///
    /// The keys are producer_byte_rate and consumer_byte_rate, in bytes a second, and
    /// controller_mutation_rate, in partitions created or deleted a second.
    #[command(after_help = examples![
        "quota set --user alice producer_byte_rate=10M consumer_byte_rate=20M",
        "quota set --default-user controller_mutation_rate=0.5",
    ])]
    Set {
        #[command(flatten)]
        owner: Owner,
        /// The quotas and their rates, which may end in K, M or G
        #[arg(value_name = "KEY=RATE", required = true, value_parser = key_and_rate)]
        rates: Vec<(String, f64)>,
    },
    /// Take back quotas, so that the next most specific applies
    #[command(after_help = examples!["quota unset --user alice --client-id importer producer_byte_rate"])]
    Unset {
        #[command(flatten)]
        owner: Owner,
        /// The quotas to take back
        #[arg(value_name = "KEY", required = true)]
        keys: Vec<String>,
    },
}

#[derive(Args)]
#[group(required = true, multiple = true)]
pub(super) struct Owner {
    /// This user, with or without "User:"
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// Each user that has no quota of its own
    #[arg(long, conflicts_with = "user")]
    default_user: bool,
    /// The clients with this client.id
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    client_id: Option<String>,
    /// Each client id that has no quota of its own
    #[arg(long, conflicts_with = "client_id")]
    default_client_id: bool,
}

impl Owner {
    fn entity(self) -> Entity {
        let user = self.user.map(|name| name.strip_prefix("User:").unwrap_or(&name).to_owned());
        let parts = [(USER, user, self.default_user), (CLIENT_ID, self.client_id, self.default_client_id)];
        let given = parts.into_iter().filter(|(_, name, is_default)| name.is_some() || *is_default);
        Entity(given.map(|(kind, name, _)| (kind.to_owned(), name)).collect())
    }
}

fn key_and_rate(text: &str) -> Result<(String, f64), &'static str> {
    let (key, rate) = key_and_value(text)?;
    let rate = rate.parse::<f64>().ok().or_else(|| parse_size(&rate).map(|bytes| bytes as f64));
    let rate = rate.filter(|rate| rate.is_finite() && *rate > 0.0);
    Ok((key, rate.ok_or("write a rate above 0, such as 0.5, 1048576 or 10M")?))
}

pub(super) fn run(command: Command, common: &Common) -> Result<()> {
    let client = &mut common.client()?;
    let (entity, set, unset) = match command {
        Command::List => return list(client, common),
        Command::Set { owner, rates } => (owner.entity(), rates, Vec::new()),
        Command::Unset { owner, keys } => (owner.entity(), Vec::new(), keys),
    };
    let changes = set.iter().map(|(key, rate)| (key.as_str(), Some(*rate)));
    let changes = Vec::from_iter(changes.chain(unset.iter().map(|key| (key.as_str(), None))));
    client.change_quotas(&entity, &changes)?;
    let set = BTreeMap::from_iter(set.iter().cloned());
    common.report(&json!({ "entity": entity.0, "set": set, "unset": unset }), || {
        let line = |&(key, rate): &(&str, Option<f64>)| match rate {
            Some(rate) => format!("Set {} to {rate} for {entity}.\n", escape(key)),
            None => format!("Unset {} for {entity}.\n", escape(key)),
        };
        changes.iter().map(line).collect()
    })
}

fn list(client: &mut Client, common: &Common) -> Result<()> {
    let quotas = client.quotas()?;
    let as_json = quotas.iter().map(|(entity, rates)| json!({ "entity": entity.0, "quotas": rates }));
    common.report(&Vec::from_iter(as_json), || {
        let mut table = Table::new(&["ENTITY", "KEY", "RATE"]);
        for (entity, rates) in &quotas {
            let parts = entity.0.iter().rev();
            let parts =
                parts.map(|(kind, name)| format!("{kind}={}", name.as_deref().unwrap_or("(default)")));
            let entity = Vec::from_iter(parts).join(",");
            rates.iter().for_each(|(key, rate)| table.row(&[&entity, key, rate]));
        }
        table.to_string()
    })
}
