//! How each listener is secured, and how this node identifies itself on those that nodes use.

use super::given::{Given, Remarks};
use super::kind::items;
use super::listeners::protocol;
use super::scope::{Scope, Scopes};
use super::{ClusterConfig, ConfigError, ListenerConfig};
use crate::auth::mapping::MappingRules;
use crate::auth::sasl::SaslSettings;
use crate::secure::{ClientAuth, Mechanism, Protocol, SaslLogin, TlsSettings, jaas};

const WITH_PASSWORD: [Mechanism; 3] = [Mechanism::Plain, Mechanism::ScramSha256, Mechanism::ScramSha512];
const JAAS: &str = "sasl.jaas.config";
const MAPPING: &str = "ssl.principal.mapping.rules";

#[derive(Clone, Debug, Default)]
pub(crate) struct ListenerSecurity {
    pub(crate) name: String,
    pub(crate) protocol: Protocol,
    /// Not so for the controller listener of a node that is only a broker.
    pub(crate) is_bound: bool,
    /// Whether other nodes can join this one, and use this listener.
    pub(crate) is_between_nodes: bool,
    /// Whether the settings name other nodes, so that this one has to be able to dial.
    pub(crate) is_dialled: bool,
    pub(crate) tls: Option<TlsSettings>,
    pub(crate) mapping: MappingRules,
    /// The server's side.
    pub(crate) sasl: Option<SaslSettings>,
    /// With SASL, the node's own login or why it has none.
    pub(crate) login: Option<Result<SaslLogin, String>>,
    pub(crate) max_connections: Option<usize>,
}

impl ListenerSecurity {
    pub(crate) fn client_auth(&self) -> ClientAuth {
        self.tls.as_ref().map_or(ClientAuth::None, |tls| tls.client_auth)
    }

    /// Whether a client can be anyone but ANONYMOUS.
    pub(crate) fn asks_who(&self) -> bool {
        self.protocol.has_sasl() || self.client_auth() != ClientAuth::None
    }
}

/// The name of the listener that this node binds or dials for the quorum. Empty if there is none.
pub(super) fn controller_listener(given: &Given, cluster: &ClusterConfig) -> String {
    match &cluster.controller_listener {
        Some(listener) => listener.name.clone(),
        None if cluster.is_controller => String::new(),
        None => {
            items(given.text("controller.listener.names")).next().unwrap_or_default().to_ascii_uppercase()
        }
    }
}

pub(super) fn read(
    given: &Given,
    clients: &[ListenerConfig],
    cluster: &ClusterConfig,
    remarks: &mut Remarks,
) -> Result<Vec<ListenerSecurity>, ConfigError> {
    let scopes = Scopes::new(given);
    let has_others = cluster.names_others();
    let mut all = Vec::new();
    for ListenerConfig { name, .. } in clients {
        let is_inter_broker = *name == cluster.inter_broker_listener;
        let role = ListenerSecurity {
            name: name.clone(),
            protocol: protocol(given, name, None)?,
            is_bound: true,
            is_between_nodes: is_inter_broker && !cluster.is_alone(),
            is_dialled: is_inter_broker && has_others,
            max_connections: scopes.of(name).own("max.connections").and_then(|count| count.parse().ok()),
            ..ListenerSecurity::default()
        };
        all.push(secure(role, &scopes, is_inter_broker.then_some("sasl.mechanism.inter.broker.protocol"))?);
    }
    let name = controller_listener(given, cluster);
    if !name.is_empty() {
        let role = ListenerSecurity {
            protocol: protocol(given, &name, Some(Protocol::Plaintext))?,
            name,
            is_bound: cluster.is_controller,
            is_between_nodes: true,
            is_dialled: has_others,
            ..ListenerSecurity::default()
        };
        all.push(secure(role, &scopes, Some("sasl.mechanism.controller.protocol"))?);
    }
    scopes.report_unused(remarks);
    Ok(all)
}

/// `mechanism_key` is there for a listener that nodes use.
fn secure(
    role: ListenerSecurity,
    scopes: &Scopes,
    mechanism_key: Option<&str>,
) -> Result<ListenerSecurity, ConfigError> {
    let (name, protocol) = (role.name.clone(), role.protocol);
    let (scope, mut listener) = (scopes.of(&name), role);
    if protocol.has_tls() {
        let get = |key: &str| match key {
            "ssl.client.auth" if protocol.has_sasl() => scope.own(key),
            _ => scope.get(key),
        };
        let tls = TlsSettings::read(&get).map_err(|cause| scope.error(cause))?;
        if listener.is_bound && !tls.has_identity() {
            return Err(scope.error(format!(
                "{protocol} needs a key and its certificate: set ssl.keystore.location to a PEM or PKCS#12 file"
            )));
        }
        listener.tls = Some(tls);
    }
    if protocol == Protocol::Ssl
        && let Some(rules) = scope.get(MAPPING).filter(|rules| !rules.is_empty())
    {
        listener.mapping =
            MappingRules::parse(&rules).map_err(|cause| scope.error(format!("{MAPPING}: {cause}")))?;
    }
    if !protocol.has_sasl() {
        return Ok(listener);
    }
    if listener.is_bound {
        let sasl = SaslSettings::read(&|mechanism, key| scope.get_for(mechanism, key));
        listener.sasl = Some(sasl.map_err(|cause| scope.error(cause))?);
    }
    let login = match mechanism_key {
        Some(key) => own_login(&listener, scope, scopes.given, key)?,
        None => Err("it is not for traffic between nodes".to_owned()),
    };
    match login.map_err(|cause| scope.error(cause)) {
        Err(error) if listener.is_dialled => Err(error),
        login => Ok(ListenerSecurity { login: Some(login.map_err(|error| error.0)), ..listener }),
    }
}

/// The inner error is a missing login, which a node without others can do without.
fn own_login(
    listener: &ListenerSecurity,
    scope: Scope,
    given: &Given,
    mechanism_key: &str,
) -> Result<Result<SaslLogin, String>, ConfigError> {
    let enabled = listener.sasl.as_ref().map_or(&WITH_PASSWORD[..], SaslSettings::mechanisms);
    let candidates = match given.text(mechanism_key) {
        "" => enabled.iter().copied().filter(|mechanism| WITH_PASSWORD.contains(mechanism)).collect(),
        name => match Mechanism::parse(name).filter(|mechanism| WITH_PASSWORD.contains(mechanism)) {
            Some(mechanism) if enabled.contains(&mechanism) => vec![mechanism],
            Some(_) => {
                let problem =
                    format!("listener {} lacks it: add it to sasl.enabled.mechanisms", listener.name);
                return Err(given.error(mechanism_key, problem));
            }
            None => {
                let problem = "nodes log in to each other by PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512";
                return Err(given.error(mechanism_key, problem));
            }
        },
    };
    for &mechanism in &candidates {
        let get = |key: &str| scope.get_for(Some(mechanism), key);
        let Some(line) = get(JAAS).filter(|line| !line.is_empty()) else { continue };
        // A line that cannot be parsed gets its error from `read`.
        if jaas::parse(&line).map_or(true, |line| line.get("username").is_some()) {
            return SaslLogin::read(mechanism, &get).map(Ok).map_err(|cause| scope.error(cause));
        }
    }
    let remedy = match candidates.first() {
        Some(mechanism) => {
            let key = format!("listener.name.{}.{mechanism}.{JAAS}", listener.name).to_ascii_lowercase();
            format!("give {} a username and a password", key.escape_debug())
        }
        None => "add PLAIN or a SCRAM mechanism to sasl.enabled.mechanisms".to_owned(),
    };
    Ok(Err(format!("this node has no login for the other nodes: {remedy}")))
}
