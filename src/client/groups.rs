//! Lists, describes and deletes groups, of the classic protocol and of the consumer protocol (KIP-848) alike.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::assignment::{PROTOCOL_TYPE, read_assignment};
use super::error::check;
use super::{Client, Error, Result, TopicPartition, group_id};

pub(crate) struct ListedGroup {
    pub(crate) name: String,
    /// Brokers before Kafka 2.6 give none.
    pub(crate) state: Option<String>,
    /// `classic`, `consumer`, or another of Kafka's group types.
    pub(crate) kind: String,
    /// A node id: see [`Client::broker_of`].
    pub(crate) coordinator: i32,
}

pub(crate) struct Group {
    pub(crate) state: String,
    pub(crate) kind: &'static str,
    /// It only stores offsets, and has never had a member.
    pub(crate) is_simple: bool,
    pub(crate) assignor: Option<String>,
    /// A node id: see [`Client::broker_of`].
    pub(crate) coordinator: i32,
    pub(crate) members: Vec<GroupMember>,
}

pub(crate) struct GroupMember {
    pub(crate) id: String,
    pub(crate) instance_id: Option<String>,
    pub(crate) client_id: String,
    pub(crate) host: String,
    pub(crate) partitions: Vec<TopicPartition>,
}

impl Client {
    /// In order of name. Each node lists only the groups that it coordinates, so all must answer.
    pub(crate) fn list_groups(&mut self) -> Result<Vec<ListedGroup>> {
        self.list_groups_of(&|_| true)
    }

    /// Asks only the nodes whose ids are wanted.
    pub(crate) fn list_groups_of(&mut self, is_wanted: &dyn Fn(i32) -> bool) -> Result<Vec<ListedGroup>> {
        self.retry(|client| {
            let mut nodes = client.nodes()?;
            nodes.retain(|&node, _| is_wanted(node));
            let requests =
                Vec::from_iter(nodes.values().map(|address| (address.clone(), ListGroupsRequest::default())));
            let mut groups = Vec::new();
            for (reply, &coordinator) in client.call_each(&requests).into_iter().zip(nodes.keys()) {
                let reply = reply?;
                check(reply.error_code, None, "list the groups")?;
                groups.extend(reply.groups.iter().map(|group| ListedGroup {
                    name: group.group_id.to_string(),
                    state: unless_empty(&group.group_state),
                    kind:
                        unless_empty(&group.group_type).map_or("classic".into(), |kind| kind.to_lowercase()),
                    coordinator,
                }));
            }
            groups.sort_by(|a, b| a.name.cmp(&b.name));
            groups.dedup_by(|a, b| a.name == b.name);
            Ok(groups)
        })
    }

    /// Its members are in order of their ids.
    pub(crate) fn group(&mut self, name: &str) -> Result<Option<Group>> {
        let mut group = self.retry(|client| match client.consumer_group(name)? {
            None => client.classic_group(name),
            found => Ok(found),
        })?;
        group.iter_mut().for_each(|group| group.members.sort_by(|a, b| a.id.cmp(&b.id)));
        Ok(group)
    }

    fn consumer_group(&mut self, name: &str) -> Result<Option<Group>> {
        let (coordinator, address) = self.coordinator(name)?;
        if !self.serves::<ConsumerGroupDescribeRequest>(&address)? {
            return Ok(None);
        }
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(name)]);
        let is_classic = [ResponseError::GroupIdNotFound.code(), ResponseError::UnsupportedVersion.code()];
        let found = self.call(&address, &request)?.groups.pop();
        let Some(group) = found.filter(|group| !is_classic.contains(&group.error_code)) else {
            return Ok(None);
        };
        check(group.error_code, group.error_message.as_deref(), format_args!("describe group {name:?}"))?;
        let members = group.members.iter().map(|member| GroupMember {
            id: member.member_id.to_string(),
            instance_id: member.instance_id.as_ref().and_then(unless_empty),
            client_id: member.client_id.to_string(),
            host: member.client_host.trim_start_matches('/').into(),
            partitions: (member.assignment.topic_partitions.iter())
                .flat_map(|topic| {
                    topic.partitions.iter().map(|&index| TopicPartition::new(&topic.topic_name, index))
                })
                .collect(),
        });
        Ok(Some(Group {
            state: group.group_state.to_string(),
            kind: "consumer",
            is_simple: false,
            assignor: unless_empty(&group.assignor_name),
            coordinator,
            members: members.collect(),
        }))
    }

    fn classic_group(&mut self, name: &str) -> Result<Option<Group>> {
        let (coordinator, address) = self.coordinator(name)?;
        let request = DescribeGroupsRequest::default().with_groups(vec![group_id(name)]);
        let Some(group) = self.call(&address, &request)?.groups.pop() else { return Ok(None) };
        check(group.error_code, None, format_args!("describe group {name:?}"))?;
        // Connect and others use groups too, and assign things that are not partitions.
        let consumes = group.protocol_type.as_str() == PROTOCOL_TYPE;
        let members = group.members.iter().map(|member| GroupMember {
            id: member.member_id.to_string(),
            instance_id: member.group_instance_id.as_ref().and_then(unless_empty),
            client_id: member.client_id.to_string(),
            host: member.client_host.trim_start_matches('/').into(),
            partitions: read_assignment(&member.member_assignment).filter(|_| consumes).unwrap_or_default(),
        });
        Ok((group.group_state.as_str() != "Dead").then(|| Group {
            state: group.group_state.to_string(),
            kind: "classic",
            is_simple: group.protocol_type.is_empty(),
            assignor: unless_empty(&group.protocol_data),
            coordinator,
            members: members.collect(),
        }))
    }

    pub(crate) fn delete_group(&mut self, name: &str) -> Result<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(name)]);
        self.retry(|client| {
            let (_, coordinator) = client.coordinator(name)?;
            client.call(&coordinator, &request)?.results.iter().try_for_each(|result| {
                if result.error_code == ResponseError::GroupIdNotFound.code() {
                    return Err(Error::missing_group(name));
                }
                check(result.error_code, None, format_args!("delete group {name:?}"))
            })
        })
    }
}

fn unless_empty(text: &StrBytes) -> Option<String> {
    (!text.is_empty()).then(|| text.to_string())
}
