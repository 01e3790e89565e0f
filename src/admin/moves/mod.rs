//! Plans, starts, measures and cancels moves of replicas.
//!
//! The cluster holds all the state. A move and its throttle go on without whoever started them, and the same
//! goal finds them again.

mod proposal;
mod transfer;

use indicatif::HumanBytes;
use kafka_protocol::ResponseError;

use super::cluster::{MoveRow, find_broker};
use super::{Error, Result, counted};
use crate::client::{self, Client};
use crate::plan::{self, Plan};
use crate::protocol::layout::{Layout, Order, Partition};
use crate::types::BrokerId;
pub(crate) use proposal::{MovePlan, Proposal, elections};
pub(crate) use transfer::{Stage, Tally, Transfer};

const DEFAULT_BYTES_PER_SECOND: u64 = 50 << 20;
pub(crate) const LEAST_BYTES_PER_SECOND: u64 = 1 << 10;

/// Bytes a second, if there is a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Throttle(pub(crate) Option<u64>);

impl std::fmt::Display for Throttle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0 {
            Some(rate) => write!(f, "{}/s", HumanBytes(rate)),
            None => f.write_str("off"),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Goal<'a> {
    Replication { topic: &'a str, factor: usize },
    Drain(BrokerId),
    Balance,
}

impl Goal<'_> {
    pub(crate) fn plan(self, layout: &Layout) -> Result<Plan<'_>> {
        let plan = match self {
            Goal::Replication { topic, factor } => {
                let topic = layout.topic(topic).ok_or_else(|| client::Error::missing_topic(topic))?;
                plan::set_replication(layout, topic, factor)
            }
            Goal::Drain(id) => plan::drain(layout, find_broker(layout, id)?.id),
            Goal::Balance => plan::rebalance(layout),
        };
        plan.map_err(|impossible| Error::Conflict(impossible.to_string()))
    }

    /// Whether a move of this partition that is under way has to end first.
    pub(crate) fn awaits(self, name: &str, partition: &Partition) -> bool {
        partition.moving.is_some()
            && match self {
                Goal::Replication { topic, .. } => topic == name,
                Goal::Drain(id) => partition.is_on(id),
                Goal::Balance => true,
            }
    }

    /// What to know before going ahead.
    pub(crate) fn warning(self, layout: &Layout) -> Option<String> {
        let Goal::Replication { topic, factor } = self else { return None };
        let is_short = layout.topic(topic)?.partitions.iter().any(|one| one.min_isr as usize > factor);
        let copies = counted(factor, "replica");
        is_short.then(|| format!("min.insync.replicas is higher, but acks=all will wait for only {copies}"))
    }
}

/// Of all topics, or of one, which must exist.
pub(crate) fn layout_of(client: &mut Client, topic: Option<&str>) -> client::Result<Layout> {
    let layout = client.layout(topic)?;
    match topic.filter(|name| layout.topic(name).is_none()) {
        Some(name) => Err(client::Error::missing_topic(name)),
        None => Ok(layout),
    }
}

/// Counts the moves that had not ended by themselves.
pub(crate) fn cancel(client: &mut Client, moves: &[MoveRow]) -> Result<usize> {
    let orders = moves.iter().map(|moving| Order {
        topic: moving.topic.clone(),
        index: moving.partition,
        target: None,
        bytes_per_second: None,
    });
    let mut outcomes = client.move_replicas(orders.collect())?;
    let has_ended = |error: &client::Error| error.code() == Some(ResponseError::NoReassignmentInProgress);
    outcomes.retain(|outcome| !outcome.as_ref().is_err_and(has_ended));
    let cancelled = outcomes.len();
    check_all(outcomes).map(|()| cancelled)
}

/// If some orders were refused, the error names the first. The others still hold.
fn check_all(outcomes: Vec<client::Result<()>>) -> Result<()> {
    let (count, refused) = (outcomes.len(), outcomes.iter().filter(|outcome| outcome.is_err()).count());
    match outcomes.into_iter().find_map(Result::err) {
        Some(cause) if refused < count => {
            Err(Error::Partly { outcome: format!("{refused} of {count} partitions were refused"), cause })
        }
        first => first.map_or(Ok(()), |first| Err(first.into())),
    }
}
