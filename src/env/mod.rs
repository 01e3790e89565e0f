//! What a shard needs from the outside: a disk, a clock, a network and a way to run tasks.
//!
//! `io` implements these on io_uring and `sim` from a seed, so the same code runs on both. Nothing here
//! is `Send`: every value stays on the thread that made it.

#[cfg(any(test, feature = "fuzz"))]
#[cfg_attr(not(test), allow(dead_code, unused_imports, reason = "the fuzzer uses only the disk"))]
pub(crate) mod sim;
pub(crate) mod wait;

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::Path;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;

/// Positions and lengths of reads and writes are multiples of this.
pub(crate) const BLOCK_BYTES: usize = 4096;

/// How a file is opened. All but `Read` create it if it is missing, and none truncates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Direct reads.
    Read,
    /// Direct reads and writes. A write is durable after a later `sync`.
    Direct,
    /// As `Direct`, but a completed write is durable, with the file size that it needs.
    DirectSynced,
    /// Writes into the page cache.
    Buffered,
}

/// An open file. Dropping a future does not undo its operation: callers await each one.
pub(crate) trait File: 'static {
    /// Aligned memory for one write.
    type Buffer: AsMut<[u8]>;
    /// The result of one read.
    type Data: Deref<Target = [u8]>;

    /// A buffer of `len_bytes` that is **not** zeroed.
    fn buffer(&self, len_bytes: usize) -> Self::Buffer;
    /// Writes all of `buffer`. After an error any part of it may have been written.
    async fn write_at(&self, buffer: Self::Buffer, position: u64) -> io::Result<()>;
    /// Returns fewer than `len_bytes` only at the end of the file.
    async fn read_at(&self, position: u64, len_bytes: usize) -> io::Result<Self::Data>;
    /// Makes durable the writes and size changes that completed before this call.
    async fn sync(&self) -> io::Result<()>;
    /// Reserves space for the first `size_bytes`, growing the file with zeros if it is shorter.
    async fn allocate(&self, size_bytes: u64) -> io::Result<()>;
    /// Sets the size, which need not be aligned. Bytes that are cut off read as zeros if the file grows again.
    async fn truncate(&self, size_bytes: u64) -> io::Result<()>;
    async fn size(&self) -> io::Result<u64>;
}

/// A file system. Creating, renaming and removing are durable after `sync_dir` of the parent.
pub(crate) trait Disk {
    type File: File;

    async fn open(&self, path: &Path, access: Access) -> io::Result<Self::File>;
    /// Creates one directory. It is no error if it exists.
    async fn create_dir(&self, path: &Path) -> io::Result<()>;
    async fn sync_dir(&self, path: &Path) -> io::Result<()>;
    /// The names in a directory, in no particular order.
    async fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    /// Renames a file within its directory, replacing `to` atomically.
    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    async fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Removes an empty directory.
    async fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// The space left on the file system that holds `path`.
    fn free_bytes(&self, path: &Path) -> io::Result<u64>;
    /// The size of the file system that holds `path`.
    fn total_bytes(&self, path: &Path) -> io::Result<u64>;
}

pub(crate) trait Clock {
    /// Monotonic time since an arbitrary start, which all threads of a process share.
    fn now(&self) -> Duration;
    /// Milliseconds since the Unix epoch.
    fn wall_ms(&self) -> i64;
    /// Completes once `now()` has reached `deadline`. Cheap to create and to drop.
    fn sleep_until(&self, deadline: Duration) -> impl Future<Output = ()>;

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> {
        self.sleep_until(self.now() + duration)
    }
}

/// One thread's disk, clock, network and executor.
pub(crate) trait Env: Disk + Clock + Clone + 'static {
    type Stream: Stream;

    /// Opens a TCP connection without Nagle's delay. It can take minutes to fail, and is safe to drop.
    async fn connect(&self, host: &str, port: u16) -> io::Result<Self::Stream>;
    /// Runs `task` to its end. It may be polled for the first time before this returns.
    fn spawn(&self, task: impl Future<Output = ()> + 'static);
    /// Lets I/O and other tasks run if this one has used up its time slice.
    async fn yield_if_needed(&self);
    /// A number that clients cannot guess.
    fn random(&self) -> u64;
}

/// A connected byte stream.
pub(crate) trait Stream: 'static {
    /// Appends to `buffer`, within its spare capacity. Zero means that the peer has closed.
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>>;
    fn poll_write(&mut self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>>;

    /// Sends what a write has taken and the socket has not. Only TLS holds bytes back.
    fn poll_flush(&mut self, _cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// What it holds back, in both directions.
    fn held_bytes(&self) -> usize {
        0
    }
}

pub(crate) trait Listener: 'static {
    type Stream: Stream;

    async fn accept(&self) -> io::Result<(Self::Stream, SocketAddr)>;
}
