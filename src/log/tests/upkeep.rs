//! Seeded runs of retention, compaction and DeleteRecords beside traffic, with crashes, against `History`.
//! `CORELOG_SIM_SEED=N` runs one seed, and `CORELOG_SIM_SEEDS=N` sets how many are run.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join5;
use kafka_protocol::records::Compression;

use super::history::{Content, Entry, History, decode};
use super::{KIB, boot, durable, partition_id, tiny_options};
use crate::env::Clock;
use crate::env::sim::setting;
use crate::env::sim::{Faults, Sim};
use crate::env::wait::race;
use crate::log::error::Result;
use crate::log::partition::header;
use crate::log::{Append, Compaction, Error, Options, Partition, Policy, Store, files};
use crate::record::testing;
use crate::types::{LeaderEpoch, Offset, ProducerId};

const SEEDS: u64 = 300;
const PROCESSES: i32 = 10;

/// How often each situation that the test is for has come up.
type Seen = RefCell<BTreeMap<&'static str, u64>>;

struct World<'a> {
    sim: Sim,
    history: RefCell<History>,
    policy: Policy,
    keys: usize,
    segment_bytes: u64,
    ignores_sync: fn(&Path) -> bool,
    seen: &'a Seen,
}

struct Process<'a> {
    world: &'a World<'a>,
    sim: &'a Sim,
    store: Rc<Store<Sim>>,
    partition: Rc<Partition>,
    epoch: LeaderEpoch,
    is_over: Cell<bool>,
}

impl<'a> World<'a> {
    fn new(seed: u64, ignores_sync: fn(&Path) -> bool, seen: &'a Seen) -> Self {
        let sim = Sim::new(seed);
        let segment_bytes = sim.choose(&[600, 3_000, 20_000]);
        let compaction = Some(Compaction {
            segment_bytes,
            segment_ms: sim.choose(&[20, 1000]),
            delete_retention_ms: sim.choose(&[0, 100, 1000]),
            min_lag_ms: sim.choose(&[0, 0, 50]),
            max_lag_ms: sim.choose(&[100, 1000]),
            min_dirty_ratio: sim.choose(&[0.0, 0.5]),
            table_bytes: sim.choose(&[200, 10_000]),
        });
        let none = Policy { retention_ms: None, retention_bytes: None, compaction: None };
        let retention_ms = Some(sim.choose(&[30, 300]));
        let policy = sim.choose(&[
            Policy { compaction, ..none },
            Policy { compaction, ..none },
            Policy { compaction, retention_ms, ..none },
            Policy { retention_ms, ..none },
            Policy { retention_bytes: Some(sim.choose(&[0, 2_000, 10_000])), ..none },
        ]);
        let (history, keys) = (RefCell::new(History::new(policy)), sim.choose(&[2, 10, 60]));
        Self { sim, history, policy, keys, segment_bytes, ignores_sync, seen }
    }

    fn note(&self, what: &'static str, happened: bool) {
        *self.seen.borrow_mut().entry(what).or_default() += u64::from(happened);
    }

    fn files(&self, extension: &str) -> usize {
        let files = self.sim.files_under(&files::partition_dir(Sim::root(), partition_id(0)));
        files.iter().filter(|path| path.extension().is_some_and(|found| found == extension)).count()
    }

    fn run(&self) {
        let sim = &self.sim;
        for epoch in 0..=PROCESSES {
            sim.set_faults(|faults| {
                *faults = Faults { ignores_sync: self.ignores_sync, ..Faults::default() }
            });
            let outcome = sim.run(async {
                let process = self.start(LeaderEpoch(epoch)).await?;
                if epoch == PROCESSES {
                    return process.audit().await;
                }
                race(process.serve(), async { Err(process.store.failed().await) }).await
            });
            if let Some(Err(error)) = outcome {
                assert!(epoch < PROCESSES && matches!(error, Error::Io(_) | Error::Exhausted(_)), "{error}");
            }
            self.note("a crash with a draft", self.files(files::DRAFT) > 0);
            self.note("a crash while a file shrinks", self.files(files::DISCARDED) > 0);
            if sim.one_in(4) {
                sim.kill()
            } else {
                sim.cut_power()
            }
            sim.take_events();
        }
    }

    async fn start(&self, epoch: LeaderEpoch) -> Result<Process<'_>> {
        let sim = &self.sim;
        if epoch.0 < PROCESSES && sim.one_in(8) {
            sim.halt_after(sim.pick(1..60));
        }
        let options = Options {
            checkpoint_interval: Duration::from_millis(sim.choose(&[1, 10, 100_000])),
            index_interval_bytes: sim.choose(&[1, 512, 4096]),
            max_open_files: sim.choose(&[1, 100]),
            cache_bytes: sim.choose(&[16, 200]) * KIB,
            discard_step_bytes: 2 * KIB as u64,
            ..tiny_options()
        };
        let store = boot(sim, &options, 1, &|_| true).await?.remove(0);
        let state = files::partition_dir(Sim::root(), partition_id(0)).join(files::STATE);
        if sim.one_in(10) && sim.files_under(Sim::root()).contains(&state) {
            // Without its state, only a partition at rest can be told from one that has lost its end.
            let resting = Partition::new(partition_id(0), 0);
            store.segments.load(&resting, None).await?;
            store.segments.park(&resting).await?;
            sim.set_content(&state, b"damaged");
            self.history.borrow_mut().deletion_confirmed = 0;
            self.note("a rebuilt state", true);
        }
        let partition = super::alone(&store, partition_id(0));
        store.load(&partition).await?;
        self.note("leftovers at the start", partition.inner.borrow().untidy);
        {
            let (mut history, end) = (self.history.borrow_mut(), partition.durable_offset().0 as usize);
            assert!((history.acknowledged..=history.entries.len()).contains(&end), "the end is lost: {end}");
            history.entries.truncate(end);
            history.acknowledged = end;
        }
        let process = Process { world: self, sim, store, partition, epoch, is_over: Cell::new(false) };
        let present = process.read_all().await?;
        self.history.borrow().check_nothing_is_revived(&present);
        Ok(process)
    }
}

impl Process<'_> {
    async fn pause(&self, longest_us: usize) {
        self.sim.sleep(Duration::from_micros(self.sim.pick(1..longest_us) as u64)).await;
    }

    async fn serve(&self) -> Result<()> {
        let (sim, store, partition, policy) = (self.sim, &self.store, &self.partition, &self.world.policy);
        if !sim.one_in(4) {
            sim.halt_after(sim.pick(1..sim.choose(&[100, 400, 1000])));
        }
        let may_fail = sim.one_in(6);
        if may_fail {
            sim.set_faults(|faults| faults.write_error_one_in = 100);
        }
        let traffic = async {
            self.produce(sim.pick(..40)).await;
            self.pause(sim.choose(&[1_000, 100_000])).await;
            self.is_over.set(true);
        };
        let chores = async |compacts: bool| {
            while !store.stopping.get() {
                let done = if compacts {
                    store.compact(partition, policy).await
                } else {
                    store.retain(partition, policy).await
                };
                assert!(matches!(done, Ok(()) | Err(Error::Exhausted(_) | Error::Io(_))), "{done:?}");
                self.world.note("a chore that fails", done.is_err());
                self.pause(10_000).await;
            }
        };
        let clients = async {
            join5(traffic, self.consume(), self.consume(), self.delete_records(), self.fill_disk()).await;
            store.stop().await
        };
        futures_util::future::join3(clients, chores(false), chores(true)).await.0
    }

    async fn produce(&self, batches: usize) {
        let (sim, world) = (self.sim, self.world);
        let mut sequence = 0;
        for _ in 0..batches {
            self.store.room().await;
            let now_ms = sim.wall_ms();
            let content = |_| Content {
                key: (!sim.one_in(40)).then(|| sim.pick(..world.keys).to_string().into()),
                value: (!sim.one_in(5))
                    .then(|| format!("{:x}", sim.pick(..)).repeat(sim.choose(&[0, 1, 4, 40])).into()),
                timestamp_ms: now_ms + if sim.one_in(10) { sim.choose(&[-100_000, -20, 1 << 40]) } else { 0 },
            };
            let contents: Vec<Content> = (0..sim.pick(1..6)).map(content).collect();
            let producer = sim.one_in(3).then_some((ProducerId(self.epoch.0.into()), 0, sequence));
            let codecs = [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
            let codec = if sim.one_in(8) { sim.choose(&codecs) } else { Compression::None };
            let keyed = contents.iter().map(|it| (it.timestamp_ms, it.key.clone(), it.value.clone()));
            let batch = testing::keyed(keyed.collect(), producer, codec);
            let (segment_bytes, mut batch_bytes) = (world.segment_bytes, batch.len());
            let how = Append {
                epoch: self.epoch,
                now_ms,
                segment_bytes,
                segment_ms: i64::MAX,
                segment_jitter_ms: 0,
            };
            let Ok(appended) = self.store.append(&self.partition, batch, how) else { continue };
            sequence += producer.map_or(0, |_| contents.len() as i32);
            let entry = |content| Entry {
                content,
                appended_ms: now_ms,
                batch_bytes: std::mem::take(&mut batch_bytes),
            };
            world.history.borrow_mut().entries.extend(contents.into_iter().map(entry));
            if sim.one_in(2) {
                durable(&self.partition, appended.next).await.unwrap();
                world.history.borrow_mut().acknowledged = appended.next.0 as usize;
                self.pause(5_000).await;
            }
        }
    }

    async fn delete_records(&self) {
        if !self.sim.one_in(5) {
            return;
        }
        self.pause(50_000).await;
        let (history, end) = (&self.world.history, self.partition.durable_offset().0 as usize);
        let before = if self.sim.one_in(4) { end } else { self.sim.pick(..=end) };
        let asked = history.borrow().deletion_asked.max(before);
        history.borrow_mut().deletion_asked = asked;
        if let Ok(start) = self.store.delete_records(&self.partition, Offset(before as i64)).await {
            assert!(start.0 as usize >= before);
            history.borrow_mut().deletion_confirmed = start.0 as usize;
            self.world.note("deleted records", true);
        }
    }

    async fn fill_disk(&self) {
        let sim = self.sim;
        if sim.one_in(8) {
            self.pause(50_000).await;
            let capacity_bytes = sim.used_bytes() + sim.pick(..sim.choose(&[1, 80 * KIB]));
            sim.set_faults(|faults| faults.capacity_bytes = capacity_bytes);
            self.pause(100_000).await;
            sim.set_faults(|faults| faults.capacity_bytes = Faults::default().capacity_bytes);
        }
    }

    async fn consume(&self) {
        while !self.is_over.get() {
            let (start, end) = (self.partition.start_offset().0, self.partition.durable_offset().0);
            let mut offset = start as usize + self.sim.pick(..=(end - start) as usize);
            while offset < end as usize && !self.sim.one_in(10) {
                match self.read(offset).await {
                    Ok((_, next)) => offset = next,
                    Err(Error::OutOfRange) => {
                        assert!(offset < self.partition.start_offset().0 as usize);
                        self.world.note("a reader overtaken by the start", true);
                        break;
                    }
                    Err(error) => panic!("{error}"),
                }
                self.pause(2_000).await;
            }
            self.pause(20_000).await;
        }
    }

    /// One checked read. Returns the offsets from `from` on that have records, and where to go on.
    async fn read(&self, from: usize) -> Result<(Vec<usize>, usize)> {
        let cleaned = self.partition.inner.borrow().state.cleaned.0 as usize;
        let batches: Vec<Bytes> = self
            .store
            .read(&self.partition, Offset(from as i64), self.sim.choose(&[1, 500, 1 << 20]))
            .await?;
        let (start, end) =
            (self.partition.start_offset().0 as usize, self.partition.durable_offset().0 as usize);
        let (mut history, now_ms) = (self.world.history.borrow_mut(), self.sim.wall_ms());
        assert!(from >= start, "offset {from} is served from before the start");
        history.check_start(start, now_ms);
        let is_served_empty = batches.iter().any(|batch| header(batch).is_empty());
        assert!(!is_served_empty || history.deletion_asked > from, "an empty batch is served");

        let next = header(batches.last().unwrap()).next_offset().0 as usize;
        assert!((from + 1..=end).contains(&next));
        history.acknowledged = history.acknowledged.max(next);
        let mut present = Vec::new();
        for (offset, content) in decode(&batches).into_iter().filter(|(offset, _)| *offset >= from) {
            assert_eq!(content, history.entries[offset].content, "the record at {offset} has changed");
            assert!(offset >= cleaned || !history.is_superseded(offset, cleaned), "{offset} was superseded");
            present.push(offset);
        }
        assert!(present.is_sorted_by(|one, next| one < next));
        let absent = (from..next).filter(|offset| present.binary_search(offset).is_err());
        absent.for_each(|offset| history.check_absent(offset, end, now_ms));
        self.world.note("a read over a gap", present.len() < next - from);
        Ok((present, next))
    }

    /// Reads everything while nothing changes, and looks up times in it.
    async fn read_all(&self) -> Result<BTreeSet<usize>> {
        let (mut all, mut offset) = (BTreeSet::new(), self.partition.start_offset().0 as usize);
        self.world.history.borrow().check_start(offset, self.sim.wall_ms());
        while offset < self.partition.durable_offset().0 as usize {
            let (present, next) = self.read(offset).await?;
            all.extend(present);
            offset = next;
        }
        let timed = |&offset: &usize| {
            (Offset(offset as i64), self.world.history.borrow().entries[offset].content.timestamp_ms)
        };
        let times: Vec<(Offset, i64)> = all.iter().map(timed).collect();
        let latest = times.iter().rev().copied().max_by_key(|&(_, time_ms)| time_ms);
        assert_eq!(self.store.find_max_time(&self.partition).await?, latest);
        let time_ms = if times.is_empty() { 0 } else { self.sim.choose(&times).1 };
        let first = times.iter().copied().find(|&(_, found_ms)| found_ms >= time_ms);
        assert_eq!(self.store.find_time(&self.partition, time_ms).await?, first);
        Ok(all)
    }

    /// Lets the chores finish on a quiet partition. Exactly what the policy keeps must be left, and no other file.
    async fn audit(&self) -> Result<()> {
        let (store, partition, policy) = (&self.store, &self.partition, &self.world.policy);
        self.produce(3).await;
        for _ in 0..3 {
            self.sim.sleep(Duration::from_secs(2)).await;
            store.retain(partition, policy).await?;
            store.compact(partition, policy).await?;
        }
        let present = self.read_all().await?;
        store.stop().await?;

        let history = self.world.history.borrow();
        let (start, end) = (partition.start_offset().0 as usize, history.entries.len());
        let is_live = |&offset: &usize| {
            let Content { key, value, .. } = &history.entries[offset].content;
            offset + 1 == end || key.is_some() && value.is_some() && !history.is_superseded(offset, end)
        };
        let state = &partition.inner.borrow().state;
        if policy.retention_ms.is_some() {
            assert_eq!((start, state.size_bytes()), (end, 0), "records outlive retention.ms");
        } else if let Some(limit_bytes) = policy.retention_bytes {
            let largest_bytes = history.entries.iter().map(|entry| entry.batch_bytes).max().unwrap_or(0);
            assert!(
                state.size_bytes() <= 2 * limit_bytes + largest_bytes as u64,
                "records outlive retention.bytes"
            );
            self.world.note("a cut segment", state.segments[0].revision > 0);
        } else {
            // Records that were deleted may be back after a rebuild, or gone from the files.
            let from = start.max(history.deletion_asked);
            assert_eq!(
                Vec::from_iter(present.range(from..).copied()),
                Vec::from_iter((from..end).filter(is_live))
            );
        }
        assert_eq!(self.world.files(files::SEGMENT), state.segments.len());
        let files = self.sim.files_under(&files::partition_dir(Sim::root(), partition.id));
        assert!(!files.iter().any(|path| state.is_leftover(path.file_name().unwrap().to_str().unwrap())));
        Ok(())
    }
}

fn fails(seed: u64, ignores_sync: fn(&Path) -> bool, seen: &Seen) -> bool {
    catch_unwind(AssertUnwindSafe(|| World::new(seed, ignores_sync, seen).run())).is_err()
}

#[test]
fn retention_and_compaction_with_crashes_keep_exactly_what_the_model_keeps() {
    let (seen, count) = (Seen::default(), setting("CORELOG_SIM_SEEDS").unwrap_or(SEEDS));
    let seeds = setting("CORELOG_SIM_SEED").map_or(0..count, |seed| seed..seed + 1);
    for seed in seeds.clone() {
        assert!(
            !fails(seed, |_| false, &seen),
            "To replay: CORELOG_SIM_SEED={seed} cargo test --lib the_model_keeps"
        );
    }
    println!("{seen:?}");
    assert!(seen.borrow().values().all(|&times| times >= (seeds.end - seeds.start) / 100), "{seen:?}");
}

#[test]
fn the_simulation_fails_without_the_sync_of_a_rewritten_segment() {
    let (seen, is_draft) =
        (Seen::default(), |path: &Path| path.extension().is_some_and(|it| it == files::DRAFT));
    let seed = (0..100).find(|&seed| fails(seed, is_draft, &seen)).expect("some seed notices");
    assert!(!fails(seed, |_| false, &seen));
}
