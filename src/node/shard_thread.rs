//! A shard's thread: takes its share of recovery, starts its storage, and serves.

use std::collections::HashSet;
use std::iter::repeat;
use std::net;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Barrier, OnceLock, mpsc};
use std::thread;

use anyhow::{Context, Result, bail};

use super::Event;
use crate::env::Env;
use crate::io::{self, Doorbell, TcpListener, Uring};
use crate::log::{self, Store, Survey};
use crate::mailbox::ShardEnd;
use crate::metadata::Image;
use crate::metrics::{Counts, Post};
use crate::shard::{Broker, Commons, Shard};
use crate::types::{PartitionId, ShardIndex};

/// What the shards share while they start. They have nothing else to do yet, so they may block on it.
pub(super) struct Startup {
    shards: usize,
    /// For each data directory.
    options: Vec<log::Options>,
    /// Where the shards reach each other.
    addresses: Vec<net::SocketAddr>,
    /// Each with its directory's place in `options`.
    journals: OnceLock<Vec<(usize, PathBuf)>>,
    recovered: Barrier,
    commons: OnceLock<Arc<Commons>>,
}

impl Startup {
    pub(super) fn new(shards: usize, options: Vec<log::Options>, addresses: Vec<net::SocketAddr>) -> Self {
        let recovered = Barrier::new(shards);
        Self { shards, options, addresses, journals: OnceLock::new(), recovered, commons: OnceLock::new() }
    }

    /// Returns once every journal is replayed, since any shard may now own any partition.
    async fn open_stores(
        &self,
        env: &Uring,
        index: ShardIndex,
        image: &Image,
    ) -> Result<(Arc<Commons>, Vec<Rc<Store<Uring>>>)> {
        let shard = usize::from(index.0);
        let deleted: HashSet<_> = image.deleted_topics().collect();
        let exists = |id: PartitionId| !deleted.contains(&id.topic);
        if shard == 0 {
            let surveys = self.survey(env).await?.into_iter().enumerate();
            let journals = surveys.flat_map(|(place, survey)| repeat(place).zip(survey.journals));
            self.journals.get_or_init(|| journals.collect());
        }
        for (place, journal) in self.journals.wait().iter().skip(shard).step_by(self.shards) {
            tracing::info!("recovering from an unclean stop: replaying {}", journal.display());
            log::recover(env, &self.options[*place], journal, &exists).await?;
        }
        self.recovered.wait();
        if shard == 0 {
            // Only now, since a partition may have been in a journal alone.
            let partitions = self.find_partitions(env, exists).await?;
            let mut unknown =
                partitions.iter().filter(|(id, _)| exists(*id) && image.topic_by_id(id.topic).is_none());
            if let Some((id, place)) = unknown.next() {
                let (path, more) =
                    (log::partitions_dir(&self.options[*place].root).join(id.to_string()), unknown.count());
                tracing::warn!(
                    "{path:?} and {more} more belong to no topic that the metadata knows, and are left alone: \
                     restore a newer metadata.redb, or remove them"
                );
            }
            let commons = Commons::new(self.options.len(), partitions).with_addresses(self.addresses.clone());
            self.commons.get_or_init(|| Arc::new(commons));
        }
        let (commons, mut stores) = (self.commons.wait().clone(), Vec::new());
        for options in &self.options {
            stores.push(Store::start(env.clone(), options.clone(), index).await?);
        }
        Ok((commons, stores))
    }

    async fn survey(&self, env: &Uring) -> Result<Vec<Survey>> {
        let mut surveys = Vec::new();
        for options in &self.options {
            surveys.push(log::survey(env, &options.root).await?);
        }
        Ok(surveys)
    }

    async fn find_partitions(
        &self,
        env: &Uring,
        exists: impl Fn(PartitionId) -> bool,
    ) -> Result<Vec<(PartitionId, usize)>> {
        let surveys = self.survey(env).await?.into_iter().enumerate();
        let mut found: Vec<_> =
            surveys.flat_map(|(place, survey)| survey.partitions.into_iter().zip(repeat(place))).collect();
        found.sort_unstable();
        if let Some(twice) = found.windows(2).find(|pair| pair[0].0 == pair[1].0 && exists(pair[0].0)) {
            let path = |(id, place): (PartitionId, usize)| {
                log::partitions_dir(&self.options[place].root).join(id.to_string())
            };
            let (one, other) = (path(twice[0]), path(twice[1]));
            bail!(
                "a partition is in two data directories, as {one:?} and {other:?}: move the stale one away"
            );
        }
        Ok(found)
    }
}

pub(super) struct ShardThread {
    pub(super) index: ShardIndex,
    pub(super) cpu: usize,
    pub(super) broker: Broker,
    pub(super) startup: Arc<Startup>,
    pub(super) mailbox: ShardEnd,
    pub(super) post: Post<Counts>,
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
        let (commons, stores) = self.startup.open_stores(&env, self.index, &mailbox.image()).await?;
        drop(self.startup);
        let shard = Shard::new(env.clone(), self.broker, self.index, mailbox, commons, stores);

        let (postman, mut doorbell) = (shard.clone(), Doorbell::new(&env, doorbell)?);
        env.spawn(async move {
            while doorbell.rung().await {
                postman.collect_mail();
            }
        });
        let (counted, thread, answers) = (shard.clone(), env.clone(), self.post.answers);
        let mut asked = Doorbell::new(&env, self.post.doorbell)?;
        env.spawn(async move {
            loop {
                let _ = answers.try_send(counted.counts(thread.load()));
                if !asked.rung().await {
                    return;
                }
            }
        });
        let listen = |(name, socket): (String, _)| Ok((name.into(), TcpListener::new(&env, socket)?));
        let listeners = self.sockets.into_iter().map(listen).collect::<Result<_>>()?;
        let mut stop = Doorbell::new(&env, self.stop)?;
        self.events.send(Event::ShardReady).ok().context("the process is ending")?;
        let served = shard.serve(listeners, async { while stop.rung().await {} }).await;
        let counters = shard.counters().chain(env.counters()).map(|(name, count)| format!("{name}={count}"));
        tracing::info!("shard {} counters: {}", self.index, Vec::from_iter(counters).join(" "));
        served.context("the disk has failed, and a restart recovers what was acknowledged")
    }
}
