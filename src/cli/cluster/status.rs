//! `corelog cluster status`.

use anyhow::Result;

use crate::admin::cluster::{ClusterStatus, Load, MoveRow, PeerRow, QuorumRow};
use crate::admin::moves::Throttle;
use crate::cli::options::Common;
use crate::cli::output::{Table, comma_list, counted, escape, or_dash};
use crate::client::Client;

#[derive(Debug, thiserror::Error)]
#[error("the cluster has {}", counted(*.0, "problem"))]
pub(in crate::cli) struct Unhealthy(usize);

pub(super) fn run(client: &mut Client, check: bool, common: &Common) -> Result<()> {
    let layout = client.layout(None)?;
    let status = ClusterStatus::new(&layout, client.quorum().map_err(|error| error.to_string()));
    common.report(&status, || text(&status))?;
    if check && !status.healthy { Err(Unhealthy(status.problems.len()).into()) } else { Ok(()) }
}

fn text(status: &ClusterStatus) -> String {
    let mut parts = vec![status.quorum.as_ref().map_or("Quorum: none\n".into(), quorum_text)];
    let mut brokers = Table::new(&["BROKER", "STATE", "RACK", "SHARDS", "REPLICAS", "LEADERS"]);
    let mut shards = Table::new(&["BROKER", "SHARD", "REPLICAS", "LEADERS"]);
    for row in &status.brokers {
        let Load { replicas, leaders } = &row.load;
        brokers.row(&[
            &row.id,
            &row.state,
            &or_dash(row.rack.as_ref()),
            &row.shards.len(),
            replicas,
            leaders,
        ]);
        for (shard, load) in row.shards.iter().enumerate() {
            shards.row(&[&row.id, &shard, &load.replicas, &load.leaders]);
        }
    }
    parts.extend([brokers.to_string(), shards.to_string()]);
    if !status.moves.is_empty() {
        parts.push(format!("Moves under way:\n{}", table_of_moves(&status.moves)));
    }
    if !status.at_risk.is_empty() {
        let mut table =
            Table::new(&["TOPIC", "PARTITION", "RISK", "LEADER", "REPLICAS", "ISR", "ELIGIBLE", "MIN-ISR"]);
        for row in &status.at_risk {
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
    let problems = status.problems.iter().map(|problem| format!("Problem: {}.\n", escape(problem)));
    parts.push(if status.healthy { "The cluster is healthy.\n".into() } else { problems.collect() });
    parts.join("\n")
}

fn quorum_text(quorum: &QuorumRow) -> String {
    let mut table = Table::new(&["NODE", "ROLE", "LAG", "SILENT-MS"]);
    let role = |voter: &PeerRow| if voter.id == quorum.leader { "leader" } else { "voter" };
    let voters = quorum.voters.iter().map(|voter| (voter, role(voter)));
    for (peer, role) in voters.chain(quorum.observers.iter().map(|observer| (observer, "observer"))) {
        table.row(&[&peer.id, &role, &or_dash(peer.lag), &or_dash(peer.silent_ms)]);
    }
    format!("Quorum: node {} leads in term {}\n{table}", quorum.leader, quorum.term)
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
