//! RemoveRaftVoter: takes a controller out of the quorum.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{RemoveRaftVoterRequest, RemoveRaftVoterResponse};

use super::admin::{Admin, status};
use crate::auth::acl::Operation;
use crate::controller::{Command, Refusal};
use crate::types::BrokerId;

pub(crate) async fn handle(
    cx: &Admin<'_>,
    request: RemoveRaftVoterRequest,
    _version: i16,
) -> RemoveRaftVoterResponse {
    let outcome = match (cx.rights.require_cluster(Operation::Alter), request.cluster_id) {
        (Err(refusal), _) => Err(refusal),
        (_, Some(named)) if named.as_str() != cx.cluster_id => {
            let message =
                format!("This is cluster {}, and the request names {:?}.", cx.cluster_id, named.as_str());
            Err(Refusal::new(ResponseError::InconsistentClusterId, message))
        }
        _ => {
            let (id, directory) = (BrokerId(request.voter_id), request.voter_directory_id.into_bytes());
            cx.mailbox.call(Command::RemoveVoter { id, directory }).await.into_done()
        }
    };
    cx.rights.audit_outcome(&outcome, format_args!("removed voter {} from the quorum", request.voter_id));
    let (code, message) = status(&outcome);
    RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}
