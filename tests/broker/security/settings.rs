//! Listeners side by side, what stops the start, and where secrets must not appear.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{DescribeConfigsRequest, MetadataRequest};

use super::rig::*;
use crate::common::broker::Broker;

#[test]
fn each_listener_has_its_own_protocol_certificate_and_addresses() {
    let mut broker = Secured::prepare(SASL_SSL);
    let own = broker.site.authority.issue("other");
    let protocols = [PLAINTEXT, SSL, SASL_PLAINTEXT];
    let addresses = protocols.map(|_| broker.further_address());
    let further = protocols.iter().zip(&addresses).map(|(name, address)| format!(",{name}://{address}"));
    let listeners = format!("listeners=SECURE://{}{}", broker.address(), String::from_iter(further));
    broker.restart(&[
        &listeners,
        &format!("listener.name.ssl.ssl.keystore.location={}", own.pkcs12_file().display()),
        &format!("listener.name.ssl.ssl.keystore.password={STORE_PASSWORD}"),
    ]);

    let scram = broker.admin().with_mechanism(SCRAM_SHA_256);
    for (protocol, address) in protocols.into_iter().zip(addresses).chain([(SASL_SSL, broker.address())]) {
        let base = if protocol.starts_with("SASL") { scram.clone() } else { broker.stranger() };
        let mut connection = Client { protocol, ..base }.connect(&address);
        let shards = connection.call(12, &MetadataRequest::default()).brokers;
        let first: i32 = address.rsplit(':').next().unwrap().parse().unwrap();
        assert_eq!(Vec::from_iter(shards.iter().map(|shard| shard.port)), [first, first + 1], "{protocol}");
        match protocol {
            SSL => assert_eq!(connection.server_certificate(), own.certificate.as_ref()),
            SASL_SSL => {
                assert_eq!(connection.server_certificate(), broker.site.identity.certificate.as_ref())
            }
            _ => {}
        }
    }
}

#[test]
fn files_that_cannot_serve_stop_the_start_before_anything_is_written() {
    let mut broker = Secured::prepare(SSL);
    let (authority, good) = (broker.site.authority.clone(), broker.site.key_store.clone());
    let mismatched = format!("{}{}", authority.issue("a").key_pem, authority.issue("a").certificate_pem);
    for (store, more, cause) in [
        (authority.file("pem", mismatched), "ssl.keystore.password=", "match"),
        (good.with_extension("missing"), "ssl.keystore.password=", "No such file"),
        (authority.issue("a").pkcs12_file(), "ssl.keystore.password=wrong-secret", "password"),
        (good, "audit.log.file=/no/such/directory/audit.log", "audit.log.file"),
    ] {
        broker.spawn(&[&format!("ssl.keystore.location={}", store.display()), more]);
        assert_eq!(broker.wait_for_exit().code(), Some(1));
        let log = broker.log();
        let error = log.lines().last().unwrap();
        assert!(error.starts_with("error: ") && error.contains(cause) && !log.contains("-secret"), "{log}");
        assert!(!broker.data_dir().exists());
    }
}

#[test]
fn secrets_are_neither_described_nor_logged() {
    let mut broker = Secured::prepare(SASL_SSL);
    let store = format!("ssl.keystore.location={}", broker.site.identity.pkcs12_file().display());
    broker.restart(&[&store, &format!("ssl.keystore.password={STORE_PASSWORD}")]);
    let resource = DescribeConfigsResource::default().with_resource_type(4).with_resource_name("1".into());
    let request =
        DescribeConfigsRequest::default().with_resources(vec![resource]).with_include_synonyms(true);
    let configs = broker.admin().connect(&broker.address()).call(4, &request).results.remove(0).configs;
    let described = |key: &str| {
        let entry = configs.iter().find(|entry| entry.name.as_str() == key).expect(key);
        (entry.value.as_deref(), entry.is_sensitive, entry.config_source)
    };
    for key in
        ["ssl.keystore.password", "initial.user.password", "listener.name.secure.plain.sasl.jaas.config"]
    {
        assert_eq!(described(key), (None, true, 4), "{key}");
    }
    assert_eq!(described("listener.name.controller.sasl.enabled.mechanisms"), (Some("PLAIN"), false, 4));
    let shown = format!("{configs:?}{}", broker.log());
    assert!(!shown.contains("-secret"), "{shown}");
}

#[test]
fn an_open_listener_warns_if_it_is_bound_beyond_loopback() {
    const WARNING: &str = "listener PLAINTEXT is open beyond loopback";
    let mut broker = Broker::start(&[]);
    broker.stop();
    assert!(!broker.log().contains(WARNING));
    // With the authorizer, nobody who finds the port meanwhile has any right.
    broker.restart(&[AUTHORIZER, &format!("listeners=PLAINTEXT://0.0.0.0:{}", broker.port(0))]);
    assert!(broker.log().contains(WARNING), "{}", broker.log());
}
