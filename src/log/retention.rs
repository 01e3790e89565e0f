//! Moves a partition's start: on request, and as its oldest segments expire by time or by size.

use std::rc::Rc;

use super::chores::{Chore, Pacer};
use super::draft::Draft;
use super::error::{Error, Result};
use super::partition::{Partition, header};
use super::policy::Policy;
use super::store::Store;
use super::transactions::Open;
use crate::env::Env;
use crate::types::Offset;

impl<E: Env> Store<E> {
    /// Hides the records before `before` for good, and returns the start offset. Their segments go with the
    /// next `retain`.
    pub(crate) async fn delete_records(&self, partition: &Partition, before: Offset) -> Result<Offset> {
        let (start, saved_start) = {
            let mut inner = partition.inner.borrow_mut();
            inner.usable()?;
            if before > inner.state.committed {
                return Err(Error::OutOfRange);
            }
            inner.advance_start(before);
            (inner.state.start, inner.saved_start)
        };
        if saved_start < start {
            self.save(partition).await?;
        }
        Ok(start)
    }

    /// Loads a partition that no client has asked for, unless the store is stopping.
    pub(crate) async fn wake(&self, partition: &Rc<Partition>) {
        if !self.stopping.get() {
            let _pass = self.chores.enter().await;
            // A failure that lasts has been logged, and after any other the next check tries again.
            let _ = self.load(partition).await;
        }
    }

    /// Removes what `policy` lets go, if the partition is online. After an error the partition is left alone
    /// for a while.
    pub(crate) async fn retain(&self, partition: &Partition, policy: &Policy) -> Result<()> {
        let has_expired = || {
            let inner = partition.inner.borrow();
            policy.expired(&inner.state, self.segments.env.wall_ms()) > 0
                || policy.excess_bytes(&inner.state).is_some()
        };
        if !partition.is_online()
            || !self.has_loose_ends(partition, policy, Chore::Retention) && !has_expired()
        {
            return Ok(());
        }
        let work = async {
            self.expire(partition, policy).await?;
            self.cut_excess(partition, policy).await
        };
        self.chore(partition, Chore::Retention, work).await
    }

    /// Removes whole segments, and leaves the partition swept. The caller holds `partition.tidying`.
    pub(super) async fn expire(&self, partition: &Partition, policy: &Policy) -> Result<()> {
        self.roll_if_due(partition, policy);
        let expired = {
            let inner = partition.inner.borrow();
            let count = policy.expired(&inner.state, self.segments.env.wall_ms());
            let last = inner.state.spans().take(count).last();
            last.map(|(_, end)| (inner.state.segments[0].base..end, count == inner.state.segments.len()))
        };
        if let Some((offsets, includes_open)) = expired {
            if includes_open {
                self.roll(partition);
            }
            let old_bytes = partition.size_bytes();
            partition.inner.borrow_mut().replace(offsets, None);
            self.count(|it| it.expired_bytes += old_bytes - partition.size_bytes());
        }
        if partition.inner.borrow().untidy { self.sweep(partition).await } else { Ok(()) }
    }

    /// Replaces an oldest segment that is far too large by its newest batches.
    async fn cut_excess(&self, partition: &Partition, policy: &Policy) -> Result<()> {
        let (excess_bytes, (oldest, end), is_open) = {
            let inner = partition.inner.borrow();
            let Some(excess_bytes) = policy.excess_bytes(&inner.state) else { return Ok(()) };
            (
                excess_bytes,
                inner.state.segment_of(inner.state.segments[0].base),
                inner.state.segments.len() == 1,
            )
        };
        // The next round comes back to it. Waiting would keep this one from deleting elsewhere.
        if !self.rewriting.is_empty() {
            return Ok(());
        }
        let _turn = self.rewriting.enter().await;
        if is_open {
            self.roll(partition);
        }
        self.save(partition).await?;
        // The start offset never passes the committed one.
        if end > partition.committed_offset() {
            return Ok(());
        }
        let mark = self.last_mark(partition, &oldest, |mark| mark.position <= excess_bytes).await?;
        let mut scanner = self.chore_scanner(partition, &oldest, mark).await?;
        let mut pacer = Pacer::new(self, partition);
        while scanner.position + header(&scanner.peek().await?).size_bytes() as u64 <= excess_bytes {
            scanner.next().await?;
            pacer.step().await?;
        }
        let mut draft = Draft::create(self, partition, &oldest, scanner.offset, Open::default()).await?;
        while scanner.offset < end {
            draft.add(&scanner.next().await?).await?;
            pacer.step().await?;
        }
        drop(scanner);
        let freed_bytes = oldest.size_bytes.saturating_sub(draft.segment.size_bytes);
        draft.commit(oldest.base..end).await?;
        self.count(|it| it.expired_bytes += freed_bytes);
        Ok(())
    }
}
