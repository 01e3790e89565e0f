//! AlterUserScramCredentials and DescribeUserScramCredentials.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
};

use super::change;
use crate::auth::Principal;
use crate::auth::acl::Operation;
use crate::auth::users::{self, Credential, User};
use crate::controller::{Command, Refusal, Reply, UserChange};
use crate::guard::Guards;
use crate::secure::scram::{Hash, MAX_ITERATIONS, MIN_ITERATIONS};
use crate::shard::api::admin::{Admin, status, text};

const MAX_SALT_BYTES: usize = 128;

/// A mechanism's code, and its new credential unless it is to be deleted.
type Edit<'a> = (i8, Option<&'a ScramCredentialUpsertion>);

pub(crate) async fn alter(
    cx: &Admin<'_>,
    guards: &Guards,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let mut by_user = BTreeMap::<&str, Vec<Edit<'_>>>::new();
    for deletion in &request.deletions {
        by_user.entry(deletion.name.as_str()).or_default().push((deletion.mechanism, None));
    }
    for upsertion in &request.upsertions {
        by_user.entry(upsertion.name.as_str()).or_default().push((upsertion.mechanism, Some(upsertion)));
    }
    let permitted = cx.rights.require_cluster(Operation::Alter);
    let changes = by_user
        .iter()
        .map(|(name, edits)| protect_nodes(cx, guards, name).and_then(|()| user_change(name, edits)));
    let outcomes = change(cx, permitted, changes, Command::AlterUsers, Reply::into_outcomes, "users").await;
    let results = by_user.keys().zip(&outcomes).map(|(name, outcome)| {
        for (hash, credential) in outcome.iter().flat_map(|(change, ())| &change.credentials) {
            let (verb, mechanism) = (if credential.is_some() { "set" } else { "deleted" }, hash.mechanism());
            cx.rights.audit_change(format_args!("{verb} the {mechanism} credential of user {name:?}"));
        }
        let (code, message) = status(outcome);
        let result = AlterUserScramCredentialsResult::default().with_user(text(name));
        result.with_error_code(code).with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

/// Without an authorizer every user may set passwords, and must not become a node that way.
fn protect_nodes(cx: &Admin<'_>, guards: &Guards, name: &str) -> Result<(), Refusal> {
    let caller = cx.rights.principal();
    let is_trusted = cx.rights.is_enforced() || caller.is_anonymous() || guards.is_node_user(&caller);
    if is_trusted || !guards.is_node_user(&Principal::user(name)) {
        return Ok(());
    }
    let message = "Only the nodes' own user or a super user may change the password of such a user.";
    Err(Refusal::new(ResponseError::ClusterAuthorizationFailed, message))
}

fn user_change(name: &str, edits: &[Edit<'_>]) -> Result<UserChange, Refusal> {
    users::check_name(name).map_err(unacceptable)?;
    let mut credentials: Vec<(Hash, Option<Credential>)> = Vec::new();
    for &(code, upsertion) in edits {
        let Some(hash) = users::hash_of(code) else {
            let message = format!("There is no SCRAM mechanism with code {code}.");
            return Err(Refusal::new(ResponseError::UnsupportedSaslMechanism, message));
        };
        if credentials.iter().any(|(other, _)| *other == hash) {
            let message = format!("The request changes this user's {} credential twice.", hash.mechanism());
            return Err(Refusal::new(ResponseError::DuplicateResource, message));
        }
        credentials.push((hash, upsertion.map(|upsertion| credential(hash, upsertion)).transpose()?));
    }
    Ok(UserChange { name: name.to_owned(), credentials })
}

/// The client has done the slow hashing. The salted password, which would do to log in, goes no further.
fn credential(hash: Hash, asked: &ScramCredentialUpsertion) -> Result<Credential, Refusal> {
    let iterations = u32::try_from(asked.iterations).unwrap_or(0);
    let fault = if !(MIN_ITERATIONS..=MAX_ITERATIONS).contains(&iterations) {
        format!("A credential has {MIN_ITERATIONS} to {MAX_ITERATIONS} iterations, not {}.", asked.iterations)
    } else if !(1..=MAX_SALT_BYTES).contains(&asked.salt.len()) {
        format!("A salt has 1 to {MAX_SALT_BYTES} bytes, not {}.", asked.salt.len())
    } else if asked.salted_password.len() != hash.size() {
        let (mechanism, given) = (hash.mechanism(), asked.salted_password.len());
        format!("A salted password for {mechanism} has {} bytes, not {given}.", hash.size())
    } else {
        return Ok(Credential::from_salted(hash, &asked.salted_password, &asked.salt, iterations));
    };
    Err(unacceptable(fault))
}

fn unacceptable(message: String) -> Refusal {
    Refusal::new(ResponseError::UnacceptableCredential, message)
}

pub(crate) fn describe(
    cx: &Admin<'_>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let (image, permitted) = (cx.mailbox.image(), cx.rights.require_cluster(Operation::Describe));
    let mut mentions = BTreeMap::<&str, usize>::new();
    for user in request.users.iter().flatten() {
        *mentions.entry(user.name.as_str()).or_default() += 1;
    }
    if mentions.is_empty() && permitted.is_ok() {
        mentions.extend(image.users().iter().map(|(name, _)| (name, 1)));
    }
    let results = mentions.into_iter().map(|(name, count)| {
        let outcome = permitted.clone().and_then(|()| match (count, image.users().user(name)) {
            (1, Some(user)) => Ok(user),
            (1, None) => Err(Refusal::new(ResponseError::ResourceNotFound, "There is no such user.")),
            _ => Err(Refusal::new(ResponseError::DuplicateResource, "The request names this user twice.")),
        });
        let (code, message) = status(&outcome);
        DescribeUserScramCredentialsResult::default()
            .with_user(text(name))
            .with_error_code(code)
            .with_error_message(message)
            .with_credential_infos(outcome.map(described).unwrap_or_default())
    });
    let (code, message) = status(&permitted);
    let response = DescribeUserScramCredentialsResponse::default().with_results(results.collect());
    response.with_error_code(code).with_error_message(message)
}

fn described(user: &User) -> Vec<CredentialInfo> {
    let described = user.credentials().map(|(hash, credential)| {
        let info = CredentialInfo::default().with_mechanism(users::code_of(hash));
        info.with_iterations(credential.iterations as i32)
    });
    described.collect()
}
