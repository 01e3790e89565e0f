//! What all parts of the control thread share: who this node is, its cluster, and the committed metadata.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use borsh::{BorshDeserialize, BorshSerialize};
use tokio::sync::watch;

use super::feed::Feed;
use crate::config::{Address, BrokerConfig};
use crate::guard::Guards;
use crate::types::BrokerId;

/// A voter is a directory, not a node id: one that lost its disk has lost its votes too, so it comes back as
/// somebody else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub(super) struct VoterId {
    pub(super) node: BrokerId,
    pub(super) directory: [u8; 16],
}

impl fmt::Display for VoterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (directory {})", self.node, id_text(self.directory))
    }
}

/// In Kafka's form.
pub(crate) fn id_text(id: [u8; 16]) -> String {
    URL_SAFE_NO_PAD.encode(id)
}

/// For a cluster or a directory. One that began with a dash would read as an option on a command line.
pub(crate) fn new_id() -> [u8; 16] {
    loop {
        let id = uuid::Uuid::new_v4().into_bytes();
        if !id_text(id).starts_with('-') {
            return id;
        }
    }
}

/// Stores the cluster's id durably. It is called once in a directory's life.
pub(crate) type KeepClusterId = Box<dyn Fn(&str) -> Result<()> + Send + Sync>;

pub(super) struct Node {
    pub(super) config: Arc<BrokerConfig>,
    pub(super) guards: Arc<Guards>,
    pub(super) id: VoterId,
    /// Random, to tell this process from one that runs on a copy of its directory.
    pub(super) process: u64,
    /// Of the controller listener. Empty without one.
    pub(super) address: Address,
    pub(super) feed: Feed,
    /// Where voters have said that they are, which the quorum may not have recorded yet.
    pub(super) announced: Mutex<BTreeMap<VoterId, Address>>,
    cluster_id: watch::Sender<Option<String>>,
    keep_cluster_id: KeepClusterId,
}

impl Node {
    pub(super) fn new(
        config: Arc<BrokerConfig>,
        guards: Arc<Guards>,
        directory: [u8; 16],
        address: Option<Address>,
        cluster_id: Option<String>,
        keep_cluster_id: KeepClusterId,
    ) -> Self {
        Self {
            id: VoterId { node: config.node_id, directory },
            process: fastrand::u64(..),
            address: address.unwrap_or_default(),
            feed: Feed::new(!config.cluster.is_alone() && config.cluster.is_controller),
            announced: Mutex::default(),
            cluster_id: watch::Sender::new(cluster_id),
            keep_cluster_id,
            config,
            guards,
        }
    }

    pub(super) fn cluster_id(&self) -> Option<String> {
        self.cluster_id.borrow().clone()
    }

    pub(super) async fn wait_for_cluster_id(&self) -> String {
        let mut watched = self.cluster_id.subscribe();
        let known = watched.wait_for(Option::is_some).await.expect("the sender is in self");
        known.clone().unwrap_or_default()
    }

    /// Whether this node belongs to the cluster `id`. One that belonged to none does from now on.
    pub(super) fn adopt(&self, id: &str) -> Result<bool> {
        if let Some(own) = self.cluster_id() {
            return Ok(own == id);
        }
        (self.keep_cluster_id)(id)?;
        self.cluster_id.send_replace(Some(id.to_owned()));
        tracing::info!("this node now belongs to cluster {id}");
        Ok(true)
    }
}

/// A panic ends the process, so poison means nothing.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
