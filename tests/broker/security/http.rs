//! HTTP has the listener's TLS, users and ACLs, on every broker that a request reaches.

use std::io::Write;

use serde_json::json;

use super::rig::Operation::{ClusterAction, Describe, Read};
use super::rig::*;
use super::sasl::NO_DELAY;
use super::tokens::Provider;
use crate::common::broker::Broker;
use crate::common::wait_until;
use crate::http::{Http, JSON, read_until};
use crate::wire::batch::Batch;
use crate::wire::{Connection, Topic, frame};

const WHO: &str = "/api/v1/whoami";
const DELEGATION: i16 = 10_005;

#[track_caller]
fn principal(broker: &Broker, client: &Client) -> String {
    Http::secured(broker, client).get(WHO).ok()["principal"].as_str().unwrap().to_owned()
}

/// Asks to go on as `admin`, as a node's HTTP server does.
fn delegate(connection: &mut Connection) -> Result<(), String> {
    let caller = borsh::to_vec(&("User:admin", "127.0.0.1", "SECURE")).unwrap();
    connection.write_all(&frame(&[&DELEGATION.to_be_bytes(), &[0, 0], &caller])).unwrap();
    borsh::from_slice::<(i32, _)>(&connection.read_frame().unwrap()).unwrap().1
}

#[test]
fn passwords_and_tokens_are_those_of_the_listener() {
    let (mut broker, provider) = (Secured::prepare(SASL_SSL), Provider::new("a"));
    provider.introduce(&mut broker);
    broker.restart(&[NO_DELAY]);
    let http = |client: &Client| Http::secured(&broker, client);
    let (stranger, admin) = (http(&broker.stranger()), http(&broker.admin()));
    stranger.get("/health/ready").ok();
    assert_eq!(stranger.get("/").status, 200);

    let description = stranger.get("/openapi.json").ok();
    let paths = description["paths"].as_object().unwrap();
    for (path, operations) in paths.iter().filter(|(path, _)| !path.starts_with("/health/")) {
        for method in operations.as_object().unwrap().keys() {
            let reply = stranger.send(&method.to_uppercase(), &path.replace(['{', '}'], ""), &[JSON], b"{}");
            assert_eq!(reply.status, 401, "{method} {path}: {}", reply.text);
        }
    }
    let refused = stranger.get(WHO);
    refused.assert_refused(401, "Authorization: Basic) or a token");
    assert!(refused.header("WWW-Authenticate").unwrap().starts_with("Basic"));
    let scripted = stranger.send("GET", WHO, &[("X-Requested-With", "a script")], b"");
    assert!(!scripted.header("WWW-Authenticate").unwrap().starts_with("Basic"));
    stranger.send("GET", WHO, &[("Authorization", "Basic !")], b"").assert_refused(401, "Base64");
    stranger.send("GET", "/", &[("Origin", &Http::of(&broker).url(""))], b"").assert_refused(403, "http://");

    let with = |user: &str, password: &str| broker.stranger().with_login(PLAIN, user, password);
    assert_eq!(principal(&broker, &broker.user("alice")), "User:alice");
    for user in ["alice", "nobody\n"] {
        http(&with(user, "a-guess")).get(WHO).assert_refused(401, "Invalid username or password");
    }
    http(&with("admin\0alice", &password("alice"))).get(WHO).refusal(401);
    let log = broker.log();
    assert!(log.contains(r#"no credential for user "nobody\n""#) && !log.contains("a-guess"), "{log}");

    // A stored user's password is remembered, but not beyond a change.
    admin.post("/api/v1/users", json!({"user": "dave", "password": "ä:1"})).ok();
    (0..2).for_each(|_| assert_eq!(principal(&broker, &with("dave", "ä:1")), "User:dave"));
    for wrong in ["other", "ä:1\0"] {
        http(&with("dave", wrong)).get(WHO).refusal(401);
    }
    admin.put("/api/v1/users/dave/password", json!({"password": "other"})).ok();
    http(&with("dave", "ä:1")).get(WHO).refusal(401);
    assert_eq!(principal(&broker, &with("dave", "other")), "User:dave");
    let topics = format!("/v3/clusters/{}/topics", admin.get(WHO).ok()["cluster_id"].as_str().unwrap());
    admin.post(&topics, json!({"topic_name": "t"})).ok();
    let headers = [JSON, ("Transfer-Encoding", "chunked")];
    let mut stream = http(&with("dave", "other")).begin("POST", &format!("{topics}/t/records"), &headers);
    let mut write = |report: &str| {
        stream.write_all(b"2\r\n{}\r\n").unwrap();
        read_until(&mut stream, report);
    };
    write(r#""offset":0,"#);
    admin.delete("/api/v1/users/dave").ok();
    write(r#"{"error_code":401,"#);
    http(&with("dave", "other")).get(WHO).refusal(401);

    let bearer = |token: String| broker.stranger().with_login(OAUTHBEARER, "", &token);
    assert_eq!(principal(&broker, &bearer(provider.token("erin"))), "User:erin");
    http(&bearer(Provider::new("a").token("erin"))).get(WHO).assert_refused(401, "signature is wrong");
    let expired = provider.token_with("erin", |claims| claims["exp"] = json!(1));
    http(&bearer(expired)).get(WHO).assert_refused(401, "expired");
}

#[test]
fn wrong_passwords_do_not_keep_a_health_check_out() {
    let settings = ["http.max.connections=2", "connection.failed.authentication.delay.ms=600000"];
    let broker = Secured::start(SASL_PLAINTEXT, &settings);
    let guesser = Http::secured(&broker, &broker.stranger().with_login(PLAIN, "alice", "a-guess"));
    let _delayed = [(); 2].map(|()| guesser.begin("GET", WHO, &[]));
    wait_until("both to be judged", || broker.log().matches("authentication failed").count() == 2);
    Http::of(&broker).get("/health/live").ok();
}

#[test]
fn a_certificate_names_the_caller_and_only_a_node_may_act_for_another() {
    let broker = Secured::start(SSL, &[AUTHORIZER]);
    assert_eq!(principal(&broker, &broker.user("alice")), "User:alice");
    assert!(Http::secured(&broker, &broker.stranger()).connect().closes_without_reply());
    let (alice, admin) =
        (Http::secured(&broker, &broker.user("alice")), Http::secured(&broker, &broker.admin()));
    admin.get("/api/v1/users").ok();
    alice.get("/api/v1/users").assert_refused(403, "CLUSTER_AUTHORIZATION_FAILED");

    let address = broker.address();
    broker.admin().connect(&address).create_acls(&[allow("bob", ClusterAction, On::Cluster)]);
    for (user, cause) in [("alice", "is not a node"), ("bob", "nor in super.users")] {
        let mut connection = broker.user(user).connect(&address);
        let refusal = delegate(&mut connection).unwrap_err();
        assert!(refusal.contains(cause) && connection.closes_without_reply(), "{refusal}");
    }
    assert_eq!(delegate(&mut broker.user("node").connect(&address)), Ok(()));
}

#[test]
fn the_acls_hold_on_every_broker_and_go_by_the_callers_address() {
    let cluster = Secured::cluster(SASL_SSL, 2, &[AUTHORIZER]);
    let _acting = cluster.admin().act();
    let topic = Topic::create(&cluster.address(), "orders", 4, &[]);
    (0..4).for_each(|index| _ = topic.partition(index).append(&Batch::of("x")));
    let [admin, alice] = ["admin", "alice"].map(|user| Http::secured(&cluster[1], &cluster.user(user)));
    let read =
        |http: &Http, index: i32| http.get(&format!("/api/v1/topics/orders/records?partition={index}"));
    let statuses = |http: &Http| [0, 1, 2, 3].map(|index| read(http, index).status);
    assert_eq!(statuses(&admin), [200; 4]);
    assert_eq!(alice.get("/api/v1/topics").ok()["topics"], json!([]));
    alice.get("/metrics").assert_refused(403, "Describe on the cluster");

    let from = |host: &'static str| [allow("alice", Read, On::Topic("orders")).with_host(host.into())];
    let mut connection = Connection::open(&cluster.address());
    connection.create_acls(&from("192.0.2.1"));
    connection
        .create_acls(&[allow("alice", Describe, On::Topic("orders")), allow("alice", Describe, On::Cluster)]);
    wait_until("the metrics", || alice.get("/metrics").status == 200);
    assert_eq!(statuses(&alice), [403; 4]);
    connection.create_acls(&from("127.0.0.1"));
    wait_until("the records", || statuses(&alice) == [200; 4]);
    assert_eq!(read(&alice, 3).ok()["records"][0]["value"]["data"], "x");
    connection.delete_acls(&from("127.0.0.1"));
    wait_until("the refusals", || statuses(&alice) == [403; 4]);
    let line = r#""User:alice" from 127.0.0.1 on SECURE was refused Read"#;
    wait_until("both audit logs", || [1, 2].iter().all(|&id| cluster[id].log().contains(line)));
}
