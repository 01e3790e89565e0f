//! Groups on the runtime, and the operations that only they have.

use std::cell::Cell;
use std::rc::Rc;

use bytes::BytesMut;
use kafka_protocol::ResponseError::{self, NotCoordinator};

use super::machine::{Effects, Machine};
use super::slot::{Slots, Waiter};
use super::{Coordinator, Host, Written};
use crate::env::Env;
use crate::env::wait::Signal;
use crate::group::{self, Answer, Context, Groups, Record, Ticket};
use crate::log::ProducerState;
use crate::metadata::Image;
use crate::metadata::name::OFFSETS_TOPIC;
use crate::protocol::Malformed;
use crate::record::Marker;
use crate::shard::Shard;
use crate::shard::link::Link;
use crate::shard::routes::Led;
use crate::types::ProducerId;

type Result<T, Fault = ResponseError> = std::result::Result<T, Fault>;

impl Machine for Groups {
    type Record = Record;
    type Answer = Answer;
    type Context<'a> = Context<'a>;

    const TOPIC: &'static str = OFFSETS_TOPIC;
    const CONTENT: &'static str = "groups";

    fn slots(coordinator: &Coordinator) -> &Slots<Self> {
        &coordinator.groups
    }

    fn context<'a, E: Env>(shard: &'a Shard<E>, image: &'a Image, used_bytes: usize) -> Context<'a> {
        Context {
            config: &shard.config.groups,
            image,
            now_ms: shard.now_ms(),
            wall_ms: shard.env.wall_ms(),
            room_bytes: shard.budget.group_bytes.saturating_sub(used_bytes),
        }
    }

    fn encode(record: &Record, key: &mut BytesMut, value: &mut BytesMut) {
        record.encode(key, value);
    }

    fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Record, Malformed> {
        Record::decode(key, value)
    }

    fn blank(env: &impl Env) -> Self {
        Self::new(env.random())
    }

    fn apply(&mut self, _: &Context<'_>, record: Record, pending: Option<ProducerId>) {
        match pending {
            Some(producer) => self.replay_pending(producer, record),
            None => self.replay(record),
        }
    }

    fn apply_marker(&mut self, marker: Marker) {
        self.replay_marker(marker.producer, marker.commit);
    }

    fn start_clocks(&mut self, cx: &Context<'_>) {
        self.resume(cx);
    }

    fn forget_deleted_topics(&mut self) {
        self.note_topic_deletion();
    }

    fn memory_bytes(&self) -> usize {
        self.size_bytes()
    }

    fn next_deadline_ms(&self) -> i64 {
        self.deadline_ms()
    }

    fn act_on_deadline(&mut self, cx: &Context<'_>) -> Effects<Self> {
        self.tick(cx).into()
    }
}

impl From<group::Effects> for Effects<Groups> {
    fn from(group::Effects { records, answers, notes }: group::Effects) -> Self {
        Self { records, answers, notes }
    }
}

impl<E: Env> Host<'_, E, Groups> {
    pub(in crate::shard) fn index(&self) -> i32 {
        self.slot.index
    }

    /// What the partition's log knows of a producer.
    pub(in crate::shard) fn producer(&self, id: ProducerId) -> Option<ProducerState> {
        self.led.partition.producer(id)
    }

    /// As `propose`, for records that count once the producer's transaction is committed.
    pub(in crate::shard) async fn propose_pending<T>(
        &self,
        producer: ProducerId,
        epoch: i16,
        propose: impl FnOnce(&mut Groups, &Context<'_>) -> Result<(T, Vec<Record>)>,
    ) -> Result<(T, Written)> {
        self.led.store.room().await;
        self.propose_now(Some((producer, epoch)), |groups, cx| propose(groups, cx))
    }

    pub(in crate::shard) async fn step<T>(
        &self,
        step: impl FnOnce(&mut Groups, &Context<'_>) -> (T, group::Effects),
    ) -> Result<(T, Written)> {
        self.led.store.room().await;
        self.run(|loaded, cx| {
            loaded.check_not_owing()?;
            let (reply, effects) = step(&mut loaded.machine, cx);
            self.carry_out(loaded, effects.into()).map(|()| (reply, self.written()))
        })
    }

    /// Takes a step that gives a ticket its answer, then or later, and waits for that while the link is open.
    pub(in crate::shard) async fn ask(
        &self,
        link: &Link,
        step: impl FnOnce(&mut Groups, &Context<'_>, Ticket) -> group::Effects,
    ) -> Result<Answer> {
        self.led.store.room().await;
        let waiter = Rc::new(Waiter { answer: Cell::new(None), answered: Signal::default() });
        self.run(|loaded, cx| {
            loaded.check_not_owing()?;
            loaded.next_ticket += 1;
            let ticket = Ticket(loaded.next_ticket);
            loaded.waiting.insert(ticket, waiter.clone());
            let effects = step(&mut loaded.machine, cx, ticket);
            self.carry_out(loaded, effects.into())
        })?;
        let answered = link.while_open(waiter.answered.wait_for(|| waiter.answer.take())).await;
        let (answer, written) = answered.ok_or(NotCoordinator)??;
        written.committed().await.map(|()| answer)
    }
}

impl<E: Env> Shard<E> {
    /// The partition that holds a group, if this shard leads it.
    pub(in crate::shard) async fn host_of(&self, group: &str) -> Result<Host<'_, E>> {
        self.host(self.index_of(OFFSETS_TOPIC, group)?).await
    }

    pub(in crate::shard) async fn host(&self, index: i32) -> Result<Host<'_, E>> {
        self.host_by_index(index).await
    }

    /// The partitions of the offsets topic that this shard leads.
    pub(in crate::shard) fn hosted_partitions(&self) -> Vec<i32> {
        self.led_partitions(OFFSETS_TOPIC)
    }

    /// Lets `append` put a marker into a partition of the offsets topic, and if it does, has the groups replay it.
    pub(in crate::shard) async fn mark_offsets<T>(
        &self,
        index: i32,
        marker: Marker,
        append: impl FnOnce(&Led<E>) -> Result<T>,
    ) -> Result<T> {
        self.coordinator.groups.check_not_loading(index)?;
        let host = self.host(index).await?;
        host.run(|loaded, _| {
            loaded.check_not_owing()?;
            let before = host.led.partition.appended_offset();
            let outcome = append(&host.led);
            if host.led.partition.appended_offset() > before {
                loaded.machine.apply_marker(marker);
            }
            outcome
        })
    }

    pub(in crate::shard) fn warn_of_group_limit(&self, group: &str) {
        let (used, limit) = (self.coordinator.groups.used_bytes.get(), self.budget.group_bytes);
        self.warn_at_times(format_args!(
            "group {group:?} is refused for its size. The shard's groups take {used} of {limit} bytes: if that is \
             nearly all, raise `memory` or delete groups, and otherwise see group.max.size"
        ));
    }
}
