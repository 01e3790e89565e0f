//! The data directories as a set. One holds the metadata, and a note of each of the others.
//!
//! The broker starts only with every noted directory, since the partitions of a missing one would come back
//! empty. A directory is noted after it has its identity and before it has records, so a crash while one is
//! added leaves a set that the next start accepts. A start that is refused has written nothing.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::data_dir::{DataDir, Extra, Identity, new_id};
use crate::types::BrokerId;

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
        all[main].check_metadata()?;
        let metadata_in = all[main].root().to_string_lossy().into_owned();
        for (_, dir) in all.iter_mut().enumerate().filter(|(place, _)| *place != main) {
            let id = dir.extra().map_or_else(new_id, |extra| extra.id.clone());
            let initialised = dir.identity().is_some_and(|own| own.initialised);
            let extra = Some(Extra { id, metadata_in: metadata_in.clone() });
            dir.set_identity(Identity { initialised, extra, ..identity.clone() })?;
        }
        Ok(DataDirs { all, main })
    }

    pub(crate) fn cluster_id(&self) -> &str {
        &self.all[self.main].identity().expect("given by `open`").cluster_id
    }

    /// Absolute paths, in the order of `log.dirs`.
    pub(crate) fn roots(&self) -> Vec<PathBuf> {
        self.all.iter().map(|dir| dir.root().to_owned()).collect()
    }

    pub(crate) fn metadata_path(&self) -> PathBuf {
        self.all[self.main].metadata_path()
    }

    /// Records that the metadata file is whole, and which directories belong to it. It must be called before
    /// any client is served: until then, the next start discards that file.
    pub(crate) fn mark_initialised(&mut self) -> Result<()> {
        self.all.iter_mut().try_for_each(DataDir::mark_initialised)?;
        let main = &self.all[self.main];
        for (dir, extra) in self.all.iter().filter_map(|dir| Some((dir, dir.extra()?))) {
            main.store(&format!("{NOTE_PREFIX}{}", extra.id), &format!("{}\n", dir.root().display()))?;
        }
        Ok(())
    }
}

fn check_distinct(paths: &[PathBuf]) -> Result<()> {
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
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let real = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.clone())
}

/// Whether the directories that have an identity are one broker's, with none left out.
fn check_complete(dirs: &[&DataDir]) -> Result<()> {
    let known: Vec<_> = dirs.iter().filter_map(|dir| Some((dir.root(), dir.identity()?))).collect();
    let Some(&(first, first_identity)) = known.first() else { return Ok(()) };
    // The directory with the metadata has no id.
    let mut by_id = HashMap::new();
    for &(root, identity) in &known {
        ensure!(
            identity.cluster_id == first_identity.cluster_id,
            "the data directories {first:?} and {root:?} belong to different clusters: remove one from log.dirs"
        );
        if let Some(other) = by_id.insert(identity.extra.as_ref().map(|extra| extra.id.as_str()), root) {
            bail!("the data directories {other:?} and {root:?} are copies of one: remove one from log.dirs");
        }
    }
    let Some(main) = by_id.get(&None) else {
        let lost = first_identity.extra.as_ref().map_or("", |extra| &extra.metadata_in);
        bail!(
            "the data directory {first:?} belongs with {lost:?}, which lists the topics and is missing, emptied or \
             not in log.dirs: mount it or restore it from a backup, and name it in log.dirs"
        );
    };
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
