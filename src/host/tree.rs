//! The machine's files, or a copy of them in a directory. Paths are absolute, as on the machine.
//!
//! In a copy the kernel resolves each path as if the directory were the root, so no symbolic link leads out.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};
use rustix::fs::{Dir, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// The mount table of a host with thousands of containers fits.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// The kernel gives up on a confined path with `..` whenever anything is renamed meanwhile.
const MAX_ATTEMPTS: usize = 1000;

pub(crate) struct Tree {
    copy: Option<OwnedFd>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {error}", path.display())]
pub(super) struct Unreadable {
    path: PathBuf,
    error: io::Error,
}

impl Unreadable {
    pub(super) fn malformed(path: impl AsRef<Path>) -> Self {
        Self { path: path.as_ref().into(), error: io::Error::other("its content is not as expected") }
    }

    pub(super) fn is_absent(&self) -> bool {
        matches!(self.error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.error.kind() == ErrorKind::ResourceBusy
    }

    pub(super) fn is_denied(&self) -> bool {
        self.error.kind() == ErrorKind::PermissionDenied
    }
}

impl Tree {
    pub(crate) fn new(root: Option<&Path>) -> Result<Self> {
        let Some(root) = root else { return Ok(Self { copy: None }) };
        let copy = rustix::fs::open(root, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).with_context(
            || format!("cannot open {root:?} (give --root a directory that holds proc and sys)"),
        )?;
        let tree = Self { copy: Some(copy) };
        tree.open("/", OFlags::DIRECTORY).with_context(|| {
            format!("cannot keep paths within {root:?} (--root needs openat2, of Linux 5.6)")
        })?;
        Ok(tree)
    }

    pub(super) fn is_copy(&self) -> bool {
        self.copy.is_some()
    }

    pub(super) fn open(&self, path: impl AsRef<Path>, flags: OFlags) -> io::Result<File> {
        // A named pipe in a copy must not hold us up.
        let (path, flags) = (path.as_ref(), flags | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY);
        let mode = Mode::from(if flags.contains(OFlags::CREATE) { 0o644 } else { 0 });
        let Some(root) = &self.copy else { return Ok(rustix::fs::open(path, flags, mode)?.into()) };
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let mut attempts = (0..MAX_ATTEMPTS).map(|_| rustix::fs::openat2(root, path, flags, mode, confined));
        let opened = attempts.find(|attempt| !matches!(attempt, Err(Errno::AGAIN)));
        Ok(opened.unwrap_or(Err(Errno::AGAIN))?.into())
    }

    /// Without the blanks at its ends.
    pub(super) fn read(&self, path: impl AsRef<Path>) -> Result<String, Unreadable> {
        let read = |file: File| {
            if !file.metadata()?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            let mut bytes = Vec::new();
            file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
            Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
        };
        let text = self.open(&path, OFlags::RDONLY).and_then(read);
        text.map_err(|error| Unreadable { path: path.as_ref().into(), error })
    }

    pub(super) fn number<T: FromStr>(&self, path: impl AsRef<Path>) -> Result<T, Unreadable> {
        self.read(&path)?.parse().map_err(|_| Unreadable::malformed(path))
    }

    /// The rest of the line that starts with `key`.
    pub(super) fn field(&self, path: impl AsRef<Path>, key: &str) -> Result<String, Unreadable> {
        let text = self.read(&path)?;
        let value = text.lines().find_map(|line| line.strip_prefix(key));
        value.map(|value| value.trim().to_owned()).ok_or_else(|| Unreadable::malformed(path))
    }

    /// The names in a directory, with `cpu2` before `cpu10`.
    pub(super) fn list(&self, path: impl AsRef<Path>) -> Result<Vec<String>, Unreadable> {
        let list = |dir: File| -> io::Result<Vec<String>> {
            let names = Dir::new(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            names.collect()
        };
        let names = self.open(&path, OFlags::DIRECTORY).and_then(list);
        let mut names = names.map_err(|error| Unreadable { path: path.as_ref().into(), error })?;
        names.retain(|name| name != "." && name != "..");
        names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        Ok(names)
    }

    /// Opens a directory, and first makes it and those above it durably if they are missing.
    pub(super) fn create_dir(&self, path: &Path) -> io::Result<File> {
        match (self.open(path, OFlags::DIRECTORY), path.parent().zip(path.file_name())) {
            (Err(error), Some((parent, name))) if error.kind() == ErrorKind::NotFound => {
                let parent = self.create_dir(parent)?;
                match rustix::fs::mkdirat(&parent, name, Mode::from(0o755)) {
                    Ok(()) | Err(Errno::EXIST) => parent.sync_all()?,
                    Err(error) => return Err(error.into()),
                }
                self.open(path, OFlags::DIRECTORY)
            }
            (opened, _) => opened,
        }
    }
}

/// The value in force of a file that may list its choices, as in `none [mq-deadline] kyber`.
pub(super) fn chosen(text: &str) -> &str {
    text.split_once('[').and_then(|(_, rest)| rest.split_once(']')).map_or(text, |(chosen, _)| chosen)
}
