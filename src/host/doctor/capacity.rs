//! The bounds that this machine sets on a broker, worked out from its disks, links and limits.

use serde::Serialize;

use super::finding::size;
use super::measure::Speed;
use super::{Host, process};
use crate::host::devices::Card;
use crate::shard::Budget;

/// None for what is not known.
#[derive(Default, Serialize)]
pub(crate) struct Capacity {
    /// Of the slowest disk.
    synced_ack_p50_us: Option<u64>,
    synced_ack_p99_us: Option<u64>,
    /// Of all disks together.
    write_bytes_per_second: Option<u64>,
    read_bytes_per_second: Option<u64>,
    /// Of the fastest link.
    network_bytes_per_second: Option<u64>,
    cache_bytes: Option<u64>,
    connections_per_shard: Option<usize>,
}

impl Capacity {
    pub(super) fn new(host: &Host, speeds: &[Speed]) -> Self {
        let config = host.config;
        if !config.cluster.is_broker {
            return Self::default();
        }
        let total = |rate: fn(&Speed) -> Option<u64>| {
            speeds.iter().map(rate).reduce(|a, b| Some(a?.saturating_add(b?)))?
        };
        // A virtual card has -1.
        let megabits =
            |card: &Card| host.tree.number::<u32>(format!("/sys/class/net/{}/speed", card.name)).ok();
        let fastest = Card::network(host.tree).iter().filter_map(megabits).max();
        let storage = Budget::new(config, 0).storage(config, config.log_dirs[0].clone());
        Self {
            synced_ack_p50_us: speeds.iter().map(|speed| speed.sync_p50_us).max(),
            synced_ack_p99_us: speeds.iter().map(|speed| speed.sync_p99_us).max(),
            write_bytes_per_second: total(|speed| Some(speed.write_bytes_per_second)),
            read_bytes_per_second: total(|speed| speed.read_bytes_per_second),
            network_bytes_per_second: fastest.map(|megabits| u64::from(megabits) * 125_000),
            cache_bytes: Some(storage.cache_bytes as u64 * storage.sharers),
            connections_per_shard: process::shard_connections(host).ok(),
        }
    }

    pub(crate) fn sentences(&self) -> Vec<String> {
        let megabytes = |bytes: u64| bytes / 1_000_000;
        let sentences = [
            self.synced_ack_p50_us.zip(self.synced_ack_p99_us).map(|(p50, p99)| {
                format!(
                    "Acknowledge a synced record in {p50} µs (p99 {p99} µs) plus the round trip: {} requests a \
                     second from a producer that waits for each.",
                    1_000_000 / p50
                )
            }),
            self.write_bytes_per_second.map(megabytes).map(|rate| {
                format!(
                    "Store {rate} MB/s in large batches, or {} MB/s in small ones, which also go through the \
                     journal. Many disks slow down after some GB: a larger --measure-size and --measure-time show it.",
                    rate / 2
                )
            }),
            self.read_bytes_per_second.map(megabytes).map(|rate| format!("Read a backlog at {rate} MB/s.")),
            self.network_bytes_per_second.map(megabytes).map(|rate| {
                format!("Carry {rate} MB/s each way on its fastest link, for clients and replicas together.")
            }),
            self.cache_bytes.map(|bytes| format!("Serve the newest {} of records from memory.", size(bytes))),
            self.connections_per_shard.map(|count| format!("Hold {count} connections on each shard.")),
        ];
        sentences.into_iter().flatten().collect()
    }
}
