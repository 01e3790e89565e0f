//! The simulated file system's operations, with their delays, faults and rules.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use fastrand::Rng;
use rustix::io::Errno;

use super::Sim;
use super::directory::{Directory, Node, Relink};
use super::inode::{Change, Inode, Write};
use crate::env::{Access, BLOCK_BYTES, Disk, File};

/// Files are not sparse here, so a hole takes memory.
const MAX_HOLE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Faults {
    /// One write in this many fails with EIO. Zero means none.
    pub(crate) write_error_one_in: usize,
    /// The same for syncs. A failed sync of a file may lose its unsynced changes for good.
    pub(crate) sync_error_one_in: usize,
    /// Files cannot grow beyond this in all.
    pub(crate) capacity_bytes: usize,
    /// Each operation takes up to this much longer.
    pub(crate) lag_us: usize,
    /// The files and directories whose syncs, and synced writes, report success and make nothing durable.
    pub(crate) ignores_sync: fn(&Path) -> bool,
    /// The blocks, by file and position, that fail every read with EIO.
    pub(crate) is_unreadable: fn(&Path, u64) -> bool,
}

impl Default for Faults {
    fn default() -> Self {
        Self {
            write_error_one_in: 0,
            sync_error_one_in: 0,
            capacity_bytes: 1 << 40,
            lag_us: 0,
            ignores_sync: |_| false,
            is_unreadable: |_, _| false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Read { position: u64 },
    Write { position: u64 },
    Sync,
    Rename,
    Remove,
    WriteError,
    SyncError,
    NoSpace,
}

/// Something that the disk was asked to do, or an error that it gave.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Event {
    pub(crate) operation: Operation,
    pub(crate) path: Rc<Path>,
    /// Whether it came from a task that `Env::spawn` started.
    pub(crate) in_background: bool,
}

pub(super) struct Drive {
    root: Rc<RefCell<Directory>>,
    pub(super) faults: Cell<Faults>,
    used_bytes: Cell<usize>,
    open_files: Cell<usize>,
    events: RefCell<Vec<Event>>,
}

impl Drive {
    pub(super) fn new() -> Self {
        Self {
            root: Rc::default(),
            faults: Cell::default(),
            used_bytes: Cell::new(0),
            open_files: Cell::new(0),
            events: RefCell::default(),
        }
    }

    pub(super) fn end_process(&self, rng: &mut Rng) {
        self.root.borrow().for_each_file(&mut |file| file.end_process(rng));
        self.recount();
    }

    pub(super) fn cut_power(&self, rng: &mut Rng) {
        self.root.borrow_mut().cut_power(rng);
        self.recount();
    }

    fn recount(&self) {
        self.used_bytes.set(0);
        self.root.borrow().for_each_file(&mut |file| {
            file.removed = false;
            self.used_bytes.update(|used| used + file.bytes.len());
        });
    }

    fn free_bytes(&self) -> usize {
        self.faults.get().capacity_bytes.saturating_sub(self.used_bytes.get())
    }

    fn find(&self, path: &Path) -> io::Result<Node> {
        let path = path.to_str().and_then(|path| path.strip_prefix('/')).expect("an absolute path");
        path.split_terminator('/').try_fold(Node::Directory(self.root.clone()), |node, name| match node {
            Node::Directory(directory) => Ok(directory.borrow().names.get(name).ok_or(Errno::NOENT)?.clone()),
            Node::File(_) => Err(Errno::NOTDIR.into()),
        })
    }

    fn directory(&self, path: &Path) -> io::Result<Rc<RefCell<Directory>>> {
        match self.find(path)? {
            Node::Directory(directory) => Ok(directory),
            Node::File(_) => Err(Errno::NOTDIR.into()),
        }
    }

    fn file(&self, path: &Path) -> io::Result<Rc<RefCell<Inode>>> {
        match self.find(path)? {
            Node::File(file) => Ok(file),
            Node::Directory(_) => Err(Errno::ISDIR.into()),
        }
    }

    /// Removes the name `from`, adds the name `to`, or both.
    fn relink(&self, from: Option<&Path>, to: Option<(&Path, Node)>) -> io::Result<()> {
        let name = |path: &Path| path.file_name().expect("a name").to_string_lossy().into_owned();
        let parent = from.or(to.as_ref().map(|(path, _)| *path)).and_then(Path::parent).expect("a parent");
        let change = Relink { from: from.map(name), to: to.map(|(path, node)| (name(path), node)) };
        self.directory(parent)?.borrow_mut().change(change);
        Ok(())
    }

    fn release(&self, file: &RefCell<Inode>) {
        file.borrow_mut().removed = true;
        self.used_bytes.update(|used| used - file.borrow().bytes.len());
    }

    /// Lets `edit` change a file, and keeps count of the space that it takes.
    fn edit(&self, file: &RefCell<Inode>, edit: impl FnOnce(&mut Inode)) {
        let file = &mut *file.borrow_mut();
        let before_bytes = file.bytes.len();
        edit(file);
        if !file.removed {
            self.used_bytes.update(|used| used + file.bytes.len() - before_bytes);
        }
    }
}

/// What a test can do to the disk, and learn from it, at once and unseen by the code under test.
impl Sim {
    pub(crate) fn set_faults(&self, change: impl FnOnce(&mut Faults)) {
        let mut faults = self.0.drive.faults.get();
        change(&mut faults);
        self.0.drive.faults.set(faults);
    }

    /// What has happened since the last call.
    pub(crate) fn take_events(&self) -> Vec<Event> {
        self.0.drive.events.take()
    }

    /// Leaves only the empty directory `/`. No task of this machine is running.
    pub(crate) fn replace_disk(&self) {
        self.0.drive.root.take();
        self.0.drive.recount();
    }

    pub(crate) fn used_bytes(&self) -> usize {
        self.0.drive.used_bytes.get()
    }

    pub(crate) fn open_files(&self) -> usize {
        self.0.drive.open_files.get()
    }

    /// Every file in or below `path`, sorted. None if `path` does not exist.
    pub(crate) fn files_under(&self, path: &Path) -> Vec<PathBuf> {
        match self.0.drive.find(path) {
            Ok(Node::Directory(directory)) => {
                directory.borrow().names.keys().flat_map(|name| self.files_under(&path.join(name))).collect()
            }
            Ok(Node::File(_)) => vec![path.to_owned()],
            Err(_) => Vec::new(),
        }
    }

    pub(crate) fn content(&self, path: &Path) -> Vec<u8> {
        self.0.drive.file(path).expect("the file exists").borrow().bytes.clone()
    }

    pub(crate) fn set_content(&self, path: &Path, bytes: &[u8]) {
        let drive = &self.0.drive;
        drive.edit(&drive.file(path).expect("the file exists"), |file| file.overwrite(bytes));
    }

    fn note(&self, operation: Operation, path: impl Into<Rc<Path>>) {
        let event =
            Event { operation, path: path.into(), in_background: self.0.world.executor.in_background() };
        self.0.drive.events.borrow_mut().push(event);
    }

    fn no_space(&self, path: &Path) -> io::Error {
        self.note(Operation::NoSpace, path);
        Errno::NOSPC.into()
    }

    fn create(&self, path: &Path, node: Node) -> io::Result<()> {
        if self.0.drive.free_bytes() == 0 {
            return Err(self.no_space(path));
        }
        self.0.drive.relink(None, Some((path, node)))
    }

    /// Waits for a sync, and returns whether it takes effect.
    async fn sync_outcome(&self, path: Rc<Path>) -> io::Result<bool> {
        self.note(Operation::Sync, path.clone());
        self.disk_delay().await;
        let faults = self.0.drive.faults.get();
        if self.one_in(faults.sync_error_one_in) {
            self.note(Operation::SyncError, path);
            return Err(Errno::IO.into());
        }
        Ok(!(faults.ignores_sync)(&path))
    }
}

impl Disk for Sim {
    type File = SimFile;

    async fn open(&self, path: &Path, access: Access) -> io::Result<SimFile> {
        self.disk_delay().await;
        let drive = &self.0.drive;
        let inode = match drive.file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && access != Access::Read => {
                let inode = Rc::<RefCell<Inode>>::default();
                self.create(path, Node::File(inode.clone()))?;
                inode
            }
            found => found?,
        };
        drive.open_files.update(|count| count + 1);
        Ok(SimFile { sim: self.clone(), inode, path: path.into(), access })
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.disk_delay().await;
        self.0.drive.find(path).map(drop).or_else(|_| self.create(path, Node::Directory(Rc::default())))
    }

    async fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let directory = self.0.drive.directory(path)?;
        let changes = directory.borrow().changes();
        if self.sync_outcome(path.into()).await? {
            directory.borrow_mut().sync(changes);
        }
        Ok(())
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.disk_delay().await;
        let mut names: Vec<String> = self.0.drive.directory(path)?.borrow().names.keys().cloned().collect();
        self.0.world.rng.borrow_mut().shuffle(&mut names);
        Ok(names)
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "a rename stays within its directory");
        self.note(Operation::Rename, to);
        self.disk_delay().await;
        let drive = &self.0.drive;
        let file = drive.file(from)?;
        if let Ok(replaced) = drive.file(to) {
            drive.release(&replaced);
        }
        drive.relink(Some(from), Some((to, Node::File(file))))
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.note(Operation::Remove, path);
        self.disk_delay().await;
        self.0.drive.release(&*self.0.drive.file(path)?);
        self.0.drive.relink(Some(path), None)
    }

    async fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.disk_delay().await;
        if !self.0.drive.directory(path)?.borrow().names.is_empty() {
            return Err(Errno::NOTEMPTY.into());
        }
        self.0.drive.relink(Some(path), None)
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(self.0.drive.free_bytes() as u64)
    }

    fn total_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(self.0.drive.faults.get().capacity_bytes as u64)
    }
}

pub(crate) struct SimFile {
    sim: Sim,
    inode: Rc<RefCell<Inode>>,
    path: Rc<Path>,
    access: Access,
}

impl Drop for SimFile {
    fn drop(&mut self) {
        self.sim.0.drive.open_files.update(|count| count - 1);
    }
}

impl SimFile {
    fn edit(&self, edit: impl FnOnce(&mut Inode, &mut Rng)) {
        assert_ne!(self.access, Access::Read, "{:?} is open for reading only", self.path);
        self.sim.0.drive.edit(&self.inode, |inode| edit(inode, &mut self.sim.0.world.rng.borrow_mut()));
    }

    fn assert_aligned(&self, position: u64, len_bytes: usize) {
        let aligned = (position as usize | len_bytes).is_multiple_of(BLOCK_BYTES) && len_bytes > 0;
        assert!(aligned, "{len_bytes} bytes at {position} of {:?} are not aligned", self.path);
    }

    /// The largest size that the disk has room for.
    fn reach_bytes(&self) -> usize {
        self.inode.borrow().bytes.len() + self.sim.0.drive.free_bytes()
    }

    fn assert_no_write_in_flight(&self) {
        let idle = self.inode.borrow().writes_in_flight().next().is_none();
        assert!(idle, "{:?} is truncated under a write", self.path);
    }
}

impl File for SimFile {
    type Buffer = Vec<u8>;
    type Data = Vec<u8>;

    fn buffer(&self, len_bytes: usize) -> Vec<u8> {
        let mut garbage =
            self.sim.0.world.rng.borrow_mut().u64(..).to_le_bytes().repeat(len_bytes.div_ceil(8));
        garbage.truncate(len_bytes);
        garbage
    }

    async fn write_at(&self, buffer: Vec<u8>, position: u64) -> io::Result<()> {
        self.assert_aligned(position, buffer.len());
        let write = Write { position: position as usize, bytes: Rc::new(buffer) };
        let range = write.range();
        let overlaps =
            self.inode.borrow().writes_in_flight().any(|at| at.start < range.end && range.start < at.end);
        assert!(!overlaps, "two writes overlap at {position} of {:?}", self.path);
        self.sim.note(Operation::Write { position }, self.path.clone());
        self.edit(|inode, _| inode.begin_write(write.clone()));
        self.sim.disk_delay().await;
        self.edit(|inode, _| inode.end_write(&write));

        let faults = self.sim.0.drive.faults.get();
        if range.end > self.reach_bytes() {
            return Err(self.sim.no_space(&self.path));
        }
        if self.sim.one_in(faults.write_error_one_in) {
            self.edit(|inode, rng| inode.write_partly(&write, rng));
            self.sim.note(Operation::WriteError, self.path.clone());
            return Err(Errno::IO.into());
        }
        let synced = self.access == Access::DirectSynced && !(faults.ignores_sync)(&self.path);
        self.edit(|inode, _| {
            inode.change(if synced { Change::SyncedWrite(write) } else { Change::Write(write) })
        });
        Ok(())
    }

    async fn read_at(&self, position: u64, len_bytes: usize) -> io::Result<Vec<u8>> {
        self.assert_aligned(position, len_bytes);
        self.sim.note(Operation::Read { position }, self.path.clone());
        let read =
            || self.inode.borrow().read(position as usize, len_bytes, &mut self.sim.0.world.rng.borrow_mut());
        let early = self.sim.one_in(2).then(read);
        self.sim.disk_delay().await;
        let is_unreadable = |block| (self.sim.0.drive.faults.get().is_unreadable)(&self.path, block);
        if (position..position + len_bytes as u64).step_by(BLOCK_BYTES).any(is_unreadable) {
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        Ok(early.unwrap_or_else(read))
    }

    async fn sync(&self) -> io::Result<()> {
        assert!(!self.inode.borrow().sync_failed, "a failed sync of {:?} is tried again", self.path);
        let changes = self.inode.borrow().changes();
        let outcome = self.sim.sync_outcome(self.path.clone()).await;
        self.edit(|inode, rng| match outcome {
            Ok(true) => inode.sync(changes),
            Ok(false) => {}
            Err(_) => {
                inode.sync_failed = true;
                if rng.bool() {
                    inode.lose_unsynced(rng);
                }
            }
        });
        outcome.map(drop)
    }

    async fn allocate(&self, size_bytes: u64) -> io::Result<()> {
        self.sim.disk_delay().await;
        // As on ext4, a reservation that fails keeps what it got.
        let got_bytes = (size_bytes as usize).min(self.reach_bytes());
        self.edit(|inode, _| inode.change(Change::Grow(got_bytes)));
        if got_bytes < size_bytes as usize { Err(self.sim.no_space(&self.path)) } else { Ok(()) }
    }

    async fn truncate(&self, size_bytes: u64) -> io::Result<()> {
        self.assert_no_write_in_flight();
        self.sim.disk_delay().await;
        self.assert_no_write_in_flight();
        if size_bytes as usize > self.inode.borrow().bytes.len() + MAX_HOLE_BYTES {
            return Err(Errno::FBIG.into());
        }
        self.edit(|inode, _| inode.change(Change::Truncate(size_bytes as usize)));
        Ok(())
    }

    async fn size(&self) -> io::Result<u64> {
        self.sim.disk_delay().await;
        Ok(self.inode.borrow().bytes.len() as u64)
    }
}
