//! A run's directory: `result.json`, HdrHistogram interval logs (`.hlog`, in nanoseconds) and percentile
//! distributions (`.hgrm`, in milliseconds, which is what HdrHistogram's plotters assume).

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::IntervalLogWriterBuilder;
use serde::de::DeserializeOwned;

use super::openmessaging;
use super::result::{FORMAT, RunResult};
use super::{hlog, plain, sweep_file};
use crate::load::series::Series;

pub(super) const RESULT: &str = "result.json";
const MAX_RESULT_BYTES: u64 = 64 << 20;
const LOG_HEADER: &str = "#[Histogram log format version 1.3]\n";
const LOG_LEGEND: &str =
    "\"StartTimestamp\",\"Interval_Length\",\"Interval_Max\",\"Interval_Compressed_Histogram\"\n";
const HGRM_TICKS_PER_HALF: u32 = 5;

/// Earlier results would be lost, or would pass for the new ones in a comparison.
pub(crate) fn refuse_used(directory: &Path) -> Result<()> {
    for (name, what) in [(RESULT, "run"), (sweep_file::NAME, "sweep")] {
        ensure!(
            !directory.join(name).exists(),
            "{directory:?} holds an earlier {what}: remove it, or choose another --out"
        );
    }
    Ok(())
}

/// Makes the directory and tries it, so that a long run does not end with nowhere to write.
pub(crate) fn prepare(directory: &Path) -> Result<()> {
    refuse_used(directory)?;
    let tried = fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory));
    tried.map(drop).with_context(|| format!("cannot write to {directory:?}: choose another --out"))
}

pub(crate) fn write(
    directory: &Path,
    result: &RunResult,
    [ack, e2e, lag, service]: [&Series; 4],
    [commit, transaction]: [&Series; 2],
) -> Result<()> {
    let always = [("ack", ack), ("e2e", e2e), ("lag", lag), ("service", service)];
    let further = result.transactions.map(|_| [("commit", commit), ("transaction", transaction)]);
    for (name, series) in always.into_iter().chain(further.into_iter().flatten()) {
        save(&directory.join(format!("{name}.hlog")), &interval_log(series, result.started_unix_ms)?)?;
        save(&directory.join(format!("{name}.hgrm")), &distribution(&series.total()?)?)?;
    }
    save(&directory.join("openmessaging.json"), &openmessaging::render(result, ack, e2e, lag)?)?;
    save(&directory.join(RESULT), (serde_json::to_string_pretty(result)? + "\n").as_bytes())
}

pub(crate) fn save(path: &Path, contents: &[u8]) -> Result<()> {
    fs::write(path, contents).with_context(|| format!("cannot write {path:?}"))
}

fn interval_log(series: &Series, started_unix_ms: u64) -> Result<Vec<u8>> {
    let start = UNIX_EPOCH + Duration::from_millis(started_unix_ms);
    let (mut log, mut serializer) = (Vec::from(LOG_HEADER), V2DeflateSerializer::new());
    IntervalLogWriterBuilder::new()
        .add_comment(hlog::IN_NANOSECONDS)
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

pub(crate) fn read_result(directory: &Path) -> Result<RunResult> {
    read_json(&directory.join(RESULT), FORMAT)
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path, format: u64) -> Result<T> {
    let mut contents = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(MAX_RESULT_BYTES + 1).read_to_end(&mut contents))
        .with_context(|| format!("cannot read {path:?}: give a directory that corelog-bench wrote"))?;
    parse_json(&contents, format).with_context(|| format!("cannot use {path:?}"))
}

fn parse_json<T: DeserializeOwned>(contents: &[u8], format: u64) -> Result<T> {
    ensure!(contents.len() as u64 <= MAX_RESULT_BYTES, "it is larger than {MAX_RESULT_BYTES} bytes");
    let contents = contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(contents);
    let explain = |error: serde_json::Error| match error.is_eof() {
        true => anyhow!("it is cut short at line {}: copy it again, or repeat the run", error.line().max(1)),
        false => anyhow!("it is damaged: {}", plain(&error.to_string())),
    };
    let json: serde_json::Value = serde_json::from_slice(contents).map_err(explain)?;
    ensure!(
        json["format"] == format,
        "its format is {}, and this corelog-bench reads {format}",
        plain(&json["format"].to_string())
    );
    // From the text again, so that an error has its line.
    serde_json::from_slice(contents).map_err(explain)
}
