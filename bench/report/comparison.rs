//! The tables and warnings of a comparison, which the terminal and the page both show.

use std::collections::{BTreeMap, BTreeSet};

use super::figures::{Figure, Spread};
use super::latency::Kind;
use super::series::{self, Series, Step};
use super::table::{self, Rows};
use super::{count, figure, plain};

/// The first column names the rows, and each of the others is a series.
pub(super) struct Table {
    pub(super) title: String,
    pub(super) heading: Vec<Cell>,
    pub(super) rows: Vec<Vec<Cell>>,
}

#[derive(Default)]
pub(super) struct Cell {
    pub(super) text: String,
    /// To the first series.
    pub(super) ratio: Option<String>,
    /// Over repeats.
    pub(super) range: Option<String>,
    /// Empty if there are none.
    pub(super) marks: String,
}

pub(super) struct Comparison {
    pub(super) figures: Table,
    /// Empty unless a series has several rates.
    pub(super) by_rate: Vec<Table>,
    pub(super) differences: Table,
    pub(super) shared: Table,
    pub(super) warnings: Vec<String>,
}

impl Cell {
    fn of(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    fn figure(spread: Option<Spread>, baseline: Option<Spread>) -> Self {
        let Some(Spread { low, median, high }) = spread else { return Self::of("-") };
        let baseline = baseline.map(|baseline| baseline.median).filter(|&baseline| baseline > 0.0);
        let [low, high] = [low, high].map(figure);
        Self {
            ratio: baseline.map(|baseline| figure(median / baseline)),
            range: (low != high).then(|| format!("{low} to {high}")),
            ..Self::of(figure(median))
        }
    }

    fn for_terminal(&self) -> String {
        let ratio = self.ratio.as_ref().map(|ratio| format!(" ({ratio}x)")).unwrap_or_default();
        let marks = if self.marks.is_empty() { String::new() } else { format!(" ({})", self.marks) };
        format!("{}{ratio}{marks}", self.text)
    }
}

impl Table {
    fn new(title: String, corner: &str, columns: impl Iterator<Item = Cell>) -> Self {
        Self { title, heading: row(corner, columns), rows: Vec::new() }
    }

    fn text(&self) -> String {
        let rows = [&self.heading].into_iter().chain(&self.rows);
        let rows: Rows = rows.map(|row| row.iter().map(Cell::for_terminal).collect()).collect();
        format!("{}\n{}", self.title, table::render(&rows))
    }

    /// The same table with ranges for figures; `None` if it has none.
    fn ranges_text(&self) -> Option<String> {
        let varied = self.rows.iter().filter(|row| row.iter().any(|cell| cell.range.is_some()));
        let ranges = |row: &Vec<Cell>| {
            row.iter().map(|cell| cell.range.as_ref().unwrap_or(&cell.text).clone()).collect()
        };
        let rows: Rows = [&self.heading].into_iter().chain(varied).map(ranges).collect();
        (rows.len() > 1).then(|| format!("Lowest and highest of the repeats\n{}", table::render(&rows)))
    }
}

fn row(name: impl Into<String>, cells: impl Iterator<Item = Cell>) -> Vec<Cell> {
    [Cell::of(name)].into_iter().chain(cells).collect()
}

impl Comparison {
    pub(super) fn new(all: &[Series]) -> Self {
        let (differences, shared) = settings(all);
        let kinds = Kind::BOTH.into_iter().filter(|_| series::has_rates(all));
        let by_rate =
            kinds.map(|kind| by_rate(all, Figure::p99(kind))).filter(|table| !table.rows.is_empty());
        let warnings = unlike(all).into_iter().chain(all.iter().flat_map(warnings)).collect();
        Self { figures: figures(all), by_rate: by_rate.collect(), differences, shared, warnings }
    }

    pub(super) fn text(&self) -> String {
        let mut parts: Vec<_> = self.by_rate.iter().chain([&self.figures]).map(Table::text).collect();
        parts.extend(self.figures.ranges_text());
        if !self.differences.rows.is_empty() {
            parts.push(self.differences.text());
        } else if self.figures.heading.len() > 2 && !self.shared.rows.is_empty() {
            parts.push("The runs had the same settings and hardware.\n".into());
        }
        let warnings: String =
            self.warnings.iter().map(|text| format!("Warning: {}\n", plain(text))).collect();
        parts.join("\n") + &warnings
    }
}

fn figures(all: &[Series]) -> Table {
    let names =
        all.iter().map(|one| Cell { marks: one.shown().marks(), ..Cell::of(series::shown_name(one, all)) });
    let title = match series::shown_rate(all) {
        Some(rate) => format!("Figures at {} requests a second", count(rate)),
        None => "Figures".into(),
    };
    let mut table = Table::new(title, "", names);
    if all.iter().any(|series| series.shown().runs.len() > 1) {
        let counts = all.iter().map(|series| Cell::of(series.shown().runs.len().to_string()));
        table.rows.push(row("Median of this many runs", counts));
    }
    for figure in Figure::all() {
        table.rows.extend(figure_row(
            figure.name_and_unit(all),
            figure,
            all.iter().map(|one| Some(one.shown())),
        ));
    }
    table
}

/// `None` if no step has the figure.
fn figure_row<'a>(
    name: String,
    figure: Figure,
    steps: impl Iterator<Item = Option<&'a Step>>,
) -> Option<Vec<Cell>> {
    let spreads: Vec<_> = steps.map(|step| figure.over(step?)).collect();
    let cells =
        spreads.iter().enumerate().map(|(index, &own)| Cell::figure(own, spreads[0].filter(|_| index > 0)));
    spreads.iter().any(Option::is_some).then(|| row(name, cells))
}

fn by_rate(all: &[Series], figure: Figure) -> Table {
    let title = format!("{} by rate, ms", figure.name(all));
    let mut table = Table::new(title, "Requests a second", all.iter().map(|series| Cell::of(&series.name)));
    for rate in
        all.iter().flat_map(|series| &series.steps).filter_map(|step| step.rate).collect::<BTreeSet<_>>()
    {
        let steps = || all.iter().map(|series| series.step_at(Some(rate)));
        if let Some(mut row) = figure_row(count(rate), figure, steps()) {
            for (cell, step) in row[1..].iter_mut().zip(steps()) {
                cell.marks = step.map(Step::marks).unwrap_or_default();
            }
            table.rows.push(row);
        }
    }
    if !table.rows.is_empty() {
        let highest = all
            .iter()
            .map(|series| Cell::of(series.highest_held_rate(&[]).map_or_else(|| "none".into(), count)));
        table.rows.push(row("Highest rate held", highest));
    }
    table
}

/// Those that differ, and those that are shared. A bare log has none, which is no difference.
fn settings(all: &[Series]) -> (Table, Table) {
    let conditions: Vec<_> = all.iter().map(Series::conditions).collect();
    let names = all.iter().map(|series| Cell::of(&series.name));
    let mut differences = Table::new("Where the settings differ".into(), "Setting", names);
    let mut shared = Table::new("Shared settings".into(), "Setting", [Cell::of("Value")].into_iter());
    for name in conditions.iter().flat_map(BTreeMap::keys).collect::<BTreeSet<_>>() {
        let known = conditions.iter().filter(|own| !own.is_empty());
        let values: BTreeSet<_> = known.map(|own| own.get(name)).collect();
        if values.len() == 1 {
            shared.rows.push(row(name, values.into_iter().flatten().map(Cell::of)));
        } else {
            let cells = conditions.iter().map(|own| Cell::of(own.get(name).map_or("-", String::as_str)));
            differences.rows.push(row(name, cells));
        }
    }
    (differences, shared)
}

fn unlike(all: &[Series]) -> Option<String> {
    let results = all.iter().filter_map(|series| series.shown().runs[0].result.as_ref());
    let loads: BTreeSet<_> =
        results.map(|result| (&result.settings.workload, result.settings.rate)).collect();
    // Brokers need different topic settings to do the same work.
    let is_reshaped = all.iter().any(|series| series.shape_against(&all[0], &["topic_config"]).is_some());
    (loads.len() > 1 || is_reshaped)
        .then(|| "The series ran different loads or rates, so their ratios are not like for like.".into())
}

/// A sentence for each kind of mark, from the first run that has it.
fn warnings(series: &Series) -> Vec<String> {
    let mut by_mark = BTreeMap::new();
    for (run, result) in series.runs().filter_map(|run| Some((run, run.result.as_ref()?))) {
        for (mark, warning) in result.marks.iter().zip(result.warnings()) {
            by_mark.entry(mark.name()).or_insert((0, run.path.file_name().unwrap_or_default(), warning)).0 +=
                1;
        }
    }
    let (name, total) = (&series.name, series.runs().count());
    let sentences = by_mark.into_values().map(|(marked, first, warning)| match (marked, total) {
        (_, 1) => format!("{name}: {warning}."),
        (1, _) => format!("{name}, in run {}: {warning}.", first.display()),
        _ => format!("{name}, in run {} and {} more: {warning}.", first.display(), marked - 1),
    });
    let is_assumed = series.runs().any(|run| run.unit_is_assumed);
    let unit =
        is_assumed.then(|| format!("{name}: the log has no unit, and was read as nanoseconds; see --unit."));
    let unfinished = series
        .is_unfinished()
        .then(|| format!("{name}: the sweep did not finish, so its limit may be higher."));
    sentences.chain(unit).chain(unfinished).collect()
}
