//! What the commands print: tables, JSON and notes. Text from a broker or another user is escaped here, so
//! that it cannot steer a terminal or break a table's lines.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

pub(super) use crate::admin::counted;

/// Control characters, line separators, and the marks that reverse the direction of text.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(super) fn escape(text: &str) -> Cow<'_, str> {
    replace_unsafe(text, |out, c| out.extend(c.escape_default()))
}

/// As `escape`, with `\xNN` for bytes that are not UTF-8.
pub(super) fn escape_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    for chunk in bytes.utf8_chunks() {
        out.extend_from_slice(escape(chunk.valid()).as_bytes());
        out.extend(chunk.invalid().escape_ascii());
    }
}

fn replace_unsafe(text: &str, replace: impl Fn(&mut String, char)) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut out = String::new();
    text.chars().for_each(|c| if is_unsafe(c) { replace(&mut out, c) } else { out.push(c) });
    out.into()
}

/// One line, with its end.
pub(super) fn json_line(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).expect("our reports have only strings for keys");
    // What serde_json leaves of these can only be inside a string.
    replace_unsafe(&json, |out, c| out.push_str(&format!("\\u{:04x}", c as u32))).into_owned() + "\n"
}

/// Writes to standard output. A reader that has gone, as `head` does, is no error.
pub(super) fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// A line on standard error. If that is closed, the exit status still tells.
pub(super) fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", escape(&text.to_string()));
}

/// Columns that line up on a terminal.
#[derive(Default)]
pub(super) struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(super) fn new(headings: &[&str]) -> Table {
        Table { rows: vec![headings.iter().map(|heading| heading.to_string()).collect()] }
    }

    pub(super) fn row(&mut self, cells: &[&dyn Display]) {
        self.rows.push(cells.iter().map(|cell| escape(&cell.to_string()).into_owned()).collect());
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let width = |column: usize| self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..self.rows.first().map_or(0, Vec::len)).map(width).collect();
        for row in &self.rows {
            let mut padding = 0;
            for (cell, width) in row.iter().zip(&widths) {
                f.write_str(&" ".repeat(padding))?;
                f.write_str(cell)?;
                padding = width - cell.width() + 2;
            }
            f.write_char('\n')?;
        }
        Ok(())
    }
}

/// A cell is never blank, so that `awk` finds the same columns in every row.
pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".into())
}

pub(super) fn comma_list(items: &[impl Display]) -> String {
    or_dash(Some(items.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_what_a_terminal_shows() {
        let mut table = Table::new(&["NAME", "N"]);
        table.row(&[&"日本語", &1]);
        table.row(&[&"e\u{301}", &22]);
        table.row(&[&"a\nb", &3]);
        assert_eq!(table.to_string(), "NAME    N\n日本語  1\ne\u{301}       22\na\\nb    3\n");
    }

    #[test]
    fn nothing_that_steers_a_terminal_is_left_raw() {
        let text = "\x1b[2J\u{9b}\x7f\u{202e}é";
        assert_eq!(escape(text), r"\u{1b}[2J\u{9b}\u{7f}\u{202e}é");
        assert_eq!(json_line(&text), "\"\\u001b[2J\\u009b\\u007f\\u202eé\"\n");
        let mut out = Vec::new();
        escape_bytes(&mut out, b"a\xff\tb");
        assert_eq!(out, br"a\xff\tb");
    }
}
