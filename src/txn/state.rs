//! What is stored for a transactional id, and how one state follows from another.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::{Context, Producer};
use crate::types::ProducerId;

/// Replaces the last record with its id. `None` deletes that one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Record {
    pub(super) id: Rc<str>,
    pub(super) state: Option<State>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct State {
    pub(super) producer: Producer,
    /// What the same client was before its epoch rose, until it shows that it knows. A request from that is a retry.
    pub(super) previous: Option<Producer>,
    /// Takes over once the transaction is complete, because the epochs are used up.
    pub(super) next_id: Option<ProducerId>,
    pub(super) timeout_ms: i32,
    pub(super) phase: Phase,
    /// Indexes by topic name.
    pub(super) partitions: BTreeMap<String, BTreeSet<i32>>,
    /// -1 if the phase is `Empty`.
    pub(super) started_wall_ms: i64,
    pub(super) updated_wall_ms: i64,
    /// Whether the last change was in the second protocol, in which the end of a transaction raises the epoch.
    pub(super) is_v2: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Empty,
    Ongoing,
    Prepare { commit: bool },
    Complete { commit: bool },
}

impl Phase {
    /// With Kafka's names, in the order of its numbers.
    pub(super) const ALL: [(Phase, &'static str); 6] = [
        (Self::Empty, "Empty"),
        (Self::Ongoing, "Ongoing"),
        (Self::Prepare { commit: true }, "PrepareCommit"),
        (Self::Prepare { commit: false }, "PrepareAbort"),
        (Self::Complete { commit: true }, "CompleteCommit"),
        (Self::Complete { commit: false }, "CompleteAbort"),
    ];

    pub(super) fn number(self) -> usize {
        Self::ALL.iter().position(|&(phase, _)| phase == self).expect("every phase is listed")
    }

    pub(super) fn name(self) -> &'static str {
        Self::ALL[self.number()].1
    }
}

impl Producer {
    pub(crate) fn first(id: ProducerId) -> Self {
        Self { id, epoch: 0 }
    }

    pub(super) fn raised(self) -> Self {
        Self { epoch: self.epoch + 1, ..self }
    }
}

impl State {
    pub(super) fn empty(
        cx: &Context<'_>,
        producer: Producer,
        previous: Option<Producer>,
        timeout_ms: i32,
    ) -> Self {
        Self {
            producer,
            previous,
            next_id: None,
            timeout_ms,
            phase: Phase::Empty,
            partitions: BTreeMap::new(),
            started_wall_ms: -1,
            updated_wall_ms: cx.wall_ms,
            is_v2: false,
        }
    }

    /// A transaction starts when it first leaves `Empty` or `Complete`.
    pub(super) fn entering(&self, cx: &Context<'_>, phase: Phase, is_v2: bool) -> Self {
        let started_wall_ms = if self.is_open() { self.started_wall_ms } else { cx.wall_ms };
        Self { phase, is_v2, started_wall_ms, updated_wall_ms: cx.wall_ms, ..self.clone() }
    }

    /// Decided in the next epoch, so that no partition takes a further record of this transaction.
    pub(super) fn decided_in_next_epoch(&self, cx: &Context<'_>, commit: bool) -> Self {
        let (producer, previous) = (self.producer.raised(), Some(self.producer));
        Self { producer, previous, ..self.entering(cx, Phase::Prepare { commit }, true) }
    }

    pub(super) fn completed(&self, cx: &Context<'_>, commit: bool) -> Self {
        Self {
            producer: self.successor(),
            next_id: None,
            phase: Phase::Complete { commit },
            partitions: BTreeMap::new(),
            updated_wall_ms: cx.wall_ms,
            ..*self
        }
    }

    /// The producer of the next transaction.
    pub(super) fn successor(&self) -> Producer {
        self.next_id.map_or(self.producer, Producer::first)
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Ongoing | Phase::Prepare { .. })
    }

    pub(super) fn includes(&self, topic: &str, index: i32) -> bool {
        self.partitions.get(topic).is_some_and(|indexes| indexes.contains(&index))
    }

    /// An estimate. An open transaction pays ahead for the task that sends its markers, so it can always end.
    pub(super) fn size_bytes(&self, id: &str) -> usize {
        let topics = self.partitions.iter().map(|(name, indexes)| {
            // The name is kept once here, and once for each marker.
            192 + name.len() + indexes.len() * (128 + name.len())
        });
        3 * size_of::<Self>() + 128 + id.len() + if self.is_open() { 4096 + topics.sum::<usize>() } else { 0 }
    }
}
