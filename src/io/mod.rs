//! `env` on io_uring: one ring and one executor for each thread. No other module uses `unsafe`.
//!
//! Disk operations and socket readiness go through the ring, so one system call submits the first and waits
//! for both. Waking a task from another thread would not end that wait: threads use a `Doorbell`.

mod blocking;
mod buffer;
mod connect;
mod counters;
mod disk;
mod net;
mod probe;
mod ring;
mod timers;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use rustix::time::{ClockId, clock_gettime};

use crate::env::{Clock, Env};
use crate::metrics::Executor;
pub(crate) use net::{Doorbell, TcpListener};
pub(crate) use probe::{Support, probe};

/// How long tasks may run before completions and timers are looked at.
const TIME_SLICE: Duration = Duration::from_micros(250);
/// Tasks that run for this long instead have stalled the thread.
const STALL: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(crate) struct Uring(Rc<Thread>);

struct Thread {
    ring: ring::Ring,
    timers: timers::Timers,
    buffers: Rc<buffer::Pool>,
    helpers: blocking::Helpers,
    /// Each name lookup that is running holds a clone.
    lookups: Arc<()>,
    spawned: RefCell<Vec<LocalBoxFuture<'static, ()>>>,
    slice_end: Cell<Duration>,
    /// How many there have been, and their length in all.
    stalls: Cell<(u64, Duration)>,
}

/// Set when a task can run.
#[derive(Default)]
struct Runnable(AtomicBool);

impl Wake for Runnable {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Pins this thread to `cpu` and runs `main` with the tasks that it spawns, until `main` ends. Up to
/// `io_bytes` of disk buffers are kept for reuse.
pub(crate) fn run<T: 'static>(
    cpu: usize,
    io_bytes: usize,
    main: impl AsyncFnOnce(Uring) -> T + 'static,
) -> io::Result<T> {
    if !core_affinity::set_for_current(core_affinity::CoreId { id: cpu }) {
        tracing::warn!("cannot pin a shard to CPU {cpu}: it runs wherever the kernel puts it");
    }
    let env = Uring(Rc::new(Thread {
        ring: ring::Ring::new()?,
        timers: timers::Timers::default(),
        buffers: Rc::new(buffer::Pool::new(io_bytes)),
        helpers: blocking::Helpers::start()?,
        lookups: Arc::default(),
        spawned: RefCell::default(),
        slice_end: Cell::default(),
        stalls: Cell::default(),
    }));
    let output = Rc::new(Cell::new(None));
    let (main_env, main_output) = (env.clone(), output.clone());
    env.spawn(async move { main_output.set(Some(main(main_env).await)) });

    let (thread, runnable) = (&env.0, Arc::<Runnable>::default());
    let waker = Waker::from(runnable.clone());
    let mut tasks = FuturesUnordered::new();
    loop {
        let began = env.now();
        thread.timers.wake_due(began);
        thread.slice_end.set(began + TIME_SLICE);
        let (is_idle, now) = loop {
            runnable.0.store(false, Ordering::Relaxed);
            tasks.extend(thread.spawned.take());
            let ended =
                matches!(tasks.poll_next_unpin(&mut Context::from_waker(&waker)), Poll::Ready(Some(())));
            let is_idle = !ended && !runnable.0.load(Ordering::Relaxed) && thread.spawned.borrow().is_empty();
            let now = env.now();
            if is_idle || now >= thread.slice_end.get() {
                break (is_idle, now);
            }
        };
        if now >= began + STALL {
            thread.stalls.update(|(count, length)| (count + 1, length + (now - began)));
        }
        if let Some(output) = output.take() {
            return Ok(output);
        }
        thread.ring.turn(if is_idle { thread.timers.time_to_next(now) } else { Some(Duration::ZERO) })?;
    }
}

impl Uring {
    /// Since the thread started.
    pub(crate) fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.ring.counters.named().into_iter()
    }

    /// The kernel keeps the thread's CPU time anyway, so measuring its load costs nothing until this is called.
    pub(crate) fn load(&self) -> Executor {
        let (stalls, stalled) = self.0.stalls.get();
        let busy = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
        Executor { busy, stalls, stalled }
    }
}

impl Clock for Uring {
    fn now(&self) -> Duration {
        self.0.timers.now()
    }

    fn wall_ms(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
    }

    fn sleep_until(&self, deadline: Duration) -> impl Future<Output = ()> {
        self.0.timers.sleep_until(deadline)
    }
}

impl Env for Uring {
    type Stream = net::TcpStream;

    async fn connect(&self, host: &str, port: u16) -> io::Result<Self::Stream> {
        self.dial(host, port).await
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.0.spawned.borrow_mut().push(Box::pin(task));
    }

    async fn yield_if_needed(&self) {
        let mut needed = self.now() >= self.0.slice_end.get();
        poll_fn(|cx| {
            if !std::mem::take(&mut needed) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    fn random(&self) -> u64 {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        high ^ low
    }
}

#[cfg(test)]
mod tests;
