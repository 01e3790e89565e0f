//! Lends a replica's batches to another that has damage, and fills a gap from such loans.
//!
//! Two batches with the same offset and leader epoch were appended as the same batch, so any replica can lend,
//! in sync or not. But each compacts by itself: see `Borrower::is_in_step`.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

use super::chores::Pacer;
use super::draft::Draft;
use super::error::Result;
use super::partition::{Partition, header};
use super::store::Store;
use super::walk::Gap;
use super::ward::Suspect;
use crate::env::Env;
use crate::env::wait::race;
use crate::protocol::courier::{Loan, MAX_LOAN_BYTES};
use crate::record::{self, sieve};
use crate::types::{BrokerId, Offset};

/// How soon a repair that waits for a loan notices that it is called off.
const POLL: Duration = Duration::from_millis(10);

/// The partition's other replicas.
pub(crate) struct Lenders<'a> {
    pub(crate) brokers: &'a [BrokerId],
    /// What `Store::lend` gives there, or `None` without an answer. It is safe to drop.
    pub(crate) ask: &'a dyn Fn(BrokerId, Offset) -> LocalBoxFuture<'a, Option<Loan>>,
}

impl<E: Env> Store<E> {
    /// The first sound batches that reach beyond `from`. There are none only if the log has no such batch.
    pub(crate) async fn lend(self: &Rc<Self>, partition: &Rc<Partition>, from: Offset) -> Result<Loan> {
        self.load(partition).await?;
        let (mut from, cleaned) =
            (from.max(partition.start_offset()), partition.inner.borrow().state.cleaned);
        while from < partition.appended_offset() {
            let name = partition.inner.borrow().state.segment_of(from).0.name();
            match self.ward.gap_from(Suspect { id: partition.id, name }, from) {
                Some(gap) if gap.offsets.end > from => from = gap.offsets.end,
                _ => break,
            }
        }
        let is_held = from < partition.appended_offset();
        let batches =
            if is_held { self.read_copy(partition, from, MAX_LOAN_BYTES).await? } else { Vec::new() };
        Ok(Loan { batches: batches.concat(), cleaned, purged: partition.purged_offset() })
    }
}

/// What the other replicas have for one gap.
pub(super) struct Cover {
    /// The offsets that none has lent.
    pub(super) holes: Vec<Range<Offset>>,
    /// Whether a transaction is open in the draft where one of them begins.
    pub(super) has_hole_in_transaction: bool,
    /// Whether the batches are, to all appearances, those that the gap held.
    pub(super) is_same: bool,
    /// Whether they can take the place of those.
    pub(super) fits: bool,
}

struct Offer {
    /// At least one, and each agrees with this log.
    batches: Vec<Bytes>,
    cleaned: Offset,
    is_in_step: bool,
}

/// One attempt at one segment. Its maker holds `partition.tidying`.
pub(super) struct Borrower<'a, 'b, E: Env> {
    store: &'a Store<E>,
    partition: &'a Partition,
    lenders: &'a Lenders<'b>,
    pub(super) pacer: Pacer<'a, E>,
    /// Those that have failed to answer, and are not asked again.
    pub(super) silent: Vec<BrokerId>,
}

impl<'a, 'b, E: Env> Borrower<'a, 'b, E> {
    pub(super) fn new(store: &'a Store<E>, partition: &'a Partition, lenders: &'a Lenders<'b>) -> Self {
        Self { store, partition, lenders, pacer: Pacer::new(store, partition), silent: Vec::new() }
    }

    /// Gives the draft, if there is one, the gap's offsets: borrowed batches, and empty ones for the rest.
    pub(super) async fn cover(&mut self, gap: &Gap, mut draft: Option<&mut Draft<'a, E>>) -> Result<Cover> {
        let Range { start: mut next, end } = gap.offsets;
        let (mut holes, mut size_bytes) = (Vec::new(), 0);
        let (mut is_in_step, mut may_have_aborted, mut has_hole_in_transaction) = (true, false, false);
        while next < end {
            // Nobody needs what is before the start.
            let wanted = next.max(self.partition.start_offset()).min(end);
            let offer = if wanted < end { self.best_offer(next, wanted..end).await? } else { None };
            let resumes =
                offer.as_ref().map_or(end, |offer| header(&offer.batches[0]).base_offset().max(next));
            if wanted < resumes {
                holes.push(wanted..resumes);
                has_hole_in_transaction |=
                    draft.as_ref().is_some_and(|draft| draft.open.earliest().is_some());
            }
            self.fill(next..resumes, draft.as_deref_mut()).await?;
            next = resumes;
            let Some(offer) = offer else { break };
            is_in_step &= offer.is_in_step;
            for batch in &offer.batches {
                let head = header(batch);
                size_bytes += batch.len() as u64;
                may_have_aborted |=
                    head.is_transactional() && !head.is_control() && head.next_offset() > offer.cleaned;
                let offsets = next..head.next_offset().min(end);
                next = offsets.end;
                if head.is_filler() {
                    self.fill(offsets, draft.as_deref_mut()).await?;
                } else if let Some(draft) = &mut draft {
                    draft.add(batch).await?;
                }
            }
        }
        let gap_bytes = gap.bytes.end - gap.bytes.start;
        let is_same = holes.is_empty() && size_bytes == gap_bytes;
        // The indexes of later segments no longer tell of aborted records that were removed here.
        let fits = is_same || is_in_step && !(may_have_aborted && size_bytes > gap_bytes);
        Ok(Cover { holes, has_hole_in_transaction, is_same, fits })
    }

    async fn fill(&self, offsets: Range<Offset>, draft: Option<&mut Draft<'a, E>>) -> Result<()> {
        let (Some(draft), mut next) = (draft, offsets.start) else { return Ok(()) };
        while next < offsets.end {
            let epoch = self.partition.epoch_at(next).expect("a segment's offsets have epochs");
            let end = self
                .partition
                .end_of_epoch(epoch)
                .1
                .clamp(next + 1, next + i64::from(i32::MAX))
                .min(offsets.end);
            draft.omit(&sieve::filler(next, (end - next) as i32, epoch)).await?;
            next = end;
        }
        Ok(())
    }

    /// The offer that leaves out the fewest offsets at the front of `wanted`. All before `next` is taken.
    async fn best_offer(&mut self, next: Offset, wanted: Range<Offset>) -> Result<Option<Offer>> {
        let rank =
            |offer: &Offer| (header(&offer.batches[0]).base_offset().max(wanted.start), !offer.is_in_step);
        let mut best: Option<Offer> = None;
        for &broker in self.lenders.brokers {
            if self.silent.contains(&broker)
                || best.as_ref().is_some_and(|it| rank(it) == (wanted.start, false))
            {
                continue;
            }
            let loan = self.ask(broker, wanted.start).await?;
            let Some((batches, loan)) = loan.and_then(|loan| Some((split(&loan.batches)?, loan))) else {
                self.silent.push(broker);
                continue;
            };
            let batches = self.agreeing(batches, next, &wanted);
            let Some(first) = batches.first().map(|batch| header(batch).base_offset().max(next)) else {
                continue;
            };
            let is_in_step = self.is_in_step(&loan, first..wanted.end);
            let offer = Offer { batches, cleaned: loan.cleaned, is_in_step };
            best = best.into_iter().chain([offer]).min_by_key(rank);
        }
        Ok(best)
    }

    async fn ask(&mut self, broker: BrokerId, from: Offset) -> Result<Option<Loan>> {
        let (asked, env) = ((self.lenders.ask)(broker, from), &self.store.segments.env);
        let called_off = async {
            loop {
                env.sleep(POLL).await;
                self.pacer.check()?;
            }
        };
        let loan = race::<Result<_>>(async { Ok(asked.await) }, called_off).await?;
        self.pacer.step().await.map(|()| loan)
    }

    /// As many of the batches as belong in this log. Only a filler may reach out of the gap.
    fn agreeing(&self, mut batches: Vec<Bytes>, next: Offset, wanted: &Range<Offset>) -> Vec<Bytes> {
        let mut last_end = None;
        let agrees = |batch: &&Bytes| {
            let (head, base) = (header(batch), header(batch).base_offset());
            last_end.replace(head.next_offset()).is_none_or(|last_end| last_end == base)
                && base < wanted.end
                && head.next_offset() > wanted.start.max(base)
                && (head.is_filler() || base >= next && head.next_offset() <= wanted.end)
                // A diverged lender's filler can begin in this log's epoch, and go on over a later one.
                && [base.max(next), head.next_offset().min(wanted.end) + -1]
                    .iter()
                    .all(|&offset| self.partition.epoch_at(offset) == Some(head.leader_epoch()))
        };
        batches.truncate(batches.iter().take_while(agrees).count());
        batches
    }

    /// Whether each side has applied the tombstones and markers that the other has dropped. Otherwise the lender's
    /// records here would outlive a tombstone, or this log's earlier ones would.
    fn is_in_step(&self, loan: &Loan, offsets: Range<Offset>) -> bool {
        let ours = &self.partition.inner.borrow().state;
        let has_applied = |cleaned: Offset, purged: Offset, dropped: Offset| {
            dropped <= offsets.start || cleaned.max(purged) >= dropped
        };
        has_applied(loan.cleaned, loan.purged, ours.purged)
            && has_applied(ours.cleaned, ours.purged, loan.purged.min(offsets.end))
    }
}

/// `None` if one was damaged on its way.
fn split(mut bytes: &[u8]) -> Option<Vec<Bytes>> {
    let mut batches = Vec::new();
    while !bytes.is_empty() {
        let (batch, rest) = bytes.split_at(record::verify(bytes).ok()?.size_bytes());
        batches.push(Bytes::copy_from_slice(batch));
        bytes = rest;
    }
    Some(batches)
}
