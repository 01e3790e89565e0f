//! Creates, changes and deletes the users that log in with a password.

use serde::Serialize;
use utoipa::ToSchema;

use super::{Error, Result};
use crate::auth::users::MECHANISMS;
use crate::client::{self, Client, User};
use crate::secure::scram::Hash;
use crate::secure::{Mechanism, Secret};

pub(crate) const MAX_PASSWORD_BYTES: u64 = 4096;

#[derive(Serialize, ToSchema)]
pub(crate) struct UserRow {
    credentials: Vec<CredentialRow>,
    user: String,
}

#[derive(Serialize, ToSchema)]
struct CredentialRow {
    iterations: u32,
    mechanism: &'static str,
}

impl From<&User> for UserRow {
    fn from(user: &User) -> Self {
        let row = |&(hash, iterations): &(Hash, u32)| CredentialRow {
            iterations,
            mechanism: hash.mechanism().name(),
        };
        UserRow { credentials: user.credentials.iter().map(row).collect(), user: user.name.clone() }
    }
}

/// A stored user named `User:alice` would be `User:User:alice`, whom no ACL means.
pub(crate) fn new_name(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("it cannot be empty"),
        _ if text.starts_with("User:") => Err("write the name without \"User:\""),
        _ => Ok(text.into()),
    }
}

pub(crate) fn mechanism(text: &str) -> Result<Hash, &'static str> {
    let hash = Mechanism::parse(&text.to_uppercase()).and_then(|mechanism| mechanism.scram());
    hash.ok_or("write SCRAM-SHA-256 or SCRAM-SHA-512")
}

pub(crate) fn password(text: &str) -> Result<Secret> {
    let fault = match text {
        "" => "is empty".into(),
        _ if text.len() as u64 > MAX_PASSWORD_BYTES => format!("has more than {MAX_PASSWORD_BYTES} bytes"),
        _ if text.contains(char::is_control) => "must be one line without control characters".into(),
        _ => return Ok(Secret::new(text)),
    };
    Err(Error::Invalid(format!("the password {fault}")))
}

pub(crate) fn find(client: &mut Client, name: &str) -> client::Result<User> {
    client.users(Some(name))?.pop().ok_or_else(|| {
        client::Error::Missing(format!(
            "there is no stored user {name:?}: `corelog user list` shows those that exist"
        ))
    })
}

/// A user that does not exist until `store` gives it a password, for one mechanism or for all.
pub(crate) fn draft(client: &mut Client, name: String, only: Option<Hash>, iterations: u32) -> Result<User> {
    if !client.users(Some(&name))?.is_empty() {
        return Err(Error::Conflict(format!(
            "user {name:?} exists already: `corelog user set-password` changes its password"
        )));
    }
    let hashes = MECHANISMS.into_iter().map(|(_, hash)| hash);
    let hashes = hashes.filter(|hash| only.is_none_or(|only| only == *hash));
    Ok(User { name, credentials: hashes.map(|hash| (hash, iterations)).collect() })
}

/// Sets the password for each of the user's mechanisms.
pub(crate) fn store(client: &mut Client, user: User, password: &Secret) -> Result<User> {
    for (done, &credential) in user.credentials.iter().enumerate() {
        match client.set_credential(&user.name, credential, password) {
            Err(cause) if done > 0 => {
                let outcome = "only one mechanism has the new password, so set it again".into();
                return Err(Error::Partly { outcome, cause });
            }
            stored => stored?,
        }
    }
    Ok(user)
}

pub(crate) fn delete(client: &mut Client, name: &str) -> client::Result<User> {
    let user = find(client, name)?;
    user.credentials.iter().try_for_each(|&(hash, _)| client.delete_credential(name, hash))?;
    Ok(user)
}
