//! Line charts: a line for each series, with a band for its range over repeats.

use super::axis::Axis;
use super::canvas::{self, Chart, Colour, GRID, Label, MARGIN, SOFT, WIDTH, at, stroke, text};

const LEFT: f64 = 66.0;
const RIGHT: f64 = WIDTH - 32.0;
const TOP: f64 = 62.0;
const BOTTOM: f64 = 262.0;

pub(super) struct Point {
    pub(super) x: f64,
    pub(super) y: f64,
    /// The lowest and highest `y` of the repeats.
    pub(super) range: (f64, f64),
    /// A point with a tip is drawn with the series' marker.
    pub(super) tip: Option<String>,
    pub(super) is_marked: bool,
}

pub(super) struct Line {
    pub(super) label: Label,
    /// `None` is a break in the line.
    pub(super) points: Vec<Option<Point>>,
}

pub(super) struct Plot<'a> {
    pub(super) lines: &'a [Line],
    pub(super) x: Axis,
    pub(super) x_title: &'a str,
    pub(super) y: Axis,
    /// A dashed rule across the plot, and its caption.
    pub(super) limit: Option<(f64, String)>,
}

pub(super) fn xs(lines: &[Line]) -> impl Iterator<Item = f64> + Clone {
    lines.iter().flat_map(|line| line.points.iter().flatten()).map(|point| point.x)
}

pub(super) fn ys(lines: &[Line]) -> impl Iterator<Item = f64> + Clone {
    let points = lines.iter().flat_map(|line| line.points.iter().flatten());
    points.flat_map(|point| [point.y, point.range.0, point.range.1])
}

impl Plot<'_> {
    /// `None` if there is nothing to draw.
    pub(super) fn draw(&self, id: String, title: &str, subtitle: &str) -> Option<Chart> {
        xs(self.lines).next()?;
        let mut svg = self.grid();
        svg.extend(self.limit.iter().map(|(value, caption)| self.rule(*value, caption)));
        svg.extend(self.lines.iter().map(|line| self.band(line)));
        svg.extend(self.lines.iter().map(|line| self.line(line)));
        let is_listed =
            |line: &&Line| line.points.iter().any(Option::is_some) || !line.label.marks.is_empty();
        let labels: Vec<_> = self.lines.iter().filter(is_listed).map(|line| &line.label).collect();
        let (legend, bottom) = canvas::legend(&labels, BOTTOM + 62.0);
        Some(Chart::new(id, title, subtitle, &(svg + &legend), bottom + MARGIN))
    }

    fn place(&self, x: f64, y: f64) -> (f64, f64) {
        (at(LEFT + self.x.share(x) * (RIGHT - LEFT)), at(BOTTOM - self.y.share(y) * (BOTTOM - TOP)))
    }

    fn grid(&self) -> String {
        const CENTRED: &str = r#" text-anchor="middle""#;
        let mut rules = format!("M{LEFT} {TOP}V{BOTTOM}H{RIGHT}");
        let mut labels = text((LEFT + RIGHT) / 2.0, BOTTOM + 37.0, CENTRED, self.x_title);
        for (value, label) in &self.x.ticks {
            let (x, _) = self.place(*value, 0.0);
            rules += &format!("M{x} {TOP}V{BOTTOM}");
            labels += &text(x, BOTTOM + 19.0, CENTRED, label);
        }
        for (value, label) in &self.y.ticks {
            let (_, y) = self.place(0.0, *value);
            rules += &format!("M{LEFT} {y}H{RIGHT}");
            labels += &text(LEFT - 8.0, y + 4.0, r#" text-anchor="end""#, label);
        }
        GRID.paint(&stroke(&rules, "")) + &SOFT.paint(&labels)
    }

    fn rule(&self, value: f64, caption: &str) -> String {
        let (_, y) = self.place(0.0, value);
        let rule = stroke(&format!("M{LEFT} {y}H{RIGHT}"), r#" stroke-dasharray="4 4""#);
        SOFT.paint(&(rule + &text(LEFT + 6.0, if y < TOP + 20.0 { y + 15.0 } else { y - 6.0 }, "", caption)))
    }

    /// In steps from one point to the next, which take half the bytes of coordinates.
    fn path(&self, points: impl Iterator<Item = (f64, f64)>) -> String {
        let (mut path, mut last) = (String::new(), None);
        for (x, y) in points.map(|(x, y)| self.place(x, y)) {
            path += &match last.replace((x, y)) {
                None => format!("M{x} {y}l0 0"),
                Some((last_x, last_y)) => format!(" {} {}", at(x - last_x), at(y - last_y)),
            };
        }
        path.replace(" 0.", " .").replace(" -0.", "-.").replace(" -", "-")
    }

    fn band(&self, line: &Line) -> String {
        if line.points.iter().flatten().all(|point| point.range.0 == point.range.1) {
            return String::new();
        }
        let outlines = line.points.split(Option::is_none).map(|stretch| {
            let lower = stretch.iter().flatten().map(|point| (point.x, point.range.0));
            self.path(lower.chain(stretch.iter().flatten().rev().map(|point| (point.x, point.range.1))))
        });
        let band = format!(r#"<path d="{}" fill-opacity=".15"/>"#, outlines.collect::<String>());
        Colour::of_series(line.label.index).paint(&band)
    }

    fn line(&self, line: &Line) -> String {
        let index = line.label.index;
        let stretches = line.points.split(Option::is_none);
        let path =
            stretches.map(|stretch| self.path(stretch.iter().flatten().map(|point| (point.x, point.y))));
        let mut svg = canvas::series_line(index, &path.collect::<String>());
        for point in line.points.iter().flatten() {
            let (x, y) = self.place(point.x, point.y);
            svg.extend(point.tip.iter().map(|tip| canvas::marker(index, x, y, tip)));
            svg.extend(point.is_marked.then(|| canvas::ring(x, y)));
        }
        Colour::of_series(index).paint(&svg)
    }
}
