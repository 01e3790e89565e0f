//! The file of the values that were in force before the first `--apply` since the machine started.
//!
//! It is replaced atomically and durably, by one command at a time.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{AtFlags, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::host::Tree;

const FORMAT_VERSION: u64 = 1;
/// Not under `/var/lib/corelog`, which is a data directory and may hold nothing else.
const DIRECTORY: &str = "/var/lib/corelog-tune";
const NAME: &str = "saved.json";
const DRAFT: &str = "saved.json.new";

#[derive(Serialize, Deserialize)]
struct Content {
    format_version: u64,
    boot_id: Option<String>,
    network_namespace: Option<String>,
    values: BTreeMap<String, String>,
}

pub(super) struct Saved<'a> {
    tree: &'a Tree,
    /// Locked.
    directory: File,
    boot_id: Option<String>,
    /// Each has its own values of most settings in `/proc/sys/net`.
    network_namespace: Option<String>,
    /// By path.
    pub(super) values: BTreeMap<String, String>,
    /// The file is of an earlier boot. Its values are left out: the kernel has forgotten the changes, and a
    /// disk's name may now be another's.
    pub(super) is_stale: bool,
}

pub(crate) fn path() -> String {
    format!("{DIRECTORY}/{NAME}")
}

fn cannot_write() -> String {
    format!("cannot write the old values to {} (run as root, with room on that file system)", path())
}

/// As `lsns` and `readlink` show it: `net:[4026531840]`.
fn network_namespace(tree: &Tree) -> Option<String> {
    let links = tree.open("/proc/self/ns", OFlags::DIRECTORY).ok()?;
    rustix::fs::readlinkat(links, "net", Vec::new()).ok()?.into_string().ok()
}

impl<'a> Saved<'a> {
    pub(super) fn exists(tree: &Tree) -> bool {
        !tree.read(path()).is_err_and(|error| error.is_absent())
    }

    pub(super) fn lock(tree: &'a Tree) -> Result<Self> {
        let directory = tree.create_dir(Path::new(DIRECTORY)).with_context(cannot_write)?;
        match directory.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another `corelog tune` is at work: wait for it to end"),
            locked => locked.with_context(cannot_write)?,
        }
        let boot_id = tree.read("/proc/sys/kernel/random/boot_id").ok();
        let network_namespace = network_namespace(tree);
        let mut saved =
            Self { tree, directory, boot_id, network_namespace, values: BTreeMap::new(), is_stale: false };
        let content = match tree.read(path()) {
            Err(error) if error.is_absent() => return Ok(saved),
            text => parse(&text?)?,
        };
        saved.is_stale = content.boot_id.zip(saved.boot_id.as_ref()).is_some_and(|(then, now)| then != *now);
        if saved.is_stale {
            return Ok(saved);
        }
        if let Some((then, now)) = content.network_namespace.zip(saved.network_namespace.as_ref()) {
            ensure!(
                then == *now,
                "the values in {} were saved in the network namespace {then:?}, and this is {now:?}: run \
                 `corelog tune` in that one (`lsns -t net` lists them), or reboot if it is gone",
                path()
            );
        }
        saved.values = content.values;
        Ok(saved)
    }

    /// With no values, removes the file.
    pub(super) fn store(&self) -> Result<()> {
        let stored = if self.values.is_empty() { self.remove(NAME) } else { self.replace() };
        stored.and_then(|()| self.directory.sync_all()).with_context(cannot_write)
    }

    fn replace(&self) -> io::Result<()> {
        let text = serde_json::to_string_pretty(&Content {
            format_version: FORMAT_VERSION,
            boot_id: self.boot_id.clone(),
            network_namespace: self.network_namespace.clone(),
            values: self.values.clone(),
        })?;
        self.remove(DRAFT)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let mut draft = self.tree.open(Path::new(DIRECTORY).join(DRAFT), flags)?;
        draft.write_all((text + "\n").as_bytes())?;
        draft.sync_all()?;
        Ok(rustix::fs::renameat(&self.directory, DRAFT, &self.directory, NAME)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match rustix::fs::unlinkat(&self.directory, name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }
}

fn parse(text: &str) -> Result<Content> {
    let damaged =
        || format!("{} is damaged (repair it, or remove it and reboot to get the old values back)", path());
    // The version comes first, since another format may have other fields.
    let fields: serde_json::Value = serde_json::from_str(text).with_context(damaged)?;
    let version = fields["format_version"].as_u64().with_context(damaged)?;
    ensure!(
        version == FORMAT_VERSION,
        "{} has format version {version}, and this corelog reads version {FORMAT_VERSION}: run \
         `corelog tune --revert` with the corelog that wrote it",
        path()
    );
    let content: Content = serde_json::from_value(fields).with_context(damaged)?;
    for path in content.values.keys() {
        let is_setting =
            (path.starts_with("/proc/sys/") || path.starts_with("/sys/")) && !path.contains("/..");
        ensure!(is_setting, "{}: {path:?} is not a kernel setting", damaged());
    }
    Ok(content)
}
