//! Searches, creates and deletes ACLs.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

use super::Result;
use super::links::{Head, List, encode};
use super::table::{Call, Reply, Route, Table};
use crate::admin;
use crate::auth::acl::{self, Filter, Operation, PatternFilter, PatternType, Permission, ResourceType};
use crate::client::{Client, upper_snake_case};
use crate::http::{ApiError, Json};

const ACL: &str = "KafkaAcl";
const ANY: &str = "ANY";
const MATCH: &str = "MATCH";

/// A field that holds one of a few words.
struct Choice<T: 'static> {
    field: &'static str,
    values: &'static [T],
    /// The further words that it may hold in a filter.
    wildcards: &'static [&'static str],
}

const RESOURCE: Choice<ResourceType> =
    Choice { field: "resource_type", values: ResourceType::ALL, wildcards: &[ANY] };
const PATTERN: Choice<PatternType> =
    Choice { field: "pattern_type", values: PatternType::ALL, wildcards: &[ANY, MATCH] };
const OPERATION: Choice<Operation> = Choice { field: "operation", values: Operation::ALL, wildcards: &[ANY] };
const PERMISSION: Choice<Permission> =
    Choice { field: "permission", values: Permission::ALL, wildcards: &[ANY] };

pub(super) fn add(table: &mut Table) {
    ask_for_filter(table.add("GET /acls", "Search the ACLs", search), false);
    table.add_with_body("POST /acls", "Create an ACL", |client, _, rule| create(client, vec![rule]));
    table.add_with_body("POST /acls:batch", "Create several ACLs", |client, _, batch: Batch| {
        create(client, batch.data)
    });
    ask_for_filter(table.add("DELETE /acls", "Delete the ACLs that match", delete), true);
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = v3::AclRule)]
struct Rule {
    #[schema(schema_with = resource_schema)]
    resource_type: String,
    resource_name: String,
    #[schema(schema_with = pattern_schema)]
    pattern_type: String,
    /// With its type, as in `User:alice`.
    principal: String,
    host: String,
    #[schema(schema_with = operation_schema)]
    operation: String,
    #[schema(schema_with = permission_schema)]
    permission: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Batch {
    data: Vec<Rule>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::Acl)]
struct Acl {
    #[serde(flatten)]
    head: Head,
    resource_type: String,
    resource_name: String,
    pattern_type: String,
    principal: String,
    host: String,
    operation: String,
    permission: String,
}

#[derive(Serialize, ToSchema)]
struct Deleted {
    data: Vec<Acl>,
}

struct Created;

impl Reply for Created {
    fn respond(self) -> Response {
        StatusCode::CREATED.into_response()
    }

    fn describe(route: &mut Route) {
        route.answers_with(StatusCode::CREATED, None);
    }
}

fn word(value: impl Display) -> String {
    upper_snake_case(&value.to_string())
}

impl<T: Copy + Display> Choice<T> {
    fn words(&self, is_filter: bool) -> Vec<String> {
        let wildcards = self.wildcards.iter().filter(|_| is_filter).map(|word| word.to_string());
        wildcards.chain(self.values.iter().map(word)).collect()
    }

    fn schema(&self, is_filter: bool) -> RefOr<Schema> {
        ObjectBuilder::new().schema_type(Type::String).enum_values(Some(self.words(is_filter))).into()
    }

    fn read(&self, text: &str, is_filter: bool) -> Result<T> {
        self.values.iter().copied().find(|value| word(value).eq_ignore_ascii_case(text)).ok_or_else(|| {
            ApiError::bad_request(format!(
                "{} must be one of {}",
                self.field,
                self.words(is_filter).join(", ")
            ))
        })
    }

    /// None if the query has a wildcard, or nothing where that is allowed.
    fn wanted(&self, call: &Call, is_required: bool) -> Result<Option<T>> {
        match call.query.get(self.field) {
            None if is_required => {
                Err(ApiError::bad_request(format!("the query needs {}: {ANY} matches all", self.field)))
            }
            Some(text) if !self.wildcards.iter().any(|word| word.eq_ignore_ascii_case(text)) => {
                self.read(text, true).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn ask(&self, route: &mut Route, is_required: bool) {
        route.asks(self.field, is_required, self.schema(true));
    }
}

fn resource_schema() -> RefOr<Schema> {
    RESOURCE.schema(false)
}

fn pattern_schema() -> RefOr<Schema> {
    PATTERN.schema(false)
}

fn operation_schema() -> RefOr<Schema> {
    OPERATION.schema(false)
}

fn permission_schema() -> RefOr<Schema> {
    PERMISSION.schema(false)
}

fn ask_for_filter(route: &mut Route, is_strict: bool) {
    RESOURCE.ask(route, is_strict);
    PATTERN.ask(route, is_strict);
    OPERATION.ask(route, is_strict);
    PERMISSION.ask(route, is_strict);
    for name in ["resource_name", "principal", "host"] {
        route.asks(name, false, String::schema());
    }
}

/// A strict filter spells out its wildcards, so that a forgotten parameter does not delete every ACL.
fn filter(call: &Call, is_strict: bool) -> Result<Filter> {
    let is_match = call.query.get(PATTERN.field).is_some_and(|text| text.eq_ignore_ascii_case(MATCH));
    let wildcard = if is_match { PatternFilter::Match } else { PatternFilter::Any };
    let [name, principal, host] =
        ["resource_name", "principal", "host"].map(|name| call.query.get(name).cloned());
    Ok(Filter {
        resource_type: RESOURCE.wanted(call, is_strict)?,
        pattern_type: PATTERN.wanted(call, is_strict)?.map_or(wildcard, PatternFilter::Only),
        name,
        principal,
        host,
        operation: OPERATION.wanted(call, is_strict)?,
        permission: PERMISSION.wanted(call, is_strict)?,
    })
}

fn describe(call: &Call, acl: acl::Acl) -> Acl {
    let acl::Acl { name: resource_name, principal, host, .. } = acl;
    let (resource_type, pattern_type) = (word(acl.resource_type), word(acl.pattern_type));
    let (operation, permission) = (word(acl.operation), word(acl.permission));
    let query = format!(
        "acls?resource_type={resource_type}&resource_name={}&pattern_type={pattern_type}&principal={}&host={}\
         &operation={operation}&permission={permission}",
        encode(&resource_name),
        encode(&principal),
        encode(&host)
    );
    let head = call.cluster.selected(&query).head(ACL, &call.cluster_id);
    Acl { head, resource_type, resource_name, pattern_type, principal, host, operation, permission }
}

fn search(client: &mut Client, call: &Call) -> Result<Json<List<Acl>>> {
    let found = client.acls(&filter(call, false)?)?.into_iter().map(|acl| describe(call, acl));
    let query = Vec::from_iter(call.query.iter().map(|(name, value)| format!("{name}={}", encode(value))));
    let tail = format!("acls?{}", query.join("&"));
    Ok(List::at(call.cluster.below(tail.trim_end_matches('?')), ACL, found.collect()))
}

fn create(client: &mut Client, rules: Vec<Rule>) -> Result<Created> {
    let acls = rules.into_iter().map(|rule| {
        Ok(acl::Acl {
            resource_type: RESOURCE.read(&rule.resource_type, false)?,
            pattern_type: PATTERN.read(&rule.pattern_type, false)?,
            name: rule.resource_name,
            principal: rule.principal,
            host: rule.host,
            operation: OPERATION.read(&rule.operation, false)?,
            permission: PERMISSION.read(&rule.permission, false)?,
        })
    });
    admin::acls::add(client, &acls.collect::<Result<Vec<_>>>()?)?;
    Ok(Created)
}

fn delete(client: &mut Client, call: &Call) -> Result<Json<Deleted>> {
    let deleted = admin::acls::remove_matching(client, &filter(call, true)?)?;
    Ok(Json(Deleted { data: deleted.into_iter().map(|acl| describe(call, acl)).collect() }))
}
