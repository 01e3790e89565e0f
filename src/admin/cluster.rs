//! The cluster's health. All but the quorum comes from one broker's metadata, so it needs no quorum.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::{counted, time};
use crate::client::{Error, Peer, Quorum};
use crate::protocol::layout::{Broker, Layout, Partition, State};
use crate::types::{BrokerId, WireNodeId};

/// A voter that the leader has not heard from for this long counts as down.
const SILENT_MS: i64 = 5_000;

#[derive(Serialize, ToSchema)]
pub(crate) struct ClusterStatus {
    pub(crate) healthy: bool,
    pub(crate) problems: Vec<String>,
    pub(crate) quorum: Option<QuorumRow>,
    pub(crate) brokers: Vec<BrokerRow>,
    pub(crate) moves: Vec<MoveRow>,
    pub(crate) at_risk: Vec<RiskRow>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct QuorumRow {
    pub(crate) leader: i32,
    pub(crate) term: i32,
    pub(crate) committed: i64,
    pub(crate) voters: Vec<PeerRow>,
    pub(crate) observers: Vec<PeerRow>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct PeerRow {
    pub(crate) id: i32,
    pub(crate) lag: Option<i64>,
    pub(crate) silent_ms: Option<i64>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct BrokerRow {
    pub(crate) id: i32,
    pub(crate) state: &'static str,
    pub(crate) rack: Option<String>,
    #[serde(flatten)]
    pub(crate) load: Load,
    pub(crate) shards: Vec<Load>,
}

#[derive(Clone, Default, Serialize, ToSchema)]
pub(crate) struct Load {
    pub(crate) replicas: usize,
    pub(crate) leaders: usize,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct MoveRow {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) replicas: Vec<i32>,
    pub(crate) adding: Vec<i32>,
    pub(crate) removing: Vec<i32>,
    pub(crate) bytes_per_second: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct RiskRow {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) risk: &'static str,
    pub(crate) leader: Option<i32>,
    pub(crate) replicas: Vec<i32>,
    pub(crate) isr: Vec<i32>,
    pub(crate) eligible: Vec<i32>,
    pub(crate) min_isr: u32,
}

/// The worst first, each with what it means.
const RISKS: [(&str, &str); 3] = [
    ("no-leader", "without a leader, which cannot be read or written"),
    ("under-min-isr", "under min.insync.replicas, where acks=all is refused"),
    ("under-replicated", "with a replica that is not in sync"),
];

impl ClusterStatus {
    pub(crate) fn new(layout: &Layout, quorum: Result<Quorum, String>) -> Self {
        let mut problems = Vec::new();
        if let Err(error) = &quorum {
            problems.push(format!("There is no quorum, so all else is as it was last known: {error}"));
        }
        let quorum = quorum.ok().map(quorum_row);
        let voters = quorum.iter().flat_map(|quorum| &quorum.voters);
        let silent = voters.filter(|voter| voter.silent_ms.is_none_or(|silent_ms| silent_ms > SILENT_MS));
        problems
            .extend(silent.map(|voter| format!("Voter {} does not answer the quorum's leader", voter.id)));
        let brokers = brokers(layout);
        let absent = brokers.iter().filter(|broker| !layout.is_up(BrokerId(broker.id)));
        problems.extend(absent.map(|broker| format!("Broker {} is {}", broker.id, broker.state)));
        let at_risk = Vec::from_iter(layout.partitions().filter_map(|(topic, one)| risk_row(topic, one)));
        for (risk, meaning) in RISKS {
            let count = at_risk.iter().filter(|row| row.risk == risk).count();
            problems.extend((count > 0).then(|| format!("{} {meaning}", counted(count, "partition"))));
        }
        ClusterStatus {
            healthy: problems.is_empty(),
            problems,
            quorum,
            brokers,
            moves: moves(layout),
            at_risk,
        }
    }
}

pub(crate) fn find_broker(layout: &Layout, id: BrokerId) -> Result<&Broker, Error> {
    layout.broker(id).ok_or_else(|| {
        let host = WireNodeId::split(id.0).and_then(|(broker, shard)| {
            layout.broker(broker).filter(|host| shard.0 < host.shards).map(|_| (broker, shard))
        });
        let ids = Vec::from_iter(layout.brokers.iter().map(|broker| broker.id.to_string()));
        Error::Missing(match host {
            Some((broker, shard)) => {
                format!("there is no broker {id}: that is shard {shard} of broker {broker}")
            }
            None => format!(
                "there is no broker {id}: the cluster has {}",
                if ids.is_empty() { "-".into() } else { ids.join(",") }
            ),
        })
    })
}

fn quorum_row(quorum: Quorum) -> QuorumRow {
    let leader = quorum.voters.iter().find(|voter| voter.id == quorum.leader);
    let now_ms = leader.and_then(|leader| leader.last_heard_ms).unwrap_or_else(time::now_ms);
    let row = |peer: &Peer| PeerRow {
        id: peer.id,
        lag: peer.log_end.map(|end| (quorum.committed - end).max(0)),
        silent_ms: if peer.id == quorum.leader {
            Some(0)
        } else {
            peer.last_heard_ms.map(|ms| (now_ms - ms).max(0))
        },
    };
    let [voters, observers] =
        [&quorum.voters, &quorum.observers].map(|peers| peers.iter().map(row).collect());
    QuorumRow { leader: quorum.leader, term: quorum.term, committed: quorum.committed, voters, observers }
}

fn brokers(layout: &Layout) -> Vec<BrokerRow> {
    let rows = layout.brokers.iter().map(|broker| {
        let state = match broker.state {
            State::Up => "up",
            State::Stopping => "stopping",
            State::Down => "down",
        };
        let (load, shards) = (Load::default(), vec![Load::default(); broker.shards.into()]);
        (broker.id, BrokerRow { id: broker.id.0, state, rack: broker.rack.clone(), load, shards })
    });
    let mut rows = BTreeMap::from_iter(rows);
    for (_, partition) in layout.partitions() {
        for (broker, shard) in &partition.replicas {
            let Some(row) = rows.get_mut(broker) else { continue };
            for load in row.shards.get_mut(usize::from(shard.0)).into_iter().chain([&mut row.load]) {
                load.replicas += 1;
                load.leaders += usize::from(partition.leader == Some(*broker));
            }
        }
    }
    rows.into_values().collect()
}

pub(crate) fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|broker| broker.0).collect()
}

pub(crate) fn replica_ids(partition: &Partition) -> Vec<i32> {
    partition.replicas.iter().map(|(broker, _)| broker.0).collect()
}

/// A replica that a move is adding is no risk.
pub(crate) fn risk(partition: &Partition) -> Option<&'static str> {
    let applies = [
        partition.leader.is_none(),
        partition.isr.len() < partition.min_isr as usize,
        partition.origin().any(|(broker, _)| !partition.isr.contains(&broker)),
    ];
    Some(RISKS[applies.iter().position(|applies| *applies)?].0)
}

fn risk_row(topic: &str, partition: &Partition) -> Option<RiskRow> {
    Some(RiskRow {
        risk: risk(partition)?,
        topic: topic.into(),
        partition: partition.index,
        leader: partition.leader.map(|broker| broker.0),
        replicas: replica_ids(partition),
        isr: ids(&partition.isr),
        eligible: ids(&partition.eligible),
        min_isr: partition.min_isr,
    })
}

pub(crate) fn moves(layout: &Layout) -> Vec<MoveRow> {
    let rows = layout.partitions().filter_map(|(topic, partition)| {
        partition.moving.as_ref().map(|moving| MoveRow {
            topic: topic.into(),
            partition: partition.index,
            replicas: replica_ids(partition),
            adding: ids(&moving.adding),
            removing: ids(&moving.removing),
            bytes_per_second: moving.bytes_per_second,
        })
    });
    rows.collect()
}
