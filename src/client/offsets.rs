//! Looks up offsets in partitions, and reads and writes those that a group has committed.

use std::time::{Duration, Instant};

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest};

use super::error::{check, worst};
use super::{Client, Error, Offsets, Result, TopicPartition, by_topic, group_id};

/// The replica id of a client, and the generation of one that is no member.
const NONE: i32 = -1;
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;
/// How long a description waits for a partition that is between leaders.
const GRACE: Duration = Duration::from_secs(2);

/// A place in any partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Start,
    End,
    /// The first record stamped at or after these milliseconds since 1970, or else the end.
    Time(i64),
}

impl Client {
    /// An offset for each of the partitions.
    pub(crate) fn offsets(&mut self, partitions: &[TopicPartition], place: Place) -> Result<Offsets> {
        match place {
            Place::Start => self.list_offsets(partitions, EARLIEST),
            Place::End => self.list_offsets(partitions, LATEST),
            Place::Time(time_ms) => {
                // The ends come first, so that a record written between the two look-ups is not skipped.
                let mut offsets = self.offsets(partitions, Place::End)?;
                offsets
                    .extend(self.list_offsets(partitions, time_ms)?.into_iter().filter(|(_, at)| *at >= 0));
                Ok(offsets)
            }
        }
    }

    /// The starts of those of the partitions that can say soon.
    pub(crate) fn available_starts(&mut self, partitions: &[TopicPartition]) -> Result<Offsets> {
        self.available_offsets(partitions, EARLIEST)
    }

    /// The ends of those of the partitions that can say soon. A new leader cannot while too few replicas are
    /// in sync.
    pub(crate) fn available_ends(&mut self, partitions: &[TopicPartition]) -> Result<Offsets> {
        self.available_offsets(partitions, LATEST)
    }

    fn available_offsets(&mut self, partitions: &[TopicPartition], timestamp: i64) -> Result<Offsets> {
        let (mut offsets, mut first_failure) = (Offsets::new(), None);
        let outcome = self.retry(|client| match client.add_offsets(partitions, timestamp, &mut offsets) {
            Err(error)
                if error.may_pass() && first_failure.get_or_insert_with(Instant::now).elapsed() > GRACE =>
            {
                Ok(())
            }
            outcome => outcome,
        });
        match outcome {
            Ok(()) | Err(Error::TimedOut { .. }) => Ok(offsets),
            Err(error) => Err(error),
        }
    }

    fn list_offsets(&mut self, partitions: &[TopicPartition], timestamp: i64) -> Result<Offsets> {
        let mut offsets = Offsets::new();
        self.retry(|client| client.add_offsets(partitions, timestamp, &mut offsets))?;
        Ok(offsets)
    }

    /// One attempt, for the partitions that `offsets` lacks.
    fn add_offsets(
        &mut self,
        partitions: &[TopicPartition],
        timestamp: i64,
        offsets: &mut Offsets,
    ) -> Result<()> {
        let part =
            |index| ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp);
        let topic = |name, parts| ListOffsetsTopic::default().with_name(name).with_partitions(parts);
        let request = ListOffsetsRequest::default()
            .with_replica_id(NONE.into())
            .with_isolation_level(self.reads_committed.into());
        let mut failures = Vec::new();
        let lacking = partitions.iter().filter(|partition| !offsets.contains_key(partition));
        let work =
            self.by_leader(lacking.map(|partition| (partition, part(partition.index))), &mut failures)?;
        let requests =
            work.into_iter().map(|(to, parts)| (to, request.clone().with_topics(by_topic(parts, topic))));
        for reply in self.call_each(&requests.collect::<Vec<_>>()) {
            for topic in
                reply.map_err(|error| failures.push(error)).into_iter().flat_map(|reply| reply.topics)
            {
                for found in topic.partitions {
                    let partition = TopicPartition::new(&topic.name, found.partition_index);
                    match check(found.error_code, None, format_args!("look up an offset in {partition}")) {
                        Ok(()) => _ = offsets.insert(partition, found.offset),
                        Err(error) => failures.push(error),
                    }
                }
            }
        }
        worst(failures)?;
        match partitions.iter().find(|partition| !offsets.contains_key(partition)) {
            Some(partition) => Err(Error::Protocol(format!("the broker gave no offset for {partition}"))),
            None => Ok(()),
        }
    }

    /// Everything that the group has committed.
    pub(crate) fn committed(&mut self, group: &str) -> Result<Offsets> {
        let request = OffsetFetchRequest::default()
            .with_group_id(group_id(group))
            .with_topics(None)
            .with_require_stable(self.reads_committed);
        let action = format!("read the offsets of group {group:?}");
        self.retry(|client| {
            let (_, coordinator) = client.coordinator(group)?;
            let reply = client.call(&coordinator, &request)?;
            check(reply.error_code, None, &action)?;
            let mut offsets = Offsets::new();
            for topic in reply.topics {
                for found in topic.partitions {
                    check(found.error_code, None, &action)?;
                    if found.committed_offset >= 0 {
                        offsets.insert(
                            TopicPartition::new(&topic.name, found.partition_index),
                            found.committed_offset,
                        );
                    }
                }
            }
            Ok(offsets)
        })
    }

    /// Commits from outside the group, which the broker allows only while it has no members.
    pub(crate) fn set_committed(&mut self, group: &str, offsets: &Offsets) -> Result<()> {
        self.commit(group, "", NONE, offsets)
    }

    pub(super) fn commit(
        &mut self,
        group: &str,
        member: &str,
        generation: i32,
        offsets: &Offsets,
    ) -> Result<()> {
        let parts = offsets.iter().map(|(partition, &offset)| {
            let part = OffsetCommitRequestPartition::default().with_partition_index(partition.index);
            (partition, part.with_committed_offset(offset))
        });
        let topic = |name, parts| OffsetCommitRequestTopic::default().with_name(name).with_partitions(parts);
        let request = OffsetCommitRequest::default()
            .with_group_id(group_id(group))
            .with_member_id(member.to_owned().into())
            .with_generation_id_or_member_epoch(generation)
            .with_topics(by_topic(parts, topic));
        self.retry(|client| {
            let (_, coordinator) = client.coordinator(group)?;
            let reply = client.call(&coordinator, &request)?;
            let mut results = reply.topics.iter().flat_map(|topic| &topic.partitions);
            results.try_for_each(|result| {
                check(result.error_code, None, format_args!("commit for group {group:?}"))
            })
        })
    }
}
