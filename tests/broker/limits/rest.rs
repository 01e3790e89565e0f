//! The limits of HTTP and REST.

use std::time::Instant;

use serde_json::json;

use super::{accepted, create, report};
use crate::common::broker::Broker;
use crate::http::{Http, Reply};
use crate::wire::creatable;

#[track_caller]
fn is_bad(what: &str, cause: &str, ask: &dyn Fn() -> Reply) {
    let (began, reply) = (Instant::now(), ask());
    reply.assert_refused(400, cause);
    report(what, began, &format!("400 {}", reply.refusal(400)));
}

#[test]
fn a_request_for_too_much_is_refused() {
    let broker = Broker::start(&[]);
    accepted(create(
        &broker,
        (0..1001).map(|n| creatable(&n.to_string(), if n == 0 { 1001 } else { 1 }, &[])),
    ));
    let http = Http::of(&broker);
    let id = http.get("/v3/clusters").ok()["data"][0]["cluster_id"].take();
    let topics = format!("/v3/clusters/{}/topics", id.as_str().unwrap());
    let batch = |entries| http.post(&format!("{topics}/1/records:batch"), json!({ "entries": entries }));
    is_bad("1,001 entries", "1 to 1000 entries", &|| batch(vec![json!({ "id": "1" }); 1001]));
    is_bad("an id of 81 characters", "1 to 80", &|| batch(vec![json!({ "id": "x".repeat(81) })]));
    for (what, cause, path) in [
        ("the settings of 1,001 topics", "1000 at most", &*format!("{topics}/-/configs")),
        ("a page of 1,001 partitions", "at most 1000", "/api/v1/topics/0/records"),
        ("a page of 1,001 records", "from 1 to 1000", "/api/v1/topics/1/records?limit=1001"),
        ("a page of 501 groups", "from 1 to 500", "/api/v1/groups?limit=501"),
    ] {
        is_bad(what, cause, &|| http.get(path));
    }
    let reset = json!({ "to": "latest", "topics": vec![json!({ "topic": "1" }); 1001] });
    is_bad("a reset of 1,001 topics", "more than 1000", &|| {
        http.post("/api/v1/groups/g/reset", reset.clone())
    });

    let names = Vec::from_iter((0..101).map(|n| format!("X-{n}")));
    let (began, headers) = (Instant::now(), Vec::from_iter(names.iter().map(|name| (name.as_str(), "x"))));
    assert_eq!(http.send("GET", "/health/live", &headers, b"").status, 431);
    report("101 headers", began, "431");
}
