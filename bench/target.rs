//! The broker that is measured, and one measurement of it: from settings to a directory of results, leaving
//! nothing on the broker.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::cluster::Topics;
use crate::cluster::dialer::Dialer;
use crate::disk::{self, Room};
use crate::host::Meter;
use crate::interrupt::Leftover;
use crate::load;
use crate::own_broker::{self, OwnBroker};
use crate::report::result::{Broker, RunResult};
use crate::report::{self, files, table};
use crate::secure::{Credentials, Protocol};
use crate::settings::{Misuse, Settings};

#[derive(clap::Args)]
#[group(id = "target")]
#[command(next_help_heading = "Broker")]
pub(crate) struct Flags {
    /// The broker to measure, or several of a cluster with commas between [default: start the corelog beside this program]
    #[arg(long, value_name = "HOST:PORT")]
    bootstrap_server: Option<String>,
    /// A Kafka client's properties file, for TLS and SASL
    #[arg(long, value_name = "FILE", requires = "bootstrap_server")]
    command_config: Option<PathBuf>,
    /// That broker's process, if it runs on this machine, to record its CPU time and memory; may be repeated
    #[arg(long, value_name = "PID", requires = "bootstrap_server")]
    broker_pid: Vec<u32>,
    /// Leave the run's topics and groups on that broker
    #[arg(long, requires = "bootstrap_server")]
    keep_topic: bool,
    #[command(flatten)]
    own_broker: own_broker::Flags,
}

pub(crate) struct Target<'a> {
    flags: &'a Flags,
    address: String,
    credentials: Credentials,
    meter: Meter,
    own_broker: Option<OwnBroker>,
}

impl<'a> Target<'a> {
    /// Starts a corelog unless a server is given.
    pub(crate) fn open(flags: &'a Flags) -> Result<Self> {
        let credentials =
            flags.command_config.as_deref().map(read_credentials).transpose()?.unwrap_or_default();
        if let Some(address) = flags.bootstrap_server.clone() {
            let meter = Meter::new(&flags.broker_pid)?;
            return Ok(Self { flags, address, credentials, meter, own_broker: None });
        }
        let broker = OwnBroker::start(&flags.own_broker)?;
        let meter = Meter::new(&[broker.pid()])?;
        Ok(Self { flags, address: broker.address.clone(), credentials, meter, own_broker: Some(broker) })
    }

    /// An interruption gives a result that is marked so, or an error if nothing had been measured yet.
    pub(crate) fn measure(&self, settings: &Settings, out: &Path, label: &str) -> Result<RunResult> {
        let room =
            self.own_broker.as_ref().map(|broker| Room::new(broker.directory(), settings)).transpose()?;
        let mut topics =
            Topics::new(&self.address, Arc::new(Dialer::new(self.credentials.clone())), settings)?;
        files::prepare(out)?;
        disk::check_room_for_results(out, settings)?;

        // Those of the run's own corelog go with its directory in the end.
        let names = self.own_broker.is_none().then(|| format!("{}* on the broker", topics.names.stem));
        let _leftover = names.clone().map(|names| Leftover::new(format!("topics and groups {names}"), None));
        let result = topics.create().and_then(|()| self.measure_on(&topics, room, settings, out, label));
        if !self.flags.keep_topic {
            for (what, deleted) in [("groups", topics.delete_groups()), ("topics", topics.delete())] {
                if let (Some(names), Err(error)) = (&names, deleted) {
                    report::note(&format!("corelog-bench: left behind: {what} {names}: {error:#}"));
                }
            }
        }
        result
    }

    fn measure_on(
        &self,
        topics: &Topics,
        room: Option<Room>,
        settings: &Settings,
        out: &Path,
        label: &str,
    ) -> Result<RunResult> {
        let measurement = load::drive(settings, topics, &self.meter, room.as_ref())?;
        let versions = measurement.versions;
        let protocol = self.credentials.protocol;
        let broker = Broker {
            address: self.address.clone(),
            security_protocol: (protocol != Protocol::Plaintext).then(|| protocol.to_string()),
            topic: topics.names.stem.clone(),
            nodes: measurement.nodes,
            produce_version: versions.transactions.map_or(versions.produce, |dialect| dialect.produce),
            fetch_version: versions.fetch,
            overrides: self.own_broker.is_some().then(|| self.flags.own_broker.overrides()),
        };
        let result = RunResult::new(label.into(), settings.clone(), broker, &measurement, &self.meter)?;
        let tally = &measurement.tally;
        let of_requests = [&tally.ack, &tally.e2e, &tally.lag, &tally.service];
        let of_transactions = [&tally.transactions.commit, &tally.transactions.whole];
        if let Err(error) = files::write(out, &result, of_requests, of_transactions) {
            report::print(&table::of_run(&result))?;
            return Err(error.context("the figures above could not be saved"));
        }
        Ok(result)
    }
}

fn read_credentials(path: &Path) -> Result<Credentials> {
    let credentials = Credentials::from_file(path).map_err(|cause| anyhow::Error::msg(Misuse(cause)))?;
    if !credentials.unused.is_empty() {
        report::note(&format!("corelog-bench: no effect in {path:?}: {}", credentials.unused.join(", ")));
    }
    Ok(credentials)
}
