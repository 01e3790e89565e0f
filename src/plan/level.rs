//! Evens out items over bins: replicas or leaders, over brokers or over one broker's shards.
//!
//! Each step takes an item from the fullest bin to the emptiest that may have it, so that without
//! constraints no plan has fewer moves. Of the items that would do, it takes one whose topic is crowded
//! where it is and scarce where it goes.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

use foldhash::HashMap;

const LEAST_SHORTLIST: usize = 32;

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

/// Items of one topic in a bin's queue. Of those for another bin, the greatest goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    is_free: bool,
    /// How many more of the topic this bin had than the other, when last looked at.
    gain: isize,
    /// Places in the queue.
    start: Reverse<usize>,
    end: usize,
}

/// The best runs between two bins. All of them, for every pair, would take too much memory.
struct Shortlist {
    runs: BinaryHeap<Run>,
    best_left_out: Option<Run>,
}

impl Shortlist {
    fn of(mut runs: Vec<Run>, length: usize) -> Self {
        let mut best_left_out = None;
        if runs.len() > length {
            runs.select_nth_unstable_by(length, |one, other| other.cmp(one));
            best_left_out = runs.drain(length..).next();
        }
        runs.shrink_to_fit();
        Self { runs: runs.into(), best_left_out }
    }
}

/// One pass over the items, in which each moves at most once.
struct Round<'a, R> {
    items: &'a mut [Item],
    rules: &'a mut R,
    loads: Vec<usize>,
    by_load: BTreeSet<(usize, usize)>,
    /// By topic and bin.
    in_topic: HashMap<(usize, usize), isize>,
    /// By bin: its items, sorted by topic.
    queues: Vec<Vec<usize>>,
    /// By two bins: what may still go from the first to the second.
    shortlists: HashMap<(usize, usize), Shortlist>,
}

impl<'a, R: Rules> Round<'a, R> {
    /// None if the bins are even.
    fn new(items: &'a mut [Item], fixed: &[usize], rules: &'a mut R) -> Option<Self> {
        let (bins, mut loads) = (fixed.len(), fixed.to_vec());
        items.iter().for_each(|item| loads[item.bin] += 1);
        if loads.iter().max()? - loads.iter().min()? < 2 {
            return None;
        }
        let (mut in_topic, mut queues) = (HashMap::default(), vec![Vec::new(); bins]);
        for (place, item) in items.iter().enumerate() {
            *in_topic.entry((item.topic, item.bin)).or_default() += 1;
            queues[item.bin].push(place);
        }
        for queue in &mut queues {
            queue.sort_by_key(|&place| (items[place].topic, items[place].is_free, Reverse(place)));
        }
        let by_load = loads.iter().copied().zip(0..).collect();
        Some(Self { items, rules, loads, by_load, in_topic, queues, shortlists: HashMap::default() })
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
        let (items, queue) = (&*self.items, &self.queues[from]);
        let look_at = |start: usize, end: usize| {
            let start =
                (start..end).find(|&at| items[queue[at]].bin == from && self.rules.allows(queue[at], to))?;
            let Item { topic, is_free, .. } = items[queue[start]];
            let count = |bin| self.in_topic.get(&(topic, bin)).copied().unwrap_or(0);
            Some(Run { is_free, gain: count(from) - count(to), start: Reverse(start), end })
        };
        let shortlist = || {
            let (kind, mut end) = (|item: &usize| (items[*item].topic, items[*item].is_free), 0);
            let runs = queue.chunk_by(|one, next| kind(one) == kind(next)).filter_map(|run| {
                end += run.len();
                look_at(end - run.len(), end)
            });
            Shortlist::of(runs.collect(), (queue.len() / self.loads.len()).max(LEAST_SHORTLIST))
        };
        let list = self.shortlists.entry((from, to)).or_insert_with(shortlist);
        loop {
            if list.runs.peek() < list.best_left_out.as_ref() {
                *list = shortlist();
            }
            let best = list.runs.peek()?;
            match look_at(best.start.0, best.end) {
                Some(run) if run == *best => return Some(queue[run.start.0]),
                changed => {
                    list.runs.pop();
                    list.runs.extend(changed);
                }
            }
        }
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
