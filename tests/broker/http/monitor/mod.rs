//! Metrics, health, activity and the log as JSON.

mod counts;
mod scrape;
mod shipped;

use std::fs::{self, File};
use std::io;

use serde_json::{Value, json};

use self::scrape::{Scrape, promtool};
use super::Http;
use crate::common::broker::Broker;
use crate::common::cluster::Cluster;
use crate::common::secured::{AUTHORIZER, SASL_SSL, Secured};
use crate::common::{programs, wait_for, wait_until};
use crate::wire::batch::{Batch, CRC};
use crate::wire::{Group, OK, Topic};

const FEW_COORDINATORS: &str = "offsets.topic.num.partitions=2";
const LAG: &str = "consumer_lag_records";

/// The first scrape with a measurement of lag that has this many series. On a busy machine one may time out.
fn with_lag(http: &Http, series: usize) -> Scrape {
    let is_measured = |scrape: &Scrape| !scrape.values("consumer_lag_complete", "").is_empty();
    wait_for("lag", || {
        Some(Scrape::of(http)).filter(|it| is_measured(it) && it.values(LAG, "").len() == series)
    })
}

/// The codes of the reasons, which are none exactly if the status is 200.
fn reasons(http: &Http) -> Vec<String> {
    let reply = http.get("/health/ready");
    let body = reply.json();
    let reasons = body["reasons"].as_array().unwrap();
    assert_eq!(
        (reply.status, &body["ready"]),
        (if reasons.is_empty() { 200 } else { 503 }, &json!(reasons.is_empty()))
    );
    reasons.iter().map(|reason| reason["code"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_metrics_count_what_clients_did_and_agree_with_all_that_is_shipped() {
    let mut broker = Broker::start(&[FEW_COORDINATORS, "logging.format=json"]);
    let (http, topic) = (Http::of(&broker), Topic::create(&broker.address(), "orders", 2, &[]));
    let batch = Batch::at(&[1, 2, 3]);
    let [mut first, mut second] = [0, 1].map(|index| topic.partition(index));
    for _ in 0..4 {
        first.append(&batch);
    }
    second.append(&batch);
    first.refusal(&batch.clone().overwrite(CRC, 0));
    second.fetch(0);
    let billing = Group::find(&broker.address(), "billing");
    let odd = Group::find(&broker.address(), "a\"} 1\ncorelog_forged \\ \x1b[2J");
    let gone = Topic::create(&broker.address(), "gone", 1, &[]);
    let commits =
        [(&billing, &topic, 0, 5), (&billing, &topic, 1, 1), (&billing, &gone, 0, 0), (&odd, &topic, 1, 99)];
    for (group, topic, index, offset) in commits {
        assert_eq!(group.commit(topic, index, offset), OK);
    }
    gone.delete();

    let scrape = with_lag(&http, 2);
    let bytes = batch.0.len() as f64;
    assert_eq!(scrape.sum("produced_records_total", ""), 15.0);
    assert_eq!(scrape.sum("produced_bytes_total", ""), 5.0 * bytes);
    assert_eq!(scrape.sum("fetched_records_total", ""), 3.0);
    assert_eq!(scrape.sum("fetched_bytes_total", ""), bytes);
    assert_eq!(scrape.sum("request_duration_seconds_count", r#"api="Produce""#), 6.0);
    assert_eq!(scrape.sum("request_duration_seconds_bucket", r#"api="Produce",le="+Inf""#), 6.0);
    assert_eq!(scrape.sum("request_errors_total", r#"api="Produce",error="CorruptMessage""#), 1.0);
    assert_eq!(scrape.sum("partitions_led", ""), 4.0);
    assert_eq!(scrape.values("shard_unresponsive", ""), [0.0, 0.0]);
    for name in
        ["sync_duration_seconds_count", "shard_busy_seconds_total", "cache_hits_total", "disk_free_bytes"]
    {
        assert!(scrape.sum(name, "") > 0.0, "{name}");
    }
    assert_eq!(scrape.values(LAG, r#"group="billing",topic="orders""#), [9.0]);
    // The other group has committed beyond the end.
    assert_eq!(scrape.values(LAG, ""), [9.0, 0.0]);
    assert_eq!(scrape.sum("consumer_lag_complete", ""), 1.0);
    assert!(!scrape.0.contains("\ncorelog_forged") && !scrape.0.contains('\x1b'));
    promtool(&["check", "metrics"], &scrape.0);
    shipped::check_reference(&scrape);
    shipped::check_names(&scrape);

    let activity = http.get("/api/v1/activity").ok();
    assert_eq!((&activity["records_in"], &activity["records_out"]), (&json!(15), &json!(3)));
    let list = |name: &str| activity["latency"][name].as_array().unwrap();
    assert_eq!(list("produce").iter().map(|count| count.as_u64().unwrap()).sum::<u64>(), 6);
    assert_eq!(list("produce").len(), list("bounds_seconds").len() + 1);
    assert!(activity["shards"][1]["busy_seconds"].as_f64().unwrap() > 0.0);

    broker.stop();
    let lines =
        Vec::from_iter(broker.log().lines().map(|line| serde_json::from_str::<Value>(line).expect(line)));
    assert!(
        lines
            .iter()
            .any(|line| line["level"] == "INFO" && line["message"].to_string().contains("starts with"))
    );
}

#[test]
fn only_the_largest_lags_are_shown() {
    let broker = Broker::start(&[FEW_COORDINATORS, "durability=write"]);
    let topics = Vec::from_iter((0..32).map(|n| Topic::create(&broker.address(), &format!("t{n}"), 1, &[])));
    topics[31].partition(0).append(&Batch::of("x"));
    let long = "g".repeat(256);
    for name in (0..32).map(|n| format!("g{n}")).chain([long.clone()]) {
        let group = Group::find(&broker.address(), &name);
        let parts = topics.iter().flat_map(|topic| group.commit_request(topic, &[(0, 0)]).topics);
        let request = group.commit_request(&topics[0], &[]).with_topics(parts.collect());
        assert_eq!(group.send_commit(&request), OK);
    }
    let scrape = with_lag(&Http::of(&broker), 1000);
    assert_eq!(scrape.values(LAG, r#"topic="t31""#), [1.0; 32]);
    assert_eq!(scrape.sum("consumer_lag_complete", ""), 0.0);
    assert!(!scrape.0.contains(&long));
}

#[test]
fn a_scraper_sees_only_the_lag_that_its_rights_allow() {
    let broker = Secured::start(SASL_SSL, &[AUTHORIZER, FEW_COORDINATORS]);
    let _acting = broker.admin().act();
    let topic = Topic::create(&broker.address(), "orders", 1, &[]);
    assert_eq!(Group::find(&broker.address(), "billing").commit(&topic, 0, 0), OK);
    let rights =
        [("alice", "--cluster"), ("alice", "--group=*"), ("alice", "--topic=*"), ("bob", "--cluster")];
    for (user, resource) in rights {
        let mut command = programs::command(env!("CARGO_BIN_EXE_corelog"));
        command.args([
            "acl",
            "add",
            "--allow",
            user,
            "--operation",
            "describe",
            resource,
            "-b",
            &broker.address(),
        ]);
        programs::output(command.arg("--command-config").arg(broker.admin().properties_file()));
    }
    let as_user = |name| Http::secured(&broker.nodes, &broker.user(name));
    assert_eq!(with_lag(&as_user("alice"), 1).values(LAG, "billing"), [0.0]);
    let partial = with_lag(&as_user("bob"), 0);
    assert!(!partial.0.contains("billing") && partial.sum("consumer_lag_complete", "") == 0.0);

    let stranger = Http::secured(&broker.nodes, &broker.stranger());
    for path in ["/metrics", "/api/v1/activity"] {
        assert!(as_user("carol").get(path).refusal(403).contains("Describe on the cluster"));
        stranger.get(path).refusal(401);
    }
    assert_eq!(stranger.get("/health/live").ok(), json!({"live": true}));
    assert!(reasons(&stranger).is_empty());
}

#[test]
fn a_lost_broker_and_a_lost_quorum_show_in_the_metrics_and_in_readiness() {
    let quick = ["controller.quorum.election.timeout.ms=200", "shards=1"];
    let mut cluster = Cluster::with_controller(&[1, 2], &quick);
    cluster.create("both", &[&[1, 2]], &[("min.insync.replicas", "2")]);
    cluster.create("alone", &[&[2]], &[]);
    let [broker, controller] = [1, Cluster::CONTROLLER].map(|id| Http::of(&cluster[id]));
    wait_until("both to be ready", || reasons(&broker).is_empty() && reasons(&controller).is_empty());
    let scrape = Scrape::of(&controller);
    assert_eq!(scrape.sum("quorum_leader", ""), 1.0);
    promtool(&["check", "metrics"], &scrape.0);

    cluster.kill(2);
    wait_until("the partitions to be at risk", || {
        let scrape = Scrape::of(&broker);
        let names = ["partitions_under_replicated", "partitions_under_min_isr", "cluster_offline_partitions"];
        names.iter().all(|name| scrape.sum(name, "") == 1.0) && scrape.sum("cluster_brokers", "down") == 1.0
    });

    cluster.kill(Cluster::CONTROLLER);
    wait_until("the broker to miss it", || reasons(&broker).contains(&"no_controller".into()));
    assert_eq!(Scrape::of(&broker).sum("ready", ""), 0.0);
    cluster.kill(1);
    cluster[1].spawn(&[]);
    wait_until("HTTP", || std::net::TcpStream::connect(cluster[1].http_address()).is_ok());
    let broker = Http::of(&cluster[1]);
    assert_eq!(broker.get("/health/live").status, 200);
    assert!(reasons(&broker).contains(&"starting".into()));
    cluster.restart(Cluster::CONTROLLER);
    wait_until("the broker to be ready again", || reasons(&broker).is_empty());
}

#[test]
fn a_broker_is_not_ready_while_its_disk_is_full() {
    let broker = Broker::start_on_small_disk(128 << 20, &["shards=1"]);
    let (http, mut partition) =
        (Http::of(&broker), Topic::create(&broker.address(), "t", 1, &[]).partition(0));
    let ballast = broker.data_dir().with_file_name("ballast");
    io::copy(&mut io::repeat(1), &mut File::create(&ballast).unwrap()).unwrap_err();
    let batch = Batch::of("x");
    wait_until("a refusal", || partition.produce(&batch).error_code != OK);
    wait_until("the disk to count as full", || reasons(&http) == ["disk_full"]);
    assert_eq!(Scrape::of(&http).sum("disk_refuses_writes", ""), 1.0);
    fs::remove_file(ballast).unwrap();
    wait_until("the broker to be ready with no further write", || reasons(&http).is_empty());
}
