//! `corelog broker`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Subcommand, value_parser};
use serde_json::json;

use super::confirm::Confirm;
use super::moves::{self, Goal};
use super::options::Common;
use super::output::counted;
use crate::admin::cluster::find_broker;
use crate::client::Client;
use crate::protocol::layout::State;
use crate::types::BrokerId;

/// A broker counts as stopping for a moment after its process has ended.
const STOP_WAIT: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
pub(super) enum Command {
    /// Move all replicas off a broker, which may be down (corelog brokers only)
    #[command(after_help = examples!["broker drain 4", "broker drain 4 --throttle 200M --yes"])]
    Drain {
        /// The broker's id
        #[arg(value_parser = value_parser!(i32).range(0..))]
        id: i32,
        #[command(flatten)]
        options: moves::Options,
    },
    /// Make the cluster forget a broker that is drained and stopped (corelog brokers only)
    #[command(after_help = examples!["broker remove 4", "broker remove 4 --yes"])]
    Remove {
        /// The broker's id
        #[arg(value_parser = value_parser!(i32).range(0..))]
        id: i32,
        #[command(flatten)]
        confirm: Confirm,
    },
}

pub(super) fn run(command: Command, common: &Common) -> Result<()> {
    let client = &mut common.client()?;
    match command {
        Command::Drain { id, options } => moves::run(client, Goal::Drain(BrokerId(id)), &options, common),
        Command::Remove { id, confirm } => remove(client, BrokerId(id), &confirm, common),
    }
}

fn remove(client: &mut Client, id: BrokerId, confirm: &Confirm, common: &Common) -> Result<()> {
    let (began, mut layout) = (Instant::now(), client.layout(None)?);
    while find_broker(&layout, id)?.state == State::Stopping && began.elapsed() < STOP_WAIT {
        std::thread::sleep(Duration::from_millis(100));
        layout = client.layout(None)?;
    }
    let broker = find_broker(&layout, id)?;
    let replicas = layout.partitions().filter(|(_, partition)| partition.is_on(id)).count();
    if replicas > 0 {
        bail!("broker {id} has {}: run `corelog broker drain {id}` first", counted(replicas, "replica"));
    }
    if broker.state != State::Down {
        bail!("broker {id} is running: stop it first");
    }
    let mut plan = format!("Broker {id} is down and has no replicas. The cluster will forget it.\n");
    if client.quorum()?.voters.iter().any(|voter| voter.id == id.0) {
        plan += &format!("It stays a voter of the quorum until `corelog cluster remove-voter {id}`.\n");
    }
    let removed = confirm.approves(&plan, common)?;
    if removed {
        client.unregister_broker(id)?;
    }
    common.report(&json!({ "broker": id.0, "removed": removed }), || match removed {
        true => format!("Removed broker {id}.\n"),
        false => String::new(),
    })
}
