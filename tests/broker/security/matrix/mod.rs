//! Every advertised version of every API, from callers with and without the rights that it needs.
//!
//! `replies.txt` outlines what Apache Kafka answers. One test holds corelog to it, and one Kafka.

mod cluster;
mod groups;
mod outline;
mod scene;
mod topics;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::path::Path;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, DeleteAclsRequest};
use kafka_protocol::protocol::Request;

use self::scene::{CLUSTER, GROUP, Scene, TOPIC, TXN};
use super::rig::*;
use crate::common::background::Program;
use crate::common::broker::claim_ports;
use crate::common::{programs, temp_dir, wait_until};
use crate::wire::batch::Batch;
use crate::wire::{Connection, PRODUCE, Topic, request_bytes};

const KAFKAS_REPLIES: &str = "replies.txt";
/// The lines in which corelog means to differ.
const DIFFERENCES: &str = "differences.txt";

const SETTINGS: &[&str] = &[
    AUTHORIZER,
    "connection.failed.authentication.delay.ms=0",
    "group.initial.rebalance.delay.ms=0",
    "offsets.topic.num.partitions=2",
    "transaction.state.log.num.partitions=2",
];

type Right = (Operation, On<'static>);
/// Prepares a request of some version, and sends it as a client. Gives the outline of the reply.
type Attempt = dyn Fn(&mut Scene, i16, &Client) -> String;

/// One kind of request, and the rights that it needs.
struct Case {
    key: i16,
    name: String,
    versions: RangeInclusive<i16>,
    needs: &'static [Right],
    attempt: Box<Attempt>,
}

/// `build` runs as a super user.
fn case<R: Request<Response: Debug> + 'static>(
    needs: &'static [Right],
    build: impl Fn(&mut Scene, i16) -> R + 'static,
) -> Case {
    let attempt = move |scene: &mut Scene, version, client: &Client| {
        let request = build(scene, version);
        let mut connection = client.connect(&scene.address);
        match connection.try_send(version, &request).and_then(|()| connection.try_receive::<R>(version)) {
            Ok(reply) => {
                outline::of(&format!("{reply:?}"), &scene.unsaid(&request_bytes(version, 0, &request)))
            }
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("no reply"),
            Err(_) => outline::CLOSED.into(),
        }
    };
    let name = format!("{:?}", ApiKey::try_from(R::KEY).unwrap());
    Case { key: R::KEY, name, versions: 0..=i16::MAX, needs, attempt: Box::new(attempt) }
}

impl Case {
    /// Tells it from the API's other cases.
    fn called(self, variant: &str) -> Case {
        Case { name: format!("{} {variant}", self.name), ..self }
    }

    fn since(self, version: i16) -> Case {
        Case { versions: version..=*self.versions.end(), ..self }
    }

    fn until(self, version: i16) -> Case {
        Case { versions: *self.versions.start()..=version, ..self }
    }

    fn callers(&self) -> Vec<Caller> {
        let mut callers = vec![Caller::Unauthenticated, Caller::NoRights];
        callers.extend(self.needs.iter().any(|right| right.1 == TOPIC).then_some(Caller::NoRightsNoTopic));
        callers.extend((!self.needs.is_empty()).then_some(Caller::Exactly(self.needs)));
        callers.extend(self.needs.iter().copied().map(Caller::AllBut));
        callers
    }
}

fn cases() -> Vec<Case> {
    [topics::cases, groups::cases, transactions::cases, cluster::cases]
        .iter()
        .flat_map(|cases| cases())
        .collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Unauthenticated,
    NoRights,
    /// Asks about a topic that does not exist.
    NoRightsNoTopic,
    Exactly(&'static [Right]),
    /// Is allowed everything, and denied this. A right on the cluster can stand in for one on a topic or a
    /// group, so it has rights on the cluster only if it is denied one of those.
    AllBut(Right),
}

impl Caller {
    fn label(self) -> String {
        let text = |(operation, on): &Right| {
            format!("{operation:?} {}", format!("{on:?}").split('(').next().unwrap())
        };
        match self {
            Caller::Unauthenticated => "unauthenticated".into(),
            Caller::NoRights => "no rights".into(),
            Caller::NoRightsNoTopic => "no rights, no such topic".into(),
            Caller::Exactly(rights) => Vec::from_iter(rights.iter().map(text)).join(", "),
            Caller::AllBut(right) => format!("all but {}", text(&right)),
        }
    }

    fn user(self) -> String {
        self.label().replace([' ', ','], "")
    }

    fn acls(self) -> Vec<AclCreation> {
        let rule = |&(operation, on): &Right| match allow(&self.user(), operation, on) {
            literal if on == CLUSTER => literal,
            literal => literal.with_resource_pattern_type(PREFIXED),
        };
        match self {
            Caller::Exactly(rights) => rights.iter().map(rule).collect(),
            Caller::AllBut(right) => {
                let all = [TOPIC, GROUP, TXN].into_iter().chain((right.1 == CLUSTER).then_some(CLUSTER));
                all.map(|on| rule(&(Operation::All, on)))
                    .chain([rule(&right).with_permission_type(DENY)])
                    .collect()
            }
            _ => Vec::new(),
        }
    }
}

fn callers_by_user() -> BTreeMap<String, Caller> {
    cases().iter().flat_map(Case::callers).map(|caller| (caller.user(), caller)).collect()
}

/// A JAAS line with a user for each caller.
fn users() -> String {
    let callers = callers_by_user();
    let users = callers.keys().map(String::as_str).chain(USERS);
    format!("listener.name.secure.plain.sasl.jaas.config={}", plain_jaas(users))
}

fn start() -> Secured {
    Secured::start(SASL_PLAINTEXT, &[SETTINGS, &[&users(), "durability=write"]].concat())
}

/// The versions that corelog serves of each API.
fn served(broker: &Secured) -> BTreeMap<i16, RangeInclusive<i16>> {
    let advertised =
        broker.admin().connect(&broker.address()).call(0, &ApiVersionsRequest::default()).api_keys;
    // Produce is advertised from 0, as in Kafka, and served from 3.
    let oldest = |key, advertised| if key == ApiKey::Produce as i16 { 3 } else { advertised };
    advertised
        .iter()
        .map(|api| (api.api_key, oldest(api.api_key, api.min_version)..=api.max_version))
        .collect()
}

/// A line for each case, caller and run of versions with one outline.
fn walk(site: &Site, server: &str, served: &BTreeMap<i16, RangeInclusive<i16>>) -> Vec<String> {
    let _acting = site.admin().act();
    let acls = Vec::from_iter(callers_by_user().into_values().flat_map(Caller::acls));
    let mut admin = Connection::open(server);
    admin.create_acls(&acls);
    wait_until("the ACLs to be in force", || scene::count_acls(&mut admin, None) == acls.len());
    let topic = Scene::new_topic(server);
    let mut lines = Vec::new();
    for case in cases() {
        for caller in case.callers() {
            let versions = served[&case.key].clone().filter(|version| case.versions.contains(version));
            let replies = Vec::from_iter(
                versions.map(|version| (version, attempt(site, server, &topic, &case, caller, version))),
            );
            for run in replies.chunk_by(|a, b| a.1 == b.1) {
                let (first, last) = (run[0].0, run[run.len() - 1].0);
                lines.push(format!("{} | {} | {first}-{last} | {}", case.name, caller.label(), run[0].1));
            }
        }
    }
    check_unacknowledged_produce(site, server);
    lines
}

/// Also checks that a refused request changes nothing, and that an allowed one does its work.
fn attempt(site: &Site, server: &str, topic: &Topic, case: &Case, caller: Caller, version: i16) -> String {
    let client = if caller == Caller::Unauthenticated { site.stranger() } else { site.user(&caller.user()) };
    let mut scene = Scene::new(server, topic, caller == Caller::NoRightsNoTopic);
    let reply = (case.attempt)(&mut scene, version, &client);
    let what = format!("{} {version} with {}, which got: {reply}", case.name, caller.label());
    let is_refused = reply == outline::CLOSED || reply.contains("AuthorizationFailed");
    match (caller, &scene.has_changed) {
        (Caller::Exactly(_), _) if is_refused => panic!("the rights do not suffice for {what}"),
        (Caller::Exactly(_), Some(has_changed)) => wait_until(&format!("the effect of {what}"), has_changed),
        (_, Some(has_changed)) if is_refused => {
            // Whatever the request has passed on to the controller comes before this.
            let nothing = vec![filter(&allow("nobody", Operation::Read, TOPIC))];
            Connection::open(server).call(3, &DeleteAclsRequest::default().with_filters(nothing));
            assert!(!has_changed(), "there is an effect of {what}");
        }
        _ => {}
    }
    reply
}

/// With `acks=0` there is no reply to carry a refusal.
fn check_unacknowledged_produce(site: &Site, server: &str) {
    let _acting = site.admin().act();
    let topic = Scene::new_topic(server);
    let request = topic.produce_request(&[(0, &Batch::of("x"))]).with_acks(0);
    let send = |caller: Caller| {
        let mut connection = site.user(&caller.user()).connect(&topic.leaders[0].address);
        connection.send_one_way(PRODUCE, &request);
        connection
    };
    assert!(send(Caller::NoRights).closes_without_reply());
    assert_eq!(topic.partition(0).end_offset(), 1);
    send(Caller::Exactly(&[(Operation::Write, TOPIC)])).call(0, &ApiVersionsRequest::default());
    wait_until("the record to be there", || topic.partition(0).end_offset() == 2);
}

fn lines(file: &str) -> impl Iterator<Item = &'static str> + use<> {
    let path = programs::source("tests/broker/security/matrix").join(file);
    let text: &str = std::fs::read_to_string(path).unwrap().leak();
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

#[track_caller]
fn assert_replies(found: &[String], expected: BTreeSet<&str>, file: &str) {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(file);
    std::fs::write(&path, found.join("\n") + "\n").unwrap();
    let found = BTreeSet::from_iter(found.iter().map(String::as_str));
    let differing = found.symmetric_difference(&expected);
    let differing =
        differing.map(|line| format!("{} {line}\n", if found.contains(line) { "got " } else { "want" }));
    assert!(found == expected, "all replies are in {}\n{}", path.display(), String::from_iter(differing));
}

#[test]
fn corelog_refuses_and_allows_what_kafka_does() {
    let broker = start();
    let (served, cases) = (served(&broker), cases());
    for (&key, versions) in &served {
        for version in versions.clone() {
            let has_case = cases.iter().any(|case| case.key == key && case.versions.contains(&version));
            assert!(
                has_case,
                "no case says what rights version {version} of {:?} needs",
                ApiKey::try_from(key)
            );
        }
    }
    let case_and_caller = |line: &'static str| Vec::from_iter(line.split(" | ").take(2));
    let differing = BTreeSet::from_iter(lines(DIFFERENCES).map(case_and_caller));
    for name in &differing {
        let of = |file| Vec::from_iter(lines(file).filter(|line| case_and_caller(line) == *name));
        assert_ne!(of(DIFFERENCES), of(KAFKAS_REPLIES), "this is no difference");
    }
    let same = lines(KAFKAS_REPLIES).filter(|line| !differing.contains(&case_and_caller(line)));
    let found = walk(&broker.site, &broker.address(), &served);
    assert_replies(&found, same.chain(lines(DIFFERENCES)).collect(), "corelog-replies.txt");
}

#[test]
#[ignore = "it starts Apache Kafka, and is needed only when the cases or Kafka's version change"]
fn the_expected_replies_are_those_of_apache_kafka() {
    let served = served(&start());
    let (dir, claim, site) = (temp_dir(), claim_ports(), Site::new(SASL_PLAINTEXT));
    let [address, controller] =
        [1, 2].map(|n| format!("127.0.0.1:{}", claim.local_addr().unwrap().port() + n));
    let mut serve = programs::kafka("serve");
    serve.arg(dir.path()).env("KAFKA_HEAP_OPTS", "-Xmx512M -XX:TieredStopAtLevel=1");
    serve.arg(format!("listeners=SECURE://{address},CONTROLLER://{controller}"));
    serve.arg(format!("controller.quorum.voters=1@{controller}"));
    let mut kafka = Program::start(
        serve.args(site.settings()).args(SETTINGS).arg(users()).arg("log.cleaner.enable=false"),
    );
    wait_until("Kafka to serve", || {
        kafka.assert_running();
        site.admin().try_connect(&address).is_ok()
    });
    assert_replies(&walk(&site, &address, &served), lines(KAFKAS_REPLIES).collect(), "kafka-replies.txt");
}
