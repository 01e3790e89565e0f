//! The io_uring: submits operations, and hands each completion to whoever waits for it.
//!
//! The kernel may use an operation's memory and descriptor until it completes. So an operation owns them,
//! and if its future is dropped they stay here until then.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use slab::Slab;

use super::counters::Counters;

const SUBMISSIONS: u32 = 256;
/// The kernel keeps any more in an overflow list.
const COMPLETIONS: u32 = 2048;
/// For operations whose completion nobody looks at.
const NO_SLOT: u64 = u64::MAX;

pub(super) struct Ring {
    ring: RefCell<IoUring>,
    slots: RefCell<Slab<Slot>>,
    pub(super) counters: Counters,
}

enum Slot {
    Running(Option<Waker>),
    Done(i32),
    Abandoned { _resources: Box<dyn Any> },
    Poll(Rc<Readiness>),
}

/// What is known of a socket in one direction.
#[derive(Default)]
pub(super) struct Readiness {
    /// Set by each event. Its user clears it on finding the socket drained, or full.
    pub(super) ready: Cell<bool>,
    /// The peer has closed or the socket has failed, so no further event will come.
    pub(super) ended: Cell<bool>,
    pub(super) waker: Cell<Option<Waker>>,
    /// The poll that the kernel has for it.
    slot: Cell<Option<usize>>,
}

impl Ring {
    pub(super) fn new() -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_cqsize(COMPLETIONS);
        // From Linux 6.1 completions can wait until they are asked for, and never interrupt a task.
        let deferring = builder.clone().setup_single_issuer().setup_defer_taskrun().build(SUBMISSIONS);
        let ring = deferring.or_else(|_| builder.build(SUBMISSIONS))?;
        // This feature came with multishot polls, which have no flag of their own.
        if !ring.params().is_feature_resource_tagging() {
            return Err(io::Error::other("this kernel is too old: use Linux 5.13 or later"));
        }
        Ok(Self { ring: RefCell::new(ring), slots: RefCell::default(), counters: Counters::default() })
    }

    /// Runs one operation, and gives back its resources with its result.
    ///
    /// # Safety
    ///
    /// `resources` keeps alive all that `entry` points to or names, at addresses that stay when it moves.
    pub(super) async unsafe fn run<R: 'static>(
        &self,
        entry: squeue::Entry,
        resources: R,
    ) -> (io::Result<u32>, R) {
        self.counters.disk_operations.add();
        let slot = self.slots.borrow_mut().insert(Slot::Running(None));
        let mut operation = Operation { ring: self, slot, resources: Some(resources) };
        // SAFETY: `operation` keeps the resources until the completion arrives.
        unsafe { self.push(&entry.user_data(slot as u64)) };
        let result = poll_fn(|cx| match &mut self.slots.borrow_mut()[slot] {
            Slot::Done(result) => Poll::Ready(*result),
            running => {
                *running = Slot::Running(Some(cx.waker().clone()));
                Poll::Pending
            }
        })
        .await;
        let result = u32::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
        (result, operation.resources.take().expect("taken only here and on drop"))
    }

    /// Has `readiness` told of `events` on `fd`, once or from now on, unless that is arranged already.
    pub(super) fn watch(&self, fd: RawFd, events: i16, repeat: bool, readiness: &Rc<Readiness>) {
        if readiness.slot.get().is_none() {
            let slot = self.slots.borrow_mut().insert(Slot::Poll(readiness.clone()));
            readiness.slot.set(Some(slot));
            let entry = opcode::PollAdd::new(Fd(fd), events as u32).multi(repeat).build();
            // SAFETY: a poll uses no memory. If the descriptor is closed first, `unwatch` follows it.
            unsafe { self.push(&entry.user_data(slot as u64)) };
        }
    }

    /// Ends the poll, which keeps its socket open until then.
    pub(super) fn unwatch(&self, readiness: &Readiness) {
        if let Some(slot) = readiness.slot.get() {
            let entry = opcode::AsyncCancel::new(slot as u64).build();
            // SAFETY: a cancellation uses no memory. It is queued before any new user of the slot can be.
            unsafe { self.push(&entry.user_data(NO_SLOT)) };
        }
    }

    /// # Safety
    ///
    /// What `entry` points to stays valid until it completes.
    unsafe fn push(&self, entry: &squeue::Entry) {
        // SAFETY: the caller's promise.
        while unsafe { self.ring.borrow_mut().submission().push(entry) }.is_err() {
            self.turn(Some(Duration::ZERO)).expect("the ring takes submissions");
        }
    }

    /// Submits what is queued, waits up to `timeout` for a completion, and delivers all that there are.
    pub(super) fn turn(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.counters.ring_enters.add();
        if timeout != Some(Duration::ZERO) {
            self.counters.sleeps.add();
        }
        let mut ring = self.ring.borrow_mut();
        let timeout = timeout.map(Timespec::from);
        let arguments = timeout.iter().fold(SubmitArgs::new(), SubmitArgs::timespec);
        if let Err(error) = ring.submitter().submit_with_args(1, &arguments)
            && !matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN))
        {
            return Err(error);
        }
        ring.completion().filter(|done| done.user_data() != NO_SLOT).for_each(|done| self.deliver(&done));
        Ok(())
    }

    fn deliver(&self, done: &cqueue::Entry) {
        let (mut slots, slot) = (self.slots.borrow_mut(), done.user_data() as usize);
        let waker = match &mut slots[slot] {
            Slot::Running(waker) => {
                let waker = waker.take();
                slots[slot] = Slot::Done(done.result());
                waker
            }
            Slot::Poll(readiness) => {
                let ending = i32::from(libc::POLLRDHUP | libc::POLLHUP | libc::POLLERR);
                readiness.ready.set(true);
                readiness.ended.update(|ended| ended || done.result() > 0 && done.result() & ending != 0);
                let waker = readiness.waker.take();
                if !cqueue::more(done.flags()) {
                    readiness.slot.set(None);
                    slots.remove(slot);
                }
                waker
            }
            Slot::Abandoned { .. } | Slot::Done(_) => {
                slots.remove(slot);
                None
            }
        };
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // The kernel ends operations in the background after the ring is closed.
        std::mem::forget(self.slots.take());
    }
}

struct Operation<'a, R: 'static> {
    ring: &'a Ring,
    slot: usize,
    resources: Option<R>,
}

impl<R: 'static> Drop for Operation<'_, R> {
    fn drop(&mut self) {
        let mut slots = self.ring.slots.borrow_mut();
        if matches!(slots[self.slot], Slot::Done(_)) {
            slots.remove(self.slot);
        } else {
            slots[self.slot] = Slot::Abandoned { _resources: Box::new(self.resources.take()) };
        }
    }
}
