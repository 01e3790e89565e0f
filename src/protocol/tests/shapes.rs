use bytes::BufMut;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{CORRELATION_ID, encoded, reply, request, versions};
use crate::protocol::apis::{APIS, Api};
use crate::protocol::shape::{self, Field, Kind};
use crate::protocol::{MAX_BODY_BYTES, MAX_ELEMENTS, Malformed, Request, encode_response};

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

fn shaped_versions() -> impl Iterator<Item = (ApiKey, i16)> {
    let shaped = APIS.iter().filter(|api| api.shape.is_some());
    shaped.flat_map(|api| api.versions.clone().map(|version| (api.key, version)))
}

fn fields(api: ApiKey) -> &'static [Field] {
    Api::find(api as i16).unwrap().shape.unwrap()
}

/// Writes random requests from the table alone. Every length fits one byte of a varint.
struct Sampler {
    random: fastrand::Rng,
    version: i16,
    flexible: bool,
}

impl Sampler {
    fn body(api: ApiKey, version: i16, seed: u64) -> Vec<u8> {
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

fn through_the_crate<T: Decodable + Encodable>(request: Request<'_>) -> Result<Vec<u8>, Malformed> {
    Ok(encoded(&request.decode::<T>()?, request.version))
}

/// Whatever passes the check, the crate must refuse or read to the same byte. If it believed a count of
/// billions instead, the test would abort.
fn assert_agreement<T: Decodable>(request: Request<'_>) {
    if request.decode::<T>().is_ok() {
        let (mut reader, mut rest) = (request.reader(), request.body);
        shape::check(&mut reader, fields(request.api), request.version).unwrap();
        T::decode(&mut rest, request.version).unwrap();
        assert_eq!(reader.position(), request.body.len() - rest.len(), "{request:?}");
    }
}

fn assert_defaults_travel<T>(api: ApiKey, version: i16)
where
    T: kafka_protocol::protocol::Request<Response: Default> + Default,
{
    request(api, version, &encoded(&T::default(), version)).decode::<T>().unwrap();
    let frame = encode_response(CORRELATION_ID, version, &T::Response::default()).unwrap();
    let read: T::Response = reply(&frame, version);
    assert_eq!(encode_response(CORRELATION_ID, version, &read).unwrap(), frame);
}

#[test]
fn the_crate_encodes_requests_and_replies_at_every_served_version() {
    for (api, version) in shaped_versions() {
        with_type!(api, assert_defaults_travel(api, version));
    }
}

#[test]
fn every_cut_of_a_request_is_truncated() {
    for ((api, version), seed) in shaped_versions().zip(0..) {
        let body = Sampler::body(api, version, seed);
        for cut in 0..body.len() {
            let request = request(api, version, &body[..cut]);
            assert_eq!(with_type!(api, through_the_crate(request)), Err(Malformed::Truncated));
        }
    }
}

#[test]
fn a_huge_count_at_any_byte_never_reaches_the_crate() {
    for ((api, version), seed) in shaped_versions().flat_map(|served| [served; 4]).zip(0..) {
        let body = Sampler::body(api, version, seed);
        for at in 0..body.len() {
            for lie in [&[0x7f, 0xff, 0xff, 0xff][..], &[0xff, 0xff, 0xff, 0xff, 0x0f], &[0xff; 5]] {
                let body = [&body[..at], lie, &body[at + 1..]].concat();
                with_type!(api, assert_agreement(request(api, version, &body)));
            }
        }
    }
}

#[test]
fn a_known_tag_cannot_hide_a_count_behind_a_false_size() {
    let huge = [0xff, 0xff, 0xff, 0xff, 0x0f];
    // The crate would read 8 bytes of this, end the topic, and take the rest for the forgotten topics.
    let tagged = [&[1; 8][..], &[0], &huge].concat();
    let partition = FetchPartition::default().with_high_watermark(0x0101_0101_0101_0101);
    let fetch =
        FetchRequest::default().with_topics(vec![FetchTopic::default().with_partitions(vec![partition])]);
    let mut body = encoded(&fetch, 18);
    let at = body.windows(9).position(|bytes| bytes == [8, 1, 1, 1, 1, 1, 1, 1, 1]).unwrap();
    body.splice(at..at + 9, [tagged.len() as u8].into_iter().chain(tagged));
    let error = request(ApiKey::Fetch, 18, &body).decode::<FetchRequest>().unwrap_err();
    assert_eq!(error, Malformed::Field("a tagged field of the wrong size"));
}

#[test]
fn a_null_list_stays_null_and_bytes_after_the_last_field_are_ignored() {
    for version in versions(ApiKey::Metadata).skip(1) {
        let mut body = encoded(&MetadataRequest::default().with_topics(None), version);
        body.put_slice(&[1, 0, 0]);
        assert_eq!(
            request(ApiKey::Metadata, version, &body).decode::<MetadataRequest>().unwrap().topics,
            None
        );
    }
}

#[test]
fn requests_for_100_000_topics_with_the_longest_names_pass() {
    let name = TopicName("x".repeat(249).into());
    let topic =
        FetchTopic::default().with_topic(name.clone()).with_partitions(vec![FetchPartition::default()]);
    let fetch = FetchRequest::default().with_topics(vec![topic; 100_000]);
    assert!(request(ApiKey::Fetch, 12, &encoded(&fetch, 12)).decode() == Ok(fetch));

    let topic = MetadataRequestTopic::default().with_name(Some(name));
    let metadata = MetadataRequest::default().with_topics(Some(vec![topic; 100_000]));
    assert!(request(ApiKey::Metadata, 13, &encoded(&metadata, 13)).decode() == Ok(metadata));
}

#[test]
fn elements_unknown_tags_and_bytes_are_limited() {
    let decode = |body: &[u8]| request(ApiKey::Metadata, 9, body).decode::<MetadataRequest>().map(drop);
    let listing = |topic: &MetadataRequestTopic, count| {
        encoded(&MetadataRequest::default().with_topics(Some(vec![topic.clone(); count])), 9)
    };
    let plain = MetadataRequestTopic::default();
    assert_eq!(decode(&listing(&plain, MAX_ELEMENTS)), Ok(()));
    assert_eq!(decode(&listing(&plain, MAX_ELEMENTS + 1)), Err(Malformed::TooManyElements));
    let tagged = plain.with_unknown_tagged_field(0, Default::default());
    assert_eq!(decode(&listing(&tagged, MAX_ELEMENTS / 5 + 1)), Err(Malformed::TooManyElements));
    assert_eq!(decode(&vec![0; MAX_BODY_BYTES + 1]), Err(Malformed::TooLarge(MAX_BODY_BYTES + 1)));
}

proptest! {
    #[test]
    fn the_table_describes_the_bytes_that_the_crate_encodes(seed: u64) {
        for (api, version) in shaped_versions() {
            let body = Sampler::body(api, version, seed);
            let again = with_type!(api, through_the_crate(request(api, version, &body)));
            prop_assert_eq!(again, Ok(body), "{:?} v{}", api, version);
        }
    }

    #[test]
    fn the_check_and_the_crate_agree_on_mangled_and_random_bytes(
        seed: u64,
        edits in vec(any::<(usize, u8)>(), 1..4),
        noise in vec(prop_oneof![0..4u8, any::<u8>()], 0..80),
    ) {
        for (api, version) in shaped_versions() {
            let mut body = [Sampler::body(api, version, seed), vec![0]].concat();
            for (at, byte) in &edits {
                let at = at % body.len();
                body[at] = *byte;
            }
            with_type!(api, assert_agreement(request(api, version, &body)));
            with_type!(api, assert_agreement(request(api, version, &noise)));
        }
    }
}
