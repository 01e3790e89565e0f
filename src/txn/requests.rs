//! What producers ask of their coordinator. The errors are those of the newest request versions.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{
    ConcurrentTransactions, InvalidProducerIdMapping, InvalidTxnState, ProducerFenced,
    UnknownTopicOrPartition,
};

use super::state::{Phase, State};
use super::{Context, Decision, Halt, LAST_EPOCH, Limit, MAX_PARTITIONS, MAX_TOPICS, Producer, Transactions};
use crate::types::ProducerId;

/// A reply, and the state to store first.
type Outcome<T> = Result<(T, Option<State>), Halt>;

impl Transactions {
    /// InitProducerId: fences whoever had the id, and aborts their transaction. A producer that says what it is
    /// (`claimed`) only wants a new epoch, and is refused if another has taken its place.
    pub(crate) fn init(
        &self,
        cx: &Context<'_>,
        id: &str,
        timeout_ms: i32,
        claimed: Option<Producer>,
        unused: Option<ProducerId>,
    ) -> Decision<Producer> {
        let grant =
            |producer, previous| Ok((producer, Some(State::empty(cx, producer, previous, timeout_ms))));
        let Some(state) = self.state(id) else {
            // The rest is kept for the transactions of the ids that there are.
            let has_room = cx.used_bytes < cx.limit_bytes / 4 * 3;
            let producer = if has_room { fresh(unused) } else { Err(out_of_memory(cx)) };
            return self.decide(id, producer.and_then(|producer| grant(producer, claimed)));
        };
        let is_retry = claimed.is_some() && claimed == state.previous;
        let outcome = match state.phase {
            Phase::Prepare { .. } => Err(Halt::Completing),
            _ if !is_retry && claimed.is_some_and(|claimed| state.check(claimed).is_err()) => {
                Err(ProducerFenced.into())
            }
            Phase::Ongoing => {
                let aborted = State { previous: claimed, ..state.decided_in_next_epoch(cx, false) };
                return Decision { outcome: Err(Halt::Completing), record: Some(self.record(id, aborted)) };
            }
            _ if is_retry && state.producer.epoch <= LAST_EPOCH => grant(state.producer, claimed),
            _ if state.producer.epoch < LAST_EPOCH => grant(state.producer.raised(), claimed),
            _ => fresh(unused).and_then(|producer| grant(producer, claimed)),
        };
        self.decide(id, outcome)
    }

    /// Adds all of `partitions` or none, and opens a transaction if there is none.
    pub(crate) fn add<'a>(
        &self,
        cx: &Context<'_>,
        id: &str,
        producer: Producer,
        partitions: impl Iterator<Item = (&'a str, i32)>,
        is_v2: bool,
    ) -> Decision<()> {
        let outcome = self.known(id).and_then(|state| {
            state.check_settled()?;
            state.check(producer)?;
            let mut missing = partitions.filter(|&(topic, index)| !state.includes(topic, index)).peekable();
            if state.phase == Phase::Ongoing && missing.peek().is_none() {
                return Ok(((), None));
            }
            let mut grown = State { previous: None, ..state.entering(cx, Phase::Ongoing, is_v2) };
            for (topic, index) in missing {
                let found = cx.image.topic_by_name(topic).and_then(|topic| topic.partition(index));
                found.ok_or(UnknownTopicOrPartition)?;
                grown.partitions.entry(topic.to_owned()).or_default().insert(index);
            }
            let count: usize = grown.partitions.values().map(BTreeSet::len).sum();
            if grown.partitions.len() > MAX_TOPICS || count > MAX_PARTITIONS {
                return Err(Halt::Limit(Limit::Partitions));
            }
            if cx.used_bytes + (grown.size_bytes(id) - state.size_bytes(id)) > cx.limit_bytes {
                return Err(out_of_memory(cx));
            }
            Ok(((), Some(grown)))
        });
        self.decide(id, outcome)
    }

    /// Tells for each of `partitions` whether it is in the producer's open transaction. It never waits, or a late
    /// write could pass for one of the next transaction.
    pub(crate) fn verify<'a>(
        &self,
        id: &str,
        producer: Producer,
        partitions: impl Iterator<Item = (&'a str, i32)>,
    ) -> Decision<Vec<bool>> {
        let outcome = self.known(id).and_then(|state| {
            state.check(producer)?;
            if state.is_decided() {
                return Err(ConcurrentTransactions.into());
            }
            Ok(partitions.map(|(topic, index)| state.includes(topic, index)).collect())
        });
        Decision { outcome, record: None }
    }

    /// EndTxn in the original protocol, which cannot tell a late request from one for the next transaction. So
    /// it never waits.
    pub(crate) fn end(
        &self,
        cx: &Context<'_>,
        id: &str,
        producer: Producer,
        commit: bool,
    ) -> Decision<Producer> {
        let outcome = self.known(id).and_then(|state| {
            state.check(producer)?;
            match state.phase {
                Phase::Ongoing => Ok((producer, Some(state.entering(cx, Phase::Prepare { commit }, false)))),
                Phase::Prepare { commit: was } | Phase::Complete { commit: was } if was == commit => {
                    Ok((producer, None))
                }
                _ => Err(InvalidTxnState.into()),
            }
        });
        self.decide(id, outcome)
    }

    /// EndTxn in the second protocol. The reply is what the producer is in its next transaction.
    pub(crate) fn end_v2(
        &self,
        cx: &Context<'_>,
        id: &str,
        producer: Producer,
        commit: bool,
        unused: Option<ProducerId>,
    ) -> Decision<Producer> {
        let outcome = self.known(id).and_then(|state| {
            if state.previous == Some(producer) {
                return state.end_again(commit, unused);
            }
            state.check_settled()?;
            state.check(producer)?;
            // A producer cannot know whether a write that failed has opened a transaction, so it may always abort.
            if commit && state.phase != Phase::Ongoing {
                return Err(InvalidTxnState.into());
            }
            let next_id = if producer.epoch == LAST_EPOCH { Some(fresh(unused)?.id) } else { None };
            let decided = State { next_id, ..state.decided_in_next_epoch(cx, commit) };
            Ok((decided.successor(), Some(decided)))
        });
        self.decide(id, outcome)
    }

    fn known(&self, id: &str) -> Result<&State, Halt> {
        self.state(id).ok_or(InvalidProducerIdMapping.into())
    }

    fn decide<T>(&self, id: &str, outcome: Outcome<T>) -> Decision<T> {
        match outcome {
            Ok((reply, state)) => {
                Decision { outcome: Ok(reply), record: state.map(|state| self.record(id, state)) }
            }
            Err(halt) => Decision { outcome: Err(halt), record: None },
        }
    }
}

impl State {
    fn is_decided(&self) -> bool {
        matches!(self.phase, Phase::Prepare { .. })
    }

    fn check_settled(&self) -> Result<(), Halt> {
        if self.is_decided() { Err(Halt::Completing) } else { Ok(()) }
    }

    fn check(&self, producer: Producer) -> Result<(), Halt> {
        if producer.id != self.producer.id {
            Err(InvalidProducerIdMapping.into())
        } else if producer.epoch != self.producer.epoch || producer.epoch > LAST_EPOCH {
            Err(ProducerFenced.into())
        } else {
            Ok(())
        }
    }

    /// Answers a producer that has missed the end of its transaction: the reply was lost, or it has timed out.
    fn end_again(&self, commit: bool, unused: Option<ProducerId>) -> Outcome<Producer> {
        match self.phase {
            Phase::Empty | Phase::Ongoing => Err(ProducerFenced.into()),
            Phase::Prepare { commit: was } | Phase::Complete { commit: was } if was != commit => {
                Err(InvalidTxnState.into())
            }
            _ if self.successor().epoch <= LAST_EPOCH => Ok((self.successor(), None)),
            // A timeout has used the epoch that no producer is given.
            Phase::Prepare { .. } => Err(Halt::Completing),
            Phase::Complete { .. } => {
                fresh(unused).map(|producer| (producer, Some(Self { producer, ..self.clone() })))
            }
        }
    }
}

fn fresh(unused: Option<ProducerId>) -> Result<Producer, Halt> {
    unused.map(Producer::first).ok_or(Halt::NeedsProducerId)
}

fn out_of_memory(cx: &Context<'_>) -> Halt {
    Halt::Limit(Limit::Memory { used_bytes: cx.used_bytes, limit_bytes: cx.limit_bytes })
}
