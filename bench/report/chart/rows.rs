//! Charts with a row for each series: a bar to the median of a figure, or a marker for each run.

use super::axis::{self, Axis};
use super::canvas::{self, Chart, Colour, GRID, INK, Label, MARGIN, SOFT, WIDTH, at, stroke, text};
use super::{direction, shown_label, subtitle};
use crate::report::figure;
use crate::report::figures::{Figure, Spread};
use crate::report::series::Series;

const FIRST_BASELINE: f64 = 72.0;
const BAR_HEIGHT: f64 = 14.0;
/// From the top of one row's drawing to the next row's name.
const ROW_GAP: f64 = 38.0;

struct Row {
    label: Label,
    values: Vec<f64>,
    spread: Option<Spread>,
}

/// `None` if no series has the figure.
fn rows(all: &[Series], shown: Figure) -> Option<Vec<Row>> {
    let row = |(index, series): (usize, &Series)| Row {
        label: shown_label(index, all),
        values: shown.values(series.shown()),
        spread: shown.over(series.shown()),
    };
    let rows: Vec<_> = all.iter().enumerate().map(row).collect();
    rows.iter().any(|row| row.spread.is_some()).then_some(rows)
}

/// Each row's name and `value`, and under them what `draw` makes at that height. Also gives the bottom.
fn stack(
    rows: &[Row],
    value: impl Fn(Spread) -> String,
    draw: impl Fn(&Row, Spread, f64) -> String,
) -> (String, f64) {
    let (mut svg, mut y) = (String::new(), FIRST_BASELINE);
    for row in rows {
        let value = row.spread.map_or_else(|| "not measured".into(), &value);
        svg += &INK.paint(&text(WIDTH - MARGIN, y, r#" text-anchor="end" font-weight="600""#, &value));
        let (label, baseline) =
            row.label.draw(MARGIN, y, WIDTH - 2.0 * MARGIN - canvas::width_of(&value) * 1.2 - 8.0);
        svg += &label;
        svg.extend(row.spread.map(|spread| draw(row, spread, baseline + 7.0)));
        y = baseline + 7.0 + ROW_GAP;
    }
    (svg, y - ROW_GAP + BAR_HEIGHT)
}

pub(super) fn bars(all: &[Series], shown: Figure, id: &str, title: &str) -> Option<Chart> {
    let rows = rows(all, shown)?;
    let most =
        rows.iter().flat_map(|row| &row.values).fold(f64::MIN_POSITIVE, |most, &value| most.max(value));
    let length = |value: f64| at((value / most).max(0.0) * (WIDTH - 2.0 * MARGIN));
    let value = |spread: Spread| format!("{} {}", figure(spread.median), shown.unit());
    let (svg, bottom) = stack(&rows, value, |row, Spread { low, median, high }, y| {
        let width = length(median).max(1.0);
        let bar = format!(r#"<rect x="{MARGIN}" y="{y}" width="{width}" height="{BAR_HEIGHT}" rx="2"/>"#);
        let (left, right) = (at(MARGIN + length(low)), at(MARGIN + length(high)));
        let whisker = format!("M{left} {}v8m0-4H{right}m0-4v8", y + 3.0);
        let whisker = (right - left >= 1.0).then(|| INK.paint(&stroke(&whisker, r#" stroke-width="1.3""#)));
        Colour::of_series(row.label.index).paint(&bar) + &whisker.unwrap_or_default()
    });
    Some(Chart::new(id.into(), title, &subtitle(all, direction(shown)), &svg, bottom + MARGIN))
}

pub(super) fn spread(all: &[Series], shown: Figure) -> Option<Chart> {
    const INSET: f64 = MARGIN + 16.0;
    let rows = rows(all, shown)?;
    let values = rows.iter().flat_map(|row| &row.values).copied();
    let scale = match shown.unit() {
        "ms" => Axis::log(values, axis::duration),
        _ => Axis::from_zero(values, axis::short),
    };
    let x = |value: f64| at(INSET + scale.share(value) * (WIDTH - 2.0 * INSET));
    let value = |spread: Spread| match [spread.low, spread.high].map(figure) {
        [low, high] if low == high => format!("{low} {}", shown.unit()),
        [low, high] => format!("{low} to {high} {}", shown.unit()),
    };
    let (mut svg, bottom) = stack(&rows, value, |row, spread, top| {
        let (index, y) = (row.label.index, top + BAR_HEIGHT / 2.0);
        let ticks: String =
            scale.ticks.iter().map(|(value, _)| format!("M{} {}v10", x(*value), y - 5.0)).collect();
        let track = GRID.paint(&stroke(&format!("M{INSET} {y}H{}{ticks}", WIDTH - INSET), ""));
        let range = format!("M{} {y}H{}", x(spread.low), x(spread.high));
        let mut runs = stroke(&range, r#" stroke-width="14" stroke-linecap="round" stroke-opacity=".2""#);
        runs.extend(row.values.iter().map(|&value| canvas::marker(index, x(value), y, &figure(value))));
        track + &Colour::of_series(index).paint(&runs)
    });
    let stride = if scale.ticks.len() > 6 { 2 } else { 1 };
    let labels = scale.ticks.iter().step_by(stride);
    let labels =
        labels.map(|(value, label)| text(x(*value), bottom + 18.0, r#" text-anchor="middle""#, label));
    svg += &SOFT.paint(&labels.collect::<String>());
    let (id, title) = (format!("spread-{}", shown.id()?), format!("{} in each run", shown.name(all)));
    Some(Chart::new(id, &title, &subtitle(all, direction(shown)), &svg, bottom + 18.0 + MARGIN))
}
