//! What holds for every route: bad requests, other sites' pages, limits, and the port.

use std::io::Write;
use std::net::TcpListener;

use serde_json::json;

use super::{Http, JSON, Reply};
use crate::common::broker::Broker;
use crate::common::cluster::Cluster;
use crate::common::wait_until;
use crate::wire::Topic;

const USERS: &str = "/api/v1/users";
const WHO: &str = "/api/v1/whoami";

#[test]
fn a_bad_request_gets_its_status_and_its_cause() {
    let broker = Broker::start(&["http.max.request.bytes=100K"]);
    let http = Http::of(&broker);
    let large = json!({"user": "a", "password": "p".repeat(3 << 20)}).to_string();
    let bodies = [
        ("", 400, "not a JSON object"),
        (r#"["a", "p"]"#, 400, "not a JSON object"),
        (r#"{"user": "a","#, 400, "not JSON"),
        (r#"{"user": "a", "password": "p"} {}"#, 400, "trailing characters"),
        (r#"{"user": "a"}"#, 400, "missing field `password`"),
        (r#"{"user": 1, "password": "p"}"#, 400, "user: invalid type"),
        (r#"{"user": "a", "password": "p", "colour": 1}"#, 400, "unknown field `colour`"),
        (&large, 413, "http.max.request.bytes"),
    ];
    for (body, status, cause) in bodies {
        http.send("POST", USERS, &[JSON], body.as_bytes()).assert_refused(status, cause);
    }
    let chunked = format!("{:x}\r\n{large}\r\n0\r\n\r\n", large.len());
    let headers = [JSON, ("Transfer-Encoding", "chunked")];
    http.send("POST", USERS, &headers, chunked.as_bytes()).assert_refused(413, "102400 bytes");
    http.send("POST", USERS, &[("Content-Type", "text/plain")], b"{}")
        .assert_refused(415, "application/json");
    // More of them than may be in memory at once, so each must give its room back.
    let padded = format!(r#"{{"user": "a"{}}}"#, " ".repeat(80 << 10));
    (0..10).for_each(|_| {
        http.send("POST", USERS, &[JSON], padded.as_bytes()).assert_refused(400, "missing field")
    });

    http.get("/api/v1/groups?colour=red").assert_refused(400, "the query is wrong: colour: unknown field");
    http.get("/api/v1/groups?limit=many").assert_refused(400, "limit");
    http.post("/api/v1/brokers/one/drain", json!({})).assert_refused(400, "the path is wrong");
    http.get("/api/v1/topics/%ff").assert_refused(400, "UTF-8");
    http.get("/api/v1/topics/absent").assert_refused(404, r#"no topic "absent""#);
    http.get(&format!("/api/v1/groups/{}", "g".repeat(40_000))).assert_refused(400, "32767 bytes");
    http.get("/nowhere").assert_refused(404, "/openapi.json");
    let wrong = http.delete(WHO);
    wrong.assert_refused(405, "DELETE");
    assert_eq!(wrong.header("Allow"), Some("GET,HEAD"));
    assert_eq!(http.send("GET", WHO, &[("X-Padding", &"x".repeat(200 << 10))], b"").status, 431);
    let mut garbage = http.connect();
    garbage.write_all(b"\x00\x00\x00\x08not HTTP\r\n\r\n").unwrap();
    assert_eq!(Reply::read(&mut garbage).status, 400);
    assert_eq!(http.get(USERS).ok(), json!({"users": []}));
}

#[test]
fn another_sites_page_cannot_act_through_the_browser() {
    let broker = Broker::start(&["http.allowed.hosts=console.example"]);
    let (http, own) = (Http::of(&broker), format!("http://{}", broker.http_address()));
    let create = |headers: &[(&str, &str)]| {
        http.send("POST", USERS, &[headers, &[JSON]].concat(), br#"{"user": "eve", "password": "p"}"#)
    };
    for origin in ["https://other.example", "null", "http://127.0.0.1:1", &format!("{own}.other.example")] {
        create(&[("Origin", origin)]).assert_refused(403, "may not send requests here");
    }
    let rebound = [("Host", "other.example"), ("Origin", "http://other.example")];
    create(&rebound).assert_refused(403, "http.allowed.hosts");
    http.send("GET", WHO, &[("Host", "localhost.other.example")], b"")
        .assert_refused(403, "http.allowed.hosts");
    http.send("GET", WHO, &[("Sec-Fetch-Site", "same-site")], b"").assert_refused(403, "another site");
    assert_eq!(http.get(USERS).ok(), json!({"users": []}));

    assert_eq!(
        http.send("GET", "/", &[("Sec-Fetch-Site", "cross-site")], b"").status,
        200,
        "a link must work"
    );
    for host in ["LOCALHOST:1", "[::1]:8080", "console.example"] {
        http.send("GET", WHO, &[("Host", host), ("Origin", &format!("https://{host}"))], b"").ok();
    }
    let created = create(&[("Origin", &own), ("Sec-Fetch-Site", "same-origin")]);
    created.ok();
    let names = ["X-Content-Type-Options", "X-Frame-Options", "Cache-Control", "Access-Control-Allow-Origin"];
    assert_eq!(
        names.map(|name| created.header(name)),
        [Some("nosniff"), Some("DENY"), Some("no-store"), None]
    );
}

#[test]
fn slow_clients_are_cut_off() {
    let broker = Broker::start(&["http.request.timeout.ms=200"]);
    let http = Http::of(&broker);
    let (mut silent, mut halfway) = (http.connect(), http.connect());
    halfway.write_all(b"GET /health/live HTTP/1.1\r\nHo").unwrap();
    let mut bodiless = http.begin("POST", USERS, &[JSON, ("Content-Length", "10")]);
    Reply::read(&mut bodiless).assert_refused(408, "http.request.timeout.ms");
    assert!(silent.closes_without_reply() && halfway.closes_without_reply());
    // It asks and asks, and reads nothing.
    let (mut deaf, requests) = (http.connect(), "GET /openapi.json HTTP/1.1\r\n\r\n".repeat(1000));
    wait_until("the end of the connection", || deaf.write_all(requests.as_bytes()).is_err());
}

#[test]
fn idle_connections_give_way_and_busy_ones_do_not() {
    let broker = Broker::start(&["http.max.connections=3", "http.request.timeout.ms=600000"]);
    let http = Http::of(&broker);
    let mut idle = [(); 3].map(|()| http.connect());
    http.get("/health/live").ok();
    assert!(idle[0].closes_without_reply());

    let mut busy = [(); 3].map(|()| {
        let mut connection =
            http.begin("POST", USERS, &[JSON, ("Content-Length", "2"), ("Expect", "100-continue")]);
        assert_eq!(Reply::read(&mut connection).status, 100);
        connection
    });
    assert!(http.connect().closes_without_reply());
    wait_until("the warning", || broker.log().contains("3 requests are under way (http.max.connections)"));
    for connection in &mut busy {
        connection.write_all(b"{}").unwrap();
        Reply::read(connection).assert_refused(400, "missing field");
    }
    http.get("/health/live").ok();
}

#[test]
fn a_port_that_is_taken_stops_the_start_only_if_it_was_set() {
    let mut broker = Broker::prepare(None);
    let _set = TcpListener::bind(broker.http_address()).unwrap();
    broker.spawn(&[]);
    assert!(!broker.wait_for_exit().success());
    assert!(broker.log().contains("change http.listener"), "{}", broker.log());

    // If this fails, another program has done the same.
    let _default = TcpListener::bind("127.0.0.1:8080");
    broker.unset("http.listener");
    broker.restart(&[]);
    assert!(broker.log().contains("cannot listen on 127.0.0.1:8080"), "{}", broker.log());
    broker.stop();
    broker.restart(&["http.listener=off"]);
    assert!(!broker.log().contains("HTTP listens"));
}

#[test]
fn a_broker_does_not_need_its_own_advertised_address_and_a_controller_refers_to_the_brokers() {
    let mut cluster = Cluster::with_controller(&[1], &[]);
    Topic::create(&cluster.address(), "orders", 2, &[]);
    cluster.stop(1);
    // As with a container's mapped ports. Nothing listens there.
    let outside = format!("advertised.listeners=PLAINTEXT://{}", cluster[1].further_address());
    cluster[1].restart(&[&outside]);
    wait_until("both shards' offsets", || {
        let topic = Http::of(&cluster[1]).get("/api/v1/topics/orders").ok();
        [0, 1].iter().all(|&index| topic["partitions"][index]["end_offset"] == 0)
    });
    let controller = Http::of(&cluster[Cluster::CONTROLLER]);
    controller.get("/api/v1/topics").assert_refused(503, "ask a broker");
    assert_eq!(controller.get("/metrics").status, 200);
}
