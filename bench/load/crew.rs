//! What the load's threads agree on: the window, who is still sending, and when to stop.
//!
//! It changes a few times in a run. Each change rings every thread's bell, and each then takes a copy.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use anyhow::Result;
use rustix::event::{EventfdFlags, eventfd};

use super::lock;
use super::schedule::{Allowance, planned_window_ns};
use crate::settings::Settings;

#[derive(Clone)]
pub(super) struct Accord {
    pub(super) window_ns: Range<u64>,
    /// Threads that have requests to send or replies to await.
    pub(super) producing: u32,
    /// Threads that have not given up on the missing records.
    pub(super) hopeful: u32,
    pub(super) caught_up: bool,
    pub(super) is_over: bool,
    /// The first.
    pub(super) failure: Option<String>,
}

impl Accord {
    /// Brings either end of the window forward.
    pub(super) fn narrow(&mut self, window_ns: &Range<u64>) {
        self.window_ns = self.window_ns.start.min(window_ns.start)..self.window_ns.end.min(window_ns.end);
    }

    pub(super) fn close_window(&mut self, now_ns: u64) {
        self.narrow(&(now_ns..now_ns + 1));
    }
}

pub(super) struct Crew {
    accord: Mutex<Accord>,
    changed: Condvar,
    pub(super) bells: Vec<OwnedFd>,
    pub(super) allowance: Allowance,
    /// When a consumer last moved forward after the window, or a thread's producers finished.
    pub(super) progressed_ns: AtomicU64,
    /// By thread: the records acknowledged in its last second.
    pub(super) paces: Vec<AtomicU64>,
}

impl Crew {
    pub(super) fn new(settings: &Settings, max_requests: u64) -> Result<Self> {
        let threads = settings.threads;
        let bell = |_| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self {
            accord: Mutex::new(Accord {
                window_ns: planned_window_ns(settings, max_requests),
                producing: threads,
                hopeful: threads,
                caught_up: false,
                is_over: false,
                failure: None,
            }),
            changed: Condvar::new(),
            bells: (0..threads).map(bell).collect::<Result<_, _>>()?,
            allowance: Allowance { most: max_requests, taken: AtomicU64::new(0) },
            progressed_ns: AtomicU64::new(0),
            paces: (0..threads).map(|_| AtomicU64::new(0)).collect(),
        })
    }

    pub(super) fn accord(&self) -> Accord {
        lock(&self.accord).clone()
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Accord)) {
        change(&mut lock(&self.accord));
        (0..self.bells.len()).for_each(|thread| self.ring(thread));
        self.changed.notify_all();
    }

    pub(super) fn stop(&self) {
        self.change(|accord| accord.is_over = true);
    }

    /// A failure after the end is none.
    pub(super) fn fail(&self, error: &anyhow::Error) {
        self.change(|accord| {
            if !std::mem::replace(&mut accord.is_over, true) {
                accord.failure = Some(format!("{error:#}"));
            }
        });
    }

    pub(super) fn note_progress(&self, now_ns: u64) {
        self.progressed_ns.fetch_max(now_ns, Ordering::Relaxed);
    }

    pub(super) fn ring(&self, thread: usize) {
        let _only_fails_if_rung_already = rustix::io::write(&self.bells[thread], &1u64.to_ne_bytes());
    }

    pub(super) fn silence(&self, thread: usize) {
        let _only_fails_if_silent = rustix::io::read(&self.bells[thread], &mut [0; 8]);
    }

    /// Sleeps until the window is another, the run is over, or the time is up.
    pub(super) fn wait(&self, window_ns: &Range<u64>, longest: Duration) {
        let is_same = |accord: &mut Accord| accord.window_ns == *window_ns && !accord.is_over;
        drop(self.changed.wait_timeout_while(lock(&self.accord), longest, is_same));
    }
}
