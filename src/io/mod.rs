//! `env` on io_uring, through glommio. No other module names that crate or uses `unsafe`.
//!
//! A glommio waker must never reach another thread, where dropping it can free its task twice. Threads
//! signal a shard through a `Doorbell` instead.

mod disk;
mod net;
mod timers;

use std::io;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use glommio::{GlommioError, LocalExecutorBuilder, Placement, PoolPlacement};

use crate::env::{Clock, Env};
pub(crate) use net::{Doorbell, TcpListener};
use timers::Timers;

/// How long tasks may run before completions and timers are looked at.
const TIME_SLICE: Duration = Duration::from_micros(500);
/// One may be busy deleting a large file, while the other serves renames and truncations.
const BLOCKING_THREADS: usize = 2;

#[derive(Clone)]
pub(crate) struct Uring {
    timers: Rc<Timers>,
}

/// Pins this thread to `cpu` and runs `main` on an executor of its own, with `io_bytes` set aside for
/// disk buffers.
pub(crate) fn run<T>(cpu: usize, io_bytes: usize, main: impl AsyncFnOnce(Uring) -> T) -> io::Result<T> {
    if !core_affinity::set_for_current(core_affinity::CoreId { id: cpu }) {
        tracing::warn!("cannot pin a shard to CPU {cpu}: it runs wherever the kernel puts it");
    }
    let executor = LocalExecutorBuilder::new(Placement::Unbound)
        .io_memory(io_bytes)
        .preempt_timer(TIME_SLICE)
        .blocking_thread_pool_placement(PoolPlacement::Unbound(BLOCKING_THREADS))
        .make()
        .map_err(plain)?;
    let output = executor.run(async {
        let env = Uring { timers: Rc::default() };
        let timers = env.timers.clone();
        env.spawn(async move { timers.run().await });
        main(env).await
    });
    // Dropping the executor would cancel suspended tasks, which glommio does not do safely.
    std::mem::forget(executor);
    Ok(output)
}

/// The operating system's own error, which glommio's conversion would hide.
fn plain(error: GlommioError<()>) -> io::Error {
    error.raw_os_error().map_or_else(|| error.into(), io::Error::from_raw_os_error)
}

impl Clock for Uring {
    fn now(&self) -> Duration {
        self.timers.now()
    }

    fn wall_ms(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
    }

    fn sleep_until(&self, deadline: Duration) -> impl Future<Output = ()> {
        self.timers.sleep_until(deadline)
    }
}

impl Env for Uring {
    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        glommio::spawn_local(task).detach();
    }

    async fn yield_if_needed(&self) {
        glommio::yield_if_needed().await;
    }

    fn random(&self) -> u64 {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        high ^ low
    }
}
