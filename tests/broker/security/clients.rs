//! Stock clients log in over TLS, by each mechanism that they have and by a certificate.
//!
//! Each program in tests/clients takes `CA_FILE SERVER,TOPIC,MECHANISM,SECRET...`, and is `alice`. The secret
//! is a password, a token's file or, for the mechanism `SSL`, a PEM key store. For each login it writes `v` to
//! partitions 0 and 1 and prints `TOPIC PARTITION VALUE` for what it reads back, or prints `TOPIC refused`.

use std::process::Command;

use super::rig::*;
use super::tokens::Provider;
use crate::clients::java;
use crate::common::programs::{command, installed, output, python, source};
use crate::wire::Topic;

const ALL: [&str; 5] = [PLAIN, SCRAM_SHA_256, SCRAM_SHA_512, OAUTHBEARER, SSL];

/// A broker on which only `alice` has rights, and the address of its listener for client certificates.
fn start(provider: &Provider) -> (Secured, String) {
    let mut broker = Secured::prepare(SASL_SSL);
    provider.introduce(&mut broker);
    let (address, further) = (broker.address(), broker.further_address());
    broker.restart(&[
        AUTHORIZER,
        &format!("listeners=SECURE://{address},CERTIFIED://{further}"),
        "listener.security.protocol.map=SECURE:SASL_SSL,CONTROLLER:SASL_SSL,CERTIFIED:SSL",
        "listener.name.certified.ssl.client.auth=required",
        "listener.name.certified.ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/",
    ]);
    let mut admin = broker.admin().connect(&address);
    admin.create_user("alice");
    admin.create_acls(&[On::Topic("*"), On::Group("g")].map(|on| allow("alice", Operation::All, on)));
    (broker, further)
}

/// A login by each of `good` works, and one by each of `bad` with a wrong password is reported as refused.
fn logs_in(client: &mut Command, good: &[&str], bad: &[&str]) {
    let provider = Provider::new("key");
    let (broker, certified) = start(&provider);
    let (address, authority) = (broker.address(), &broker.site.authority);
    let _acting = broker.admin().act();
    let mut expected = Vec::new();
    client.arg(&broker.site.trust_store);
    for &mechanism in good {
        let (server, secret) = match mechanism {
            SSL => (&certified, authority.issue("alice").pem_file().display().to_string()),
            OAUTHBEARER => (&address, authority.file("jwt", provider.token("alice")).display().to_string()),
            _ => (&address, password("alice")),
        };
        Topic::create(&address, mechanism, 2, &[]);
        client.arg(format!("{server},{mechanism},{mechanism},{secret}"));
        expected.extend([0, 1].map(|partition| format!("{mechanism} {partition} v")));
    }
    for mechanism in bad {
        client.arg(format!("{address},{mechanism},{mechanism},wrong"));
        expected.push(format!("{mechanism} refused"));
    }
    let mut printed = Vec::from_iter(output(client).lines().map(String::from));
    printed.sort();
    expected.sort();
    assert_eq!(printed, expected);
}

fn in_python(mut python: Command, client: &str) -> Command {
    python.arg(source("tests/clients/logins.py")).arg(client);
    python
}

#[test]
fn java_logs_in_by_every_mechanism() {
    logs_in(&mut java("JavaLogins"), &ALL, &[SCRAM_SHA_512]);
}

#[test]
fn librdkafka_logs_in_by_every_mechanism() {
    logs_in(&mut in_python(python(), "librdkafka"), &ALL, &[PLAIN]);
}

#[test]
fn franz_go_logs_in_by_every_mechanism() {
    logs_in(command(installed("go-clients")).arg("logins"), &ALL, &[PLAIN, SCRAM_SHA_256]);
}

#[test]
fn current_kafka_python_logs_in_by_every_mechanism() {
    logs_in(&mut in_python(python(), "kafka-python"), &ALL, &[]);
}

#[test]
fn kafka_python_1_4_6_logs_in_by_plain() {
    logs_in(&mut in_python(command(installed("python-old/bin/python")), "kafka-python"), &[PLAIN], &[]);
}

/// Distributions link it with a librdkafka whose SCRAM repeats a nonce.
#[test]
fn kcat_logs_in_by_scram() {
    let broker = Secured::start(SASL_PLAINTEXT, &[]);
    let mut kcat = command("kcat");
    kcat.args(["-L", "-m", "100", "-b", &broker.address(), "-Xsecurity.protocol=SASL_PLAINTEXT"]);
    kcat.args(["-Xsasl.mechanism=SCRAM-SHA-256", "-Xsasl.username=admin", "-Xsasl.password=admin-secret"]);
    assert!(output(&mut kcat).contains("2 brokers"));
}
