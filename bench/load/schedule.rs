//! When each request is due, and which stretch of the run is measured. No clock and no I/O.
//!
//! At a fixed rate, request `n` is due at `n / rate` seconds on connection `n % connections`, whatever the
//! broker does. A connection that falls behind needs no queue: its next number says what it owes. Without a
//! rate, a request is due as soon as its connection has room for it.

use std::ops::Range;

use crate::settings::Settings;

const SECOND_NS: u128 = 1_000_000_000;
pub(super) const MILLISECOND_NS: u64 = 1_000_000;

pub(super) struct Schedule {
    rate: Option<u32>,
    connections: u64,
    /// The measured stretch. `--max-bytes` may bring either end forward.
    pub(super) window_ns: Range<u64>,
    duration_ns: u64,
    catch_up_ns: u64,
    max_requests: u64,
    pub(super) sent: u64,
    /// Requests that were both due and sent within the window.
    sent_in_window: u64,
    /// Requests whose connections `newly_due` has named.
    announced: u64,
}

impl Schedule {
    pub(super) fn new(settings: &Settings, connections: usize, max_requests: u64) -> Self {
        let (warmup_ns, duration_ns) =
            (settings.warmup_ms * MILLISECOND_NS, settings.duration_ms * MILLISECOND_NS);
        let mut window_ns = warmup_ns..warmup_ns + duration_ns;
        if let Some(rate) = settings.rate {
            window_ns.start = warmup_ns.min(due_ns(rate, max_requests / 4));
            window_ns.end = (window_ns.start + duration_ns).min(due_ns(rate, max_requests));
        }
        Self {
            rate: settings.rate,
            connections: connections as u64,
            window_ns,
            duration_ns,
            catch_up_ns: settings.catch_up_ms * MILLISECOND_NS,
            max_requests,
            sent: 0,
            sent_in_window: 0,
            announced: 0,
        }
    }

    /// Takes a connection's next request if it is due, and gives its intended time. `number` starts as the
    /// connection's index.
    pub(super) fn claim(&mut self, number: &mut u64, now_ns: u64) -> Option<u64> {
        if self.is_finished(now_ns) {
            return None;
        }
        let intended_ns = self.rate.map_or(now_ns, |rate| due_ns(rate, *number));
        if intended_ns > now_ns || intended_ns >= self.window_ns.end {
            return None;
        }
        *number += self.connections;
        self.sent += 1;
        if self.rate.is_none() {
            self.fit_window_to_data(now_ns);
        }
        self.sent_in_window += u64::from(intended_ns >= self.window_ns.start && now_ns < self.window_ns.end);
        Some(intended_ns)
    }

    fn fit_window_to_data(&mut self, now_ns: u64) {
        if now_ns < self.window_ns.start && self.sent > self.max_requests / 4 {
            self.window_ns = now_ns..now_ns + self.duration_ns;
        }
        if self.sent == self.max_requests {
            self.window_ns.end = now_ns + 1;
        }
    }

    /// The connections for which a request has come due since the last call.
    pub(super) fn newly_due(&mut self, now_ns: u64) -> impl Iterator<Item = usize> + use<> {
        let connections = self.connections;
        let due = self.rate.map_or(connections, |rate| due_before(rate, self.window_ns.end.min(now_ns + 1)));
        let first = std::mem::replace(&mut self.announced, due);
        (first..due.min(first + connections)).map(move |number| (number % connections) as usize)
    }

    /// The next moment at which a request comes due, or the window opens or closes.
    pub(super) fn next_event_ns(&self, now_ns: u64) -> u64 {
        let request =
            self.rate.map(|rate| due_ns(rate, self.announced)).filter(|&at| at < self.window_ns.end);
        let edges = [self.window_ns.start, self.window_ns.end, self.window_ns.end + self.catch_up_ns];
        edges.into_iter().filter(|&at| at > now_ns).chain(request).min().unwrap_or(u64::MAX)
    }

    /// Whether nothing more will be sent.
    pub(super) fn is_finished(&self, now_ns: u64) -> bool {
        self.sent >= self.max_requests
            || now_ns >= self.window_ns.end
                && (self.unsent() == 0 || now_ns >= self.window_ns.end + self.catch_up_ns)
    }

    /// Closes the window now, if it is still open, because the run has failed.
    pub(super) fn cut_short(&mut self, now_ns: u64) {
        self.window_ns = self.window_ns.start.min(now_ns)..self.window_ns.end.min(now_ns + 1);
    }

    pub(super) fn unsent(&self) -> u64 {
        self.rate.map_or(0, |rate| due_before(rate, self.window_ns.end).saturating_sub(self.sent))
    }

    /// The intended times of what a connection still owes, in at most a thousand groups with their sizes.
    pub(super) fn owed(&self, number: u64) -> impl Iterator<Item = (u64, u64)> {
        self.rate.into_iter().flat_map(move |rate| {
            let count =
                due_before(rate, self.window_ns.end).saturating_sub(number).div_ceil(self.connections);
            let group = count.div_ceil(1000).max(1);
            let firsts = (0..count).step_by(group as usize);
            firsts
                .map(move |first| (due_ns(rate, number + first * self.connections), group.min(count - first)))
        })
    }

    /// Whether over 1% of the window's requests were still waiting to be sent when it closed.
    pub(super) fn missed_rate(&self) -> bool {
        self.rate.is_some_and(|rate| {
            let due = due_before(rate, self.window_ns.end) - due_before(rate, self.window_ns.start);
            self.sent_in_window * 100 < due * 99
        })
    }
}

fn due_ns(rate: u32, number: u64) -> u64 {
    (u128::from(number) * SECOND_NS / u128::from(rate)).try_into().unwrap_or(u64::MAX)
}

/// How many requests are due strictly before a moment.
fn due_before(rate: u32, at_ns: u64) -> u64 {
    (u128::from(at_ns) * u128::from(rate)).div_ceil(SECOND_NS) as u64
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    const MS: u64 = MILLISECOND_NS;

    fn schedule(flags: &str, connections: usize, max_requests: u64) -> Schedule {
        #[derive(Parser)]
        struct Line {
            #[command(flatten)]
            flags: crate::settings::Flags,
        }
        let line = Line::parse_from(["run"].into_iter().chain(flags.split(' ')));
        Schedule::new(&line.flags.settings().unwrap(), connections, max_requests)
    }

    fn claim_all(schedule: &mut Schedule, number: &mut u64, now_ns: u64) -> Vec<u64> {
        std::iter::from_fn(|| schedule.claim(number, now_ns)).collect()
    }

    #[test]
    fn a_late_request_keeps_its_intended_time() {
        let mut schedule = schedule("--rate 1000 --warmup 0s", 2, u64::MAX);
        let mut number = 1;
        assert!(claim_all(&mut schedule, &mut number, MS - 1).is_empty());
        assert_eq!(claim_all(&mut schedule, &mut number, 6 * MS), [MS, 3 * MS, 5 * MS]);
    }

    #[test]
    fn the_loop_wakes_for_each_request_and_names_each_connection_once() {
        let mut schedule = schedule("--rate 1000 --warmup 0s", 3, u64::MAX);
        assert_eq!(schedule.newly_due(0).collect::<Vec<_>>(), [0]);
        assert_eq!(schedule.next_event_ns(0), MS);
        assert_eq!(schedule.newly_due(50 * MS).collect::<Vec<_>>(), [1, 2, 0]);
        assert_eq!(schedule.next_event_ns(50 * MS), 51 * MS);
    }

    #[test]
    fn a_stall_that_is_made_up_within_the_window_does_not_miss_the_rate() {
        let mut schedule = schedule("--rate 1000 --warmup 0s --duration 1s", 1, u64::MAX);
        assert_eq!(claim_all(&mut schedule, &mut 0, 999 * MS).len(), 1000);
        assert!(!schedule.missed_rate() && schedule.is_finished(1000 * MS));
    }

    #[test]
    fn requests_left_when_catching_up_ends_are_owed_and_miss_the_rate() {
        let mut schedule = schedule("--rate 10000 --warmup 0s --duration 1s --catch-up 1s", 1, u64::MAX);
        let mut number = 0;
        assert_eq!(claim_all(&mut schedule, &mut number, 500 * MS).len(), 5001);
        assert!(!schedule.is_finished(1999 * MS));
        assert!(claim_all(&mut schedule, &mut number, 2000 * MS).is_empty());
        assert_eq!(schedule.unsent(), 4999);
        assert_eq!(schedule.owed(number).map(|(_, count)| count).sum::<u64>(), 4999);
        assert!(schedule.missed_rate());
    }

    #[test]
    fn a_bound_on_the_data_gives_the_warm_up_a_quarter() {
        assert_eq!(schedule("--rate 1000", 1, 400).window_ns, 100 * MS..400 * MS);

        let mut closed = schedule("--rate 0", 1, 400);
        let mut number = 0;
        assert_eq!((0..1000).filter_map(|ms| closed.claim(&mut number, ms * MS)).count(), 400);
        assert_eq!(closed.window_ns, 100 * MS..399 * MS + 1);
    }
}
