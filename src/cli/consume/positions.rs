//! Where `consume` is in each partition: the offset after the last record that it has wholly printed.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use crate::admin::records::{Start, range, resolve};
use crate::cli::Usage;
use crate::cli::output::note;
use crate::client::{Client, Offsets, Place, TopicPartition};

pub(super) struct Positions {
    start: Start,
    /// The partitions that existed at the start. All of a later one is new, so it is read from its beginning.
    original: BTreeSet<TopicPartition>,
    /// Where each was started without a commit. The end moves, so a second look could skip records.
    started: Offsets,
    pub(super) next: Offsets,
    /// Where to stop, with `--exit-at-end`.
    ends: Option<Offsets>,
}

impl Positions {
    pub(super) fn new(start: Start, exit_at_end: bool) -> Self {
        Self {
            start,
            original: BTreeSet::new(),
            started: Offsets::new(),
            next: Offsets::new(),
            ends: exit_at_end.then(Offsets::new),
        }
    }

    pub(super) fn set_original(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.original = partitions.iter().cloned().collect();
        if matches!(self.start, Start::At(_)) && self.original.len() > 1 {
            bail!(Usage("an offset belongs to one partition: name one topic, and add --partition"));
        }
        Ok(())
    }

    /// Starts on those of `partitions` that have no position yet.
    pub(super) fn add(
        &mut self,
        client: &mut Client,
        partitions: &[TopicPartition],
        committed: &Offsets,
    ) -> Result<()> {
        let added = Vec::from_iter(partitions.iter().filter(|p| !self.next.contains_key(p)).cloned());
        let (mut original, mut later) = (Vec::new(), Vec::new());
        for partition in added.iter().cloned() {
            match committed.get(&partition).or(self.started.get(&partition)) {
                Some(&offset) => drop(self.next.insert(partition, offset)),
                None if self.original.contains(&partition) => original.push(partition),
                None => later.push(partition),
            }
        }
        let resolved = resolve(client, &original, self.start)?;
        self.started.extend(resolved.clone());
        self.next.extend(resolved);
        self.next.extend(client.offsets(&later, Place::Start)?);
        if let Some(ends) = &mut self.ends {
            ends.extend(
                client.offsets(
                    &Vec::from_iter(added.into_iter().filter(|p| !ends.contains_key(p))),
                    Place::End,
                )?,
            );
        }
        Ok(())
    }

    /// The offset at which reading stops.
    pub(super) fn end(&self, partition: &TopicPartition) -> i64 {
        self.ends.as_ref().and_then(|ends| ends.get(partition).copied()).unwrap_or(i64::MAX)
    }

    pub(super) fn unfinished(&self) -> Offsets {
        self.next
            .iter()
            .filter(|(partition, next)| **next < self.end(partition))
            .map(|(p, next)| (p.clone(), *next))
            .collect()
    }

    /// Moves a position that the partition no longer has to the nearest one that it has.
    pub(super) fn recover(&mut self, client: &mut Client, partition: &TopicPartition) -> Result<()> {
        let ((start, end), old) = (range(client, partition)?, self.next[partition]);
        let new = old.min(end).max(start);
        if new != old {
            note(format_args!(
                "warning: {partition} has offsets {start} to {end}, so reading moves from {old} to {new}"
            ));
        }
        self.next.insert(partition.clone(), new);
        if let Some(stop) = self.ends.as_mut().and_then(|ends| ends.get_mut(partition)) {
            *stop = end.min(*stop);
        }
        Ok(())
    }
}
