//! What one request of the matrix is about. A super user sets it up.

use kafka_protocol::messages::TopicName;
use uuid::Uuid;

use crate::security::rig::{On, any_acl};
use crate::wire::batch::Batch;
use crate::wire::{Connection, Group, Producer, Topic, Versions, name, unique};

/// The rights are for these prefixes, so that a check of the wrong name or type fails.
pub(super) const TOPIC: On = On::Topic("topic-");
pub(super) const GROUP: On = On::Group("group-");
pub(super) const TXN: On = On::TransactionalId("txn-");
pub(super) const CLUSTER: On = On::Cluster;

pub(super) struct Scene {
    pub(super) server: String,
    /// Where the request goes: the topic's leader, or the coordinator of the last group or producer made.
    pub(super) address: String,
    /// It has one partition with records, and other scenes share it.
    pub(super) topic: Topic,
    /// The topic for the request to name, which is `topic` or does not exist.
    pub(super) asked: Topic,
    names: Vec<(&'static str, String)>,
    pub(super) has_changed: Option<Box<dyn Fn() -> bool>>,
}

impl Scene {
    pub(super) fn new(server: &str, topic: &Topic, is_missing: bool) -> Scene {
        let mut asked = topic.clone();
        if is_missing {
            (asked.name, asked.id) = (unique("topic"), Uuid::new_v4());
        }
        let address = topic.leaders[0].address.clone();
        Scene {
            server: server.into(),
            address,
            topic: topic.clone(),
            asked,
            names: Vec::new(),
            has_changed: None,
        }
    }

    pub(super) fn new_topic(server: &str) -> Topic {
        let topic = Topic::create(server, &unique("topic"), 1, &[]);
        let mut partition = topic.partition(0);
        partition.append(&Batch::of("x").by(fastrand::i64(1 << 40..1 << 41), 0, 0));
        topic
    }

    /// Changes to a topic that no other scene uses.
    pub(super) fn own_topic(&mut self) {
        *self = Scene::new(&self.server, &Scene::new_topic(&self.server), self.asked.id != self.topic.id);
    }

    pub(super) fn topic_name(&self) -> TopicName {
        name(&self.asked.name)
    }

    pub(super) fn group(&mut self) -> Group {
        let group = Group::find(&self.server, &unique("group"));
        self.address = group.address.clone();
        self.names.push(("group", group.id.to_string()));
        group
    }

    pub(super) fn producer(&mut self, versions: Versions) -> Producer {
        let producer = Producer::new(&self.server, versions);
        self.address = producer.coordinator().1;
        self.names.push(("transactional-id", producer.transactional_id.to_string()));
        producer
    }

    /// The request is meant to change what `observe` gives.
    pub(super) fn watch<T: PartialEq + 'static>(&mut self, observe: impl Fn() -> T + 'static) {
        let before = observe();
        self.has_changed = Some(Box::new(move || observe() != before));
    }

    /// As `watch`, for what is seen on a connection to `address`.
    pub(super) fn watch_reply<T: PartialEq + 'static>(
        &mut self,
        observe: impl Fn(&mut Connection) -> T + 'static,
    ) {
        let address = self.address.clone();
        self.watch(move || observe(&mut Connection::open(&address)));
    }

    /// The names and the id that a request does not hold, each after what it is.
    pub(super) fn unsaid(&self, request: &[u8]) -> Vec<(&'static str, String)> {
        let lacks = |bytes: &[u8]| !request.windows(bytes.len()).any(|window| window == bytes);
        let names = self.names.iter().cloned().chain([("topic", self.asked.name.clone())]);
        let id = lacks(self.asked.id.as_bytes()).then(|| ("topic-id", self.asked.id.to_string()));
        names.filter(|(_, text)| lacks(text.as_bytes())).chain(id).collect()
    }
}

/// Of one user, or of all.
pub(super) fn count_acls(connection: &mut Connection, user: Option<&str>) -> usize {
    let request = any_acl().with_principal_filter(user.map(|user| format!("User:{user}").into()));
    connection.call(3, &request).resources.iter().map(|resource| resource.acls.len()).sum()
}
