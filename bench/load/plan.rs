//! Which producer writes to which partitions, in what order, and how often each lane has a turn.
//!
//! Producers and topics are dealt out to each other: with more producers, each writes to one topic, and with
//! more topics, each is written by one producer.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::cluster::Leader;
use crate::settings::Settings;
use crate::wire::keys::{KeyTable, place_at};

/// With keys, a lane's share of the turns is its keys' share of the weight, rounded to this many turns.
const TURNS_PER_LANE: usize = 32;
const FEWEST_TURNS: usize = 4096;

/// The partitions of a producer's topics that one node led when the run began. A transaction spans the nodes, so
/// with those a producer has one share of them all.
#[derive(Default)]
struct Share {
    partitions: Vec<u32>,
    /// Empty without keys.
    running_weights: Vec<f64>,
}

pub(super) struct LanePlan {
    pub(super) producer: u32,
    /// The producer's number among those of its topics, which its records carry.
    pub(super) rank: u32,
    pub(super) partitions: Vec<u32>,
    pub(super) picker: Picker,
}

/// Chooses the partition of a lane's next batch, as a place in its list.
pub(super) struct Picker(Order);

enum Order {
    InTurn {
        next: usize,
        places: usize,
    },
    /// Steps through all the keys of the share, so that each partition has as many turns as keys.
    ByKey {
        share: Arc<Share>,
        next: u64,
        stride: u64,
        keys: u64,
    },
    AtRandom {
        share: Arc<Share>,
        random: fastrand::Rng,
    },
}

pub(super) struct Plan {
    pub(super) lanes: Vec<LanePlan>,
    /// Whose each request is at a fixed rate, over and over.
    pub(super) turns: Vec<usize>,
}

pub(super) fn producers_per_topic(settings: &Settings) -> u32 {
    settings.producers.div_ceil(settings.topics)
}

impl Plan {
    pub(super) fn new(settings: &Settings, leaders: &[Leader], keys: Option<&KeyTable>) -> Result<Self> {
        let shares = shares(settings, leaders, keys)?;
        let (mut lanes, mut weights) = (Vec::new(), Vec::new());
        for (producer, own) in (0..settings.producers).zip(shares.iter().cycle()) {
            let total: f64 = own.iter().map(|share| share.weight()).sum();
            for share in own {
                let mut random = fastrand::Rng::with_seed(lanes.len() as u64);
                let mut partitions = share.partitions.clone();
                let order = match keys {
                    None => {
                        // The order is this lane's own, as keys would make it.
                        random.shuffle(&mut partitions);
                        Order::InTurn { next: 0, places: partitions.len() }
                    }
                    Some(keys) if keys.is_round_robin => Order::by_key(share, &mut random),
                    Some(_) => Order::AtRandom { share: share.clone(), random },
                };
                let rank = producer / shares.len() as u32;
                lanes.push(LanePlan { producer, rank, partitions, picker: Picker(order) });
                weights.push(share.weight() / total / f64::from(settings.producers));
            }
        }
        let is_even = keys.is_none() || lanes.len() == settings.producers as usize;
        Ok(Self { turns: if is_even { (0..lanes.len()).collect() } else { spread(&weights) }, lanes })
    }
}

/// For each set of topics that a producer can have, its share on each node.
fn shares(settings: &Settings, leaders: &[Leader], keys: Option<&KeyTable>) -> Result<Vec<Vec<Arc<Share>>>> {
    let sets = settings.producers.min(settings.topics);
    let mut shares = vec![Vec::new(); sets as usize];
    let mut by_node =
        Vec::from_iter(leaders.iter().map(|leader| (leader.address, leader.partitions.clone())));
    if settings.transactions.is_some() {
        by_node = vec![(leaders[0].address, (0..settings.topics * settings.partitions).collect())];
    }
    for (address, partitions) in by_node {
        let mut by_set = BTreeMap::<u32, Share>::new();
        for &partition in partitions.iter().filter(|&&at| keys.is_none_or(|keys| keys.weight(at) > 0.0)) {
            let share = by_set.entry(partition / settings.partitions % sets).or_default();
            share.partitions.push(partition);
            share.running_weights.extend(keys.map(|keys| share.weight() + keys.weight(partition)));
        }
        for (set, share) in by_set {
            ensure!(
                keys.is_some() || share.partitions.len() >= settings.batches_per_request as usize,
                "the node at {address} leads {} partitions of a producer's, too few for the {} batches of a \
                 request: lower --batches-per-request or raise --partitions",
                share.partitions.len(),
                settings.batches_per_request
            );
            shares[set as usize].push(Arc::new(share));
        }
    }
    Ok(shares)
}

/// The most batches that every lane could put in a request without keys.
pub(super) fn smallest_share(settings: &Settings, leaders: &[Leader]) -> Result<u32> {
    let shares = shares(&Settings { batches_per_request: 1, ..settings.clone() }, leaders, None)?;
    Ok(shares.iter().flatten().map(|share| share.partitions.len() as u32).min().unwrap_or(1))
}

/// Gives each lane turns by its weight, evenly spaced.
fn spread(weights: &[f64]) -> Vec<usize> {
    let wanted = (weights.len() * TURNS_PER_LANE).max(FEWEST_TURNS) as f64;
    let mut turns = Vec::new();
    for (lane, weight) in weights.iter().enumerate() {
        let (count, phase) = ((weight * wanted).round().max(1.0), lane as f64 / weights.len() as f64);
        turns.extend((0..count as u32).map(|turn| ((f64::from(turn) + phase) / count, lane)));
    }
    turns.sort_by(|a, b| a.0.total_cmp(&b.0));
    turns.into_iter().map(|(_, lane)| lane).collect()
}

impl Share {
    fn weight(&self) -> f64 {
        self.running_weights.last().copied().unwrap_or_default()
    }
}

impl Order {
    /// A stride near the golden section keeps neighbouring turns apart, and a coprime one reaches every key.
    fn by_key(share: &Arc<Share>, random: &mut fastrand::Rng) -> Self {
        let keys = share.weight() as u64;
        let mut stride = (share.weight() * 0.618) as u64;
        while greatest_common_divisor(stride, keys) != 1 {
            stride += 1;
        }
        Self::ByKey { share: share.clone(), next: random.u64(..keys), stride, keys }
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

impl Picker {
    pub(super) fn pick(&mut self) -> usize {
        match &mut self.0 {
            Order::InTurn { next, places } => {
                std::mem::replace(next, if *next + 1 == *places { 0 } else { *next + 1 })
            }
            Order::ByKey { share, next, stride, keys } => {
                *next = (*next + *stride) % *keys;
                place_at(&share.running_weights, (*next as f64 + 0.5) / *keys as f64)
            }
            Order::AtRandom { share, random } => place_at(&share.running_weights, random.f64()),
        }
    }
}
