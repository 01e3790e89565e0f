//! The top of the page: what was run, and a card for each series with the few figures that matter most.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use super::figures::{Figure, Spread};
use super::latency::Kind;
use super::result::RunResult;
use super::series::{self, Series};
use super::sweep_file::Goal;
use super::{chart, count, escape, figure};

const HEADLINE_FIGURES: usize = 4;
/// A smaller ratio is not called higher or lower.
const ALIKE: f64 = 1.02;
/// The formatter has four digits for the year.
const YEAR_10000_MS: u64 = 253_402_300_800_000;

/// What `describe` says of every run, if that is one thing.
fn shared(all: &[Series], describe: impl Fn(&RunResult) -> Option<String>) -> Option<String> {
    let results = all.iter().flat_map(Series::runs).filter_map(|run| run.result.as_ref());
    let mut texts: BTreeSet<_> = results.map(describe).collect();
    texts.pop_first().filter(|_| texts.is_empty())?
}

pub(super) fn title(all: &[Series]) -> String {
    match shared(all, |result| Some(result.settings.workload.clone())) {
        Some(workload) if series::has_rates(all) => format!("The {workload} workload at rising rates"),
        Some(workload) => format!("The {workload} workload"),
        None => "Runs compared".into(),
    }
}

fn counted(number: u64, noun: &str) -> Option<String> {
    Some(format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" }))
}

/// The load and the machine, as far as the runs share them.
pub(super) fn facts(all: &[Series]) -> Vec<String> {
    let facts: [fn(&RunResult) -> Option<String>; 8] = [
        |run| {
            run.settings
                .rate
                .map_or(Some("full speed".into()), |rate| Some(format!("{} requests a second", count(rate))))
        },
        |run| {
            let records = counted(run.settings.records_per_request(), "record")?;
            Some(format!("{records} of {} B a request", count(run.settings.record_bytes)))
        },
        |run| {
            Some(format!(
                "a commit every {}",
                counted(run.settings.transactions?.commit_every.into(), "record")?
            ))
        },
        |run| counted(run.settings.producers.into(), "producer"),
        |run| counted(u64::from(run.settings.partitions) * u64::from(run.settings.topics), "partition"),
        |run| counted(run.settings.replication_factor.try_into().ok()?, "replica"),
        |run| {
            let hardware = serde_json::json!(run.hardware);
            Some(format!("{} of {}", counted(hardware["cpus"].as_u64()?, "CPU")?, hardware["cpu"].as_str()?))
        },
        |run| {
            let started = UNIX_EPOCH + Duration::from_millis(run.started_unix_ms.min(YEAR_10000_MS - 1));
            Some(humantime::format_rfc3339_seconds(started).to_string().split_once('T')?.0.into())
        },
    ];
    facts.into_iter().filter_map(|fact| shared(all, fact)).collect()
}

pub(super) fn headline_figures(all: &[Series]) -> Vec<Figure> {
    let runs = || all.iter().flat_map(|series| &series.shown().runs);
    let mut results = runs().filter_map(|run| run.result.as_ref());
    let (cpu, ack) = (Figure::fullest_cpu(all), Kind::Ack);
    let mut figures = match results.any(|result| result.settings.rate.is_none()) {
        true => vec![Figure::DRAIN, Figure::THROUGHPUT, cpu, Figure::p99(ack), Figure::MEMORY],
        false => vec![Figure::DRAIN, Figure::p50(ack), Figure::p99(ack), Figure::p99(Kind::EndToEnd), cpu],
    };
    figures.splice(..0, [Figure::COMMITS, Figure::COMMIT_P99, Figure::TRANSACTION_P99]);
    if runs().filter_map(|run| run.result.as_ref()).any(|result| result.errors.leader_changes > 0) {
        figures.insert(0, Figure::GAP);
    }
    figures.retain(|figure| runs().any(|run| figure.of(run).is_some()));
    figures.truncate(HEADLINE_FIGURES);
    figures
}

pub(super) fn cards(all: &[Series]) -> String {
    let figures = headline_figures(all);
    let cards = all.iter().enumerate().map(|(index, series)| {
        let highest = series::has_rates(all).then(|| highest_rate_row(index, all));
        let rows = highest.into_iter().chain(figures.iter().map(|&figure| figure_row(figure, index, all)));
        let rows: String = rows.take(HEADLINE_FIGURES).collect();
        let step = series.shown();
        let runs = match step.runs.len() {
            1 => "1 run".into(),
            runs => format!("median of {runs} runs"),
        };
        let rate = series::shown_rate(all).filter(|_| series::has_rates(all));
        let rate = rate.map(|rate| format!(" at {}/s", count(rate))).unwrap_or_default();
        let role = if index == 0 && all.len() > 1 { ", the baseline" } else { "" };
        let marks =
            if step.is_marked() { format!("<p class=mark>{}</p>", step.marks()) } else { String::new() };
        format!(
            "<article class=card><header><h2>{}<bdi>{}</bdi></h2><p>{runs}{rate}{role}</p>{marks}</header>\
             <dl>{rows}</dl></article>\n",
            chart::key(index),
            escape(&series::shown_name(series, all))
        )
    });
    let cards: String = cards.collect();
    let footnote = match cards.contains("*</span>") {
        true => {
            "<p class=note>* Its range over the repeats overlaps the baseline's, so this may be chance.</p>\n"
        }
        false => "",
    };
    format!("<div class=cards>\n{cards}</div>\n{footnote}")
}

fn figure_row(shown: Figure, index: usize, all: &[Series]) -> String {
    let [own, baseline] = [index, 0].map(|index| shown.over(all[index].shown()));
    let change = own.zip(baseline).filter(|_| index > 0).map(|pair| change(pair, shown.higher_is_better()));
    row(&shown.name(all), own.map(|own| (figure(own.median), shown.unit())), change)
}

fn highest_rate_row(index: usize, all: &[Series]) -> String {
    let [own, baseline] = [index, 0].map(|index| all[index].highest_held_rate(&[]));
    let name = match series::goals(all)[..] {
        [Goal { p99_ns: Some(ns), .. }] => {
            format!("Top rate, p99 ≤ {}", chart::duration(ns as f64 / 1e6))
        }
        _ => "Highest rate held".into(),
    };
    let spread = |rate: Option<u32>| Spread::of(rate.map(f64::from));
    let change = spread(own).zip(spread(baseline)).filter(|_| index > 0).map(|pair| change(pair, true));
    row(&name, own.map(|rate| (count(rate), "a second")), change)
}

fn row(name: &str, value: Option<(String, &str)>, change: Option<String>) -> String {
    let value = value.map_or_else(|| "<b>-</b>".into(), |(number, unit)| format!("<b>{number}</b> {unit}"));
    format!("<div><dt>{}</dt><dd>{value}{}</dd></div>", escape(name), change.unwrap_or_default())
}

/// It is called better or worse only if no repeat says otherwise.
fn change((own, baseline): (Spread, Spread), higher_is_better: bool) -> String {
    let ratio = own.median / baseline.median;
    if !ratio.is_normal() {
        return String::new();
    }
    let (times, direction) = if ratio < 1.0 { (1.0 / ratio, "lower") } else { (ratio, "higher") };
    let amount = match times {
        ..ALIKE => return "<span>the same</span>".into(),
        ALIKE..1.1 => format!("{times:.2}"),
        1.1..10.0 => format!("{times:.1}"),
        _ => count(times.round() as u64),
    };
    if own.low <= baseline.high && baseline.low <= own.high {
        return format!("<span>{amount}× {direction}*</span>");
    }
    let verdict = if (ratio > 1.0) == higher_is_better { "better" } else { "worse" };
    format!("<span class={verdict}>{amount}× {direction}</span>")
}
