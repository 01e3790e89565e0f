//! DeleteTopics. The name is free once the reply comes; the shards remove the files afterwards.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use uuid::Uuid;

use super::admin::{Admin, invalid_request, once_each, status, topic_name};
use crate::auth::acl::{Operation, ResourceType};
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
        ((name, id), key.and_then(|key| may_delete(cx, &key).map(|()| key)))
    });
    let outcomes = cx.mutate_topics(once_each(topics), false, Command::DeleteTopics).await;
    let results = outcomes.into_iter().map(|(asked, outcome)| {
        let (code, message) = status(&outcome);
        let (name, id) = match &outcome {
            Ok(topic) => (Some(topic_name(&topic.name)), topic.id.into()),
            Err(_) => (asked.0.or_else(|| describable_name(cx, asked.1)), asked.1),
        };
        match &name {
            Some(name) => {
                cx.rights.audit_outcome(&outcome, format_args!("deleted topic {:?}", name.as_str()))
            }
            None => cx.rights.audit_outcome(&outcome, format_args!("deleted the topic with id {id}")),
        }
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

fn describable_name(cx: &Admin<'_>, id: Uuid) -> Option<TopicName> {
    let image = cx.mailbox.image();
    let name = &image.topic_by_id(id.into())?.name;
    cx.rights.allows_quietly(Operation::Describe, ResourceType::Topic, name).then(|| topic_name(name))
}

/// Whether a name exists is told to those who may describe it.
fn may_delete(cx: &Admin<'_>, key: &TopicKey) -> Result<(), Refusal> {
    if cx.rights.has_on_cluster(Operation::Delete) {
        return Ok(());
    }
    let image = cx.mailbox.image();
    match key {
        TopicKey::Name(name) => {
            let may = |operation| cx.rights.allows_quietly(operation, ResourceType::Topic, name);
            if may(Operation::Describe) && !may(Operation::Delete) && image.topic_by_name(name).is_none() {
                return Err(Refusal::unknown_topic(name));
            }
            cx.rights.require(Operation::Delete, ResourceType::Topic, name)?;
            cx.rights.require(Operation::Describe, ResourceType::Topic, name)
        }
        // The controller may know an id that this broker does not, so an unknown one goes no further.
        TopicKey::Id(id) => match image.topic_by_id(*id) {
            None => Err(Refusal::new(ResponseError::UnknownTopicId, "No topic has this id.")),
            Some(topic) => cx
                .rights
                .topic(Operation::Delete, &topic.name)
                .map_err(|error| Refusal::new(error, "No ACL allows Delete on the topic with this id.")),
        },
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
