//! A reader: one member of a group, or a consumer's fixed part of the partitions, with a fetcher for each node.
//!
//! When its partitions on a node change, that fetcher starts again on a new connection. So no two of a reader's
//! fetches for a partition are ever in flight, and a record that it reads twice is twice in the log.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::fetcher::{Fetcher, Position};
use super::lock;
use super::routes::NodeIndex;
use super::worker::{Deadlines, Shared};
use crate::settings::Settings;

pub(super) enum Assignment {
    /// The group is rebalancing.
    Revoked,
    From(Vec<Position>),
}

/// Where a reader is told what to read.
pub(super) struct Seat {
    pub(super) consumer: u32,
    pub(super) thread: usize,
    /// The newest, until the reader takes it.
    pub(super) news: Mutex<Option<Assignment>>,
}

/// By consumer. Outside groups, a consumer is split so that every thread has some reading to do.
pub(super) fn seats(settings: &Settings) -> Vec<Arc<Seat>> {
    let &Settings { threads, consumers, group_members, .. } = settings;
    let each = if group_members > 0 { group_members } else { threads.div_ceil(consumers.max(1)) };
    let seat = |index: u32| {
        let part = (index % each..settings.topics * settings.partitions).step_by(each as usize);
        let fixed =
            (group_members == 0).then(|| Assignment::From(part.map(|partition| (partition, 0)).collect()));
        Arc::new(Seat { consumer: index / each, thread: (index % threads) as usize, news: Mutex::new(fixed) })
    };
    (0..consumers * each).map(seat).collect()
}

pub(super) struct Reader {
    /// Among its thread's.
    index: u32,
    seat: Arc<Seat>,
    /// By node. There are none without an assignment.
    fetchers: Vec<Fetcher>,
}

impl Reader {
    pub(super) fn new(index: u32, seat: Arc<Seat>) -> Self {
        Self { index, seat, fetchers: Vec::new() }
    }

    pub(super) fn take_news(&mut self, shared: &mut Shared) -> Result<()> {
        let Some(assignment) = lock(&self.seat.news).take() else { return Ok(()) };
        self.fetchers.clear();
        if let Assignment::From(positions) = assignment {
            self.route(shared, positions);
        }
        self.fetch(shared)
    }

    pub(super) fn follow_leaders(&mut self, shared: &Shared) {
        if !self.fetchers.is_empty() {
            self.route(
                shared,
                self.fetchers.iter().flat_map(|fetcher| &fetcher.positions).copied().collect(),
            );
        }
    }

    fn route(&mut self, shared: &Shared, mut positions: Vec<Position>) {
        positions.sort_unstable();
        let mut by_node = vec![Vec::new(); shared.routes.nodes()];
        for position in positions {
            by_node[usize::from(shared.routes.leader(position.0))].push(position);
        }
        for (node, positions) in (0..=NodeIndex::MAX).zip(by_node) {
            let fetcher = Fetcher::new(self.seat.consumer, self.index, node, positions, shared);
            match self.fetchers.get_mut(usize::from(node)) {
                Some(old) if old.positions == fetcher.positions => {}
                Some(old) => *old = fetcher,
                None => self.fetchers.push(fetcher),
            }
        }
    }

    pub(super) fn fetch(&mut self, shared: &mut Shared) -> Result<()> {
        self.fetchers.iter_mut().try_for_each(|fetcher| fetcher.fetch(shared))
    }

    pub(super) fn on_ready(&mut self, shared: &mut Shared, node: NodeIndex) -> Result<()> {
        self.fetchers.get_mut(usize::from(node)).map_or(Ok(()), |fetcher| fetcher.on_ready(shared))
    }

    pub(super) fn check_timeouts(&mut self, shared: &mut Shared, deadlines: Deadlines) -> Result<()> {
        self.fetchers.iter_mut().try_for_each(|fetcher| fetcher.check_timeouts(shared, deadlines))
    }

    pub(super) fn has_answered_since(&self, at_ns: u64) -> bool {
        !self.fetchers.is_empty() && self.fetchers.iter().all(|fetcher| fetcher.has_answered_since(at_ns))
    }
}
