//! The threads on which requests block, and the Kafka clients that wait for their caller's next request.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::caller::Identity;
use super::dialer::Directory;
use crate::client::Client;

const MAX_AT_WORK: usize = 32;
const MAX_IDLE: usize = 16;
pub(super) const IDLE_TIME: Duration = Duration::from_secs(30);

pub(super) struct Clients {
    directory: Arc<Directory>,
    turns: Arc<Semaphore>,
    /// The longest idle first. A client's connections have its identity for good.
    idle: Mutex<VecDeque<(Identity, Instant, Client)>>,
}

impl Clients {
    pub(super) fn new(directory: Directory) -> Self {
        let turns = Arc::new(Semaphore::new(MAX_AT_WORK));
        Self { directory: Arc::new(directory), turns, idle: Mutex::default() }
    }

    /// Dropping the future cancels work that has not begun.
    pub(super) async fn in_turn(&self, work: impl FnOnce() + Send + 'static) {
        in_turn(&self.turns, work).await;
    }

    pub(super) fn take(&self, identity: &Identity) -> Client {
        let mut idle = self.idle();
        let place = idle.iter().rposition(|(owner, ..)| owner == identity);
        let kept = place.and_then(|place| idle.remove(place));
        while self.directory.is_crowded() && idle.pop_front().is_some() {}
        kept.map_or_else(|| self.directory.client_for(identity), |(.., client)| client)
    }

    pub(super) fn put_back(&self, identity: Identity, client: Client) {
        let mut idle = self.idle();
        if idle.len() == MAX_IDLE {
            idle.pop_front();
        }
        if !self.directory.is_crowded() {
            idle.push_back((identity, Instant::now(), client));
        }
    }

    pub(super) fn close_unused(&self) {
        self.idle().retain(|(_, since, _)| since.elapsed() < IDLE_TIME);
    }

    fn idle(&self) -> MutexGuard<'_, VecDeque<(Identity, Instant, Client)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs `work` on another thread, which keeps one of the `turns` until it is done.
pub(super) async fn in_turn<T: Send + 'static>(
    turns: &Arc<Semaphore>,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let turn = turns.clone().acquire_owned().await.expect("it is never closed");
    let done = tokio::task::spawn_blocking(move || (work(), turn).0);
    done.await.expect("a panic ends the process")
}
