//! `corelog-bench run`: from the command line to a directory of results, leaving nothing on the broker.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result};

use crate::cluster::{Topic, Versions};
use crate::host::Meter;
use crate::load::ledger::Integrity;
use crate::own_broker::{self, OwnBroker};
use crate::report::result::{Broker, RunResult};
use crate::report::{self, files, table};
use crate::settings::{self, Settings};
use crate::{interrupt, load};

pub(crate) const EXIT_STATUS_HELP: &str = "\
    Exit status: 0 if every record was acknowledged and read once, in order; \
    1 if the run failed or the broker refused a batch; 2 for a bad flag; \
    3 for a lost, duplicated, reordered or corrupt record.";
const INTEGRITY_STATUS: u8 = 3;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The broker to measure, or several of a cluster with commas between [default: start the corelog beside this program]
    #[arg(long, value_name = "HOST:PORT")]
    bootstrap_server: Option<String>,
    /// That broker's process, if it runs on this machine, to record its CPU time and memory; may be repeated
    #[arg(long, value_name = "PID", requires = "bootstrap_server")]
    broker_pid: Vec<u32>,
    /// Leave the run's topic on that broker
    #[arg(long, requires = "bootstrap_server")]
    keep_topic: bool,
    /// Where to write the results [default: runs/ and the time]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The run's name in tables and charts [default: the name of --out]
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    #[command(flatten)]
    workload: settings::Flags,
    #[command(flatten)]
    own_broker: own_broker::Flags,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let mut settings = args.workload.settings()?;
    interrupt::watch()?;
    if let Some(address) = &args.bootstrap_server {
        return run_against(args, &settings, address, &args.broker_pid);
    }
    let broker = OwnBroker::start(&args.own_broker)?;
    settings.max_bytes = Some(broker.max_bytes(settings.max_bytes)?);
    run_against(args, &settings, &broker.address, &[broker.pid()])
}

fn run_against(args: &Args, settings: &Settings, address: &str, pids: &[u32]) -> Result<ExitCode> {
    let meter = Meter::new(pids)?;
    let topic = Topic::create(address, settings)?;
    let status = measure(args, settings, address, &topic, &meter);
    // The topic of the run's own corelog goes with its directory.
    if args.bootstrap_server.is_some()
        && !args.keep_topic
        && let Err(error) = topic.delete()
    {
        eprintln!("corelog-bench: topic {} is left on the broker: {error:#}", topic.name);
    }
    status
}

fn measure(
    args: &Args,
    settings: &Settings,
    address: &str,
    topic: &Topic,
    meter: &Meter,
) -> Result<ExitCode> {
    let out = args.out.clone().unwrap_or_else(default_out);
    files::prepare(&out).with_context(|| format!("cannot write to {out:?}: choose another --out"))?;
    let label =
        args.label.clone().unwrap_or_else(|| out.file_name().unwrap_or_default().to_string_lossy().into());

    let leaders = topic.await_leaders()?;
    let measurement = load::drive(settings, topic, &leaders, meter)?;
    let versions = Versions::common_to(&leaders);
    let broker = Broker {
        address: address.into(),
        topic: topic.name.clone(),
        nodes: leaders.len(),
        produce_version: versions.produce,
        fetch_version: versions.fetch,
        overrides: args.bootstrap_server.is_none().then(|| args.own_broker.overrides()),
    };
    let result = RunResult::new(label, settings.clone(), broker, &measurement, meter)?;
    files::write(&out, &result, &measurement)?;
    report::print(&format!("{}\nResults are in {out:?}.\n", table::of_run(&result)))?;
    Ok(if result.errors.integrity != Integrity::default() {
        INTEGRITY_STATUS.into()
    } else if result.errors.failure.is_some() || !result.errors.refused_batches.is_empty() {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn default_out() -> PathBuf {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    PathBuf::from("runs").join(now.replace(':', ""))
}
