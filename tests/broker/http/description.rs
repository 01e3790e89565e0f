//! The OpenAPI description, and schemathesis's requests from it.

use serde_json::{Value, json};

use super::Http;
use crate::common::broker::Broker;
use crate::common::{programs, temp_dir};
use crate::wire::Topic;
use crate::wire::batch::Batch;

const CHECKS: &str = "not_a_server_error,content_type_conformance,response_schema_conformance";

/// Most paths name things that exist, or few requests would get past a 404. Those that delete get others.
fn settings(cluster_id: &Value) -> String {
    let known = [
        (&["topic", "topic_name"][..], json!(["orders"])),
        (&["group", "consumer_group_id"], json!(["readers"])),
        (&["user"], json!(["dave"])),
        (&["broker_id"], json!([1])),
        (&["partition_id"], json!([0, 1])),
        (&["name"], json!(["retention.ms", "log.retention.ms"])),
    ];
    let (mut dictionaries, mut parameters) = (String::new(), String::new());
    for (names, values) in known {
        for name in names {
            dictionaries += &format!("{name}.values = {values}\n");
            parameters += &format!("\"path.{name}\" = {{ dictionary = \"{name}\", probability = 0.8 }}\n");
        }
    }
    format!(
        r#"[dictionaries]
{dictionaries}
[parameters]
"path.cluster_id" = {cluster_id}
{parameters}
[[operations]]
include-method = "DELETE"
include-path-regex = '/\{{(topic_name|group|user)\}}$'
parameters = {{ "path.topic_name" = "spare", "path.group" = "spare", "path.user" = "spare" }}
"#
    )
}

#[test]
fn generated_requests_get_no_server_error_and_replies_as_described() {
    // Or it would make topics of 100,000 partitions, which takes long.
    let broker = Broker::start(&["offsets.topic.num.partitions=2", "policy.max.partition.replicas=200"]);
    let (http, dir) = (Http::of(&broker), temp_dir());
    let description = http.get("/openapi.json");
    let schemas = &description.ok()["components"]["schemas"];
    for reference in description.text.split("\"#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(schemas.get(name).is_some(), "the schema {name} is missing");
    }

    for (topic, group, user) in [("orders", "readers", "dave"), ("spare", "spare", "spare")] {
        Topic::create(&broker.address(), topic, 2, &[]).partition(0).append(&Batch::of("x"));
        let reset = json!({"to": "earliest", "topics": [{"topic": topic}]});
        http.post(&format!("/api/v1/groups/{group}/reset"), reset).ok();
        http.post("/api/v1/users", json!({"user": user, "password": "p"})).ok();
    }
    let settings = settings(&http.get("/api/v1/whoami").ok()["cluster_id"]);
    std::fs::write(dir.path().join("schemathesis.toml"), settings).unwrap();
    let mut run = programs::command(programs::installed("schemathesis/bin/schemathesis"));
    run.current_dir(dir.path()).args(["run", &http.url("/openapi.json"), "--checks", CHECKS]);
    run.args(["--max-redirects=0", "--suppress-health-check=all", "--no-shrink", "--request-timeout=120"]);
    match std::env::var("CORELOG_API_EXAMPLES") {
        Ok(examples) => run.args(["--max-examples", &examples]),
        Err(_) => run.args(["--max-examples=3", "--phases=fuzzing", "--seed=1"]),
    };
    // A long run may take longer than `programs::output` waits.
    let output = run.output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&printed));
}
