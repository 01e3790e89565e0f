//! Shows on standard error how far the moves have come: a bar on a terminal, and otherwise a line now and then.

use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

use crate::admin::moves::Tally;
use crate::cli::output::note;

const LINE_INTERVAL: Duration = Duration::from_secs(5);
/// Before this, the pace so far says little.
const SETTLING: Duration = Duration::from_secs(3);

pub(super) struct Progress {
    bar: ProgressBar,
    started: Instant,
    left_at_start_bytes: u64,
    last_line: Option<Instant>,
}

impl Progress {
    pub(super) fn start(tally: &Tally) -> Progress {
        note("The moves go on if this command ends. `corelog cluster cancel-moves` stops them.");
        let style = ProgressStyle::with_template("{bar:20} {wide_msg}").expect("a valid template");
        Progress {
            bar: ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear),
            started: Instant::now(),
            left_at_start_bytes: tally.left_bytes,
            last_line: None,
        }
    }

    pub(super) fn show(&mut self, tally: &Tally) {
        let gained_bytes = self.left_at_start_bytes.saturating_sub(tally.left_bytes);
        let line = line(tally, gained_bytes, self.started.elapsed());
        if !self.bar.is_hidden() {
            // Each move counts for a byte, so that the bar is not full while empty partitions move.
            self.bar.set_length(tally.total_bytes + tally.moves as u64);
            self.bar.set_position(tally.total_bytes - tally.left_bytes + tally.ended as u64);
            self.bar.set_message(line);
        } else if self.last_line.is_none_or(|last| last.elapsed() >= LINE_INTERVAL) {
            self.last_line = Some(Instant::now());
            note(line);
        }
    }
}

/// The time left is at the pace so far, which counts what producers add, and never below the throttle's.
fn line(tally: &Tally, gained_bytes: u64, elapsed: Duration) -> String {
    let at_pace =
        Duration::try_from_secs_f64(elapsed.as_secs_f64() * tally.left_bytes as f64 / gained_bytes as f64);
    let outlook = match (tally.missing.first(), at_pace) {
        (Some(broker), _) => format!("waiting for broker {broker}, which is down"),
        _ if tally.left_bytes == 0 => "catching up".into(),
        _ if elapsed < SETTLING && tally.least_time.is_zero() => "starting".into(),
        _ if elapsed < SETTLING => format!("{} left", rounded(tally.least_time)),
        (None, Ok(at_pace)) => format!("{} left", rounded(at_pace.max(tally.least_time))),
        (None, Err(_)) => "not gaining: is --throttle above what producers write?".into(),
    };
    let (copied, total) = (HumanBytes(tally.total_bytes - tally.left_bytes), HumanBytes(tally.total_bytes));
    format!("{copied} of {total}, {}/{} moves, {outlook}", tally.ended, tally.moves)
}

/// Up to whole seconds, or to minutes from an hour on.
pub(super) fn rounded(time: Duration) -> String {
    let seconds = time.as_secs_f64().ceil().max(1.0) as u64;
    match (seconds / 3600, seconds / 60 % 60) {
        (0, 0) => format!("{seconds}s"),
        (0, minutes) => format!("{minutes}m {}s", seconds % 60),
        (hours, minutes) => format!("{hours}h {minutes}m"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::BrokerId;

    #[test]
    fn the_time_left_follows_the_pace_but_never_beats_the_throttle() {
        let least_time = Duration::from_secs(30);
        let mut tally =
            Tally { moves: 4, ended: 1, total_bytes: 1000, left_bytes: 900, least_time, ..Tally::default() };
        let after =
            |tally: &Tally, gained_bytes, seconds| line(tally, gained_bytes, Duration::from_secs(seconds));
        assert_eq!(after(&tally, 0, 0), "100 B of 1000 B, 1/4 moves, 30s left");
        assert!(after(&tally, 100, 10).ends_with(", 1m 30s left"));
        assert!(after(&tally, 900, 10).ends_with(", 30s left"));
        assert!(after(&tally, 0, 10).contains("not gaining"));
        tally.missing.insert(BrokerId(3));
        assert!(after(&tally, 100, 10).ends_with("waiting for broker 3, which is down"));
    }
}
