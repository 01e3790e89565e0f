//! One shard's unfinished calls. Only so many are with the controller at once; the rest wait their turn,
//! and there is at most one of those for each connection.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::task::{Context, Poll, Waker};

use kafka_protocol::ResponseError;

use crate::controller::Reply;

pub(super) const MAX_IN_FLIGHT: usize = 64;
/// Further places, for calls that go past the line.
pub(super) const URGENT_PLACES: usize = 8;

#[derive(Default)]
pub(super) struct Calls(RefCell<State>);

/// The maps are by ticket. No waker is woken while this is borrowed, since waking may poll.
#[derive(Default)]
struct State {
    next_ticket: u64,
    /// Includes calls that were dropped after sending, whose replies still take a place in the queue.
    in_flight: usize,
    closed: bool,
    unsent: BTreeMap<u64, Waker>,
    sent: BTreeMap<u64, Waker>,
    replies: BTreeMap<u64, Reply>,
}

impl Calls {
    pub(super) fn begin(&self) -> Call<'_> {
        let mut state = self.0.borrow_mut();
        state.next_ticket += 1;
        Call { calls: self, ticket: state.next_ticket }
    }

    pub(super) fn complete(&self, ticket: u64, reply: Reply) {
        let mut state = self.0.borrow_mut();
        state.in_flight -= 1;
        // Those in line would each wait as long again for a quorum that is not there.
        let mut failed = BTreeMap::new();
        if let Reply::Refused(refusal) = &reply
            && refusal.error == ResponseError::RequestTimedOut
        {
            failed = std::mem::take(&mut state.unsent);
            state.replies.extend(failed.keys().map(|&ticket| (ticket, Reply::Refused(refusal.clone()))));
        }
        let waker = state.sent.remove(&ticket);
        if waker.is_some() {
            state.replies.insert(ticket, reply);
        }
        drop(state);
        waker.into_iter().chain(failed.into_values()).for_each(Waker::wake);
        self.wake_next_in_line();
    }

    /// No more replies will come.
    pub(super) fn close(&self) {
        let mut state = self.0.borrow_mut();
        state.closed = true;
        let wakers: Vec<Waker> = state.unsent.values().chain(state.sent.values()).cloned().collect();
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }

    fn wake_next_in_line(&self) {
        let state = self.0.borrow();
        let next = state.unsent.values().next().filter(|_| state.in_flight < MAX_IN_FLIGHT).cloned();
        drop(state);
        next.into_iter().for_each(Waker::wake);
    }
}

pub(super) struct Call<'a> {
    calls: &'a Calls,
    ticket: u64,
}

impl Call<'_> {
    pub(super) fn ticket(&self) -> u64 {
        self.ticket
    }

    /// Ready when the command may be sent. From then on it counts as in flight. A reply means that
    /// it is not to be sent.
    pub(super) fn poll_turn(&self, cx: &mut Context<'_>, is_urgent: bool) -> Poll<Option<Reply>> {
        let mut state = self.calls.0.borrow_mut();
        if let Some(reply) = state.replies.remove(&self.ticket) {
            return Poll::Ready(Some(reply));
        }
        let is_first = state.unsent.keys().next().is_none_or(|&first| first >= self.ticket);
        let may_send = state.closed
            || (is_first && state.in_flight < MAX_IN_FLIGHT)
            || (is_urgent && state.in_flight < MAX_IN_FLIGHT + URGENT_PLACES);
        if !may_send {
            state.unsent.insert(self.ticket, cx.waker().clone());
            return Poll::Pending;
        }
        state.unsent.remove(&self.ticket);
        state.in_flight += 1;
        drop(state);
        self.calls.wake_next_in_line();
        Poll::Ready(None)
    }

    /// Gives `None` if the control thread ended without replying.
    pub(super) fn poll_reply(&self, cx: &mut Context<'_>) -> Poll<Option<Reply>> {
        let mut state = self.calls.0.borrow_mut();
        let reply = state.replies.remove(&self.ticket);
        if reply.is_some() || state.closed {
            return Poll::Ready(reply);
        }
        state.sent.insert(self.ticket, cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut state = self.calls.0.borrow_mut();
        state.sent.remove(&self.ticket);
        state.replies.remove(&self.ticket);
        let was_in_line = state.unsent.remove(&self.ticket).is_some();
        drop(state);
        if was_in_line {
            self.calls.wake_next_in_line();
        }
    }
}
