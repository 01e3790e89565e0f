//! DescribeConfigs for topics and the broker. A resource is described once however often it is asked for.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};

use hashlink::LinkedHashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Entry, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;

use super::admin::{Admin, invalid_request, resource, status};
use crate::auth::acl::Operation;
use crate::config::Described;
use crate::controller::{Refusal, Resource};

/// A few bytes of request can ask for kilobytes of reply. This is room for 10,000 topics with synonyms.
const MAX_REPLY_BYTES: usize = 128 << 20;

/// The settings that are asked for. None means all.
type Keys = Option<HashSet<StrBytes>>;

pub(crate) fn handle(
    cx: &Admin<'_>,
    request: DescribeConfigsRequest,
    _version: i16,
) -> DescribeConfigsResponse {
    let image = cx.mailbox.image();
    let entries = |settings: Vec<Described>| -> Vec<Entry> {
        settings.into_iter().map(|setting| entry(setting, &request)).collect()
    };
    let topic_defaults = LazyCell::new(|| entries(cx.config.describe_topic(&BTreeMap::new())));
    let describe = |kind: i8, name: &str| match resource(cx, Operation::DescribeConfigs, kind, name)? {
        Resource::Topic(name) => match image.topic_by_name(&name) {
            Some(topic) if topic.overrides.is_empty() => Ok(topic_defaults.clone()),
            Some(topic) => Ok(entries(cx.config.describe_topic(&topic.overrides))),
            None => Err(Refusal::unknown_topic(&name)),
        },
        Resource::Broker(Some(id)) if id != cx.config.node_id => Err(invalid_request(format!(
            "This is broker {}. Only broker {id} knows the settings that it started with: ask it.",
            cx.config.node_id
        ))),
        Resource::Broker(Some(_)) => Ok(entries(cx.config.describe_broker())),
        Resource::Broker(None) => Ok(entries(cx.config.describe_cluster())),
    };
    let (mut reply_bytes, max_bytes) = (0, MAX_REPLY_BYTES.min(cx.config.shard_memory_bytes() / 4));
    let results = distinct(&request.resources).into_iter().map(|((kind, name), keys)| {
        let mut outcome =
            if reply_bytes < max_bytes { describe(kind, name) } else { Err(too_large(max_bytes)) };
        if let (Ok(entries), Some(keys)) = (&mut outcome, keys) {
            entries.retain(|entry| keys.contains(&entry.name));
            entries.shrink_to_fit();
        }
        reply_bytes += outcome.iter().flatten().map(size_bytes).sum::<usize>();
        let (code, message) = status(&outcome);
        DescribeConfigsResult::default()
            .with_resource_type(kind)
            .with_resource_name(name.clone())
            .with_error_code(code)
            .with_error_message(message)
            .with_configs(outcome.unwrap_or_default())
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

/// Each resource by type and name, with all the keys that any mention of it asks for.
fn distinct(resources: &[DescribeConfigsResource]) -> LinkedHashMap<(i8, &StrBytes), Keys> {
    let mut distinct = LinkedHashMap::new();
    for resource in resources {
        let entry = distinct.entry((resource.resource_type, &resource.resource_name));
        let keys: &mut Keys = entry.or_insert_with(|| Some(HashSet::new()));
        match resource.configuration_keys.as_deref() {
            None | Some([]) => *keys = None,
            Some(more) => keys.iter_mut().for_each(|keys| keys.extend(more.iter().cloned())),
        }
    }
    distinct
}

fn entry(setting: Described, request: &DescribeConfigsRequest) -> Entry {
    let synonyms = setting.synonyms.into_iter().filter(|_| request.include_synonyms);
    let synonyms = synonyms.map(|(name, value, source)| {
        DescribeConfigsSynonym::default()
            .with_name(StrBytes::from_string(name))
            .with_value(value.map(StrBytes::from_string))
            .with_source(source)
    });
    let documentation = request.include_documentation.then_some(setting.documentation);
    Entry::default()
        .with_name(setting.name)
        .with_is_sensitive(setting.is_sensitive)
        .with_value(setting.value.map(StrBytes::from_string))
        .with_read_only(setting.read_only)
        .with_config_source(setting.source)
        .with_config_type(setting.config_type)
        .with_synonyms(synonyms.collect())
        .with_documentation(documentation.map(StrBytes::from_static_str))
}

/// The memory that an entry takes, together with its encoding.
fn size_bytes(entry: &Entry) -> usize {
    let length = |text: &Option<StrBytes>| text.as_ref().map_or(0, |text| text.len());
    let synonym_bytes =
        |synonym: &DescribeConfigsSynonym| size_of_val(synonym) + synonym.name.len() + length(&synonym.value);
    let texts = entry.name.len() + length(&entry.value) + length(&entry.documentation);
    size_of_val(entry) + texts + entry.synonyms.iter().map(synonym_bytes).sum::<usize>()
}

fn too_large(max_bytes: usize) -> Refusal {
    let message = format!("The reply has reached {} MiB: ask for fewer topics at once.", max_bytes >> 20);
    Refusal::new(ResponseError::PolicyViolation, message)
}
