//! Divides the process's memory and file descriptors among its shards, and each shard's among its uses.

use std::path::PathBuf;

use crate::config::BrokerConfig;
use crate::log::Options;

const MIB: usize = 1 << 20;
/// For the control thread, standard streams and the like.
const PROCESS_FILES: usize = 48;
/// For a shard's ring and listeners, and the files that it has open for a moment.
const SHARD_FILES: usize = 64;
/// What each further data directory adds to that.
const DIRECTORY_FILES: usize = 40;

/// One shard's limits.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    pub(super) max_request_bytes: usize,
    /// The most record bytes in one reply, but for a single larger batch.
    pub(super) max_fetch_bytes: usize,
    /// For requests on their way in and replies on their way out.
    pub(super) network_bytes: usize,
    /// The part of that which large requests and replies must leave to small ones.
    pub(super) network_reserve_bytes: usize,
    pub(super) session_bytes: usize,
    /// For groups, their members and their offsets.
    pub(super) group_bytes: usize,
    /// For transactional ids and their open transactions.
    pub(super) transaction_bytes: usize,
    /// What the limit on open files allows.
    pub(crate) max_connections: usize,
    /// For the buffers of disk operations in flight.
    pub(crate) io_bytes: usize,
    storage_bytes: usize,
    segment_files: usize,
}

impl Budget {
    pub(crate) fn new(config: &BrokerConfig, open_files: u64) -> Self {
        let shards = usize::from(config.shards);
        let memory_bytes = config.shard_memory_bytes();
        let max_request_bytes = config.max_request_bytes();
        let network_bytes = max_request_bytes + memory_bytes / 16;
        let io_bytes = (memory_bytes / 16).min(8 * MIB);
        // Fetch sessions, code, metadata and the allocator's spare pages.
        let other_bytes = memory_bytes / 16 + 8 * MIB;
        let (group_bytes, transaction_bytes) = (memory_bytes / 16, memory_bytes / 32);
        let directories = config.log_dirs.len();
        // The journal keeps a file open for every 16 MiB of it.
        let journal_files = (memory_bytes / (16 * MIB)).min(100);
        let own_files = SHARD_FILES + journal_files + DIRECTORY_FILES * (directories - 1);
        let process_files = PROCESS_FILES + config.http.share_of_files(open_files);
        let files = ((open_files as usize).saturating_sub(process_files) / shards).saturating_sub(own_files);
        let segment_files = (files / 4).clamp(4 * directories, 16_384);
        Self {
            max_request_bytes,
            max_fetch_bytes: config.fetch_max_bytes.min(memory_bytes / 32).min(16 * MIB),
            network_bytes,
            network_reserve_bytes: memory_bytes / 64,
            session_bytes: memory_bytes / 32,
            group_bytes,
            transaction_bytes,
            // An eighth more is for retention that hurries, and for other shards' connections beyond the limit.
            max_connections: files.saturating_sub(segment_files + segment_files / 8),
            io_bytes,
            storage_bytes: memory_bytes
                - network_bytes
                - io_bytes
                - group_bytes
                - transaction_bytes
                - other_bytes,
            segment_files,
        }
    }

    /// For one of the data directories, which get equal shares.
    pub(crate) fn storage(&self, config: &BrokerConfig, root: PathBuf) -> Options {
        let directories = config.log_dirs.len();
        Options {
            sharers: u64::from(config.shards) * directories as u64,
            max_open_files: self.segment_files / directories,
            producer_expiry_ms: config.producer_id_expiration_ms,
            ..Options::new(root, config.durability, self.storage_bytes / directories)
        }
    }
}
