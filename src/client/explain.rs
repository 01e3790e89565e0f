//! ExplainRetention, which only corelog answers.

use super::error::{check, worst};
use super::{CLIENT_ID, Client, Result, TopicPartition};
use crate::protocol::explain::{ExplainRequest, ExplainResponse, Explained, MAX_PARTITIONS};

impl Client {
    /// Explains partitions of one topic, in order of their index.
    pub(crate) fn explain(&mut self, partitions: &[TopicPartition]) -> Result<Vec<Explained>> {
        self.retry(|client| {
            let (mut explained, mut failures) = (Vec::new(), Vec::new());
            let work = client.by_leader(partitions.iter().map(|partition| (partition, ())), &mut failures)?;
            worst(failures)?;
            for (address, led) in work {
                for part in led.chunks(MAX_PARTITIONS) {
                    let topic = &part[0].0.topic;
                    let indexes = part.iter().map(|(partition, ())| partition.index).collect();
                    let request = ExplainRequest { topic: topic.clone(), partitions: indexes };
                    for answer in client.ask(&address, &request)?.partitions {
                        let partition = TopicPartition::new(topic, answer.index);
                        check(answer.error_code, None, format_args!("explain {partition}"))?;
                        explained.push(answer);
                    }
                }
            }
            explained.sort_by_key(|answer| answer.index);
            Ok(explained)
        })
    }

    fn ask(&mut self, address: &str, request: &ExplainRequest) -> Result<ExplainResponse> {
        let foreign = || {
            format!(
                "`topic explain` works only with corelog, and the broker at {address} hung up on its \
                 request, as Kafka does: `corelog config get --topic {} --all` shows the settings",
                request.topic
            )
        };
        let encode = |correlation_id| request.encode(correlation_id, CLIENT_ID);
        Ok(self.call_own(address, encode, ExplainResponse::decode, foreign)?.1)
    }
}
