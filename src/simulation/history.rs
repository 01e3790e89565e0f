//! What transactions have done in one partition's committed log, whatever compaction and retention have left of it.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use super::ledger::Serial;
use super::verdicts::{Number, Stage};
use crate::types::{LeaderEpoch, Offset, ProducerId};

#[derive(Default)]
pub(super) struct History {
    /// The batches that may yet be committed, by their first offset and epoch, each with its end.
    pub(super) appended: BTreeMap<(Offset, LeaderEpoch), (Offset, Entry)>,
    /// Of what is committed.
    pub(super) end: Offset,
    pub(super) spans: Vec<Span>,
}

/// What a batch holds.
pub(super) enum Entry {
    Plain,
    /// Offsets of a group have no serials.
    Transactional {
        producer: ProducerId,
        number: Number,
        serials: Vec<Serial>,
    },
    Marker {
        producer: ProducerId,
        commit: bool,
    },
    Stages(Vec<(ProducerId, Stage)>),
}

/// One transaction's part of the log.
pub(super) struct Span {
    pub(super) producer: ProducerId,
    pub(super) number: Number,
    pub(super) batches: Vec<Range<Offset>>,
    /// Where it is, and whether it commits.
    pub(super) marker: Option<(Offset, bool)>,
}

/// Of a record, for a consumer that reads only what is committed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Shown,
    Hidden,
    Undecided,
}

impl History {
    pub(super) fn open_span(&mut self, producer: ProducerId) -> Option<&mut Span> {
        self.spans.iter_mut().rfind(|span| span.producer == producer && span.marker.is_none())
    }

    /// Whether a marker that is not committed has been appended there.
    pub(super) fn has_marker_in(&self, offsets: Range<Offset>) -> bool {
        self.appended
            .iter()
            .any(|((at, _), (_, entry))| offsets.contains(at) && matches!(entry, Entry::Marker { .. }))
    }

    pub(super) fn fate(&self, offset: Offset) -> Fate {
        let span = self.spans.iter().find(|span| span.batches.iter().any(|batch| batch.contains(&offset)));
        match span.map(|span| span.marker) {
            None | Some(Some((_, true))) => Fate::Shown,
            Some(Some((_, false))) => Fate::Hidden,
            Some(None) => Fate::Undecided,
        }
    }

    /// What a replica's last stable offset may be. It need not wait for batches that it may never have had: those
    /// before its start, and those of a decided transaction that its leader had compacted.
    pub(super) fn stable_offsets(
        &self,
        start: Offset,
        watermark: Offset,
        is_compacted: bool,
    ) -> RangeInclusive<Offset> {
        let (mut least, mut most) = (watermark, watermark);
        for span in self.spans.iter().filter(|span| span.marker.is_none_or(|(at, _)| at >= watermark)) {
            least = least.min(span.batches[0].start);
            if let Some(held) = span.batches.iter().find(|batch| batch.end > start)
                && (span.marker.is_none() || !is_compacted)
            {
                most = most.min(held.start);
            }
        }
        least.max(start)..=most.max(start)
    }
}
