//! The frame of every chart: its size, colours, markers, text and legend.
//!
//! Light colours are attributes, which every SVG viewer knows, and a style sheet replaces them in dark mode.
//! A series has its own marker as well as its colour, and labels are fitted by a generous estimate of their
//! width.

use unicode_width::UnicodeWidthChar;

use crate::report::series::MAX_SERIES;
use crate::report::{escape, plain};

/// Narrow enough that its text can be read when it is shrunk to a phone.
pub(super) const WIDTH: f64 = 440.0;
pub(super) const MARGIN: f64 = 14.0;
pub(super) const FONT_SIZE: f64 = 13.0;
pub(super) const LINE_HEIGHT: f64 = 19.0;
pub(super) const KEY_WIDTH: f64 = 32.0;

/// A class, and its colour on a light and on a dark background.
#[derive(Clone, Copy)]
pub(super) struct Colour(&'static str, &'static str, &'static str);

const PAPER: Colour = Colour("paper", "#fff", "#171c24");
pub(super) const INK: Colour = Colour("ink", "#1b2128", "#e6ebf1");
pub(super) const SOFT: Colour = Colour("soft", "#59636e", "#9ba6b2");
pub(super) const GRID: Colour = Colour("grid", "#dde1e6", "#323b46");
pub(super) const WARN: Colour = Colour("warn", "#b3202c", "#ff9b9b");
/// The hues of Okabe and Ito's palette for colour-blind readers, with the contrast that each background
/// needs.
const SERIES: [Colour; MAX_SERIES] = [
    Colour("s0", "#d55e00", "#f58a3c"),
    Colour("s1", "#0072b2", "#56b4e9"),
    Colour("s2", "#009e73", "#2fcf9f"),
    Colour("s3", "#b8508f", "#e58fc2"),
    Colour("s4", "#3b434c", "#d5dbe2"),
    Colour("s5", "#a67c00", "#f0e442"),
    Colour("s6", "#2f8fc6", "#4a86e8"),
    Colour("s7", "#5b3fb5", "#b3a0ff"),
];
/// From a point: a square, a circle, a triangle and a diamond. The later four series have them hollow.
const MARKERS: [&str; 4] = [
    "m-3.6-3.6h7.2v7.2h-7.2z",
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0z",
    "m0-5 4.8 8.5h-9.6z",
    "m0-5 5 5-5 5-5-5z",
];

impl Colour {
    pub(super) fn of_series(index: usize) -> Self {
        SERIES[index]
    }

    /// Sets `currentColor` for `content`, which is filled with it unless it says otherwise.
    pub(super) fn paint(self, content: &str) -> String {
        format!(r#"<g class="{}" color="{}" fill="currentColor">{content}</g>"#, self.0, self.1)
    }
}

pub(in crate::report) fn style() -> String {
    let colours = [PAPER, INK, SOFT, GRID, WARN].into_iter().chain(SERIES);
    let rules: String = colours.map(|Colour(class, _, dark)| format!(".{class}{{color:{dark}}}")).collect();
    format!("@media (prefers-color-scheme:dark){{{rules}}}\n")
}

pub(in crate::report) struct Chart {
    pub(in crate::report) id: String,
    title: String,
    width: f64,
    height: f64,
    body: String,
}

impl Chart {
    /// `body` starts 56 below the top, under the headings.
    pub(super) fn new(id: String, title: &str, subtitle: &str, body: &str, height: f64) -> Self {
        let heading = INK.paint(&text(MARGIN, 25.0, r#" font-size="15" font-weight="600""#, title));
        let body = heading + &SOFT.paint(&text(MARGIN, 44.0, "", subtitle)) + body;
        Self { id, title: format!("{title}: {subtitle}"), width: WIDTH, height: height.ceil(), body }
    }

    pub(super) fn beside(charts: &[Self], title: &str) -> Self {
        let placed = charts.iter().enumerate().map(|(index, chart)| {
            format!(r#"<g transform="translate({})">{}</g>"#, WIDTH * index as f64, chart.body)
        });
        Self {
            id: "charts".into(),
            title: title.into(),
            width: WIDTH * charts.len() as f64,
            height: charts.iter().map(|chart| chart.height).fold(0.0, f64::max),
            body: placed.collect(),
        }
    }

    pub(in crate::report) fn inline(&self) -> String {
        self.document("")
    }

    /// With a background of its own, so that it is legible on a page whose theme is not the reader's.
    pub(in crate::report) fn standalone(&self) -> String {
        let background = PAPER.paint(r#"<rect width="100%" height="100%" rx="10"/>"#);
        self.document(&format!("<style>{}</style>{background}", style())) + "\n"
    }

    fn document(&self, backdrop: &str) -> String {
        let Self { id, title, width, height, body } = self;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" id=\"{id}\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\" role=\"img\" aria-label=\"{}\" font-family=\"system-ui, sans-serif\" \
             font-size=\"{FONT_SIZE}\">{backdrop}{body}</svg>",
            escape(title)
        )
    }
}

/// A coordinate, to a tenth.
pub(super) fn at(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

pub(super) fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    format!(r#"<text x="{}" y="{}"{attributes}>{}</text>"#, at(x), at(y), escape(content))
}

pub(super) fn stroke(path: &str, attributes: &str) -> String {
    format!(r#"<path d="{path}" fill="none" stroke="currentColor"{attributes}/>"#)
}

pub(super) fn series_line(index: usize, path: &str) -> String {
    let dashes = if index < MARKERS.len() { "" } else { r#" stroke-dasharray="6 3""# };
    stroke(path, &format!(r#" stroke-width="2" stroke-linejoin="round"{dashes}"#))
}

/// `tip` shows when the pointer rests on it.
pub(super) fn marker(index: usize, x: f64, y: f64, tip: &str) -> String {
    let hollow = if index < MARKERS.len() {
        ""
    } else {
        r#" fill-opacity="0" stroke="currentColor" stroke-width="1.5""#
    };
    let tip = if tip.is_empty() { String::new() } else { format!("<title>{}</title>", escape(tip)) };
    format!(r#"<path d="M{} {}{}"{hollow}>{tip}</path>"#, at(x), at(y), MARKERS[index % MARKERS.len()])
}

/// Drawn round a point whose run has a mark.
pub(super) fn ring(x: f64, y: f64) -> String {
    let circle = r#"r="8" fill="none" stroke="currentColor" stroke-width="1.3""#;
    WARN.paint(&format!(r#"<circle cx="{}" cy="{}" {circle}/>"#, at(x), at(y)))
}

fn key_at(index: usize, x: f64, y: f64) -> String {
    let line = series_line(index, &format!("M{} {}h24", at(x), at(y)));
    Colour::of_series(index).paint(&(line + &marker(index, x + 12.0, y, "")))
}

/// A series' line and marker, to stand beside its name in the page.
pub(in crate::report) fn key(index: usize) -> String {
    format!(r#"<svg width="24" height="14" aria-hidden="true">{}</svg>"#, key_at(index, 0.0, 7.0))
}

/// Enough for DejaVu Sans, the widest of the usual system fonts.
pub(super) fn width_of(text: &str) -> f64 {
    let ems = |c: char| match c {
        ' ' | 'i' | 'j' | 'l' | '.' | ',' | ':' | '\'' | '/' => 0.34,
        'f' | 'r' | 't' | '(' | ')' | '[' | ']' | '-' => 0.42,
        'a'..='l' | 'n'..='v' | 'x'..='z' | '0'..='9' | 'µ' => 0.64,
        'A'..='L' | 'N'..='V' | 'X'..='Z' => 0.79,
        _ if c.width() == Some(2) => 1.3,
        _ => 1.0,
    };
    text.chars().map(ems).sum::<f64>() * FONT_SIZE
}

/// Leaves out the middle if it must, since names that are alike tend to differ at one end.
fn shorten(name: &str, width: f64) -> String {
    let name = plain(name);
    if width_of(&name) <= width {
        return name;
    }
    let half = |chars: &mut dyn Iterator<Item = char>| -> Vec<char> {
        let mut room = (width - FONT_SIZE) / 2.0;
        let fits = |c: &char| {
            room -= width_of(c.encode_utf8(&mut [0; 4]));
            room >= 0.0
        };
        chars.take_while(fits).collect()
    };
    let (start, end) = (half(&mut name.chars()), half(&mut name.chars().rev()));
    start.into_iter().chain(['…']).chain(end.into_iter().rev()).collect()
}

/// A series as a chart names it.
pub(super) struct Label {
    pub(super) index: usize,
    pub(super) name: String,
    /// Empty if there are none. They are never shortened.
    pub(super) marks: String,
}

impl Label {
    /// The key and the name on the baseline `y`, and the marks below. Also gives the last baseline.
    pub(super) fn draw(&self, x: f64, mut y: f64, width: f64) -> (String, f64) {
        let name = text(x + KEY_WIDTH, y, "", &shorten(&self.name, width - KEY_WIDTH));
        let mut svg = key_at(self.index, x, y - 4.5) + &INK.paint(&name);
        for line in wrap(&self.marks, WIDTH - MARGIN - x - KEY_WIDTH) {
            y += LINE_HEIGHT - 3.0;
            svg += &WARN.paint(&text(x + KEY_WIDTH, y, r#" font-style="italic""#, &line));
        }
        (svg, y)
    }
}

fn wrap(marks: &str, width: f64) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for mark in marks.split_inclusive(", ") {
        match lines.last_mut().filter(|line| width_of(line) + width_of(mark) <= width) {
            Some(line) => line.push_str(mark),
            None => lines.push(mark.into()),
        }
    }
    lines
}

/// In two columns if the names fit and have no marks, from the baseline `top`. Also gives the last baseline.
pub(super) fn legend(labels: &[&Label], top: f64) -> (String, f64) {
    let half = WIDTH / 2.0 - MARGIN;
    let is_short =
        |label: &&Label| label.marks.is_empty() && KEY_WIDTH + width_of(&plain(&label.name)) <= half;
    let (columns, width) = if labels.iter().all(is_short) { (2, half) } else { (1, 2.0 * half) };
    let (mut svg, mut y) = (String::new(), top - LINE_HEIGHT);
    for row in labels.chunks(columns) {
        let baseline = y + LINE_HEIGHT;
        for (column, label) in row.iter().enumerate() {
            let (entry, bottom) = label.draw(MARGIN + half * column as f64, baseline, width);
            (svg, y) = (svg + &entry, bottom);
        }
    }
    (svg, y)
}
