//! One directory: the names that a process sees, those on stable storage, and the changes between them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;

use super::inode::{Inode, Luck};

#[derive(Clone)]
pub(super) enum Node {
    File(Rc<RefCell<Inode>>),
    Directory(Rc<RefCell<Directory>>),
}

#[derive(Default)]
pub(super) struct Directory {
    pub(super) names: BTreeMap<String, Node>,
    stable: BTreeMap<String, Node>,
    /// Oldest first.
    unsynced: Vec<Relink>,
    /// How many changes came before those.
    synced_changes: usize,
}

/// A creation, a removal or, with both names, a rename. It survives a power cut whole or not at all.
pub(super) struct Relink {
    pub(super) from: Option<String>,
    pub(super) to: Option<(String, Node)>,
}

impl Relink {
    fn apply(&self, names: &mut BTreeMap<String, Node>) {
        if let Some(from) = &self.from {
            names.remove(from);
        }
        names.extend(self.to.clone());
    }
}

impl Directory {
    pub(super) fn change(&mut self, change: Relink) {
        change.apply(&mut self.names);
        self.unsynced.push(change);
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

    /// Keeps any subset of the unsynced changes, here and below.
    pub(super) fn cut_power(&mut self, rng: &mut Rng) {
        if !self.unsynced.is_empty() {
            let luck = Luck::draw(rng);
            self.unsynced.retain(|_| luck.keeps(rng));
            self.sync(self.changes());
            self.names.clone_from(&self.stable);
        }
        for node in self.names.values() {
            match node {
                Node::File(file) => file.borrow_mut().lose_unsynced(rng),
                Node::Directory(directory) => directory.borrow_mut().cut_power(rng),
            }
        }
    }

    /// Visits every file here and below.
    pub(super) fn for_each_file(&self, visit: &mut impl FnMut(&mut Inode)) {
        for node in self.names.values() {
            match node {
                Node::File(file) => visit(&mut file.borrow_mut()),
                Node::Directory(directory) => directory.borrow().for_each_file(visit),
            }
        }
    }
}
