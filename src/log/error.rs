//! What can go wrong in storage, sorted by what the caller should do about it.

use std::io;
use std::path::Path;

use rustix::io::Errno;

use crate::record::Damage;
use crate::types::{Offset, PartitionId};

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    /// Disk space or file descriptors ran out. Nothing is lost, and trying again is safe.
    #[error("{0}")]
    Exhausted(String),
    #[error("{0}")]
    Io(String),
    /// Stored bytes are not what was written.
    #[error("{0}")]
    Damaged(String),
    #[error("the partition has been deleted")]
    Deleted,
    #[error("the offset is outside the partition's log")]
    OutOfRange,
    /// The broker is stopping, or the partition is being cut or let go.
    #[error("the work was called off")]
    Stopping,
}

impl Error {
    /// For records that cannot be read, though their batch has the right checksum.
    pub(super) fn in_batch(id: PartitionId, offset: Offset) -> impl Fn(Damage) -> Self {
        move |damage| Self::Damaged(format!("the batch at offset {offset} of {id}: {damage}"))
    }

    /// Whether the fault is with a file, and not with the broker's resources or its plans.
    pub(super) fn is_fault(&self) -> bool {
        matches!(self, Self::Damaged(_) | Self::Io(_))
    }
}

pub(super) type Result<T> = std::result::Result<T, Error>;

/// Why a batch was not appended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the broker's disk is full")]
    DiskFull,
    #[error("the partition has been deleted")]
    Deleted,
    #[error("sequence number {got} is out of order: {expected} comes next")]
    OutOfSequence { expected: i32, got: i32 },
    #[error("producer epoch {got} is older than the current epoch {current}")]
    StaleProducerEpoch { current: i16, got: i16 },
    #[error("coordinator epoch {got} is older than the current epoch {current}")]
    StaleCoordinator { current: i32, got: i32 },
    #[error("the batch is not transactional, and its producer has a transaction open since offset {first}")]
    InTransaction { first: Offset },
    #[error("the shard already tracks {0} active pairs of producer and partition: raise `memory`")]
    TooManyProducers(usize),
}

pub(super) trait Context<T> {
    fn at(self, action: &str, path: &Path) -> Result<T>;
    /// For a sync, which is never worth retrying: the kernel may have dropped what it could not write.
    fn at_sync(self, path: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn at(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|error| {
            let message = format!("cannot {action} {}: {error}", path.display());
            let no_space = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
            let no_descriptor = matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE));
            if no_space || no_descriptor { Error::Exhausted(message) } else { Error::Io(message) }
        })
    }

    fn at_sync(self, path: &Path) -> Result<T> {
        self.map_err(|error| Error::Io(format!("cannot sync {}: {error}", path.display())))
    }
}
