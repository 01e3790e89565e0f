//! Reads and changes quotas. Entity types and keys are left as text, since Kafka has more than corelog.

use std::collections::BTreeMap;
use std::fmt;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use super::error::check;
use super::{Client, Result};

/// Whose quota it is: a name for each entity type, or none for that type's default.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entity(pub(crate) BTreeMap<String, Option<String>>);

impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.0.iter().rev().map(|(kind, name)| match name {
            Some(name) => format!("{kind} {name:?}"),
            None => format!("the default {kind}"),
        });
        f.write_str(&Vec::from_iter(parts).join(" with "))
    }
}

impl Client {
    /// Each entity's values by key.
    pub(crate) fn quotas(&mut self) -> Result<BTreeMap<Entity, BTreeMap<String, f64>>> {
        let entries = self.retry(|client| {
            let reply = client.call_any(&DescribeClientQuotasRequest::default())?;
            check(reply.error_code, reply.error_message.as_deref(), "list quotas")?;
            Ok(reply.entries.unwrap_or_default())
        })?;
        let quotas = entries.iter().map(|entry| {
            let parts = entry.entity.iter();
            let parts =
                parts.map(|it| (it.entity_type.to_string(), it.entity_name.as_deref().map(String::from)));
            (Entity(parts.collect()), entry.values.iter().map(|it| (it.key.to_string(), it.value)).collect())
        });
        Ok(quotas.collect())
    }

    /// Makes all the changes or none. A change without a value removes the quota.
    pub(crate) fn change_quotas(&mut self, entity: &Entity, changes: &[(&str, Option<f64>)]) -> Result<()> {
        let parts = entity.0.iter().map(|(kind, name)| {
            EntityData::default()
                .with_entity_type(kind.clone().into())
                .with_entity_name(name.clone().map(Into::into))
        });
        let changes = changes.iter().map(|&(key, value)| {
            OpData::default()
                .with_key(key.to_owned().into())
                .with_value(value.unwrap_or_default())
                .with_remove(value.is_none())
        });
        let entry = EntryData::default().with_entity(parts.collect()).with_ops(changes.collect());
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        self.retry(|client| {
            client.call_any(&request)?.entries.iter().try_for_each(|it| {
                check(
                    it.error_code,
                    it.error_message.as_deref(),
                    format_args!("change the quotas of {entity}"),
                )
            })
        })
    }
}
