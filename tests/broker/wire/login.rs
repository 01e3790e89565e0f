//! The client's side of TLS and SASL. It shares no code with the broker, so that it can judge it.

use std::cell::RefCell;
use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest};
use ring::{digest, hmac, pbkdf2};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ClientConfig, RootCertStore};

use super::{Connection, OK, name};
use crate::common::secured::{Client, Login, OAUTHBEARER, PLAIN, SCRAM_SHA_256};

thread_local! {
    static ACTING: RefCell<Option<Client>> = const { RefCell::new(None) };
}

/// Holds the client that acted before.
#[must_use]
pub(crate) struct Acting(Option<Client>);

impl Drop for Acting {
    fn drop(&mut self) {
        ACTING.set(self.0.take());
    }
}

pub(super) fn acting() -> Option<Client> {
    ACTING.with_borrow(Clone::clone)
}

/// Why a login failed.
#[derive(Debug, PartialEq)]
pub(crate) enum Refusal {
    /// An error code and its message.
    Reply(i16, String),
    /// The connection, or its TLS handshake, failed.
    Closed(String),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Refusal {
        Refusal::Closed(error.to_string())
    }
}

impl Client {
    /// Until the result is dropped, `Connection::open` connects as this client on this thread, and with it
    /// `Topic`, `Group`, `Producer` and `Cluster`.
    pub(crate) fn act(&self) -> Acting {
        Acting(ACTING.replace(Some(self.clone())))
    }

    #[track_caller]
    pub(crate) fn connect(&self, address: &str) -> Connection {
        self.try_connect(address).expect("connect and log in")
    }

    /// With TLS 1.3, a refused client certificate shows only at the first reply.
    pub(crate) fn try_connect(&self, address: &str) -> Result<Connection, Refusal> {
        let mut connection = Connection::plain(address)?;
        if self.has_tls() {
            connection.start_tls(self.tls_config(rustls::ALL_VERSIONS))?;
        }
        if let Some(login) = &self.login {
            connection.log_in(login)?;
        }
        Ok(connection)
    }

    pub(crate) fn tls_config(&self, versions: &[&'static rustls::SupportedProtocolVersion]) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add(self.trusted.certificate()).unwrap();
        #[expect(deprecated)]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ClientConfig::builder_with_provider(Arc::new(provider));
        let builder = builder.with_protocol_versions(versions).unwrap().with_root_certificates(roots);
        let Some(own) = &self.identity else { return builder.with_no_client_auth() };
        let key = PrivatePkcs8KeyDer::from(own.key.clone());
        builder.with_client_auth_cert(vec![own.certificate.clone()], key.into()).unwrap()
    }
}

impl Connection {
    /// Logs in, or in again, and gives the session's lifetime in milliseconds.
    pub(crate) fn log_in(&mut self, login: &Login) -> Result<i64, Refusal> {
        let Login { mechanism, user, password } = login;
        self.try_send(1, &SaslHandshakeRequest::default().with_mechanism(name(mechanism).0))?;
        let reply = self.try_receive::<SaslHandshakeRequest>(1)?;
        if reply.error_code != OK {
            return Err(Refusal::Reply(reply.error_code, String::new()));
        }
        let last = match *mechanism {
            PLAIN => self.authenticate(&format!("\0{user}\0{password}"))?,
            OAUTHBEARER => match self.authenticate(&format!("n,,\x01auth=Bearer {password}\x01\x01"))? {
                reply if reply.auth_bytes.is_empty() => reply,
                // The server has described an error, and fails the login once that is acknowledged.
                _ => self.authenticate("\x01")?,
            },
            _ => self.scram(login)?,
        };
        Ok(last.session_lifetime_ms)
    }

    /// One SaslAuthenticate.
    pub(crate) fn authenticate(&mut self, token: &str) -> Result<SaslAuthenticateResponse, Refusal> {
        self.try_send(2, &SaslAuthenticateRequest::default().with_auth_bytes(token.to_owned().into()))?;
        let reply = self.try_receive::<SaslAuthenticateRequest>(2)?;
        match reply.error_code {
            OK => Ok(reply),
            code => Err(Refusal::Reply(code, reply.error_message.unwrap_or_default().to_string())),
        }
    }

    fn scram(&mut self, login: &Login) -> Result<SaslAuthenticateResponse, Refusal> {
        let user = login.user.replace('=', "=3D").replace(',', "=2C");
        let first = format!("n={user},r={:x}", fastrand::u128(..));
        let challenge = self.authenticate(&format!("n,,{first}"))?.auth_bytes;
        let challenge = str::from_utf8(&challenge).unwrap();
        let field = |key: &str| challenge.split(',').find_map(|field| field.strip_prefix(key)).unwrap();
        let (salt, iterations) = (STANDARD.decode(field("s=")).unwrap(), field("i=").parse().unwrap());
        let salted = salted_password(login.mechanism, &login.password, &salt, iterations);

        let algorithm = algorithms(login.mechanism).0;
        let sign = |key: &[u8], text: &str| {
            hmac::sign(&hmac::Key::new(algorithm, key), text.as_bytes()).as_ref().to_vec()
        };
        let last = format!("c=biws,r={}", field("r="));
        let transcript = format!("{first},{challenge},{last}");
        let client_key = sign(&salted, "Client Key");
        let signature = sign(digest::digest(algorithm.digest_algorithm(), &client_key).as_ref(), &transcript);
        let proof = Vec::from_iter(client_key.iter().zip(signature).map(|(key, mask)| key ^ mask));
        let reply = self.authenticate(&format!("{last},p={}", STANDARD.encode(proof)))?;
        let expected = format!("v={}", STANDARD.encode(sign(&sign(&salted, "Server Key"), &transcript)));
        assert_eq!(reply.auth_bytes, expected.as_bytes(), "the server's signature");
        Ok(reply)
    }
}

fn algorithms(mechanism: &str) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match mechanism {
        SCRAM_SHA_256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        _ => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    }
}

pub(crate) fn salted_password(mechanism: &str, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
    let (mac, derivation) = algorithms(mechanism);
    let mut salted = vec![0; mac.digest_algorithm().output_len()];
    pbkdf2::derive(derivation, NonZeroU32::new(iterations).unwrap(), salt, password.as_bytes(), &mut salted);
    salted
}
