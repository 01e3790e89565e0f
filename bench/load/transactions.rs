//! A lane's transactions, one after another: when its requests may go, and when to commit or abort.
//!
//! A transaction ends once all its batches are acknowledged, and the next begins with the reply. Whether it will
//! be aborted is known from its start. Its records then say so, and give their numbers back, so a consumer must
//! find the committed records without a gap and none of the others.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;

use anyhow::Result;
use foldhash::HashMap;

use super::book::Book;
use super::coordinator::Coordinator;
use super::window::Window;
use super::worker::{Deadlines, Shared};
use crate::wire::batch::Stamp;
use crate::wire::templates::Draft;
use crate::wire::transactions::{Call, Transactor};

pub(super) struct Transactions {
    pub(super) transactor: Transactor,
    coordinator: Coordinator,
    open: Option<Open>,
    begun: u64,
    /// By partition: the protocol's sequence number as the transaction begins, where that is not 0.
    first_sequences: HashMap<u32, u64>,
    /// The requests before this number need nothing more of the coordinator.
    cleared: u64,
    /// Those before this one have been sent.
    pub(super) released: u64,
}

struct Open {
    /// Of its first request.
    intended_ns: u64,
    requests: u64,
    will_abort: bool,
    /// By partition.
    parts: BTreeMap<u32, Part>,
    /// When its EndTxn was first sent.
    ending_ns: Option<u64>,
}

/// A transaction's records in one partition.
struct Part {
    stream: u32,
    sequences: Range<u64>,
}

impl Transactions {
    pub(super) fn connect(
        lane: u32,
        transactor: Transactor,
        at: SocketAddr,
        shared: &Shared,
    ) -> Result<Self> {
        Ok(Self {
            transactor,
            coordinator: Coordinator::connect(lane, at, shared)?,
            open: None,
            begun: 0,
            first_sequences: HashMap::default(),
            cleared: 0,
            released: 0,
        })
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Takes the next step, and gives the requests that may now be sent for the first time.
    pub(super) fn advance(
        &mut self,
        shared: &mut Shared,
        book: &mut Book,
        now_ns: u64,
    ) -> Result<Range<u64>> {
        if !self.coordinator.is_busy() && book.retry_in.is_none() {
            let mut joining = self.claim(shared, book, now_ns);
            if joining.is_empty() || self.transactor.dialect.is_second() {
                self.cleared = book.window.numbers().end;
            } else {
                joining.sort_unstable();
                self.coordinator.begin(Call::Add(joining), now_ns);
            }
            if let Some(open) = self.open.as_mut().filter(|_| book.window.len() == 0)
                && (open.requests == shared.settings.requests_per_transaction()
                    || shared.schedule.is_finished(now_ns))
            {
                open.ending_ns = Some(now_ns);
                self.coordinator.begin(Call::End { commit: !open.will_abort }, now_ns);
            }
        }
        self.coordinator.send(shared, &self.transactor, now_ns)?;
        let end = if book.retry_in.is_none() { self.cleared } else { self.released };
        Ok(std::mem::replace(&mut self.released, end)..end)
    }

    /// Takes the requests that are due and fit, and gives the partitions that they bring into the transaction.
    fn claim(&mut self, shared: &mut Shared, book: &mut Book, now_ns: u64) -> Vec<u32> {
        let (settings, mut joining) = (shared.settings, Vec::new());
        while book.window.len() < settings.in_flight as usize
            && self.open.as_ref().is_none_or(|open| open.requests < settings.requests_per_transaction())
            && let Some(intended_ns) = shared.schedule.claim(book.lane as usize, now_ns)
        {
            let open = self.open.get_or_insert_with(|| {
                let will_abort = settings.transactions.is_some_and(|wanted| wanted.aborts(self.begun));
                self.begun += 1;
                Open { intended_ns, requests: 0, will_abort, parts: BTreeMap::new(), ending_ns: None }
            });
            open.requests += 1;
            if open.will_abort && shared.schedule.window_ns.contains(&intended_ns) {
                shared.tally.transactions.aborted_requests_due += 1;
            }
            let request = book.window.push(settings, intended_ns, now_ns, &mut shared.picks);
            for batch in book.window.batches_mut(request) {
                let part = open.parts.entry(batch.partition).or_insert_with(|| {
                    joining.push(batch.partition);
                    Part { stream: batch.stream, sequences: batch.sequences() }
                });
                part.sequences.end = batch.sequences().end;
            }
        }
        joining
    }

    /// Makes a batch part of the open transaction.
    pub(super) fn enrol(&self, mut draft: Draft) -> Draft {
        let (open, partition) = (self.open.as_ref().expect("a request opens one"), draft.first.partition);
        let earlier = draft.first.sequence - open.parts[&partition].sequences.start;
        draft.base_sequence = self.first_sequences.get(&partition).unwrap_or(&0) + earlier;
        draft.producer = Some(self.transactor.producer);
        if open.will_abort {
            draft.first.producer = Stamp::ABORTED;
        }
        draft
    }

    pub(super) fn on_ready(&mut self, shared: &mut Shared, window: &mut Window) -> Result<()> {
        let before = self.transactor.producer;
        match self.coordinator.on_ready(shared, &mut self.transactor)? {
            Some(Call::Add(_)) => self.cleared = window.numbers().end,
            Some(Call::End { .. }) => self.conclude(shared, window),
            None => {}
        }
        if self.transactor.producer != before {
            self.first_sequences.clear();
        }
        Ok(())
    }

    fn conclude(&mut self, shared: &mut Shared, window: &mut Window) {
        let (open, now_ns) = (self.open.take().expect("only an open one is ended"), shared.clock.now_ns());
        let mut records = 0;
        for (&partition, Part { stream, sequences }) in &open.parts {
            records += sequences.end - sequences.start;
            *self.first_sequences.entry(partition).or_default() += sequences.end - sequences.start;
            if open.will_abort {
                window.rewind(*stream, sequences.start);
            }
        }
        open.time(shared, now_ns);
        let (tally, window_ns) = (&mut shared.tally, &shared.schedule.window_ns);
        if open.will_abort {
            tally.transactions.aborts += 1;
            tally.transactions.aborted_records += records;
        } else {
            tally.transactions.commits.add(1, window_ns, now_ns);
            tally.records.committed.add(records, window_ns, now_ns);
        }
    }

    pub(super) fn check_timeouts(&mut self, shared: &mut Shared, deadlines: Deadlines) -> Result<()> {
        self.coordinator.check_timeouts(shared, deadlines)
    }

    /// A transaction that the run leaves open may be read or not, and is timed by its wait so far.
    pub(super) fn close(&self, shared: &mut Shared, producer: u32, now_ns: u64) {
        let Some(open) = &self.open else { return };
        for (&partition, part) in &open.parts {
            shared.ledger.excuse(producer, partition, part.sequences.clone());
        }
        open.time(shared, now_ns);
    }
}

impl Open {
    fn time(&self, shared: &mut Shared, now_ns: u64) {
        let (tally, window_ns) = (&mut shared.tally.transactions, &shared.schedule.window_ns);
        if !self.will_abort && window_ns.contains(&self.intended_ns) {
            tally.whole.record(now_ns - self.intended_ns, 1);
            if let Some(ending_ns) = self.ending_ns {
                tally.commit.record(now_ns - ending_ns, 1);
            }
        }
    }
}
