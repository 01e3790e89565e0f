use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;

use crate::config::Assignor::{self, Range, Uniform};
use crate::group::assign::{Seat, assign};
use crate::group::consumer::Topics;
use crate::types::{PartitionId, TopicId};

type Targets = Vec<Vec<PartitionId>>;

/// The topics whose bit is set in `mask`, each with its count.
fn topics(counts: &[i32], mask: u64) -> Topics {
    let chosen = (0u128..).zip(counts).filter(|(number, _)| mask >> number & 1 == 1);
    chosen.map(|(number, &count)| (TopicId(number.to_be_bytes()), count)).collect()
}

fn subscribes(topics: &Topics, partition: &PartitionId) -> bool {
    topics.iter().any(|&(topic, count)| topic == partition.topic && partition.index < count)
}

/// Checks that each partition goes to exactly one of its subscribers.
fn checked(assignor: Assignor, members: &[Topics], before: &[Vec<PartitionId>]) -> Targets {
    let ranks = Vec::from_iter((0..members.len()).map(|member| format!("{member:04}")));
    let seats = members.iter().enumerate().map(|(member, topics)| Seat {
        rank: &ranks[member],
        topics: topics.clone(),
        before: before.get(member).map_or(&[], Vec::as_slice),
    });
    let targets = assign(assignor, &Vec::from_iter(seats));
    for (target, topics) in targets.iter().zip(members) {
        assert!(target.is_sorted() && target.iter().all(|partition| subscribes(topics, partition)));
    }
    let subscribed = BTreeSet::from_iter(members.iter().flat_map(|topics| topics.iter()));
    let total: i32 = subscribed.iter().map(|(_, count)| count).sum();
    assert_eq!([targets.concat().len(), BTreeSet::from_iter(targets.concat()).len()], [total as usize; 2]);
    targets
}

fn revoked(before: &Targets, after: &Targets) -> usize {
    before
        .iter()
        .zip(after)
        .map(|(before, after)| before.iter().filter(|kept| !after.contains(kept)).count())
        .sum()
}

#[test]
fn among_500_members_and_5000_partitions_a_newcomer_takes_only_its_share() {
    let mut members = vec![topics(&[100; 50], u64::MAX); 499];
    let before = checked(Uniform, &members, &[]);
    members.push(members[0].clone());
    let after = checked(Uniform, &members, &before);
    assert!(after.iter().all(|target| target.len() == 10));
    assert_eq!(revoked(&before, &after), 10);
}

#[test]
fn uniform_spreads_each_topic_and_range_cuts_topics_alike() {
    let members = vec![topics(&[4, 4], 3); 3];
    let indexes = |targets: Targets| {
        Vec::from_iter(targets.iter().map(|ids| Vec::from_iter(ids.iter().map(|id| id.index))))
    };
    assert_eq!(indexes(checked(Range, &members, &[])), [&[0, 1, 0, 1][..], &[2, 2], &[3, 3]]);
    let alone = checked(Uniform, &members[..1], &[]);
    assert_eq!(indexes(checked(Uniform, &members[..2], &alone)), [[0, 1, 0, 1], [2, 3, 2, 3]]);
}

proptest! {
    #[test]
    fn with_one_subscription_uniform_is_even_and_revokes_no_more_than_it_must(
        changes in vec((vec(1..20, 3), 1..12usize), 1..5),
    ) {
        let mut before = Targets::new();
        for (counts, members) in changes {
            let all = topics(&counts, 7);
            before.resize(members, Vec::new());
            let after = checked(Uniform, &vec![all.clone(); members], &before);
            let total = counts.iter().sum::<i32>() as usize;
            let (share, extras) = (total / members, total % members);
            prop_assert!(after.iter().all(|target| (share..=share + 1).contains(&target.len())));
            before.iter_mut().for_each(|target| target.retain(|partition| subscribes(&all, partition)));
            let surplus = Vec::from_iter(before.iter().map(|target| target.len().saturating_sub(share)));
            let spared = surplus.iter().filter(|&&count| count > 0).count().min(extras);
            prop_assert_eq!(revoked(&before, &after), surplus.iter().sum::<usize>() - spared);
            before = after;
        }
    }

    #[test]
    fn with_any_subscriptions_no_move_would_even_the_loads_and_nothing_moves_without_a_cause(
        changes in vec((vec(1..12, 5), vec(0..32u64, 0..10)), 1..4),
    ) {
        let mut before = Targets::new();
        for (counts, masks) in changes {
            let members = Vec::from_iter(masks.iter().map(|&mask| topics(&counts, mask)));
            checked(Range, &members, &before);
            let after = checked(Uniform, &members, &before);
            for (heavy, (light, topics)) in after.iter().flat_map(|one| after.iter().zip(&members).map(move |other| (one, other))) {
                prop_assert!(heavy.len() <= light.len() + 1 || !heavy.iter().any(|id| subscribes(topics, id)));
            }
            prop_assert_eq!(&checked(Uniform, &members, &after), &after);
            before = after;
        }
    }
}
