//! Users, ACLs and quotas as stored data: their requests, their errors, and how they last.

use std::os::unix::fs::PermissionsExt;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::rig::*;
use crate::common::cluster::Node;
use crate::common::{files_under, programs, wait_until};
use crate::wire::{Connection, OK, name};

const PRODUCED: &str = "producer_byte_rate";

fn text(text: &str) -> StrBytes {
    name(text).0
}

fn reading(user: &str, topic: &str) -> AclCreation {
    allow(user, Operation::Read, On::Topic(topic))
}

/// Each resource as its name and its ACLs' principals.
fn acls(admin: &mut Connection, request: &DescribeAclsRequest) -> Vec<String> {
    let reply = admin.call(3, request);
    assert_eq!(reply.error_code, OK, "{reply:?}");
    let resources = reply.resources.iter().map(|resource| {
        let principals = Vec::from_iter(resource.acls.iter().map(|acl| acl.principal.as_str()));
        format!("{} {}", resource.resource_name, principals.join(" "))
    });
    resources.collect()
}

fn deletion(user: &str, mechanism: i8) -> ScramCredentialDeletion {
    ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(mechanism)
}

fn alter_users(
    admin: &mut Connection,
    deletions: &[ScramCredentialDeletion],
    upsertions: &[ScramCredentialUpsertion],
) -> Vec<i16> {
    let request = AlterUserScramCredentialsRequest::default().with_deletions(deletions.to_vec());
    let reply = admin.call(0, &request.with_upsertions(upsertions.to_vec()));
    reply.results.iter().map(|result| result.error_code).collect()
}

/// Each user's name, error and mechanisms.
fn users(admin: &mut Connection, names: &[&str]) -> Vec<String> {
    let names = names.iter().map(|user| UserName::default().with_name(text(user)));
    let reply =
        admin.call(0, &DescribeUserScramCredentialsRequest::default().with_users(Some(names.collect())));
    let users = reply.results.iter().map(|result| {
        let mechanisms = Vec::from_iter(result.credential_infos.iter().map(|info| info.mechanism));
        format!("{} {} {mechanisms:?}", result.user, result.error_code)
    });
    users.collect()
}

fn quota(entity: &[(&str, Option<&str>)], key: &str, rate: f64) -> EntryData {
    let parts = entity.iter().map(|(kind, name)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
    });
    let operation = OpData::default().with_key(text(key)).with_value(rate);
    EntryData::default().with_entity(parts.collect()).with_ops(vec![operation])
}

fn alter_quotas(admin: &mut Connection, entries: &[EntryData]) -> Vec<i16> {
    let reply = admin.call(1, &AlterClientQuotasRequest::default().with_entries(entries.to_vec()));
    reply.entries.iter().map(|entry| entry.error_code).collect()
}

/// The rates of the entities that match, in rising order.
fn rates(admin: &mut Connection, filter: &[(&str, i8, Option<&str>)], strict: bool) -> Result<Vec<u64>, i16> {
    let components = filter.iter().map(|&(kind, how, name)| {
        let mut component = ComponentData::default().with_entity_type(text(kind)).with_match_type(how);
        component._match = name.map(text);
        component
    });
    let request = DescribeClientQuotasRequest::default().with_components(components.collect());
    let reply = admin.call(1, &request.with_strict(strict));
    let values = reply.entries.ok_or(reply.error_code)?.into_iter().flat_map(|entry| entry.values);
    let mut rates = Vec::from_iter(values.map(|value| value.value as u64));
    rates.sort();
    Ok(rates)
}

/// With `acl_count` in the thousands the quorum takes a snapshot.
fn fill(admin: &mut Connection, acl_count: usize) {
    admin.create_user("dave");
    assert_eq!(alter_quotas(admin, &[quota(&[("user", Some("dave"))], PRODUCED, 1e6)]), [OK]);
    admin.create_acls(&Vec::from_iter(
        (0..acl_count).map(|number| reading("dave", &format!("topic-{number}"))),
    ));
    admin.delete_acls(&[reading("dave", "topic-0")]);
}

fn everything(admin: &mut Connection) -> (Vec<String>, Vec<String>, Vec<u64>) {
    (acls(admin, &any_acl()), users(admin, &[]), rates(admin, &[], false).unwrap())
}

fn logs_in(site: &Site, address: &str, user: &str, password: &str) -> [bool; 2] {
    let client = |mechanism| site.stranger().with_login(mechanism, user, password);
    [SCRAM_SHA_256, SCRAM_SHA_512].map(|mechanism| client(mechanism).try_connect(address).is_ok())
}

#[test]
fn users_acls_and_quotas_survive_a_crash_and_a_restart() {
    let mut broker = Secured::start(SASL_PLAINTEXT, &[AUTHORIZER]);
    let (admin, address) = (broker.admin(), broker.address());
    for acl_count in [3, 10_000] {
        fill(&mut admin.connect(&address), acl_count);
        let before = everything(&mut admin.connect(&address));
        assert_eq!((before.0.len(), before.1.len(), before.2.len()), (acl_count - 1, 2, 1));
        broker.kill();
        broker.restart(&[]);
        assert!(everything(&mut admin.connect(&address)) == before);
        broker.stop();
        broker.restart(&[]);
        assert!(everything(&mut admin.connect(&address)) == before);
        assert_eq!(logs_in(&broker.site, &address, "dave", &password("dave")), [true; 2]);
    }
    broker.stop();
    broker.unset("authorizer.class.name");
    broker.restart(&[]);
    assert!(broker.log().contains("9999 ACL(s), which this broker ignores"));
}

#[test]
fn without_an_authorizer_a_user_cannot_take_over_the_nodes_login() {
    let broker = Secured::start(SASL_PLAINTEXT, &[]);
    let address = broker.address();
    let mut admin = broker.admin().connect(&address);
    admin.create_user("dave");
    let mut dave =
        broker.site.stranger().with_login(SCRAM_SHA_256, "dave", &password("dave")).connect(&address);
    let changes = ["admin", "dave"].map(|user| credential(user, SCRAM_SHA_256, "another"));
    assert_eq!(alter_users(&mut dave, &[], &changes), [ClusterAuthorizationFailed.code(), OK]);
    assert_eq!(alter_users(&mut admin, &[], &changes), [OK, OK]);
}

#[test]
fn a_broker_that_joins_later_gets_them_all() {
    let nodes = [Node::combined(1)];
    let mut cluster = Secured::cluster_of(Site::new(SASL_PLAINTEXT), nodes, &[AUTHORIZER]);
    let admin = cluster.admin();
    fill(&mut admin.connect(&cluster[1].address()), 10_000);
    cluster.add(Node::broker(2));
    let [mut first, mut second] = [1, 2].map(|id| admin.connect(&cluster[id].address()));
    assert!(everything(&mut second) == everything(&mut first));
    assert_eq!(logs_in(&cluster.site, &cluster[2].address(), "dave", &password("dave")), [true; 2]);
    second.delete_acls(&[reading("dave", "topic-1")]);
    wait_until("the other broker to lose the ACL", || acls(&mut first, &any_acl()).len() == 9998);
}

#[test]
fn the_first_user_is_created_once_and_no_file_holds_a_password() {
    let mut broker = Secured::start(SASL_PLAINTEXT, &[]);
    let (admin, address) = (broker.admin(), broker.address());
    assert_eq!(logs_in(&broker.site, &address, "admin", &password("admin")), [true; 2]);
    let changed = credential("admin", SCRAM_SHA_256, "changed-secret");
    let salted = changed.salted_password.clone();
    assert_eq!(alter_users(&mut admin.connect(&address), &[deletion("admin", 2)], &[changed]), [OK]);
    broker.stop();
    broker.restart(&[]);
    assert_eq!(logs_in(&broker.site, &address, "admin", &password("admin")), [false; 2]);
    assert_eq!(logs_in(&broker.site, &address, "admin", "changed-secret"), [true, false]);
    assert_eq!(alter_users(&mut admin.connect(&address), &[deletion("admin", 1)], &[]), [OK]);
    broker.stop();
    broker.restart(&[]);
    assert_eq!(users(&mut admin.connect(&address), &[]), [""; 0]);

    let store =
        files_under(&broker.data_dir()).into_iter().find(|path| path.ends_with("metadata.redb")).unwrap();
    assert_eq!(store.metadata().unwrap().permissions().mode() & 0o077, 0);
    let bytes = [std::fs::read(store).unwrap(), broker.log().into_bytes()].concat();
    for secret in [&b"-secret"[..], &salted[..]] {
        assert!(!bytes.windows(secret.len()).any(|window| window == secret));
    }
}

#[test]
fn acls_are_checked_one_by_one_and_found_by_kafkas_filters() {
    let broker = Secured::start(SASL_PLAINTEXT, &[AUTHORIZER]);
    let admin = &mut broker.admin().connect(&broker.address());
    let sound = reading("alice", "orders");
    let faulty = [
        (sound.clone().with_resource_type(1), "resource type"),
        (sound.clone().with_resource_pattern_type(2), "pattern type"),
        (sound.clone().with_operation(99), "operation"),
        (sound.clone().with_permission_type(0), "permission type"),
        (sound.clone().with_resource_type(4), "kafka-cluster"),
        (sound.clone().with_principal(text("alice")), "User:alice"),
        (sound.clone().with_host(text("example.org")), "IP address"),
        (reading("alice", ""), "resource name"),
        (reading("alice", &"x".repeat(2048)), "2048 bytes"),
    ];
    let creations = faulty.iter().map(|(acl, _)| acl.clone()).chain([sound.clone()]);
    let results = admin.call(1, &CreateAclsRequest::default().with_creations(creations.collect())).results;
    for ((_, cause), result) in faulty.iter().zip(&results) {
        assert_eq!(result.error_code, InvalidRequest.code());
        assert!(result.error_message.as_ref().unwrap().contains(cause), "{result:?}");
    }
    assert_eq!(results[faulty.len()].error_code, OK);
    let results = admin.call(3, &CreateAclsRequest::default().with_creations(vec![sound; 10_001])).results;
    assert!(
        results.len() == 10_001 && results.iter().all(|result| result.error_code == PolicyViolation.code())
    );

    let prefixed = reading("bob", "ord").with_resource_pattern_type(PREFIXED);
    admin.create_acls(&[reading("bob", "orders"), reading("*", "*"), reading("bob", "other"), prefixed]);
    let named = any_acl().with_resource_name_filter(Some(text("orders")));
    assert_eq!(acls(admin, &named), ["orders User:alice User:bob"]);
    let covering = named.with_pattern_type_filter(2);
    assert_eq!(acls(admin, &covering), ["orders User:alice User:bob", "* User:*", "ord User:bob"]);
    let bobs = covering.with_principal_filter(Some(text("User:bob")));
    assert_eq!(acls(admin, &bobs), ["orders User:bob", "ord User:bob"]);
    assert_eq!(acls(admin, &any_acl().with_pattern_type_filter(PREFIXED)), ["ord User:bob"]);
    assert_eq!(acls(admin, &any_acl().with_permission_type(DENY)), [""; 0]);
    assert_eq!(admin.call(1, &any_acl().with_operation(0)).error_code, InvalidRequest.code());
}

#[test]
fn without_an_authorizer_acls_are_refused_with_the_setting_to_use() {
    let broker = Secured::start(SASL_PLAINTEXT, &[]);
    let (admin, acl) = (&mut broker.admin().connect(&broker.address()), reading("alice", "orders"));
    let deleted = admin.call(3, &DeleteAclsRequest::default().with_filters(vec![filter(&acl)]));
    let created = admin.call(3, &CreateAclsRequest::default().with_creations(vec![acl]));
    let described = admin.call(3, &any_acl());
    let codes = [deleted.filter_results[0].error_code, created.results[0].error_code, described.error_code];
    assert_eq!(codes, [SecurityDisabled.code(); 3]);
    assert!(described.error_message.unwrap().contains("authorizer.class.name"));
}

#[test]
fn credentials_are_checked_user_by_user() {
    let broker = Secured::start(SASL_PLAINTEXT, &[]);
    let admin = &mut broker.admin().connect(&broker.address());
    let sound = credential("dave", SCRAM_SHA_256, "secret");
    let faulty: [(_, ResponseError); 8] = [
        (sound.clone().with_name(text("")), UnacceptableCredential),
        (sound.clone().with_name(text(&"x".repeat(256))), UnacceptableCredential),
        (sound.clone().with_mechanism(0), UnsupportedSaslMechanism),
        (sound.clone().with_mechanism(2), UnacceptableCredential),
        (sound.clone().with_iterations(4095), UnacceptableCredential),
        (sound.clone().with_iterations(16_385), UnacceptableCredential),
        (sound.clone().with_salt(Default::default()), UnacceptableCredential),
        (sound.clone().with_salt(vec![1; 129].into()), UnacceptableCredential),
    ];
    for (upsertion, error) in faulty {
        assert_eq!(alter_users(admin, &[], &[upsertion]), [error.code()]);
    }
    let others = [sound.clone(), sound.with_name(text("erin"))];
    let errors = alter_users(admin, &[deletion("dave", 1), deletion("fred", 1)], &others);
    assert_eq!(errors, [DuplicateResource.code(), OK, ResourceNotFound.code()]);
    assert_eq!(users(admin, &[]), ["admin 0 [1, 2]", "erin 0 [1]"]);
    assert_eq!(
        users(admin, &["admin", "dave", "erin", "admin"]),
        ["admin 92 []", "dave 91 []", "erin 0 [1]"]
    );
}

#[test]
fn quotas_are_checked_entity_by_entity_and_found_by_kafkas_filters() {
    let broker = Secured::start(SASL_PLAINTEXT, &[]);
    let admin = &mut broker.admin().connect(&broker.address());
    let (alice, app) = (("user", Some("alice")), ("client-id", Some("app")));
    let mut faulty =
        Vec::from([0.0, -1.0, 1.5, f64::NAN, f64::INFINITY].map(|rate| quota(&[alice], PRODUCED, rate)));
    let entities: [&[(&str, Option<&str>)]; 5] =
        [&[], &[alice, alice], &[("user", Some(""))], &[("ip", None)], &[("group", None)]];
    faulty.extend(entities.map(|entity| quota(entity, PRODUCED, 1.0)));
    faulty.push(quota(&[alice], "request_percentage", 50.0));
    for entry in faulty {
        assert_eq!(alter_quotas(admin, std::slice::from_ref(&entry)), [InvalidRequest.code()], "{entry:?}");
    }
    let twice = [quota(&[alice, app], PRODUCED, 1.0), quota(&[app, alice], PRODUCED, 2.0)];
    assert_eq!(alter_quotas(admin, &twice), [InvalidRequest.code(); 2]);
    let trial =
        AlterClientQuotasRequest::default().with_entries(twice[..1].to_vec()).with_validate_only(true);
    assert_eq!(admin.call(0, &trial).entries[0].error_code, OK);
    assert_eq!(rates(admin, &[], false), Ok(vec![]));

    let sound = [
        quota(&[alice], PRODUCED, 1.0),
        quota(&[alice, app], "consumer_byte_rate", 2.0),
        quota(&[("user", None)], "controller_mutation_rate", 3.5),
        quota(&[app], PRODUCED, 4.0),
    ];
    assert_eq!(alter_quotas(admin, &sound), [OK; 4]);
    assert_eq!(rates(admin, &[("user", 0, Some("alice"))], false), Ok(vec![1, 2]));
    assert_eq!(rates(admin, &[("user", 0, Some("alice"))], true), Ok(vec![1]));
    assert_eq!(rates(admin, &[("user", 1, None)], false), Ok(vec![3]));
    assert_eq!(rates(admin, &[("user", 2, None)], true), Ok(vec![1, 3]));
    assert_eq!(rates(admin, &[("client-id", 2, None), ("user", 2, None)], true), Ok(vec![2]));
    assert_eq!(rates(admin, &[("ip", 2, None)], false), Ok(vec![]));
    assert_eq!(rates(admin, &[("group", 2, None)], false), Err(UnsupportedVersion.code()));
    assert_eq!(rates(admin, &[("user", 0, None)], false), Err(InvalidRequest.code()));
    assert_eq!(rates(admin, &[("user", 2, None); 2], false), Err(InvalidRequest.code()));
}

#[test]
fn kafkas_tool_manages_users_and_quotas_and_each_change_is_audited() {
    let broker = Secured::start(SASL_PLAINTEXT, &[AUTHORIZER]);
    let (address, properties) = (broker.address(), broker.admin().properties_file());
    let configs = |arguments: &str| {
        let mut command = programs::kafka("configs");
        command.args(["--bootstrap-server", &address, "--command-config"]).arg(&properties);
        programs::output(command.args(["--entity-type", "users"]).args(arguments.split(' ')))
    };
    configs("--alter --entity-name dave --add-config SCRAM-SHA-512=[iterations=8192,password=dave-secret]");
    let dave = [("user", Some("dave"))];
    let mut removal = quota(&dave, "consumer_byte_rate", 0.0);
    removal.ops[0].remove = true;
    for entry in [quota(&dave, PRODUCED, 1024.0), quota(&dave, "consumer_byte_rate", 2048.0), removal] {
        assert_eq!(alter_quotas(&mut broker.admin().connect(&address), &[entry]), [OK]);
    }
    assert_eq!(logs_in(&broker.site, &address, "dave", "dave-secret"), [false, true]);
    let described = configs("--describe");
    assert!(described.contains("'dave' are producer_byte_rate=1024.0\n"), "{described}");
    assert!(described.contains("'dave' are SCRAM-SHA-512=iterations=8192\n"), "{described}");
    for line in [
        r#"set the SCRAM-SHA-512 credential of user "dave""#,
        r#"set producer_byte_rate=1024 for user "dave""#,
        r#"removed consumer_byte_rate for user "dave""#,
    ] {
        wait_until(line, || broker.log().contains(line));
    }
}
