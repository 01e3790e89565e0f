//! AlterClientQuotas and DescribeClientQuotas.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_response as altered,
    describe_client_quotas_response as described,
};

use super::change;
use crate::auth::acl::Operation;
use crate::auth::quota::{CLIENT_ID, Entity, Kind, Name, Rates, USER};
use crate::controller::{Command, QuotaChange, Refusal, Reply};
use crate::shard::api::admin::{Admin, invalid_request, status, text};

const MAX_NAME_BYTES: usize = 512;
/// Kafka's third type of entity. A filter may name it, and matches nothing.
const IP: &str = "ip";

const MATCH_NAME: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

pub(crate) async fn alter(cx: &Admin<'_>, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let AlterClientQuotasRequest { entries, validate_only, .. } = request;
    let entities: Vec<_> = entries.iter().map(|entry| entity(&entry.entity)).collect();
    let mut mentions = HashMap::<&Entity, usize>::new();
    entities.iter().flatten().for_each(|entity| *mentions.entry(entity).or_default() += 1);
    let changes = entities.iter().zip(&entries).map(|(entity, entry)| match entity {
        Ok(entity) if mentions[entity] > 1 => Err(invalid_request("The request names this entity twice.")),
        _ => Ok(QuotaChange { entity: entity.clone()?, rates: rates(&entry.ops)? }),
    });
    let permitted = cx.rights.require_cluster(Operation::AlterConfigs);
    let command = |changes| Command::AlterQuotas { changes, validate_only };
    let outcomes = change(cx, permitted, changes, command, Reply::into_outcomes, "quotas").await;
    if !validate_only {
        outcomes.iter().flatten().for_each(|(change, ())| audit(cx, change));
    }
    let results = entries.into_iter().zip(&outcomes).map(|(entry, outcome)| {
        let entity = entry.entity.into_iter().map(|part| {
            altered::EntityData::default()
                .with_entity_type(part.entity_type)
                .with_entity_name(part.entity_name)
        });
        let (code, message) = status(outcome);
        let result = altered::EntryData::default().with_entity(entity.collect());
        result.with_error_code(code).with_error_message(message)
    });
    AlterClientQuotasResponse::default().with_entries(results.collect())
}

fn audit(cx: &Admin<'_>, QuotaChange { entity, rates }: &QuotaChange) {
    for (kind, rate) in rates {
        match rate {
            Some(rate) => cx.rights.audit_change(format_args!("set {}={rate} for {entity}", kind.name())),
            None => cx.rights.audit_change(format_args!("removed {} for {entity}", kind.name())),
        }
    }
}

fn entity(parts: &[EntityData]) -> Result<Entity, Refusal> {
    if parts.is_empty() {
        return Err(invalid_request("A quota needs an entity: a user, a client id or both."));
    }
    let mut entity = Entity { user: Name::Absent, client_id: Name::Absent };
    for part in parts {
        let kind = part.entity_type.as_str();
        let half = match kind {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            IP => {
                return Err(invalid_request(
                    "corelog has no quotas by IP address. max.connections.per.ip limits an address's connections.",
                ));
            }
            _ => return Err(invalid_request(format!("There is no type of entity named {kind:?}."))),
        };
        if *half != Name::Absent {
            return Err(invalid_request(format!("The entity has more than one {kind}.")));
        }
        *half = match part.entity_name.as_ref().map(|name| name.as_str()) {
            None => Name::Default,
            Some(name) if (1..=MAX_NAME_BYTES).contains(&name.len()) => Name::Given(name.to_owned()),
            Some(_) => {
                return Err(invalid_request(format!(
                    "The name of a {kind} has 1 to {MAX_NAME_BYTES} bytes."
                )));
            }
        };
    }
    Ok(entity)
}

/// Removing a quota that cannot be set does nothing, as does removing one that is not set.
fn rates(operations: &[OpData]) -> Result<Vec<(Kind, Option<f64>)>, Refusal> {
    let mut rates: Vec<(Kind, Option<f64>)> = Vec::new();
    for operation in operations {
        let (key, rate) = (operation.key.as_str(), operation.value);
        let fault = match Kind::parse(key) {
            None if operation.remove => continue,
            None => format!("corelog has no quota {key:?}, only {}.", Kind::ALL.map(Kind::name).join(", ")),
            Some(kind) if rates.iter().any(|(other, _)| *other == kind) => {
                format!("The request names {key} twice for this entity.")
            }
            Some(kind) if operation.remove || is_rate(kind, rate) => {
                rates.push((kind, (!operation.remove).then_some(rate)));
                continue;
            }
            Some(Kind::Mutations) => format!("{key} must be above 0 and at most 2^63, not {rate:?}."),
            Some(_) => format!("{key} must be a whole number from 1 to 2^63, not {rate:?}."),
        };
        return Err(invalid_request(fault));
    }
    Ok(rates)
}

fn is_rate(kind: Kind, rate: f64) -> bool {
    rate > 0.0 && rate <= i64::MAX as f64 && (kind == Kind::Mutations || rate.fract() == 0.0)
}

pub(crate) fn describe(cx: &Admin<'_>, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    let components = &request.components;
    let outcome = cx.rights.require_cluster(Operation::DescribeConfigs).and_then(|()| check(components));
    let image = cx.mailbox.image();
    let found = image.quotas().iter().filter(|(entity, _)| {
        components.iter().all(|component| matches(component, entity))
            && (!request.strict || entity.parts().count() == components.len())
    });
    let (code, message) = status(&outcome);
    let entries = outcome.is_ok().then(|| found.map(|(entity, rates)| entry(entity, rates)).collect());
    let response = DescribeClientQuotasResponse::default().with_entries(entries);
    response.with_error_code(code).with_error_message(message)
}

fn check(components: &[ComponentData]) -> Result<(), Refusal> {
    for (position, component) in components.iter().enumerate() {
        let kind = component.entity_type.as_str();
        let fault = match (kind, component.match_type, &component._match) {
            ("", ..) => "A part of the filter has no type of entity.".to_owned(),
            _ if ![USER, CLIENT_ID, IP].contains(&kind) => {
                let message = format!("There is no type of entity named {kind:?}.");
                return Err(Refusal::new(ResponseError::UnsupportedVersion, message));
            }
            _ if components[..position].iter().any(|other| other.entity_type.as_str() == kind) => {
                format!("The filter has more than one {kind}.")
            }
            (IP, ..) if components.len() > 1 => "A filter by IP address can have no other part.".to_owned(),
            (_, MATCH_NAME, Some(_)) | (_, MATCH_DEFAULT | MATCH_ANY, None) => continue,
            (_, code, Some(_)) => format!("The filter has match type {code} for the {kind}, with a name."),
            (_, code, None) => format!("The filter has match type {code} for the {kind}, without a name."),
        };
        return Err(invalid_request(fault));
    }
    Ok(())
}

fn matches(component: &ComponentData, entity: &Entity) -> bool {
    let wanted = component._match.as_ref().map(|name| name.as_str());
    entity.parts().any(|(kind, name)| {
        kind == component.entity_type.as_str() && (component.match_type == MATCH_ANY || name == wanted)
    })
}

fn entry(entity: &Entity, rates: Rates) -> described::EntryData {
    let parts = entity.parts().map(|(kind, name)| {
        described::EntityData::default().with_entity_type(kind.into()).with_entity_name(name.map(text))
    });
    let values = Kind::ALL.into_iter().filter_map(|kind| {
        Some(described::ValueData::default().with_key(kind.name().into()).with_value(rates.get(kind)?))
    });
    described::EntryData::default().with_entity(parts.collect()).with_values(values.collect())
}
