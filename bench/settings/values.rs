//! The kinds of value that keys take, and how each is spelled.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::MAX_RATE;

const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);
const MAX_KEYS: u32 = 10_000_000;
const MAX_ZIPF_EXPONENT: f64 = 10.0;

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Acks {
    #[value(name = "1")]
    #[serde(rename = "1")]
    Leader = 1,
    #[value(alias = "-1")]
    #[serde(rename = "all")]
    All = -1,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rate {
    /// Requests a second, or 0 for a closed loop.
    Fixed(u32),
    Highest,
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fixed = text.parse().ok().filter(|&rate| rate <= MAX_RATE).map(Self::Fixed);
        let rate = fixed.or(text.eq_ignore_ascii_case("highest").then_some(Self::Highest));
        rate.ok_or_else(|| {
            format!("expected a whole number from 0 to {MAX_RATE}, in digits only, or `highest`")
        })
    }
}

/// Numbered as in a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Compression {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// How each record's key is drawn from `count` different ones.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) enum Keys {
    None,
    RoundRobin { count: u32 },
    Uniform { count: u32 },
    Zipf { count: u32, exponent: f64 },
}

impl FromStr for Keys {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = |text: &str| text.parse().ok().filter(|count| (1..=MAX_KEYS).contains(count));
        let exponent = |text: &str| text.parse().ok().filter(|&e: &f64| e > 0.0 && e <= MAX_ZIPF_EXPONENT);
        let keys = match text.to_ascii_lowercase().split(':').collect::<Vec<_>>()[..] {
            ["none"] => Some(Self::None),
            ["round-robin", n] => count(n).map(|count| Self::RoundRobin { count }),
            ["uniform", n] => count(n).map(|count| Self::Uniform { count }),
            ["zipf", n] => count(n).map(|count| Self::Zipf { count, exponent: 1.0 }),
            ["zipf", n, e] => {
                count(n).zip(exponent(e)).map(|(count, exponent)| Self::Zipf { count, exponent })
            }
            _ => None,
        };
        keys.ok_or_else(|| {
            format!(
                "expected none, round-robin:N, uniform:N or zipf:N[:EXPONENT], with 1 to {MAX_KEYS} keys \
                 and an exponent above 0 and up to {MAX_ZIPF_EXPONENT}"
            )
        })
    }
}

impl fmt::Display for Keys {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => write!(out, "none"),
            Self::RoundRobin { count } => write!(out, "round-robin:{count}"),
            Self::Uniform { count } => write!(out, "uniform:{count}"),
            Self::Zipf { count, exponent } => write!(out, "zipf:{count}:{exponent}"),
        }
    }
}

impl From<Keys> for String {
    fn from(keys: Keys) -> Self {
        keys.to_string()
    }
}

impl TryFrom<String> for Keys {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    crate::duration::parse(text)
        .filter(|&duration| duration <= MAX_DURATION)
        .ok_or_else(|| "expected a time of at most 24h, such as 500ms, 30s or 2m".into())
}

pub(super) fn unix_ms(text: &str) -> Result<u64, String> {
    let since_epoch =
        humantime::parse_rfc3339(text).ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since_epoch
        .map(|time| time.as_millis() as u64)
        .ok_or_else(|| "expected a time in UTC, such as 2030-01-31T12:00:00Z from `date -u +%FT%TZ`".into())
}

pub(super) fn fraction(text: &str) -> Result<f64, String> {
    let fraction = text.parse().ok().filter(|fraction| (0.0..=1.0).contains(fraction));
    fraction.ok_or_else(|| "expected a number from 0 to 1, such as 0.5".into())
}

pub(super) fn size(text: &str) -> Result<u64, String> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale: Option<u64> = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "tb" => Some(1_000_000_000_000),
        "kib" => Some(1 << 10),
        "mib" => Some(1 << 20),
        "gib" => Some(1 << 30),
        "tib" => Some(1 << 40),
        _ => None,
    };
    scale
        .and_then(|scale| scale.checked_mul(digits.parse().ok()?))
        .ok_or_else(|| "expected a whole number and a unit, such as 500MB or 20GiB".into())
}

pub(super) fn key_value(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

/// In the spellings of YAML 1.1 as well, which many files still use.
pub(super) fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}
