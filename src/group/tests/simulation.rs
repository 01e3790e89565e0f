//! Members of both protocols come, go and miss answers, while topics change and the log is compacted and loaded.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;

use super::*;

const TOPICS: [&str; 2] = ["t", "u"];

enum Talk {
    Consumer(ConsumerGroupHeartbeatRequest),
    Rejoin(StrBytes),
    Joining(Ticket),
    /// With the topics that the names in the answer stand for.
    Syncing(Ticket, JoinGroupResponse, Box<Image>),
    Beating(JoinGroupResponse),
}

/// A classic member is eager: it lets go of everything before it rejoins.
struct Member {
    talk: Talk,
    owned: BTreeSet<PartitionId>,
}

fn all_partitions(world: &World) -> Vec<PartitionId> {
    let topics = world.image.topics();
    topics
        .flat_map(|topic| {
            (0..topic.partitions.len() as i32).map(|index| PartitionId { topic: topic.id, index })
        })
        .collect()
}

impl Member {
    fn act(&mut self, world: &mut World, misses_answer: bool) {
        let rejoin = |id: &StrBytes, code: i16| {
            Talk::Rejoin(if code == UnknownMemberId.code() { "".into() } else { id.clone() })
        };
        self.talk = match &mut self.talk {
            Talk::Consumer(request) => return beat(world, request, &mut self.owned, misses_answer),
            Talk::Rejoin(id) => {
                Talk::Joining(world.join(world.subscribing(&TOPICS, []).with_member_id(id.clone())))
            }
            Talk::Joining(ticket) => match world.joined(*ticket) {
                None => return,
                Some(refused) if refused.error_code != 0 => rejoin(&refused.member_id, refused.error_code),
                Some(joined) => {
                    let (all, count) = (all_partitions(world), joined.members.len());
                    let share =
                        |place| world.assignment(all.iter().copied().skip(place).step_by(count).collect());
                    let shares = joined
                        .members
                        .iter()
                        .enumerate()
                        .map(|(place, it)| (it.member_id.clone(), share(place)));
                    Talk::Syncing(
                        world.sync(&joined, shares.collect()),
                        joined,
                        Box::new(world.image.clone()),
                    )
                }
            },
            Talk::Syncing(ticket, joined, image) => match world.synced(*ticket) {
                None => return,
                Some(refused) if refused.error_code != 0 => rejoin(&joined.member_id, refused.error_code),
                Some(synced) => {
                    self.owned = embedded::assignment(&synced.assignment, image).unwrap().0;
                    Talk::Beating(joined.clone())
                }
            },
            Talk::Beating(joined) => match world.heartbeat(joined) {
                Ok(()) => return,
                Err(error) => {
                    self.owned.clear();
                    rejoin(&joined.member_id, error.code())
                }
            },
        };
    }

    /// Returns whether it could: one that waits for an answer cannot.
    fn leave(&self, world: &mut World) -> bool {
        match &self.talk {
            Talk::Consumer(request) => _ = world.consumer_heartbeat(&request.clone().with_member_epoch(-1)),
            Talk::Beating(joined) => world.leave(&joined.member_id).unwrap(),
            _ => return false,
        }
        true
    }
}

fn beat(
    world: &mut World,
    request: &mut ConsumerGroupHeartbeatRequest,
    owned: &mut BTreeSet<PartitionId>,
    misses: bool,
) {
    let listed = |id: &PartitionId| {
        TopicPartitions::default().with_topic_id(id.topic.into()).with_partitions(vec![id.index])
    };
    request.topic_partitions = Some(owned.iter().map(listed).collect());
    let response = world.consumer_heartbeat(request);
    if response.error_code == FencedMemberEpoch.code() {
        (request.member_epoch, *owned) = (0, BTreeSet::new());
    } else if !misses {
        assert_eq!(response.error_code, 0, "{response:?}");
        request.member_epoch = response.member_epoch;
        let topics = response.assignment.unwrap().topic_partitions.into_iter();
        let ids = |topic: TopicId, indexes: Vec<i32>| {
            indexes.into_iter().map(move |index| PartitionId { topic, index })
        };
        *owned = topics.flat_map(|topic| ids(topic.topic_id.into(), topic.partitions)).collect();
    }
}

fn owned_once(members: &[Member]) -> BTreeSet<PartitionId> {
    let mut owned = BTreeSet::new();
    members
        .iter()
        .flat_map(|member| &member.owned)
        .for_each(|id| assert!(owned.insert(*id), "{id} has two owners"));
    owned
}

/// Says whether the group was ever seen with members of both protocols.
fn simulate(seed: u64) -> bool {
    let (mut world, mut random) =
        (World::new(&["group.initial.rebalance.delay.ms=0"]), fastrand::Rng::with_seed(seed));
    let (mut members, mut was_mixed) = (Vec::<Member>::new(), false);
    let describe = |world: &mut World| world.run(|groups, cx| groups.describe_consumer(cx, &GROUP));
    for turn in 0..300 {
        let (someone, owned) = (random.usize(..members.len().max(1)), BTreeSet::new());
        match random.u8(..40) {
            0 => members.push(Member { talk: Talk::Consumer(joining(&format!("m{turn}"), &TOPICS)), owned }),
            1 => members.push(Member { talk: Talk::Rejoin("".into()), owned }),
            2 | 3 if members.get(someone).is_some_and(|member| member.leave(&mut world)) => {
                drop(members.remove(someone))
            }
            // Only the broker's assignor notices topics: these classic leaders do not look.
            4 if describe(&mut world).is_some() => match world.image.topic_by_name("u") {
                Some(_) => world.delete_topic("u"),
                None => world.create_topic("u", random.usize(1..8)),
            },
            5 if describe(&mut world).is_some() => {
                let before = describe(&mut world);
                world.restart(random.usize(..=world.log.len()));
                assert_eq!(describe(&mut world), before);
            }
            _ => members
                .get_mut(someone)
                .into_iter()
                .for_each(|member| member.act(&mut world, random.u8(..8) == 0)),
        }
        world.pass(10);
        owned_once(&members);
        was_mixed |=
            describe(&mut world).is_some_and(|group| group.members.iter().any(|it| it.member_type == 0));
    }
    for _ in 0..40 {
        members.iter_mut().for_each(|member| member.act(&mut world, false));
        world.pass(100);
        owned_once(&members);
    }
    if !members.is_empty() {
        assert!(world.state().ends_with("Stable"), "{}", world.state());
        assert_eq!(owned_once(&members), BTreeSet::from_iter(all_partitions(&world)));
    }
    world.pass(3_600_000);
    assert_eq!((world.state(), world.groups.size_bytes()), (String::new(), 0));
    was_mixed
}

#[test]
fn no_partition_ever_has_two_owners_and_each_has_one_in_the_end() {
    let run =
        |&seed: &u64| std::panic::catch_unwind(|| simulate(seed)).unwrap_or_else(|_| panic!("seed {seed}"));
    assert!((0..300).filter(run).count() > 150);
}

#[test]
fn a_member_that_has_not_heard_of_its_epoch_commits_only_for_the_partitions_that_it_had() {
    let mut world = World::new(&[]);
    let (mut a, mut b) = ((joining("a", &["t"]), BTreeSet::new()), (joining("b", &["t"]), BTreeSet::new()));
    for _ in 0..3 {
        beat(&mut world, &mut a.0, &mut a.1, false);
        beat(&mut world, &mut b.0, &mut b.1, false);
    }
    world.consumer_heartbeat(&b.0.with_member_epoch(-1));
    beat(&mut world, &mut a.0, &mut a.1, true);
    world.restart(0);
    let mut commit = |owned: &BTreeSet<PartitionId>| {
        world.commit(&"a".into(), a.0.member_epoch, "t", owned.first().unwrap().index)
    };
    assert_eq!([commit(&a.1), commit(&b.1)], [0, StaleMemberEpoch.code()]);
}

#[test]
fn heartbeats_hurry_while_the_group_changes_and_write_nothing_once_it_has_settled() {
    let mut world = World::new(&[]);
    let joined = world.consumer_heartbeat(&joining("a", &["t"]));
    let (bare, written) =
        (ConsumerGroupHeartbeatRequest::default().with_group_id(GROUP.into()), world.log.len());
    let bare = bare.with_member_id("a".into()).with_member_epoch(joined.member_epoch);
    world.pass(44_999);
    let settled = world.consumer_heartbeat(&bare);
    assert_eq!((joined.heartbeat_interval_ms, settled.heartbeat_interval_ms), (250, 5000));
    assert_eq!((settled.assignment, world.log.len()), (None, written));
    world.pass(45_000);
    assert_eq!(world.consumer_heartbeat(&bare).error_code, UnknownMemberId.code());
}
