//! The handlers on a cluster whose other brokers exist only in the metadata. The test runs the controller.

use std::cell::RefCell;
use std::pin::pin;

use futures_util::FutureExt;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;

use super::*;
use crate::controller::{self, Command, Peer, QuorumStatus, Refusal, Reply};
use crate::mailbox::{self, ControlEnd, Mailbox};
use crate::metadata::{BrokerState, Registration};
use crate::types;

struct Cluster {
    config: BrokerConfig,
    mailbox: Mailbox,
    control: RefCell<ControlEnd>,
    producer_ids: ProducerIds,
    audit: Audit,
    link: Rc<Link>,
    /// The reply to every command, in place of the controller's.
    canned: Option<Reply>,
}

impl Cluster {
    /// Brokers 1 to 3, as broker 1 sees them. Topic "t" has a partition on each list of brokers.
    fn new(partitions: &[&[i32]]) -> Self {
        let (config, _) = BrokerConfig::load(None, &["node.id=1".to_owned()]).unwrap();
        let (control, mut mailboxes) = mailbox::with_bells(vec![Box::new(|| ())]);
        let (mailbox, producer_ids) = (mailboxes.remove(0), ProducerIds::default());
        let (audit, link) = (Audit::default(), Rc::new(Links::unlimited()).add_shard(Duration::ZERO));
        let control = control.into();
        let cluster = Self { config, mailbox, control, producer_ids, audit, link, canned: None };
        for id in 1..=3 {
            let registration = Registration { id: types::BrokerId(id), ..registration(2) };
            cluster.run(cluster.mailbox.call(Command::Register { registration, clean_stop: None }));
            cluster.set_state(id, BrokerState::Live);
        }
        let assignments = (0..).zip(partitions).map(|(index, brokers)| {
            CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(wire(brokers))
        });
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic("t", -1).with_assignments(assignments.collect())]);
        assert_eq!(cluster.create_topics(request, 7).topics[0].error_code, 0);
        cluster
    }

    fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, mut control) = (pin!(future), self.control.borrow_mut());
        loop {
            if let Some(value) = future.as_mut().now_or_never() {
                return value;
            }
            let (command, caller) = control.receive(1).now_or_never().unwrap().remove(0);
            let reply = self.canned.clone().unwrap_or_else(|| {
                let decision = controller::decide(&self.mailbox.image(), &self.config, command, &mut || {
                    Uuid::new_v4().into()
                });
                control.publish(decision.image);
                decision.reply
            });
            control.reply(caller, reply);
            self.mailbox.deliver();
        }
    }

    fn admin(&self) -> Admin<'_> {
        let Self { config, mailbox, producer_ids, audit, link, .. } = self;
        let rights = Rights { config: &config.security, mailbox, audit, link };
        let (cluster_id, listener, mutations) = ("cluster", "PLAINTEXT", Default::default());
        Admin { config, cluster_id, listener, mailbox, producer_ids, rights, mutations }
    }

    handlers! {
        metadata(MetadataRequest).await -> MetadataResponse;
        create_topics(CreateTopicsRequest).await -> CreateTopicsResponse;
        init_producer_id(InitProducerIdRequest).await -> InitProducerIdResponse;
        describe_cluster(DescribeClusterRequest) -> DescribeClusterResponse;
        describe_topic_partitions(DescribeTopicPartitionsRequest) -> DescribeTopicPartitionsResponse;
        elect_leaders(ElectLeadersRequest).await -> ElectLeadersResponse;
        alter_partition_reassignments(AlterPartitionReassignmentsRequest).await -> AlterPartitionReassignmentsResponse;
        list_partition_reassignments(ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse;
        describe_quorum(DescribeQuorumRequest).await -> DescribeQuorumResponse;
        unregister_broker(UnregisterBrokerRequest).await -> UnregisterBrokerResponse;
    }

    fn set_state(&self, id: i32, state: BrokerState) {
        let broker = types::BrokerId(id);
        let (epoch, _) = self.mailbox.image().standing(broker).unwrap();
        assert_eq!(
            self.run(self.mailbox.call(Command::SetBrokerState { broker, epoch, state })),
            Reply::Done
        );
    }

    /// The error code for each partition. No brokers cancel its move.
    fn reassign(&self, targets: &[(i32, &[i32])], may_resize: bool) -> Vec<i16> {
        let partitions = targets.iter().map(|&(index, brokers)| {
            let replicas = (!brokers.is_empty()).then(|| wire(brokers));
            ReassignablePartition::default().with_partition_index(index).with_replicas(replicas)
        });
        let topic =
            ReassignableTopic::default().with_name(topic_name("t")).with_partitions(partitions.collect());
        let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
        let response =
            self.alter_partition_reassignments(request.with_allow_replication_factor_change(may_resize), 1);
        response.responses[0].partitions.iter().map(|partition| partition.error_code).collect()
    }
}

fn wire(brokers: &[i32]) -> Vec<BrokerId> {
    brokers.iter().map(|&id| BrokerId(id)).collect()
}

#[test]
fn brokers_that_are_not_live_are_unlisted_and_their_replicas_offline() {
    let cluster = Cluster::new(&[&[1, 3], &[1, 2]]);
    assert_eq!(cluster.reassign(&[(0, &[1])], true), [0]);
    cluster.set_state(1, BrokerState::Stopping);
    cluster.set_state(3, BrokerState::Fenced);
    let metadata = cluster.metadata(MetadataRequest::default().with_topics(None), 12);
    assert_eq!(metadata.brokers.iter().map(|node| node.node_id.0).collect::<Vec<_>>(), [2, 10_002]);
    assert_eq!(metadata.controller_id.0, 2);
    let partitions = metadata.topics[0].partitions.iter();
    let summary =
        partitions.map(|p| (p.error_code, p.leader_id.0, p.isr_nodes.clone(), p.offline_replicas.clone()));
    assert_eq!(
        summary.collect::<Vec<_>>(),
        [(5, -1, vec![], wire(&[1])), (0, 10_002, wire(&[2]), wire(&[1]))]
    );

    let mut page = cluster.describe_topic_partitions(DescribeTopicPartitionsRequest::default(), 0);
    let partition = page.topics[0].partitions.remove(0);
    assert_eq!((partition.leader_id.0, partition.offline_replicas), (-1, wire(&[1])));
    assert_eq!(
        (partition.eligible_leader_replicas, partition.last_known_elr),
        (Some(wire(&[1])), Some(wire(&[1])))
    );

    for (all, expected) in [(false, vec![(2, false)]), (true, vec![(1, true), (2, false), (3, true)])] {
        let response =
            cluster.describe_cluster(DescribeClusterRequest::default().with_include_fenced_brokers(all), 2);
        assert_eq!(
            response.brokers.iter().map(|b| (b.broker_id.0, b.is_fenced)).collect::<Vec<_>>(),
            expected
        );
    }
    let unregister =
        |id| cluster.unregister_broker(UnregisterBrokerRequest::default().with_broker_id(BrokerId(id)), 0);
    assert_eq!([1, 2, 3, 3].map(|id| unregister(id).error_code), [42, 42, 0, 102]);
}

#[test]
fn the_transactions_topic_is_compacted_and_never_elects_uncleanly() {
    let cluster = Cluster::new(&[&[1]]);
    let request = FindCoordinatorRequest::default().with_key(text("tx")).with_key_type(1);
    let found = cluster.run(api::groups::find_coordinator::handle(&cluster.admin(), request, 3));
    let image = cluster.mailbox.image();
    let topic = image.topic_by_name("__transaction_state").unwrap();
    assert_eq!((found.error_code, topic.partitions.len(), topic.replication_factor()), (0, 50, 3));
    // "tx".hashCode() is 3716.
    assert_eq!(found.node_id.0 % 10_000, topic.partitions[16].leader().unwrap().0.0);
    let settings = ["cleanup.policy", "min.insync.replicas", "unclean.leader.election.enable"];
    assert_eq!(settings.map(|name| topic.overrides[name].as_str()), ["compact", "2", "false"]);
}

#[test]
fn the_offsets_topic_counts_brokers_that_are_down_and_a_group_waits_for_its_leader() {
    let cluster = Cluster::new(&[&[1]]);
    let find = || {
        let request = FindCoordinatorRequest::default().with_key(text("g"));
        let found = cluster.run(api::groups::find_coordinator::handle(&cluster.admin(), request, 3));
        (found.error_code, found.node_id.0 % 10_000)
    };
    [1, 3].into_iter().for_each(|id| cluster.set_state(id, BrokerState::Fenced));
    assert_eq!(find(), (0, 2));
    assert_eq!(cluster.mailbox.image().topic_by_name("__consumer_offsets").unwrap().replication_factor(), 3);
    cluster.set_state(2, BrokerState::Fenced);
    cluster.set_state(1, BrokerState::Live);
    assert_eq!(find(), (15, -1));
}

#[test]
fn with_no_live_broker_metadata_still_names_some_to_ask() {
    let cluster = Cluster::new(&[&[1]]);
    (1..=3).for_each(|id| cluster.set_state(id, BrokerState::Fenced));
    let metadata = cluster.metadata(MetadataRequest::default().with_topics(None), 12);
    assert_eq!((metadata.brokers.len(), metadata.topics[0].partitions[0].leader_id.0), (6, -1));
}

#[test]
fn moves_are_started_listed_and_cancelled() {
    let cluster = Cluster::new(&[&[1, 2], &[1, 2], &[1, 2]]);
    let list = |indexes: Option<Vec<i32>>| {
        let topic = ListPartitionReassignmentsTopics::default().with_name(topic_name("t"));
        let topics = indexes.map(|indexes| vec![topic.with_partition_indexes(indexes); 2]);
        let response = cluster.list_partition_reassignments(
            ListPartitionReassignmentsRequest::default().with_topics(topics),
            0,
        );
        let moves = response.topics.into_iter().flat_map(|topic| topic.partitions);
        moves
            .map(|m| (m.partition_index, m.replicas, m.adding_replicas, m.removing_replicas))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        cluster.reassign(&[(0, &[3, 2]), (1, &[1, 2, 3]), (2, &[]), (3, &[1])], false),
        [0, 38, 85, 3]
    );
    assert_eq!(cluster.reassign(&[(1, &[1, 2, 3]), (2, &[10_003])], true), [0, 39]);
    let moves = [(0, wire(&[3, 2, 1]), wire(&[3]), wire(&[1])), (1, wire(&[1, 2, 3]), wire(&[3]), vec![])];
    assert_eq!(list(None), moves);
    assert_eq!(list(Some(vec![1, 2, 9])), moves[1..]);
    assert_eq!(cluster.reassign(&[(0, &[]), (1, &[])], false), [0, 0]);
    assert_eq!(list(None), []);
}

#[test]
fn an_election_for_all_reports_only_the_partitions_that_need_one_however_many() {
    const MANY: i32 = 10_001;
    let cluster = Cluster::new(&vec![&[1, 2][..]; MANY as usize + 1]);
    let targets: Vec<(i32, &[i32])> = (0..MANY).map(|index| (index, &[2, 1][..])).collect();
    assert_eq!(cluster.reassign(&targets, true), [0; MANY as usize]);
    let elect = |kind| {
        let request = ElectLeadersRequest::default().with_topic_partitions(None).with_election_type(kind);
        let response = cluster.elect_leaders(request, 2);
        let results = response.replica_election_results.into_iter().flat_map(|topic| topic.partition_result);
        (response.error_code, results.map(|result| result.error_code).collect::<Vec<_>>())
    };
    assert_eq!(elect(0), (0, vec![0; MANY as usize]));
    assert_eq!([0, 1, 2].map(elect), [(0, vec![]), (0, vec![]), (42, vec![])]);
}

#[test]
fn settings_of_any_registered_broker_are_altered() {
    let cluster = Cluster::new(&[&[1]]);
    cluster.set_state(3, BrokerState::Fenced);
    let rate = AlterableConfig::default()
        .with_name(text("leader.replication.throttled.rate"))
        .with_value(Some(text("9")));
    let resource = AlterConfigsResource::default().with_resource_type(4).with_configs(vec![rate]);
    let resources = ["2", "3", "4", "10002"].map(|name| resource.clone().with_resource_name(text(name)));
    let request = IncrementalAlterConfigsRequest::default().with_resources(resources.into());
    let response = cluster.run(api::alter_configs::handle_incremental(&cluster.admin(), request));
    assert_eq!(response.responses.iter().map(|result| result.error_code).collect::<Vec<_>>(), [0, 0, 42, 42]);
    let altered =
        [1, 2, 3].map(|id| cluster.mailbox.image().broker_settings(Some(types::BrokerId(id))).len());
    assert_eq!(altered, [0, 1, 1]);
}

#[test]
fn without_a_quorum_clients_get_errors_that_they_retry() {
    let refusal = Refusal::new(kafka_protocol::ResponseError::RequestTimedOut, "No quorum.");
    let cluster = Cluster { canned: Some(Reply::Refused(refusal)), ..Cluster::new(&[&[1]]) };
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    assert_eq!(cluster.init_producer_id(request, 4).error_code, 14);
    assert_eq!(cluster.reassign(&vec![(0, &[2][..]); 10_001], true), [7; 10_001]);
}

#[test]
fn the_quorum_is_described_at_every_version() {
    let peer = |id, log_end| Peer {
        id: types::BrokerId(id),
        directory: [7; 16],
        host: "controller".to_owned(),
        port: 9093,
        log_end,
        last_heard_ms: log_end.map(|_| 1000),
    };
    let (voters, observers) = (vec![peer(1, Some(20)), peer(2, Some(19))], vec![peer(3, None)]);
    let status = QuorumStatus { leader: types::BrokerId(1), term: 4, committed: 20, voters, observers };
    let cluster = Cluster { canned: Some(Reply::Quorum(status)), ..Cluster::new(&[&[1]]) };
    for version in 0..=2 {
        let topic =
            describe_quorum_request::TopicData::default().with_topic_name(topic_name("__cluster_metadata"));
        let request = DescribeQuorumRequest::default()
            .with_topics(vec![topic.with_partitions(vec![Default::default()])]);
        let response = cluster.describe_quorum(request, version);
        let quorum = &response.topics[0].partitions[0];
        assert_eq!((quorum.leader_id.0, quorum.leader_epoch, quorum.high_watermark), (1, 4, 20));
        let peers = quorum.current_voters.iter().chain(&quorum.observers);
        let peers: Vec<_> = peers.map(|peer| (peer.log_end_offset, peer.last_caught_up_timestamp)).collect();
        assert_eq!(peers, [(20, if version == 0 { -1 } else { 1000 }), (19, -1), (-1, -1)]);
        assert_eq!(response.nodes.len(), if version == 2 { 2 } else { 0 });
    }
}
