//! The data directory: its lock, and the identity file that says whose it is and in which format.
//!
//! Nothing is written to a directory that is not empty or ours. A crash at any point of the first start
//! leaves a directory that the next start accepts.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::types::BrokerId;

const FORMAT_VERSION: u64 = 1;
const IDENTITY: &str = "identity.json";
const IDENTITY_DRAFT: &str = "identity.json.new";
const METADATA: &str = "metadata.redb";
/// What a directory may hold and still count as empty.
const HARMLESS: [&str; 5] = [IDENTITY_DRAFT, "lost+found", ".snapshot", ".keep", ".gitkeep"];
const ELSEWHERE: &str = "set log.dirs to a new or empty directory";

#[derive(Debug, Serialize, Deserialize)]
struct Identity {
    format_version: u64,
    cluster_id: String,
    node_id: i32,
    /// The metadata file has been whole once, so its absence is a loss and not a first start.
    initialised: bool,
}

#[derive(Debug)]
pub(crate) struct DataDir {
    root: PathBuf,
    identity: Identity,
    /// The lock is on the directory itself, so there is no file to go stale or to be deleted.
    handle: File,
}

impl DataDir {
    /// Creates the directory if need be, locks it until the result is dropped, and checks that it is ours.
    pub(crate) fn open(path: &Path, node_id: BrokerId) -> Result<DataDir> {
        let (root, handle) = create_and_lock(path)?;
        let stored = read_identity(&root)?;
        let is_new = stored.is_none();
        if is_new {
            check_empty(&root)?;
        }
        let identity = stored.unwrap_or_else(|| Identity {
            format_version: FORMAT_VERSION,
            cluster_id: new_cluster_id(),
            node_id: node_id.0,
            initialised: false,
        });
        ensure!(
            identity.node_id == node_id.0,
            "the data directory {root:?} belongs to node {owner}, and this is node {node_id}: \
             set node.id={owner}, or {ELSEWHERE}",
            owner = identity.node_id
        );
        let dir = DataDir { root, identity, handle };
        if is_new {
            dir.store_identity().with_context(|| cannot_write(&dir.root))?;
        }
        dir.check_metadata()?;
        dir.warn_if_in_memory();
        Ok(dir)
    }

    pub(crate) fn cluster_id(&self) -> &str {
        &self.identity.cluster_id
    }

    /// An absolute path.
    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn metadata_path(&self) -> PathBuf {
        self.root.join(METADATA)
    }

    /// Records that the metadata file is whole. It must be called before any client is served: until
    /// then, the next start discards that file.
    pub(crate) fn mark_initialised(&mut self) -> Result<()> {
        if self.identity.initialised {
            return Ok(());
        }
        self.identity.initialised = true;
        let stored = self.handle.sync_all().and_then(|()| sync_ancestors(&self.root));
        stored.and_then(|()| self.store_identity()).with_context(|| cannot_write(&self.root))
    }

    fn store_identity(&self) -> io::Result<()> {
        let draft = self.root.join(IDENTITY_DRAFT);
        let mut file = File::create(&draft)?;
        file.write_all((serde_json::to_string_pretty(&self.identity)? + "\n").as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, self.root.join(IDENTITY))?;
        self.handle.sync_all()
    }

    fn check_metadata(&self) -> Result<()> {
        let path = self.metadata_path();
        let size_bytes = match fs::metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            other => Some(other.with_context(|| format!("cannot read {path:?}"))?.len()),
        };
        if self.identity.initialised {
            ensure!(
                size_bytes.is_some_and(|size_bytes| size_bytes > 0),
                "{path:?}, which lists the topics, is missing or empty: restore it from a backup, or {ELSEWHERE}"
            );
        } else if size_bytes.is_some() {
            // The first start ended before it served anyone, and may have left half a file.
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

fn create_and_lock(path: &Path) -> Result<(PathBuf, File)> {
    ensure!(path.is_dir() || !path.exists(), "the data directory {path:?} is not a directory: {ELSEWHERE}");
    let root = fs::create_dir_all(path).and_then(|()| path.canonicalize()).with_context(|| {
        format!("cannot create the data directory {path:?} (create it for this user, or change log.dirs)")
    })?;
    rustix::fs::access(&root, rustix::fs::Access::WRITE_OK).with_context(|| cannot_write(&root))?;
    let handle = File::open(&root).with_context(|| cannot_write(&root))?;
    match handle.try_lock() {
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
        other => other.with_context(|| format!("cannot read {path:?} (run corelog as its owner)"))?,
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
    serde_json::from_value(fields).map(Some).with_context(damaged)
}

fn check_empty(root: &Path) -> Result<()> {
    ensure!(
        !root.join("meta.properties").exists(),
        "the data directory {root:?} is Kafka's (it has meta.properties), and corelog has another format: {ELSEWHERE}"
    );
    ensure!(
        !root.join(METADATA).exists(),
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

/// In Kafka's form. One that began with a dash would read as an option on a command line.
fn new_cluster_id() -> String {
    loop {
        let id = URL_SAFE_NO_PAD.encode(uuid::Uuid::new_v4().as_bytes());
        if !id.starts_with('-') {
            return id;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODE: BrokerId = BrokerId(1);

    fn initialise(path: &Path) -> String {
        let mut dir = DataDir::open(path, NODE).unwrap();
        fs::write(dir.metadata_path(), "topics").unwrap();
        dir.mark_initialised().unwrap();
        dir.cluster_id().to_owned()
    }

    fn refusal(path: &Path) -> String {
        format!("{:#}", DataDir::open(path, NODE).unwrap_err())
    }

    #[test]
    fn a_directory_keeps_its_cluster_id_and_its_metadata() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("made/on/demand");
        let cluster_id = initialise(&path);
        let dir = DataDir::open(&path, NODE).unwrap();
        assert_eq!((dir.cluster_id(), cluster_id.len()), (cluster_id.as_str(), 22));
        assert_eq!(fs::read(dir.metadata_path()).unwrap(), b"topics");
    }

    #[test]
    fn a_crash_during_the_first_start_leaves_a_usable_directory() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("lost+found")).unwrap();
        fs::write(root.path().join(IDENTITY_DRAFT), "{\"format_ver").unwrap();
        let metadata_path = DataDir::open(root.path(), NODE).unwrap().metadata_path();
        fs::write(&metadata_path, "half a header").unwrap();
        DataDir::open(root.path(), NODE).unwrap();
        assert!(!metadata_path.exists());
    }

    #[test]
    fn a_lost_or_damaged_file_is_not_taken_for_a_first_start() {
        for (file, content, cause) in [
            (METADATA, None, "missing or empty"),
            (METADATA, Some(""), "missing or empty"),
            (IDENTITY, None, "no identity.json"),
            (IDENTITY, Some(""), "damaged"),
            (IDENTITY, Some("{\"format_version\": 1}"), "damaged"),
        ] {
            let root = tempfile::tempdir().unwrap();
            initialise(root.path());
            let path = root.path().join(file);
            content.map_or_else(|| fs::remove_file(&path), |content| fs::write(&path, content)).unwrap();
            let message = refusal(root.path());
            assert!(message.contains(cause) && message.contains("backup"), "{message}");
        }
    }
}
