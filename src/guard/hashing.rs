//! The thread that hashes passwords, which takes too long for a shard.

use std::sync::mpsc;

use super::spawn_niced;
use crate::mailbox::Mailbox;

const MAX_WAITING: usize = 1024;

type Job = Box<dyn FnOnce() + Send>;

/// The default has no thread, and takes no work.
#[derive(Default)]
pub(crate) struct Hashing(Option<mpsc::SyncSender<Job>>);

impl Hashing {
    /// The thread inherits the caller's CPUs, and ends with this value.
    pub(crate) fn start() -> Result<Self, String> {
        let (jobs, queue) = mpsc::sync_channel::<Job>(MAX_WAITING);
        let spawned = spawn_niced("hashing", move || queue.into_iter().for_each(|job| job()));
        spawned.map_err(|error| format!("cannot start the thread that hashes passwords: {error}"))?;
        Ok(Self(Some(jobs)))
    }

    /// `None` if the queue is full. Dropping the future cancels work that has not begun.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        mailbox: &Mailbox,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (errand, result) = mailbox.errand();
        self.0.as_ref()?.try_send(Box::new(move || errand.run(work))).ok()?;
        Some(result.await)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_full_queue_refuses_work_and_work_that_nobody_awaits_is_skipped() {
        let (_control, mailboxes) = crate::mailbox::with_bells(vec![Box::new(|| ())]);
        let (hashing, mailbox) = (Hashing::start().unwrap(), &mailboxes[0]);
        let ((entered, is_in), (release, released)) = (mpsc::channel(), mpsc::channel());
        let block = move || (entered.send(()).unwrap(), released.recv().unwrap());
        let mut first = Box::pin(hashing.run(mailbox, block));
        assert!(first.as_mut().now_or_never().is_none());
        is_in.recv().unwrap();

        let runs = Arc::new(AtomicUsize::new(0));
        let count = || {
            let runs = runs.clone();
            hashing.run(mailbox, move || runs.fetch_add(1, Ordering::Relaxed))
        };
        (1..MAX_WAITING).for_each(|_| assert_eq!(count().now_or_never(), None));
        let mut last = Box::pin(count());
        assert_eq!(last.as_mut().now_or_never(), None);
        assert_eq!(count().now_or_never(), Some(None));

        release.send(()).unwrap();
        let earlier_runs = std::iter::repeat_with(|| last.as_mut().now_or_never()).flatten().next();
        assert_eq!(earlier_runs, Some(Some(0)));
    }
}
