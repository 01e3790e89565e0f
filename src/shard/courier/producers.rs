//! Lists the producers of any replica on this broker, whichever shard has it.

use kafka_protocol::ResponseError::{self, NotLeaderOrFollower, UnknownTopicOrPartition};

use crate::env::Env;
use crate::log::ProducerState;
use crate::protocol::TopicRef;
use crate::protocol::courier::{Answer, Call, Producer};
use crate::shard::Shard;
use crate::types::PartitionId;

impl<E: Env> Shard<E> {
    pub(in crate::shard) async fn producers_of(
        &self,
        topic: &str,
        index: i32,
    ) -> Result<Vec<Producer>, ResponseError> {
        let (id, holder) = {
            let (image, me) = (self.mailbox.image(), self.config.node_id);
            let topic = image.topic_by_name(topic).ok_or(UnknownTopicOrPartition)?;
            let assigned = topic.partition(index).ok_or(UnknownTopicOrPartition)?;
            (PartitionId { topic: topic.id, index }, assigned.replica_on(me).ok_or(NotLeaderOrFollower)?)
        };
        match self.call(holder, Call::ListProducers(id)).await {
            Some(Answer::Producers(Ok(producers))) => Ok(producers),
            Some(Answer::Producers(Err(code))) => Err(match ResponseError::try_from_code(code) {
                Some(ResponseError::UnknownTopicId) | None => UnknownTopicOrPartition,
                Some(error) => error,
            }),
            _ => Err(NotLeaderOrFollower),
        }
    }

    pub(super) async fn producers_here(&self, id: PartitionId) -> Result<Vec<Producer>, ResponseError> {
        let log = match self.route(&TopicRef::Id(id.topic), id.index).await {
            Ok(led) => led.partition,
            Err(NotLeaderOrFollower) => {
                let follower = self.replicas.get(id).filter(|replica| replica.log.is_online());
                follower.ok_or(NotLeaderOrFollower)?.log.clone()
            }
            Err(error) => return Err(error),
        };
        let describe = |known: ProducerState| Producer {
            id: known.id,
            epoch: known.epoch,
            last_sequence: known.last_sequence,
            last_timestamp_ms: known.last_timestamp_ms,
            coordinator_epoch: known.coordinator_epoch,
            open_from: known.open_from,
        };
        Ok(log.producers().into_iter().map(describe).collect())
    }
}
