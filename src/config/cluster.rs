//! A node's place in its cluster: its roles, where the controllers are, and the timeouts between nodes.

use std::fmt;
use std::time::Duration;

use super::given::{Given, Remarks};
use super::kind::items;
use super::listeners::{Listeners, host_and_port};
use super::{ConfigError, ListenerConfig, interval, quoted};
use crate::secure::Protocol;
use crate::types::{BrokerId, WireNodeId};

/// Five, and room to replace two of them before the old ones are removed.
pub(crate) const MAX_VOTERS: usize = 7;
const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers";

/// An IPv6 host has no brackets.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, borsh::BorshSerialize, borsh::BorshDeserialize,
)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self { host, port } => write!(f, "{host}:{port}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Voter {
    /// None for a bootstrap server, which tells its id when it is asked.
    pub(crate) id: Option<BrokerId>,
    pub(crate) address: Address,
}

#[derive(Clone, Debug)]
pub(crate) struct ClusterConfig {
    pub(crate) is_broker: bool,
    pub(crate) is_controller: bool,
    /// The controllers that form a new cluster, and through which an existing one is found. Empty if this
    /// node is the only one.
    pub(crate) voters: Vec<Voter>,
    /// None on a node that is only a broker, and on one that no other can join.
    pub(crate) controller_listener: Option<ListenerConfig>,
    pub(crate) election_timeout: Duration,
    pub(crate) session_timeout: Duration,
    pub(crate) heartbeat_interval: Duration,
    pub(crate) replica_lag_max: Duration,
    /// Empty on a node that is only a controller.
    pub(crate) inter_broker_listener: String,
    /// How often leadership returns to the preferred replicas, if it does.
    pub(crate) rebalance_interval: Option<Duration>,
}

/// Whether the node is a broker, and whether it is a controller.
pub(super) fn roles(given: &Given) -> (bool, bool) {
    match given.text("process.roles") {
        // How a ZooKeeper-era file says it.
        "" => (true, true),
        roles => (roles.contains("broker"), roles.contains("controller")),
    }
}

impl ClusterConfig {
    pub(super) fn read(
        given: &Given,
        listeners: &Listeners,
        remarks: &mut Remarks,
    ) -> Result<Self, ConfigError> {
        let (is_broker, is_controller) = roles(given);
        let rebalance_seconds = given.parsed("leader.imbalance.check.interval.seconds");
        let mut config = Self {
            is_broker,
            is_controller,
            voters: voters(given, remarks)?,
            controller_listener: listeners.controller.clone(),
            election_timeout: interval(given, "controller.quorum.election.timeout.ms"),
            session_timeout: interval(given, "broker.session.timeout.ms"),
            heartbeat_interval: interval(given, "broker.heartbeat.interval.ms"),
            replica_lag_max: interval(given, "replica.lag.time.max.ms"),
            inter_broker_listener: inter_broker_listener(given, &listeners.clients)?,
            rebalance_interval: given
                .parsed::<bool>("auto.leader.rebalance.enable")
                .then(|| Duration::from_secs(rebalance_seconds)),
        };
        config.settle_voters(given, remarks)?;
        if config.heartbeat_interval * 2 > config.session_timeout {
            let (heartbeat, session) = ("broker.heartbeat.interval.ms", "broker.session.timeout.ms");
            let problem = format!("{session} must be at least twice {heartbeat}");
            return Err(given.clash(heartbeat, session, problem));
        }
        if config.is_alone() {
            warn_of_one_broker(given, remarks);
        }
        Ok(config)
    }

    /// Whether no other node can be in this one's cluster.
    pub(crate) fn is_alone(&self) -> bool {
        self.is_controller && self.controller_listener.is_none()
    }

    /// Whether the settings name a node that this one has to reach.
    pub(crate) fn names_others(&self) -> bool {
        !self.is_controller || self.voters.len() > 1
    }

    /// Checks the voters against the roles, and finds this node among them.
    fn settle_voters(&mut self, given: &Given, remarks: &mut Remarks) -> Result<(), ConfigError> {
        let node_id = BrokerId(given.parsed("node.id"));
        let own = self.voters.iter().find(|voter| voter.id == Some(node_id));
        let has_ids = self.voters.iter().any(|voter| voter.id.is_some());
        let setting = if has_ids { VOTERS } else { BOOTSTRAP };
        if !self.is_controller {
            if self.voters.is_empty() {
                let problem = format!("a broker needs its controllers: set {VOTERS} or {BOOTSTRAP}");
                return Err(given.error("process.roles", problem));
            }
            let problem = format!(
                "it names this node, {node_id}, which is only a broker: change node.id, or add controller to \
                 process.roles"
            );
            return own.map_or(Ok(()), |_| Err(given.error(VOTERS, problem)));
        }
        if has_ids && own.is_none() {
            let problem = format!(
                "node {node_id} is a controller, and is not among them: add {node_id}@HOST:PORT, or set \
                 process.roles=broker"
            );
            return Err(given.error(VOTERS, problem));
        }
        let needs_listener = "add a listener for them to listeners, such as CONTROLLER://127.0.0.1:9093";
        match (&mut self.controller_listener, own) {
            (Some(listener), Some(Voter { address, .. })) => {
                (listener.advertised_host, listener.advertised_port) = (address.host.clone(), address.port);
            }
            (Some(_), None) => {}
            (None, _) if !self.is_broker => {
                let problem = format!("brokers must reach this controller: {needs_listener}");
                return Err(given.error("process.roles", problem));
            }
            (None, _) if self.voters.len() > 1 => {
                return Err(
                    given.error(setting, format!("the others must reach this node: {needs_listener}"))
                );
            }
            (None, _) => remarks.without_effect.extend(self.voters.pop().map(|_| setting.to_owned())),
        }
        match self.voters.len() {
            1 if has_ids => self.voters.clear(),
            count @ (2 | 4 | 6) => {
                let problem =
                    format!("{count} voters survive no more failures than {}: use 3 or 5", count - 1);
                remarks.warnings.push(given.error(setting, problem).0);
            }
            _ => {}
        }
        Ok(())
    }
}

fn voters(given: &Given, remarks: &mut Remarks) -> Result<Vec<Voter>, ConfigError> {
    let has_ids = !given.text(VOTERS).is_empty();
    if has_ids && !given.text(BOOTSTRAP).is_empty() {
        remarks.without_effect.insert(BOOTSTRAP.to_owned());
    }
    let (setting, form) =
        if has_ids { (VOTERS, "ID@HOST:PORT with an id from 0 to 9999") } else { (BOOTSTRAP, "HOST:PORT") };
    let parse = |item: &str| {
        let (id, address) = match item.split_once('@') {
            Some((id, address)) if has_ids => (Some(id.parse::<u16>().ok()?.into()), address),
            None if !has_ids => (None, item),
            _ => return None,
        };
        let (host, port) = host_and_port(address).filter(|(host, port)| !host.is_empty() && *port != 0)?;
        let voter = Voter { id: id.map(BrokerId), address: Address { host: host.to_owned(), port } };
        id.is_none_or(|id| id < WireNodeId::SHARD_STEP).then_some(voter)
    };
    let mut voters: Vec<Voter> = Vec::new();
    for item in items(given.text(setting)) {
        let Some(voter) = parse(item) else {
            return Err(given.error(setting, format!("{} is not {form}", quoted(item))));
        };
        if voters.iter().any(|other| (has_ids && other.id == voter.id) || other.address == voter.address) {
            return Err(given.error(setting, format!("{} repeats an id or an address", quoted(item))));
        }
        if voters.len() == MAX_VOTERS {
            return Err(given.error(setting, format!("expected at most {MAX_VOTERS} controllers")));
        }
        voters.push(voter);
    }
    Ok(voters)
}

fn inter_broker_listener(given: &Given, clients: &[ListenerConfig]) -> Result<String, ConfigError> {
    const SETTING: &str = "inter.broker.listener.name";
    const BY_PROTOCOL: &str = "security.inter.broker.protocol";
    let named = |name: &str| clients.iter().find(|listener| listener.name.eq_ignore_ascii_case(name));
    let listener = match (given.text(SETTING), given.text(BY_PROTOCOL)) {
        _ if clients.is_empty() => None,
        ("", "") => named("PLAINTEXT").or(clients.first()),
        (name, "") => {
            Some(named(name).ok_or_else(|| given.error(SETTING, "expected the name of a client listener"))?)
        }
        ("", name) => {
            let problem =
                format!("expected a protocol after which a listener is named: or set {SETTING} instead");
            Some(Protocol::parse(name).and(named(name)).ok_or_else(|| given.error(BY_PROTOCOL, problem))?)
        }
        _ => return Err(given.error(BY_PROTOCOL, format!("{SETTING} is set too: remove one"))),
    };
    Ok(listener.map(|listener| listener.name.clone()).unwrap_or_default())
}

fn warn_of_one_broker(given: &Given, remarks: &mut Remarks) {
    for (name, consequence) in [
        ("policy.min.replication.factor", "no topic can be created"),
        ("default.replication.factor", "creating a topic with the default factor will fail"),
        ("offsets.topic.replication.factor", "the offsets topic is not created and groups wait"),
    ] {
        if given.get(name).is_some_and(|factor| factor != "1") {
            let problem = format!("there is one broker, so {consequence}: set it to 1");
            remarks.warnings.push(given.error(name, problem).0);
        }
    }
}
