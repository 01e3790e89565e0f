//! `corelog group describe`: a row for each partition that the group has committed or is assigned.

use anyhow::Result;

use crate::admin::groups::{self, GroupDetails};
use crate::cli::options::Common;
use crate::cli::output::{Table, or_dash};
use crate::client::Client;

pub(super) fn run(client: &mut Client, name: &str, common: &Common) -> Result<()> {
    let group = groups::describe(client, name)?;
    common.report(&group, || text(&group))
}

fn text(group: &GroupDetails) -> String {
    let mut facts = Table::default();
    facts.row(&[&"Group:", &group.group]);
    facts.row(&[&"State:", &group.state]);
    facts.row(&[&"Type:", &group.kind]);
    facts.row(&[&"Assignor:", &or_dash(group.assignor.as_ref())]);
    facts.row(&[&"Coordinator:", &group.coordinator]);
    facts.row(&[&"Members:", &group.members.len()]);
    facts.row(&[&"Lag:", &or_dash(group.lag)]);
    let mut partitions =
        Table::new(&["TOPIC", "PARTITION", "COMMITTED-OFFSET", "END-OFFSET", "LAG", "MEMBER"]);
    for row in &group.partitions {
        let [committed, end, lag] = [row.committed_offset, row.end_offset, row.lag].map(or_dash);
        partitions.row(&[
            &row.topic,
            &row.partition,
            &committed,
            &end,
            &lag,
            &or_dash(row.member_id.as_ref()),
        ]);
    }
    let mut members = Table::new(&["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"]);
    for row in &group.members {
        let [instance, client, host] =
            [row.instance_id.as_ref(), Some(&row.client_id), Some(&row.host)].map(or_dash);
        members.row(&[&row.member_id, &instance, &client, &host, &row.partitions]);
    }
    let tables = [(partitions, group.partitions.len()), (members, group.members.len())];
    let tables = tables.iter().filter(|(_, rows)| *rows > 0).map(|(table, _)| format!("\n{table}"));
    facts.to_string() + &String::from_iter(tables)
}
