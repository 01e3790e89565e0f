//! `corelog acl`. `rules` turns the arguments of `add` and `remove` into ACLs.

mod rules;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use rules::{Rules, principal};
use serde_json::{Value, json};

use super::confirm::Confirm;
use super::options::Common;
use super::output::{Table, counted, note};
use crate::admin;
use crate::auth::acl::{Acl, CLUSTER, Filter, PatternFilter, ResourceType};
use crate::client::{Client, Error};

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the ACLs: all, a principal's, or those that apply to one resource
    #[command(after_help = examples!["acl list", "acl list --principal alice", "acl list --topic orders"])]
    List {
        /// Only those that name this principal
        #[arg(long, value_parser = principal)]
        principal: Option<String>,
        #[command(flatten)]
        resource: Resource,
    },
    /// Allow or deny operations
    #[command(after_help = examples![
        "acl add --allow alice --producer --topic orders",
        "acl add --allow bob --consumer --topic orders --group billing",
        "acl add --deny carol --operation read --topic pay- --prefixed",
    ])]
    Add(Rules),
    /// Remove what `add` adds with the same arguments
    #[command(after_help = examples!["acl remove --allow alice --producer --topic orders"])]
    Remove(Rules),
    /// Remove every ACL that names a principal
    #[command(after_help = examples!["acl clear alice", "acl clear User:CN=billing --yes"])]
    Clear {
        /// A user's name, or TYPE:NAME
        #[arg(value_parser = principal)]
        principal: String,
        #[command(flatten)]
        confirm: Confirm,
    },
}

#[derive(Args)]
#[group(multiple = false)]
pub(super) struct Resource {
    /// Only those that apply to this topic, by name, prefix or wildcard
    #[arg(short, long)]
    topic: Option<String>,
    /// The same for a group
    #[arg(short, long)]
    group: Option<String>,
    /// The same for a transactional id
    #[arg(long, value_name = "ID")]
    transactional_id: Option<String>,
    /// Only those of the cluster
    #[arg(long)]
    cluster: bool,
}

impl Resource {
    fn filter(&self) -> Filter {
        let choices = [
            (ResourceType::Topic, self.topic.as_deref()),
            (ResourceType::Group, self.group.as_deref()),
            (ResourceType::TransactionalId, self.transactional_id.as_deref()),
            (ResourceType::Cluster, self.cluster.then_some(CLUSTER)),
        ];
        let (resource_type, name) =
            choices.into_iter().find_map(|(kind, name)| Some((kind, name?.to_owned()))).unzip();
        let pattern_type = if name.is_some() { PatternFilter::Match } else { PatternFilter::Any };
        Filter { resource_type, name, pattern_type, ..Filter::default() }
    }
}

pub(super) fn run(command: Command, common: &Common) -> Result<()> {
    let client = &mut common.client()?;
    let (acls, done) = match command {
        Command::List { principal, resource } => {
            let acls = client.acls(&Filter { principal, ..resource.filter() })?;
            return common.report(&as_json(&acls), || table(&acls));
        }
        Command::Clear { principal, confirm } => return clear(client, &principal, &confirm, common),
        Command::Add(rules) => {
            let acls = rules.acls()?;
            admin::acls::add(client, &acls)?;
            if let Some(acl) = acls.iter().find(|acl| !acl.principal.starts_with("User:")) {
                note(format_args!(
                    "warning: no user is {:?}: a user's principal begins with User:",
                    acl.principal
                ));
            }
            (acls, "Added")
        }
        Command::Remove(rules) => {
            let wanted = rules.acls()?;
            let acls = client.delete_acls(&wanted)?;
            if acls.is_empty() {
                bail!(Error::Missing(
                    "there is no such ACL: `corelog acl list` shows those that exist".into()
                ));
            }
            for acl in wanted.iter().filter(|acl| !acls.contains(acl)) {
                note(format_args!("warning: there is no ACL {acl}"));
            }
            (acls, "Removed")
        }
    };
    common.report(&as_json(&acls), || format!("{done} {}:\n{}", counted(acls.len(), "ACL"), table(&acls)))
}

fn clear(client: &mut Client, principal: &str, confirm: &Confirm, common: &Common) -> Result<()> {
    let mut acls = client.acls(&Filter { principal: Some(principal.into()), ..Filter::default() })?;
    if acls.is_empty() {
        bail!(Error::Missing(format!(
            "no ACL names {principal:?}: `corelog acl list` shows those that exist"
        )));
    }
    let removed = confirm.approves(&format!("These will be removed:\n{}", table(&acls)), common)?;
    if removed {
        acls = client.delete_acls(&acls)?;
    }
    common.report(&json!({ "acls": as_json(&acls), "removed": removed }), || match removed {
        true => format!("Removed {}.\n", counted(acls.len(), "ACL")),
        false => String::new(),
    })
}

fn table(acls: &[Acl]) -> String {
    let mut table =
        Table::new(&["RESOURCE", "PATTERN", "NAME", "PRINCIPAL", "HOST", "PERMISSION", "OPERATION"]);
    for Acl { resource_type, pattern_type, name, principal, host, operation, permission } in acls {
        table.row(&[resource_type, pattern_type, name, principal, host, permission, operation]);
    }
    table.to_string()
}

fn as_json(acls: &[Acl]) -> Value {
    let one = |acl: &Acl| {
        json!({
            "resource_type": acl.resource_type.name(),
            "pattern_type": acl.pattern_type.name(),
            "name": acl.name,
            "principal": acl.principal,
            "host": acl.host,
            "permission": acl.permission.name(),
            "operation": acl.operation.name(),
        })
    };
    acls.iter().map(one).collect()
}
