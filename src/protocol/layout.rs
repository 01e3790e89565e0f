//! DescribeLayout and MoveReplicas, corelog's own requests. Kafka's cannot name a follower's shard or a
//! move's rate.
//!
//! They have the classic request and response headers, and ApiVersions does not list them. The bodies are
//! Borsh, so changing a type here needs a new version. A reply is a `Result` whose error is the same in
//! every version. Any shard answers.

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::{BufMut, BytesMut};

use super::Malformed;
use super::reader::Reader;
use super::writer::{PREFIX_BYTES, Writer, prefix};
use crate::types::{BrokerId, ShardIndex};

pub(crate) const VERSION: i16 = 0;
/// The most partitions in one page of a layout, and in one request to move them.
pub(crate) const MAX_PARTITIONS: usize = 2_000;
/// Decoded, a request takes at most eight times its size.
const MAX_REQUEST_BYTES: usize = 1 << 20;
const CLASSIC: Writer = Writer { flexible: false, topic_ids: false };

pub(crate) trait Call: BorshSerialize + BorshDeserialize {
    const API_KEY: i16;
    type Answer: BorshSerialize + BorshDeserialize;
}

/// Kafka's error code, and a message for people.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Failure {
    pub(crate) code: i16,
    pub(crate) message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct DescribeLayout {
    /// Only this topic, if it exists.
    pub(crate) topic: Option<String>,
    /// The topic and partition at which the page starts.
    pub(crate) from: (String, u32),
}

impl Call for DescribeLayout {
    const API_KEY: i16 = 10_002;
    type Answer = Page;
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Page {
    /// Of the broker's metadata. It rises with every change.
    pub(crate) version: u64,
    pub(crate) layout: Layout,
    pub(crate) next: Option<(String, u32)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Layout {
    /// All that are registered, in order of id.
    pub(crate) brokers: Vec<Broker>,
    /// In order of name.
    pub(crate) topics: Vec<Topic>,
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Broker {
    pub(crate) id: BrokerId,
    pub(crate) rack: Option<String>,
    pub(crate) shards: u16,
    pub(crate) state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum State {
    Down,
    Up,
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Topic {
    pub(crate) name: String,
    /// In order of index.
    pub(crate) partitions: Vec<Partition>,
}

pub(crate) type Replica = (BrokerId, ShardIndex);

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Partition {
    pub(crate) index: i32,
    /// With those that a move adds and removes.
    pub(crate) replicas: Vec<Replica>,
    pub(crate) leader: Option<BrokerId>,
    pub(crate) isr: Vec<BrokerId>,
    pub(crate) eligible: Vec<BrokerId>,
    /// As it is in force: never above the number of replicas.
    pub(crate) min_isr: u32,
    pub(crate) moving: Option<Move>,
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Move {
    pub(crate) adding: Vec<BrokerId>,
    pub(crate) removing: Vec<BrokerId>,
    pub(crate) bytes_per_second: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct MoveReplicas(pub(crate) Vec<Order>);

impl Call for MoveReplicas {
    const API_KEY: i16 = 10_003;
    type Answer = Moved;
}

/// The replicas that a partition is to have, the preferred leader first. One without a shard stays on its
/// own, or is given one.
pub(crate) type Target = Vec<(BrokerId, Option<ShardIndex>)>;

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Order {
    pub(crate) topic: String,
    pub(crate) index: i32,
    /// None cancels the move under way.
    pub(crate) target: Option<Target>,
    pub(crate) bytes_per_second: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Moved {
    /// A page of this version or a later one shows the changes.
    pub(crate) version: u64,
    /// In the order of the request.
    pub(crate) outcomes: Vec<Result<(), Failure>>,
}

impl Layout {
    pub(crate) fn broker(&self, id: BrokerId) -> Option<&Broker> {
        self.brokers.binary_search_by_key(&id, |broker| broker.id).ok().map(|at| &self.brokers[at])
    }

    pub(crate) fn is_up(&self, id: BrokerId) -> bool {
        self.broker(id).is_some_and(|broker| broker.state == State::Up)
    }

    pub(crate) fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.binary_search_by_key(&name, |topic| &topic.name).ok().map(|at| &self.topics[at])
    }

    pub(crate) fn partition(&self, topic: &str, index: i32) -> Option<&Partition> {
        let partitions = &self.topic(topic)?.partitions;
        partitions.binary_search_by_key(&index, |partition| partition.index).ok().map(|at| &partitions[at])
    }

    /// Each with its topic's name.
    pub(crate) fn partitions(&self) -> impl Iterator<Item = (&str, &Partition)> {
        self.topics.iter().flat_map(|topic| topic.partitions.iter().map(|one| (topic.name.as_str(), one)))
    }

    /// Adds the page that follows.
    pub(crate) fn extend(&mut self, page: Layout) {
        self.brokers = page.brokers;
        for topic in page.topics {
            match self.topics.last_mut() {
                Some(last) if last.name == topic.name => last.partitions.extend(topic.partitions),
                _ => self.topics.push(topic),
            }
        }
    }
}

impl Partition {
    pub(crate) fn is_on(&self, broker: BrokerId) -> bool {
        self.replicas.iter().any(|replica| replica.0 == broker)
    }

    /// The replicas that it had before any move under way.
    pub(crate) fn origin(&self) -> impl Iterator<Item = Replica> {
        let added = |broker| self.moving.as_ref().is_some_and(|moving| moving.adding.contains(&broker));
        self.replicas.iter().copied().filter(move |replica| !added(replica.0))
    }

    /// The replicas that it has after any move under way, the preferred leader first.
    pub(crate) fn destination(&self) -> impl Iterator<Item = Replica> {
        let removed = |broker| self.moving.as_ref().is_some_and(|moving| moving.removing.contains(&broker));
        self.replicas.iter().copied().filter(move |replica| !removed(replica.0))
    }
}

/// A request whose body has not been read.
pub(crate) struct Envelope<'a> {
    pub(crate) key: i16,
    pub(crate) version: i16,
    pub(crate) correlation_id: i32,
    body: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Reads a frame without its length prefix.
    pub(crate) fn open(frame: &'a [u8]) -> Result<Self, Malformed> {
        if frame.len() > MAX_REQUEST_BYTES {
            return Err(Malformed::Field("more than the 1 MiB that one about the layout may have"));
        }
        let reader = &mut Reader::new(frame, false);
        let (key, version, correlation_id) = (reader.i16()?, reader.i16()?, reader.i32()?);
        let _client_id = reader.string()?;
        Ok(Self { key, version, correlation_id, body: &frame[reader.position()..] })
    }

    pub(crate) fn decode<C: Call>(&self) -> Result<C, Malformed> {
        decode(self.body)
    }

    /// The whole frame, with its length prefix.
    pub(crate) fn reply<A: BorshSerialize>(&self, answer: Result<A, Failure>) -> BytesMut {
        let mut out = BytesMut::new();
        CLASSIC.header(&mut out, self.correlation_id);
        finish(out, &answer)
    }
}

/// The whole frame, with its length prefix.
pub(crate) fn encode_request<C: Call>(call: &C, correlation_id: i32, client_id: &str) -> BytesMut {
    let mut out = BytesMut::zeroed(PREFIX_BYTES);
    out.put_i16(C::API_KEY);
    out.put_i16(VERSION);
    out.put_i32(correlation_id);
    CLASSIC.string(&mut out, Some(client_id));
    finish(out, call)
}

/// Reads a frame without its length prefix.
pub(crate) fn decode_reply<C: Call>(frame: &[u8]) -> Result<Result<C::Answer, Failure>, Malformed> {
    decode(frame.get(size_of::<i32>()..).ok_or(Malformed::Truncated)?)
}

fn finish(mut frame: BytesMut, body: &impl BorshSerialize) -> BytesMut {
    borsh::to_writer((&mut frame).writer(), body).expect("memory takes any write");
    let prefix = prefix(frame.len());
    frame[..PREFIX_BYTES].copy_from_slice(&prefix);
    frame
}

fn decode<T: BorshDeserialize>(body: &[u8]) -> Result<T, Malformed> {
    borsh::from_slice(body).map_err(|error| Malformed::Decode(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(frame: &[u8]) -> Result<MoveReplicas, Malformed> {
        Envelope::open(frame)?.decode()
    }

    #[test]
    fn a_request_is_read_whole_or_not_at_all() {
        let target = Some(vec![(BrokerId(2), Some(ShardIndex(1))), (BrokerId(3), None)]);
        let call =
            MoveReplicas(vec![Order { topic: "a".into(), index: 7, target, bytes_per_second: Some(9) }]);
        let frame = &encode_request(&call, 5, "me")[PREFIX_BYTES..];
        assert_eq!(read(frame), Ok(call));
        assert!((0..frame.len()).all(|length| read(&frame[..length]).is_err()));
        assert!(read(&[frame, &[0]].concat()).is_err());
    }

    #[test]
    fn a_false_count_or_a_huge_request_is_refused() {
        let mut frame = encode_request(&MoveReplicas(Vec::new()), 5, "me")[PREFIX_BYTES..].to_vec();
        frame.splice(frame.len() - 4.., u32::MAX.to_le_bytes());
        assert!(matches!(read(&frame), Err(Malformed::Decode(_))));
        frame.resize(MAX_REQUEST_BYTES + 1, 0);
        assert!(matches!(read(&frame), Err(Malformed::Field(_))));
    }
}
