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

/// Lets a limited number of tasks into a section at once, in the order in which they came.
pub(crate) struct Gate {
    limit: usize,
    /// The tickets of those inside, followed by those of the ones that wait.
    line: RefCell<Vec<u64>>,
    next_ticket: Cell<u64>,
    left: Signal,
}

pub(crate) struct Pass<'a> {
    gate: &'a Gate,
    ticket: u64,
}

impl Gate {
    pub(crate) fn new(limit: u32) -> Self {
        Self {
            limit: limit as usize,
            line: RefCell::default(),
            next_ticket: Cell::new(0),
            left: Signal::default(),
        }
    }

    pub(crate) async fn enter(&self) -> Pass<'_> {
        let pass = Pass { gate: self, ticket: self.next_ticket.replace(self.next_ticket.get() + 1) };
        self.line.borrow_mut().push(pass.ticket);
        let is_in =
            || self.line.borrow().get(self.limit).is_none_or(|&first_waiting| pass.ticket < first_waiting);
        self.left.wait_until(is_in).await;
        pass
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.line.borrow().is_empty()
    }

    pub(crate) async fn emptied(&self) {
        self.left.wait_until(|| self.is_empty()).await;
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.gate.line.borrow_mut().retain(|&ticket| ticket != self.ticket);
        self.gate.left.notify();
    }
}

/// Runs both until one completes, and drops the other. `first` wins a tie.
pub(crate) async fn race<T>(first: impl Future<Output = T>, second: impl Future<Output = T>) -> T {
    futures_util::future::select(std::pin::pin!(first), std::pin::pin!(second)).await.factor_first().0
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_task_that_leaves_a_gate_cannot_reenter_ahead_of_one_that_waits() {
        let gate = Gate::new(1);
        let first = gate.enter().now_or_never().unwrap();
        let mut waiting = Box::pin(gate.enter());
        assert!(waiting.as_mut().now_or_never().is_none());
        drop(first);
        assert!(gate.enter().now_or_never().is_none());
        assert!(waiting.now_or_never().is_some());
        assert!(gate.emptied().now_or_never().is_some());
    }
}
