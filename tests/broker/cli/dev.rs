//! `corelog dev`.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{BINARY, Background, Cli, assert_failed, numbered};
use crate::common::{programs, temp_dir, wait_for, wait_until};
use crate::http::Http;

const BLOCK_PORTS: u16 = 40;
/// Above the second shards.
const HTTP_OFFSET: u16 = 30;

/// Binds the first port of a block that no other test uses, and returns the second.
fn claim_block() -> (TcpListener, u16) {
    wait_for("a block of free ports", || {
        let first = 22_000 + fastrand::u16(..50) * BLOCK_PORTS;
        Some((TcpListener::bind((Ipv4Addr::LOCALHOST, first)).ok()?, first + 1))
    })
}

fn dev(dir: &Path, port: u16, arguments: &str) -> Command {
    let mut command = programs::command(BINARY);
    command
        .args(["dev", "--json", "--override", "memory=128M", "--port", &port.to_string(), "--dir"])
        .arg(dir);
    command.args(["--http-port", &(port + HTTP_OFFSET).to_string()]).args(arguments.split_whitespace());
    command
}

/// The command, a client of its cluster, and the brokers' process ids.
fn launch(command: Command) -> (Background, Cli, Vec<Pid>) {
    let mut running = Background::start(command);
    let ready: Value = wait_for("the cluster to be ready", || {
        assert_eq!(running.child.try_wait().unwrap(), None, "{}", running.noted());
        serde_json::from_str(&running.printed()).ok()
    });
    let console = ready["brokers"][2]["console"].as_str().unwrap().strip_prefix("http://").unwrap();
    assert_eq!(Http::at(console).get("/api/v1/whoami").ok()["broker_id"], 3);
    let pid = |broker: &Value| Pid::from_raw(broker["pid"].as_i64().unwrap() as i32).unwrap();
    let pids = ready["brokers"].as_array().unwrap().iter().map(pid).collect();
    (running, Cli::at(ready["bootstrap_servers"].as_str().unwrap().into()), pids)
}

/// An orphan stays a zombie where nothing reaps it.
fn has_ended(pid: &Pid) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero()));
    status.map_or(true, |status| status.contains("State:\tZ"))
}

#[test]
fn a_cluster_outlives_a_broker_stops_at_ctrl_c_and_comes_back_larger() {
    let (dir, (_claim, port)) = (temp_dir(), claim_block());
    let (running, cli, pids) = launch(dev(dir.path(), port, "--brokers 3"));
    assert_eq!(cli.json("topic create orders")["replication_factor"], 3);
    assert_eq!(cli.json("config get --topic orders min.insync.replicas")[0]["value"], "2");
    cli.feed("produce orders", numbered(0..10));
    assert_failed(&programs::run(&mut dev(dir.path(), port, ""), b""), 1, "another `corelog dev` runs in");

    kill_process(pids[0], Signal::KILL).unwrap();
    wait_until("the report", || {
        running.noted().contains("Broker 1 ended (signal: 9 (SIGKILL)). The others go on")
    });
    cli.feed("produce orders", numbered(10..20));
    let stopped = running.signal(Signal::INT);
    assert!(stopped.status.success() && stopped.stderr.contains("\n[3] "), "{stopped:?}");
    assert!(pids.iter().all(has_ended));

    assert_failed(&programs::run(&mut dev(dir.path(), port, "--brokers 2"), b""), 1, "has 3 voters");
    assert_failed(&programs::run(&mut dev(dir.path(), port + 1, ""), b""), 1, "began on port");
    let (running, cli, pids) = launch(dev(dir.path(), port, "--brokers 4"));
    assert_eq!(cli.read("orders"), numbered(0..20));
    wait_until("the fourth broker", || cli.json("cluster status")["brokers"][3]["state"] == json!("up"));
    running.signal(Signal::KILL);
    wait_until("the brokers to die with the command", || pids.iter().all(has_ended));
}

#[test]
fn a_cluster_that_cannot_start_says_why() {
    let (dir, (_claim, port)) = (temp_dir(), claim_block());
    let refused = |dir: &Path, port, arguments, message| {
        assert_failed(&programs::run(&mut dev(dir, port, arguments), b""), 1, message);
    };
    let inner = dir.path().join("inner");
    refused(&inner, port - 1, "", "stop the program that does, or give --port");
    refused(&inner, port, "--override node.id=7", "sets node.id itself");
    refused(&inner, port, "--override num.partitions=many", "num.partitions=\"many\"");
    refused(dir.path(), port, "", "it has other files");
}
