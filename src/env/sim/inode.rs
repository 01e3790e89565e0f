//! One file: what a reader sees, what is on stable storage, and the changes that lie between the two.

use std::ops::Range;
use std::rc::Rc;

use fastrand::Rng;

const SECTOR_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct Inode {
    pub(super) bytes: Vec<u8>,
    stable: Vec<u8>,
    /// Oldest first.
    unsynced: Vec<Change>,
    /// How many changes came before those.
    synced_changes: usize,
    in_flight: Vec<Write>,
    pub(super) removed: bool,
    /// A sync has failed since the process started.
    pub(super) sync_failed: bool,
}

#[derive(Clone)]
pub(super) struct Write {
    pub(super) position: usize,
    pub(super) bytes: Rc<Vec<u8>>,
}

pub(super) enum Change {
    Write(Write),
    /// A write that survives a power cut by itself.
    SyncedWrite(Write),
    Grow(usize),
    Truncate(usize),
}

/// How a power cut treats the unsynced changes of one file or directory.
#[derive(Clone, Copy)]
pub(super) struct Luck {
    kept_in_8: u8,
}

impl Luck {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        Self { kept_in_8: [0, 4, 7, 8][rng.usize(..4)] }
    }

    pub(super) fn keeps(self, rng: &mut Rng) -> bool {
        rng.u8(..8) < self.kept_in_8
    }
}

impl Write {
    pub(super) fn range(&self) -> Range<usize> {
        self.position..self.position + self.bytes.len()
    }

    /// Copies some sectors into `window`, which shows the file from `start` on.
    fn tear(&self, window: &mut [u8], start: usize, rng: &mut Rng) {
        let luck = Luck::draw(rng);
        for (position, sector) in self.range().step_by(SECTOR_BYTES).zip(self.bytes.chunks(SECTOR_BYTES)) {
            let target = position.checked_sub(start).and_then(|at| window.get_mut(at..));
            if let Some(target) = target.filter(|_| luck.keeps(rng)) {
                let len_bytes = target.len().min(SECTOR_BYTES);
                target[..len_bytes].copy_from_slice(&sector[..len_bytes]);
            }
        }
    }
}

fn grow(file: &mut Vec<u8>, size_bytes: usize) {
    file.extend_from_slice(&vec![0; size_bytes.saturating_sub(file.len())]);
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write(write) | Self::SyncedWrite(write) => {
                grow(file, write.range().end);
                file[write.range()].copy_from_slice(&write.bytes);
            }
            Self::Grow(size_bytes) => grow(file, *size_bytes),
            Self::Truncate(size_bytes) => file.resize(*size_bytes, 0),
        }
    }
}

impl Inode {
    pub(super) fn change(&mut self, change: Change) {
        change.apply(&mut self.bytes);
        self.unsynced.push(change);
    }

    /// A read that meets a write in flight sees any part of it.
    pub(super) fn read(&self, position: usize, len_bytes: usize, rng: &mut Rng) -> Vec<u8> {
        let rest = self.bytes.get(position..).unwrap_or_default();
        let mut window = rest[..len_bytes.min(rest.len())].to_vec();
        self.in_flight.iter().for_each(|write| write.tear(&mut window, position, rng));
        window
    }

    pub(super) fn writes_in_flight(&self) -> impl Iterator<Item = Range<usize>> {
        self.in_flight.iter().map(Write::range)
    }

    pub(super) fn begin_write(&mut self, write: Write) {
        self.in_flight.push(write);
    }

    pub(super) fn end_write(&mut self, write: &Write) {
        self.in_flight.retain(|other| other.position != write.position);
    }

    /// Lets some sectors of a write that failed or was abandoned reach the file.
    pub(super) fn write_partly(&mut self, write: &Write, rng: &mut Rng) {
        if rng.bool() {
            self.change(Change::Grow(write.range().end));
        }
        let mut window = self.read_settled(write.range());
        write.tear(&mut window, write.position, rng);
        if !window.is_empty() {
            self.change(Change::Write(Write { position: write.position, bytes: Rc::new(window) }));
        }
    }

    fn read_settled(&self, range: Range<usize>) -> Vec<u8> {
        self.bytes.get(range.start..range.end.min(self.bytes.len())).unwrap_or_default().to_vec()
    }

    /// How many changes have completed, for a later `sync`.
    pub(super) fn changes(&self) -> usize {
        self.synced_changes + self.unsynced.len()
    }

    pub(super) fn sync(&mut self, changes: usize) {
        let count = changes.saturating_sub(self.synced_changes);
        self.unsynced.drain(..count).for_each(|change| change.apply(&mut self.stable));
        self.synced_changes += count;
    }

    pub(super) fn end_process(&mut self, rng: &mut Rng) {
        self.sync_failed = false;
        for write in std::mem::take(&mut self.in_flight) {
            self.write_partly(&write, rng);
        }
    }

    /// Settles the fate of every unsynced change. Each sector ends up as any of its versions, which is
    /// all that reordering can do.
    pub(super) fn lose_unsynced(&mut self, rng: &mut Rng) {
        if self.unsynced.is_empty() {
            return;
        }
        let (data, sizes) = (Luck::draw(rng), Luck::draw(rng));
        self.synced_changes += self.unsynced.len();
        for change in self.unsynced.drain(..) {
            match &change {
                Change::SyncedWrite(_) => change.apply(&mut self.stable),
                Change::Write(write) => {
                    if sizes.keeps(rng) {
                        grow(&mut self.stable, write.range().end);
                    }
                    if data.keeps(rng) {
                        write.tear(&mut self.stable, 0, rng);
                    }
                }
                Change::Grow(_) | Change::Truncate(_) if sizes.keeps(rng) => change.apply(&mut self.stable),
                Change::Grow(_) | Change::Truncate(_) => {}
            }
        }
        self.bytes.clone_from(&self.stable);
    }

    /// Replaces the content, durably.
    pub(super) fn overwrite(&mut self, bytes: &[u8]) {
        self.sync(self.changes());
        (self.bytes, self.stable) = (bytes.to_vec(), bytes.to_vec());
    }
}
