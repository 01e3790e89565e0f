//! What a run leaves behind, and how one or several are shown: files, tables, charts and a page.
//!
//! `compare` reads runs through `input` and sorts them into `series`. Their `figures` go to the tables of
//! `comparison`, to `chart`, `summary` and `page`, and to the `gate`.
//!
//! Labels and settings come from users. They pass through `plain` on the way to a terminal and through
//! `escape` on the way to markup, so they stay text.

mod chart;
pub(crate) mod compare;
mod comparison;
mod figures;
pub(crate) mod files;
mod gate;
pub(crate) mod hlog;
mod input;
pub(crate) mod latency;
mod marks;
mod openmessaging;
mod page;
pub(crate) mod result;
mod series;
mod summary;
pub(crate) mod sweep_file;
pub(crate) mod table;

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};

/// Writes to standard output. A reader that has left, such as `head`, is no error.
pub(crate) fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Writes a line to standard error. That nobody reads it is no reason to end a run.
pub(crate) fn note(line: &str) {
    drop(writeln!(std::io::stderr(), "{line}"));
}

/// Spells out control characters, which a terminal would obey, those that break a line or reverse the text
/// after them, and the others that XML forbids.
pub(crate) fn plain(text: &str) -> String {
    let is_plain = |c: char| {
        !c.is_control()
            && !matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    text.chars().map(|c| if is_plain(c) { c.to_string() } else { c.escape_default().to_string() }).collect()
}

fn escape(text: &str) -> String {
    plain(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Three significant digits, or a whole number with thousands separators.
pub(crate) fn figure(value: f64) -> String {
    if value == 0.0 || value >= 99.95 {
        return count(value.round() as u64);
    }
    let decimals = (2.0 - value.log10().floor()).min(6.0) as usize;
    format!("{value:.decimals$}")
}

fn count(number: impl Into<u64>) -> String {
    indicatif::HumanCount(number.into()).to_string()
}
