//! How closely one broker holds clients to their byte rates, by the simulated clock.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};

use super::admin::topic_name;
use super::cluster::Cluster;
use super::scenario::Scenario;
use super::wire::Connection;
use crate::auth::quota::{Entity, Kind, Name};
use crate::controller::{Command, Layout, NewTopic, QuotaChange};
use crate::env::Clock;
use crate::env::sim::Sim;
use crate::record::testing::batch;
use crate::types::PartitionId;

const TOPIC: &str = "metered";
const PARTITIONS: i32 = 6;
const PRODUCER_RATE: f64 = 60_000.0;
const CONSUMER_RATE: f64 = 30_000.0;
const SPAN: Duration = Duration::from_secs(20);
const VALUE_BYTES: usize = 4000;

/// A client with one connection to a partition's leader.
struct Client<'a> {
    sim: &'a Sim,
    connection: Connection,
    index: i32,
    /// Whether it pauses as `throttle_time_ms` says. The broker must hold the others back itself.
    is_polite: bool,
}

impl Client<'_> {
    async fn pause(&self, throttle_time_ms: i32) {
        if self.is_polite {
            self.sim.sleep(Duration::from_millis(throttle_time_ms as u64)).await;
        }
    }

    /// Keeps three requests in flight, and gives the bytes that were acknowledged.
    async fn produce(&mut self, until: Duration) -> usize {
        let records = batch(&[(self.sim.wall_ms(), &[7; VALUE_BYTES])], None).freeze();
        let data = PartitionProduceData::default().with_index(self.index).with_records(Some(records.clone()));
        let topic = TopicProduceData::default().with_name(topic_name(TOPIC)).with_partition_data(vec![data]);
        let request =
            ProduceRequest::default().with_acks(-1).with_timeout_ms(1000).with_topic_data(vec![topic]);
        let (mut in_flight, mut bytes) = (0, 0);
        loop {
            while in_flight < 3 && self.sim.now() < until {
                self.connection.send(&request, 9).await.expect("the broker takes a request");
                in_flight += 1;
            }
            if in_flight == 0 {
                return bytes;
            }
            let reply = self.connection.receive::<ProduceRequest>(9).await.expect("the broker answers");
            assert_eq!(reply.responses[0].partition_responses[0].error_code, 0);
            in_flight -= 1;
            bytes += if self.sim.now() < until { records.len() } else { 0 };
            self.pause(reply.throttle_time_ms).await;
        }
    }

    /// Reads the first batch again and again.
    async fn consume(&mut self, until: Duration) -> usize {
        let partition = FetchPartition::default().with_partition(self.index).with_partition_max_bytes(1);
        let topic = FetchTopic::default().with_topic(topic_name(TOPIC)).with_partitions(vec![partition]);
        let (request, mut bytes) = (FetchRequest::default().with_topics(vec![topic]), 0);
        loop {
            let reply = self.connection.call(&request, 12).await.expect("the broker answers");
            if self.sim.now() >= until {
                return bytes;
            }
            bytes += reply.responses[0].partitions[0].records.as_ref().map_or(0, |records| records.len());
            self.pause(reply.throttle_time_ms).await;
        }
    }
}

/// What the producers and the consumers reach, as shares of their quotas.
async fn shares(cluster: &Cluster, shards: u16, is_polite: bool) -> [f64; 2] {
    let (sim, quorum) = (&cluster.sim, &cluster.quorum);
    quorum.changed.wait_until(|| quorum.image().is_live(cluster.nodes[0].id)).await;
    let layout = Layout::Counts { partitions: PARTITIONS, replication_factor: 1 };
    let topics = vec![NewTopic { name: TOPIC.into(), layout, settings: Vec::new() }];
    let created = cluster.decide(Command::CreateTopics { topics, validate_only: false }).into_topics(1);
    let topic = created[0].as_ref().unwrap().id;
    let changes = vec![QuotaChange {
        entity: Entity { user: Name::Default, client_id: Name::Absent },
        rates: vec![(Kind::ProducedBytes, Some(PRODUCER_RATE)), (Kind::FetchedBytes, Some(CONSUMER_RATE))],
    }];
    cluster.decide(Command::AlterQuotas { changes, validate_only: false });
    sim.sleep(Duration::from_secs(1)).await;

    let mut clients = Vec::new();
    for index in 0..PARTITIONS {
        let connection = Connection::to_leader(cluster, PartitionId { topic, index }, &mut -1).await;
        clients.push(Client { sim, connection: connection.expect("the broker is up"), index, is_polite });
    }
    let leaders = BTreeSet::from_iter(clients.iter().map(|client| client.connection.address()));
    assert_eq!(leaders.len(), usize::from(shards));

    let share = |bytes: Vec<usize>, rate| bytes.iter().sum::<usize>() as f64 / SPAN.as_secs_f64() / rate;
    let until = sim.now() + SPAN;
    let produced = join_all(clients.iter_mut().map(|client| client.produce(until))).await;
    let until = sim.now() + SPAN;
    let consumed = join_all(clients.iter_mut().map(|client| client.consume(until))).await;
    [share(produced, PRODUCER_RATE), share(consumed, CONSUMER_RATE)]
}

#[test]
fn byte_rates_hold_within_15_percent_on_one_shard_and_on_several() {
    for (seed, (shards, is_polite)) in (0..).zip([(1, true), (1, false), (3, true), (3, false)]) {
        let sim = Sim::new(seed);
        let mut scenario = Scenario::draw(&sim);
        (scenario.brokers, scenario.mishap_one_in) = (1, 0);
        let cluster = Cluster::new(&sim, scenario);
        cluster.start_quorum();
        cluster.nodes[0].shards.set(shards);
        cluster.launch(&cluster.nodes[0]);
        let shares = sim.run(shares(&cluster, shards, is_polite)).unwrap();
        let case = format!("{shards} shard(s), clients that pause: {is_polite}: {shares:.3?}");
        println!("{case}");
        assert!(shares.iter().all(|share| (0.85..=1.15).contains(share)), "{case}");
        cluster.nodes[0].kill();
        cluster.quorum.sim.kill();
        sim.kill();
    }
}
