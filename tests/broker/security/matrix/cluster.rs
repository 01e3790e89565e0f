//! The cases about the cluster, settings, logins, users, ACLs and quotas.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::scene::{CLUSTER, Scene, TOPIC, count_acls};
use super::{Case, case};
use crate::common::wait_until;
use crate::security::rig::Operation::*;
use crate::security::rig::any_acl;
use crate::security::rig::{PLAIN, SCRAM_SHA_256, allow, credential, filter};
use crate::wire::{Connection, OK, name, unique};

/// The id of no node.
const NOBODY: i32 = 7;

pub(super) fn cases() -> Vec<Case> {
    [nodes(), settings(), security()].into_iter().flatten().collect()
}

fn nodes() -> Vec<Case> {
    vec![
        case(&[], |_, _| {
            let request = ApiVersionsRequest::default();
            request.with_client_software_name("test".into()).with_client_software_version("1".into())
        }),
        case(&[(Describe, CLUSTER)], |_, _| {
            DescribeClusterRequest::default().with_include_cluster_authorized_operations(true)
        }),
        case(&[(Describe, CLUSTER)], |_, _| {
            let log = TopicData::default().with_topic_name(name("__cluster_metadata"));
            DescribeQuorumRequest::default()
                .with_topics(vec![log.with_partitions(vec![PartitionData::default()])])
        }),
        case(&[(Describe, CLUSTER)], |_, _| DescribeLogDirsRequest::default().with_topics(None)),
        case(&[(Alter, CLUSTER)], |scene, _| {
            let request = DescribeLogDirsRequest::default().with_topics(Some(Vec::new()));
            let path = Connection::open(&scene.address).call(4, &request).results.remove(0).log_dir;
            let topic =
                AlterReplicaLogDirTopic::default().with_name(scene.topic_name()).with_partitions(vec![0]);
            let directory = AlterReplicaLogDir::default().with_path(path).with_topics(vec![topic]);
            AlterReplicaLogDirsRequest::default().with_dirs(vec![directory])
        }),
        case(&[(Alter, CLUSTER)], |scene, _| {
            let topic = TopicPartitions::default().with_topic(scene.topic_name()).with_partitions(vec![0]);
            ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic]))
        }),
        case(&[(Alter, CLUSTER)], |scene, _| {
            let partition = ReassignablePartition::default().with_replicas(Some(vec![BrokerId(1)]));
            let topic =
                ReassignableTopic::default().with_name(scene.topic_name()).with_partitions(vec![partition]);
            AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])
        }),
        case(&[(Describe, CLUSTER)], |_, _| ListPartitionReassignmentsRequest::default().with_topics(None)),
        case(&[(Alter, CLUSTER)], |_, _| UnregisterBrokerRequest::default().with_broker_id(BrokerId(NOBODY))),
        case(&[(Alter, CLUSTER)], |_, _| {
            let request = RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_id(NOBODY);
            request.with_voter_directory_id(uuid::Uuid::new_v4())
        }),
    ]
}

/// A resource's type and name, and one of its settings.
struct Setting(i8, StrBytes, &'static str);

fn of_topic(scene: &mut Scene) -> Setting {
    Setting(2, scene.topic_name().0, "retention.ms")
}

fn of_broker(_: &mut Scene) -> Setting {
    Setting(4, "1".into(), "log.retention.ms")
}

impl Setting {
    fn describe(&self) -> DescribeConfigsRequest {
        let resource =
            DescribeConfigsResource::default().with_resource_type(self.0).with_resource_name(self.1.clone());
        let resource = resource.with_configuration_keys(Some(vec![self.2.into()]));
        DescribeConfigsRequest::default().with_resources(vec![resource])
    }

    /// Gives a value that the setting has not had.
    fn watch(&self, scene: &mut Scene) -> Option<StrBytes> {
        let (request, value) = (self.describe(), Some(fastrand::u64(1 << 40..1 << 41).to_string().into()));
        let expected = value.clone();
        scene.watch_reply(move |admin| {
            admin.call(4, &request).results[0].configs.iter().any(|it| it.value == expected)
        });
        value
    }

    fn replace(self, scene: &mut Scene) -> AlterConfigsRequest {
        use alter_configs_request::{AlterConfigsResource, AlterableConfig};
        let config = AlterableConfig::default().with_name(self.2.into()).with_value(self.watch(scene));
        let resource = AlterConfigsResource::default().with_resource_type(self.0).with_resource_name(self.1);
        AlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])])
    }

    fn edit(self, scene: &mut Scene) -> IncrementalAlterConfigsRequest {
        use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
        let config = AlterableConfig::default().with_name(self.2.into()).with_value(self.watch(scene));
        let resource = AlterConfigsResource::default().with_resource_type(self.0).with_resource_name(self.1);
        IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])])
    }
}

fn settings() -> Vec<Case> {
    vec![
        case(&[(DescribeConfigs, TOPIC)], |scene, _| of_topic(scene).describe()),
        case(&[(DescribeConfigs, CLUSTER)], |scene, _| of_broker(scene).describe()).called("of a broker"),
        case(&[(AlterConfigs, TOPIC)], |scene, _| of_topic(scene).replace(scene)),
        case(&[(AlterConfigs, CLUSTER)], |scene, _| of_broker(scene).replace(scene)).called("of a broker"),
        case(&[(AlterConfigs, TOPIC)], |scene, _| of_topic(scene).edit(scene)),
        case(&[(AlterConfigs, CLUSTER)], |scene, _| of_broker(scene).edit(scene)).called("of a broker"),
    ]
}

fn security() -> Vec<Case> {
    vec![
        case(&[], |_, _| SaslHandshakeRequest::default().with_mechanism(PLAIN.into())),
        case(&[], |_, _| SaslAuthenticateRequest::default().with_auth_bytes("\0admin\0admin-secret".into())),
        case(&[(Describe, CLUSTER)], |_, _| any_acl()),
        case(&[(Alter, CLUSTER)], |scene, _| {
            let user = unique("user");
            watch_acls(scene, &user);
            CreateAclsRequest::default().with_creations(vec![allow(&user, Read, TOPIC)])
        }),
        case(&[(Alter, CLUSTER)], |scene, _| {
            let (user, mut admin) = (unique("user"), Connection::open(&scene.address));
            let acl = allow(&user, Read, TOPIC);
            admin.create_acls(std::slice::from_ref(&acl));
            wait_until("the ACL to be in force", || count_acls(&mut admin, Some(&user)) == 1);
            watch_acls(scene, &user);
            DeleteAclsRequest::default().with_filters(vec![filter(&acl)])
        }),
        case(&[(Alter, CLUSTER)], |scene, _| {
            let user = unique("user");
            let asked = Some(vec![UserName::default().with_name(name(&user).0)]);
            let request = DescribeUserScramCredentialsRequest::default().with_users(asked);
            scene.watch_reply(move |admin| admin.call(0, &request).results[0].error_code == OK);
            AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential(
                &user,
                SCRAM_SHA_256,
                "x",
            )])
        }),
        // These two descriptions list what the cases before them have stored. Kafka never answers a
        // null list of users from a caller without the right.
        case(&[(Describe, CLUSTER)], |_, _| {
            DescribeUserScramCredentialsRequest::default().with_users(Some(Vec::new()))
        }),
        case(&[(AlterConfigs, CLUSTER)], |scene, _| {
            let user = Some(StrBytes::from(unique("user")));
            let entity = EntityData::default().with_entity_type("user".into()).with_entity_name(user.clone());
            scene.watch_reply(move |admin| {
                let entries =
                    admin.call(1, &DescribeClientQuotasRequest::default()).entries.unwrap_or_default();
                entries.iter().any(|entry| entry.entity[0].entity_name == user)
            });
            let rate = OpData::default().with_key("producer_byte_rate".into()).with_value(1e6);
            let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![rate]);
            AlterClientQuotasRequest::default().with_entries(vec![entry])
        }),
        case(&[(DescribeConfigs, CLUSTER)], |_, _| DescribeClientQuotasRequest::default()),
    ]
}

fn watch_acls(scene: &mut Scene, user: &str) {
    let user = user.to_owned();
    scene.watch_reply(move |admin| count_acls(admin, Some(&user)));
}
