//! Confluent's Kafka REST API v3.

mod records;
mod resources;
mod walkthrough;

use serde_json::{Value, json};

use super::Http;
use super::own::column;
use crate::common::secured::{AUTHORIZER, SASL_SSL, Secured};

/// The path of the cluster.
fn root(http: &Http) -> String {
    format!("/v3/clusters/{}", http.get("/v3/clusters").ok()["data"][0]["cluster_id"].as_str().unwrap())
}

/// `actual` may have further fields.
#[track_caller]
fn assert_has(actual: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(field), Some(value), "{field} in {actual}");
    }
}

#[test]
fn acls_are_managed_and_obeyed() {
    let broker = Secured::start(SASL_SSL, &[AUTHORIZER]);
    let [admin, alice] = [broker.admin(), broker.user("alice")].map(|client| Http::secured(&broker, &client));
    let root = root(&alice);
    let at = |tail: &str| format!("{root}/{tail}");
    for name in ["orders", "pay"] {
        admin.post(&at("topics"), json!({ "topic_name": name })).ok();
    }
    let rule = |name: &str, pattern: &str, operation: &str| {
        json!({
            "resource_type": "TOPIC", "resource_name": name, "pattern_type": pattern, "principal": "User:alice",
            "host": "*", "operation": operation, "permission": "ALLOW",
        })
    };
    let describe = rule("orders", "LITERAL", "DESCRIBE");
    assert_eq!(alice.post(&at("acls"), describe.clone()).json()["error_code"], 40301);
    assert_eq!(admin.post(&at("acls"), describe.clone()).status, 201);
    assert_eq!(column(&alice.get(&at("topics")).ok()["data"], "topic_name"), json!(["orders"]));
    assert_eq!(alice.get(&at("topics/-/configs")).ok()["data"], json!([]));
    for refused in ["topics/pay", "topics/orders/configs", "acls", "topics/-/partitions/-/reassignment"] {
        alice.get(&at(refused)).refusal(403);
    }
    let write = || alice.post(&at("topics/orders/records"), json!({})).ok()["error_code"].clone();
    assert_eq!(write(), 40301);

    let data = [rule("ord", "PREFIXED", "WRITE"), rule("a b&c", "LITERAL", "DESCRIBE_CONFIGS")];
    assert_eq!(admin.post(&at("acls:batch"), json!({ "data": data })).status, 201);
    assert_eq!(write(), 200);
    let topic = alice.get(&at("topics/orders?include_authorized_operations=true")).ok();
    assert_eq!(topic["authorized_operations"], json!(["WRITE", "DESCRIBE"]));
    let found = admin.get(&at("acls?resource_name=orders&pattern_type=MATCH")).ok();
    assert_eq!(column(&found["data"], "resource_name"), json!(["orders", "ord"]));
    assert_has(&found["data"][0], describe);
    assert_eq!((&found["kind"], &found["data"][0]["kind"]), (&json!("KafkaAclList"), &json!("KafkaAcl")));

    // An ACL's own URL selects just that one.
    let odd = admin.get(&at("acls?operation=describe_configs")).ok()["data"].take();
    let path = odd[0]["metadata"]["self"].as_str().unwrap().strip_prefix(&admin.url("")).unwrap();
    assert_eq!(admin.delete(path).ok()["data"], odd);
    admin.post(&at("acls"), rule("t", "MATCH", "READ")).assert_refused(400, "one of LITERAL, PREFIXED");
    admin.post(&at("acls"), rule("t*", "LITERAL", "READ")).assert_refused(400, "would match no topic");
    let all = "acls?resource_type=ANY&pattern_type=ANY&operation=ANY";
    admin.delete(&at(all)).assert_refused(400, "needs permission");
    admin.delete(&at(&format!("{all}&permission=ANY&principle=User:bob"))).assert_refused(400, "principle");
    let deleted = admin.delete(&at(&format!("{all}&permission=ANY&principal=User:alice"))).ok();
    assert_eq!(column(&deleted["data"], "operation"), json!(["DESCRIBE", "WRITE"]));
    alice.post(&at("topics/orders/records"), json!({})).refusal(403);

    // The right to create a topic is none to describe it.
    admin.post(&at("acls"), rule("new", "LITERAL", "CREATE")).ok();
    assert_eq!(alice.post(&at("topics"), json!({ "topic_name": "new" })).status, 201);
    alice.get(&at("topics/new")).refusal(403);
    admin.get(&at("topics/new")).ok();
}
