//! Who leads when the ISR runs out: eligible replicas (KIP-966), the last leader, and unclean election.

use kafka_protocol::ResponseError::*;

use super::*;
use crate::wire::admin::{Election, Resource};

#[test]
fn the_watermark_stops_below_min_isr() {
    let mut cluster = steady(2, &[]);
    let mut leader = cluster.create("t", &[&[1, 2]], &[MIN_ISR_2]).partition(0);
    write(&mut leader, &["a"]);
    let lose_follower = |cluster: &mut Cluster, leader: &mut Partition, value| {
        let visible = read(leader);
        cluster.kill(2);
        cluster.wait_for_isr("t", 0, &[1]);
        append_to_leader(leader, &Batch::of(value));
        assert_eq!((read(leader), cluster.eligible("t")), (visible, vec![2]));
    };
    lose_follower(&mut cluster, &mut leader, "b");
    cluster.restart(2);
    wait_until("the follower to release the record", || read(&mut leader) == ["a", "b"]);

    lose_follower(&mut cluster, &mut leader, "c");
    cluster.set(Resource::Topic("t"), "min.insync.replicas", "1");
    wait_until("the setting to release the record", || read(&mut leader) == ["a", "b", "c"]);
    assert_eq!(cluster.eligible("t"), [0; 0]);
}

/// Ends the follower, kills the leader, and starts the follower again. Broker 3 only watches.
fn after_the_follower_alone_returns(durability: &str, end: fn(&mut Cluster, i32)) -> Cluster {
    let mut cluster = steady(3, &[durability]);
    write(&mut cluster.create("t", &[&[1, 2]], &[MIN_ISR_2]).partition(0), &["a"]);
    end(&mut cluster, 2);
    cluster.wait_for_isr("t", 0, &[1]);
    cluster.kill(1);
    cluster.wait_for_leader("t", 0, None);
    assert_eq!(cluster.eligible("t"), [1, 2]);
    cluster.restart(2);
    cluster
}

#[test]
fn an_eligible_replica_leads_if_its_stop_cannot_have_lost_anything() {
    let kill: fn(&mut Cluster, i32) = Cluster::kill;
    for (durability, end) in [("durability=sync", kill), ("durability=write", Cluster::stop)] {
        let mut cluster = after_the_follower_alone_returns(durability, end);
        assert_eq!(cluster.placements("t")[0].leader, Some(2), "{durability}");
        cluster.restart(1);
        cluster.wait_until_in_sync("t");
        write(&mut cluster.leader("t", 0), &["b"]);
        assert_eq!(read(&mut cluster.leader("t", 0)), ["a", "b"]);
    }
}

#[test]
fn a_kill_under_durability_write_costs_eligibility_and_the_last_leader_is_the_fallback() {
    let mut cluster = after_the_follower_alone_returns("durability=write", Cluster::kill);
    assert_eq!((cluster.placements("t")[0].leader, cluster.eligible("t")), (None, vec![1]));
    cluster.restart(1);
    assert_eq!(cluster.wait_for_isr("t", 0, &[1, 2]).leader, Some(1));
    write(&mut cluster.leader("t", 0), &["b"]);
    assert_eq!(read(&mut cluster.leader("t", 0)), ["a", "b"]);
}

#[test]
fn a_whole_cluster_returns_from_kill_9_with_all_that_it_acknowledged() {
    for durability in ["durability=sync", "durability=write"] {
        let mut cluster = Cluster::start(3, &[STEADY, &[durability]].concat());
        let topics = [("three", &[1, 2, 3][..]), ("two", &[2, 3]), ("one", &[3])];
        for (topic, replicas) in topics {
            write(&mut cluster.create(topic, &[replicas], &[MIN_ISR_2]).partition(0), &["a"]);
        }
        (1..=3).for_each(|id| cluster.kill(id));
        cluster.restart_all(&[1, 2, 3]);
        cluster.wait_for_brokers(&[1, 2, 3]);
        for (topic, _) in topics {
            cluster.wait_until_in_sync(topic);
            write(&mut cluster.leader(topic, 0), &["b"]);
            assert_eq!(read(&mut cluster.leader(topic, 0)), ["a", "b"], "{durability}, {topic}");
        }
    }
}

#[test]
fn a_replica_that_lacks_records_leads_only_if_unclean_election_is_on_or_asked_for() {
    let mut cluster = steady(2, &[]);
    let topics = ["off", "on", "switched-on", "asked"];
    for topic in topics {
        let settings = if topic == "on" { &[UNCLEAN][..] } else { &[] };
        write(&mut cluster.create(topic, &[&[1, 2]], settings).partition(0), &["a"]);
    }
    assert_eq!(cluster.elect(Election::Unclean, "asked", 0), ElectionNotNeeded.code());
    cluster.kill(2);
    topics.iter().for_each(|topic| write(&mut cluster.leader(topic, 0), &["lost"]));
    cluster.kill(1);
    cluster.restart(2);
    cluster.wait_for_leader("on", 0, Some(2));
    assert_eq!(topics.map(|topic| cluster.placements(topic)[0].leader), [None, Some(2), None, None]);
    assert_eq!(cluster.elect(Election::Preferred, "asked", 0), PreferredLeaderNotAvailable.code());

    cluster.set(Resource::Topic("switched-on"), UNCLEAN.0, UNCLEAN.1);
    assert_eq!(cluster.elect(Election::Unclean, "asked", 0), OK);
    topics[1..].iter().for_each(|topic| write(&mut cluster.leader(topic, 0), &["b"]));
    cluster.restart(1);
    let kept = topics.map(|topic| read(&mut cluster.leader(topic, 0)));
    assert_eq!(kept, [["a", "lost"], ["a", "b"], ["a", "b"], ["a", "b"]]);
    assert_identical_replicas(&mut cluster, &topics);
}
