//! The warnings at the start about listeners that let in more than is likely to be meant.

use std::io;
use std::net::{IpAddr, TcpListener};

use super::ports::BoundListener;
use crate::auth::Principal;
use crate::config::BrokerConfig;
use crate::guard::{Guard, Guards};
use crate::secure::{Mechanism, Protocol};

const UNSIGNED: &str = "takes unsigned tokens, so whoever reaches it can log in as any user: \
                        sasl.oauthbearer.allow.unsigned is for tests only";

pub(super) fn warn(
    config: &BrokerConfig,
    guards: &Guards,
    clients: &[BoundListener],
    controller: Option<&TcpListener>,
) -> io::Result<()> {
    let clients = clients.iter().map(|bound| (&bound.name, &bound.sockets[0]));
    for (name, socket) in
        clients.chain(controller.map(|socket| (&config.security.controller_listener, socket)))
    {
        for warning in warnings(config, guards, name, socket.local_addr()?.ip()) {
            tracing::warn!("listener {name} {warning}");
        }
    }
    Ok(())
}

pub(super) fn warn_of_http(config: &BrokerConfig, guards: &Guards, socket: &TcpListener) -> io::Result<()> {
    let (guard, address) = (guards.listener(&config.http.security_listener), socket.local_addr()?.ip());
    if takes_unsigned(guard) {
        tracing::warn!("http.listener shares the security of listener {}, which {UNSIGNED}", guard.name);
    }
    let problem = match guard.protocol {
        _ if address.to_canonical().is_loopback() => return Ok(()),
        _ if guard.admits_anonymous() => format!("whoever reaches it {}", rights_of_anonymous(config)),
        Protocol::SaslPlaintext => "has no TLS, so the network sees the passwords".to_owned(),
        _ => return Ok(()),
    };
    tracing::warn!(
        "http.listener is open beyond loopback, on {address}, and {problem}: make listener {} SASL_SSL, whose \
         security it shares",
        guard.name
    );
    Ok(())
}

fn takes_unsigned(guard: &Guard) -> bool {
    guard.sasl().and_then(|sasl| sasl.token_rules()).is_some_and(|rules| rules.takes_unsigned())
}

fn rights_of_anonymous(config: &BrokerConfig) -> &'static str {
    if config.security.has_authorizer { "has the rights of User:ANONYMOUS" } else { "can do anything" }
}

/// Each completes "listener NAME ...".
fn warnings(config: &BrokerConfig, guards: &Guards, name: &str, address: IpAddr) -> Vec<String> {
    let (security, guard) = (&config.security, guards.listener(name));
    let (is_exposed, is_open) = (!address.to_canonical().is_loopback(), guard.admits_anonymous());
    let mut warnings = Vec::new();
    if is_exposed && is_open {
        let rights = rights_of_anonymous(config);
        warnings.push(format!(
            "is open beyond loopback, on {address}, and whoever reaches it {rights}: make it SASL_SSL, or SSL \
             with ssl.client.auth=required"
        ));
    }
    let shows_secret = |mechanism: &&Mechanism| mechanism.scram().is_none();
    let mechanism = guard.sasl().and_then(|sasl| sasl.mechanisms().iter().find(shows_secret));
    if let Some(mechanism) = mechanism.filter(|_| is_exposed && guard.protocol == Protocol::SaslPlaintext) {
        warnings.push(format!(
            "takes {mechanism} without TLS, so the network sees the secrets: make it SASL_SSL"
        ));
    }
    if takes_unsigned(guard) {
        warnings.push(UNSIGNED.to_owned());
    }

    let is_for_nodes = name == config.cluster.inter_broker_listener || name == security.controller_listener;
    let has_security =
        security.has_authorizer || security.listeners.iter().any(|it| it.protocol != Protocol::Plaintext);
    let has_others = !config.cluster.is_broker || config.cluster.names_others();
    if is_for_nodes && is_open && has_security {
        if guards.is_peer(name, &Principal::ANONYMOUS, address, None) {
            warnings.push(
                "is for traffic between nodes and asks for no login, so any client that reaches it can pose as a \
                 node: give it SASL, or ssl.client.auth=required"
                    .to_owned(),
            );
        } else if has_others && !guard.asks_who() {
            warnings.push(
                "will refuse the other nodes, since they are User:ANONYMOUS there: give it SASL, or \
                 ssl.client.auth=required"
                    .to_owned(),
            );
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    const AUTHORIZER: &str = "authorizer.class.name=kafka.security.authorizer.AclAuthorizer";

    #[track_caller]
    fn assert_warns(settings: &[&str], listener: &str, address: &str, expected: &[&str]) {
        let settings = Vec::from_iter(settings.iter().map(|setting| setting.to_string()));
        let (config, _) = BrokerConfig::load(None, &settings).unwrap();
        let found = warnings(&config, &Guards::new(&config).unwrap(), listener, address.parse().unwrap());
        assert_eq!(found.len(), expected.len(), "{found:?}");
        assert!(found.iter().zip(expected).all(|(warning, part)| warning.contains(part)), "{found:?}");
    }

    #[test]
    fn an_open_listener_warns_only_beyond_loopback() {
        for address in ["127.0.0.1", "::1", "::ffff:127.0.0.1"] {
            assert_warns(&[], "PLAINTEXT", address, &[]);
        }
        assert_warns(&[], "PLAINTEXT", "::", &["can do anything"]);
        assert_warns(&[AUTHORIZER], "PLAINTEXT", "192.0.2.1", &["the rights of User:ANONYMOUS"]);
    }

    #[test]
    fn a_password_in_the_clear_warns_and_scram_does_not() {
        let listener = "listeners=SASL_PLAINTEXT://:1";
        assert_warns(&[listener], "SASL_PLAINTEXT", "::", &[]);
        assert_warns(
            &[listener, "sasl.enabled.mechanisms=PLAIN"],
            "SASL_PLAINTEXT",
            "::",
            &["PLAIN without TLS"],
        );
    }

    #[test]
    fn a_listener_for_nodes_warns_if_anyone_or_nobody_is_a_node_there() {
        let listeners = "listeners=SASL_PLAINTEXT://:1,CONTROLLER://:2";
        assert_warns(&[listeners], "CONTROLLER", "127.0.0.1", &["pose as a node"]);
        assert_warns(&[listeners, AUTHORIZER], "CONTROLLER", "127.0.0.1", &[]);
        let anonymous = [listeners, AUTHORIZER, "super.users=User:ANONYMOUS"];
        assert_warns(&anonymous, "CONTROLLER", "127.0.0.1", &["pose as a node"]);
        let controller = ["listeners=CONTROLLER://:2", "process.roles=controller", AUTHORIZER];
        assert_warns(&controller, "CONTROLLER", "127.0.0.1", &["will refuse the other nodes"]);
    }
}
