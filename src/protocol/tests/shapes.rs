use bytes::BufMut;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{CORRELATION_ID, encoded, reply, request, versions};
use crate::protocol::testing::{Sampler, assert_agreement, shaped_versions, with_type};
use crate::protocol::{MAX_BODY_BYTES, MAX_ELEMENTS, Malformed, Request, encode_response};

fn through_the_crate<T: Decodable + Encodable>(request: Request<'_>) -> Result<Vec<u8>, Malformed> {
    Ok(encoded(&request.decode::<T>()?, request.version))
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
