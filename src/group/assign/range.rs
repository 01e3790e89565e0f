//! Cuts each topic into one range for each of its subscribers, in the order of their ranks.
//!
//! Topics with equal partition counts and subscribers are cut alike, which joins between them rely on.

use super::{Problem, Seat};
use crate::types::PartitionId;

pub(super) fn assign(problem: &Problem, seats: &[Seat<'_>]) -> Vec<Vec<PartitionId>> {
    let mut order: Vec<usize> = (0..seats.len()).collect();
    order.sort_by_key(|&member| seats[member].rank);
    let mut unserved = problem.subscriber_counts();
    let mut next = vec![0; problem.topics.len()];
    let mut targets = vec![Vec::new(); seats.len()];
    for member in order {
        for &number in problem.topics_of(member) {
            let ((topic, count), start) = (problem.topics[number], next[number]);
            next[number] += (count - start + unserved[number] - 1) / unserved[number];
            unserved[number] -= 1;
            targets[member].extend((start..next[number]).map(|index| PartitionId { topic, index }));
        }
    }
    targets
}
