//! Several real `corelog serve` processes that form one cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use rustix::process::Signal;

use super::broker::Broker;

/// How to start one process of a cluster.
pub(crate) struct Node {
    id: i32,
    is_broker: bool,
    is_controller: bool,
    settings: Vec<String>,
}

impl Node {
    pub(crate) fn combined(id: i32) -> Node {
        Node { id, is_broker: true, is_controller: true, settings: Vec::new() }
    }

    pub(crate) fn broker(id: i32) -> Node {
        Node { is_controller: false, ..Node::combined(id) }
    }

    pub(crate) fn controller(id: i32) -> Node {
        Node { is_broker: false, ..Node::combined(id) }
    }

    /// Settings for this node alone, which win over the cluster's.
    pub(crate) fn with(mut self, settings: &[&str]) -> Node {
        self.settings.extend(settings.iter().map(|setting| setting.to_string()));
        self
    }
}

/// `cluster[id]` is a node's process. A failing test prints the end of every node's log.
pub(crate) struct Cluster {
    nodes: BTreeMap<i32, Broker>,
    brokers: BTreeSet<i32>,
    paused: BTreeSet<i32>,
    settings: Vec<String>,
}

impl Cluster {
    /// The id of the only voter of `with_controller`.
    pub(crate) const CONTROLLER: i32 = 100;

    /// Nodes 1 to `count`, each a broker and a voter.
    pub(crate) fn start(count: i32, settings: &[&str]) -> Cluster {
        Cluster::of((1..=count).map(Node::combined), settings)
    }

    /// Brokers and a separate controller, so that the quorum outlives any number of them.
    pub(crate) fn with_controller(brokers: &[i32], settings: &[&str]) -> Cluster {
        let brokers = brokers.iter().map(|&id| Node::broker(id));
        Cluster::of(brokers.chain([Node::controller(Cluster::CONTROLLER)]), settings)
    }

    /// Starts the nodes, with every controller among them a voter, and waits until each is ready.
    pub(crate) fn of(nodes: impl IntoIterator<Item = Node>, settings: &[&str]) -> Cluster {
        let nodes = Vec::from_iter(nodes.into_iter().map(|node| (node, Broker::prepare(None))));
        let voters = nodes.iter().filter(|(node, _)| node.is_controller);
        let voters = voters.map(|(node, process)| format!("{}@{}", node.id, process.controller_address()));
        let voters = format!("controller.quorum.voters={}", Vec::from_iter(voters).join(","));
        let mut cluster = Cluster {
            nodes: BTreeMap::new(),
            brokers: BTreeSet::new(),
            paused: BTreeSet::new(),
            settings: [voters]
                .into_iter()
                .chain(settings.iter().map(|setting| setting.to_string()))
                .collect(),
        };
        let ids = Vec::from_iter(nodes.iter().map(|(node, _)| node.id));
        for (node, process) in nodes {
            cluster.insert(node, process);
        }
        cluster.restart_all(&ids);
        cluster
    }

    /// Starts one more node, which is told of the first voters, and waits until it is ready.
    pub(crate) fn add(&mut self, node: Node) {
        let id = node.id;
        self.insert(node, Broker::prepare(None));
        self.restart(id);
    }

    /// A process that is set up for this cluster but neither started nor counted as one of its nodes.
    pub(crate) fn outsider(&self, node: Node) -> Broker {
        let mut process = Broker::prepare(None);
        self.configure(&node, &mut process);
        process
    }

    fn insert(&mut self, node: Node, mut process: Broker) {
        self.configure(&node, &mut process);
        assert!(self.nodes.insert(node.id, process).is_none(), "there is a node {} already", node.id);
        self.brokers.extend(node.is_broker.then_some(node.id));
    }

    fn configure(&self, node: &Node, process: &mut Broker) {
        let named =
            self.settings.iter().find_map(|setting| setting.strip_prefix("inter.broker.listener.name="));
        let listener = named.unwrap_or("PLAINTEXT");
        let broker = node.is_broker.then(|| ("broker", format!("{listener}://{}", process.address())));
        let controller = node
            .is_controller
            .then(|| ("controller", format!("CONTROLLER://{}", process.controller_address())));
        let (roles, listeners): (Vec<_>, Vec<_>) = broker.into_iter().chain(controller).unzip();
        process.set(&[
            &format!("node.id={}", node.id),
            &format!("process.roles={}", roles.join(",")),
            &format!("listeners={}", listeners.join(",")),
        ]);
        process.set(&Vec::from_iter(self.settings.iter().chain(&node.settings).map(String::as_str)));
    }

    /// `kill -9`, also of a paused node.
    pub(crate) fn kill(&mut self, id: i32) {
        self.paused.remove(&id);
        self[id].kill();
    }

    /// SIGTERM, which must end the node with status 0.
    pub(crate) fn stop(&mut self, id: i32) {
        self[id].stop();
    }

    /// SIGSTOP: the node keeps its connections and answers nothing.
    pub(crate) fn pause(&mut self, id: i32) {
        self[id].pause();
        self.paused.insert(id);
    }

    pub(crate) fn resume(&mut self, id: i32) {
        self[id].signal(Signal::CONT);
        self.paused.remove(&id);
    }

    /// Starts a node after `kill` or `stop`, and waits until it is ready, which takes a quorum.
    pub(crate) fn restart(&mut self, id: i32) {
        self.restart_all(&[id]);
    }

    /// Starts all before it waits for any, since they may need each other for a quorum.
    pub(crate) fn restart_all(&mut self, ids: &[i32]) {
        ids.iter().for_each(|&id| self[id].spawn(&[]));
        ids.iter().for_each(|&id| self[id].wait_until_ready());
    }

    /// Deletes all that an ended node has stored.
    pub(crate) fn wipe(&mut self, id: i32) {
        assert!(!self[id].has_process(), "node {id} is still running");
        std::fs::remove_dir_all(self[id].data_dir()).unwrap();
    }

    /// The brokers that run and are not paused.
    pub(crate) fn awake(&self) -> Vec<i32> {
        self.brokers.difference(&self.paused).copied().filter(|&id| self[id].has_process()).collect()
    }

    /// One of the brokers that are awake.
    pub(crate) fn address(&self) -> String {
        self[*self.awake().first().expect("a broker that is awake")].address()
    }

    /// For `bootstrap.servers`: all the brokers that are awake.
    pub(crate) fn bootstrap(&self) -> String {
        Vec::from_iter(self.awake().into_iter().map(|id| self[id].address())).join(",")
    }
}

impl Index<i32> for Cluster {
    type Output = Broker;

    fn index(&self, id: i32) -> &Broker {
        self.nodes.get(&id).unwrap_or_else(|| panic!("there is no node {id}"))
    }
}

impl IndexMut<i32> for Cluster {
    fn index_mut(&mut self, id: i32) -> &mut Broker {
        self.nodes.get_mut(&id).unwrap_or_else(|| panic!("there is no node {id}"))
    }
}
