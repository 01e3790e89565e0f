//! A machine in memory: an executor, a clock and a disk, all driven by one seed.
//!
//! The same seed gives the same run. The disk does the worst that the contracts in `env` allow, and
//! panics when its user breaks them.

mod directory;
mod disk;
mod executor;
mod inode;
mod tests;

use std::cell::{Cell, RefCell};
use std::ops::RangeBounds;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

pub(crate) use disk::{Event, Faults, Operation};

use super::{Clock, Env};
use disk::Drive;
use executor::Executor;

const WALL_START_MS: i64 = 1_700_000_000_000;
/// A `run` that takes longer than this in virtual time counts as hung.
const PATIENCE: Duration = Duration::from_secs(30 * 60);

#[derive(Clone)]
pub(crate) struct Sim(Rc<Machine>);

struct Machine {
    rng: RefCell<fastrand::Rng>,
    executor: Executor,
    drive: Drive,
    /// How many more disk operations may complete before `run` gives up.
    fuse: Cell<Option<u32>>,
}

impl Sim {
    /// A machine whose disk holds the empty directory `/`.
    pub(crate) fn new(seed: u64) -> Self {
        Self(Rc::new(Machine {
            rng: RefCell::new(fastrand::Rng::with_seed(seed)),
            executor: Executor::default(),
            drive: Drive::new(),
            fuse: Cell::new(None),
        }))
    }

    pub(crate) fn root() -> &'static Path {
        Path::new("/")
    }

    pub(crate) fn pick(&self, range: impl RangeBounds<usize>) -> usize {
        self.0.rng.borrow_mut().usize(range)
    }

    pub(crate) fn choose<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.pick(..choices.len())]
    }

    /// True once in `times`, and never if that is zero.
    pub(crate) fn one_in(&self, times: usize) -> bool {
        times > 0 && self.pick(..times) == 0
    }

    /// Runs all tasks until `main` completes, or gives `None` at the moment that `halt_after` set.
    pub(crate) fn run<T>(&self, main: impl Future<Output = T>) -> Option<T> {
        let (executor, mut main) = (&self.0.executor, pin!(main));
        let (main_task, deadline) = (executor.add_main(), self.now() + PATIENCE);
        while self.0.fuse.get() != Some(0) {
            match executor.take_ready(|count| self.pick(..count)) {
                Some(task) if task == main_task => {
                    if let Poll::Ready(value) = executor.poll_with(task, main.as_mut()) {
                        return Some(value);
                    }
                }
                Some(task) => executor.poll(task),
                None => assert!(executor.advance() && self.now() < deadline, "the simulation hangs"),
            }
        }
        None
    }

    /// Makes `run` return after this many more disk operations. A `kill` or `cut_power` must follow.
    pub(crate) fn halt_after(&self, operations: usize) {
        self.0.fuse.set(Some(operations as u32));
    }

    /// Starts a task that stands for a user of the code under test: see `Event::in_background`.
    pub(crate) fn spawn_client(&self, task: impl Future<Output = ()> + 'static) {
        self.0.executor.add(Box::pin(task), false);
    }

    /// Ends every task. What they wrote stays, but is no more durable than it was.
    pub(crate) fn kill(&self) {
        self.0.executor.clear();
        self.0.fuse.set(None);
        self.0.drive.end_process(&mut self.0.rng.borrow_mut());
    }

    pub(crate) fn cut_power(&self) {
        self.kill();
        self.0.drive.cut_power(&mut self.0.rng.borrow_mut());
    }

    /// The time that one disk operation takes. A few take long enough for many others to overtake them.
    async fn disk_delay(&self) {
        let longest_us = match self.pick(..256) {
            0 => 50_000,
            1..16 => 3_000,
            _ => 200,
        };
        self.sleep(Duration::from_micros(self.pick(1..longest_us) as u64)).await;
        self.0.fuse.update(|fuse| fuse.map(|operations| operations.saturating_sub(1)));
    }
}

impl Clock for Sim {
    fn now(&self) -> Duration {
        self.0.executor.now()
    }

    fn wall_ms(&self) -> i64 {
        WALL_START_MS + self.now().as_millis() as i64
    }

    fn sleep_until(&self, deadline: Duration) -> impl Future<Output = ()> {
        self.0.executor.sleep_until(deadline)
    }
}

impl Env for Sim {
    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let task = self.0.executor.add(Box::pin(task), true);
        if self.one_in(2) {
            self.0.executor.poll(task);
        }
    }

    async fn yield_if_needed(&self) {
        if self.one_in(8) {
            self.sleep(Duration::from_micros(self.pick(1..100) as u64)).await;
        }
    }

    fn random(&self) -> u64 {
        self.0.rng.borrow_mut().u64(..)
    }
}
