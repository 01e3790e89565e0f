//! A real quorum on a temporary directory, with the test's thread as its shard.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::{BrokerSetup, Notice, Quorum, Setup, Storage};
use crate::config::BrokerConfig;
use crate::guard::Guards;
use crate::mailbox::{self, Mailbox, ShardEnd};
use crate::metadata::{Endpoint, Registration};
use crate::metrics::Board;
use crate::types::BrokerId;

/// Broker 1 in rack "r", with listeners PLAINTEXT (inside:9092, 9192, ...) and OUTSIDE (outside:19092, ...).
pub(crate) fn registration(shards: u16) -> Registration {
    let endpoint = |listener: &str, host: &str, port: u16| Endpoint {
        listener: listener.to_owned(),
        host: host.to_owned(),
        ports: (0..shards).map(|shard| port + 100 * shard).collect(),
    };
    let endpoints = vec![endpoint("PLAINTEXT", "inside", 9092), endpoint("OUTSIDE", "outside", 19092)];
    Registration {
        id: BrokerId(1),
        rack: Some("r".to_owned()),
        shards,
        endpoints,
        incarnation: fastrand::u64(..),
        directories: Vec::new(),
        synced: true,
        replication_listener: "PLAINTEXT".to_owned(),
    }
}

pub(crate) fn default_config() -> BrokerConfig {
    BrokerConfig::load(None, &[]).unwrap().0
}

pub(crate) struct TestShard {
    pub(crate) mailbox: Mailbox,
    doorbell: UnixStream,
}

impl TestShard {
    pub(crate) fn new(end: ShardEnd) -> Self {
        let (mailbox, doorbell) = end.open();
        doorbell.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        Self { mailbox, doorbell }
    }

    /// Runs a future that waits for nothing but this shard's mailbox.
    pub(crate) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        loop {
            if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                return value;
            }
            assert!((&self.doorbell).read(&mut [0; 64]).expect("the controller rings") > 0);
            self.mailbox.deliver();
        }
    }
}

pub(crate) struct TestQuorum {
    quorum: Option<Quorum>,
    notices: mpsc::Receiver<Notice>,
    pub(crate) shard: TestShard,
}

impl TestQuorum {
    pub(crate) fn start(directory: &Path, broker: Registration) -> anyhow::Result<Self> {
        Self::on(Storage::open(&directory.join("metadata.redb"))?, broker)
    }

    pub(super) fn on(storage: Storage, registration: Registration) -> anyhow::Result<Self> {
        let (mailboxes, mut ends) = mailbox::new(1)?;
        let mut config = default_config();
        config.node_id = registration.id;
        let config = Arc::new(config);
        let setup = Setup {
            post: Board::new(config.clone(), 0)?.1.0,
            config,
            guards: Guards::open(),
            directory: [1; 16],
            cluster_id: None,
            keep_cluster_id: Box::new(|_| Ok(())),
            storage: Some(storage),
            listener: None,
            broker: Some(BrokerSetup { registration, clean_stop: None, mailboxes }),
        };
        let (sender, notices) = mpsc::channel();
        let quorum = Quorum::start(setup, move |notice| drop(sender.send(notice)))?;
        let started = Self { quorum: Some(quorum), notices, shard: TestShard::new(ends.remove(0)) };
        match started.notices.recv()? {
            Notice::Failed(error) => Err(error),
            _ => Ok(started),
        }
    }

    /// Stops it, and tells whether it had failed.
    pub(super) fn end(mut self) -> anyhow::Result<()> {
        self.quorum.take().into_iter().for_each(Quorum::stop);
        self.notices
            .try_iter()
            .try_for_each(|notice| if let Notice::Failed(error) = notice { Err(error) } else { Ok(()) })
    }
}

impl Drop for TestQuorum {
    fn drop(&mut self) {
        self.quorum.take().into_iter().for_each(Quorum::stop);
    }
}
