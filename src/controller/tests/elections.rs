use super::*;

/// Broker 1 was the last in sync and has failed. Broker 2 is live, and behind.
fn leaderless() -> Cluster {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    cluster.alter_isr(&[1]);
    cluster.fence(&[1]);
    assert_eq!(cluster.roles(), (-1, vec![], vec![1]));
    cluster
}

#[test]
fn a_proposal_with_an_old_epoch_or_version_or_for_nothing_is_ignored() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 1);
    let (good, before) = (cluster.proposal(&[1, 2]), cluster.image.clone());
    cluster.run(Command::AlterIsr(vec![
        IsrChange { version: 1, ..good.clone() },
        IsrChange { leader_epoch: LeaderEpoch(1), ..good.clone() },
        IsrChange { id: PartitionId { index: 1, ..good.id }, ..good.clone() },
        IsrChange { id: PartitionId { topic: TopicId([9; 16]), index: 0 }, ..good.clone() },
    ]));
    assert_eq!(cluster.image, before);
    cluster.run(Command::AlterIsr(vec![good, cluster.proposal(&[1])]));
    assert_eq!((cluster.roles(), cluster.partition().version), ((1, vec![1, 2], vec![]), 1));
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(0));
}

#[test]
fn an_addition_needs_a_replica_that_is_live_in_the_given_epoch_and_the_version_rises_anyway() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3, 4], 1);
    cluster.alter_isr(&[1]);
    let proposal = cluster.proposal(&[1, 2, 3, 4, 5]);
    cluster.register(2, 2);
    cluster.set_state(3, BrokerState::Fenced);
    cluster.set_state(4, BrokerState::Stopping);
    cluster.run(Command::AlterIsr(vec![proposal]));
    assert_eq!((cluster.roles(), cluster.partition().version), ((1, vec![1], vec![]), 2));
    cluster.alter_isr(&[2, 2]);
    assert_eq!(cluster.roles(), (1, vec![1, 2], vec![]));
    let isr = vec![(BrokerId(1), BrokerEpoch(-1)), (BrokerId(2), BrokerEpoch(-1))];
    cluster.run(Command::AlterIsr(vec![IsrChange { isr, ..cluster.proposal(&[]) }]));
    assert_eq!(cluster.roles(), (1, vec![1, 2], vec![]));
}

#[test]
fn those_that_leave_an_isr_under_its_minimum_are_eligible_until_it_is_enough_again() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3, 4], 3);
    for (isr, eligible) in
        [(&[1, 2, 3][..], &[][..]), (&[1, 2], &[3]), (&[1], &[2, 3]), (&[1, 3], &[2]), (&[1, 3, 4], &[])]
    {
        cluster.alter_isr(isr);
        assert_eq!(cluster.roles(), (1, isr.to_vec(), eligible.to_vec()));
    }
}

#[test]
fn a_live_eligible_replica_takes_over_at_once() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 2);
    cluster.alter_isr(&[1, 3]);
    cluster.alter_isr(&[1]);
    cluster.fence(&[1]);
    assert_eq!(cluster.roles(), (3, vec![3], vec![1]));
}

#[test]
fn lowering_the_minimum_ends_eligibility() {
    let mut cluster = Cluster::with_partition(&[1, 2], 2);
    cluster.fence(&[2]);
    assert_eq!(cluster.roles(), (1, vec![1], vec![2]));
    cluster.set_on_topic(MIN_ISR, "1");
    assert_eq!(cluster.roles(), (1, vec![1], vec![]));
}

#[test]
fn a_replica_that_is_behind_leads_as_soon_as_that_is_allowed_or_asked_for() {
    let ways: [fn(&mut Cluster); 3] = [
        |cluster| cluster.set_on_topic(UNCLEAN, "true"),
        |cluster| cluster.set(Resource::Broker(None), UNCLEAN, "true").unwrap(),
        |cluster| cluster.elect(Election::Unclean).unwrap(),
    ];
    for allow in ways {
        let mut cluster = leaderless();
        allow(&mut cluster);
        assert_eq!((cluster.roles(), cluster.partition().leader_epoch.0), ((2, vec![2], vec![]), 2));
    }
}

#[test]
fn an_unclean_election_needs_a_live_replica_and_no_leader() {
    let mut cluster = leaderless();
    cluster.fence(&[2]);
    assert_eq!(error(cluster.elect(Election::Unclean)), EligibleLeadersNotAvailable);
    cluster.unfence(&[2, 1]);
    assert_eq!(error(cluster.elect(Election::Unclean)), ElectionNotNeeded);
    assert_eq!(cluster.roles(), (1, vec![1], vec![]));
}

#[test]
fn the_preferred_leader_is_elected_once_it_is_in_sync() {
    for automatic in [true, false] {
        let mut cluster = Cluster::with_partition(&[1, 2], 1);
        assert_eq!(error(cluster.elect(Election::Preferred)), ElectionNotNeeded);
        cluster.register(1, 2);
        let before = cluster.image.clone();
        assert_eq!(error(cluster.elect(Election::Preferred)), PreferredLeaderNotAvailable);
        cluster.run(Command::ElectPreferred);
        assert_eq!(cluster.image, before);
        cluster.alter_isr(&[1, 2]);
        if automatic {
            cluster.run(Command::ElectPreferred).into_done()
        } else {
            cluster.elect(Election::Preferred)
        }
        .unwrap();
        assert_eq!((cluster.roles(), cluster.partition().leader_epoch.0), ((1, vec![1, 2], vec![]), 2));
    }
}
