//! A lane: one producer's traffic to the partitions that one node led when the run began. It sends what is due
//! and fits its window, and times the replies.
//!
//! A lane keeps its partitions when their leaders change, so each keeps its rate, and it connects to whichever
//! nodes lead them. After a failure that can be retried it sends nothing until all its replies are in and the
//! routes are newer. Then it repeats, in order, each batch that is not settled.

use std::collections::VecDeque;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::book::{Book, Flight};
use super::link::Link;
use super::poller::Token;
use super::routes::NodeIndex;
use super::window::{State, Window};
use super::{Deadlines, Shared};
use crate::cluster::Leader;
use crate::wire::batch::{ProducerId, Stamp};
use crate::wire::produce::Codec;

struct Connection {
    node: NodeIndex,
    link: Link,
    flights: VecDeque<Flight>,
}

pub(super) struct Lane {
    index: u32,
    codec: Codec,
    /// The schedule's number for the next request.
    number: u64,
    correlation_id: i32,
    connections: Vec<Connection>,
    book: Book,
}

impl Lane {
    pub(super) fn new(
        index: u32,
        (producer, identity): (u32, Option<ProducerId>),
        leader: &Leader,
        link: Link,
        shared: &Shared,
    ) -> Self {
        // The order is this lane's own, as keys would make it.
        let mut partitions = leader.partitions.clone();
        fastrand::Rng::with_seed(index.into()).shuffle(&mut partitions);
        let Shared { settings, routes, topic, versions, .. } = shared;
        let window = Window::new(&partitions, settings.batches_per_request);
        Self {
            index,
            codec: Codec::new(versions.produce, topic, settings.acks as i16, settings.timeout(), identity),
            number: index.into(),
            correlation_id: 0,
            connections: vec![Connection {
                node: routes.leader(partitions[0]),
                link,
                flights: VecDeque::new(),
            }],
            book: Book { producer, window, retry_in: None, last_failure: None },
        }
    }

    /// Sends every request that is due and fits the window, in one write for each node.
    pub(super) fn send(&mut self, shared: &mut Shared) -> Result<()> {
        let now_ns = shared.clock.now_ns();
        if self.book.retry_in.is_some_and(|generation| generation <= shared.routes.generation)
            && self.connections.iter().all(|connection| connection.flights.is_empty())
        {
            self.book.retry_in = None;
            for request in self.book.window.numbers() {
                self.transmit(shared, request, now_ns)?;
            }
        }
        while self.book.retry_in.is_none()
            && self.book.window.len() < shared.settings.in_flight as usize
            && let Some(intended_ns) = shared.schedule.claim(&mut self.number, now_ns)
        {
            let (producer, records) = (self.book.producer, shared.settings.records_per_batch);
            let number_records = |partition| shared.ledger.send(producer, partition, records);
            let request = self.book.window.push(intended_ns, now_ns, number_records);
            self.transmit(shared, request, now_ns)?;
        }
        for at in (0..self.connections.len()).rev() {
            if let Err(error) = self.connections[at].link.flush(&shared.poller) {
                self.disconnect(shared, at, error)?;
                return self.send(shared);
            }
        }
        Ok(())
    }

    /// Queues a request's waiting batches, as one Produce for each of their leaders.
    fn transmit(&mut self, shared: &mut Shared, request: u64, now_ns: u64) -> Result<()> {
        let intended_ns = self.book.window.request(request).intended_ns;
        let timestamp_ms = shared.clock.unix_ms(intended_ns) as i64;
        let waiting = self.book.window.batches_mut(request).find(|batch| batch.state == State::Waiting);
        let mut next_node = waiting.map(|batch| shared.routes.leader(batch.partition));
        while let Some(node) = next_node.take() {
            let at = self.connection_to(shared, node)?;
            let (connection, producer) = (&mut self.connections[at], self.book.producer);
            let waiting = self.book.window.batches_mut(request).filter(|batch| batch.state == State::Waiting);
            let stamps = waiting.filter_map(|batch| {
                let leader = shared.routes.leader(batch.partition);
                if leader != node {
                    next_node = Some(leader);
                    return None;
                }
                batch.state = State::Sent(node);
                Some(Stamp { producer, sequence: batch.sequence, intended_ns, partition: batch.partition })
            });
            self.correlation_id = self.correlation_id.wrapping_add(1);
            let (out, correlation_id) = (&mut connection.link.outbox, self.correlation_id);
            let batches = self.codec.encode(out, correlation_id, &mut shared.templates, timestamp_ms, stamps);
            let sent_in = shared.routes.generation;
            connection.flights.push_back(Flight {
                correlation_id,
                request,
                batches,
                sent_ns: now_ns,
                sent_in,
            });
        }
        Ok(())
    }

    fn connection_to(&mut self, shared: &Shared, node: NodeIndex) -> Result<usize> {
        if let Some(at) = self.connections.iter().position(|connection| connection.node == node) {
            return Ok(at);
        }
        let link = Link::open(shared.routes.address(node), &shared.poller, Token::Lane(self.index, node))?;
        self.connections.push(Connection { node, link, flights: VecDeque::new() });
        Ok(self.connections.len() - 1)
    }

    pub(super) fn on_ready(&mut self, shared: &mut Shared, node: NodeIndex) -> Result<()> {
        if let Some(at) = self.connections.iter().position(|connection| connection.node == node) {
            match self.connections[at].link.receive() {
                Ok(()) => self.read_replies(shared, at)?,
                Err(error) => self.disconnect(shared, at, error)?,
            }
        }
        self.send(shared)
    }

    fn read_replies(&mut self, shared: &mut Shared, at: usize) -> Result<()> {
        let now_ns = shared.clock.now_ns();
        let Connection { node, link, flights } = &mut self.connections[at];
        while let Some(reply) = link.next_reply()? {
            let flight = flights.pop_front().context("the broker sent a reply to no request")?;
            let mut answered = 0;
            self.codec.decode(reply, flight.correlation_id, |outcome| {
                answered += 1;
                self.book.enter(shared, *node, &flight, &outcome, now_ns)
            })?;
            ensure!(
                answered == flight.batches,
                "a Produce reply covers {answered} of {} partitions",
                flight.batches
            );
            self.book.window.retire();
        }
        Ok(())
    }

    /// Closes a connection that has failed. What was in flight on it may be in the log or not.
    fn disconnect(&mut self, shared: &mut Shared, at: usize, error: anyhow::Error) -> Result<()> {
        if !shared.settings.idempotent {
            return Err(error);
        }
        let Connection { node, flights, .. } = self.connections.swap_remove(at);
        shared.tally.retries.failed_connections += 1;
        for flight in &flights {
            let batches = self.book.window.batches_mut(flight.request);
            batches
                .filter(|batch| batch.state == State::Sent(node))
                .for_each(|batch| batch.state = State::Waiting);
            shared.tally.retries.unanswered_batches += flight.batches as u64;
            self.book.retry(shared, flight)?;
        }
        self.book.last_failure = Some(format!("{error:#}"));
        Ok(())
    }

    pub(super) fn is_idle(&self) -> bool {
        self.book.window.len() == 0
    }

    pub(super) fn check_timeouts(&mut self, shared: &mut Shared, deadlines: Deadlines) -> Result<()> {
        for at in (0..self.connections.len()).rev() {
            let Connection { link, flights, .. } = &self.connections[at];
            if flights.front().is_some_and(|oldest| oldest.sent_ns < deadlines.reply_ns) {
                let error = anyhow!("the broker at {} did not answer a Produce in time", link.address);
                self.disconnect(shared, at, error)?;
            }
        }
        if self.book.window.unsettled_requests().any(|request| request.sent_ns < deadlines.success_ns) {
            let why = self.book.last_failure.as_deref().unwrap_or_default();
            bail!("a batch was not acknowledged within --timeout: {why}");
        }
        self.send(shared)
    }

    /// Times what was never answered or never sent by its wait so far, which is the least it would take.
    pub(super) fn abandon(&self, shared: &mut Shared, now_ns: u64) {
        let Book { producer, window, .. } = &self.book;
        shared.tally.unanswered += window.unsettled_requests().count() as u64;
        for (batch, since_ns) in window.unsettled_batches() {
            let end = batch.sequence + u64::from(shared.settings.records_per_batch);
            shared.ledger.excuse(*producer, batch.partition, batch.sequence..end);
            shared.tally.gap.widen(batch.partition, since_ns..now_ns, &shared.schedule.window_ns);
        }
        let unanswered = window.unsettled_requests().map(|request| (request.intended_ns, request.sent_ns, 1));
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
