//! A shard's thread: takes its share of recovery, starts its storage, and serves.

use std::net;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::{Arc, Barrier, OnceLock, mpsc};
use std::thread;

use anyhow::{Context, Result};

use super::Event;
use crate::env::Env;
use crate::io::{self, Doorbell, TcpListener, Uring};
use crate::log::{self, Store, Survey};
use crate::mailbox::ShardEnd;
use crate::metadata::Image;
use crate::shard::{Broker, Shard};
use crate::types::{PartitionId, ShardIndex};

/// What the shards share while they start. They have nothing else to do yet, so they may block on it.
pub(super) struct Startup {
    shards: usize,
    options: log::Options,
    survey: OnceLock<Survey>,
    recovered: Barrier,
}

impl Startup {
    pub(super) fn new(shards: usize, options: log::Options) -> Self {
        Self { shards, options, survey: OnceLock::new(), recovered: Barrier::new(shards) }
    }

    /// Returns once every journal is replayed, since any shard may now own any partition.
    async fn open_store(&self, env: &Uring, index: ShardIndex, image: &Image) -> Result<Rc<Store<Uring>>> {
        let shard = usize::from(index.0);
        if shard == 0 {
            let survey = log::survey(env, &self.options.root).await?;
            self.survey.get_or_init(|| survey);
        }
        let survey = self.survey.wait();
        let exists = |id: PartitionId| image.topic_by_id(id.topic).is_some();
        for journal in survey.journals.iter().skip(shard).step_by(self.shards) {
            tracing::info!("recovering from an unclean stop: replaying {}", journal.display());
            log::recover(env, &self.options, journal, &exists).await?;
        }
        self.recovered.wait();
        let store = Store::start(env.clone(), self.options.clone(), index).await?;
        let leftovers = survey.partitions.iter().skip(shard).step_by(self.shards).filter(|id| !exists(**id));
        leftovers.for_each(|id| store.delete(*id));
        Ok(store)
    }
}

pub(super) struct ShardThread {
    pub(super) index: ShardIndex,
    pub(super) cpu: usize,
    pub(super) broker: Broker,
    pub(super) startup: Arc<Startup>,
    pub(super) mailbox: ShardEnd,
    /// Each with its listener's name.
    pub(super) sockets: Vec<(String, net::TcpListener)>,
    /// The shard stops when the other end of this closes.
    pub(super) stop: UnixStream,
    pub(super) events: mpsc::Sender<Event>,
}

impl ShardThread {
    pub(super) fn spawn(self) -> Result<()> {
        let (index, events) = (self.index, self.events.clone());
        let main = move || {
            let outcome =
                io::run(self.cpu, self.broker.budget.io_bytes, async move |env| self.run(env).await);
            let outcome = outcome.context("cannot set up io_uring").and_then(|outcome| outcome);
            events.send(Event::ShardEnded(index, outcome))
        };
        thread::Builder::new().name(format!("shard-{index}")).spawn(main)?;
        Ok(())
    }

    async fn run(self, env: Uring) -> Result<()> {
        let (mailbox, doorbell) = self.mailbox.open();
        // Other shards may serve before this one does, and it must see every deletion from here on.
        let first_image = mailbox.image();
        let store = self.startup.open_store(&env, self.index, &first_image).await?;
        drop(self.startup);
        let shard = Shard::new(env.clone(), self.broker, self.index, mailbox, first_image, store);

        let (postman, mut doorbell) = (shard.clone(), Doorbell::new(&env, doorbell)?);
        env.spawn(async move {
            while doorbell.rung().await {
                postman.collect_mail();
            }
        });
        let listen = |(name, socket): (String, _)| Ok((name.into(), TcpListener::new(&env, socket)?));
        let listeners = self.sockets.into_iter().map(listen).collect::<Result<_>>()?;
        let mut stop = Doorbell::new(&env, self.stop)?;
        self.events.send(Event::ShardReady).ok().context("the process is ending")?;
        let served = shard.serve(listeners, async { while stop.rung().await {} }).await;
        served.context("the disk has failed, and a restart recovers what was acknowledged")
    }
}
