//! Decides whether the disk can take more. Appends stop while there is still room to finish what was
//! acknowledged, to checkpoint and to recover.

use std::cell::Cell;

use super::error::Error;
use super::options::Options;
use crate::env::Env;

const RECHECK_MS: u64 = 100;
/// What bringing a partition to rest can take beside its records: a directory, a last block and a state file.
const PARKING_BYTES: u64 = 16 << 10;

#[derive(Default)]
pub(super) struct Space {
    /// Appended, and not in a segment yet.
    pub(super) owed_bytes: Cell<u64>,
    pub(super) active_partitions: Cell<usize>,
    /// What could be appended, less the reserve, when the disk was last asked.
    spare_bytes: Cell<u64>,
    appended_bytes: Cell<u64>,
    checked_ms: Cell<i64>,
    /// A write ran out of something, and no checkpoint has succeeded since.
    stuck: Cell<bool>,
}

impl Space {
    /// Whether a batch may be appended, in which case it is counted.
    pub(super) fn admit(&self, env: &impl Env, options: &Options, batch_bytes: usize, now_ms: i64) -> bool {
        let appended_bytes = self.appended_bytes.get() + batch_bytes as u64;
        self.appended_bytes.set(appended_bytes);
        // The journal, preallocation and the other shards draw on the same space.
        if appended_bytes > self.spare_bytes.get() / 256
            || now_ms.abs_diff(self.checked_ms.get()) >= RECHECK_MS
        {
            self.check(env, options, now_ms);
        }
        !self.stuck.get() && self.spare_bytes.get() >= batch_bytes as u64
    }

    fn check(&self, env: &impl Env, options: &Options, now_ms: i64) {
        // If the disk will not say, the writes themselves find out.
        let free_bytes = env.free_bytes(&options.root).unwrap_or(u64::MAX);
        // Each shard keeps what it owes within an equal part of the free space.
        let owed_bytes = self.owed_bytes.get() + self.active_partitions.get() as u64 * PARKING_BYTES;
        let spare_bytes = free_bytes.saturating_sub(options.reserve_bytes + owed_bytes * options.sharers);
        let had_room = self.spare_bytes.replace(spare_bytes) > 0 || self.checked_ms.get() == 0;
        if had_room && spare_bytes == 0 {
            let root = options.root.display();
            tracing::warn!("{root} has {free_bytes} bytes free: refusing writes until space is freed");
        }
        self.appended_bytes.set(0);
        self.checked_ms.set(now_ms);
    }

    /// The most that one file should reserve ahead of its data.
    pub(super) fn preallocation_bytes(&self) -> u64 {
        self.spare_bytes.get() / 1024
    }

    pub(super) fn is_stuck(&self) -> bool {
        self.stuck.get()
    }

    pub(super) fn set_stuck(&self, cause: &Error) {
        if !self.stuck.replace(true) {
            tracing::warn!("{cause}: refusing writes until this is put right");
        }
    }

    pub(super) fn clear_stuck(&self) {
        if self.stuck.replace(false) {
            tracing::info!("the disk takes writes again");
        }
    }
}
