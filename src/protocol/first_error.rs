//! Where each reply keeps its error codes, so that failed requests can be counted.

use kafka_protocol::messages::*;

pub(crate) trait FirstError {
    /// The error of the whole request, or else that of the first of its parts to have one.
    fn first_error(&self) -> Option<i16>;
}

/// Follows a path of lists to a code.
macro_rules! find {
    ($part:ident, $code:ident) => {
        Some($part.$code).filter(|&code| code != 0)
    };
    ($part:ident, $list:ident $(.$rest:ident)+) => {
        $part.$list.iter().find_map(|inner| find!(inner, $($rest).+))
    };
}

macro_rules! codes {
    ($($response:ident: $($($path:ident).+),+;)+) => {$(
        impl FirstError for $response {
            fn first_error(&self) -> Option<i16> {
                None$(.or(find!(self, $($path).+)))+
            }
        }
    )+};
}

codes! {
    AddOffsetsToTxnResponse: error_code;
    AddPartitionsToTxnResponse:
        error_code,
        results_by_topic_v3_and_below.results_by_partition.partition_error_code,
        results_by_transaction.topic_results.results_by_partition.partition_error_code;
    AlterClientQuotasResponse: entries.error_code;
    AlterConfigsResponse: responses.error_code;
    AlterPartitionReassignmentsResponse: error_code, responses.partitions.error_code;
    AlterReplicaLogDirsResponse: results.partitions.error_code;
    AlterUserScramCredentialsResponse: results.error_code;
    ConsumerGroupDescribeResponse: groups.error_code;
    ConsumerGroupHeartbeatResponse: error_code;
    CreateAclsResponse: results.error_code;
    CreatePartitionsResponse: results.error_code;
    CreateTopicsResponse: topics.error_code;
    DeleteAclsResponse: filter_results.error_code, filter_results.matching_acls.error_code;
    DeleteGroupsResponse: results.error_code;
    DeleteRecordsResponse: topics.partitions.error_code;
    DeleteTopicsResponse: responses.error_code;
    DescribeAclsResponse: error_code;
    DescribeClientQuotasResponse: error_code;
    DescribeClusterResponse: error_code;
    DescribeConfigsResponse: results.error_code;
    DescribeGroupsResponse: groups.error_code;
    DescribeLogDirsResponse: error_code, results.error_code;
    DescribeProducersResponse: topics.partitions.error_code;
    DescribeQuorumResponse: error_code, topics.partitions.error_code;
    DescribeTopicPartitionsResponse: topics.error_code, topics.partitions.error_code;
    DescribeTransactionsResponse: transaction_states.error_code;
    DescribeUserScramCredentialsResponse: error_code, results.error_code;
    ElectLeadersResponse: error_code, replica_election_results.partition_result.error_code;
    EndTxnResponse: error_code;
    FindCoordinatorResponse: error_code, coordinators.error_code;
    HeartbeatResponse: error_code;
    IncrementalAlterConfigsResponse: responses.error_code;
    InitProducerIdResponse: error_code;
    JoinGroupResponse: error_code;
    LeaveGroupResponse: error_code, members.error_code;
    ListGroupsResponse: error_code;
    ListOffsetsResponse: topics.partitions.error_code;
    ListPartitionReassignmentsResponse: error_code;
    ListTransactionsResponse: error_code;
    MetadataResponse: error_code, topics.error_code, topics.partitions.error_code;
    OffsetCommitResponse: topics.partitions.error_code;
    OffsetDeleteResponse: error_code, topics.partitions.error_code;
    OffsetFetchResponse:
        error_code,
        groups.error_code,
        topics.partitions.error_code,
        groups.topics.partitions.error_code;
    OffsetForLeaderEpochResponse: topics.partitions.error_code;
    RemoveRaftVoterResponse: error_code;
    SyncGroupResponse: error_code;
    TxnOffsetCommitResponse: topics.partitions.error_code;
    UnregisterBrokerResponse: error_code;
    WriteTxnMarkersResponse: markers.topics.partitions.error_code;
}
