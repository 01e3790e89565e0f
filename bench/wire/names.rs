//! The names of all that a run makes, and one numbering of the partitions of all its topics.
//!
//! Everywhere but on the wire, a partition is its number: those of the first topic, then those of the second.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bytes::BufMut;
use kafka_protocol::messages::{GroupId, TopicName, TransactionalId};

use super::{Reader, patch, put_string};

pub(crate) struct Names {
    /// The only topic's name, or what all the names begin with.
    pub(crate) stem: String,
    pub(crate) topics: Vec<TopicName>,
    pub(crate) partitions_each: u32,
}

impl Names {
    /// Random, so that no run can touch what it did not make.
    pub(crate) fn random(topics: u32, partitions_each: u32) -> Self {
        let stem = format!("corelog-bench-{:012x}", fastrand::u64(..1 << 48));
        let name = |topic| if topics == 1 { stem.clone() } else { format!("{stem}-{topic}") };
        let topics = (0..topics).map(|topic| TopicName(name(topic).into())).collect();
        Self { stem, topics, partitions_each }
    }

    pub(crate) fn group(&self, consumer: u32) -> GroupId {
        GroupId(format!("{}-group-{consumer}", self.stem).into())
    }

    pub(crate) fn transactional_id(&self, producer: u32) -> TransactionalId {
        TransactionalId(format!("{}-producer-{producer}", self.stem).into())
    }

    pub(crate) fn partitions(&self) -> u32 {
        self.topics.len() as u32 * self.partitions_each
    }

    /// `None` for a partition that is not the run's.
    pub(crate) fn number(&self, topic: &str, index: i32) -> Option<u32> {
        self.partitions_of(topic.as_bytes())?.nth(index.try_into().ok()?)
    }

    /// A partition's topic, and its index there.
    pub(super) fn locate(&self, partition: u32) -> (&TopicName, i32) {
        (&self.topics[(partition / self.partitions_each) as usize], (partition % self.partitions_each) as i32)
    }

    fn partitions_of(&self, name: &[u8]) -> Option<Range<u32>> {
        let topic: u32 = match self.topics.len() {
            1 => 0,
            _ => str::from_utf8(name.get(self.stem.len() + 1..)?).ok()?.parse().ok()?,
        };
        ((topic as usize) < self.topics.len())
            .then(|| topic * self.partitions_each..(topic + 1) * self.partitions_each)
    }

    pub(crate) fn describe(&self, partition: u32) -> String {
        let (topic, index) = self.locate(partition);
        match self.topics.len() {
            1 => format!("partition {index}"),
            _ => format!("partition {index} of {}", topic.as_str()),
        }
    }

    /// Each topic among these partitions, which must be in order, with their indexes in it and their numbers.
    pub(crate) fn by_topic(&self, partitions: &[u32]) -> Vec<(TopicName, Vec<(i32, u32)>)> {
        let each = self.partitions_each;
        let topic = |run: &[u32]| {
            let indexes = run.iter().map(|&partition| ((partition % each) as i32, partition));
            (self.topics[(run[0] / each) as usize].clone(), indexes.collect())
        };
        partitions.chunk_by(|a, b| a / each == b / each).map(topic).collect()
    }

    /// Appends a request's array of topics for partitions that come in order. `put` adds what follows an index.
    pub(super) fn put_partitions<T>(
        &self,
        out: &mut Vec<u8>,
        partitions: impl Iterator<Item = (u32, T)>,
        mut put: impl FnMut(&mut Vec<u8>, T) -> Result<()>,
    ) -> Result<()> {
        let (topics_at, mut topics) = (out.len(), 0u32);
        out.extend_from_slice(&[0; 4]);
        let (mut in_topic, mut count_at, mut count) = (0..0, 0, 0u32);
        for (partition, rest) in partitions {
            if !in_topic.contains(&partition) {
                let topic = partition / self.partitions_each;
                in_topic = topic * self.partitions_each..(topic + 1) * self.partitions_each;
                put_string(out, &self.topics[topic as usize]);
                (topics, count_at, count) = (topics + 1, out.len(), 0);
                out.put_u32(0);
            }
            count += 1;
            patch(out, count_at, count.to_be_bytes());
            out.extend_from_slice(&(partition - in_topic.start).to_be_bytes());
            put(out, rest)?;
        }
        patch(out, topics_at, topics.to_be_bytes());
        Ok(())
    }

    /// Reads a reply's array of topics. `read` takes what follows each partition's index.
    pub(super) fn read_partitions<'a>(
        &self,
        reply: &mut Reader<'a>,
        mut read: impl FnMut(u32, &mut Reader<'a>) -> Result<()>,
    ) -> Result<()> {
        for _topic in 0..reply.length()? {
            let in_topic = self.partitions_of(reply.string()?).context("a reply names an unknown topic")?;
            for _partition in 0..reply.length()? {
                let index = reply.i32()? as u32;
                ensure!(index < self.partitions_each, "a reply names an unknown partition");
                read(in_topic.start + index, reply)?;
            }
        }
        Ok(())
    }
}
