use std::time::Duration;

use super::*;
use crate::metadata::Partition;
use crate::types::{BrokerEpoch, BrokerId, PartitionId, ShardIndex, TopicId};

const RUN: BrokerEpoch = BrokerEpoch(5);
const MAX_LAG: Duration = Duration::from_secs(10);

/// Broker 1 leads, and 2 and 3 follow.
fn assigned(version: i32, isr: &[i32]) -> Partition {
    Partition {
        replicas: [1, 2, 3].map(|id| (BrokerId(id), ShardIndex(0))).into(),
        isr: isr.iter().map(|&id| BrokerId(id)).collect(),
        eligible: [].into(),
        blank: Box::default(),
        leader_broker: Some(BrokerId(1)),
        last_leader: None,
        leader_epoch: LeaderEpoch(4),
        version,
        moving: None,
    }
}

fn leader(isr: &[i32], min_isr: usize) -> Leadership {
    Leadership::new(BrokerId(1), &assigned(0, isr), min_isr, Duration::ZERO)
}

fn report(leader: &mut Leadership, follower: i32, durable: i64) {
    leader.report(BrokerId(follower), RUN, Offset(0), Offset(durable));
}

/// Gives the proposed ISR, if one is pending. The epoch starts at offset 5.
fn review(leader: &mut Leadership, committed: i64, appended: i64, now_ms: u64) -> Option<Vec<i32>> {
    let [start, epoch_start, committed, appended] = [0, 5, committed, appended].map(Offset);
    let now = Duration::from_millis(now_ms);
    leader.review(Ends { start, epoch_start, committed, appended }, now, MAX_LAG, |_, run| run == RUN);
    let change = leader.proposal(PartitionId { topic: TopicId([1; 16]), index: 0 })?;
    Some(change.isr.iter().map(|(id, _)| id.0).collect())
}

#[test]
fn the_watermark_waits_for_the_slowest_follower_in_sync_and_stops_below_the_minimum() {
    let mut leader = leader(&[1, 2, 3], 2);
    report(&mut leader, 2, 9);
    assert_eq!(leader.in_sync(), Offset(0));
    report(&mut leader, 3, 7);
    assert_eq!(leader.in_sync(), Offset(7));
    leader.update(&assigned(1, &[1, 2]), 2, Duration::ZERO);
    assert_eq!((leader.in_sync(), leader.everywhere()), (Offset(9), Offset(7)));
    leader.update(&assigned(2, &[1]), 2, Duration::ZERO);
    assert_eq!((leader.is_short(), leader.in_sync()), (true, Offset(0)));
}

#[test]
fn the_watermark_stops_while_the_controller_counts_on_an_eligible_replica() {
    let partition = Partition { eligible: [BrokerId(2)].into(), ..assigned(0, &[1]) };
    assert_eq!(Leadership::new(BrokerId(1), &partition, 1, Duration::ZERO).in_sync(), Offset(0));
}

#[test]
fn no_deletion_is_confirmed_below_the_minimum() {
    assert_eq!(
        (leader(&[1], 1).in_sync_start(), leader(&[1], 2).in_sync_start()),
        (Offset(i64::MAX), Offset(0))
    );
}

#[test]
fn a_follower_joins_at_the_watermark_and_the_epochs_start_and_is_awaited_until_the_controller_answers() {
    let mut leader = leader(&[1], 1);
    report(&mut leader, 2, 4);
    assert_eq!(review(&mut leader, 3, 20, 0), None);
    report(&mut leader, 2, 8);
    assert_eq!(review(&mut leader, 9, 20, 0), None);
    assert_eq!(review(&mut leader, 8, 20, 0), Some(vec![1, 2]));
    leader.update(&assigned(0, &[1]), 1, Duration::ZERO);
    assert_eq!((review(&mut leader, 8, 20, 60_000), leader.in_sync()), (Some(vec![1, 2]), Offset(8)));
    leader.update(&assigned(1, &[1]), 1, Duration::ZERO);
    assert_eq!(leader.in_sync(), Offset(i64::MAX));
}

#[test]
fn a_report_from_an_earlier_run_of_a_broker_gets_it_nowhere() {
    let mut leader = leader(&[1], 1);
    leader.report(BrokerId(2), BrokerEpoch(4), Offset(0), Offset(9));
    assert_eq!(review(&mut leader, 9, 9, 0), None);
    report(&mut leader, 2, 6);
    leader.report(BrokerId(2), BrokerEpoch(4), Offset(0), Offset(9));
    assert_eq!(review(&mut leader, 9, 9, 1000), None);
}

#[test]
fn a_follower_leaves_when_it_lags_and_not_when_the_partition_is_idle_or_always_a_step_ahead() {
    let mut leader = leader(&[1, 2, 3], 1);
    [2, 3].into_iter().for_each(|follower| report(&mut leader, follower, 9));
    assert_eq!(review(&mut leader, 9, 9, 60_000), None);
    for second in 1..=10 {
        report(&mut leader, 2, 8 + second);
        assert_eq!(review(&mut leader, 9, 9 + second, 60_000 + 1000 * second as u64), None);
    }
    assert_eq!(review(&mut leader, 9, 19, 71_500), Some(vec![1, 2]));
    assert_eq!(leader.in_sync(), Offset(9));
    leader.update(&assigned(1, &[1, 2]), 1, Duration::ZERO);
    assert_eq!(review(&mut leader, 9, 19, 71_600), None);
}

#[test]
fn the_watermark_waits_a_moment_for_a_follower_that_is_close_behind() {
    let mut leader = leader(&[1], 1);
    report(&mut leader, 2, 10);
    review(&mut leader, 20, 20, 1000);
    assert!(!leader.awaits(BrokerId(2)));
    report(&mut leader, 2, 20);
    assert_eq!((review(&mut leader, 30, 30, 1010), leader.in_sync()), (None, Offset(20)));
    assert_eq!((review(&mut leader, 30, 40, 2000), leader.in_sync()), (None, Offset(i64::MAX)));
}

#[test]
fn logs_diverge_where_their_epochs_do() {
    let at = |epoch, end| (Some(LeaderEpoch(epoch)), Offset(end));
    assert!(!diverges(at(1, 10), at(1, 10)) && !diverges(at(1, 7), at(1, 10)));
    assert!(diverges(at(1, 11), at(1, 10)) && diverges(at(2, 7), at(1, 10)));
    assert!(diverges(at(1, 3), (None, Offset(0))) && !diverges((None, Offset(0)), (None, Offset(9))));
}

#[test]
fn a_budget_keeps_its_rate_and_follows_a_new_one_at_once() {
    let (mut bucket, mut now) = (Bucket::default(), Duration::from_secs(100));
    for _ in 0..100 {
        now += bucket.delay(10_000, now) + Duration::from_millis(3);
        bucket.charge(1000, 10_000, now);
    }
    assert!((109.5..110.0).contains(&now.as_secs_f64()), "{now:?}");
    assert!(bucket.delay(1, now) > Duration::from_secs(900));
    assert!(bucket.delay(1_000_000, now) < Duration::from_millis(2));
}
