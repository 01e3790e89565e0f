//! The corelog that a run starts when it is given no server. Dropping it ends the process and removes its data.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_setaffinity};
use tempfile::TempDir;

use crate::interrupt::Leftover;
use crate::{host, report};

const READY_PREFIX: &str = "corelog ready on ";
const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58f6;

#[derive(clap::Args)]
#[command(next_help_heading = "Without --bootstrap-server")]
#[group(id = "own_broker", multiple = true, conflicts_with = "bootstrap_server")]
pub(crate) struct Flags {
    /// Shards of the corelog that the run starts
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    shards: u16,
    /// A setting for that corelog, such as durability=write; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = free_setting)]
    overrides: Vec<String>,
    /// Where to make its temporary directory [default: the first of $TMPDIR, /var/tmp and . that is on a disk]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

/// Refuses the settings that the run makes itself.
fn free_setting(text: &str) -> Result<String, &'static str> {
    match text.split('=').next().unwrap_or_default().trim() {
        "shards" => Err("use --shards"),
        "log.dirs" => Err("use --data-dir"),
        "listeners" => {
            Err("the run picks a free port: for another, start corelog and use --bootstrap-server")
        }
        _ => Ok(text.into()),
    }
}

impl Flags {
    pub(crate) fn overrides(&self) -> Vec<String> {
        [format!("shards={}", self.shards)].into_iter().chain(self.overrides.iter().cloned()).collect()
    }
}

pub(crate) struct OwnBroker {
    child: Child,
    directory: TempDir,
    leftover: Leftover,
    pub(crate) address: String,
}

impl OwnBroker {
    /// Starts the `corelog` beside this executable. Given enough CPUs, it and the caller get separate ones.
    /// Call it on the main thread: the kernel kills the broker when the calling thread ends.
    pub(crate) fn start(flags: &Flags) -> Result<Self> {
        let program = std::env::current_exe()?.with_file_name("corelog");
        let directory = data_directory(flags.data_dir.as_deref())?;
        let mut command = Command::new(&program);
        command.arg("serve").arg(format!("--parent={}", std::process::id()));
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        let ours =
            ["listeners=PLAINTEXT://127.0.0.1:0".into(), format!("log.dirs={}", directory.path().display())];
        // First, so that an override can switch it on.
        command.args(["--override", "http.listener=off"]);
        for setting in flags.overrides().iter().chain(&ours) {
            command.args(["--override", setting]);
        }

        let cpus: Vec<usize> = host::cpus_of(None)?.into_iter().collect();
        let split = cpus.split_at_checked(flags.shards.into()).filter(|(_, rest)| !rest.is_empty());
        // A child inherits the affinity of the thread that starts it.
        split.map_or(Ok(()), |(brokers, _)| pin(brokers))?;
        let child = command.spawn().with_context(|| {
            format!(
                "cannot start {program:?}: build it with `cargo build --release`, or give --bootstrap-server"
            )
        })?;
        let leftover = Leftover::new(format!("{:?}", directory.path()), Some(Pid::from_child(&child)));
        let mut broker = Self { child, directory, leftover, address: String::new() };
        split.map_or(Ok(()), |(_, rest)| pin(rest))?;
        broker.address = broker.await_ready()?;
        Ok(broker)
    }

    fn await_ready(&mut self) -> Result<String> {
        let mut line = String::new();
        BufReader::new(self.child.stdout.as_mut().context("corelog has no output")?).read_line(&mut line)?;
        let address = line.strip_prefix(READY_PREFIX).and_then(|rest| rest.split_whitespace().next());
        Ok(address.context("corelog stopped before it was ready: see its message above")?.into())
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn directory(&self) -> &Path {
        self.directory.path()
    }
}

impl Drop for OwnBroker {
    fn drop(&mut self) {
        // A clean stop would only write out data that is about to be removed.
        let stopped = self.child.kill();
        // Once it is waited for, its number may be another process's.
        self.leftover.forget_process();
        if let Err(error) = stopped.and_then(|()| self.child.wait()) {
            report::note(&format!(
                "corelog-bench: cannot stop corelog (process {}): {error}",
                self.child.id()
            ));
        }
    }
}

fn data_directory(parent: Option<&Path>) -> Result<TempDir> {
    let Some(parent) = parent else {
        return [std::env::temp_dir(), "/var/tmp".into(), ".".into()]
            .iter()
            .find_map(|parent| data_directory(Some(parent)).ok())
            .context("none of $TMPDIR, /var/tmp and . is a writable directory on a disk: give --data-dir");
    };
    let directory = TempDir::with_prefix_in("corelog-bench-", parent)
        .with_context(|| format!("cannot make a directory in {parent:?}"))?;
    ensure!(
        ![TMPFS_MAGIC, RAMFS_MAGIC].contains(&(rustix::fs::statfs(directory.path())?.f_type as u32)),
        "{parent:?} is in memory, where a sync costs nothing: give a --data-dir on a disk"
    );
    Ok(directory)
}

fn pin(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    sched_setaffinity(None, &set).with_context(|| format!("cannot pin to CPUs {cpus:?}"))
}
