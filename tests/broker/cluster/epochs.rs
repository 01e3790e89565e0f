//! Leader epochs: truncation (KIP-101, KIP-279), fencing (KIP-320) and monotonic offsets (KIP-207).

use kafka_protocol::ResponseError::*;

use super::*;
use crate::routing::{epoch_end, errors_at_epoch};
use crate::wire::{EARLIEST, LATEST};

#[test]
fn every_replica_that_comes_to_lead_knows_where_each_epoch_ended() {
    let mut cluster = steady(3, &[]);
    cluster.create("t", &[&[1, 2, 3]], &[]);
    let lead = |cluster: &Cluster, broker, epoch| {
        cluster.hand_over("t", 0, broker);
        let leader = cluster.leader("t", 0);
        assert_eq!(leader.topic.leaders[0].epoch, epoch);
        leader
    };
    write(&mut lead(&cluster, 2, 1), &["x"; 10]);
    lead(&cluster, 1, 2);
    let mut leader = lead(&cluster, 2, 3);
    write(&mut leader, &["y"; 5]);
    let ends = [1, 2, 3, 9].map(|epoch| epoch_end(&mut leader, 3, epoch));
    assert_eq!(ends, [(OK, 1, 10), (OK, 1, 10), (OK, 3, 15), (OK, -1, -1)]);

    cluster.kill(3);
    cluster.restart(3);
    cluster.wait_until_in_sync("t");
    let mut leader = lead(&cluster, 3, 4);
    assert_eq!([1, 2, 3, 9].map(|epoch| epoch_end(&mut leader, 4, epoch)), ends);
}

#[test]
fn a_follower_that_restarts_keeps_what_lies_above_its_watermark() {
    let mut cluster = steady(3, &[]);
    let mut leader = cluster.create("t", &[&[1, 2, 3]], &[("min.insync.replicas", "3")]).partition(0);
    write(&mut leader, &["a"]);
    cluster.pause(3);
    append_to_leader(&mut leader, &Batch::of("b"));
    wait_for_copy(&cluster, "t", 1, 2);
    cluster.stop(2);
    cluster.kill(3);
    // Broker 2 starts as the follower of a leader that answers nothing, and then takes its place.
    cluster.pause(1);
    cluster.restart(2);
    cluster.kill(1);
    cluster.wait_for_leader("t", 0, Some(2));
    cluster.restart_all(&[1, 3]);
    cluster.wait_until_in_sync("t");
    let mut leader = cluster.leader("t", 0);
    write(&mut leader, &["c"]);
    assert_eq!(read(&mut leader), ["a", "b", "c"]);
    assert_identical_replicas(&mut cluster, &["t"]);
}

#[test]
fn an_old_leader_drops_what_it_alone_had_even_across_segments() {
    let mut cluster = steady(2, &[]);
    let mut leader = cluster.create("t", &[&[1, 2]], &[MIN_ISR_2, ("segment.bytes", "1048576")]).partition(0);
    write(&mut leader, &["a"]);
    cluster.kill(2);
    for (seed, size_bytes) in (0..).zip([10, 600_000, 600_000, 10, 600_000, 10]) {
        append_to_leader(&mut leader, &Batch::of(noise(seed, size_bytes)));
    }
    cluster.kill(1);
    cluster.restart(2);
    cluster.wait_for_leader("t", 0, Some(2));
    cluster.restart(1);
    cluster.wait_until_in_sync("t");
    write(&mut cluster.leader("t", 0), &["b"]);

    // Its journal must not bring them back.
    cluster.kill(1);
    cluster.restart(1);
    cluster.wait_until_in_sync("t");
    cluster.hand_over("t", 0, 1);
    assert_eq!(read(&mut cluster.leader("t", 0)), ["a", "b"]);
    assert_identical_replicas(&mut cluster, &["t"]);
}

#[test]
fn replicas_that_took_turns_alone_converge_on_the_last_leaders_log() {
    let mut cluster = steady(2, &[]);
    write(&mut cluster.create("t", &[&[1, 2]], &[UNCLEAN]).partition(0), &["shared"]);
    cluster.kill(2);
    write(&mut cluster.leader("t", 0), &["1a", "1b"]);
    for (old, new, values) in [(1, 2, &["2a"][..]), (2, 1, &["1c"]), (1, 2, &["2b", "2c", "2d", "2e"])] {
        cluster.kill(old);
        cluster.restart(new);
        write(&mut cluster.leader("t", 0), values);
    }
    cluster.restart(1);
    assert_eq!(read(&mut cluster.leader("t", 0)), ["shared", "2a", "2b", "2c", "2d", "2e"]);
    assert_identical_replicas(&mut cluster, &["t"]);
}

#[test]
fn requests_of_other_epochs_are_refused_and_a_restarted_leader_never_resumes_its_own() {
    let mut cluster = steady(2, &[]);
    let first = cluster.create("t", &[&[1, 2]], &[]);
    let alone = cluster.create("alone", &[&[1]], &[]);
    cluster.kill(1);
    cluster.restart(1);
    assert!(cluster.leader("alone", 0).topic.leaders[0].epoch > alone.leaders[0].epoch);

    let now = cluster.wait_for_isr("t", 0, &[1, 2]);
    assert_eq!(now.leader, Some(2));
    let mut leader = cluster.leader("t", 0);
    assert_eq!(errors_at_epoch(&mut leader, first.leaders[0].epoch), [FencedLeaderEpoch.code(); 3]);
    assert_eq!(errors_at_epoch(&mut leader, now.epoch), [OK; 3]);
    assert_eq!(errors_at_epoch(&mut leader, now.epoch + 1), [UnknownLeaderEpoch.code(); 3]);

    let mut follower = first.partition(0);
    assert_eq!(errors_at_epoch(&mut follower, -1), [NotLeaderOrFollower.code(); 3]);
    let refusal = follower.produce(&Batch::of("misrouted"));
    let hint = (refusal.current_leader.leader_id.0, refusal.current_leader.leader_epoch);
    assert_eq!(
        (refusal.error_code, hint),
        (NotLeaderOrFollower.code(), (leader.topic.leaders[0].node, now.epoch))
    );
}

#[test]
fn a_leader_that_was_replaced_while_paused_acknowledges_nothing_when_it_wakes() {
    let mut cluster = steady(3, &[]);
    let mut old = cluster.create("t", &[&[1, 2, 3]], &[]).partition(0);
    write(&mut old, &["a"]);
    cluster.pause(1);
    (0..5).for_each(|_| send(&mut old, &Batch::of("stale")));
    cluster.hand_over("t", 0, 2);
    let mut new = cluster.topic("t").partition(0);
    append_to_leader(&mut new, &Batch::of("b"));
    cluster.resume(1);
    (0..5).for_each(|_| assert_eq!(old.produced().error_code, NotLeaderOrFollower.code()));
    write(&mut new, &["c"]);
    assert_eq!(read(&mut new), ["a", "b", "c"]);
    assert_identical_replicas(&mut cluster, &["t"]);
}

#[test]
fn a_new_leader_withholds_the_latest_offset_until_its_watermark_reaches_its_epochs_start() {
    let mut cluster = steady(3, &[]);
    let mut old = cluster.create("t", &[&[1, 2, 3]], &[]).partition(0);
    write(&mut old, &["a"]);
    cluster.pause(3);
    append_to_leader(&mut old, &Batch::of("b"));
    wait_for_copy(&cluster, "t", 1, 2);
    cluster.kill(1);
    cluster.wait_for_leader("t", 0, Some(2));

    let mut new = cluster.topic("t").partition(0);
    assert_eq!(new.look_up(EARLIEST).0, 0);
    assert_eq!(new.list_offset(LATEST).error_code, OffsetNotAvailable.code());
    let before_kip_207 = new.connection.call(4, &new.list_offsets_request(LATEST));
    assert_eq!(before_kip_207.topics[0].partitions[0].error_code, LeaderNotAvailable.code());
    cluster.resume(3);
    assert_eq!(cluster.leader("t", 0).end_offset(), 2);
}
