//! Key stores and trust stores. Their content says what they are, since Kafka's default type is JKS and
//! Java reads PKCS#12 under that name.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use p12_keystore::Pkcs12Archive;
use p12_keystore::error::Error as StoreError;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::{Secret, certificate, pem, provider};

const MAX_STORE_BYTES: usize = 4 << 20;
const JKS_MAGIC: [u8; 4] = [0xFE, 0xED, 0xFE, 0xED];
const JCEKS_MAGIC: [u8; 4] = [0xCE; 4];
const DER_SEQUENCE: u8 = 0x30;

#[derive(Default)]
pub(super) struct Contents {
    pub(super) keys: Vec<PrivateKeyDer<'static>>,
    pub(super) certificates: Vec<CertificateDer<'static>>,
}

/// A setting that gives keys or certificates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Source {
    pub(super) setting: &'static str,
    pub(super) place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Place {
    File(PathBuf),
    Inline(Secret),
}

#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Identity { store_password: Option<&'a Secret>, key_password: Option<&'a Secret> },
    Trust { password: Option<&'a Secret> },
}

impl Source {
    pub(super) fn read(&self, purpose: Purpose) -> Result<Contents, String> {
        let contents = match &self.place {
            Place::Inline(text) => parse_pem(text.expose(), purpose),
            Place::File(path) => read_file(path, MAX_STORE_BYTES)
                .map_err(|error| format!("cannot read it: {error}"))
                .and_then(|bytes| parse(&bytes, path, purpose)),
        };
        contents.map_err(|cause| self.fault(&cause))
    }

    pub(super) fn fault(&self, cause: &str) -> String {
        match &self.place {
            Place::File(path) => format!("{} {path:?}: {cause}", self.setting),
            Place::Inline(_) => format!("{}: {cause}", self.setting),
        }
    }
}

pub(super) fn read_file(path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > max_bytes {
        return Err(io::Error::other(format!("it has over {max_bytes} bytes")));
    }
    Ok(bytes)
}

fn parse(bytes: &[u8], path: &Path, purpose: Purpose) -> Result<Contents, String> {
    if bytes.starts_with(&JKS_MAGIC) || bytes.starts_with(&JCEKS_MAGIC) {
        let new = if path.extension().is_some_and(|end| end == "p12") { "new.p12" } else { "p12" };
        return Err(format!(
            "it is a JKS store, which only Java reads. Convert it, and name the new file: keytool \
             -importkeystore -srckeystore {path:?} -destkeystore {:?} -deststoretype PKCS12",
            path.with_extension(new)
        ));
    }
    let text = String::from_utf8_lossy(bytes);
    if text.contains(pem::BEGIN) {
        return parse_pem(&text, purpose);
    }
    if certificate::parse(bytes).is_some() {
        return Ok(Contents { keys: Vec::new(), certificates: vec![bytes.to_vec().into()] });
    }
    if bytes.first() != Some(&DER_SEQUENCE) {
        return Err("it is neither PEM nor PKCS#12".into());
    }
    parse_pkcs12(bytes, purpose)
}

fn parse_pem(text: &str, purpose: Purpose) -> Result<Contents, String> {
    match purpose {
        Purpose::Identity { store_password, key_password } => {
            pem::parse(text, true, key_password.or(store_password))
        }
        Purpose::Trust { .. } => pem::parse(text, false, None),
    }
}

fn parse_pkcs12(bytes: &[u8], purpose: Purpose) -> Result<Contents, String> {
    let (password, setting) = match purpose {
        Purpose::Identity { store_password, key_password } => {
            (store_password.or(key_password), "ssl.keystore.password")
        }
        Purpose::Trust { password } => (password, "ssl.truststore.password"),
    };
    let archive = Pkcs12Archive::from_pkcs12(bytes, password.map_or("", Secret::expose));
    let archive = archive.map_err(|error| match error {
        StoreError::MacError(_) if password.is_none() => format!("it has a password: set {setting}"),
        StoreError::MacError(_) => format!("{setting} is wrong"),
        StoreError::UnpadError | StoreError::Pkcs5Error(_) => {
            format!("{setting} does not open all of it: give the store and its key the same password")
        }
        other => format!("it cannot be read as PKCS#12: {other}"),
    })?;
    Ok(Contents {
        keys: archive.keys.iter().map(|bag| PrivateKeyDer::Pkcs8(bag.key.as_der().to_vec().into())).collect(),
        certificates: archive.certs.iter().map(|bag| bag.cert.as_der().to_vec().into()).collect(),
    })
}

impl Contents {
    /// The key, with its certificate and that one's issuers in order.
    pub(super) fn into_identity(mut self) -> Result<CertifiedKey, String> {
        let key = self.keys.pop().ok_or("there is no private key: give the key with its certificates")?;
        if !self.keys.is_empty() {
            return Err(format!("there are {} private keys: keep one", self.keys.len() + 1));
        }
        let key = provider().key_provider.load_private_key(key).map_err(|_| {
            "the private key is damaged, or is not RSA of 2,048 to 4,096 bits, ECDSA P-256 or P-384, or Ed25519"
        })?;
        let mut rest: Vec<_> =
            self.certificates.iter().filter_map(|der| Some((der, certificate::parse(der)?))).collect();
        if rest.is_empty() {
            return Err("there is no certificate: give the key with its certificates".into());
        }
        let public = key.public_key().ok_or("the private key has no public part")?.to_vec();
        let mut next = rest.iter().position(|(_, parsed)| parsed.public_key().raw == public);
        if next.is_none() {
            return Err("the private key does not match the certificate".into());
        }
        let mut chain = Vec::new();
        while let Some(at) = next {
            let (der, parsed) = rest.remove(at);
            rest.retain(|(other, _)| *other != der);
            chain.push(der.clone());
            next =
                rest.iter().position(|(_, other)| other.subject().to_string() == parsed.issuer().to_string());
        }
        Ok(CertifiedKey::new(chain, key))
    }
}
