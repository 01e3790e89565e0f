//! The controller on a cluster that exists only as an image.

mod brokers;
mod elections;
mod moves;
mod placement;
mod random;
mod security;
mod sessions;
mod topics;

use kafka_protocol::ResponseError::{self, *};

use super::*;
use crate::metadata::{BrokerState, Partition, Registration, Topic};
use crate::types::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionId, ShardIndex};

const MIN_ISR: &str = "min.insync.replicas";
const UNCLEAN: &str = "unclean.leader.election.enable";

struct Cluster {
    image: Image,
    config: BrokerConfig,
    random: fastrand::Rng,
}

impl Cluster {
    fn empty() -> Self {
        let (config, _) = BrokerConfig::load(None, &[]).unwrap();
        Self { image: Image::default(), config, random: fastrand::Rng::with_seed(1) }
    }

    fn new(shards: u16) -> Self {
        let mut cluster = Self::empty();
        cluster.register(1, shards);
        cluster
    }

    /// Brokers 1 to `count`, with `shards` each.
    fn of(count: i32, shards: u16) -> Self {
        let mut cluster = Self::empty();
        (1..=count).for_each(|id| cluster.register(id, shards));
        cluster
    }

    /// Brokers 1 to 5 with two shards each, and a topic "t" of one partition.
    fn with_partition(replicas: &[i32], min_isr: usize) -> Self {
        let mut cluster = Self::of(5, 2);
        let settings = vec![(MIN_ISR.to_owned(), Some(min_isr.to_string()))];
        cluster.create(NewTopic { name: "t".to_owned(), settings, ..manual(&[(0, replicas)]) }).unwrap();
        cluster
    }

    /// Only the records change the image, and everything passes through its encoding, as on the quorum.
    fn run(&mut self, command: Command) -> Reply {
        let mut random_id = || TopicId(self.random.u128(..).to_be_bytes());
        let decision = decide(&self.image, &self.config, encoded(&command), &mut random_id);
        encoded(&decision.records).into_iter().for_each(|record| self.image.replay(record).unwrap());
        assert!(self.image == decision.image);
        assert!(encoded(&decision.reply) == decision.reply);
        decision.reply
    }

    /// Starts a broker, or restarts it after a crash that lost nothing.
    fn register(&mut self, id: i32, shards: u16) {
        let registration = Registration { shards, synced: true, ..self.next_run(id) };
        self.start(registration, None);
    }

    /// What a new process of the broker says if nothing has changed.
    fn next_run(&mut self, id: i32) -> Registration {
        let first = Registration {
            id: BrokerId(id),
            shards: 2,
            directories: vec!["a".to_owned()],
            ..Registration::default()
        };
        Registration {
            incarnation: self.random.u64(..),
            ..self.image.broker(first.id).cloned().unwrap_or(first)
        }
    }

    fn start(&mut self, registration: Registration, clean_stop: Option<BrokerEpoch>) {
        let id = registration.id.0;
        let reply = self.run(Command::Register { registration, clean_stop });
        assert_eq!(reply, Reply::Registered(self.epoch(id)));
        self.set_state(id, BrokerState::Live);
    }

    fn epoch(&self, id: i32) -> BrokerEpoch {
        self.image.standing(BrokerId(id)).unwrap().0
    }

    fn set_state(&mut self, id: i32, state: BrokerState) {
        let command = Command::SetBrokerState { broker: BrokerId(id), epoch: self.epoch(id), state };
        assert_eq!(self.run(command), Reply::Done);
    }

    fn fence(&mut self, brokers: &[i32]) {
        brokers.iter().for_each(|&id| self.set_state(id, BrokerState::Fenced));
    }

    fn unfence(&mut self, brokers: &[i32]) {
        brokers.iter().for_each(|&id| self.set_state(id, BrokerState::Live));
    }

    fn set(&mut self, resource: Resource, name: &str, value: &str) -> Result<(), Refusal> {
        let edits = vec![(name.to_owned(), Edit::Set(value.to_owned()))];
        let changes = vec![Alteration { resource, replaces_all: false, edits }];
        self.run(Command::AlterSettings { changes, validate_only: false }).into_outcomes(1).remove(0)
    }

    fn set_on_topic(&mut self, name: &str, value: &str) {
        self.set(Resource::Topic("t".to_owned()), name, value).unwrap();
    }

    /// The first partition of "t", which the methods below are about too.
    fn partition(&self) -> &Partition {
        &self.image.topic_by_name("t").unwrap().partitions[0]
    }

    fn replicas(&self) -> Vec<i32> {
        ids(self.partition().brokers())
    }

    /// The leader or -1, the ISR, and the eligible replicas.
    fn roles(&self) -> (i32, Vec<i32>, Vec<i32>) {
        let Partition { leader_broker, isr, eligible, .. } = self.partition();
        (leader_broker.map_or(-1, |leader| leader.0), ids(isr.to_vec()), ids(eligible.to_vec()))
    }

    fn proposal(&self, isr: &[i32]) -> IsrChange {
        IsrChange {
            id: PartitionId { topic: self.image.topic_by_name("t").unwrap().id, index: 0 },
            leader_epoch: self.partition().leader_epoch,
            version: self.partition().version,
            isr: isr.iter().map(|&id| (BrokerId(id), self.epoch(id))).collect(),
        }
    }

    fn alter_isr(&mut self, isr: &[i32]) {
        self.run(Command::AlterIsr(vec![self.proposal(isr)]));
    }

    fn elect(&mut self, election: Election) -> Result<(), Refusal> {
        let partitions = vec![("t".to_owned(), 0)];
        self.run(Command::ElectLeaders { election, partitions }).into_outcomes(1).remove(0)
    }

    fn request(&mut self, reassignment: Reassignment) -> Result<(), Refusal> {
        self.run(Command::Reassign(vec![reassignment])).into_outcomes(1).remove(0)
    }

    fn reassign(&mut self, target: &[i32]) -> Result<(), Refusal> {
        self.request(to(target))
    }

    fn cancel(&mut self) -> Result<(), Refusal> {
        self.request(Reassignment { target: None, ..to(&[]) })
    }

    fn create_all(&mut self, topics: Vec<NewTopic>) -> Vec<Outcome> {
        let count = topics.len();
        self.run(Command::CreateTopics { topics, validate_only: false }).into_topics(count)
    }

    fn create(&mut self, topic: NewTopic) -> Outcome {
        self.create_all(vec![topic]).remove(0)
    }

    fn grow(&mut self, name: &str, count: i32, assignments: Option<Vec<Vec<i32>>>) -> Outcome {
        let topics = vec![Growth { name: name.to_owned(), count, assignments }];
        self.run(Command::CreatePartitions { topics, validate_only: false }).into_topics(1).remove(0)
    }

    fn delete(&mut self, key: TopicKey) -> Outcome {
        self.run(Command::DeleteTopics(vec![key])).into_topics(1).remove(0)
    }

    fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.image.topics().flat_map(|topic| &topic.partitions)
    }
}

fn encoded<T: borsh::BorshSerialize + borsh::BorshDeserialize>(value: &T) -> T {
    borsh::from_slice(&borsh::to_vec(value).unwrap()).unwrap()
}

fn to(target: &[i32]) -> Reassignment {
    let target = Some(target.iter().map(|&id| (id, None)).collect());
    Reassignment { topic: "t".to_owned(), index: 0, target, bytes_per_second: None }
}

fn counted(name: &str, partitions: i32, replication_factor: i16) -> NewTopic {
    NewTopic {
        name: name.to_owned(),
        layout: Layout::Counts { partitions, replication_factor },
        settings: vec![],
    }
}

fn manual(assignments: &[(i32, &[i32])]) -> NewTopic {
    let layout = Layout::Manual(assignments.iter().map(|&(index, ids)| (index, ids.to_vec())).collect());
    NewTopic { layout, ..counted("manual", 1, 1) }
}

fn error<T: std::fmt::Debug>(outcome: Result<T, Refusal>) -> ResponseError {
    outcome.unwrap_err().error
}

fn ids(brokers: impl IntoIterator<Item = BrokerId>) -> Vec<i32> {
    brokers.into_iter().map(|broker| broker.0).collect()
}
