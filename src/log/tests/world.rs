//! One seed of the crash test: a disk, the model of what it holds, and a series of processes on it.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join_all, select_all};

use super::clients::Client;
use super::coverage::{Coverage, Phase, Reached};
use super::model::Model;
use super::{KIB, boot, partition_id, tiny_options};
use crate::env::Clock;
use crate::env::sim::{Event, Faults, Operation, Sim};
use crate::env::wait::{Signal, race};
use crate::log::error::Result;
use crate::log::{Append, Error, Options, Store, files};
use crate::types::{Durability, LeaderEpoch, Offset};

const PROCESSES: usize = 16;

pub(super) struct World<'a> {
    sim: Sim,
    coverage: &'a mut Coverage,
    ignores_sync: fn(&Path) -> bool,
    /// The partitions that exist or existed.
    models: Vec<Rc<RefCell<Model>>>,
    epoch: LeaderEpoch,
    /// One partition, with enough small batches in one segment to fill index blocks.
    dense: bool,
    durabilities: &'static [Durability],
    phase: Phase,
    /// What the disk has seen of the running process.
    pub(super) events: Vec<Event>,
    tasks: Rc<Tasks>,
}

/// The clients of one process.
#[derive(Default)]
struct Tasks {
    running: Cell<usize>,
    errors: RefCell<Vec<Error>>,
    ended: Signal,
}

impl<'a> World<'a> {
    pub(super) fn new(seed: u64, ignores_sync: fn(&Path) -> bool, coverage: &'a mut Coverage) -> Self {
        use Durability::{Sync, Write};
        let sim = Sim::new(seed);
        let dense = sim.one_in(12);
        let partitions = if dense { 1 } else { sim.pick(1..=5) };
        Self {
            models: (0..partitions).map(|n| Rc::new(RefCell::new(Model::new(partition_id(n))))).collect(),
            durabilities: sim.choose(&[&[Sync][..], &[Sync], &[Write], &[Sync, Write]]),
            epoch: LeaderEpoch(0),
            phase: Phase::Starting,
            events: Vec::new(),
            tasks: Rc::default(),
            sim,
            coverage,
            ignores_sync,
            dense,
        }
    }

    pub(super) fn run(&mut self) {
        let sim = self.sim.clone();
        for _ in 0..PROCESSES {
            self.begin();
            if sim.one_in(8) {
                let (writes, syncs) = sim.choose(&[(60, 0), (0, 40)]);
                sim.set_faults(|faults| {
                    (faults.write_error_one_in, faults.sync_error_one_in) = (writes, syncs)
                });
            }
            let outcome = sim.run(self.process());
            self.end(outcome);
        }
        self.begin();
        sim.run(self.audit()).expect("nothing halts the audit").expect("the audit succeeds");
        self.enter(Phase::Stopping);
        sim.kill();
    }

    fn begin(&mut self) {
        self.sim
            .set_faults(|faults| *faults = Faults { ignores_sync: self.ignores_sync, ..Faults::default() });
        self.models.iter().for_each(|model| model.borrow_mut().loaded = false);
        self.epoch.0 += self.sim.pick(..3) as i32;
        (self.phase, self.tasks) = (Phase::Starting, Rc::default());
        self.events.clear();
    }

    fn enter(&mut self, phase: Phase) {
        let events = self.sim.take_events();
        self.coverage.observe(std::mem::replace(&mut self.phase, phase), &events);
        self.events.extend(events);
    }

    fn end(&mut self, outcome: Option<Result<()>>) {
        self.enter(self.phase);
        let saw = |operation| self.events.iter().any(|event| event.operation == operation);
        let sync_failed = saw(Operation::SyncError);
        for error in self.tasks.errors.take().into_iter().chain(outcome.and_then(Result::err)) {
            let has_cause = match error {
                Error::Exhausted(_) => saw(Operation::NoSpace),
                Error::Io(_) => sync_failed || saw(Operation::WriteError),
                // A reader can meet what a failed sync has dropped. The next start restores it.
                Error::Damaged(_) => sync_failed && self.phase != Phase::Starting,
                Error::Deleted | Error::OutOfRange | Error::Stopping => false,
            };
            assert!(has_cause, "an error without a cause: {error}");
        }
        let cut = !self.sim.one_in(5);
        if cut {
            self.sim.cut_power();
            self.coverage.add(Reached::PowerCut);
        } else {
            self.sim.kill();
        }
        match (cut, self.phase) {
            (true, Phase::Starting) => self.coverage.add(Reached::CutWhileStarting),
            (true, Phase::Stopping) => self.coverage.add(Reached::CutWhileStopping),
            (true, Phase::Serving) => {}
            (false, _) => self.coverage.add(Reached::Kill),
        }
        if cut || sync_failed {
            self.models.iter().for_each(|model| model.borrow_mut().lose_unsynced());
        }
    }

    fn options(&self) -> Options {
        let (sim, tiny) = (&self.sim, tiny_options());
        let checkpoint_bytes = sim.choose(&[8, 24, 96]) * KIB;
        Options {
            durability: sim.choose(self.durabilities),
            checkpoint_bytes,
            cache_bytes: checkpoint_bytes * sim.choose(&[1, 3]),
            checkpoint_interval: sim.choose(&[Duration::from_millis(1), tiny.checkpoint_interval]),
            journal_file_bytes: sim.choose(&[16, 32]) * KIB,
            index_interval_bytes: if self.dense { 1 } else { sim.choose(&[1, 512, 4096]) },
            max_open_files: sim.choose(&[1, 4, 100]),
            max_last_blocks: sim.choose(&[1, 100]),
            reserve_bytes: sim.choose(&[0, tiny.reserve_bytes]),
            ..tiny
        }
    }

    async fn start(&mut self) -> Result<Vec<Rc<Store<Sim>>>> {
        let exists = |id| self.models.iter().any(|model| model.borrow().id == id && !model.borrow().deleted);
        let stores = boot(&self.sim, &self.options(), self.sim.pick(1..=3), &exists).await?;
        self.enter(Phase::Serving);
        Ok(stores)
    }

    fn clients(&self, stores: &[Rc<Store<Sim>>]) -> Vec<Client> {
        let sim = &self.sim;
        let client = |model: &Rc<RefCell<Model>>| {
            let store = stores[sim.pick(..stores.len())].clone();
            let (segment_bytes, segment_ms) = match self.dense {
                true => (1 << 20, i64::MAX),
                false => (sim.choose(&[3_000, 12_000, 60_000]), sim.choose(&[10, i64::MAX, i64::MAX])),
            };
            Client {
                sim: sim.clone(),
                partition: super::alone(&store, model.borrow().id),
                store,
                model: model.clone(),
                how: Append { epoch: self.epoch, now_ms: 0, segment_bytes, segment_ms, segment_jitter_ms: 0 },
                large_one_in: if self.dense { 50 } else { sim.choose(&[0, 2, 8]) },
            }
        };
        self.models.iter().filter(|model| !model.borrow().deleted).map(client).collect()
    }

    /// One process, from its start to its clean stop unless something ends it sooner.
    async fn process(&mut self) -> Result<()> {
        let sim = self.sim.clone();
        let halt_in = sim.choose(&[Phase::Starting, Phase::Serving, Phase::Serving, Phase::Stopping]);
        let halt = |phase| {
            if phase == halt_in {
                sim.halt_after(sim.pick(1..sim.choose(&[30, 100, 300])));
            }
        };
        halt(Phase::Starting);
        let stores = self.start().await?;
        halt(Phase::Serving);
        for client in self.clients(&stores) {
            self.use_partition(client);
        }
        if sim.one_in(8) {
            self.fill_disk_for_a_while();
        }
        let finished = async {
            self.tasks.ended.wait_until(|| self.tasks.running.get() == 0).await;
            Ok(())
        };
        let failed = async {
            let (error, ..) = select_all(stores.iter().map(|store| Box::pin(store.failed()))).await;
            // Whatever is acknowledged after the failure has to hold too.
            sim.sleep(Duration::from_millis(20)).await;
            Err(error)
        };
        race(finished, failed).await?;
        if halt_in == Phase::Serving {
            return Ok(());
        }
        self.enter(Phase::Stopping);
        halt(Phase::Stopping);
        join_all(stores.iter().map(|store| store.stop())).await.into_iter().collect::<Result<()>>()?;
        self.models.iter().for_each(|model| model.borrow_mut().stop_cleanly());
        self.coverage.add(Reached::CleanStop);
        Ok(())
    }

    fn use_partition(&mut self, client: Client) {
        let sim = self.sim.clone();
        if !self.dense && sim.one_in(24) {
            self.models.push(Rc::new(RefCell::new(Model::new(partition_id(self.models.len())))));
            self.spawn(&client, true, async |client| {
                client.sim.sleep(Duration::from_micros(client.sim.pick(..10_000) as u64)).await;
                client.model.borrow_mut().deleted = true;
                client.store.delete(client.partition.id);
                Ok(())
            });
        }
        if sim.one_in(6) {
            return;
        }
        for producer in 0..2 {
            let count = sim.pick(..if self.dense { 200 } else { sim.choose(&[2, 8, 24]) });
            self.spawn(&client, true, async move |client| {
                client.load().await?;
                client.produce(producer, count).await
            });
        }
        for _ in 0..sim.pick(..3) {
            self.spawn(&client, true, async |client| {
                client.load().await?;
                client.sim.sleep(Duration::from_micros(client.sim.pick(..10_000) as u64)).await;
                client.look_up_time().await?;
                let end = client.partition.durable_offset().0;
                let back = client.sim.pick(..=client.sim.choose(&[end.min(30), end]) as usize);
                client.consume(Offset(end - back as i64), 6).await
            });
        }
        if sim.one_in(2) {
            self.spawn(&client, false, async |client| {
                client.load().await?;
                client.follow().await
            });
        }
    }

    fn spawn(&self, client: &Client, awaited: bool, work: impl AsyncFnOnce(&Client) -> Result<()> + 'static) {
        let (client, tasks) = (client.clone(), self.tasks.clone());
        tasks.running.update(|count| count + usize::from(awaited));
        self.sim.spawn_client(async move {
            match work(&client).await {
                Err(Error::Deleted) if client.model.borrow().deleted => {}
                result => tasks.errors.borrow_mut().extend(result.err()),
            }
            tasks.running.update(|count| count - usize::from(awaited));
            tasks.ended.notify();
        });
    }

    fn fill_disk_for_a_while(&self) {
        let sim = self.sim.clone();
        self.sim.spawn_client(async move {
            for _ in 0..sim.pick(1..4) {
                sim.sleep(Duration::from_micros(sim.pick(..5_000) as u64)).await;
                let free_bytes = sim.pick(..sim.choose(&[1, 20 * KIB, 100 * KIB]));
                sim.set_faults(|faults| faults.capacity_bytes = sim.used_bytes() + free_bytes);
                sim.sleep(Duration::from_millis(sim.pick(..600) as u64)).await;
                sim.set_faults(|faults| faults.capacity_bytes = Faults::default().capacity_bytes);
            }
        });
    }

    /// Reads everything, and checks that deleted partitions and stopped journals leave no file.
    async fn audit(&mut self) -> Result<()> {
        let stores = self.start().await?;
        for client in self.clients(&stores) {
            client.load().await?;
            client.produce(0, 1).await?;
            client.consume(Offset(0), usize::MAX).await?;
        }
        for model in self.models.iter().filter(|model| model.borrow().deleted) {
            let dir = files::partition_dir(Sim::root(), model.borrow().id);
            while !self.sim.files_under(&dir).is_empty() {
                self.sim.sleep(Duration::from_millis(100)).await;
            }
        }
        self.enter(Phase::Stopping);
        for store in stores {
            store.stop().await?;
        }
        assert_eq!(self.sim.files_under(&files::journals_dir(Sim::root())), [] as [&Path; 0]);
        Ok(())
    }
}
