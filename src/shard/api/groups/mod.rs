//! The requests about groups. Each finds the group's host and runs one of `crate::group`'s operations there.

mod consumer_group_describe;
mod consumer_group_heartbeat;
mod delete_groups;
mod describe_groups;
pub(super) mod find_coordinator;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_groups;
pub(in crate::shard) mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod sync_group;
mod txn_offset_commit;

use bytes::BytesMut;
use hashlink::LinkedHashSet;
use kafka_protocol::messages::{ApiKey, GroupId};

use super::admin::Admin;
use crate::env::Env;
use crate::group::Client;
use crate::protocol::{Malformed, Request};
use crate::shard::Shard;
use crate::shard::link::Link;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    admin: &Admin<'_>,
    request: Request<'_>,
) -> Result<BytesMut, Malformed> {
    let (version, rights) = (request.version, admin.rights);
    // What these two bring goes to the group, and counts there. The others keep it while they wait for the disk.
    if !matches!(request.api, ApiKey::JoinGroup | ApiKey::SyncGroup) {
        super::hold_decoded(link, &request);
    }
    let client = || Client {
        id: client_id(request.client_id).into(),
        host: format!("/{}", link.peer.ip().to_canonical()).into(),
        viewer: None,
    };
    macro_rules! reply {
        ($response:expr) => {
            shard.tally.reply(&request, &$response.await)
        };
    }
    match request.api {
        ApiKey::ConsumerGroupDescribe => {
            reply!(consumer_group_describe::handle(shard, rights, request.decode()?))
        }
        ApiKey::ConsumerGroupHeartbeat => {
            reply!(consumer_group_heartbeat::handle(shard, rights, request.decode()?, version, client()))
        }
        ApiKey::DeleteGroups => reply!(delete_groups::handle(shard, rights, request.decode()?)),
        ApiKey::DescribeGroups => reply!(describe_groups::handle(shard, rights, request.decode()?, version)),
        ApiKey::FindCoordinator => reply!(find_coordinator::handle(admin, request.decode()?, version)),
        ApiKey::Heartbeat => reply!(heartbeat::handle(shard, rights, request.decode()?)),
        ApiKey::JoinGroup => reply!(join_group::handle(shard, link, request.decode()?, version, client())),
        ApiKey::LeaveGroup => reply!(leave_group::handle(shard, rights, request.decode()?, version)),
        ApiKey::ListGroups => reply!(list_groups::handle(shard, rights, request.decode()?)),
        ApiKey::OffsetDelete => reply!(offset_delete::handle(shard, rights, request.decode()?)),
        ApiKey::OffsetFetch => reply!(offset_fetch::handle(shard, rights, request.decode()?, version)),
        ApiKey::SyncGroup => reply!(sync_group::handle(shard, link, request.decode()?)),
        ApiKey::TxnOffsetCommit => {
            reply!(txn_offset_commit::handle(shard, rights, request.decode()?, version))
        }
        other => Err(Malformed::Api(other as i16)),
    }
}

/// Leaves out what is not UTF-8: a replacement character could make it too long to store.
fn client_id(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| chunk.valid()).collect()
}

/// Each group is answered once however often it is named, which bounds the reply.
fn distinct(groups: Vec<GroupId>) -> LinkedHashSet<GroupId> {
    let mut distinct = LinkedHashSet::new();
    groups.into_iter().for_each(|group| drop(distinct.replace(group)));
    distinct
}
