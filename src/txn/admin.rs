//! What DescribeTransactions and ListTransactions show.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState as Described};
use kafka_protocol::messages::list_transactions_response::TransactionState as Listed;
use kafka_protocol::messages::{ListTransactionsRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use regex::{Regex, RegexBuilder};

use super::state::{Phase, State};
use super::{Context, Transactions};

const MAX_PATTERN_BYTES: usize = 4096;
const MAX_COMPILED_BYTES: usize = 1 << 20;
/// Kafka knows these states too, though it stores neither.
const PASSING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

/// Which ids to list. An empty set lets all pass.
pub(crate) struct Filter {
    states: BTreeSet<StrBytes>,
    producers: BTreeSet<i64>,
    /// Negative if there is no such condition.
    longer_than_ms: i64,
    pattern: Option<Regex>,
}

impl Filter {
    pub(crate) fn new(request: ListTransactionsRequest) -> Result<Self, ResponseError> {
        let pattern = request.transactional_id_pattern.filter(|pattern| !pattern.is_empty());
        let pattern = pattern.map(|pattern| compile(&pattern).ok_or(ResponseError::InvalidRegularExpression));
        Ok(Self {
            states: request.state_filters.into_iter().collect(),
            producers: request.producer_id_filters.into_iter().map(|id| id.0).collect(),
            longer_than_ms: request.duration_filter,
            pattern: pattern.transpose()?,
        })
    }

    pub(crate) fn unknown_states(&self) -> Vec<StrBytes> {
        let known = || Phase::ALL.into_iter().map(|(_, name)| name).chain(PASSING_STATES);
        self.states.iter().filter(|state| known().all(|name| name != state.as_str())).cloned().collect()
    }

    fn passes(&self, cx: &Context<'_>, id: &str, state: &State) -> bool {
        (self.states.is_empty() || self.states.contains(&StrBytes::from_static_str(state.phase.name())))
            && (self.producers.is_empty() || self.producers.contains(&state.producer.id.0))
            // As in Kafka, this is the time since the last transaction began, even if it has ended.
            && (self.longer_than_ms < 0 || cx.wall_ms - state.started_wall_ms > self.longer_than_ms)
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(id))
    }
}

/// A pattern must match the whole of an id.
fn compile(pattern: &str) -> Option<Regex> {
    let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build().ok();
    // On its own first, or `a)(b` would pass.
    let is_valid = pattern.len() <= MAX_PATTERN_BYTES && build(pattern).is_some();
    if is_valid { build(&format!("^(?:{pattern})$")) } else { None }
}

impl Transactions {
    pub(crate) fn list(&self, cx: &Context<'_>, filter: &Filter) -> Vec<Listed> {
        let passed = self.entries.iter().filter(|(id, entry)| filter.passes(cx, id, &entry.state));
        let listed = passed.map(|(id, entry)| {
            Listed::default()
                .with_transactional_id(StrBytes::from_string(id.to_string()).into())
                .with_producer_id(entry.state.producer.id.0.into())
                .with_transaction_state(StrBytes::from_static_str(entry.state.phase.name()))
        });
        listed.collect()
    }

    /// Leaves the id for the caller to fill in.
    pub(crate) fn describe(&self, id: &str) -> Result<Described, ResponseError> {
        let state = self.state(id).ok_or(ResponseError::TransactionalIdNotFound)?;
        let topics = state.partitions.iter().map(|(topic, indexes)| {
            TopicData::default()
                .with_topic(TopicName(StrBytes::from_string(topic.clone())))
                .with_partitions(indexes.iter().copied().collect())
        });
        Ok(Described::default()
            .with_transaction_state(StrBytes::from_static_str(state.phase.name()))
            .with_transaction_timeout_ms(state.timeout_ms)
            .with_transaction_start_time_ms(state.started_wall_ms)
            .with_producer_id(state.producer.id.0.into())
            .with_producer_epoch(state.producer.epoch)
            .with_topics(topics.collect()))
    }
}
