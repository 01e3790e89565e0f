//! The consumer's connection to one node: one fetch always in flight, and every record checked and timed.
//!
//! When the partitions that the node leads change, it starts again on a new connection. So no two fetches
//! for a partition are ever in flight, and a record that is read twice is twice in the log.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::link::Link;
use super::poller::Token;
use super::routes::{Generation, NodeIndex};
use super::schedule::MILLISECOND_NS;
use super::{Deadlines, Shared};
use crate::wire::batch::Batch;
use crate::wire::fetch::{Fetched, MAX_WAIT_MS, Session};
use crate::wire::{error_name, is_retriable};

pub(super) struct Consumer {
    node: NodeIndex,
    link: Option<Link>,
    session: Session,
    pub(super) partitions: Vec<u32>,
    /// The partitions whose offset the last reply moved, which are all that a session needs to hear of.
    moved: Vec<u32>,
    sent_ns: u64,
    sent_in: Generation,
    /// When the last reply without an error came, or the partitions changed.
    answered_ns: u64,
    /// Set while no fetch is in flight.
    fetch_in: Option<Generation>,
    last_failure: Option<String>,
}

impl Consumer {
    pub(super) fn new(node: NodeIndex, partitions: Vec<u32>, link: Option<Link>, shared: &Shared) -> Self {
        Self {
            node,
            link,
            session: Session::new(shared.versions.fetch, shared.topic),
            fetch_in: (!partitions.is_empty()).then_some(shared.routes.generation),
            partitions,
            moved: Vec::new(),
            sent_ns: 0,
            sent_in: shared.routes.generation,
            answered_ns: shared.clock.now_ns(),
            last_failure: None,
        }
    }

    /// Starts a fetch, unless one is in flight or must wait for newer routes, and sends what the socket takes.
    pub(super) fn fetch(&mut self, shared: &mut Shared) -> Result<()> {
        if self.fetch_in.take_if(|generation| *generation <= shared.routes.generation).is_some() {
            let (address, token) = (shared.routes.address(self.node), Token::Consumer(self.node));
            let link = match &mut self.link {
                Some(link) => link,
                None => self.link.insert(Link::open(address, &shared.poller, token)?),
            };
            let named = if self.session.is_incremental() { &self.moved } else { &self.partitions };
            let offsets = named.iter().map(|&partition| (partition, shared.read_offsets[partition as usize]));
            self.session.encode(&mut link.outbox, offsets);
            self.moved.clear();
            (self.sent_ns, self.sent_in) = (shared.clock.now_ns(), shared.routes.generation);
        }
        match self.link.as_mut().map(|link| link.flush(&shared.poller)) {
            Some(Err(error)) => self.disconnect(shared, error),
            _ => Ok(()),
        }
    }

    pub(super) fn on_ready(&mut self, shared: &mut Shared) -> Result<()> {
        let Some(link) = &mut self.link else { return Ok(()) };
        if let Err(error) = link.receive() {
            return self.disconnect(shared, error);
        }
        while let Some(reply) = link.next_reply()? {
            ensure!(self.fetch_in.is_none(), "the broker sent a reply to no request");
            let now_ns = shared.clock.now_ns();
            let mut failure = None;
            self.session.decode(reply, |fetched| {
                if fetched.error_code != 0 {
                    failure = Some(count_failure(shared, &fetched)?);
                } else if read_partition(shared, &fetched, now_ns)? {
                    self.moved.push(fetched.partition);
                    shared.progressed_ns = now_ns;
                }
                Ok(())
            })?;
            if failure.is_some() {
                (self.fetch_in, self.last_failure) = (Some(shared.routes.retry_in(self.sent_in)?), failure);
            } else {
                (self.fetch_in, self.answered_ns) = (Some(self.sent_in), now_ns);
            }
        }
        self.fetch(shared)
    }

    fn disconnect(&mut self, shared: &mut Shared, error: anyhow::Error) -> Result<()> {
        if !shared.settings.idempotent {
            return Err(error);
        }
        shared.tally.retries.failed_connections += 1;
        (self.link, self.last_failure) = (None, Some(format!("{error:#}")));
        self.session = Session::new(shared.versions.fetch, shared.topic);
        self.fetch_in = Some(shared.routes.retry_in(self.sent_in)?);
        self.fetch(shared)
    }

    pub(super) fn check_timeouts(&mut self, shared: &mut Shared, deadlines: Deadlines) -> Result<()> {
        let wait_ns = u64::from(MAX_WAIT_MS) * MILLISECOND_NS;
        if self.link.is_some() && self.fetch_in.is_none() && self.sent_ns + wait_ns < deadlines.reply_ns {
            let address = shared.routes.address(self.node);
            self.disconnect(shared, anyhow!("the broker at {address} did not answer a Fetch in time"))?;
        }
        if let Some(why) = &self.last_failure
            && self.answered_ns + wait_ns < deadlines.success_ns
        {
            bail!("no fetch succeeded within --timeout: {why}");
        }
        Ok(())
    }

    pub(super) fn has_answered_since(&self, at_ns: u64) -> bool {
        self.partitions.is_empty() || self.answered_ns > at_ns
    }
}

/// Describes a partition's error. One that cannot be retried ends the run.
#[cold]
fn count_failure(shared: &mut Shared, fetched: &Fetched) -> Result<String> {
    let name = error_name(fetched.error_code);
    let failure = format!("fetching partition {} failed with {name}", fetched.partition);
    ensure!(shared.settings.idempotent && is_retriable(fetched.error_code), failure);
    *shared.tally.retries.fetched_partitions.entry(name).or_default() += 1;
    Ok(failure)
}

/// Reads one partition's batches, and says whether its offset moved.
fn read_partition(shared: &mut Shared, fetched: &Fetched, now_ns: u64) -> Result<bool> {
    let &Fetched { partition, high_watermark, mut records, .. } = fetched;
    let index = partition as usize;
    let end = shared.end_offsets.get_mut(index).context("a Fetch reply names an unknown partition")?;
    *end = high_watermark.max(*end);

    let before = shared.read_offsets[index];
    while let Some(batch) = Batch::split_off(&mut records)? {
        read_batch(shared, partition, &batch, now_ns)?;
        shared.read_offsets[index] = batch.next_offset().max(shared.read_offsets[index]);
    }
    Ok(shared.read_offsets[index] != before)
}

fn read_batch(shared: &mut Shared, partition: u32, batch: &Batch, now_ns: u64) -> Result<()> {
    if !batch.crc_matches() {
        shared.ledger.read_corrupt();
        return Ok(());
    }
    ensure!(
        !batch.is_compressed(),
        "the broker compresses batches: give --topic-config compression.type=producer"
    );
    // A batch's records were all due at once, so they take one entry in the histogram.
    let (mut records, mut intended_ns) = (0, 0);
    let parsed = batch.stamps(shared.settings.record_bytes, |stamp| {
        if stamp.partition == partition {
            shared.ledger.read(stamp.producer, partition, stamp.sequence);
        } else {
            shared.ledger.read_corrupt();
        }
        (records, intended_ns) = (records + 1, stamp.intended_ns);
    });
    if parsed.is_err() {
        shared.ledger.read_corrupt();
    }
    shared.tally.records.read.add(records, &shared.schedule.window_ns, now_ns);
    if records > 0 && shared.schedule.window_ns.contains(&intended_ns) {
        shared.tally.e2e.record(now_ns.saturating_sub(intended_ns), records);
    }
    Ok(())
}
