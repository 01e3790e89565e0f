//! DeleteTopics. The name is free once the reply comes; the shards remove the files afterwards.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use uuid::Uuid;

use super::admin::{Admin, invalid_request, once_each, status, topic_name};
use crate::controller::{Command, Refusal, TopicKey};

const FIRST_VERSION_WITH_DISABLED_ERROR: i16 = 3;

pub(crate) async fn handle(
    cx: &Admin<'_>,
    request: DeleteTopicsRequest,
    version: i16,
) -> DeleteTopicsResponse {
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    let asked = by_name.chain(request.topics.into_iter().map(|topic| (topic.name, topic.topic_id)));
    let topics = asked.map(|(name, id)| {
        let key = if cx.config.delete_topic_enable { key(name.as_ref(), id) } else { Err(disabled(version)) };
        ((name, id), key)
    });
    let outcomes = cx.change_topics(once_each(topics), Command::DeleteTopics).await;
    let results = outcomes.into_iter().map(|(asked, outcome)| {
        let (code, message) = status(&outcome);
        let (name, id) = outcome.map_or(asked, |topic| (Some(topic_name(&topic.name)), topic.id.into()));
        let result = DeletableTopicResult::default().with_name(name).with_topic_id(id);
        result.with_error_code(code).with_error_message(message)
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

fn key(name: Option<&TopicName>, id: Uuid) -> Result<TopicKey, Refusal> {
    match (name, id.is_nil()) {
        (Some(name), true) => Ok(TopicKey::Name(name.to_string())),
        (None, false) => Ok(TopicKey::Id(id.into())),
        _ => Err(invalid_request("Give either the name or the id of each topic to delete.")),
    }
}

fn disabled(version: i16) -> Refusal {
    let error = if version >= FIRST_VERSION_WITH_DISABLED_ERROR {
        ResponseError::TopicDeletionDisabled
    } else {
        ResponseError::InvalidRequest
    };
    Refusal::new(error, "Topic deletion is disabled: start the broker with delete.topic.enable=true.")
}
