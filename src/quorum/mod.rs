//! The control thread: this node's voter in the Raft quorum that stores the metadata, its broker's dealings
//! with that quorum, or both.
//!
//! A change is on a majority's stable storage before any shard sees it or any client hears of it, whatever
//! `durability` says. If the store fails, the process ends, since what a failed sync left on disk is unknown.

mod batch;
mod broker;
mod door;
mod encoding;
mod feed;
mod finder;
mod forming;
mod leader;
mod log_store;
mod members;
mod messages;
mod network;
mod node;
mod server;
mod state_machine;
mod status;
mod store;
mod voter;
mod wire;

use std::net::TcpListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use anyhow::Result;
use tokio::runtime::{self, Runtime};
use tokio::sync::watch;

use crate::config::{Address, BrokerConfig};
use crate::guard::Guards;
use crate::mailbox::ControlEnd;
use crate::metadata::{Record, Registration};
use crate::metrics::{Control, Post};
use crate::types::BrokerEpoch;
use broker::Broker;
use finder::Finder;
pub(crate) use node::{KeepClusterId, id_text, new_id};
use node::{Node, VoterId};
pub(crate) use store::Storage;
use voter::Voter;

openraft::declare_raft_types!(Types: D = Change, R = (), NodeId = VoterId, Node = Address);

/// How long a node that has handed everything over goes on answering, so that clients are sent to the new
/// leaders before their connections close.
const LINGER: Duration = Duration::from_millis(200);

/// The records of one log entry, which take effect together.
#[derive(Clone, Debug)]
struct Change(Vec<Record>);

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records", self.0.len())
    }
}

pub(crate) struct Setup {
    pub(crate) config: Arc<BrokerConfig>,
    pub(crate) guards: Arc<Guards>,
    /// The id of the main data directory.
    pub(crate) directory: [u8; 16],
    /// None until the directory has been part of a cluster.
    pub(crate) cluster_id: Option<String>,
    pub(crate) keep_cluster_id: KeepClusterId,
    /// On a controller.
    pub(crate) storage: Option<Storage>,
    /// With the address that other nodes are told.
    pub(crate) listener: Option<(TcpListener, Address)>,
    pub(crate) broker: Option<BrokerSetup>,
    pub(crate) post: Post<Control>,
}

pub(crate) struct BrokerSetup {
    pub(crate) registration: Registration,
    /// The epoch of the last run, if it stopped cleanly.
    pub(crate) clean_stop: Option<BrokerEpoch>,
    pub(crate) mailboxes: ControlEnd,
}

/// What the control thread tells its process.
#[derive(Debug)]
pub(crate) enum Notice {
    /// The mailboxes hold an image with this process's registration.
    Registered { epoch: BrokerEpoch, cluster_id: String },
    /// The broker is live in its own image, or a node without one has loaded its metadata.
    Ready,
    /// Follows [`Quorum::leave`]: whatever could be handed over has been.
    Left,
    /// The thread has ended, and the process must.
    Failed(anyhow::Error),
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Starting,
    Serving,
    Leaving,
}

pub(crate) struct Quorum {
    phase: watch::Sender<Phase>,
    thread: JoinHandle<()>,
}

impl Quorum {
    pub(crate) fn start(setup: Setup, tell: impl Fn(Notice) + Send + 'static) -> io::Result<Self> {
        let (phase, watched) = watch::channel(Phase::Starting);
        let runtime = runtime()?;
        let main = move || {
            if let Err(error) = runtime.block_on(run(setup, watched, &tell)) {
                tell(Notice::Failed(error));
            }
        };
        Ok(Self { phase, thread: thread::Builder::new().name("control".to_owned()).spawn(main)? })
    }

    /// Every shard has recovered, so the broker may be given partitions to lead.
    pub(crate) fn serve(&self) {
        self.advance(Phase::Serving);
    }

    /// Begins to hand this node's leaderships to others. It takes a bounded time.
    pub(crate) fn leave(&self) {
        self.advance(Phase::Leaving);
    }

    fn advance(&self, next: Phase) {
        self.phase.send_if_modified(|phase| *phase < next && std::mem::replace(phase, next) != next);
    }

    /// Fails the calls that wait, and closes the file.
    pub(crate) fn stop(self) {
        drop(self.phase);
        // A panic has been reported by the thread itself.
        let _ = self.thread.join();
    }
}

/// Its other threads write the store, decide commands and resolve names.
fn runtime() -> io::Result<Runtime> {
    runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(32)
        .thread_name("control-work")
        .build()
}

async fn run(setup: Setup, mut phase: watch::Receiver<Phase>, tell: &impl Fn(Notice)) -> Result<()> {
    let (listener, address) = setup.listener.unzip();
    let Setup { config, guards, directory, cluster_id, keep_cluster_id, .. } = setup;
    let node = Arc::new(Node::new(config, guards, directory, address, cluster_id, keep_cluster_id));
    let voter = match setup.storage {
        Some(storage) => Some(Voter::start(node.clone(), storage).await?),
        None => None,
    };
    let finder = Finder::new(node.clone(), voter.clone());
    let (broker, mailboxes) =
        setup.broker.map(|setup| Broker::new(&node, &finder, setup, phase.clone())).unzip();

    let listen = async {
        let Some(voter) = &voter else { return Ok(()) };
        tokio::try_join!(server::serve(voter, listener), voter.run()).map(drop)
    };
    let as_voter = async {
        let Some(voter) = &voter else { return Ok(()) };
        tokio::try_join!(leader::lead(voter), forming::join(voter, &finder)).map(drop)
    };
    let as_broker = async {
        let Some((broker, mailboxes)) = broker.as_ref().zip(mailboxes) else {
            tell(Notice::Ready);
            return Ok(());
        };
        broker.run(mailboxes, tell).await
    };
    let take_part = async {
        if voter.as_ref().is_some_and(|voter| voter.is_sole()) {
            forming::check_sole_voter(&node).await?;
        }
        tokio::try_join!(as_voter, as_broker, forming::watch(&node, &finder))
    };
    let report = status::answer(setup.post, &node, broker.as_ref(), voter.as_deref(), phase.clone());
    let work = async {
        tokio::try_join!(listen, take_part, report)?;
        std::future::pending().await
    };
    let until_stopped = async {
        if phase.wait_for(|phase| *phase == Phase::Leaving).await.is_ok() {
            leave(broker.as_ref(), voter.as_deref()).await;
            tell(Notice::Left);
        }
        while phase.changed().await.is_ok() {}
    };
    let outcome: Result<()> = tokio::select! {
        outcome = work => outcome,
        () = until_stopped => Ok(()),
    };
    outcome?;
    match &voter {
        Some(voter) => Ok(voter.raft.shutdown().await?),
        None => Ok(()),
    }
}

async fn leave(broker: Option<&Broker<'_>>, voter: Option<&Voter>) {
    let mut has_handed_over = false;
    if let Some(broker) = broker {
        has_handed_over = broker.hand_over().await;
    }
    if let Some(voter) = voter {
        voter.hand_over().await;
    }
    if has_handed_over {
        tokio::time::sleep(LINGER).await;
    }
}

#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
