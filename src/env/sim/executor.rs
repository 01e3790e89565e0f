//! Tasks and timers on one thread. Time moves only when no task can run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

/// More polls than this at one instant are a busy loop.
const MAX_POLLS_AT_ONCE: u32 = 1_000_000;
/// Added to the age of a timer that cannot be cancelled.
const LASTING: u64 = 1 << 63;

type Ready = Arc<Mutex<Vec<usize>>>;
type Job = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Default)]
pub(super) struct Executor {
    tasks: RefCell<Vec<Task>>,
    ready: Ready,
    /// The paused machines, each with its tasks that have been woken since.
    paused: RefCell<BTreeMap<usize, Vec<Waker>>>,
    in_background: Cell<bool>,
    polls: Cell<u32>,
    now: Cell<Duration>,
    /// By deadline, and then by age.
    timers: RefCell<BTreeMap<(Duration, u64), Waker>>,
    timers_made: Cell<u64>,
}

struct Task {
    /// `None` while it is polled, after its end, and for a main task, which its caller holds.
    job: Option<Job>,
    machine: Option<usize>,
    waker: Waker,
    in_background: bool,
}

struct Alarm {
    task: usize,
    ready: Ready,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        let mut ready = self.ready.lock().unwrap();
        if !ready.contains(&self.task) {
            ready.push(self.task);
        }
    }
}

struct Timer<'a> {
    executor: &'a Executor,
    key: (Duration, u64),
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.executor.timers.borrow_mut().remove(&self.key);
    }
}

impl Executor {
    pub(super) fn add(&self, machine: usize, job: Job, in_background: bool) -> usize {
        self.add_task(Some(machine), Some(job), in_background)
    }

    pub(super) fn add_main(&self) -> usize {
        self.add_task(None, None, false)
    }

    fn add_task(&self, machine: Option<usize>, job: Option<Job>, in_background: bool) -> usize {
        let mut tasks = self.tasks.borrow_mut();
        let waker = Waker::from(Arc::new(Alarm { task: tasks.len(), ready: self.ready.clone() }));
        waker.wake_by_ref();
        tasks.push(Task { job, machine, waker, in_background });
        tasks.len() - 1
    }

    pub(super) fn take_ready(&self, pick: impl FnOnce(usize) -> usize) -> Option<usize> {
        let mut ready = self.ready.lock().unwrap();
        let count = ready.len();
        (count > 0).then(|| ready.swap_remove(pick(count)))
    }

    /// Gives the task's machine, unless the task has ended or is paused.
    pub(super) fn poll(&self, task: usize) -> Option<usize> {
        let machine = self.tasks.borrow()[task].machine?;
        if let Some(woken) = self.paused.borrow_mut().get_mut(&machine) {
            woken.push(self.tasks.borrow()[task].waker.clone());
            return None;
        }
        let mut job = self.tasks.borrow_mut()[task].job.take()?;
        if self.poll_with(task, job.as_mut()).is_pending() {
            self.tasks.borrow_mut()[task].job = Some(job);
        }
        Some(machine)
    }

    pub(super) fn poll_with<F: Future + ?Sized>(&self, task: usize, job: Pin<&mut F>) -> Poll<F::Output> {
        self.polls.update(|polls| polls + 1);
        assert!(self.polls.get() < MAX_POLLS_AT_ONCE, "the simulation spins");
        let (waker, in_background) = {
            let task = &self.tasks.borrow()[task];
            (task.waker.clone(), task.in_background)
        };
        let outer = self.in_background.replace(in_background);
        let poll = job.poll(&mut Context::from_waker(&waker));
        self.in_background.set(outer);
        poll
    }

    pub(super) fn in_background(&self) -> bool {
        self.in_background.get()
    }

    /// Drops every task of `machine`.
    pub(super) fn clear(&self, machine: usize) {
        let mut tasks = self.tasks.borrow_mut();
        let owned = tasks.iter_mut().filter(|task| task.machine == Some(machine));
        let jobs: Vec<Job> = owned.filter_map(|task| task.job.take()).collect();
        drop(tasks);
        drop(jobs);
        self.paused.borrow_mut().remove(&machine);
        let tasks = self.tasks.borrow();
        self.ready.lock().unwrap().retain(|&task| tasks[task].machine != Some(machine));
    }

    pub(super) fn set_paused(&self, machine: usize, is_paused: bool) {
        if is_paused {
            self.paused.borrow_mut().entry(machine).or_default();
        } else {
            self.paused.borrow_mut().remove(&machine).into_iter().flatten().for_each(Waker::wake);
        }
    }

    pub(super) fn now(&self) -> Duration {
        self.now.get()
    }

    /// Moves time to the next timer, if there is one.
    pub(super) fn advance(&self) -> bool {
        let Some(((deadline, _), waker)) = self.timers.borrow_mut().pop_first() else { return false };
        self.now.set(deadline);
        self.polls.set(0);
        waker.wake();
        true
    }

    /// Once for each time and task. Otherwise a task that polls several sockets would multiply its own timers.
    pub(super) fn wake_at(&self, time: Duration, waker: Waker) {
        let (time, mut timers) = (time.max(self.now()), self.timers.borrow_mut());
        if !timers.range((time, LASTING)..=(time, u64::MAX)).any(|(_, set)| set.will_wake(&waker)) {
            self.timers_made.update(|made| made + 1);
            timers.insert((time, LASTING + self.timers_made.get()), waker);
        }
    }

    pub(super) async fn sleep_until(&self, deadline: Duration) {
        self.timers_made.update(|made| made + 1);
        let timer = Timer { executor: self, key: (deadline, self.timers_made.get()) };
        poll_fn(|cx| {
            if self.now() >= deadline {
                return Poll::Ready(());
            }
            self.timers.borrow_mut().insert(timer.key, cx.waker().clone());
            Poll::Pending
        })
        .await;
    }
}
