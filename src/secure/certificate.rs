//! What a certificate says, and why a handshake failed.

use rustls::pki_types::ServerName;
use rustls::{AlertDescription as Alert, CertificateError as Fault, Error, InvalidMessage};
use x509_parser::certificate::X509Certificate;

pub(super) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    x509_parser::parse_x509_certificate(der).ok().map(|(_, certificate)| certificate)
}

/// Its subject, and the Unix second at which it expires.
pub(crate) fn describe_certificate(der: &[u8]) -> Option<(String, i64)> {
    let certificate = parse(der)?;
    Some((certificate.subject().to_string(), certificate.validity().not_after.timestamp()))
}

/// What precedes a value of `size` bytes in DER.
pub(crate) fn der_header(tag: u8, size: usize) -> Vec<u8> {
    if size < 0x80 {
        return vec![tag, size as u8];
    }
    let digits = &size.to_be_bytes()[size.leading_zeros() as usize / 8..];
    [&[tag, 0x80 | digits.len() as u8][..], digits].concat()
}

/// An IPv6 address may be in brackets.
pub(crate) fn server_name(host: &str) -> Result<ServerName<'static>, String> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|_| format!("{host:?} is not a host name or an address that a certificate can hold"))
}

/// The cause and the cure, for either side of the connection.
pub(crate) fn explain_tls(error: &Error) -> String {
    let text = match error {
        Error::InvalidCertificate(fault) => return explain_fault(fault),
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => "it does not speak TLS: check security.protocol",
        Error::NoCertificatesPresented => "it sent no certificate, and ssl.client.auth requires one",
        Error::AlertReceived(Alert::CertificateRequired) => {
            "it requires a client certificate: set ssl.keystore.location"
        }
        Error::AlertReceived(Alert::CertificateExpired) => "it says that our certificate has expired",
        Error::AlertReceived(
            Alert::UnknownCA | Alert::BadCertificate | Alert::CertificateUnknown | Alert::DecryptError,
        ) => "it refuses our certificate: check its trust store, and the names in the certificate",
        Error::PeerIncompatible(_)
        | Error::AlertReceived(Alert::ProtocolVersion | Alert::HandshakeFailure) => {
            return format!("{error}: check ssl.enabled.protocols and ssl.cipher.suites on both sides");
        }
        other => return other.to_string(),
    };
    text.into()
}

fn explain_fault(fault: &Fault) -> String {
    let text = match fault {
        Fault::Expired | Fault::ExpiredContext { .. } => "has expired",
        Fault::NotValidYet | Fault::NotValidYetContext { .. } => "is not valid yet: check the clocks",
        Fault::UnknownIssuer | Fault::BadSignature => {
            "is not signed by a trusted authority: check ssl.truststore.location"
        }
        Fault::NotValidForNameContext { expected, .. } => &format!(
            "is not for {}: use a name in its subjectAltName, or set ssl.endpoint.identification.algorithm \
             to nothing",
            expected.to_str()
        ),
        Fault::InvalidPurpose | Fault::InvalidPurposeContext { .. } => {
            "is not for this use: its extendedKeyUsage needs serverAuth for a server and clientAuth for a client"
        }
        // rustls passes this one on without a variant of its own.
        Fault::Other(cause) if format!("{cause:?}").contains("UnsupportedCertVersion") => {
            "is of X.509 version 1: issue it again with an extension, such as a subjectAltName"
        }
        other => &format!("is refused: {}", other.to_string().escape_debug()),
    };
    format!("its certificate {text}")
}
