//! `CORELOG_SIM_SEEDS=N` sets how many seeds run, `CORELOG_SIM_FIRST=N` the first of them, and
//! `CORELOG_SIM_SEED=N` runs one and prints its trace.

use std::panic::catch_unwind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use super::cluster::{self, Coverage};
use super::trace;
use crate::env::sim::setting;
use crate::replica::sabotage::{self, Sabotage};

const SEEDS: u64 = 300;
/// A run ends early when this many seeds have failed.
const MAX_FAILURES: usize = 20;
const TRACE_LINES_SHOWN: usize = 60;
/// Each must happen at least once in a hundred seeds, or the simulation has stopped testing it.
const EXPECTED: &[&str] = &[
    "abandoned transactions",
    "aborted batches that a consumer dropped",
    "acknowledged batches",
    "ambushes",
    "changes of shard",
    "controlled shutdowns",
    "deleted topics",
    "elections from the ISR",
    "elections of an eligible replica",
    "elections of the last leader",
    "ended moves",
    "late requests",
    "offset commits",
    "restarts at the leader's start",
    "truncations",
    "truncations of a marker",
    "unclean elections",
    "unstable offsets",
    "zombies that failed",
];
/// Of these there must be one in five seeds, both as commits and as aborts.
const TRANSACTIONS: &[&str] =
    &["across brokers", "across shards", "in the new protocol", "in the old protocol", "with offsets"];

/// An error is the message of the check that failed.
fn run(seed: u64) -> Result<Coverage, String> {
    catch_unwind(|| cluster::run(seed)).map_err(|panic| {
        let literal = panic.downcast_ref::<&str>().map(|text| text.to_string());
        literal.or_else(|| panic.downcast_ref().cloned()).unwrap_or_default()
    })
}

#[test]
fn a_cluster_keeps_its_promises() {
    if let Some(seed) = setting("CORELOG_SIM_SEED") {
        let (outcome, trace) = trace::record(|| run(seed));
        println!("{trace}");
        return println!("{:?}", outcome.unwrap());
    }
    let (first, count) =
        (setting("CORELOG_SIM_FIRST").unwrap_or(0), setting("CORELOG_SIM_SEEDS").unwrap_or(SEEDS));
    let (next, total, failures) =
        (AtomicU64::new(first), Mutex::new(Coverage::new()), Mutex::new(Vec::new()));
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in
            seeds.take_while(|&seed| seed < first + count && failures.lock().unwrap().len() < MAX_FAILURES)
        {
            match run(seed) {
                Ok(coverage) => coverage
                    .into_iter()
                    .for_each(|(what, times)| *total.lock().unwrap().entry(what).or_default() += times),
                Err(message) => failures.lock().unwrap().push((seed, message)),
            }
        }
    };
    thread::scope(|scope| (0..crate::config::usable_cpus().len()).for_each(|_| drop(scope.spawn(work))));
    let (total, mut failures) = (total.into_inner().unwrap(), failures.into_inner().unwrap());
    failures.sort();
    if let Some(&(seed, _)) = failures.first() {
        let (_, trace) = trace::record(|| run(seed));
        let lines = Vec::from_iter(trace.lines());
        let end = lines[lines.len().saturating_sub(TRACE_LINES_SHOWN)..].join("\n");
        let list: String =
            failures.iter().map(|(seed, message)| format!("seed {seed}: {message}\n")).collect();
        panic!(
            "The trace of seed {seed} ends:\n{end}\n\n{list}\
             To replay: CORELOG_SIM_SEED={seed} cargo test --lib keeps_its_promises -- --nocapture"
        );
    }
    println!("{count} seeds: {total:?}");
    for what in EXPECTED {
        assert!(total.get(what).unwrap_or(&0) >= &(count / 100), "too few {what}: {total:?}");
    }
    for what in TRANSACTIONS.iter().flat_map(|kind| ["commits", "aborts"].map(|end| format!("{end} {kind}")))
    {
        assert!(total.get(&*what).unwrap_or(&0) >= &(count / 5), "too few {what}: {total:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let story = |seed| trace::record(|| run(seed));
    for seed in 0..20 {
        let (first, second) = (story(seed), story(seed));
        let difference = first.1.lines().zip(second.1.lines()).find(|(one, other)| one != other);
        assert!(first == second, "seed {seed} runs differently the second time: {difference:?}");
        assert_eq!(run(seed), first.0, "seed {seed} runs differently without its trace");
    }
    assert!(story(0).1 != story(1).1);
}

/// Some seed fails with `sign` in its message with the mistake in place, and passes without it.
fn assert_caught(mistake: Sabotage, sign: &str) {
    sabotage::set(Some(mistake));
    let caught = (0..SEEDS).find(|&seed| run(seed).is_err_and(|message| message.contains(sign)));
    sabotage::set(None);
    let seed = caught.expect("no seed notices the mistake");
    println!("seed {seed} notices {mistake:?}");
    run(seed).unwrap();
}

#[test]
fn truncating_to_the_watermark_is_caught() {
    assert_caught(Sabotage::TruncateToWatermark, "lacks committed records");
}

#[test]
fn acknowledging_before_the_followers_have_the_record_is_caught() {
    assert_caught(Sabotage::AcknowledgeEarly, "committed");
}

#[test]
fn sending_markers_before_prepare_is_committed_is_caught() {
    assert_caught(Sabotage::MarkBeforePrepared, "is not prepared");
}

#[test]
fn appending_without_a_second_look_for_markers_is_caught() {
    assert_caught(Sabotage::SkipRecheck, "outside its transaction");
}

#[test]
fn a_cut_that_leaves_a_transaction_closed_is_caught() {
    assert_caught(Sabotage::CutLeavesClosed, "last stable offset should be");
}
