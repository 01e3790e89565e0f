//! The console in Chromium. The test names a step of `steps.js`, and then checks the cluster by other means.

use serde_json::{Value, json};

use super::Http;
use crate::common::background::Program;
use crate::common::broker::Broker;
use crate::common::cluster::Cluster;
use crate::common::secured::{AUTHORIZER, SASL_SSL, Secured, password};
use crate::common::{programs, wait_until};

const MARKUP: &str = "<img src=x onerror=alert(1)><script>alert(2)</script>";
/// Markup, a mark that reverses the text after it, and what means something in a URL.
const GROUP: &str = "<i>billing</i> \u{202e}/#?%";

struct Browser(Program);

impl Browser {
    fn start() -> Browser {
        let mut node = programs::command("node");
        node.env("NODE_PATH", programs::installed("playwright-core/node_modules"));
        Browser(Program::start(node.arg(programs::source("tests/broker/http/console/steps.js"))))
    }

    #[track_caller]
    fn step(&mut self, name: &str, arguments: &[&str]) {
        let reply = self.0.ask(&json!({"name": name, "values": arguments}).to_string());
        let problems: Vec<String> = serde_json::from_str(&reply).unwrap();
        assert!(problems.is_empty(), "{name}: {}", problems.join("\n"));
    }
}

fn corelog(broker: &Broker, arguments: &[&str]) -> std::process::Command {
    let mut command = programs::command(env!("CARGO_BIN_EXE_corelog"));
    command.args(arguments).args(["--json", "--bootstrap-server", &broker.address()]);
    command
}

fn ask(broker: &Broker, arguments: &[&str]) -> Value {
    serde_json::from_str(&programs::output(&mut corelog(broker, arguments))).unwrap()
}

/// One test, since starting a browser takes longer than most steps.
#[test]
fn a_person_runs_a_cluster_from_the_console() {
    let mut browser = Browser::start();
    an_open_cluster(&mut browser);
    a_secured_broker(&mut browser);
    browser.0.finish();
}

fn an_open_cluster(browser: &mut Browser) {
    let settings = ["group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=1"];
    let mut cluster = Cluster::start(3, &settings);
    browser.step("open", &[&Http::of(&cluster[1]).url("/")]);
    browser.step("createTopicByKeyboard", &[]);
    browser.step("sendAndFindRecords", &[MARKUP]);
    let first = ask(&cluster[1], &["consume", "orders", "--partition=0", "--offset=0", "--max-messages=1"]);
    assert_eq!((&first["value"], &first["headers"][0]["value"]), (&json!(MARKUP), &json!(MARKUP)));

    let consume = ["consume", "orders", "--group", GROUP, "--from-beginning"];
    let mut consumer = Program::start(&mut corelog(&cluster[1], &consume));
    wait_until("the consumer to read all", || consumer.lines().len() == 3);
    browser.step("seeAMember", &["<i>billing</i> \\u202e/#?%"]);
    consumer.terminate();
    browser.step("watchLagAndReset", &[]);
    assert_eq!(ask(&cluster[1], &["group", "describe", GROUP])["lag"], 4);

    browser.step("growAndConfigure", &[]);
    browser.step("cancelAMoveAndRaiseReplication", &[]);
    let topic = ask(&cluster[1], &["topic", "describe", "orders"]);
    assert_eq!(topic["replication_factor"], 3);
    assert_eq!(topic["partitions"].as_array().unwrap().len(), 3);
    assert_eq!(topic["configs"], json!({"retention.ms": "3600000"}));

    cluster.kill(3);
    browser.step("seeAKilledBroker", &[]);
    browser.step("deleteTopic", &[]);
    browser.step("listManyTopics", &[]);
    cluster.kill(1);
    browser.step("seeTheBrokerGone", &[]);
    cluster.restart(1);
    browser.step("seeTheBrokerBack", &[]);
}

fn a_secured_broker(browser: &mut Browser) {
    let broker = Secured::start(SASL_SSL, &[AUTHORIZER]);
    browser.step("open", &[&Http::secured(&broker.nodes, &broker.admin()).url("/")]);
    browser.step("signInAndGrant", &[&password("admin")]);
    browser.step("actWithFewRights", &[]);
}
