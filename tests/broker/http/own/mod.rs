//! corelog's own routes, under `/api/v1`.

mod moves;
mod records;

use serde_json::{Value, json};

use super::Http;
use crate::common::broker::Broker;
use crate::common::secured::{AUTHORIZER, SASL_SSL, SCRAM_SHA_512, Secured};
use crate::common::wait_until;
use crate::wire::batch::{Batch, now_ms};
use crate::wire::{Group, OK, Topic};

/// One field of each row.
#[track_caller]
pub(super) fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn groups_show_their_lag_and_are_reset_only_without_members() {
    let broker = Broker::start(&["group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=2"]);
    let (http, address, now) = (Http::of(&broker), broker.address(), now_ms());
    let topic = Topic::create(&address, "orders", 2, &[]);
    for index in 0..2 {
        topic.partition(index).append(&Batch::at(&Vec::from_iter(now..now + 10)));
    }
    let [billing, odd, other] = ["billing", "<b>/ü", "mail"].map(|name| Group::find(&address, name));
    for (group, index, offset) in [(&billing, 0, 4), (&billing, 1, 9), (&odd, 0, 10), (&other, 1, 0)] {
        assert_eq!(group.commit(&topic, index, offset), OK);
    }

    let page = http.get("/api/v1/groups?limit=2").ok();
    assert_eq!((&page["total"], &page["next"]), (&json!(3), &json!("billing")));
    assert_eq!(column(&page["groups"], "lag"), json!([0, 7]));
    assert_eq!(page["groups"][1]["topics"], json!(["orders"]));
    let page = http.get("/api/v1/groups?limit=2&after=billing").ok();
    assert_eq!((column(&page["groups"], "group"), &page["next"]), (json!(["mail"]), &Value::Null));
    assert_eq!(column(&http.get("/api/v1/groups?search=BILL").ok()["groups"], "group"), json!(["billing"]));
    assert_eq!(http.get("/api/v1/groups/%3Cb%3E%2F%C3%BC").ok()["group"], "<b>/ü");
    assert_eq!(column(&http.get("/api/v1/groups/billing").ok()["partitions"], "lag"), json!([6, 1]));

    let reset = |body| http.post("/api/v1/groups/billing/reset", body);
    let plan = reset(json!({ "to": { "shift_by": 3 }, "dry_run": true })).ok();
    assert_eq!(column(&plan["partitions"], "new_offset"), json!([7, 10]));
    assert!(plan["warnings"][0].as_str().unwrap().ends_with("so 12 becomes 10"), "{plan}");
    assert_eq!(billing.committed(&topic), [4, 9]);
    for (body, expected) in [
        (json!({ "to": "latest" }), [10, 10]),
        (json!({ "to": { "time_ms": now + 5 } }), [5, 5]),
        (json!({ "to": { "offset": 2 }, "topics": [{ "topic": "orders", "partitions": [1] }] }), [5, 2]),
        (json!({ "to": "earliest", "topics": [{ "topic": "orders" }] }), [0, 0]),
    ] {
        assert_eq!(reset(body).ok()["executed"], true);
        assert_eq!(billing.committed(&topic), expected);
    }
    reset(json!({ "to": "latest", "topics": [] })).assert_refused(400, "\"topics\" is empty");
    reset(json!({ "to": "latest", "dryrun": true })).assert_refused(400, "unknown field `dryrun`");
    reset(json!({ "to": { "time_ms": -1 } })).assert_refused(400, "cannot be negative");
    reset(json!({ "to": "latest", "topics": [{ "topic": "gone" }] }))
        .assert_refused(404, "no topic \"gone\"");
    let mut member = billing.classic_member();
    member.settle_alone();
    reset(json!({ "to": "latest" })).assert_refused(409, "has 1 member");
    http.delete("/api/v1/groups/billing").assert_refused(409, "it has members");
    assert_eq!(billing.committed(&topic), [0, 0]);

    assert_eq!(http.delete("/api/v1/groups/mail").status, 204);
    http.get("/api/v1/groups/mail").assert_refused(404, "no group \"mail\"");
}

#[test]
fn a_stored_user_logs_in_and_has_only_its_own_rights() {
    let broker = Secured::start(SASL_SSL, &[AUTHORIZER, "offsets.topic.num.partitions=2"]);
    let _acting = broker.admin().act();
    Topic::create(&broker.nodes.address(), "orders", 1, &[]).partition(0).append(&Batch::of("secret"));
    let admin = Http::secured(&broker.nodes, &broker.admin());
    let dave = |password| {
        Http::secured(&broker.nodes, &broker.stranger().with_login(SCRAM_SHA_512, "dave", password))
    };

    let new = json!({ "user": "dave", "password": "first" });
    assert_eq!(admin.post("/api/v1/users", new.clone()).status, 201);
    admin.post("/api/v1/users", new).assert_refused(409, "exists already");
    for (body, cause) in [
        (json!({ "user": "User:x", "password": "p" }), "without \"User:\""),
        (json!({ "user": "x", "password": "" }), "the password is empty"),
        (json!({ "user": "x", "password": "p", "mechanism": "PLAIN" }), "SCRAM-SHA-256 or"),
        (json!({ "user": "x", "password": "p", "iterations": 1 }), "4096 to 16384"),
    ] {
        admin.post("/api/v1/users", body).assert_refused(400, cause);
    }
    assert!(
        column(&admin.get("/api/v1/users").ok()["users"], "user")
            .as_array()
            .unwrap()
            .contains(&json!("dave"))
    );
    let me = dave("first").get("/api/v1/whoami").ok();
    assert_eq!(
        [&me["principal"], &me["login"], &me["authorizer"]],
        [&json!("User:dave"), &json!(true), &json!(true)]
    );

    assert_eq!(admin.get("/api/v1/topics/orders/records").ok()["records"][0]["value"]["data"], "secret");
    let refused = dave("first");
    assert_eq!(refused.get("/api/v1/topics").ok()["topics"], json!([]));
    for path in [
        "cluster",
        "moves",
        "users",
        "groups/g",
        "topics/orders",
        "topics/orders/records",
        "topics/orders/retention",
    ] {
        refused.get(&format!("/api/v1/{path}")).refusal(403);
    }
    refused.post("/api/v1/cluster/rebalance", json!({})).refusal(403);
    refused.put("/api/v1/users/dave/password", json!({ "password": "mine" })).refusal(403);

    admin.put("/api/v1/users/dave/password", json!({ "password": "second" })).ok();
    dave("second").get("/api/v1/whoami").ok();
    assert_eq!(admin.delete("/api/v1/users/dave").status, 204);
    admin.delete("/api/v1/users/dave").assert_refused(404, "no stored user \"dave\"");
    wait_until("the login to fail", || dave("second").get("/api/v1/whoami").status == 401);
}
