//! The cluster and its brokers.

use serde::Serialize;
use utoipa::ToSchema;

use super::Result;
use super::links::{Head, List, Related};
use super::table::{Call, Table};
use crate::client::{Client, Endpoint};
use crate::http::{ApiError, Json};

const CLUSTER: &str = "KafkaCluster";
const BROKER: &str = "KafkaBroker";

pub(super) fn add(table: &mut Table) {
    table.add("GET ..", "List the clusters", |client, call| {
        Ok(List::at(call.root.clone(), CLUSTER, vec![cluster(client, call)?]))
    });
    table.add("GET", "Get the cluster", |client, call| cluster(client, call).map(Json));
    table.add("GET /brokers", "List the brokers that are up", |client, call| {
        let brokers = client.cluster()?.brokers.into_iter().map(|endpoint| broker(call, endpoint));
        Ok(List::at(call.cluster.below("brokers"), BROKER, brokers.collect()))
    });
    table.add("GET /brokers/{broker_id}", "Get a broker", |client, call| {
        Ok(Json(broker(call, find_broker(client, call.path.broker_id)?)))
    });
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::Cluster)]
struct Cluster {
    #[serde(flatten)]
    head: Head,
    #[serde(skip_serializing_if = "Option::is_none")]
    controller: Option<Related>,
    acls: Related,
    brokers: Related,
    broker_configs: Related,
    consumer_groups: Related,
    topics: Related,
    partition_reassignments: Related,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::Broker)]
struct Broker {
    #[serde(flatten)]
    head: Head,
    broker_id: i32,
    host: String,
    /// That of its first shard.
    port: i32,
    rack: Option<String>,
    configs: Related,
    partition_replicas: Related,
}

fn cluster(client: &mut Client, call: &Call) -> Result<Cluster> {
    let link = &call.cluster;
    Ok(Cluster {
        controller: client.cluster()?.controller.map(|id| link.broker(id).into()),
        acls: link.related("acls"),
        brokers: link.related("brokers"),
        broker_configs: link.related("broker-configs"),
        consumer_groups: link.related("consumer-groups"),
        topics: link.related("topics"),
        partition_reassignments: link.related("topics/-/partitions/-/reassignment"),
        head: link.clone().head(CLUSTER, &call.cluster_id),
    })
}

fn broker(call: &Call, Endpoint { id, host, port, rack }: Endpoint) -> Broker {
    let link = call.cluster.broker(id);
    let (configs, partition_replicas) = (link.related("configs"), link.related("partition-replicas"));
    let head = link.head(BROKER, &call.cluster_id);
    Broker { head, broker_id: id, host, port, rack, configs, partition_replicas }
}

pub(super) fn find_broker(client: &mut Client, id: i32) -> Result<Endpoint> {
    let brokers = client.cluster()?.brokers;
    let ids = Vec::from_iter(brokers.iter().map(|broker| broker.id));
    let found = brokers.into_iter().find(|broker| broker.id == id);
    found
        .ok_or_else(|| ApiError::not_found(format!("there is no broker {id}: those that are up are {ids:?}")))
}
