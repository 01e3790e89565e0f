//! Damage is found, and restored from another store or left as it is. A crash at any point loses nothing more.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::FutureExt;

use super::chores::{COMPACT, seconds};
use super::rig::{Rig, batch};
use super::tiny_options;
use crate::env::{Access, Clock, Disk};
use crate::log::partition::header;
use crate::log::{Append, Cut, Error, Lenders, Options, Partition, Replicated, files, order_name};
use crate::record::{self, HEADER_BYTES, testing};
use crate::types::{BrokerId, LeaderEpoch, Offset};

const BATCH_BYTES: usize = 300;

/// Segments at 0 and 10 and an open one at 20, with a batch for each offset up to 24 and nothing cached.
fn replica(seed: u64) -> Rig {
    let mut rig = Rig::seeded(seed, tiny_options());
    rig.segment_bytes = 10 * BATCH_BYTES as u64;
    (0..25).for_each(|offset| _ = rig.append(0, batch(offset, BATCH_BYTES)).unwrap());
    rig.reopen();
    rig
}

fn segment_of(offset: usize) -> PathBuf {
    Rig::segment_file((offset - offset % 10) as i64, files::SEGMENT)
}

impl Rig {
    fn reopen(&mut self) {
        self.stop();
        self.restart().unwrap();
    }

    fn spoil(&self, offset: usize, byte: usize) {
        self.flip(&segment_of(offset), offset % 10 * BATCH_BYTES + byte, 0x01);
    }

    /// Flips the last byte of a batch, wherever it is.
    fn spoil_batch(&mut self, offset: i64) {
        let victim = self.read(0, Offset(offset)).unwrap().remove(0);
        self.reopen();
        for path in self.sim.files_under(segment_of(0).parent().unwrap()) {
            if let Some(at) = self.sim.content(&path).windows(victim.len()).position(|it| it == victim) {
                self.flip(&path, at + victim.len() - 1, 0x01);
            }
        }
    }

    /// Scrubs, and tries each suspect once. A lender that is `None` gives no answer. False if the disk is halted.
    fn mend(&self, others: &[Option<&Rig>]) -> bool {
        let ask = |broker: BrokerId, from: Offset| {
            let lend = |rig: &Rig| rig.run(rig.store.lend(&rig.partition(0).unwrap(), from)).ok();
            std::future::ready(others[broker.0 as usize].and_then(lend)).boxed_local()
        };
        let brokers = Vec::from_iter((0..others.len() as i32).map(BrokerId));
        let partition = self.store.partition(super::partition_id(0));
        let work = async {
            self.store.scrub(&partition, 1e9).await;
            let suspects = Vec::from_iter(self.store.ward.cases.borrow().keys().copied());
            for suspect in suspects {
                self.store.repair(suspect, "it", &Lenders { brokers: &brokers, ask: &ask }).await;
            }
        };
        self.sim.run(work).is_some()
    }

    /// What the log says of the damage that stays, after a `mend`.
    fn complaint(&self, others: &[Option<&Rig>]) -> String {
        self.partition(0).unwrap();
        self.mend(others);
        self.store.ward.cases.borrow().values().map(|case| case.said.clone()).collect()
    }

    fn order(&self, offsets: Range<i64>) {
        let path = segment_of(0).with_file_name(order_name(&(Offset(offsets.start)..Offset(offsets.end))));
        self.run(self.sim.open(&path, Access::Direct)).unwrap();
    }

    /// The partition, in which nothing more is committed until `partition` is next called.
    fn stalled(&self) -> Rc<Partition> {
        let partition = self.partition(0).unwrap();
        partition.set_replicated(Replicated::default());
        partition
    }

    /// From the start offset, with `None` for what a consumer is refused.
    fn each_offset(&self) -> Vec<Option<Bytes>> {
        let partition = self.partition(0).unwrap();
        let offsets = partition.start_offset().0..partition.appended_offset().0;
        offsets.map(|offset| self.read(0, Offset(offset)).ok().map(|mut read| read.remove(0))).collect()
    }
}

#[test]
fn a_flip_in_any_field_is_found_by_the_scrub_named_exactly_and_restored() {
    let good = replica(0);
    let sound = good.each_offset();
    for victim in [0, 14, 19, 24] {
        for byte in [0, 7, 8, 10, 11, 15, 16, 17, 22, 23, 26, HEADER_BYTES, BATCH_BYTES - 1] {
            let rig = replica(1);
            rig.spoil(victim, byte);
            let said = rig.complaint(&[]);
            assert!(
                said.contains(&format!("good copy of offsets {victim}-{victim}.")),
                "byte {byte}: {said}"
            );
            let mut served = sound.clone();
            served[victim] = None;
            assert!(
                rig.each_offset() == served,
                "byte {byte} of {victim} keeps other batches from consumers"
            );
            assert_eq!(rig.complaint(&[None, Some(&good)]), "");
            assert!(rig.each_offset() == sound, "byte {byte} of {victim}");
        }
    }
}

#[test]
fn a_crash_at_any_point_of_a_repair_leaves_the_old_segment_or_the_restored_one() {
    let good = replica(0);
    let sound = good.each_offset();
    let mut crashes = 0;
    for seed in 0..130 {
        let mut rig = replica(seed);
        let victims = [rig.sim.pick(..20), rig.sim.pick(20..25)];
        victims.iter().for_each(|&victim| rig.spoil(victim, rig.sim.pick(HEADER_BYTES..BATCH_BYTES)));
        let mut expected = sound.clone();
        for round in 0..2 {
            // The open segment has a batch that is only in the journal.
            let base = rig.append(0, batch(99, BATCH_BYTES)).unwrap().base;
            expected.push(Some(rig.read(0, base).unwrap().remove(0)));
            rig.sim.halt_after(1 + (seed as usize + round * rig.sim.pick(..99)) % 130);
            crashes += usize::from(!rig.mend(&[Some(&good)]));
            rig.sim.kill();
            if rig.sim.one_in(2) {
                rig.store = rig.run(super::boot(&rig.sim, &tiny_options(), 1, &|_| true)).unwrap().remove(0);
            } else {
                rig.restart().unwrap();
            }
            let found = rig.each_offset();
            assert_eq!(found.len(), expected.len(), "seed {seed}");
            for (offset, (found, expected)) in found.iter().zip(&expected).enumerate() {
                assert!(
                    found == expected || found.is_none() && victims.contains(&offset),
                    "seed {seed}: {offset}"
                );
            }
        }
        assert_eq!(rig.complaint(&[Some(&good)]), "", "seed {seed}");
        rig.restart().unwrap();
        assert!(rig.each_offset() == expected, "seed {seed}");
    }
    assert!((65..260).contains(&crashes), "{crashes} crashes do not cover a repair from end to end");
}

#[test]
fn a_missing_or_short_segment_and_replicas_that_are_all_damaged_are_restored() {
    let rigs = [replica(1), replica(2), replica(3)];
    let sound = replica(0).each_offset();
    rigs[0].run(rigs[0].sim.remove_file(&segment_of(10))).unwrap();
    rigs[1].sim.set_content(&segment_of(10), &rigs[1].sim.content(&segment_of(10))[..5 * BATCH_BYTES + 9]);
    [11, 12, 14].into_iter().for_each(|offset| rigs[2].spoil(offset, 9));
    let said = rigs.each_ref().map(|rig| rig.complaint(&[]));
    for (said, offsets) in said.iter().zip(["10-19.", "15-19.", "11-12, 14-14."]) {
        assert!(said.contains(offsets), "{said}");
    }
    for (index, rig) in rigs.iter().enumerate() {
        assert_eq!(rig.complaint(&[Some(&rigs[(index + 2) % 3]), Some(&rigs[(index + 1) % 3])]), "");
        assert!(rig.each_offset() == sound);
    }
}

#[test]
fn a_block_that_cannot_be_read_costs_only_the_batches_in_it() {
    let [mut rig, good] = [(); 2].map(|()| {
        Rig::new(Options { transfer_bytes: 8 * 8192, journal_file_bytes: 1 << 17, ..tiny_options() })
    });
    for rig in [&rig, &good] {
        (0..20).for_each(|offset| _ = rig.append(0, batch(offset, 1000)).unwrap());
    }
    rig.reopen();
    rig.partition(0).unwrap();
    rig.sim.set_faults(|faults| faults.is_unreadable = |path, block| path == segment_of(0) && block == 8192);
    assert!(rig.complaint(&[]).contains("no replica has a good copy of offsets 8-12."));
    assert_eq!(rig.complaint(&[Some(&good)]), "");
    assert!(rig.each_offset() == good.each_offset());
}

#[test]
fn only_what_no_replica_has_is_discarded_and_only_on_an_order() {
    let (mut rig, other) = (replica(1), replica(2));
    [3, 4, 5, 8].into_iter().for_each(|offset| rig.spoil(offset, 99));
    other.spoil(4, 99);
    other.complaint(&[]);
    let damaged = rig.sim.content(&segment_of(0));
    assert!(rig.complaint(&[Some(&other)]).contains("no replica has a good copy of offsets 4-4."));
    rig.order(5..9);
    assert!(rig.complaint(&[Some(&other)]).contains("no replica has a good copy of offsets 4-4."));
    rig.order(0..10);
    assert!(rig.complaint(&[Some(&other), None]).contains("4-4 wait for a copy from broker 1"));
    assert!(rig.sim.content(&segment_of(0)) == damaged);

    assert_eq!(rig.complaint(&[Some(&other)]), "");
    assert_eq!(rig.store.report().discarded_offsets, 1);
    rig.restart().unwrap();
    assert_eq!(rig.offsets(0), Vec::from_iter((0..25).filter(|&offset| offset != 4)));
}

#[test]
fn a_batch_of_another_leader_epoch_is_no_copy() {
    let (rig, other) = (replica(1), Rig::new(tiny_options()));
    let how = Append { epoch: LeaderEpoch(2), ..other.how() };
    other.store.append(&other.partition(0).unwrap(), batch(0, BATCH_BYTES), how).unwrap();
    rig.spoil(0, 99);
    assert!(rig.complaint(&[Some(&other)]).contains("no replica has a good copy of offsets 0-0."));
}

#[test]
fn a_diverged_filler_does_not_replace_the_records_of_a_later_epoch() {
    let [mut rig, other] = [(); 2].map(|()| Rig::new(tiny_options()));
    other.put(0, "a a a b");
    other.compact(0, &COMPACT).unwrap();
    assert_eq!(other.offsets(0), [2, 3]);
    for epoch in [3, 4] {
        let how = Append { epoch: LeaderEpoch(epoch), ..rig.how() };
        rig.store.append(&rig.partition(0).unwrap(), batch(0, BATCH_BYTES), how).unwrap();
    }
    rig.reopen();
    [0, 1].into_iter().for_each(|offset| rig.spoil(offset, 99));
    assert!(rig.complaint(&[Some(&other)]).contains("no replica has a good copy of offsets 0-1."));
}

#[test]
fn batches_in_the_value_of_a_damaged_one_are_not_taken_for_the_logs() {
    let mut value = Vec::new();
    for offset in [4, 5] {
        let mut enclosed = batch(77, 200);
        record::stamp(&mut enclosed, Offset(offset), LeaderEpoch(3));
        value.extend_from_slice(&enclosed);
    }
    let [mut rig, good] = [(); 2].map(|()| Rig::new(tiny_options()));
    for rig in [&rig, &good] {
        for offset in 0..10 {
            let next =
                if offset == 2 { testing::batch(&[(2, &value)], None) } else { batch(offset, BATCH_BYTES) };
            rig.append(0, next).unwrap();
        }
    }
    rig.reopen();
    rig.spoil(2, 9);
    let said = rig.complaint(&[]);
    assert!(said.contains("no replica has a good copy of offsets 2-2."), "{said}");
    assert_eq!(rig.complaint(&[Some(&good)]), "");
    assert!(rig.each_offset() == good.each_offset());
}

#[test]
fn damage_before_the_start_offset_needs_no_copy() {
    let rig = replica(1);
    rig.spoil(2, 9);
    rig.run(rig.store.delete_records(&rig.partition(0).unwrap(), Offset(3))).unwrap();
    assert_eq!(rig.complaint(&[]), "");
    assert!(rig.each_offset() == replica(0).each_offset()[3..]);
}

#[test]
fn a_cut_after_a_discard_keeps_the_committed_records_of_that_segment_through_any_crash() {
    let mut crashes = 0;
    for seed in 0..80 {
        let (mut rig, target) = (replica(seed), 25 + seed as i64 % 3);
        rig.spoil(21, 99);
        let partition = rig.stalled();
        (25..29).for_each(|at| _ = rig.store.append(&partition, batch(at, BATCH_BYTES), rig.how()).unwrap());
        rig.order(21..22);
        rig.mend(&[]);
        assert_eq!((rig.store.report().discarded_offsets, partition.committed_offset()), (1, Offset(25)));

        rig.sim.halt_after(1 + seed as usize);
        let outcome = rig.sim.run(rig.store.cut(&partition, Cut::From(Offset(target))));
        let is_cut = outcome.map(Result::unwrap).is_some();
        crashes += usize::from(!is_cut);
        rig.restart().unwrap();
        let end = rig.append(0, batch(99, BATCH_BYTES)).unwrap().base.0;
        assert!(end == target || end == 29 && !is_cut, "seed {seed}: cut at {target}, it ends at {end}");
        let expected = Vec::from_iter((0..=end as usize).filter(|&offset| offset != 21));
        assert_eq!(rig.offsets(0), expected, "seed {seed}");

        // The segments alone say the same.
        rig.reopen();
        rig.flip(&segment_of(0).with_file_name(files::STATE), 30, 0x01);
        assert_eq!(rig.offsets(0), expected, "seed {seed}");
    }
    assert!((10..80).contains(&crashes), "{crashes} crashes do not cover a cut from end to end");
}

#[test]
fn a_segment_is_restored_before_it_is_committed_and_a_cut_takes_its_aborts_along() {
    let [mut rig, lender] = [(); 2].map(|()| Rig::new(tiny_options()));
    [&rig, &lender].into_iter().for_each(|rig| rig.play(&rig.partition(0).unwrap(), "1a 1- 2b 2+ 1c"));
    rig.spoil_batch(2);
    let partition = rig.stalled();
    rig.play(&partition, "1- 2d 2-");
    rig.mend(&[Some(&lender)]);
    assert_eq!((rig.store.report().repaired_segments, partition.committed_offset()), (1, Offset(5)));
    rig.run(rig.store.cut(&partition, Cut::From(Offset(5)))).unwrap();
    rig.restart().unwrap();
    let partition = rig.partition(0).unwrap();
    assert_eq!((partition.appended_offset(), partition.stable_offset()), (Offset(5), Offset(4)));
    rig.play(&partition, "1+");
    assert_eq!(rig.visible(&partition), [2, 4]);
}

#[test]
fn a_cut_in_a_damaged_segment_without_an_index_leaves_a_state_that_loads() {
    let [mut rig, good] = [(); 2].map(|()| Rig::new(tiny_options()));
    for rig in [&rig, &good] {
        (0..30).for_each(|offset| _ = rig.append(0, batch(offset, BATCH_BYTES)).unwrap());
    }
    rig.store.roll(&rig.partition(0).unwrap());
    rig.reopen();
    rig.spoil(0, 99);
    rig.run(rig.sim.remove_file(&Rig::segment_file(0, "offsets"))).unwrap();
    rig.run(rig.store.cut(&rig.partition(0).unwrap(), Cut::From(Offset(2)))).unwrap();
    rig.restart().unwrap();
    assert_eq!(rig.complaint(&[Some(&good)]), "");
    assert!(rig.each_offset() == good.each_offset()[..2]);
}

#[test]
fn a_cut_that_meets_damage_keeps_every_offset_before_it() {
    let good = replica(0);
    // Into the open segment and into a closed one. The damage ends before the cut, at it or after it.
    for (victims, target) in
        [(20..21, 23), (21..23, 23), (21..24, 22), (22..25, 23), (14..17, 15), (15..16, 15)]
    {
        for byte in [9, 26, 99] {
            let mut rig = replica(byte as u64);
            victims.clone().for_each(|victim| rig.spoil(victim, byte));
            rig.run(rig.store.cut(&rig.partition(0).unwrap(), Cut::From(Offset(target)))).unwrap();
            let mut expected = good.each_offset()[..target as usize].to_vec();
            for _ in 0..3 {
                let base = rig.append(0, batch(77, 250)).unwrap().base;
                assert_eq!(base.0 as usize, expected.len());
                expected.push(Some(rig.read(0, base).unwrap().remove(0)));
            }
            rig.restart().unwrap();
            assert_eq!(rig.complaint(&[Some(&good)]), "", "{victims:?}, byte {byte}");
            assert!(rig.each_offset() == expected, "{victims:?}, byte {byte}");
        }
    }
}

#[test]
fn a_copy_that_is_compacted_less_is_compacted_again_and_one_that_is_compacted_more_is_taken() {
    let [mut less, mut more, lender] = [(); 3].map(|()| Rig::new(tiny_options()));
    [&less, &more, &lender].into_iter().for_each(|rig| rig.put(0, "a a b a c"));
    more.compact(0, &COMPACT).unwrap();
    more.reopen();
    more.flip(&segment_of(0).with_extension("1.log"), 30, 0x01);
    assert_eq!(more.complaint(&[Some(&lender)]), "");
    assert_eq!(more.offsets(0), [0, 1, 2, 3, 4]);
    more.compact(0, &COMPACT).unwrap();
    assert_eq!(more.offsets(0), [2, 3, 4]);

    less.spoil_batch(1);
    assert_eq!(less.complaint(&[Some(&more)]), "");
    assert_eq!(less.offsets(0), [0, 2, 3, 4]);
}

#[test]
fn no_copy_brings_back_a_deleted_key() {
    let [mut kept, mut purged, lender] = [(); 3].map(|()| Rig::new(tiny_options()));
    [&kept, &purged, &lender].into_iter().for_each(|rig| rig.put(0, "a b -a c"));
    purged.compact(0, &COMPACT).unwrap();
    purged.pass(seconds(60));
    purged.compact(0, &COMPACT).unwrap();
    assert_eq!(purged.offsets(0), [1, 3]);

    // It would lose the tombstone, and keep the key.
    kept.spoil_batch(2);
    assert!(kept.complaint(&[Some(&purged)]).contains("offsets 2-2 are at another stage of compaction"));
    assert_eq!(kept.complaint(&[Some(&purged), Some(&lender)]), "");
    assert_eq!(kept.offsets(0), [0, 1, 2, 3]);

    // It would get the key, and has no tombstone.
    purged.reopen();
    purged.flip(&segment_of(0).with_extension("2.log"), 30, 0x01);
    assert!(purged.complaint(&[Some(&lender)]).contains("offsets 0-0 are at another stage of compaction"));
    lender.compact(0, &COMPACT).unwrap();
    assert_eq!(purged.complaint(&[Some(&lender)]), "");
    assert_eq!(purged.offsets(0), [1, 3]);
}

#[test]
fn a_marker_is_restored_and_never_discarded() {
    let [mut rig, lender] = [(); 2].map(|()| Rig::new(tiny_options()));
    [&rig, &lender].into_iter().for_each(|rig| rig.play(&rig.partition(0).unwrap(), "1a 1+ 1b 1- 2c 2+"));
    rig.spoil_batch(1);
    rig.order(1..2);
    assert!(rig.complaint(&[]).contains("offsets 1-1 may hold the end of a transaction"));
    assert!(matches!(rig.read(0, Offset(1)), Err(Error::Damaged(_))));
    assert_eq!(rig.complaint(&[Some(&lender)]), "");
    assert!(header(&rig.read(0, Offset(1)).unwrap()[0]).is_control());
    assert_eq!(rig.visible(&rig.partition(0).unwrap()), lender.visible(&lender.partition(0).unwrap()));
}

#[test]
fn the_scrub_keeps_to_its_rate() {
    let rig = Rig::new(tiny_options());
    (0..64).for_each(|offset| _ = rig.append(0, batch(offset, 8192)).unwrap());
    let (partition, began) = (rig.partition(0).unwrap(), rig.sim.now());
    rig.run(rig.store.scrub(&partition, 8192.0));
    assert_eq!(((rig.sim.now() - began).as_secs(), rig.store.report().scrubbed_bytes), (64, 64 * 8192));
}
