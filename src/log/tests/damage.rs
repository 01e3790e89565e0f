//! Stored bytes that change are repaired or reported, and never served.

use std::fmt::Debug;
use std::path::Path;

use bytes::Bytes;

use super::rig::{Rig, batch};
use super::{KIB, partition_id, tiny_options};
use crate::env::sim::Sim;
use crate::env::{BLOCK_BYTES, Disk};
use crate::log::error::Result;
use crate::log::{Error, Options, files, frame};
use crate::record::HEADER_BYTES;
use crate::types::Offset;

const BATCH_BYTES: usize = 300;
const BATCHES_PER_SEGMENT: i64 = 10;

/// A stopped store with two closed segments and an open one. Each record's timestamp is its offset.
fn stopped() -> (Rig, Vec<Bytes>) {
    let mut rig = Rig::new(tiny_options());
    rig.segment_bytes = BATCHES_PER_SEGMENT as u64 * BATCH_BYTES as u64;
    for offset in 0..25 {
        rig.append(0, batch(offset, BATCH_BYTES)).unwrap();
    }
    let batches = rig.read_all(0).unwrap();
    rig.stop();
    (rig, batches)
}

/// A killed store with a batch in each frame and four frames to a file. Only the first is in a segment.
fn journalled(frames: i64) -> Rig {
    let room_bytes = 1024 * KIB;
    let options = Options { checkpoint_bytes: room_bytes, flush_bytes: room_bytes, ..tiny_options() };
    let rig = Rig::new(options);
    rig.append(0, batch(0, BATCH_BYTES)).unwrap();
    rig.run(rig.store.checkpoint()).unwrap();
    for offset in 1..frames {
        rig.append(0, batch(offset, BATCH_BYTES)).unwrap();
    }
    rig.sim.kill();
    rig
}

#[track_caller]
fn assert_reported<T: Debug>(result: Result<T>, path: &Path, case: impl Debug) {
    let names_it = matches!(&result, Err(Error::Damaged(text)) if text.contains(path.to_str().unwrap()));
    assert!(names_it, "{case:?} in {path:?} gave {result:?}");
}

#[test]
fn a_flipped_byte_in_an_index_is_repaired() {
    for extension in ["offsets", "times"] {
        for position in (0..64).chain([BLOCK_BYTES - 1]) {
            let (mut rig, batches) = stopped();
            let path = Rig::segment_file(0, extension);
            let sound = rig.sim.content(&path);
            rig.flip(&path, position, 0x10);
            rig.restart().unwrap();
            let found = rig.run(rig.store.find_time(&rig.partition(0).unwrap(), 7)).unwrap();
            assert_eq!(found, Some((Offset(7), 7)));
            assert_eq!(rig.read_all(0).unwrap(), batches);
            assert!(rig.sim.content(&path) == sound, "byte {position} of {path:?} stays damaged");
        }
    }
}

#[test]
fn a_missing_index_is_rebuilt() {
    let (mut rig, batches) = stopped();
    rig.restart().unwrap();
    let path = Rig::segment_file(0, "offsets");
    let sound = rig.sim.content(&path);
    rig.run(rig.sim.remove_file(&path)).unwrap();
    assert_eq!(rig.read(0, Offset(8)).unwrap()[0], batches[8]);
    assert!(rig.sim.content(&path) == sound);
}

#[test]
fn a_flipped_byte_in_a_segment_is_reported_and_never_served() {
    let positions = || (0..=HEADER_BYTES).chain([BATCH_BYTES / 2, BATCH_BYTES - 1]);
    // The first, a middle and the last batch of a closed segment, and the last of the open one.
    for victim in [0, 14, 19, 24] {
        let (mut rig, batches) = stopped();
        let path = Rig::segment_file(victim - victim % BATCHES_PER_SEGMENT, files::SEGMENT);
        let start = (victim % BATCHES_PER_SEGMENT) as usize * BATCH_BYTES;
        for (position, bits) in positions().flat_map(|position| [(position, 0x01), (position, 0x80)]) {
            rig.flip(&path, start + position, bits);
            rig.restart().unwrap();
            assert_reported(rig.read(0, Offset(victim)), &path, (victim, position, bits));
            for offset in 0..25 {
                match rig.read(0, Offset(offset)) {
                    Ok(read) => assert!(!read.is_empty() && batches[offset as usize..].starts_with(&read)),
                    // The way to a batch leads over the headers since the last index entry.
                    Err(error) => assert!((victim..victim + 2).contains(&offset), "{offset}: {error}"),
                }
            }
            rig.flip(&path, start + position, bits);
        }
    }
}

#[test]
fn an_open_segment_that_has_shrunk_is_reported_and_other_partitions_go_on() {
    let (mut rig, _) = stopped();
    let path = Rig::segment_file(20, files::SEGMENT);
    rig.sim.set_content(&path, &rig.sim.content(&path)[..BATCH_BYTES]);
    rig.restart().unwrap();
    assert_reported(rig.read_all(0), &path, "a cut");
    assert_eq!(rig.append(1, batch(0, BATCH_BYTES)).unwrap().base, Offset(0));
}

#[test]
fn a_state_file_with_a_flipped_byte_is_rebuilt_from_the_segments() {
    let path = files::partition_dir(Sim::root(), partition_id(0)).join(files::STATE);
    for position in (0..24).chain((24..200).step_by(11)) {
        let (mut rig, batches) = stopped();
        rig.flip(&path, position, 0x10);
        let damaged = rig.sim.content(&path);
        rig.restart().unwrap();
        assert_eq!(rig.read_all(0).unwrap(), batches);
        rig.stop();
        assert!(rig.sim.content(&path) != damaged, "byte {position} stays damaged");
    }
}

#[test]
fn a_damaged_state_file_does_not_make_a_damaged_batch_pass_for_a_torn_end() {
    let (mut rig, _) = stopped();
    let segment = Rig::segment_file(20, files::SEGMENT);
    rig.flip(&segment.with_file_name(files::STATE), 30, 0x10);
    rig.flip(&segment, 2 * BATCH_BYTES - 1, 0x10);
    rig.restart().unwrap();
    assert_reported(rig.read_all(0), &segment, "two flips");
    assert_eq!(rig.sim.content(&segment).len(), 5 * BATCH_BYTES);
}

#[test]
fn a_flipped_byte_in_the_checkpoint_is_reported_and_the_journal_kept() {
    let path = Path::new("/journal/0/checkpoint");
    let mut rig = journalled(3);
    for position in 0..150 {
        rig.flip(path, position, 0x10);
        assert_reported(rig.restart(), path, position);
        rig.flip(path, position, 0x10);
    }
    rig.restart().unwrap();
    assert_eq!(rig.read_all(0).unwrap().len(), 3);
}

/// The last frame is left out: with no frame after it, damage cannot be told from a torn write.
#[test]
fn a_flipped_byte_in_an_acknowledged_frame_is_reported_and_the_journal_kept() {
    let dir = Path::new("/journal/0");
    let head_bytes = frame::HEAD_BYTES + frame::ENTRY_HEAD_BYTES;
    for victim in 1..6 {
        let path = files::journal_file(dir, victim as u32 / 4);
        for position in (0..head_bytes).chain([head_bytes + BATCH_BYTES - 1]) {
            let mut rig = journalled(7);
            let at = victim % 4 * BLOCK_BYTES + position;
            rig.flip(&path, at, 0x04);
            assert_reported(rig.restart(), dir, (victim, position));
            rig.flip(&path, at, 0x04);
            rig.restart().unwrap();
            assert_eq!(rig.read_all(0).unwrap().len(), 7);
        }
    }
}
