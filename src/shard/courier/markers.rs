//! Takes the marker that ends a transaction to each of its partitions, and writes it there.
//!
//! Under the first protocol a marker fits the producer's next transaction as well as its own, so an attempt that has
//! been given up must never land after a later one. It is refused if the partition's leader epoch is another than
//! its sender knew, or if its connection has ended, which the next connection from that sender sees to. The log
//! refuses that of an earlier coordinator.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError::{self, NotLeaderOrFollower, UnknownTopicId, UnknownTopicOrPartition};

use super::{MAX_PARTITIONS_PER_CALL, from_code};
use crate::env::Env;
use crate::metadata::Replica;
use crate::metadata::name::OFFSETS_TOPIC;
use crate::protocol::TopicRef;
use crate::protocol::courier::{Answer, Call};
use crate::record::Marker;
use crate::shard::Shard;
use crate::shard::link::{Link, Phase};
use crate::shard::replica::Wait;
use crate::shard::routes::{Led, refusal_code};
use crate::types::{LeaderEpoch, PartitionId};

/// How long a marker waits for the partition's followers.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

type Result<T> = std::result::Result<T, ResponseError>;
/// A partition's place among those to be marked, and how a call names it.
type Target = (usize, (PartitionId, LeaderEpoch));

impl<E: Env> Shard<E> {
    /// Makes one attempt at each partition's leader, and gives the outcomes in order once the markers are committed.
    /// `UnknownTopicOrPartition` means that the topic is deleted, and never that a leader has yet to hear of it.
    pub(in crate::shard) async fn send_marker(
        &self,
        marker: Marker,
        is_v2: bool,
        partitions: &[(String, i32)],
    ) -> Vec<Result<()>> {
        let (mut outcomes, by_leader) = self.find_leaders(partitions);
        let calls = by_leader.iter().flat_map(|(&leader, targets)| {
            targets.chunks(MAX_PARTITIONS_PER_CALL).map(move |targets| async move {
                let partitions = targets.iter().map(|&(_, partition)| partition).collect();
                (targets, self.call(leader, Call::Mark { marker, is_v2, partitions }).await)
            })
        });
        for (targets, answer) in join_all(calls).await {
            let Some(Answer::Marked(codes)) = answer else { continue };
            for (&(place, _), code) in targets.iter().zip(codes) {
                outcomes[place] = from_code(code).map_err(|error| match error {
                    UnknownTopicOrPartition | UnknownTopicId => NotLeaderOrFollower,
                    error => error,
                });
            }
        }
        outcomes
    }

    /// Also gives each partition's outcome for the case that no leader answers.
    fn find_leaders(
        &self,
        partitions: &[(String, i32)],
    ) -> (Vec<Result<()>>, BTreeMap<Replica, Vec<Target>>) {
        let (image, mut by_leader) = (self.mailbox.image(), BTreeMap::<Replica, Vec<Target>>::new());
        let find = |(place, (name, index)): (usize, &(String, i32))| -> Result<()> {
            let topic = image.topic_by_name(name).ok_or(UnknownTopicOrPartition)?;
            let assigned = topic.partition(*index).ok_or(UnknownTopicOrPartition)?;
            let leader = assigned.leader().ok_or(ResponseError::LeaderNotAvailable)?;
            let id = PartitionId { topic: topic.id, index: *index };
            by_leader.entry(leader).or_default().push((place, (id, assigned.leader_epoch)));
            Err(ResponseError::NetworkException)
        };
        let outcomes = partitions.iter().enumerate().map(find).collect();
        (outcomes, by_leader)
    }

    pub(super) async fn mark_for_coordinator(
        &self,
        link: &Link,
        marker: Marker,
        is_v2: bool,
        partitions: &[(PartitionId, LeaderEpoch)],
    ) -> Vec<Result<()>> {
        let mut waits = Vec::with_capacity(partitions.len());
        for &(id, epoch) in partitions {
            let admit = |led: &Led<E>| {
                if link.phase() != Phase::Open || led.term.replica.leader_epoch() != Some(epoch) {
                    return Err(NotLeaderOrFollower);
                }
                // This marker has raised the epoch, so what is open with it is the next transaction (KIP-1228).
                let known = led.partition.producer(marker.producer);
                if is_v2
                    && known.is_some_and(|known| known.epoch == marker.epoch && known.open_from.is_some())
                {
                    return Err(ResponseError::InvalidProducerEpoch);
                }
                Ok(Some(marker))
            };
            waits.push(self.write_marker(&TopicRef::Id(id.topic), id.index, marker, admit).await);
            self.env.yield_if_needed().await;
        }
        committed(waits).await
    }

    /// Appends a marker to a partition that this shard leads. At that moment `admit` may refuse it, find it needless,
    /// or give it another coordinator epoch.
    pub(in crate::shard) async fn write_marker(
        &self,
        topic: &TopicRef,
        index: i32,
        marker: Marker,
        admit: impl FnOnce(&Led<E>) -> Result<Option<Marker>>,
    ) -> Result<Wait> {
        // It does not wait for room in the cache: markers are small, and what waits for them holds more.
        let append = |led: &Led<E>| -> Result<Wait> {
            if let Some(marker) = admit(led)? {
                let now_ms = self.env.wall_ms();
                led.append(marker.batch(now_ms).into(), now_ms, true)?.map_err(|it| refusal_code(&it))?;
            }
            let (term, offset) = (led.term.clone(), led.partition.appended_offset());
            Ok(Wait { term, offset, commit_by: Some(self.env.now() + COMMIT_TIMEOUT) })
        };
        let led = self.route(topic, index).await?;
        if !led.internal {
            return append(&led);
        }
        let offsets = self.mailbox.image().topic_by_name(OFFSETS_TOPIC).map(|topic| topic.id);
        if offsets != Some(led.partition.id().topic) {
            return Err(ResponseError::InvalidTopicException);
        }
        Box::pin(self.mark_offsets(index, marker, append)).await.map_err(|error| match error {
            ResponseError::NotCoordinator | ResponseError::CoordinatorNotAvailable => NotLeaderOrFollower,
            error => error,
        })
    }
}

/// Waits for the markers that `write_marker` has appended.
pub(in crate::shard) async fn committed(waits: Vec<Result<Wait>>) -> Vec<Result<()>> {
    let mut outcomes = Vec::with_capacity(waits.len());
    for wait in waits {
        outcomes.push(match wait {
            Ok(wait) => poll_fn(|cx| wait.poll(cx)).await,
            Err(error) => Err(error),
        });
    }
    outcomes
}
