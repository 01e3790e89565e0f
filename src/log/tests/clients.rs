//! The users of one partition in the crash test. Each checks what it is told against the model.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::durable;
use super::model::{Batch, Model};
use crate::env::sim::Sim;
use crate::env::{BLOCK_BYTES, Clock, Env};
use crate::log::error::Result;
use crate::log::{Append, Error, Partition, Refusal, Store, Watcher};
use crate::record::testing;
use crate::types::{Offset, ProducerId};

const MAX_IN_FLIGHT: usize = 5;

#[derive(Clone)]
pub(super) struct Client {
    pub(super) sim: Sim,
    pub(super) store: Rc<Store<Sim>>,
    pub(super) partition: Rc<Partition>,
    pub(super) model: Rc<RefCell<Model>>,
    pub(super) how: Append,
    /// One batch in this many skips the journal.
    pub(super) large_one_in: usize,
}

impl Client {
    pub(super) async fn load(&self) -> Result<()> {
        self.store.load(&self.partition).await?;
        let mut model = self.model.borrow_mut();
        if !model.loaded {
            assert_eq!(self.partition.appended_offset(), self.partition.durable_offset());
            model.reload(self.partition.durable_offset());
        }
        Ok(())
    }

    fn promise(&self, offset: Offset) {
        self.model.borrow_mut().promise(offset, self.store.segments.options.durability);
    }

    async fn dawdle(&self) {
        let longest_us = self.sim.choose(&[0, 0, 100, 2_000]);
        self.sim.sleep(Duration::from_micros(self.sim.pick(..=longest_us) as u64)).await;
    }

    /// Sends again what was not acknowledged, and then `count` new batches. Producer 0 is idempotent.
    pub(super) async fn produce(&self, producer: usize, mut count: usize) -> Result<()> {
        let (window, mut sent) = (self.sim.pick(1..=MAX_IN_FLIGHT), 0);
        loop {
            let waiting = self.model.borrow().producers[producer].unacknowledged.len();
            if sent < waiting {
                self.send(producer, sent).await?;
                sent += 1;
            } else if count > 0 && waiting < window {
                self.dawdle().await;
                self.compose(producer);
                count -= 1;
            } else if waiting > 0 {
                let place = self.model.borrow().producers[producer].unacknowledged[0].1.expect("it was sent");
                durable(&self.partition, place.next).await?;
                self.promise(place.next);
                self.model.borrow_mut().producers[producer].unacknowledged.pop_front();
                sent -= 1;
            } else {
                return Ok(());
            }
        }
    }

    fn compose(&self, producer: usize) {
        let sim = &self.sim;
        let records = sim.pick(1..=3);
        let bypass_bytes = self.store.segments.options.bypass_bytes;
        let value_bytes = match sim.one_in(self.large_one_in) {
            true => sim.pick(bypass_bytes..3 * BLOCK_BYTES),
            false => sim.pick(..sim.choose(&[20, 200, 1500])),
        };
        let value = sim.random().to_le_bytes().repeat(value_bytes / records / 8 + 1);
        let timestamps_ms: Vec<i64> = (0..records).map(|_| sim.wall_ms() - sim.pick(..20) as i64).collect();
        let contents: Vec<_> = timestamps_ms.iter().map(|&ms| (ms, &value[sim.pick(..8)..])).collect();

        let state = &mut self.model.borrow_mut().producers[producer];
        if producer == 0 {
            let fresh = || (ProducerId((sim.random() >> 1) as i64), 0, sim.choose(&[0, i32::MAX - 20]));
            let (_, epoch, sequence) = state.identity.get_or_insert_with(fresh);
            if state.unacknowledged.is_empty() && sim.one_in(16) {
                (*epoch, *sequence) = (*epoch + 1, 0);
            }
        }
        let bytes = testing::batch(&contents, state.identity);
        if let Some((_, _, sequence)) = &mut state.identity {
            *sequence = sequence.wrapping_add(records as i32) & i32::MAX;
        }
        state.unacknowledged.push_back((Batch { bytes, timestamps_ms }, None));
    }

    async fn send(&self, producer: usize, index: usize) -> Result<()> {
        let (batch, earlier) = self.model.borrow().producers[producer].unacknowledged[index].clone();
        let got = loop {
            self.store.room().await;
            let how = Append { now_ms: self.sim.wall_ms(), ..self.how };
            match self.store.append(&self.partition, batch.bytes.clone(), how) {
                Ok(appended) => break appended,
                Err(Refusal::DiskFull) => self.sim.sleep(Duration::from_millis(100)).await,
                Err(Refusal::Deleted) => return Err(Error::Deleted),
                Err(refusal) => panic!("{} refused a batch: {refusal}", self.partition.id),
            }
        };
        let mut model = self.model.borrow_mut();
        let expected = earlier.unwrap_or_else(|| model.append(batch, self.how.epoch));
        assert_eq!(got, expected, "{} doubled or misplaced a batch", model.id);
        model.producers[producer].unacknowledged[index].1 = Some(got);
        Ok(())
    }

    async fn read(&self, offset: Offset) -> Result<Offset> {
        let (max_bytes, end) = (self.sim.choose(&[1, 700, 5_000, 1 << 20]), self.partition.durable_offset());
        assert_eq!(self.partition.readable_bytes(offset) > 0, offset < end);
        let batches = self.store.read(&self.partition, offset, max_bytes).await?;
        assert!(offset >= end || !batches.is_empty(), "a read at {offset} gave nothing");
        assert!(batches.len() < 2 || batches.iter().map(|batch| batch.len()).sum::<usize>() <= max_bytes);
        let next = self.model.borrow().check_read(offset, &batches);
        assert!(next <= self.partition.durable_offset(), "a read went beyond what is durable");
        self.promise(next);
        Ok(next)
    }

    /// Reads from `offset` to the end, in at most `reads` steps.
    pub(super) async fn consume(&self, mut offset: Offset, reads: usize) -> Result<()> {
        for _ in 0..reads {
            if offset == self.partition.durable_offset() {
                break;
            }
            assert_eq!(self.partition.epoch_at(offset), Some(self.model.borrow().epoch_at(offset)));
            offset = self.read(offset).await?;
            self.dawdle().await;
        }
        Ok(())
    }

    /// Reads each new batch as soon as it is visible.
    pub(super) async fn follow(&self) -> Result<()> {
        let (watcher, mut offset) = (Rc::new(Watcher::default()), self.partition.durable_offset());
        loop {
            offset = self.read(offset).await?;
            if offset == self.partition.durable_offset() && self.partition.is_online() {
                self.partition.watch(&watcher, 0);
                watcher.signal.wait_for(|| watcher.changed.borrow_mut().pop()).await;
            }
        }
    }

    pub(super) async fn look_up_time(&self) -> Result<()> {
        let (visible, appended) = (self.partition.durable_offset(), self.partition.appended_offset());
        let chosen = self.model.borrow().records().nth(self.sim.pick(..=appended.0 as usize));
        let (found, at_least_ms) = match chosen {
            Some((_, ms)) if !self.sim.one_in(4) => {
                let at_least_ms = ms + self.sim.choose(&[0, 1]);
                (self.store.find_time(&self.partition, at_least_ms).await?, at_least_ms)
            }
            _ => {
                let max_ms = self.model.borrow().records().map(|(_, ms)| ms).max().unwrap_or(i64::MAX);
                (self.store.find_max_time(&self.partition).await?, max_ms)
            }
        };
        let first = self.model.borrow().records().find(|&(_, ms)| ms >= at_least_ms);
        let too_new = found.is_none() && first.is_some_and(|(offset, _)| offset >= visible);
        assert!(found == first || too_new, "time {at_least_ms} is at {first:?}, not {found:?}");
        if let Some((offset, _)) = found {
            self.promise(offset + 1);
        }
        Ok(())
    }
}
