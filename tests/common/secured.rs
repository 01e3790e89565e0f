//! Brokers and clusters with TLS and SASL, and the settings of their clients.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;

use super::broker::Broker;
use super::cluster::{Cluster, Node};
use super::pki::{Authority, Identity};

pub(crate) const PLAINTEXT: &str = "PLAINTEXT";
pub(crate) const SSL: &str = "SSL";
pub(crate) const SASL_PLAINTEXT: &str = "SASL_PLAINTEXT";
pub(crate) const SASL_SSL: &str = "SASL_SSL";

pub(crate) const PLAIN: &str = "PLAIN";
pub(crate) const SCRAM_SHA_256: &str = "SCRAM-SHA-256";
pub(crate) const SCRAM_SHA_512: &str = "SCRAM-SHA-512";
pub(crate) const OAUTHBEARER: &str = "OAUTHBEARER";

/// The setting that turns ACLs on.
pub(crate) const AUTHORIZER: &str =
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
pub(crate) const PLAIN_MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule";
pub(crate) const SCRAM_MODULE: &str = "org.apache.kafka.common.security.scram.ScramLoginModule";

/// The users of the JAAS line. `admin` and `node` are super users, and the nodes log in as `node`.
pub(crate) const USERS: [&str; 5] = ["admin", "node", "alice", "bob", "carol"];

pub(crate) fn password(user: &str) -> String {
    format!("{user}-secret")
}

/// The JAAS line of a node that knows these users.
pub(crate) fn plain_jaas<'a>(users: impl IntoIterator<Item = &'a str>) -> String {
    let users =
        String::from_iter(users.into_iter().map(|user| format!(r#" user_{user}="{}""#, password(user))));
    format!(r#"{PLAIN_MODULE} required username="node" password="{}"{users};"#, password("node"))
}

/// How a client connects. It has TLS if `protocol` says so, and logs in if it has a `login`.
#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) protocol: &'static str,
    pub(crate) trusted: Authority,
    pub(crate) identity: Option<Identity>,
    pub(crate) login: Option<Login>,
}

#[derive(Clone)]
pub(crate) struct Login {
    pub(crate) mechanism: &'static str,
    pub(crate) user: String,
    /// The token, for OAUTHBEARER.
    pub(crate) password: String,
}

impl Client {
    pub(crate) fn has_tls(&self) -> bool {
        self.protocol.ends_with(SSL)
    }

    pub(crate) fn with_login(self, mechanism: &'static str, user: &str, password: &str) -> Client {
        Client { login: Some(Login { mechanism, user: user.into(), password: password.into() }), ..self }
    }

    pub(crate) fn with_mechanism(mut self, mechanism: &'static str) -> Client {
        self.login.as_mut().expect("a client that logs in").mechanism = mechanism;
        self
    }

    pub(crate) fn with_identity(self, identity: Identity) -> Client {
        Client { identity: Some(identity), ..self }
    }

    /// The Java client's settings as `KEY=VALUE`, with PEM stores. Not for OAUTHBEARER.
    pub(crate) fn properties(&self) -> Vec<String> {
        let mut lines = vec![format!("security.protocol={}", self.protocol)];
        if self.has_tls() {
            lines.extend(pem_store("truststore", self.trusted.pem_file()));
            lines.extend(self.identity.iter().flat_map(|own| pem_store("keystore", own.pem_file())));
        }
        if let Some(Login { mechanism, user, password }) = &self.login {
            assert_ne!(*mechanism, OAUTHBEARER, "a token needs settings of its own");
            let module = if *mechanism == PLAIN { PLAIN_MODULE } else { SCRAM_MODULE };
            lines.push(format!("sasl.mechanism={mechanism}"));
            lines.push(format!(
                r#"sasl.jaas.config={module} required username="{user}" password="{password}";"#
            ));
        }
        lines
    }

    /// A new file for `--command-config`.
    pub(crate) fn properties_file(&self) -> PathBuf {
        self.trusted.file("properties", self.properties().join("\n") + "\n")
    }
}

fn pem_store(store: &str, path: PathBuf) -> [String; 2] {
    [format!("ssl.{store}.type=PEM"), format!("ssl.{store}.location={}", path.display())]
}

/// What the nodes and the clients of one test share. The listener for clients and brokers is `SECURE`.
pub(crate) struct Site {
    pub(crate) protocol: &'static str,
    pub(crate) authority: Authority,
    /// Of every node, for `CN=node`.
    pub(crate) identity: Identity,
    /// The PEM file from which the nodes read `identity`.
    pub(crate) key_store: PathBuf,
    pub(crate) trust_store: PathBuf,
}

impl Site {
    pub(crate) fn new(protocol: &'static str) -> Site {
        let authority = Authority::new();
        let identity = authority.issue("node");
        Site {
            protocol,
            key_store: identity.pem_file(),
            trust_store: authority.pem_file(),
            authority,
            identity,
        }
    }

    /// The settings that secure `SECURE` and `CONTROLLER`, which Apache Kafka takes too. On `SSL` a client
    /// needs a certificate, and `CN=alice` is `User:alice`.
    pub(crate) fn settings(&self) -> Vec<String> {
        let protocol = self.protocol;
        let mut settings = vec![
            format!("listener.security.protocol.map=SECURE:{protocol},CONTROLLER:{protocol}"),
            "inter.broker.listener.name=SECURE".into(),
            "super.users=User:admin;User:node".into(),
        ];
        if protocol.ends_with(SSL) {
            settings.extend(pem_store("keystore", self.key_store.clone()));
            settings.extend(pem_store("truststore", self.trust_store.clone()));
        }
        if protocol == SSL {
            settings.push("ssl.client.auth=required".into());
            settings.push("ssl.principal.mapping.rules=RULE:^CN=([^,]*)$/$1/,DEFAULT".into());
        }
        if protocol.starts_with("SASL") {
            let plain = plain_jaas(USERS);
            settings.extend([
                format!("sasl.enabled.mechanisms={PLAIN},{SCRAM_SHA_256},{SCRAM_SHA_512}"),
                format!("listener.name.secure.plain.sasl.jaas.config={plain}"),
                format!("listener.name.secure.scram-sha-256.sasl.jaas.config={SCRAM_MODULE} required;"),
                format!("listener.name.secure.scram-sha-512.sasl.jaas.config={SCRAM_MODULE} required;"),
                format!("listener.name.controller.sasl.enabled.mechanisms={PLAIN}"),
                format!("listener.name.controller.plain.sasl.jaas.config={plain}"),
                format!("sasl.mechanism.inter.broker.protocol={PLAIN}"),
                format!("sasl.mechanism.controller.protocol={PLAIN}"),
            ]);
        }
        settings
    }

    /// With SASL, `admin` is also the first stored user, and so can log in by SCRAM.
    fn corelog_settings(&self, more: &[&str]) -> Vec<String> {
        let mut settings = self.settings();
        if self.protocol.starts_with("SASL") {
            settings.extend([
                "initial.user=admin".into(),
                format!("initial.user.password={}", password("admin")),
            ]);
        }
        settings.extend(more.iter().map(|setting| setting.to_string()));
        settings
    }

    /// Trusts the nodes, but has neither a certificate nor a login.
    pub(crate) fn stranger(&self) -> Client {
        Client { protocol: self.protocol, trusted: self.authority.clone(), identity: None, login: None }
    }

    /// `User:name`: by PLAIN with `password(name)`, or by a certificate on `SSL`.
    pub(crate) fn user(&self, name: &str) -> Client {
        match self.protocol {
            PLAINTEXT => self.stranger(),
            SSL => self.stranger().with_identity(self.authority.issue(name)),
            _ => self.stranger().with_login(PLAIN, name, &password(name)),
        }
    }

    pub(crate) fn admin(&self) -> Client {
        self.user("admin")
    }
}

/// A `Broker` or a `Cluster`, whose methods it has too, and its site.
pub(crate) struct Secured<T = Broker> {
    pub(crate) nodes: T,
    pub(crate) site: Site,
}

impl Secured {
    /// A broker with `Site::settings` and then `settings`. ACLs are off unless those hold `AUTHORIZER`.
    pub(crate) fn start(protocol: &'static str, settings: &[&str]) -> Secured {
        let mut broker = Secured::prepare(protocol);
        broker.nodes.restart(settings);
        broker
    }

    /// Has no process until `restart` or `spawn`.
    pub(crate) fn prepare(protocol: &'static str) -> Secured {
        let (mut broker, site) = (Broker::prepare(None), Site::new(protocol));
        broker.set(&[&format!("listeners=SECURE://{}", broker.address())]);
        broker.set(&Vec::from_iter(site.corelog_settings(&[]).iter().map(String::as_str)));
        Secured { nodes: broker, site }
    }

    /// Nodes 1 to `count`, each a broker and a voter.
    pub(crate) fn cluster(protocol: &'static str, count: i32, settings: &[&str]) -> Secured<Cluster> {
        Secured::cluster_of(Site::new(protocol), (1..=count).map(Node::combined), settings)
    }

    pub(crate) fn cluster_of(
        site: Site,
        nodes: impl IntoIterator<Item = Node>,
        settings: &[&str],
    ) -> Secured<Cluster> {
        let settings = site.corelog_settings(settings);
        Secured { nodes: Cluster::of(nodes, &Vec::from_iter(settings.iter().map(String::as_str))), site }
    }
}

impl<T> Secured<T> {
    pub(crate) fn stranger(&self) -> Client {
        self.site.stranger()
    }

    pub(crate) fn user(&self, name: &str) -> Client {
        self.site.user(name)
    }

    pub(crate) fn admin(&self) -> Client {
        self.site.admin()
    }
}

impl<T> Deref for Secured<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.nodes
    }
}

impl<T> DerefMut for Secured<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.nodes
    }
}
