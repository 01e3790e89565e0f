//! Runs with `--command-config`.

use std::fs;
use std::path::Path;

use super::Run;
use super::common::broker::Broker;
use super::common::secured::*;
use super::common::{programs, temp_dir};

const SHORT: &str = "quiet --duration 100ms";

fn run_as(client: &Client, address: &str, flags: &str) -> Run {
    Run::against(address, &format!("{flags} --command-config {}", client.properties_file().display()))
}

fn run_with(settings: &[String], address: &str, dir: &Path) -> Run {
    let file = dir.join("client.properties");
    fs::write(&file, settings.join("\n")).unwrap();
    Run::against(address, &format!("{SHORT} --command-config {}", file.display()))
}

#[test]
fn large_requests_and_replies_pass_through_tls() {
    let broker = Secured::start(SSL, &[]);
    let flags = "bulk --rate 100 --duration 200ms --batches-per-request 4 --consumers 2";
    let run = run_as(&broker.user("alice"), &broker.address(), flags).exits_with(0);
    assert_eq!(run.number("/totals/read_records"), 2 * 20 * 4 * 128);
    assert_eq!(run.result()["broker"]["security_protocol"], SSL);
    run_as(&broker.user("alice"), &broker.address(), "bulk --duration 1h --max-bytes 30MB").exits_with(0);
}

#[test]
fn groups_and_transactions_log_in_by_each_mechanism() {
    let broker = Secured::start(SASL_SSL, &[AUTHORIZER, "group.initial.rebalance.delay.ms=0"]);
    for mechanism in [PLAIN, SCRAM_SHA_256, SCRAM_SHA_512] {
        let flags = format!("{SHORT} --group-members 2 --commit-every 5");
        run_as(&broker.admin().with_mechanism(mechanism), &broker.address(), &flags)
            .exits_with(0)
            .read_back(100);
    }
}

#[test]
fn sessions_are_renewed_under_load() {
    let broker =
        Secured::start(SASL_SSL, &["connections.max.reauth.ms=2000", "group.initial.rebalance.delay.ms=0"]);
    // A busy machine can hold a request until its session is over, and then the run is tried again.
    let was_smooth = (0..3).any(|_| {
        let flags = "quiet --rate 200 --duration 5s --idempotent true --group-members 1";
        let run =
            run_as(&broker.admin().with_mechanism(SCRAM_SHA_256), &broker.address(), flags).exits_with(0);
        run.read_back(1000);
        !run.is_marked("retried")
    });
    assert!(was_smooth, "{}", broker.log());
}

#[test]
fn a_run_follows_its_leaders_through_a_secured_cluster() {
    let met_the_death = [3, 12, 48].into_iter().any(|seconds| {
        let mut cluster = Secured::cluster(SASL_SSL, 3, &["shards=1"]);
        let flags = format!("quiet --rate 100 --duration {seconds}s --replication-factor 3 --min-isr 2");
        let mut run = run_as(&cluster.admin(), &cluster.bootstrap(), &flags);
        run.await_measuring();
        cluster.kill(2);
        let run = run.exits_with(0);
        run.read_back(100 * seconds);
        run.is_marked("retried")
    });
    assert!(met_the_death);
}

#[test]
fn a_run_that_cannot_connect_says_why() {
    let (broker, open) = (Secured::start(SASL_SSL, &["sasl.enabled.mechanisms=PLAIN"]), Broker::start(&[]));
    let wrong = broker.stranger().with_login(PLAIN, "alice", "hunter2");
    let untrusting = Client { trusted: Site::new(SSL).authority, ..broker.admin() };
    for (client, address, cause) in [
        (wrong, broker.address(), "Authentication failed"),
        (
            broker.admin().with_mechanism(SCRAM_SHA_512),
            broker.address(),
            "set sasl.mechanism to one of PLAIN",
        ),
        (untrusting, broker.address(), "not signed by a trusted authority"),
        (Client { protocol: PLAINTEXT, ..broker.stranger() }, broker.address(), "--command-config"),
        (Client { protocol: SSL, ..broker.stranger() }, broker.address(), "--command-config"),
        (broker.admin(), open.address(), "check security.protocol"),
        (Client { protocol: SASL_PLAINTEXT, ..broker.admin() }, open.address(), "does not use SASL"),
    ] {
        let run = run_as(&client, &address, SHORT).exits_with(1);
        run.says(cause);
        assert!(!run.output().contains("hunter2"));
    }
    Run::against(&open.address(), "quiet --command-config nothing").exits_with(2).says("cannot read");
}

#[test]
fn stores_made_by_keytool_and_openssl_serve_both_sides() {
    let dir = temp_dir();
    let tool = |line: &str| {
        let (program, arguments) = line.split_once(' ').unwrap();
        programs::output(programs::command(program).current_dir(&dir).args(arguments.split_whitespace()))
    };
    let store = |kind: &str, name: &str, password: &str| {
        let place = format!("ssl.{kind}.location={}", dir.path().join(name).display());
        [place, format!("ssl.{kind}.password={password}")]
    };
    tool(
        "keytool -genkeypair -keyalg RSA -dname CN=broker -ext san=ip:127.0.0.1 -storetype JKS \
         -keystore broker.jks -storepass secret -keypass secret",
    );
    tool("keytool -exportcert -keystore broker.jks -storepass secret -file broker.der");
    tool("keytool -importcert -noprompt -file broker.der -keystore trust.p12 -storepass secret");
    tool("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=client -keyout client.key -out client.crt");

    let mut broker = Broker::prepare(None);
    let trust = format!("ssl.truststore.location={}", dir.path().join("client.crt").display());
    broker.set(&[&format!("listeners=SSL://{}", broker.address()), "ssl.client.auth=required", &trust]);
    broker.spawn(&store("keystore", "broker.jks", "secret").each_ref().map(String::as_str));
    assert!(!broker.wait_for_exit().success());
    let log = broker.log();
    let advice = log[log.find("keytool -importkeystore").expect(&log)..].lines().next().unwrap();
    tool(&format!("{} -srcstorepass secret -deststorepass secret", advice.replace('"', "")));
    broker.restart(&store("keystore", "broker.p12", "secret").each_ref().map(String::as_str));

    let run = |name: &str, password: &str| {
        let (own, trust) = (store("keystore", name, password), store("truststore", "trust.p12", "secret"));
        let settings = [&["security.protocol=SSL".into()][..], &own, &trust].concat();
        run_with(&settings, &broker.address(), dir.path())
    };
    let certificate = fs::read_to_string(dir.path().join("client.crt")).unwrap();
    for conversion in ["rsa -traditional", "pkcs8 -topk8 -v1 PBE-SHA1-3DES", "pkcs8 -topk8 -v2 aes256"] {
        let key = tool(&format!("openssl {conversion} -in client.key -passout pass:secret"));
        fs::write(
            dir.path().join("client.pem"),
            format!("\u{FEFF}{key}{certificate}").replace('\n', " \r\n"),
        )
        .unwrap();
        run("client.pem", "secret").exits_with(0).read_back(100);
    }
    run("client.pem", "wrong").exits_with(2).says("check ssl.key.password");
    tool("openssl pkcs12 -export -inkey client.key -in client.crt -passout pass:secret -out client.p12");
    run("client.p12", "secret").exits_with(0).read_back(100);
    run("client.p12", "wrong").exits_with(2).says("ssl.keystore.password is wrong");
}
