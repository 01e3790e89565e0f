//! Reads a workload's YAML as keys with their lines. Values stay text, for `options` to parse.
//!
//! It works on the parser's events and builds no tree. An alias may only stand for a single value, and
//! nothing nests below the second level, so no file expands.

use std::collections::HashMap;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, StrInput};

const MAX_KEYS: usize = 256;
/// How much of a user's text a message repeats.
const SHOWN_CHARS: usize = 60;

pub(super) struct Problem {
    pub(super) line: usize,
    pub(super) text: String,
}

pub(super) struct Entry {
    pub(super) key: Rc<str>,
    pub(super) line: usize,
    value: Value,
}

enum Value {
    Text(Rc<str>),
    Map(Vec<Entry>),
}

impl Entry {
    pub(super) fn problem(&self, text: String) -> Problem {
        Problem { line: self.line, text }
    }

    /// Whether it has one of YAML's spellings of no value.
    pub(super) fn is_null(&self) -> bool {
        matches!(&self.value, Value::Text(text) if ["", "~", "null", "Null", "NULL"].contains(&&**text))
    }

    pub(super) fn text(&self) -> Result<&str, Problem> {
        match &self.value {
            _ if self.is_null() => Err(self.problem(format!("{} has no value", shown(&self.key)))),
            Value::Text(text) => Ok(text),
            Value::Map(_) => Err(self.problem(format!(
                "{} takes one value, not keys of its own: check the indentation",
                shown(&self.key)
            ))),
        }
    }

    pub(super) fn map(&self) -> Result<&[Entry], Problem> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            _ if self.is_null() => Ok(&[]),
            Value::Text(_) => {
                Err(self.problem(format!("{} takes indented lines of `key: value`", shown(&self.key))))
            }
        }
    }

    /// Parses the value with a function whose error says what it expected.
    pub(super) fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Problem> {
        let text = self.text()?;
        parse(text).map_err(|cause| self.problem(format!("{} cannot be {}: {cause}", self.key, shown(text))))
    }

    pub(super) fn unknown<'a>(&self, known: impl IntoIterator<Item = &'a str>) -> Problem {
        self.problem(format!(
            "unknown key {}: the nearest is {:?}",
            shown(&self.key),
            nearest(&self.key, known)
        ))
    }
}

pub(super) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> &'a str {
    let word: String = word.to_lowercase().chars().take(SHOWN_CHARS).collect();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        strsim::normalized_damerau_levenshtein(&word, &name) + strsim::sorensen_dice(&word, &name)
    };
    known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

/// Quoted, with control characters spelled out, and cut short.
pub(super) fn shown(text: &str) -> String {
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

pub(super) fn entries(source: &str) -> Result<Vec<Entry>, Problem> {
    let mut reader =
        Reader { source, parser: Parser::new_from_str(source), anchors: HashMap::new(), line: 1 };
    let mut entries = None;
    loop {
        match reader.next()? {
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
            // What follows a closing `---`.
            Event::Scalar(text, ..) if text.is_empty() || text == "~" => {}
            Event::StreamEnd => break,
            _ if entries.is_some() => {
                return Err(reader.problem("a second document: a file holds one workload"));
            }
            Event::MappingStart(..) => entries = Some(reader.map(true)?),
            _ => return Err(reader.problem("expected lines of `key: value`, with a space after the colon")),
        }
    }
    let entries = entries.filter(|entries| !entries.is_empty());
    entries.ok_or(Problem {
        line: 1,
        text: "there are no keys: `corelog-bench workloads latency` prints an example".into(),
    })
}

struct Reader<'a> {
    source: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Rc<str>>,
    /// Of the latest event.
    line: usize,
}

impl<'a> Reader<'a> {
    fn problem(&self, text: &str) -> Problem {
        Problem { line: self.line, text: text.into() }
    }

    fn next(&mut self) -> Result<Event<'a>, Problem> {
        match self.parser.next_event() {
            None => Ok(Event::StreamEnd),
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                let line = error.marker().line();
                let text = self.source.lines().nth(line.saturating_sub(1)).unwrap_or_default();
                let remedy = if text.contains('\t') {
                    "use spaces, not tabs"
                } else {
                    "check that this line and the one before are `key: value`, indented as their neighbours"
                };
                Err(Problem { line, text: format!("this is not YAML ({}): {remedy}", error.info()) })
            }
        }
    }

    fn map(&mut self, is_top: bool) -> Result<Vec<Entry>, Problem> {
        let mut entries: Vec<Entry> = Vec::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => return Ok(entries),
                event => self.text(event)?,
            };
            let line = self.line;
            if let Some(first) = entries.iter().find(|entry| entry.key == key) {
                let text = format!("{} is already on line {}: remove one of them", shown(&key), first.line);
                return Err(self.problem(&text));
            }
            if entries.len() == MAX_KEYS {
                return Err(self.problem(&format!("there are more than {MAX_KEYS} keys")));
            }
            let value = match self.next()? {
                Event::MappingStart(..) if is_top => Value::Map(self.map(false)?),
                event => Value::Text(self.text(event)?),
            };
            entries.push(Entry { key, line, value });
        }
    }

    fn text(&mut self, event: Event) -> Result<Rc<str>, Problem> {
        match event {
            Event::Scalar(text, _, anchor, _) => {
                let text: Rc<str> = text.trim().into();
                self.anchors.insert(anchor, text.clone());
                Ok(text)
            }
            Event::Alias(anchor) => {
                let text = self.anchors.get(&anchor).cloned();
                text.ok_or_else(|| self.problem("an alias may only stand for a single value"))
            }
            Event::SequenceStart(..) => Err(self.problem("no key takes a list: write `key: value`")),
            _ => Err(self.problem("keys are nested too deeply here: check the indentation")),
        }
    }
}
