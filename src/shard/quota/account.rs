//! The budgets that a process's shards share: one for each user, client id or pair of them that has a quota.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::auth::quota::{Kind, Quota};

pub(super) const MAX_ACCOUNTS: usize = 100_000;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// A connection spends this much of its account's time before it writes to memory that other cores use.
const LEASE_NANOS: u64 = 100_000;

/// A token bucket in one number, so that it needs no lock.
pub(super) struct Account {
    /// Per second.
    rate: f64,
    /// How many seconds' worth an idle client saves up.
    burst: Duration,
    /// When all that has been spent will have been earned, in nanoseconds.
    full_at: AtomicU64,
}

/// The names are the clients' choice and may be long, so an account goes by their keyed hash.
#[derive(Default)]
pub(in crate::shard) struct Accounts {
    keys: RandomState,
    by_key: HashMap<u64, Arc<Account>>,
    sweep_at: Duration,
}

/// One connection's draw on an account.
pub(super) struct Lease {
    account: Arc<Account>,
    unsettled_nanos: u64,
    has_settled: bool,
}

impl Accounts {
    /// A new rate opens a new account, so no debt outlasts the quota under which it arose.
    pub(super) fn lease(
        &mut self,
        kind: Kind,
        quota: Quota,
        user: &str,
        client_id: &[u8],
        now: Duration,
    ) -> Lease {
        if now >= self.sweep_at {
            self.sweep_at = now + SWEEP_INTERVAL;
            self.by_key.retain(|_, account| Arc::strong_count(account) > 1 || account.full_at() > now);
        }
        let terms = (kind, quota.rate.to_bits());
        let owner = (quota.per_user.then_some(user), quota.per_client_id.then_some(client_id));
        let mut key = self.keys.hash_one((terms, owner));
        // Beyond the limit, all newcomers with this rate share one account.
        if self.by_key.len() >= MAX_ACCOUNTS && !self.by_key.contains_key(&key) {
            key = self.keys.hash_one(terms);
        }
        let account = self.by_key.entry(key).or_insert_with(|| {
            // For mutations, what Kafka's default windows come to.
            let burst = Duration::from_secs(if kind == Kind::Mutations { 11 } else { 1 });
            Arc::new(Account { rate: quota.rate, burst, full_at: AtomicU64::new(0) })
        });
        Lease { account: account.clone(), unsettled_nanos: 0, has_settled: false }
    }
}

impl Account {
    fn full_at(&self) -> Duration {
        Duration::from_nanos(self.full_at.load(Relaxed))
    }

    fn spend(&self, nanos: u64, now: Duration) {
        let later = |full_at: u64| Some(full_at.max(now.as_nanos() as u64).saturating_add(nanos));
        let _ = self.full_at.fetch_update(Relaxed, Relaxed, later);
    }
}

impl Lease {
    /// Gives how long the client must pause for the account to be out of debt.
    pub(super) fn charge(&mut self, amount: usize, now: impl FnOnce() -> Duration) -> Duration {
        let nanos = (amount as f64 / self.account.rate * 1e9) as u64;
        self.unsettled_nanos = self.unsettled_nanos.saturating_add(nanos);
        if self.has_settled && self.unsettled_nanos < LEASE_NANOS {
            return Duration::ZERO;
        }
        let now = now();
        self.has_settled = true;
        self.account.spend(std::mem::take(&mut self.unsettled_nanos), now);
        self.debt(now)
    }

    pub(super) fn debt(&self, now: Duration) -> Duration {
        self.account.full_at().saturating_sub(now + self.account.burst)
    }

    /// What can be spent now without debt. Below zero if there is debt already.
    pub(super) fn credit(&self, now: Duration) -> f64 {
        let spent = self.account.full_at().saturating_sub(now);
        (self.account.burst.as_secs_f64() - spent.as_secs_f64()) * self.account.rate
    }

    /// The most that one reply should take. A connection that has yet to pause for a debt gets nothing, or a
    /// client could read on by reconnecting.
    pub(super) fn portion(&self, now: impl FnOnce() -> Duration) -> usize {
        if !self.has_settled && !self.debt(now()).is_zero() {
            return 0;
        }
        ((self.account.rate * self.account.burst.as_secs_f64()) as usize).max(1)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.account.spend(self.unsettled_nanos, Duration::ZERO);
    }
}
