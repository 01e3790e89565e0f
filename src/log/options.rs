//! The sizes and intervals of one shard's storage. Tests shrink them to reach every path with little data.

use std::path::PathBuf;
use std::time::Duration;

use crate::env::BLOCK_BYTES;
use crate::types::Durability;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    /// The data directory, which exists.
    pub(crate) root: PathBuf,
    pub(crate) durability: Durability,
    /// For the newest batches, whether they have reached their segments or not.
    pub(crate) cache_bytes: usize,
    pub(crate) read_ahead_bytes: usize,
    pub(crate) index_cache_bytes: usize,
    pub(crate) max_last_blocks: usize,
    /// For the table of keys, while a partition is compacted.
    pub(crate) cleaner_bytes: usize,
    /// A batch of an eighth of this size or more skips the journal, if its partition then has this much to make durable.
    /// So does one of three eighths while the disk is busy with large commits.
    pub(crate) bypass_bytes: usize,
    /// A partition is written to its segment once about this much of it waits, or a sixteenth if the disk has lulls.
    pub(crate) flush_bytes: usize,
    /// The most that one disk operation moves. Whole blocks.
    pub(crate) transfer_bytes: usize,
    /// Whole blocks, and at least a block more than `transfer_bytes` and `bypass_bytes` together.
    pub(crate) journal_file_bytes: usize,
    /// A checkpoint starts after this much was appended or journalled, or after `checkpoint_interval`.
    pub(crate) checkpoint_bytes: usize,
    pub(crate) checkpoint_interval: Duration,
    /// Bytes of log between two index entries.
    pub(crate) index_interval_bytes: u64,
    /// Appends are refused when less than this would be left on the disk.
    pub(crate) reserve_bytes: u64,
    /// A large file is removed in steps of up to this size.
    pub(crate) discard_step_bytes: u64,
    /// How many stores may be writing to the same disk.
    pub(crate) sharers: u64,
    pub(crate) max_open_files: usize,
    /// Pairs of producer and partition.
    pub(crate) max_producers: usize,
    pub(crate) producer_expiry_ms: i64,
}

impl Options {
    /// Options that keep storage within `memory_bytes`.
    pub(crate) fn new(root: PathBuf, durability: Durability, memory_bytes: usize) -> Self {
        let cache_bytes = memory_bytes / 4 * 3;
        let checkpoint_bytes = (cache_bytes / 3).min(512 * MIB);
        Self {
            root,
            durability,
            cache_bytes,
            read_ahead_bytes: memory_bytes / 16,
            index_cache_bytes: memory_bytes / 64,
            max_last_blocks: memory_bytes / 32 / BLOCK_BYTES,
            cleaner_bytes: memory_bytes / 16,
            bypass_bytes: 256 * KIB,
            flush_bytes: 512 * KIB,
            transfer_bytes: (memory_bytes / 128).clamp(128 * KIB, MIB).next_multiple_of(BLOCK_BYTES),
            journal_file_bytes: (checkpoint_bytes / 4).clamp(2 * MIB, 16 * MIB).next_multiple_of(MIB),
            checkpoint_bytes,
            checkpoint_interval: Duration::from_secs(15),
            index_interval_bytes: 64 * KIB as u64,
            reserve_bytes: 64 * MIB as u64,
            discard_step_bytes: 32 * MIB as u64,
            sharers: 1,
            max_open_files: 4096,
            max_producers: memory_bytes / 16 / super::producers::COST_BYTES,
            producer_expiry_ms: 24 * 60 * 60 * 1000,
        }
    }
}
