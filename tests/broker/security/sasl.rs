//! Logins with passwords, their order of requests, and the sessions that they begin.

use std::io::Write;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{IllegalSaslState, SaslAuthenticationFailed, UnsupportedSaslMechanism};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use kafka_protocol::messages::*;

use super::rig::*;
use crate::common::wait_until;
use crate::wire::{Connection, OK, frame, name, request_bytes};

pub(super) const NO_DELAY: &str = "connection.failed.authentication.delay.ms=0";
const MECHANISMS: [&str; 3] = [PLAIN, SCRAM_SHA_256, SCRAM_SHA_512];

pub(super) fn is_served(connection: &mut Connection) -> bool {
    connection.try_send(1, &MetadataRequest::default()).is_ok()
        && connection.try_receive::<MetadataRequest>(1).is_ok()
}

fn login(mechanism: &'static str, user: &str) -> Login {
    Login { mechanism, user: user.into(), password: password(user) }
}

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(name(mechanism).0)
}

fn denial() -> Refusal {
    Refusal::Reply(
        SaslAuthenticationFailed.code(),
        "Authentication failed: Invalid username or password".into(),
    )
}

/// A broker with the stored user `dave`, who is not in the JAAS line, and a way to connect without logging in.
fn start(settings: &[&str]) -> (Secured, impl Fn() -> Connection + use<>) {
    let broker = Secured::start(SASL_PLAINTEXT, settings);
    let address = broker.address();
    broker.admin().connect(&address).create_user("dave");
    (broker, move || Connection::open(&address))
}

#[test]
fn a_stored_user_logs_in_by_each_mechanism_on_each_shard() {
    let (broker, connect) = start(&[]);
    broker.admin().connect(&broker.address()).create_user("Zoë, a=b");
    for shard in 0..2 {
        for (mechanism, user) in MECHANISMS.into_iter().zip(["dave", "Zoë, a=b", "dave"]) {
            let mut connection = Connection::open(&format!("127.0.0.1:{}", broker.port(shard)));
            assert_eq!(connection.call(3, &api_versions()).error_code, OK);
            assert_eq!(connection.log_in(&login(mechanism, user)), Ok(0), "{mechanism}");
            assert!(is_served(&mut connection));
        }
    }
    let upsertions = vec![credential("erin", SCRAM_SHA_512, &password("erin"))];
    let request = AlterUserScramCredentialsRequest::default().with_upsertions(upsertions);
    broker.admin().connect(&broker.address()).call(0, &request);
    let outcomes = MECHANISMS.map(|mechanism| connect().log_in(&login(mechanism, "erin")));
    assert_eq!(outcomes, [Ok(0), Err(denial()), Ok(0)]);
}

fn api_versions() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name("a".into())
        .with_client_software_version("1".into())
}

#[test]
fn a_wrong_password_and_an_unknown_user_get_one_answer_after_the_delay() {
    let (broker, connect) = start(&["connection.failed.authentication.delay.ms=150"]);
    let mut bystander = broker.admin().connect(&broker.address());
    for mechanism in MECHANISMS {
        for user in ["dave", "alice", "nobody\nERROR forged"] {
            let (mut connection, began) = (connect(), Instant::now());
            let guess = Login { password: "guessed-secret".into(), ..login(mechanism, user) };
            assert_eq!(connection.log_in(&guess), Err(denial()), "{mechanism} {user}");
            assert!(began.elapsed() >= Duration::from_millis(150) && connection.closes_without_reply());
        }
    }
    assert!(is_served(&mut bystander));
    let log = broker.log();
    assert!(log.contains("PLAIN authentication failed: wrong password for user \"dave\""), "{log}");
    assert!(!log.contains("-secret") && !log.contains("\nERROR forged"), "{log}");
}

#[test]
fn after_the_first_version_of_the_handshake_tokens_are_bare() {
    let (_broker, connect) = start(&[NO_DELAY]);
    let send = |token: &str| {
        let mut connection = connect();
        assert_eq!(connection.call(0, &handshake(PLAIN)).error_code, OK);
        connection.write_all(&frame(&[token.as_bytes()])).unwrap();
        connection
    };
    let mut connection = send("dave\0dave\0dave-secret");
    assert!(connection.read_frame().unwrap().is_empty() && is_served(&mut connection));
    assert!(send("\0dave\0wrong").closes_without_reply());
    assert!(send("admin\0dave\0dave-secret").closes_without_reply());
}

#[test]
fn requests_out_of_turn_get_what_kafka_gives() {
    let (broker, connect) = start(&[NO_DELAY]);
    let mut connection = connect();
    let reply = connection.call(1, &handshake("GSSAPI"));
    assert_eq!(reply.error_code, UnsupportedSaslMechanism.code());
    assert_eq!(Vec::from_iter(reply.mechanisms.iter().map(|name| name.as_str())), MECHANISMS);
    assert!(connection.closes_without_reply());

    assert!(matches!(connect().authenticate("\0dave\0dave-secret"), Err(Refusal::Closed(_))));
    let mut connection = connect();
    connection.call(1, &handshake(SCRAM_SHA_256));
    connection.authenticate("n,,n=dave,r=abc").unwrap();
    assert!(!is_served(&mut connection));

    let mut connection = broker.admin().connect(&broker.address());
    assert_eq!(connection.call(1, &handshake(PLAIN)).error_code, IllegalSaslState.code());
    assert_eq!(connection.call(1, &SaslAuthenticateRequest::default()).error_code, IllegalSaslState.code());
    assert!(is_served(&mut connection));
}

#[test]
fn a_request_sent_behind_a_login_is_served_only_if_the_login_succeeds() {
    let (_broker, connect) = start(&[NO_DELAY]);
    for (password, replies) in [("dave-secret", 3), ("wrong", 2)] {
        let token = SaslAuthenticateRequest::default().with_auth_bytes(format!("\0dave\0{password}").into());
        let metadata = request_bytes(1, 3, &MetadataRequest::default());
        let mut connection = connect();
        let requests = [request_bytes(1, 1, &handshake(PLAIN)), request_bytes(1, 2, &token), metadata];
        connection.write_all(&requests.concat()).unwrap();
        assert_eq!((0..3).take_while(|_| connection.read_frame().is_ok()).count(), replies);
    }
}

#[test]
fn a_session_ends_at_its_mechanisms_limit_and_may_be_renewed_even_then() {
    let limits = ["connections.max.reauth.ms=300", "listener.name.secure.plain.connections.max.reauth.ms=0"];
    let (broker, connect) = start(&limits);
    let [mut unlimited, mut idle, mut busy] = [(); 3].map(|()| connect());
    assert_eq!(unlimited.log_in(&login(PLAIN, "dave")), Ok(0));
    assert_eq!(idle.log_in(&login(SCRAM_SHA_256, "dave")), Ok(300));
    let began = Instant::now();
    assert_eq!(busy.log_in(&login(SCRAM_SHA_256, "dave")), Ok(300));
    wait_until("the session to end", || !is_served(&mut busy));
    assert!(began.elapsed() >= Duration::from_millis(300) && is_served(&mut unlimited));
    assert_eq!(idle.log_in(&login(SCRAM_SHA_256, "dave")), Ok(300));
    wait_until("the log line", || broker.log().contains("the SASL session of User:dave has expired"));
}

#[test]
fn renewing_takes_the_same_user_and_mechanism_and_a_credential_that_still_exists() {
    let (broker, connect) = start(&["connections.max.reauth.ms=3600000", NO_DELAY]);
    let dave = login(SCRAM_SHA_256, "dave");
    let [mut as_other, mut by_other, mut halfway, mut revoked] = [(); 4].map(|()| {
        let mut connection = connect();
        assert_eq!([connection.log_in(&dave), connection.log_in(&dave)], [Ok(3_600_000), Ok(3_600_000)]);
        connection
    });
    let refusal = as_other.log_in(&login(SCRAM_SHA_256, "admin"));
    assert!(matches!(&refusal, Err(Refusal::Reply(_, why)) if why.contains("another user")), "{refusal:?}");
    let unsupported = Refusal::Reply(UnsupportedSaslMechanism.code(), String::new());
    assert_eq!(by_other.log_in(&login(PLAIN, "dave")), Err(unsupported));
    halfway.call(1, &handshake(SCRAM_SHA_256));

    let deletion = ScramCredentialDeletion::default().with_name("dave".into()).with_mechanism(1);
    let request = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
    assert_eq!(broker.admin().connect(&broker.address()).call(0, &request).results[0].error_code, OK);
    assert!(is_served(&mut revoked));
    assert_eq!(revoked.log_in(&dave), Err(denial()));
    assert_eq!([as_other, by_other, halfway, revoked].each_mut().map(is_served), [false; 4]);
}

/// The CPU time that the broker's threads with such a name have used, in nanoseconds.
fn cpu_time(broker: &Secured, prefix: &str) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap().flatten();
    let read = |thread: &std::fs::DirEntry, file| std::fs::read_to_string(thread.path().join(file));
    let named = threads.filter(|thread| read(thread, "comm").is_ok_and(|name| name.starts_with(prefix)));
    named
        .map(|thread| read(&thread, "schedstat").unwrap().split(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}

#[test]
fn many_logins_at_once_are_hashed_off_the_shards_and_each_gets_its_own_verdict() {
    let (broker, connect) = start(&[NO_DELAY]);
    let before = cpu_time(&broker, "hashing");
    let connections = Vec::from_iter(["dave-secret", "wrong"].repeat(20).into_iter().map(|password| {
        let mut connection = connect();
        connection.call(1, &handshake(PLAIN));
        let token = format!("\0dave\0{password}");
        connection.send(1, &SaslAuthenticateRequest::default().with_auth_bytes(token.into()));
        connection
    }));
    let codes = connections.into_iter().map(|mut one| one.receive::<SaslAuthenticateRequest>(1).error_code);
    assert_eq!(Vec::from_iter(codes), [OK, SaslAuthenticationFailed.code()].repeat(20));
    // No processor computes a round of PBKDF2 in 10 ns.
    assert!(cpu_time(&broker, "hashing") - before > 40 * 4096 * 10);
}
