//! A data directory on the simulated disk, as a killed broker left it, with one file replaced by the input.
//!
//! The input's first byte chooses among the files of the target's kind, and the rest gets the checksums that such
//! a file needs. The directory is then read offline, recovered, read, appended to and closed. Any of that may
//! fail, but none may panic, hang, or serve a batch that is unsound or out of place.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;

use bytes::BytesMut;

use super::error::Result;
use super::testing::{alone, boot, durable, partition_id, tiny_options};
use super::{Append, Found, Options, Partition, Store, find_stored, frame};
use crate::env::sim::Sim;
use crate::env::{Access, BLOCK_BYTES, Clock, Disk};
use crate::fuzz::{Target, join, pieces, seal_batch};
use crate::record::{self, Builder, Marker, crc32c};
use crate::types::{LeaderEpoch, Offset, ProducerId};

// A state may claim a million marks for a segment.
macro_rules! target {
    ($endings:expr, $seal:ident, $open:ident) => {
        Target { run: |input| run($endings, $seal, input), seeds: || seeds($endings, $open), memory_mib: 128 }
    };
}

pub(crate) const JOURNAL: Target = target!(&[".journal"], seal_frames, open_frames);
pub(crate) const SEGMENT: Target = target!(&[".log"], seal_batches, open_batches);
pub(crate) const INDEX: Target = target!(&[".offsets", ".times", ".aborts"], seal_pages, open_pages);
pub(crate) const STATE: Target = target!(&["/state"], seal_envelope, open_envelope);
pub(crate) const CHECKPOINT: Target = target!(&["/checkpoint"], seal_envelope, open_envelope);

/// In the first byte: the state files are empty too, and have to be rebuilt.
const STATELESS: u8 = 0x80;
const ENVELOPE_BYTES: usize = 24;

/// Partition 0 is parked. Partition 1 has gone on, in the checkpoint and then in the journal.
static FILES: LazyLock<BTreeMap<PathBuf, Vec<u8>>> = LazyLock::new(|| {
    let sim = Sim::new(1);
    let history = async {
        let store = start(&sim).await?;
        for number in [0, 0, 1] {
            append(&sim, &store, number, round(number)).await?;
        }
        store.stop().await?;
        let store = start(&sim).await?;
        append(&sim, &store, 1, round(1)).await?;
        store.checkpoint().await?;
        append(&sim, &store, 1, round(1)).await
    };
    sim.run(history).unwrap().unwrap();
    sim.kill();
    sim.files_under(Sim::root()).into_iter().map(|path| (path.clone(), sim.content(&path))).collect()
});

async fn start(sim: &Sim) -> Result<Rc<Store<Sim>>> {
    let options = Options { index_interval_bytes: 128, ..tiny_options() };
    Ok(boot(sim, &options, 1, &|_| true).await?.remove(0))
}

fn batch(mut builder: Builder) -> BytesMut {
    builder.push(1000, Some(b"key"), Some(b"value"), &[]);
    builder.push(2000, None, None, &[]);
    builder.finish()
}

/// An aborted transaction, an idempotent batch and a plain one, and a transaction that stays open for a round.
fn round(number: usize) -> Vec<BytesMut> {
    let (producer, mut idempotent) = (ProducerId(number as i64), batch(Builder::new(None)));
    record::stamp_producer(&mut idempotent, ProducerId(9), 0, 0);
    let marker = |commit| Marker { producer, epoch: 0, commit, coordinator_epoch: 0 }.batch(3000);
    let inside = || batch(Builder::transactional(None, producer, 0));
    vec![marker(true), inside(), marker(false), idempotent, batch(Builder::new(None)), inside()]
}

async fn append(sim: &Sim, store: &Rc<Store<Sim>>, number: usize, batches: Vec<BytesMut>) -> Result<()> {
    let partition = alone(store, partition_id(number));
    store.load(&partition).await?;
    let (epoch, now_ms) = (LeaderEpoch(3), sim.wall_ms());
    let how = Append { epoch, now_ms, segment_bytes: 600, segment_ms: i64::MAX, segment_jitter_ms: 0 };
    for pair in batches.chunks(2) {
        // A refusal is an answer too.
        pair.iter().for_each(|batch| drop(store.append(&partition, batch.clone(), how)));
        durable(&partition, partition.appended_offset()).await?;
    }
    Ok(())
}

fn files_ending(endings: &[&str]) -> Vec<(&'static PathBuf, &'static Vec<u8>)> {
    let is_wanted = |path: &Path| endings.iter().any(|ending| path.to_str().unwrap().ends_with(ending));
    FILES.iter().filter(|(path, _)| is_wanted(path)).collect()
}

fn seeds(endings: &[&str], open: fn(&[u8]) -> Vec<u8>) -> Vec<Vec<u8>> {
    let files = files_ending(endings).into_iter().zip(0..);
    files
        .flat_map(|((_, bytes), at)| [at, at | STATELESS].map(|first| [vec![first], open(bytes)].concat()))
        .collect()
}

fn run(endings: &[&str], seal: fn(&[u8]) -> Vec<u8>, input: &[u8]) {
    let (Some((&choice, content)), candidates) = (input.split_first(), files_ending(endings)) else { return };
    let (sim, replaced) = (Sim::new(1), candidates[usize::from(choice & !STATELESS) % candidates.len()].0);
    let work = async {
        for (path, bytes) in &*FILES {
            let dir = path.parent().unwrap();
            sim.create_dir(dir.parent().unwrap()).await.unwrap();
            sim.create_dir(dir).await.unwrap();
            sim.open(path, Access::Direct).await.unwrap();
            if choice & STATELESS == 0 || !path.ends_with("state") {
                sim.set_content(path, bytes);
            }
        }
        sim.set_content(replaced, &seal(content));
        read_offline(&sim).await;
        let Ok(store) = start(&sim).await else { return };
        for number in 0..2 {
            let partition = alone(&store, partition_id(number));
            if store.load(&partition).await.is_ok() {
                read(&store, &partition).await;
                let _ = append(&sim, &store, number, round(number)).await;
            }
        }
        let _ = store.stop().await;
    };
    sim.run(work);
    sim.kill();
}

async fn read_offline(sim: &Sim) {
    let problems = &mut Vec::new();
    for stored in find_stored(sim, Sim::root(), problems).await.unwrap().0 {
        let visit = &mut |_: &Path, _, found| {
            if let Found::Batch(batch) = found {
                record::verify(&batch).unwrap();
            }
            ControlFlow::Continue(())
        };
        let _ = stored.read(sim, Offset(0), problems, visit).await;
    }
}

async fn read(store: &Rc<Store<Sim>>, partition: &Rc<Partition>) {
    let mut offset = partition.start_offset();
    while let Ok(batches) = store.read_copy(partition, offset, 200).await
        && !batches.is_empty()
    {
        let _ = store.read_stable(partition, offset, 200).await;
        for batch in batches {
            let batch = record::verify(&batch).unwrap();
            assert!((batch.base_offset()..batch.next_offset()).contains(&offset), "{batch:?} lacks {offset}");
            offset = batch.next_offset();
        }
    }
    let _ = (store.find_time(partition, 1500).await, store.find_max_time(partition).await);
}

/// Puts the checksum of all that follows in front.
fn checksum(bytes: &mut [u8]) {
    let crc = crc32c(&bytes[4..]);
    bytes[..4].copy_from_slice(&crc.to_le_bytes());
}

fn seal_frames(content: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    for mut frame in pieces(content).into_iter().take(16).map(<[u8]>::to_vec) {
        let len_bytes = frame.len() as u32;
        if let Some(head) = frame.get_mut(..frame::HEAD_BYTES) {
            head[frame::HEAD_BYTES - 4..].copy_from_slice(&len_bytes.to_le_bytes());
            checksum(&mut frame);
        }
        file.extend(frame);
        file.resize(file.len().next_multiple_of(BLOCK_BYTES), 0);
    }
    file
}

fn open_frames(file: &[u8]) -> Vec<u8> {
    let len_bytes = |block: &[u8]| u32::from_le_bytes(*block[..frame::HEAD_BYTES].last_chunk().unwrap());
    join(file.chunks(BLOCK_BYTES).map(|block| &block[..len_bytes(block) as usize]))
}

/// A piece of another format version is left as it is, and so is damage.
fn seal_batches(content: &[u8]) -> Vec<u8> {
    let mut batches = Vec::from_iter(pieces(content).into_iter().map(<[u8]>::to_vec));
    batches.iter_mut().filter(|batch| batch.get(16) == Some(&2)).for_each(|batch| seal_batch(batch));
    batches.concat()
}

fn open_batches(mut file: &[u8]) -> Vec<u8> {
    join(std::iter::from_fn(|| {
        let size_bytes = record::verify(file).ok()?.size_bytes();
        file.split_off(..size_bytes)
    }))
}

fn seal_pages(content: &[u8]) -> Vec<u8> {
    let mut pages = Vec::from_iter(pieces(content).into_iter().take(4).map(<[u8]>::to_vec));
    for page in &mut pages {
        page.resize(BLOCK_BYTES, 0);
        checksum(page);
    }
    pages.concat()
}

fn open_pages(file: &[u8]) -> Vec<u8> {
    let used_bytes = |page: &[u8]| page.iter().rposition(|&byte| byte != 0).unwrap_or(0) + 1;
    join(file.chunks(BLOCK_BYTES).map(|page| &page[..used_bytes(page).next_multiple_of(16)]))
}

fn seal_envelope(content: &[u8]) -> Vec<u8> {
    let mut file = content.to_vec();
    if let Some(body) = content.get(ENVELOPE_BYTES..) {
        file[12..16].copy_from_slice(&crc32c(body).to_le_bytes());
        file[16..ENVELOPE_BYTES].copy_from_slice(&(body.len() as u64).to_le_bytes());
    }
    file
}

fn open_envelope(file: &[u8]) -> Vec<u8> {
    let len_bytes = u64::from_le_bytes(*file[..ENVELOPE_BYTES].last_chunk().unwrap());
    file[..ENVELOPE_BYTES + len_bytes as usize].to_vec()
}
