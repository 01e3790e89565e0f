//! The users that the cluster stores, and their SCRAM credentials. A password is hashed here, and never sent.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::{AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest};

use super::error::check;
use super::{Client, Result};
use crate::auth::users::{code_of, hash_of};
use crate::secure::Secret;
use crate::secure::scram::{self, Hash};

pub(crate) struct User {
    pub(crate) name: String,
    /// Each with its iterations.
    pub(crate) credentials: Vec<(Hash, u32)>,
}

impl Client {
    /// The named user if it exists, or all in order of name.
    pub(crate) fn users(&mut self, name: Option<&str>) -> Result<Vec<User>> {
        // An empty list asks for all, as null does. Kafka never answers null from a caller without rights.
        let wanted = Vec::from_iter(name.map(|name| UserName::default().with_name(name.to_owned().into())));
        let request = DescribeUserScramCredentialsRequest::default().with_users(Some(wanted));
        let results = self.retry(|client| {
            let reply = client.call_any(&request)?;
            check(reply.error_code, reply.error_message.as_deref(), "look up users")?;
            Ok(reply.results)
        })?;
        let mut users = Vec::new();
        for result in results.iter().filter(|it| it.error_code != ResponseError::ResourceNotFound.code()) {
            let name = result.user.to_string();
            check(result.error_code, result.error_message.as_deref(), format_args!("look up user {name:?}"))?;
            let known = result.credential_infos.iter();
            let known = known.filter_map(|info| Some((hash_of(info.mechanism)?, info.iterations as u32)));
            let mut credentials = Vec::from_iter(known);
            credentials.sort_by_key(|(hash, _)| code_of(*hash));
            users.push(User { name, credentials });
        }
        users.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(users)
    }

    /// One mechanism at a time, since a request may name a user only once.
    pub(crate) fn set_credential(
        &mut self,
        name: &str,
        (hash, iterations): (Hash, u32),
        password: &Secret,
    ) -> Result<()> {
        let salt = scram::nonce().into_bytes();
        let upsertion = ScramCredentialUpsertion::default()
            .with_name(name.to_owned().into())
            .with_mechanism(code_of(hash))
            .with_iterations(iterations as i32)
            .with_salted_password(
                hash.salted_password(password.expose().as_bytes(), &salt, iterations).into(),
            )
            .with_salt(salt.into());
        let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]);
        self.alter_user(&request, &format!("set the {} password of user {name:?}", hash.mechanism()))
    }

    /// One that is gone already is no error, as the first of two attempts may have taken effect.
    pub(crate) fn delete_credential(&mut self, name: &str, hash: Hash) -> Result<()> {
        let deletion = ScramCredentialDeletion::default()
            .with_name(name.to_owned().into())
            .with_mechanism(code_of(hash));
        let request = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
        match self.alter_user(&request, &format!("delete the {} password of user {name:?}", hash.mechanism()))
        {
            Err(error) if error.code() == Some(ResponseError::ResourceNotFound) => Ok(()),
            outcome => outcome,
        }
    }

    fn alter_user(&mut self, request: &AlterUserScramCredentialsRequest, action: &str) -> Result<()> {
        self.retry(|client| {
            let results = client.call_any(request)?.results;
            results.iter().try_for_each(|it| check(it.error_code, it.error_message.as_deref(), action))
        })
    }
}
