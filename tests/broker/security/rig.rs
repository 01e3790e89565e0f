//! What the tests of security share: secured nodes, their clients, and the requests for ACLs and users.

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::*;

pub(crate) use crate::common::pki::*;
pub(crate) use crate::common::secured::*;
pub(crate) use crate::wire::login::*;
use crate::wire::{Connection, OK, name};

/// With Kafka's codes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operation {
    All = 2,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum On<'a> {
    Topic(&'a str),
    Group(&'a str),
    Cluster,
    TransactionalId(&'a str),
}

pub(crate) const PREFIXED: i8 = 4;
pub(crate) const DENY: i8 = 2;

/// A literal rule for any host. `with_pattern_type(PREFIXED)` and `with_permission_type(DENY)` vary it.
pub(crate) fn allow(user: &str, operation: Operation, on: On) -> AclCreation {
    let (resource_type, resource) = match on {
        On::Topic(topic) => (2, topic),
        On::Group(group) => (3, group),
        On::Cluster => (4, "kafka-cluster"),
        On::TransactionalId(id) => (5, id),
    };
    AclCreation::default()
        .with_resource_type(resource_type)
        .with_resource_name(name(resource).0)
        .with_resource_pattern_type(3)
        .with_principal(format!("User:{user}").into())
        .with_host("*".into())
        .with_operation(operation as i8)
        .with_permission_type(3)
}

pub(crate) fn any_acl() -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(1)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(1)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(1)
        .with_permission_type(1)
}

/// Matches this rule alone.
pub(crate) fn filter(acl: &AclCreation) -> DeleteAclsFilter {
    DeleteAclsFilter::default()
        .with_resource_type_filter(acl.resource_type)
        .with_resource_name_filter(Some(acl.resource_name.clone()))
        .with_pattern_type_filter(acl.resource_pattern_type)
        .with_principal_filter(Some(acl.principal.clone()))
        .with_host_filter(Some(acl.host.clone()))
        .with_operation(acl.operation)
        .with_permission_type(acl.permission_type)
}

/// A SCRAM credential of 4,096 iterations.
pub(crate) fn credential(user: &str, mechanism: &str, password: &str) -> ScramCredentialUpsertion {
    let salt = fastrand::u128(..).to_be_bytes();
    ScramCredentialUpsertion::default()
        .with_name(name(user).0)
        .with_mechanism(if mechanism == SCRAM_SHA_256 { 1 } else { 2 })
        .with_iterations(4096)
        .with_salt(salt.to_vec().into())
        .with_salted_password(salted_password(mechanism, password, &salt, 4096).into())
}

impl Connection {
    #[track_caller]
    pub(crate) fn create_acls(&mut self, acls: &[AclCreation]) {
        let reply = self.call(3, &CreateAclsRequest::default().with_creations(acls.to_vec()));
        assert_eq!(
            Vec::from_iter(reply.results.iter().map(|result| result.error_code)),
            vec![OK; acls.len()]
        );
    }

    /// Each of them must exist.
    #[track_caller]
    pub(crate) fn delete_acls(&mut self, acls: &[AclCreation]) {
        let reply =
            self.call(3, &DeleteAclsRequest::default().with_filters(acls.iter().map(filter).collect()));
        let deleted =
            reply.filter_results.iter().map(|result| (result.error_code, result.matching_acls.len()));
        assert_eq!(Vec::from_iter(deleted), vec![(OK, 1); acls.len()]);
    }

    /// Stores `password(user)` for both SCRAM mechanisms.
    #[track_caller]
    pub(crate) fn create_user(&mut self, user: &str) {
        for mechanism in [SCRAM_SHA_256, SCRAM_SHA_512] {
            let upsertions = vec![credential(user, mechanism, &password(user))];
            let reply =
                self.call(0, &AlterUserScramCredentialsRequest::default().with_upsertions(upsertions));
            assert_eq!(reply.results[0].error_code, OK, "{reply:?}");
        }
    }
}
