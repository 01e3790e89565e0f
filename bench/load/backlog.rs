//! Writes a backlog before the run: the workload's own records, in large requests from producers of its own.

use std::time::Duration;

use anyhow::{Result, bail};

use super::crew::Crew;
use super::overseer::Overseer;
use super::phase::{Output, Phase};
use super::plan::smallest_share;
use super::poller::Clock;
use super::{Run, plan};
use crate::cluster::Leader;
use crate::settings::Settings;
use crate::wire::batch::RECORD_OVERHEAD_BYTES;
use crate::wire::error_name;
use crate::{interrupt, report};

/// Half of what brokers take in a batch by default.
const REQUEST_BYTES: u64 = 512 << 10;
/// So that a small backlog is spread over the connections and partitions too.
const FEWEST_REQUESTS: u64 = 64;
const FEWEST_BATCHES_PER_PARTITION: u64 = 4;
const FEWEST_PRODUCERS: u32 = 4;
const IN_FLIGHT: u32 = 5;
const LONGEST_MS: u64 = 7 * 24 * 3600 * 1000;

/// The fill's settings, but for the shape of its requests.
pub(super) fn settings(run: &Settings) -> Settings {
    let producers = run.threads.max(FEWEST_PRODUCERS);
    Settings {
        rate: None,
        warmup_ms: 0,
        duration_ms: LONGEST_MS,
        producers: producers.next_multiple_of(run.topics.min(producers)),
        in_flight: IN_FLIGHT,
        consumers: 0,
        transactions: None,
        ..run.clone()
    }
}

fn shaped(fill: Settings, backlog_bytes: u64, leaders: &[Leader]) -> Result<Settings> {
    let allowed = fill.topic_config.get("max.message.bytes").and_then(|bytes| bytes.parse::<u64>().ok());
    let request_bytes =
        REQUEST_BYTES.min(allowed.unwrap_or(u64::MAX) / 2).min(backlog_bytes / FEWEST_REQUESTS);
    let batches = u64::from(fill.topics * fill.partitions) * FEWEST_BATCHES_PER_PARTITION;
    let records =
        |bytes: u64| (bytes / (u64::from(fill.record_bytes) + RECORD_OVERHEAD_BYTES as u64)).max(1) as u32;
    let records_per_batch = records(request_bytes.min(backlog_bytes / batches));
    let batches_per_request =
        (records(request_bytes) / records_per_batch).min(smallest_share(&fill, leaders)?);
    Ok(Settings { records_per_batch, batches_per_request, ..fill })
}

pub(super) fn write(run: &Run, backlog_bytes: u64) -> Result<Output> {
    let leaders = &run.topics.await_leaders()?;
    let settings = &shaped(settings(run.settings), backlog_bytes, leaders)?;
    let requests = backlog_bytes.div_ceil(settings.records_per_request() * u64::from(settings.record_bytes));
    let phase = Phase {
        settings,
        first_rank: plan::producers_per_topic(run.settings),
        ..run.phase(leaders, Crew::new(settings, requests)?)
    };
    let (workers, mut overseer) = (phase.connect(&[])?, Overseer::new(run.meter, run.room, true));
    let output = phase.run(workers, Clock::start_in(Duration::ZERO), &mut overseer)?;
    interrupt::check()?;
    if let Some(failure) = phase.crew.accord().failure {
        bail!("the backlog could not be written: {}", run.explain(failure));
    }
    if let Some(&code) = output.tally.refused.keys().next() {
        bail!("the backlog could not be written: the broker refused batches with {}", error_name(code));
    }
    run.ledger.begin_backlog();
    report::print("The backlog is written.\n")?;
    Ok(output)
}
