//! A topic's life, with curl alone.

use serde_json::{Value, json};

use super::{assert_has, column};
use crate::common::broker::Broker;
use crate::common::programs::{command, run};

/// The status and the body.
#[track_caller]
fn curl(method: &str, url: &str, body: Option<Value>) -> (u16, Value) {
    let mut curl = command("curl");
    curl.args(["-q", "-sS", "--noproxy", "*", "-w", "%{stderr}%{http_code}", "-X", method, url]);
    if body.is_some() {
        curl.args(["-H", "Content-Type: application/json", "--data-binary", "@-"]);
    }
    let done = run(&mut curl, body.map(|body| body.to_string()).unwrap_or_default().as_bytes());
    assert!(done.status.success(), "{}", done.stderr);
    let body = if done.stdout.is_empty() { Value::Null } else { serde_json::from_str(&done.stdout).unwrap() };
    (done.stderr.parse().unwrap(), body)
}

#[track_caller]
fn get(url: &str) -> Value {
    let (status, body) = curl("GET", url, None);
    assert_eq!(status, 200, "{body}");
    body
}

#[track_caller]
fn assert_refused((status, body): (u16, Value), expected: (u16, u32), cause: &str) {
    assert_eq!((status, &body["error_code"]), (expected.0, &json!(expected.1)), "{body}");
    assert!(body["message"].as_str().unwrap().contains(cause), "{body}");
}

#[test]
fn a_topic_is_created_grown_configured_and_deleted() {
    let broker = Broker::start(&["memory=512M"]);
    let host = format!("http://{}", broker.http_address());
    let topics = get(&format!("{host}/v3/clusters"))["data"][0]["topics"]["related"].take();
    let topics = topics.as_str().unwrap();
    let topic = format!("{topics}/a");
    let new = json!({ "topic_name": "a", "partitions_count": 3, "replication_factor": 1 });
    let create = || curl("POST", topics, Some(new.clone()));
    let write = |text: &str| {
        let record = json!({ "partition_id": 2, "value": { "type": "STRING", "data": text } });
        curl("POST", &format!("{topic}/records"), Some(record))
    };
    let read = |query: &str| get(&format!("{host}/api/v1/topics/a/records?{query}"))["records"].take();

    let (status, created) = create();
    assert_eq!((status, &created), (201, &get(&topic)));
    assert_has(&created, new.clone());
    assert_refused(create(), (400, 40002), "TOPIC_ALREADY_EXISTS");
    assert_eq!(get(topics)["data"], json!([created]));
    for index in 0..3 {
        let replicas = get(&format!("{topic}/partitions/{index}/replicas"))["data"].take();
        assert_has(&replicas[0], json!({ "broker_id": 1, "is_leader": true, "is_in_sync": true }));
    }

    assert_has(&write("old").1, json!({ "error_code": 200, "offset": 0 }));
    let grow = || curl("PATCH", &topic, Some(json!({ "partitions_count": 5 })));
    assert_eq!(grow().1["partitions_count"], 5);
    assert_eq!(column(&read("from=start"), "partition"), json!([2]));
    assert_refused(grow(), (400, 40002), "INVALID_PARTITIONS");

    let large = "0123456789".repeat(900_000);
    assert_refused(write(&large), (200, 413), "max.message.bytes is 1048588");
    let limit = format!("{topic}/configs/max.message.bytes");
    assert_eq!(curl("PUT", &limit, Some(json!({ "value": "10485760" }))), (204, Value::Null));
    assert_has(&get(&limit), json!({ "value": "10485760", "source": "DYNAMIC_TOPIC_CONFIG" }));
    assert_has(&write(&large).1, json!({ "error_code": 200, "offset": 1 }));
    assert!(read("partition=2&offset=1&limit=1")[0]["value"]["data"] == large, "it did not come out whole");
    assert_refused(write(&"x".repeat(11 << 20)), (200, 413), "max.message.bytes is 10485760");

    assert_eq!(curl("DELETE", &topic, None), (204, Value::Null));
    assert_refused(curl("GET", &topic, None), (404, 40403), "there is no topic \"a\"");
    assert_eq!(create().0, 201);
    assert_eq!(read("from=start"), json!([]));
    assert_has(&write("new").1, json!({ "error_code": 200, "offset": 0 }));
}
