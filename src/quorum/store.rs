//! The quorum's redb file: a table of log entries by index, and a table of single values by name.
//!
//! Each write is one transaction, made on another thread so that the Raft thread never waits for the disk.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use redb::{Database, Durability, ReadTransaction, ReadableDatabase, ReadableTable};
use redb::{TableDefinition, WriteTransaction};

pub(super) const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
pub(super) const STATE: TableDefinition<&str, &[u8]> = TableDefinition::new("state");

/// The image is in memory, so the file is read little after start-up.
const CACHE_BYTES: usize = 1 << 20;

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
    File::create(&unfinished)?;
    let database = Database::create(&unfinished)?;
    create_tables(&database)?;
    database.close()?;
    fs::rename(&unfinished, path)?;
    Ok(File::open(path.with_file_name("."))?.sync_all()?)
}
