//! One listener's security at run time.

use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, SystemTime};

use rustls::{ClientConfig, ServerConfig};

use super::jwks::Jwks;
use super::reload::{Stamps, stamps};
use crate::auth::Principal;
use crate::auth::sasl::SaslSettings;
use crate::config::ListenerSecurity;
use crate::secure::{ClientAuth, Credentials, Protocol, TlsSettings, describe_certificate};

#[derive(Default)]
pub(crate) struct Guard {
    pub(crate) name: String,
    pub(crate) protocol: Protocol,
    /// `listener.name.NAME.max.connections`.
    pub(crate) max_connections: Option<usize>,
    /// Of its files, just before they were first read.
    pub(super) first_stamps: Stamps,
    settings: ListenerSecurity,
    jwks: Jwks,
    tls: RwLock<Option<Arc<Tls>>>,
}

/// What the key and trust stores held at one time. A connection keeps what it began with.
struct Tls {
    /// None on a listener that this node only dials.
    server: Option<Arc<ServerConfig>>,
    /// A node that need not dial starts without one, and hears why if it does dial.
    client: Result<Arc<ClientConfig>, String>,
    /// Who the node's own certificate says that it is.
    principal: Option<Principal>,
    subject: String,
    expiry: Option<SystemTime>,
}

impl Tls {
    fn load(listener: &ListenerSecurity, settings: &TlsSettings) -> Result<Self, String> {
        let server = listener.is_bound.then(|| settings.server()).transpose()?;
        let client = match listener.is_between_nodes {
            true => settings.client(),
            false => Err("it is not for traffic between nodes".to_owned()),
        };
        if listener.is_dialled {
            client.as_ref().map_err(String::clone)?;
        }
        let certificate = settings.certificate()?;
        let principal = certificate.as_ref().and_then(|der| principal_of(listener, der).ok());
        let (subject, expiry) = certificate.and_then(|der| describe_certificate(&der)).unzip();
        let expiry =
            expiry.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.max(0) as u64));
        Ok(Self { server, client, principal, subject: subject.unwrap_or_default(), expiry })
    }

    fn has_expired(&self) -> bool {
        self.expiry.is_some_and(|expiry| expiry < SystemTime::now())
    }

    fn describe(&self) -> String {
        let Some(expiry) = self.expiry else { return "no certificate of its own".to_owned() };
        let verb = if self.has_expired() { "expired" } else { "expires" };
        format!(
            "the certificate of {:?}, which {verb} {}",
            self.subject,
            humantime::format_rfc3339_seconds(expiry)
        )
    }
}

fn principal_of(listener: &ListenerSecurity, certificate: &[u8]) -> Result<Principal, String> {
    listener.mapping.name_of(certificate).map(|name| Principal::user(&name))
}

impl Guard {
    pub(super) fn new(settings: &ListenerSecurity) -> Result<Self, String> {
        let name = &settings.name;
        let named = |cause| format!("listener {name}: {cause}");
        let first_stamps = stamps(&settings.tls.as_ref().map(TlsSettings::files).unwrap_or_default());
        let tls = settings.tls.as_ref().map(|tls| Tls::load(settings, tls)).transpose().map_err(named)?;
        match &tls {
            Some(tls) if tls.has_expired() => {
                tracing::warn!("listener {name} has {}: clients will refuse it", tls.describe());
            }
            Some(tls) => tracing::info!("listener {name} has {}", tls.describe()),
            None => {}
        }
        Ok(Self {
            name: name.clone(),
            protocol: settings.protocol,
            max_connections: settings.max_connections,
            first_stamps,
            jwks: settings.sasl.as_ref().map(Jwks::start).transpose().map_err(named)?.unwrap_or_default(),
            tls: RwLock::new(tls.map(Arc::new)),
            settings: settings.clone(),
        })
    }

    /// None on a listener without SASL, and on one that this node only dials.
    pub(crate) fn sasl(&self) -> Option<&SaslSettings> {
        self.settings.sasl.as_ref()
    }

    pub(crate) fn jwks(&self) -> &Jwks {
        &self.jwks
    }

    pub(crate) fn server_tls(&self) -> Option<Arc<ServerConfig>> {
        self.tls()?.server.clone()
    }

    /// What this node dials the other nodes' listeners of this name with.
    pub(crate) fn credentials(&self) -> Result<Credentials, String> {
        let tls = self.tls().map(|tls| tls.client.clone()).transpose();
        let tls = tls.map_err(|cause| format!("listener {}: {cause}", self.name))?;
        let sasl = self.settings.login.clone().transpose()?;
        Ok(Credentials { protocol: self.protocol, tls, sasl, ..Credentials::default() })
    }

    /// Maps a certificate, in DER, that the handshake has verified.
    pub(crate) fn principal_of(&self, certificate: &[u8]) -> Result<Principal, String> {
        principal_of(&self.settings, certificate)
    }

    pub(crate) fn asks_who(&self) -> bool {
        self.settings.asks_who()
    }

    /// Whether a client can be ANONYMOUS.
    pub(crate) fn admits_anonymous(&self) -> bool {
        !self.protocol.has_sasl() && self.settings.client_auth() != ClientAuth::Required
    }

    pub(super) fn is_own(&self, principal: &Principal) -> bool {
        self.own_principal().as_ref() == Some(principal)
    }

    /// Who this node is when it dials.
    fn own_principal(&self) -> Option<Principal> {
        if self.protocol.has_sasl() {
            return self.settings.login.as_ref()?.as_ref().ok()?.user().map(Principal::user);
        }
        self.tls()?.principal.clone()
    }

    pub(super) fn files(&self) -> Vec<PathBuf> {
        self.settings.tls.as_ref().map(TlsSettings::files).unwrap_or_default()
    }

    /// Reads the key and trust stores again. If anything is wrong with them, nothing changes.
    pub(super) fn reload(&self) {
        let (Some(settings), name) = (&self.settings.tls, &self.name) else { return };
        let loaded = Tls::load(&self.settings, settings).and_then(|tls| match tls.has_expired() {
            true => Err(format!("they hold {}", tls.describe())),
            false => Ok(Arc::new(tls)),
        });
        match loaded {
            Ok(tls) => {
                let before = self.own_principal();
                *self.tls.write().unwrap_or_else(PoisonError::into_inner) = Some(tls.clone());
                if self.settings.is_between_nodes && self.asks_who() && self.own_principal() != before {
                    tracing::warn!(
                        "this node has another principal on listener {name} now: it and the nodes with the old one \
                         refuse each other unless both are in super.users"
                    );
                }
                tracing::info!("listener {name} has reloaded its TLS files, and has {}", tls.describe());
            }
            Err(cause) => {
                tracing::warn!("listener {name} refuses its new TLS files, and keeps the old ones: {cause}");
            }
        }
    }

    fn tls(&self) -> Option<Arc<Tls>> {
        self.tls.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
