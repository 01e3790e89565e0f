//! Logins: the messages of PLAIN and SCRAM in both directions, JAAS lines, and OAUTHBEARER's tokens and keys.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::Value;

use super::{Target, join, pieces};
use crate::auth::Principal;
use crate::auth::sasl::{Exchange, JaasServer, KeySet, Next, SaslSettings};
use crate::secure::scram::to_base64;
use crate::secure::{Mechanism, SaslClient, SaslExchange, SaslLogin, Secret, Step, jaas};

pub(super) const PASSWORD: Target = Target { run: password, seeds: passwords, memory_mib: 2 };
pub(super) const TOKEN: Target = Target { run: token, seeds: tokens, memory_mib: 4 };

const LINE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required user_alice=\"secret\";";
/// In a message, it stands for the nonce that the other side has sent.
const NONCE: &str = "$";
const RECIPE: &str = ",s=c2FsdA==,i=4096";
const NOW_SECONDS: i64 = 1000;

static SETTINGS: LazyLock<SaslSettings> = LazyLock::new(|| {
    let pairs = [
        ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER"),
        ("sasl.oauthbearer.jwks.endpoint.url", "file:///never-read"),
        ("sasl.oauthbearer.expected.audience", "kafka"),
        ("sasl.oauthbearer.expected.issuer", "provider"),
    ];
    SaslSettings::read(&|mechanism, key| match key {
        "sasl.jaas.config" => (mechanism != Some(Mechanism::OauthBearer)).then(|| LINE.to_owned()),
        _ => pairs.iter().find(|pair| pair.0 == key).map(|pair| pair.1.to_owned()),
    })
    .unwrap()
});
static SERVER: LazyLock<JaasServer> = LazyLock::new(|| JaasServer::new(&SETTINGS));
/// They remember their hashes.
static LOGINS: LazyLock<[SaslLogin; 3]> = LazyLock::new(|| {
    [0, 1, 2].map(|at| SaslLogin::with_password(Mechanism::ALL[at], "alice", Secret::new("secret")))
});
static SIGNER: LazyLock<Ed25519KeyPair> =
    LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap());

fn assert_printable(message: impl ToString) {
    assert!(!message.to_string().contains(char::is_control), "{:?}", message.to_string());
}

fn with_nonce(message: &[u8], heard: &[u8]) -> Vec<u8> {
    let nonce = str::from_utf8(heard).unwrap().split(',').find_map(|field| field.strip_prefix("r="));
    match (str::from_utf8(message), nonce) {
        (Ok(text), Some(nonce)) => text.replacen(NONCE, nonce, 1).into_bytes(),
        _ => message.to_vec(),
    }
}

/// A byte that chooses the mechanism and who reads, and then the messages.
fn password(input: &[u8]) {
    let Some((&choice, rest)) = input.split_first() else { return };
    let (mechanism, messages) = (Mechanism::ALL[usize::from(choice % 3)], pieces(rest));
    let login = &LOGINS[usize::from(choice % 3)];
    match choice / 3 % 4 {
        0 => as_server(mechanism, &messages),
        1 => as_client(login, &messages),
        2 => as_client_in_frames(login, &messages),
        _ => as_jaas(&String::from_utf8_lossy(rest)),
    }
}

/// Only PLAIN can succeed, with the password: a SCRAM proof depends on a random nonce.
fn as_server(mechanism: Mechanism, messages: &[&[u8]]) {
    let (mut exchange, mut heard) = (SERVER.begin(mechanism).unwrap(), Vec::new());
    for &message in messages {
        let progress = match SERVER.step(&mut exchange, &with_nonce(message, &heard)) {
            Ok(progress) => progress,
            Err(failure) => return assert_printable(failure),
        };
        if let Some(principal) = progress.principal {
            assert_eq!((mechanism, principal), (Mechanism::Plain, Principal::user("alice")));
            return assert!(matches!(message, b"\0alice\0secret" | b"alice\0alice\0secret"));
        }
        heard = progress.reply;
    }
}

/// No made-up server passes for one that knows a SCRAM password.
fn as_client(login: &SaslLogin, messages: &[&[u8]]) {
    let (mut client, mut heard) = SaslClient::start(login).unwrap();
    for message in messages {
        let message = with_nonce(message, &heard);
        // Each new salt or count would take milliseconds.
        if client.hashing(&message).is_some() && !message.ends_with(RECIPE.as_bytes()) {
            return;
        }
        match client.step(&message) {
            Ok(Some(token)) => heard = token,
            Ok(None) => return assert_eq!(login.mechanism(), Mechanism::Plain),
            Err(cause) => return assert_printable(cause),
        }
    }
}

fn as_client_in_frames(login: &SaslLogin, replies: &[&[u8]]) {
    let (mut exchange, request) = SaslExchange::start(login).unwrap();
    let correlation_id = &request[8..12];
    for reply in replies {
        match exchange.step(&[correlation_id, reply].concat()) {
            Ok(Step::Send(_)) => {}
            Ok(Step::Done { .. }) => return assert_eq!(login.mechanism(), Mechanism::Plain),
            Err(cause) => return assert_printable(cause),
        }
    }
}

/// The options survive being written in quotes.
fn as_jaas(text: &str) {
    let Ok(line) = jaas::parse(text) else { return };
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let options =
        line.options.iter().map(|(name, value)| format!(" {}={}", quoted(name), quoted(value.expose())));
    assert_eq!(jaas::parse(&format!("{} required{};", line.module, String::from_iter(options))), Ok(line));
}

fn passwords() -> Vec<Vec<u8>> {
    let last = format!("c=biws,r={NONCE},p={}", to_base64(&[0; 32]));
    let challenge = format!("r={NONCE}abc{RECIPE}");
    let seeds: [(u8, &[&[u8]]); 8] = [
        (0, &[b"\0alice\0secret"]),
        (1, &[b"n,,n=alice,r=abc", last.as_bytes()]),
        (2, &[b"y,a=b=2C,n=b=2C,r=abc,x=1", last.as_bytes()]),
        (3, &[b""]),
        (4, &[challenge.as_bytes(), b"v=AAAA"]),
        (6, &[b"\0\0", b"\0\0\0\x01a\0\0\0\0\0\0\0\0\0\0\0\x01"]),
        (6, &[b"\0\x21\0\0\0\x01\0\x05PLAIN"]),
        (9, &[LINE.as_bytes()]),
    ];
    seeds.iter().map(|(choice, messages)| [vec![*choice], join(*messages)].concat()).collect()
}

/// A key set, a token's header and claims as JSON, and a message in which the signed token stands for the nonce.
/// A login needs claims that say whose token it is, from whom, and that it has not expired.
fn token(input: &[u8]) {
    let [keys, header, claims, message] = pieces(input)[..] else { return };
    let Ok(keys) = KeySet::parse(keys) else { return };
    let signed = [header, claims].map(|json| URL_SAFE_NO_PAD.encode(json)).join(".");
    let token = format!("r={signed}.{}", URL_SAFE_NO_PAD.encode(SIGNER.sign(signed.as_bytes())));
    let message = with_nonce(message, token.as_bytes());
    let step = Exchange::new(Mechanism::OauthBearer).step(&SETTINGS, &|_, _| None, &message);
    let verified = step.and_then(|next| {
        let Next::Verify(bearer) = next else { panic!("a token is taken without being verified") };
        bearer.verify(&keys, SETTINGS.token_rules().unwrap(), NOW_SECONDS * 1000)
    });
    match verified {
        Ok((principal, _)) => {
            let claims: Value = serde_json::from_slice(claims).unwrap();
            assert_eq!(principal, Principal::user(claims["sub"].as_str().unwrap()));
            assert!(
                claims["iss"] == "provider" && claims["exp"].as_f64().unwrap() > (NOW_SECONDS - 30) as f64
            );
        }
        Err(failure) => assert_printable(failure),
    }
}

fn tokens() -> Vec<Vec<u8>> {
    let public = URL_SAFE_NO_PAD.encode(SIGNER.public_key());
    let keys = format!(
        r#"{{"keys":[{{"kty":"OKP","crv":"Ed25519","x":"{public}","kid":"a","use":"sig","alg":"EdDSA"}},
        {{"kty":"RSA","n":"AAE","e":"AQAB"}},{{"kty":"EC","crv":"P-256","x":"AA","y":"AA"}}]}}"#
    );
    let claims = r#"{"sub":"alice","iss":"provider","aud":["kafka"],"exp":2000,"nbf":1}"#;
    let headers = [r#"{"alg":"EdDSA","kid":"a"}"#, r#"{"alg":"RS256"}"#, r#"{"alg":"ES256"}"#];
    headers.map(|header| join([&keys, header, claims, "n,a=alice,\x01auth=Bearer $\x01\x01"])).into()
}
