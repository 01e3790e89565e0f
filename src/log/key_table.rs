//! The newest offset of each key in a stretch of log, in a fixed amount of memory.
//!
//! A key is known by 128 bits of SipHash under secret keys. Two keys that shared a digest would cost one of
//! them its record, and nobody can make that happen on purpose.

use std::hash::{BuildHasher, DefaultHasher, Hasher, RandomState};

use crate::types::Offset;

pub(super) type Digest = [u32; 4];

/// Takes in a key, in any number of parts.
pub(super) struct Digester([DefaultHasher; 2]);

impl Digester {
    pub(super) fn write(&mut self, part: &[u8]) {
        self.0.iter_mut().for_each(|hasher| hasher.write(part));
    }

    pub(super) fn finish(&self) -> Digest {
        zerocopy::transmute!([self.0[0].finish(), self.0[1].finish()])
    }
}

#[derive(Clone, Copy, Default)]
struct Slot {
    digest: Digest,
    /// One more than the distance from the table's base. Zero marks a free slot.
    place: u32,
}

/// Open addressing, and never more than four fifths full.
pub(super) struct KeyTable {
    secrets: [RandomState; 2],
    base: Offset,
    slots: Vec<Slot>,
    wanted_slots: usize,
    keys: usize,
}

impl KeyTable {
    /// A table for the offsets from `base` to `end`, or as many keys of them as `max_bytes` holds. It is
    /// unusable until `grow` has returned false.
    pub(super) fn new(base: Offset, end: Offset, max_bytes: usize) -> Self {
        let enough_slots = ((end - base).max(0) as usize).saturating_mul(2);
        let wanted_slots = enough_slots.min(max_bytes / size_of::<Slot>()).max(2);
        let slots = Vec::with_capacity(wanted_slots);
        Self { secrets: Default::default(), base, slots, wanted_slots, keys: 0 }
    }

    /// Clears a little more of the memory, since all at once would stall the shard. True while some is left.
    pub(super) fn grow(&mut self) -> bool {
        self.slots.resize(self.wanted_slots.min(self.slots.len() + 8192), Slot::default());
        self.slots.len() < self.wanted_slots
    }

    pub(super) fn digester(&self) -> Digester {
        Digester(self.secrets.each_ref().map(RandomState::build_hasher))
    }

    /// Notes the key's newest offset so far. False if there is no room for it.
    pub(super) fn insert(&mut self, digest: Digest, offset: Offset) -> bool {
        let Ok(place) = u32::try_from(offset - self.base + 1) else { return false };
        let index = self.find(digest);
        if self.slots[index].place == 0 {
            if self.keys == self.slots.len() * 4 / 5 {
                return false;
            }
            self.keys += 1;
        }
        self.slots[index] = Slot { digest, place };
        true
    }

    pub(super) fn has_later(&self, digest: Digest, offset: Offset) -> bool {
        let place = self.slots[self.find(digest)].place;
        place > 0 && self.base + i64::from(place - 1) > offset
    }

    /// The key's slot, or the free one where it belongs.
    fn find(&self, digest: Digest) -> usize {
        let mut index = ((u64::from(digest[0]) * self.slots.len() as u64) >> 32) as usize;
        while self.slots[index].place != 0 && self.slots[index].digest != digest {
            index = if index + 1 == self.slots.len() { 0 } else { index + 1 };
        }
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `Hasher` does not promise this, and where a decompressor cuts a key is a matter of chance.
    #[test]
    fn a_digest_does_not_depend_on_how_its_key_is_cut_into_parts() {
        let (table, key) = (KeyTable::new(Offset(0), Offset(1), 100), Vec::from_iter(0..100));
        let digest = |part_bytes| {
            let mut digester = table.digester();
            key.chunks(part_bytes).for_each(|part| digester.write(part));
            digester.finish()
        };
        assert!((1..100).all(|part_bytes| digest(part_bytes) == digest(100)));
    }
}
