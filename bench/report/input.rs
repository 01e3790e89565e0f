//! From `compare`'s arguments to runs: run directories, directories of those, and bare interval logs.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::files::{self, RESULT};
use super::hlog;
use super::latency::{Kind, Latency};
use super::result::{Mark, RunResult};
use super::series::MAX_SERIES;
use super::sweep_file::{self, Judgement};

const MAX_RUNS: usize = 1000;
/// How far below a given directory runs are looked for.
const MAX_DEPTH: usize = 3;

#[derive(clap::Args)]
pub(super) struct Flags {
    /// A run's directory, a directory of those such as a sweep's, or an HdrHistogram log. NAME= replaces its
    /// label. Ratios are to the first
    #[arg(value_name = "[NAME=]PATH", required = true)]
    inputs: Vec<PathBuf>,
    /// The unit of the values in bare logs: one for all, or one for each with commas between [default: ns]
    #[arg(long, value_delimiter = ',')]
    unit: Vec<Unit>,
    /// Take only the intervals with this tag from logs that have tags; may be repeated
    #[arg(long)]
    tag: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Unit {
    Ns = 1,
    #[value(alias = "µs")]
    Us = 1_000,
    Ms = 1_000_000,
    S = 1_000_000_000,
}

pub(super) struct Run {
    pub(super) label: String,
    pub(super) path: PathBuf,
    /// The argument that led to it, without its name.
    pub(super) argument: PathBuf,
    /// The place of that argument among the inputs.
    pub(super) input: usize,
    /// A bare log has none.
    pub(super) result: Option<RunResult>,
    /// If it was found in a sweep's directory.
    pub(super) judgement: Option<Judgement>,
    /// By `Kind`.
    latencies: [Option<Latency>; 2],
    pub(super) unit_is_assumed: bool,
}

impl Run {
    pub(super) fn latency(&self, kind: Kind) -> Option<&Latency> {
        self.latencies[kind as usize].as_ref()
    }

    pub(super) fn rate(&self) -> Option<u32> {
        self.result.as_ref()?.settings.rate
    }

    /// By its sweep's judgement, or else if it has no mark but those `allowed`.
    pub(super) fn is_held(&self, allowed: &[Mark]) -> bool {
        let is_sound = self.marks().iter().all(|mark| allowed.contains(mark));
        self.judgement.map_or(is_sound, |judgement| judgement.held)
    }

    pub(super) fn marks(&self) -> &[Mark] {
        self.result.as_ref().map_or(&[], |result| &result.marks)
    }
}

impl Flags {
    pub(super) fn count(&self) -> usize {
        self.inputs.len()
    }

    pub(super) fn are_all_named(&self) -> bool {
        self.inputs.iter().all(|input| matches!(named(input), Ok((Some(_), _))))
    }

    pub(super) fn read(&self) -> Result<Vec<Run>> {
        let inputs = self.inputs.iter().map(|input| named(input)).collect::<Result<Vec<_>>>()?;
        let logs: Vec<_> = inputs.iter().map(|(_, path)| *path).filter(|path| !path.is_dir()).collect();
        ensure!(
            !logs.is_empty() || self.unit.is_empty() && self.tag.is_empty(),
            "--unit and --tag are for bare .hlog files, and none is given"
        );
        ensure!(
            self.unit.len() <= 1 || self.unit.len() == logs.len(),
            "--unit has {} units for {} logs: give one for all, or one for each",
            self.unit.len(),
            logs.len()
        );
        let (mut runs, mut units, mut tags) = (Vec::new(), self.unit.iter().cycle(), Vec::new());
        for (index, (name, path)) in inputs.into_iter().enumerate() {
            let before = runs.len();
            if path.is_dir() {
                find_runs(path, MAX_DEPTH, &mut |directory, judgement| {
                    ensure!(runs.len() < MAX_RUNS, "there are over {MAX_RUNS} runs: compare fewer");
                    runs.push(Run { judgement, ..read_run(directory, name, path)? });
                    Ok(())
                })?;
                ensure!(
                    runs.len() > before,
                    "there is no {RESULT} in {path:?} or below it: give a directory that corelog-bench wrote, \
                     or an .hlog file"
                );
            } else {
                let label = name.map_or_else(|| label_of_log(path, &logs), Into::into);
                runs.extend(self.read_log(path, &label, units.next().copied(), &mut tags)?);
                ensure!(runs.len() <= MAX_RUNS, "there are over {MAX_RUNS} runs: compare fewer");
            }
            runs[before..].iter_mut().for_each(|run| run.input = index);
        }
        if let Some(tag) = self.tag.iter().find(|tag| !tags.contains(tag)) {
            bail!("no log has the --tag {tag:?}");
        }
        Ok(runs)
    }

    /// A run for each tag. The tags that were taken are added to `taken`.
    fn read_log(
        &self,
        path: &Path,
        label: &str,
        unit: Option<Unit>,
        taken: &mut Vec<String>,
    ) -> Result<Vec<Run>> {
        let mut by_tag: Vec<(Option<String>, Latency)> = Vec::new();
        let (mut unit_is_assumed, mut left_out) = (false, None);
        hlog::read(path, |interval| {
            if interval.tag.is_some_and(|tag| !self.tag.is_empty() && !self.tag.iter().any(|own| own == tag))
            {
                left_out = interval.tag.map(String::from);
                return Ok(());
            }
            let index =
                by_tag.iter().position(|(tag, _)| tag.as_deref() == interval.tag).unwrap_or_else(|| {
                    by_tag.push((interval.tag.map(Into::into), Latency::new()));
                    by_tag.len() - 1
                });
            ensure!(index < MAX_SERIES, "it has over {MAX_SERIES} tags: choose some with --tag");
            let unit = if interval.says_nanoseconds { Some(Unit::Ns) } else { unit };
            unit_is_assumed |= unit.is_none();
            by_tag[index].1.add(&interval, f64::from(unit.unwrap_or(Unit::Ns) as u32));
            Ok(())
        })?;
        taken.extend(by_tag.iter().filter_map(|(tag, _)| tag.clone()));
        if !self.tag.is_empty() && (left_out.is_some() || by_tag.iter().any(|(tag, _)| tag.is_some())) {
            by_tag.retain(|(tag, _)| tag.is_some());
        }
        by_tag.retain(|(_, latency)| !latency.total_ns.is_empty());
        if by_tag.is_empty() {
            let hint = left_out.map(|tag| format!(" with that --tag; one of its own is {tag:?}"));
            bail!("cannot use {path:?}: it has no samples{}", hint.unwrap_or_default());
        }
        let is_end_to_end = path.file_stem().is_some_and(|stem| stem.to_string_lossy().contains("e2e"));
        let runs = by_tag.into_iter().map(|(tag, latency)| Run {
            label: tag.map_or_else(|| label.into(), |tag| format!("{label}: {tag}")),
            path: path.into(),
            argument: path.into(),
            input: 0,
            result: None,
            judgement: None,
            latencies: if is_end_to_end { [None, Some(latency)] } else { [Some(latency), None] },
            unit_is_assumed,
        });
        Ok(runs.collect())
    }
}

/// Either part of `NAME=PATH` may have an equals sign of its own, so the path is the longest that exists.
fn named(input: &Path) -> Result<(Option<&str>, &Path)> {
    let Err(error) = fs::metadata(input) else { return Ok((None, input)) };
    let text = input.to_str().unwrap_or_default();
    let mut splits = text.match_indices('=').map(|(at, _)| (&text[..at], Path::new(&text[at + 1..])));
    match splits.find(|(name, path)| !name.is_empty() && path.exists()) {
        Some((name, path)) => Ok((Some(name), path)),
        None => bail!("cannot read {input:?}: {error}"),
    }
}

/// The file's name, or its path if another log has the same name.
fn label_of_log(path: &Path, logs: &[&Path]) -> String {
    let stem = path.file_stem().unwrap_or_default();
    let is_shared = logs.iter().any(|other| *other != path && other.file_stem() == Some(stem));
    if is_shared { path.as_os_str() } else { stem }.to_string_lossy().into()
}

fn find_runs(
    directory: &Path,
    depth: usize,
    visit: &mut impl FnMut(&Path, Option<Judgement>) -> Result<()>,
) -> Result<()> {
    // A run that has lost its result is an error, rather than one repeat fewer.
    if [RESULT, "ack.hlog"].iter().any(|name| directory.join(name).exists()) {
        return visit(directory, None);
    }
    let steps = sweep_file::read(directory)?;
    if !steps.is_empty() {
        return steps
            .into_iter()
            .try_for_each(|(name, judgement)| visit(&directory.join(name), Some(judgement)));
    }
    if depth == 0 {
        return Ok(());
    }
    let entries =
        fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.with_context(|| format!("cannot read {directory:?}"))?;
    paths.sort();
    paths.iter().filter(|path| path.is_dir()).try_for_each(|path| find_runs(path, depth - 1, visit))
}

fn read_run(directory: &Path, name: Option<&str>, argument: &Path) -> Result<Run> {
    let result = files::read_result(directory)?;
    let read = |kind: Kind, expected: u64| {
        let (path, mut latency) = (directory.join(format!("{}.hlog", kind.id())), Latency::new());
        hlog::read(&path, |interval| {
            latency.add(&interval, 1.0);
            Ok(())
        })?;
        let (count, intervals) = (latency.total_ns.len(), latency.moments.len());
        ensure!(
            count == expected,
            "cannot use {path:?}: it ends after {intervals} intervals, with {count} samples where {RESULT} \
             says {expected}: it is cut short, or is another run's"
        );
        Ok((count > 0).then_some(latency))
    };
    Ok(Run {
        label: name.unwrap_or(&result.label).into(),
        path: directory.into(),
        argument: argument.into(),
        input: 0,
        latencies: [
            read(Kind::Ack, result.latency_ns.ack.count)?,
            read(Kind::EndToEnd, result.latency_ns.e2e.count)?,
        ],
        result: Some(result),
        judgement: None,
        unit_is_assumed: false,
    })
}
