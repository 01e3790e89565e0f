//! DescribeCluster: lists brokers, not shards, so that tools count and name processes.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::admin::{Admin, text};
use crate::metadata::Registration;

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

pub(crate) fn handle(
    cx: &Admin<'_>,
    request: DescribeClusterRequest,
    _version: i16,
) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER_ENDPOINTS {
        let (error, message) = match request.endpoint_type {
            CONTROLLER_ENDPOINTS => (
                ResponseError::MismatchedEndpointType,
                "This is a broker's endpoint, not a controller's: connect with --bootstrap-server."
                    .to_owned(),
            ),
            other => (ResponseError::UnsupportedEndpointType, format!("There is no endpoint type {other}.")),
        };
        let response = DescribeClusterResponse::default().with_error_code(error.code());
        return response.with_error_message(Some(text(&message)));
    }
    let image = cx.mailbox.image();
    let describe = |broker: &Registration| {
        let is_fenced = !image.is_live(broker.id);
        if is_fenced && !request.include_fenced_brokers {
            return None;
        }
        let endpoint = broker.endpoint(cx.listener)?;
        let described = DescribeClusterBroker::default()
            .with_broker_id(broker.id.0.into())
            .with_host(text(&endpoint.host))
            .with_port((*endpoint.ports.first()?).into())
            .with_is_fenced(is_fenced)
            .with_rack(broker.rack.as_deref().map(text));
        Some(described)
    };
    let mut response = DescribeClusterResponse::default()
        .with_cluster_id(text(cx.cluster_id))
        .with_controller_id(cx.controller_id(&image))
        .with_brokers(image.brokers().filter_map(describe).collect());
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = cx.rights.cluster_operations();
    }
    response
}
