//! The control thread: a Raft quorum of one voter that stores the metadata and runs the controller.
//!
//! A change is on stable storage before any shard sees it or any client hears of it, whatever `durability`
//! says. If the store fails, the process ends, since what a failed sync left on disk is unknown.

mod encoding;
mod leader;
mod log_store;
mod network;
mod state_machine;
mod store;

use std::path::Path;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::{fmt, io, process};

use anyhow::{Context, anyhow};
use tokio::runtime::{self, Runtime};
use tokio::sync::oneshot;

use crate::config::BrokerConfig;
use crate::mailbox::ControlEnd;
use crate::metadata::{Image, Record, Registration};
use leader::Leader;
use store::Store;

openraft::declare_raft_types!(Types: D = Change, R = Image, Node = openraft::EmptyNode);

/// The records of one log entry, which take effect together.
#[derive(Clone, Debug)]
struct Change(Vec<Record>);

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records", self.0.len())
    }
}

pub(crate) struct Quorum {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Quorum {
    /// Returns once the file at `path` is created or replayed, the broker is registered and every mailbox
    /// holds the image.
    pub(crate) fn start(
        path: &Path,
        config: BrokerConfig,
        broker: Registration,
        mailboxes: ControlEnd,
    ) -> anyhow::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (report, started) = mpsc::sync_channel(1);
        let file = path.to_owned();
        let run = move || match lead(&file, config, broker, mailboxes) {
            Err(error) => drop(report.send(Err(error))),
            Ok((runtime, leader)) => {
                drop(report.send(Ok(())));
                if let Err(error) = runtime.block_on(leader.serve(stopped)) {
                    tracing::error!(
                        "cannot write the metadata in {file:?}: {error:#}. Check the disk and restart"
                    );
                    process::exit(1);
                }
            }
        };
        let thread = thread::Builder::new().name("control".to_owned()).spawn(run)?;
        let outcome = started.recv().unwrap_or_else(|_| Err(anyhow!("the control thread panicked")));
        let quorum = Self { stop, thread };
        match outcome {
            Ok(()) => Ok(quorum),
            Err(error) => {
                quorum.stop();
                Err(error).with_context(|| format!("cannot use the metadata in {path:?}"))
            }
        }
    }

    /// Finishes the change in progress, fails those that wait, and closes the file.
    pub(crate) fn stop(self) {
        drop(self.stop);
        // A panic has been reported by the thread itself.
        let _ = self.thread.join();
    }
}

fn runtime() -> io::Result<Runtime> {
    // redb admits one writer at a time, and one thread keeps the writes in order.
    runtime::Builder::new_current_thread()
        .enable_time()
        .max_blocking_threads(1)
        .thread_name("control-disk")
        .build()
}

fn lead(
    path: &Path,
    config: BrokerConfig,
    broker: Registration,
    mailboxes: ControlEnd,
) -> anyhow::Result<(Runtime, Leader)> {
    let runtime = runtime()?;
    let store = Store::open(path)?;
    let file = std::fs::File::open(path)?;
    let free_bytes = move || -> io::Result<u64> {
        let space = rustix::fs::fstatvfs(&file)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    };
    let leader = runtime.block_on(Leader::start(store, config, broker, mailboxes, Box::new(free_bytes)))?;
    Ok((runtime, leader))
}

#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
