//! When each of a thread's requests is due, and which stretch of the run is measured. No clock and no I/O.
//!
//! At a fixed rate, request `n` of the whole run is due at `n / rate` seconds, whatever the broker does, and the
//! lanes of all threads take turns in a fixed cycle. A lane that falls behind needs no queue: its next number
//! says what it owes. Without a rate, a request is due as soon as its lane has room for it.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::settings::Settings;

pub(super) const SECOND_NS: u64 = 1_000_000_000;
pub(super) const MILLISECOND_NS: u64 = 1_000_000;

/// The requests that `--max-bytes` allows all threads together.
pub(super) struct Allowance {
    pub(super) most: u64,
    /// Only counted without a rate.
    pub(super) taken: AtomicU64,
}

/// A place in the cycle that belongs to this thread.
struct Turn {
    position: u64,
    lane: usize,
    /// How many of the thread's turns later this lane has its next.
    step: u64,
}

/// Its numbers count this thread's requests only.
pub(super) struct Schedule<'a> {
    rate: Option<u32>,
    cycle: u64,
    turns: Vec<Turn>,
    /// By lane: the number of its next request.
    numbers: Vec<u64>,
    /// The measured stretch. Either end may come forward, and neither goes back.
    pub(super) window_ns: Range<u64>,
    duration_ns: u64,
    catch_up_ns: u64,
    allowance: &'a Allowance,
    pub(super) sent: u64,
    /// Requests that were both due and sent within the window.
    pub(super) sent_in_window: u64,
    /// Requests whose lanes `newly_due` has named, and when the next is due.
    announced: u64,
    next_due_ns: u64,
}

/// The window as far as it can be known beforehand.
pub(super) fn planned_window_ns(settings: &Settings, max_requests: u64) -> Range<u64> {
    let due = |number| settings.rate.map_or(u64::MAX, |rate| due_ns(rate, number));
    let start = (settings.warmup_ms * MILLISECOND_NS).min(due(max_requests / 4));
    start..(start + settings.duration_ms * MILLISECOND_NS).min(due(max_requests))
}

impl<'a> Schedule<'a> {
    /// `own` lists the thread's positions in a cycle of this length, with their lanes. Every lane has one.
    pub(super) fn new(
        settings: &Settings,
        cycle: usize,
        own: &[(usize, usize)],
        allowance: &'a Allowance,
    ) -> Self {
        let mut turns: Vec<_> =
            own.iter().map(|&(position, lane)| Turn { position: position as u64, lane, step: 0 }).collect();
        let mut numbers = vec![0; own.iter().map(|&(_, lane)| lane + 1).max().unwrap_or(0)];
        // Two laps backwards, so that a lane's last turn finds its first of the next cycle.
        for number in (0..2 * own.len()).rev() {
            let turn = &mut turns[number % own.len()];
            let next = std::mem::replace(&mut numbers[turn.lane], number as u64);
            turn.step = next.saturating_sub(number as u64);
        }
        Self {
            rate: settings.rate,
            cycle: cycle as u64,
            turns,
            numbers,
            window_ns: planned_window_ns(settings, allowance.most),
            duration_ns: settings.duration_ms * MILLISECOND_NS,
            catch_up_ns: settings.catch_up_ms * MILLISECOND_NS,
            allowance,
            sent: 0,
            sent_in_window: 0,
            announced: 0,
            next_due_ns: 0,
        }
    }

    fn turn(&self, number: u64) -> &Turn {
        &self.turns[(number % self.turns.len() as u64) as usize]
    }

    fn due_ns(&self, rate: u32, number: u64) -> u64 {
        due_ns(rate, number / self.turns.len() as u64 * self.cycle + self.turn(number).position)
    }

    /// How many of the thread's requests are due strictly before a moment. None are without a rate.
    fn due_before(&self, at_ns: u64) -> u64 {
        let Some(rate) = self.rate else { return 0 };
        let all = (u128::from(at_ns) * u128::from(rate)).div_ceil(SECOND_NS.into()) as u64;
        let in_last_cycle = self.turns.partition_point(|turn| turn.position < all % self.cycle);
        all / self.cycle * self.turns.len() as u64 + in_last_cycle as u64
    }

    /// Takes a lane's next request if it is due, and gives its intended time.
    pub(super) fn claim(&mut self, lane: usize, now_ns: u64) -> Option<u64> {
        let intended_ns = match self.rate {
            Some(rate) => self.claim_turn(rate, lane, now_ns)?,
            None => self.claim_allowance(now_ns)?,
        };
        self.sent += 1;
        self.sent_in_window += u64::from(intended_ns >= self.window_ns.start && now_ns < self.window_ns.end);
        Some(intended_ns)
    }

    fn claim_turn(&mut self, rate: u32, lane: usize, now_ns: u64) -> Option<u64> {
        let (number, end_ns) = (self.numbers[lane], self.window_ns.end);
        let intended_ns = self.due_ns(rate, number);
        if intended_ns > now_ns || intended_ns >= end_ns || now_ns >= end_ns + self.catch_up_ns {
            return None;
        }
        self.numbers[lane] = number + self.turn(number).step;
        Some(intended_ns)
    }

    /// Also fits the window to the data: the warm-up gets a quarter at most.
    fn claim_allowance(&mut self, now_ns: u64) -> Option<u64> {
        let Allowance { most, taken } = self.allowance;
        if now_ns >= self.window_ns.end {
            return None;
        }
        let taken = if *most == u64::MAX { 0 } else { taken.fetch_add(1, Ordering::Relaxed) + 1 };
        if now_ns < self.window_ns.start && taken > most / 4 {
            self.window_ns = now_ns..now_ns + self.duration_ns;
        }
        if taken == *most {
            self.window_ns.end = now_ns + 1;
        }
        (taken <= *most).then_some(now_ns)
    }

    /// The requests that have come due since the last call, as far as it takes to name each lane.
    pub(super) fn newly_due(&mut self, now_ns: u64) -> Range<u64> {
        if now_ns < self.next_due_ns {
            return 0..0;
        }
        let (first, lap) = (self.announced, self.turns.len() as u64);
        let Some(rate) = self.rate else {
            self.next_due_ns = u64::MAX;
            return 0..lap;
        };
        self.announced = self.due_before(now_ns + 1);
        self.next_due_ns = Some(self.due_ns(rate, self.announced))
            .filter(|&due_ns| due_ns < self.window_ns.end)
            .unwrap_or(u64::MAX);
        first..self.announced.min(first + lap)
    }

    pub(super) fn lane_of(&self, number: u64) -> usize {
        self.turn(number).lane
    }

    /// The next moment at which a request comes due, or the window opens or closes.
    pub(super) fn next_event_ns(&self, now_ns: u64) -> u64 {
        let edges = [self.window_ns.start, self.window_ns.end, self.window_ns.end + self.catch_up_ns];
        edges.into_iter().filter(|&at| at > now_ns).fold(self.next_due_ns, u64::min)
    }

    /// Whether nothing more will be sent.
    pub(super) fn is_finished(&self, now_ns: u64) -> bool {
        now_ns >= self.window_ns.end
            && (self.unsent() == 0 || now_ns >= self.window_ns.end + self.catch_up_ns)
    }

    pub(super) fn unsent(&self) -> u64 {
        self.due_before(self.window_ns.end).saturating_sub(self.sent)
    }

    pub(super) fn due_in_window(&self) -> u64 {
        self.due_before(self.window_ns.end) - self.due_before(self.window_ns.start)
    }

    /// The intended times of what is still owed, in at most a thousand groups for each turn, with their sizes.
    pub(super) fn owed(&self) -> impl Iterator<Item = (u64, u64)> {
        let (lap, due) = (self.turns.len() as u64, self.due_before(self.window_ns.end));
        let of_turn = move |rate, index: u64| {
            let first = index + self.numbers[self.lane_of(index)].saturating_sub(index).next_multiple_of(lap);
            let count = due.saturating_sub(first).div_ceil(lap);
            let group = count.div_ceil(1000).max(1);
            let starts = (0..count).step_by(group as usize);
            starts.map(move |start| (self.due_ns(rate, first + start * lap), group.min(count - start)))
        };
        self.rate.into_iter().flat_map(move |rate| (0..lap).flat_map(move |index| of_turn(rate, index)))
    }
}

fn due_ns(rate: u32, number: u64) -> u64 {
    (u128::from(number) * u128::from(SECOND_NS) / u128::from(rate)).try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    const MS: u64 = MILLISECOND_NS;

    /// `cycle` has a lane's digit for each of the thread's turns, and a dot for another thread's.
    fn schedule(flags: &str, cycle: &str, most: u64) -> Schedule<'static> {
        #[derive(Parser)]
        struct Line {
            #[command(flatten)]
            flags: crate::settings::Flags,
        }
        let settings =
            Line::parse_from(["run"].into_iter().chain(flags.split(' '))).flags.settings().unwrap();
        let own =
            cycle.char_indices().filter_map(|(position, lane)| Some((position, lane.to_digit(10)? as usize)));
        let allowance = Box::leak(Box::new(Allowance { most, taken: AtomicU64::new(0) }));
        Schedule::new(&settings, cycle.len(), &Vec::from_iter(own), allowance)
    }

    fn claim_all(schedule: &mut Schedule, lane: usize, now_ns: u64) -> Vec<u64> {
        std::iter::from_fn(|| schedule.claim(lane, now_ns)).collect()
    }

    fn newly_due(schedule: &mut Schedule, now_ns: u64) -> Vec<usize> {
        schedule.newly_due(now_ns).map(|number| schedule.lane_of(number)).collect()
    }

    #[test]
    fn a_late_request_keeps_its_intended_time() {
        let mut schedule = schedule("--rate 1000 --warmup 0s", "01", u64::MAX);
        assert!(claim_all(&mut schedule, 1, MS - 1).is_empty());
        assert_eq!(claim_all(&mut schedule, 1, 6 * MS), [MS, 3 * MS, 5 * MS]);
    }

    #[test]
    fn a_thread_keeps_to_its_own_turns_however_uneven() {
        let mut schedule = schedule("--rate 1000 --warmup 0s --duration 10ms", ".01.0", u64::MAX);
        assert_eq!(claim_all(&mut schedule, 0, 6 * MS), [MS, 4 * MS, 6 * MS]);
        assert_eq!(Vec::from_iter(schedule.owed()), [(2 * MS, 1), (7 * MS, 1), (9 * MS, 1)]);
        assert_eq!(schedule.unsent(), 3);
    }

    #[test]
    fn the_loop_wakes_for_each_request_and_names_each_lane_once() {
        let mut schedule = schedule("--rate 1000 --warmup 0s", "012", u64::MAX);
        assert_eq!(newly_due(&mut schedule, 0), [0]);
        assert_eq!(schedule.next_event_ns(0), MS);
        assert_eq!(newly_due(&mut schedule, 50 * MS), [1, 2, 0]);
        assert_eq!(schedule.next_event_ns(50 * MS), 51 * MS);
    }

    #[test]
    fn a_stall_that_is_made_up_within_the_window_does_not_miss_the_rate() {
        let mut schedule = schedule("--rate 1000 --warmup 0s --duration 1s", "0", u64::MAX);
        assert_eq!(claim_all(&mut schedule, 0, 999 * MS).len(), 1000);
        assert!(schedule.sent_in_window == schedule.due_in_window() && schedule.is_finished(1000 * MS));
    }

    #[test]
    fn requests_left_when_catching_up_ends_are_owed() {
        let mut schedule = schedule("--rate 10000 --warmup 0s --duration 1s --catch-up 1s", "0", u64::MAX);
        assert_eq!(claim_all(&mut schedule, 0, 500 * MS).len(), 5001);
        assert!(!schedule.is_finished(1999 * MS));
        assert!(claim_all(&mut schedule, 0, 2000 * MS).is_empty());
        assert_eq!(schedule.unsent(), 4999);
        assert_eq!(schedule.owed().map(|(_, count)| count).sum::<u64>(), 4999);
    }

    #[test]
    fn a_bound_on_the_data_gives_the_warm_up_a_quarter() {
        assert_eq!(schedule("--rate 1000", "0", 400).window_ns, 100 * MS..400 * MS);

        let mut closed = schedule("--rate 0", "0", 400);
        assert_eq!((0..1000).filter_map(|ms| closed.claim(0, ms * MS)).count(), 400);
        assert_eq!(closed.window_ns, 100 * MS..399 * MS + 1);
    }
}
