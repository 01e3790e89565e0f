//! Storage stays within its disk, memory and open files, and stops when the disk fails.

use std::time::Duration;

use super::rig::{Rig, batch};
use super::{KIB, durable, partition_id, tiny_options};
use crate::env::sim::{Faults, Operation, Sim};
use crate::env::{BLOCK_BYTES, Clock};
use crate::log::cache::cost_bytes;
use crate::log::{Error, Options, Refusal, files};
use crate::types::Offset;

const SECOND: Duration = Duration::from_secs(1);

fn leave_free(rig: &Rig, free_bytes: usize) {
    rig.sim.set_faults(|faults| faults.capacity_bytes = rig.sim.used_bytes() + free_bytes);
}

fn free_the_disk(rig: &Rig) {
    rig.sim.set_faults(|faults| *faults = Faults::default());
}

#[test]
fn a_disk_that_fills_up_refuses_appends_serves_reads_and_recovers_when_a_partition_is_deleted() {
    let rig = Rig::new(tiny_options());
    for _ in 0..20 {
        rig.append(1, batch(0, 5000)).unwrap();
    }
    leave_free(&rig, 300 * KIB);
    rig.pass(SECOND);
    let accepted = (0..1000).take_while(|_| rig.append(0, batch(0, 1000)).is_ok()).count();
    assert!((100..300).contains(&accepted), "{accepted} batches were accepted");
    assert_eq!(rig.offer(0, batch(0, 1000)), Err(Refusal::DiskFull));
    assert_eq!(rig.read_all(0).unwrap().len(), accepted);
    assert!(rig.sim.take_events().iter().all(|event| event.operation != Operation::NoSpace));

    rig.store.delete(partition_id(1));
    rig.pass(SECOND);
    assert_eq!(rig.append(0, batch(0, 8000)).unwrap().base, Offset(accepted as i64));
}

#[test]
fn a_disk_that_is_filled_from_outside_holds_back_a_write_serves_reads_and_recovers() {
    let mut rig = Rig::new(tiny_options());
    for _ in 0..50 {
        rig.append(0, batch(0, 1000)).unwrap();
    }
    // Parking gives back preallocated space, so it has to be over before the disk is filled.
    rig.restart().unwrap();
    let (late, partition) = (rig.offer(1, batch(0, 5000)).unwrap(), rig.partition(1).unwrap());
    leave_free(&rig, 0);
    rig.pass(5 * SECOND);
    assert_eq!(partition.durable_offset(), Offset(0));
    assert_eq!(rig.offer(0, batch(0, 200)), Err(Refusal::DiskFull));
    assert_eq!(rig.read_all(0).unwrap().len(), 50);

    free_the_disk(&rig);
    rig.run(durable(&partition, late.next)).unwrap();
    rig.pass(SECOND);
    rig.append(0, batch(0, 200)).unwrap();
    rig.restart().unwrap();
    assert_eq!([0, 1].map(|number| rig.read_all(number).unwrap().len()), [51, 1]);
}

#[test]
fn a_reservation_that_partly_failed_leaves_no_zeros_in_a_closed_segment() {
    let mut rig = Rig::new(tiny_options());
    rig.segment_bytes = 2 * BLOCK_BYTES as u64;
    rig.offer(0, batch(0, 2 * BLOCK_BYTES)).unwrap();
    leave_free(&rig, 3 * BLOCK_BYTES);
    rig.pass(SECOND);
    // The refusal shows the store that space is short, so its next reservation ends with the batch.
    assert_eq!(rig.offer(0, batch(0, 200)), Err(Refusal::DiskFull));
    free_the_disk(&rig);
    rig.pass(SECOND);
    rig.append(0, batch(0, 3000)).unwrap();
    rig.restart().unwrap();
    assert_eq!(rig.read_all(0).unwrap().len(), 2);
    assert_eq!(rig.sim.content(&Rig::segment_file(0, files::SEGMENT)).len(), 2 * BLOCK_BYTES);
}

#[test]
fn nothing_is_acknowledged_after_a_failed_sync_even_if_the_disk_works_again() {
    let rig = Rig::new(tiny_options());
    let partition = rig.partition(0).unwrap();
    rig.append(0, batch(0, 5000)).unwrap();
    // For the journal's next file to be ready.
    rig.pass(SECOND);
    rig.sim.set_faults(|faults| faults.sync_error_one_in = 1);
    rig.offer(0, batch(0, 5000)).unwrap();
    assert!(matches!(rig.run(rig.store.failed()), Error::Io(text) if text.contains(".log")));
    free_the_disk(&rig);
    for size_bytes in [200, 5000] {
        rig.offer(0, batch(0, size_bytes)).unwrap();
    }
    rig.pass(60 * SECOND);
    assert!(rig.run(rig.store.stop()).is_err());
    assert_eq!(partition.durable_offset(), Offset(1));
}

#[test]
fn the_cache_and_open_files_stay_within_their_limits() {
    const PARTITIONS: usize = 100;
    /// Each writer, and each partition of a checkpoint, may hold a file that has left the table.
    const IN_USE: usize = 31;
    let options = Options { checkpoint_interval: SECOND, ..tiny_options() };
    let rig = Rig::new(options.clone());
    let partitions: Vec<_> = (0..PARTITIONS).map(|number| rig.partition(number).unwrap()).collect();
    let journal = || rig.sim.files_under(&files::journals_dir(Sim::root()));
    let journal_files = || journal().iter().filter(|path| path.extension().is_some()).count();
    for round in 0..10 * PARTITIONS {
        rig.offer(round % PARTITIONS, batch(0, rig.sim.choose(&[200, 1000, 5000]))).unwrap();
        let cached_bytes = partitions.iter().map(|partition| {
            partition.inner.borrow().tail.iter().map(|batch| cost_bytes(batch.bytes.len())).sum::<usize>()
        });
        assert!(cached_bytes.sum::<usize>() <= options.cache_bytes + cost_bytes(5000));
        assert!(rig.sim.open_files() <= journal_files() + options.max_open_files + IN_USE);
    }
    rig.pass(20 * SECOND);
    assert_eq!(rig.sim.open_files(), journal_files(), "quiet partitions keep files open");
    assert!(journal_files() <= 3 * options.checkpoint_bytes / options.journal_file_bytes + 2);
    for number in 0..PARTITIONS {
        assert_eq!(rig.read_all(number).unwrap().len(), 10);
        assert!(rig.sim.open_files() <= journal_files() + options.max_open_files + 1);
    }
}

#[test]
fn the_last_blocks_of_only_so_many_partitions_stay_in_memory() {
    let kept = tiny_options().max_last_blocks;
    for (partitions, reads_per_round) in [(kept, 0), (kept + 1, kept + 1)] {
        let mut rig = Rig::new(tiny_options());
        rig.sim.take_events();
        for _ in 0..4 {
            for number in 0..partitions {
                rig.append(number, batch(0, 200)).unwrap();
                rig.run(rig.store.checkpoint()).unwrap();
                // Or it would be parked.
                (0..partitions)
                    .for_each(|it| rig.partition(it).unwrap().inner.borrow_mut().quiet_checkpoints = 0);
            }
        }
        let events = rig.sim.take_events();
        let reads = events.iter().filter(|event| matches!(event.operation, Operation::Read { .. }));
        assert_eq!(reads.count(), 3 * reads_per_round);
        rig.stop();
        rig.restart().unwrap();
        (0..partitions).for_each(|number| assert_eq!(rig.read_all(number).unwrap().len(), 4));
    }
}

#[test]
fn a_last_block_that_cannot_be_read_is_not_written_over() {
    let mut rig = Rig::new(tiny_options());
    rig.append(0, batch(0, 200)).unwrap();
    rig.stop();
    rig.restart().unwrap();
    rig.append(0, batch(0, 200)).unwrap();
    rig.sim
        .set_faults(|faults| faults.is_unreadable = |path, _| path == Rig::segment_file(0, files::SEGMENT));
    assert!(matches!(rig.run(rig.store.checkpoint()), Err(Error::Io(text)) if text.contains(".log")));
    free_the_disk(&rig);
    rig.restart().unwrap();
    assert_eq!(rig.read_all(0).unwrap().len(), 2);
}

#[test]
fn a_quiet_store_leaves_the_disk_alone() {
    let rig = Rig::new(Options { checkpoint_interval: SECOND, ..tiny_options() });
    rig.append(0, batch(0, 200)).unwrap();
    rig.pass(20 * SECOND);
    rig.sim.take_events();
    rig.pass(600 * SECOND);
    assert_eq!(rig.sim.take_events(), []);
}

#[test]
fn an_untouched_partition_has_no_file() {
    let mut rig = Rig::new(tiny_options());
    for _ in 0..2 {
        assert!(rig.read(0, Offset(0)).unwrap().is_empty());
        let found = rig.run(rig.store.find_time(&rig.partition(0).unwrap(), rig.sim.wall_ms()));
        assert_eq!(found.unwrap(), None);
        rig.append(1, batch(0, 200)).unwrap();
        rig.stop();
        rig.restart().unwrap();
    }
    let found = rig.run(crate::log::survey(&rig.sim, Sim::root())).unwrap();
    assert_eq!(found.partitions, [partition_id(1)]);
}
