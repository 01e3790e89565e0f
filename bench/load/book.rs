//! What a reply means for a batch: acknowledged, refused, or to be sent again.

use anyhow::{Context, Result, bail};
use kafka_protocol::ResponseError::{
    ConcurrentTransactions, DuplicateSequenceNumber, OutOfOrderSequenceNumber,
};

use super::coordinator::CONCURRENT_PAUSE_NS;
use super::routes::{Generation, NodeIndex};
use super::window::{State, Window};
use super::worker::Shared;
use crate::wire::produce::Outcome;
use crate::wire::{error_name, is_retriable};

/// What went to one node of a request's batches.
#[derive(Clone, Copy)]
pub(super) struct Flight {
    pub(super) correlation_id: i32,
    pub(super) request: u64,
    pub(super) batches: usize,
    pub(super) sent_ns: u64,
    pub(super) sent_in: Generation,
}

/// A lane's requests, and what has become of them.
pub(super) struct Book {
    /// Among its thread's.
    pub(super) lane: u32,
    /// Among those of its topics.
    pub(super) producer: u32,
    pub(super) window: Window,
    /// Set while batches wait to be sent again.
    pub(super) retry_in: Option<Generation>,
    /// They also wait until then.
    pub(super) resume_ns: u64,
    pub(super) last_failure: Option<String>,
}

impl Book {
    /// Books one partition's outcome against its batch.
    pub(super) fn enter(
        &mut self,
        shared: &mut Shared,
        node: NodeIndex,
        flight: &Flight,
        outcome: &Outcome,
        now_ns: u64,
    ) -> Result<()> {
        let &Outcome { partition, error_code, base_offset } = outcome;
        let index = self.window.find(flight.request, partition);
        let index = index.filter(|&index| self.window.batch(index).state == State::Sent(node));
        let index = index.context("a Produce reply names a partition that its request did not")?;
        let request = self.window.request(flight.request);
        let records = self.window.batch(index).records;
        if error_code == 0 || error_code == DuplicateSequenceNumber.code() {
            // A duplicate whose offset the broker has forgotten lies before a batch whose offset it knows.
            if base_offset >= 0 {
                let end = &mut shared.end_offsets[partition as usize];
                *end = base_offset.saturating_add(records.into()).max(*end);
            }
            shared.tally.records.acknowledged.add(records.into(), &shared.schedule.window_ns, now_ns);
            let since_ns = self.window.acknowledge(index, now_ns).max(request.intended_ns);
            shared.tally.gap.widen(partition, since_ns..now_ns, &shared.schedule.window_ns);
        } else if shared.settings.idempotent {
            return self.fail(shared, flight, index, error_code);
        } else {
            shared.ledger.excuse(self.producer, partition, self.window.batch(index).sequences());
            *shared.tally.refused.entry(error_code).or_default() += 1;
        }
        if self.window.settle(flight.request, index)
            && shared.schedule.window_ns.contains(&request.intended_ns)
        {
            shared.tally.time_requests(request.intended_ns, Some(request.sent_ns), now_ns, 1);
        }
        Ok(())
    }

    /// An idempotent producer cannot skip a batch, so an error that is final ends the run.
    #[cold]
    fn fail(&mut self, shared: &mut Shared, flight: &Flight, index: usize, error_code: i16) -> Result<()> {
        let partition = self.window.batch(index).partition;
        let overtook = error_code == OutOfOrderSequenceNumber.code()
            && self.window.follows_unsettled(flight.request, partition);
        let failure = format!("{} gave {}", shared.names.describe(partition), error_name(error_code));
        let is_early = error_code == ConcurrentTransactions.code();
        if shared.settings.transactions.is_some() && (is_early || overtook) {
            // To meet the last transaction as it ends is no failure, and needs no newer routes.
            self.window.send_again(index);
            self.retry_in = self.retry_in.max(Some(shared.routes.generation));
            self.resume_ns = shared.wake_in(self.lane, CONCURRENT_PAUSE_NS);
            shared.tally.transactions.concurrent_retries += u64::from(is_early);
            if is_early || self.last_failure.is_none() {
                self.last_failure = Some(failure);
            }
            return Ok(());
        }
        if !overtook && !is_retriable(error_code) {
            *shared.tally.refused.entry(error_code).or_default() += 1;
            bail!("{failure}, which cannot be retried");
        }
        self.window.send_again(index);
        *shared.tally.retries.batches.entry(error_name(error_code)).or_default() += 1;
        if !overtook {
            self.last_failure = Some(failure);
        }
        self.retry(shared, flight)
    }

    pub(super) fn retry(&mut self, shared: &mut Shared, flight: &Flight) -> Result<()> {
        self.retry_in = self.retry_in.max(Some(shared.routes.retry_in(flight.sent_in)?));
        Ok(())
    }
}
