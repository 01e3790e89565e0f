//! `corelog user`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use clap::{Subcommand, value_parser};

use super::options::Common;
use super::output::{Table, comma_list};
use super::password::Password;
use crate::admin::users::{self, UserRow};
use crate::client::Client;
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
        #[arg(value_parser = users::new_name)]
        name: String,
        #[command(flatten)]
        password: Password,
        /// SCRAM-SHA-256 or SCRAM-SHA-512 [default: both]
        #[arg(long, value_parser = users::mechanism)]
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

pub(super) fn run(command: Command, common: &Common) -> Result<()> {
    let client = &mut common.client()?;
    let (user, done) = match command {
        Command::List => return list(client, common),
        Command::Create { name, password, mechanism, iterations } => {
            let user = users::draft(client, name, mechanism, iterations)?;
            (users::store(client, user, &password.read()?)?, "Created")
        }
        Command::SetPassword { name, password } => {
            let user = users::find(client, &name)?;
            (users::store(client, user, &password.read()?)?, "Changed the password of")
        }
        Command::Delete { name } => (users::delete(client, &name)?, "Deleted"),
    };
    common.report(&UserRow::from(&user), || format!("{done} user {:?}.\n", user.name))
}

fn list(client: &mut Client, common: &Common) -> Result<()> {
    let users = client.users(None)?;
    common.report(&Vec::from_iter(users.iter().map(UserRow::from)), || {
        let mut table = Table::new(&["USER", "MECHANISMS", "ITERATIONS"]);
        for user in &users {
            let (mechanisms, iterations): (Vec<_>, Vec<_>) =
                user.credentials.iter().map(|&(hash, iterations)| (hash.mechanism(), iterations)).unzip();
            table.row(&[&user.name, &comma_list(&mechanisms), &comma_list(&iterations)]);
        }
        table.to_string()
    })
}
