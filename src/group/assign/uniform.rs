//! Spreads partitions evenly, and moves few of them.
//!
//! In the result no partition could go to a subscriber that has two fewer than its owner. If all members
//! subscribe to the same topics, their counts differ by at most one, and no fewer moves would achieve that.

use std::collections::BTreeSet;

use super::{Problem, Seat};
use crate::types::PartitionId;

/// A partition's index and the number of its topic. In this order, neighbours are of different topics.
type Partition = (i32, usize);

struct Loads<'a> {
    problem: &'a Problem,
    owned: Vec<Vec<Partition>>,
    /// Each member behind the number of its partitions.
    by_load: BTreeSet<(usize, usize)>,
}

pub(super) fn assign(problem: &Problem, seats: &[Seat<'_>]) -> Vec<Vec<PartitionId>> {
    let (owned, mut unowned) = keep(problem, seats);
    let by_load = owned.iter().map(Vec::len).zip(0..).collect();
    let mut loads = Loads { problem, owned, by_load };
    // Those with few subscribers go first, so that the rest can even out the loads.
    let subscribers = problem.subscriber_counts();
    unowned.sort_by_key(|&(_, topic)| subscribers[topic]);
    for partition in unowned {
        let mut members = loads.by_load.iter().map(|&(_, member)| member);
        let lightest = members.find(|&member| problem.subscribes(member, partition.1));
        loads.give(lightest.expect("a topic is here because it has a subscriber"), partition);
    }
    // Every move lowers the sum of the loads' squares, so this ends.
    while loads.level() {}
    let target = |owned: Vec<Partition>| {
        let ids =
            owned.into_iter().map(|(index, topic)| PartitionId { topic: problem.topics[topic].0, index });
        let mut target = Vec::from_iter(ids);
        target.sort_unstable();
        target
    };
    loads.owned.into_iter().map(target).collect()
}

/// What each member may keep of its last target, and the partitions that are left.
fn keep(problem: &Problem, seats: &[Seat<'_>]) -> (Vec<Vec<Partition>>, Vec<Partition>) {
    let mut is_free: Vec<Vec<bool>> =
        problem.topics.iter().map(|&(_, count)| vec![true; count as usize]).collect();
    let mut owned = Vec::new();
    for (member, seat) in seats.iter().enumerate() {
        let still_valid = |partition: &PartitionId| {
            let topic = problem.topics.binary_search_by_key(&partition.topic, |topic| topic.0).ok()?;
            let is_free = is_free[topic].get_mut(partition.index as usize)?;
            (problem.subscribes(member, topic) && std::mem::take(is_free)).then_some((partition.index, topic))
        };
        let mut kept: Vec<Partition> = seat.before.iter().filter_map(still_valid).collect();
        kept.sort_unstable();
        owned.push(kept);
    }
    let free = is_free.into_iter().enumerate().flat_map(|(topic, flags)| {
        (0..).zip(flags).filter(|&(_, is_free)| is_free).map(move |(index, _)| (index, topic))
    });
    (owned, free.collect())
}

impl Loads<'_> {
    fn give(&mut self, member: usize, partition: Partition) {
        self.by_load.remove(&(self.owned[member].len(), member));
        self.owned[member].push(partition);
        self.by_load.insert((self.owned[member].len(), member));
    }

    /// Moves partitions from the heaviest members while any lighter one can take them. Says whether any moved.
    fn level(&mut self) -> bool {
        let (mut donors, mut moved) = (self.by_load.clone(), false);
        while let Some((load, donor)) = donors.pop_last() {
            let Some((receiver, place)) = self.find_move(donor) else { continue };
            let partition = self.owned[donor].remove(place);
            self.by_load.remove(&(load, donor));
            self.by_load.insert((load - 1, donor));
            donors.insert((load - 1, donor));
            donors.remove(&(self.owned[receiver].len(), receiver));
            self.give(receiver, partition);
            moved = true;
        }
        moved
    }

    /// The lightest member that should take one of the donor's partitions, and the place of that partition.
    /// The donor's newest go first, since giving those up revokes nothing.
    fn find_move(&self, donor: usize) -> Option<(usize, usize)> {
        let (owned, mut tried) = (&self.owned[donor], BTreeSet::new());
        let lighter = self.by_load.iter().take_while(|&&(load, _)| load + 1 < owned.len());
        let mut untried = lighter.filter(|&&(_, member)| tried.insert(self.problem.subscription_of[member]));
        untried.find_map(|&(_, member)| {
            Some((member, owned.iter().rposition(|&(_, topic)| self.problem.subscribes(member, topic))?))
        })
    }
}
