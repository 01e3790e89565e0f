//! The marks that say when a run's figures cannot be taken at face value, and a sentence for each.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::KafkaStorageError;
use serde::{Deserialize, Serialize};

use super::result::{Errors, RunResult};
use crate::load::Measurement;
use crate::load::ledger::Integrity;
use crate::load::tally::Retries;
use crate::wire::error_name;

/// The share of a core from which the generator, not the broker, may be what limits a run.
const SATURATED: f64 = 0.9;
/// The share of the acknowledged records that the consumers must read within the window to have kept up.
const KEPT_UP: f64 = 0.9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mark {
    Failed,
    Interrupted,
    ShortOfDisk,
    BadRecords,
    RefusedBatches,
    MissedRate,
    GeneratorSaturated,
    ConsumerBehind,
    Expired,
    Unchecked,
    Retried,
    /// Of a merged run.
    Staggered,
}

impl Mark {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Interrupted => "interrupted",
            Self::ShortOfDisk => "short of disk",
            Self::BadRecords => "bad records",
            Self::RefusedBatches => "refused batches",
            Self::MissedRate => "missed its rate",
            Self::GeneratorSaturated => "generator saturated",
            Self::ConsumerBehind => "consumer behind",
            Self::Expired => "expired unread",
            Self::Unchecked => "unchecked",
            Self::Retried => "retried",
            Self::Staggered => "staggered",
        }
    }
}

pub(super) fn of(result: &RunResult, measured: &Measurement) -> Vec<Mark> {
    let RunResult { settings, usage, errors, drain, .. } = result;
    let records = measured.tally.records;
    let to_read = records.readable(settings).in_window * u64::from(settings.consumers);
    let is_behind = drain
        .as_ref()
        .map_or((records.read.in_window as f64) < to_read as f64 * KEPT_UP, |drain| !drain.caught_up);
    let is_saturated =
        busiest_thread(result) >= SATURATED || usage.generator_cores >= SATURATED * measured.cpus as f64;
    let conditions = [
        (Mark::Failed, errors.failure.is_some()),
        (Mark::Interrupted, measured.interrupted),
        (Mark::ShortOfDisk, measured.short_of_disk),
        (Mark::BadRecords, errors.integrity != Integrity::default()),
        (Mark::RefusedBatches, !errors.refused_batches.is_empty()),
        (Mark::MissedRate, measured.missed_rate),
        (Mark::GeneratorSaturated, is_saturated),
        (Mark::ConsumerBehind, is_behind),
        (Mark::Expired, errors.expired_records > 0),
        (Mark::Unchecked, settings.consumers == 0),
        (Mark::Retried, errors.retried != Retries::default()),
    ];
    conditions.into_iter().filter_map(|(mark, holds)| holds.then_some(mark)).collect()
}

pub(super) fn explain(mark: Mark, result: &RunResult) -> String {
    let (cause, untimed) = (cause(mark, result), result.errors.untimed_records);
    let leaves_unread = [Mark::Failed, Mark::Interrupted, Mark::BadRecords, Mark::Expired];
    if untimed > 0 && result.marks.iter().find(|mark| leaves_unread.contains(mark)) == Some(&mark) {
        return format!("{cause}; {untimed} unread records are not in the end-to-end latencies");
    }
    cause
}

fn cause(mark: Mark, result: &RunResult) -> String {
    let RunResult { errors, rates, measured_seconds, .. } = result;
    let Errors { unanswered_requests, unsent_requests, expired_records, .. } = errors;
    let Integrity { lost, duplicated, reordered, corrupt, aborted_but_read } = errors.integrity;
    match mark {
        Mark::Failed => {
            let failure = errors.failure.as_deref().unwrap_or_default();
            format!("{failure}; {unanswered_requests} requests had no answer")
        }
        Mark::Interrupted => format!(
            "these are the figures of the first {measured_seconds:.1} s, and the last records went unchecked"
        ),
        Mark::ShortOfDisk => format!(
            "the window closed after {measured_seconds:.1} s, so as not to fill the broker's disk: \
             give a --data-dir with more room, or --topic-config retention.bytes=SIZE"
        ),
        Mark::BadRecords => {
            let aborted = result.transactions.map(|_| format!(", {aborted_but_read} aborted but read"));
            format!("{lost} lost, {duplicated} duplicated, {reordered} reordered, {corrupt} corrupt")
                + &aborted.unwrap_or_default()
        }
        Mark::RefusedBatches
            if errors.refused_batches.contains_key(&error_name(KafkaStorageError.code())) =>
        {
            format!("{}; the broker's disk is full or failing", by_error(&errors.refused_batches))
        }
        Mark::RefusedBatches => by_error(&errors.refused_batches),
        Mark::MissedRate => format!(
            "{:.0} of {} requests a second, and {unsent_requests} never sent; \
             these latencies grow with the length of the run",
            rates.requests_per_second,
            result.settings.rate.unwrap_or_default()
        ),
        Mark::GeneratorSaturated => saturation(result),
        Mark::ConsumerBehind if result.drain.is_some() => {
            format!("the backlog was not drained in {measured_seconds:.1} s: raise --duration")
        }
        Mark::ConsumerBehind => format!(
            "all the consumers together read {:.1} MB/s while {:.1} MB/s were written",
            rates.read_megabytes_per_second, rates.megabytes_per_second
        ),
        Mark::Expired if !result.settings.has_retention() => format!(
            "the broker deleted {expired_records} records before they were read, and they count as lost: \
             if that is meant, give --topic-config retention.ms or retention.bytes"
        ),
        Mark::Expired => format!(
            "the broker deleted {expired_records} records before they were read, so they went unchecked: \
             give the topic a longer retention, or lower the load"
        ),
        Mark::Unchecked => "with no consumer, nothing was read back, so a lost record would not show".into(),
        Mark::Staggered => {
            "the merged runs were not all measuring throughout, so part of the window had less load: \
            give them one --start-at and one --duration"
                .into()
        }
        Mark::Retried => format!(
            "{} leader changes; {} connections failed, with {} batches in flight; \
             errors of batches: {}; of fetched partitions: {}{}",
            errors.leader_changes,
            errors.retried.failed_connections,
            errors.retried.unanswered_batches,
            by_error(&errors.retried.batches),
            by_error(&errors.retried.fetched_partitions),
            result.transactions.map_or_else(String::new, |_| {
                format!("; of transaction coordinators: {}", by_error(&errors.retried.coordinator_requests))
            })
        ),
    }
}

fn busiest_thread(result: &RunResult) -> f64 {
    result.usage.generator_thread_cores.iter().copied().fold(0.0, f64::max)
}

fn saturation(result: &RunResult) -> String {
    let (busiest, all) = (busiest_thread(result), result.usage.generator_cores);
    let (cause, remedy) = if busiest >= SATURATED {
        (format!("a thread used {:.0}% of a core", busiest * 100.0), "raise --threads, if cores are free")
    } else {
        (format!("it used {all:.2} cores, which is about all that it may run on"), "give it more")
    };
    format!("{cause}, so the broker may be faster than this run shows: {remedy}")
}

fn by_error(counts: &BTreeMap<String, u64>) -> String {
    let counts: Vec<_> = counts.iter().map(|(name, count)| format!("{count} x {name}")).collect();
    if counts.is_empty() { "none".into() } else { counts.join(", ") }
}
