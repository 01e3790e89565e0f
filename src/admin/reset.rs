//! Works out new offsets for a group, and commits them if asked to.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Error, Result, counted};
use crate::client::{self, Client, Offsets, Place, Topic, TopicPartition};

/// An offset outside its partition becomes the nearest one inside.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ResetTarget {
    Earliest,
    Latest,
    Offset(i64),
    /// The first record stamped at or after these milliseconds since 1970, or else the end.
    TimeMs(i64),
    /// From the committed offset.
    ShiftBy(i64),
}

pub(crate) struct Reset<'a> {
    pub(crate) group: &'a str,
    /// Each with some partitions, or with none for all. No topics means wherever the group has committed.
    pub(crate) topics: &'a [(String, Vec<i32>)],
    pub(crate) target: ResetTarget,
    pub(crate) execute: bool,
    pub(crate) spelling: Spelling,
}

/// How the caller's user names topics and an offset, for the advice in errors.
pub(crate) struct Spelling {
    pub(crate) topics: &'static str,
    pub(crate) offset: &'static str,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct ResetOutcome {
    /// Null if the group did not exist.
    pub(crate) members: Option<usize>,
    pub(crate) partitions: Vec<OffsetChange>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct OffsetChange {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) old_offset: Option<i64>,
    pub(crate) new_offset: i64,
}

impl Reset<'_> {
    pub(crate) fn run(&self, client: &mut Client, warn: &mut dyn FnMut(String)) -> Result<ResetOutcome> {
        let name = self.group;
        if let ResetTarget::Offset(number @ ..0) | ResetTarget::TimeMs(number @ ..0) = self.target {
            return Err(Error::Invalid(format!("an offset or a time cannot be negative, as {number} is")));
        }
        let members = client.group(name)?.map(|group| group.members.len());
        match members {
            None if self.topics.is_empty() => return Err(client::Error::missing_group(name).into()),
            Some(count @ 1..) if self.execute => {
                let busy = counted(count, "member");
                return Err(Error::Conflict(format!(
                    "group {name:?} has {busy}: stop its consumers, then reset it"
                )));
            }
            _ => {}
        }
        let committed = client.committed(name)?;
        let partitions = self.scope(client, &committed)?;
        let planned = self.plan(client, &partitions, &committed, warn)?;
        if self.execute {
            client.set_committed(name, &planned)?;
        }
        let changes = planned.into_iter().map(|(partition, new_offset)| OffsetChange {
            old_offset: committed.get(&partition).copied(),
            topic: partition.topic,
            partition: partition.index,
            new_offset,
        });
        Ok(ResetOutcome { members, partitions: changes.collect() })
    }

    fn scope(&self, client: &mut Client, committed: &Offsets) -> Result<Vec<TopicPartition>> {
        let mut partitions = BTreeSet::new();
        for (topic, indexes) in self.topics {
            partitions.extend(client.topic(topic)?.select(indexes)?);
        }
        if self.topics.is_empty() {
            let names: BTreeSet<&str> = committed.keys().map(|partition| partition.topic.as_str()).collect();
            let topics = client.existing_topics(&Vec::from_iter(names))?;
            partitions
                .extend(topics.iter().flat_map(Topic::all_partitions).filter(|p| committed.contains_key(p)));
        }
        if partitions.is_empty() {
            let (name, option) = (self.group, self.spelling.topics);
            return Err(Error::Conflict(format!(
                "group {name:?} has committed nothing: name a topic with {option}"
            )));
        }
        Ok(Vec::from_iter(partitions))
    }

    fn plan(
        &self,
        client: &mut Client,
        partitions: &[TopicPartition],
        committed: &Offsets,
        warn: &mut dyn FnMut(String),
    ) -> Result<Offsets> {
        if let ResetTarget::TimeMs(time_ms) = self.target {
            return Ok(client.offsets(partitions, Place::Time(time_ms))?);
        }
        let (starts, ends) =
            (client.offsets(partitions, Place::Start)?, client.offsets(partitions, Place::End)?);
        let mut planned = Offsets::new();
        for partition in partitions {
            let (start, end) = (starts[partition], ends[partition]);
            let wanted = match (self.target, committed.get(partition)) {
                (ResetTarget::Offset(offset), _) => offset,
                (ResetTarget::ShiftBy(shift), Some(offset)) => offset.saturating_add(shift),
                (ResetTarget::ShiftBy(_), None) => {
                    let option = self.spelling.offset;
                    return Err(Error::Conflict(format!(
                        "there is no commit to shift from in {partition}: use {option}"
                    )));
                }
                (ResetTarget::Earliest, _) => start,
                _ => end,
            };
            let allowed = wanted.min(end).max(start);
            if allowed != wanted {
                warn(format!("{partition} has offsets {start} to {end}, so {wanted} becomes {allowed}"));
            }
            planned.insert(partition.clone(), allowed);
        }
        Ok(planned)
    }
}
