//! Ways for tasks of one thread to wait for each other.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Poll, Waker};

/// Tells waiting tasks to look at their condition again.
#[derive(Default)]
pub(crate) struct Signal {
    wakers: RefCell<Vec<Waker>>,
}

impl Signal {
    /// Wakes `waker` at the next `notify`.
    pub(crate) fn register(&self, waker: &Waker) {
        let mut wakers = self.wakers.borrow_mut();
        if !wakers.iter().any(|known| known.will_wake(waker)) {
            wakers.push(waker.clone());
        }
    }

    pub(crate) fn notify(&self) {
        self.wakers.borrow_mut().drain(..).for_each(Waker::wake);
    }

    /// Completes with the first value that `ready` gives, asking now and after each `notify`.
    pub(crate) async fn wait_for<T>(&self, mut ready: impl FnMut() -> Option<T>) -> T {
        poll_fn(|cx| match ready() {
            Some(value) => Poll::Ready(value),
            None => {
                self.register(cx.waker());
                Poll::Pending
            }
        })
        .await
    }

    pub(crate) async fn wait_until(&self, mut ready: impl FnMut() -> bool) {
        self.wait_for(|| ready().then_some(())).await;
    }
}

/// Lets a limited number of tasks into a section at once.
pub(crate) struct Gate {
    limit: u32,
    inside: Cell<u32>,
    left: Signal,
}

pub(crate) struct Pass<'a>(&'a Gate);

impl Gate {
    pub(crate) fn new(limit: u32) -> Self {
        Self { limit, inside: Cell::new(0), left: Signal::default() }
    }

    pub(crate) async fn enter(&self) -> Pass<'_> {
        self.left.wait_until(|| self.inside.get() < self.limit).await;
        self.inside.set(self.inside.get() + 1);
        Pass(self)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.inside.get() == 0
    }

    pub(crate) async fn emptied(&self) {
        self.left.wait_until(|| self.is_empty()).await;
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.0.inside.set(self.0.inside.get() - 1);
        self.0.left.notify();
    }
}

/// Runs both until one completes, and drops the other. `first` wins a tie.
pub(crate) async fn race<T>(first: impl Future<Output = T>, second: impl Future<Output = T>) -> T {
    futures_util::future::select(std::pin::pin!(first), std::pin::pin!(second)).await.factor_first().0
}
