//! Writes a damaged segment anew, from its own sound batches and those that other replicas lend for its gaps.
//!
//! The new segment is a `Draft`, as in compaction, so a crash leaves either the old one or the new one. The log
//! is never cut and no offset moves, so the replica keeps its role. Offsets that no replica has stay damaged,
//! with their bytes, until an operator's order lets them go. See `docs/repair.md`.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use super::draft::Draft;
use super::error::{Context, Error, Result};
use super::files;
use super::loans::{Borrower, Lenders};
use super::partition::Partition;
use super::state::Segment;
use super::store::Store;
use super::walk::{Found, Gap};
use super::ward::{Case, Suspect};
use super::writer::Goal;
use crate::env::Env;
use crate::types::Offset;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// For an attempt that may have copied the segment in vain.
const LONGEST_RETRY_AFTER_ERROR: Duration = Duration::from_secs(600);
/// Of one segment. It is restored all the same if it has more.
const MAX_KNOWN_GAPS: usize = 1024;
const MAX_LISTED: usize = 32;
const MAX_MARKER_BYTES: u64 = 87;
const ORDER: &str = "discard-";

/// The name of the empty file, in a partition's directory, that lets a repair give up these offsets.
pub(crate) fn order_name(offsets: &Range<Offset>) -> String {
    format!("{ORDER}{}-{}", offsets.start, offsets.end + -1)
}

fn parse_order(name: &str) -> Option<Range<Offset>> {
    let (first, last) = name.strip_prefix(ORDER)?.split_once('-')?;
    Some(Offset(first.parse().ok()?)..Offset(last.parse::<i64>().ok()?.checked_add(1)?))
}

fn is_ordered(hole: &Range<Offset>, orders: &[Range<Offset>]) -> bool {
    orders.iter().any(|order| order.start <= hole.start && hole.end <= order.end)
}

/// "3-5, 9-9", as `corelog log discard` takes them.
fn listed<'a>(mut stretches: impl Iterator<Item = &'a Range<Offset>>) -> String {
    let some = stretches.by_ref().take(MAX_LISTED).map(|it| format!("{}-{}", it.start, it.end + -1));
    let some = Vec::from_iter(some).join(", ");
    if stretches.next().is_some() { some + " and more" } else { some }
}

impl<E: Env> Store<E> {
    /// Restores the segment if it is damaged and that can be done now. If not, it will be due again. `name` is
    /// what the log calls the partition.
    pub(crate) async fn repair(&self, suspect: Suspect, name: &str, lenders: &Lenders<'_>) {
        let is_cleared = || self.ward.cases.borrow().get(&suspect).is_some_and(Case::is_cleared);
        let was_cleared = is_cleared();
        let outcome = match self.in_memory(suspect.id).filter(|partition| partition.is_online()) {
            Some(partition) => Box::pin(self.see_to(&partition, suspect, name, lenders)).await,
            None => Ok(None),
        };
        let was_false_alarm = is_cleared() && !was_cleared;
        let mut cases = self.ward.cases.borrow_mut();
        let (obstacle, longest) = match outcome {
            // It is kept for a while, or a read that goes on failing would have it read through without a pause.
            Ok(None) if was_false_alarm => {
                let due_at = self.segments.env.now() + LONGEST_RETRY;
                return drop(cases.insert(suspect, Case { is_current: true, due_at, ..Case::default() }));
            }
            Ok(None) | Err(Error::Deleted) => return drop(cases.remove(&suspect)),
            Ok(obstacle) => (obstacle, LONGEST_RETRY),
            Err(Error::Stopping) => (None, LONGEST_RETRY),
            Err(error) => (Some(error.to_string()), LONGEST_RETRY_AFTER_ERROR),
        };
        let case = cases.entry(suspect).or_default();
        case.due_at = self.segments.env.now() + (FIRST_RETRY * (1 << case.attempts.min(16))).min(longest);
        case.attempts = case.attempts.saturating_add(1);
        if let Some(obstacle) = obstacle.filter(|obstacle| *obstacle != case.said) {
            tracing::error!("{name} stays damaged for now: {obstacle}");
            case.said = obstacle;
        }
    }

    /// Gives what stands in the way, if the segment is still there and damaged.
    async fn see_to(
        &self,
        partition: &Partition,
        suspect: Suspect,
        name: &str,
        lenders: &Lenders<'_>,
    ) -> Result<Option<String>> {
        if !partition.tidying.is_empty() || partition.is_shut.get() {
            // Waiting would hold up other repairs. Damage that lasts must not keep every chore from finishing.
            if self.ward.cases.borrow().get(&suspect).is_some_and(|case| case.gaps.is_empty()) {
                partition.call_off_chore();
            }
            return Err(Error::Stopping);
        }
        partition.called_off.set(false);
        let _passes = (self.chores.enter().await, partition.tidying.enter().await);
        let mut borrower = Borrower::new(self, partition, lenders);
        borrower.pacer.check()?;
        if !partition.inner.borrow().state.has(suspect.name) {
            return Ok(None);
        }
        let gaps = self.gaps(partition, suspect, name, &mut borrower).await?;
        if gaps.is_empty() {
            return Ok(None);
        }

        // Nothing is written until every gap is known to have its cover.
        let dir = self.segments.dir(partition.id);
        let names = files::list(&self.segments.env, &dir).await?.unwrap_or_default();
        let orders = Vec::from_iter(names.iter().filter_map(|name| parse_order(name)));
        let (mut holes, mut misfits) = (Vec::new(), Vec::new());
        for gap in gaps.iter() {
            let cover = borrower.cover(gap, None).await?;
            holes.extend(cover.holes);
            misfits.extend((!cover.fits).then_some(&gap.offsets));
        }
        let mut lost = holes.iter().filter(|hole| !is_ordered(hole, &orders)).peekable();
        if !holes.is_empty() && !borrower.silent.is_empty() {
            let silent = Vec::from_iter(borrower.silent.iter().map(ToString::to_string)).join(", ");
            let holes = listed(holes.iter());
            return Ok(Some(format!(
                "offsets {holes} wait for a copy from broker {silent}, which gives no answer"
            )));
        } else if lost.peek().is_some() {
            return Ok(Some(format!(
                "no replica has a good copy of offsets {}. Nothing is discarded unless you say so, with \
                 `corelog log discard {} --offsets FIRST-LAST`",
                listed(lost),
                dir.display()
            )));
        } else if !misfits.is_empty() {
            let misfits = listed(misfits.into_iter());
            return Ok(Some(format!(
                "the other copies of offsets {misfits} are at another stage of compaction"
            )));
        }

        // Its end need not be committed, and may never be while followers cannot copy past the damage.
        let (segment, end) = self.close(partition, suspect).await?;
        let rewritten = self.rewrite(partition, (segment, end), &orders, &mut borrower).await;
        if rewritten.is_err() && partition.inner.borrow().untidy {
            // An unfinished draft must not hold its space until the next try, which also repeats this.
            let _ = self.sweep(partition).await;
        }
        let holes = rewritten?;
        self.count(|counts| {
            counts.repaired_segments += 1;
            counts.discarded_offsets += holes.iter().map(|hole| (hole.end - hole.start) as u64).sum::<u64>();
        });
        if holes.is_empty() {
            tracing::warn!("{name} is restored at offsets {}", listed(gaps.iter().map(|gap| &gap.offsets)));
        } else {
            tracing::warn!(
                "{name} is sound again, without offsets {}: discarded as told",
                listed(holes.iter())
            );
        }
        for order in orders.iter().filter(|order| segment.base <= order.start && order.end <= end) {
            let path = dir.join(order_name(order));
            self.segments.env.remove_file(&path).await.at("remove", &path)?;
        }
        Ok(None)
    }

    /// Reads the segment, unless they are known.
    async fn gaps(
        &self,
        partition: &Partition,
        suspect: Suspect,
        name: &str,
        borrower: &mut Borrower<'_, '_, E>,
    ) -> Result<Rc<[Gap]>> {
        let (known, is_current) = {
            let mut cases = self.ward.cases.borrow_mut();
            let case = cases.entry(suspect).or_default();
            (case.gaps.clone(), case.is_current)
        };
        if is_current {
            return Ok(known);
        }
        let (segment, end) = partition.inner.borrow().state.segment_of(suspect.name.base);
        if partition.inner.borrow().cursor.written < end {
            self.flush(partition, Goal::Written).await?;
        }
        let (mut walk, mut gaps) = (self.walk(partition, segment, end).await, Vec::new());
        while !walk.is_done() && gaps.len() < MAX_KNOWN_GAPS {
            let Found::Gap(gap) = walk.next(Some(&mut borrower.pacer)).await? else { continue };
            if gaps.len() < MAX_LISTED && !known.iter().any(|known| known.offsets == gap.offsets) {
                tracing::error!(
                    "{name} is damaged at offsets {}: {}",
                    listed([&gap.offsets].into_iter()),
                    gap.cause
                );
            }
            gaps.push(gap);
        }
        let mut cases = self.ward.cases.borrow_mut();
        let case = cases.entry(suspect).or_default();
        (case.gaps, case.is_current) = (gaps.into(), true);
        Ok(case.gaps.clone())
    }

    /// Makes the segment a closed one in a swept partition.
    async fn close(&self, partition: &Partition, suspect: Suspect) -> Result<(Segment, Offset)> {
        if partition.inner.borrow().state.segments.last().is_some_and(|open| open.name() == suspect.name) {
            self.roll(partition);
        }
        self.sweep(partition).await?;
        Ok(partition.inner.borrow().state.segment_of(suspect.name.base))
    }

    /// Judges every gap again, since the disk and the lenders may have changed. Returns what it has discarded.
    async fn rewrite<'a>(
        &'a self,
        partition: &'a Partition,
        (segment, end): (Segment, Offset),
        orders: &[Range<Offset>],
        borrower: &mut Borrower<'a, '_, E>,
    ) -> Result<Vec<Range<Offset>>> {
        let open = self.replay(partition, segment.stable, segment.base..segment.base).await?.open;
        let mut draft = Draft::create(self, partition, &segment, segment.base, open).await?;
        let mut walk = self.walk(partition, segment, end).await;
        let (mut holes, mut first_changed) = (Vec::new(), None);
        let refuse = |offsets: &Range<Offset>, why: &str| {
            Err(Error::Damaged(format!("offsets {} {why}", listed([offsets].into_iter()))))
        };
        while !walk.is_done() {
            let gap = match walk.next(Some(&mut borrower.pacer)).await? {
                Found::Batch(batch) => {
                    draft.add(&batch).await?;
                    continue;
                }
                Found::Gap(gap) => gap,
            };
            let cover = borrower.cover(&gap, Some(&mut draft)).await?;
            let may_go = |hole| borrower.silent.is_empty() && is_ordered(hole, orders);
            if !cover.fits || !cover.holes.iter().all(may_go) {
                self.ward.doubt(Suspect { id: partition.id, name: segment.name() });
                return refuse(&gap.offsets, "have no good copy");
            }
            // Without its marker, a transaction would end as its producer's next one does.
            let may_hold_marker = !gap.is_one_batch || gap.bytes.end - gap.bytes.start <= MAX_MARKER_BYTES;
            if cover.has_hole_in_transaction && may_hold_marker {
                return refuse(
                    &gap.offsets,
                    "may hold the end of a transaction, and only DeleteRecords can give them up",
                );
            }
            holes.extend(cover.holes);
            first_changed = first_changed.or((!cover.is_same).then_some(gap.offsets.start));
        }
        if walk.offset != end {
            return refuse(&(walk.offset..end), "are not in their segment");
        }
        drop(walk);
        if let Some(first) = first_changed {
            let state = &mut partition.inner.borrow_mut().state;
            if (state.start..state.segment_of(end).0.stable).contains(&draft.open.stable_at(end)) {
                return refuse(
                    &(first..end),
                    "would leave a transaction open that this replica has seen end",
                );
            }
            // What has come back may be superseded, and has to be compacted again.
            state.cleaned = state.cleaned.min(first);
            let cleaned = state.cleaned;
            state.tombstones.retain(|&(from, _)| from < cleaned);
        }
        draft.commit(segment.base..end).await.map(|()| holes)
    }
}
