//! Seeded runs of transactions through crashes, cuts, retention, compaction and damage, against `Ledger`.
//! `CORELOG_SIM_SEED=N` runs one seed, and `CORELOG_SIM_SEEDS=N` sets how many are run.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join3;
use kafka_protocol::records::Compression;

use super::chores::{KEEP, RULES};
use super::history::{Content, decode};
use super::ledger::{Entry, Kind, Ledger, consume};
use super::{alone, boot, durable, partition_id, tiny_options};
use crate::env::Clock;
use crate::env::sim::{Sim, setting};
use crate::log::index::ABORTS_PER_BLOCK;
use crate::log::partition::header;
use crate::log::{
    Append, Compaction, Cut, Error, Options, Partition, Policy, Refusal, Replicated, Store, files,
};
use crate::record::{self, Marker, testing};
use crate::types::{LeaderEpoch, Offset, ProducerId};

const SEEDS: u64 = 120;
const PROCESSES: usize = 6;
const PRODUCERS: usize = 3;

/// How often each situation that the test is for has come up.
type Seen = RefCell<BTreeMap<&'static str, u64>>;

struct World<'a> {
    sim: Sim,
    ledger: RefCell<Ledger>,
    policy: Policy,
    keys: usize,
    /// With enough aborts in one segment to fill index blocks.
    is_dense: bool,
    segment_bytes: u64,
    epoch: Cell<i32>,
    /// The highest epoch of each producer. If a cut takes one back, the log no longer knows its sequence.
    highest: RefCell<BTreeMap<ProducerId, i16>>,
    seen: &'a Seen,
}

struct Process<'a> {
    world: &'a World<'a>,
    sim: &'a Sim,
    ledger: &'a RefCell<Ledger>,
    store: Rc<Store<Sim>>,
    log: Rc<Partition>,
}

fn at(offset: usize) -> Offset {
    Offset(offset as i64)
}

impl<'a> World<'a> {
    fn new(seed: u64, seen: &'a Seen) -> Self {
        let sim = Sim::new(seed);
        let is_dense = sim.one_in(10);
        let segment_bytes = if is_dense { 1 << 20 } else { sim.choose(&[300, 1_000, 5_000]) };
        let (delete_retention_ms, table_bytes) = (sim.choose(&[0, 0, 100]), sim.choose(&[200, 10_000]));
        let table_bytes = if is_dense { 10_000 } else { table_bytes };
        let rules =
            Some(Compaction { segment_bytes, segment_ms: 20, delete_retention_ms, table_bytes, ..RULES });
        let policy = Policy {
            compaction: sim.choose(&[rules, rules, None]),
            retention_bytes: sim.choose(&[None, None, None, Some(2_000)]),
            ..KEEP
        };
        let ledger = RefCell::new(Ledger { compacts: policy.compaction.is_some(), ..Ledger::default() });
        Self {
            keys: sim.choose(&[2, 12]),
            sim,
            ledger,
            policy,
            is_dense,
            segment_bytes,
            epoch: Cell::new(0),
            highest: RefCell::default(),
            seen,
        }
    }

    fn note(&self, what: &'static str, happened: bool) {
        *self.seen.borrow_mut().entry(what).or_default() += u64::from(happened);
    }

    fn run(&self) {
        let sim = &self.sim;
        for _ in 0..PROCESSES {
            sim.halt_after(sim.pick(1..2000));
            let outcome = sim.run(async { self.start().await.serve().await });
            if sim.one_in(4) {
                sim.kill()
            } else {
                sim.cut_power()
            }
            sim.take_events();
            let has_stopped = outcome == Some(true);
            for path in sim.files_under(&files::partition_dir(Sim::root(), partition_id(0))) {
                let is_index = path.extension().is_some_and(|it| it == "aborts") && sim.one_in(6);
                let is_state = path.ends_with(files::STATE) && has_stopped && sim.one_in(2);
                if is_index || is_state {
                    sim.set_content(&path, b"damaged");
                }
                self.note("a damaged index", is_index);
                self.note("a damaged state", is_state);
            }
        }
        sim.run(async { self.start().await.finish().await }).expect("nothing halts the last process");
    }

    async fn start(&self) -> Process<'_> {
        let sim = &self.sim;
        let options = Options {
            checkpoint_interval: Duration::from_millis(sim.choose(&[1, 10, 100_000])),
            index_interval_bytes: sim.choose(&[128, 4096]),
            ..tiny_options()
        };
        let store = boot(sim, &options, 1, &|id| id == partition_id(0)).await.unwrap().remove(0);
        let log = store.partition(partition_id(0));
        store.load(&log).await.unwrap();
        {
            let (mut ledger, end) = (self.ledger.borrow_mut(), log.appended_offset().0 as usize);
            assert!((ledger.durable..=ledger.entries.len()).contains(&end), "the end is lost: {end}");
            ledger.truncate(end);
        }
        self.epoch.update(|epoch| epoch + 1);
        let process = Process { world: self, sim, ledger: &self.ledger, store, log };
        process.audit().await;
        process
    }
}

impl Process<'_> {
    /// Returns whether it has stopped cleanly.
    async fn serve(&self) -> bool {
        let sim = self.sim;
        for _ in 0..sim.pick(..25) {
            match sim.pick(..16) {
                0..6 => self.produce(if self.world.is_dense { 250 } else { 12 }).await,
                6..9 => self.replicate(sim.one_in(2)).await,
                9..12 => {
                    sim.sleep(Duration::from_millis(sim.choose(&[0, 30, 120]))).await;
                    join3(self.tidy(), self.browse(&self.log), self.produce(3)).await;
                    self.audit().await;
                }
                12..14 => self.cut().await,
                14 => self.copy().await,
                _ if sim.one_in(2) => {
                    let before = at(sim.pick(..=self.offsets().1));
                    self.store.delete_records(&self.log, before).await.unwrap();
                }
                _ => self.browse(&self.log).await,
            }
            self.check_stable();
        }
        self.audit().await;
        sim.one_in(2) && self.store.stop().await.is_ok()
    }

    /// The start and the committed offset.
    fn offsets(&self) -> (usize, usize) {
        let (mut ledger, start) = (self.ledger.borrow_mut(), self.log.start_offset().0 as usize);
        let committed = self.log.committed_offset().0 as usize;
        (ledger.start, ledger.committed) = (ledger.start.max(start), ledger.committed.max(committed));
        (start, committed)
    }

    fn check_stable(&self) {
        let ((start, committed), stable) = (self.offsets(), self.log.stable_offset().0 as usize);
        self.ledger.borrow().check_stable(stable, start, committed);
        self.world.note("a stable offset that is held", stable < committed);
    }

    fn how(&self) -> Append {
        Append {
            epoch: LeaderEpoch(self.world.epoch.get()),
            now_ms: self.sim.wall_ms(),
            segment_bytes: self.world.segment_bytes,
            segment_ms: i64::MAX,
            segment_jitter_ms: 0,
        }
    }

    async fn produce(&self, most: usize) {
        let sim = self.sim;
        for _ in 0..sim.pick(1..=most) {
            self.store.room().await;
            let producer = ProducerId(sim.pick(..PRODUCERS) as i64);
            match sim.pick(..8) {
                0 => self.write(None),
                1..5 => self.write(Some(producer)),
                _ => self.end(producer, sim.one_in(if self.world.is_dense { 8 } else { 2 })),
            }
        }
    }

    fn write(&self, producer: Option<ProducerId>) {
        let sim = self.sim;
        let content = |_| Content {
            key: Some(sim.pick(..self.world.keys).to_string().into()),
            value: (!sim.one_in(6)).then(|| sim.pick(..).to_string().into()),
            timestamp_ms: sim.wall_ms(),
        };
        let contents: Vec<Content> = (0..sim.pick(1..4)).map(content).collect();
        let keyed = contents.iter().map(|it| (it.timestamp_ms, it.key.clone(), it.value.clone()));
        let batch = testing::keyed(keyed.collect(), None, Compression::None);
        let known = producer.and_then(|id| self.log.producer(id));
        let (epoch, next) = known.map_or((0, 0), |known| (known.epoch, known.last_sequence + 1));
        let append = |sequence| {
            let mut batch = batch.clone();
            if let Some(id) = producer {
                record::stamp_transactional(&mut batch, id, epoch, sequence);
            }
            self.store.append(&self.log, batch, self.how())
        };
        let is_renumbered = producer.is_some_and(|id| self.world.highest.borrow().get(&id) > Some(&epoch));
        let appended = match append(if sim.one_in(8) || is_renumbered { -1 } else { next }) {
            // After a cut, the batch before the next sequence may be forgotten or compacted.
            Err(Refusal::OutOfSequence { expected, .. }) => append(expected),
            appended => appended,
        };
        let base = appended.unwrap().base.0 as usize;
        let entry = |content| Entry { base, producer, kind: Kind::Record(content), is_gone: false };
        assert_eq!(base, self.ledger.borrow().entries.len());
        self.ledger.borrow_mut().entries.extend(contents.into_iter().map(entry));
    }

    fn end(&self, producer: ProducerId, commit: bool) {
        let epoch =
            self.log.producer(producer).map_or(0, |known| known.epoch) + i16::from(self.sim.one_in(8));
        self.world
            .highest
            .borrow_mut()
            .entry(producer)
            .and_modify(|it| *it = epoch.max(*it))
            .or_insert(epoch);
        let batch = Marker { producer, epoch, commit, coordinator_epoch: 0 }.batch(self.sim.wall_ms());
        let base = self.store.append(&self.log, batch, self.how()).unwrap().base.0 as usize;
        let entry = Entry { base, producer: Some(producer), kind: Kind::Marker { commit }, is_gone: false };
        self.ledger.borrow_mut().entries.push(entry);
    }

    async fn replicate(&self, is_whole: bool) {
        let end = self.log.appended_offset();
        durable(&self.log, end).await.unwrap();
        let (mut ledger, end) = (self.ledger.borrow_mut(), end.0 as usize);
        let behind = |offset: usize| {
            let offset = if is_whole { offset } else { offset.saturating_sub(self.sim.pick(..12)) };
            ledger.entries.get(offset).map_or(offset, |entry| entry.base)
        };
        let in_sync = behind(end);
        let everywhere = behind(in_sync);
        self.log.set_replicated(Replicated { in_sync: at(in_sync), everywhere: at(everywhere) });
        (ledger.durable, ledger.everywhere) = (end, ledger.everywhere.max(everywhere));
    }

    async fn tidy(&self) {
        self.store.retain(&self.log, &self.world.policy).await.unwrap();
        self.store.compact(&self.log, &self.world.policy).await.unwrap();
    }

    async fn cut(&self) {
        let ((start, committed), end) = (self.offsets(), self.log.appended_offset().0 as usize);
        let least = if self.sim.one_in(3) { start.max(committed.saturating_sub(30)) } else { committed };
        let open = || self.log.producers().into_iter().filter_map(|it| it.open_from).collect::<BTreeSet<_>>();
        let was_open = open();
        self.log.set_replicated(Replicated::default());
        self.ledger.borrow_mut().durable = 0;
        self.store.cut(&self.log, Cut::From(at(self.sim.pick(least..=end)))).await.unwrap();
        let end = self.log.appended_offset().0 as usize;
        self.ledger.borrow_mut().truncate(end);
        self.world.epoch.update(|epoch| epoch + 1);
        let reopens = !open().is_subset(&was_open);
        self.world.note("a cut that reopens", reopens && end >= committed);
        self.world.note("a cut that reopens below the watermark", reopens && end < committed);
        self.audit().await;
    }

    /// A new replica has to give consumers the same.
    async fn copy(&self) {
        self.world.epoch.update(|epoch| epoch + 1);
        let copy = alone(&self.store, partition_id(self.world.epoch.get() as usize));
        self.store.load(&copy).await.unwrap();
        let (mut offset, end) = (self.log.start_offset(), self.log.committed_offset());
        while offset < end {
            let batch = self.store.read_copy(&self.log, offset, 1).await.unwrap().remove(0);
            if copy.appended_offset() < header(&batch).base_offset() {
                self.store.cut(&copy, Cut::RestartAt(header(&batch).base_offset())).await.unwrap();
            }
            offset = header(&batch).next_offset();
            self.store.room().await;
            self.store.append_copy(&copy, batch, self.how()).unwrap();
        }
        if end > self.log.start_offset() {
            durable(&copy, end).await.unwrap();
            let ((start, committed), stable) = (self.offsets(), copy.stable_offset().0 as usize);
            self.ledger.borrow().check_stable(stable.max(start), start, committed);
            self.browse(&copy).await;
        }
        self.store.delete(copy.id());
    }

    async fn browse(&self, log: &Rc<Partition>) {
        for _ in 0..6 {
            let (start, committed) = self.offsets();
            self.read(log, self.sim.pick(start..=committed)).await;
            self.sim.sleep(Duration::from_micros(self.sim.pick(..2_000) as u64)).await;
        }
    }

    /// One checked read. Returns where to go on, unless it gave nothing.
    async fn read(&self, log: &Rc<Partition>, from: usize) -> Option<usize> {
        let (batches, aborted) =
            match self.store.read_stable(log, at(from), self.sim.choose(&[1, 500, 1 << 20])).await {
                Err(Error::OutOfRange) if at(from) < log.start_offset() => return None,
                read => read.unwrap(),
            };
        let next = header(batches.last()?).next_offset().0 as usize;
        let ((start, committed), ledger) = (self.offsets(), self.ledger.borrow());
        assert!(next <= ledger.stable(start, committed), "a read goes past the stable offset, to {next}");
        let mut absent = BTreeSet::from_iter(from..next);
        for (offset, content, is_delivered) in
            consume(&batches, &aborted).into_iter().filter(|it| it.0 >= from)
        {
            assert_eq!(
                is_delivered,
                ledger.is_delivered(offset),
                "at {offset} from {from}, with {aborted:?}"
            );
            if let Kind::Record(expected) = &ledger.entries[offset].kind {
                assert_eq!(content, *expected, "the record at {offset} has changed");
            }
            absent.remove(&offset);
        }
        let stable = ledger.stable(start, ledger.committed);
        absent.into_iter().for_each(|offset| ledger.check_absent(offset, stable));
        self.world.note("a read with aborts", !aborted.is_empty());
        Some(next)
    }

    /// Reads everything while nothing changes, and notes what is gone.
    async fn audit(&self) {
        let (start, end) = (self.offsets().0, self.log.appended_offset().0 as usize);
        let (mut present, mut offset) = (BTreeSet::new(), start);
        while offset < end {
            let batches = self.store.read_copy(&self.log, at(offset), 1 << 20).await.unwrap();
            present.extend(decode(&batches).into_iter().map(|(offset, _)| offset));
            offset = header(batches.last().unwrap()).next_offset().0 as usize;
        }
        {
            let mut ledger = self.ledger.borrow_mut();
            let stable = ledger.stable(start, ledger.committed);
            for offset in start..end {
                let is_gone = !present.contains(&offset);
                if is_gone {
                    ledger.check_absent(offset, stable);
                }
                if is_gone && matches!(ledger.entries[offset].kind, Kind::Marker { .. }) {
                    assert!(!ledger.has_records(offset, start), "records outlive their marker at {offset}");
                    self.world.note("a marker that has expired", !ledger.entries[offset].is_gone);
                }
                ledger.entries[offset].is_gone = is_gone;
            }
        }
        self.check_stable();
        let mut offset = start;
        while at(offset) < self.log.stable_offset() {
            offset = self.read(&self.log, offset).await.expect("a consumer reaches the stable offset");
        }
        let most = self.log.inner.borrow().state.segments.iter().map(|segment| segment.aborts).max();
        self.world.note("an index of several blocks", most > Some(ABORTS_PER_BLOCK as u32));
    }

    /// Ends every transaction, and lets compaction finish. It must leave nothing that has no use.
    async fn finish(&self) {
        self.store.room().await;
        (0..PRODUCERS).for_each(|id| self.end(ProducerId(id as i64), self.sim.one_in(2)));
        self.replicate(true).await;
        for _ in 0..5 {
            self.sim.sleep(Duration::from_secs(1)).await;
            self.tidy().await;
        }
        self.audit().await;
        let ((start, end), ledger) = (self.offsets(), self.ledger.borrow());
        assert_eq!(self.log.stable_offset(), at(ledger.entries.len()));
        for offset in (start..end - PRODUCERS).filter(|&it| ledger.compacts && !ledger.entries[it].is_gone) {
            let has_use = match ledger.entries[offset].kind {
                Kind::Record(_) => ledger.is_delivered(offset),
                Kind::Marker { .. } => ledger.has_records(offset, start),
            };
            assert!(has_use, "compaction has left offset {offset}");
        }
    }
}

#[test]
fn the_stable_offset_and_what_consumers_are_given_agree_with_the_model() {
    let (seen, count) = (Seen::default(), setting("CORELOG_SIM_SEEDS").unwrap_or(SEEDS));
    let seeds = setting("CORELOG_SIM_SEED").map_or(0..count, |seed| seed..seed + 1);
    for seed in seeds.clone() {
        println!("seed {seed}");
        World::new(seed, &seen).run();
    }
    println!("{seen:?}");
    assert!(seen.borrow().values().all(|&times| times >= (seeds.end - seeds.start) / 50), "{seen:?}");
}
