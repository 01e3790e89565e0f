//! A lane's requests from when they are due until each of their batches is settled. No clock and no I/O.
//!
//! The lane visits its partitions in turn, so a request's batches are a stretch of that order, and a batch
//! that must be sent again keeps its place among the others.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::routes::NodeIndex;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Waiting,
    Sent(NodeIndex),
    /// Acknowledged, or refused for good.
    Settled,
}

pub(super) struct Batch {
    pub(super) partition: u32,
    /// Of its first record.
    pub(super) sequence: u64,
    pub(super) state: State,
    /// The partition's place in the lane's order.
    place: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) intended_ns: u64,
    /// The first time.
    pub(super) sent_ns: u64,
    unsettled: usize,
}

pub(super) struct Window {
    /// Each partition, and when it last had a batch acknowledged.
    order: Vec<(u32, u64)>,
    places: HashMap<u32, usize>,
    next_place: usize,
    batches_per_request: usize,
    /// The number of the oldest request. One that is settled stays until those before it are, which keeps a
    /// repeated batch among the last few of its partition, where a broker recognises it.
    first: u64,
    requests: VecDeque<Request>,
    batches: VecDeque<Batch>,
}

impl Window {
    pub(super) fn new(partitions: &[u32], batches_per_request: u32) -> Self {
        Self {
            order: partitions.iter().map(|&partition| (partition, 0)).collect(),
            places: partitions.iter().copied().zip(0..).collect(),
            next_place: 0,
            batches_per_request: batches_per_request as usize,
            first: 0,
            requests: VecDeque::new(),
            batches: VecDeque::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.requests.len()
    }

    pub(super) fn numbers(&self) -> std::ops::Range<u64> {
        self.first..self.first + self.requests.len() as u64
    }

    /// Adds a request, and gives its number. `number_records` gives a partition's next sequence number.
    pub(super) fn push(
        &mut self,
        intended_ns: u64,
        sent_ns: u64,
        mut number_records: impl FnMut(u32) -> u64,
    ) -> u64 {
        for _ in 0..self.batches_per_request {
            let (place, partition) = (self.next_place, self.order[self.next_place].0);
            self.next_place = if place + 1 == self.order.len() { 0 } else { place + 1 };
            let sequence = number_records(partition);
            self.batches.push_back(Batch { partition, sequence, state: State::Waiting, place });
        }
        self.requests.push_back(Request { intended_ns, sent_ns, unsettled: self.batches_per_request });
        self.numbers().end - 1
    }

    pub(super) fn request(&self, number: u64) -> Request {
        self.requests[(number - self.first) as usize]
    }

    fn start_of(&self, number: u64) -> usize {
        (number - self.first) as usize * self.batches_per_request
    }

    pub(super) fn batches_mut(&mut self, number: u64) -> impl Iterator<Item = &mut Batch> {
        let start = self.start_of(number);
        self.batches.range_mut(start..start + self.batches_per_request)
    }

    /// The index of a request's batch that is at this node for this partition. It holds until `retire`.
    pub(super) fn find(&self, number: u64, partition: u32, node: NodeIndex) -> Option<usize> {
        let start = self.start_of(number);
        let (place, first_place) = (*self.places.get(&partition)?, self.batches[start].place);
        let step = place.checked_sub(first_place).unwrap_or_else(|| place + self.order.len() - first_place);
        let index = start + step;
        (step < self.batches_per_request && self.batches[index].state == State::Sent(node)).then_some(index)
    }

    pub(super) fn batch_mut(&mut self, index: usize) -> &mut Batch {
        &mut self.batches[index]
    }

    /// Whether an earlier batch for the same partition is still to be settled.
    pub(super) fn follows_unsettled(&self, index: usize) -> bool {
        let mut same_partition = self.batches.range(..=index).rev().step_by(self.order.len()).skip(1);
        same_partition.any(|batch| batch.state != State::Settled)
    }

    /// Settles a batch, and says whether it was its request's last.
    pub(super) fn settle(&mut self, number: u64, index: usize) -> bool {
        self.batches[index].state = State::Settled;
        let request = &mut self.requests[(number - self.first) as usize];
        request.unsettled -= 1;
        request.unsettled == 0
    }

    /// Notes an acknowledgement, and gives the time of the partition's previous one.
    pub(super) fn acknowledge(&mut self, index: usize, now_ns: u64) -> u64 {
        std::mem::replace(&mut self.order[self.batches[index].place].1, now_ns)
    }

    pub(super) fn retire(&mut self) {
        while self.requests.front().is_some_and(|request| request.unsettled == 0) {
            self.requests.pop_front();
            self.batches.drain(..self.batches_per_request);
            self.first += 1;
        }
    }

    pub(super) fn unsettled_requests(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(|request| request.unsettled > 0)
    }

    /// Each with the time since which its partition has waited for it.
    pub(super) fn unsettled_batches(&self) -> impl Iterator<Item = (&Batch, u64)> {
        let unsettled = self.batches.iter().enumerate().filter(|(_, batch)| batch.state != State::Settled);
        unsettled.map(|(index, batch)| {
            let request = self.requests[index / self.batches_per_request];
            (batch, request.intended_ns.max(self.order[batch.place].1))
        })
    }
}
