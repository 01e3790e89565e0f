//! The arguments that describe ACLs: who, from where, what, and on which resources.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};

use crate::admin::acls::names;
use crate::auth::Principal;
use crate::auth::acl::{Acl, CLUSTER, Operation, PatternType, Permission, ResourceType, WILDCARD};
use crate::cli::Usage;

#[derive(Args)]
#[command(group = ArgGroup::new("who").args(["allow", "deny"]).required(true))]
#[command(group = any_of("what", &["operation", "producer", "consumer"]))]
#[command(group = any_of("on", &["topic", "group", "transactional_id", "cluster"]))]
pub(in crate::cli) struct Rules {
    /// Whom to allow: a user's name, * for all, or TYPE:NAME. May be repeated
    #[arg(long, alias = "allow-principal", value_name = "PRINCIPAL", value_parser = principal)]
    allow: Vec<String>,
    /// Whom to deny, whatever allows them. May be repeated
    #[arg(long, alias = "deny-principal", value_name = "PRINCIPAL", value_parser = principal)]
    deny: Vec<String>,
    /// Only from this IP address or block. May be repeated
    #[arg(long, value_name = "ADDRESS", default_value = WILDCARD)]
    host: Vec<String>,
    /// Such as read, write, describe-configs or all. Separate several with commas
    #[arg(short, long, value_delimiter = ',', value_parser = operation)]
    operation: Vec<Operation>,
    /// What a producer needs: write, describe and create on topics, write and describe on transactional ids
    #[arg(long, requires = "topic", conflicts_with = "operation")]
    producer: bool,
    /// What a consumer needs: read and describe on topics, read on groups
    #[arg(long, requires = "topic", conflicts_with = "operation")]
    consumer: bool,
    /// On this topic, or * for all. May be repeated
    #[arg(short, long, value_parser = NonEmptyStringValueParser::new())]
    topic: Vec<String>,
    /// On this group, or * for all. May be repeated
    #[arg(short, long, value_parser = NonEmptyStringValueParser::new())]
    group: Vec<String>,
    /// On this transactional id, or * for all. May be repeated
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    transactional_id: Vec<String>,
    /// On the cluster
    #[arg(long)]
    cluster: bool,
    /// The names are prefixes
    #[arg(long)]
    prefixed: bool,
}

fn any_of(name: &'static str, arguments: &[&'static str]) -> ArgGroup {
    ArgGroup::new(name).args(arguments).required(true).multiple(true)
}

/// A name without a type is a user's.
pub(super) fn principal(text: &str) -> Result<String, String> {
    let text = if text.contains(':') { text.to_owned() } else { format!("User:{text}") };
    Principal::parse(&text).map(|_| text)
}

fn operation(text: &str) -> Result<Operation, String> {
    let plain = text.trim().replace(['-', '_'], "");
    let found = Operation::ALL.iter().find(|operation| operation.name().eq_ignore_ascii_case(&plain));
    found.copied().ok_or_else(|| format!("write one of {}", names(Operation::ALL)))
}

impl Rules {
    /// Every combination, in order.
    pub(super) fn acls(&self) -> Result<Vec<Acl>> {
        let (permission, principals) = match self.deny.is_empty() {
            true => (Permission::Allow, &self.allow),
            false => (Permission::Deny, &self.deny),
        };
        let cluster = Vec::from_iter(self.cluster.then(|| CLUSTER.to_owned()));
        let resources = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::TransactionalId, &self.transactional_id),
            (ResourceType::Cluster, &cluster),
        ];
        let callers =
            principals.iter().flat_map(|principal| self.host.iter().map(move |host| (principal, host)));
        let mut acls = BTreeSet::new();
        for (resource_type, name) in
            resources.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, name)))
        {
            let is_prefix = self.prefixed && resource_type != ResourceType::Cluster;
            let pattern_type = if is_prefix { PatternType::Prefixed } else { PatternType::Literal };
            for operation in self.operations_on(resource_type)? {
                acls.extend(callers.clone().map(|(principal, host)| {
                    let (name, principal, host) = (name.clone(), principal.clone(), host.clone());
                    Acl { resource_type, pattern_type, name, principal, host, operation, permission }
                }));
            }
        }
        Ok(acls.into_iter().collect())
    }

    fn operations_on(&self, resource_type: ResourceType) -> Result<Vec<Operation>> {
        use Operation::{Create, Describe, Read, Write};
        let (of_producer, of_consumer): (&[Operation], &[Operation]) = match resource_type {
            ResourceType::Topic => (&[Write, Describe, Create], &[Read, Describe]),
            ResourceType::Group => (&[], &[Read]),
            ResourceType::TransactionalId => (&[Write, Describe], &[]),
            _ => (&[], &[]),
        };
        let mut operations = self.operation.clone();
        operations.extend(of_producer.iter().filter(|_| self.producer));
        operations.extend(of_consumer.iter().filter(|_| self.consumer));
        if operations.is_empty() {
            bail!(Usage(
                "--group needs --consumer, --transactional-id needs --producer, and --cluster needs --operation"
            ));
        }
        Ok(operations)
    }
}
