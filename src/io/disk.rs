//! Files with direct I/O.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use io_uring::opcode;
use io_uring::types::{Fd, FsyncFlags};

use super::Uring;
use super::buffer::Buffer;
use crate::env::{Access, Disk, File};

pub(crate) struct UringFile {
    env: Uring,
    file: Arc<fs::File>,
    access: Access,
}

impl UringFile {
    fn fd(&self) -> Fd {
        Fd(self.file.as_raw_fd())
    }

    async fn fsync(&self, flags: FsyncFlags) -> io::Result<()> {
        let entry = opcode::Fsync::new(self.fd()).flags(flags).build();
        // SAFETY: the operation owns the file.
        unsafe { self.env.0.ring.run(entry, self.file.clone()) }.await.0.map(drop)
    }
}

impl File for UringFile {
    type Buffer = Buffer;
    type Data = Buffer;

    fn buffer(&self, len_bytes: usize) -> Buffer {
        self.env.0.buffers.take(len_bytes)
    }

    async fn write_at(&self, buffer: Buffer, position: u64) -> io::Result<()> {
        if self.access == Access::Buffered {
            // On ext4 io_uring hands a buffered write to a worker thread, which costs more than the copy.
            self.env.0.ring.counters.disk_operations.add();
            return self.file.write_all_at(&buffer, position);
        }
        let len_bytes = u32::try_from(buffer.len()).map_err(io::Error::other)?;
        let entry = opcode::Write::new(self.fd(), buffer.as_ptr(), len_bytes).offset(position).build();
        // SAFETY: the operation owns the file and the buffer, whose memory is on the heap.
        let written = unsafe { self.env.0.ring.run(entry, (self.file.clone(), buffer)) }.await.0?;
        // A direct write stops short only where the space or the allowed file size ends.
        if written == len_bytes { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    async fn read_at(&self, position: u64, len_bytes: usize) -> io::Result<Buffer> {
        let wanted = u32::try_from(len_bytes).map_err(io::Error::other)?;
        let mut buffer = self.buffer(len_bytes);
        let entry =
            opcode::Read::new(self.fd(), buffer.as_mut().as_mut_ptr(), wanted).offset(position).build();
        // SAFETY: the operation owns the file and the buffer, whose memory is on the heap.
        let (read, (_, mut buffer)) =
            unsafe { self.env.0.ring.run(entry, (self.file.clone(), buffer)) }.await;
        buffer.truncate(read? as usize);
        Ok(buffer)
    }

    async fn sync(&self) -> io::Result<()> {
        self.fsync(FsyncFlags::DATASYNC).await
    }

    async fn allocate(&self, size_bytes: u64) -> io::Result<()> {
        let start = self.size().await?;
        if start >= size_bytes {
            return Ok(());
        }
        let entry = opcode::Fallocate::new(self.fd(), size_bytes - start).offset(start).build();
        // SAFETY: the operation owns the file.
        match unsafe { self.env.0.ring.run(entry, self.file.clone()) }.await.0 {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => self.truncate(size_bytes).await,
            result => result.map(drop),
        }
    }

    async fn truncate(&self, size_bytes: u64) -> io::Result<()> {
        let file = self.file.clone();
        self.env.blocking(move || file.set_len(size_bytes)).await
    }

    async fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }
}

impl Uring {
    async fn open_with(&self, path: &Path, flags: i32, access: Access) -> io::Result<UringFile> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let entry = opcode::OpenAt::new(Fd(libc::AT_FDCWD), path.as_ptr()).flags(flags | libc::O_CLOEXEC);
        // SAFETY: the operation owns the path, whose memory is on the heap.
        let fd = unsafe { self.0.ring.run(entry.mode(0o666).build(), path) }.await.0?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        let file = unsafe { fs::File::from_raw_fd(fd as i32) };
        Ok(UringFile { env: self.clone(), file: Arc::new(file), access })
    }

    async fn with_path<T: Send + 'static>(
        &self,
        path: &Path,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let path = path.to_owned();
        self.blocking(move || work(&path)).await
    }
}

impl Disk for Uring {
    type File = UringFile;

    async fn open(&self, path: &Path, access: Access) -> io::Result<UringFile> {
        let flags = match access {
            Access::Read => libc::O_RDONLY | libc::O_DIRECT,
            Access::Direct => libc::O_RDWR | libc::O_CREAT | libc::O_DIRECT,
            Access::DirectSynced => libc::O_RDWR | libc::O_CREAT | libc::O_DIRECT | libc::O_DSYNC,
            Access::Buffered => libc::O_RDWR | libc::O_CREAT,
        };
        match self.open_with(path, flags, access).await {
            // Some file systems have no direct I/O.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                self.open_with(path, flags & !libc::O_DIRECT, access).await
            }
            result => result,
        }
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        match self.with_path(path, |path| fs::create_dir(path)).await {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }

    async fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.open_with(path, libc::O_DIRECTORY, Access::Read).await?.fsync(FsyncFlags::empty()).await
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        self.with_path(path, move |path| fs::read_dir(path)?.map(name).collect()).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let to = to.to_owned();
        self.with_path(from, |from| fs::rename(from, to)).await
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.with_path(path, |path| fs::remove_file(path)).await
    }

    async fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.with_path(path, |path| fs::remove_dir(path)).await
    }

    fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(path)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    fn total_bytes(&self, path: &Path) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(path)?;
        Ok(stats.f_blocks.saturating_mul(stats.f_frsize))
    }
}
