//! Adds and removes ACLs.

use super::{Error, Result};
use crate::auth::acl::{Acl, Filter, Operation, PatternType, ResourceType, WILDCARD};
use crate::client::Client;

/// One that exists already is no error.
pub(crate) fn add(client: &mut Client, acls: &[Acl]) -> Result<()> {
    acls.iter().try_for_each(check_effect)?;
    Ok(client.create_acls(acls)?)
}

/// Gives those that it has removed. There may be more than one request could match.
pub(crate) fn remove_matching(client: &mut Client, filter: &Filter) -> Result<Vec<Acl>> {
    let matching = client.acls(filter)?;
    Ok(client.delete_acls(&matching)?)
}

pub(crate) fn names(operations: &[Operation]) -> String {
    Vec::from_iter(operations.iter().map(|operation| operation.name())).join(", ")
}

/// Refuses an ACL that a broker would store, but that cannot do what its author means.
fn check_effect(acl: &Acl) -> Result<()> {
    use Operation::*;
    let Acl { resource_type, name, operation, .. } = acl;
    let possible: &[Operation] = match resource_type {
        ResourceType::Topic => {
            &[All, Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
        }
        ResourceType::Group => &[All, Read, Delete, Describe, DescribeConfigs, AlterConfigs],
        ResourceType::TransactionalId => &[All, Write, Describe, TwoPhaseCommit],
        ResourceType::DelegationToken => &[All, Describe],
        ResourceType::User => &[All, CreateTokens, DescribeTokens],
        ResourceType::Cluster => {
            &[All, Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite]
        }
    };
    if !possible.contains(operation) {
        let possible = names(possible);
        return Err(Error::Invalid(format!(
            "{operation} is not an operation on a {resource_type}: those are {possible}"
        )));
    }
    let is_wildcard = name == WILDCARD && acl.pattern_type == PatternType::Literal;
    if *resource_type == ResourceType::Topic && name.contains(WILDCARD) && !is_wildcard {
        return Err(Error::Invalid(format!(
            "{name:?} would match no topic: write * alone for all, or use a prefixed pattern"
        )));
    }
    Ok(())
}
