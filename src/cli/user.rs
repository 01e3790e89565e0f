//! `corelog user`.

use anyhow::{Context, Result, bail};
use clap::builder::NonEmptyStringValueParser;
use clap::{Subcommand, value_parser};
use serde_json::{Value, json};

use super::options::Common;
use super::output::{Table, comma_list};
use super::password::Password;
use crate::auth::users::MECHANISMS;
use crate::client::{Client, Error, User};
use crate::secure::Mechanism;
use crate::secure::scram::{Hash, MAX_ITERATIONS, MIN_ITERATIONS};

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the stored users, and the mechanisms that each has a password for
    #[command(after_help = examples!["user list", "user list --json"])]
    List,
    /// Store a new user
    #[command(after_help = examples![
        "user create alice",
        "user create billing --password-file billing.txt --mechanism SCRAM-SHA-512",
    ])]
    Create {
        /// The user's name, without "User:"
        #[arg(value_parser = new_name)]
        name: String,
        #[command(flatten)]
        password: Password,
        /// SCRAM-SHA-256 or SCRAM-SHA-512 [default: both]
        #[arg(long, value_parser = mechanism)]
        mechanism: Option<Hash>,
        /// How often the password is hashed
        #[arg(long, value_name = "N", default_value_t = MIN_ITERATIONS)]
        #[arg(value_parser = value_parser!(u32).range(i64::from(MIN_ITERATIONS)..=i64::from(MAX_ITERATIONS)))]
        iterations: u32,
    },
    /// Change a user's password, for every mechanism that it has
    #[command(after_help = examples!["user set-password alice", "user set-password alice < new.txt"])]
    SetPassword {
        /// The user's name
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        #[command(flatten)]
        password: Password,
    },
    /// Delete a user. Its ACLs, quotas and open connections stay
    #[command(after_help = examples!["user delete alice"])]
    Delete {
        /// The user's name
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
    },
}

/// A stored user named `User:alice` would be `User:User:alice`, whom no ACL means.
fn new_name(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("it cannot be empty"),
        _ if text.starts_with("User:") => Err("write the name without \"User:\""),
        _ => Ok(text.into()),
    }
}

fn mechanism(text: &str) -> Result<Hash, &'static str> {
    let hash = Mechanism::parse(&text.to_uppercase()).and_then(|mechanism| mechanism.scram());
    hash.ok_or("write SCRAM-SHA-256 or SCRAM-SHA-512")
}

pub(super) fn run(command: Command, common: &Common) -> Result<()> {
    let client = &mut common.client()?;
    let (user, done) = match command {
        Command::List => return list(client, common),
        Command::Create { name, password, mechanism, iterations } => {
            if !client.users(Some(&name))?.is_empty() {
                bail!("user {name:?} exists already: `corelog user set-password` changes its password");
            }
            let hashes = MECHANISMS.into_iter().map(|(_, hash)| hash);
            let hashes = hashes.filter(|hash| mechanism.is_none_or(|only| only == *hash));
            let user = User { name, credentials: hashes.map(|hash| (hash, iterations)).collect() };
            (store(client, user, &password)?, "Created")
        }
        Command::SetPassword { name, password } => {
            let user = find(client, &name)?;
            (store(client, user, &password)?, "Changed the password of")
        }
        Command::Delete { name } => {
            let user = find(client, &name)?;
            user.credentials.iter().try_for_each(|&(hash, _)| client.delete_credential(&name, hash))?;
            (user, "Deleted")
        }
    };
    common.report(&as_json(&user), || format!("{done} user {:?}.\n", user.name))
}

fn find(client: &mut Client, name: &str) -> Result<User, Error> {
    client.users(Some(name))?.pop().ok_or_else(|| {
        Error::Missing(format!(
            "there is no stored user {name:?}: `corelog user list` shows those that exist"
        ))
    })
}

fn store(client: &mut Client, user: User, password: &Password) -> Result<User> {
    let password = password.read()?;
    for (done, &credential) in user.credentials.iter().enumerate() {
        let stored = client.set_credential(&user.name, credential, &password);
        match stored {
            Err(_) if done > 0 => {
                stored.context("only one mechanism has the new password, so set it again")?
            }
            _ => stored?,
        }
    }
    Ok(user)
}

fn list(client: &mut Client, common: &Common) -> Result<()> {
    let users = client.users(None)?;
    common.report(&Vec::from_iter(users.iter().map(as_json)), || {
        let mut table = Table::new(&["USER", "MECHANISMS", "ITERATIONS"]);
        for user in &users {
            let (mechanisms, iterations): (Vec<_>, Vec<_>) =
                user.credentials.iter().map(|&(hash, iterations)| (hash.mechanism(), iterations)).unzip();
            table.row(&[&user.name, &comma_list(&mechanisms), &comma_list(&iterations)]);
        }
        table.to_string()
    })
}

fn as_json(user: &User) -> Value {
    let credentials = user.credentials.iter();
    let credentials = credentials
        .map(|&(hash, iterations)| json!({ "mechanism": hash.mechanism().name(), "iterations": iterations }));
    json!({ "user": user.name, "credentials": Vec::from_iter(credentials) })
}
