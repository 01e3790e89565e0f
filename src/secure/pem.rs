//! Keys and certificates in PEM.
//!
//! A properties file joins the lines of an inline key with spaces, and keys may be encrypted. The parser of
//! rustls takes neither.

use p12_keystore::Pkcs12Archive;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::PrivateKeyDer;

use super::scram::from_base64;
use super::store::Contents;
use super::{Secret, certificate};

pub(super) const BEGIN: &str = "-----BEGIN ";

/// Keys are skipped unless `wants_keys`, so that a trust store needs no password.
pub(super) fn parse(text: &str, wants_keys: bool, password: Option<&Secret>) -> Result<Contents, String> {
    let mut contents = Contents::default();
    for block in text.split(BEGIN).skip(1) {
        let cut = block
            .split_once("-----")
            .and_then(|(label, rest)| Some((label, rest.split_once("-----END ")?.0)));
        let (label, body) = cut.ok_or("a PEM block has no END line")?;
        let der = || {
            let digits: String = body.split_whitespace().collect();
            from_base64(&digits).ok_or("a PEM block is damaged: it is not base64")
        };
        match label {
            "CERTIFICATE" => {
                let der = der()?;
                certificate::parse(&der).ok_or("a CERTIFICATE block holds no X.509 certificate")?;
                contents.certificates.push(der.into());
            }
            "TRUSTED CERTIFICATE" => {
                return Err(
                    "a certificate is in OpenSSL's own form: convert it with `openssl x509 -in OLD -out NEW`"
                        .into(),
                );
            }
            _ if !wants_keys => {}
            "RSA PRIVATE KEY" | "EC PRIVATE KEY" if body.contains("Proc-Type:") => {
                return Err("the key is encrypted in OpenSSL's old way: convert it with \
                            `openssl pkcs8 -topk8 -in OLD -out NEW`"
                    .into());
            }
            "RSA PRIVATE KEY" => contents.keys.push(PrivateKeyDer::Pkcs1(der()?.into())),
            "EC PRIVATE KEY" => contents.keys.push(PrivateKeyDer::Sec1(der()?.into())),
            "PRIVATE KEY" => contents.keys.push(PrivateKeyDer::Pkcs8(der()?.into())),
            "ENCRYPTED PRIVATE KEY" => {
                let password = password.ok_or("the key is encrypted: set ssl.key.password")?;
                let key = decrypt(&der()?, password.expose()).ok_or(
                    "the key cannot be decrypted: check ssl.key.password, or convert the key with \
                     `openssl pkcs8 -topk8 -v2 aes256 -in OLD -out NEW`",
                )?;
                contents.keys.push(PrivateKeyDer::Pkcs8(key.into()));
            }
            _ => {}
        }
    }
    Ok(contents)
}

fn decrypt(der: &[u8], password: &str) -> Option<Vec<u8>> {
    if let Ok(info) = EncryptedPrivateKeyInfoRef::try_from(der) {
        return Some(info.decrypt(password).ok()?.as_bytes().to_vec());
    }
    // Keys made for Java use PBE-SHA1-3DES, which only the PKCS#12 library knows.
    let archive = Pkcs12Archive::from_pkcs12(&store_of(der), password).ok()?;
    Some(archive.keys.first()?.key.as_der().to_vec())
}

/// A PKCS#12 store (RFC 7292) that holds nothing but this encrypted key.
fn store_of(key: &[u8]) -> Vec<u8> {
    const VERSION: &[u8] = b"\x02\x01\x03";
    const DATA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
    const SHROUDED_KEY: &[u8] = b"\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02";
    let sequence = |content: &[u8]| tagged(0x30, content);
    let list_of_one = |kind: &[u8], value: &[u8]| sequence(&sequence(&[kind, &tagged(0xA0, value)].concat()));
    let bags = list_of_one(SHROUDED_KEY, key);
    let safes = list_of_one(DATA, &tagged(0x04, &bags));
    let content = sequence(&[DATA, &tagged(0xA0, &tagged(0x04, &safes))].concat());
    sequence(&[VERSION, &content].concat())
}

fn tagged(tag: u8, content: &[u8]) -> Vec<u8> {
    [&certificate::der_header(tag, content.len()), content].concat()
}
