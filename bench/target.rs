//! The broker that is measured, and one measurement of it: from settings to a directory of results, leaving
//! nothing on the broker.

use std::path::Path;

use anyhow::{Context, Result};

use crate::cluster::{Topic, Versions};
use crate::host::Meter;
use crate::load;
use crate::own_broker::{self, OwnBroker};
use crate::report::files;
use crate::report::result::{Broker, RunResult};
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
    /// Leave the run's topic on that broker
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
    /// Starts a corelog unless a server is given, and then bounds the run's data by its disk.
    pub(crate) fn open(flags: &'a Flags, settings: &mut Settings) -> Result<Self> {
        if let Some(address) = flags.bootstrap_server.clone() {
            return Ok(Self { flags, address, meter: Meter::new(&flags.broker_pid)?, own_broker: None });
        }
        let broker = OwnBroker::start(&flags.own_broker)?;
        settings.max_bytes = Some(broker.max_bytes(settings.max_bytes)?);
        let meter = Meter::new(&[broker.pid()])?;
        Ok(Self { flags, address: broker.address.clone(), meter, own_broker: Some(broker) })
    }

    pub(crate) fn measure(&self, settings: &Settings, out: &Path, label: &str) -> Result<RunResult> {
        let topic = Topic::create(&self.address, settings)?;
        let result = self.measure_on(&topic, settings, out, label);
        if !self.flags.keep_topic
            && let Err(error) = topic.delete()
            // The topic of the run's own corelog goes with its directory in the end.
            && self.own_broker.is_none()
        {
            eprintln!("corelog-bench: topic {} is left on the broker: {error:#}", topic.name);
        }
        result
    }

    fn measure_on(&self, topic: &Topic, settings: &Settings, out: &Path, label: &str) -> Result<RunResult> {
        files::prepare(out).with_context(|| format!("cannot write to {out:?}: choose another --out"))?;
        let leaders = topic.await_leaders()?;
        let measurement = load::drive(settings, topic, &leaders, &self.meter)?;
        let versions = Versions::common_to(&leaders);
        let broker = Broker {
            address: self.address.clone(),
            topic: topic.name.clone(),
            nodes: leaders.len(),
            produce_version: versions.produce,
            fetch_version: versions.fetch,
            overrides: self.own_broker.is_some().then(|| self.flags.own_broker.overrides()),
        };
        let result = RunResult::new(label.into(), settings.clone(), broker, &measurement, &self.meter)?;
        files::write(out, &result, &measurement)?;
        Ok(result)
    }
}
