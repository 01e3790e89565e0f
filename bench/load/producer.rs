//! One producer's connection to one node: it sends what is due and fits its window, and times the replies.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};

use super::Shared;
use super::link::Link;
use crate::cluster::Leader;
use crate::settings::Settings;
use crate::wire::batch::Stamp;
use crate::wire::produce::{Codec, Outcome};

struct Flight {
    correlation_id: i32,
    intended_ns: u64,
    sent_ns: u64,
}

pub(super) struct Producer {
    id: u32,
    link: Link,
    codec: Codec,
    /// The node's partitions, visited in turn. The order is this connection's own, as keys would make it.
    partitions: Vec<u32>,
    next_partition: usize,
    /// The schedule's number for the next request.
    number: u64,
    correlation_id: i32,
    flights: VecDeque<Flight>,
    /// The partition and first sequence number of each batch in flight, oldest first.
    batches: VecDeque<(u32, u64)>,
}

impl Producer {
    pub(super) fn new(
        id: u32,
        index: usize,
        link: Link,
        leader: &Leader,
        topic: &str,
        settings: &Settings,
    ) -> Self {
        let mut partitions = leader.partitions.clone();
        fastrand::Rng::with_seed(index as u64).shuffle(&mut partitions);
        let (acks, batches) = (settings.acks as i16, settings.batches_per_request);
        Self {
            id,
            link,
            codec: Codec::new(leader.produce_version, topic, acks, settings.timeout(), batches),
            partitions,
            next_partition: 0,
            number: index as u64,
            correlation_id: 0,
            flights: VecDeque::new(),
            batches: VecDeque::new(),
        }
    }

    /// Sends every request that is due and fits the window, in one write.
    pub(super) fn send(&mut self, shared: &mut Shared) -> Result<()> {
        let now_ns = shared.clock.now_ns();
        while self.flights.len() < shared.settings.in_flight as usize
            && let Some(intended_ns) = shared.schedule.claim(&mut self.number, now_ns)
        {
            self.encode(shared, intended_ns);
            self.flights.push_back(Flight {
                correlation_id: self.correlation_id,
                intended_ns,
                sent_ns: now_ns,
            });
        }
        self.link.flush(&shared.poller)
    }

    fn encode(&mut self, shared: &mut Shared, intended_ns: u64) {
        let batches = (0..shared.settings.batches_per_request).map(|_| {
            let partition = self.partitions[self.next_partition];
            self.next_partition = (self.next_partition + 1) % self.partitions.len();
            let sequence = shared.ledger.send(self.id, partition, shared.settings.records_per_batch);
            self.batches.push_back((partition, sequence));
            Stamp { producer: self.id, sequence, intended_ns, partition }
        });
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let timestamp_ms = shared.clock.unix_ms(intended_ns) as i64;
        self.codec.encode(
            &mut self.link.outbox,
            self.correlation_id,
            &mut shared.templates,
            timestamp_ms,
            batches,
        );
    }

    pub(super) fn on_ready(&mut self, shared: &mut Shared) -> Result<()> {
        self.link.receive()?;
        let now_ns = shared.clock.now_ns();
        let batch_count = shared.settings.batches_per_request as usize;
        while let Some(reply) = self.link.next_reply()? {
            let flight = self.flights.front().context("the broker sent a reply to no request")?;
            let mut answered = 0;
            self.codec.decode(reply, flight.correlation_id, |outcome| {
                answered += 1;
                settle(shared, self.id, self.batches.range(..batch_count), &outcome, now_ns)
            })?;
            ensure!(answered == batch_count, "a Produce reply covers {answered} of {batch_count} partitions");
            if shared.schedule.window_ns.contains(&flight.intended_ns) {
                shared.tally.time_requests(flight.intended_ns, flight.sent_ns, now_ns, 1);
            }
            self.flights.pop_front();
            self.batches.drain(..batch_count);
        }
        self.send(shared)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.flights.is_empty()
    }

    pub(super) fn check_timeout(&self, sent_after_ns: u64) -> Result<()> {
        ensure!(
            self.flights.front().is_none_or(|oldest| oldest.sent_ns >= sent_after_ns),
            "the broker at {} did not answer a Produce within --timeout",
            self.link.address
        );
        Ok(())
    }

    /// Times what was never answered or never sent by its wait so far, which is the least it would take.
    pub(super) fn abandon(&self, shared: &mut Shared, now_ns: u64) {
        shared.tally.unanswered += self.flights.len() as u64;
        for &(partition, first) in &self.batches {
            shared.ledger.excuse(
                self.id,
                partition,
                first..first + u64::from(shared.settings.records_per_batch),
            );
        }
        let unanswered = self.flights.iter().map(|flight| (flight.intended_ns, flight.sent_ns, 1));
        let unsent =
            shared.schedule.owed(self.number).map(|(intended_ns, count)| (intended_ns, now_ns, count));
        for (intended_ns, sent_ns, count) in unanswered.chain(unsent) {
            if shared.schedule.window_ns.contains(&intended_ns) {
                shared.tally.time_requests(intended_ns, sent_ns, now_ns, count);
                shared.tally.e2e.record(now_ns - intended_ns, count * shared.settings.records_per_request());
            }
        }
    }
}

/// Books one partition's outcome against the batches of its request.
fn settle<'a>(
    shared: &mut Shared,
    producer: u32,
    mut batches: impl Iterator<Item = &'a (u32, u64)>,
    outcome: &Outcome,
    now_ns: u64,
) -> Result<()> {
    const STRAY: &str = "a Produce reply names a partition that its request did not";
    let records = shared.settings.records_per_batch;
    if outcome.error_code == 0 {
        let end = shared.end_offsets.get_mut(outcome.partition as usize).context(STRAY)?;
        *end = outcome.base_offset.saturating_add(records.into()).max(*end);
        shared.tally.acknowledged.add(records.into(), &shared.schedule.window_ns, now_ns);
    } else {
        let &(partition, first) = batches.find(|batch| batch.0 == outcome.partition).context(STRAY)?;
        shared.ledger.excuse(producer, partition, first..first + u64::from(records));
        *shared.tally.refused.entry(outcome.error_code).or_default() += 1;
    }
    Ok(())
}
