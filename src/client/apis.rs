//! The requests that the client sends, and the versions of each that its callers are written for.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

/// How long a rebalance waits for a member. It is the Java client's default too.
pub(super) const REBALANCE_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) trait Spoken: Request {
    const NAME: &str;
    const SPOKEN: RangeInclusive<i16>;
    /// How long a healthy broker may keep the reply back. That time does not count against the timeout.
    const HELD_FOR: Duration = Duration::ZERO;
}

macro_rules! spoken {
    ($($request:ident $versions:expr $(, held for $held:expr)?;)*) => {$(
        impl Spoken for $request {
            const NAME: &str = stringify!($request);
            const SPOKEN: RangeInclusive<i16> = $versions;
            $(const HELD_FOR: Duration = $held;)?
        }
    )*};
}

// Each range ends before the version that replaces topic names by ids, or one group by a list of them.
spoken! {
    AlterClientQuotasRequest 0..=1;
    AlterUserScramCredentialsRequest 0..=0;
    ApiVersionsRequest 0..=0;
    ConsumerGroupDescribeRequest 0..=1;
    CreateAclsRequest 1..=3;
    CreatePartitionsRequest 0..=3;
    CreateTopicsRequest 4..=7;
    DeleteAclsRequest 1..=3;
    DeleteGroupsRequest 0..=2;
    DeleteTopicsRequest 1..=5;
    DescribeAclsRequest 1..=3;
    DescribeClientQuotasRequest 0..=1;
    DescribeClusterRequest 0..=1;
    DescribeConfigsRequest 1..=4;
    DescribeGroupsRequest 0..=5;
    DescribeLogDirsRequest 1..=4;
    DescribeProducersRequest 0..=0;
    DescribeQuorumRequest 0..=2;
    DescribeTransactionsRequest 0..=0;
    DescribeUserScramCredentialsRequest 0..=0;
    ElectLeadersRequest 1..=2;
    FetchRequest 4..=12, held for super::fetcher::IDLE_WAIT;
    FindCoordinatorRequest 1..=3;
    HeartbeatRequest 0..=4;
    IncrementalAlterConfigsRequest 0..=1;
    InitProducerIdRequest 0..=4;
    JoinGroupRequest 2..=7, held for REBALANCE_TIMEOUT;
    LeaveGroupRequest 0..=2;
    ListGroupsRequest 0..=5;
    ListOffsetsRequest 1..=7;
    ListPartitionReassignmentsRequest 0..=0;
    ListTransactionsRequest 0..=0;
    MetadataRequest 4..=12;
    OffsetCommitRequest 2..=8;
    OffsetFetchRequest 2..=7;
    ProduceRequest 3..=12;
    RemoveRaftVoterRequest 0..=0;
    SaslHandshakeRequest 1..=1;
    SyncGroupRequest 0..=4, held for REBALANCE_TIMEOUT;
    UnregisterBrokerRequest 0..=0;
    WriteTxnMarkersRequest 1..=1;
}
