//! kill -9 under load loses and doubles nothing that was acknowledged.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use kafka_protocol::messages::ProduceRequest;

use crate::common::broker::Broker;
use crate::common::wait_until;
use crate::wire::batch::{Batch, noise, now_ms};
use crate::wire::{OK, PRODUCE, Partition, Topic};

const PARTITIONS: i32 = 6;
const RECORDS_PER_BATCH: i64 = 2;
/// With the last acknowledged batch, which is resent too, this fills the broker's memory of five.
const IN_FLIGHT: i64 = 4;

/// The only producer of one partition. Batch n is a function of n, and belongs at a known offset.
struct Producer {
    id: i64,
    start_ms: i64,
    sent: i64,
    acknowledged: i64,
    /// Batches that a consumer has seen, which must stay whether acknowledged or not.
    read: i64,
}

impl Producer {
    fn batch(&self, n: i64) -> Batch {
        let seed = (self.id as u64) << 32 | n as u64;
        let mut random = fastrand::Rng::with_seed(seed);
        // From 256 KiB a batch goes straight to its segment; smaller ones go through the journal.
        let size =
            if random.u8(..20) == 0 { random.usize(260 << 10..400 << 10) } else { random.usize(..6000) };
        let records =
            [(self.start_ms + n, &noise(seed, size)[..]), (self.start_ms + n, &n.to_be_bytes()[..])];
        Batch::new(&records).by(self.id, 0, n * RECORDS_PER_BATCH)
    }

    /// Resends what a client might after a crash, and goes on until the connection fails.
    fn write(&mut self, mut partition: Partition, acknowledgements: &AtomicUsize) -> io::Result<()> {
        let mut next = (self.acknowledged - 1).max(0);
        for awaited in next.. {
            while next < awaited + IN_FLIGHT {
                self.sent = self.sent.max(next + 1);
                partition.connection.try_send(PRODUCE, &partition.produce_request(&self.batch(next)))?;
                next += 1;
            }
            let reply = partition.connection.try_receive::<ProduceRequest>(PRODUCE)?;
            let reply = &reply.responses[0].partition_responses[0];
            assert_eq!((reply.error_code, reply.base_offset), (OK, awaited * RECORDS_PER_BATCH), "{reply:?}");
            self.acknowledged = self.acknowledged.max(awaited + 1);
            acknowledgements.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    fn verify(&mut self, mut partition: Partition, first: i64) {
        let stored = partition.read_from(first * RECORDS_PER_BATCH);
        let end = first + stored.len() as i64;
        let allowed = self.acknowledged.max(self.read)..=self.sent;
        assert!(allowed.contains(&end), "partition {} has {end} batches, not {allowed:?}", partition.index);
        for (n, batch) in (first..).zip(stored) {
            assert_eq!(batch.unstamped(), self.batch(n), "batch {n} of partition {}", partition.index);
        }
        if end > 0 {
            let n = fastrand::i64(0..end);
            assert_eq!(partition.look_up(self.start_ms + n), (n * RECORDS_PER_BATCH, self.start_ms + n));
        }
        self.read = end;
    }
}

/// Ends the broker while every producer has requests in flight.
fn end_under_load(broker: &mut Broker, producers: &mut [Producer], end: fn(&mut Broker)) {
    let topic = Topic::find(&broker.address(), "t");
    let (acknowledgements, target) = (&AtomicUsize::new(0), fastrand::usize(1..200));
    std::thread::scope(|scope| {
        let writers = Vec::from_iter((0..).zip(producers).map(|(index, producer)| {
            let partition = topic.partition(index);
            scope.spawn(move || producer.write(partition, acknowledgements))
        }));
        let failed = || writers.iter().any(|writer| writer.is_finished());
        wait_until("load", || acknowledgements.load(Relaxed) >= target || failed());
        let failed_early = failed();
        end(broker);
        assert!(!failed_early, "a producer failed while the broker ran");
    });
}

fn survive(rounds: usize, end: fn(&mut Broker)) {
    let mut broker = Broker::start(&[]);
    let mut topic = Topic::create(&broker.address(), "t", PARTITIONS, &[("segment.bytes", "1048576")]);
    let start_ms = now_ms() - 3_600_000;
    let mut producers = Vec::from_iter((0..PARTITIONS).map(|index| Producer {
        id: topic.partition(index).new_producer_id(),
        start_ms,
        sent: 0,
        acknowledged: 0,
        read: 0,
    }));
    for round in 0..rounds {
        end_under_load(&mut broker, &mut producers, end);
        let shards = format!("shards={}", [2, 2, 3, 1, 4, 2, 2][round % 7]);
        let settings = [&shards, ["durability=sync", "durability=write"][round / 2 % 2]];
        println!("round {round}: restarting with {settings:?}");
        if round % 5 == 0 {
            broker.crash_while_starting(&settings, Duration::from_millis(fastrand::u64(..100)));
        }
        broker.restart(&settings);
        topic = Topic::find(&broker.address(), "t");
        for (index, producer) in (0..).zip(&mut producers) {
            producer.verify(topic.partition(index), (producer.read - 5).max(0));
        }
    }
    for (index, producer) in (0..).zip(&mut producers) {
        producer.verify(topic.partition(index), 0);
    }
}

#[test]
fn a_hundred_kills_under_load_lose_and_double_nothing() {
    survive(100, Broker::kill);
}

#[test]
fn clean_stops_under_load_lose_and_double_nothing() {
    survive(7, Broker::stop);
}
