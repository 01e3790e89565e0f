use std::net::Ipv4Addr;

use super::*;

const AUTHORIZER: &str = "authorizer.class.name=kafka.security.authorizer.AclAuthorizer";
const SASL: [&str; 3] = [
    "listeners=SASL_PLAINTEXT://:1",
    "sasl.enabled.mechanisms=PLAIN",
    r#"sasl.jaas.config=PlainLoginModule required username="node" password="p";"#,
];

fn guards(settings: &[&str]) -> Arc<Guards> {
    let settings = Vec::from_iter(settings.iter().map(|setting| setting.to_string()));
    Guards::new(&BrokerConfig::load(None, &settings).unwrap().0).unwrap()
}

/// Those of ANONYMOUS, node, root and alice who count as nodes on the inter-broker listener.
fn peers(settings: &[&str]) -> Vec<&'static str> {
    let (guards, image) = (guards(settings), Image::default());
    let is_peer = |name: &&str| {
        guards.is_peer(&guards.inter_broker, &Principal::user(name), Ipv4Addr::LOCALHOST.into(), Some(&image))
    };
    ["ANONYMOUS", "node", "root", "alice"].into_iter().filter(is_peer).collect()
}

#[test]
fn a_peer_is_the_nodes_own_user_or_a_super_user() {
    assert_eq!(peers(&SASL), ["node"]);
    assert_eq!(peers(&SASL[..2]), [""; 0]);
    let lenient = [AUTHORIZER, "super.users=User:root", "allow.everyone.if.no.acl.found=true"];
    assert_eq!(peers(&[SASL, lenient].concat()), ["node", "root"]);
}

#[test]
fn anonymous_is_a_peer_only_without_an_authorizer_or_as_a_super_user() {
    assert!(peers(&[]).contains(&"ANONYMOUS"));
    assert_eq!(peers(&[AUTHORIZER, "allow.everyone.if.no.acl.found=true"]), [""; 0]);
    assert_eq!(peers(&[AUTHORIZER, "super.users=User:ANONYMOUS"]), ["ANONYMOUS"]);
}

#[test]
fn a_guarded_broker_has_a_token_of_its_own_for_the_inner_ports() {
    assert!(!guards(&[]).is_inner_token(&[]) && guards(&[]).inner_token().is_none());
    let (one, other) = (guards(&SASL), guards(&[AUTHORIZER]));
    let token = one.inner_token().unwrap();
    assert!(one.is_inner_token(&token) && !one.is_inner_token(&token[..31]));
    assert!(other.inner_token().is_some() && !other.is_inner_token(&token));
    assert!(!one.is_peer(INNER_LISTENER, &Principal::ANONYMOUS, Ipv4Addr::LOCALHOST.into(), None));
}

#[test]
fn an_address_has_its_override_in_any_spelling() {
    let guards =
        guards(&["max.connections.per.ip=3", "max.connections.per.ip.overrides=127.0.0.2:0,[::1]:9"]);
    let limits =
        ["127.0.0.1", "::ffff:127.0.0.2", "::1"].map(|ip| guards.connection_limit(ip.parse().unwrap()));
    assert_eq!(limits, [Some(3), Some(0), Some(9)]);
}
