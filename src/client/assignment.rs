//! What the members of a classic consumer group tell each other: subscriptions, assignments, and the range
//! assignor that turns the one into the other.
//!
//! Any client may have written these bytes, and the kafka-protocol crate allocates for whatever count it
//! reads. So they are read here, and only the fields that every version begins with.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition as AssignedTopic;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::Encodable;

use super::{TopicPartition, by_topic};

pub(super) const PROTOCOL_TYPE: &str = "consumer";
pub(super) const ASSIGNOR: &str = "range";
const VERSION: i16 = 0;

pub(super) fn write_subscription(topics: &[String]) -> Bytes {
    let topics = topics.iter().map(|topic| topic.clone().into()).collect();
    versioned(&ConsumerProtocolSubscription::default().with_topics(topics))
}

pub(super) fn write_assignment(partitions: &[TopicPartition]) -> Bytes {
    let topic = |name, indexes| AssignedTopic::default().with_topic(name).with_partitions(indexes);
    let topics = by_topic(partitions.iter().map(|partition| (partition, partition.index)), topic);
    versioned(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics))
}

fn versioned(message: &impl Encodable) -> Bytes {
    let mut bytes = Vec::new();
    bytes.put_i16(VERSION);
    message.encode(&mut bytes, VERSION).expect("the names are those of topics that exist");
    bytes.into()
}

pub(super) fn read_subscription(mut bytes: &[u8]) -> Option<Vec<String>> {
    bytes.try_get_i16().ok()?;
    (0..bytes.try_get_i32().ok()?).map(|_| read_text(&mut bytes)).collect()
}

/// No bytes at all is how a broker says that nothing is assigned.
pub(super) fn read_assignment(mut bytes: &[u8]) -> Option<Vec<TopicPartition>> {
    let mut partitions = Vec::new();
    if bytes.is_empty() {
        return Some(partitions);
    }
    bytes.try_get_i16().ok()?;
    for _ in 0..bytes.try_get_i32().ok()? {
        let topic = read_text(&mut bytes).filter(|topic| crate::metadata::name::check(topic).is_ok())?;
        for _ in 0..bytes.try_get_i32().ok()? {
            partitions.push(TopicPartition::new(&topic, bytes.try_get_i32().ok()?));
        }
    }
    Some(partitions)
}

fn read_text(bytes: &mut &[u8]) -> Option<String> {
    let size_bytes = usize::try_from(bytes.try_get_i16().ok()?).ok()?;
    String::from_utf8(bytes.split_off(..size_bytes)?.to_vec()).ok()
}

/// Gives each topic's subscribers, in order of their ids, a run of its partitions. The first get the extras.
pub(super) fn assign_ranges<'a>(
    subscriptions: &'a BTreeMap<String, Vec<String>>,
    partition_counts: &BTreeMap<String, usize>,
) -> BTreeMap<&'a str, Vec<TopicPartition>> {
    let mut assigned: BTreeMap<&str, Vec<_>> =
        subscriptions.keys().map(|id| (id.as_str(), Vec::new())).collect();
    for (topic, &count) in partition_counts {
        let subscribers: Vec<_> = subscriptions.iter().filter(|(_, topics)| topics.contains(topic)).collect();
        let mut indexes = 0..count as i32;
        for (rank, (member, _)) in subscribers.iter().enumerate() {
            let share = count / subscribers.len() + usize::from(rank < count % subscribers.len());
            let run = indexes.by_ref().take(share).map(|index| TopicPartition::new(topic, index));
            assigned.entry(member.as_str()).or_default().extend(run);
        }
    }
    assigned
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_cover_each_topic_once_among_its_subscribers() {
        let member =
            |id: &str, topics: &[&str]| (id.to_owned(), topics.iter().map(|t| t.to_string()).collect());
        let members = [member("x", &["a", "b"]), member("y", &["a", "gone"]), member("z", &["b"])].into();
        let assigned = assign_ranges(&members, &[("a".into(), 5), ("b".into(), 1)].into());
        let of = |id: &str| {
            Vec::from_iter(assigned[id].iter().map(|p| format!("{}{}", p.topic, p.index))).join(" ")
        };
        assert_eq!([of("x"), of("y"), of("z")], ["a0 a1 a2 b0", "a3 a4", ""]);
    }

    #[test]
    fn what_is_written_is_read_back_and_false_counts_are_refused() {
        let partitions =
            [("a", 0), ("a", 2), ("b", 1)].map(|(topic, index)| TopicPartition::new(topic, index));
        assert_eq!(read_assignment(&write_assignment(&partitions)).unwrap(), partitions);
        assert_eq!(read_subscription(&write_subscription(&["a".into(), "b".into()])).unwrap(), ["a", "b"]);
        let two_billion_topics = [0, 0, 0x7f, 0xff, 0xff, 0xff];
        assert_eq!(read_assignment(&two_billion_topics), None);
        assert_eq!(read_subscription(&two_billion_topics), None);
    }
}
