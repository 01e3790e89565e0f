//! A reader's connection to one node: one fetch always in flight, and every record checked and timed.
//!
//! At a fixed rate a large reply is received and checked a slice at a time, so that the requests which come due
//! meanwhile are not late for it.

use std::collections::VecDeque;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kafka_protocol::ResponseError::OffsetOutOfRange;

use super::ledger::Account;
use super::link::Link;
use super::poller::Token;
use super::routes::{Generation, NodeIndex};
use super::schedule::MILLISECOND_NS;
use super::worker::{Deadlines, Shared};
use crate::wire::batch::{Batch, Stamp};
use crate::wire::fetch::{Fetched, LogStart, MAX_WAIT_MS, Session};
use crate::wire::{error_name, is_retriable};

const SLICE_BYTES: usize = 256 << 10;

/// A partition, and the offset to fetch from.
pub(super) type Position = (u32, i64);

pub(super) struct Fetcher {
    consumer: u32,
    reader: u32,
    node: NodeIndex,
    link: Option<Link>,
    session: Session,
    /// In order.
    pub(super) positions: Vec<Position>,
    /// The places whose offset the last reply moved, which are all that a session needs to hear of.
    moved: Vec<usize>,
    /// What is left of the last reply, and when that came.
    unchecked: VecDeque<Fetched>,
    received_ns: u64,
    /// While there are any, the next request asks where their logs begin.
    out_of_range: Vec<u32>,
    sent_ns: u64,
    sent_in: Generation,
    /// When the last reply without an error came, or the partitions changed.
    answered_ns: u64,
    /// Set while no request is in flight.
    fetch_in: Option<Generation>,
    /// Since the last reply without one.
    failure: Option<String>,
}

impl Fetcher {
    pub(super) fn new(
        consumer: u32,
        reader: u32,
        node: NodeIndex,
        positions: Vec<Position>,
        shared: &Shared,
    ) -> Self {
        Self {
            consumer,
            reader,
            node,
            link: None,
            session: new_session(shared),
            fetch_in: (!positions.is_empty()).then_some(shared.routes.generation),
            positions,
            moved: Vec::new(),
            unchecked: VecDeque::new(),
            received_ns: 0,
            out_of_range: Vec::new(),
            sent_ns: 0,
            sent_in: shared.routes.generation,
            answered_ns: shared.clock.now_ns(),
            failure: None,
        }
    }

    /// Starts a request, unless one is in flight or must wait for newer routes, and sends what the socket takes.
    pub(super) fn fetch(&mut self, shared: &mut Shared) -> Result<()> {
        if self.unchecked.is_empty()
            && self.fetch_in.take_if(|generation| *generation <= shared.routes.generation).is_some()
        {
            self.encode(shared)?;
            (self.sent_ns, self.sent_in) = (shared.clock.now_ns(), shared.routes.generation);
        }
        match self.link.as_mut().map(|link| link.flush(&shared.poller)) {
            Some(Err(error)) => self.disconnect(shared, error),
            _ => Ok(()),
        }
    }

    fn encode(&mut self, shared: &Shared) -> Result<()> {
        let (address, token) = (shared.routes.address(self.node), Token::Reader(self.reader, self.node));
        let out = match &mut self.link {
            Some(link) => &mut link.outbox,
            None => &mut self.link.insert(Link::open(address, shared, token)?).outbox,
        };
        if !self.out_of_range.is_empty() {
            self.out_of_range.sort_unstable();
            return self.session.encode_log_starts(out, shared.names, &self.out_of_range);
        }
        if !self.session.is_incremental() {
            self.moved.clear();
            return self.session.encode(out, shared.names, self.positions.iter().copied());
        }
        self.moved.sort_unstable();
        self.session.encode(out, shared.names, self.moved.drain(..).map(|place| self.positions[place]))
    }

    pub(super) fn on_ready(&mut self, shared: &mut Shared) -> Result<()> {
        let Some(mut link) = self.link.take() else { return Ok(()) };
        let slice_bytes = if shared.settings.rate.is_some() { SLICE_BYTES } else { usize::MAX };
        if self.unchecked.is_empty() {
            if let Err(error) = link.receive(slice_bytes) {
                return self.disconnect(shared, error);
            }
            while let Some(reply) = link.next_reply()? {
                self.take_reply(shared, reply)?;
            }
        }
        if !self.unchecked.is_empty() {
            self.check_slice(shared, link.last_reply(), slice_bytes)?;
            link.recall(&shared.poller, !self.unchecked.is_empty())?;
        }
        self.link = Some(link);
        self.fetch(shared)
    }

    fn take_reply(&mut self, shared: &mut Shared, reply: &[u8]) -> Result<()> {
        ensure!(self.fetch_in.is_none(), "the broker sent a reply to no request");
        (self.received_ns, self.failure) = (shared.clock.now_ns(), None);
        let mut errors = Vec::new();
        if self.out_of_range.is_empty() {
            self.session.decode(reply, shared.names, |fetched| match fetched.error_code {
                0 => self.unchecked.push_back(fetched),
                code if code == OffsetOutOfRange.code() => self.out_of_range.push(fetched.partition),
                code => errors.push((fetched.partition, code)),
            })?;
        } else {
            self.out_of_range.clear();
            for start in self.session.decode_log_starts(reply, shared.names)? {
                match start.error_code {
                    0 => self.skip_deleted(shared, &start)?,
                    code => errors.push((start.partition, code)),
                }
            }
        }
        for (partition, code) in errors {
            self.failure = Some(count_failure(shared, partition, code)?);
        }
        if self.failure.is_some() {
            self.fetch_in = Some(shared.routes.retry_in(self.sent_in)?);
        } else {
            (self.fetch_in, self.answered_ns) = (Some(self.sent_in), self.received_ns);
        }
        Ok(())
    }

    fn place_of(&self, partition: u32) -> Result<usize> {
        let place = self.positions.binary_search_by_key(&partition, |&(partition, _)| partition);
        place.ok().context("a reply names a partition that its request did not")
    }

    #[cold]
    fn skip_deleted(&mut self, shared: &mut Shared, start: &LogStart) -> Result<()> {
        let place = self.place_of(start.partition)?;
        let offset = self.positions[place].1;
        let mut account = shared.ledger.account(self.consumer, start.partition);
        if start.offset <= offset {
            account.lose(1);
            bail!(
                "{} was read up to offset {offset} and is now shorter: the broker has lost at least one record",
                shared.names.describe(start.partition)
            );
        }
        let deleted = account.expire(start.offset);
        shared.tally.records.expired += deleted;
        if !shared.settings.has_retention() {
            account.lose(deleted);
        }
        self.advance(shared, &mut account, place, start.offset);
        Ok(())
    }

    fn advance(&mut self, shared: &Shared, account: &mut Account, place: usize, offset: i64) {
        if offset > self.positions[place].1 {
            self.positions[place].1 = offset;
            if self.moved.last() != Some(&place) {
                self.moved.push(place);
            }
            if self.received_ns >= shared.schedule.window_ns.end {
                shared.crew.note_progress(self.received_ns);
            }
        }
        if shared.ledger.ends_backlog(account) {
            let now_ns = shared.clock.now_ns();
            shared.crew.change(|accord| {
                accord.caught_up = now_ns < accord.window_ns.end;
                accord.close_window(now_ns);
            });
        }
    }

    fn check_slice(&mut self, shared: &mut Shared, reply: &[u8], mut budget_bytes: usize) -> Result<()> {
        while budget_bytes > 0
            && let Some(mut fetched) = self.unchecked.pop_front()
        {
            let (partition, place) = (fetched.partition, self.place_of(fetched.partition)?);
            let mut account = shared.ledger.account(self.consumer, partition);
            account.end_offset = account.end_offset.max(fetched.end_offset);
            let (mut records, mut offset) = (&reply[fetched.records.clone()], self.positions[place].1);
            while budget_bytes > 0
                && let Some(batch) = Batch::split_off(&mut records)?
            {
                if fetched.aborted.as_mut().is_some_and(|aborted| aborted.covers(&batch)) || batch.is_marker()
                {
                    account.next_offset = account.next_offset.max(batch.next_offset());
                } else if shared.settings.group_members > 0 && account.is_reread(offset, batch.next_offset())
                {
                    account.reread += batch.records() as u64;
                } else {
                    let bytes = check(shared, &mut account, partition, &batch, self.received_ns);
                    budget_bytes = budget_bytes.saturating_sub(bytes);
                }
                offset = batch.next_offset().max(offset);
            }
            self.advance(shared, &mut account, place, offset);
            if budget_bytes == 0 && !records.is_empty() {
                fetched.records.start = fetched.records.end - records.len();
                self.unchecked.push_front(fetched);
            }
        }
        Ok(())
    }

    fn disconnect(&mut self, shared: &mut Shared, error: anyhow::Error) -> Result<()> {
        if !shared.settings.idempotent {
            return Err(error);
        }
        shared.tally.retries.failed_connections += 1;
        (self.link, self.failure) = (None, Some(format!("{error:#}")));
        self.session = new_session(shared);
        self.fetch_in = Some(shared.routes.retry_in(self.sent_in)?);
        self.fetch(shared)
    }

    pub(super) fn check_timeouts(&mut self, shared: &mut Shared, deadlines: Deadlines) -> Result<()> {
        let wait_ns = u64::from(MAX_WAIT_MS) * MILLISECOND_NS;
        if self.link.is_some() && self.fetch_in.is_none() && self.sent_ns + wait_ns < deadlines.reply_ns {
            let address = shared.routes.address(self.node);
            self.disconnect(shared, anyhow!("the broker at {address} did not answer a Fetch in time"))?;
        }
        if let Some(why) = &self.failure
            && self.answered_ns + wait_ns < deadlines.success_ns
        {
            bail!("no fetch succeeded within --timeout: {why}");
        }
        Ok(())
    }

    pub(super) fn has_answered_since(&self, at_ns: u64) -> bool {
        self.positions.is_empty() || self.answered_ns > at_ns
    }
}

fn new_session(shared: &Shared) -> Session {
    Session::new(shared.versions.fetch, shared.settings.transactions.is_some())
}

/// Describes a partition's error. One that cannot be retried ends the run.
#[cold]
fn count_failure(shared: &mut Shared, partition: u32, error_code: i16) -> Result<String> {
    let name = error_name(error_code);
    let failure = format!("fetching {} failed with {name}", shared.names.describe(partition));
    ensure!(shared.settings.idempotent && is_retriable(error_code), failure);
    *shared.tally.retries.fetched_partitions.entry(name).or_default() += 1;
    Ok(failure)
}

/// Checks and times a batch's records, and gives about how many bytes that took.
fn check(shared: &mut Shared, account: &mut Account, partition: u32, batch: &Batch, now_ns: u64) -> usize {
    let Shared { settings, schedule, tally, decompressor, timed_producers, .. } = shared;
    account.next_offset = account.next_offset.max(batch.next_offset());
    // A batch's records were all due at once, so they take one entry in the histogram.
    let (mut records, mut intended_ns) = (0, None);
    let parsed = batch.stamps(settings.record_bytes, decompressor, |stamp| {
        if stamp.producer == Stamp::ABORTED {
            account.read_aborted();
        } else if stamp.partition == partition {
            account.read(stamp.producer, stamp.sequence);
        } else {
            account.read_corrupt();
        }
        (records, intended_ns) =
            (records + 1, (stamp.producer < *timed_producers).then_some(stamp.intended_ns));
    });
    if parsed.is_err() {
        account.read_corrupt();
    }
    tally.records.read.add(records, &schedule.window_ns, now_ns);
    if let Some(intended_ns) = intended_ns.filter(|at_ns| schedule.window_ns.contains(at_ns)) {
        tally.e2e.record(now_ns.saturating_sub(intended_ns), records);
    }
    records as usize * settings.record_bytes as usize
}
