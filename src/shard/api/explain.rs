//! ExplainRetention, corelog's own request: why each partition's oldest data is there, and when it goes.

use kafka_protocol::ResponseError;

use crate::auth::acl::Operation;
use crate::env::Env;
use crate::protocol::explain::{ExplainRequest, ExplainResponse, Explained};
use crate::protocol::{Malformed, Output, TopicRef};
use crate::shard::Shard;
use crate::shard::link::Link;

pub(in crate::shard) async fn handle<E: Env>(
    shard: &Shard<E>,
    link: &Link,
    frame: &[u8],
) -> Result<Output, Malformed> {
    let (correlation_id, request) = ExplainRequest::decode(frame)?;
    let topic = TopicRef::Name(request.topic.as_str().into());
    // An explanation has offsets and settings.
    let may = |operation| shard.rights(link).topic(operation, &request.topic);
    let allowed = may(Operation::Describe).and_then(|()| may(Operation::DescribeConfigs));
    let mut partitions = Vec::with_capacity(request.partitions.len());
    for index in request.partitions {
        let failed =
            |error: ResponseError| Explained { index, error_code: error.code(), ..Explained::default() };
        partitions.push(match allowed {
            Ok(()) => explain(shard, &topic, index).await.unwrap_or_else(failed),
            Err(error) => failed(error),
        });
        shard.env.yield_if_needed().await;
    }
    let first_error = partitions.iter().map(|partition| partition.error_code).find(|&code| code != 0);
    shard.tally.note_error(crate::protocol::explain::API_KEY, first_error);
    let mut output = Output::default();
    output.push(ExplainResponse { partitions }.encode(correlation_id).freeze());
    Ok(output)
}

async fn explain<E: Env>(shard: &Shard<E>, topic: &TopicRef, index: i32) -> Result<Explained, ResponseError> {
    let led = shard.route(topic, index).await?;
    let mut explanation = led.partition.explain(&shard.policy(&led.config), shard.env.wall_ms());
    if led.config.compact && !shard.config.cleaner_enable {
        explanation.reason.push_str("; log.cleaner.enable=false turns compaction off");
    }
    Ok(Explained {
        index,
        error_code: 0,
        start_offset: led.partition.start_offset().0,
        end_offset: led.partition.committed_offset().0,
        size_bytes: led.partition.size_bytes() as i64,
        segments: explanation.segments as i32,
        goes_at_ms: explanation.goes_at_ms,
        reason: explanation.reason,
        trouble: explanation.trouble,
    })
}
