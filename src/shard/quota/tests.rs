use std::time::Duration;

use super::account::{Accounts, Lease, MAX_ACCOUNTS};
use crate::auth::quota::{Kind, Quota};

const START: Duration = Duration::from_secs(100);
const SECOND: Duration = Duration::from_secs(1);

fn by_client(accounts: &mut Accounts, rate: f64, client_id: &str, now: Duration) -> Lease {
    let quota = Quota { rate, per_user: false, per_client_id: true };
    accounts.lease(Kind::ProducedBytes, quota, "alice", client_id.as_bytes(), now)
}

#[test]
fn an_idle_client_saves_up_one_second_and_then_owes_the_rest() {
    let mut lease = by_client(&mut Accounts::default(), 1000.0, "a", START);
    assert_eq!(lease.charge(1000, || START), Duration::ZERO);
    assert_eq!(lease.charge(2000, || START), 2 * SECOND);
    assert_eq!((lease.debt(START + SECOND), lease.credit(START + SECOND)), (SECOND, -1000.0));
    assert_eq!(lease.charge(2000, || START + 3600 * SECOND), SECOND);
}

#[test]
fn clients_share_an_account_as_their_quota_says() {
    for (per_user, per_client_id) in [(true, false), (false, true), (true, true)] {
        let (mut accounts, quota) = (Accounts::default(), Quota { rate: 1.0, per_user, per_client_id });
        let mut lease =
            |kind, user, client_id: &str| accounts.lease(kind, quota, user, client_id.as_bytes(), START);
        lease(Kind::ProducedBytes, "alice", "a").charge(100, || START);
        let mut is_in_debt = |kind, user, client_id| !lease(kind, user, client_id).debt(START).is_zero();
        assert!(is_in_debt(Kind::ProducedBytes, "alice", "a"));
        assert_eq!(is_in_debt(Kind::ProducedBytes, "alice", "b"), !per_client_id);
        assert_eq!(is_in_debt(Kind::ProducedBytes, "bob", "a"), !per_user);
        assert!(!is_in_debt(Kind::FetchedBytes, "alice", "a"));
    }
}

#[test]
fn requests_too_small_to_settle_one_by_one_still_add_up() {
    let (mut accounts, mut settlements) = (Accounts::default(), 0);
    let mut leases = [(); 4].map(|()| by_client(&mut accounts, 1e7, "a", START));
    for number in 0..300_000 {
        leases[number % 4].charge(100, || {
            settlements += 1;
            START
        });
    }
    drop(leases);
    let debt = by_client(&mut accounts, 1e7, "a", START).debt(START);
    assert!(debt.abs_diff(2 * SECOND) < SECOND / 1000, "{debt:?}");
    assert!(settlements < 31_000, "{settlements}");
}

#[test]
fn a_debt_outlasts_its_connections_but_not_its_rate() {
    let (mut accounts, later) = (Accounts::default(), START + 60 * SECOND);
    by_client(&mut accounts, 1.0, "a", START).charge(101, || START);
    let again = by_client(&mut accounts, 1.0, "a", later);
    assert_eq!((again.debt(later), again.portion(|| later)), (40 * SECOND, 0));
    assert_eq!(by_client(&mut accounts, 2.0, "a", later).portion(|| later), 2);
}

#[test]
fn beyond_the_limit_newcomers_share_an_account_until_idle_ones_are_swept() {
    let mut accounts = Accounts::default();
    (0..MAX_ACCOUNTS).for_each(|number| drop(by_client(&mut accounts, 1.0, &number.to_string(), START)));
    by_client(&mut accounts, 1.0, "new", START).charge(101, || START);
    assert_eq!(by_client(&mut accounts, 1.0, "newer", START).debt(START), 100 * SECOND);
    assert_eq!(by_client(&mut accounts, 1.0, "0", START).debt(START), Duration::ZERO);
    let later = START + 10 * SECOND;
    assert_eq!(by_client(&mut accounts, 1.0, "newer", later).debt(later), Duration::ZERO);
}

#[test]
fn extreme_rates_overflow_nothing() {
    let mut accounts = Accounts::default();
    let mut least = by_client(&mut accounts, f64::MIN_POSITIVE, "a", START);
    assert_eq!(least.portion(|| START), 1);
    assert!((0..2).all(|_| least.charge(usize::MAX, || START) > 1_000_000 * SECOND));
    let mut most = by_client(&mut accounts, f64::MAX, "a", START);
    assert_eq!((most.charge(usize::MAX, || START), most.portion(|| START)), (Duration::ZERO, usize::MAX));
}
