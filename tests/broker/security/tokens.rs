//! An identity provider for OAUTHBEARER, and what the broker makes of its tokens and its keys.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::ResponseError::SaslAuthenticationFailed;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

use super::rig::*;
use super::sasl::{NO_DELAY, is_served};
use crate::common::{wait_for, wait_until};
use crate::wire::batch::now_ms;

/// Signs with one key.
pub(super) struct Provider {
    key: EcdsaKeyPair,
    key_id: &'static str,
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

impl Provider {
    pub(super) fn new(key_id: &'static str) -> Provider {
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let pkcs8 = EcdsaKeyPair::generate_pkcs8(algorithm, &random).unwrap();
        Provider { key: EcdsaKeyPair::from_pkcs8(algorithm, pkcs8.as_ref(), &random).unwrap(), key_id }
    }

    fn key_set(&self) -> String {
        let (x, y) = self.key.public_key().as_ref()[1..].split_at(32);
        let key = json!({"kty": "EC", "crv": "P-256", "kid": self.key_id, "x": encode(x), "y": encode(y)});
        json!({"keys": [key]}).to_string()
    }

    /// Makes the broker's next start trust this provider, by a file.
    pub(super) fn introduce(&self, broker: &mut Secured) {
        let file = broker.site.authority.file("json", self.key_set());
        trust(broker, &format!("file://{}", file.display()));
    }

    /// Good for an hour.
    pub(super) fn token(&self, user: &str) -> String {
        self.token_with(user, |_| {})
    }

    pub(super) fn token_with(&self, user: &str, edit: impl FnOnce(&mut Value)) -> String {
        let now = now_ms() / 1000;
        let mut claims =
            json!({"sub": user, "iss": "provider", "aud": "kafka", "iat": now, "exp": now + 3600});
        edit(&mut claims);
        let header = json!({"alg": "ES256", "kid": self.key_id});
        let signed = format!("{}.{}", encode(header.to_string()), encode(claims.to_string()));
        format!("{signed}.{}", encode(self.key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()))
    }
}

/// The same claims, in a token that says that it has no signature.
fn unsigned(token: &str) -> String {
    format!("{}.{}.", encode(r#"{"alg":"none"}"#), token.split('.').nth(1).unwrap())
}

fn trust(broker: &mut Secured, url: &str) {
    broker.set(&[
        &format!("sasl.enabled.mechanisms={PLAIN},{SCRAM_SHA_256},{SCRAM_SHA_512},{OAUTHBEARER}"),
        &format!("listener.name.secure.oauthbearer.sasl.oauthbearer.jwks.endpoint.url={url}"),
        "sasl.oauthbearer.expected.issuer=provider",
        "sasl.oauthbearer.expected.audience=other, kafka",
    ]);
}

fn bearer(broker: &Secured, token: &str) -> Client {
    broker.stranger().with_login(OAUTHBEARER, "", token)
}

#[track_caller]
fn assert_denied(broker: &Secured, token: &str, cause: &str) {
    let refusal = bearer(broker, token).try_connect(&broker.address()).err();
    let Some(Refusal::Reply(code, message)) = refusal else { panic!("{cause}: {refusal:?}") };
    assert!(code == SaslAuthenticationFailed.code() && message.contains(cause), "{code}: {message}");
}

#[test]
fn a_bad_token_is_refused_with_its_cause_and_never_logged() {
    let (mut broker, provider) = (Secured::prepare(SASL_PLAINTEXT), Provider::new("a"));
    provider.introduce(&mut broker);
    broker.restart(&[NO_DELAY]);
    let with = |claim: &str, value: Value| provider.token_with("alice", |claims| claims[claim] = value);
    let good = provider.token("alice");
    let cases = [
        (with("exp", json!(now_ms() / 1000 - 60)), "the token expired"),
        (with("exp", Value::Null), "no expiry time"),
        (with("nbf", json!(now_ms() / 1000 + 3000)), "not valid yet"),
        (with("iss", json!("stranger")), "expected.issuer"),
        (with("iss", Value::Null), "expected.issuer"),
        (with("aud", json!(["web"])), "expected.audience"),
        (with("aud", Value::Null), "expected.audience"),
        (with("sub", json!(" ")), "is not a name"),
        (with("sub", json!("x".repeat(1025))), "is not a name"),
        (Provider::new("a").token("alice"), "signature is wrong"),
        (Provider::new("b").token("alice"), "no key for ES256 with the id \"b\""),
        (unsigned(&good), "not signed with"),
        ("opaque-token".into(), "not a signed JWT"),
    ];
    for (token, cause) in &cases {
        assert_denied(&broker, token, cause);
    }
    for token in [good, with("aud", json!(["web", "kafka"])), with("exp", json!(1e300))] {
        assert!(is_served(&mut bearer(&broker, &token).connect(&broker.address())));
    }
    wait_until("the log line", || {
        broker.log().contains("OAUTHBEARER authentication failed: the token expired")
    });
    let log = broker.log();
    assert!(
        cases.iter().all(|(token, _)| token.split('.').all(|part| part.is_empty() || !log.contains(part)))
    );
}

#[test]
fn unsigned_tokens_are_taken_on_request_with_a_warning_and_still_expire() {
    let (mut broker, provider) = (Secured::prepare(SASL_PLAINTEXT), Provider::new("a"));
    broker.restart(&[
        &format!("sasl.enabled.mechanisms={PLAIN},{SCRAM_SHA_256},{SCRAM_SHA_512},{OAUTHBEARER}"),
        "sasl.oauthbearer.allow.unsigned=true",
        NO_DELAY,
    ]);
    assert!(broker.log().contains("listener SECURE takes unsigned tokens"));
    let signed = provider.token("alice");
    assert!(is_served(&mut bearer(&broker, &unsigned(&signed)).connect(&broker.address())));
    let expired = provider.token_with("alice", |claims| claims["exp"] = json!(now_ms() / 1000 - 60));
    assert_denied(&broker, &unsigned(&expired), "s ago (invalid_token)");
    assert_denied(&broker, &signed, "no key for ES256");
}

#[test]
fn a_session_ends_with_its_token_unless_a_new_one_renews_it() {
    let (mut broker, provider) = (Secured::prepare(SASL_PLAINTEXT), Provider::new("a"));
    provider.introduce(&mut broker);
    broker.restart(&[
        "sasl.oauthbearer.clock.skew.seconds=0",
        "sasl.oauthbearer.sub.claim.name=azp",
        NO_DELAY,
    ]);
    let login = |seconds: i64| {
        let edit = |claims: &mut Value| {
            (claims["azp"], claims["exp"]) = (json!("app"), json!(now_ms() as f64 / 1000.0 + seconds as f64));
        };
        bearer(&broker, &provider.token_with("alice", edit)).login.unwrap()
    };
    // On a busy machine a token can expire on its way.
    let [mut renewed, mut left] = [(); 2].map(|()| {
        wait_for("a login", || {
            let mut connection = broker.stranger().connect(&broker.address());
            assert!((1..=1000).contains(&connection.log_in(&login(1)).ok()?));
            Some(connection)
        })
    });
    assert!(renewed.log_in(&login(3600)).unwrap() > 3_000_000);
    wait_until("the session to end", || !is_served(&mut left));
    assert!(is_served(&mut renewed));
    wait_until("the log line", || broker.log().contains("the SASL session of User:app has expired"));
}

/// Answers one request.
fn answer(server: &TcpListener, status: &str, body: &str) {
    let (mut stream, _) = server.accept().unwrap();
    BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
    let length = body.len();
    write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}")
        .unwrap();
}

#[test]
fn keys_come_from_a_url_and_outlast_the_providers_failures() {
    let (mut broker, server) = (Secured::prepare(SASL_PLAINTEXT), TcpListener::bind("127.0.0.1:0").unwrap());
    let (old, new) = (Provider::new("old"), Provider::new("new"));
    trust(&mut broker, &format!("http://{}/keys?key=url-secret", server.local_addr().unwrap()));
    broker.restart(&["sasl.oauthbearer.jwks.endpoint.refresh.ms=100", NO_DELAY]);
    let try_connect =
        |provider: &Provider| bearer(&broker, &provider.token("a")).try_connect(&broker.address());

    answer(&server, "503 Service Unavailable", "");
    wait_until("the warning", || broker.log().contains("the server answers 503"));
    // Without keys there is no verdict, so that clients try again.
    assert!(matches!(try_connect(&old).err(), Some(Refusal::Closed(_))));
    assert!(is_served(&mut broker.admin().connect(&broker.address())));

    wait_until("the keys", || {
        answer(&server, "200 OK", &old.key_set());
        broker.log().contains("the keys have been read")
    });
    wait_until("the warning", || {
        answer(&server, "200 OK", "<html>");
        broker.log().contains("this is not a key set")
    });
    assert!(try_connect(&old).is_ok());

    wait_until("the old key to be withdrawn", || {
        answer(&server, "200 OK", &new.key_set());
        try_connect(&old).is_err()
    });
    assert!(try_connect(&new).is_ok());
    assert!(!broker.log().contains("url-secret"));
}

#[test]
fn a_token_with_a_new_key_has_the_keys_read_again() {
    let (mut broker, old, new) =
        (Secured::prepare(SASL_PLAINTEXT), Provider::new("old"), Provider::new("new"));
    let file = broker.site.authority.file("json", format!("\u{feff}{}\r\n", old.key_set()));
    trust(&mut broker, &format!("file:{}", file.display()));
    broker.restart(&[]);
    std::fs::write(&file, new.key_set()).unwrap();
    let client = bearer(&broker, &new.token("alice"));
    wait_until("the new key to count", || client.try_connect(&broker.address()).is_ok());
    assert_denied(&broker, &old.token("alice"), "has no key");
}

#[test]
fn a_key_file_without_a_usable_key_stops_the_start() {
    let mut broker = Secured::prepare(SASL_PLAINTEXT);
    let file = broker.site.authority.file("json", r#"{"keys": [{"kty": "oct", "k": "c2hhcmVk"}]}"#);
    trust(&mut broker, &format!("file:{}", file.display()));
    broker.spawn(&[]);
    assert!(!broker.wait_for_exit().success());
    assert!(broker.log().contains("jwks.endpoint.url: the key set has no signing key"), "{}", broker.log());
}
