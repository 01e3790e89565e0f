//! The loop of `consume`: join, fetch, print, commit.
//!
//! A position moves only after the records before it have left for standard output, and only positions are
//! committed. So a group may see a record twice, but never skips one.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::layout::Layout;
use super::positions::Positions;
use super::{Arguments, outlet};
use crate::admin::records::batches;
use crate::cli::output::note;
use crate::client::{Aborted, Client, Fetched, Fetcher, Member, Offsets, TopicPartition};
use crate::record::{Damage, Records};
use crate::types::TopicId;

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// How often to look for new partitions, and for topics that were created anew.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Session<'a> {
    client: Client,
    arguments: &'a Arguments,
    layout: Layout<'a>,
    interrupt: Arc<AtomicBool>,
    member: Option<Member>,
    /// As first seen. The positions mean nothing in a later topic of the same name.
    topic_ids: BTreeMap<String, TopicId>,
    positions: Positions,
    committed: Offsets,
    /// Whole records that wait to be written.
    unwritten: Vec<u8>,
    /// Counts those in `unwritten` as gone.
    records_left: u64,
    reader_has_gone: bool,
    last_commit: Instant,
    last_refresh: Instant,
    last_activity: Instant,
}

impl<'a> Session<'a> {
    pub(super) fn new(
        client: Client,
        arguments: &'a Arguments,
        layout: Layout<'a>,
        interrupt: Arc<AtomicBool>,
    ) -> Self {
        Session {
            client,
            arguments,
            layout,
            interrupt,
            member: arguments.group.as_ref().map(|group| Member::new(group, &arguments.topics())),
            topic_ids: BTreeMap::new(),
            positions: Positions::new(arguments.start(), arguments.exit_at_end),
            committed: Offsets::new(),
            unwritten: Vec::new(),
            records_left: arguments.max_messages.unwrap_or(u64::MAX),
            reader_has_gone: false,
            last_commit: Instant::now(),
            last_refresh: Instant::now(),
            last_activity: Instant::now(),
        }
    }

    /// Prints records until there is a reason to stop.
    pub(super) fn read(&mut self) -> Result<()> {
        let partitions = self.chosen_partitions()?;
        self.positions.set_original(&partitions)?;
        self.check_topics()?;
        if self.member.is_none() {
            self.positions.add(&mut self.client, &partitions, &Offsets::new())?;
        }
        let mut fetcher = Fetcher::default();
        while self.records_left > 0 && !self.must_stop() {
            if self.must_join() {
                self.rejoin()?;
            }
            let unfinished = self.positions.unfinished();
            if self.arguments.exit_at_end && unfinished.is_empty() {
                break;
            }
            let fetched = fetcher.fetch(&mut self.client, &unfinished)?;
            if fetched.is_empty()
                && self.arguments.idle_timeout.is_some_and(|limit| self.last_activity.elapsed() > limit)
            {
                break;
            }
            self.print_all(fetched)?;
            self.reader_has_gone |= self.records_left > 0 && outlet::reader_has_gone();
            self.tend_group()?;
            self.refresh()?;
        }
        Ok(())
    }

    /// Commits, and leaves the group.
    pub(super) fn close(mut self) -> Result<()> {
        self.interrupt.store(false, Ordering::Relaxed);
        self.commit_before_letting_go()?;
        Ok(self.member.map_or(Ok(()), |member| member.leave(&mut self.client))?)
    }

    fn must_stop(&self) -> bool {
        self.reader_has_gone || self.interrupt.load(Ordering::Relaxed)
    }

    fn must_join(&self) -> bool {
        self.member.as_ref().is_some_and(Member::must_join)
    }

    fn chosen_partitions(&mut self) -> Result<Vec<TopicPartition>> {
        let mut partitions = Vec::new();
        for name in self.arguments.topics() {
            partitions.extend(self.client.topic(&name)?.select(&self.arguments.partitions)?);
        }
        Ok(partitions)
    }

    fn check_topics(&mut self) -> Result<()> {
        let names = self.arguments.topics();
        for topic in self.client.existing_topics(&Vec::from_iter(names.iter().map(String::as_str)))? {
            if topic.id.is_some_and(|id| *self.topic_ids.entry(topic.name.clone()).or_insert(id) != id) {
                bail!(
                    "topic {:?} was deleted and created again: consume it anew, with --from-beginning for all of it",
                    topic.name
                );
            }
        }
        Ok(())
    }

    fn refresh(&mut self) -> Result<()> {
        if self.last_refresh.elapsed() < REFRESH_INTERVAL {
            return Ok(());
        }
        self.last_refresh = Instant::now();
        self.check_topics()?;
        if self.arguments.exit_at_end {
            return Ok(());
        }
        if let Some(member) = &mut self.member {
            return Ok(member.watch_partitions(&mut self.client)?);
        }
        let partitions = self.chosen_partitions()?;
        self.positions.add(&mut self.client, &partitions, &Offsets::new())
    }

    fn rejoin(&mut self) -> Result<()> {
        self.commit_before_letting_go()?;
        self.positions.next.clear();
        let member = self.member.as_mut().expect("only a member joins");
        let assigned = member.join(&mut self.client)?;
        self.committed = self.client.committed(member.group())?;
        self.positions.add(&mut self.client, &assigned, &self.committed)?;
        self.last_activity = Instant::now();
        // A start at the end must be on record, or the next owner would start at a later end.
        self.commit().map(drop)
    }

    fn tend_group(&mut self) -> Result<()> {
        let Some(member) = &mut self.member else { return Ok(()) };
        member.keep_alive(&mut self.client)?;
        if self.last_commit.elapsed() >= COMMIT_INTERVAL {
            self.commit()?;
        }
        Ok(())
    }

    /// False if the group refused. Nothing is committed once the reader has gone, as what it left in the pipe
    /// is lost.
    fn commit(&mut self) -> Result<bool> {
        self.last_commit = Instant::now();
        if self.member.is_none() || self.reader_has_gone {
            return Ok(true);
        }
        let moved = self
            .positions
            .next
            .iter()
            .filter(|(partition, next)| self.committed.get(partition) != Some(next));
        let moved: Offsets = moved.map(|(partition, next)| (partition.clone(), *next)).collect();
        if moved.is_empty() {
            return Ok(true);
        }
        self.check_topics()?;
        let member = self.member.as_mut().expect("only a member commits");
        let taken = member.commit(&mut self.client, &moved)?;
        if taken {
            self.committed.extend(moved);
        }
        Ok(taken)
    }

    fn commit_before_letting_go(&mut self) -> Result<()> {
        if !self.commit()? {
            note("warning: the group moved on before the last commit, so it will read some records again");
        }
        Ok(())
    }

    fn print_all(&mut self, fetched: Vec<(TopicPartition, Fetched)>) -> Result<()> {
        for (partition, fetched) in fetched {
            match fetched {
                _ if !self.positions.next.contains_key(&partition) => {}
                Fetched::OutOfRange => {
                    self.check_topics()?;
                    self.positions.recover(&mut self.client, &partition)?;
                }
                Fetched::Batches(bytes, aborted) => {
                    if self.print_batches(&partition, &bytes, aborted)?.is_break() {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    fn print_batches(
        &mut self,
        partition: &TopicPartition,
        bytes: &[u8],
        aborted: Aborted,
    ) -> Result<ControlFlow<()>> {
        let (mut next, end) = (self.positions.next[partition], self.positions.end(partition));
        let mut damage = None;
        for (after, batch) in batches(bytes, aborted) {
            match batch.map_or(Ok(Continue(())), |batch| self.print_batch(partition, batch, &mut next)) {
                Ok(Continue(())) => {}
                Ok(Break(())) => return Ok(Break(())),
                Err(error) => {
                    damage = Some(error.downcast::<Damage>()?);
                    break;
                }
            }
            // Past the offsets that compaction has emptied, too.
            next = next.max(after.min(end));
        }
        let flow = self.write_out(partition, next)?;
        damage.map_or(Ok(flow), Err).with_context(|| format!("cannot read {partition} at offset {next}"))
    }

    /// Moves `next` past each record that it adds to `unwritten`.
    fn print_batch(
        &mut self,
        partition: &TopicPartition,
        batch: &[u8],
        next: &mut i64,
    ) -> Result<ControlFlow<()>> {
        let (mut records, end) = (Records::open(batch)?, self.positions.end(partition));
        while let Some(record) = records.next()? {
            if !(*next..end).contains(&record.offset.0) {
                continue;
            }
            self.layout.write(&mut self.unwritten, partition, &record);
            (*next, self.records_left) = (record.offset.0 + 1, self.records_left - 1);
            let is_due = self.records_left == 0 || self.unwritten.len() >= outlet::PIECE_BYTES / 2;
            if is_due && self.write_out(partition, *next)?.is_break() {
                return Ok(Break(()));
            }
        }
        Ok(Continue(()))
    }

    /// Writes `unwritten`, and then moves the position to `next`. Breaks if nothing more should be
    /// printed from this fetch.
    fn write_out(&mut self, partition: &TopicPartition, next: i64) -> Result<ControlFlow<()>> {
        let mut written = 0;
        while written < self.unwritten.len() {
            let count = outlet::write_some(&self.unwritten[written..])?;
            self.reader_has_gone |= count.is_none();
            match count {
                Some(1..) => written += count.unwrap_or(0),
                _ if self.must_stop() => return Ok(Break(())),
                _ => {}
            }
            if written < self.unwritten.len() && !self.must_stop() {
                self.tend_group()?;
            }
        }
        if written > 0 {
            self.last_activity = Instant::now();
        }
        self.unwritten.clear();
        *self.positions.next.get_mut(partition).expect("only assigned partitions are printed") = next;
        self.tend_group()?;
        Ok(if self.records_left == 0 || self.must_stop() || self.must_join() {
            Break(())
        } else {
            Continue(())
        })
    }
}
