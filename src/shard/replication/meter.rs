//! The follower's side of a throttle. The leader sends one metered step, and the next only after a `Resume`.

use std::cell::Cell;

use super::{MAX_STEP_BYTES, RATE_CHECK};
use crate::env::Env;
use crate::env::wait::Signal;
use crate::protocol::replication::ToLeader;
use crate::replica::Bucket;
use crate::shard::Shard;
use crate::shard::dial::Dialled;
use crate::shard::replica::Term;
use crate::shard::wire::Wire;

pub(super) struct Meter<'a, E: Env> {
    shard: &'a Shard<E>,
    /// The leader waits for a `Resume`, at the rate of this replica if it is still known.
    unpaid: Cell<Option<Option<Term>>>,
    charged: Signal,
}

impl<'a, E: Env> Meter<'a, E> {
    pub(super) fn new(shard: &'a Shard<E>) -> Self {
        Self { shard, unpaid: Cell::new(None), charged: Signal::default() }
    }

    fn rate(&self, term: Option<&Term>) -> Option<u64> {
        term?.replica.throttles.borrow().as_ref()?.receiving_rate(&self.shard.config_in_force())
    }

    pub(super) fn charge(&self, term: Option<Term>, size_bytes: usize) {
        if let Some(rate) = self.rate(term.as_ref()) {
            self.shard.commons.received().charge(size_bytes, rate, self.shard.env.now());
        }
        self.unpaid.set(Some(term));
        self.charged.notify();
    }

    pub(super) async fn pay(&self, wire: &Wire<Dialled<E>>) {
        let env = &self.shard.env;
        loop {
            let term = self.charged.wait_for(|| self.unpaid.take()).await;
            let rate = || self.rate(term.as_ref().filter(|term| term.holds()));
            let delay = |rate| self.shard.commons.received().delay(rate, env.now());
            while let Some(delay) = rate().map(delay).filter(|delay| !delay.is_zero()) {
                env.sleep(delay.min(RATE_CHECK)).await;
            }
            wire.send(&ToLeader::Resume { max_bytes: Bucket::step_bytes(rate()).min(MAX_STEP_BYTES) as u32 });
        }
    }
}
