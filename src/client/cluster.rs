//! The brokers that are up, as DescribeCluster lists them: processes, not shards.

use kafka_protocol::messages::DescribeClusterRequest;

use super::error::check;
use super::{Client, Result};

pub(crate) struct Cluster {
    /// A broker that takes changes to the cluster.
    pub(crate) controller: Option<i32>,
    pub(crate) brokers: Vec<Endpoint>,
}

pub(crate) struct Endpoint {
    pub(crate) id: i32,
    pub(crate) host: String,
    pub(crate) port: i32,
    pub(crate) rack: Option<String>,
}

impl Client {
    pub(crate) fn cluster(&mut self) -> Result<Cluster> {
        self.retry(|client| {
            let reply = client.call_any(&DescribeClusterRequest::default())?;
            check(reply.error_code, reply.error_message.as_deref(), "list the brokers")?;
            let brokers = reply.brokers.iter().map(|broker| Endpoint {
                id: broker.broker_id.0,
                host: broker.host.to_string(),
                port: broker.port,
                rack: broker.rack.as_deref().map(Into::into),
            });
            let controller = Some(reply.controller_id.0).filter(|id| *id >= 0);
            Ok(Cluster { controller, brokers: brokers.collect() })
        })
    }
}
