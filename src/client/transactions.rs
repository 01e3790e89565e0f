//! What the coordinators know of transactional ids, and fencing an id's producer.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::{
    DescribeTransactionsRequest, InitProducerIdRequest, ListTransactionsRequest, TransactionalId,
};

use super::error::check;
use super::routing::Coordinated;
use super::{Client, Error, Result, TopicPartition};

const IDS_PER_REQUEST: usize = 1000;
const ONGOING: &str = "Ongoing";
/// The states in which some partition may still lack its marker.
const OPEN_STATES: [&str; 4] = [ONGOING, "PrepareCommit", "PrepareAbort", "PrepareEpochFence"];

/// A transactional id, and its present or last transaction.
pub(crate) struct Transaction {
    pub(crate) id: String,
    pub(crate) state: String,
    pub(crate) producer_id: i64,
    pub(crate) producer_epoch: i16,
    pub(crate) timeout_ms: i32,
    /// Only while it is open, as are the partitions.
    pub(crate) started_ms: Option<i64>,
    /// In order.
    pub(crate) partitions: Vec<TopicPartition>,
    /// A node id: see [`Client::broker_of`].
    pub(crate) coordinator: i32,
    /// Tells one transaction from the next, and stays after its end.
    last_started_ms: i64,
}

/// What became of a transaction that was to be aborted.
pub(crate) enum Fate {
    Aborted,
    Committed,
    /// It has ended, and the coordinator no longer shows how.
    Unknown,
}

impl Transaction {
    /// Whether its producer has yet to choose between commit and abort.
    pub(crate) fn is_undecided(&self) -> bool {
        self.state == ONGOING
    }

    pub(crate) fn is_open(&self) -> bool {
        OPEN_STATES.contains(&self.state.as_str())
    }

    /// `None` if the coordinator does not know the id.
    fn read(found: TransactionState, coordinator: i32) -> Result<Option<Transaction>> {
        let id = found.transactional_id.to_string();
        if found.error_code == ResponseError::TransactionalIdNotFound.code() {
            return Ok(None);
        }
        check(found.error_code, None, format_args!("describe transactional id {id:?}"))?;
        let is_open = OPEN_STATES.contains(&found.transaction_state.as_str());
        let topics = found.topics.iter().filter(|_| is_open);
        let mut partitions = Vec::from_iter(topics.flat_map(|topic| {
            topic.partitions.iter().map(|&index| TopicPartition::new(&topic.topic, index))
        }));
        partitions.sort();
        Ok(Some(Transaction {
            id,
            state: found.transaction_state.to_string(),
            producer_id: found.producer_id.0,
            producer_epoch: found.producer_epoch,
            timeout_ms: found.transaction_timeout_ms,
            started_ms: Some(found.transaction_start_time_ms).filter(|&ms| is_open && ms >= 0),
            partitions,
            coordinator,
            last_started_ms: found.transaction_start_time_ms,
        }))
    }
}

impl Client {
    /// In order of id. Each node lists only those that it coordinates, so all must answer.
    pub(crate) fn list_transactions(&mut self, only_open: bool) -> Result<Vec<Transaction>> {
        let states = OPEN_STATES.into_iter().filter(|_| only_open).map(Into::into);
        let request = ListTransactionsRequest::default().with_state_filters(states.collect());
        self.retry(|client| {
            let nodes = client.nodes()?;
            let requests = Vec::from_iter(nodes.values().map(|address| (address.clone(), request.clone())));
            let mut all = Vec::new();
            for (reply, (&node, address)) in client.call_each(&requests).into_iter().zip(&nodes) {
                let reply = reply?;
                check(reply.error_code, None, "list the transactions")?;
                for listed in reply.transaction_states.chunks(IDS_PER_REQUEST) {
                    let ids = listed.iter().map(|listed| listed.transactional_id.clone());
                    all.extend(client.describe_transactions(node, address, ids.collect())?);
                }
            }
            all.retain(|transaction| transaction.is_open() || !only_open);
            all.sort_by(|a, b| a.id.cmp(&b.id));
            all.dedup_by(|a, b| a.id == b.id);
            Ok(all)
        })
    }

    pub(crate) fn transaction(&mut self, id: &str) -> Result<Transaction> {
        let mut found = self.retry(|client| {
            let (node, address) = client.coordinator_of(Coordinated::Transaction, id)?;
            client.describe_transactions(node, &address, vec![transactional_id(id)])
        })?;
        let hint = "`corelog txn list` shows those that exist";
        found.pop().ok_or_else(|| Error::Missing(format!("there is no transactional id {id:?}: {hint}")))
    }

    fn describe_transactions(
        &mut self,
        node: i32,
        address: &str,
        ids: Vec<TransactionalId>,
    ) -> Result<Vec<Transaction>> {
        let reply =
            self.call(address, &DescribeTransactionsRequest::default().with_transactional_ids(ids))?;
        let found = reply.transaction_states.into_iter();
        found.filter_map(|found| Transaction::read(found, node).transpose()).collect()
    }

    /// Takes the id over, as a new instance of its producer would, so that the coordinator aborts `planned`.
    /// Every attempt looks first, to spare a later transaction or instance. Also says whether it asked at all.
    pub(crate) fn fence(&mut self, planned: &Transaction) -> Result<(Fate, bool)> {
        let id = &planned.id;
        let action = format!("fence the producer of {id:?}");
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(transactional_id(id)))
            .with_transaction_timeout_ms(planned.timeout_ms);
        let (mut fate, mut has_asked) = (Fate::Unknown, false);
        self.retry(|client| {
            let present = client.transaction(id)?;
            if present.last_started_ms != planned.last_started_ms {
                return Ok(());
            }
            fate = match present.state.as_str() {
                "PrepareCommit" | "CompleteCommit" => Fate::Committed,
                "PrepareAbort" | "CompleteAbort" => Fate::Aborted,
                _ => Fate::Unknown,
            };
            match fate {
                Fate::Unknown if present.is_open() => {}
                Fate::Aborted if has_asked && present.is_open() => {
                    return Err(Error::refused(&action, ResponseError::ConcurrentTransactions, None));
                }
                // Nobody has taken the id since the abort, and its producer may still be able to go on.
                Fate::Aborted if has_asked => {}
                _ => return Ok(()),
            }
            let (_, coordinator) = client.coordinator_of(Coordinated::Transaction, id)?;
            has_asked = true;
            let reply = client.call(&coordinator, &request)?;
            check(reply.error_code, None, &action)?;
            // The abort takes one epoch and the new instance another. So does an end in the second protocol in
            // the moment since the look, which cannot be told apart.
            let epochs = i32::from(reply.producer_epoch) - i32::from(present.producer_epoch);
            if reply.producer_id.0 == present.producer_id && epochs == 2 {
                fate = Fate::Aborted;
            }
            Ok(())
        })?;
        Ok((fate, has_asked))
    }
}

fn transactional_id(id: &str) -> TransactionalId {
    TransactionalId(id.to_owned().into())
}
