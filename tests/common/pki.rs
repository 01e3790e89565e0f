//! A certificate authority for one test, and the files that brokers and clients read.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};
use rustls::pki_types::CertificateDer;
use tempfile::TempDir;

use super::temp_dir;

/// Of every PKCS#12 file.
pub(crate) const STORE_PASSWORD: &str = "store-secret";

/// Clones share one directory, which lasts as long as any of them.
#[derive(Clone)]
pub(crate) struct Authority {
    issuer: Arc<CertifiedIssuer<'static, KeyPair>>,
    dir: Arc<TempDir>,
}

/// A key and its certificate.
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) certificate: CertificateDer<'static>,
    pub(crate) certificate_pem: String,
    /// PKCS#8, as is `key_pem`.
    pub(crate) key: Vec<u8>,
    pub(crate) key_pem: String,
    authority: Authority,
}

fn named(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}

impl Authority {
    pub(crate) fn new() -> Authority {
        let mut params = CertificateParams::default();
        params.distinguished_name = named(&format!("test authority {:x}", fastrand::u32(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Authority { issuer: Arc::new(issuer), dir: Arc::new(temp_dir()) }
    }

    pub(crate) fn certificate(&self) -> CertificateDer<'static> {
        self.issuer.der().clone()
    }

    pub(crate) fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// A new PEM trust store.
    pub(crate) fn pem_file(&self) -> PathBuf {
        self.file("pem", self.pem())
    }

    /// A new PKCS#12 trust store.
    pub(crate) fn pkcs12_file(&self) -> PathBuf {
        self.store(KeyStoreEntry::Certificate(Certificate::from_der(self.issuer.der()).unwrap()))
    }

    /// Writes a new file in the authority's directory.
    pub(crate) fn file(&self, extension: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir.path().join(format!("{:x}.{extension}", fastrand::u64(..)));
        fs::write(&path, content).unwrap();
        path
    }

    fn store(&self, entry: KeyStoreEntry) -> PathBuf {
        let mut store = KeyStore::new();
        store.add_entry("entry", entry);
        let writer = store.writer(STORE_PASSWORD).encryption_iterations(100).mac_iterations(100);
        self.file("p12", writer.write().unwrap())
    }

    /// For `CN=common_name`. It serves a client, and a server on `127.0.0.1` or `localhost`.
    pub(crate) fn issue(&self, common_name: &str) -> Identity {
        self.issue_with(common_name, |_| {})
    }

    pub(crate) fn issue_expired(&self, common_name: &str) -> Identity {
        self.issue_with(common_name, |params| params.not_after = date_time_ymd(2001, 1, 1))
    }

    pub(crate) fn issue_with(
        &self,
        common_name: &str,
        edit: impl FnOnce(&mut CertificateParams),
    ) -> Identity {
        let mut params = CertificateParams::new(["127.0.0.1", "localhost"].map(String::from)).unwrap();
        params.distinguished_name = named(common_name);
        params.use_authority_key_identifier_extension = true;
        edit(&mut params);
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        Identity {
            certificate: certificate.der().clone(),
            certificate_pem: certificate.pem(),
            key: key.serialize_der(),
            key_pem: key.serialize_pem(),
            authority: self.clone(),
        }
    }
}

impl Identity {
    /// The key and then the certificate, as in a PEM key store.
    pub(crate) fn pem(&self) -> String {
        format!("{}{}", self.key_pem, self.certificate_pem)
    }

    /// A new PEM key store.
    pub(crate) fn pem_file(&self) -> PathBuf {
        self.authority.file("pem", self.pem())
    }

    /// A new PKCS#12 key store.
    pub(crate) fn pkcs12_file(&self) -> PathBuf {
        let chain =
            [&self.certificate, &self.authority.certificate()].map(|der| Certificate::from_der(der).unwrap());
        let chain = PrivateKeyChain::new("key", PrivateKey::from_der(&self.key).unwrap(), chain);
        self.authority.store(KeyStoreEntry::PrivateKeyChain(chain))
    }
}
