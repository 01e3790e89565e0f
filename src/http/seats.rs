//! The `http.max.connections` places for connections, and who gives way when all are taken.
//!
//! Only a route at work for an admitted caller keeps its place. So clients that send nothing, half a request or
//! wrong passwords keep nobody out.

use std::cell::Cell;
use std::rc::{self, Rc};
use std::sync::{Arc, Weak};
use std::time::Instant;

use axum::body::{Body, HttpBody};
use axum::response::Response;
use futures_util::StreamExt;
use tokio::sync::Notify;

pub(super) struct Seats {
    count: usize,
    taken: Vec<rc::Weak<Seat>>,
}

/// It is free again once it is dropped.
pub(super) struct Seat {
    /// When the connection began, or had its last request or reply.
    since: Cell<Instant>,
    has_request: Cell<bool>,
    /// A request holds a clone while its login is judged.
    login: Arc<()>,
    /// A reply that is a stream holds a clone, since its route works on until it ends.
    stream: Arc<()>,
    eviction: Notify,
}

impl Seats {
    pub(super) fn new(count: usize) -> Self {
        Self { count, taken: Vec::new() }
    }

    /// If none is free, the connection that has been idle longest gives way. None if all are at work.
    pub(super) fn take(&mut self) -> Option<Rc<Seat>> {
        self.taken.retain(|seat| seat.strong_count() > 0);
        if self.taken.len() >= self.count {
            let idle = self.taken.iter().enumerate();
            let (_, place) =
                idle.filter_map(|(place, seat)| Some((seat.upgrade()?.idle_since()?, place))).min()?;
            self.taken.swap_remove(place).upgrade()?.eviction.notify_one();
        }
        let seat = Rc::new(Seat {
            since: Cell::new(Instant::now()),
            has_request: Cell::new(false),
            login: Arc::default(),
            stream: Arc::default(),
            eviction: Notify::new(),
        });
        self.taken.push(Rc::downgrade(&seat));
        Some(seat)
    }
}

impl Seat {
    pub(super) fn login(&self) -> Weak<()> {
        Arc::downgrade(&self.login)
    }

    pub(super) async fn evicted(&self) {
        self.eviction.notified().await;
    }

    /// Keeps the seat until the route has answered, or until its stream ends.
    pub(super) async fn keep_for(&self, answer: impl Future<Output = Response>) -> Response {
        self.has_request.set(true);
        self.since.set(Instant::now());
        let response = answer.await;
        self.has_request.set(false);
        self.since.set(Instant::now());
        if response.body().size_hint().exact().is_some() {
            return response;
        }
        let held = self.stream.clone();
        response.map(|reply| Body::from_stream(reply.into_data_stream().inspect(move |_| _ = &held)))
    }

    fn idle_since(&self) -> Option<Instant> {
        let is_held = |mark: &Arc<()>| Arc::strong_count(mark) > 1;
        let is_at_work = is_held(&self.stream) || (self.has_request.get() && !is_held(&self.login));
        (!is_at_work).then(|| self.since.get())
    }
}
