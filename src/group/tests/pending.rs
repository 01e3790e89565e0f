use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};

use super::*;
use crate::types::ProducerId;

const EXPIRING: &[&str] = &["offsets.retention.minutes=1", "offsets.retention.check.interval.ms=1000"];

impl World {
    /// Leaves `log` alone, which has no transactions.
    fn send_pending(&mut self, producer: i64, request: &OffsetCommitRequest) -> i16 {
        let (response, records) = self.run(|groups, cx| groups.commit(cx, request, Commit::Transactional));
        records.into_iter().for_each(|record| self.groups.replay_pending(ProducerId(producer), record));
        response.topics[0].partitions[0].error_code
    }

    /// For partition 0 of "t".
    fn pend(&mut self, producer: i64, offset: i64) {
        assert_eq!(self.send_pending(producer, &committing("t", 0, offset)), 0);
    }

    fn pend_as(&mut self, member: &str, generation: i32) -> i16 {
        let request = committing("t", 0, 1).with_member_id(member.to_owned().into());
        self.send_pending(1, &request.with_generation_id_or_member_epoch(generation))
    }

    fn mark(&mut self, producer: i64, commit: bool) {
        self.groups.replay_marker(ProducerId(producer), commit);
    }

    /// The offset of partition 0 of "t", and whether it is stable.
    fn offset(&mut self) -> (i64, bool) {
        let wanted = Wanted::from([("t".into(), [0].into())]);
        let [loose, strict] = [false, true].map(|stable| {
            let topics =
                self.run(|groups, cx| groups.fetch(cx, &GROUP, None, Some(&wanted), stable)).unwrap();
            (topics[0].partitions[0].committed_offset, topics[0].partitions[0].error_code)
        });
        assert!(loose.1 == 0 && [loose, (-1, UnstableOffsetCommit.code())].contains(&strict));
        (loose.0, strict.1 == 0)
    }
}

/// What may follow each other in the log, for one offset.
#[derive(Clone, Copy, Debug)]
enum Event {
    Plain,
    Deletion,
    Pending(i64),
    Marker(i64, bool),
}

/// By the definition: the place of the last write that counts, and whether a later one is undecided.
fn expected(log: &[Event]) -> (i64, bool) {
    let mut is_stable = true;
    for (place, event) in log.iter().enumerate().rev() {
        let outcome = |producer| {
            log[place..].iter().find_map(|later| match *later {
                Event::Marker(marked, commit) if marked == producer => Some(commit),
                _ => None,
            })
        };
        match *event {
            Event::Plain => return (place as i64, is_stable),
            Event::Deletion => break,
            Event::Pending(producer) if outcome(producer) == Some(true) => return (place as i64, is_stable),
            Event::Pending(producer) => is_stable &= outcome(producer).is_some(),
            Event::Marker(..) => {}
        }
    }
    (-1, is_stable)
}

#[test]
fn the_last_write_in_the_log_that_is_not_aborted_counts_as_it_does_for_compaction() {
    let mut world = World::new(&[]);
    let delete = |world: &mut World| world.accept(world.groups.delete(&GROUP).unwrap_or_default());
    for seed in 0..500 {
        let (mut random, mut log) = (fastrand::Rng::with_seed(seed), Vec::new());
        for place in 0..30 {
            let event = match random.u8(..12) {
                0 => Event::Plain,
                1 => Event::Deletion,
                2..7 => Event::Pending(random.i64(0..3)),
                _ => Event::Marker(random.i64(0..3), random.bool()),
            };
            match event {
                Event::Plain => assert_eq!(world.send_commit(&committing("t", 0, place)), 0),
                Event::Deletion => delete(&mut world),
                Event::Pending(producer) => world.pend(producer, place),
                Event::Marker(producer, commit) => world.mark(producer, commit),
            }
            log.push(event);
            assert_eq!(world.offset(), expected(&log), "{log:?}");
        }
        delete(&mut world);
        (0..3).for_each(|producer| world.mark(producer, true));
        assert_eq!((world.state(), world.groups.size_bytes()), (String::new(), 0), "{log:?}");
    }
}

#[test]
fn one_marker_decides_the_offsets_of_every_group_and_of_no_other_producer() {
    let mut world = World::new(&[]);
    for (producer, group) in [(1, "a"), (1, "b"), (2, "c")] {
        assert_eq!(
            world.send_pending(producer, &committing("t", 0, 5).with_group_id(GroupId(group.into()))),
            0
        );
    }
    world.mark(1, true);
    world.mark(2, false);
    assert_eq!(Vec::from_iter(world.groups.list().map(|group| group.group_id.to_string())), ["a", "b"]);
}

#[test]
fn offset_delete_removes_an_offset_that_is_only_pending() {
    let mut world = World::new(&[]);
    world.pend(1, 5);
    let asked = OffsetDeleteRequestTopic::default().with_name(TopicName("t".into()));
    let asked = asked.with_partitions(vec![OffsetDeleteRequestPartition::default()]);
    let request = OffsetDeleteRequest::default().with_group_id(GROUP.into()).with_topics(vec![asked]);
    let (_, records) = world.run(|groups, cx| groups.delete_offsets(cx, &request)).unwrap();
    world.accept(records);
    world.mark(1, true);
    assert_eq!(world.offset(), (-1, true));
}

#[test]
fn an_offset_does_not_expire_from_under_a_pending_one() {
    for commit in [false, true] {
        let mut world = World::new(EXPIRING);
        world.commit(&"".into(), -1, "t", 0);
        world.pass(59_000);
        world.pend(1, 5);
        world.pass(10_000);
        assert_eq!(world.offset(), (0, false));
        world.mark(1, commit);
        world.pass(1000);
        assert_eq!(world.offset(), (if commit { 5 } else { -1 }, true));
    }
}

#[test]
fn a_pending_offset_belongs_to_one_life_of_its_topic() {
    let mut world = World::new(EXPIRING);
    world.pend(1, 5);
    world.delete_topic("t");
    world.create_topic("t", 1);
    assert_eq!(world.offset(), (-1, true));
    world.mark(1, true);
    world.pend(2, 7);
    world.pass(1000);
    assert_eq!(world.offset(), (-1, false));
    world.mark(2, true);
    assert_eq!(world.offset(), (7, true));
}

#[test]
fn a_classic_generation_fences_a_transaction_which_a_rebalance_does_not_and_which_keeps_no_member_alive() {
    let mut world = World::new(&[]);
    assert_eq!(world.pend_as("m", 1), IllegalGeneration.code());
    let ticket = world.join(offering(&["p"]));
    world.pass(world.config.initial_rebalance_delay_ms);
    let joined = world.joined(ticket).unwrap();
    let (id, generation) = (joined.member_id.as_str(), joined.generation_id);
    assert_eq!(world.state(), "classic CompletingRebalance");
    assert_eq!(world.pend_as(id, generation - 1), IllegalGeneration.code());
    assert_eq!(world.pend_as("stranger", generation), UnknownMemberId.code());
    world.pass(SESSION_MS - 1);
    assert_eq!([world.pend_as(id, generation), world.pend_as("", -1)], [0, 0]);
    world.pass(2);
    assert_eq!(world.pend_as(id, generation), UnknownMemberId.code());
}

#[test]
fn a_wrong_member_epoch_is_an_illegal_generation_to_a_producer() {
    let mut world = World::new(&[]);
    let epoch = world.consumer_heartbeat(&joining("m", &["t"])).member_epoch;
    let codes = [epoch - 1, epoch, epoch + 1].map(|epoch| world.pend_as("m", epoch));
    assert_eq!(codes, [IllegalGeneration.code(), 0, IllegalGeneration.code()]);
    assert_eq!([world.pend_as("stranger", epoch), world.pend_as("", -1)], [UnknownMemberId.code(), 0]);
}

#[test]
fn a_pending_offset_needs_room_for_all_the_memory_that_it_takes() {
    let mut world = World::new(&[]);
    world.pend(1, 5);
    let taken_bytes = world.groups.size_bytes();
    world.mark(1, false);
    world.room_bytes = taken_bytes - 1;
    assert_eq!(world.pend_as("", -1), InvalidCommitOffsetSize.code());
    world.room_bytes = taken_bytes;
    world.pend(1, 5);
}
