//! A follower's log under crashes: it is cut, restarted, handed to another shard and removed at random.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;

use super::rig::{Rig, batch};
use super::{boot, durable, partition_id, tiny_options};
use crate::env::sim::Sim;
use crate::log::partition::header;
use crate::log::{Append, Cut, Options, Partition, Refusal, Replicated, Store};
use crate::record;
use crate::types::{LeaderEpoch, Offset, ProducerId};

#[derive(Clone, Debug, Default, PartialEq)]
struct Log {
    start: Offset,
    batches: Vec<Bytes>,
}

#[derive(Default)]
struct Model {
    log: Log,
    /// How many of its batches are known to be durable.
    durable: usize,
    /// What an operation under way is turning the log into.
    next: Option<Log>,
    epoch: LeaderEpoch,
}

impl Log {
    fn end(&self) -> Offset {
        self.start + self.batches.len() as i64
    }
}

async fn read(store: &Rc<Store<Sim>>, partition: &Rc<Partition>) -> Log {
    let mut log = Log { start: partition.start_offset(), batches: Vec::new() };
    while log.end() < partition.appended_offset() {
        log.batches.extend(store.read_copy(partition, log.end(), 3000).await.unwrap());
    }
    log
}

async fn open(store: &Store<Sim>) -> Rc<Partition> {
    let partition = store.partition(partition_id(0));
    store.load(&partition).await.unwrap();
    partition
}

async fn exercise(sim: &Sim, options: &Options, model: &RefCell<Model>) {
    let stores = boot(sim, options, 2, &|_| true).await.unwrap();
    let mut store = &stores[sim.pick(..2)];
    let mut partition = open(store).await;
    let found = read(store, &partition).await;
    {
        let model = &mut *model.borrow_mut();
        let is_prefix = found.start == model.log.start && model.log.batches.starts_with(&found.batches);
        assert!(
            is_prefix && found.batches.len() >= model.durable || Some(&found) == model.next.as_ref(),
            "found {}..{}, with {} durable of {}..{}",
            found.start,
            found.end(),
            model.durable,
            model.log.start,
            model.log.end()
        );
        *model = Model { durable: found.batches.len(), log: found, next: None, epoch: model.epoch };
    }
    let segment_bytes = sim.choose(&[5_000, 1 << 20]);
    for _ in 0..40 {
        let Log { start, mut batches } = model.borrow().log.clone();
        let end = start + batches.len() as i64;
        let step = sim.pick(..16);
        if step >= 4 {
            for offset in end.0..end.0 + sim.choose(&[1, 3, 3, 3, 3, 3, 3, 90]) {
                let (mut batch, epoch) =
                    (batch(sim.pick(..1000) as i64, sim.choose(&[200, 700, 2500])), model.borrow().epoch);
                record::stamp(&mut batch, Offset(offset), epoch);
                let how =
                    Append { epoch, now_ms: 1, segment_bytes, segment_ms: i64::MAX, segment_jitter_ms: 0 };
                store.room().await;
                store.append_copy(&partition, batch.clone().freeze(), how).unwrap();
                model.borrow_mut().log.batches.push(batch.freeze());
            }
            if sim.one_in(2) {
                durable(&partition, partition.appended_offset()).await.unwrap();
                let model = &mut *model.borrow_mut();
                model.durable = model.log.batches.len();
            }
            continue;
        }
        let is_removal = step == 3 && sim.one_in(3);
        let (next, cut) = match step {
            0 if sim.one_in(4) => {
                let start = Offset(sim.pick(..end.0 as usize + 9) as i64);
                (Log { start, batches: Vec::new() }, Some(Cut::RestartAt(start)))
            }
            0..3 => {
                batches.truncate(batches.len().saturating_sub(sim.choose(&[0, 1, 2, 7, 30])));
                let kept = Log { start, batches };
                (kept.clone(), Some(Cut::From(kept.end())))
            }
            _ if is_removal => (Log::default(), None),
            _ => (Log { start, batches }, None),
        };
        model.borrow_mut().next = Some(next.clone());
        if let Some(cut) = cut {
            store.cut(&partition, cut).await.unwrap();
        } else {
            store.let_go(&partition).await.unwrap();
            store.clear_journal().await.unwrap();
            if is_removal {
                store.remove(partition.id).await.unwrap();
            }
            store = &stores[sim.pick(..2)];
            partition = open(store).await;
        }
        let epoch = LeaderEpoch(model.borrow().epoch.0 + 1);
        model.replace(Model { durable: next.batches.len(), log: next.clone(), next: None, epoch });
        assert!(read(store, &partition).await == next, "the log after {cut:?} is not what it should be");
    }
}

#[test]
fn a_crash_brings_back_nothing_that_was_cut_and_loses_nothing_that_came_after() {
    for seed in 0..150 {
        println!("seed {seed}");
        let (sim, model) = (Sim::new(seed), RefCell::default());
        let options = Options { index_interval_bytes: sim.choose(&[128, 512]), ..tiny_options() };
        for _ in 0..6 {
            sim.halt_after(sim.pick(1..900));
            sim.run(exercise(&sim, &options, &model));
            if sim.one_in(3) { sim.kill() } else { sim.cut_power() }
        }
    }
}

#[test]
fn a_cut_makes_a_producer_send_again_from_its_first_lost_batch() {
    let mut rig = Rig::new(tiny_options());
    let numbered = |sequence| {
        let mut batch = batch(1, 200);
        record::stamp_producer(&mut batch, ProducerId(7), 0, sequence);
        batch
    };
    (0..7).for_each(|sequence| _ = rig.append(0, numbered(sequence)).unwrap());
    rig.run(rig.store.cut(&rig.partition(0).unwrap(), Cut::From(Offset(2)))).unwrap();
    rig.restart().unwrap();
    assert_eq!(rig.append(0, numbered(3)), Err(Refusal::OutOfSequence { expected: 2, got: 3 }));
    assert_eq!(rig.append(0, numbered(2)).unwrap().base, Offset(2));
}

#[test]
fn consumers_stop_at_the_committed_offset_in_the_cache_and_on_the_disk_and_after_a_restart() {
    let mut rig = Rig::new(tiny_options());
    let partition = rig.partition(0).unwrap();
    partition.set_replicated(Replicated { in_sync: Offset(2), everywhere: Offset(0) });
    for offset in 0..5 {
        let mut batch = batch(offset, 200);
        record::stamp(&mut batch, Offset(offset), LeaderEpoch(1));
        let how = Append {
            epoch: LeaderEpoch(1),
            now_ms: 1,
            segment_bytes: 1 << 20,
            segment_ms: 9,
            segment_jitter_ms: 0,
        };
        rig.store.append_copy(&partition, batch.freeze(), how).unwrap();
    }
    rig.run(durable(&partition, Offset(5))).unwrap();
    for _ in ["cache", "disk"] {
        let partition = rig.run(open(&rig.store));
        let batches = rig.run(rig.store.read(&partition, Offset(0), 1 << 20)).unwrap();
        assert_eq!(header(batches.last().unwrap()).next_offset(), Offset(2));
        assert_eq!(rig.run(rig.store.find_time(&partition, 2)).unwrap(), None);
        assert_eq!(rig.run(rig.store.find_max_time(&partition)).unwrap(), Some((Offset(1), 1)));
        assert_eq!(rig.run(read(&rig.store, &partition)).end(), Offset(5));
        rig.stop();
        rig.restart().unwrap();
    }
}
