//! A run's directory: `result.json`, HdrHistogram interval logs (`.hlog`, in nanoseconds) and percentile
//! distributions (`.hgrm`, in milliseconds, which is what HdrHistogram's plotters assume).

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, IntervalLogWriterBuilder, LogEntry};
use hdrhistogram::serialization::{Deserializer, V2DeflateSerializer};

use super::result::{FORMAT, RunResult};
use crate::load::Measurement;
use crate::load::series::{Series, histogram};

const RESULT: &str = "result.json";
const LOG_HEADER: &str = "#[Histogram log format version 1.3]\n";
const LOG_LEGEND: &str =
    "\"StartTimestamp\",\"Interval_Length\",\"Interval_Max\",\"Interval_Compressed_Histogram\"\n";
const HGRM_TICKS_PER_HALF: u32 = 5;

/// A run read back from its directory.
pub(super) struct Run {
    pub(super) result: RunResult,
    pub(super) ack: Histogram<u64>,
    pub(super) e2e: Histogram<u64>,
}

/// Makes the directory and tries it, so that a long run does not end with nowhere to write.
pub(crate) fn prepare(directory: &Path) -> Result<()> {
    fs::create_dir_all(directory)?;
    tempfile::tempfile_in(directory)?;
    Ok(())
}

pub(crate) fn write(directory: &Path, result: &RunResult, measured: &Measurement) -> Result<()> {
    let tally = &measured.tally;
    let files = [
        ("ack.hlog", interval_log(&tally.ack, result.started_unix_ms)?),
        ("e2e.hlog", interval_log(&tally.e2e, result.started_unix_ms)?),
        ("lag.hlog", interval_log(&tally.lag, result.started_unix_ms)?),
        ("service.hlog", interval_log(&tally.service, result.started_unix_ms)?),
        ("ack.hgrm", distribution(&tally.ack.total()?)?),
        ("e2e.hgrm", distribution(&tally.e2e.total()?)?),
        ("lag.hgrm", distribution(&tally.lag.total()?)?),
        ("service.hgrm", distribution(&tally.service.total()?)?),
        (RESULT, (serde_json::to_string_pretty(result)? + "\n").into_bytes()),
    ];
    files.iter().try_for_each(|(name, contents)| save(&directory.join(name), contents))
}

pub(super) fn save(path: &Path, contents: &[u8]) -> Result<()> {
    fs::write(path, contents).with_context(|| format!("cannot write {path:?}"))
}

fn interval_log(series: &Series, started_unix_ms: u64) -> Result<Vec<u8>> {
    let start = UNIX_EPOCH + Duration::from_millis(started_unix_ms);
    let (mut log, mut serializer) = (Vec::from(LOG_HEADER), V2DeflateSerializer::new());
    IntervalLogWriterBuilder::new()
        .add_comment("Values are in nanoseconds.")
        .with_start_time(start)
        .with_base_time(start)
        .begin_log_with(&mut log, &mut serializer)?;
    // The library has no call for the legend, so the intervals follow it from a second writer.
    log.extend(LOG_LEGEND.as_bytes());
    let mut writer = IntervalLogWriterBuilder::new().begin_log_with(&mut log, &mut serializer)?;
    for interval in series.intervals() {
        let (span_ns, histogram) = interval?;
        let [start, end] = [span_ns.start, span_ns.end].map(Duration::from_nanos);
        writer.write_histogram(&histogram, start, end - start, None)?;
    }
    Ok(log)
}

fn distribution(histogram: &Histogram<u64>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    writeln!(out, "{:>12} {:>14} {:>10} {:>14}\n", "Value", "Percentile", "TotalCount", "1/(1-Percentile)")?;
    let mut count = 0;
    for step in histogram.iter_quantiles(HGRM_TICKS_PER_HALF) {
        count += step.count_since_last_iteration();
        let quantile = step.quantile_iterated_to();
        write!(out, "{:12.6} {quantile:14.12} {count:10}", step.value_iterated_to() as f64 / 1e6)?;
        if quantile < 1.0 {
            write!(out, " {:14.2}", 1.0 / (1.0 - quantile))?;
        }
        writeln!(out)?;
    }
    let (mean, deviation, max) =
        (histogram.mean() / 1e6, histogram.stdev() / 1e6, histogram.max() as f64 / 1e6);
    writeln!(out, "#[Mean    = {mean:12.6}, StdDeviation   = {deviation:12.6}]")?;
    writeln!(out, "#[Max     = {max:12.6}, Total count    = {:12}]", histogram.len())?;
    Ok(out)
}

pub(super) fn read(directory: &Path) -> Result<Run> {
    let result = read_file(directory, RESULT, parse_result)?;
    let ack = read_file(directory, "ack.hlog", |log| merge_log(log, result.latency_ns.ack.count))?;
    let e2e = read_file(directory, "e2e.hlog", |log| merge_log(log, result.latency_ns.e2e.count))?;
    Ok(Run { result, ack, e2e })
}

fn read_file<T>(directory: &Path, name: &str, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let path = directory.join(name);
    let contents = fs::read(&path)
        .with_context(|| format!("cannot read {path:?}: give a directory that `corelog-bench run` wrote"))?;
    parse(&contents).with_context(|| format!("cannot use {path:?}"))
}

fn parse_result(contents: &[u8]) -> Result<RunResult> {
    let json: serde_json::Value = serde_json::from_slice(contents)?;
    ensure!(
        json["format"] == FORMAT,
        "its format is {}, and this corelog-bench reads {FORMAT}",
        json["format"]
    );
    Ok(serde_json::from_value(json)?)
}

fn merge_log(log: &[u8], expected_count: u64) -> Result<Histogram<u64>> {
    let mut total = histogram();
    for entry in IntervalLogIterator::new(log) {
        if let LogEntry::Interval(interval) = entry.map_err(|_| anyhow!("it is not an HdrHistogram log"))? {
            let encoded = BASE64_STANDARD.decode(interval.encoded_histogram())?;
            total.add(Deserializer::new().deserialize::<u64, _>(&mut encoded.as_slice())?)?;
        }
    }
    ensure!(
        total.len() == expected_count,
        "it has {} samples where {RESULT} says {expected_count}",
        total.len()
    );
    Ok(total)
}
