//! `corelog dev`: a cluster on this machine, each broker a child process that runs `corelog serve`.

mod child;
mod setup;

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Args, value_parser};
use rustix::process::Signal;
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::options::key_and_value;
use super::output::{self, Table, note};
use child::Child;
pub(super) use child::die_with;
use setup::{MAX_BROKERS, Setup};

/// How long the brokers may take to stop before they are killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(super) struct Arguments {
    /// How many brokers [default: 3, or as many as last ran in the directory]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=i64::from(MAX_BROKERS)))]
    brokers: Option<u16>,
    /// Where the settings and data are kept, and found again
    #[arg(long, value_name = "DIRECTORY", default_value = "corelog-dev")]
    dir: PathBuf,
    /// Broker 1's port, which the others follow [default: 9092, or the one that the directory began with]
    #[arg(long, value_parser = value_parser!(u16).range(1..=60_000))]
    port: Option<u16>,
    /// Broker 1's port for the console, REST and metrics, which the others follow. 0 takes any free ones
    /// [default: 8080, or any free one for a broker whose port is taken]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(..=60_000))]
    http_port: Option<u16>,
    /// Shards of each broker
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u16).range(1..=64))]
    shards: u16,
    /// A setting for every broker. May be repeated
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = key_and_value)]
    overrides: Vec<(String, String)>,
    /// Print JSON once the cluster is ready
    #[arg(long)]
    json: bool,
}

/// Brokers are known by their place among the children.
enum Event {
    Ready,
    Ended(usize),
    Signal,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let setup = Setup::prepare(arguments)?;
    let (events, inbox) = mpsc::channel();
    let (mut signals, forward) = (Signals::new([SIGINT, SIGTERM, SIGHUP])?, events.clone());
    std::thread::spawn(move || signals.forever().try_for_each(|_| forward.send(Event::Signal)));
    let children =
        setup.ids().enumerate().map(|(place, id)| Child::spawn(place, id, &setup.file(id), &events));
    let mut children = children.collect::<Result<Vec<_>>>()?;
    let outcome = supervise(&mut children, &inbox, &setup, arguments.json);
    let stopped = stop(&mut children, &inbox);
    outcome.and(stopped)
}

/// Returns at a signal, or fails when there is no cluster to run.
fn supervise(children: &mut [Child], inbox: &Receiver<Event>, setup: &Setup, json: bool) -> Result<()> {
    let mut starting = children.len();
    loop {
        match inbox.recv()? {
            Event::Ready => {
                starting -= 1;
                if starting == 0 {
                    announce(children, setup, json)?;
                }
            }
            Event::Ended(place) => {
                let (id, status) = (children[place].id, children[place].reap()?);
                if starting > 0 {
                    bail!("broker {id} ended before the cluster was ready ({status}): its log is above");
                }
                if children.iter().all(|child| !child.is_running()) {
                    bail!("broker {id} ended ({status}), and it was the last");
                }
                let file = setup.file(id);
                note(format_args!(
                    "Broker {id} ended ({status}). The others go on, and `corelog serve {}` starts it again.",
                    file.display()
                ));
            }
            Event::Signal => return Ok(()),
        }
    }
}

fn announce(children: &[Child], setup: &Setup, as_json: bool) -> Result<()> {
    let bootstrap = Vec::from_iter(setup.ids().map(|id| setup.address(id))).join(",");
    let mut table = Table::new(&["BROKER", "ADDRESS", "CONSOLE", "PID", "SETTINGS"]);
    let mut brokers = Vec::new();
    for child in children {
        let (address, file) = (setup.address(child.id), setup.file(child.id).display().to_string());
        let (id, pid, console) = (child.id, child.pid(), format!("http://{}", setup.http_address(child.id)));
        table.row(&[&id, &address, &console, &pid, &file]);
        brokers
            .push(json!({ "id": id, "address": address, "console": console, "pid": pid, "settings": file }));
    }
    output::print(match as_json {
        true => output::json_line(&json!({ "bootstrap_servers": bootstrap, "brokers": brokers })),
        false => {
            format!("{table}\nThe cluster is ready, and Ctrl-C stops it. Bootstrap servers: {bootstrap}\n")
        }
    })
}

/// A further signal kills the brokers that are left.
fn stop(children: &mut [Child], inbox: &Receiver<Event>) -> Result<()> {
    // One that was paused to try a failure has to run again to stop.
    children.iter().for_each(|child| child.signal(&[Signal::TERM, Signal::CONT]));
    let (deadline, mut failure) = (Instant::now() + STOP_TIMEOUT, None);
    while children.iter().any(Child::is_running) {
        match inbox.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Event::Ready) => {}
            Ok(Event::Ended(place)) => {
                let status = children[place].reap()?;
                // One that had only just begun does not handle the signal yet.
                if !status.success() && status.signal() != Some(SIGTERM) {
                    failure.get_or_insert((children[place].id, status));
                }
            }
            Ok(Event::Signal) | Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {
                bail!("the brokers that had not stopped were killed: they recover at the next start")
            }
        }
    }
    match failure {
        Some((id, status)) => bail!("broker {id} did not stop cleanly ({status}): its log is above"),
        None => Ok(()),
    }
}
