//! One shard's storage as a whole: its partitions, its start and stop, and its background tasks.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::checkpoint::{RETRY, Schedule};
use super::error::{Error, Result};
use super::files;
use super::janitor::Janitor;
use super::journal::Journal;
use super::lanes::Lanes;
use super::options::Options;
use super::partition::{Partition, Status};
use super::reader::Reader;
use super::round::Round;
use super::segments::Segments;
use super::ward::Ward;
use super::writer::Goal;
use crate::env::Env;
use crate::env::wait::{Gate, Signal};
use crate::types::{PartitionId, ShardIndex};

/// When the producer table is full, producers that have been silent this long make room. It is well above
/// the two minutes for which clients retry a batch by default.
pub(super) const CROWDED_PRODUCER_EXPIRY_MS: i64 = 10 * 60 * 1000;

pub(crate) struct Store<E: Env> {
    pub(super) segments: Segments<E>,
    pub(super) journal: Journal<E>,
    pub(super) schedule: Schedule,
    pub(super) reader: Reader,
    pub(super) janitor: Janitor,
    pub(super) round: Round,
    pub(super) ward: Rc<Ward>,
    /// Retention rewrites one segment at a time, which bounds the memory for that.
    pub(super) rewriting: Gate,
    pub(super) stopping: Cell<bool>,
    /// Held by each chore, so that `stop` can wait for them.
    pub(super) chores: Gate,
    /// Counts appends and reads, so that chores can tell when to give way.
    pub(super) requests: Cell<u64>,
    /// Since the start, and when last.
    pub(super) appended_bytes: Cell<u64>,
    pub(super) appended_ms: Cell<i64>,
    pub(super) partitions: RefCell<BTreeMap<PartitionId, Rc<Partition>>>,
    /// Those that could not be loaded, and may have been restored or deleted since.
    pub(super) offline: RefCell<BTreeSet<PartitionId>>,
    /// How many partitions have been taken out.
    lives: Cell<u32>,
    pub(super) lanes: Lanes,
    /// Pairs of producer and partition, and when they were last swept for room.
    pub(super) producers: Cell<usize>,
    pub(super) producers_swept_ms: Cell<i64>,
    journal_wants_file: Signal,
    running_tasks: Cell<usize>,
    task_ended: Signal,
}

impl<E: Env> Store<E> {
    /// Starts a shard's storage. Every journal of the data directory has been through `recover`.
    pub(crate) async fn start(env: E, options: Options, shard: ShardIndex) -> Result<Rc<Self>> {
        let dir = files::journals_dir(&options.root).join(shard.to_string());
        let segments = Segments::new(env, options);
        let store = Rc::new(Self {
            journal: Journal::create(&segments, dir).await?,
            reader: Reader::new(&segments.options),
            segments,
            schedule: Schedule::default(),
            janitor: Janitor::default(),
            round: Round::default(),
            ward: Rc::default(),
            rewriting: Gate::new(1),
            stopping: Cell::new(false),
            chores: Gate::new(u32::MAX),
            requests: Cell::new(0),
            appended_bytes: Cell::new(0),
            appended_ms: Cell::new(0),
            partitions: RefCell::default(),
            offline: RefCell::default(),
            lives: Cell::new(0),
            lanes: Lanes::default(),
            producers: Cell::new(0),
            producers_swept_ms: Cell::new(0),
            journal_wants_file: Signal::default(),
            running_tasks: Cell::new(0),
            task_ended: Signal::default(),
        });
        store.checkpoint().await?;
        store.spawn(async |store| store.run_journal().await);
        store.spawn(async |store| store.run_journal_growth().await);
        store.spawn(async |store| store.run_checkpoints().await);
        store.spawn(async |store| store.run_janitor().await);
        store.spawn_writers();
        Ok(store)
    }

    /// Brings every partition to rest and removes the journal. Nothing may be appended after this call.
    pub(crate) async fn stop(&self) -> Result<()> {
        self.stopping.set(true);
        self.journal.close();
        self.lanes.wake_writers();
        [&self.schedule.signal, &self.janitor.signal, &self.journal_wants_file]
            .into_iter()
            .for_each(Signal::notify);
        self.task_ended.wait_until(|| self.running_tasks.get() == 0).await;
        self.chores.emptied().await;
        self.segments.healthy()?;
        self.park_all().await?;
        super::recovery::discard_journal(&self.segments.env, &self.journal.dir).await
    }

    /// Completes if the disk fails. What was acknowledged is safe, and a restart recovers it.
    pub(crate) async fn failed(&self) -> Error {
        self.segments.failed().await
    }

    /// The partition with this id, which must not have been deleted. It is unusable until `load`ed.
    pub(crate) fn partition(&self, id: PartitionId) -> Rc<Partition> {
        self.partitions.borrow_mut().entry(id).or_insert_with(|| Partition::new(id, self.lives.get())).clone()
    }

    /// As `partition`, for one that is known to have no directory. It is online at once.
    pub(crate) fn new_partition(&self, id: PartitionId) -> Rc<Partition> {
        let partition = self.partition(id);
        if partition.is_unloaded() {
            partition.inner.borrow_mut().status = Status::Online;
        }
        partition
    }

    pub(super) fn in_memory(&self, id: PartitionId) -> Option<Rc<Partition>> {
        self.partitions.borrow().get(&id).cloned()
    }

    /// The partitions that have files, or may have. A long round over ids keeps no deleted partition in memory.
    pub(crate) fn stored_ids(&self) -> Vec<PartitionId> {
        self.partitions.borrow().values().filter(|it| it.is_stored()).map(|it| it.id).collect()
    }

    /// One of those, if it still is.
    pub(crate) fn stored(&self, id: PartitionId) -> Option<Rc<Partition>> {
        self.in_memory(id).filter(|partition| partition.is_stored())
    }

    pub(crate) fn stored_partitions(&self) -> impl Iterator<Item = Rc<Partition>> {
        self.stored_ids().into_iter().filter_map(|id| self.stored(id))
    }

    /// Puts the partition online, unless it is already.
    pub(crate) async fn load(&self, partition: &Rc<Partition>) -> Result<()> {
        if partition.is_open() {
            return Ok(());
        }
        Box::pin(self.load_from_disk(partition)).await
    }

    async fn load_from_disk(&self, partition: &Rc<Partition>) -> Result<()> {
        if partition.is_shut.get() {
            let _after_the_cut = partition.tidying.enter().await;
            // Between two attempts to let it go.
            if partition.is_shut.get() {
                return Err(Error::Deleted);
            }
        }
        let _writing = partition.writing.enter().await;
        if !matches!(partition.inner.borrow().status, Status::Unloaded) {
            return partition.inner.borrow().usable();
        }
        match self.segments.load(partition, None).await {
            Ok(ahead) => {
                self.producers.update(|count| count + partition.inner.borrow().state.producers.len());
                let is_crowded = self.producers.get() > self.segments.options.max_producers;
                let crowded_ms = if is_crowded { CROWDED_PRODUCER_EXPIRY_MS } else { i64::MAX };
                self.expire_producers(partition, self.segments.options.producer_expiry_ms.min(crowded_ms));
                if ahead {
                    self.schedule.activate(partition);
                }
                Ok(())
            }
            Err(error @ (Error::Exhausted(_) | Error::Deleted)) => Err(error),
            Err(error) => {
                tracing::error!(
                    "{error}: the partition is offline until it is restored or its topic deleted"
                );
                partition.inner.borrow_mut().close(error.clone());
                self.offline.borrow_mut().insert(partition.id);
                Err(error)
            }
        }
    }

    /// Takes the partition out of service now, and removes its files in the background.
    pub(crate) fn delete(&self, id: PartitionId) {
        self.janitor.add(id, self.take_out(id));
    }

    pub(super) fn take_out(&self, id: PartitionId) -> Option<Rc<Partition>> {
        let partition = self.partitions.borrow_mut().remove(&id);
        self.lives.update(|lives| lives.wrapping_add(1));
        if let Some(partition) = &partition {
            let mut inner = partition.inner.borrow_mut();
            self.segments.space.owed_bytes.update(|bytes| bytes - inner.unwritten_bytes as u64);
            if matches!(inner.status, Status::Online) {
                self.producers.update(|count| count - inner.state.producers.expire(i64::MAX, None));
            }
            inner.close(Error::Deleted);
            self.segments.progress.notify();
        }
        partition
    }

    pub(super) fn expire_producers(&self, partition: &Partition, silent_ms: i64) {
        let before_ms = self.segments.env.wall_ms().saturating_sub(silent_ms);
        let expired = partition.inner.borrow_mut().state.expire_producers(before_ms);
        self.producers.update(|count| count - expired);
    }

    pub(super) async fn flush(&self, partition: &Partition, goal: Goal) -> Result<()> {
        let flushed = self.segments.flush(partition, goal).await;
        self.settle(partition);
        flushed
    }

    pub(super) fn settle(&self, partition: &Partition) {
        partition.inner.borrow_mut().settle(self.journal.durable_entries());
    }

    /// Runs a task that `stop` waits for.
    pub(super) fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(&Self) + 'static) {
        self.running_tasks.update(|count| count + 1);
        let store = self.clone();
        self.segments.env.spawn(async move {
            task(&store).await;
            store.running_tasks.update(|count| count - 1);
            store.task_ended.notify();
        });
    }

    async fn run_journal(&self) {
        let committed = || {
            self.request_checkpoint_if_due();
            self.request_checkpoint_if_cheap();
            if self.journal.files_without_spare().is_some() {
                self.journal_wants_file.notify();
            }
        };
        self.journal.run(&self.segments, committed).await;
    }

    /// Keeps a journal file ready to follow the current one.
    async fn run_journal_growth(&self) {
        let options = &self.segments.options;
        let max_files = 3 * options.checkpoint_bytes / options.journal_file_bytes + 2;
        loop {
            let wanted = || self.journal.files_without_spare().is_some_and(|files| files < max_files);
            self.journal_wants_file.wait_until(|| self.stopping.get() || wanted()).await;
            if self.stopping.get() {
                return;
            }
            match self.segments.report(self.journal.add_file(&self.segments).await) {
                Ok(()) => {}
                Err(Error::Exhausted(_)) => {
                    self.schedule.request();
                    self.segments.env.sleep(RETRY).await;
                }
                Err(_) => return,
            }
        }
    }
}
