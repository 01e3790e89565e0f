//! Reads HdrHistogram interval logs, ours and other tools', and names the line of whatever is wrong with one.
//!
//! The library decodes the counts. Its log parser is not used, since it refuses a BOM, a blank line and a
//! last line with no end, and its decoder is only given bytes whose size and checksum are known to be good.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::ZlibDecoder;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;

/// The comment by which our own logs state their unit.
pub(super) const IN_NANOSECONDS: &str = "Values are in nanoseconds.";
const MAX_LINES: usize = 1_000_000;
/// Low enough that the counts of many logs can be summed.
const MAX_SAMPLES: u64 = 1_000_000_000_000_000;
/// Of a line, and of the histogram in it once inflated.
const MAX_BYTES: u64 = 16 << 20;
/// As in Java's reader, a timestamp this long before the StartTime counts from it, not from 1970.
const YEAR_SECONDS: f64 = 365.0 * 24.0 * 3600.0;

const COMPRESSED_COOKIE: u32 = 0x1c84_9314;
const DOUBLE_COOKIE: u32 = 0x0c72_124f;
const DOUBLE_HEADER_BYTES: usize = 16;
const HEADER_BYTES: usize = 40;
const DAMAGED: &str = "its histogram is damaged";

pub(crate) struct Interval<'a> {
    pub(crate) tag: Option<&'a str>,
    /// After the start of the log's first interval.
    pub(crate) start_seconds: f64,
    pub(crate) length_seconds: f64,
    pub(crate) histogram: Histogram<u64>,
    /// What the histogram's values are to be multiplied by: 1, but for Java's `DoubleHistogram`.
    pub(crate) scale: f64,
    pub(crate) says_nanoseconds: bool,
}

/// What the lines so far say about those to come.
#[derive(Default)]
struct Reader {
    start_time: Option<f64>,
    base_time: Option<f64>,
    first_start: Option<f64>,
    samples: u64,
    says_nanoseconds: bool,
}

pub(crate) fn read(path: &Path, mut visit: impl FnMut(Interval) -> Result<()>) -> Result<()> {
    let unreadable = || format!("cannot read {path:?}");
    let mut file = BufReader::new(File::open(path).with_context(unreadable)?);
    let (mut reader, mut line) = (Reader::default(), Vec::new());
    for number in 1..=MAX_LINES + 1 {
        line.clear();
        if file.by_ref().take(MAX_BYTES).read_until(b'\n', &mut line).with_context(unreadable)? == 0 {
            return Ok(());
        }
        let place = || format!("cannot use {path:?}, line {number}");
        ensure!((line.len() as u64) < MAX_BYTES, "{}: it is longer than {MAX_BYTES} bytes", place());
        match reader.line(&line) {
            Ok(Some(interval)) => visit(interval).with_context(place)?,
            Ok(None) => {}
            Err(_) if number > 1 && !line.ends_with(b"\n") => {
                bail!("{}: the file is cut short in this line: copy it again, or delete the line", place())
            }
            Err(error) => return Err(error.context(place())),
        }
    }
    bail!("cannot use {path:?}: it has over {MAX_LINES} lines: split it")
}

impl Reader {
    fn line<'a>(&mut self, line: &'a [u8]) -> Result<Option<Interval<'a>>> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        if let Some(comment) = line.strip_prefix(b"#") {
            self.comment(&String::from_utf8_lossy(comment));
            return Ok(None);
        }
        if line.is_empty() || line.starts_with(b"\"StartTimestamp\"") || line.starts_with(b"StartTimestamp") {
            return Ok(None);
        }
        let line =
            str::from_utf8(line).map_err(|_| anyhow!("it is not UTF-8: unpack it, or save it as that"))?;
        let fields: Vec<_> = line.split(',').map(str::trim).collect();
        let tag = fields[0].strip_prefix("Tag=");
        let [start, length, _max, encoded] = fields[usize::from(tag.is_some())..] else {
            bail!("expected START,LENGTH,MAX,HISTOGRAM, as in an HdrHistogram interval log (.hlog)");
        };
        let start = self.since_1970(seconds(start)?);
        let (histogram, scale) = decode(encoded)?;
        self.samples = self.samples.saturating_add(histogram.len());
        ensure!(self.samples <= MAX_SAMPLES, "it brings the log to over {MAX_SAMPLES} samples");
        Ok(Some(Interval {
            tag,
            start_seconds: start - *self.first_start.get_or_insert(start),
            length_seconds: seconds(length)?,
            histogram,
            scale,
            says_nanoseconds: self.says_nanoseconds,
        }))
    }

    fn comment(&mut self, text: &str) {
        let time = |name| seconds(text.strip_prefix(name)?.trim_start().split([' ', ']']).next()?).ok();
        self.start_time = time("[StartTime:").or(self.start_time);
        self.base_time = time("[BaseTime:").or(self.base_time);
        self.says_nanoseconds |= text == IN_NANOSECONDS;
    }

    fn since_1970(&self, timestamp: f64) -> f64 {
        let start_time = self.start_time.filter(|start| timestamp < start - YEAR_SECONDS);
        timestamp + self.base_time.or(start_time).unwrap_or(0.0)
    }
}

fn seconds(text: &str) -> Result<f64> {
    let number = text.parse().ok().filter(|seconds: &f64| seconds.abs() < 1e15);
    number
        .with_context(|| format!("{:?} is not a time in seconds", text.chars().take(40).collect::<String>()))
}

fn word(bytes: &[u8], at: usize) -> Result<u32> {
    Ok(u32::from_be_bytes(*bytes.get(at..).and_then(<[u8]>::first_chunk).context(DAMAGED)?))
}

fn decode(encoded: &str) -> Result<(Histogram<u64>, f64)> {
    let bytes = BASE64_STANDARD.decode(encoded).ok().context(DAMAGED)?;
    let start = if word(&bytes, 0)? == DOUBLE_COOKIE { DOUBLE_HEADER_BYTES } else { 0 };
    ensure!(
        word(&bytes, start)? == COMPRESSED_COOKIE,
        "its histogram is not in the V2 encoding, which HdrHistogram has written since 2.1.7"
    );
    let mut plain = Vec::new();
    let deflated = bytes.get(start + 8..).context(DAMAGED)?;
    ZlibDecoder::new(deflated).take(MAX_BYTES).read_to_end(&mut plain).ok().context(DAMAGED)?;
    ensure!(plain.len() >= HEADER_BYTES + word(&plain, 4)? as usize, DAMAGED);

    // The library refuses both of these fields. The index offset says nothing about the encoded counts.
    let scale = f64::from_be_bytes(plain[32..HEADER_BYTES].try_into()?);
    ensure!(scale.is_normal() && scale > 0.0, DAMAGED);
    plain[8..12].fill(0);
    plain[32..HEADER_BYTES].copy_from_slice(&1f64.to_be_bytes());
    Ok((Deserializer::new().deserialize(&mut plain.as_slice()).ok().context(DAMAGED)?, scale))
}
