//! Percentile curves as SVG: acknowledgement and end-to-end latency side by side, on shared log axes.
//!
//! The background is transparent and every colour is a mid-tone, so one file suits light and dark pages.

use hdrhistogram::Histogram;

use super::escape;
use super::files::Run;

pub(super) const MAX_RUNS: usize = 8;
/// A colour and a dash pattern for each run, so that the curves can be told apart without colour too.
const STROKES: [(&str, &str); MAX_RUNS] = [
    ("#d9730d", "9 4"),
    ("#2f81f7", "none"),
    ("#1f9d6b", "3 3"),
    ("#c2569e", "12 3 3 3"),
    ("#8a74e8", "18 5"),
    ("#e5484d", "6 7"),
    ("#1b9aaa", "2 6"),
    ("#9a8a1f", "12 3 3 3 3 3"),
];
const INK: &str = "#768390";

const WIDTH: f64 = 920.0;
const PANEL_LEFTS: [f64; 2] = [64.0, 520.0];
const PANEL_WIDTH: f64 = 370.0;
const TOP: f64 = 36.0;
const BOTTOM: f64 = 316.0;
const LEGEND_TOP: f64 = BOTTOM + 66.0;
const LEGEND_STEP: f64 = 22.0;

/// Each is one more nine than the last, and they are evenly spaced.
const PERCENTILE_TICKS: [&str; 5] = ["0%", "90%", "99%", "99.9%", "99.99%"];
const NINES: f64 = (PERCENTILE_TICKS.len() - 1) as f64;
const POINTS: u32 = 160;

/// The latency axis, from one power of ten nanoseconds to another.
struct Axis {
    low: u32,
    high: u32,
}

impl Axis {
    fn covering(runs: &[Run]) -> Self {
        let histograms = || runs.iter().flat_map(|run| [&run.ack, &run.e2e]).filter(|all| !all.is_empty());
        let low = histograms().map(|all| latency_ns(all, 0.0).ilog10()).min().unwrap_or(6);
        let high = histograms().map(|all| latency_ns(all, NINES).ilog10()).max().unwrap_or(low) + 1;
        Self { low, high }
    }

    fn y(&self, latency_ns: u64) -> f64 {
        let share = ((latency_ns as f64).log10() - f64::from(self.low)) / f64::from(self.high - self.low);
        BOTTOM - share * (BOTTOM - TOP)
    }
}

fn latency_ns(histogram: &Histogram<u64>, nines: f64) -> u64 {
    histogram.value_at_quantile(1.0 - 10f64.powf(-nines)).max(1)
}

pub(super) fn draw(runs: &[Run]) -> String {
    let axis = Axis::covering(runs);
    let height = LEGEND_TOP + LEGEND_STEP * runs.len() as f64 - 8.0;
    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">"#
        ),
        "<title>Latency by percentile</title>".into(),
    ];
    svg.extend(panel(PANEL_LEFTS[0], "Until acknowledged", &axis, runs.iter().map(|run| &run.ack)));
    svg.extend(panel(PANEL_LEFTS[1], "Until read by the consumer", &axis, runs.iter().map(|run| &run.e2e)));
    for (index, run) in runs.iter().enumerate() {
        let (left, y) = (PANEL_LEFTS[0], LEGEND_TOP + LEGEND_STEP * index as f64);
        svg.push(curve(index, &format!("{left},{y} {},{y}", left + 44.0)));
        svg.push(text(left + 54.0, y + 5.0, r#"font-size="14""#, &run.result.marked_label()));
    }
    svg.join("\n") + "\n</svg>\n"
}

fn panel<'a>(
    left: f64,
    title: &str,
    axis: &Axis,
    runs: impl Iterator<Item = &'a Histogram<u64>>,
) -> Vec<String> {
    const CENTRED: &str = r#"text-anchor="middle""#;
    let x = |nines: f64| left + PANEL_WIDTH * nines / NINES;
    let mut svg = vec![
        text(left, TOP - 16.0, r#"font-size="15" font-weight="600""#, title),
        text(x(NINES / 2.0), BOTTOM + 40.0, CENTRED, "percentile"),
    ];
    for (nines, label) in (0..).map(f64::from).zip(PERCENTILE_TICKS) {
        svg.push(rule(&format!("M{} {TOP}V{BOTTOM}", x(nines)), 0.4));
        svg.push(text(x(nines), BOTTOM + 20.0, CENTRED, label));
    }
    for power in axis.low..=axis.high {
        let decade_ns = 10u64.pow(power);
        let across = |latency_ns| format!("M{left} {:.1}h{PANEL_WIDTH}", axis.y(latency_ns));
        svg.push(rule(&across(decade_ns), 0.4));
        svg.push(text(left - 8.0, axis.y(decade_ns) + 4.0, r#"text-anchor="end""#, &decade_label(power)));
        if power < axis.high {
            svg.push(rule(&(2..10).map(|step| across(step * decade_ns)).collect::<String>(), 0.12));
        }
    }
    for (index, histogram) in runs.enumerate().filter(|(_, histogram)| !histogram.is_empty()) {
        let steps = (0..=POINTS).map(|point| NINES * f64::from(point) / f64::from(POINTS));
        // A curve ends where its samples do: a thousand of them say nothing of the 99.99th percentile.
        let known = steps.take_while(|&nines| nines <= (histogram.len() as f64).log10());
        let points =
            known.map(|nines| format!("{:.1},{:.1}", x(nines), axis.y(latency_ns(histogram, nines))));
        svg.push(curve(index, &points.collect::<Vec<_>>().join(" ")));
    }
    svg
}

fn decade_label(power: u32) -> String {
    let unit = (power / 3).min(3);
    format!("{} {}", 10u64.pow(power - 3 * unit), ["ns", "µs", "ms", "s"][unit as usize])
}

fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" {attributes}>{}</text>"#, escape(content))
}

fn rule(path: &str, opacity: f64) -> String {
    format!(r#"<path d="{path}" stroke="{INK}" stroke-opacity="{opacity}"/>"#)
}

fn curve(index: usize, points: &str) -> String {
    let (colour, dashes) = STROKES[index];
    format!(
        r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5" stroke-dasharray="{dashes}" stroke-linejoin="round"/>"#
    )
}
