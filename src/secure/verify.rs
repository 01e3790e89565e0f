//! Judges the other side's certificate. Beyond what rustls accepts, and as Java does:
//!
//! - A certificate that is itself in the trust store is trusted, though it may call itself an authority.
//!   One that does not is trusted for itself alone, where rustls would let it sign others.
//! - With a trust store, a server's certificate without DNS names is for the host in its common name.
//! - The check of the host's name can be turned off.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
};
use x509_parser::extensions::GeneralName;
use x509_parser::x509::X509Version;

use super::{certificate, provider};

#[derive(Debug)]
pub(super) struct Trust {
    roots: Arc<RootCertStore>,
    /// Empty for the system's authorities.
    listed: Vec<CertificateDer<'static>>,
}

impl Trust {
    pub(super) fn of(listed: Vec<CertificateDer<'static>>) -> Option<Trust> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().filter(|der| is_authority(der)).cloned());
        (!listed.is_empty()).then(|| Trust { roots: roots.into(), listed })
    }

    pub(super) fn of_system() -> Trust {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Trust { roots: roots.into(), listed: Vec::new() }
    }

    /// An error if it is listed, but not valid now.
    fn lists(&self, der: &CertificateDer, now: UnixTime) -> Result<bool, Error> {
        if !self.listed.iter().any(|listed| listed[..] == der[..]) {
            return Ok(false);
        }
        let parsed = certificate::parse(der).ok_or(CertificateError::BadEncoding)?;
        match now.as_secs() as i64 {
            now if now < parsed.validity().not_before.timestamp() => {
                Err(CertificateError::NotValidYet.into())
            }
            now if now > parsed.validity().not_after.timestamp() => Err(CertificateError::Expired.into()),
            _ => Ok(true),
        }
    }
}

/// Version 1 has no way to say so.
fn is_authority(der: &[u8]) -> bool {
    certificate::parse(der).is_some_and(|parsed| {
        parsed.is_ca()
            || parsed.version() == X509Version::V1 && parsed.subject().as_raw() == parsed.issuer().as_raw()
    })
}

#[derive(Debug)]
pub(super) struct ServerJudge {
    trust: Trust,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerJudge {
    pub(super) fn new(trust: Trust, checks_name: bool) -> ServerJudge {
        ServerJudge { trust, checks_name, algorithms: provider().signature_verification_algorithms }
    }
}

fn has_only_common_name(der: &[u8], name: &ServerName) -> bool {
    let (ServerName::DnsName(name), Some(parsed)) = (name, certificate::parse(der)) else { return false };
    let Ok(alternatives) = parsed.subject_alternative_name() else { return false };
    let is_dns = |name: &GeneralName| matches!(name, GeneralName::DNSName(_));
    let common = parsed.subject().iter_common_name().last().and_then(|common| common.as_str().ok());
    alternatives.is_none_or(|names| !names.value.general_names.iter().any(is_dns))
        && common.is_some_and(|common| common.eq_ignore_ascii_case(name.as_ref()))
}

impl ServerCertVerifier for ServerJudge {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (Trust { roots, listed }, parsed) = (&self.trust, ParsedCertificate::try_from(der)?);
        if !self.trust.lists(der, now)? {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_name && (listed.is_empty() || !has_only_common_name(der, name)) {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, der, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, der, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[derive(Debug)]
pub(super) struct ClientJudge {
    trust: Trust,
    is_mandatory: bool,
    /// The issuers by which a client chooses its certificate.
    hints: Vec<DistinguishedName>,
    /// None without an authority.
    chains: Option<Arc<dyn ClientCertVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientJudge {
    pub(super) fn new(trust: Trust, is_mandatory: bool) -> ClientJudge {
        let chains = WebPkiClientVerifier::builder_with_provider(trust.roots.clone(), provider().into());
        let alone =
            trust.listed.iter().filter(|der| !is_authority(der)).filter_map(|der| certificate::parse(der));
        let mut hints = trust.roots.subjects();
        hints.extend(alone.map(|parsed| DistinguishedName::from(parsed.issuer().as_raw().to_vec())));
        let algorithms = provider().signature_verification_algorithms;
        ClientJudge { trust, is_mandatory, hints, chains: chains.build().ok(), algorithms }
    }
}

impl ClientCertVerifier for ClientJudge {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.trust.lists(der, now)? {
            return Ok(ClientCertVerified::assertion());
        }
        self.chains.as_ref().ok_or(CertificateError::UnknownIssuer)?.verify_client_cert(
            der,
            intermediates,
            now,
        )
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, der, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, der, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
