//! The broker that is measured, and one measurement of it: from settings to a directory of results, leaving
//! nothing on the broker.

use std::path::Path;

use anyhow::Result;

use crate::cluster::Topics;
use crate::disk::{self, Room};
use crate::host::Meter;
use crate::interrupt::Leftover;
use crate::load;
use crate::own_broker::{self, OwnBroker};
use crate::report::result::{Broker, RunResult};
use crate::report::{self, files, table};
use crate::settings::Settings;

#[derive(clap::Args)]
#[group(id = "target")]
#[command(next_help_heading = "Broker")]
pub(crate) struct Flags {
    /// The broker to measure, or several of a cluster with commas between [default: start the corelog beside this program]
    #[arg(long, value_name = "HOST:PORT")]
    bootstrap_server: Option<String>,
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
    meter: Meter,
    own_broker: Option<OwnBroker>,
}

impl<'a> Target<'a> {
    /// Starts a corelog unless a server is given.
    pub(crate) fn open(flags: &'a Flags) -> Result<Self> {
        if let Some(address) = flags.bootstrap_server.clone() {
            return Ok(Self { flags, address, meter: Meter::new(&flags.broker_pid)?, own_broker: None });
        }
        let broker = OwnBroker::start(&flags.own_broker)?;
        let meter = Meter::new(&[broker.pid()])?;
        Ok(Self { flags, address: broker.address.clone(), meter, own_broker: Some(broker) })
    }

    /// An interruption gives a result that is marked so, or an error if nothing had been measured yet.
    pub(crate) fn measure(&self, settings: &Settings, out: &Path, label: &str) -> Result<RunResult> {
        let room =
            self.own_broker.as_ref().map(|broker| Room::new(broker.directory(), settings)).transpose()?;
        let mut topics = Topics::new(&self.address, settings)?;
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
        let broker = Broker {
            address: self.address.clone(),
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
