//! Fetches from all the leaders of some partitions at once. The caller keeps the positions.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use super::error::{check, worst};
use super::{Aborted, Client, Offsets, Result, TopicPartition, by_topic};

/// How long a round waits for records when the one before brought none.
pub(super) const IDLE_WAIT: Duration = Duration::from_millis(200);
const PARTITION_MAX_BYTES: i32 = 1 << 20;
const NODE_MAX_BYTES: i32 = 8 << 20;

pub(crate) enum Fetched {
    /// The first may begin before the position, and the last may be cut short.
    Batches(Bytes, Aborted),
    /// The position is before the partition's start or past its end.
    OutOfRange,
}

#[derive(Default)]
pub(crate) struct Fetcher {
    rounds: usize,
    is_idle: bool,
}

impl Fetcher {
    /// One round. It leaves out the partitions that have nothing new. A partition that cannot be read for
    /// now holds up no others, and the timeout runs only while they have nothing either.
    pub(crate) fn fetch(
        &mut self,
        client: &mut Client,
        positions: &Offsets,
    ) -> Result<Vec<(TopicPartition, Fetched)>> {
        if positions.is_empty() {
            std::thread::sleep(IDLE_WAIT);
            return Ok(Vec::new());
        }
        // A round ends with its slowest node, so none may wait while another has records.
        let wait_ms = if self.is_idle { IDLE_WAIT.as_millis() as i32 } else { 0 };
        let request = FetchRequest::default()
            .with_max_wait_ms(wait_ms)
            .with_min_bytes(1)
            .with_isolation_level(client.reads_committed.into())
            .with_max_bytes(NODE_MAX_BYTES);
        // Only the first partition with records may exceed the limits, so each takes its turn in front.
        let mut order: Vec<_> = positions.iter().collect();
        order.rotate_left(self.rounds % positions.len());
        self.rounds += 1;
        let fetched = client.retry(|client| round(client, &request, &order))?;
        self.is_idle = fetched.is_empty();
        Ok(fetched)
    }
}

fn round(
    client: &mut Client,
    request: &FetchRequest,
    positions: &[(&TopicPartition, &i64)],
) -> Result<Vec<(TopicPartition, Fetched)>> {
    let parts = positions.iter().map(|&(partition, &offset)| {
        let part = FetchPartition::default().with_partition(partition.index).with_fetch_offset(offset);
        (partition, part.with_partition_max_bytes(PARTITION_MAX_BYTES))
    });
    let topic = |name, parts| FetchTopic::default().with_topic(name).with_partitions(parts);
    let mut failures = Vec::new();
    let work = client.by_leader(parts, &mut failures)?.into_iter();
    let requests =
        Vec::from_iter(work.map(|(to, parts)| (to, request.clone().with_topics(by_topic(parts, topic)))));
    let mut fetched = Vec::new();
    for reply in client.call_each(&requests) {
        let reply = reply.and_then(|reply| check(reply.error_code, None, "fetch records").map(|()| reply));
        for topic in reply.map_err(|error| failures.push(error)).into_iter().flat_map(|reply| reply.responses)
        {
            for data in topic.partitions {
                let partition = TopicPartition::new(&topic.topic, data.partition_index);
                if data.error_code == ResponseError::OffsetOutOfRange.code() {
                    fetched.push((partition, Fetched::OutOfRange));
                    continue;
                }
                if let Err(error) = check(data.error_code, None, format_args!("read {partition}")) {
                    failures.push(error);
                    continue;
                }
                if let Some(bytes) = data.records.filter(|bytes| !bytes.is_empty()) {
                    let aborted = Aborted::new(data.aborted_transactions.unwrap_or_default());
                    fetched.push((partition, Fetched::Batches(bytes, aborted)));
                }
            }
        }
    }
    match worst(failures) {
        Err(error) if error.may_pass() && !fetched.is_empty() => client.routes.forget(),
        outcome => outcome?,
    }
    Ok(fetched)
}
