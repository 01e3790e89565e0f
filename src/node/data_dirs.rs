//! The data directories as a set. The main one holds a note of each of the others, and a controller's metadata.
//!
//! The broker starts only with every noted directory, since the partitions of a missing one would come back
//! empty. A directory is noted after it has its identity and before it has records, so a crash while one is
//! added leaves a set that the next start accepts. A start that is refused has written nothing.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::data_dir::{DataDir, Extra, Identity};
use crate::types::{BrokerEpoch, BrokerId};

/// Followed by a directory's id. The file holds the path at which that directory was last seen.
const NOTE_PREFIX: &str = "directory-";

pub(crate) struct DataDirs {
    /// In the order of `log.dirs`.
    all: Vec<DataDir>,
    /// The place of the one with the metadata.
    main: usize,
}

impl DataDirs {
    /// Locks the directories until the result is dropped, checks that they are ours and complete, and takes
    /// in those that are new.
    pub(crate) fn open(paths: &[PathBuf], node_id: BrokerId) -> Result<DataDirs> {
        check_distinct(paths)?;
        let open_existing = |path: &PathBuf| path.exists().then(|| DataDir::open(path, node_id)).transpose();
        let existing: Vec<Option<DataDir>> = paths.iter().map(open_existing).collect::<Result<_>>()?;
        check_complete(&existing.iter().flatten().collect::<Vec<_>>())?;

        let create =
            |(dir, path): (Option<DataDir>, &PathBuf)| dir.map_or_else(|| DataDir::open(path, node_id), Ok);
        let mut all: Vec<DataDir> = existing.into_iter().zip(paths).map(create).collect::<Result<_>>()?;
        let main = all.iter().position(DataDir::holds_metadata).unwrap_or(0);
        let identity = all[main].identity().cloned().unwrap_or_else(|| Identity::new(node_id));
        all[main].set_identity(identity.clone())?;
        let metadata_in = all[main].root().to_string_lossy().into_owned();
        for (_, dir) in all.iter_mut().enumerate().filter(|(place, _)| *place != main) {
            let own = dir.identity().cloned().unwrap_or_else(|| Identity::new(node_id));
            let extra = Some(Extra { metadata_in: metadata_in.clone() });
            let cluster_id = identity.cluster_id.clone();
            dir.set_identity(Identity { cluster_id, extra, ..own })?;
        }
        Ok(DataDirs { all, main })
    }

    fn identities(&self) -> impl Iterator<Item = &Identity> {
        self.all.iter().filter_map(DataDir::identity)
    }

    pub(crate) fn cluster_id(&self) -> Option<String> {
        self.all[self.main].identity()?.cluster_id.clone()
    }

    /// The main directory comes first, and the next start completes what a crash leaves undone.
    pub(crate) fn set_cluster_id(&mut self, id: &str) -> Result<()> {
        for place in [self.main].into_iter().chain(0..self.all.len()) {
            let identity = self.all[place].identity().cloned().expect("given by `open`");
            self.all[place].set_identity(Identity { cluster_id: Some(id.to_owned()), ..identity })?;
        }
        Ok(())
    }

    /// Those of the directories in their order, and then those of their records.
    pub(crate) fn ids(&self) -> Vec<String> {
        let directories = self.identities().map(|identity| identity.directory_id.clone());
        directories.chain(self.all.iter().filter_map(DataDir::records_id)).collect()
    }

    pub(crate) fn main_id(&self) -> [u8; 16] {
        self.all[self.main].identity().and_then(Identity::directory_bytes).expect("checked by `open`")
    }

    /// The broker epoch of the last run, if it stopped cleanly.
    pub(crate) fn clean_stop(&self) -> Option<BrokerEpoch> {
        self.all[self.main].clean_stop()
    }

    pub(crate) fn set_clean_stop(&self, epoch: Option<BrokerEpoch>) -> Result<()> {
        self.all[self.main].set_clean_stop(epoch)
    }

    /// Absolute paths, in the order of `log.dirs`.
    pub(crate) fn roots(&self) -> Vec<PathBuf> {
        self.all.iter().map(|dir| dir.root().to_owned()).collect()
    }

    /// For a controller, which must not have lost the file. A node that is only a broker leaves it alone.
    pub(crate) fn metadata_path(&self) -> Result<PathBuf> {
        self.all[self.main].check_metadata().map(|()| self.all[self.main].metadata_path())
    }

    /// Records which directories belong together, and that a controller's metadata file is whole. It must be
    /// called before the node votes or serves: until then, the next start discards that file.
    pub(crate) fn mark_initialised(&mut self, is_controller: bool) -> Result<()> {
        for dir in &mut self.all {
            dir.mark_initialised(is_controller && dir.holds_metadata())?;
        }
        let main = &self.all[self.main];
        for (dir, id) in self.all.iter().zip(self.ids()).filter(|(dir, _)| dir.extra().is_some()) {
            main.store(&format!("{NOTE_PREFIX}{id}"), &format!("{}\n", dir.root().display()))?;
        }
        Ok(())
    }
}

pub(crate) fn check_distinct(paths: &[PathBuf]) -> Result<()> {
    let resolved: Vec<PathBuf> = paths.iter().map(|path| resolve(path)).collect();
    for (place, (path, real)) in paths.iter().zip(&resolved).enumerate() {
        for (earlier, earlier_real) in paths.iter().zip(&resolved).take(place) {
            ensure!(
                real != earlier_real,
                "log.dirs names one directory twice, as {earlier:?} and {path:?}: remove one"
            );
            ensure!(
                !real.starts_with(earlier_real) && !earlier_real.starts_with(real),
                "log.dirs names {earlier:?} and {path:?}, and one is inside the other: give each its own place"
            );
        }
    }
    Ok(())
}

/// The real path, as far as it exists.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let real = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.clone())
}

/// Whether the directories that have an identity are one broker's, with none left out.
fn check_complete(dirs: &[&DataDir]) -> Result<()> {
    let known: Vec<_> = dirs.iter().filter_map(|dir| Some((dir.root(), dir.identity()?))).collect();
    let Some(&(first, first_identity)) = known.first() else { return Ok(()) };
    let (member, cluster_id) = known
        .iter()
        .find_map(|&(root, identity)| Some((root, Some(identity.cluster_id.as_ref()?))))
        .unwrap_or((first, None));
    // The main directory goes by no id.
    let mut by_id = HashMap::new();
    for &(root, identity) in &known {
        ensure!(
            identity.cluster_id.is_none() || identity.cluster_id.as_ref() == cluster_id,
            "the data directories {member:?} and {root:?} belong to different clusters: remove one from log.dirs"
        );
        if let Some(other) =
            by_id.insert(identity.extra.as_ref().map(|_| identity.directory_id.as_str()), root)
        {
            bail!("the data directories {other:?} and {root:?} are copies of one: remove one from log.dirs");
        }
    }
    let Some(main) = by_id.get(&None) else {
        let lost = first_identity.extra.as_ref().map_or("", |extra| &extra.metadata_in);
        bail!(
            "the data directory {first:?} belongs with {lost:?}, which lists the topics and is missing, emptied or \
             not in log.dirs: mount it and name it in log.dirs. If it is lost, empty the others on a node of a \
             cluster, and restore it from a backup on a single node"
        );
    };
    let has_joined = known.iter().any(|(root, identity)| root == main && identity.cluster_id.is_some());
    ensure!(
        has_joined || cluster_id.is_none(),
        "the data directories {member:?} and {main:?} belong to different nodes: remove one from log.dirs"
    );
    let cannot_list = || format!("cannot list the data directory {main:?}");
    for entry in fs::read_dir(main).with_context(cannot_list)? {
        let note = entry.with_context(cannot_list)?.path();
        let id = note.file_name().and_then(|name| name.to_str()?.strip_prefix(NOTE_PREFIX));
        // A name with an extension is a draft.
        if id.is_some() && note.extension().is_none() && !by_id.contains_key(&id) {
            bail!(
                "the data directory {:?} is missing, emptied or not in log.dirs: mount it or restore it from a \
                 backup, and name it in log.dirs. To go on without it, and have the partitions that it holds \
                 start again empty, remove the file {note:?}",
                fs::read_to_string(&note).unwrap_or_default().trim_end()
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
