//! Helper threads for the file system calls that io_uring lacks on the kernels that are supported.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, mpsc};
use std::{io, thread};

use super::{Doorbell, Uring};
use crate::env::wait::Gate;

/// One may be busy deleting a large file, while the other serves renames and truncations.
const THREADS: u32 = 2;

type Job = Box<dyn FnOnce() + Send>;

pub(super) struct Helpers {
    jobs: mpsc::Sender<Job>,
    /// Bounds the queue, and the descriptors that its jobs hold.
    gate: Gate,
}

impl Helpers {
    /// The threads inherit the caller's CPU, and end with this value.
    pub(super) fn start() -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..THREADS {
            let queue = queue.clone();
            let next = move || queue.lock().ok()?.recv().ok();
            thread::Builder::new()
                .name("files".to_owned())
                .spawn(|| std::iter::from_fn(next).for_each(|job| job()))?;
        }
        Ok(Self { jobs, gate: Gate::new(2 * THREADS) })
    }
}

impl Uring {
    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let _pass = self.0.helpers.gate.enter().await;
        let ended = |_| io::Error::other("the helper threads have ended");
        self.on_other_thread(work, |job| self.0.helpers.jobs.send(job).map_err(ended)).await
    }

    /// Waits for the outcome of `work`, which `start` hands to a thread.
    pub(super) async fn on_other_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
        start: impl FnOnce(Job) -> io::Result<()>,
    ) -> io::Result<T> {
        let ((bell, doorbell), (sender, outcome)) = (UnixStream::pair()?, mpsc::sync_channel(1));
        let mut doorbell = Doorbell::new(self, doorbell)?;
        start(Box::new(move || {
            // The caller may have lost interest.
            let _ = sender.send(work());
            drop(bell);
        }))?;
        doorbell.rung().await;
        outcome.recv().map_err(io::Error::other)?
    }
}
