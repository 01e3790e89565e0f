//! One store on a simulated disk, driven a step at a time.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::{alone, boot, durable, partition_id};
use crate::env::Clock;
use crate::env::sim::Sim;
use crate::log::Appended;
use crate::log::error::Result;
use crate::log::partition::header;
use crate::log::{Append, Options, Partition, Refusal, Store, files};
use crate::record::testing;
use crate::types::{LeaderEpoch, Offset};

pub(super) struct Rig {
    pub(super) sim: Sim,
    pub(super) store: Rc<Store<Sim>>,
    pub(super) segment_bytes: u64,
}

/// A batch of one record that takes exactly `size_bytes`, from 200 to 8192.
pub(super) fn batch(timestamp_ms: i64, size_bytes: usize) -> BytesMut {
    let batch = testing::batch(&[(timestamp_ms, &vec![b'v'; size_bytes - 70])], None);
    assert_eq!(batch.len(), size_bytes);
    batch
}

impl Rig {
    pub(super) fn new(options: Options) -> Self {
        Self::seeded(1, options)
    }

    pub(super) fn seeded(seed: u64, options: Options) -> Self {
        let sim = Sim::new(seed);
        let store = sim.run(boot(&sim, &options, 1, &|_| true)).unwrap().unwrap().remove(0);
        Self { sim, store, segment_bytes: 1 << 20 }
    }

    pub(super) fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.sim.run(work).expect("nothing halts a directed test")
    }

    pub(super) fn pass(&self, duration: Duration) {
        self.run(self.sim.sleep(duration));
    }

    pub(super) fn stop(&self) {
        self.run(self.store.stop()).unwrap();
    }

    /// Cuts the power and starts again.
    pub(super) fn restart(&mut self) -> Result<()> {
        self.sim.cut_power();
        self.store = self.run(boot(&self.sim, &self.store.segments.options, 1, &|_| true))?.remove(0);
        Ok(())
    }

    pub(super) fn partition(&self, number: usize) -> Result<Rc<Partition>> {
        let partition = alone(&self.store, partition_id(number));
        self.run(self.store.load(&partition)).map(|()| partition)
    }

    /// Appends without waiting for the batch to become durable.
    pub(super) fn offer(&self, number: usize, batch: BytesMut) -> std::result::Result<Appended, Refusal> {
        let partition = self.partition(number).unwrap();
        self.run(self.store.room());
        self.store.append(&partition, batch, self.how())
    }

    pub(super) fn how(&self) -> Append {
        Append {
            epoch: LeaderEpoch(3),
            now_ms: self.sim.wall_ms(),
            segment_bytes: self.segment_bytes,
            segment_ms: i64::MAX,
            segment_jitter_ms: 0,
        }
    }

    pub(super) fn append(&self, number: usize, batch: BytesMut) -> std::result::Result<Appended, Refusal> {
        let appended = self.offer(number, batch)?;
        self.run(durable(&self.partition(number).unwrap(), appended.next)).unwrap();
        Ok(appended)
    }

    pub(super) fn read(&self, number: usize, offset: Offset) -> Result<Vec<Bytes>> {
        self.run(self.store.read(&self.partition(number)?, offset, 1 << 20))
    }

    pub(super) fn read_all(&self, number: usize) -> Result<Vec<Bytes>> {
        let (mut batches, mut offset) = (Vec::<Bytes>::new(), Offset(0));
        while offset < self.partition(number)?.durable_offset() {
            batches.extend(self.read(number, offset)?);
            offset = header(batches.last().unwrap()).next_offset();
        }
        Ok(batches)
    }

    /// A segment of partition 0, or one of its indexes.
    pub(super) fn segment_file(base: i64, extension: &str) -> PathBuf {
        files::segment_file(Sim::root(), partition_id(0), Offset(base), extension)
    }

    pub(super) fn flip(&self, path: &Path, position: usize, bits: u8) {
        let mut bytes = self.sim.content(path);
        bytes[position] ^= bits;
        self.sim.set_content(path, &bytes);
    }
}
