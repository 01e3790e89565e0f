//! Stored bytes that change are repaired or reported, and never served.

use std::fmt::Debug;
use std::path::Path;

use bytes::Bytes;

use super::rig::{Rig, batch};
use super::{KIB, partition_id, tiny_options};
use crate::env::sim::Sim;
use crate::env::{BLOCK_BYTES, Disk};
use crate::log::checkpoint::Checkpoint;
use crate::log::error::Result;
use crate::log::state::State;
use crate::log::{Error, Options, files, frame};
use crate::record::{HEADER_BYTES, crc32c};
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

/// Changes a file under the checksum at `crc_at`, which covers the rest up to `end`, and makes that right again.
fn forge(rig: &Rig, path: &Path, (crc_at, end): (usize, usize), at: usize, new: &[u8]) {
    let mut bytes = rig.sim.content(path);
    bytes[at..][..new.len()].copy_from_slice(new);
    let crc = crc32c(&bytes[crc_at + 4..end]);
    let is_batch = path.extension().is_some_and(|extension| extension == files::SEGMENT);
    bytes[crc_at..][..4].copy_from_slice(&if is_batch { crc.to_be_bytes() } else { crc.to_le_bytes() });
    rig.sim.set_content(path, &bytes);
}

#[test]
fn a_state_whose_numbers_do_not_fit_together_is_rebuilt() {
    let dir = files::partition_dir(Sim::root(), partition_id(0));
    let mistakes: [fn(&mut State); 11] = [
        |state| state.generation = u64::MAX,
        |state| state.start = Offset(-1),
        |state| state.segments.swap(0, 1),
        |state| state.segments[0].marks = u32::MAX,
        |state| state.segments[2].mark_interval_bytes = 0,
        |state| state.segments[2].marks = 0,
        |state| (state.is_cut, state.segments[2].size_bytes) = (true, 1 << 60),
        |state| state.open_marks[0].position = u64::MAX,
        |state| state.open_marks.last_mut().unwrap().position = 1 << 20,
        |state| state.open_marks.last_mut().unwrap().offset = Offset(1000),
        |state| state.epochs.push((state.epochs[0].0, Offset(1000))),
    ];
    for mistake in mistakes {
        let (mut rig, batches) = stopped();
        let mut state = rig.run(files::restore(&rig.sim, dir.join(files::STATE))).unwrap();
        mistake(&mut state);
        rig.run(files::save(&rig.sim, &dir, files::STATE, &borsh::to_vec(&state).unwrap())).unwrap();
        rig.restart().unwrap();
        assert_eq!(rig.read_all(0).unwrap(), batches);
        assert_eq!(rig.append(0, batch(0, BATCH_BYTES)).unwrap().base, Offset(25));
    }
}

#[test]
fn a_checkpoint_that_points_into_a_block_is_reported() {
    let (mut rig, path) = (journalled(3), Path::new("/journal/0/checkpoint"));
    let mut checkpoint: Checkpoint = rig.run(files::restore(&rig.sim, path.to_owned())).unwrap();
    checkpoint.place.position += 1;
    let body = borsh::to_vec(&checkpoint).unwrap();
    rig.run(files::save(&rig.sim, path.parent().unwrap(), files::CHECKPOINT, &body)).unwrap();
    assert_reported(rig.restart(), path, "a place");
}

#[test]
fn an_index_that_is_out_of_order_is_rebuilt() {
    let ((mut rig, batches), path) = (stopped(), Rig::segment_file(0, "offsets"));
    let sound = rig.sim.content(&path);
    forge(&rig, &path, (0, BLOCK_BYTES), 40, &[0xff; 8]);
    rig.restart().unwrap();
    assert_eq!(rig.read_all(0).unwrap(), batches);
    assert!(rig.sim.content(&path) == sound);
}

#[test]
fn a_batch_that_ends_before_it_begins_is_reported() {
    let ((mut rig, _), path) = (stopped(), Rig::segment_file(0, files::SEGMENT));
    forge(&rig, &path, (17, BATCH_BYTES), 23, &(-1i32).to_be_bytes());
    rig.restart().unwrap();
    assert_reported(rig.read(0, Offset(0)), &path, "a last offset delta");
}

#[test]
fn an_acknowledged_frame_that_holds_no_batch_is_reported() {
    let (dir, batch_at) =
        (Path::new("/journal/0"), BLOCK_BYTES + frame::HEAD_BYTES + frame::ENTRY_HEAD_BYTES);
    // The batch's length, and its last offset delta.
    for (field_at, number) in [(8, 0i32), (8, BATCH_BYTES as i32), (23, -1)] {
        let (mut rig, frame) = (journalled(3), (BLOCK_BYTES, batch_at + BATCH_BYTES));
        forge(&rig, &files::journal_file(dir, 0), frame, batch_at + field_at, &number.to_be_bytes());
        assert_reported(rig.restart(), dir, (field_at, number));
    }
}
