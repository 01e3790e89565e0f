use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse, RequestHeader};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::{CORRELATION_ID, encoded, reply, request, versions};
use crate::protocol::apis::APIS;
use crate::protocol::{Malformed, Request, api_versions};

fn header(api: ApiKey, version: i16, client_id: Option<&'static str>) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(api as i16)
        .with_request_api_version(version)
        .with_correlation_id(CORRELATION_ID)
        .with_client_id(client_id.map(Into::into))
        .with_unknown_tagged_field(5, Bytes::from_static(b"tagged"));
    encoded(&header, api.request_header_version(version))
}

fn ask_versions(version: i16, client_name: &'static str) -> ApiVersionsResponse {
    let client = ApiVersionsRequest::default()
        .with_client_software_name(client_name.into())
        .with_client_software_version("2.11.0-RC1".into());
    reply(&api_versions(&request(ApiKey::ApiVersions, version, &encoded(&client, version))).unwrap(), version)
}

fn ranges(response: &ApiVersionsResponse) -> Vec<(i16, i16, i16)> {
    response.api_keys.iter().map(|api| (api.api_key, api.min_version, api.max_version)).collect()
}

#[test]
fn a_header_parses_at_every_served_version_unless_it_is_cut() {
    for api in APIS {
        for version in api.versions.clone() {
            for client_id in [None, Some("client")] {
                let header = header(api.key, version, client_id);
                let frame = [&header[..], b"body"].concat();
                let parsed = Request::parse(&frame).unwrap();
                assert_eq!((parsed.api, parsed.version), (api.key, version));
                assert_eq!((parsed.correlation_id, parsed.body), (CORRELATION_ID, &b"body"[..]));
                for cut in 0..header.len() {
                    assert_eq!(Request::parse(&header[..cut]).unwrap_err(), Malformed::Truncated);
                }
            }
        }
    }
}

#[test]
fn an_api_or_version_that_is_not_served_is_malformed() {
    assert_eq!(Request::parse(&[0x7f, 0, 0, 0, 0, 0, 0, 0, 0, 0]).unwrap_err(), Malformed::Api(0x7f00));
    for api in APIS.iter().filter(|api| api.key != ApiKey::ApiVersions) {
        let (min, max) = api.versions.clone().into_inner();
        for version in (-1..min).chain([max + 1]) {
            let error = Request::parse(&header(api.key, version, None)).unwrap_err();
            assert_eq!(error, Malformed::Version { api: api.key, version, min, max });
        }
    }
}

#[test]
fn api_versions_lists_the_table_with_produce_from_version_0() {
    for version in versions(ApiKey::ApiVersions) {
        let response = ask_versions(version, "apache-kafka-java");
        assert_eq!((response.error_code, response.api_keys.len()), (0, APIS.len()));
        assert_eq!(ranges(&response)[..2], [(0, 0, 13), (1, 4, 18)]);
    }
}

#[test]
fn api_versions_finalizes_the_second_transaction_protocol() {
    for version in 3..=4 {
        let response = ask_versions(version, "apache-kafka-java");
        let [feature] = &response.finalized_features[..] else { panic!("{response:?}") };
        assert_eq!((feature.name.as_str(), feature.max_version_level), ("transaction.version", 2));
        assert!(response.finalized_features_epoch > 0);
    }
}

#[test]
fn api_versions_from_the_future_is_told_our_range_in_version_0() {
    let frame = header(ApiKey::ApiVersions, 99, None);
    let response: ApiVersionsResponse = reply(&api_versions(&Request::parse(&frame).unwrap()).unwrap(), 0);
    assert_eq!((response.error_code, ranges(&response)), (35, vec![(18, 0, 4)]));
}

#[test]
fn api_versions_refuses_the_client_names_that_kafka_refuses() {
    for name in ["", "two words", "-dash", "dot."] {
        assert_eq!(ask_versions(3, name).error_code, 42, "{name:?}");
    }
}

#[test]
fn the_manual_lists_exactly_the_versions_served() {
    let manual = include_str!("../../../docs/protocol.md");
    let table = manual.lines().skip_while(|line| !line.starts_with("| API |"));
    let listed: Vec<&str> = table.take_while(|line| line.starts_with('|')).skip(2).collect();
    let mut by_key: Vec<_> = APIS.iter().collect();
    by_key.sort_by_key(|api| api.key as i16);
    let served = by_key.iter().map(|api| {
        format!("| {:?} | {} | {} | {} |", api.key, api.key as i16, api.versions.start(), api.versions.end())
    });
    assert_eq!(listed, served.collect::<Vec<_>>());
}

proptest! {
    #[test]
    fn a_header_that_ends_in_noise_parses_within_its_frame_or_not_at_all(
        api: Index, version in 0..20u8, noise in vec(prop_oneof![Just(0), any::<u8>()], 0..30),
    ) {
        let frame = [&[0, api.get(APIS).key as u8, 0, version][..], &noise].concat();
        if let Ok(request) = Request::parse(&frame) {
            prop_assert!(request.body.len() + 8 <= frame.len() && frame.ends_with(request.body));
        }
    }
}
