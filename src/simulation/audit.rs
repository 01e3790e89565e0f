//! The end of a seed: with no more faults the cluster must settle, and then every replica is read.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::cluster::Cluster;
use super::invariants::describe;
use super::ledger::{Ledger, Serial, for_each_record, key_of, serial_of};
use super::scenario::Losses;
use crate::controller::{Command, Election};
use crate::env::Clock;
use crate::log;
use crate::metadata::name::OFFSETS_TOPIC;
use crate::metadata::{Partition, Topic};
use crate::shard::inspect::Offsets;
use crate::types::{BrokerId, Offset, PartitionId};

const PATIENCE: Duration = Duration::from_secs(60);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

type Content = BTreeMap<Offset, Stored>;

#[derive(PartialEq)]
struct Stored {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    /// A coordinator's records have none.
    serial: Option<Serial>,
}

pub(super) async fn audit(cluster: &Rc<Cluster>) {
    let deadline = cluster.sim.now() + PATIENCE;
    while let Some(unrest) = unrest(cluster) {
        assert!(cluster.sim.now() < deadline, "the cluster does not settle: {unrest}");
        cluster.sim.sleep(LOOK_INTERVAL).await;
    }
    for topic in cluster.quorum.image().topics() {
        for (index, partition) in (0..).zip(&topic.partitions) {
            compare_replicas(cluster, topic, PartitionId { topic: topic.id, index }, partition).await;
        }
    }
}

/// Something that has yet to happen.
fn unrest(cluster: &Rc<Cluster>) -> Option<String> {
    let image = cluster.quorum.image();
    let is_back = |id| {
        let process = cluster.node(id).process();
        image.is_live(id)
            && process.zip(image.broker(id)).is_some_and(|(now, known)| now.incarnation == known.incarnation)
    };
    if let Some(node) = cluster.nodes.iter().find(|node| !is_back(node.id)) {
        return Some(format!("{} is not live", node.host));
    }
    let mut unrest = None;
    for topic in image.topics() {
        for (index, partition) in (0..).zip(&topic.partitions) {
            if partition.leader_broker.is_none() && cluster.scenario.losses == Losses::Reckless {
                let partitions = vec![(topic.name.clone(), index)];
                cluster.decide(Command::ElectLeaders { election: Election::Unclean, partitions });
            }
            unrest = unrest
                .or_else(|| partition_unrest(cluster, PartitionId { topic: topic.id, index }, partition));
        }
    }
    let (writers, readers) = (cluster.writers.get(), cluster.readers.get());
    let busy =
        || (writers + readers > 0).then(|| format!("{writers} writers and {readers} readers are not done"));
    unrest.or_else(busy).or_else(|| stray_file(cluster))
}

fn partition_unrest(cluster: &Cluster, id: PartitionId, partition: &Partition) -> Option<String> {
    let name = cluster.ledger(id).name.clone();
    if partition.isr.len() < partition.replicas.len() || partition.moving.is_some() {
        return Some(format!("{name} is at {}", describe(partition)));
    }
    let offsets = |broker: BrokerId| cluster.node(broker).process()?.offsets(id);
    let ends = |offsets: Option<Offsets>| {
        offsets.map_or([Offset(0); 2], |offsets| [offsets.appended, offsets.watermark])
    };
    let end = ends(offsets(partition.leader_broker?))[0];
    if end < cluster.ledger(id).committed.0 && !cluster.ledger(id).is_forfeit {
        return Some(format!("the leader of {name} is at {end}"));
    }
    let deleted = if cluster.ledger(id).is_forfeit { Offset(0) } else { cluster.ledger(id).deleted };
    if let Some(broker) =
        partition.brokers().find(|&broker| offsets(broker).is_some_and(|it| it.start < deleted))
    {
        return Some(format!(
            "broker {broker} has the records of {name} before {deleted}, which were deleted"
        ));
    }
    let behind = partition.brokers().find(|&broker| ends(offsets(broker)) != [end, end])?;
    Some(format!("the leader of {name} is at {end}, and broker {behind} has {:?}", offsets(behind)))
}

fn stray_file(cluster: &Cluster) -> Option<String> {
    let image = cluster.quorum.image();
    for node in &cluster.nodes {
        for directory in cluster.scenario.roots().iter().map(|root| log::partitions_dir(root)) {
            for path in node.sim.files_under(&directory) {
                let id: PartitionId =
                    path.parent()?.file_name()?.to_str()?.parse().expect("a partition's directory");
                let partition = image.topic_by_id(id.topic).and_then(|topic| topic.partition(id.index));
                if partition.is_none_or(|partition| partition.shard_on(node.id).is_none()) {
                    return Some(format!("{} still has {path:?} of {}", node.host, cluster.ledger(id).name));
                }
            }
        }
    }
    None
}

async fn compare_replicas(cluster: &Cluster, topic: &Topic, id: PartitionId, partition: &Partition) {
    let mut copies = Vec::new();
    for broker in partition.brokers() {
        let mut content = Content::new();
        let (start, batches) = cluster.node(broker).process().expect("every broker is up").read(id).await;
        for batch in &batches {
            for_each_record(batch, |record| {
                let (key, value) = (record.key.map(Vec::from), record.value.map(Vec::from));
                let serial = (topic.name != OFFSETS_TOPIC).then(|| serial_of(record));
                content.insert(record.offset, Stored { key, value, serial });
            });
        }
        copies.push((broker, start, content.split_off(&start)));
    }
    let ledger = &mut *cluster.ledger(id);
    for (one, _, content) in &copies {
        for (other, start, copy) in &copies {
            for (&offset, record) in content.range(start..) {
                let is_replaced = || {
                    let mut later = copy.range(offset..).chain(content.range(offset + 1..));
                    ledger.is_forfeit
                        || record.value.is_none()
                        || later.any(|(_, later)| later.key == record.key)
                };
                let agrees = copy
                    .get(&offset)
                    .map_or_else(|| ledger.is_compacted && is_replaced(), |found| found == record);
                assert!(agrees, "{}: brokers {one} and {other} differ at offset {offset}", ledger.name);
            }
        }
    }
    if topic.name != OFFSETS_TOPIC && !ledger.is_forfeit {
        for (broker, start, content) in &copies {
            let serials =
                content.iter().filter_map(|(&offset, record)| Some((offset, record.serial?))).collect();
            check_promises(ledger, *broker, *start, &serials);
        }
        ledger.check_order();
    }
}

fn check_promises(ledger: &mut Ledger, broker: BrokerId, start: Offset, held: &BTreeMap<Offset, Serial>) {
    held.iter().for_each(|(&offset, &serial)| ledger.witness("the audit", offset, serial));
    for (offset, &serial) in ledger.records.range(start..) {
        let is_replaced = || held.range(offset..).any(|(_, &later)| key_of(later) == key_of(serial));
        let is_replaced = ledger.is_compacted && (is_replaced() || ledger.may_be_erased(*offset, serial));
        assert!(
            held.contains_key(offset) || is_replaced,
            "{}: broker {broker} has lost offset {offset}",
            ledger.name
        );
    }
}
