//! One run of a transactional producer, and its requests to coordinators.
//!
//! The old protocol cannot tell a late request from one of the next transaction. As real clients do, a session that
//! may have such strays on their way takes a new epoch first.

use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, TopicName,
    TransactionalId, TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};

use super::admin::{FIRST_TOPIC, topic_name};
use super::cluster::Cluster;
use super::committer::group_id;
use super::verdicts::Number;
use super::wire::{Connection, Coordinator};
use crate::env::Clock;
use crate::types::{PartitionId, ProducerId};

/// Each method that gives an `Option` gives `None` if it is refused for good, or gives up.
pub(super) struct Session {
    pub(super) cluster: Rc<Cluster>,
    /// The transactional id, and the name of its group.
    pub(super) id: &'static str,
    /// Whether it speaks the protocol of KIP-890.
    pub(super) is_v2: bool,
    pub(super) timeout_ms: usize,
    pub(super) producer: ProducerId,
    pub(super) epoch: i16,
    pub(super) sequences: BTreeMap<PartitionId, i32>,
    pub(super) has_strays: bool,
    /// By `Coordinator`.
    connections: [Option<Connection>; 2],
}

impl Session {
    pub(super) fn new(cluster: &Rc<Cluster>, id: &'static str) -> Self {
        Self {
            cluster: cluster.clone(),
            id,
            is_v2: cluster.sim.one_in(2),
            timeout_ms: cluster.sim.choose(&[500, 1500, 4000]),
            producer: ProducerId(-1),
            epoch: -1,
            sequences: BTreeMap::new(),
            has_strays: false,
            connections: [None, None],
        }
    }

    pub(super) fn transactional_id(&self) -> TransactionalId {
        TransactionalId(StrBytes::from_static_str(self.id))
    }

    /// Fences the earlier runs, or takes a new epoch for this one (KIP-360).
    pub(super) async fn init(&mut self) -> Option<()> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.transactional_id()))
            .with_transaction_timeout_ms(self.timeout_ms as i32)
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.epoch);
        let response = self.ask(Coordinator::Transaction, &request, [4, 5], |it| it.error_code).await?;
        self.cluster.verdicts.fence(self.id);
        self.take_epoch(response.producer_id.0, response.producer_epoch);
        Some(())
    }

    fn take_epoch(&mut self, producer: i64, epoch: i16) {
        (self.producer, self.epoch, self.has_strays) = (ProducerId(producer), epoch, false);
        self.sequences.clear();
        self.cluster.trace(format_args!("{} is producer {producer} in epoch {epoch}", self.id));
    }

    /// Only the old protocol has to.
    pub(super) async fn add_partitions(&mut self, partitions: Vec<(TopicName, i32)>) -> Option<()> {
        let topic = |same: &[(TopicName, i32)]| {
            let indexes = same.iter().map(|&(_, index)| index).collect();
            AddPartitionsToTxnTopic::default().with_name(same[0].0.clone()).with_partitions(indexes)
        };
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.transactional_id())
            .with_v3_and_below_producer_id(self.producer.0.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(partitions.chunk_by(|one, next| one.0 == next.0).map(topic).collect());
        let asked = self.ask(Coordinator::Transaction, &request, [3, 3], |response| {
            let results =
                response.results_by_topic_v3_and_below.iter().flat_map(|it| &it.results_by_partition);
            results.map(|result| result.partition_error_code).find(|&code| code != 0).unwrap_or(0)
        });
        asked.await.map(drop)
    }

    /// Makes the transaction's number its group's offset.
    pub(super) async fn send_offsets(&mut self, number: Number) -> Option<()> {
        let group = group_id(self.id);
        if !self.is_v2 {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(self.transactional_id())
                .with_producer_id(self.producer.0.into())
                .with_producer_epoch(self.epoch)
                .with_group_id(group.clone());
            self.ask(Coordinator::Transaction, &request, [3, 3], |it| it.error_code).await?;
        }
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(number as i64);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(topic_name(FIRST_TOPIC))
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.transactional_id())
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(group)
            .with_topics(vec![topic]);
        self.ask(Coordinator::Group, &request, [3, 5], |it| it.topics[0].partitions[0].error_code).await?;
        self.cluster.verdicts.note_offsets(number, self.cluster.quorum.image().version());
        self.repeat(Coordinator::Group, request, [3, 5]);
        Some(())
    }

    pub(super) async fn end(&mut self, number: Number, commit: bool) -> Option<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.transactional_id())
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commit);
        self.cluster.trace(format_args!("{} ends transaction {number}, commit {commit}", self.id));
        if commit {
            self.cluster.verdicts.allow_commit(number);
        }
        let response = self.ask(Coordinator::Transaction, &request, [3, 5], |it| it.error_code).await?;
        self.cluster.verdicts.witness("EndTxn", number, commit);
        self.repeat(Coordinator::Transaction, request, [3, 5]);
        if self.is_v2 {
            self.take_epoch(response.producer_id.0, response.producer_epoch);
        }
        Some(())
    }

    /// `versions` are those of the old protocol and the new.
    async fn ask<R: Request>(
        &mut self,
        whom: Coordinator,
        request: &R,
        versions: [i16; 2],
        error_code: impl Fn(&R::Response) -> i16,
    ) -> Option<R::Response> {
        loop {
            let kept = self.connections[whom as usize].take();
            let connection = match kept {
                None => Connection::to_coordinator(&self.cluster, whom, self.id).await,
                kept => kept,
            };
            if let Some(mut connection) = connection {
                let response = connection.call(request, versions[usize::from(self.is_v2)]).await;
                let code = response.as_ref().map(&error_code);
                let (id, key, host) = (self.id, R::KEY, &connection.host);
                self.cluster.trace(format_args!("{id} gets error code {code:?} for API {key} from {host}"));
                match code.map(ResponseError::try_from_code) {
                    None => self.has_strays = true,
                    Some(Some(error)) => self.bear(error)?,
                    Some(None) => {
                        self.connections[whom as usize] = Some(connection);
                        return response;
                    }
                }
            }
            self.pause().await?;
        }
    }

    /// `Some` if the request may be sent again.
    pub(super) fn bear(&self, error: ResponseError) -> Option<()> {
        if error.is_retriable() || matches!(error, ConcurrentTransactions | OperationNotAttempted) {
            return Some(());
        }
        let is_expected = matches!(
            error,
            ProducerFenced
                | InvalidProducerEpoch
                | InvalidProducerIdMapping
                | InvalidTxnState
                | TransactionAbortable
        );
        assert!(is_expected || self.cluster.verdicts.is_forfeit.get(), "{} gets {error:?}", self.id);
        None
    }

    /// Between two attempts.
    pub(super) async fn pause(&self) -> Option<()> {
        let sim = &self.cluster.sim;
        sim.sleep(self.cluster.pick_ms(0..sim.choose(&[5, 20, 100, 400]))).await;
        (!sim.one_in(16)).then_some(())
    }

    fn repeat<R: Request + 'static>(&mut self, whom: Coordinator, request: R, versions: [i16; 2]) {
        let address = self.connections[whom as usize].as_ref().map(Connection::address);
        if let Some(address) = address.filter(|_| self.cluster.sim.one_in(6)) {
            self.has_strays = true;
            self.send_late(address, vec![request], versions[usize::from(self.is_v2)]);
        }
    }

    /// Stands for a connection that the client has given up, and that delivers after all.
    pub(super) fn send_late<R: Request + 'static>(
        &self,
        (host, port): (String, i32),
        requests: Vec<R>,
        version: i16,
    ) {
        self.cluster.add_writer(async move |cluster| {
            cluster.sim.sleep(cluster.pick_ms(0..cluster.sim.choose(&[3, 20, 20, 1000]))).await;
            let deliver = async {
                let connection = &mut Connection::open(&cluster.sim, &host, port).await?;
                cluster.trace(format_args!("a late request of API {} goes to {host}", R::KEY));
                cluster.count("late requests");
                for request in &requests {
                    connection.send(request, version).await?;
                }
                for _ in &requests {
                    connection.receive::<R>(version).await?;
                }
                Some(())
            };
            deliver.await;
        });
    }
}
