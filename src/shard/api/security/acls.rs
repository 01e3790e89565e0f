//! CreateAcls, DeleteAcls and DescribeAcls.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse, DescribeAclsRequest,
    DescribeAclsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::change;
use crate::auth::acl::{
    ANY, Acl, CLUSTER, Filter, Operation, PatternFilter, PatternType, Permission, ResourceType,
};
use crate::auth::{Principal, authorizer};
use crate::controller::{Command, Refusal, Reply};
use crate::shard::api::admin::{Admin, invalid_request, status, text};

/// One ACL's name, principal and host together.
const MAX_ACL_BYTES: usize = 2048;

pub(crate) async fn create(cx: &Admin<'_>, request: CreateAclsRequest) -> CreateAclsResponse {
    let (permitted, acls) = (permit(cx, Operation::Alter), request.creations.iter().map(acl));
    let outcomes = change(cx, permitted, acls, Command::CreateAcls, Reply::into_outcomes, "ACLs").await;
    let results = outcomes.iter().map(|outcome| {
        if let Ok((acl, ())) = outcome {
            cx.rights.audit_change(format_args!("created the ACL {acl}"));
        }
        let (code, message) = status(outcome);
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub(crate) async fn delete(cx: &Admin<'_>, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let (permitted, filters) = (permit(cx, Operation::Alter), request.filters.iter().map(filter));
    let outcomes = change(cx, permitted, filters, Command::DeleteAcls, Reply::into_acls, "ACLs").await;
    let results = outcomes.iter().map(|outcome| {
        let deleted = outcome.iter().flat_map(|(_, acls)| acls).map(|acl| {
            cx.rights.audit_change(format_args!("deleted the ACL {acl}"));
            DeleteAclsMatchingAcl::default()
                .with_error_message(None)
                .with_resource_type(acl.resource_type.code())
                .with_resource_name(text(&acl.name))
                .with_pattern_type(acl.pattern_type.code())
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.host))
                .with_operation(acl.operation.code())
                .with_permission_type(acl.permission.code())
        });
        let (code, message) = status(outcome);
        let result = DeleteAclsFilterResult::default().with_error_code(code).with_error_message(message);
        result.with_matching_acls(deleted.collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

pub(crate) fn describe(cx: &Admin<'_>, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let asked = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let outcome = permit(cx, Operation::Describe).and_then(|()| filter(&asked));
    let (code, message) = status(&outcome);
    let response = DescribeAclsResponse::default().with_error_code(code).with_error_message(message);
    let Ok(filter) = outcome else { return response };
    let image = cx.mailbox.image();
    let found: Vec<&Acl> = image.acls().candidates(&filter).filter(|acl| filter.matches(acl)).collect();
    let by_resource = found.chunk_by(|one, next| {
        (one.resource_type, one.pattern_type, &one.name)
            == (next.resource_type, next.pattern_type, &next.name)
    });
    response.with_resources(by_resource.map(resource).collect())
}

fn resource(acls: &[&Acl]) -> DescribeAclsResource {
    let described = acls.iter().map(|acl| {
        AclDescription::default()
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation.code())
            .with_permission_type(acl.permission.code())
    });
    DescribeAclsResource::default()
        .with_resource_type(acls[0].resource_type.code())
        .with_resource_name(text(&acls[0].name))
        .with_pattern_type(acls[0].pattern_type.code())
        .with_acls(described.collect())
}

fn permit(cx: &Admin<'_>, operation: Operation) -> Result<(), Refusal> {
    if !cx.rights.is_enforced() {
        let message = "This broker has no authorizer. To use ACLs, set authorizer.class.name to \
                       org.apache.kafka.metadata.authorizer.StandardAuthorizer on every broker.";
        return Err(Refusal::new(ResponseError::SecurityDisabled, message));
    }
    cx.rights.require_cluster(operation)
}

/// Refuses one that could never apply, since a denial that does nothing is dangerous.
fn acl(asked: &AclCreation) -> Result<Acl, Refusal> {
    let acl = Acl {
        resource_type: known(asked.resource_type, ResourceType::from_code, "resource type")?,
        pattern_type: known(asked.resource_pattern_type, PatternType::from_code, "pattern type")?,
        name: asked.resource_name.to_string(),
        principal: asked.principal.to_string(),
        host: asked.host.to_string(),
        operation: known(asked.operation, Operation::from_code, "operation")?,
        permission: known(asked.permission_type, Permission::from_code, "permission type")?,
    };
    let fault = if acl.text_bytes() > MAX_ACL_BYTES {
        format!("An ACL's resource name, principal and host may take {MAX_ACL_BYTES} bytes together.")
    } else if acl.name.is_empty() {
        "An ACL needs a resource name. The literal name * stands for all.".to_owned()
    } else if acl.resource_type == ResourceType::Cluster && acl.name != CLUSTER {
        format!("In an ACL the cluster is named {CLUSTER}, not {:?}.", acl.name)
    } else if let Err(why) = Principal::parse(&acl.principal) {
        format!("{why}.")
    } else if !authorizer::is_host(&acl.host) {
        format!("An ACL's host is *, an IP address or a CIDR block, not {:?}.", acl.host)
    } else {
        return Ok(acl);
    };
    Err(invalid_request(fault))
}

fn filter(asked: &DeleteAclsFilter) -> Result<Filter, Refusal> {
    let owned = |given: &Option<StrBytes>| given.as_ref().map(ToString::to_string);
    Ok(Filter {
        resource_type: unless_any(asked.resource_type_filter, ResourceType::from_code, "resource type")?,
        pattern_type: known(asked.pattern_type_filter, PatternFilter::from_code, "pattern type")?,
        name: owned(&asked.resource_name_filter),
        principal: owned(&asked.principal_filter),
        host: owned(&asked.host_filter),
        operation: unless_any(asked.operation, Operation::from_code, "operation")?,
        permission: unless_any(asked.permission_type, Permission::from_code, "permission type")?,
    })
}

fn known<T>(code: i8, read: fn(i8) -> Option<T>, what: &str) -> Result<T, Refusal> {
    read(code).ok_or_else(|| invalid_request(format!("An ACL cannot have the {what} with code {code}.")))
}

fn unless_any<T>(code: i8, read: fn(i8) -> Option<T>, what: &str) -> Result<Option<T>, Refusal> {
    (code != ANY).then(|| known(code, read, what)).transpose()
}
