//! The simulated disk is as hostile as it claims, and no more so.

use std::collections::BTreeSet;
use std::path::Path;

use futures_util::future::join;

use super::Sim;
use super::disk::SimFile;
use crate::env::{Access, BLOCK_BYTES, Disk, File};

async fn create(sim: &Sim, access: Access) -> SimFile {
    let file = sim.open(Path::new("/f"), access).await.unwrap();
    sim.sync_dir(Sim::root()).await.unwrap();
    file
}

async fn write(file: &SimFile, byte: u8) {
    file.write_at(vec![byte; BLOCK_BYTES], 0).await.unwrap();
}

/// Over many seeds, the sets of byte values that the file holds after `work`, a kill and a power cut.
fn outcomes(access: Access, work: impl AsyncFn(&Sim, &SimFile)) -> BTreeSet<Vec<u8>> {
    let outcome = |seed| {
        let sim = Sim::new(seed);
        sim.run(async { work(&sim, &create(&sim, access).await).await });
        sim.kill();
        sim.cut_power();
        let content = sim.content(Path::new("/f"));
        assert!(content.chunks(512).all(|sector| sector.iter().all(|&byte| byte == sector[0])));
        BTreeSet::from_iter(content).into_iter().collect()
    };
    (0..300).map(outcome).collect()
}

#[test]
fn an_unsynced_write_is_kept_dropped_or_torn() {
    let expected = [vec![], vec![0], vec![0, 1], vec![1]];
    assert_eq!(outcomes(Access::Direct, async |_, file| write(file, 1).await), expected.into());
}

#[test]
fn a_synced_write_is_kept_and_one_in_flight_may_tear() {
    assert_eq!(outcomes(Access::DirectSynced, async |_, file| write(file, 1).await), [vec![1]].into());
    let interrupted = outcomes(Access::DirectSynced, async |sim, file| {
        write(file, 1).await;
        sim.halt_after(1);
        join(write(file, 2), file.size()).await.1.unwrap();
    });
    assert_eq!(interrupted, [vec![1], vec![1, 2], vec![2]].into());
}

#[test]
fn a_sync_covers_only_what_completed_before_it_began() {
    let found = outcomes(Access::Direct, async |_, file| {
        write(file, 1).await;
        join(write(file, 2), file.sync()).await.1.unwrap();
    });
    assert_eq!(found, [vec![1], vec![1, 2], vec![2]].into());
}

#[test]
fn a_kill_keeps_every_name_and_a_power_cut_any_unsynced_subset() {
    let survivors = |seed| {
        let sim = Sim::new(seed);
        for name in ["/a", "/b"] {
            sim.run(sim.open(Path::new(name), Access::Direct)).unwrap().unwrap();
        }
        sim.kill();
        assert_eq!(sim.files_under(Sim::root()).len(), 2);
        sim.cut_power();
        sim.files_under(Sim::root())
    };
    assert_eq!((0..100).map(survivors).collect::<BTreeSet<_>>().len(), 4);
}

#[test]
#[should_panic(expected = "two writes overlap")]
fn overlapping_writes_are_caught() {
    outcomes(Access::Direct, async |_, file| join(write(file, 1), write(file, 2)).await.0);
}

#[test]
#[should_panic(expected = "truncated under a write")]
fn a_truncation_under_a_write_is_caught() {
    outcomes(Access::Direct, async |_, file| join(write(file, 1), file.truncate(0)).await.0);
}

#[test]
#[should_panic(expected = "not aligned")]
fn an_unaligned_write_is_caught() {
    outcomes(Access::Direct, async |_, file| file.write_at(vec![0; 512], 0).await.unwrap());
}

#[test]
#[should_panic(expected = "the simulation hangs")]
fn a_wait_that_nothing_ends_is_caught() {
    Sim::new(0).run(std::future::pending::<()>());
}
