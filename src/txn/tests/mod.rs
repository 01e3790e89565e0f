//! The state machine in virtual time, with a log of encoded records beside it.

mod deadlines;
mod epochs;
mod listing;
mod requests;
mod stored;

use std::collections::BTreeMap;

use bytes::BytesMut;
use kafka_protocol::ResponseError::{self, InvalidProducerIdMapping, InvalidTxnState, ProducerFenced};

use super::state::State;
use super::*;
use crate::config::BrokerConfig;
use crate::metadata::{self, Partition, Topic};
use crate::types::{BrokerId, ShardIndex, TopicId};

const TIMEOUT_MS: i32 = 60_000;
const COMMIT: bool = true;
const ABORT: bool = false;

type Reply<T> = Result<T, Halt>;

struct World {
    config: TransactionConfig,
    image: Image,
    now_ms: i64,
    /// How far the wall clock is ahead of the monotonic one.
    skew_ms: i64,
    limit_bytes: usize,
    /// The transactional id of the requests.
    id: String,
    issued_ids: i64,
    transactions: Transactions,
    /// Keys and values. An empty value is a deletion.
    log: Vec<(BytesMut, BytesMut)>,
}

fn producer(id: i64, epoch: i16) -> Producer {
    Producer { id: ProducerId(id), epoch }
}

fn refused<T>(error: ResponseError) -> Reply<T> {
    Err(Halt::Refused(error))
}

impl World {
    /// With the topic "t" of three partitions.
    fn new() -> Self {
        let mut world = Self {
            config: BrokerConfig::load(None, &[]).unwrap().0.transactions,
            image: Image::default(),
            now_ms: 0,
            skew_ms: 1_000_000,
            limit_bytes: 1 << 30,
            id: "tx".to_owned(),
            issued_ids: 0,
            transactions: Transactions::default(),
            log: Vec::new(),
        };
        world.create_topic("t", 3);
        world
    }

    /// With a transaction that has written to t-0 as producer 1 in `epoch`.
    fn open_in(epoch: i16) -> (Self, Producer) {
        let (mut world, first) = (Self::new(), producer(1, epoch));
        world.issued_ids = 1;
        let record = world.run(|all, cx| all.record("tx", State::empty(cx, first, None, TIMEOUT_MS)));
        world.store(Some(record));
        assert_eq!(world.add(first, &[0]), Ok(()));
        (world, first)
    }

    fn create_topic(&mut self, name: &str, partitions: usize) {
        let id = TopicId(u128::from(self.image.version() + 2).to_be_bytes());
        let partitions = vec![Partition::new([(BrokerId(1), ShardIndex(0))].into()); partitions];
        let topic = Topic { id, name: name.to_owned(), overrides: BTreeMap::new(), partitions };
        self.image.replay(metadata::Record::TopicSet(topic)).unwrap();
    }

    fn run<T>(&mut self, operation: impl FnOnce(&mut Transactions, &Context<'_>) -> T) -> T {
        let cx = Context {
            config: &self.config,
            image: &self.image,
            now_ms: self.now_ms,
            wall_ms: self.now_ms + self.skew_ms,
            used_bytes: self.transactions.size_bytes(),
            limit_bytes: self.limit_bytes,
        };
        operation(&mut self.transactions, &cx)
    }

    fn append(&mut self, record: &Record) {
        let (mut key, mut value) = (BytesMut::new(), BytesMut::new());
        record.encode(&mut key, &mut value);
        assert_eq!(&decode(&key, &value), record);
        self.log.push((key, value));
    }

    fn store(&mut self, record: Option<Record>) {
        if let Some(record) = record {
            self.append(&record);
            self.run(|all, cx| all.replay(cx, record));
        }
    }

    /// Gives a producer id only when it is asked for, as the shard does.
    fn ask<T>(
        &mut self,
        decide: impl Fn(&Transactions, &Context<'_>, &str, Option<ProducerId>) -> Decision<T>,
    ) -> Reply<T> {
        let id = self.id.clone();
        let mut decision = self.run(|all, cx| decide(all, cx, &id, None));
        if matches!(decision.outcome, Err(Halt::NeedsProducerId)) {
            assert_eq!(decision.record, None);
            self.issued_ids += 1;
            let unused = Some(ProducerId(self.issued_ids));
            decision = self.run(|all, cx| decide(all, cx, &id, unused));
        }
        self.store(decision.record);
        decision.outcome
    }

    fn init(&mut self, claimed: Option<Producer>) -> Reply<Producer> {
        self.ask(|all, cx, id, unused| all.init(cx, id, TIMEOUT_MS, claimed, unused))
    }

    fn add(&mut self, producer: Producer, indexes: &[i32]) -> Reply<()> {
        self.ask(|all, cx, id, _| all.add(cx, id, producer, indexes.iter().map(|&index| ("t", index)), false))
    }

    fn verify(&mut self, producer: Producer, indexes: &[i32]) -> Reply<Vec<bool>> {
        self.ask(|all, _, id, _| all.verify(id, producer, indexes.iter().map(|&index| ("t", index))))
    }

    fn end(&mut self, producer: Producer, commit: bool) -> Reply<Producer> {
        self.ask(|all, cx, id, _| all.end(cx, id, producer, commit))
    }

    fn end_v2(&mut self, producer: Producer, commit: bool) -> Reply<Producer> {
        self.ask(|all, cx, id, unused| all.end_v2(cx, id, producer, commit, unused))
    }

    /// Completes the one transaction that is decided.
    fn finish(&mut self) -> Ending {
        let ending = self.transactions.next_ending().unwrap();
        assert_eq!(self.transactions.next_ending(), None);
        let record = self.run(|all, cx| all.complete(cx, &ending.id));
        assert!(record.is_some());
        self.store(record);
        ending
    }

    fn pass(&mut self, span_ms: i64) {
        self.now_ms += span_ms;
        while self.transactions.deadline_ms() <= self.now_ms {
            let (records, _) = self.run(|all, cx| all.tick(cx));
            records.iter().for_each(|record| self.append(record));
        }
    }

    /// As a new leader would.
    fn reload(&mut self) {
        let size_bytes = std::mem::take(&mut self.transactions).size_bytes();
        for (key, value) in self.log.clone() {
            self.run(|all, cx| all.replay(cx, decode(&key, &value)));
        }
        assert_eq!(self.transactions.size_bytes(), size_bytes);
    }

    fn phase(&self) -> &'static str {
        self.transactions.state(&self.id).map_or("unknown", |state| state.phase.name())
    }
}

fn decode(key: &[u8], value: &[u8]) -> Record {
    Record::decode(key, Some(value).filter(|value| !value.is_empty())).unwrap()
}

/// Of the transaction that `World::open_in` begins.
fn ending(producer: Producer, commit: bool, is_v2: bool) -> Ending {
    Ending { id: "tx".to_owned(), producer, commit, is_v2, partitions: vec![("t".to_owned(), 0)] }
}
