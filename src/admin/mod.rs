//! The operations that the command line and the HTTP API share. Each blocks on a [`Client`](client::Client),
//! prints nothing, and has the rights of that client's login.

pub(crate) mod acls;
pub(crate) mod cluster;
pub(crate) mod configs;
pub(crate) mod groups;
pub(crate) mod moves;
pub(crate) mod records;
pub(crate) mod reset;
pub(crate) mod time;
pub(crate) mod topics;
pub(crate) mod users;

use crate::client;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// The text may quote a broker or another client, so it can hold control characters.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Client(#[from] client::Error),
    /// The request makes no sense, or names a value that is out of range.
    #[error("{0}")]
    Invalid(String),
    /// The request makes sense, but not for the cluster as it is now.
    #[error("{0}")]
    Conflict(String),
    /// Some of the change has taken effect, as `outcome` says.
    #[error("{outcome}: {cause}")]
    Partly { outcome: String, cause: client::Error },
}

impl Error {
    /// The failed call to a broker, if there was one.
    pub(crate) fn client(&self) -> Option<&client::Error> {
        match self {
            Error::Client(cause) | Error::Partly { cause, .. } => Some(cause),
            Error::Invalid(_) | Error::Conflict(_) => None,
        }
    }
}

/// "1 record", "2 records".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
