//! UnregisterBroker: makes the cluster forget a broker that has stopped and holds nothing.

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::admin::{Admin, status};
use crate::auth::acl::Operation;
use crate::controller::Command;
use crate::types::BrokerId;

pub(crate) async fn handle(
    cx: &Admin<'_>,
    request: UnregisterBrokerRequest,
    _version: i16,
) -> UnregisterBrokerResponse {
    let id = BrokerId(request.broker_id.0);
    let outcome = match cx.rights.require_cluster(Operation::Alter) {
        Ok(()) => cx.mailbox.call(Command::UnregisterBroker(id)).await.into_done(),
        refused => refused,
    };
    cx.rights.audit_outcome(&outcome, format_args!("unregistered broker {id}"));
    let (code, message) = status(&outcome);
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}
