//! The keys of a run, sorted by the partition that Kafka's Java client would send each to.
//!
//! A producer first draws a partition by the weight of its keys, and then keys from that partition. So each key
//! is as frequent as its distribution says, and a batch is as full as the workload says.

#[path = "../../src/client/partitioner.rs"]
mod partitioner;

use std::ops::Range;

use crate::settings::Keys;

pub(super) const KEY_BYTES: usize = 12;

pub(crate) struct KeyTable {
    /// By partition index, which is the same in every topic, and one more: where its keys begin.
    starts: Vec<usize>,
    keys: Vec<u32>,
    /// For each key, its weight and that of the partition's earlier ones. Empty if all weigh the same.
    running_weights: Vec<f64>,
    pub(crate) is_round_robin: bool,
}

impl KeyTable {
    pub(crate) fn new(distribution: Keys, partitions: u32) -> Option<Self> {
        let (count, exponent) = match distribution {
            Keys::None => return None,
            Keys::RoundRobin { count } | Keys::Uniform { count } => (count, None),
            Keys::Zipf { count, exponent } => (count, Some(exponent)),
        };
        let home = |key| partitioner::partition_of(&spell(key), partitions as usize) as u32;
        let mut homes: Vec<(u32, u32)> = (0..count).map(|key| (home(key), key)).collect();
        homes.sort_unstable();
        let running_weights = exponent.into_iter().flat_map(|exponent| {
            homes.chunk_by(|a, b| a.0 == b.0).flat_map(move |partition| {
                partition.iter().scan(0.0, move |sum, &(_, key)| {
                    *sum += f64::from(key + 1).powf(-exponent);
                    Some(*sum)
                })
            })
        });
        Some(Self {
            starts: (0..=partitions).map(|index| homes.partition_point(|&(home, _)| home < index)).collect(),
            keys: homes.iter().map(|&(_, key)| key).collect(),
            running_weights: running_weights.collect(),
            is_round_robin: matches!(distribution, Keys::RoundRobin { .. }),
        })
    }

    fn places(&self, partition: u32) -> Range<usize> {
        let index = partition as usize % (self.starts.len() - 1);
        self.starts[index]..self.starts[index + 1]
    }

    /// Zero if no key goes there. Where all keys weigh the same, it is their number.
    pub(crate) fn weight(&self, partition: u32) -> f64 {
        let places = self.places(partition);
        let running = self.running_weights.get(places.clone()).and_then(<[f64]>::last);
        running.copied().unwrap_or(places.len() as f64)
    }

    /// The key of a producer's record number `sequence` in a partition that has keys.
    pub(super) fn draw(&self, partition: u32, sequence: u64, random: &mut fastrand::Rng) -> [u8; KEY_BYTES] {
        let places = self.places(partition);
        let step = match self.running_weights.get(places.clone()) {
            Some(running) => place_at(running, random.f64()),
            None if self.is_round_robin => (sequence % places.len() as u64) as usize,
            None => random.usize(..places.len()),
        };
        spell(self.keys[places.start + step])
    }
}

/// The place that lies this fraction of the way through some running weights.
pub(crate) fn place_at(running_weights: &[f64], fraction: f64) -> usize {
    let (total, earlier) = running_weights.split_last().expect("there is a weight");
    earlier.partition_point(|&running| running <= fraction * total)
}

fn spell(mut key: u32) -> [u8; KEY_BYTES] {
    let mut text = *b"key-00000000";
    for digit in text[4..].iter_mut().rev() {
        (*digit, key) = (b'0' + (key % 10) as u8, key / 10);
    }
    text
}
