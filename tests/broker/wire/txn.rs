//! A transactional producer of either protocol. It follows its coordinator, and asks again while that is busy.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::batch::{ATTRIBUTES, Batch, COUNT, TRANSACTIONAL};
use super::{Connection, Group, OK, Partition, Topic, name, unique};
use crate::common::{wait_for, wait_until};

/// Longer than any test.
const LONG_MS: i32 = 300_000;

/// The version in which a producer sends each request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Versions {
    pub(crate) init: i16,
    pub(crate) add_partitions: i16,
    pub(crate) add_offsets: i16,
    pub(crate) produce: i16,
    pub(crate) commit_offsets: i16,
    pub(crate) end: i16,
}

impl Versions {
    /// The newest of the original protocol.
    pub(crate) const V1: Versions =
        Versions { init: 5, add_partitions: 3, add_offsets: 4, produce: 11, commit_offsets: 4, end: 4 };
    /// KIP-890's second version: writes add their partitions, and each transaction has its own epoch.
    pub(crate) const V2: Versions = Versions { produce: 12, commit_offsets: 5, end: 5, ..Versions::V1 };
    pub(crate) const BOTH: [Versions; 2] = [Versions::V1, Versions::V2];

    /// Together they have every version of every request in the original protocol.
    pub(crate) fn original() -> impl Iterator<Item = Versions> {
        (0..=8).map(|n: i16| Versions {
            init: n.min(5),
            add_partitions: n.min(3),
            add_offsets: n.min(4),
            produce: n + 3,
            commit_offsets: n.min(4),
            end: n.min(4),
        })
    }

    pub(crate) fn all() -> impl Iterator<Item = Versions> {
        Versions::original().chain([Versions::V2, Versions { produce: 13, ..Versions::V2 }])
    }

    pub(crate) fn is_v2(self) -> bool {
        self.end >= 5
    }
}

/// A clone is a zombie, or a request that was delayed.
#[derive(Clone, Debug)]
pub(crate) struct Producer {
    /// Whom it asks for its coordinator.
    pub(crate) server: String,
    pub(crate) transactional_id: TransactionalId,
    pub(crate) versions: Versions,
    pub(crate) timeout_ms: i32,
    pub(crate) id: i64,
    pub(crate) epoch: i16,
    /// The next of each partition, in this epoch.
    sequences: BTreeMap<(String, i32), i64>,
    /// The partitions that it has added to the open transaction.
    added: BTreeSet<(String, i32)>,
}

/// Whether a client would ask again.
fn passes(code: i16) -> bool {
    [NotCoordinator, CoordinatorLoadInProgress, CoordinatorNotAvailable, ConcurrentTransactions]
        .iter()
        .any(|error| error.code() == code)
}

impl Producer {
    /// With a new transactional id, and ready to write.
    #[track_caller]
    pub(crate) fn new(server: &str, versions: Versions) -> Producer {
        Producer::named(server, &unique("txn"), versions).started()
    }

    /// It has sent nothing yet.
    pub(crate) fn named(server: &str, transactional_id: &str, versions: Versions) -> Producer {
        Producer {
            server: server.to_owned(),
            transactional_id: name(transactional_id).0.into(),
            versions,
            timeout_ms: LONG_MS,
            id: -1,
            epoch: -1,
            sequences: BTreeMap::new(),
            added: BTreeSet::new(),
        }
    }

    #[track_caller]
    pub(crate) fn started(mut self) -> Producer {
        assert_eq!(self.init(), OK, "{self:?}");
        self
    }

    /// The next instance of the application, which fences this one.
    #[track_caller]
    pub(crate) fn successor(&self) -> Producer {
        Producer::named(&self.server, &self.transactional_id, self.versions).started()
    }

    /// The coordinator's node id and address.
    pub(crate) fn coordinator(&self) -> (i32, String) {
        let request = FindCoordinatorRequest::default().with_key(self.transactional_id.0.clone());
        let (request, mut connection) = (request.with_key_type(1), Connection::open(&self.server));
        let found = wait_for("a transaction coordinator", || {
            Some(connection.call(3, &request)).filter(|reply| !passes(reply.error_code))
        });
        assert_eq!(found.error_code, OK, "{found:?}");
        (found.node_id.0, format!("{}:{}", found.host, found.port))
    }

    /// The coordinator's first reply whose `code` is final.
    pub(crate) fn ask<R: Request>(
        &self,
        version: i16,
        request: &R,
        code: impl Fn(&R::Response) -> i16,
    ) -> R::Response {
        wait_for("the transaction coordinator to answer", || {
            let mut connection = Connection::try_open(&self.coordinator().1).ok()?;
            connection.try_send(version, request).ok()?;
            connection.try_receive::<R>(version).ok().filter(|reply| !passes(code(reply)))
        })
    }

    fn enter(&mut self, id: ProducerId, epoch: i16) {
        (self.id, self.epoch) = (id.0, epoch);
        self.sequences.clear();
    }

    /// InitProducerId, with the id and the epoch that it has, if any. That needs version 3.
    pub(crate) fn init(&mut self) -> i16 {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.transactional_id.clone()))
            .with_transaction_timeout_ms(self.timeout_ms)
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch);
        let reply = self.ask(self.versions.init, &request, |reply| reply.error_code);
        if reply.error_code == OK {
            self.enter(reply.producer_id, reply.producer_epoch);
            self.added.clear();
        }
        reply.error_code
    }

    /// AddPartitionsToTxn. The codes are in the order of the partitions' indexes.
    pub(crate) fn add_partitions(&self, topic: &Topic, indexes: &[i32]) -> Vec<i16> {
        let topic = AddPartitionsToTxnTopic::default().with_name(name(&topic.name));
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.transactional_id.clone())
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(indexes.to_vec())]);
        let codes = |reply: &AddPartitionsToTxnResponse| {
            let results = reply.results_by_topic_v3_and_below[0].results_by_partition.iter();
            let by_index =
                BTreeMap::from_iter(results.map(|it| (it.partition_index, it.partition_error_code)));
            Vec::from_iter(by_index.into_values())
        };
        codes(&self.ask(self.versions.add_partitions, &request, |reply| codes(reply)[0]))
    }

    pub(crate) fn add_offsets(&self, group: &Group) -> i16 {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.transactional_id.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(group.id.clone());
        self.ask(self.versions.add_offsets, &request, |reply| reply.error_code).error_code
    }

    /// Makes `batch` the producer's next for the partition.
    pub(crate) fn stamp(&self, partition: &Partition, batch: Batch) -> Batch {
        let sequence = self.sequences.get(&key(partition)).copied().unwrap_or(0);
        let attributes = batch.get(ATTRIBUTES) | TRANSACTIONAL;
        batch.by(self.id, self.epoch.into(), sequence).with(ATTRIBUTES, attributes)
    }

    /// One Produce and nothing else, with a batch that `stamp` has yet to see. Gives the offset or the error.
    #[track_caller]
    pub(crate) fn produce(&mut self, partition: &mut Partition, batch: Batch) -> Result<i64, i16> {
        let batch = self.stamp(partition, batch);
        let request =
            partition.produce_request(&batch).with_transactional_id(Some(self.transactional_id.clone()));
        let mut reply = partition.connection.call(self.versions.produce, &request);
        let reply = reply.responses.remove(0).partition_responses.remove(0);
        if reply.error_code != OK {
            assert_eq!(reply.base_offset, -1);
            return Err(reply.error_code);
        }
        *self.sequences.entry(key(partition)).or_default() += batch.get(COUNT);
        Ok(reply.base_offset)
    }

    /// Writes as a client does, adding the partition first if the protocol asks for that. Gives the offset.
    #[track_caller]
    pub(crate) fn write_batch(&mut self, partition: &mut Partition, batch: Batch) -> i64 {
        if !self.versions.is_v2() && self.added.insert(key(partition)) {
            assert_eq!(self.add_partitions(&partition.topic, &[partition.index]), [OK], "{self:?}");
        }
        let written = wait_for("a transactional write", || match self.produce(partition, batch.clone()) {
            Err(code) if passes(code) || code == NotEnoughReplicas.code() => None,
            outcome => Some(outcome),
        });
        written.unwrap_or_else(|code| panic!("error {code} for {self:?}"))
    }

    /// Writes one record.
    #[track_caller]
    pub(crate) fn write(&mut self, partition: &mut Partition, value: &str) -> i64 {
        self.write_batch(partition, Batch::of(value))
    }

    /// For partition 0, from no member.
    pub(crate) fn offset_request(&self, group: &Group, topic: &Topic, offset: i64) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(name(&topic.name));
        TxnOffsetCommitRequest::default()
            .with_transactional_id(self.transactional_id.clone())
            .with_group_id(group.id.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    /// TxnOffsetCommit and nothing else. Gives the first partition's error code.
    pub(crate) fn send_offsets(&self, group: &Group, request: &TxnOffsetCommitRequest) -> i16 {
        wait_for("the group's coordinator to answer", || {
            let reply = group.connect().call(self.versions.commit_offsets, request);
            Some(reply.topics[0].partitions[0].error_code).filter(|&code| !passes(code))
        })
    }

    /// Puts an offset for partition 0 into the transaction, as a client does.
    #[track_caller]
    pub(crate) fn write_offset(&self, group: &Group, topic: &Topic, offset: i64) {
        if !self.versions.is_v2() {
            assert_eq!(self.add_offsets(group), OK, "{self:?}");
        }
        assert_eq!(self.send_offsets(group, &self.offset_request(group, topic, offset)), OK, "{self:?}");
    }

    pub(crate) fn end_request(&self, commit: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.transactional_id.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commit)
    }

    /// EndTxn. The markers may still be on their way.
    pub(crate) fn end(&mut self, commit: bool) -> i16 {
        let reply = self.ask(self.versions.end, &self.end_request(commit), |reply| reply.error_code);
        if reply.error_code == OK {
            self.added.clear();
            if self.versions.is_v2() {
                self.enter(reply.producer_id, reply.producer_epoch);
            }
        }
        reply.error_code
    }

    /// Returns once every marker is written.
    #[track_caller]
    pub(crate) fn commit(&mut self) {
        assert_eq!(self.end(true), OK, "{self:?}");
        self.wait_for_state("CompleteCommit");
    }

    /// Returns once every marker is written.
    #[track_caller]
    pub(crate) fn abort(&mut self) {
        assert_eq!(self.end(false), OK, "{self:?}");
        self.wait_for_state("CompleteAbort");
    }

    pub(crate) fn describe(&self) -> TransactionState {
        let ids = vec![self.transactional_id.clone()];
        let request = DescribeTransactionsRequest::default().with_transactional_ids(ids);
        self.ask(0, &request, |reply| reply.transaction_states[0].error_code).transaction_states.remove(0)
    }

    pub(crate) fn state(&self) -> String {
        self.describe().transaction_state.to_string()
    }

    #[track_caller]
    pub(crate) fn wait_for_state(&self, state: &str) {
        wait_until(&format!("the transaction to be {state}"), || self.state() == state);
    }
}

fn key(partition: &Partition) -> (String, i32) {
    (partition.topic.name.clone(), partition.index)
}
