//! Partitions, their replicas, and the moves under way.

use serde::Serialize;
use utoipa::ToSchema;

use super::Result;
use super::cluster::find_broker;
use super::links::{Head, Link, List, Related};
use super::table::{Call, Table};
use crate::client::{self, Client, Reassigning, TopicPartition};
use crate::http::error::NO_TOPIC_OR_PARTITION;
use crate::http::{ApiError, Json};

const PARTITION: &str = "KafkaPartition";
const REPLICA: &str = "KafkaReplica";
const REASSIGNMENT: &str = "KafkaReassignment";

pub(super) fn add(table: &mut Table) {
    let all = "GET /topics/{topic_name}/partitions";
    let one = format!("{all}/{{partition_id}}");
    table.add(all, "List the partitions of a topic", list);
    table.add(&one, "Get a partition", |client, call| {
        let found = find(client, call)?;
        partition(client, call, &found).map(Json)
    });
    table.add(&format!("{one}/replicas"), "List the replicas of a partition", |client, call| {
        Ok(List::at(link(call).below("replicas"), REPLICA, replicas(client, call)?))
    });
    table.add(&format!("{one}/replicas/{{broker_id}}"), "Get a replica", get_replica);
    table.add("GET /brokers/{broker_id}/partition-replicas", "List the replicas on a broker", on_broker);
    table.add("GET /topics/-/partitions/-/reassignment", "List all moves", |client, call| {
        let url = call.cluster.below("topics/-/partitions/-/reassignment");
        Ok(List::at(url, REASSIGNMENT, moves(client, call, &|_| true)?))
    });
    table.add(&format!("{all}/-/reassignment"), "List the moves of a topic", |client, call| {
        let name = client.topic(&call.path.topic_name)?.name;
        let url = call.cluster.topic(&name).below("partitions/-/reassignment");
        Ok(List::at(url, REASSIGNMENT, moves(client, call, &|moving| moving.topic == name)?))
    });
    table.add(&format!("{one}/reassignment"), "Get the move of a partition", |client, call| {
        let wanted = TopicPartition::new(&call.path.topic_name, find(client, call)?.index);
        let found = moves(client, call, &|moving| *moving == wanted)?.pop();
        found.map(Json).ok_or_else(|| ApiError::not_found(format!("{wanted} is not being moved")))
    });
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::Partition)]
struct Partition {
    #[serde(flatten)]
    head: Head,
    topic_name: String,
    partition_id: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    leader: Option<Related>,
    replicas: Related,
    reassignment: Related,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::Replica)]
struct Replica {
    #[serde(flatten)]
    head: Head,
    topic_name: String,
    partition_id: i32,
    broker_id: i32,
    is_leader: bool,
    is_in_sync: bool,
    broker: Related,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::Reassignment)]
struct Reassignment {
    #[serde(flatten)]
    head: Head,
    topic_name: String,
    partition_id: i32,
    adding_replicas: Vec<i32>,
    removing_replicas: Vec<i32>,
    replicas: Related,
}

fn link(call: &Call) -> Link {
    call.cluster.topic(&call.path.topic_name).partition(call.path.partition_id)
}

fn find(client: &mut Client, call: &Call) -> Result<client::Partition> {
    let mut topic = client.topic(&call.path.topic_name)?;
    let found = topic.partition(call.path.partition_id);
    let found = found.map_err(|error| ApiError::from(error).with_code(NO_TOPIC_OR_PARTITION))?;
    Ok(topic.partitions.swap_remove(found.index as usize))
}

fn leader(client: &mut Client, partition: &client::Partition) -> Result<Option<i32>> {
    Ok(partition.leader.map(|node| client.broker_of(node)).transpose()?)
}

fn list(client: &mut Client, call: &Call) -> Result<Json<List<Partition>>> {
    let topic = client.topic(&call.path.topic_name)?;
    let partitions = topic.partitions.iter().map(|found| partition(client, call, found));
    let url = call.cluster.topic(&topic.name).below("partitions");
    Ok(List::at(url, PARTITION, partitions.collect::<Result<_>>()?))
}

fn partition(client: &mut Client, call: &Call, partition: &client::Partition) -> Result<Partition> {
    let link = call.cluster.topic(&call.path.topic_name).partition(partition.index);
    Ok(Partition {
        topic_name: call.path.topic_name.clone(),
        partition_id: partition.index,
        leader: leader(client, partition)?.map(|id| link.item("replicas", &id).into()),
        replicas: link.related("replicas"),
        reassignment: link.related("reassignment"),
        head: link.head(PARTITION, &call.cluster_id),
    })
}

fn replica(
    client: &mut Client,
    call: &Call,
    topic: &str,
    of: &client::Partition,
    id: i32,
) -> Result<Replica> {
    let link = call.cluster.topic(topic).partition(of.index).item("replicas", &id);
    Ok(Replica {
        head: link.head(REPLICA, &call.cluster_id),
        topic_name: topic.into(),
        partition_id: of.index,
        broker_id: id,
        is_leader: leader(client, of)? == Some(id),
        is_in_sync: of.isr.contains(&id),
        broker: call.cluster.broker(id).into(),
    })
}

fn replicas(client: &mut Client, call: &Call) -> Result<Vec<Replica>> {
    let found = find(client, call)?;
    found.replicas.iter().map(|&id| replica(client, call, &call.path.topic_name, &found, id)).collect()
}

fn get_replica(client: &mut Client, call: &Call) -> Result<Json<Replica>> {
    let (found, id) = (find(client, call)?, call.path.broker_id);
    if !found.replicas.contains(&id) {
        let message = format!("broker {id} has no replica of it: those that have are {:?}", found.replicas);
        return Err(ApiError::not_found(message));
    }
    replica(client, call, &call.path.topic_name, &found, id).map(Json)
}

fn on_broker(client: &mut Client, call: &Call) -> Result<Json<List<Replica>>> {
    let (id, mut replicas) = (find_broker(client, call.path.broker_id)?.id, Vec::new());
    for topic in client.all_topics()? {
        for partition in topic.partitions.iter().filter(|partition| partition.replicas.contains(&id)) {
            replicas.push(replica(client, call, &topic.name, partition, id)?);
        }
    }
    Ok(List::at(call.cluster.broker(id).below("partition-replicas"), REPLICA, replicas))
}

fn moves(
    client: &mut Client,
    call: &Call,
    is_wanted: &dyn Fn(&TopicPartition) -> bool,
) -> Result<Vec<Reassignment>> {
    // The client takes a refusal for "none", which here would be a wrong answer.
    call.caller.may_describe_cluster()?;
    let wanted = client.reassignments()?.into_iter().filter(|(partition, _)| is_wanted(partition));
    let described = wanted.map(|(TopicPartition { topic, index }, Reassigning { adding, removing })| {
        let link = call.cluster.topic(&topic).partition(index);
        Reassignment {
            head: link.part("reassignment").head(REASSIGNMENT, &call.cluster_id),
            topic_name: topic,
            partition_id: index,
            adding_replicas: adding,
            removing_replicas: removing,
            replicas: link.related("replicas"),
        }
    });
    Ok(described.collect())
}
