//! A lane's requests from when they are due until each of their batches is settled. No clock and no I/O.
//!
//! A request's batches are in the order of their partitions, with one at most for each. A batch that must be
//! sent again keeps its place among the others.

use std::collections::VecDeque;
use std::ops::Range;

use super::plan::Picker;
use super::routes::NodeIndex;
use crate::settings::Settings;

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
    pub(super) records: u32,
    pub(super) state: State,
    pub(super) stream: u32,
}

impl Batch {
    pub(super) fn sequences(&self) -> Range<u64> {
        self.sequence..self.sequence + u64::from(self.records)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) intended_ns: u64,
    /// The first time.
    pub(super) sent_ns: u64,
    /// Among all the batches that the lane has had.
    first_batch: usize,
    batches: usize,
    unsettled: usize,
}

/// The lane's records in one partition.
struct Stream {
    partition: u32,
    sent: u64,
    acknowledged_ns: u64,
}

pub(super) struct Window {
    streams: Vec<Stream>,
    picker: Picker,
    /// The number of the oldest request. One that is settled stays until those before it are, which keeps a
    /// repeated batch among the last few of its partition, where a broker recognises it.
    first: u64,
    requests: VecDeque<Request>,
    retired_batches: usize,
    batches: VecDeque<Batch>,
}

impl Window {
    pub(super) fn new(partitions: &[u32], picker: Picker) -> Self {
        Self {
            streams: partitions
                .iter()
                .map(|&partition| Stream { partition, sent: 0, acknowledged_ns: 0 })
                .collect(),
            picker,
            first: 0,
            requests: VecDeque::new(),
            retired_batches: 0,
            batches: VecDeque::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.requests.len()
    }

    pub(super) fn numbers(&self) -> Range<u64> {
        self.first..self.first + self.requests.len() as u64
    }

    /// Adds a request, and gives its number. `picks` is only room to work in.
    pub(super) fn push(
        &mut self,
        settings: &Settings,
        intended_ns: u64,
        sent_ns: u64,
        picks: &mut Vec<(u32, u32)>,
    ) -> u64 {
        picks.clear();
        picks.extend((0..settings.batches_per_request).map(|_| {
            let stream = self.picker.pick();
            (self.streams[stream].partition, stream as u32)
        }));
        picks.sort_unstable_by_key(|&(partition, _)| partition);

        let before = self.batches.len();
        for same in picks.chunk_by(PartialEq::eq) {
            let ((partition, stream), records) = (same[0], same.len() as u32 * settings.records_per_batch);
            let sent = &mut self.streams[stream as usize].sent;
            self.batches.push_back(Batch {
                partition,
                sequence: *sent,
                records,
                state: State::Waiting,
                stream,
            });
            *sent += u64::from(records);
        }
        let (first_batch, batches) = (self.retired_batches + before, self.batches.len() - before);
        self.requests.push_back(Request { intended_ns, sent_ns, first_batch, batches, unsettled: batches });
        self.numbers().end - 1
    }

    /// Numbers a stream's next record as one that was aborted.
    pub(super) fn rewind(&mut self, stream: u32, sequence: u64) {
        self.streams[stream as usize].sent = sequence;
    }

    /// Sets when the requests from this number on went out.
    pub(super) fn note_sent(&mut self, number: u64, sent_ns: u64) {
        self.requests
            .range_mut((number - self.first) as usize..)
            .for_each(|request| request.sent_ns = sent_ns);
    }

    pub(super) fn request(&self, number: u64) -> Request {
        self.requests[(number - self.first) as usize]
    }

    fn indexes(&self, request: &Request) -> Range<usize> {
        let start = request.first_batch - self.retired_batches;
        start..start + request.batches
    }

    pub(super) fn batches_mut(&mut self, number: u64) -> impl Iterator<Item = &mut Batch> {
        self.batches.range_mut(self.indexes(&self.request(number)))
    }

    /// The index of a request's batch for this partition. It holds until `retire`.
    pub(super) fn find(&self, number: u64, partition: u32) -> Option<usize> {
        let Range { mut start, end } = self.indexes(&self.request(number));
        let mut size = end - start;
        while size > 1 {
            let half = size / 2;
            if self.batches[start + half].partition <= partition {
                start += half;
            }
            size -= half;
        }
        (self.batches[start].partition == partition).then_some(start)
    }

    pub(super) fn batch(&self, index: usize) -> &Batch {
        &self.batches[index]
    }

    pub(super) fn send_again(&mut self, index: usize) {
        self.batches[index].state = State::Waiting;
    }

    /// Whether an earlier request's batch for this partition is still to be settled.
    pub(super) fn follows_unsettled(&self, number: u64, partition: u32) -> bool {
        let mut earlier = (self.first..number).filter_map(|earlier| self.find(earlier, partition));
        earlier.any(|index| self.batches[index].state != State::Settled)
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
        std::mem::replace(&mut self.streams[self.batches[index].stream as usize].acknowledged_ns, now_ns)
    }

    pub(super) fn retire(&mut self) {
        while let Some(&Request { unsettled: 0, batches, .. }) = self.requests.front() {
            self.requests.pop_front();
            self.batches.drain(..batches);
            self.retired_batches += batches;
            self.first += 1;
        }
    }

    pub(super) fn unsettled_requests(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(|request| request.unsettled > 0)
    }

    /// Each with the time since which its partition has waited for it.
    pub(super) fn unsettled_batches(&self) -> impl Iterator<Item = (&Batch, u64)> {
        self.unsettled_requests().flat_map(move |request| {
            let unsettled =
                self.batches.range(self.indexes(request)).filter(|batch| batch.state != State::Settled);
            unsettled.map(move |batch| {
                (batch, request.intended_ns.max(self.streams[batch.stream as usize].acknowledged_ns))
            })
        })
    }

    /// Each partition, and the records sent to it.
    pub(super) fn sent(&self) -> impl Iterator<Item = (u32, u64)> {
        self.streams.iter().map(|stream| (stream.partition, stream.sent))
    }
}
