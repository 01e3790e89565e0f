//! An operator who creates topics with their clients, and then changes things at the worst of times.

use std::cell::Cell;
use std::rc::Rc;

use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::{DeleteRecordsRequest, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::cluster::Cluster;
use super::scenario::Losses;
use super::wire::Connection;
use super::{committer, consumer, producer, transactor};
use crate::controller::{
    Alteration, Command, Edit, Election, Layout, NewTopic, Reassignment, Resource, TopicKey,
};
use crate::env::Clock;
use crate::env::wait::race;
use crate::metadata::Topic;
use crate::metadata::name::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, is_internal};
use crate::types::{Offset, PartitionId, ShardIndex, TopicId};

/// It is never deleted.
pub(super) const FIRST_TOPIC: &str = "first";
const TRANSACTIONAL_IDS: [&str; 2] = ["ann", "bob"];

pub(super) fn create_first_topics(cluster: &Rc<Cluster>) {
    let (sim, ids) = (&cluster.sim, &TRANSACTIONAL_IDS[..cluster.scenario.transactors]);
    let partitions = sim.choose(if ids.is_empty() { &[1, 1, 1, 1, 2, 3] } else { &[1, 2, 2, 2, 3, 3] });
    create_topic(cluster, FIRST_TOPIC, partitions);
    let create_internal = |name, partitions| {
        let topic =
            new_topic(cluster, name, partitions, &[("cleanup.policy", "compact"), ("segment.ms", "1500")]);
        cluster.decide(Command::CreateInternalTopic(topic)).into_topics(1).remove(0).unwrap();
    };
    let has_committer = sim.one_in(3);
    if has_committer || !ids.is_empty() {
        create_internal(OFFSETS_TOPIC, 1);
    }
    if has_committer {
        cluster.add_writer(async |cluster| committer::commit_offsets(cluster).await);
    }
    if !ids.is_empty() {
        create_internal(TRANSACTIONS_TOPIC, sim.pick(1..=ids.len()) as i32);
    }
    for &id in ids {
        cluster.add_writer(async move |cluster| transactor::transact(cluster, id).await);
    }
}

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

fn new_topic(cluster: &Cluster, name: &str, partitions: i32, settings: &[(&str, &str)]) -> NewTopic {
    let (sim, scenario) = (&cluster.sim, &cluster.scenario);
    let replicas = sim.choose(&[1, 2, 2, 3, 3, 3, 3, 4]).clamp(scenario.least_replicas(), scenario.brokers);
    let min_isr = sim.choose(&[1, 1, 2, 2, 2, 3]).max(scenario.least_replicas()).to_string();
    let unclean = (scenario.losses == Losses::Reckless && sim.one_in(2)).to_string();
    let common = [("min.insync.replicas", &*min_isr), ("unclean.leader.election.enable", &unclean)];
    let settings =
        settings.iter().chain(&common).map(|&(name, value)| (name.to_owned(), Some(value.to_owned())));
    let layout = Layout::Counts { partitions, replication_factor: replicas as i16 };
    NewTopic { name: name.to_owned(), layout, settings: settings.collect() }
}

fn create_topic(cluster: &Rc<Cluster>, name: &str, partitions: i32) {
    let sim = &cluster.sim;
    let mut settings = vec![("segment.ms", sim.choose(&["300", "2000", "1000000"]))];
    if cluster.scenario.trims {
        settings.extend_from_slice(sim.choose(&[
            &[][..],
            &[("retention.ms", "1000")],
            &[("retention.bytes", "2000")],
            &[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0.1")],
            &[("cleanup.policy", "compact"), ("delete.retention.ms", "300")],
            &[("cleanup.policy", "compact,delete"), ("retention.ms", "3000")],
        ]));
    }
    let topics = vec![new_topic(cluster, name, partitions, &settings)];
    let topic = cluster
        .decide(Command::CreateTopics { topics, validate_only: false })
        .into_topics(1)
        .remove(0)
        .unwrap()
        .id;
    for id in (0..partitions).map(|index| PartitionId { topic, index }) {
        let writers: fn(&Cluster) -> &Cell<usize> = |cluster| &cluster.writers;
        employ(cluster, topic, writers, async move |cluster| {
            producer::produce_idempotently(cluster, id).await
        });
        if sim.one_in(2) {
            employ(cluster, topic, writers, async move |cluster| {
                producer::produce_carelessly(cluster, id).await
            });
        }
        for reads_committed in [false, true].into_iter().filter(|&it| !it || cluster.scenario.transactors > 0)
        {
            let name = topic_name(name);
            employ(
                cluster,
                topic,
                |cluster| &cluster.readers,
                async move |cluster| consumer::consume(cluster, id, name, reads_committed).await,
            );
        }
    }
}

/// Runs a client until it is done or its topic is deleted, and counts it meanwhile.
fn employ(
    cluster: &Rc<Cluster>,
    topic: TopicId,
    counter: fn(&Cluster) -> &Cell<usize>,
    client: impl AsyncFnOnce(&Cluster) + 'static,
) {
    let (sim, cluster) = (cluster.sim.clone(), cluster.clone());
    counter(&cluster).update(|count| count + 1);
    sim.spawn_client(async move {
        let deleted =
            cluster.quorum.topic_deleted.wait_until(|| cluster.quorum.image().topic_by_id(topic).is_none());
        race(Box::pin(client(&cluster)), deleted).await;
        counter(&cluster).update(|count| count - 1);
    });
}

pub(super) async fn meddle(cluster: &Rc<Cluster>) {
    let (sim, scenario) = (&cluster.sim, &cluster.scenario);
    for number in 0..scenario.admin_actions {
        sim.sleep(cluster.pick_ms(0..sim.choose(&[10, 300, 1000]))).await;
        cluster.stir();
        sim.sleep(cluster.pick_ms(0..3)).await;
        let image = cluster.quorum.image();
        let topic = image.topics().nth(sim.pick(..image.topics().len())).expect("picked among them");
        let (name, index) = (topic.name.clone(), sim.pick(..topic.partitions.len()) as i32);
        let command = match sim.pick(..16) {
            0..8 => Command::Reassign(vec![reassignment(cluster, topic, index)]),
            8 => Command::ElectPreferred,
            9 if scenario.losses == Losses::Reckless => {
                Command::ElectLeaders { election: Election::Unclean, partitions: vec![(name, index)] }
            }
            9 | 10 => {
                let min_isr = sim.pick(scenario.least_replicas()..=3);
                set(Resource::Topic(name), &[("min.insync.replicas", &min_isr.to_string())])
            }
            11 => {
                let rates = ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
                cluster.decide(set(Resource::Broker(None), &[(sim.choose(&rates), "20000")]));
                let lists =
                    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];
                set(Resource::Topic(name), &lists.map(|list| (list, "*")))
            }
            12.. if scenario.trims && !is_internal(&name) && !sim.one_in(4) => {
                delete_records(cluster, topic, index).await;
                continue;
            }
            _ if name != FIRST_TOPIC && !is_internal(&name) => {
                cluster.count("deleted topics");
                Command::DeleteTopics(vec![TopicKey::Id(topic.id)])
            }
            _ if image.topics().filter(|topic| topic.name != TRANSACTIONS_TOPIC).count() < 3
                && cluster.nodes.iter().any(|node| image.is_live(node.id)) =>
            {
                create_topic(cluster, &format!("topic{number}"), 1);
                continue;
            }
            _ => Command::ElectPreferred,
        };
        cluster.decide(command);
    }
}

fn set(resource: Resource, settings: &[(&str, &str)]) -> Command {
    let edits =
        settings.iter().map(|&(name, value)| (name.to_owned(), Edit::Set(value.to_owned()))).collect();
    Command::AlterSettings {
        changes: vec![Alteration { resource, replaces_all: false, edits }],
        validate_only: false,
    }
}

/// To other brokers, to other shards, to another order, or back to where a move began.
fn reassignment(cluster: &Cluster, topic: &Topic, index: i32) -> Reassignment {
    let (sim, image, partition) = (&cluster.sim, cluster.quorum.image(), &topic.partitions[index as usize]);
    let stays = sim.one_in(3);
    let mut pool: Vec<_> =
        if stays { partition.brokers().collect() } else { image.brokers().map(|broker| broker.id).collect() };
    let count = if stays {
        pool.len()
    } else {
        sim.choose(&[1, 2, 2, 3, 3]).clamp(cluster.scenario.least_replicas(), pool.len())
    };
    let pick = |_| {
        let broker =
            image.broker(pool.swap_remove(sim.pick(..pool.len()))).expect("no broker is unregistered");
        (
            broker.id.0,
            (stays || sim.one_in(3)).then(|| ShardIndex(sim.pick(..usize::from(broker.shards)) as u16)),
        )
    };
    let target = Some((0..count).map(pick).collect()).filter(|_| partition.moving.is_none() || sim.one_in(2));
    let bytes_per_second = sim.choose(&[None, None, Some(4000), Some(50_000)]);
    Reassignment { topic: topic.name.clone(), index, target, bytes_per_second }
}

async fn delete_records(cluster: &Cluster, topic: &Topic, index: i32) -> Option<()> {
    let id = PartitionId { topic: topic.id, index };
    let connection = &mut Connection::to_leader(cluster, id, &mut -1).await?;
    let offset = {
        let ledger = &mut *cluster.ledger(id);
        // At times beyond the watermark, which must be refused.
        let end = ledger.committed.0.0 as usize;
        let offset = Offset(cluster.sim.choose(&[cluster.sim.pick(..=end), end, end + 2]) as i64);
        ledger.deletable = ledger.deletable.max(offset);
        cluster.trace(format_args!("{}: the admin deletes the records before {offset}", ledger.name));
        offset
    };
    let partition = DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset.0);
    let topic =
        DeleteRecordsTopic::default().with_name(topic_name(&topic.name)).with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(1000);
    connection.call(&request, 2).await.filter(|response| response.topics[0].partitions[0].error_code == 0)?;
    let ledger = &mut *cluster.ledger(id);
    cluster.trace(format_args!("{}: the records before {offset} are deleted", ledger.name));
    ledger.deleted = ledger.deleted.max(offset);
    Some(())
}
