//! Times as people type and read them. Inside, a time is milliseconds since 1970.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use regex::Regex;

use crate::types::duration;

/// As milliseconds these lie in the first weeks of 1970, and as seconds between 2001 and 2286.
const LIKELY_SECONDS: Range<i64> = 1_000_000_000..10_000_000_000;
/// The years 1970 to 9999, which RFC 3339 can write.
const WRITABLE_MS: Range<i64> = 0..253_402_300_800_000;
const FORMS: &str = "write 2025-03-01T12:00:00Z, 2025-03-01T13:00+01:00, 2025-03-01, \
                     milliseconds since 1970, or how long ago, such as 90m";

static DATE_TIME: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"^(DDDD-DD-DD)(?:[Tt ](DD:DD)(:DD(?:\.D+)?)? ?(?:[Zz]|([+-])([01]D|2[0-3]):?([0-5]D)?)?)?$";
    Regex::new(&pattern.replace('D', "[0-9]")).expect("a valid pattern")
});

pub(crate) fn now_ms() -> i64 {
    to_ms(SystemTime::now())
}

fn to_ms(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

/// A time without a zone is in UTC, as it is for Kafka's tools.
pub(crate) fn parse(text: &str) -> Result<i64, String> {
    if let Ok(number) = text.parse::<i64>() {
        return match number {
            ..0 => Err(format!("it has no unit: {FORMS}")),
            _ if LIKELY_SECONDS.contains(&number) => {
                Err(format!("that looks like seconds: write {number}000"))
            }
            _ => Ok(number),
        };
    }
    if let Some(parts) = DATE_TIME.captures(text) {
        let part = |index, absent| parts.get(index).map_or(absent, |part| part.as_str());
        let local =
            humantime::parse_rfc3339(&format!("{}T{}{}Z", &parts[1], part(2, "00:00"), part(3, ":00")));
        let local_ms = to_ms(local.map_err(|_| "there is no such date or time, from 1970 on")?);
        let [hours, minutes] = [5, 6].map(|index| part(index, "0").parse::<i64>().expect("digits"));
        let ahead_ms = (hours * 60 + minutes) * 60_000 * if part(4, "+") == "-" { -1 } else { 1 };
        return Ok((local_ms - ahead_ms).max(0));
    }
    let ago = duration::parse(text.trim_start_matches('-').trim_end_matches(" ago")).ok_or(FORMS)?;
    Ok(SystemTime::now().checked_sub(ago).map_or(0, to_ms))
}

/// RFC 3339 in UTC, or the plain number if that cannot hold it.
pub(crate) fn format(time_ms: i64) -> String {
    if !WRITABLE_MS.contains(&time_ms) {
        return time_ms.to_string();
    }
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(time_ms as u64)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON_MS: i64 = 1_740_830_400_000;

    #[test]
    fn one_instant_has_many_spellings() {
        for text in [
            "1740830400000",
            "2025-03-01T12:00:00Z",
            "2025-03-01T12:00:00.000",
            "2025-03-01 12:00",
            "2025-03-01T13:00+01:00",
            "2025-03-01 06:30:00 -0530",
        ] {
            assert_eq!(parse(text), Ok(NOON_MS), "{text}");
        }
        assert_eq!(parse("2025-03-01"), Ok(NOON_MS - 12 * 3_600_000));
        assert_eq!(format(NOON_MS + 7), "2025-03-01T12:00:00.007Z");
        assert_eq!([format(-1), format(i64::MAX)], ["-1", "9223372036854775807"]);
    }

    #[test]
    fn a_duration_counts_back_from_now() {
        for text in ["90m", "-90m", "1h 30m ago"] {
            let (before, parsed, after) = (now_ms(), parse(text).unwrap(), now_ms());
            assert!((before..=after).contains(&(parsed + 90 * 60_000)), "{text}");
        }
    }

    #[test]
    fn doubtful_times_are_refused() {
        assert!(parse("1740830400").unwrap_err().contains("1740830400000"));
        for text in
            ["", "-5", "01/03/2025", "2025-02-30", "2025-03-01T25:00", "2025-03-01T12:00+99", "yesterday"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
