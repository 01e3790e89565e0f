//! The end of a seed: with no more faults the cluster must settle, and then every replica is read.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::cluster::Cluster;
use super::filter;
use super::history::Fate;
use super::invariants::describe;
use super::ledger::{Holds, Ledger, Serial, batches, for_each_record, key_of, serial_of};
use super::scenario::Losses;
use super::verdicts::Stage;
use crate::controller::{Command, Election};
use crate::env::Clock;
use crate::log;
use crate::metadata::Partition;
use crate::shard::inspect::Offsets;
use crate::types::{BrokerId, Offset, PartitionId};

const PATIENCE: Duration = Duration::from_secs(60);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

type Content = BTreeMap<Offset, Stored>;

#[derive(PartialEq)]
struct Stored {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    is_marker: bool,
    /// Markers and a coordinator's records have none.
    serial: Option<Serial>,
}

pub(super) async fn audit(cluster: &Rc<Cluster>) {
    let deadline = cluster.sim.now() + PATIENCE;
    while let Some(unrest) = unrest(cluster) {
        assert!(cluster.sim.now() < deadline, "the cluster does not settle: {unrest}");
        cluster.sim.sleep(LOOK_INTERVAL).await;
    }
    // A coordinator that has lost its state may still write at any time, so the ends are taken at once.
    let (image, mut settled) = (cluster.quorum.image(), Vec::new());
    for topic in image.topics() {
        for (index, partition) in (0..).zip(&topic.partitions) {
            let id = PartitionId { topic: topic.id, index };
            let offsets =
                partition.leader_broker.and_then(|leader| cluster.node(leader).process()?.offsets(id));
            settled.push((id, partition, offsets.unwrap_or_default().appended));
        }
    }
    for (id, partition, end) in settled {
        compare_replicas(cluster, id, partition, end).await;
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
    unrest.or_else(|| open_transaction(cluster)).or_else(busy).or_else(|| stray_file(cluster))
}

fn open_transaction(cluster: &Cluster) -> Option<String> {
    if cluster.verdicts.is_forfeit.get() {
        return None;
    }
    if let Some((producer, stage)) = cluster.verdicts.stages.borrow().iter().find(|it| *it.1 != Stage::Idle) {
        return Some(format!("the transaction of producer {producer} is {stage:?}"));
    }
    let (image, ledgers) = (cluster.quorum.image(), cluster.ledgers.borrow());
    let mut bound =
        ledgers.iter().filter(|(id, ledger)| !ledger.is_forfeit && image.topic_by_id(id.topic).is_some());
    bound.find_map(|(_, ledger)| {
        let open = ledger.history.spans.iter().find(|span| span.marker.is_none())?;
        Some(format!("transaction {} hangs in {} from {}", open.number, ledger.name, open.batches[0].start))
    })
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

/// They all held the log up to `end` when the cluster had settled.
async fn compare_replicas(cluster: &Cluster, id: PartitionId, partition: &Partition, end: Offset) {
    let (mut copies, has_serials) = (Vec::new(), cluster.ledger(id).holds == Holds::Records);
    for broker in partition.brokers() {
        let mut content = Content::new();
        let read = cluster.node(broker).process().expect("every broker is up").read(id).await;
        filter::check_replica(&cluster.ledger(id), broker, &read);
        for (header, batch) in read.batches.iter().flat_map(|bytes| batches(bytes)) {
            for_each_record(batch, |record| {
                let (key, value) = (record.key.map(Vec::from), record.value.map(Vec::from));
                let is_marker = header.is_control();
                let serial = (has_serials && !is_marker).then(|| serial_of(record));
                content.insert(record.offset, Stored { key, value, is_marker, serial });
            });
        }
        let start = read.offsets.start;
        copies.push((broker, start, content.split_off(&start)));
    }
    let ledger = &mut *cluster.ledger(id);
    for (one, _, content) in &copies {
        for (other, start, copy) in &copies {
            for (&offset, record) in content.range(start..).take_while(|&(&offset, _)| offset < end) {
                let is_replaced = || {
                    let mut later = copy.range(offset..).chain(content.range(offset + 1..));
                    ledger.is_forfeit
                        || record.value.is_none()
                        || record.is_marker
                        || ledger.history.fate(offset) == Fate::Hidden
                        || later.any(|(&at, later)| later.key == record.key && ledger.may_supersede(at))
                };
                let agrees = copy
                    .get(&offset)
                    .map_or_else(|| ledger.is_compacted && is_replaced(), |found| found == record);
                assert!(agrees, "{}: brokers {one} and {other} differ at offset {offset}", ledger.name);
            }
        }
    }
    if has_serials && !ledger.is_forfeit {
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
        let is_replaced = || {
            let mut later = held.range(offset..);
            later.any(|(&at, &later)| key_of(later) == key_of(serial) && ledger.may_supersede(at))
                || ledger.may_be_erased(*offset, serial)
                || ledger.history.fate(*offset) == Fate::Hidden
        };
        assert!(
            held.contains_key(offset) || ledger.is_compacted && is_replaced(),
            "{}: broker {broker} has lost offset {offset}",
            ledger.name
        );
    }
}
