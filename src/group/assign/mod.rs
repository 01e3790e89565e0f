//! The broker's assignors. Each gives every partition of a subscribed topic to exactly one of its subscribers.

mod range;
mod uniform;

use std::collections::BTreeMap;
use std::rc::Rc;

use super::consumer::Topics;
use crate::config::Assignor;
use crate::types::{PartitionId, TopicId};

/// A member, as an assignor sees it.
pub(super) struct Seat<'a> {
    /// Orders the members the same way across their restarts, if they are static.
    pub(super) rank: &'a str,
    pub(super) topics: Topics,
    /// Its last target, which may name partitions that are gone or that it no longer subscribes to.
    pub(super) before: &'a [PartitionId],
}

/// The same, with topics numbered from 0.
struct Problem {
    /// In order of id, with their numbers of partitions.
    topics: Vec<(TopicId, i32)>,
    /// The distinct subscriptions, of which there are usually few, as sorted numbers of topics.
    subscriptions: Vec<Vec<usize>>,
    /// Each member's place in `subscriptions`.
    subscription_of: Vec<usize>,
}

/// Each member's partitions, in order.
pub(super) fn assign(assignor: Assignor, seats: &[Seat<'_>]) -> Vec<Vec<PartitionId>> {
    let problem = Problem::new(seats);
    match assignor {
        Assignor::Range => range::assign(&problem, seats),
        Assignor::Uniform => uniform::assign(&problem, seats),
    }
}

impl Problem {
    fn new(seats: &[Seat<'_>]) -> Self {
        let (mut places, mut distinct) = (BTreeMap::new(), Vec::new());
        let mut subscription_of = Vec::new();
        for Seat { topics, .. } in seats {
            subscription_of.push(*places.entry(Rc::as_ptr(topics).addr()).or_insert_with(|| {
                distinct.push(&**topics);
                distinct.len() - 1
            }));
        }
        let mut topics = distinct.concat();
        topics.sort_unstable();
        topics.dedup();
        let number = |topic| topics.binary_search(topic).expect("every topic was gathered");
        let subscriptions = distinct.iter().map(|topics| topics.iter().map(number).collect()).collect();
        Self { topics, subscriptions, subscription_of }
    }

    fn topics_of(&self, member: usize) -> &[usize] {
        &self.subscriptions[self.subscription_of[member]]
    }

    fn subscribes(&self, member: usize, topic: usize) -> bool {
        self.topics_of(member).binary_search(&topic).is_ok()
    }

    /// For each topic.
    fn subscriber_counts(&self) -> Vec<i32> {
        let mut members = vec![0; self.subscriptions.len()];
        self.subscription_of.iter().for_each(|&place| members[place] += 1);
        let mut counts = vec![0; self.topics.len()];
        for (topics, members) in self.subscriptions.iter().zip(members) {
            topics.iter().for_each(|&topic| counts[topic] += members);
        }
        counts
    }
}
