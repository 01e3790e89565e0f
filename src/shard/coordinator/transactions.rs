//! Transactions on the runtime, and the way of a request through it.

use std::convert::Infallible;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use bytes::BytesMut;
use kafka_protocol::ResponseError;

use super::machine::{Effects, Machine};
use super::slot::Slots;
use super::{Coordinator, Host};
use crate::env::Env;
use crate::env::wait::race;
use crate::metadata::Image;
use crate::metadata::name::TRANSACTIONS_TOPIC;
use crate::protocol::Malformed;
use crate::shard::Shard;
use crate::shard::courier::Enlistment;
use crate::shard::replica::Term;
use crate::txn::{self, Context, Decision, Halt, Producer, Record, Transactions};
use crate::types::ProducerId;

/// How long a request waits for the markers of the transaction before its own.
const COMPLETION_WAIT: Duration = Duration::from_secs(2);

type Result<T, Fault = ResponseError> = std::result::Result<T, Fault>;

impl Machine for Transactions {
    type Record = Record;
    type Answer = Infallible;
    type Context<'a> = Context<'a>;

    const TOPIC: &'static str = TRANSACTIONS_TOPIC;
    const CONTENT: &'static str = "transactions";

    fn slots(coordinator: &Coordinator) -> &Slots<Self> {
        &coordinator.transactions
    }

    fn context<'a, E: Env>(shard: &'a Shard<E>, image: &'a Image, used_bytes: usize) -> Context<'a> {
        Context {
            config: &shard.config.transactions,
            image,
            now_ms: shard.now_ms(),
            wall_ms: shard.env.wall_ms(),
            used_bytes,
            limit_bytes: shard.budget.transaction_bytes,
        }
    }

    fn encode(record: &Record, key: &mut BytesMut, value: &mut BytesMut) {
        record.encode(key, value);
    }

    fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Record, Malformed> {
        Record::decode(key, value)
    }

    fn blank(_: &impl Env) -> Self {
        Self::default()
    }

    fn apply(&mut self, cx: &Context<'_>, record: Record, _: Option<ProducerId>) {
        self.replay(cx, record);
    }

    fn memory_bytes(&self) -> usize {
        self.size_bytes()
    }

    fn next_deadline_ms(&self) -> i64 {
        self.deadline_ms()
    }

    fn act_on_deadline(&mut self, cx: &Context<'_>) -> Effects<Self> {
        let (records, notes) = self.tick(cx);
        Effects { records, answers: Vec::new(), notes }
    }

    fn hand_over(&mut self, coordinator: &Coordinator, index: i32, term: &Term) {
        while let Some(ending) = self.next_ending() {
            coordinator.decided.push(index, term.clone(), ending);
        }
    }
}

impl<E: Env> Host<'_, E, Transactions> {
    /// Waits until a transaction of this partition is complete, or the term is over. False if it gave up.
    async fn next_completion(&self, deadline: Duration) -> bool {
        let mut has_waited = false;
        let notified = poll_fn(|cx| {
            if std::mem::replace(&mut has_waited, true) {
                return Poll::Ready(());
            }
            self.slot.progress.register(cx.waker());
            Poll::Pending
        });
        race(notified, self.shard.env.sleep_until(deadline)).await;
        let is_in_time = self.shard.env.now() < deadline;
        if !is_in_time {
            // Or the signal would keep this task's waker, and its memory, until a completion that may be far off.
            self.slot.progress.notify();
        }
        is_in_time
    }
}

impl<E: Env> Shard<E> {
    pub(in crate::shard) async fn transactions(&self, index: i32) -> Result<Host<'_, E, Transactions>> {
        self.host_by_index(index).await
    }

    /// The partition that holds a transactional id, if this shard leads it.
    pub(in crate::shard) async fn transactions_of(&self, id: &str) -> Result<Host<'_, E, Transactions>> {
        txn::check_id(id)?;
        self.transactions(self.index_of(TRANSACTIONS_TOPIC, id)?).await
    }

    /// Asks `decide` until it answers, and gives that answer once it is committed. `decide` gets an unused
    /// producer id if it has asked for one.
    pub(in crate::shard) async fn transact<T>(
        &self,
        id: &str,
        decide: impl Fn(&Transactions, &Context<'_>, Option<ProducerId>) -> Decision<T>,
    ) -> Result<T> {
        let (host, mut unused) = (self.transactions_of(id).await?, None);
        let deadline = self.env.now() + COMPLETION_WAIT;
        loop {
            host.led.store.room().await;
            let (outcome, written) = host.propose_now(None, |transactions, cx| {
                let Decision { outcome, record } = decide(transactions, cx, unused);
                Ok((outcome, Vec::from_iter(record)))
            })?;
            match outcome {
                Ok(reply) => return written.committed().await.map(|()| reply),
                Err(Halt::Refused(error)) => return written.committed().await.and(Err(error)),
                Err(Halt::Limit(limit)) => {
                    self.warn_at_times(format_args!("transactional id {id:?} is refused: {limit}"));
                    return Err(ResponseError::PolicyViolation);
                }
                Err(Halt::NeedsProducerId) => unused = Some(self.producer_ids.next(&self.mailbox).await?),
                // Complete need not be committed first, since this request's record follows it in the log.
                Err(Halt::Completing) => {
                    if !host.next_completion(deadline).await {
                        return Err(ResponseError::ConcurrentTransactions);
                    }
                }
            }
        }
    }

    /// Adds partitions to a transaction, or checks that they are in it, for the leader that is to write to them.
    /// Tells for each whether it is in the transaction now.
    pub(in crate::shard) async fn enlist_here(&self, enlistment: &Enlistment) -> Result<Vec<bool>> {
        let (id, partitions) = (enlistment.transactional_id.as_str(), &enlistment.partitions);
        let producer = Producer { id: enlistment.producer, epoch: enlistment.epoch };
        let wanted = || partitions.iter().map(|(topic, index)| (topic.as_str(), *index));
        self.coordinator.transactions.check_not_loading(self.index_of(TRANSACTIONS_TOPIC, id)?)?;
        if enlistment.verify_only {
            return self.transact(id, |all, _, _| all.verify(id, producer, wanted())).await;
        }
        self.transact(id, |all, cx, _| all.add(cx, id, producer, wanted(), true)).await?;
        Ok(vec![true; partitions.len()])
    }
}
