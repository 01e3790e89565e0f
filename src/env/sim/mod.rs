//! Machines in memory, each with a disk. They share an executor, a clock and a network, and one seed.
//!
//! The same seed gives the same run. The disk and the network do the worst that the contracts in `env`
//! allow, and panic when their user breaks them.

mod directory;
mod disk;
mod executor;
mod inode;
mod network;
mod stream;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

pub(crate) use disk::{Event, Faults, Operation};
pub(crate) use stream::SimStream;

use super::{Clock, Env};
use disk::Drive;
use executor::Executor;
use network::{Host, Network};

const WALL_START_MS: i64 = 1_700_000_000_000;
/// A `run` that takes longer than this in virtual time counts as hung.
const PATIENCE: Duration = Duration::from_secs(30 * 60);

/// A number from the environment, by which a user chooses the seeds to run.
pub(crate) fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}, which is not a number")))
}

#[derive(Clone)]
pub(crate) struct Sim(Rc<Machine>);

struct World {
    rng: RefCell<fastrand::Rng>,
    executor: Executor,
    network: Network,
}

impl World {
    fn pick(&self, range: impl RangeBounds<usize>) -> usize {
        self.rng.borrow_mut().usize(range)
    }

    /// The time that one packet takes. A few take as long as if they had been lost and sent again.
    fn packet_delay(&self, from: usize, to: usize) -> Duration {
        let longest_us = match self.pick(..256) {
            0 => 200_000,
            1..16 => 5_000,
            _ => 300,
        };
        let hosts = self.network.hosts.borrow();
        Duration::from_micros(self.pick(1..longest_us) as u64) + hosts[from].lag.get() + hosts[to].lag.get()
    }
}

struct Machine {
    world: Rc<World>,
    id: usize,
    drive: Drive,
    skew_ms: Cell<i64>,
    /// Its tasks are being dropped, and what they spawn meanwhile must not run.
    is_dying: Cell<bool>,
    /// How many more disk operations may complete before `run` gives up.
    fuse: Cell<Option<u32>>,
}

impl Sim {
    /// A machine whose disk holds the empty directory `/`.
    pub(crate) fn new(seed: u64) -> Self {
        let rng = RefCell::new(fastrand::Rng::with_seed(seed));
        Self::join(
            Rc::new(World { rng, executor: Executor::default(), network: Network::default() }),
            "first",
        )
    }

    /// One more machine, which the others reach as `name`.
    pub(crate) fn add_machine(&self, name: &str) -> Self {
        Self::join(self.0.world.clone(), name)
    }

    fn join(world: Rc<World>, name: &str) -> Self {
        let id = world.network.hosts.borrow().len();
        let host = Host { name: name.to_owned(), is_off: false, lag: Cell::default() };
        world.network.hosts.borrow_mut().push(host);
        Self(Rc::new(Machine {
            world,
            id,
            drive: Drive::new(),
            skew_ms: Cell::new(0),
            is_dying: Cell::new(false),
            fuse: Cell::new(None),
        }))
    }

    pub(crate) fn id(&self) -> usize {
        self.0.id
    }

    pub(crate) fn root() -> &'static Path {
        Path::new("/")
    }

    pub(crate) fn pick(&self, range: impl RangeBounds<usize>) -> usize {
        self.0.world.pick(range)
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
        self.run_watched(main, |_| {})
    }

    /// As `run`, and after each poll of a task calls `watch` with the `id` of its machine.
    pub(crate) fn run_watched<T>(
        &self,
        main: impl Future<Output = T>,
        mut watch: impl FnMut(usize),
    ) -> Option<T> {
        let (executor, mut main) = (&self.0.world.executor, pin!(main));
        let (main_task, deadline) = (executor.add_main(), self.now() + PATIENCE);
        while self.0.fuse.get() != Some(0) {
            match executor.take_ready(|count| self.pick(..count)) {
                Some(task) if task == main_task => {
                    if let Poll::Ready(value) = executor.poll_with(task, main.as_mut()) {
                        return Some(value);
                    }
                }
                Some(task) => executor.poll(task).into_iter().for_each(&mut watch),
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
        self.0.world.executor.add(self.0.id, Box::pin(task), false);
    }

    /// Ends this machine's tasks and closes their sockets. What they wrote is no more durable than it was.
    pub(crate) fn kill(&self) {
        self.0.is_dying.set(true);
        self.0.world.executor.clear(self.0.id);
        self.0.is_dying.set(false);
        self.0.world.network.end_process(self.0.id);
        self.0.fuse.set(None);
        self.0.drive.end_process(&mut self.0.world.rng.borrow_mut());
    }

    /// Its peers are told nothing, and it answers no packet until `power_on`.
    pub(crate) fn cut_power(&self) {
        self.0.world.network.set_power(self.0.id, false);
        self.kill();
        self.0.drive.cut_power(&mut self.0.world.rng.borrow_mut());
    }

    pub(crate) fn power_on(&self) {
        self.0.world.network.set_power(self.0.id, true);
    }

    /// Stops or resumes its tasks, as SIGSTOP and SIGCONT do. Its clock and its sockets go on.
    pub(crate) fn set_paused(&self, is_paused: bool) {
        self.0.world.executor.set_paused(self.0.id, is_paused);
    }

    /// Whether nothing else holds a machine or a connection, so that all is freed with this value.
    pub(crate) fn is_last_handle(&self) -> bool {
        Rc::strong_count(&self.0) == 1 && Rc::strong_count(&self.0.world) == 1
    }

    /// Sets how far its wall clock is ahead of the true time.
    pub(crate) fn set_skew_ms(&self, skew_ms: i64) {
        self.0.skew_ms.set(skew_ms);
    }

    /// The time that one disk operation takes. A few take long enough for many others to overtake them.
    async fn disk_delay(&self) {
        let longest_us = match self.pick(..256) {
            0 => 50_000,
            1..16 => 3_000,
            _ => 200,
        };
        let longest_us = longest_us + self.0.drive.faults.get().lag_us;
        self.sleep(Duration::from_micros(self.pick(1..longest_us) as u64)).await;
        self.0.fuse.update(|fuse| fuse.map(|operations| operations.saturating_sub(1)));
    }
}

impl Clock for Sim {
    fn now(&self) -> Duration {
        self.0.world.executor.now()
    }

    fn wall_ms(&self) -> i64 {
        WALL_START_MS + self.0.skew_ms.get() + self.now().as_millis() as i64
    }

    fn sleep_until(&self, deadline: Duration) -> impl Future<Output = ()> {
        self.0.world.executor.sleep_until(deadline)
    }
}

impl Env for Sim {
    type Stream = SimStream;

    async fn connect(&self, host: &str, port: u16) -> io::Result<SimStream> {
        self.dial(host, port).await
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        if self.0.is_dying.get() {
            return;
        }
        let task = self.0.world.executor.add(self.0.id, Box::pin(task), true);
        if self.one_in(2) {
            self.0.world.executor.poll(task);
        }
    }

    async fn yield_if_needed(&self) {
        if self.one_in(8) {
            self.sleep(Duration::from_micros(self.pick(1..100) as u64)).await;
        }
    }

    fn random(&self) -> u64 {
        self.0.world.rng.borrow_mut().u64(..)
    }
}
