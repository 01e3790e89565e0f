//! Holds clients to their quotas. A request is served and then charged to its `account`. If that leaves a debt,
//! the reply says for how long the client is to pause, and the connection takes no request for that long.

mod account;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::Shard;
use super::link::Link;
use crate::auth::quota::{Kind, Quotas};
use crate::env::Env;
pub(super) use account::Accounts;
use account::Lease;

/// A muted connection looks this often for a change to the quotas.
const RECHECK_INTERVAL: Duration = Duration::from_millis(250);
/// No quota can name a client id as long as this, so the rest of one is not kept.
const KEPT_CLIENT_ID_BYTES: usize = 1024;

/// What a connection knows of its quotas.
#[derive(Default)]
pub(super) struct Meter {
    terms: RefCell<Option<Box<Terms>>>,
    /// Until when it takes no request, and for which quota.
    muted: Cell<Option<(Duration, Kind)>>,
}

/// The quotas of the client id that the connection last used.
struct Terms {
    version: u64,
    client_id: Box<[u8]>,
    /// By `Kind`.
    leases: [Option<Lease>; Kind::ALL.len()],
}

/// The quota of one kind that applies to a request.
pub(super) struct Metered<'a, E: Env> {
    env: &'a E,
    meter: &'a Meter,
    kind: Kind,
}

impl Meter {
    pub(super) fn is_muted(&self) -> bool {
        self.muted.get().is_some()
    }

    pub(super) fn clear(&self) {
        self.terms.take();
    }
}

impl<E: Env> Shard<E> {
    /// None if no quota applies.
    #[inline]
    pub(super) fn metered<'a>(
        &'a self,
        link: &'a Link,
        kind: Kind,
        client_id: &[u8],
    ) -> Option<Metered<'a, E>> {
        let image = self.mailbox.image();
        if image.quotas().is_empty() {
            return None;
        }
        let client_id = &client_id[..client_id.len().min(KEPT_CLIENT_ID_BYTES)];
        let mut known = link.meter.terms.borrow_mut();
        let terms = match &*known {
            Some(terms) if terms.version == image.quotas().version() && *terms.client_id == *client_id => {
                terms
            }
            _ => &*known.insert(self.terms(image.quotas(), link, client_id)),
        };
        terms.leases[kind as usize].is_some().then_some(Metered { env: &self.env, meter: &link.meter, kind })
    }

    #[cold]
    fn terms(&self, quotas: &Quotas, link: &Link, client_id: &[u8]) -> Box<Terms> {
        let (user, name) = (link.principal(), String::from_utf8_lossy(client_id));
        let leases = Kind::ALL.map(|kind| {
            let quota = quotas.resolve(kind, user.name(), &name)?;
            Some(self.commons.accounts().lease(kind, quota, user.name(), name.as_bytes(), self.env.now()))
        });
        Box::new(Terms { version: quotas.version(), client_id: client_id.into(), leases })
    }

    /// Waits until a muted connection's pause is over, or its quota is raised or removed.
    pub(super) async fn sit_out(&self, link: &Link) {
        let Some((until, kind)) = link.meter.muted.take() else { return };
        let client_id = link.meter.terms.borrow().as_ref().map(|terms| terms.client_id.clone());
        let client_id = client_id.unwrap_or_default();
        loop {
            self.env.sleep_until(until.min(self.env.now() + RECHECK_INTERVAL)).await;
            let is_in_debt =
                |quota: Metered<'_, E>| !quota.lease(|lease| lease.debt(self.env.now())).is_zero();
            if self.env.now() >= until || !self.metered(link, kind, &client_id).is_some_and(is_in_debt) {
                return;
            }
        }
    }
}

impl<E: Env> Metered<'_, E> {
    /// The terms change only between a connection's requests.
    fn lease<T>(&self, work: impl FnOnce(&mut Lease) -> T) -> T {
        let mut terms = self.meter.terms.borrow_mut();
        let lease = terms.as_mut().and_then(|terms| terms.leases[self.kind as usize].as_mut());
        work(lease.expect("the request has this quota"))
    }

    /// Charges `amount`, mutes the connection for any debt, and gives the reply's `throttle_time_ms`.
    pub(super) fn throttle(&self, amount: usize) -> i32 {
        self.mute(self.lease(|lease| lease.charge(amount, || self.env.now())))
    }

    /// Charges `amount` without a pause.
    pub(super) fn charge(&self, amount: usize) {
        self.lease(|lease| lease.charge(amount, || self.env.now()));
    }

    /// As `throttle`, for what has been charged already.
    pub(super) fn throttle_for_debt(&self) -> i32 {
        self.mute(self.lease(|lease| lease.debt(self.env.now())))
    }

    fn mute(&self, debt: Duration) -> i32 {
        let debt_ms = i32::try_from(debt.as_millis()).unwrap_or(i32::MAX);
        if debt_ms > 0 {
            self.meter.muted.set(Some((self.env.now() + debt, self.kind)));
        }
        debt_ms
    }

    /// What can be spent now without debt. Below zero if there is debt already.
    pub(super) fn credit(&self) -> f64 {
        self.lease(|lease| lease.credit(self.env.now()))
    }

    /// The most that one reply should take.
    pub(super) fn portion(&self) -> usize {
        self.lease(|lease| lease.portion(|| self.env.now()))
    }
}
