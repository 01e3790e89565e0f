//! Lists, creates and deletes ACLs.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use kafka_protocol::protocol::StrBytes;

use super::error::check;
use super::{Client, Error, Result};
use crate::auth::acl::{
    ANY, Acl, Filter, MATCH, Operation, PatternFilter, PatternType, Permission, ResourceType,
};

/// Well under what a broker takes in one request.
const DELETIONS_PER_REQUEST: usize = 500;

fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

/// From the codes and the texts of a reply, each in the order of `Acl`'s fields.
fn read(codes: [i8; 4], [name, principal, host]: [&StrBytes; 3]) -> Result<Acl> {
    let (name, principal, host) = (name.to_string(), principal.to_string(), host.to_string());
    let unknown =
        || Error::Protocol(format!("an ACL of {principal:?} is of a kind that corelog does not know"));
    let resource_type = ResourceType::from_code(codes[0]).ok_or_else(unknown)?;
    let pattern_type = PatternType::from_code(codes[1]).ok_or_else(unknown)?;
    let operation = Operation::from_code(codes[2]).ok_or_else(unknown)?;
    let permission = Permission::from_code(codes[3]).ok_or_else(unknown)?;
    Ok(Acl { resource_type, pattern_type, name, principal, host, operation, permission })
}

impl Client {
    /// In order of resource.
    pub(crate) fn acls(&mut self, filter: &Filter) -> Result<Vec<Acl>> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(filter.resource_type.map_or(ANY, ResourceType::code))
            .with_resource_name_filter(filter.name.as_deref().map(text))
            .with_pattern_type_filter(match filter.pattern_type {
                PatternFilter::Any => ANY,
                PatternFilter::Match => MATCH,
                PatternFilter::Only(only) => only.code(),
            })
            .with_principal_filter(filter.principal.as_deref().map(text))
            .with_host_filter(filter.host.as_deref().map(text))
            .with_operation(filter.operation.map_or(ANY, Operation::code))
            .with_permission_type(filter.permission.map_or(ANY, Permission::code));
        let resources = self.retry(|client| {
            let reply = client.call_any(&request)?;
            check(reply.error_code, reply.error_message.as_deref(), "list ACLs")?;
            Ok(reply.resources)
        })?;
        let mut acls = Vec::new();
        for on in &resources {
            for acl in &on.acls {
                let codes = [on.resource_type, on.pattern_type, acl.operation, acl.permission_type];
                acls.push(read(codes, [&on.resource_name, &acl.principal, &acl.host])?);
            }
        }
        acls.sort();
        Ok(acls)
    }

    /// One that exists already is no error.
    pub(crate) fn create_acls(&mut self, acls: &[Acl]) -> Result<()> {
        let creation = |acl: &Acl| {
            AclCreation::default()
                .with_resource_type(acl.resource_type.code())
                .with_resource_name(text(&acl.name))
                .with_resource_pattern_type(acl.pattern_type.code())
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.host))
                .with_operation(acl.operation.code())
                .with_permission_type(acl.permission.code())
        };
        let request = CreateAclsRequest::default().with_creations(acls.iter().map(creation).collect());
        self.retry(|client| {
            client.call_any(&request)?.results.iter().zip(acls).try_for_each(|(result, acl)| {
                check(result.error_code, result.error_message.as_deref(), format_args!("add the ACL {acl}"))
            })
        })
    }

    /// Deletes exactly these, and gives those that existed.
    pub(crate) fn delete_acls(&mut self, acls: &[Acl]) -> Result<Vec<Acl>> {
        let filter = |acl: &Acl| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(acl.resource_type.code())
                .with_resource_name_filter(Some(text(&acl.name)))
                .with_pattern_type_filter(acl.pattern_type.code())
                .with_principal_filter(Some(text(&acl.principal)))
                .with_host_filter(Some(text(&acl.host)))
                .with_operation(acl.operation.code())
                .with_permission_type(acl.permission.code())
        };
        let mut deleted = Vec::new();
        for acls in acls.chunks(DELETIONS_PER_REQUEST) {
            let request = DeleteAclsRequest::default().with_filters(acls.iter().map(filter).collect());
            self.retry(|client| {
                for (result, acl) in client.call_any(&request)?.filter_results.iter().zip(acls) {
                    let action = format!("remove the ACL {acl}");
                    check(result.error_code, result.error_message.as_deref(), &action)?;
                    for found in &result.matching_acls {
                        check(found.error_code, found.error_message.as_deref(), &action)?;
                        deleted.push(acl.clone());
                    }
                }
                Ok(())
            })?;
        }
        Ok(deleted)
    }
}
