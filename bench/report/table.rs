//! Tables for a terminal, and the one that `run` prints.

use unicode_width::UnicodeWidthStr;

use super::figures::{Figure, REPORTED};
use super::result::{Percentiles, RunResult, Transactions};
use super::{figure, plain};

/// The first row is the heading, and the first column names the rows.
pub(crate) type Rows = Vec<Vec<String>>;

fn cell(value: Option<f64>) -> String {
    value.map_or_else(|| "-".into(), figure)
}

pub(crate) fn of_run(result: &RunResult) -> String {
    let known = REPORTED.iter().filter_map(|row| Some((Figure::Reported(row), (row.of)(result)?)));
    let figures: Rows = known.map(|(row, value)| vec![row.name_and_unit(&[]), figure(value)]).collect();

    let latency = &result.latency_ns;
    let mut series = vec![("Acknowledged", &latency.ack), ("End to end", &latency.e2e)];
    if result.settings.rate.is_some() {
        series.extend([("Schedule lag", &latency.lag), ("Service time", &latency.service)]);
    }
    series.extend(latency.commit.iter().map(|commit| ("Commit", commit)));
    series.extend(latency.transaction.iter().map(|whole| ("Whole transaction", whole)));
    let mut percentiles: Rows =
        vec![["Latency, ms"].into_iter().chain(Percentiles::NAMES).map(Into::into).collect()];
    for (name, values) in series {
        percentiles.push([name.into()].into_iter().chain(values.milliseconds().map(cell)).collect());
    }

    let (written, read) = (result.totals.acknowledged_records, result.totals.read_records);
    let warnings: String =
        result.warnings().map(|warning| format!("Warning: {}.\n", plain(&warning))).collect();
    format!(
        "{}\n{}\n{written} records were acknowledged, and {read} read back and checked.\n{}{warnings}",
        render(&figures),
        render(&percentiles),
        result.transactions.map(of_transactions).unwrap_or_default()
    )
}

fn of_transactions(transactions: Transactions) -> String {
    let Transactions { protocol, commits, aborts, aborted_records, concurrent_retries, .. } = transactions;
    format!(
        "In protocol {protocol}, {commits} transactions were committed, and {aborts} aborted with \
         {aborted_records} records. The broker said CONCURRENT_TRANSACTIONS {concurrent_retries} times.\n"
    )
}

/// Aligned columns for a terminal.
pub(crate) fn render(rows: &Rows) -> String {
    let rows: Rows = rows.iter().map(|row| row.iter().map(|cell| plain(cell)).collect()).collect();
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len))
        .map(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0))
        .collect();
    let mut text = String::new();
    for row in &rows {
        for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
            let padding = " ".repeat(width - cell.width());
            text += &if column == 0 { format!("{cell}{padding}") } else { format!("   {padding}{cell}") };
        }
        text.push('\n');
    }
    text
}
