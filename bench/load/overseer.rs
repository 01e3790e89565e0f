//! What the main thread does while the others carry the load, so that none of it delays a request: it reads the
//! meter, shows progress, and ends the run for Ctrl-C or a disk that is filling up.
//!
//! Progress goes to standard error: a bar on a terminal, and a line for each stage anywhere else.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::anyhow;
use indicatif::{ProgressBar, ProgressStyle};

use super::phase::Phase;
use super::poller::Clock;
use super::schedule::{MILLISECOND_NS, SECOND_NS};
use crate::disk::Room;
use crate::host::{Meter, Times};
use crate::{interrupt, report};

const LONGEST_SLEEP_NS: u64 = 100 * MILLISECOND_NS;

pub(super) struct Overseer<'a> {
    meter: &'a Meter,
    room: Option<&'a Room>,
    is_filling: bool,
    bar: ProgressBar,
    at_start: Option<Times>,
    at_end: Option<Times>,
    /// At the end of each second of the window.
    pub(super) resident_bytes: Vec<Option<u64>>,
    pub(super) short_of_disk: bool,
}

impl<'a> Overseer<'a> {
    pub(super) fn new(meter: &'a Meter, room: Option<&'a Room>, is_filling: bool) -> Self {
        let style = ProgressStyle::with_template("{prefix:10} {bar:40} {elapsed:>3}  {msg}");
        let bar = ProgressBar::new(1).with_style(style.expect("the template is valid"));
        let resident_bytes = Vec::new();
        Self {
            meter,
            room,
            is_filling,
            bar,
            at_start: None,
            at_end: None,
            resident_bytes,
            short_of_disk: false,
        }
    }

    /// Returns when the crew has been told to stop.
    pub(super) fn watch(&mut self, phase: &Phase, clock: Clock, has_a_thread_ended: impl Fn() -> bool) {
        let crew = &phase.crew;
        clock.await_start();
        if self.is_filling {
            self.enter("writing the backlog");
        } else if crew.accord().window_ns.start > 0 {
            self.enter("warming up");
        }
        loop {
            let (accord, now_ns) = (crew.accord(), clock.now_ns());
            let next_reading_ns = self.read_meter(&accord.window_ns, now_ns);
            if accord.is_over || interrupt::has_come() || has_a_thread_ended() {
                break;
            }
            self.guard_disk(phase, now_ns);
            self.show(phase, now_ns, accord.window_ns.end);
            let sleep_ns = next_reading_ns.saturating_sub(now_ns).min(LONGEST_SLEEP_NS);
            crew.wait(&accord.window_ns, Duration::from_nanos(sleep_ns));
        }
        crew.stop();
        if self.at_end.is_none() {
            self.close_window();
        }
        self.bar.finish_and_clear();
    }

    /// Gives the time of the next reading.
    fn read_meter(&mut self, window_ns: &Range<u64>, now_ns: u64) -> u64 {
        // A window that was closed before its time came has a nanosecond, and is not worth opening.
        if self.is_filling || self.at_end.is_some() || window_ns.end == window_ns.start + 1 {
            return u64::MAX;
        } else if now_ns < window_ns.start {
            return window_ns.start;
        }
        if self.at_start.is_none() {
            self.at_start = Some(self.meter.read());
            self.enter("measuring");
        }
        let seconds = (now_ns.min(window_ns.end - 1) - window_ns.start) / SECOND_NS;
        if self.resident_bytes.len() < seconds as usize {
            self.resident_bytes.resize(seconds as usize, self.meter.broker_resident_bytes());
        }
        if now_ns >= window_ns.end {
            self.close_window();
            self.enter("draining");
        }
        window_ns.end.min(window_ns.start + (seconds + 1) * SECOND_NS)
    }

    fn close_window(&mut self) {
        self.at_end = Some(self.meter.read());
        self.resident_bytes.push(self.meter.broker_resident_bytes());
    }

    /// The time spent in the window, or `None` if that never opened.
    pub(super) fn times(&self) -> Option<Times> {
        Some(self.at_end?.since(self.at_start?))
    }

    fn guard_disk(&mut self, phase: &Phase, now_ns: u64) {
        let Some(room) = self.room.filter(|room| self.at_end.is_none() && room.is_used_up()) else { return };
        if self.at_start.is_some() {
            self.short_of_disk = true;
            phase.crew.change(|accord| accord.close_window(now_ns));
        } else {
            phase.crew.fail(&anyhow!(
                "the disk of {:?} is nearly full: give a --data-dir with more room",
                room.directory
            ));
        }
    }

    fn enter(&self, stage: &'static str) {
        if self.bar.is_hidden() {
            report::note(stage);
        }
        self.bar.set_prefix(stage);
    }

    fn show(&self, phase: &Phase, now_ns: u64, end_ns: u64) {
        let Phase { settings, crew, .. } = phase;
        let requests = crew.allowance.taken.load(Ordering::Relaxed);
        let (done, all) = if self.is_filling { (requests, crew.allowance.most) } else { (now_ns, end_ns) };
        let records: u64 = crew.paces.iter().map(|pace| pace.load(Ordering::Relaxed)).sum();
        self.bar.update(|state| {
            state.set_len(all);
            state.set_pos(done);
        });
        self.bar.set_message(format!("{:.1} MB/s", records as f64 * f64::from(settings.record_bytes) / 1e6));
    }
}
