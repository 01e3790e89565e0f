//! Raft's log and vote. An entry or a vote is reported as written only after it is synced.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use redb::{Durability, ReadableTable};

use super::Types;
use super::encoding::{Entry, LogId, Vote, decode, decode_prefix, encode};
use super::store::{LOG, Store, put};

const VOTE: &str = "vote";
const COMMITTED: &str = "committed";
const PURGED: &str = "purged";
/// One message to another voter takes no further entry at this size.
const MAX_SENT_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct LogStore(pub(super) Store);

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        self.0.read(|transaction| {
            let log = transaction.open_table(LOG)?;
            log.range(bounds)?.map(|row| Ok(decode::<Entry>(row?.1.value())?.into())).collect()
        })
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        self.0.read(|transaction| {
            let (mut entries, mut size_bytes) = (Vec::new(), 0);
            for row in transaction.open_table(LOG)?.range(start..end)? {
                let (_, bytes) = row?;
                entries.push(decode::<Entry>(bytes.value())?.into());
                size_bytes += bytes.value().len();
                if size_bytes >= MAX_SENT_BYTES {
                    break;
                }
            }
            Ok(entries)
        })
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.0.get(VOTE, decode::<Vote>)?.map(Into::into))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.0.get(PURGED, decode::<LogId>)?.map(Into::into);
        let last_stored = self.0.read(|transaction| match transaction.open_table(LOG)?.last()? {
            Some((_, entry)) => Ok(Some(decode_prefix::<LogId>(entry.value())?.0.into())),
            None => Ok(None),
        })?;
        Ok(LogState { last_purged_log_id, last_log_id: last_stored.or(last_purged_log_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let bytes = encode(&Vote::from(*vote))?;
        self.0.write(Durability::Immediate, move |transaction| put(transaction, VOTE, &bytes)).await
    }

    /// Not worth a sync of its own: if the newest value is lost, the leader commits those entries again.
    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        let bytes = encode(&committed.map(LogId::from))?;
        self.0.write(Durability::None, move |transaction| put(transaction, COMMITTED, &bytes)).await
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.0.get(COMMITTED, decode::<Option<LogId>>)?.flatten().map(Into::into))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        let written = self.0.write(Durability::Immediate, move |transaction| {
            let mut log = transaction.open_table(LOG)?;
            for entry in entries {
                log.insert(entry.log_id.index, encode(&Entry::from(entry))?.as_slice())?;
            }
            Ok(())
        });
        written.await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last_kept: Option<LogIdOf<Types>>) -> io::Result<()> {
        let written = self.0.write(Durability::Immediate, move |transaction| {
            Ok(transaction.open_table(LOG)?.retain_in(last_kept.next_index().., |_, _| false)?)
        });
        written.await
    }

    /// Not worth a sync of its own: if it is lost, the entries come back and the next purge takes them.
    async fn purge(&mut self, last_purged: LogIdOf<Types>) -> io::Result<()> {
        let written = self.0.write(Durability::None, move |transaction| {
            transaction.open_table(LOG)?.retain_in(..=last_purged.index, |_, _| false)?;
            put(transaction, PURGED, &encode(&LogId::from(last_purged))?)
        });
        written.await
    }
}
