//! The quorum's redb file: a table of log entries by index, and a table of single values by name.
//!
//! Each write is one transaction, made on another thread so that the Raft thread never waits for the disk.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use redb::{Database, Durability, ReadTransaction, ReadableDatabase, ReadableTable};
use redb::{TableDefinition, WriteTransaction};

pub(super) const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
pub(super) const STATE: TableDefinition<&str, &[u8]> = TableDefinition::new("state");

/// The image is in memory, so the file is read little after start-up.
const CACHE_BYTES: usize = 1 << 20;

/// The free space that must be left after a write that can be refused or put off.
pub(super) const RESERVE_BYTES: u64 = 8 << 20;

/// redb rounds a large value up to a power of two.
pub(super) fn space_needed(write_bytes: usize, reserve_bytes: u64) -> u64 {
    2 * write_bytes as u64 + reserve_bytes
}

/// A voter's store, and the file system that holds it.
pub(crate) struct Storage {
    pub(super) path: PathBuf,
    pub(super) store: Store,
    pub(super) free_bytes: Box<dyn Fn() -> io::Result<u64> + Send + Sync>,
}

impl Storage {
    pub(crate) fn open(path: &Path) -> anyhow::Result<Self> {
        let store = Store::open(path).with_context(|| format!("cannot use the metadata in {path:?}"))?;
        let file = File::open(path)?;
        let free_bytes = move || {
            let space = rustix::fs::fstatvfs(&file)?;
            Ok(space.f_bavail.saturating_mul(space.f_frsize))
        };
        Ok(Self { path: path.to_owned(), store, free_bytes: Box::new(free_bytes) })
    }

    pub(super) fn cannot_write(&self, cause: anyhow::Error) -> anyhow::Error {
        cause.context(format!("cannot write the metadata in {:?} (check the disk and restart)", self.path))
    }
}

#[derive(Clone)]
pub(super) struct Store(Arc<Database>);

impl Store {
    /// Opens the file and checks all of it, after creating it if it is missing.
    pub(super) fn open(path: &Path) -> anyhow::Result<Self> {
        if !path.try_exists()? {
            create(path)?;
        }
        let mut builder = Database::builder();
        Ok(Self::new(builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).open(path)?))
    }

    /// `database` must have the tables.
    pub(super) fn new(database: Database) -> Self {
        Self(Arc::new(database))
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&ReadTransaction) -> anyhow::Result<T>) -> io::Result<T> {
        read(&self.0.begin_read().map_err(io::Error::other)?).map_err(io::Error::other)
    }

    /// One value of the state table.
    pub(super) fn get<T>(&self, key: &str, decode: impl Fn(&[u8]) -> io::Result<T>) -> io::Result<Option<T>> {
        self.read(|transaction| {
            Ok(transaction.open_table(STATE)?.get(key)?.map(|bytes| decode(bytes.value())).transpose()?)
        })
    }

    /// With `Durability::None` the change becomes durable with the next write that is.
    pub(super) async fn write(
        &self,
        durability: Durability,
        change: impl FnOnce(&WriteTransaction) -> anyhow::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let database = Arc::clone(&self.0);
        let commit = move || -> anyhow::Result<()> {
            let mut transaction = database.begin_write()?;
            transaction.set_durability(durability)?;
            // Otherwise damage to the newest commit looks like a torn write, and is silently rolled back.
            transaction.set_two_phase_commit(true);
            change(&transaction)?;
            Ok(transaction.commit()?)
        };
        tokio::task::spawn_blocking(commit).await?.map_err(io::Error::other)
    }
}

pub(super) fn put(transaction: &WriteTransaction, key: &str, bytes: &[u8]) -> anyhow::Result<()> {
    transaction.open_table(STATE)?.insert(key, bytes)?;
    Ok(())
}

pub(super) fn create_tables(database: &Database) -> anyhow::Result<()> {
    let transaction = database.begin_write()?;
    transaction.open_table(LOG)?;
    transaction.open_table(STATE)?;
    Ok(transaction.commit()?)
}

/// The file gets its name only when it is whole, so an empty one is damage and never taken for a new cluster.
fn create(path: &Path) -> anyhow::Result<()> {
    let unfinished = path.with_extension("new");
    // It holds the users' credentials.
    File::create(&unfinished)?.set_permissions(fs::Permissions::from_mode(0o600))?;
    let database = Database::create(&unfinished)?;
    create_tables(&database)?;
    database.close()?;
    fs::rename(&unfinished, path)?;
    Ok(File::open(path.with_file_name("."))?.sync_all()?)
}
