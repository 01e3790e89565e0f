//! UnregisterBroker: makes the cluster forget a broker that has stopped and holds nothing.

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::admin::{Admin, status};
use crate::controller::Command;
use crate::types::BrokerId;

pub(crate) async fn handle(
    cx: &Admin<'_>,
    request: UnregisterBrokerRequest,
    _version: i16,
) -> UnregisterBrokerResponse {
    let command = Command::UnregisterBroker(BrokerId(request.broker_id.0));
    let (code, message) = status(&cx.mailbox.call(command).await.into_done());
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}
