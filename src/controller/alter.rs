//! Changes the settings of a topic, a broker or all brokers. A resource gets all of its edits or none.

use std::collections::BTreeMap;

use hashlink::LinkedHashSet;
use kafka_protocol::ResponseError;

use super::{Alteration, Draft, Edit, MAX_SETTINGS_BYTES, Refusal, Resource, revision, settings, topics};
use crate::config;
use crate::metadata::{Record, name, settings_bytes};
use crate::types::BrokerId;

type Settings = BTreeMap<String, String>;

pub(super) fn alter(draft: &mut Draft, change: Alteration) -> Result<(), Refusal> {
    let record = match &change.resource {
        Resource::Topic(name) => alter_topic(draft, name, &change),
        Resource::Broker(broker) => alter_broker(draft, *broker, &change),
    };
    let Some(record) = record? else { return Ok(()) };
    draft.push(record);
    // min.insync.replicas and unclean.leader.election.enable take effect at once.
    match &change.resource {
        Resource::Topic(name) => revision::settle_topic(draft, &*topics::find_by_name(&draft.image, name)?),
        Resource::Broker(_) => {
            draft.config = draft.image.config_in_force(&draft.config);
            revision::settle_all(draft);
        }
    }
    Ok(())
}

/// Gives no record if nothing changes, since tools send the same settings over and over.
fn alter_topic(draft: &Draft, name: &str, change: &Alteration) -> Result<Option<Record>, Refusal> {
    let (image, found, none) = (&draft.image, topics::find_by_name(&draft.image, name), Settings::new());
    let before = found.as_ref().map_or(&none, |topic| &topic.overrides);
    let overrides = edited(before, change, config::default_topic_list)?;
    settings::check_topic(&draft.config, &overrides)?;
    // Kafka names a bad setting before a missing topic.
    let topic = found?;
    if name::is_internal(name)
        && overrides.get("cleanup.policy").is_none_or(|policy| policy.trim() != "compact")
    {
        let message =
            format!("{name} must keep cleanup.policy=compact, or retention would delete live state.");
        return Err(Refusal::new(ResponseError::InvalidConfig, message));
    }
    let added_bytes = settings_bytes(&overrides).saturating_sub(settings_bytes(&topic.overrides));
    topics::check_limit("bytes of topic settings", image.settings_bytes(), added_bytes, MAX_SETTINGS_BYTES)?;
    Ok((overrides != topic.overrides).then(|| Record::TopicSettingsSet { topic: topic.id, overrides }))
}

fn alter_broker(
    draft: &Draft,
    broker: Option<BrokerId>,
    change: &Alteration,
) -> Result<Option<Record>, Refusal> {
    // Kafka refuses a broker's settings with this code, and a topic's with INVALID_CONFIG.
    let invalid = |message| Refusal::new(ResponseError::InvalidRequest, message);
    if let Some(id) = broker.filter(|&id| draft.image.broker(id).is_none()) {
        return Err(invalid(format!("Broker {id} is not in the cluster.")));
    }
    let has_others = draft.image.brokers().any(|other| other.id != draft.config.node_id);
    let mut given = change.edits.iter().filter(|(_, edit)| !matches!(edit, Edit::Delete));
    if let Some((key, _)) = given.find(|(key, _)| broker.is_some() && has_others && is_the_controllers(key)) {
        return Err(invalid(format!(
            "The controller acts on {key}, so it cannot differ from broker to broker: set it for all brokers."
        )));
    }
    let before = draft.image.broker_settings(broker);
    let settings = edited(before, change, config::default_broker_list)?;
    settings::check_size(&settings).map_err(invalid)?;
    for (key, value) in &settings {
        config::check_broker_setting(key, value).map_err(invalid)?;
    }
    let config = &draft.config;
    let after = match broker {
        Some(_) => config.altered(&settings, draft.image.broker_settings(None)),
        None => config.altered(draft.image.broker_settings(Some(config.node_id)), &settings),
    };
    after.topic_config(&Settings::new()).check().map_err(invalid)?;
    Ok((settings != *before).then_some(Record::BrokerSettingsSet { broker, settings }))
}

fn is_the_controllers(key: &str) -> bool {
    key.starts_with("policy.") || matches!(key, "min.insync.replicas" | "unclean.leader.election.enable")
}

fn edited(
    before: &Settings,
    change: &Alteration,
    default_list: fn(&str) -> Option<&'static str>,
) -> Result<Settings, Refusal> {
    let mut settings = if change.replaces_all { Settings::new() } else { before.clone() };
    for (name, edit) in &change.edits {
        let list = || {
            let default = default_list(name).ok_or_else(|| {
                let message =
                    format!("{name:?} is not a list, so APPEND and SUBTRACT do not apply: use SET.");
                Refusal::new(ResponseError::InvalidConfig, message)
            })?;
            Ok(config::items(settings.get(name).map_or(default, String::as_str)))
        };
        let value = match edit {
            Edit::Set(value) => value.clone(),
            Edit::Append(more) => {
                let items = first_mentions(list()?.chain(config::items(more)));
                Vec::from_iter(items).join(",")
            }
            Edit::Subtract(less) => {
                let less = first_mentions(config::items(less));
                list()?.filter(|item| !less.contains(item)).collect::<Vec<_>>().join(",")
            }
            Edit::Delete => {
                settings.remove(name);
                continue;
            }
        };
        settings.insert(name.clone(), value);
    }
    Ok(settings)
}

fn first_mentions<'a>(items: impl Iterator<Item = &'a str>) -> LinkedHashSet<&'a str> {
    let mut distinct = LinkedHashSet::new();
    // Unlike `insert`, this leaves an item where it was.
    items.for_each(|item| _ = distinct.replace(item));
    distinct
}
