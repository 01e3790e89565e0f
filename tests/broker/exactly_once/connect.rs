//! Kafka Connect in distributed mode, with the connectors `NumberSource` and `PrintingSink` of tests/clients.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::*;
use crate::clients::java;
use crate::common::broker::{Broker, claim_ports};
use crate::common::{PATIENCE, temp_dir};
use crate::wire::Group;

const WORKER: &str = "
group.id=connect
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
status.storage.topic=connect-status
config.storage.replication.factor=-1
offset.storage.replication.factor=-1
status.storage.replication.factor=-1
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
exactly.once.source.support=enabled
plugin.discovery=service_load
offset.flush.interval.ms=200
scheduled.rebalance.max.delay.ms=0
session.timeout.ms=6000
heartbeat.interval.ms=200
consumer.session.timeout.ms=6000
consumer.heartbeat.interval.ms=200
consumer.isolation.level=read_committed
";

/// The body of a successful reply from the REST API.
fn rest(address: &str, method: &str, path: &str, body: &str) -> Option<Value> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
    write!(stream, "{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    if !head.split(' ').nth(1)?.starts_with('2') {
        println!("{method} {path}: {body}");
        return None;
    }
    serde_json::from_str(body).ok()
}

/// The offsets and numbers that the sink has printed.
fn sunk(worker: &mut Program) -> Vec<(i64, usize)> {
    worker.assert_running();
    let lines = worker.lines();
    let pairs = lines.iter().map(|line| line.split_once(' ').unwrap());
    Vec::from_iter(pairs.map(|(offset, number)| (offset.parse().unwrap(), number.parse().unwrap())))
}

#[test]
fn an_exactly_once_source_and_a_sink_resume_after_the_worker_and_the_broker_are_killed() {
    let mut broker = Broker::start(SETTINGS);
    let topic = Topic::create(&broker.address(), "numbers", 1, &[]);
    let (ports, dir) = (claim_ports(), temp_dir());
    let address = format!("127.0.0.1:{}", ports.local_addr().unwrap().port() + 1);
    let file = dir.path().join("worker.properties");
    std::fs::write(
        &file,
        format!("bootstrap.servers={}\nlisteners=http://{address}{WORKER}", broker.address()),
    )
    .unwrap();
    let start_worker = || Program::start(java("org.apache.kafka.connect.cli.ConnectDistributed").arg(&file));

    let mut worker = start_worker();
    let source = json!({
        "connector.class": "NumberSource",
        "topic": topic.name,
        "exactly.once.support": "required",
        "transaction.boundary": "interval",
    });
    let sink = json!({"connector.class": "PrintingSink", "topics": topic.name});
    for (name, settings) in [("source", source), ("sink", sink)] {
        // A worker refuses while it starts or rebalances.
        wait_for("the worker to take a connector", || {
            worker.assert_running();
            rest(&address, "PUT", &format!("/connectors/{name}/config"), &settings.to_string())
        });
    }
    let group = Group::find(&broker.address(), "connect-sink");
    wait_until("the sink to commit", || sunk(&mut worker).len() > 100 && group.committed(&topic)[0] > 100);
    catch(&mut worker, "connect-source", &mut topic.partition(0), || ());
    let before = sunk(&mut worker);
    worker.kill();
    broker.kill();
    broker.restart(&[]);
    let committed = Group::find(&broker.address(), "connect-sink").committed(&topic)[0];
    let written = topic.partition(0).end_offset();

    // The connectors and the source's position come from Connect's topics.
    let mut worker = start_worker();
    let after = wait_for("the sink to get new numbers", || {
        Some(sunk(&mut worker)).filter(|all| all.last().is_some_and(|&(offset, _)| offset > written + 100))
    });
    for name in ["source", "sink"] {
        wait_until("a task to be reported as running", || {
            let status = rest(&address, "GET", &format!("/connectors/{name}/status"), "");
            status.is_some_and(|status| status["tasks"][0]["state"] == "RUNNING")
        });
    }
    assert!(
        committed > 100 && after[0].0 >= committed,
        "the sink resumed at {:?}, not {committed}",
        after[0]
    );
    // A sink gets again what it had not committed.
    let delivered = std::collections::BTreeSet::from_iter([before, after].concat());
    assert_counts_up(
        &Vec::from_iter(delivered.iter().map(|(_, number)| number.to_string())),
        delivered.len(),
    );
    let stored =
        output(reader(&broker.address(), &topic.name, "%s").args(["-c", &delivered.len().to_string()]));
    assert_counts_up(&Vec::from_iter(stored.lines()), delivered.len());
}
