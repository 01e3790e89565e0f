//! Topics, moves and health on a cluster.

use serde_json::{Value, json};

use super::column;
use crate::common::cluster::Cluster;
use crate::common::wait_until;
use crate::http::Http;
use crate::wire::batch::{Batch, noise};

#[test]
fn replicas_move_with_progress_and_a_lost_broker_shows() {
    let mut cluster = Cluster::with_controller(&[1, 2], &[]);
    let http = Http::of(&cluster[1]);
    let get = |path: &str| http.get(&format!("/api/v1/{path}")).ok();
    let post = |path: &str, body| http.post(&format!("/api/v1/{path}"), body);
    let replicas = || column(&get("topics/orders")["partitions"], "replicas");
    let settle = || wait_until("the moves to end", || get("moves")["moves"] == json!([]));
    cluster.create("orders", &[&[1], &[1]], &[]);
    let (batch, batches) = (Batch::of(noise(1, 100_000)), 40);
    for index in 0..2 {
        let mut partition = cluster.leader("orders", index);
        (0..batches).for_each(|_| _ = partition.append(&batch));
    }
    let size_bytes = batch.0.len() * batches;

    let summary = json!({
        "topic": "orders", "internal": false, "partitions": 2, "replication_factor": 1,
        "size_bytes": 2 * size_bytes, "under_replicated": 0, "offline": 0, "moving": 0,
    });
    assert_eq!(get("topics")["topics"], json!([summary]));
    assert_eq!(column(&get("topics/orders")["partitions"], "end_offset"), json!([batches, batches]));
    assert_eq!(
        column(&get("topics/orders/retention")["partitions"], "size_bytes"),
        json!([size_bytes, size_bytes])
    );

    let replicate = |body| post("topics/orders/replication", body);
    replicate(json!({ "factor": 3 })).assert_refused(409, "needs 3 brokers");
    replicate(json!({ "factor": 0 })).assert_refused(400, "at least 1");
    replicate(json!({ "factor": 2, "throttle": 5 })).assert_refused(400, "at least 1024");
    post("brokers/9/drain", json!({})).assert_refused(404, "no broker 9");
    http.delete("/api/v1/moves?partition=1").assert_refused(400, "needs its topic");
    let plan = replicate(json!({ "factor": 2, "dry_run": true })).ok();
    assert_eq!((&plan["executed"], &plan["bytes_to_copy"]), (&json!(false), &json!(2 * size_bytes)));
    assert_eq!(replicas(), json!([[1], [1]]));

    replicate(json!({ "factor": 2, "throttle": 1024 })).ok();
    let moving = get("moves");
    assert_eq!(column(&moving["moves"], "to"), json!([[1, 2], [1, 2]]));
    assert_eq!(moving["total_bytes"], 2 * size_bytes);
    assert!(moving["seconds_at_throttle"].as_u64().unwrap() > 1000, "{moving}");
    let row = &get("topics")["topics"][0];
    assert_eq!((&row["moving"], &row["under_replicated"]), (&json!(2), &json!(0)));
    assert_eq!(http.delete("/api/v1/moves?topic=orders&partition=1").ok()["cancelled"], 1);
    assert_eq!(column(&get("moves")["moves"], "partition"), json!([0]));
    assert_eq!(http.delete("/api/v1/moves").ok()["cancelled"], 1);
    assert_eq!(replicas(), json!([[1], [1]]));

    post("brokers/1/drain", json!({ "throttle": 0 })).ok();
    settle();
    assert_eq!(replicas(), json!([[2], [2]]));
    post("cluster/rebalance", json!({})).ok();
    settle();
    let health = get("cluster");
    assert_eq!((&health["healthy"], column(&health["brokers"], "leaders")), (&json!(true), json!([1, 1])));

    let lost = usize::from(replicas()[1] == json!([2]));
    let cursor = get("topics/orders/records?from=end")["cursor"].as_str().unwrap().to_owned();
    cluster.kill(2);
    cluster.wait_for_leader("orders", lost as i32, None);
    let health = get("cluster");
    assert_eq!(
        (column(&health["brokers"], "state"), &health["at_risk_count"]),
        (json!(["up", "down"]), &json!(1))
    );
    assert_eq!(get("topics")["topics"][0]["offline"], 1);
    let partition = &get("topics/orders")["partitions"][lost];
    assert_eq!((&partition["risk"], &partition["end_offset"]), (&json!("no-leader"), &Value::Null));
    let page = get(&format!("topics/orders/records?cursor={cursor}"));
    assert_eq!((&page["unavailable"], &page["cursor"]), (&json!([lost]), &json!(cursor)));
}
