//! A workload by its name or path, and the keys of our own file format.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use super::options::{Given, Options};
use super::yaml::{self, Entry, Problem};
use super::{built_in, openmessaging};

const FORMAT: &str = "1";
const MAX_FILE_BYTES: u64 = 64 << 10;
/// The keys that are not flags.
const FILE_KEYS: [&str; 4] = ["format", "name", "description", "note"];

#[derive(Clone, Default)]
pub(super) struct Workload {
    pub(super) name: String,
    /// The path or built-in name that it was asked for by.
    pub(super) origin: String,
    pub(super) description: String,
    pub(super) given: Given,
    /// For the user, before a run.
    pub(super) notes: Vec<String>,
}

impl Workload {
    /// A built-in name wins over a file, which can be given as `./NAME`.
    pub(super) fn find(name: &str) -> Result<Self, String> {
        let source = built_in::source(name).map_or_else(|| read(name), |source| Ok(source.into()))?;
        let stem = Path::new(name).file_stem().unwrap_or_default().to_string_lossy();
        let workload =
            Self::parse(&stem, &source).map_err(|Problem { line, text }| format!("{name}:{line}: {text}"))?;
        Ok(Self { origin: name.into(), ..workload })
    }

    fn parse(default_name: &str, source: &str) -> Result<Self, Problem> {
        let entries = yaml::entries(source)?;
        let mut workload = Self { name: default_name.into(), ..Self::default() };
        let keys = Options::keys();
        openmessaging::refuse_driver_file(&entries)?;
        if openmessaging::is_its_format(&entries, &keys) {
            return openmessaging::translate(&entries, &mut workload).map(|()| workload);
        }
        // A later format's new keys should not be called typos.
        if let Some(entry) = entries.iter().find(|entry| &*entry.key == "format") {
            entry.parse(|text| {
                (text == FORMAT).then_some(()).ok_or(format!("this corelog-bench reads {FORMAT}"))
            })?;
        }
        if let Some(second) =
            entries.iter().filter(|entry| ["rate", "record-rate"].contains(&&*entry.key)).nth(1)
        {
            return Err(second.problem("rate and record-rate both set the rate: remove one of them".into()));
        }
        entries.iter().try_for_each(|entry| workload.take(entry, &keys))?;
        Ok(workload)
    }

    fn take(&mut self, entry: &Entry, keys: &[String]) -> Result<(), Problem> {
        match &*entry.key {
            "format" => {}
            "name" => self.name = entry.text()?.into(),
            "description" => self.description = entry.text()?.into(),
            "note" => self.notes.push(entry.text()?.replace(char::is_control, " ")),
            "topic-config" => {
                for setting in entry.map()? {
                    let pair = format!("{}={}", setting.key, setting.text()?);
                    self.given.set(&entry.key, pair).map_err(|cause| setting.problem(cause))?;
                }
            }
            key if keys.iter().any(|known| known == key) => entry.parse(|text| self.given.set(key, text))?,
            _ => return Err(entry.unknown(keys.iter().map(String::as_str).chain(FILE_KEYS))),
        }
        Ok(())
    }
}

fn read(path: &str) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    match read {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(format!("there is no such file, and {}", built_in::not_found(path)))
        }
        Err(error) => Err(format!("cannot read it: {error}")),
        Ok(length) if length as u64 > MAX_FILE_BYTES => {
            Err(format!("it is larger than the {MAX_FILE_BYTES} bytes that a workload file may have"))
        }
        Ok(_) => decode(&bytes)
            .map_err(|line| format!("{path}:{line}: this is not UTF-8 text: save the file as UTF-8")),
    }
}

/// The error is the first line that is not text. A NUL, of which UTF-16 is full, would end the YAML early.
fn decode(bytes: &[u8]) -> Result<String, usize> {
    let text = String::from_utf8_lossy(bytes);
    match text.lines().position(|line| line.contains(['\0', char::REPLACEMENT_CHARACTER])) {
        Some(index) => Err(index + 1),
        // Text that is pasted from a page has no-break spaces.
        None => Ok(text.trim_start_matches('\u{feff}').replace('\u{a0}', " ")),
    }
}
