//! The charts against percentile and against rate.

use super::axis::{self, Axis};
use super::canvas::{Chart, Label};
use super::lines::{self, Line, Plot, Point};
use super::{direction, shown_label, subtitle};
use crate::load::series::histogram;
use crate::report::figures::{Figure, Spread, latency_name};
use crate::report::latency::{Kind, milliseconds_at};
use crate::report::series::{self, Series, Step};
use crate::report::sweep_file::Goal;
use crate::report::{count, figure};

const POINTS_PER_NINE: u32 = 24;

/// One for each kind of latency, on the same axes.
pub(super) fn by_percentile(all: &[Series]) -> Vec<Chart> {
    let both = Kind::BOTH.map(|kind| -> Vec<_> {
        let line =
            |index| Line { label: shown_label(index, all), points: percentiles(all[index].shown(), kind) };
        (0..all.len()).map(line).collect()
    });
    let charts = Kind::BOTH.into_iter().zip(&both).filter_map(|(kind, lines)| {
        let y = Axis::log(both.iter().flat_map(|lines| lines::ys(lines)), axis::duration);
        Plot { lines, x: Axis::percentiles(), x_title: "percentile", y, limit: None }.draw(
            format!("percentiles-{}", kind.id()),
            &format!("{} by percentile", latency_name(kind, all)),
            &subtitle(all, "lower is better"),
        )
    });
    charts.collect()
}

fn percentiles(step: &Step, kind: Kind) -> Vec<Option<Point>> {
    let repeats: Vec<_> = step.runs.iter().filter_map(|run| Some(&run.latency(kind)?.total_ns)).collect();
    let mut merged = histogram();
    repeats.iter().for_each(|repeat| merged.add(*repeat).expect("they have the same bounds"));
    // A curve ends where its samples do: a thousand of them say nothing of the 99.99th percentile.
    let nines = (0..=4 * POINTS_PER_NINE).map(|point| f64::from(point) / f64::from(POINTS_PER_NINE));
    let known = nines.take_while(|&nines| nines <= (merged.len() as f64).log10());
    let points = known.map(|nines| {
        let quantile = 1.0 - 10f64.powf(-nines);
        let y = milliseconds_at(&merged, quantile)?;
        let spread = Spread::of(repeats.iter().filter_map(|repeat| milliseconds_at(repeat, quantile)))?;
        let has_marker = nines.fract() == 0.0 && (nines > 0.0 || merged.len() < 10);
        let tip =
            has_marker.then(|| format!("p{:.*}: {} ms", (nines - 2.0) as usize, quantile * 100.0, figure(y)));
        Some(Point { x: nines, y, range: (spread.low, spread.high), tip, is_marked: false })
    });
    points.collect()
}

pub(super) fn by_rate(all: &[Series], shown: Figure) -> Option<Chart> {
    let point = |step: &Step| {
        let (rate, Spread { low, median, high }) = (step.rate?, shown.over(step)?);
        let tip = format!("{}/s: {} {} {}", count(rate), figure(median), shown.unit(), step.marks());
        let tip = Some(tip.trim_end().into());
        Some(Point { x: rate.into(), y: median, range: (low, high), tip, is_marked: step.is_marked() })
    };
    let line = |(index, series): (usize, &Series)| Line {
        label: Label { index, name: series.name.clone(), marks: series.marks() },
        points: series.steps.iter().map(point).collect(),
    };
    let lines: Vec<_> = all.iter().enumerate().map(line).collect();
    let limit_ms = match series::goals(all)[..] {
        [Goal { latency, p99_ns: Some(ns) }] if Figure::p99(latency).id() == shown.id() => {
            Some(ns as f64 / 1e6)
        }
        _ => None,
    };
    let limit = limit_ms.map(|ms| (ms, format!("limit: {}", axis::duration(ms))));
    let (y, title) = match shown.unit() {
        "ms" => (Axis::log(lines::ys(&lines).chain(limit_ms), axis::duration), shown.name(all)),
        _ => (Axis::fitting(lines::ys(&lines), axis::short), shown.name_and_unit(all)),
    };
    let x = Axis::fitting(lines::xs(&lines), axis::short);
    let x_title =
        if x.is_log() { "requests a second offered, log scale" } else { "requests a second offered" };
    let rings =
        if all.iter().any(|series| !series.marks().is_empty()) { "; a ring is a marked run" } else { "" };
    Plot { lines: &lines, x, x_title, y, limit }.draw(
        format!("rate-{}", shown.id()?),
        &format!("{title} against rate"),
        &format!("{}{rings}", direction(shown)),
    )
}
