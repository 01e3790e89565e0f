//! A run as the OpenMessaging Benchmark's result JSON, with the names and units of its `TestResult`.

use anyhow::Result;
use hdrhistogram::Histogram;
use serde_json::{Map, Value, json};

use super::result::{RunResult, Second};
use crate::load::series::{Series, histogram};

/// Its chart script takes the entries of a list to be this far apart.
const PERIOD_SECONDS: usize = 10;
const QUANTILE_TICKS_PER_HALF: u32 = 100;
const PERCENTILES: [(&str, f64); 7] = [
    ("50pct", 0.5),
    ("75pct", 0.75),
    ("95pct", 0.95),
    ("99pct", 0.99),
    ("999pct", 0.999),
    ("9999pct", 0.9999),
    ("Max", 1.0),
];

#[derive(Clone, Copy)]
enum Unit {
    Milliseconds,
    /// Whole ones, but for a mean.
    Microseconds,
}

impl Unit {
    fn value(self, ns: u64) -> Value {
        match self {
            Self::Milliseconds => json!(ns as f64 / 1e6),
            Self::Microseconds => json!(ns / 1000),
        }
    }

    /// Each with the end of its field's name.
    fn figures(self, histogram: &Histogram<u64>) -> impl Iterator<Item = (&'static str, Value)> {
        let mean = histogram.mean() / if matches!(self, Self::Milliseconds) { 1e6 } else { 1e3 };
        let percentiles = PERCENTILES.map(|(name, q)| (name, self.value(histogram.value_at_quantile(q))));
        [("Avg", json!(mean))].into_iter().chain(percentiles)
    }
}

pub(super) fn render(result: &RunResult, ack: &Series, e2e: &Series, lag: &Series) -> Result<Vec<u8>> {
    let settings = &result.settings;
    let periods = periods(&result.seconds, result.measured_seconds);
    let rates = |count: fn(&Second) -> u64| -> Vec<f64> {
        let total = |period: &[Second]| period.iter().map(|second| count(second) as f64).sum::<f64>();
        periods.iter().map(|(period, length_seconds)| total(period) / length_seconds).collect()
    };
    let backlog: Vec<u64> =
        periods.iter().filter_map(|(period, _)| Some(period.last()?.backlog_records)).collect();
    let mut json = json!({
        "workload": settings.workload,
        "driver": result.label,
        "messageSize": settings.record_bytes,
        "topics": settings.topics,
        "partitions": settings.partitions,
        "producersPerTopic": settings.producers.div_ceil(settings.topics.max(1)),
        "consumersPerTopic": settings.group_members.max(settings.consumers.min(1)),
        "publishRate": rates(|second| second.records),
        "publishErrorRate": vec![failed_records(result) / result.measured_seconds; periods.len()],
        "consumeRate": rates(|second| second.read_records),
        "backlog": backlog,
    });
    for (name, aggregate, series, unit) in [
        ("publishLatency", "aggregatedPublishLatency", ack, Unit::Milliseconds),
        ("publishDelayLatency", "aggregatedPublishDelayLatency", lag, Unit::Microseconds),
        ("endToEndLatency", "aggregatedEndToEndLatency", e2e, Unit::Milliseconds),
    ] {
        for (suffix, values) in by_period(series, periods.len(), unit)? {
            json[format!("{name}{suffix}")] = values.into();
        }
        let total = series.total()?;
        for (suffix, value) in unit.figures(&total) {
            json[format!("{aggregate}{suffix}")] = value;
        }
        json[format!("{aggregate}Quantiles")] = quantiles(&total, unit).into();
    }
    Ok(format!("{json:#}\n").into_bytes())
}

/// Each with its length. A rest of under a second joins the period before it, since its own rates would be noise.
fn periods(mut seconds: &[Second], mut left_seconds: f64) -> Vec<(&[Second], f64)> {
    let (mut periods, whole) = (Vec::new(), PERIOD_SECONDS as f64);
    while seconds.len() > PERIOD_SECONDS && left_seconds >= whole + 1.0 {
        let (period, rest) = seconds.split_at(PERIOD_SECONDS);
        periods.push((period, whole));
        (seconds, left_seconds) = (rest, left_seconds - whole);
    }
    periods.extend((!seconds.is_empty()).then_some((seconds, left_seconds)));
    periods
}

/// Errors are not kept by the second, so the file spreads these evenly.
fn failed_records(result: &RunResult) -> f64 {
    let refused_batches: f64 = result.errors.refused_batches.values().map(|&count| count as f64).sum();
    refused_batches * f64::from(result.settings.records_per_batch)
        + result.errors.unanswered_requests as f64 * result.settings.records_per_request() as f64
}

/// What was answered after the window counts in its last period.
fn by_period(series: &Series, periods: usize, unit: Unit) -> Result<Vec<(&'static str, Vec<Value>)>> {
    let mut lists: Vec<_> = unit.figures(&histogram()).map(|(suffix, _)| (suffix, Vec::new())).collect();
    let mut intervals = series.intervals().peekable();
    for period in 1..=periods {
        // An interval starts within moments of a whole second, on either side.
        let end_ns = (period * PERIOD_SECONDS) as u64 * 1_000_000_000 - 500_000_000;
        let mut sum = histogram();
        while let Some(interval) = intervals
            .next_if(|next| period == periods || next.as_ref().is_ok_and(|(span, _)| span.start < end_ns))
        {
            sum.add(interval?.1)?;
        }
        lists.iter_mut().zip(unit.figures(&sum)).for_each(|((_, list), (_, value))| list.push(value));
    }
    Ok(lists)
}

/// From a percentile, as text, to its value.
fn quantiles(total: &Histogram<u64>, unit: Unit) -> Map<String, Value> {
    let steps = total.iter_quantiles(QUANTILE_TICKS_PER_HALF);
    steps.map(|step| (format!("{:?}", step.percentile()), unit.value(step.value_iterated_to()))).collect()
}

#[cfg(test)]
mod tests {
    use super::{Second, periods};

    #[test]
    fn a_last_period_under_a_second_joins_the_one_before() {
        let split = |length: f64| -> Vec<_> {
            let seconds = vec![Second::default(); length.ceil() as usize];
            periods(&seconds, length).iter().map(|(period, length)| (period.len(), *length)).collect()
        };
        assert_eq!(split(0.5), [(1, 0.5)]);
        assert_eq!(split(20.25), [(10, 10.0), (11, 10.25)]);
        assert_eq!(split(21.0), [(10, 10.0), (10, 10.0), (1, 1.0)]);
    }
}
