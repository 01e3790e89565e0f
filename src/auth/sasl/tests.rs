use std::time::Duration;

use super::*;
use crate::secure::scram::{from_base64, to_base64};

const LINE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required \
                    username=\"node\" password=\"node-secret\" user_alice=\"alice-secret\";";
const OAUTH: [(&str, &str); 4] = [
    ("sasl.enabled.mechanisms", "OAUTHBEARER"),
    ("sasl.oauthbearer.jwks.endpoint.url", "https://user:url-secret@provider.invalid/keys"),
    ("sasl.oauthbearer.expected.audience", "kafka"),
    ("sasl.oauthbearer.expected.issuer", "provider"),
];

/// Later pairs win.
fn read(pairs: &[(&str, &str)]) -> Result<SaslSettings, String> {
    SaslSettings::read(&|_, key| pairs.iter().rfind(|pair| pair.0 == key).map(|pair| pair.1.to_owned()))
}

fn server() -> JaasServer {
    let pairs = [("sasl.enabled.mechanisms", " plain,SCRAM-SHA-256, "), ("sasl.jaas.config", LINE)];
    JaasServer::new(&read(&pairs).unwrap())
}

fn first_step(server: &JaasServer, mechanism: Mechanism, token: &[u8]) -> Result<Progress, Failure> {
    server.step(&mut server.begin(mechanism).unwrap(), token)
}

/// A SCRAM login whose final message, without the proof, is what `last` makes of the nonce.
fn scram(first: &str, password: &str, last: impl Fn(&str) -> String) -> Result<Option<Principal>, String> {
    let (server, hash) = (server(), Hash::Sha256);
    let mut exchange = server.begin(Mechanism::ScramSha256).unwrap();
    let challenge = server.step(&mut exchange, first.as_bytes()).map_err(|failure| failure.to_string())?;
    assert_eq!(challenge.principal, None);
    let challenge = String::from_utf8(challenge.reply).unwrap();
    let fields = Vec::from_iter(challenge.split(',').map(|field| &field[2..]));
    let salted = hash.salted_password(password.as_bytes(), &from_base64(fields[1]).unwrap(), 4096);
    let last = last(fields[0]);
    let message = format!("{},{challenge},{last}", split_header(first).unwrap().1);
    let token = format!("{last},p={}", to_base64(&hash.proof(&salted, message.as_bytes())));
    let outcome = server.step(&mut exchange, token.as_bytes());
    outcome.map(|progress| progress.principal).map_err(|failure| failure.to_string())
}

#[test]
fn a_bad_setting_is_named_and_no_secret_is_shown() {
    let foreign = "com.example.Ldap required password=\"jaas-secret\";";
    let with = |pair| read(&[&OAUTH[..], &[pair]].concat());
    let cases = [
        (read(&[("sasl.enabled.mechanisms", "PLAIN,GSSAPI")]), "no mechanism \"GSSAPI\""),
        (read(&[("sasl.jaas.config", foreign)]), "sasl.jaas.config: corelog runs no Java"),
        (read(&[("sasl.jaas.config", &LINE.replace("alice-secret", ""))]), "an empty password"),
        (read(&[("sasl.server.callback.handler.class", "com.example.Ldap")]), "cannot judge logins"),
        (read(&[("connections.max.reauth.ms", "-1")]), "connections.max.reauth.ms: \"-1\" is not"),
        (read(&OAUTH[..1]), "jwks.endpoint.url: OAUTHBEARER needs it"),
        (with((OAUTH[1].0, "ftp://url-secret")), "must begin with https://"),
        (with(("sasl.oauthbearer.allow.unsigned", "true")), "remove one of them"),
        (with((OAUTH[2].0, " , ")), "allow.unverified.audience=true"),
        (with((OAUTH[3].0, "")), "allow.unverified.issuer=true"),
    ];
    for (outcome, cause) in cases {
        let error = outcome.unwrap_err();
        assert!(error.contains(cause) && !error.contains("secret"), "{error}");
    }
    let waived = read(&[OAUTH[0], OAUTH[1], OAUTH[2], ("sasl.oauthbearer.allow.unverified.issuer", "true")]);
    assert!(!format!("{:?} {:?}", waived.unwrap(), read(&[("sasl.jaas.config", LINE)])).contains("secret"));
}

#[test]
fn the_jaas_line_gives_its_own_login_and_its_users_to_plain() {
    let server = server();
    let user = |token: &str| first_step(&server, Mechanism::Plain, token.as_bytes()).ok()?.principal;
    assert_eq!(user("\0node\0node-secret"), Some(Principal::user("node")));
    assert_eq!(user("alice\0alice\0alice-secret"), Some(Principal::user("alice")));
    let wrong =
        ["\0node\0alice-secret", "\0bob\0", "node\0alice\0alice-secret", "\0alice\0alice-secret\0", ""];
    assert_eq!(wrong.map(user), [const { None }; 5]);
    assert!(server.begin(Mechanism::ScramSha512).is_none());
}

#[test]
fn scram_takes_only_a_proof_for_its_own_nonce_and_header() {
    let (first, secret) = ("n,,n=alice,r=abc", "alice-secret");
    let usual = |nonce: &str| format!("c=biws,r={nonce}");
    let alice = Ok(Some(Principal::user("alice")));
    assert_eq!(scram(first, secret, usual), alice);
    assert_eq!(scram("n,,n=alice,r=abc,extension=1", secret, |nonce| format!("c=biws,r=abc{nonce}")), alice);
    let header = to_base64(b"y,a=alice,");
    assert_eq!(scram("y,a=alice,n=alice,r=abc", secret, |nonce| format!("c={header},r={nonce}")), alice);
    let cases = [
        (scram(first, "wrong", usual), "wrong password"),
        (scram("n,,n=bob,r=abc", secret, usual), "no credential"),
        (scram(first, secret, |_| usual("abc")), "valid final"),
        (scram(first, secret, |nonce| usual(&format!("x{nonce}"))), "valid final"),
        (scram("y,,n=alice,r=abc", secret, usual), "valid final"),
        (scram("n,a=node,n=alice,r=abc", secret, usual), "authorization id"),
        (scram("p=tls-unique,,n=alice,r=abc", secret, usual), "valid first"),
        (scram("n,,m=must,n=alice,r=abc", secret, usual), "valid first"),
        (scram("n,,n=al=ice,r=abc", secret, usual), "valid first"),
        (scram(&format!("{first}{}", "c".repeat(4096)), secret, usual), "more than 4096 bytes"),
    ];
    for (outcome, cause) in cases {
        assert!(outcome.as_ref().is_err_and(|error| error.contains(cause)), "{cause}: {outcome:?}");
    }
}

#[test]
fn an_unknown_user_gets_a_steady_salt_of_its_own() {
    let server = server();
    let [bob, again, carol, alice] = ["bob", "bob", "carol", "alice"].map(|user| {
        let first = format!("n,,n={user},r=abc");
        let reply = first_step(&server, Mechanism::ScramSha256, first.as_bytes()).unwrap().reply;
        String::from_utf8(reply).unwrap().split_once(',').unwrap().1.to_owned()
    });
    assert!(bob == again && bob != carol && bob.len() == alice.len());
}

#[test]
fn an_rsa_token_is_good_until_its_expiry_plus_the_skew_and_only_as_its_key_allows() {
    // Signed by OpenSSL, for alice until second 2000. The modulus has a leading zero byte.
    let (key, token) = include_str!("rsa_sample.txt").trim().split_once('\n').unwrap();
    let settings = read(&OAUTH).unwrap();
    let verify = |key: &str, now_ms| {
        let keys = KeySet::parse(format!(r#"{{"keys": [{{"kty": "new"}}, {key}]}}"#).as_bytes()).unwrap();
        let bearer = Bearer::parse(&format!("n,,\x01host=a\x01auth=bearer {token}\x01\x01")).unwrap();
        bearer.verify(&keys, settings.token_rules().unwrap(), now_ms).ok()
    };
    assert_eq!(verify(key, 2_029_999), Some((Principal::user("alice"), Duration::from_millis(1))));
    assert_eq!(verify(key, 2_030_000), None);
    for limit in [r#"{"alg": "PS256", "#, r#"{"use": "enc", "#] {
        assert_eq!(verify(&key.replace('{', limit), 0), None);
    }
}
