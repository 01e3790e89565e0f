//! The consumer's connection to one node: one fetch always in flight, and every record checked and timed.

use anyhow::{Context, Result, ensure};

use super::Shared;
use super::link::Link;
use super::schedule::MILLISECOND_NS;
use crate::cluster::Leader;
use crate::wire::batch::Batch;
use crate::wire::error_name;
use crate::wire::fetch::{Fetched, MAX_WAIT_MS, Session};

pub(super) struct Consumer {
    link: Link,
    session: Session,
    partitions: Vec<u32>,
    /// The partitions whose offset the last reply moved, which are all that a session needs to hear of.
    moved: Vec<u32>,
    sent_ns: u64,
}

impl Consumer {
    pub(super) fn new(link: Link, leader: &Leader, topic: &str) -> Self {
        let session = Session::new(leader.fetch_version, topic);
        Self { link, session, partitions: leader.partitions.clone(), moved: Vec::new(), sent_ns: 0 }
    }

    pub(super) fn fetch(&mut self, shared: &Shared) -> Result<()> {
        let named = if self.session.is_incremental() { &self.moved } else { &self.partitions };
        let offsets = named.iter().map(|&partition| (partition, shared.read_offsets[partition as usize]));
        self.session.encode(&mut self.link.outbox, offsets);
        self.moved.clear();
        self.sent_ns = shared.clock.now_ns();
        self.link.flush(&shared.poller)
    }

    pub(super) fn on_ready(&mut self, shared: &mut Shared) -> Result<()> {
        self.link.receive()?;
        while let Some(reply) = self.link.next_reply()? {
            let now_ns = shared.clock.now_ns();
            self.session.decode(reply, |fetched| {
                if read_partition(shared, &fetched, now_ns)? {
                    self.moved.push(fetched.partition);
                    shared.progressed_ns = now_ns;
                }
                Ok(())
            })?;
            self.fetch(shared)?;
        }
        self.link.flush(&shared.poller)
    }

    pub(super) fn check_timeout(&self, sent_after_ns: u64) -> Result<()> {
        ensure!(
            self.sent_ns + u64::from(MAX_WAIT_MS) * MILLISECOND_NS >= sent_after_ns,
            "the broker at {} did not answer a Fetch within --timeout",
            self.link.address
        );
        Ok(())
    }

    pub(super) fn has_answered_since(&self, at_ns: u64) -> bool {
        self.sent_ns > at_ns
    }
}

/// Reads one partition's batches, and says whether its offset moved.
fn read_partition(shared: &mut Shared, fetched: &Fetched, now_ns: u64) -> Result<bool> {
    let &Fetched { partition, error_code, high_watermark, mut records } = fetched;
    ensure!(error_code == 0, "fetching partition {partition} failed with {}", error_name(error_code));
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
    shared.tally.read.add(records, &shared.schedule.window_ns, now_ns);
    if records > 0 && shared.schedule.window_ns.contains(&intended_ns) {
        shared.tally.e2e.record(now_ns.saturating_sub(intended_ns), records);
    }
    Ok(())
}
