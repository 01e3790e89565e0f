//! ExplainRetention, the one request here that only corelog answers.

use super::error::check;
use super::{CLIENT_ID, Client, Error, Result, TopicPartition};
use crate::protocol::explain::{ExplainRequest, ExplainResponse, Explained, MAX_PARTITIONS};

impl Client {
    /// Explains partitions of one topic, in order of their index.
    pub(crate) fn explain(&mut self, partitions: &[TopicPartition]) -> Result<Vec<Explained>> {
        self.retry(|client| {
            let mut explained = Vec::new();
            for (address, led) in client.by_leader(partitions.iter().map(|partition| (partition, ())))? {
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

    /// ApiVersions does not list the request, so only trying it tells. Other brokers hang up.
    fn ask(&mut self, address: &str, request: &ExplainRequest) -> Result<ExplainResponse> {
        let mut connection = self.take_connection(address)?;
        let frame = request.encode(connection.next_correlation_id(), CLIENT_ID);
        connection.send_frame(&frame, self.patience())?;
        let reply = connection.receive_frame(self.patience()).map_err(|error| match error {
            Error::Closed { address } => Error::Protocol(format!(
                "`topic explain` works only with corelog, and the broker at {address} hung up on its \
                 request, as Kafka does: `corelog config get --topic {} --all` shows the settings",
                request.topic
            )),
            other => other,
        })?;
        let (_, response) = ExplainResponse::decode(&reply).map_err(|error| connection.garbled(error))?;
        self.connections.insert(address.into(), connection);
        Ok(response)
    }
}
