//! The charts against time. A long run is drawn with fewer points than it has seconds, but keeps its worst
//! ones.

use super::axis::{self, Axis};
use super::canvas::Chart;
use super::lines::{self, Line, Plot, Point};
use super::{shown_label, subtitle};
use crate::report::figure;
use crate::report::figures::{Spread, latency_name};
use crate::report::input::Run;
use crate::report::latency::{Kind, Moment};
use crate::report::result::{RunResult, Second};
use crate::report::series::Series;

const MAX_POINTS: f64 = 150.0;
const MARKERS_PER_LINE: usize = 4;

/// The value of one interval.
#[derive(Clone, Copy)]
struct Sample {
    value: f64,
    start_seconds: f64,
    length_seconds: f64,
}

impl Sample {
    fn new(value: f64, moment: &Moment) -> Self {
        Self { value, start_seconds: moment.start_seconds, length_seconds: moment.length_seconds }
    }

    fn middle_seconds(&self) -> f64 {
        self.start_seconds + self.length_seconds / 2.0
    }
}

/// Which of the values that share a point is drawn.
#[derive(Clone, Copy)]
enum Keep {
    Highest,
    Mean,
}

struct Timeline {
    lines: Vec<Line>,
    end_seconds: f64,
    /// What a point stands for, in words.
    resolution: String,
}

impl Timeline {
    fn new(all: &[Series], keep: Keep, samples: impl Fn(&Run) -> Vec<Sample>) -> Self {
        let mut by_series: Vec<Vec<_>> =
            all.iter().map(|one| one.shown().runs.iter().map(&samples).collect()).collect();
        let usual = Spread::of(all.iter().flat_map(|one| &one.shown().runs).filter_map(interval_seconds));
        let (finest, interval) = usual.map_or((1.0, 1.0), |usual| (usual.low, usual.high));
        by_series.iter_mut().flatten().for_each(|run| fold_remainder(run, interval));
        let ends =
            by_series.iter().flatten().flatten().map(|sample| sample.start_seconds + sample.length_seconds);
        let end_seconds = ends.fold(0.0, f64::max);
        let slot = interval * (end_seconds / interval / (MAX_POINTS + 1.0)).ceil().max(1.0);
        let lines = by_series.iter().enumerate().map(|(index, runs)| Line {
            label: shown_label(index, all),
            points: points(runs, slot, keep, index as f64 / all.len() as f64),
        });
        let resolution = match keep {
            _ if slot < finest * 1.1 => format!("each {} s", axis::short(slot)),
            Keep::Highest => format!("the worst {} s of each {}", axis::short(finest), axis::short(slot)),
            Keep::Mean => format!("the mean of each {} s", axis::short(slot)),
        };
        Self { lines: lines.collect(), end_seconds, resolution }
    }

    fn draw(&self, all: &[Series], id: &str, title: &str, y: Axis) -> Option<Chart> {
        let x = Axis::time([self.end_seconds].into_iter());
        let plot = Plot { lines: &self.lines, x, x_title: "time into the run", y, limit: None };
        plot.draw(format!("time-{id}"), title, &subtitle(all, &self.resolution))
    }
}

/// How long a run's intervals are meant to be, which in a bare log they are only roughly.
fn interval_seconds(run: &Run) -> Option<f64> {
    if run.result.is_some() {
        return Some(1.0);
    }
    let moments = Kind::BOTH.into_iter().filter_map(|kind| run.latency(kind)).flat_map(|one| &one.moments);
    let usual = Spread::of(moments.map(|moment| moment.length_seconds))?.median;
    Some(if usual > 0.9 { usual.round() } else { usual.max(0.001) })
}

/// A run often ends with a sliver of an interval, whose few samples would make a point of their own.
fn fold_remainder(run: &mut [Sample], interval: f64) {
    if let [.., before, last] = run
        && last.length_seconds < interval.min(before.length_seconds) / 2.0
        && last.start_seconds - before.start_seconds < interval * 1.5
    {
        *last = Sample { value: last.value, ..*before };
    }
}

/// `phase`, from 0 to 1, keeps one series' markers from covering another's.
fn points(runs: &[Vec<Sample>], slot: f64, keep: Keep, phase: f64) -> Vec<Option<Point>> {
    let mut slots: Vec<Vec<Vec<Sample>>> = Vec::new();
    for (run, samples) in runs.iter().enumerate() {
        for &sample in samples {
            let index = (sample.middle_seconds() / slot).min(MAX_POINTS + 1.0) as usize;
            slots.resize(slots.len().max(index + 1), vec![Vec::new(); runs.len()]);
            slots[index][run].push(sample);
        }
    }
    let reduce = |samples: &Vec<Sample>| {
        let values = samples.iter().map(|sample| sample.value);
        match keep {
            Keep::Highest => values.reduce(f64::max),
            Keep::Mean => values.reduce(|a, b| a + b).map(|sum| sum / samples.len() as f64),
        }
    };
    let stride = slots.len().div_ceil(MARKERS_PER_LINE).max(1);
    let is_empty = |index: usize| slots.get(index).is_none_or(|runs| runs.iter().all(Vec::is_empty));
    let point = |(index, runs): (usize, &Vec<Vec<Sample>>)| {
        let Spread { low, median, high } = Spread::of(runs.iter().filter_map(reduce))?;
        let x = Spread::of(runs.iter().flatten().map(Sample::middle_seconds))?.median;
        let is_alone = is_empty(index.wrapping_sub(1)) && is_empty(index + 1);
        let has_marker = is_alone || index % stride == (phase * stride as f64) as usize;
        Some(Point {
            x,
            y: median,
            range: (low, high),
            tip: has_marker.then(|| figure(median)),
            is_marked: false,
        })
    };
    slots.iter().enumerate().map(point).collect()
}

/// One for each kind of latency, on the same axes.
pub(super) fn latency(all: &[Series]) -> Vec<Chart> {
    let both = Kind::BOTH.map(|kind| {
        Timeline::new(all, Keep::Highest, |run| {
            let moments = run.latency(kind).into_iter().flat_map(|latency| &latency.moments);
            moments.filter_map(|one| Some(Sample::new(one.p99_ms?, one))).collect()
        })
    });
    let charts = Kind::BOTH.into_iter().zip(&both).filter_map(|(kind, timeline)| {
        let y = Axis::log(both.iter().flat_map(|one| lines::ys(&one.lines)), axis::duration);
        timeline.draw(all, kind.id(), &format!("{} p99 over time", latency_name(kind, all)), y)
    });
    charts.collect()
}

/// `value` is given each of a result's seconds, and its length.
fn by_second(all: &[Series], keep: Keep, value: fn(&RunResult, &Second, f64) -> Option<f64>) -> Timeline {
    Timeline::new(all, keep, |run| {
        let Some((result, ack)) = run.result.as_ref().zip(run.latency(Kind::Ack)) else { return Vec::new() };
        // A rate over what is left of the last second would mostly be noise.
        let whole =
            result.seconds.iter().zip(&ack.moments).filter(|(_, moment)| moment.length_seconds >= 0.5);
        let samples = whole.filter_map(|(second, moment)| {
            Some(Sample::new(value(result, second, moment.length_seconds)?, moment))
        });
        samples.collect()
    })
}

fn megabytes(result: &RunResult, records: u64) -> f64 {
    records as f64 * f64::from(result.settings.record_bytes) / 1e6
}

fn from_zero(all: &[Series], timeline: &Timeline, id: &str, title: &str) -> Option<Chart> {
    timeline.draw(all, id, title, Axis::from_zero(lines::ys(&timeline.lines), axis::short))
}

pub(super) fn throughput(all: &[Series]) -> Option<Chart> {
    let written =
        by_second(all, Keep::Mean, |run, second, length| Some(megabytes(run, second.records) / length));
    from_zero(all, &written, "throughput", "Written over time, MB/s")
}

pub(super) fn memory(all: &[Series]) -> Option<Chart> {
    let resident =
        by_second(all, Keep::Highest, |_, second, _| Some(second.broker_resident_bytes? as f64 / 1e6));
    from_zero(all, &resident, "memory", "Broker memory over time, MB")
}

/// Only of runs that began with a backlog.
pub(super) fn backlog(all: &[Series]) -> Option<Chart> {
    let unread = by_second(all, Keep::Highest, |run, second, _| {
        run.settings.backlog_bytes.map(|_| megabytes(run, second.backlog_records))
    });
    from_zero(all, &unread, "backlog", "Unread over time, MB")
}
