//! Runs operations on the state machine of one partition, and appends their records.
//!
//! When the log refuses a proposal, nothing has changed. When it refuses a step, the machine is ahead of it: the
//! records are kept and tried again, and until they are in, all else that would write is refused and no deadline
//! passes. So the log always holds a prefix of the machine's history.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use kafka_protocol::ResponseError::{self, CoordinatorNotAvailable, NotCoordinator};

use super::machine::{Effects, Machine};
use super::slot::{Loaded, Slot};
use crate::env::Env;
use crate::group::Groups;
use crate::log::Refusal;
use crate::record::Builder;
use crate::shard::Shard;
use crate::shard::replica::Wait;
use crate::shard::routes::Led;
use crate::types::ProducerId;

const RETRY_MS: i64 = 1000;
/// How long a reply waits for the partition's followers.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

type Result<T> = std::result::Result<T, ResponseError>;

/// A point in a partition's log, which must be committed before a reply is sent.
pub(in crate::shard) struct Written(Wait);

/// A loaded partition, for the length of one request.
pub(in crate::shard) struct Host<'a, E: Env, M: Machine = Groups> {
    pub(super) shard: &'a Shard<E>,
    pub(super) led: Led<E>,
    pub(super) slot: Rc<Slot<M>>,
}

/// Sends a client elsewhere, or has it try again.
pub(super) fn for_clients(error: ResponseError) -> ResponseError {
    match error {
        ResponseError::NotLeaderOrFollower | ResponseError::UnknownTopicOrPartition => NotCoordinator,
        _ => CoordinatorNotAvailable,
    }
}

impl Written {
    pub(in crate::shard) fn poll_committed(&self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.0.poll(cx).map_err(for_clients)
    }

    pub(in crate::shard) async fn committed(self) -> Result<()> {
        poll_fn(|cx| self.poll_committed(cx)).await
    }
}

impl<E: Env, M: Machine> Host<'_, E, M> {
    pub(super) fn is_loaded(&self) -> bool {
        self.slot.loaded.borrow().is_some()
    }

    pub(super) fn install(&self, machine: M) {
        let loaded =
            Loaded { machine, counted_bytes: 0, owed: None, waiting: BTreeMap::new(), next_ticket: 0 };
        self.slot.loaded.replace(Some(loaded));
        let _ = self.run(|loaded, cx| {
            loaded.machine.start_clocks(cx);
            Ok(())
        });
    }

    /// Runs an operation that writes nothing, and waits until what it saw is committed.
    pub(in crate::shard) async fn read<T>(
        &self,
        read: impl FnOnce(&mut M, &M::Context<'_>) -> T,
    ) -> Result<T> {
        let reply = self.run(|loaded, cx| Ok(read(&mut loaded.machine, cx)))?;
        self.written().committed().await.map(|()| reply)
    }

    /// Appends and replays the records that `propose` returns.
    pub(in crate::shard) async fn propose<T>(
        &self,
        propose: impl FnOnce(&mut M, &M::Context<'_>) -> Result<(T, Vec<M::Record>)>,
    ) -> Result<(T, Written)> {
        self.led.store.room().await;
        self.propose_now(None, propose)
    }

    /// As `propose`, for a caller that has waited for room. The records may be part of the transaction of a
    /// producer in some epoch.
    pub(super) fn propose_now<T>(
        &self,
        pending: Option<(ProducerId, i16)>,
        propose: impl FnOnce(&mut M, &M::Context<'_>) -> Result<(T, Vec<M::Record>)>,
    ) -> Result<(T, Written)> {
        self.run(|loaded, cx| {
            let (reply, records) = propose(&mut loaded.machine, cx)?;
            loaded.check_not_owing()?;
            self.append(&records, pending)?;
            for record in records {
                loaded.machine.apply(cx, record, pending.map(|(producer, _)| producer));
            }
            Ok((reply, self.written()))
        })
    }

    /// Acts on the first deadline that has passed.
    pub(super) fn tick(&self) {
        let _ = self.run(|loaded, cx| {
            let was_stalled = loaded.owed.is_some();
            let effects = match loaded.owed.take() {
                Some((records, _)) => Effects { records, answers: Vec::new(), notes: Vec::new() },
                None => loaded.machine.act_on_deadline(cx),
            };
            self.carry_out(loaded, effects)?;
            if was_stalled {
                loaded.machine.start_clocks(cx);
            }
            Ok(())
        });
    }

    pub(super) fn run<T>(
        &self,
        operation: impl FnOnce(&mut Loaded<M>, &M::Context<'_>) -> Result<T>,
    ) -> Result<T> {
        self.led.term.check().map_err(for_clients)?;
        let (coordinator, image) = (&self.shard.coordinator, self.shard.mailbox.image());
        let used_bytes = &M::slots(coordinator).used_bytes;
        let mut loaded = self.slot.loaded.borrow_mut();
        let loaded = loaded.as_mut().expect("a host is loaded before it is used");
        let outcome = operation(loaded, &M::context(self.shard, &image, used_bytes.get()));
        let before_bytes = std::mem::replace(&mut loaded.counted_bytes, loaded.machine.memory_bytes());
        used_bytes.update(|used| used - before_bytes + loaded.counted_bytes);
        coordinator.wake_by(loaded.deadline_ms());
        loaded.machine.hand_over(coordinator, self.slot.index, &self.slot.term);
        outcome
    }

    pub(super) fn carry_out(&self, loaded: &mut Loaded<M>, effects: Effects<M>) -> Result<()> {
        effects.notes.iter().for_each(|note| tracing::info!("{note}"));
        let appended = self.append(&effects.records, None);
        if appended.is_err() {
            loaded.owed = Some((effects.records, self.shard.now_ms() + RETRY_MS));
        }
        for (ticket, answer) in effects.answers {
            let waiter = loaded.waiting.remove(&ticket).expect("a ticket is answered once");
            waiter.give(appended.map(|()| (answer, self.written())));
        }
        appended
    }

    /// In one batch, so that a crash keeps all of them or none.
    fn append(&self, records: &[M::Record], pending: Option<(ProducerId, i16)>) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let mut batch = match pending {
            Some((producer, epoch)) => Builder::transactional(None, producer, epoch),
            None => Builder::new(None),
        };
        let (mut key, mut value) = (BytesMut::with_capacity(128), BytesMut::with_capacity(128));
        let wall_ms = self.shard.env.wall_ms();
        for record in records {
            key.clear();
            value.clear();
            M::encode(record, &mut key, &mut value);
            batch.push(wall_ms, Some(&key), Some(&value[..]).filter(|value| !value.is_empty()), &[]);
        }
        match self.led.append(batch.finish().into(), wall_ms, true).map_err(for_clients)? {
            Ok(_) => Ok(()),
            Err(Refusal::StaleProducerEpoch { .. }) => Err(ResponseError::InvalidProducerEpoch),
            Err(_) => Err(CoordinatorNotAvailable),
        }
    }

    pub(super) fn written(&self) -> Written {
        let (term, offset) = (self.led.term.clone(), self.led.partition.appended_offset());
        Written(Wait { term, offset, commit_by: Some(self.shard.env.now() + COMMIT_TIMEOUT) })
    }
}
