//! Evens out items over bins: replicas or leaders, over brokers or over one broker's shards.
//!
//! Each step takes an item from the fullest bin to the emptiest that may have it, so that without
//! constraints no plan has fewer moves. Of the items that would do, it takes one whose topic is crowded
//! where it is and scarce where it goes.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;

/// How many of a bin's next items are compared for one move.
const WINDOW: usize = 16;

pub(super) struct Item {
    pub(super) bin: usize,
    pub(super) topic: usize,
    /// Whether it changes anyway, so that moving it adds nothing to the plan.
    pub(super) is_free: bool,
}

/// Which item may go where. Items are known by their places.
pub(super) trait Rules {
    /// Whether a bin may pass one item on to make room for another. Moving one item must then not change
    /// where another may go.
    const CHAINS: bool = false;

    fn allows(&self, item: usize, to: usize) -> bool;

    fn moved(&mut self, _item: usize, _to: usize) {}
}

pub(super) struct Anywhere;

impl Rules for Anywhere {
    fn allows(&self, _: usize, _: usize) -> bool {
        true
    }
}

/// Moves items until none can go to a bin with two fewer. `fixed` is what else each bin holds.
pub(super) fn level(items: &mut [Item], fixed: &[usize], rules: &mut impl Rules) {
    // Every move lowers the sum of the squares of the loads, so this ends.
    while Round::new(items, fixed, rules).is_some_and(Round::run) {}
}

/// One pass over the items, in which each moves at most once.
struct Round<'a, R> {
    items: &'a mut [Item],
    rules: &'a mut R,
    loads: Vec<usize>,
    by_load: BTreeSet<(usize, usize)>,
    /// By topic and bin.
    in_topic: HashMap<(usize, usize), isize>,
    /// By bin: its items, those that it should lose first in front.
    queues: Vec<Vec<usize>>,
    /// By two bins: how much of the first's queue cannot go to the second.
    passed: Vec<usize>,
}

impl<'a, R: Rules> Round<'a, R> {
    /// None if the bins are even.
    fn new(items: &'a mut [Item], fixed: &[usize], rules: &'a mut R) -> Option<Self> {
        let (bins, mut loads) = (fixed.len(), fixed.to_vec());
        items.iter().for_each(|item| loads[item.bin] += 1);
        if loads.iter().max()? - loads.iter().min()? < 2 {
            return None;
        }
        let (mut in_topic, mut totals) = (HashMap::default(), HashMap::<usize, isize>::default());
        items.iter().for_each(|item| *totals.entry(item.topic).or_default() += 1);
        let mut queues = vec![Vec::new(); bins];
        let mut surpluses = Vec::with_capacity(items.len());
        for (place, item) in items.iter().enumerate() {
            let rank: &mut isize = in_topic.entry((item.topic, item.bin)).or_default();
            *rank += 1;
            surpluses.push(*rank * bins as isize - totals[&item.topic]);
            queues[item.bin].push(place);
        }
        for queue in &mut queues {
            queue.sort_by_cached_key(|&place| Reverse((items[place].is_free, surpluses[place])));
        }
        let by_load = loads.iter().copied().zip(0..).collect();
        Some(Self { items, rules, loads, by_load, in_topic, queues, passed: vec![0; bins * bins] })
    }

    /// Whether anything moved.
    fn run(mut self) -> bool {
        let (mut is_stuck, mut has_moved) = (vec![false; self.loads.len()], false);
        while let Some(&(_, from)) = self.by_load.iter().rev().find(|(_, bin)| !is_stuck[*bin]) {
            let is_relieved = self.move_directly(from) || (R::CHAINS && self.move_in_chain(from));
            is_stuck[from] = !is_relieved;
            has_moved |= is_relieved;
        }
        has_moved
    }

    fn move_directly(&mut self, from: usize) -> bool {
        let mut next = self.by_load.first().copied();
        while let Some((load, to)) = next.filter(|(load, _)| load + 2 <= self.loads[from]) {
            if let Some(item) = self.pick(from, to) {
                self.shift(item, to);
                return true;
            }
            next = self.by_load.range((load, to + 1)..).next().copied();
        }
        false
    }

    /// Searches breadth first for bins that can each pass an item on, the last to one that has room.
    fn move_in_chain(&mut self, start: usize) -> bool {
        let limit = self.loads[start].saturating_sub(1);
        if self.by_load.first().is_none_or(|&(least, _)| least >= limit) {
            return false;
        }
        let mut arrivals: Vec<Option<usize>> = vec![None; self.loads.len()];
        let mut frontier = VecDeque::from([start]);
        while let Some(from) = frontier.pop_front() {
            for to in (0..self.loads.len()).filter(|to| *to != start) {
                if arrivals[to].is_some() {
                    continue;
                }
                arrivals[to] = self.pick(from, to);
                if arrivals[to].is_some() && self.loads[to] < limit {
                    let mut bin = to;
                    while let Some(item) = arrivals[bin] {
                        bin = self.shift(item, bin);
                    }
                    return true;
                }
                frontier.extend(arrivals[to].map(|_| to));
            }
        }
        false
    }

    fn pick(&mut self, from: usize, to: usize) -> Option<usize> {
        let can_go = |item: &usize| self.items[*item].bin == from && self.rules.allows(*item, to);
        let (queue, passed) = (&self.queues[from], &mut self.passed[from * self.loads.len() + to]);
        *passed += queue[*passed..].iter().take_while(|item| !can_go(item)).count();
        queue[*passed..].iter().copied().take(WINDOW).filter(can_go).min_by_key(|&item| {
            let Item { topic, is_free, .. } = self.items[item];
            let count = |bin| self.in_topic.get(&(topic, bin)).copied().unwrap_or(0);
            (!is_free, count(to) - count(from))
        })
    }

    /// Returns the bin that the item has left.
    fn shift(&mut self, item: usize, to: usize) -> usize {
        let from = std::mem::replace(&mut self.items[item].bin, to);
        for (bin, step) in [(from, -1), (to, 1)] {
            self.by_load.remove(&(self.loads[bin], bin));
            self.loads[bin] = self.loads[bin].strict_add_signed(step);
            self.by_load.insert((self.loads[bin], bin));
            *self.in_topic.entry((self.items[item].topic, bin)).or_default() += step;
        }
        self.items[item].is_free = true;
        self.rules.moved(item, to);
        from
    }
}
