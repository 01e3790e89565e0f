//! Seeded crashes. `CORELOG_SIM_SEED=N` runs one seed, and `CORELOG_SIM_CUTS=N` sets the length of the run.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use super::coverage::{Coverage, Reached};
use super::world::World;
use crate::env::sim::setting;

const POWER_CUTS: u64 = 10_000;

/// Runs one seed, and gives the message of the check that failed, if one did.
fn failure(seed: u64, ignores_sync: fn(&Path) -> bool, coverage: &mut Coverage) -> Option<String> {
    let panic = catch_unwind(AssertUnwindSafe(|| World::new(seed, ignores_sync, coverage).run())).err()?;
    let literal = panic.downcast_ref::<&str>().map(|text| text.to_string());
    Some(literal.or_else(|| panic.downcast_ref().cloned()).unwrap_or_default())
}

#[test]
fn crashes_lose_change_and_double_nothing_that_was_acknowledged_or_read() {
    let check = |seed, coverage: &mut Coverage| {
        if let Some(message) = failure(seed, |_| false, coverage) {
            panic!("{message}\nTo replay: CORELOG_SIM_SEED={seed} cargo test --lib crashes_lose");
        }
    };
    let mut coverage = Coverage::default();
    if let Some(seed) = setting("CORELOG_SIM_SEED") {
        return check(seed, &mut coverage);
    }
    let (cuts, mut seeds) = (setting("CORELOG_SIM_CUTS").unwrap_or(POWER_CUTS), 0);
    while (coverage.count(Reached::PowerCut) as u64) < cuts {
        check(seeds, &mut coverage);
        seeds += 1;
    }
    println!("{seeds} seeds: {coverage:?}");
    let often = coverage.0.values().filter(|&&count| count as u64 >= cuts / 1000).count();
    assert_eq!(often, Reached::KINDS, "a path was hardly reached: {coverage:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let run = |seed| {
        let mut coverage = Coverage::default();
        let mut world = World::new(seed, |_| false, &mut coverage);
        world.run();
        (world.events, coverage)
    };
    for seed in 0..5 {
        assert!(run(seed) == run(seed) && run(seed) != run(seed + 1), "seed {seed}");
    }
}

/// Some seed fails on a disk that ignores these syncs, and passes on one that does not.
fn assert_needed(syncs: fn(&Path) -> bool) {
    let coverage = &mut Coverage::default();
    let failed = (0..500).find_map(|seed| Some((seed, failure(seed, syncs, coverage)?)));
    let (seed, message) = failed.expect("the simulation does not notice that the syncs are gone");
    let signs = [
        "lost offsets",
        "is damaged",
        "is missing",
        "No such file",
        "bytes it had",
        "has changed",
        "never appended",
    ];
    assert!(signs.iter().any(|sign| message.contains(sign)), "seed {seed} shows no loss: {message}");
    assert_eq!(failure(seed, |_| false, coverage), None);
}

#[test]
fn the_simulation_fails_without_journal_syncs() {
    assert_needed(|path| path.extension().is_some_and(|extension| extension == "journal"));
}

#[test]
fn the_simulation_fails_without_segment_syncs() {
    assert_needed(|path| path.extension().is_some_and(|extension| extension == "log"));
}

#[test]
fn the_simulation_fails_without_checkpoint_syncs() {
    assert_needed(|path| path.ends_with("checkpoint.new"));
}

#[test]
fn the_simulation_fails_without_state_file_syncs() {
    assert_needed(|path| path.ends_with("state.new"));
}

#[test]
fn the_simulation_fails_without_the_syncs_of_any_one_kind_of_directory() {
    assert_needed(|path| path == "/");
    assert_needed(|path| path == "/journal");
    assert_needed(|path| path == "/partitions");
    assert_needed(|path| path.parent().is_some_and(|parent| parent == "/journal"));
    assert_needed(|path| path.parent().is_some_and(|parent| parent == "/partitions"));
}
