//! Transactions in the log, one situation at a time.

use std::rc::Rc;

use futures_util::future::join;

use super::chores::{COMPACT, seconds};
use super::ledger::consume;
use super::rig::Rig;
use super::{durable, partition_id, tiny_options};
use crate::env::{BLOCK_BYTES, Clock};
use crate::log::partition::header;
use crate::log::transactions::MAX_ENDED;
use crate::log::{Aborted, Append, Cut, Options, Partition, Refusal, Replicated, Watcher};
use crate::record::{self, Marker};
use crate::types::{LeaderEpoch, Offset, ProducerId};

const ONE: ProducerId = ProducerId(1);
const COMMIT: Marker = Marker { producer: ONE, epoch: 0, commit: true, coordinator_epoch: 5 };

impl Rig {
    /// Appends a batch for each word: `1k` is key k in producer 1's transaction, `1+` commits that and `1-`
    /// aborts it. Unlike the rig's other methods, it leaves the watermark to the test.
    pub(super) fn play(&self, log: &Rc<Partition>, words: &str) {
        for word in words.split_whitespace() {
            let (producer, rest) = (ProducerId(word[..1].parse().unwrap()), &word[1..]);
            let mut batch = Marker { producer, commit: rest == "+", ..COMMIT }.batch(self.sim.wall_ms());
            if rest != "+" && rest != "-" {
                let sequence = log.producer(producer).map_or(0, |known| known.last_sequence + 1);
                batch = self.keyed(rest, Some("value"), None);
                record::stamp_transactional(&mut batch, producer, 0, sequence);
            }
            let (epoch, now_ms, segment_bytes) = (LeaderEpoch(3), self.sim.wall_ms(), self.segment_bytes);
            self.run(self.store.room());
            let how = Append { epoch, now_ms, segment_bytes, segment_ms: i64::MAX, segment_jitter_ms: 0 };
            self.store.append(log, batch, how).unwrap();
        }
        self.run(durable(log, log.appended_offset())).unwrap();
    }

    fn send(&self, epoch: i16, sequence: i32) -> Result<i64, Refusal> {
        let mut batch = self.keyed("k", Some("value"), None);
        record::stamp_transactional(&mut batch, ONE, epoch, sequence);
        self.append(0, batch).map(|appended| appended.base.0)
    }

    fn mark(&self, marker: Marker) -> Result<i64, Refusal> {
        self.append(0, marker.batch(self.sim.wall_ms())).map(|appended| appended.base.0)
    }

    /// What a `read_committed` consumer is given.
    pub(super) fn visible(&self, log: &Rc<Partition>) -> Vec<usize> {
        let (mut offsets, mut from) = (Vec::new(), log.start_offset());
        while from < log.stable_offset() {
            let (batches, aborted) = self.run(self.store.read_stable(log, from, 1 << 20)).unwrap();
            offsets.extend(consume(&batches, &aborted).into_iter().filter(|it| it.2).map(|it| it.0));
            from = header(batches.last().unwrap()).next_offset();
        }
        offsets
    }

    fn aborted_at(&self, offset: i64) -> Vec<Aborted> {
        self.run(self.store.read_stable(&self.partition(0).unwrap(), Offset(offset), 1)).unwrap().1
    }
}

fn commit(log: &Partition, offset: i64) {
    log.set_replicated(Replicated { in_sync: Offset(offset), everywhere: Offset(offset) });
}

#[test]
fn the_stable_offset_passes_a_transaction_when_its_marker_is_committed_and_wakes_consumers() {
    let rig = Rig::new(tiny_options());
    rig.put(0, "a");
    let (log, watcher) = (rig.partition(0).unwrap(), Rc::new(Watcher::default()));
    commit(&log, 3);
    rig.play(&log, "1a 2b 1+ 2+");
    assert_eq!((rig.visible(&log), log.stable_bytes(Offset(1))), (vec![0], 0));
    assert!(!log.has_open_transaction());
    for (committed, stable, visible) in [(4, 2, vec![0, 1]), (5, 5, vec![0, 1, 2])] {
        log.watch(&watcher, 0);
        commit(&log, committed);
        assert_eq!((log.stable_offset(), rig.visible(&log)), (Offset(stable), visible));
        assert_eq!(watcher.changed.take(), [0]);
    }
}

#[test]
fn a_marker_fences_older_producers_and_coordinators() {
    let rig = Rig::new(tiny_options());
    assert_eq!(rig.send(0, 0), Ok(0));
    let plain = rig.keyed("k", None, Some((ONE, 0, 1)));
    assert_eq!(rig.append(0, plain), Err(Refusal::InTransaction { first: Offset(0) }));
    assert_eq!((rig.send(0, 0), rig.mark(COMMIT)), (Ok(0), Ok(1)));
    assert_eq!(rig.send(0, 0), Err(Refusal::OutOfSequence { expected: 1, got: 0 }));
    assert_eq!((rig.send(0, 1), rig.send(0, 1)), (Ok(2), Ok(2)));
    let stale = Marker { coordinator_epoch: 4, ..COMMIT };
    assert_eq!(rig.mark(stale), Err(Refusal::StaleCoordinator { current: 5, got: 4 }));
    assert_eq!(rig.mark(Marker { epoch: 1, ..COMMIT }), Ok(3));
    for refused in [rig.mark(COMMIT), rig.send(0, 2), rig.send(0, -1)] {
        assert_eq!(refused, Err(Refusal::StaleProducerEpoch { current: 1, got: 0 }));
    }
    assert_eq!(rig.send(1, 2), Err(Refusal::OutOfSequence { expected: 0, got: 2 }));
    assert_eq!((rig.send(1, -1), rig.send(1, -1), rig.send(1, 0)), (Ok(4), Ok(5), Ok(6)));
    let known = rig.partition(0).unwrap().producer(ONE).unwrap();
    assert_eq!((known.epoch, known.last_sequence, known.coordinator_epoch), (1, 0, 5));
    assert_eq!((known.open_from, known.last_marker), (Some(Offset(4)), Some(Offset(3))));
}

#[test]
fn an_open_transaction_outlasts_expiry_and_parking_and_a_full_table_takes_some_markers() {
    let mut rig = Rig::new(Options { max_producers: 1, producer_expiry_ms: 1000, ..tiny_options() });
    rig.send(0, 0).unwrap();
    assert_eq!(rig.mark(Marker { producer: ProducerId(2), ..COMMIT }), Ok(1));
    assert_eq!(rig.mark(Marker { producer: ProducerId(3), ..COMMIT }), Err(Refusal::TooManyProducers(1)));
    rig.stop();
    rig.pass(seconds(60));
    rig.restart().unwrap();
    let log = rig.partition(0).unwrap();
    assert_eq!(
        Vec::from_iter(log.producers().iter().map(|it| (it.id, it.open_from))),
        [(ONE, Some(Offset(0)))]
    );
    assert_eq!(log.stable_offset(), Offset(0));
}

#[test]
fn cutting_off_a_marker_brings_back_its_transaction_epoch_and_sequence() {
    for committed in [2, 3] {
        let mut rig = Rig::new(tiny_options());
        let log = rig.partition(0).unwrap();
        commit(&log, committed);
        rig.play(&log, "1a 1b");
        let abort = Marker { epoch: 1, commit: false, ..COMMIT }.batch(0);
        let how = Append {
            epoch: LeaderEpoch(3),
            now_ms: 0,
            segment_bytes: 1 << 20,
            segment_ms: 1,
            segment_jitter_ms: 0,
        };
        rig.store.append(&log, abort, how).unwrap();
        rig.run(durable(&log, Offset(3))).unwrap();
        rig.run(rig.store.cut(&log, Cut::From(Offset(2)))).unwrap();
        rig.restart().unwrap();
        let log = rig.partition(0).unwrap();
        let known = log.producer(ONE).unwrap();
        assert_eq!((known.epoch, known.open_from, known.last_marker), (0, Some(Offset(0)), None));
        assert_eq!((log.stable_offset(), rig.send(0, 1)), (Offset(0), Ok(1)));
        rig.mark(COMMIT).unwrap();
        assert_eq!(rig.visible(&log), [0, 1]);
    }
}

#[test]
fn a_replica_that_is_elected_during_its_cut_commits_only_what_stays() {
    let rig = Rig::new(tiny_options());
    let log = rig.partition(0).unwrap();
    commit(&log, 0);
    rig.play(&log, "1a 1+");
    let elect = async {
        commit(&log, i64::MAX);
        log.committed_offset()
    };
    let (cut, meanwhile) = rig.run(join(rig.store.cut(&log, Cut::From(Offset(1))), elect));
    cut.unwrap();
    assert_eq!((meanwhile, log.committed_offset(), log.stable_offset()), (Offset(0), Offset(1), Offset(0)));
}

#[test]
fn more_uncommitted_markers_than_are_remembered_hold_the_stable_offset_and_can_be_cut() {
    let rig = Rig::new(tiny_options());
    let log = rig.partition(0).unwrap();
    commit(&log, 1);
    rig.play(&log, &"1a 1+ ".repeat(MAX_ENDED + 10));
    assert_eq!(log.stable_offset(), Offset(0));
    rig.run(rig.store.cut(&log, Cut::From(Offset(5)))).unwrap();
    for (committed, stable) in [(1, 0), (3, 2), (5, 4)] {
        commit(&log, committed);
        assert_eq!(log.stable_offset(), Offset(stable));
    }
}

#[test]
fn aborts_are_found_across_blocks_and_segments_and_a_damaged_index_is_repaired() {
    let mut rig = Rig::new(tiny_options());
    rig.segment_bytes = 60_000;
    rig.play(&rig.partition(0).unwrap(), &format!("2a {} 2-", "1a 1- ".repeat(1000)));
    rig.stop();
    let second = rig.store.partition(partition_id(0)).inner.borrow().state.segments[1].base.0;
    let path = Rig::segment_file(second, "aborts");
    let sound = rig.sim.content(&path);
    assert!(sound.len() > 2 * BLOCK_BYTES);
    for position in [0, 12, BLOCK_BYTES + 40, sound.len() - 1] {
        rig.flip(&path, position, 0x10);
        rig.restart().unwrap();
        let long = Aborted { producer: ProducerId(2), first: Offset(0) };
        assert_eq!(rig.aborted_at(0), [long]);
        for offset in (1..2000).step_by(126) {
            assert_eq!(rig.aborted_at(offset), [Aborted { producer: ONE, first: Offset(offset) }, long]);
        }
        assert!(rig.sim.content(&path) == sound, "byte {position} stays damaged");
    }
}

#[test]
fn an_abort_is_listed_when_its_first_records_are_deleted() {
    let rig = Rig::new(tiny_options());
    let log = rig.partition(0).unwrap();
    rig.play(&log, "1a 1b");
    rig.run(rig.store.delete_records(&log, Offset(1))).unwrap();
    assert_eq!(log.stable_offset(), Offset(1));
    rig.play(&log, "1- 1c 1+");
    assert_eq!(rig.aborted_at(1), [Aborted { producer: ONE, first: Offset(0) }]);
    assert_eq!(rig.visible(&log), [3]);
}

#[test]
fn compaction_waits_for_an_open_transaction_and_then_an_aborted_record_supersedes_nothing() {
    let rig = Rig::new(tiny_options());
    let log = rig.partition(0).unwrap();
    rig.play(&log, "1a 1a 1+ 2a");
    rig.compact(0, &COMPACT).unwrap();
    assert_eq!(rig.offsets(0), [0, 1, 2, 3]);
    let reason = rig.reason(&COMPACT);
    assert!(reason.contains("the transaction that producer 2 has had open since offset 3"), "{reason}");
    rig.play(&log, "2-");
    rig.compact(0, &COMPACT).unwrap();
    assert_eq!((rig.offsets(0), rig.visible(&log)), (vec![1, 2, 4], vec![1]));
    assert!(!rig.reason(&COMPACT).contains("transaction"));
}

#[test]
fn a_marker_goes_a_while_after_its_last_record_and_once_every_replica_has_it() {
    let mut rig = Rig::new(tiny_options());
    rig.play(&rig.partition(0).unwrap(), "1a 1+ 1b 1- 1c 1+");
    let compact_after = |rig: &Rig, wait| {
        rig.pass(seconds(wait));
        rig.compact(0, &COMPACT).unwrap();
        rig.offsets(0)
    };
    assert_eq!(compact_after(&rig, 0), [0, 1, 3, 4, 5]);
    assert_eq!(compact_after(&rig, 60), [0, 1, 4, 5]);
    rig.put(0, "a c");
    assert_eq!(compact_after(&rig, 0), [1, 5, 6, 7]);
    rig.restart().unwrap();
    assert_eq!(compact_after(&rig, 0), [1, 5, 6, 7]);
    rig.pass(seconds(60));
    let log = rig.partition(0).unwrap();
    commit(&log, 1);
    rig.run(rig.store.compact(&log, &COMPACT)).unwrap();
    assert_eq!(rig.offsets(0), [1, 5, 6, 7]);
    assert_eq!(compact_after(&rig, 0), [5, 6, 7], "the producer's last marker stays");
}
