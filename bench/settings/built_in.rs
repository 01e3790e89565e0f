//! The files of `bench/workloads/`, which are part of the program, and `corelog-bench workloads`.

use anyhow::{Result, anyhow};

use super::workload::Workload;
use super::yaml;
use crate::report;

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../workloads/", $name, ".yaml")))),*] };
}

const FILES: &[(&str, &str)] = files![
    "bulk",
    "small",
    "keyed",
    "latency",
    "quiet",
    "many-clients",
    "fan-out",
    "backlog",
    "retention",
    "soak",
    "transactions",
    "replicated-bulk",
    "replicated-latency",
    "failover",
    "failover-many"
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print this workload's file, as a start for your own
    name: Option<String>,
}

pub(super) fn source(name: &str) -> Option<&'static str> {
    FILES.iter().find(|(known, _)| *known == name).map(|(_, source)| *source)
}

pub(super) fn not_found(name: &str) -> String {
    let names: Vec<_> = FILES.iter().map(|(name, _)| *name).collect();
    let nearest = yaml::nearest(name, names.iter().copied());
    format!("no built-in workload has that name: the nearest is {nearest:?}, of {}", names.join(", "))
}

pub(crate) fn list(args: &Args) -> Result<()> {
    if let Some(name) = &args.name {
        return report::print(source(name).ok_or_else(|| anyhow!(not_found(name)))?);
    }
    FILES.iter().try_for_each(|(name, _)| {
        let workload = Workload::find(name).map_err(anyhow::Error::msg)?;
        report::print(&format!("{name:20}{}\n", workload.description))
    })
}
