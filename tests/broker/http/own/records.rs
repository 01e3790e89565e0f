//! Pages of records.

use serde_json::{Value, json};

use super::column;
use crate::common::broker::Broker;
use crate::common::{programs, wait_until};
use crate::http::Http;
use crate::wire::batch::{Batch, Codec, now_ms};
use crate::wire::{Producer, Topic, Versions};

fn values(page: &Value) -> Vec<String> {
    let records = page["records"].as_array().unwrap();
    records.iter().map(|record| record["value"]["data"].as_str().unwrap().into()).collect()
}

fn named(numbers: impl IntoIterator<Item = i64>) -> Vec<String> {
    numbers.into_iter().map(|number| format!("Order {number}")).collect()
}

/// Follows the cursor to the end.
fn all_pages(http: &Http, path: &str) -> Vec<String> {
    let mut page = http.get(&format!("{path}&from=start")).ok();
    let mut all = values(&page);
    while page["at_end"] == false {
        page = http.get(&format!("{path}&cursor={}", page["cursor"].as_str().unwrap())).ok();
        all.extend(values(&page));
    }
    all
}

#[test]
fn pages_merge_partitions_by_time_and_neither_skip_nor_repeat() {
    let broker = Broker::start(&[]);
    let (http, now) = (Http::of(&broker), now_ms());
    let topic = Topic::create(&broker.address(), "orders", 3, &[]);
    // Partition 0 has all of the newest, and partition 2 only old ones.
    let home =
        |number: i64| if number >= 250 { 0 } else { (number % if number < 90 { 3 } else { 2 }) as i32 };
    for index in 0..3 {
        let numbers = Vec::from_iter((0..300).filter(|&number| home(number) == index));
        for numbers in numbers.chunks(40) {
            let texts = named(numbers.iter().copied());
            let records =
                Vec::from_iter(numbers.iter().zip(&texts).map(|(n, text)| (now + n, text.as_bytes())));
            topic.partition(index).append(&Batch::new(&records).compressed(Codec::Zstd));
        }
    }
    let get = |query: &str| http.get(&format!("/api/v1/topics/orders/records?{query}"));

    assert_eq!(values(&get("").ok()), named(200..300));
    assert_eq!(values(&get("limit=7").ok()), named(293..300));
    assert_eq!(values(&get("limit=1000").ok()), named(0..300));
    assert_eq!(values(&get("partition=2&limit=2").ok()), named([86, 89]));
    assert_eq!(values(&get("partition=2&offset=1&limit=2").ok()), named([5, 8]));
    assert_eq!(values(&get(&format!("time={}&limit=3", now + 100)).ok()), named(100..103));
    assert_eq!(values(&get("search=ORDER+8&limit=3").ok()), named(87..90));
    assert_eq!(values(&get("search=.").ok()), named([]));
    assert_eq!(all_pages(&http, "/api/v1/topics/orders/records?limit=37"), named(0..300));
    let found = all_pages(&http, "/api/v1/topics/orders/records?limit=4&search=order+8");
    assert_eq!(found, named([8].into_iter().chain(80..90)));

    // Times that run backward do not reorder a partition.
    let unruly = Topic::create(&broker.address(), "unruly", 2, &[]);
    unruly.partition(0).append(&Batch::new(&[(now + 9, b"a"), (now, b"b"), (now + 1, b"c")]));
    unruly.partition(1).append(&Batch::new(&[(now + 5, b"x")]));
    assert_eq!(all_pages(&http, "/api/v1/topics/unruly/records?limit=1"), ["x", "a", "b", "c"]);
    assert_eq!(values(&http.get("/api/v1/topics/unruly/records?partition=0&limit=2").ok()), ["b", "c"]);

    let end = get("from=end").ok();
    let follow = format!("cursor={}&wait_ms=5000", end["cursor"].as_str().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| topic.partition(1).append(&Batch::of("late")));
        wait_until("the new record", || values(&get(&follow).ok()) == ["late"]);
    });

    for (query, status, cause) in [
        ("offset=1", 400, "belongs to one partition"),
        ("partition=2&offset=31", 400, "give one from 0 to 30"),
        ("partition=3", 404, "no partition 3"),
        ("from=start&time=1h", 400, "only one of"),
        ("time=yesterday", 400, "the time is wrong"),
        ("time=18446744073709551615s1000ms", 400, "the time is wrong"),
        ("cursor=1.x", 400, "the cursor is not"),
        ("cursor=1.1.1.1", 400, "another topic"),
        ("limit=0", 400, "from 1 to 1000"),
        ("wait_ms=5001", 400, "at most 5000"),
        (&format!("search={}", "x".repeat(257)), 400, "more than 256 bytes"),
        ("ofset=1", 400, "unknown field `ofset`"),
    ] {
        get(query).assert_refused(status, cause);
    }
    http.get("/api/v1/topics/gone/records").assert_refused(404, "no topic \"gone\"");
}

#[test]
fn a_page_shows_any_bytes_cuts_large_records_and_can_hide_aborted_ones() {
    let broker = Broker::start(&["transaction.state.log.num.partitions=1"]);
    let (http, address) = (Http::of(&broker), broker.address());
    let mut partition = Topic::create(&address, "mixed", 1, &[]).partition(0);
    let get = |query: &str| http.get(&format!("/api/v1/topics/mixed/records?{query}")).ok();

    let line =
        json!({ "key_base64": "/wA=", "value": null, "headers": [{ "key": "trace", "value": "<b>" }] });
    let mut produce = programs::command(env!("CARGO_BIN_EXE_corelog"));
    produce.args(["produce", "mixed", "--input-format", "json", "--bootstrap-server", &address]);
    assert!(programs::run(&mut produce, line.to_string().as_bytes()).status.success());
    let record = &get("search=%3CB%3E")["records"][0];
    assert_eq!(record["key"], json!({ "encoding": "base64", "data": "/wA=", "size_bytes": 2 }));
    assert_eq!(record["value"], Value::Null);
    assert_eq!(record["headers"][0]["value"], json!({ "encoding": "utf8", "data": "<b>", "size_bytes": 3 }));

    let large = "€".repeat(20_000);
    partition.append(&Batch::of(&large));
    let cut = get("offset=1");
    assert_eq!(values(&cut), ["€".repeat((4 << 20) / 100 / 3)]);
    assert_eq!(
        (&cut["records"][0]["truncated"], &cut["records"][0]["value"]["size_bytes"]),
        (&json!(true), &json!(60_000))
    );
    assert_eq!(values(&get("offset=1&limit=1")), [large]);

    let mut producer = Producer::new(&address, Versions::V2).started();
    producer.write(&mut partition, "aborted");
    producer.abort();
    producer.write(&mut partition, "committed");
    producer.commit();
    wait_until("the commit", || values(&get("offset=2&isolation_level=read_committed")) == ["committed"]);
    assert_eq!(column(&get("limit=2")["records"], "offset"), json!([2, 4]));
}

#[test]
fn a_long_search_stops_at_its_limit_and_goes_on_from_the_cursor() {
    let broker = Broker::start(&[]);
    let mut partition = Topic::create(&broker.address(), "large", 1, &[]).partition(0);
    let hay = Batch::of(vec![b'.'; 1_000_000]);
    (0..70).for_each(|_| _ = partition.append(&hay));
    partition.append(&Batch::of("7"));
    let (http, path) = (Http::of(&broker), "/api/v1/topics/large/records?search=7");
    let first = http.get(&format!("{path}&from=start")).ok();
    assert_eq!(
        [&first["records"], &first["cut_short"], &first["at_end"]],
        [&json!([]), &json!(true), &json!(false)]
    );
    assert_eq!(all_pages(&http, path), ["7"]);
}
