//! The fake broker's transaction coordinator, for one producer in the original protocol. It writes no markers,
//! so consumers get aborted records too.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::ConcurrentTransactions;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, EndTxnResponse};

#[derive(Default)]
pub(crate) struct Coordinator {
    pub(crate) partitions: BTreeSet<i32>,
    /// As in Kafka, the request after an EndTxn comes too early.
    is_completing: bool,
}

impl Coordinator {
    pub(crate) fn add(&mut self, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
        let mut result = AddPartitionsToTxnPartitionResult::default();
        if std::mem::take(&mut self.is_completing) {
            result.partition_error_code = ConcurrentTransactions.code();
        } else {
            self.partitions.extend(&request.v3_and_below_topics[0].partitions);
        }
        let topic = AddPartitionsToTxnTopicResult::default().with_results_by_partition(vec![result]);
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(vec![topic])
    }

    pub(crate) fn end(&mut self) -> EndTxnResponse {
        *self = Self { is_completing: true, ..Self::default() };
        EndTxnResponse::default()
    }
}
