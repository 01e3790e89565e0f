//! One data directory: its lock, and the identity file that says whose it is and in which format.
//!
//! Nothing is written to a directory that is not empty or ours. A crash at any point of the first start
//! leaves a directory that the next start accepts.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::log::partitions_dir;
use crate::quorum::{id_text, new_id};
use crate::types::{BrokerEpoch, BrokerId};

const FORMAT_VERSION: u64 = 2;
pub(super) const IDENTITY: &str = "identity.json";
pub(super) const IDENTITY_DRAFT: &str = "identity.json.new";
pub(super) const METADATA: &str = "metadata.redb";
/// Holds the broker epoch of a run whose shards all stopped cleanly, until the next run serves.
const CLEAN_STOP: &str = "clean-stop";
/// Names what `partitions` holds. With a new one, the cluster knows that the records are lost.
pub(super) const RECORDS_ID: &str = "records-id";
/// What a directory may hold and still count as empty.
const HARMLESS: [&str; 5] = [IDENTITY_DRAFT, "lost+found", ".snapshot", ".keep", ".gitkeep"];
const ELSEWHERE: &str = "set log.dirs to a new or empty directory";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub(super) format_version: u64,
    /// Random, so that a directory which was emptied is never taken for what it was.
    pub(super) directory_id: String,
    /// None until the node has founded or joined a cluster.
    pub(super) cluster_id: Option<String>,
    pub(super) node_id: i32,
    /// The directory has been whole once, so whatever it lacks is a loss and not a first start.
    pub(super) initialised: bool,
    /// It has held a controller's metadata.
    pub(super) voter: bool,
    /// Absent in the main directory, which is where a controller keeps the metadata.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) extra: Option<Extra>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Extra {
    /// Where the main directory was last seen.
    pub(super) metadata_in: String,
}

impl Identity {
    /// For the main directory of a new node.
    pub(super) fn new(node_id: BrokerId) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            directory_id: id_text(new_id()),
            cluster_id: None,
            node_id: node_id.0,
            initialised: false,
            voter: false,
            extra: None,
        }
    }

    /// None if the text is damaged.
    pub(super) fn directory_bytes(&self) -> Option<[u8; 16]> {
        URL_SAFE_NO_PAD.decode(&self.directory_id).ok()?.try_into().ok()
    }
}

pub(super) struct DataDir {
    root: PathBuf,
    /// None while the directory is empty.
    identity: Option<Identity>,
    /// The lock is on the directory itself, so there is no file to go stale or to be deleted.
    handle: File,
}

impl DataDir {
    /// Creates the directory if need be, locks it until the result is dropped, and checks that it is empty or
    /// this node's.
    pub(super) fn open(path: &Path, node_id: BrokerId) -> Result<DataDir> {
        let (root, handle) = create_and_lock(path)?;
        let identity = check_contents(&root, node_id)?;
        let dir = DataDir { root, identity, handle };
        dir.warn_if_in_memory();
        Ok(dir)
    }

    pub(super) fn identity(&self) -> Option<&Identity> {
        self.identity.as_ref()
    }

    pub(super) fn extra(&self) -> Option<&Extra> {
        self.identity()?.extra.as_ref()
    }

    pub(super) fn holds_metadata(&self) -> bool {
        self.identity().is_some_and(|identity| identity.extra.is_none())
    }

    /// An absolute path.
    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn metadata_path(&self) -> PathBuf {
        self.root.join(METADATA)
    }

    pub(super) fn set_identity(&mut self, identity: Identity) -> Result<()> {
        if self.identity() != Some(&identity) {
            self.store(IDENTITY, &(serde_json::to_string_pretty(&identity)? + "\n"))?;
            self.identity = Some(identity);
        }
        Ok(())
    }

    pub(super) fn mark_initialised(&mut self, has_metadata: bool) -> Result<()> {
        let Some(identity) = self.identity.clone() else { return Ok(()) };
        if !identity.initialised || self.records_id().is_none() {
            let made = fs::create_dir_all(partitions_dir(&self.root)).and_then(|()| self.handle.sync_all());
            made.and_then(|()| sync_ancestors(&self.root)).with_context(|| cannot_write(&self.root))?;
            self.store(RECORDS_ID, &format!("{}\n", id_text(new_id())))?;
        }
        self.set_identity(Identity { initialised: true, voter: identity.voter || has_metadata, ..identity })
    }

    pub(super) fn records_id(&self) -> Option<String> {
        Some(fs::read_to_string(self.root.join(RECORDS_ID)).ok()?.trim().to_owned())
    }

    /// A marker that cannot be read counts as none, which is the safe side.
    pub(super) fn clean_stop(&self) -> Option<BrokerEpoch> {
        fs::read_to_string(self.root.join(CLEAN_STOP)).ok()?.trim().parse().ok().map(BrokerEpoch)
    }

    pub(super) fn set_clean_stop(&self, epoch: Option<BrokerEpoch>) -> Result<()> {
        match epoch {
            Some(epoch) => self.store(CLEAN_STOP, &format!("{epoch}\n")),
            None => match fs::remove_file(self.root.join(CLEAN_STOP)) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                removed => {
                    removed.and_then(|()| self.handle.sync_all()).with_context(|| cannot_write(&self.root))
                }
            },
        }
    }

    /// Replaces a file atomically and durably. One that has this content needs no free space.
    pub(super) fn store(&self, name: &str, content: &str) -> Result<()> {
        let (path, draft) = (self.root.join(name), self.root.join(format!("{name}.new")));
        let replace = || {
            if fs::read(&path).ok().as_deref() != Some(content.as_bytes()) {
                let mut file = File::create(&draft)?;
                file.write_all(content.as_bytes())?;
                file.sync_all()?;
                fs::rename(&draft, &path)?;
            }
            self.handle.sync_all()
        };
        replace().with_context(|| cannot_write(&self.root))
    }

    pub(super) fn check_metadata(&self) -> Result<()> {
        let path = self.metadata_path();
        let size_bytes = match fs::metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            other => Some(other.with_context(|| format!("cannot read {path:?}"))?.len()),
        };
        if self.identity().is_some_and(|identity| identity.voter) {
            ensure!(
                size_bytes.is_some_and(|size_bytes| size_bytes > 0),
                "{path:?}, which lists the topics, is missing or empty: if there are other voters, {ELSEWHERE}. \
                 Restore it from a backup only if this is the only one"
            );
        } else if size_bytes.is_some() {
            // The first start as a controller ended before it voted, and may have left half a file.
            fs::remove_file(&path).with_context(|| cannot_write(&self.root))?;
        }
        Ok(())
    }

    fn warn_if_in_memory(&self) {
        if rustix::fs::fstatfs(&self.handle).is_ok_and(|stats| stats.f_type == libc::TMPFS_MAGIC) {
            tracing::warn!(
                "the data directory {:?} is on tmpfs, so records live in memory and a reboot loses them: \
                 set log.dirs to a directory on a disk",
                self.root
            );
        }
    }
}

fn cannot_write(root: &Path) -> String {
    format!(
        "cannot write to the data directory {root:?} (check its owner and free space, or change log.dirs)"
    )
}

fn cannot_create(path: &Path) -> String {
    format!("cannot create the data directory {path:?} (create it for this user, or change log.dirs)")
}

/// Whether a start by this user would accept the directory at an absolute path. Nothing is written or locked.
pub(crate) fn check_usable(path: &Path, node_id: BrokerId) -> Result<()> {
    let existing = path.ancestors().find(|path| path.exists()).unwrap_or(path);
    check_not_a_file(existing)?;
    let writable = rustix::fs::access(existing, rustix::fs::Access::WRITE_OK);
    if existing != path {
        return writable.with_context(|| cannot_create(path));
    }
    writable.with_context(|| cannot_write(path))?;
    check_contents(path, node_id).map(drop)
}

/// Whether a broker runs on the directory. If none does, this holds the lock for an instant.
pub(crate) fn is_locked(path: &Path) -> bool {
    path.is_dir()
        && File::open(path).is_ok_and(|dir| matches!(dir.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn check_not_a_file(path: &Path) -> Result<()> {
    ensure!(path.is_dir() || !path.exists(), "the data directory {path:?} is not a directory: {ELSEWHERE}");
    Ok(())
}

fn check_contents(root: &Path, node_id: BrokerId) -> Result<Option<Identity>> {
    let identity = read_identity(root)?;
    match &identity {
        None => check_empty(root)?,
        Some(identity) => check_ours(root, identity, node_id)?,
    }
    Ok(identity)
}

fn create_and_lock(path: &Path) -> Result<(PathBuf, File)> {
    check_not_a_file(path)?;
    let root =
        fs::create_dir_all(path).and_then(|()| path.canonicalize()).with_context(|| cannot_create(path))?;
    rustix::fs::access(&root, rustix::fs::Access::WRITE_OK).with_context(|| cannot_write(&root))?;
    let handle = File::open(&root).with_context(|| cannot_write(&root))?;
    match lock(&root, &handle) {
        Ok(()) => Ok((root, handle)),
        Err(TryLockError::WouldBlock) => bail!(
            "the data directory {root:?} is locked by another process, probably a running corelog: \
             stop that one, or change log.dirs"
        ),
        Err(TryLockError::Error(error)) => {
            bail!("cannot lock the data directory {root:?}: {error}: set log.dirs to a local file system")
        }
    }
}

/// Waits up to a second for another process's `is_locked` to let go, and not at all for a broker.
fn lock(root: &Path, handle: &File) -> Result<(), TryLockError> {
    for _ in 0..100 {
        match handle.try_lock() {
            Err(TryLockError::WouldBlock) if !is_locked(root) => {
                std::thread::sleep(Duration::from_millis(10))
            }
            locked => return locked,
        }
    }
    handle.try_lock()
}

/// Any directory on the way to `root` may have been made by this start, or by one that crashed.
fn sync_ancestors(root: &Path) -> io::Result<()> {
    // One that we cannot write to got no entry from us, and its file system may refuse a sync.
    let ours = |directory: &&Path| rustix::fs::access(*directory, rustix::fs::Access::WRITE_OK).is_ok();
    let mut directories = root.ancestors().skip(1).take_while(ours).filter_map(|path| File::open(path).ok());
    directories.try_for_each(|directory| directory.sync_all())
}

fn read_identity(root: &Path) -> Result<Option<Identity>> {
    let path = root.join(IDENTITY);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            return Err(error).context(format!("cannot read {path:?} (run corelog as its owner)"));
        }
        other => other.with_context(|| format!("cannot read {path:?}"))?,
    };
    let damaged =
        || format!("{path:?} is damaged or is not corelog's (restore it from a backup, or {ELSEWHERE})");
    // The version comes first, since a newer format may have other fields.
    let fields: serde_json::Value = serde_json::from_slice(&bytes).with_context(damaged)?;
    let version = fields["format_version"].as_u64().filter(|&version| version > 0).with_context(damaged)?;
    ensure!(
        version <= FORMAT_VERSION,
        "the data directory {root:?} has format version {version}, which is newer than the version \
         {FORMAT_VERSION} that this corelog reads: run the newer corelog that wrote it, or {ELSEWHERE}"
    );
    ensure!(
        version == FORMAT_VERSION,
        "the data directory {root:?} has format version {version}, and this corelog reads only version \
         {FORMAT_VERSION}: run the older corelog that wrote it, or {ELSEWHERE}"
    );
    let identity: Identity = serde_json::from_value(fields).with_context(damaged)?;
    identity.directory_bytes().with_context(damaged)?;
    Ok(Some(identity))
}

fn check_ours(root: &Path, identity: &Identity, node_id: BrokerId) -> Result<()> {
    let owner = identity.node_id;
    ensure!(
        owner == node_id.0,
        "the data directory {root:?} belongs to node {owner}, and this is node {node_id}: \
         set node.id={owner}, or {ELSEWHERE}"
    );
    let (partitions, records_id) = (partitions_dir(root), root.join(RECORDS_ID));
    ensure!(
        !identity.initialised || partitions.is_dir() || !records_id.exists(),
        "{partitions:?}, which holds the records, is missing: mount it or put it back. To go on without them, and \
         have its partitions copied from other replicas or start again empty, remove the file {records_id:?}"
    );
    Ok(())
}

fn check_empty(root: &Path) -> Result<()> {
    ensure!(
        !root.join("meta.properties").exists(),
        "the data directory {root:?} is Kafka's (it has meta.properties), and corelog has another format: {ELSEWHERE}"
    );
    ensure!(
        !root.join(METADATA).exists() && !partitions_dir(root).exists(),
        "the data directory {root:?} has corelog's files but no {IDENTITY}: restore that from a backup, or {ELSEWHERE}"
    );
    let cannot_list = || format!("cannot list the data directory {root:?}");
    for entry in fs::read_dir(root).with_context(cannot_list)? {
        let name = entry.with_context(cannot_list)?.file_name();
        ensure!(
            HARMLESS.iter().any(|harmless| name == *harmless),
            "the data directory {root:?} is not corelog's and is not empty (it has {name:?}): {ELSEWHERE}"
        );
    }
    Ok(())
}
