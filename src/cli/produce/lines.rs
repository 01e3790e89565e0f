//! Cuts a stream into lines as Kafka's console producer does: at LF, CRLF or CR. A leading byte order mark
//! is dropped. All other bytes pass unchanged.

use std::io::BufRead;

use anyhow::{Context, Result, bail};

/// A broker's default `socket.request.max.bytes`.
pub(super) const MAX_RECORD_BYTES: usize = 100 << 20;
const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";
const UTF16_BOMS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step<'a> {
    Line(&'a [u8]),
    /// All that has been read is used up, and the next step may block.
    Drained,
    End,
}

pub(super) struct Lines<R> {
    input: R,
    line: Vec<u8>,
    /// Of the line in the making or just returned, from 1.
    number: u64,
    line_is_done: bool,
    follows_cr: bool,
    is_drained: bool,
}

impl<R: BufRead> Lines<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, line: Vec::new(), number: 0, line_is_done: true, follows_cr: false, is_drained: false }
    }

    pub(super) fn number(&self) -> u64 {
        self.number
    }

    pub(super) fn next(&mut self) -> Result<Step<'_>> {
        if std::mem::take(&mut self.line_is_done) {
            self.line.clear();
            self.number += 1;
        }
        if std::mem::take(&mut self.is_drained) {
            return Ok(Step::Drained);
        }
        let buffer = self.input.fill_buf().context("cannot read the input")?;
        if buffer.is_empty() {
            let is_nothing = self.line.is_empty() || (self.number == 1 && self.line == UTF8_BOM);
            return if is_nothing { Ok(Step::End) } else { self.finish_line() };
        }
        let from = usize::from(self.follows_cr && buffer[0] == b'\n');
        let end = buffer[from..].iter().position(|byte| matches!(byte, b'\n' | b'\r')).map(|at| from + at);
        self.line.extend_from_slice(&buffer[from..end.unwrap_or(buffer.len())]);
        self.follows_cr = end.is_some_and(|at| buffer[at] == b'\r');
        let used = end.map_or(buffer.len(), |at| at + 1);
        self.is_drained = end.is_some() && used == buffer.len();
        self.input.consume(used);
        if self.line.len() > MAX_RECORD_BYTES {
            bail!("it is longer than {MAX_RECORD_BYTES} bytes");
        }
        if end.is_some() { self.finish_line() } else { Ok(Step::Drained) }
    }

    fn finish_line(&mut self) -> Result<Step<'_>> {
        self.line_is_done = true;
        if self.number > 1 {
            return Ok(Step::Line(&self.line));
        }
        if UTF16_BOMS.iter().any(|mark| self.line.starts_with(mark)) {
            bail!("the input is UTF-16: pipe it through `iconv -f UTF-16 -t UTF-8`");
        }
        Ok(Step::Line(self.line.strip_prefix(UTF8_BOM).unwrap_or(&self.line)))
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    fn cut(input: &[u8], read_bytes: usize) -> Result<Vec<String>> {
        let (mut lines, mut all) = (Lines::new(BufReader::with_capacity(read_bytes, input)), Vec::new());
        loop {
            match lines.next()? {
                Step::Line(line) => all.push(line.escape_ascii().to_string()),
                Step::Drained => {}
                Step::End => return Ok(all),
            }
        }
    }

    #[test]
    fn lines_are_the_same_wherever_a_read_ends() {
        for read_bytes in 1..20 {
            let lines = cut(b"\xef\xbb\xbfa\r\n\r\nb \xff\rc\n\nlast", read_bytes).unwrap();
            assert_eq!(lines, ["a", "", r"b \xff", "c", "", "last"]);
            assert_eq!(cut(b"a\r\n", read_bytes).unwrap(), ["a"]);
            assert_eq!(cut(UTF8_BOM, read_bytes).unwrap(), [""; 0]);
            assert!(cut(b"\xff\xfea\0\n\0", read_bytes).unwrap_err().to_string().contains("UTF-16"));
        }
    }
}
