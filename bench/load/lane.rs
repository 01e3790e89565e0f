//! A lane: one producer's traffic to the partitions that one node led when the run began. It sends what is due
//! and fits its window, and times the replies.
//!
//! A lane keeps its partitions when their leaders change, so each keeps its rate, and it connects to whichever
//! nodes lead them. After a failure that can be retried it sends nothing until all its replies are in and the
//! routes are newer. Then it repeats, in order, each batch that is not settled.
//!
//! A transactional producer has one lane for all its partitions, and `transactions` says what that may send.

use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::book::{Book, Flight};
use super::link::Link;
use super::plan::LanePlan;
use super::poller::Token;
use super::routes::NodeIndex;
use super::transactions::Transactions;
use super::window::{State, Window};
use super::worker::{Deadlines, Shared};
use crate::wire::batch::{ProducerId, Stamp};
use crate::wire::produce;
use crate::wire::templates::Draft;
use crate::wire::transactions::Transactor;

struct Connection {
    node: NodeIndex,
    link: Link,
    flights: VecDeque<Flight>,
}

pub(super) enum Identity {
    /// With an id if it is idempotent.
    Plain(Option<ProducerId>),
    /// With its coordinator's address.
    Transactional(Transactor, SocketAddr),
}

pub(super) struct Lane {
    identity: Option<ProducerId>,
    transactions: Option<Box<Transactions>>,
    correlation_id: i32,
    connections: Vec<Connection>,
    book: Book,
    /// Its entry in `Shared::busy_lanes`.
    busy_key: Option<usize>,
}

impl Lane {
    pub(super) fn connect(index: u32, plan: LanePlan, identity: Identity, shared: &Shared) -> Result<Self> {
        let routes = &shared.routes;
        let nodes: BTreeSet<_> = plan.partitions.iter().map(|&partition| routes.leader(partition)).collect();
        let connections = nodes.into_iter().map(|node| {
            let link = Link::connect(routes.address(node), shared, Token::Lane(index, node))?;
            Ok(Connection { node, link, flights: VecDeque::new() })
        });
        let (identity, transactions) = match identity {
            Identity::Plain(id) => (id, None),
            Identity::Transactional(transactor, at) => {
                (None, Some(Box::new(Transactions::connect(index, transactor, at, shared)?)))
            }
        };
        let window = Window::new(&plan.partitions, plan.picker);
        Ok(Self {
            identity,
            transactions,
            correlation_id: 0,
            connections: connections.collect::<Result<_>>()?,
            book: Book {
                lane: index,
                producer: plan.rank,
                window,
                retry_in: None,
                resume_ns: 0,
                last_failure: None,
            },
            busy_key: None,
        })
    }

    /// Sends every request that is due and fits the window, in one write for each node.
    pub(super) fn send(&mut self, shared: &mut Shared) -> Result<()> {
        let now_ns = shared.clock.now_ns();
        if self.book.retry_in.is_some_and(|generation| generation <= shared.routes.generation)
            && now_ns >= self.book.resume_ns
            && self.connections.iter().all(|connection| connection.flights.is_empty())
        {
            self.book.retry_in = None;
            let released = self.transactions.as_ref().map_or(u64::MAX, |own| own.released);
            for request in self.book.window.numbers().take_while(|&request| request < released) {
                self.transmit(shared, request, now_ns)?;
            }
        }
        match &mut self.transactions {
            None => self.transmit_due(shared, now_ns)?,
            Some(transactions) => {
                for request in transactions.advance(shared, &mut self.book, now_ns)? {
                    shared.tally.sent_bytes += self.transmit(shared, request, now_ns)?;
                }
            }
        }
        if self.book.window.len() > 0 || self.transactions.as_ref().is_some_and(|own| own.is_open()) {
            self.busy_key.get_or_insert_with(|| shared.busy_lanes.insert(self.book.lane));
        } else if let Some(key) = self.busy_key.take() {
            shared.busy_lanes.remove(key);
        }
        self.flush(shared)
    }

    fn transmit_due(&mut self, shared: &mut Shared, now_ns: u64) -> Result<()> {
        let first_new = self.book.window.numbers().end;
        while self.book.retry_in.is_none()
            && self.book.window.len() < shared.settings.in_flight as usize
            && let Some(intended_ns) = shared.schedule.claim(self.book.lane as usize, now_ns)
        {
            let request = self.book.window.push(shared.settings, intended_ns, now_ns, &mut shared.picks);
            shared.tally.sent_bytes += self.transmit(shared, request, now_ns)?;
        }
        if self.book.window.numbers().end > first_new {
            // Encoding and compressing are the generator's time, not the broker's.
            self.book.window.note_sent(first_new, shared.clock.now_ns());
        }
        Ok(())
    }

    fn flush(&mut self, shared: &mut Shared) -> Result<()> {
        for at in (0..self.connections.len()).rev() {
            let link = &mut self.connections[at].link;
            if let Err(error) = link.flush(&shared.poller) {
                self.disconnect(shared, at, error)?;
                return self.send(shared);
            }
            if link.outbox.is_empty() && link.outbox.capacity() > 0 {
                shared.spare_outboxes.push(std::mem::take(&mut link.outbox));
            }
        }
        Ok(())
    }

    /// Queues a request's waiting batches, as one Produce for each of their leaders, and gives their size.
    fn transmit(&mut self, shared: &mut Shared, request: u64, sent_ns: u64) -> Result<u64> {
        let intended_ns = self.book.window.request(request).intended_ns;
        let (timestamp_ms, mut bytes) = (shared.clock.unix_ms(intended_ns) as i64, 0);
        let waiting = self.book.window.batches_mut(request).find(|batch| batch.state == State::Waiting);
        let mut next_node = waiting.map(|batch| shared.routes.leader(batch.partition));
        while let Some(node) = next_node.take() {
            let at = self.connection_to(shared, node)?;
            let (Connection { link, flights, .. }, producer) =
                (&mut self.connections[at], self.book.producer);
            let waiting = self.book.window.batches_mut(request).filter(|batch| batch.state == State::Waiting);
            let drafts = waiting.filter_map(|batch| {
                let leader = shared.routes.leader(batch.partition);
                if leader != node {
                    next_node = Some(leader);
                    return None;
                }
                batch.state = State::Sent(node);
                let first =
                    Stamp { producer, sequence: batch.sequence, intended_ns, partition: batch.partition };
                let (records, base_sequence) = (batch.records, batch.sequence);
                Some(Draft { first, records, timestamp_ms, producer: self.identity, base_sequence })
            });
            if link.outbox.capacity() == 0 {
                link.outbox = shared.spare_outboxes.pop().unwrap_or_default();
            }
            self.correlation_id = self.correlation_id.wrapping_add(1);
            let (correlation_id, sent_in) = (self.correlation_id, shared.routes.generation);
            let encoded = match &self.transactions {
                None => shared.encoder.encode(&mut link.outbox, correlation_id, drafts)?,
                Some(own) => {
                    let drafts = drafts.map(|draft| own.enrol(draft));
                    own.transactor.encode_produce(
                        &mut shared.encoder,
                        &mut link.outbox,
                        correlation_id,
                        drafts,
                    )?
                }
            };
            flights.push_back(Flight { correlation_id, request, batches: encoded.batches, sent_ns, sent_in });
            bytes += encoded.bytes;
        }
        Ok(bytes)
    }

    fn connection_to(&mut self, shared: &Shared, node: NodeIndex) -> Result<usize> {
        if let Some(at) = self.connections.iter().position(|connection| connection.node == node) {
            return Ok(at);
        }
        let link = Link::open(shared.routes.address(node), shared, Token::Lane(self.book.lane, node))?;
        self.connections.push(Connection { node, link, flights: VecDeque::new() });
        Ok(self.connections.len() - 1)
    }

    pub(super) fn on_ready(&mut self, shared: &mut Shared, node: NodeIndex) -> Result<()> {
        if let Some(at) = self.connections.iter().position(|connection| connection.node == node) {
            match self.connections[at].link.receive(usize::MAX) {
                Ok(()) => self.read_replies(shared, at)?,
                Err(error) => self.disconnect(shared, at, error)?,
            }
        }
        self.send(shared)
    }

    pub(super) fn on_coordinator_ready(&mut self, shared: &mut Shared) -> Result<()> {
        if let Some(transactions) = &mut self.transactions {
            transactions.on_ready(shared, &mut self.book.window)?;
        }
        self.send(shared)
    }

    fn read_replies(&mut self, shared: &mut Shared, at: usize) -> Result<()> {
        let now_ns = shared.clock.now_ns();
        let Connection { node, link, flights } = &mut self.connections[at];
        while let Some(reply) = link.next_reply()? {
            let flight = flights.pop_front().context("the broker sent a reply to no request")?;
            let (mut answered, version, names) = (0, shared.versions.produce, shared.names);
            let enter = |outcome: produce::Outcome| {
                answered += 1;
                self.book.enter(shared, *node, &flight, &outcome, now_ns)
            };
            match &self.transactions {
                None => produce::decode(version, names, reply, flight.correlation_id, enter)?,
                Some(own) => own.transactor.decode_produce(names, reply, flight.correlation_id, enter)?,
            }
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

    pub(super) fn check_timeouts(&mut self, shared: &mut Shared, deadlines: Deadlines) -> Result<()> {
        if let Some(transactions) = &mut self.transactions {
            transactions.check_timeouts(shared, deadlines)?;
        }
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

    /// Tells the ledger what was sent, and counts what was never answered.
    pub(super) fn close(&self, shared: &mut Shared, now_ns: u64) {
        if let Some(transactions) = &self.transactions {
            transactions.close(shared, self.book.producer, now_ns);
        }
        let (Book { producer, window, .. }, window_ns) = (&self.book, &shared.schedule.window_ns);
        shared.ledger.note_sent(*producer, window.sent());
        for (batch, since_ns) in window.unsettled_batches() {
            if self.transactions.is_none() {
                shared.ledger.excuse(*producer, batch.partition, batch.sequences());
            }
            shared.tally.gap.widen(batch.partition, since_ns..now_ns, window_ns);
        }
        for request in window.unsettled_requests() {
            shared.tally.unanswered += 1;
            if window_ns.contains(&request.intended_ns) {
                shared.tally.time_abandoned(
                    shared.settings,
                    request.intended_ns,
                    Some(request.sent_ns),
                    now_ns,
                    1,
                );
            }
        }
    }
}
