//! Which way a batch takes to the disk, and when the work that nobody waits for is done.

use std::cell::Cell;
use std::time::Duration;

use super::rig::{Rig, batch};
use super::{KIB, tiny_options};
use crate::env::Clock;
use crate::log::{Options, Policy};

const SECOND: Duration = Duration::from_secs(1);

/// No checkpoint is due by size, and no batch skips the journal.
fn roomy_options() -> Options {
    Options {
        cache_bytes: 16 << 20,
        checkpoint_bytes: 4 << 20,
        bypass_bytes: 1 << 20,
        flush_bytes: 64 * KIB,
        journal_file_bytes: 256 * KIB,
        ..tiny_options()
    }
}

#[test]
fn a_sixteenth_of_a_full_write_trickles_out_and_less_waits() {
    let rig = Rig::new(roomy_options());
    rig.append(0, batch(0, 5000)).unwrap();
    rig.append(1, batch(0, 3000)).unwrap();
    rig.pass(SECOND);
    let unwritten = |number| rig.partition(number).unwrap().inner.borrow().unwritten;
    assert_eq!((unwritten(0), unwritten(1)), (0, 1));
}

#[test]
fn cheap_checkpoints_come_early_so_the_journal_stays_small_and_loses_nothing() {
    let mut rig = Rig::new(roomy_options());
    for _ in 0..400 {
        rig.append(0, batch(0, 5000)).unwrap();
        rig.pass(SECOND / 20);
    }
    assert!(rig.store.journal.written_bytes() < roomy_options().checkpoint_bytes as u64);
    let journal = rig.sim.files_under(&rig.store.journal.dir);
    assert!(journal.iter().filter(|path| path.extension().is_some()).count() <= 5, "{journal:?}");
    rig.restart().unwrap();
    assert_eq!(rig.read_all(0).unwrap().len(), 400);
}

#[test]
fn a_checkpoint_that_something_waits_for_takes_no_pauses() {
    let time = |is_awaited: bool| {
        let rig = Rig::new(roomy_options());
        (0..200).for_each(|number| _ = rig.append(number, batch(0, 200)).unwrap());
        let began = rig.sim.now();
        if is_awaited { rig.run(rig.store.clear_journal()) } else { rig.run(rig.store.checkpoint()) }
            .unwrap();
        rig.sim.now() - began
    };
    assert!(time(true) * 4 < time(false));
}

#[test]
fn a_large_batch_skips_the_journal_only_while_the_disk_is_busy_with_others() {
    let mut rig = Rig::new(Options { bypass_bytes: 8 * KIB, ..roomy_options() });
    (0..8).for_each(|number| _ = rig.append(number, batch(0, 4000)).unwrap());
    assert_eq!(rig.store.journal.added_entries(), 8);
    (0..8).for_each(|number| _ = rig.offer(number, batch(0, 4000)).unwrap());
    assert_eq!(rig.store.journal.added_entries(), 8 + 3);
    rig.pass(SECOND);
    rig.restart().unwrap();
    assert!((0..8).all(|number| rig.read_all(number).unwrap().len() == 2));
}

#[test]
fn retention_takes_partitions_one_by_one_until_producers_outrun_it() {
    let most_at_once = |appended_bytes: u64| {
        let rig = Rig::new(Options {
            discard_step_bytes: 16 * KIB as u64,
            max_open_files: 1024,
            ..roomy_options()
        });
        (0..100).for_each(|number| _ = rig.append(number, batch(0, 5000)).unwrap());
        rig.pass(SECOND);
        let policy = Policy { retention_ms: Some(1), retention_bytes: None, compaction: None };
        let (under_way, most) = (Cell::new(0), Cell::new(0));
        rig.run(rig.store.retention_round(async |partition| {
            under_way.update(|count| count + 1);
            most.set(most.get().max(under_way.get()));
            rig.store.retain(&partition, &policy).await.unwrap();
            rig.store.appended_bytes.update(|bytes| bytes + appended_bytes);
            under_way.update(|count| count - 1);
        }));
        assert!((0..100).all(|number| rig.partition(number).unwrap().size_bytes() == 0));
        most.get()
    };
    assert_eq!((most_at_once(2000), most_at_once(20_000)), (1, 32));
}
