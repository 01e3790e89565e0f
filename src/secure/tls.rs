//! Kafka's `ssl.*` settings, and the rustls configurations that they come to.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::cipher_suite::*;
use rustls::pki_types::CertificateDer;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};

use super::store::{Contents, Place, Purpose, Source};
use super::verify::{ClientJudge, ServerJudge, Trust};
use super::{Get, Secret, given, pem};

/// ring's algorithms, with the fastest cipher first.
pub(crate) fn provider() -> CryptoProvider {
    let cipher_suites = vec![
        TLS13_AES_128_GCM_SHA256,
        TLS13_AES_256_GCM_SHA384,
        TLS13_CHACHA20_POLY1305_SHA256,
        TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
        TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
        TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
        TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
        TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
        TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
    ];
    #[expect(deprecated, reason = "only for its lack of a post-quantum key exchange")]
    let ring = rustls::crypto::ring::default_provider();
    CryptoProvider { cipher_suites, ..ring }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ClientAuth {
    #[default]
    None,
    Requested,
    Required,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TlsSettings {
    pub(crate) client_auth: ClientAuth,
    /// A store, or a key and a chain.
    identity: Vec<Source>,
    store_password: Option<Secret>,
    key_password: Option<Secret>,
    trust: Option<Source>,
    trust_password: Option<Secret>,
    omits_tls12: bool,
    omits_tls13: bool,
    /// Empty for all.
    cipher_suites: Vec<String>,
    skips_name_check: bool,
}

impl TlsSettings {
    /// Opens no file.
    pub(crate) fn read(get: Get) -> Result<TlsSettings, String> {
        for key in ["ssl.keystore.type", "ssl.truststore.type"] {
            choice(get, key, &[("PEM", ()), ("PKCS12", ()), ("JKS", ())])?;
        }
        let pair = (inline(get, "ssl.keystore.key")?, inline(get, "ssl.keystore.certificate.chain")?);
        let identity = match (file(get, "ssl.keystore.location"), pair) {
            (store, (None, None)) => Vec::from_iter(store),
            (None, (Some(key), Some(chain))) => vec![key, chain],
            (None, _) => return Err("set both ssl.keystore.key and ssl.keystore.certificate.chain".into()),
            (Some(_), _) => {
                return Err(
                    "set ssl.keystore.location, or ssl.keystore.key with its chain, but not both".into()
                );
            }
        };
        let trust = match (file(get, "ssl.truststore.location"), inline(get, "ssl.truststore.certificates")?)
        {
            (Some(_), Some(_)) => {
                return Err("set ssl.truststore.location or ssl.truststore.certificates, but not both".into());
            }
            (store, certificates) => store.or(certificates),
        };
        let auths = [
            ("none", ClientAuth::None),
            ("requested", ClientAuth::Requested),
            ("required", ClientAuth::Required),
        ];
        let versions = list(get, "ssl.enabled.protocols");
        let omits =
            |name: &str| !versions.is_empty() && !versions.iter().any(|v| v.eq_ignore_ascii_case(name));
        let name_check = "ssl.endpoint.identification.algorithm";
        let settings = TlsSettings {
            client_auth: choice(get, "ssl.client.auth", &auths)?.unwrap_or_default(),
            identity,
            store_password: given(get, "ssl.keystore.password").map(Secret::new),
            key_password: given(get, "ssl.key.password").map(Secret::new),
            trust,
            trust_password: given(get, "ssl.truststore.password").map(Secret::new),
            omits_tls12: omits("TLSv1.2"),
            omits_tls13: omits("TLSv1.3"),
            cipher_suites: list(get, "ssl.cipher.suites"),
            // librdkafka calls it none.
            skips_name_check: choice(get, name_check, &[("https", false), ("none", true)])?
                .unwrap_or(get(name_check).is_some()),
        };
        settings.check_algorithms()?;
        Ok(settings)
    }

    fn check_algorithms(&self) -> Result<(), String> {
        if self.versions().is_empty() {
            return Err("ssl.enabled.protocols must hold TLSv1.2 or TLSv1.3".into());
        }
        if self.provider().cipher_suites.is_empty() {
            let all = Self { cipher_suites: Vec::new(), ..self.clone() }.provider().cipher_suites;
            let names: Vec<String> = all.iter().map(java_name).collect();
            return Err(format!("ssl.cipher.suites must hold one of {}", names.join(", ")));
        }
        Ok(())
    }

    pub(crate) fn has_identity(&self) -> bool {
        !self.identity.is_empty()
    }

    /// What to watch for new certificates.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let path = |source: &Source| match &source.place {
            Place::File(path) => Some(path.clone()),
            Place::Inline(_) => None,
        };
        self.identity.iter().chain(&self.trust).filter_map(path).collect()
    }

    /// This side's own.
    pub(crate) fn certificate(&self) -> Result<Option<CertificateDer<'static>>, String> {
        Ok(self.certified_key()?.and_then(|key| key.cert.into_iter().next()))
    }

    /// No session is resumed, so every connection's certificate meets the trust store and the clock.
    pub(crate) fn server(&self) -> Result<Arc<ServerConfig>, String> {
        let key = self.certified_key()?.ok_or(
            "TLS needs a key and a certificate: set ssl.keystore.location, or ssl.keystore.key and \
             ssl.keystore.certificate.chain",
        )?;
        let builder = ServerConfig::builder_with_provider(self.provider().into());
        let builder = builder.with_protocol_versions(&self.versions()).map_err(|error| error.to_string())?;
        let builder = match (self.client_auth, self.trust()?) {
            (ClientAuth::None, _) => builder.with_no_client_auth(),
            (_, None) => {
                return Err("ssl.client.auth needs the authorities that sign clients' certificates: set \
                            ssl.truststore.location"
                    .into());
            }
            (auth, Some(trust)) => builder
                .with_client_cert_verifier(Arc::new(ClientJudge::new(trust, auth == ClientAuth::Required))),
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
        config.ignore_client_order = true;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config.into())
    }

    /// Without a trust store it trusts the system's authorities.
    pub(crate) fn client(&self) -> Result<Arc<ClientConfig>, String> {
        let judge = ServerJudge::new(self.trust()?.unwrap_or_else(Trust::of_system), !self.skips_name_check);
        let builder = ClientConfig::builder_with_provider(self.provider().into());
        let builder = builder.with_protocol_versions(&self.versions()).map_err(|error| error.to_string())?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(judge));
        let mut config = match self.certified_key()? {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        Ok(config.into())
    }

    fn certified_key(&self) -> Result<Option<CertifiedKey>, String> {
        let Some(first) = self.identity.first() else { return Ok(None) };
        let (store_password, key_password) = (self.store_password.as_ref(), self.key_password.as_ref());
        let mut all = Contents::default();
        for source in &self.identity {
            let contents = source.read(Purpose::Identity { store_password, key_password })?;
            if all.keys.is_empty() {
                all.keys = contents.keys;
            }
            all.certificates.extend(contents.certificates);
        }
        all.into_identity().map(Some).map_err(|cause| first.fault(&cause))
    }

    fn trust(&self) -> Result<Option<Trust>, String> {
        let Some(source) = &self.trust else { return Ok(None) };
        let contents = source.read(Purpose::Trust { password: self.trust_password.as_ref() })?;
        Trust::of(contents.certificates).map(Some).ok_or_else(|| source.fault("there is no certificate"))
    }

    fn versions(&self) -> Vec<&'static SupportedProtocolVersion> {
        let all = [(&TLS13, self.omits_tls13), (&TLS12, self.omits_tls12)];
        all.into_iter().filter_map(|(version, is_omitted)| (!is_omitted).then_some(version)).collect()
    }

    fn provider(&self) -> CryptoProvider {
        let (mut provider, versions) = (provider(), self.versions());
        provider.cipher_suites.retain(|suite| versions.contains(&suite.version()));
        if !self.cipher_suites.is_empty() {
            let rank = |suite: &_| self.cipher_suites.iter().position(|name| *name == java_name(suite));
            provider.cipher_suites.retain(|suite| rank(suite).is_some());
            provider.cipher_suites.sort_by_key(rank);
        }
        provider
    }
}

fn java_name(suite: &SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13_", "TLS_")
}

fn file(get: Get, setting: &'static str) -> Option<Source> {
    given(get, setting).map(|path| Source { setting, place: Place::File(path.into()) })
}

/// PEM text, as in Kafka, or a path. No key begins as a path must, so a message never takes one for a path.
fn inline(get: Get, setting: &'static str) -> Result<Option<Source>, String> {
    let place = match given(get, setting) {
        None => return Ok(None),
        Some(text) if text.contains(pem::BEGIN) => Place::Inline(Secret::new(text)),
        Some(path) if path.starts_with(['/', '.']) => Place::File(path.into()),
        Some(_) => return Err(format!("{setting} must be PEM text, or a path that begins with / or ./")),
    };
    Ok(Some(Source { setting, place }))
}

fn list(get: Get, key: &str) -> Vec<String> {
    let text = get(key).unwrap_or_default();
    text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

fn choice<T: Copy>(get: Get, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
    let Some(text) = given(get, key) else { return Ok(None) };
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
    found.map(|&(_, value)| Some(value)).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
        format!("{key} must be one of {}, and is {text:?}", names.join(", "))
    })
}
