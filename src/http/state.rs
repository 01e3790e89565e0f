//! What the routes know of the node.

use std::convert::Infallible;
use std::ops::Deref;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use tokio::sync::Semaphore;

use super::clients::Clients;
use super::dialer::{Directory, OwnShard};
use super::extract::LARGE_BODIES;
use super::identity::Logins;
use super::monitor::LagCache;
use crate::config::BrokerConfig;
use crate::guard::{Guard, Guards};
use crate::mailbox::Images;
use crate::metadata::Image;
use crate::metrics::Board;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Starting,
    Serving,
    Stopping,
}

pub(crate) struct Setup {
    pub(crate) config: Arc<BrokerConfig>,
    pub(crate) guards: Arc<Guards>,
    pub(crate) board: Arc<Board>,
    pub(crate) images: Images,
    /// Empty on a node that is only a controller.
    pub(crate) shards: Vec<OwnShard>,
    /// The limit for the whole process.
    pub(crate) open_files: u64,
}

#[derive(Clone)]
pub(crate) struct State(Arc<Shared>);

pub(crate) struct Shared {
    pub(super) config: Arc<BrokerConfig>,
    pub(super) board: Arc<Board>,
    pub(super) guards: Arc<Guards>,
    pub(super) max_connections: usize,
    pub(super) clients: Clients,
    pub(super) logins: Logins,
    pub(super) lags: LagCache,
    /// A permit for each large body in memory.
    pub(super) large_bodies: Arc<Semaphore>,
    images: Images,
    cluster_id: OnceLock<String>,
    phase: Mutex<Phase>,
}

impl State {
    pub(super) fn new(Setup { config, guards, board, images, shards, open_files }: Setup) -> State {
        let files = config.http.share_of_files(open_files);
        let max_connections = config.http.max_connections.min(files / 2);
        let directory =
            Directory::new(config.clone(), guards.clone(), images.clone(), shards, files - max_connections);
        State(Arc::new(Shared {
            config,
            board,
            guards,
            max_connections,
            clients: Clients::new(directory),
            logins: Logins::new(),
            lags: LagCache::new(),
            large_bodies: Arc::new(Semaphore::new(LARGE_BODIES)),
            images,
            cluster_id: OnceLock::new(),
            phase: Mutex::new(Phase::Starting),
        }))
    }

    /// The newest metadata, whatever the caller may see. A node that is only a controller has none.
    pub(super) fn image(&self) -> Image {
        self.images.newest()
    }

    /// None until the broker has registered.
    pub(super) fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.get().map(String::as_str)
    }

    pub(crate) fn set_cluster_id(&self, id: &str) {
        self.cluster_id.get_or_init(|| id.to_owned());
    }

    pub(super) fn phase(&self) -> Phase {
        *self.phase.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A node that is stopping stays so.
    pub(crate) fn enter(&self, next: Phase) {
        let mut phase = self.phase.lock().unwrap_or_else(PoisonError::into_inner);
        if *phase != Phase::Stopping {
            *phase = next;
        }
    }

    /// Of the listener whose TLS and logins HTTP takes.
    pub(super) fn guard(&self) -> &Guard {
        self.guards.listener(&self.config.http.security_listener)
    }
}

impl Deref for State {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl FromRequestParts<State> for State {
    type Rejection = Infallible;

    async fn from_request_parts(_: &mut Parts, state: &State) -> Result<State, Infallible> {
        Ok(state.clone())
    }
}
