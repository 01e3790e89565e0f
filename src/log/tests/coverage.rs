//! Tells from what the disk saw which paths a simulation has reached.

use std::collections::{BTreeMap, BTreeSet};

use crate::env::sim::{Event, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Starting,
    Serving,
    Stopping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reached {
    PowerCut,
    CutWhileStarting,
    CutWhileStopping,
    Kill,
    CleanStop,
    JournalRecycled,
    JournalGrown,
    Checkpoint,
    Parking,
    Roll,
    LaterIndexBlock,
    IndexRead,
    ColdRead,
    /// A cold read of a segment that the same process began.
    Eviction,
    ReadAhead,
    Replay,
    Deletion,
    WriteError,
    SyncError,
    NoSpace,
}

impl Reached {
    pub(super) const KINDS: usize = Self::NoSpace as usize + 1;
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Coverage(pub(super) BTreeMap<Reached, usize>);

impl Coverage {
    pub(super) fn add(&mut self, reached: Reached) {
        *self.0.entry(reached).or_default() += 1;
    }

    pub(super) fn count(&self, reached: Reached) -> usize {
        self.0.get(&reached).copied().unwrap_or(0)
    }

    /// Takes in all events of one phase of one process.
    pub(super) fn observe(&mut self, phase: Phase, events: &[Event]) {
        use Operation::{Read, Remove, Rename, Write};
        use Phase::{Serving, Starting};
        // The files that were written from their start, and the segments that were read before any write.
        let (mut begun, mut old) = (BTreeSet::new(), BTreeSet::new());
        for event in events {
            let path = event.path.to_str().expect("paths are text");
            let kind = path.rsplit(['.', '/']).next().expect("a path has a name");
            let reached = match (phase, event.operation, kind) {
                (_, Operation::WriteError, _) => Reached::WriteError,
                (_, Operation::SyncError, _) => Reached::SyncError,
                (_, Operation::NoSpace, _) => Reached::NoSpace,
                (Starting, Write { .. }, "log") => Reached::Replay,
                (Serving, Write { position: 0 }, "journal") if !begun.insert(path) => {
                    Reached::JournalRecycled
                }
                (Serving, Write { position: 0 }, "journal") if path.ends_with("/2.journal") => {
                    Reached::JournalGrown
                }
                (Serving, Write { position: 0 }, "log") if !old.contains(path) && begun.insert(path) => {
                    Reached::Roll
                }
                (Serving, Write { position: 1.. }, "offsets") => Reached::LaterIndexBlock,
                (Serving, Rename, "checkpoint") => Reached::Checkpoint,
                (Serving, Rename, "state") => Reached::Parking,
                (Serving, Remove, "log") => Reached::Deletion,
                (Serving, Read { .. }, "offsets") => Reached::IndexRead,
                (Serving, Read { .. }, "log") if event.in_background => {
                    // The writer reads the last block of the open segment, but never that of a closed one.
                    let is_closed = |other: &&str| *other > path && same_directory(other, path);
                    if !begun.iter().any(is_closed) {
                        old.insert(path);
                        continue;
                    }
                    Reached::ReadAhead
                }
                (Serving, Read { .. }, "log") if begun.contains(path) => Reached::Eviction,
                (Serving, Read { .. }, "log") => Reached::ColdRead,
                _ => continue,
            };
            self.add(reached);
        }
    }
}

fn same_directory(one: &str, other: &str) -> bool {
    one.rfind('/').is_some_and(|slash| other.starts_with(&one[..=slash]))
}
