//! Which charts a comparison has, in the order of the page. One with nothing to show is left out.
//!
//! Every chart names its series with their marks, so that none can be passed on without them.

mod axis;
mod canvas;
mod curves;
mod lines;
mod rows;
mod time;

pub(super) use self::axis::duration;
use self::canvas::{Chart, Label};
pub(super) use self::canvas::{key, style};
use super::figures::Figure;
use super::latency::Kind;
use super::series::{self, Series};
use super::{count, summary};

const PERCENTILES: &str = "Latency by percentile";

pub(super) struct Section {
    pub(super) title: &'static str,
    pub(super) note: String,
    pub(super) charts: Vec<Chart>,
}

pub(super) fn sections(all: &[Series]) -> Vec<Section> {
    let mut sections = vec![by_percentile(all), over_time(all), throughput_and_cost(all), spread(all)];
    if is_full_speed(all) {
        sections[..3].rotate_right(1);
    }
    sections.insert(0, against_rate(all));
    sections.retain(|section| !section.charts.is_empty());
    sections
}

/// The percentile charts side by side, as one file.
pub(super) fn percentiles(sections: &[Section]) -> Option<String> {
    let section = sections.iter().find(|section| section.title == PERCENTILES)?;
    Some(Chart::beside(&section.charts, PERCENTILES).standalone())
}

fn is_full_speed(all: &[Series]) -> bool {
    all.iter().flat_map(Series::runs).any(|run| run.result.is_some() && run.rate().is_none())
}

fn has_repeats(all: &[Series]) -> bool {
    all.iter().any(|series| series.shown().runs.len() > 1)
}

/// `note`, and `on_repeats` after it if there are any.
fn section(
    all: &[Series],
    title: &'static str,
    [note, on_repeats]: [&str; 2],
    charts: Vec<Chart>,
) -> Section {
    Section {
        title,
        note: if has_repeats(all) { format!("{note} {on_repeats}") } else { note.into() },
        charts,
    }
}

fn against_rate(all: &[Series]) -> Section {
    let [ack, e2e] = Kind::BOTH;
    let latencies = [Figure::p99(ack), Figure::p99(e2e), Figure::p50(ack), Figure::p50(e2e)];
    let figures = latencies.into_iter().chain([Figure::THROUGHPUT, Figure::fullest_cpu(all)]);
    let charts = figures.filter(|_| series::has_rates(all)).filter_map(|figure| curves::by_rate(all, figure));
    let notes = [
        "Each point is a run at a fixed rate. The sections after this one show one of those rates.",
        "With repeats, the point is their median and the band their range.",
    ];
    section(all, "Latency against rate", notes, charts.collect())
}

fn by_percentile(all: &[Series]) -> Section {
    let note = if all.iter().flat_map(Series::runs).any(|run| run.result.is_none()) {
        "A bare log shows whatever its tool timed, which may leave out the wait before a request was sent."
    } else if is_full_speed(all) {
        "At full speed a request is timed from when it was sent, so latency mostly shows how much is in flight."
    } else {
        "Timed from when each request was due, so a stall counts against every request that it delayed."
    };
    let on_repeats = "The line is all the repeats' samples together, and the band spans the single runs.";
    section(all, PERCENTILES, [note, on_repeats], curves::by_percentile(all))
}

fn over_time(all: &[Series]) -> Section {
    let notes = [
        "The 99th percentile of each interval. A line breaks where nothing was answered.",
        "The line is the median of the repeats, and the band their range.",
    ];
    section(all, "Latency over time", notes, time::latency(all))
}

fn throughput_and_cost(all: &[Series]) -> Section {
    let cpu = Figure::fullest_cpu(all);
    let (title, counted) = match cpu.id() == Figure::CPU.id() {
        true => ("Broker CPU per GB", "the time of the broker's threads"),
        false => {
            ("Broker's cores busy, per GB", "all that ran on the broker's cores, the kernel's work included")
        }
    };
    let charts = [
        rows::bars(all, Figure::COMMITS, "commits", "Commits a second"),
        rows::bars(all, Figure::THROUGHPUT, "throughput", "Written"),
        rows::bars(all, cpu, "cpu", title),
        time::throughput(all),
        time::memory(all).or_else(|| rows::bars(all, Figure::MEMORY, "memory", "Broker peak memory")),
        rows::bars(all, Figure::DRAIN, "drain", "Backlog drained"),
        time::backlog(all),
    ];
    let notes = [
        &format!("Bytes are those of acknowledged record values, and CPU is {counted}."),
        "Bars and lines are the median of the repeats, and whiskers and bands their range.",
    ];
    section(all, "Throughput and cost", notes, charts.into_iter().flatten().collect())
}

fn spread(all: &[Series]) -> Section {
    let figures = summary::headline_figures(all).into_iter().filter(|_| has_repeats(all));
    let note = "A marker for each run. Where two series overlap, the difference between them may be chance.";
    let charts = figures.filter_map(|figure| rows::spread(all, figure)).collect();
    Section { title: "Spread over repeated runs", note: note.into(), charts }
}

fn shown_label(index: usize, all: &[Series]) -> Label {
    Label { index, name: series::shown_name(&all[index], all), marks: all[index].shown().marks() }
}

fn direction(figure: Figure) -> &'static str {
    if figure.higher_is_better() { "higher is better" } else { "lower is better" }
}

fn subtitle(all: &[Series], remark: &str) -> String {
    series::shown_rate(all)
        .map_or_else(|| remark.into(), |rate| format!("{} requests/s; {remark}", count(rate)))
}
