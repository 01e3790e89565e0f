//! Which rate a sweep tries next. No clock and no I/O.
//!
//! It climbs until a rung fails, or descends if the first did, and then halves the gap between the highest
//! rate that held and the lowest that did not.

use std::iter::successors;

use anyhow::{Result, ensure};

const MAX_RUNGS: usize = 200;
const MAX_RUNGS_DOWN: usize = 6;

pub(super) struct Ladder {
    /// Rising.
    rungs: Vec<u32>,
    first: u32,
    refinements_left: u32,
    pub(super) highest_held: Option<u32>,
    pub(super) lowest_failed: Option<u32>,
}

impl Ladder {
    fn new(mut rungs: Vec<u32>, first: u32, refinements_left: u32) -> Result<Self> {
        rungs.sort_unstable();
        rungs.dedup();
        ensure!(
            rungs.len() <= MAX_RUNGS,
            "the ladder has over {MAX_RUNGS} rungs: raise --factor, lower --to, or give fewer --rates"
        );
        Ok(Self { rungs, first, refinements_left, highest_held: None, lowest_failed: None })
    }

    pub(super) fn of_rates(rates: &[u32], refinements: u32) -> Result<Self> {
        Self::new(rates.into(), rates.iter().copied().min().unwrap_or(1), refinements)
    }

    pub(super) fn geometric(from: u32, to: u32, factor: f64, refinements: u32) -> Result<Self> {
        ensure!(from <= to, "the first rate, {from}, is above --to: lower --from, or raise --to");
        let scaled = |rate: u32, by: f64| (f64::from(rate) * by).round() as u32;
        let up =
            successors(Some(from), |&rate| (rate < to).then(|| scaled(rate, factor).clamp(rate + 1, to)));
        let down = successors(Some(from), |&rate| {
            (rate > 1).then(|| scaled(rate, factor.recip()).clamp(1, rate - 1))
        });
        Self::new(up.take(MAX_RUNGS + 1).chain(down.take(MAX_RUNGS_DOWN + 1)).collect(), from, refinements)
    }

    pub(super) fn next_rate(&self) -> Option<u32> {
        let mut rungs = self.rungs.iter().copied();
        match (self.highest_held, self.lowest_failed) {
            (None, None) => Some(self.first),
            (Some(held), None) => rungs.find(|&rate| rate > held),
            (None, Some(failed)) => rungs.rfind(|&rate| rate < failed),
            (Some(held), Some(failed)) => {
                Some(held.midpoint(failed)).filter(|&rate| rate > held && self.refinements_left > 0)
            }
        }
    }

    /// Takes the outcome at the rate that `next_rate` gave.
    pub(super) fn record(&mut self, rate: u32, has_held: bool) {
        if self.highest_held.is_some() && self.lowest_failed.is_some() {
            self.refinements_left -= 1;
        }
        *(if has_held { &mut self.highest_held } else { &mut self.lowest_failed }) = Some(rate);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rates tried against a broker that holds up to `limit`, and the answer.
    fn climb(ladder: Result<Ladder>, limit: u32) -> (Vec<u32>, Option<u32>) {
        let (mut ladder, mut tried) = (ladder.unwrap(), Vec::new());
        while let Some(rate) = ladder.next_rate() {
            ladder.record(rate, rate <= limit);
            tried.push(rate);
        }
        (tried, ladder.highest_held)
    }

    #[test]
    fn it_climbs_to_the_first_failure_and_then_halves_the_gap() {
        let found = climb(Ladder::geometric(100, 10_000, 2.0, 3), 560);
        assert_eq!(found, (vec![100, 200, 400, 800, 600, 500, 550], Some(550)));
    }

    #[test]
    fn it_ends_on_the_top_rate() {
        assert_eq!(climb(Ladder::geometric(100, 300, 2.0, 3), 1000), (vec![100, 200, 300], Some(300)));
    }

    #[test]
    fn it_descends_a_few_rungs_if_the_first_fails() {
        assert_eq!(climb(Ladder::geometric(800, 900, 2.0, 1), 310), (vec![800, 400, 200, 300], Some(300)));
        assert_eq!(
            climb(Ladder::geometric(640, 900, 2.0, 1), 0),
            (vec![640, 320, 160, 80, 40, 20, 10], None)
        );
    }

    #[test]
    fn given_rates_are_climbed_in_order_and_none_below_them() {
        assert_eq!(climb(Ladder::of_rates(&[30, 10, 20, 10, 40], 0), 25), (vec![10, 20, 30], Some(20)));
        assert_eq!(climb(Ladder::of_rates(&[30, 10], 3), 5), (vec![10], None));
    }

    #[test]
    fn enough_refinements_find_any_limit_exactly_and_try_no_rate_twice() {
        for (factor, limit) in
            [1.1, 2.0, 10.0].into_iter().flat_map(|f| (1..300).map(move |limit| (f, limit)))
        {
            let (tried, found) = climb(Ladder::geometric(3, 1000, factor, 20), limit);
            assert_eq!(found, Some(limit));
            assert_eq!(tried.iter().collect::<std::collections::BTreeSet<_>>().len(), tried.len());
        }
    }
}
