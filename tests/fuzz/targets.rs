//! The fuzz targets, and libFuzzer's way into them: see `tests/fuzz/run` and `docs/testing.md`.
//!
//! They are compiled into the library, because they use its private items. `storage.rs`, `groups.rs` and
//! `transactions.rs` are part of the modules that they test.

#![allow(unsafe_code, reason = "libFuzzer calls these functions from C")]

mod batches;
mod frames;
mod memory;
mod metadata;
mod sasl;
mod settings;

use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::log::fuzz as storage;
use crate::{group, txn};
pub(crate) use batches::seal as seal_batch;
pub(crate) use metadata::image;

/// Divides an input that stands for several messages, frames or batches.
const DIVIDER: [u8; 3] = *b"\xfe|\xfe";

pub(crate) struct Target {
    /// Panics if a property does not hold for the input.
    pub(crate) run: fn(&[u8]),
    /// Valid inputs.
    pub(crate) seeds: fn() -> Vec<Vec<u8>>,
    /// The most that one input, of up to 8 KiB, may have allocated at a time.
    pub(crate) memory_mib: usize,
}

const TARGETS: &[(&str, Target)] = &[
    ("request", frames::REQUEST),
    ("peer", frames::PEER),
    ("batch", batches::BATCH),
    ("journal", storage::JOURNAL),
    ("segment", storage::SEGMENT),
    ("index", storage::INDEX),
    ("state", storage::STATE),
    ("checkpoint", storage::CHECKPOINT),
    ("metadata", metadata::METADATA),
    ("group", group::fuzz::GROUP),
    ("transaction", txn::fuzz::TRANSACTION),
    ("properties", settings::PROPERTIES),
    ("sasl", sasl::PASSWORD),
    ("token", sasl::TOKEN),
];

static CHOSEN: OnceLock<&Target> = OnceLock::new();

/// Takes the target that `CORELOG_FUZZ_TARGET` names, and writes its seeds into `CORELOG_FUZZ_SEEDS` if that is
/// set. Without a target it lists them all.
#[unsafe(no_mangle)]
extern "C" fn LLVMFuzzerInitialize() -> c_int {
    let Ok(name) = std::env::var("CORELOG_FUZZ_TARGET") else {
        TARGETS.iter().for_each(|(name, _)| println!("{name}"));
        std::process::exit(0);
    };
    let Some((_, target)) = TARGETS.iter().find(|(known, _)| *known == name) else {
        eprintln!("there is no fuzz target {name:?}");
        std::process::exit(2);
    };
    if let Some(dir) = std::env::var_os("CORELOG_FUZZ_SEEDS").map(PathBuf::from) {
        for (number, seed) in (target.seeds)().iter().enumerate() {
            std::fs::write(dir.join(format!("seed-{number}")), seed).expect("the directory takes the seeds");
        }
    }
    CHOSEN.get_or_init(|| target);
    0
}

/// A panic cannot leave this function, so it aborts, and libFuzzer saves the input.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> c_int {
    let target = CHOSEN.get().expect("libFuzzer initializes first");
    // SAFETY: libFuzzer passes an allocation of `size` bytes, which stays as it is during the call.
    let input = unsafe { std::slice::from_raw_parts(data, size) };
    memory::within(target.memory_mib << 20, || (target.run)(input));
    0
}

pub(crate) fn join<T: AsRef<[u8]>>(pieces: impl IntoIterator<Item = T>) -> Vec<u8> {
    Vec::from_iter(pieces.into_iter().map(|piece| piece.as_ref().to_vec())).join(&DIVIDER[..])
}

/// At least one.
pub(crate) fn pieces(mut input: &[u8]) -> Vec<&[u8]> {
    let (mut pieces, mut at) = (Vec::new(), 0);
    while at < input.len() {
        if input[at] == DIVIDER[0] && input[at..].starts_with(&DIVIDER) {
            pieces.push(&input[..at]);
            (input, at) = (&input[at + DIVIDER.len()..], 0);
        } else {
            at += 1;
        }
    }
    pieces.push(input);
    pieces
}
