//! WriteTxnMarkers: how an operator aborts a transaction that hangs. Coordinators use the courier instead.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use crate::auth::acl::Operation;
use crate::env::Env;
use crate::protocol::TopicRef;
use crate::record::Marker;
use crate::shard::rights::Rights;
use crate::shard::routes::Led;
use crate::shard::{Shard, courier};
use crate::types::ProducerId;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let allowed = match rights.has_on_cluster(Operation::ClusterAction) {
        true => Ok(()),
        false => rights.cluster(Operation::Alter),
    };
    let mut waits = Vec::new();
    for asked in &request.markers {
        let marker = Marker {
            producer: ProducerId(asked.producer_id.0),
            epoch: asked.producer_epoch,
            commit: asked.transaction_result,
            coordinator_epoch: asked.coordinator_epoch,
        };
        for topic in &asked.topics {
            let name = TopicRef::Name(topic.name.as_str().into());
            for &index in &topic.partition_indexes {
                if let Err(error) = allowed {
                    waits.push(Err(error));
                    continue;
                }
                if let Ok(led) = shard.look_up(&name, index) {
                    led.store.room().await;
                }
                waits.push(shard.write_marker(&name, index, marker, |led| admit(led, marker)).await);
                shard.env.yield_if_needed().await;
            }
        }
    }
    let mut outcomes = courier::committed(waits).await.into_iter();
    let mut response = WriteTxnMarkersResponse::default();
    for asked in request.markers {
        let mut result = WritableTxnMarkerResult::default().with_producer_id(asked.producer_id);
        for topic in asked.topics {
            let partitions =
                topic.partition_indexes.iter().zip(outcomes.by_ref()).map(|(&index, outcome)| {
                    if outcome.is_ok() {
                        let (id, name) = (asked.producer_id.0, topic.name.as_str());
                        rights.audit_change(format_args!(
                            "aborted producer {id} on partition {index} of {name:?}"
                        ));
                    }
                    let code = outcome.err().map_or(0, |error| error.code());
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(index)
                        .with_error_code(code)
                });
            let answer = WritableTxnMarkerTopicResult::default().with_partitions(partitions.collect());
            result.topics.push(answer.with_name(topic.name));
        }
        if result.topics.iter().any(|topic| !topic.partitions.is_empty()) {
            response.markers.push(result);
        }
    }
    response
}

fn admit<E: Env>(led: &Led<E>, marker: Marker) -> Result<Option<Marker>, ResponseError> {
    // The coordinator might abort the transaction's other partitions.
    if marker.commit {
        return Err(ResponseError::InvalidRequest);
    }
    // One that is unknown has nothing to end, and its marker would get past the limit on producers.
    let Some(known) = led.partition.producer(marker.producer) else { return Ok(None) };
    // A later epoch than any coordinator has would lock them all out.
    let coordinator_epoch = marker.coordinator_epoch.min(known.coordinator_epoch.max(0));
    Ok(Some(Marker { coordinator_epoch, ..marker }))
}
