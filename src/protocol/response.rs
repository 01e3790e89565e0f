//! Frames the replies that the crate encodes, and answers ApiVersions from the table.

use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::apis::{APIS, Api};
use super::writer::PREFIX_BYTES;
use super::{Malformed, Request};

/// Clients use the second transaction protocol (KIP-890) only if this feature is finalized at its level.
const TRANSACTION_FEATURE: &str = "transaction.version";
const TRANSACTION_LEVEL: i16 = 2;
/// The Java client takes features only from an epoch above its own, which starts at -1 or 0.
const FEATURES_EPOCH: i64 = 1;

/// A whole frame, with its length prefix. Fails if `response` sets a field that `version` cannot leave out.
pub(crate) fn encode_response<T: Encodable + HeaderVersion>(
    correlation_id: i32,
    version: i16,
    response: &T,
) -> Result<BytesMut, Malformed> {
    let header = ResponseHeader::default().with_correlation_id(correlation_id);
    let header_version = T::header_version(version);
    let encode = || -> anyhow::Result<BytesMut> {
        let size_bytes = header.compute_size(header_version)? + response.compute_size(version)?;
        let length = i32::try_from(size_bytes)?;
        let mut frame = BytesMut::with_capacity(PREFIX_BYTES + size_bytes);
        frame.put_i32(length);
        header.encode(&mut frame, header_version)?;
        response.encode(&mut frame, version)?;
        Ok(frame)
    };
    encode().map_err(|error| Malformed::Encode(error.to_string()))
}

/// The whole reply to an ApiVersions request of any version.
pub(crate) fn api_versions(request: &Request<'_>) -> Result<BytesMut, Malformed> {
    let own = Api::find(ApiKey::ApiVersions as i16).expect("ApiVersions is in the table");
    let mut response = ApiVersionsResponse::default();
    if !own.versions.contains(&request.version) {
        // Every client reads version 0, and learns from it which version to try next.
        response.error_code = ResponseError::UnsupportedVersion.code();
        response.api_keys.push(advertise(own));
        return encode_response(request.correlation_id, 0, &response);
    }
    let client: ApiVersionsRequest = request.decode()?;
    if request.version < 3
        || is_label(&client.client_software_name) && is_label(&client.client_software_version)
    {
        response.api_keys.extend(APIS.iter().map(advertise));
        add_features(&mut response);
    } else {
        response.error_code = ResponseError::InvalidRequest.code();
    }
    encode_response(request.correlation_id, request.version, &response)
}

fn advertise(api: &Api) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(api.key as i16)
        .with_min_version(api.advertised_min())
        .with_max_version(*api.versions.end())
}

/// They are tagged fields, which versions before 3 leave out.
fn add_features(response: &mut ApiVersionsResponse) {
    let supported = SupportedFeatureKey::default().with_name(TRANSACTION_FEATURE.into());
    let finalized = FinalizedFeatureKey::default().with_name(TRANSACTION_FEATURE.into());
    let level = TRANSACTION_LEVEL;
    response.supported_features.push(supported.with_min_version(level).with_max_version(level));
    response.finalized_features.push(finalized.with_min_version_level(level).with_max_version_level(level));
    response.finalized_features_epoch = FEATURES_EPOCH;
}

/// Kafka's rule for a client's name and version: letters and digits, with dots and dashes inside.
fn is_label(text: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || c == '.' || c == '-')
}
