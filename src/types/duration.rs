//! Reads a duration such as `1h 30m`.
//!
//! `corelog-bench` compiles this file too, so it imports nothing from the rest of the library.

use std::time::Duration;

/// With more, `humantime` can be brought to the largest `Duration`, where it panics.
const MAX_DIGITS: usize = 11;

pub(crate) fn parse(text: &str) -> Option<Duration> {
    if text.bytes().filter(u8::is_ascii_digit).count() > MAX_DIGITS {
        return None;
    }
    humantime::parse_duration(text).ok()
}
