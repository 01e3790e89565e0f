//! Retention and compaction, one situation at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::join;
use kafka_protocol::records::Compression;

use super::history::decode;
use super::rig::{Rig, batch};
use super::{KIB, partition_id, tiny_options};
use crate::env::Clock;
use crate::env::sim::Sim;
use crate::env::wait::race;
use crate::log::error::Result;
use crate::log::{Append, Compaction, Options, Policy, Refusal, Replicated, files};
use crate::record::testing;
use crate::types::{LeaderEpoch, Offset, ProducerId};

pub(super) const KEEP: Policy = Policy { retention_ms: None, retention_bytes: None, compaction: None };
pub(super) const RULES: Compaction = Compaction {
    segment_bytes: 1 << 20,
    segment_ms: 1000,
    delete_retention_ms: 10_000,
    min_lag_ms: 0,
    max_lag_ms: i64::MAX,
    min_dirty_ratio: 0.0,
    table_bytes: usize::MAX,
};
pub(super) const COMPACT: Policy = Policy { compaction: Some(RULES), ..KEEP };

pub(super) fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl Rig {
    pub(super) fn keyed(
        &self,
        key: &str,
        value: Option<&str>,
        producer: Option<(ProducerId, i16, i32)>,
    ) -> BytesMut {
        let record = (self.sim.wall_ms(), Some(key.to_owned().into()), value.map(|it| it.to_owned().into()));
        testing::keyed(vec![record], producer, Compression::None)
    }

    /// Appends a record for each word. `k` writes the key, and `-k` its tombstone.
    pub(super) fn put(&self, number: usize, words: &str) {
        for word in words.split(' ') {
            let (key, value) = word.strip_prefix('-').map_or((word, Some("value")), |key| (key, None));
            self.append(number, self.keyed(key, value, None)).unwrap();
        }
    }

    /// Lets the open segment come of age first.
    pub(super) fn compact(&self, number: usize, policy: &Policy) -> Result<()> {
        self.pass(seconds(2));
        self.run(self.store.compact(&self.partition(number).unwrap(), policy))
    }

    fn retain(&self, policy: &Policy) -> Offset {
        let partition = self.partition(0).unwrap();
        self.run(self.store.retain(&partition, policy)).unwrap();
        partition.start_offset()
    }

    pub(super) fn offsets(&self, number: usize) -> Vec<usize> {
        decode(&self.read_all(number).unwrap()).into_iter().map(|(offset, _)| offset).collect()
    }

    pub(super) fn reason(&self, policy: &Policy) -> String {
        self.partition(0).unwrap().explain(policy, self.sim.wall_ms()).reason
    }

    fn segment_count(&self) -> usize {
        self.partition(0).unwrap().inner.borrow().state.segments.len()
    }
}

#[test]
fn a_tombstone_stays_for_its_time_across_a_restart_and_then_goes_with_nothing_written() {
    let mut rig = Rig::new(tiny_options());
    rig.put(0, "a b -a c");
    rig.pass(seconds(60));
    rig.compact(0, &COMPACT).unwrap();
    rig.restart().unwrap();
    rig.compact(0, &COMPACT).unwrap();
    assert_eq!(rig.offsets(0), [1, 2, 3]);
    assert!(
        rig.reason(&COMPACT).contains("delete.retention.ms=10000 keeps the oldest tombstones until 2023-")
    );
    rig.pass(seconds(7));
    rig.compact(0, &COMPACT).unwrap();
    assert_eq!(rig.offsets(0), [1, 3]);
}

#[test]
fn a_tombstone_stays_until_every_replica_has_it() {
    let rig = Rig::new(tiny_options());
    rig.put(0, "a b -a c");
    rig.compact(0, &COMPACT).unwrap();
    rig.pass(seconds(60));
    let partition = rig.partition(0).unwrap();
    for (everywhere, kept, purged) in [(2, vec![1, 2, 3], 0), (4, vec![1, 3], 4)] {
        partition.set_replicated(Replicated { in_sync: Offset(4), everywhere: Offset(everywhere) });
        rig.run(rig.store.compact(&partition, &COMPACT)).unwrap();
        assert_eq!((rig.offsets(0), partition.purged_offset()), (kept, Offset(purged)));
    }
}

#[test]
fn retention_leaves_a_segment_alone_until_all_of_it_is_committed() {
    let rig = Rig::new(tiny_options());
    (0..10).for_each(|_| _ = rig.append(0, batch(0, 1000)).unwrap());
    let (partition, policy) = (rig.partition(0).unwrap(), Policy { retention_bytes: Some(2000), ..KEEP });
    partition.set_replicated(Replicated::default());
    let how = Append {
        epoch: LeaderEpoch(3),
        now_ms: 0,
        segment_bytes: 1 << 20,
        segment_ms: 1,
        segment_jitter_ms: 0,
    };
    rig.store.append(&partition, batch(0, 1000), how).unwrap();
    rig.run(rig.store.retain(&partition, &policy)).unwrap();
    assert_eq!(partition.start_offset(), Offset(0));
    assert_eq!(rig.retain(&policy), Offset(9));
}

#[test]
fn the_last_record_stays_until_another_follows_so_that_a_consumer_reaches_the_end() {
    let rig = Rig::new(tiny_options());
    let policy = Policy { compaction: Some(Compaction { delete_retention_ms: 0, ..RULES }), ..KEEP };
    rig.put(0, "a -a");
    (0..2).for_each(|_| rig.compact(0, &policy).unwrap());
    assert_eq!(rig.offsets(0), [1]);
    rig.put(0, "b");
    rig.compact(0, &policy).unwrap();
    assert_eq!(rig.offsets(0), [2]);
}

#[test]
fn a_producers_last_batch_stays_empty_so_that_a_rebuilt_state_knows_its_sequence() {
    let mut rig = Rig::new(tiny_options());
    let from_producer = |rig: &Rig, sequence| rig.keyed("a", Some("old"), Some((ProducerId(5), 0, sequence)));
    (0..3).for_each(|sequence| _ = rig.append(0, from_producer(&rig, sequence)).unwrap());
    rig.put(0, "a");
    rig.compact(0, &COMPACT).unwrap();
    rig.stop();
    rig.sim.set_content(&files::partition_dir(Sim::root(), partition_id(0)).join(files::STATE), b"damaged");
    rig.restart().unwrap();

    assert_eq!(rig.read_all(0).unwrap().len(), 1, "empty batches are not served");
    assert_eq!(
        rig.partition(0).unwrap().purged_offset(),
        Offset(4),
        "what was rewritten may lack tombstones"
    );
    assert_eq!(rig.append(0, from_producer(&rig, 2)).unwrap().base, Offset(2));
    assert_eq!(rig.append(0, from_producer(&rig, 4)), Err(Refusal::OutOfSequence { expected: 3, got: 4 }));
}

#[test]
fn small_segments_merge_and_an_unchanged_full_one_is_not_written_again() {
    let mut rig = Rig::new(tiny_options());
    rig.segment_bytes = 100;
    rig.put(0, "a b c d e f g h");
    let policy = Policy { compaction: Some(Compaction { segment_bytes: 300, ..RULES }), ..KEEP };
    rig.compact(0, &policy).unwrap();
    assert_eq!(rig.segment_count(), 3);
    rig.put(0, "h");
    rig.compact(0, &policy).unwrap();
    assert_eq!(rig.offsets(0), [0, 1, 2, 3, 4, 5, 6, 8]);
    assert_eq!(rig.partition(0).unwrap().inner.borrow().state.segments[0].revision, 1);
}

#[test]
fn compaction_waits_for_the_dirty_ratio_or_the_greatest_lag_and_for_the_least_lag() {
    let rig = Rig::new(tiny_options());
    let with = |rules| Policy { compaction: Some(rules), ..KEEP };
    let lazy = with(Compaction { min_dirty_ratio: 0.5, max_lag_ms: 30_000, ..RULES });
    rig.put(0, "a b c d e");
    assert!(rig.reason(&lazy).contains("waits for the open segment"));
    rig.compact(0, &lazy).unwrap();
    rig.put(0, "a");
    rig.compact(0, &lazy).unwrap();
    assert!(
        rig.reason(&lazy).contains("min.cleanable.dirty.ratio=0.5, and is at 0.17"),
        "{}",
        rig.reason(&lazy)
    );
    rig.pass(seconds(30));
    let patient = with(Compaction { min_lag_ms: 60_000, ..RULES });
    rig.compact(0, &patient).unwrap();
    assert!(rig.reason(&patient).contains("waits for min.compaction.lag.ms=60000"));
    assert_eq!(rig.offsets(0).len(), 6);
    rig.compact(0, &lazy).unwrap();
    assert_eq!(rig.offsets(0), [1, 2, 3, 4, 5]);
}

#[test]
fn a_damaged_partition_is_reported_set_aside_and_retried_while_others_are_compacted() {
    let mut rig = Rig::new(tiny_options());
    (0..2).for_each(|number| rig.put(number, "a a a"));
    rig.stop();
    let segment = Rig::segment_file(0, files::SEGMENT);
    rig.flip(&segment, 70, 1);
    rig.restart().unwrap();
    let partition = rig.partition(0).unwrap();
    let trouble = || partition.explain(&COMPACT, rig.sim.wall_ms()).trouble;

    for attempt in 1..=2 {
        rig.compact(0, &COMPACT).unwrap_err();
        let said = trouble().unwrap();
        assert!(
            said.contains(&format!("attempt {attempt}")) && said.contains(segment.to_str().unwrap()),
            "{said}"
        );
        rig.run(rig.store.compact(&partition, &COMPACT)).expect("it is set aside");
    }
    rig.compact(1, &COMPACT).unwrap();
    assert_eq!(rig.offsets(1), [2]);
    rig.flip(&segment, 70, 1);
    rig.compact(0, &COMPACT).unwrap();
    assert_eq!((rig.offsets(0), trouble()), (vec![2], None));
}

#[test]
fn compaction_rests_while_clients_are_active() {
    let simulated_time = |has_traffic: bool| {
        let rig = Rig::new(tiny_options());
        (0..3000).for_each(|key| drop(rig.offer(0, rig.keyed(&(key % 2000).to_string(), Some("v"), None))));
        rig.put(1, "a");
        rig.pass(seconds(2));
        let (partition, other, began) = (rig.partition(0).unwrap(), rig.partition(1).unwrap(), rig.sim.now());
        let traffic = async {
            loop {
                if has_traffic {
                    rig.store.read(&other, Offset(0), 1).await?;
                }
                rig.sim.sleep(Duration::from_millis(1)).await;
            }
        };
        rig.run(race(rig.store.compact(&partition, &COMPACT), traffic)).unwrap();
        let taken = rig.sim.now() - began;
        assert_eq!(rig.offsets(0).len(), 2000);
        taken
    };
    assert!(simulated_time(true) > simulated_time(false) * 3 / 2);
}

#[test]
fn a_future_timestamp_holds_nothing_and_an_old_one_expires_at_once() {
    let rig = Rig::new(tiny_options());
    let policy = Policy { retention_ms: Some(10_000), ..KEEP };
    rig.append(0, batch(1000, 200)).unwrap();
    assert!(rig.reason(&policy).contains("has expired"));
    assert_eq!(rig.retain(&policy), Offset(1));
    assert_eq!(rig.reason(&policy), "the partition is empty");

    let appended_ms = rig.sim.wall_ms();
    rig.append(0, batch(i64::MAX, 200)).unwrap();
    let explanation = rig.partition(0).unwrap().explain(&policy, appended_ms);
    assert_eq!(explanation.goes_at_ms, Some(appended_ms + 10_000));
    assert!(explanation.reason.contains("counted from its last append"), "{}", explanation.reason);
    rig.pass(seconds(9));
    assert_eq!(rig.retain(&policy), Offset(1));
    rig.pass(seconds(2));
    assert_eq!(rig.retain(&policy), Offset(2));
}

#[test]
fn a_trickle_of_new_records_does_not_hold_old_ones_in_the_open_segment() {
    let rig = Rig::new(tiny_options());
    for second in 0..100 {
        rig.append(0, batch(rig.sim.wall_ms(), 200)).unwrap();
        rig.pass(seconds(1));
        let kept = second + 1 - rig.retain(&Policy { retention_ms: Some(10_000), ..KEEP }).0;
        assert!((second.min(9)..=21).contains(&kept), "{kept} records after {second} s");
    }
}

#[test]
fn a_large_file_shrinks_in_steps_when_it_expires_and_when_its_topic_is_deleted() {
    let rig = Rig::new(Options { discard_step_bytes: 10 * KIB as u64, ..tiny_options() });
    (0..100).for_each(|count| _ = rig.append(count % 2, batch(1000, 2 * KIB)).unwrap());
    let count_sizes = async || {
        let mut sizes = BTreeSet::new();
        for _ in 0..1000 {
            let files = rig.sim.files_under(Sim::root()).into_iter();
            let discarded = files.filter(|path| path.extension().is_some_and(|it| it == files::DISCARDED));
            sizes.extend(discarded.map(|path| rig.sim.content(&path).len()));
            rig.sim.sleep(Duration::from_millis(1)).await;
        }
        sizes.len()
    };
    let (partition, policy) = (rig.partition(0).unwrap(), Policy { retention_ms: Some(1), ..KEEP });
    assert!(rig.run(join(rig.store.retain(&partition, &policy), count_sizes())).1 >= 9);
    rig.store.delete(partition_id(1));
    assert!(rig.run(count_sizes()) >= 9);
    assert!(rig.sim.files_under(&files::partition_dir(Sim::root(), partition_id(1))).is_empty());
}

#[test]
fn a_partition_that_needs_nothing_costs_no_disk_operation() {
    let rig = Rig::new(tiny_options());
    let policy = Policy { retention_ms: Some(1 << 40), retention_bytes: Some(1 << 30), ..COMPACT };
    rig.put(0, "a a b");
    rig.compact(0, &policy).unwrap();
    rig.partition(1).unwrap();
    rig.sim.take_events();
    rig.retain(&policy);
    (0..2).for_each(|number| rig.compact(number, &policy).unwrap());
    assert_eq!((rig.sim.take_events(), rig.store.stored_ids().len()), (vec![], 1));
}

#[test]
fn a_new_partition_opens_without_the_disk_and_keeps_what_it_is_given() {
    let mut rig = Rig::new(tiny_options());
    assert!(rig.store.new_partition(partition_id(0)).is_open());
    rig.put(0, "a b");
    rig.restart().unwrap();
    assert_eq!(rig.offsets(0), [0, 1]);
}

#[test]
fn jitter_closes_segments_at_different_ages_within_its_range() {
    let rig = Rig::new(tiny_options());
    let partition = rig.partition(0).unwrap();
    for now_ms in (0..20_000).step_by(50) {
        rig.run(rig.store.room());
        let how = Append {
            epoch: LeaderEpoch(0),
            now_ms,
            segment_bytes: 1 << 20,
            segment_ms: 1000,
            segment_jitter_ms: 500,
        };
        rig.store.append(&partition, batch(0, 200), how).unwrap();
    }
    let state = &partition.inner.borrow().state;
    let ages_ms = || state.segments.windows(2).map(|pair| pair[1].created_ms - pair[0].created_ms);
    assert!(ages_ms().all(|age_ms| (500..=1050).contains(&age_ms)));
    assert!(ages_ms().max().unwrap() - ages_ms().min().unwrap() > 200);
}
