//! One process: its checks at the start, its threads and its stop.
//!
//! The main thread only waits, for a signal or for word from the other threads. A failure anywhere ends the
//! process, and the next start recovers.

mod data_dir;
mod data_dirs;
mod exposure;
mod http;
mod ports;
pub(crate) mod preflight;
mod shard_thread;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::{panic, process, thread};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::config::{self, Address, BrokerConfig};
use crate::guard::{Guards, INNER_LISTENER, Reloader};
use crate::http::Phase;
use crate::mailbox::{self, ShardEnd};
use crate::metadata::{Endpoint, Registration};
use crate::metrics::{Board, Counts, Post};
use crate::quorum::{BrokerSetup, Notice, Quorum, Setup, Storage};
use crate::shard::{Broker, Budget};
use crate::types::{Durability, ShardIndex};
pub(crate) use data_dir::{check_usable, is_locked};
use data_dirs::DataDirs;
pub(crate) use data_dirs::{check_distinct, resolve};
use ports::BoundListener;
use shard_thread::{ShardThread, Startup};

/// Of a shard's memory. Huge pages that are partly used take tens of MiB, which a small budget cannot spare.
const LEAST_FOR_HUGE_PAGES_BYTES: usize = 128 << 20;

enum Event {
    ShardReady,
    ShardEnded(ShardIndex, Result<()>),
    Quorum(Notice),
    Stop,
    Reload,
}

/// Runs a node until SIGTERM or SIGINT.
pub(crate) fn serve(config: BrokerConfig) -> Result<()> {
    abort_on_panic();
    if config.shard_memory_bytes() < LEAST_FOR_HUGE_PAGES_BYTES {
        // A refusal costs only memory.
        let _ = rustix::thread::disable_transparent_huge_pages(true);
    }
    let config = Arc::new(config);
    let (events, inbox) = mpsc::channel();
    forward_signals(&[SIGTERM, SIGINT], events.clone())?;
    let limits = preflight::check(&config)?;
    let guards = Guards::new(&config).map_err(anyhow::Error::msg)?;
    let _audit = FlushAudit(&guards);
    let reloader = Reloader::start(&guards, config.security.audit_log.is_some())?;
    if reloader.is_some() {
        forward_signals(&[SIGHUP], events.clone())?;
    }
    let mut data_dirs = DataDirs::open(&config.log_dirs, config.node_id)?;
    let (listeners, listener) = (ports::bind(&config)?, ports::bind_controller(&config)?);
    let inner = guards.inner_token().map(|_| ports::bind_inner(&config, INNER_LISTENER)).transpose()?;
    exposure::warn(&config, &guards, &listeners, listener.as_ref().map(|(socket, _)| socket))?;
    let http_socket = http::bind(&config)?;
    http_socket.iter().try_for_each(|socket| exposure::warn_of_http(&config, &guards, socket))?;
    let is_controller = config.cluster.is_controller;
    let storage = is_controller.then(|| Storage::open(&data_dirs.metadata_path()?)).transpose()?;
    data_dirs.mark_initialised(is_controller)?;

    let shards = if config.cluster.is_broker { config.shards } else { 0 };
    let mut announcement = match listeners.first() {
        Some(first) => {
            let address = Address { host: first.advertised_host.clone(), port: first.advertised_ports[0] };
            Some(format!("{address} ({shards} shards)"))
        }
        None => listener.as_ref().map(|(_, address)| format!("{address} (controller)")),
    };
    let (mailboxes, shard_ends) = mailbox::new(shards)?;
    let images = mailboxes.images();
    let (board, (post, posts)) = Board::new(config.clone(), shards)?;
    let broker = config.cluster.is_broker.then(|| BrokerSetup {
        registration: registration(&config, &listeners, &data_dirs),
        clean_stop: data_dirs.clean_stop(),
        mailboxes,
    });
    let (directory, cluster_id, roots) = (data_dirs.main_id(), data_dirs.cluster_id(), data_dirs.roots());
    // Shards that fail are not waited for, so the locks have to last until the process is gone.
    let data_dirs: &'static Mutex<DataDirs> = Box::leak(Box::new(Mutex::new(data_dirs)));
    let keep_cluster_id = Box::new(move |id: &str| lock(data_dirs).set_cluster_id(id));
    let setup = Setup {
        config: config.clone(),
        guards: guards.clone(),
        directory,
        cluster_id,
        keep_cluster_id,
        storage,
        listener,
        broker,
        post,
    };
    let notices = events.clone();
    let quorum = Quorum::start(setup, move |notice| drop(notices.send(Event::Quorum(notice))))?;

    let budget = Budget::new(&config, limits.open_files);
    let listeners = Vec::from_iter(listeners.into_iter().chain(inner));
    let http_setup = crate::http::Setup {
        config: config.clone(),
        guards: guards.clone(),
        board,
        images,
        shards: http::own_shards(&config, &listeners)?,
        open_files: limits.open_files,
    };
    let http = http_socket.map(|socket| crate::http::start(socket, http_setup)).transpose()?;
    let mut unstarted = Some(Shards {
        config,
        guards: guards.clone(),
        budget,
        roots,
        listeners,
        ends: shard_ends,
        posts,
        events,
    });
    let (mut keep_running, mut epoch) = (Vec::new(), None);
    let (mut recovering, mut running, mut is_ready, mut has_left) = (shards, 0, false, false);
    while running > 0 || !has_left {
        match inbox.recv()? {
            Event::Quorum(Notice::Registered { epoch: registered, cluster_id }) => {
                if let Some(unstarted) = unstarted.take() {
                    lock(data_dirs).set_clean_stop(None)?;
                    http.iter().for_each(|http| http.set_cluster_id(&cluster_id));
                    (keep_running, running, epoch) =
                        (unstarted.start(&cluster_id)?, shards, Some(registered));
                }
            }
            Event::ShardReady => {
                recovering -= 1;
                if recovering == 0 {
                    quorum.serve();
                }
            }
            Event::Quorum(Notice::Ready) => is_ready = true,
            Event::Reload => reloader.iter().for_each(Reloader::reload),
            Event::Stop => {
                tracing::info!("stopping");
                http.iter().for_each(|http| http.enter(Phase::Stopping));
                unstarted = None;
                quorum.leave();
            }
            Event::Quorum(Notice::Left) => {
                has_left = true;
                keep_running.clear();
            }
            Event::Quorum(Notice::Failed(error)) => return Err(error),
            Event::ShardEnded(index, outcome) => {
                outcome.with_context(|| format!("shard {index} cannot go on"))?;
                running -= 1;
            }
        }
        if let Some(address) = announcement.take_if(|_| is_ready && recovering == 0) {
            http.iter().for_each(|http| http.enter(Phase::Serving));
            // Nobody has to be listening.
            let _ = writeln!(std::io::stdout(), "corelog ready on {address}");
        }
    }
    if let Some(Err(error)) = epoch.map(|epoch| lock(data_dirs).set_clean_stop(Some(epoch))) {
        tracing::warn!("the next start will take this stop for a crash: {error:#}");
    }
    quorum.stop();
    tracing::info!("stopped");
    Ok(())
}

/// However the node stops, the audit log gets its last lines.
struct FlushAudit<'a>(&'a Guards);

impl Drop for FlushAudit<'_> {
    fn drop(&mut self) {
        self.0.audit.flush();
    }
}

fn lock(data_dirs: &Mutex<DataDirs>) -> MutexGuard<'_, DataDirs> {
    data_dirs.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The shards, while the broker waits for its registration.
struct Shards {
    config: Arc<BrokerConfig>,
    guards: Arc<Guards>,
    budget: Budget,
    roots: Vec<PathBuf>,
    listeners: Vec<BoundListener>,
    ends: Vec<ShardEnd>,
    posts: Vec<Post<Counts>>,
    events: mpsc::Sender<Event>,
}

impl Shards {
    /// They run until the result is dropped.
    fn start(self, cluster_id: &str) -> Result<Vec<UnixStream>> {
        let Self { config, guards, budget, roots, mut listeners, ends, posts, events } = self;
        let options = roots.iter().map(|root| budget.storage(&config, root.clone())).collect();
        let addresses = ports::between_shards(&config, &listeners)?;
        let startup = Arc::new(Startup::new(ends.len(), options, addresses));
        let broker = Broker { config, cluster_id: cluster_id.into(), log_dirs: roots.into(), budget, guards };
        let mut keep_running = Vec::new();
        let ends = ends.into_iter().zip(posts);
        for ((index, (mailbox, post)), cpu) in (0..).zip(ends).zip(config::usable_cpus().into_iter().cycle())
        {
            let (ours, stop) = UnixStream::pair()?;
            keep_running.push(ours);
            let sockets =
                listeners.iter_mut().map(|bound| (bound.name.clone(), bound.sockets.remove(0))).collect();
            let (broker, startup, events) = (broker.clone(), startup.clone(), events.clone());
            ShardThread {
                index: ShardIndex(index),
                cpu,
                broker,
                startup,
                mailbox,
                post,
                sockets,
                stop,
                events,
            }
            .spawn()?;
        }
        Ok(keep_running)
    }
}

/// A process that has lost a thread would keep its ports and serve only some of its partitions.
fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
}

fn forward_signals(signals: &[i32], events: mpsc::Sender<Event>) -> Result<()> {
    let mut signals = Signals::new(signals)?;
    let event = |signal| if signal == SIGHUP { Event::Reload } else { Event::Stop };
    let forward = move || signals.forever().try_for_each(|signal| events.send(event(signal)));
    thread::Builder::new().name("signals".to_owned()).spawn(forward)?;
    Ok(())
}

fn registration(config: &BrokerConfig, listeners: &[BoundListener], data_dirs: &DataDirs) -> Registration {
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
        directories: data_dirs.ids(),
        synced: config.durability == Durability::Sync,
        replication_listener: config.cluster.inter_broker_listener.clone(),
    }
}
