//! Requests of every API and version, for the tests and the fuzzer.

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Decodable;

use super::Request;
use super::apis::{APIS, Api};
use super::shape::{self, Field, Kind};

/// Calls `$function::<T>` with the crate's request type for `$api`.
macro_rules! with_type {
    ($api:expr, $function:ident($($argument:expr),*)) => {
        match $api {
            ApiKey::Fetch => $function::<FetchRequest>($($argument),*),
            ApiKey::ListOffsets => $function::<ListOffsetsRequest>($($argument),*),
            ApiKey::OffsetCommit => $function::<OffsetCommitRequest>($($argument),*),
            ApiKey::OffsetFetch => $function::<OffsetFetchRequest>($($argument),*),
            ApiKey::FindCoordinator => $function::<FindCoordinatorRequest>($($argument),*),
            ApiKey::JoinGroup => $function::<JoinGroupRequest>($($argument),*),
            ApiKey::Heartbeat => $function::<HeartbeatRequest>($($argument),*),
            ApiKey::LeaveGroup => $function::<LeaveGroupRequest>($($argument),*),
            ApiKey::SyncGroup => $function::<SyncGroupRequest>($($argument),*),
            ApiKey::DescribeGroups => $function::<DescribeGroupsRequest>($($argument),*),
            ApiKey::ListGroups => $function::<ListGroupsRequest>($($argument),*),
            ApiKey::DeleteGroups => $function::<DeleteGroupsRequest>($($argument),*),
            ApiKey::OffsetDelete => $function::<OffsetDeleteRequest>($($argument),*),
            ApiKey::ConsumerGroupHeartbeat => $function::<ConsumerGroupHeartbeatRequest>($($argument),*),
            ApiKey::ConsumerGroupDescribe => $function::<ConsumerGroupDescribeRequest>($($argument),*),
            ApiKey::Metadata => $function::<MetadataRequest>($($argument),*),
            ApiKey::ApiVersions => $function::<ApiVersionsRequest>($($argument),*),
            ApiKey::CreateTopics => $function::<CreateTopicsRequest>($($argument),*),
            ApiKey::DeleteTopics => $function::<DeleteTopicsRequest>($($argument),*),
            ApiKey::DeleteRecords => $function::<DeleteRecordsRequest>($($argument),*),
            ApiKey::InitProducerId => $function::<InitProducerIdRequest>($($argument),*),
            ApiKey::EndTxn => $function::<EndTxnRequest>($($argument),*),
            ApiKey::AddPartitionsToTxn => $function::<AddPartitionsToTxnRequest>($($argument),*),
            ApiKey::AddOffsetsToTxn => $function::<AddOffsetsToTxnRequest>($($argument),*),
            ApiKey::TxnOffsetCommit => $function::<TxnOffsetCommitRequest>($($argument),*),
            ApiKey::WriteTxnMarkers => $function::<WriteTxnMarkersRequest>($($argument),*),
            ApiKey::DescribeProducers => $function::<DescribeProducersRequest>($($argument),*),
            ApiKey::DescribeTransactions => $function::<DescribeTransactionsRequest>($($argument),*),
            ApiKey::ListTransactions => $function::<ListTransactionsRequest>($($argument),*),
            ApiKey::OffsetForLeaderEpoch => $function::<OffsetForLeaderEpochRequest>($($argument),*),
            ApiKey::DescribeConfigs => $function::<DescribeConfigsRequest>($($argument),*),
            ApiKey::AlterConfigs => $function::<AlterConfigsRequest>($($argument),*),
            ApiKey::IncrementalAlterConfigs => $function::<IncrementalAlterConfigsRequest>($($argument),*),
            ApiKey::DescribeLogDirs => $function::<DescribeLogDirsRequest>($($argument),*),
            ApiKey::CreatePartitions => $function::<CreatePartitionsRequest>($($argument),*),
            ApiKey::DescribeCluster => $function::<DescribeClusterRequest>($($argument),*),
            ApiKey::DescribeTopicPartitions => $function::<DescribeTopicPartitionsRequest>($($argument),*),
            ApiKey::ElectLeaders => $function::<ElectLeadersRequest>($($argument),*),
            ApiKey::AlterPartitionReassignments => {
                $function::<AlterPartitionReassignmentsRequest>($($argument),*)
            }
            ApiKey::ListPartitionReassignments => {
                $function::<ListPartitionReassignmentsRequest>($($argument),*)
            }
            ApiKey::AlterReplicaLogDirs => $function::<AlterReplicaLogDirsRequest>($($argument),*),
            ApiKey::DescribeQuorum => $function::<DescribeQuorumRequest>($($argument),*),
            ApiKey::UnregisterBroker => $function::<UnregisterBrokerRequest>($($argument),*),
            ApiKey::RemoveRaftVoter => $function::<RemoveRaftVoterRequest>($($argument),*),
            ApiKey::SaslHandshake => $function::<SaslHandshakeRequest>($($argument),*),
            ApiKey::SaslAuthenticate => $function::<SaslAuthenticateRequest>($($argument),*),
            ApiKey::DescribeAcls => $function::<DescribeAclsRequest>($($argument),*),
            ApiKey::CreateAcls => $function::<CreateAclsRequest>($($argument),*),
            ApiKey::DeleteAcls => $function::<DeleteAclsRequest>($($argument),*),
            ApiKey::DescribeClientQuotas => $function::<DescribeClientQuotasRequest>($($argument),*),
            ApiKey::AlterClientQuotas => $function::<AlterClientQuotasRequest>($($argument),*),
            ApiKey::DescribeUserScramCredentials => {
                $function::<DescribeUserScramCredentialsRequest>($($argument),*)
            }
            ApiKey::AlterUserScramCredentials => {
                $function::<AlterUserScramCredentialsRequest>($($argument),*)
            }
            other => panic!("{other:?} needs its type here"),
        }
    };
}
pub(crate) use with_type;

pub(crate) fn shaped_versions() -> impl Iterator<Item = (ApiKey, i16)> {
    let shaped = APIS.iter().filter(|api| api.shape.is_some());
    shaped.flat_map(|api| api.versions.clone().map(|version| (api.key, version)))
}

fn fields(api: ApiKey) -> &'static [Field] {
    Api::find(api as i16).unwrap().shape.unwrap()
}

/// Writes random requests from the table alone. Every length fits one byte of a varint.
pub(crate) struct Sampler {
    random: fastrand::Rng,
    version: i16,
    flexible: bool,
}

impl Sampler {
    pub(crate) fn body(api: ApiKey, version: i16, seed: u64) -> Vec<u8> {
        let flexible = api.request_header_version(version) >= 2;
        Sampler { random: fastrand::Rng::with_seed(seed), version, flexible }.structure(fields(api))
    }

    fn structure(&mut self, fields: &[Field]) -> Vec<u8> {
        let version = self.version;
        let plain = fields.iter().filter(|field| field.is_in(version) && field.tag.is_none());
        let mut bytes: Vec<u8> = plain.flat_map(|field| self.value(field.kind)).collect();
        if self.flexible {
            // Unknown tags have low numbers too, to catch one that only the crate knows.
            let tags: Vec<_> = (0..4).filter_map(|tag| self.tagged(fields, tag)).collect();
            bytes.push(tags.len() as u8);
            bytes.extend(tags.concat());
        }
        bytes
    }

    fn tagged(&mut self, fields: &[Field], tag: u8) -> Option<Vec<u8>> {
        let value = match fields.iter().find(|field| field.tag == Some(tag.into())) {
            _ if self.random.u8(..3) > 0 => return None,
            Some(field) if !field.is_in(self.version) => return None,
            Some(field) => self.value(field.kind),
            None => vec![0xff; self.random.usize(..3)],
        };
        Some([&[tag, value.len() as u8][..], &value].concat())
    }

    fn value(&mut self, kind: Kind) -> Vec<u8> {
        let count = self.random.u8(..4);
        let length = |width: usize| match self.flexible {
            true => vec![count + 1],
            false => [vec![0; width - 1], vec![count]].concat(),
        };
        match kind {
            Kind::Fixed(1) => vec![count % 2],
            Kind::Fixed(size) => (0..size).map(|_| self.random.u8(..)).collect(),
            Kind::Text => [length(2), vec![b'x'; count.into()]].concat(),
            Kind::Bytes => [length(4), vec![0xff; count.into()]].concat(),
            Kind::Array(element) => {
                [length(4), (0..count).flat_map(|_| self.value(*element)).collect()].concat()
            }
            Kind::Struct(fields) => self.structure(fields),
            Kind::Optional(_) if count == 0 => vec![0xff],
            Kind::Optional(fields) => [vec![1], self.structure(fields)].concat(),
        }
    }
}

/// Whatever passes the check, the crate must refuse or read to the same byte. If it believed a count of
/// billions instead, the test would abort.
pub(crate) fn assert_agreement<T: Decodable>(request: Request<'_>) {
    if request.decode::<T>().is_ok() {
        let (mut reader, mut rest) = (request.reader(), request.body);
        shape::check(&mut reader, fields(request.api), request.version).unwrap();
        T::decode(&mut rest, request.version).unwrap();
        assert_eq!(reader.position(), request.body.len() - rest.len(), "{request:?}");
    }
}
