//! The figures. Counts and times are since the process started, unless they say "now".

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{Histogram, Partitions};
use crate::metadata::Image;

/// One node at one time.
pub(crate) struct Report {
    pub(crate) uptime: Duration,
    /// By index. A node that is no broker has none.
    pub(crate) shards: Vec<ShardReport>,
    /// The last answer of the control thread. None while it loads the metadata.
    pub(crate) control: Option<Arc<Control>>,
    /// Whether that thread has answered before, and does not now.
    pub(crate) is_control_stalled: bool,
    pub(crate) partitions: Partitions,
    /// In the order of `log.dirs`.
    pub(crate) disks: Vec<Disk>,
    /// The memory that the process has in RAM now.
    pub(crate) resident_bytes: Option<u64>,
}

pub(crate) struct ShardReport {
    /// Its last answer. None until it has recovered.
    pub(crate) counts: Option<Arc<Counts>>,
    /// Whether it has answered before, and does not now.
    pub(crate) is_stalled: bool,
}

/// A shard's answer.
pub(crate) struct Counts {
    /// Produce, Fetch and OffsetCommit, and the others once they have been asked for. Logins are not counted.
    pub(crate) apis: Vec<Api>,
    /// Requests that could not be read, each of which closed its connection.
    pub(crate) malformed_requests: u64,
    pub(crate) produced: Traffic,
    pub(crate) fetched: Traffic,
    /// Of clients, now.
    pub(crate) connections: usize,
    pub(crate) executor: Executor,
    /// By use: "cache", "network", "groups" and "transactions".
    pub(crate) memory: [(&'static str, Memory); 4],
    /// In the order of `log.dirs`.
    pub(crate) storage: Vec<Storage>,
}

/// The requests of one type.
#[derive(Clone, Default)]
pub(crate) struct Api {
    /// As in Kafka's protocol guide, such as "Produce".
    pub(crate) name: String,
    /// From when a request's last byte is read until its reply is ready to send. It counts the requests too.
    pub(crate) latency: Histogram,
    /// The replies that had an error, by the first error code in each.
    pub(crate) errors: BTreeMap<i16, u64>,
}

/// Record batches from or to clients, as they are stored.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub(crate) bytes: u64,
    pub(crate) records: u64,
}

impl Traffic {
    pub(crate) fn plus(self, bytes: usize, records: u64) -> Self {
        Self { bytes: self.bytes + bytes as u64, records: self.records + records }
    }
}

/// A shard's thread.
#[derive(Clone, Copy, Default)]
pub(crate) struct Executor {
    /// Its CPU time, in the kernel too.
    pub(crate) busy: Duration,
    /// How often it went 10 ms or more without looking at its sockets and its disk, and for how long in all.
    pub(crate) stalls: u64,
    pub(crate) stalled: Duration,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Memory {
    pub(crate) used_bytes: usize,
    pub(crate) limit_bytes: usize,
}

/// What one shard does in one data directory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Storage {
    /// Of all batches, whether from clients, leaders or coordinators.
    pub(crate) appended_bytes: u64,
    /// The journal's durable writes, and the syncs of segments.
    pub(crate) syncs: Histogram,
    /// Reads that the tail cache served, and those that it could not.
    pub(crate) cache_hits: u64,
    pub(crate) cache_misses: u64,
    pub(crate) compaction_passes: u64,
    /// What compaction and retention have taken out of segments.
    pub(crate) compacted_bytes: u64,
    pub(crate) expired_bytes: u64,
    /// How often either failed, and set a partition aside for a while.
    pub(crate) compaction_failures: u64,
    pub(crate) retention_failures: u64,
    /// What the scrub has read, and how often it has been through all partitions.
    pub(crate) scrubbed_bytes: u64,
    pub(crate) scrub_rounds: u64,
    pub(crate) repaired_segments: u64,
    /// Given up for lost on an operator's word.
    pub(crate) discarded_offsets: u64,
    /// Found damaged and not yet restored, now.
    pub(crate) damaged_segments: u64,
    /// Replicas whose files could not be loaded, now.
    pub(crate) offline_replicas: usize,
    /// Whether appends are refused now, for want of space or of open files.
    pub(crate) refuses_writes: bool,
}

pub(crate) struct Disk {
    pub(crate) path: PathBuf,
    /// The free bytes of its file system, and all of them. None if that does not say.
    pub(crate) space: Option<(u64, u64)>,
    /// Whether a shard does.
    pub(crate) refuses_writes: bool,
}

/// The control thread's answer.
pub(crate) struct Control {
    /// The committed metadata as far as this node has it.
    pub(crate) image: Image,
    /// The number of log entries that `image` holds.
    pub(crate) log_end: u64,
    /// Whether `image` has this very process as a live broker.
    pub(crate) is_live: bool,
    /// Whether a broker's heartbeats are being answered. On a node that is no broker, whether it knows a leader.
    pub(crate) has_controller: bool,
    /// Whether the node has been told to stop.
    pub(crate) is_stopping: bool,
    /// On a controller.
    pub(crate) voter: Option<Voter>,
}

pub(crate) struct Voter {
    pub(crate) is_leader: bool,
    /// Rises with each election.
    pub(crate) term: u64,
    pub(crate) voters: usize,
    /// On the leader: how many voters, itself included, have answered within the election timeout.
    pub(crate) voters_in_touch: Option<usize>,
}

impl Report {
    /// The answers of the shards that have given one.
    pub(crate) fn counts(&self) -> impl Iterator<Item = &Counts> {
        self.shards.iter().filter_map(|shard| shard.counts.as_deref())
    }

    /// Summed over the shards, in the order of their names.
    pub(crate) fn apis(&self) -> Vec<Api> {
        let mut sums = BTreeMap::new();
        for api in self.counts().flat_map(|counts| &counts.apis) {
            let sum =
                sums.entry(&api.name).or_insert_with(|| Api { name: api.name.clone(), ..Api::default() });
            sum.latency.add(&api.latency);
            api.errors.iter().for_each(|(&code, count)| *sum.errors.entry(code).or_default() += count);
        }
        sums.into_values().collect()
    }
}
