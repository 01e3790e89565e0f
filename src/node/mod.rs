//! One broker process: its checks at the start, its threads and its stop.
//!
//! The main thread only waits, for a signal or for a shard to end. A failure anywhere ends the process, and
//! the next start recovers.

mod data_dir;
mod data_dirs;
mod ports;
mod preflight;
mod shard_thread;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::{panic, process, thread};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::config::{self, BrokerConfig};
use crate::mailbox;
use crate::metadata::{Endpoint, Registration};
use crate::quorum::Quorum;
use crate::shard::{Broker, Budget};
use crate::types::ShardIndex;
use data_dirs::DataDirs;
use ports::BoundListener;
use shard_thread::{ShardThread, Startup};

enum Event {
    ShardReady,
    ShardEnded(ShardIndex, Result<()>),
    Signal,
}

/// Runs a broker until SIGTERM or SIGINT.
pub(crate) fn serve(config: BrokerConfig) -> Result<()> {
    abort_on_panic();
    let (events, inbox) = mpsc::channel();
    forward_signals(events.clone())?;
    let limits = preflight::check(&config)?;
    let mut data_dirs = DataDirs::open(&config.log_dirs, config.node_id)?;
    let mut listeners = ports::bind(&config)?;
    let address = address(&listeners[0]);

    let (control_end, shard_ends) = mailbox::new(config.shards)?;
    let quorum = Quorum::start(
        &data_dirs.metadata_path(),
        config.clone(),
        registration(&config, &listeners),
        control_end,
    )?;
    data_dirs.mark_initialised()?;

    let shards = usize::from(config.shards);
    let budget = Budget::new(&config, limits.open_files);
    let options = data_dirs.roots().into_iter().map(|root| budget.storage(&config, root)).collect();
    let startup = Arc::new(Startup::new(shards, options));
    let broker = Broker {
        config: Arc::new(config),
        cluster_id: data_dirs.cluster_id().into(),
        log_dirs: data_dirs.roots().into(),
        budget,
    };
    // Shards that fail are not waited for, so the locks have to last until the process is gone.
    std::mem::forget(data_dirs);

    let mut keep_running = Vec::new();
    for ((index, mailbox), cpu) in (0..).zip(shard_ends).zip(config::usable_cpus().into_iter().cycle()) {
        let (ours, stop) = UnixStream::pair()?;
        keep_running.push(ours);
        let sockets =
            listeners.iter_mut().map(|bound| (bound.name.clone(), bound.sockets.remove(0))).collect();
        let (broker, startup, events) = (broker.clone(), startup.clone(), events.clone());
        ShardThread { index: ShardIndex(index), cpu, broker, startup, mailbox, sockets, stop, events }
            .spawn()?;
    }

    let (mut ready, mut ended) = (0, 0);
    while ended < shards {
        match inbox.recv()? {
            Event::ShardReady => {
                ready += 1;
                if ready == shards {
                    // Nobody has to be listening.
                    let _ = writeln!(std::io::stdout(), "corelog ready on {address} ({shards} shards)");
                }
            }
            Event::Signal => {
                tracing::info!("stopping");
                keep_running.clear();
            }
            Event::ShardEnded(index, outcome) => {
                outcome.with_context(|| format!("shard {index} cannot go on"))?;
                ended += 1;
            }
        }
    }
    quorum.stop();
    tracing::info!("stopped");
    Ok(())
}

/// A process that has lost a thread would keep its ports and serve only some of its partitions.
fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
}

fn forward_signals(events: mpsc::Sender<Event>) -> Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let forward = move || signals.forever().try_for_each(|_| events.send(Event::Signal));
    thread::Builder::new().name("signals".to_owned()).spawn(forward)?;
    Ok(())
}

fn address(listener: &BoundListener) -> String {
    match (&listener.advertised_host, listener.advertised_ports[0]) {
        (host, port) if host.contains(':') => format!("[{host}]:{port}"),
        (host, port) => format!("{host}:{port}"),
    }
}

fn registration(config: &BrokerConfig, listeners: &[BoundListener]) -> Registration {
    let endpoint = |bound: &BoundListener| Endpoint {
        listener: bound.name.clone(),
        host: bound.advertised_host.clone(),
        ports: bound.advertised_ports.clone(),
    };
    let endpoints = listeners.iter().map(endpoint).collect();
    Registration {
        id: config.node_id,
        rack: config.rack.clone(),
        shards: config.shards,
        endpoints,
        incarnation: fastrand::u64(..),
        directories: Vec::new(),
        synced: config.durability == crate::types::Durability::Sync,
        replication_listener: listeners[0].name.clone(),
    }
}
