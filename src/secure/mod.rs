//! TLS settings, key stores and the client's side of SASL.
//!
//! `corelog-bench` compiles these files too, so they import nothing from the rest of the library.

mod certificate;
mod channel;
mod credentials;
mod exchange;
mod http;
pub(crate) mod jaas;
mod login;
mod pem;
pub(crate) mod properties;
mod sasl;
pub(crate) mod scram;
mod store;
#[cfg(test)]
mod tests;
mod tls;
mod token;
mod tunnel;
mod verify;

use std::fmt;

pub(crate) use certificate::{der_header, describe_certificate, explain_tls, server_name};
pub(crate) use channel::{Channel, Refusal};
pub(crate) use credentials::Credentials;
pub(crate) use exchange::{SaslExchange, Step};
pub(crate) use http::http_get;
pub(crate) use login::{Hashing, SaslLogin};
pub(crate) use sasl::SaslClient;
pub(crate) use tls::{ClientAuth, TlsSettings, provider};

/// Looks a setting up by Kafka's name for it.
type Get<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A setting's value, unless it is absent or blank.
fn given(get: Get, key: &str) -> Option<String> {
    get(key).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// A password or a key, which no formatting shows.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn new(text: impl Into<String>) -> Secret {
        Secret(text.into())
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// A listener's security protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Protocol {
    #[default]
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl Protocol {
    pub(crate) const ALL: [Protocol; 4] = [Self::Plaintext, Self::Ssl, Self::SaslPlaintext, Self::SaslSsl];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plaintext => "PLAINTEXT",
            Self::Ssl => "SSL",
            Self::SaslPlaintext => "SASL_PLAINTEXT",
            Self::SaslSsl => "SASL_SSL",
        }
    }

    pub(crate) fn parse(name: &str) -> Option<Protocol> {
        Self::ALL.into_iter().find(|protocol| protocol.name().eq_ignore_ascii_case(name))
    }

    pub(crate) fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub(crate) fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    OauthBearer,
}

impl Mechanism {
    pub(crate) const ALL: [Mechanism; 4] =
        [Self::Plain, Self::ScramSha256, Self::ScramSha512, Self::OauthBearer];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::OauthBearer => "OAUTHBEARER",
        }
    }

    pub(crate) fn parse(name: &str) -> Option<Mechanism> {
        Self::ALL.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(name))
    }

    pub(crate) fn scram(self) -> Option<scram::Hash> {
        match self {
            Self::ScramSha256 => Some(scram::Hash::Sha256),
            Self::ScramSha512 => Some(scram::Hash::Sha512),
            Self::Plain | Self::OauthBearer => None,
        }
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
