//! ACLs as users meet them. `matrix` has the rule of each request.

mod walkthrough;

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use rustix::process::Signal;

use super::rig::Operation::{All, Delete, Describe, Read, Write};
use super::rig::*;
use crate::common::programs::{command, run};
use crate::common::{temp_dir, wait_until};
use crate::wire::batch::Batch;
use crate::wire::{FETCH, Group, OK, Partition, Producer, Topic, Versions, name};

fn start(settings: &[&str]) -> Secured {
    Secured::start(SASL_PLAINTEXT, &[&[AUTHORIZER, "offsets.topic.num.partitions=1"], settings].concat())
}

fn as_admin<T>(broker: &Secured, act: impl FnOnce(&str) -> T) -> T {
    let _acting = broker.admin().act();
    act(&broker.address())
}

fn create(broker: &Secured, topic: &str) -> Topic {
    as_admin(broker, |address| Topic::create(address, topic, 1, &[]))
}

fn grant(broker: &Secured, acls: &[AclCreation]) {
    broker.admin().connect(&broker.address()).create_acls(acls);
}

fn revoke(broker: &Secured, acls: &[AclCreation]) {
    broker.admin().connect(&broker.address()).delete_acls(acls);
}

fn open(broker: &Secured, user: &str, topic: &Topic) -> Partition {
    let _acting = broker.user(user).act();
    topic.partition(0)
}

#[test]
fn a_revoked_right_ends_on_an_open_connection_by_name_and_by_id() {
    let broker = start(&[]);
    let (topic, batch) = (create(&broker, "t"), Batch::of("x"));
    let mut alice = open(&broker, "alice", &topic);
    let mut codes = || {
        [12, 13].map(|version| {
            let produced = alice.connection.call(version, &topic.produce_request(&[(0, &batch)]));
            let fetched = alice.connection.call(version, &topic.fetch_request(&[(0, 0)]));
            (
                produced.responses[0].partition_responses[0].error_code,
                fetched.responses[0].partitions[0].error_code,
            )
        })
    };
    let (refused, [read, write]) =
        (TopicAuthorizationFailed.code(), [Read, Write].map(|right| [allow("alice", right, On::Topic("t"))]));
    assert_eq!(codes(), [(refused, refused); 2]);
    grant(&broker, &write);
    assert_eq!(codes(), [(OK, refused); 2]);
    grant(&broker, &read);
    assert_eq!(codes(), [(OK, OK); 2]);
    revoke(&broker, &write);
    assert_eq!(codes(), [(refused, OK); 2]);
    grant(&broker, &[allow("*", All, On::Topic("*")).with_permission_type(DENY)]);
    assert_eq!(codes(), [(refused, refused); 2]);
    assert_eq!(open(&broker, "admin", &topic).end_offset(), 4);
}

#[test]
fn a_fetch_session_serves_its_owner_alone_and_only_while_the_right_lasts() {
    let broker = start(&[]);
    let (topic, right) = (create(&broker, "t"), [allow("alice", Read, On::Topic("t"))]);
    grant(&broker, &right);
    let [mut admin, mut alice, mut bob] = ["admin", "alice", "bob"].map(|user| open(&broker, user, &topic));
    let id = alice.connection.call(FETCH, &topic.fetch_request(&[(0, 0)]).with_session_epoch(0)).session_id;
    let next = |epoch| topic.fetch_request(&[]).with_session_id(id).with_session_epoch(epoch);
    assert_eq!(bob.connection.call(FETCH, &next(1)).error_code, FetchSessionIdNotFound.code());
    bob.connection.call(FETCH, &next(-1));
    let unchanged = alice.connection.call(FETCH, &next(1));
    assert_eq!((unchanged.error_code, unchanged.responses.len()), (OK, 0));

    alice.connection.send(FETCH, &next(2).with_min_bytes(1).with_max_wait_ms(30_000));
    revoke(&broker, &right);
    admin.append(&Batch::of("too late"));
    let refused = alice.fetched();
    assert_eq!((refused.error_code, refused.high_watermark), (TopicAuthorizationFailed.code(), -1));
    assert!(refused.records.unwrap_or_default().is_empty());

    grant(&broker, &right);
    alice.connection.send(FETCH, &next(3));
    assert_eq!(Batch::split(&alice.fetched().records.unwrap()).len(), 1);
}

#[test]
fn a_refusal_is_the_same_whether_or_not_the_topic_exists() {
    let broker = start(&[]);
    let topic = create(&broker, "secret");
    let mut bob = open(&broker, "bob", &topic);
    let mut replies = || {
        let asked = vec![MetadataRequestTopic::default().with_name(Some(name("secret")))];
        let metadata = MetadataRequest::default()
            .with_topics(Some(asked))
            .with_include_topic_authorized_operations(true);
        let metadata = bob.connection.call(12, &metadata);
        assert_eq!(metadata.topics[0].error_code, TopicAuthorizationFailed.code());
        let deleted =
            bob.connection.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![name("secret")]));
        (metadata, deleted, bob.produce(&Batch::of("x")), bob.fetch(0), bob.list_offset(-1))
    };
    let while_it_exists = replies();

    let mut carol = broker.user("carol").connect(&broker.address());
    let by_id = MetadataRequestTopic::default().with_name(None).with_topic_id(topic.id);
    let both = vec![by_id, MetadataRequestTopic::default().with_name(Some(name("secret")))];
    let topics = carol.call(12, &MetadataRequest::default().with_topics(Some(both))).topics;
    let told = Vec::from_iter(topics.iter().map(|topic| (topic.name.is_some(), !topic.topic_id.is_nil())));
    assert_eq!(told, [(false, true), (true, false)]);
    let by_id = DeleteTopicState::default().with_name(None).with_topic_id(topic.id);
    let deleted = carol.call(6, &DeleteTopicsRequest::default().with_topics(vec![by_id]));
    assert_eq!(deleted.responses[0].error_code, TopicAuthorizationFailed.code());
    assert!(!format!("{deleted:?}").contains("secret"), "{deleted:?}");

    as_admin(&broker, |_| topic.delete());
    assert_eq!(replies(), while_it_exists);
    let all =
        broker.admin().connect(&broker.address()).call(12, &MetadataRequest::default().with_topics(None));
    assert_eq!(all.topics, []);
}

#[test]
fn pages_and_offsets_leave_out_hidden_topics_and_a_mixed_commit_keeps_its_allowed_part() {
    let broker = start(&[]);
    let [a, b, _, _] = ["a", "b", "c", "d"].map(|topic| create(&broker, topic));
    let group = as_admin(&broker, |address| Group::find(address, "g"));
    assert_eq!(as_admin(&broker, |_| group.commit(&b, 0, 7)), OK);
    grant(&broker, &[On::Topic("a"), On::Topic("c"), On::Group("g")].map(|on| allow("alice", Read, on)));
    let mut alice = broker.user("alice").connect(&group.address);

    let page = alice.call(0, &DescribeTopicPartitionsRequest::default().with_response_partition_limit(1));
    assert_eq!((page.topics.len(), page.next_cursor.unwrap().topic_name), (1, name("c")));
    assert_eq!(page.topics[0].topic_authorized_operations, (1 << Read as i32) | (1 << Describe as i32));

    let mut both = group.commit_request(&a, &[(0, 1)]);
    both.topics.extend(group.commit_request(&b, &[(0, 1)]).topics);
    let codes = alice.call(9, &both).topics.into_iter().map(|topic| topic.partitions[0].error_code);
    assert_eq!(Vec::from_iter(codes), [OK, TopicAuthorizationFailed.code()]);
    assert_eq!(as_admin(&broker, |_| [&a, &b].map(|topic| group.committed(topic)[0])), [1, 7]);
    let all = alice.call(7, &group.fetch_request(&a).with_topics(None)).topics;
    assert_eq!(Vec::from_iter(all.into_iter().map(|topic| topic.name)), [name("a")]);
    let named = alice.call(7, &group.fetch_request(&b)).topics.remove(0).partitions.remove(0);
    assert_eq!((named.error_code, named.committed_offset), (TopicAuthorizationFailed.code(), -1));
}

#[test]
fn a_pattern_takes_in_what_its_member_may_describe_also_after_a_restart() {
    let mut broker = start(&[]);
    let [a, b] = ["a", "b"].map(|topic| create(&broker, topic));
    let [on_a, on_b] = ["a", "b"].map(|topic| [allow("alice", Read, On::Topic(topic))]);
    grant(&broker, &[allow("alice", Read, On::Group("g")), on_a[0].clone()]);
    let _acting = broker.user("alice").act();
    let group = Group::find(&broker.address(), "g");
    let mut member = group.consumer(&[]);
    member.request.subscribed_topic_regex = Some(".*".into());
    assert_eq!((member.heartbeat(), member.owned()), (OK, BTreeSet::from([(a.id, 0)])));

    let epoch = member.request.member_epoch;
    broker.stop();
    broker.restart(&[AUTHORIZER]);
    member.connection = Group::find(&broker.address(), "g").connect();
    assert_eq!((member.heartbeat(), member.request.member_epoch), (OK, epoch));

    grant(&broker, &on_b);
    revoke(&broker, &on_a);
    wait_until("the member to follow its rights", || {
        assert_eq!(member.heartbeat(), OK);
        member.owned() == BTreeSet::from([(b.id, 0)])
    });
}

#[test]
fn a_refused_write_adds_nothing_to_a_transaction() {
    let broker = start(&[]);
    let [open_topic, closed] = ["open", "closed"].map(|topic| create(&broker, topic));
    let on_id = [allow("alice", Write, On::TransactionalId("x"))];
    grant(&broker, &[allow("alice", Write, On::Topic("open")), on_id[0].clone()]);
    let _acting = broker.user("alice").act();
    let mut producer = Producer::named(&broker.address(), "x", Versions::V2).started();
    let mut partition = open_topic.partition(0);
    producer.write(&mut partition, "first");
    let refused = producer.produce(&mut closed.partition(0), Batch::of("x"));
    assert_eq!(refused, Err(TopicAuthorizationFailed.code()));
    let enlisted = as_admin(&broker, |_| producer.describe()).topics;
    assert_eq!(Vec::from_iter(enlisted.into_iter().map(|one| one.topic)), [name("open")]);

    revoke(&broker, &on_id);
    let refused = producer.produce(&mut partition, Batch::of("second"));
    assert_eq!(refused, Err(TransactionalIdAuthorizationFailed.code()));
}

#[test]
fn hosts_narrow_a_rule_and_everyone_is_allowed_only_where_there_is_none() {
    let mut broker = start(&["allow.everyone.if.no.acl.found=true"]);
    let topics = ["free", "near", "far"].map(|topic| create(&broker, topic));
    let from = |topic, host: &'static str| allow("alice", Write, On::Topic(topic)).with_host(host.into());
    grant(&broker, &[from("near", "127.0.0.0/8"), from("far", "192.0.2.1")]);
    let writes = |user| {
        topics.each_ref().map(|topic| open(&broker, user, topic).produce(&Batch::of("x")).error_code == OK)
    };
    assert_eq!((writes("alice"), writes("bob")), ([true, true, false], [true, false, false]));

    broker.stop();
    broker.restart(&["authorizer.class.name="]);
    assert!(broker.log().contains("the cluster has 2 ACL(s), which this broker ignores"), "{}", broker.log());
}

#[test]
fn corelogs_own_requests_take_rights_too() {
    let broker = start(&[]);
    create(&broker, "t");
    let properties = broker.user("alice").properties_file();
    let corelog = |line: &str| {
        let mut command = command(env!("CARGO_BIN_EXE_corelog"));
        command.args(line.split(' ')).args(["--bootstrap-server", &broker.address(), "--command-config"]);
        run(command.arg(&properties), b"").status.success()
    };
    let works = || ["topic explain t", "cluster status"].map(corelog);
    grant(&broker, &[allow("alice", Describe, On::Topic("t"))]);
    assert_eq!(works(), [false, false]);
    grant(&broker, &[allow("alice", All, On::Topic("t")), allow("alice", Describe, On::Cluster)]);
    assert_eq!(works(), [true, true]);
}

#[test]
fn the_audit_log_has_refusals_and_changes_and_counts_a_flood() {
    let directory = temp_dir();
    let path = directory.path().join("audit.log");
    let mut broker = start(&[&format!("audit.log.file={}", path.display())]);
    let topic = create(&broker, "t");
    let (mut bob, began) = (open(&broker, "bob", &topic), std::time::Instant::now());
    (0..500).for_each(|_| assert_eq!(bob.refusal(&Batch::of("x")), TopicAuthorizationFailed.code()));
    let seconds = began.elapsed().as_secs() as usize;
    bob.connection.call(12, &MetadataRequest::default().with_topics(None));
    bob.connection
        .call(2, &DeleteGroupsRequest::default().with_groups_names(vec![name("g\nforged").0.into()]));
    grant(&broker, &[allow("alice", Delete, On::Topic("t"))]);

    let rotated = directory.path().join("audit.log.1");
    std::fs::rename(&path, &rotated).unwrap();
    broker.signal(Signal::HUP);
    wait_until("a new audit log", || path.exists());
    let mut alice = broker.user("alice").connect(&broker.address());
    alice.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![name("t")]));
    broker.stop();

    let [old, new] = [rotated, path].map(|path| std::fs::read_to_string(path).unwrap());
    let line = |user: &str, what: &str| format!("Z \"User:{user}\" from 127.0.0.1 on SECURE {what}\n");
    assert!(old.contains(&line("admin", "created topic \"t\"")), "{old}");
    assert!(old.contains(&line("bob", r#"was refused Delete on Group "g\nforged""#)), "{old}");
    assert!(old.contains(r#"Allow Delete on Topic "t""#) && !old.contains("refused Describe"), "{old}");
    assert!(new.contains(&line("alice", "deleted topic \"t\"")), "{new}");
    let both = old + &new;
    let logged = both.matches(&line("bob", "was refused Write on Topic \"t\"")).count();
    let counts =
        both.split("left out ").skip(1).map(|rest| rest.split(' ').next().unwrap().parse::<usize>().unwrap());
    assert_eq!(logged + counts.sum::<usize>(), 500, "{both}");
    assert!((1..=seconds + 2).contains(&logged), "{both}");
    assert!(!broker.log().contains("was refused"));
}
