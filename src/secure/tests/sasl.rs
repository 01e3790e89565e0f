use std::io::{Read, Write};
use std::net::TcpListener;

use super::super::scram::{self, Hash};
use super::super::{Mechanism, SaslClient, SaslExchange, SaslLogin, Secret};
use super::getter;

// The example of RFC 7677.
const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
const CHALLENGE: &str =
    "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
const LAST: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
const PROOF: &str = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
const SIGNATURE: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

fn pencil() -> SaslLogin {
    SaslLogin::with_password(Mechanism::ScramSha256, "user", Secret::new("pencil"))
}

fn start(login: &SaslLogin) -> SaslClient {
    let (client, first) = SaslClient::start_with(login, NONCE.into()).unwrap();
    assert_eq!(first, format!("n,,n=user,r={NONCE}").as_bytes());
    client
}

#[test]
fn scram_follows_its_rfc_and_hashes_once() {
    let login = pencil();
    start(&login).hashing(CHALLENGE.as_bytes()).unwrap().run();
    let mut client = start(&login.clone());
    assert!(client.hashing(CHALLENGE.as_bytes()).is_none());
    assert_eq!(client.step(CHALLENGE.as_bytes()).unwrap().unwrap(), format!("{LAST},p={PROOF}").as_bytes());
    assert_eq!(client.step(SIGNATURE.as_bytes()), Ok(None));
}

#[test]
fn only_the_whole_proof_passes() {
    let (hash, salt) = (Hash::Sha256, scram::from_base64("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap());
    let key = hash.stored_key(&hash.salted_password(b"pencil", &salt, 4096));
    let (all, proof) = (format!("n=user,r={NONCE},{CHALLENGE},{LAST}"), scram::from_base64(PROOF).unwrap());
    assert!(hash.is_proof(&key, all.as_bytes(), &proof));
    for wrong in [&proof[..31], &[&proof[..], &[0]].concat(), &[0; 32], &[]] {
        assert!(!hash.is_proof(&key, all.as_bytes(), wrong));
    }
}

#[test]
fn a_server_that_does_not_know_the_password_or_weakens_the_hash_is_refused() {
    let login = pencil();
    for signature in ["", "v=", "v=AAAA", "e=invalid-proof"] {
        let mut client = start(&login);
        client.step(CHALLENGE.as_bytes()).unwrap();
        assert!(client.step(signature.as_bytes()).is_err(), "{signature}");
    }
    for (old, new) in [("4096", "1"), ("4096", "99999999"), ("r=rO", "r=xO"), (CHALLENGE, "")] {
        assert!(start(&login).step(CHALLENGE.replace(old, new).as_bytes()).is_err(), "{new}");
    }
}

#[test]
fn a_name_survives_escaping() {
    assert_eq!(scram::escape_name("a=2C,é"), "a=3D2C=2Cé");
    assert_eq!(scram::unescape_name("a=3D2C=2Cé").unwrap(), "a=2C,é");
    assert!(["=", "a=2", "=2c", "=aé"].iter().all(|text| scram::unescape_name(text).is_none()));
}

#[test]
fn a_reply_that_is_cut_short_is_an_error() {
    let reply = b"\x7f\xff\xff\xf8\0\0\xff\xff\0\0\0\0\0\0\0\0\0\0\0\x09";
    for size in 0..=reply.len() {
        let login = SaslLogin::with_password(Mechanism::Plain, "user", Secret::new("pencil"));
        let (mut exchange, _) = SaslExchange::start(&login).unwrap();
        assert!(exchange.step(&reply[..6]).is_ok());
        assert_eq!(exchange.step(&reply[..size]).is_ok(), size == reply.len());
    }
}

fn first_token(login: &SaslLogin) -> Result<String, String> {
    SaslClient::start(login).map(|(_, token)| String::from_utf8(token).unwrap())
}

#[test]
fn a_token_file_is_read_for_each_login() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let url = format!("file://{}", file.path().display());
    let settings =
        [("sasl.oauthbearer.token.endpoint.url", &*url), ("sasl.jaas.config", "M required extension_a=b;")];
    let login = SaslLogin::read(Mechanism::OauthBearer, &getter(&settings)).unwrap();
    assert!(first_token(&login).unwrap_err().contains("gives no token"));
    std::fs::write(&file, "\u{FEFF}a.b.c\r\n").unwrap();
    assert_eq!(first_token(&login).unwrap(), "n,,\x01auth=Bearer a.b.c\x01a=b\x01\x01");
}

#[test]
fn a_provider_is_asked_again_after_a_refusal_but_not_while_its_token_is_fresh() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token?key=hunter2", listener.local_addr().unwrap());
    let answers = [("401 Unauthorized", ""), ("200 OK", r#"{"access_token":"a.b.c","expires_in":7200}"#)];
    let provider = std::thread::spawn(move || {
        answers.map(|(status, body)| {
            let (mut socket, mut request) = (listener.accept().unwrap().0, String::new());
            while !request.ends_with("scope=x") {
                assert_eq!((&socket).take(1).read_to_string(&mut request).unwrap(), 1);
            }
            write!(socket, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
            request
        })
    });
    let jaas = "M required clientId=id clientSecret=hunter2 scope=x;";
    let settings = [("sasl.oauthbearer.token.endpoint.url", &*url), ("sasl.jaas.config", jaas)];
    let login = SaslLogin::read(Mechanism::OauthBearer, &getter(&settings)).unwrap();
    let error = first_token(&login).unwrap_err();
    assert!(error.contains("401") && !format!("{error} {login:?}").contains("hunter2"), "{error}");
    assert!(first_token(&login).unwrap().contains("Bearer a.b.c"));
    let [_, request] = provider.join().unwrap();
    assert!(request.contains("Basic aWQ6aHVudGVyMg==") && request.contains("grant_type=client_credentials&"));
    assert!(first_token(&login).unwrap().contains("Bearer a.b.c"));
}
