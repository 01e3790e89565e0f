//! `corelog topic explain`: why each partition's oldest data is still there.

use anyhow::Result;
use serde_json::json;

use crate::admin::topics::Retention;
use crate::cli::options::Common;
use crate::cli::output::{Table, escape, or_dash};
use crate::cli::time;
use crate::client::Client;

pub(super) fn run(client: &mut Client, name: &str, indexes: &[i32], common: &Common) -> Result<()> {
    let partitions = client.topic(name)?.select(indexes)?;
    let explained = Vec::from_iter(client.explain(&partitions)?.into_iter().map(Retention::from));
    common.report(&json!({ "topic": name, "partitions": explained }), || {
        let mut table =
            Table::new(&["PARTITION", "START-OFFSET", "END-OFFSET", "BYTES", "SEGMENTS", "OLDEST-EXPIRES"]);
        let mut reasons = String::new();
        for row in &explained {
            let expires = or_dash(row.expires_at_ms.map(time::format));
            table.row(&[
                &row.partition,
                &row.start_offset,
                &row.end_offset,
                &row.size_bytes,
                &row.segments,
                &expires,
            ]);
            reasons += &format!("Partition {}: {}\n", row.partition, escape(&row.reason));
            reasons.extend(row.trouble.iter().map(|trouble| format!("  Trouble: {}\n", escape(trouble))));
        }
        format!("{table}\n{reasons}")
    })
}
