use super::*;

/// Brokers 1 to 3 run with `durability=write` and have all failed, 3 last. It and 2 are eligible.
fn all_down() -> Cluster {
    let mut cluster = Cluster::with_partition(&[1, 2, 3], 2);
    for id in 1..=3 {
        let registration = Registration { synced: false, ..cluster.next_run(id) };
        cluster.start(registration, None);
        cluster.alter_isr(&[1, 2, 3]);
    }
    cluster.fence(&[1, 2, 3]);
    assert_eq!(cluster.roles(), (-1, vec![], vec![2, 3]));
    cluster
}

fn restart(cluster: &mut Cluster, id: i32, clean_stop: Option<BrokerEpoch>) {
    let registration = cluster.next_run(id);
    cluster.start(registration, clean_stop);
}

fn restart_on(cluster: &mut Cluster, id: i32, directories: &[&str]) {
    let directories = directories.iter().map(|&id| id.to_owned()).collect();
    let registration = Registration { directories, ..cluster.next_run(id) };
    cluster.start(registration, Some(cluster.epoch(id)));
}

#[test]
fn a_registration_fences_the_last_run_starts_fenced_and_can_be_repeated() {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    let (broker, old) = (BrokerId(1), cluster.epoch(1));
    let register = Command::Register { registration: cluster.next_run(1), clean_stop: None };
    let Reply::Registered(epoch) = cluster.run(register.clone()) else { panic!("refused") };
    assert!(epoch > old);
    assert_eq!(cluster.image.standing(broker), Some((epoch, BrokerState::Fenced)));
    assert_eq!(cluster.roles(), (2, vec![2], vec![]));

    cluster.unfence(&[1]);
    let before = cluster.image.clone();
    assert_eq!(cluster.run(register), Reply::Registered(epoch));
    let stale = Command::SetBrokerState { broker, epoch: old, state: BrokerState::Fenced };
    assert_eq!(error(cluster.run(stale).into_done()), StaleBrokerEpoch);
    cluster.unfence(&[1]);
    assert_eq!(cluster.image, before);
}

#[test]
fn a_registration_that_clients_could_not_be_routed_by_is_refused() {
    let mut cluster = Cluster::empty();
    let good = cluster.next_run(1);
    let endpoint =
        crate::metadata::Endpoint { listener: "L".to_owned(), host: "h".to_owned(), ports: vec![1] };
    for registration in [
        Registration { id: BrokerId(10_000), ..good.clone() },
        Registration { id: BrokerId(-1), ..good.clone() },
        Registration { shards: 0, ..good.clone() },
        Registration { endpoints: vec![endpoint], ..good },
    ] {
        let reply = cluster.run(Command::Register { registration, clean_stop: None });
        assert_eq!(error(reply.into_done()), InvalidRegistration);
    }
}

#[test]
fn a_fenced_or_stopping_broker_leaves_the_isr_and_only_a_leader_raises_the_epoch() {
    for state in [BrokerState::Fenced, BrokerState::Stopping] {
        let mut cluster = Cluster::with_partition(&[1, 3, 2, 4], 1);
        let numbers = |cluster: &Cluster| (cluster.partition().leader_epoch.0, cluster.partition().version);
        cluster.set_state(4, state);
        assert_eq!((cluster.roles(), numbers(&cluster)), ((1, vec![1, 3, 2], vec![]), (0, 1)));
        cluster.set_state(1, state);
        assert_eq!((cluster.roles(), numbers(&cluster)), ((3, vec![3, 2], vec![]), (1, 2)));
        cluster.unfence(&[1]);
        assert_eq!((cluster.roles(), numbers(&cluster)), ((3, vec![3, 2], vec![]), (1, 2)));
    }
}

#[test]
fn fencing_writes_one_small_record_for_each_topic() {
    let mut cluster = Cluster::of(3, 2);
    cluster.create_all(vec![counted("a", 5000, 3), counted("b", 5000, 3), manual(&[(0, &[2])])]);
    let fence =
        Command::SetBrokerState { broker: BrokerId(1), epoch: cluster.epoch(1), state: BrokerState::Fenced };
    let decision = decide(&cluster.image, &cluster.config, fence, &mut || unreachable!());
    assert_eq!(decision.records.len(), 3);
    assert!(borsh::object_length(&decision.records).unwrap() < 32 * 10_000);
    assert_eq!(decision.image.changed_since(&cluster.image).len(), 2);
}

#[test]
fn an_eligible_replica_leads_after_a_clean_stop_or_if_it_synced() {
    let mut cluster = all_down();
    restart(&mut cluster, 1, None);
    assert_eq!(cluster.roles(), (-1, vec![], vec![2, 3]));
    let epoch = cluster.epoch(2);
    restart(&mut cluster, 2, Some(epoch));
    assert_eq!(cluster.roles(), (2, vec![2], vec![3]));

    let mut cluster = Cluster::with_partition(&[1, 2], 2);
    cluster.fence(&[1, 2]);
    restart(&mut cluster, 1, None);
    assert_eq!(cluster.roles(), (1, vec![1], vec![2]));
}

#[test]
fn a_crash_without_sync_costs_eligibility_and_the_last_leader_waits_for_the_eligible() {
    let mut cluster = all_down();
    let earlier = BrokerEpoch(cluster.epoch(3).0 - 1);
    restart(&mut cluster, 3, Some(earlier));
    assert_eq!(
        (cluster.roles(), cluster.partition().last_leader),
        ((-1, vec![], vec![2]), Some(BrokerId(3)))
    );
    restart(&mut cluster, 2, None);
    assert_eq!((cluster.roles(), cluster.partition().last_leader), ((3, vec![3], vec![]), None));
}

#[test]
fn a_broker_that_lost_a_directory_leads_only_where_it_is_the_sole_replica() {
    for fenced_first in [true, false] {
        let mut cluster = Cluster::with_partition(&[1, 2], 1);
        cluster.create(manual(&[(0, &[2])])).unwrap();
        cluster.fence(if fenced_first { &[1, 2] } else { &[1] });
        restart_on(&mut cluster, 2, &["b"]);
        cluster.unfence(&[1]);
        assert_eq!((cluster.roles(), cluster.partition().last_leader), ((-1, vec![], vec![]), None));
        assert_eq!(cluster.partitions().next().unwrap().leader_broker, Some(BrokerId(2)));
    }
}

#[test]
fn a_wiped_replica_wins_an_unclean_election_only_when_asked_to_or_when_all_are_wiped() {
    let stranded = || {
        let mut cluster = Cluster::with_partition(&[1, 2, 3], 1);
        cluster.fence(&[1, 2, 3]);
        restart_on(&mut cluster, 1, &["b"]);
        cluster
    };
    let mut cluster = stranded();
    cluster.unfence(&[2]);
    cluster.elect(Election::Unclean).unwrap();
    assert_eq!((cluster.roles().0, ids(cluster.partition().blank.to_vec())), (2, vec![1]));
    cluster.alter_isr(&[1, 2]);
    assert!(cluster.partition().blank.is_empty());

    let ends: [fn(&mut Cluster); 2] = [
        |cluster| cluster.elect(Election::Unclean).unwrap(),
        |cluster| [2, 3].into_iter().for_each(|id| restart_on(cluster, id, &["b"])),
    ];
    for end in ends {
        let mut cluster = stranded();
        cluster.set_on_topic(UNCLEAN, "true");
        assert_eq!(cluster.roles().0, -1);
        end(&mut cluster);
        assert_eq!(cluster.roles().0, 1);
    }
}

#[test]
fn a_broker_that_gained_a_directory_stays_eligible() {
    let mut cluster = all_down();
    restart_on(&mut cluster, 2, &["b", "a"]);
    assert_eq!(cluster.roles(), (2, vec![2], vec![3]));
}

#[test]
fn a_broker_is_unregistered_only_when_it_is_down_and_empty() {
    let mut cluster = Cluster::with_partition(&[1, 2], 1);
    cluster.set(Resource::Broker(Some(BrokerId(3))), "compression.type", "lz4").unwrap();
    cluster.fence(&[2]);
    for (id, expected, cause) in [
        (2, InvalidRequest, "holds 1 replica(s), such as t-0"),
        (3, InvalidRequest, "is running"),
        (9, BrokerIdNotRegistered, "not in the cluster"),
        (10_003, BrokerIdNotRegistered, "use 3"),
    ] {
        let refusal = cluster.run(Command::UnregisterBroker(BrokerId(id))).into_done().unwrap_err();
        assert!(refusal.error == expected && refusal.message.contains(cause), "{refusal:?}");
    }
    cluster.fence(&[3]);
    let epoch = cluster.epoch(3);
    assert_eq!(cluster.run(Command::UnregisterBroker(BrokerId(3))), Reply::Done);
    assert_eq!(error(cluster.create(counted("wide", 1, 5))), InvalidReplicationFactor);
    assert_eq!(
        error(cluster.set(Resource::Broker(Some(BrokerId(3))), "compression.type", "lz4")),
        InvalidRequest
    );
    cluster.register(3, 2);
    assert!(cluster.epoch(3) > epoch && cluster.image.broker_settings(Some(BrokerId(3))).is_empty());
}

#[test]
fn a_setting_that_the_controller_acts_on_is_refused_for_one_broker_of_several() {
    for (key, value) in [(MIN_ISR, "2"), (UNCLEAN, "true"), ("policy.min.replication.factor", "2")] {
        let mut cluster = Cluster::of(2, 1);
        assert_eq!(error(cluster.set(Resource::Broker(Some(BrokerId(1))), key, value)), InvalidRequest);
        cluster.set(Resource::Broker(None), key, value).unwrap();
    }
}
