//! What a node counts, as plain data, and the `board` through which another thread gets it.
//!
//! Each thread counts in memory of its own, and copies that out only when it is asked. So the record path has no
//! atomic or lock for this, and a node that nobody watches does nothing but count.

mod board;
mod histogram;
mod partitions;
mod report;
mod space;

pub(crate) use board::{Board, Post};
pub(crate) use histogram::{BOUNDS, Histogram};
pub(crate) use partitions::Partitions;
pub(crate) use report::{
    Api, Control, Counts, Disk, Executor, Memory, Report, ShardReport, Storage, Traffic, Voter,
};
