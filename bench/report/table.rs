//! The figures of one run, or of several side by side, as rows of text.

use super::result::{Percentiles, RunResult};
use super::{figure, plain};

/// The first row is the heading, and the first column names the rows.
pub(super) type Rows = Vec<Vec<String>>;

fn rates_and_usage(result: &RunResult) -> Vec<(String, Option<f64>)> {
    let RunResult { rates, usage, .. } = result;
    let figures = [
        ("Measured, s", Some(result.measured_seconds)),
        ("Data sent, GB", Some(result.totals.sent_bytes as f64 / 1e9)),
        ("Requests a second", Some(rates.requests_per_second)),
        ("Records a second", Some(rates.records_per_second)),
        ("Written, MB/s", Some(rates.megabytes_per_second)),
        ("Read, MB/s", Some(rates.read_megabytes_per_second)),
        ("Longest gap in acks, ms", result.longest_gap.as_ref().map(|gap| gap.milliseconds)),
        ("Broker CPU, cores", usage.broker_cores),
        ("Broker CPU, s/GB", usage.broker_cpu_seconds_per_gb),
        ("Broker's cores busy, s/GB", usage.broker_core_busy_seconds_per_gb),
        ("Broker peak memory, MB", usage.broker_peak_resident_bytes.map(|bytes| bytes as f64 / 1e6)),
        ("Generator CPU, cores", Some(usage.generator_cores)),
        ("Generator CPU, s/GB", usage.generator_cpu_seconds_per_gb),
    ];
    figures.map(|(name, value)| (name.into(), value)).into()
}

fn cell(value: Option<f64>) -> String {
    value.map_or_else(|| "-".into(), figure)
}

pub(crate) fn of_run(result: &RunResult) -> String {
    let known = rates_and_usage(result).into_iter().filter(|(_, value)| value.is_some());
    let figures: Rows = known.map(|(name, value)| vec![name, cell(value)]).collect();

    let latency = &result.latency_ns;
    let mut series = vec![("Acknowledged", &latency.ack), ("End to end", &latency.e2e)];
    if result.settings.rate.is_some() {
        series.extend([("Schedule lag", &latency.lag), ("Service time", &latency.service)]);
    }
    let mut percentiles: Rows =
        vec![["Latency, ms"].into_iter().chain(Percentiles::NAMES).map(Into::into).collect()];
    for (name, values) in series {
        percentiles.push([name.into()].into_iter().chain(values.milliseconds().map(cell)).collect());
    }

    let (written, read) = (result.totals.acknowledged_records, result.totals.read_records);
    let warnings: String =
        result.warnings().map(|warning| format!("Warning: {}.\n", plain(&warning))).collect();
    format!(
        "{}\n{}\n{written} records were acknowledged, and {read} read back and checked.\n{warnings}",
        render(&figures),
        render(&percentiles)
    )
}

/// A column for each run. Each figure after the first run's has its ratio to that one.
pub(super) fn side_by_side(results: &[&RunResult]) -> Rows {
    let columns: Vec<_> = results.iter().map(|result| all_figures(result)).collect();
    let mut rows = vec![heading("", results)];
    for (index, (name, baseline)) in columns[0].iter().enumerate() {
        let values: Vec<_> = columns.iter().map(|column| column[index].1).collect();
        let others = values[1..].iter().map(|&value| match (value, *baseline) {
            (Some(value), Some(baseline)) if baseline > 0.0 => {
                format!("{} ({}x)", figure(value), figure(value / baseline))
            }
            _ => cell(value),
        });
        if values.iter().any(Option::is_some) {
            rows.push([name.clone(), cell(*baseline)].into_iter().chain(others).collect());
        }
    }
    rows
}

pub(super) fn heading(corner: &str, results: &[&RunResult]) -> Vec<String> {
    [corner.into()].into_iter().chain(results.iter().map(|result| result.marked_label())).collect()
}

fn all_figures(result: &RunResult) -> Vec<(String, Option<f64>)> {
    let mut figures = Vec::new();
    for (series, values) in [("Acknowledged", &result.latency_ns.ack), ("End to end", &result.latency_ns.e2e)]
    {
        let names = Percentiles::NAMES.map(|percentile| format!("{series} {percentile}, ms"));
        figures.extend(names.into_iter().zip(values.milliseconds()));
    }
    figures.extend(rates_and_usage(result));
    figures
}

/// Aligned columns for a terminal.
pub(super) fn render(rows: &Rows) -> String {
    let rows: Rows = rows.iter().map(|row| row.iter().map(|cell| plain(cell)).collect()).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let mut text = String::new();
    for row in &rows {
        text += &format!("{:<1$}", row[0], width(0));
        for (column, cell) in row.iter().enumerate().skip(1) {
            text += &format!("   {cell:>0$}", width(column));
        }
        text.push('\n');
    }
    text
}
