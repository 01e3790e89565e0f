//! `corelog cluster status`. All but the quorum comes from one broker's metadata, so it needs no quorum.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use crate::cli::moves::Throttle;
use crate::cli::options::Common;
use crate::cli::output::{Table, comma_list, counted, escape, or_dash};
use crate::cli::time;
use crate::client::{Client, Error, Peer, Quorum};
use crate::protocol::layout::{Layout, Partition, State};
use crate::types::BrokerId;

/// A voter that the leader has not heard from for this long counts as down.
const SILENT_MS: i64 = 5_000;

#[derive(Debug, thiserror::Error)]
#[error("the cluster has {}", counted(*.0, "problem"))]
pub(in crate::cli) struct Unhealthy(usize);

#[derive(Serialize)]
struct Status<'a> {
    healthy: bool,
    problems: Vec<String>,
    quorum: Option<QuorumRow>,
    brokers: Vec<BrokerRow<'a>>,
    moves: Vec<MoveRow<'a>>,
    at_risk: Vec<RiskRow<'a>>,
}

#[derive(Serialize)]
struct QuorumRow {
    leader: i32,
    term: i32,
    committed: i64,
    voters: Vec<PeerRow>,
    observers: Vec<PeerRow>,
}

#[derive(Serialize)]
struct PeerRow {
    id: i32,
    lag: Option<i64>,
    silent_ms: Option<i64>,
}

#[derive(Serialize)]
struct BrokerRow<'a> {
    id: i32,
    state: &'static str,
    rack: Option<&'a str>,
    #[serde(flatten)]
    load: Load,
    shards: Vec<Load>,
}

#[derive(Clone, Default, Serialize)]
struct Load {
    replicas: usize,
    leaders: usize,
}

#[derive(Serialize)]
pub(super) struct MoveRow<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: i32,
    replicas: Vec<i32>,
    adding: Vec<i32>,
    removing: Vec<i32>,
    bytes_per_second: Option<u64>,
}

#[derive(Serialize)]
struct RiskRow<'a> {
    topic: &'a str,
    partition: i32,
    risk: &'static str,
    leader: Option<i32>,
    replicas: Vec<i32>,
    isr: Vec<i32>,
    eligible: Vec<i32>,
    min_isr: u32,
}

/// The worst first, each with what it means.
const RISKS: [(&str, &str); 3] = [
    ("no-leader", "without a leader, which cannot be read or written"),
    ("under-min-isr", "under min.insync.replicas, where acks=all is refused"),
    ("under-replicated", "with a replica that is not in sync"),
];

pub(super) fn run(client: &mut Client, check: bool, common: &Common) -> Result<()> {
    let layout = client.layout(None)?;
    let status = Status::new(&layout, client.quorum());
    common.report(&status, || status.text())?;
    if check && !status.healthy { Err(Unhealthy(status.problems.len()).into()) } else { Ok(()) }
}

impl<'a> Status<'a> {
    fn new(layout: &'a Layout, quorum: Result<Quorum, Error>) -> Self {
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
        Status { healthy: problems.is_empty(), problems, quorum, brokers, moves: moves(layout), at_risk }
    }

    fn text(&self) -> String {
        let mut parts = vec![self.quorum.as_ref().map_or("Quorum: none\n".into(), QuorumRow::text)];
        let mut brokers = Table::new(&["BROKER", "STATE", "RACK", "SHARDS", "REPLICAS", "LEADERS"]);
        let mut shards = Table::new(&["BROKER", "SHARD", "REPLICAS", "LEADERS"]);
        for row in &self.brokers {
            let Load { replicas, leaders } = &row.load;
            brokers.row(&[&row.id, &row.state, &or_dash(row.rack), &row.shards.len(), replicas, leaders]);
            for (shard, load) in row.shards.iter().enumerate() {
                shards.row(&[&row.id, &shard, &load.replicas, &load.leaders]);
            }
        }
        parts.extend([brokers.to_string(), shards.to_string()]);
        if !self.moves.is_empty() {
            parts.push(format!("Moves under way:\n{}", table_of_moves(&self.moves)));
        }
        if !self.at_risk.is_empty() {
            let mut table = Table::new(&[
                "TOPIC",
                "PARTITION",
                "RISK",
                "LEADER",
                "REPLICAS",
                "ISR",
                "ELIGIBLE",
                "MIN-ISR",
            ]);
            for row in &self.at_risk {
                let [replicas, isr, eligible] =
                    [&row.replicas, &row.isr, &row.eligible].map(|ids| comma_list(ids));
                let leader = or_dash(row.leader);
                table.row(&[
                    &row.topic,
                    &row.partition,
                    &row.risk,
                    &leader,
                    &replicas,
                    &isr,
                    &eligible,
                    &row.min_isr,
                ]);
            }
            parts.push(format!("Partitions at risk:\n{table}"));
        }
        let problems = self.problems.iter().map(|problem| format!("Problem: {}.\n", escape(problem)));
        parts.push(if self.healthy { "The cluster is healthy.\n".into() } else { problems.collect() });
        parts.join("\n")
    }
}

impl QuorumRow {
    fn text(&self) -> String {
        let mut table = Table::new(&["NODE", "ROLE", "LAG", "SILENT-MS"]);
        let role = |voter: &PeerRow| if voter.id == self.leader { "leader" } else { "voter" };
        let voters = self.voters.iter().map(|voter| (voter, role(voter)));
        for (peer, role) in voters.chain(self.observers.iter().map(|observer| (observer, "observer"))) {
            table.row(&[&peer.id, &role, &or_dash(peer.lag), &or_dash(peer.silent_ms)]);
        }
        format!("Quorum: node {} leads in term {}\n{table}", self.leader, self.term)
    }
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

fn brokers(layout: &Layout) -> Vec<BrokerRow<'_>> {
    let rows = layout.brokers.iter().map(|broker| {
        let state = match broker.state {
            State::Up => "up",
            State::Stopping => "stopping",
            State::Down => "down",
        };
        let (load, shards) = (Load::default(), vec![Load::default(); broker.shards.into()]);
        (broker.id, BrokerRow { id: broker.id.0, state, rack: broker.rack.as_deref(), load, shards })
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

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|broker| broker.0).collect()
}

fn replica_ids(partition: &Partition) -> Vec<i32> {
    partition.replicas.iter().map(|(broker, _)| broker.0).collect()
}

/// A replica that a move is adding is no risk.
fn risk_row<'a>(topic: &'a str, partition: &Partition) -> Option<RiskRow<'a>> {
    let applies = [
        partition.leader.is_none(),
        partition.isr.len() < partition.min_isr as usize,
        partition.origin().any(|(broker, _)| !partition.isr.contains(&broker)),
    ];
    Some(RiskRow {
        topic,
        partition: partition.index,
        risk: RISKS[applies.iter().position(|applies| *applies)?].0,
        leader: partition.leader.map(|broker| broker.0),
        replicas: replica_ids(partition),
        isr: ids(&partition.isr),
        eligible: ids(&partition.eligible),
        min_isr: partition.min_isr,
    })
}

pub(super) fn moves(layout: &Layout) -> Vec<MoveRow<'_>> {
    let rows = layout.partitions().filter_map(|(topic, partition)| {
        partition.moving.as_ref().map(|moving| MoveRow {
            topic,
            partition: partition.index,
            replicas: replica_ids(partition),
            adding: ids(&moving.adding),
            removing: ids(&moving.removing),
            bytes_per_second: moving.bytes_per_second,
        })
    });
    rows.collect()
}

pub(super) fn table_of_moves(moves: &[MoveRow]) -> Table {
    let mut table = Table::new(&["TOPIC", "PARTITION", "REPLICAS", "ADDING", "REMOVING", "THROTTLE"]);
    for row in moves {
        let [replicas, adding, removing] =
            [&row.replicas, &row.adding, &row.removing].map(|ids| comma_list(ids));
        table.row(&[
            &row.topic,
            &row.partition,
            &replicas,
            &adding,
            &removing,
            &Throttle(row.bytes_per_second),
        ]);
    }
    table
}
