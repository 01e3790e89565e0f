//! The transactional ids of one partition: replay, deadlines, and the count of their memory.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::state::{Phase, Record, State};
use super::{Context, Ending};

const DEADLINES_PER_TICK: usize = 100;
/// A tick's batch ends with the record that takes it past this many partitions.
const PARTITIONS_PER_TICK: usize = 1000;

#[derive(Default)]
pub(crate) struct Transactions {
    pub(super) entries: BTreeMap<Rc<str>, Entry>,
    deadlines: BTreeSet<(i64, Rc<str>)>,
    /// The ids in `Prepare` that `next_ending` has yet to give.
    decided: BTreeSet<Rc<str>>,
    size_bytes: usize,
}

pub(super) struct Entry {
    pub(super) state: State,
    /// When its transaction times out, or else when the id expires. One that is decided only completes.
    deadline_ms: Option<i64>,
}

impl Transactions {
    /// An estimate of the memory in use.
    pub(crate) fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub(super) fn state(&self, id: &str) -> Option<&State> {
        self.entries.get(id).map(|entry| &entry.state)
    }

    pub(crate) fn replay(&mut self, cx: &Context<'_>, Record { id, state }: Record) {
        let before = self.entries.remove(&id);
        if let Some(before) = &before {
            self.size_bytes -= before.state.size_bytes(&id);
            self.decided.remove(&id);
            if let Some(at_ms) = before.deadline_ms {
                self.deadlines.remove(&(at_ms, id.clone()));
            }
        }
        let Some(state) = state else { return };
        // The wall clock is asked once, and can shorten a span but not lengthen it.
        let after = |since_wall_ms: i64, span_ms: i64| {
            let passed_ms = cx.wall_ms.saturating_sub(since_wall_ms).clamp(0, span_ms);
            Some(cx.now_ms.saturating_add(span_ms - passed_ms))
        };
        let goes_on = |before: &Entry| {
            before.state.phase == Phase::Ongoing && before.state.started_wall_ms == state.started_wall_ms
        };
        let deadline_ms = match (state.phase, before.filter(goes_on)) {
            (Phase::Ongoing, Some(before)) => before.deadline_ms,
            (Phase::Ongoing, None) => after(state.started_wall_ms, state.timeout_ms.max(0).into()),
            (Phase::Empty | Phase::Complete { .. }, _) => {
                after(state.updated_wall_ms, cx.config.id_expiration_ms)
            }
            (Phase::Prepare { .. }, _) => {
                self.decided.insert(id.clone());
                None
            }
        };
        self.deadlines.extend(deadline_ms.map(|at_ms| (at_ms, id.clone())));
        self.size_bytes += state.size_bytes(&id);
        self.entries.insert(id, Entry { state, deadline_ms });
    }

    /// When `tick` next has something to do.
    pub(crate) fn deadline_ms(&self) -> i64 {
        self.deadlines.first().map_or(i64::MAX, |first| first.0)
    }

    /// Aborts some of the transactions that have timed out, and forgets some of the ids that have expired. Returns
    /// the records, which are replayed already, and notes for the operator's log.
    pub(crate) fn tick(&mut self, cx: &Context<'_>) -> (Vec<Record>, Vec<String>) {
        let (mut records, mut notes, mut partitions) = (Vec::new(), Vec::new(), 0);
        while records.len() < DEADLINES_PER_TICK
            && partitions < PARTITIONS_PER_TICK
            && let Some((_, id)) = self.deadlines.first().filter(|first| first.0 <= cx.now_ms).cloned()
        {
            let state = self.state(&id).filter(|state| state.is_open()).map(|state| {
                notes.push(format!("the transaction of {id:?} is aborted after {} ms", state.timeout_ms));
                partitions += state.partitions.values().map(BTreeSet::len).sum::<usize>();
                state.decided_in_next_epoch(cx, false)
            });
            let record = Record { id, state };
            self.replay(cx, record.clone());
            records.push(record);
        }
        (records, notes)
    }

    /// Gives each decided transaction once. Its markers may go out when all records so far are committed.
    pub(crate) fn next_ending(&mut self) -> Option<Ending> {
        let id = self.decided.pop_first()?;
        let state = &self.entries[&id].state;
        let partitions = state
            .partitions
            .iter()
            .flat_map(|(topic, all)| all.iter().map(move |&index| (topic.clone(), index)));
        Some(Ending {
            id: id.to_string(),
            producer: state.producer,
            commit: state.phase == Phase::Prepare { commit: true },
            is_v2: state.is_v2,
            partitions: partitions.collect(),
        })
    }

    /// The record to write when every partition of an ending has its marker.
    pub(crate) fn complete(&self, cx: &Context<'_>, id: &str) -> Option<Record> {
        let state = self.state(id)?;
        let Phase::Prepare { commit } = state.phase else { return None };
        Some(self.record(id, state.completed(cx, commit)))
    }

    pub(super) fn record(&self, id: &str, state: State) -> Record {
        let id = self.entries.get_key_value(id).map_or_else(|| id.into(), |(known, _)| known.clone());
        Record { id, state: Some(state) }
    }
}
