//! OffsetCommit: appends at once, and is answered when that is committed. As with Produce, the connection takes
//! its next commits meanwhile, so they share a write to the disk.

use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::OffsetCommitResponseTopic;
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use crate::auth::acl::Operation;
use crate::env::Env;
use crate::group::{Commit, refused_commit};
use crate::protocol::{self, FirstError, Malformed, Request};
use crate::shard::Shard;
use crate::shard::coordinator::Written;
use crate::shard::link::Link;
use crate::shard::rights::Rights;

pub(in crate::shard) struct Reply {
    correlation_id: i32,
    version: i16,
    response: OffsetCommitResponse,
    written: Option<Written>,
    cost_bytes: usize,
}

pub(in crate::shard) async fn handle<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    header: Request<'_>,
) -> Result<Reply, Malformed> {
    let (mut request, version) = (header.decode::<OffsetCommitRequest>()?, header.version);
    let mut refused = Vec::new();
    let allowed = screen(shard.rights(link), &mut request, &mut refused);
    let committed = async {
        allowed?;
        shard
            .host_of(&request.group_id)
            .await?
            .propose(|groups, cx| Ok(groups.commit(cx, &request, Commit::Plain(version))))
            .await
    };
    let (mut response, written) = match committed.await {
        Ok((response, written)) => (response, Some(written)),
        Err(error) => (refused_commit(&request, error), None),
    };
    warn_if_too_large(shard, &request.group_id, &response);
    response.topics.append(&mut refused);
    let topics = response.topics.iter().map(|topic| 128 + topic.name.len() + 32 * topic.partitions.len());
    let cost_bytes = size_of::<Reply>() + topics.sum::<usize>();
    Ok(Reply { correlation_id: header.correlation_id, version, response, written, cost_bytes })
}

/// Takes the topics that the caller may not read out of `request`, and answers for them in `refused`. An error is
/// for all that is left.
pub(super) fn screen(
    rights: Rights<'_>,
    request: &mut OffsetCommitRequest,
    refused: &mut Vec<OffsetCommitResponseTopic>,
) -> Result<(), ResponseError> {
    rights.group(Operation::Read, &request.group_id)?;
    let unreadable =
        request.topics.extract_if(.., |topic| rights.topic(Operation::Read, &topic.name).is_err());
    let unreadable = OffsetCommitRequest::default().with_topics(unreadable.collect());
    *refused = refused_commit(&unreadable, ResponseError::TopicAuthorizationFailed).topics;
    match request.topics.is_empty() && !refused.is_empty() {
        true => Err(ResponseError::TopicAuthorizationFailed),
        false => Ok(()),
    }
}

pub(super) fn warn_if_too_large<E: Env>(shard: &Shard<E>, group: &str, response: &OffsetCommitResponse) {
    let first = response.topics.first().and_then(|topic| topic.partitions.first());
    if first.is_some_and(|partition| partition.error_code == ResponseError::InvalidCommitOffsetSize.code()) {
        shard.warn_of_group_limit(group);
    }
}

impl Reply {
    pub(in crate::shard) fn cost_bytes(&self) -> usize {
        self.cost_bytes
    }

    pub(in crate::shard) fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(written) = &self.written
            && let Err(error) = ready!(written.poll_committed(cx))
        {
            let partitions = self.response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            let refused = ResponseError::TopicAuthorizationFailed.code();
            partitions
                .filter(|partition| partition.error_code != refused)
                .for_each(|partition| partition.error_code = error.code());
        }
        Poll::Ready(())
    }

    pub(in crate::shard) fn first_error(&self) -> Option<i16> {
        self.response.first_error()
    }

    pub(in crate::shard) fn encode(&self, out: &mut BytesMut) {
        let frame = protocol::encode_response(self.correlation_id, self.version, &self.response);
        out.extend_from_slice(&frame.expect("the reply has only what its request had"));
    }
}
