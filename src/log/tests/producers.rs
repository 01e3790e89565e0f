//! The rules for idempotent producers, and how long and how many of them are remembered.

use std::time::Duration;

use super::rig::Rig;
use super::{partition_id, tiny_options};
use crate::log::{Options, Refusal};
use crate::record::testing;
use crate::types::ProducerId;

/// Appends two records, and gives their base offset.
fn send(rig: &Rig, partition: usize, id: i64, epoch: i16, sequence: i32) -> Result<i64, Refusal> {
    let batch = testing::batch(&[(0, b"a"), (0, b"b")], Some((ProducerId(id), epoch, sequence)));
    rig.append(partition, batch).map(|appended| appended.base.0)
}

#[test]
fn the_last_five_batches_are_stored_once_across_crashes_and_stops() {
    let mut rig = Rig::new(tiny_options());
    for sequence in (0..12).step_by(2) {
        assert_eq!(send(&rig, 0, 1, 0, sequence), Ok(sequence.into()));
    }
    for _ in 0..3 {
        for sequence in (2..12).step_by(2) {
            assert_eq!(send(&rig, 0, 1, 0, sequence), Ok(sequence.into()));
        }
        assert_eq!(send(&rig, 0, 1, 0, 0), Err(Refusal::OutOfSequence { expected: 12, got: 0 }));
        assert_eq!(rig.read_all(0).unwrap().len(), 6);
        rig.restart().unwrap();
        rig.stop();
        rig.restart().unwrap();
    }
}

#[test]
fn a_gap_or_an_overlap_in_the_sequence_is_refused() {
    let rig = Rig::new(tiny_options());
    assert_eq!(send(&rig, 0, 1, 0, 40), Ok(0), "an unknown producer may start anywhere");
    for got in [41, 43] {
        assert_eq!(send(&rig, 0, 1, 0, got), Err(Refusal::OutOfSequence { expected: 42, got }));
    }
    assert_eq!(send(&rig, 0, 1, 0, 42), Ok(2));
}

#[test]
fn sequences_wrap_to_zero() {
    let rig = Rig::new(tiny_options());
    for (id, first, next) in [(1, i32::MAX - 1, 0), (2, i32::MAX, 1)] {
        let base = send(&rig, 0, id, 0, first).unwrap();
        assert_eq!(send(&rig, 0, id, 0, next), Ok(base + 2));
    }
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old_one() {
    let rig = Rig::new(tiny_options());
    send(&rig, 0, 1, 0, 0).unwrap();
    assert_eq!(send(&rig, 0, 1, 1, 2), Err(Refusal::OutOfSequence { expected: 0, got: 2 }));
    assert_eq!(send(&rig, 0, 1, 1, 0), Ok(2));
    assert_eq!(send(&rig, 0, 1, 0, 2), Err(Refusal::StaleProducerEpoch { current: 1, got: 0 }));
}

#[test]
fn a_full_producer_table_refuses_newcomers_until_others_go_silent_or_are_deleted() {
    let rig = Rig::new(Options { max_producers: 2, ..tiny_options() });
    send(&rig, 0, 1, 0, 0).unwrap();
    send(&rig, 1, 1, 0, 0).unwrap();
    assert_eq!(send(&rig, 0, 2, 0, 0), Err(Refusal::TooManyProducers(2)));
    rig.store.delete(partition_id(1));
    assert_eq!(send(&rig, 0, 2, 0, 0), Ok(2));

    rig.pass(Duration::from_secs(9 * 60));
    assert_eq!(send(&rig, 0, 1, 0, 2), Ok(4));
    assert_eq!(send(&rig, 0, 3, 0, 0), Err(Refusal::TooManyProducers(2)));
    rig.pass(Duration::from_secs(2 * 60));
    assert_eq!(send(&rig, 0, 3, 0, 0), Ok(6));
    assert_eq!(send(&rig, 0, 1, 0, 2), Ok(4), "the producer that spoke is remembered");
}

#[test]
fn a_silent_producer_is_forgotten_at_the_first_checkpoint_after_its_expiry() {
    let checkpoint_interval = Duration::from_secs(1);
    let rig = Rig::new(Options { producer_expiry_ms: 60_000, checkpoint_interval, ..tiny_options() });
    let resend_after = |seconds, other_sequence| {
        rig.pass(Duration::from_secs(seconds));
        send(&rig, 0, 2, 0, other_sequence).unwrap();
        rig.pass(2 * checkpoint_interval);
        send(&rig, 0, 1, 0, 0)
    };
    assert_eq!(send(&rig, 0, 1, 0, 0), Ok(0));
    assert_eq!(resend_after(50, 0), Ok(0));
    assert_eq!(resend_after(10, 2), Ok(6));
}
