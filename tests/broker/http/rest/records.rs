//! Writing records: one, a stream, or a batch.

use std::io::Write;

use kafka_protocol::records::{Record, RecordBatchDecoder};
use serde_json::{Value, json};

use super::{assert_has, column, root};
use crate::common::broker::Broker;
use crate::common::wait_until;
use crate::http::{Http, JSON, read_until};
use crate::wire::Topic;

fn stored(topic: &Topic, index: i32) -> Vec<Record> {
    let mut bytes = topic.partition(index).fetch(0).records.unwrap();
    RecordBatchDecoder::decode_all(&mut bytes).unwrap().into_iter().flat_map(|batch| batch.records).collect()
}

#[track_caller]
fn stream(http: &Http, path: &str, body: &str) -> Value {
    let reply = http.send("POST", path, &[JSON], body.as_bytes());
    assert_eq!(reply.status, 200, "{}", reply.text);
    reply.text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

fn keyed(key: &str) -> Value {
    json!({ "key": { "type": "STRING", "data": key } })
}

#[test]
fn each_record_is_stored_as_sent_and_gets_its_own_report() {
    let broker = Broker::start(&[]);
    let (http, address) = (Http::of(&broker), broker.address());
    let records = |topic: &str| format!("{}/topics/{topic}/records", root(&http));
    let (topic, path) = (Topic::create(&address, "t", 4, &[]), records("t"));
    let full = r#"{"partition_id": 3, "timestamp": "2021-02-05T20:14:42+01:00",
        "headers": [{"name": "h", "value": "/wA="}, {"name": "none"}],
        "key": {"type": "BINARY", "data": "AAEC", "schema_id": null},
        "value": {"type": "JSON", "data": {"z": [1.50, 123456789012345678901234], "a": "} \\\" {\\"}}}"#;
    let json = r#"{"z":[1.50,123456789012345678901234],"a":"} \\\" {\\"}"#;
    let reports = stream(&http, &path, &format!("{full}{{\"partition_id\": 3}}\r\n"));
    let expected = json!({
        "error_code": 200, "topic_name": "t", "partition_id": 3, "offset": 0, "timestamp": "2021-02-05T19:14:42.000Z",
        "key": { "type": "BINARY", "size": 3 }, "value": { "type": "JSON", "size": json.len() },
    });
    assert_has(&reports[0], expected);
    let [first, empty] = &stored(&topic, 3)[..] else { panic!("two records") };
    assert_eq!((first.key.as_deref(), first.value.as_deref()), (Some(&[0, 1, 2][..]), Some(json.as_bytes())));
    let headers = Vec::from_iter(first.headers.iter().map(|(name, value)| (name.as_str(), value.as_deref())));
    assert_eq!(headers, [("h", Some(&[255, 0][..])), ("none", None)]);
    assert_eq!((first.timestamp, &empty.key, &empty.value), (1_612_552_482_000, &None, &None));

    // More than one round. The same producer goes on in the next request.
    let many = String::from_iter((0..2_500).map(|number| keyed(&format!("k{number}")).to_string()));
    let reports = stream(&http, &path, &many);
    let partitions = [0, 1, 2, 3].map(|index| stored(&topic, index));
    assert_eq!(partitions.iter().map(Vec::len).sum::<usize>(), 2_502);
    assert_eq!(reports.as_array().unwrap().len(), 2_500);
    for (number, report) in reports.as_array().unwrap().iter().enumerate() {
        let [partition, offset] =
            ["partition_id", "offset"].map(|field| report[field].as_u64().unwrap() as usize);
        let record = &partitions[partition][offset];
        assert_eq!(record.key.as_deref(), Some(format!("k{number}").as_bytes()));
        assert_eq!(record.producer_id, first.producer_id);
    }

    // The broker refuses a whole batch for one record without a key, or for its size.
    let settings = [
        ("cleanup.policy", "compact"),
        ("max.message.bytes", "200"),
        ("message.timestamp.type", "LogAppendTime"),
    ];
    let (strict, path) = (Topic::create(&address, "strict", 1, &settings), records("strict"));
    let mut old = keyed("a");
    old["timestamp"] = "2001-01-01T00:00:00Z".into();
    let wide = keyed(&"w".repeat(100));
    let mixed = [
        old,
        json!({}),
        wide.clone(),
        wide,
        keyed(&"x".repeat(200)),
        json!({ "kee": 1 }),
        json!({ "partition_id": 1 }),
        keyed("z"),
    ];
    let reports =
        stream(&http, &path, &(String::from_iter(mixed.map(|record| record.to_string())) + "{\"key"));
    assert_eq!(column(&reports, "error_code"), json!([200, 40002, 200, 200, 413, 400, 404, 200, 400]));
    assert_eq!(column(&reports, "offset"), json!([0, null, 1, 2, null, null, null, 3, null]));
    assert_eq!(stored(&strict, 0).len(), 4);
    assert!(!reports[0]["timestamp"].as_str().unwrap().starts_with("2001"), "{reports}");

    let batch = |entries: Value| http.post(&format!("{path}:batch"), json!({ "entries": entries }));
    let reply = batch(json!([{ "id": "bad" }, { "id": "good", "key": { "type": "JSON", "data": 1 } }]));
    assert_eq!(reply.status, 207);
    assert_has(&reply.json()["successes"][0], json!({ "id": "good", "offset": 4 }));
    assert_has(&reply.json()["failures"][0], json!({ "id": "bad", "error_code": 40002 }));
    batch(json!([{ "id": "1" }, { "id": "1" }])).assert_refused(400, "entries[1] needs an id of its own");
    batch(json!([])).assert_refused(400, "1 to 1000 entries");

    for (body, status, cause) in [
        (" ", 422, "no record"),
        ("[{}]", 400, "not a JSON object"),
        (r#"{"key": }"#, 400, "not JSON"),
        (r#"{"key": {"#, 400, "ends inside a record"),
        (r#"{"vallue": {}}"#, 400, "unknown field `vallue`"),
        (r#"{"value": {"type": "AVRO", "data": 1}}"#, 400, "value.type"),
        (r#"{"value": {"schema_id": 1, "data": 1}}"#, 400, "no schema registry"),
        (r#"{"value": {"data": 1}}"#, 400, "needs a type"),
        (r#"{"key": {"type": "STRING", "data": 1}}"#, 400, "data is a string"),
        (r#"{"headers": [{"name": "h", "value": "?"}]}"#, 400, "headers[0].value"),
        (r#"{"timestamp": "soon"}"#, 400, "timestamp"),
    ] {
        http.send("POST", &path, &[JSON], body.as_bytes()).assert_refused(status, cause);
    }
    http.send("POST", &path, &[], b"{}").refusal(415);
    assert_eq!(http.post(&records("absent"), json!({})).json()["error_code"], 40403);
    let endless = "{".repeat((16 << 20) + 1);
    http.send("POST", &path, &[JSON], endless.as_bytes()).assert_refused(413, "over 16777216 bytes");
}

#[test]
fn an_open_stream_is_answered_as_it_goes_until_it_falls_silent() {
    let broker = Broker::start(&["http.request.timeout.ms=4000"]);
    let http = Http::of(&broker);
    Topic::create(&broker.address(), "t", 1, &[]);
    let path = format!("{}/topics/t/records", root(&http));
    let mut connection = http.begin("POST", &path, &[JSON, ("Transfer-Encoding", "chunked")]);
    for (chunk, report) in [
        (r#"{} {"key": {"type": "STRING", "data": "\"#, r#""offset":0,"#),
        (r#""}"}}"#, r#""key":{"type":"STRING","size":2}"#),
        ("\n{", r#"{"error_code":408,"#),
    ] {
        write!(connection, "{:x}\r\n{chunk}\r\n", chunk.len()).unwrap();
        read_until(&mut connection, report);
    }
    read_until(&mut connection, "\r\n0\r\n\r\n");
}

#[test]
fn an_open_stream_does_not_give_way_to_idle_connections() {
    let broker = Broker::start(&["http.max.connections=2"]);
    let http = Http::of(&broker);
    Topic::create(&broker.address(), "t", 1, &[]);
    let path = format!("{}/topics/t/records", root(&http));
    let mut connection = http.begin("POST", &path, &[JSON, ("Transfer-Encoding", "chunked")]);
    for offset in 0..2 {
        connection.write_all(b"2\r\n{}\r\n").unwrap();
        read_until(&mut connection, &format!(r#""offset":{offset},"#));
        let [mut idle, _newer] = [(); 2].map(|()| http.connect());
        assert!(idle.closes_without_reply());
    }
}

#[test]
fn large_replies_that_are_not_read_have_a_limit() {
    let broker = Broker::start(&[]);
    let http = Http::of(&broker);
    Topic::create(&broker.address(), "t", 1, &[("max.message.bytes", "8000000")]);
    let record = json!({"value": {"type": "STRING", "data": "x".repeat(7_800_000)}});
    assert_eq!(http.post(&format!("{}/topics/t/records", root(&http)), record).ok()["error_code"], 200);
    let path = "/api/v1/topics/t/records?offset=0&limit=1";
    let unread = [(); 2].map(|()| {
        let mut connection = http.begin("GET", path, &[]);
        read_until(&mut connection, "200 OK");
        connection
    });
    http.get(path).assert_refused(503, "waiting to be read");
    assert_eq!(http.get("/metrics").status, 200);
    drop(unread);
    wait_until("room for the reply", || http.get(path).status == 200);
}
