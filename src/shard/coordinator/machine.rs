//! What the runtime needs from the state machine of a partition.

use bytes::BytesMut;

use super::Coordinator;
use super::slot::Slots;
use crate::env::Env;
use crate::group::Ticket;
use crate::metadata::Image;
use crate::protocol::Malformed;
use crate::record::Marker;
use crate::shard::Shard;
use crate::shard::replica::Term;
use crate::types::ProducerId;

pub(in crate::shard) trait Machine: Sized + 'static {
    type Record;
    /// For a request that waits for a later step.
    type Answer;
    /// The world as an operation sees it.
    type Context<'a>;

    const TOPIC: &'static str;
    /// What the operator's log calls the state.
    const CONTENT: &'static str;

    fn slots(coordinator: &Coordinator) -> &Slots<Self>;
    /// `used_bytes` is the size of all the shard's machines of this kind.
    fn context<'a, E: Env>(shard: &'a Shard<E>, image: &'a Image, used_bytes: usize) -> Self::Context<'a>;
    /// Appends to `key` and `value`. A deletion appends no value.
    fn encode(record: &Self::Record, key: &mut BytesMut, value: &mut BytesMut);
    fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Self::Record, Malformed>;

    fn blank(env: &impl Env) -> Self;
    /// `pending` is the producer whose transaction the record is part of.
    fn apply(&mut self, cx: &Self::Context<'_>, record: Self::Record, pending: Option<ProducerId>);
    fn apply_marker(&mut self, _: Marker) {}
    /// Called after loading, and after a time in which the log took no records.
    fn start_clocks(&mut self, _: &Self::Context<'_>) {}
    fn forget_deleted_topics(&mut self) {}
    fn memory_bytes(&self) -> usize;
    /// When `act_on_deadline` next has something to do.
    fn next_deadline_ms(&self) -> i64;
    fn act_on_deadline(&mut self, cx: &Self::Context<'_>) -> Effects<Self>;
    /// Passes on the work that an operation has left for other tasks.
    fn hand_over(&mut self, _: &Coordinator, _index: i32, _: &Term) {}
}

/// What a step did.
pub(in crate::shard) struct Effects<M: Machine> {
    /// Applied already. They belong in one batch.
    pub(super) records: Vec<M::Record>,
    pub(super) answers: Vec<(Ticket, M::Answer)>,
    /// For the operator's log.
    pub(super) notes: Vec<String>,
}
