//! The memory that a shard's connections draw on.
//!
//! A connection that needs memory waits for it. While one waits, those that have sat on theirs without
//! finishing a request or a reply are closed, largest first, so a stalled client cannot stall the rest.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::{Link, Links, Phase};
use crate::env::Env;
use crate::env::wait::race;
use crate::shard::input::SMALL_BYTES;

/// How long a connection may sit on memory that another is waiting for.
const PATIENCE: Duration = Duration::from_secs(1);
const CROWDED_INTERVAL: Duration = Duration::from_millis(100);

/// What keeps a connection from going on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Peer,
    Memory(usize),
    Disk,
    /// Its request, such as a long poll.
    Handler,
}

#[derive(Clone, Copy)]
pub(in crate::shard) enum Use {
    Input,
    /// The request that is being handled.
    Work,
    Output,
}

impl Links {
    /// Closes idle connections, and those that keep memory from others. Never returns.
    pub(in crate::shard) async fn reap(&self, env: &impl Env, max_idle: Duration) {
        let interval = (max_idle / 4).clamp(CROWDED_INTERVAL, Duration::from_secs(10));
        loop {
            race(self.changed.wait_until(|| self.crowded.get()), env.sleep(interval)).await;
            let now = env.now();
            for link in self.open.borrow().values() {
                if link.progressed.take() {
                    link.progressed_at.set(now);
                } else if now - link.progressed_at.get() > max_idle {
                    link.advance(Phase::Closed);
                }
            }
            if self.crowded.take() {
                self.close_stalled(now);
                env.sleep(CROWDED_INTERVAL).await;
                // Whoever still lacks memory says so again.
                self.freed.notify();
            }
        }
    }

    fn close_stalled(&self, now: Duration) {
        let open = self.open.borrow();
        let is_stalled =
            |link: &&Rc<Link>| link.held_bytes() > 0 && now - link.progressed_at.get() > PATIENCE;
        let mut stalled: Vec<_> = open.values().filter(is_stalled).collect();
        stalled.sort_by_key(|link| std::cmp::Reverse(link.held_bytes()));
        let mut used_bytes = self.used_bytes.get();
        for link in stalled.iter().filter(|link| link.is_at_fault()) {
            link.evict("it has stalled");
            used_bytes -= link.held_bytes();
            if used_bytes <= self.large_limit_bytes / 4 {
                break;
            }
        }
        // Those that wait for memory are not at fault, but one has to go if they wait for each other.
        let need =
            |link: &Link| if let Cause::Memory(bytes) = link.waits_for.get() { Some(bytes) } else { None };
        stalled.retain(|link| need(link).is_some());
        let mut held_bytes: usize = stalled.iter().map(|link| link.held_bytes()).sum();
        let least_bytes = stalled.iter().filter_map(|link| need(link)).min().unwrap_or(0);
        for link in stalled {
            if held_bytes + least_bytes <= self.large_limit_bytes {
                break;
            }
            link.evict("too many large requests are arriving at once for `memory`");
            held_bytes -= link.held_bytes();
        }
    }
}

impl Link {
    fn held_bytes(&self) -> usize {
        self.held_bytes.iter().map(Cell::get).sum()
    }

    /// Records what the connection now holds for one use, whether or not there is room for it.
    pub(in crate::shard) fn hold(&self, what: Use, bytes: usize) {
        if bytes > 0 && self.held_bytes() == 0 {
            self.note_progress();
        }
        let before = self.held_bytes[what as usize].replace(bytes);
        self.links.used_bytes.update(|used| used - before + bytes);
        if bytes < before {
            self.links.freed.notify();
        }
    }

    /// Waits until there is room for `least_bytes` more, and returns how much room there is.
    pub(in crate::shard) async fn room(&self, least_bytes: usize) -> Option<usize> {
        let links = &self.links;
        let limit_bytes =
            if least_bytes <= SMALL_BYTES { links.limit_bytes } else { links.large_limit_bytes };
        let room = || {
            let used_bytes = links.used_bytes.get();
            if used_bytes + least_bytes <= limit_bytes {
                return Some(links.large_limit_bytes.saturating_sub(used_bytes).max(least_bytes));
            }
            links.crowded.set(true);
            links.changed.notify();
            None
        };
        match room() {
            Some(bytes) => Some(bytes),
            None => self.excused(Cause::Memory(least_bytes), links.freed.wait_for(room)).await,
        }
    }

    pub(in crate::shard) fn is_memory_scarce(&self) -> bool {
        self.links.used_bytes.get() > self.links.large_limit_bytes / 4
    }

    /// As `while_open`, for a wait that is the broker's doing and so is not held against the connection.
    pub(in crate::shard) async fn for_disk<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        self.excused(Cause::Disk, wait).await
    }

    async fn excused<T>(&self, cause: Cause, wait: impl Future<Output = T>) -> Option<T> {
        self.because(cause, self.while_open(wait)).await
    }

    /// Awaits the handler of a request, to its end.
    pub(in crate::shard) async fn for_handler<T>(&self, handler: impl Future<Output = T>) -> T {
        self.because(Cause::Handler, handler).await
    }

    async fn because<T>(&self, cause: Cause, wait: impl Future<Output = T>) -> T {
        let before = self.waits_for.replace(cause);
        let outcome = wait.await;
        self.waits_for.set(before);
        self.note_progress();
        outcome
    }

    fn is_at_fault(&self) -> bool {
        match self.waits_for.get() {
            Cause::Peer => !self.awaits_commit.get(),
            Cause::Handler => self.held_bytes() > SMALL_BYTES,
            Cause::Memory(_) | Cause::Disk => false,
        }
    }

    fn evict(&self, why: &str) {
        // Strangers could fill the log.
        if self.phase.get() != Phase::Closed && !self.is_stranger() {
            tracing::warn!(
                "closing {}, which holds {} bytes that others wait for: {why}",
                self.peer,
                self.held_bytes()
            );
        }
        self.advance(Phase::Closed);
    }
}
