use std::fs;

use super::load;
use crate::config::{BrokerConfig, ListenerSecurity};
use crate::secure::{ClientAuth, Mechanism, Protocol};

const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";
const VOTERS: &str = "controller.quorum.voters=1@a:1,2@b:1,3@c:1";

fn listener<'a>(config: &'a BrokerConfig, name: &str) -> &'a ListenerSecurity {
    config.security.listeners.iter().find(|listener| listener.name == name).unwrap()
}

#[test]
fn a_listener_takes_its_own_value_before_the_brokers() {
    let file = "listeners=A://:1,B.X://:2,C://:3,SASL_SSL://:4,D://:5\nshards=1\n\
                listener.security.protocol.map=A:SSL,b.x:ssl,C:SASL_SSL,D:PLAINTEXT\n\
                ssl.keystore.location=all.pem\nssl.client.auth=required\n\
                listener.name.B.X.ssl.keystore.location=own.pem\nlistener.name.b.x.ssl.client.auth=none\n\
                listener.name.c.ssl.client.auth=requested\nlistener.name.d.max.connections=7";
    let (config, warnings) = load(file, &[]).unwrap();
    let tls = |name| {
        let tls = listener(&config, name).tls.as_ref().unwrap();
        (tls.files().remove(0).display().to_string(), tls.client_auth)
    };
    assert_eq!(tls("A"), ("all.pem".into(), ClientAuth::Required));
    assert_eq!(tls("B.X"), ("own.pem".into(), ClientAuth::None));
    assert_eq!(tls("C"), ("all.pem".into(), ClientAuth::Requested));
    assert_eq!(tls("SASL_SSL"), ("all.pem".into(), ClientAuth::None));
    let plain = listener(&config, "D");
    assert_eq!((plain.protocol, plain.max_connections, &plain.tls), (Protocol::Plaintext, Some(7), &None));
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn a_setting_that_no_listener_takes_is_named() {
    let file = "listeners=SSL://:1\nssl.keystore.location=a\nsasl.enabled.mechanisms=PLAIN\n\
                listener.name.sll.ssl.client.auth=required";
    let expected = "these settings have no effect, since no listener uses them: sasl.enabled.mechanisms, \
                    listener.name.sll.ssl.client.auth";
    assert_eq!(load(file, &[]).unwrap().1, [expected]);
    assert!(load("super.users=User:a", &[]).unwrap().1[0].contains("set authorizer.class.name"));
}

#[test]
fn a_node_finds_its_own_logins_and_needs_them_only_among_others() {
    let file = format!(
        "listeners=SASL_PLAINTEXT://:1\nprocess.roles=broker\nnode.id=4\n{VOTERS}\n\
         listener.security.protocol.map=CONTROLLER:SASL_PLAINTEXT\nsasl.enabled.mechanisms=SCRAM-SHA-512,PLAIN\n\
         listener.name.sasl_plaintext.plain.sasl.jaas.config={PLAIN} username=\"a\" password=\"p\";\n\
         listener.name.controller.plain.sasl.jaas.config={PLAIN} username=\"b\" password=\"p\";"
    );
    let (config, warnings) = load(&file, &[]).unwrap();
    let login = |name| {
        let login = listener(&config, name).login.clone().unwrap().unwrap();
        (login.mechanism(), login.user().unwrap().to_owned())
    };
    assert_eq!(login("SASL_PLAINTEXT"), (Mechanism::Plain, "a".into()));
    assert_eq!(login("CONTROLLER"), (Mechanism::Plain, "b".into()));
    assert!(!listener(&config, "CONTROLLER").is_bound && warnings.is_empty(), "{warnings:?}");

    let refusal = load(&file, &["sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512"]).unwrap_err();
    assert!(
        refusal.contains("give listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config a"),
        "{refusal}"
    );
    let (alone, _) = load("listeners=SASL_PLAINTEXT://:1", &[]).unwrap();
    assert!(matches!(listener(&alone, "SASL_PLAINTEXT").login, Some(Err(_))));
}

#[test]
fn the_inter_broker_listener_can_be_chosen_by_protocol() {
    let file = "listeners=PLAINTEXT://:1,SASL_PLAINTEXT://:2\nsecurity.inter.broker.protocol=SASL_PLAINTEXT";
    assert_eq!(load(file, &[]).unwrap().0.cluster.inter_broker_listener, "SASL_PLAINTEXT");
}

#[test]
fn security_that_cannot_work_is_refused_with_its_cause() {
    let sasl = "listeners=SASL_PLAINTEXT://:1\n";
    for (file, cause) in [
        ("listeners=SSL://:1", "listener SSL: SSL needs a key"),
        (
            "listeners=PLAINTEXT://:1,CONTROLLER://:2\nlistener.security.protocol.map=CONTROLLER:SSL",
            "needs a key",
        ),
        ("listener.security.protocol.map=A:TLS", "one of PLAINTEXT, SSL"),
        ("listeners=SSL://:1\nssl.keystore.location=a\nssl.client.auth=yes", "ssl.client.auth must be"),
        (
            "listeners=SSL://:1\nssl.keystore.location=a\nssl.principal.mapping.rules=x",
            "rules: rule 1 is malformed",
        ),
        (&format!("{sasl}sasl.enabled.mechanisms=GSSAPI"), "no mechanism \"GSSAPI\""),
        (&format!("{sasl}sasl.mechanism.inter.broker.protocol=OAUTHBEARER"), "nodes log in to each other by"),
        (&format!("{sasl}sasl.mechanism.inter.broker.protocol=PLAIN"), "add it to sasl.enabled.mechanisms"),
        ("security.inter.broker.protocol=SSL", "after which a listener is named"),
        ("security.inter.broker.protocol=PLAINTEXT\ninter.broker.listener.name=PLAINTEXT", "remove one"),
        ("authorizer.class.name=com.example.Mine", "no Java classes"),
        ("listener.name.a.principal.builder.class=com.example.Mine", "no Java classes"),
        ("listener.name.a.max.connections=0", "from 1 to"),
        ("super.users=admin", "such as User:alice"),
        ("super.users=User:a,User:b", "with semicolons"),
        ("initial.user=a", "it needs initial.user.password"),
        ("initial.user.password=a", "it needs initial.user"),
        ("initial.user=a\ninitial.user.password=${file:/a:b}", "not expanded"),
        ("initial.user=a\ninitial.user.password.file=/no/such/file", "cannot read it"),
        ("initial.user=a\ninitial.user.password.file=/dev/zero", "up to 4 KiB"),
        ("max.connections.per.ip=0", "nobody could connect"),
        ("max.connections.per.ip.overrides=a:1,b", "\"b\" is not HOST:COUNT"),
    ] {
        let message = load(file, &[]).unwrap_err();
        assert!(message.contains(cause), "{file}: {message}");
    }
}

#[test]
fn a_password_is_taken_as_it_is_and_its_file_may_come_from_any_editor() {
    let password =
        |file: &str| load(file, &[]).unwrap().0.security.initial_user.unwrap().1.expose().to_owned();
    assert_eq!(password("initial.user=a\ninitial.user.password=\"~a #b${%}"), "\"~a #b${%}");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "\u{FEFF} two words \r\n").unwrap();
    assert_eq!(
        password(&format!("initial.user=a\ninitial.user.password.file={}", file.path().display())),
        "two words"
    );
}

#[test]
fn no_secret_is_shown() {
    let file = format!(
        "listeners=SASL_SSL://:1\nssl.keystore.location=a\nssl.keystore.password=hush\ninitial.user=a\n\
         initial.user.password=hush\nlistener.name.sasl_ssl.ssl.key.password=hush\nsasl.enabled.mechanisms=PLAIN\n\
         listener.name.sasl_ssl.plain.sasl.jaas.config={PLAIN} username=\"a\" password=\"hush\" user_a=\"hush\";"
    );
    let (config, warnings) = load(&file, &[]).unwrap();
    let shown = format!("{config:?} {} {:?} {warnings:?}", config.summary(), config.describe_broker());
    assert!(shown.contains("ssl.keystore.password=[hidden]") && !shown.contains("hush"), "{shown}");

    let cut = "ssl.keystore.key=-----BEGIN PRIVATE KEY-----\nhush\n-----END PRIVATE KEY-----";
    for refusal in [
        load(cut, &[]),
        load(&cut.replacen('=', "=\n", 1), &[]),
        load("initial.user.password=hush", &[]),
        load("listener.name.a.ssl.key.password=${hush}", &[]),
        load("", &["ssl.key.password hush"]),
        load("", &["ssl.key.password:hush=="]),
        load(&file, &[&format!("listener.name.sasl_ssl.plain.sasl.jaas.config={PLAIN} password=\"hush")]),
    ] {
        let message = refusal.unwrap_err();
        assert!(!message.contains("hush"), "{message}");
    }
}
