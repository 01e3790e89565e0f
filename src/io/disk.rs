//! Files with direct I/O. What io_uring does not do for glommio runs on its blocking threads.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::{fs, io};

use glommio::io::{Directory, DmaBuffer, DmaFile, OpenOptions, ReadResult};

use super::{Uring, plain};
use crate::env::{Access, Disk, File};

pub(crate) struct UringFile {
    direct: DmaFile,
    /// For `Access::Buffered`. Its writes are plain system calls: io_uring hands a buffered write to a
    /// worker thread on ext4, which costs more than the copy does.
    buffered: Option<fs::File>,
}

impl File for UringFile {
    type Buffer = DmaBuffer;
    type Data = ReadResult;

    fn buffer(&self, len_bytes: usize) -> DmaBuffer {
        self.direct.alloc_dma_buffer(len_bytes)
    }

    async fn write_at(&self, buffer: DmaBuffer, position: u64) -> io::Result<()> {
        if let Some(file) = &self.buffered {
            return file.write_all_at(buffer.as_bytes(), position);
        }
        let len_bytes = buffer.len();
        let written = self.direct.write_at(buffer, position).await.map_err(plain)?;
        // A direct write stops short only where the space or the allowed file size ends.
        if written == len_bytes { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    async fn read_at(&self, position: u64, len_bytes: usize) -> io::Result<ReadResult> {
        self.direct.read_at_aligned(position, len_bytes).await.map_err(plain)
    }

    async fn sync(&self) -> io::Result<()> {
        self.direct.fdatasync().await.map_err(plain)
    }

    async fn allocate(&self, size_bytes: u64) -> io::Result<()> {
        match self.direct.pre_allocate(size_bytes, false).await.map_err(plain) {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                self.truncate(size_bytes.max(self.size().await?)).await
            }
            result => result,
        }
    }

    async fn truncate(&self, size_bytes: u64) -> io::Result<()> {
        self.direct.truncate(size_bytes).await.map_err(plain)
    }

    async fn size(&self) -> io::Result<u64> {
        self.direct.file_size().await.map_err(plain)
    }
}

async fn blocking<T: Send + 'static>(path: &Path, work: impl FnOnce(&Path) -> T + Send + 'static) -> T {
    let path = path.to_owned();
    glommio::executor().spawn_blocking(move || work(&path)).await
}

impl Disk for Uring {
    type File = UringFile;

    async fn open(&self, path: &Path, access: Access) -> io::Result<UringFile> {
        let mut options = OpenOptions::new();
        options.read(true).write(access != Access::Read).create(access != Access::Read);
        if access == Access::DirectSynced {
            options.custom_flags(libc::O_DSYNC);
        }
        let direct = options.dma_open(path).await.map_err(plain)?;
        let buffered = (access == Access::Buffered).then(|| fs::File::options().write(true).open(path));
        Ok(UringFile { direct, buffered: buffered.transpose()? })
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        match blocking(path, |path| fs::create_dir(path)).await {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }

    async fn sync_dir(&self, path: &Path) -> io::Result<()> {
        Directory::open(path).await.map_err(plain)?.sync().await.map_err(plain)
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        blocking(path, move |path| fs::read_dir(path)?.map(name).collect()).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let to = to.to_owned();
        blocking(from, |from| fs::rename(from, to)).await
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        blocking(path, |path| fs::remove_file(path)).await
    }

    async fn remove_dir(&self, path: &Path) -> io::Result<()> {
        blocking(path, |path| fs::remove_dir(path)).await
    }

    fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(path)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }
}
