//! `--command-config`, and `corelog user`, `acl` and `quota`.

use serde_json::json;

use super::rig::*;
use crate::cli::Cli;
use crate::common::background::Program;
use crate::common::broker::Broker;
use crate::common::wait_until;

impl Cli {
    fn new(address: &str, client: &Client) -> Cli {
        Cli { address: address.into(), config: Some(client.properties_file()) }
    }

    /// Waits until a table has these rows.
    #[track_caller]
    fn shows(&self, arguments: &str, rows: &[&str]) {
        wait_until(&format!("{arguments} to show {rows:?}"), || {
            let text = self.text(arguments);
            let shown = text.lines().skip(1).map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
            shown.eq(rows.iter().copied())
        });
    }
}

#[test]
fn records_pass_through_every_protocol_and_mechanism() {
    let records = format!("{}\n", "x".repeat(700_000)).repeat(4);
    for (protocol, mechanism) in [(SSL, None), (SASL_PLAINTEXT, Some(SCRAM_SHA_256)), (SASL_SSL, Some(PLAIN))]
    {
        let broker = Secured::start(protocol, &[AUTHORIZER]);
        let client = mechanism.into_iter().fold(broker.admin(), Client::with_mechanism);
        let cli = Cli::new(&broker.address(), &client);
        cli.text("topic create t --partitions 2");
        assert!(cli.run("produce t", &records).status.success());
        assert!(cli.run("consume t --from-beginning --exit-at-end", "").stdout == records);
        assert_eq!(cli.json("cluster status")["healthy"], true);
    }
}

#[test]
fn a_client_that_is_set_up_wrongly_hears_why_at_once() {
    let broker = Secured::start(SASL_SSL, &[]);
    let (address, admin) = (broker.address(), broker.admin());
    for (client, status, message) in [
        (broker.admin().with_login(PLAIN, "admin", "wrong-secret"), 1, "Invalid username or password"),
        (broker.admin().with_login(SCRAM_SHA_512, "admin", "wrong-secret"), 1, "Authentication failed"),
        (Client { protocol: SSL, ..broker.stranger() }, 1, "it wants a login (PLAIN, SCRAM-SHA-256"),
        (Client { trusted: Authority::new(), ..admin.clone() }, 1, "not signed by a trusted authority"),
        (
            Client { protocol: PLAINTEXT, ..broker.stranger() },
            4,
            "--command-config can set security.protocol",
        ),
        (broker.stranger(), 1, "set sasl.mechanism"),
    ] {
        Cli::new(&address, &client).fails("topic list", status, message);
    }
    Cli { address: address.clone(), config: Some("absent.properties".into()) }.fails(
        "user list",
        1,
        "absent",
    );

    let lines = [admin.properties(), vec!["linger.ms=5".into()]].concat();
    let config = Some(admin.trusted.file("properties", format!("\u{feff}{}\r\n", lines.join(" \r\n"))));
    let finished = Cli { address, config }.run("topic list", "");
    assert!(finished.status.success() && finished.stderr.contains("no effect: linger.ms"), "{finished:?}");

    let mutual = Secured::start(SSL, &[]);
    Cli::new(&mutual.address(), &mutual.stranger()).fails("topic list", 1, "requires a client certificate");
    let open = Broker::start(&[]);
    let cli = Cli::new(&open.address(), &Client { protocol: SASL_PLAINTEXT, ..admin });
    cli.fails("topic list", 1, "does not use SASL");
    Cli { config: None, ..cli }.fails("acl list", 1, "SECURITY_DISABLED");
}

#[test]
fn a_consumer_outlasts_its_sessions() {
    let broker = Secured::start(SASL_SSL, &["connections.max.reauth.ms=500"]);
    let cli = Cli::new(&broker.address(), &broker.admin());
    cli.text("topic create t");
    let mut consumer = Program::start(&mut cli.command("consume t --from-beginning"));
    for count in 1..=3 {
        assert!(cli.run("produce t", "x\n").status.success());
        wait_until("the record", || consumer.lines().len() == count);
        std::thread::sleep(std::time::Duration::from_millis(600));
    }
    consumer.assert_running();
}

fn manages_users(site: &Site, address: &str) {
    let cli = Cli::new(address, &site.admin());
    let logs_in = |mechanism, password| {
        site.stranger().with_login(mechanism, "dave", password).try_connect(address).is_ok()
    };
    let has = |password| [SCRAM_SHA_256, SCRAM_SHA_512].map(|mechanism| logs_in(mechanism, password));
    assert_eq!(cli.feed("user create dave", "first, é=\r\n"), "Created user \"dave\".\n");
    wait_until("the password", || has("first, é=") == [true; 2]);
    cli.fails("user create dave", 1, "exists already");
    cli.fails("user create erin", 1, "the password is empty");
    cli.fails("user create User:erin", 2, "without \"User:\"");

    let file = site.authority.file("txt", "\u{feff}second\n");
    cli.text(&format!("user set-password dave --password-file {}", file.display()));
    wait_until("the new password", || has("second") == [true; 2]);
    assert_eq!(has("first, é="), [false; 2]);

    cli.feed("user create erin --mechanism scram-sha-512 --iterations 8192", "third");
    let erin = json!({ "user": "erin", "credentials": [{ "mechanism": SCRAM_SHA_512, "iterations": 8192 }] });
    wait_until("the list", || cli.json("user list").as_array().unwrap().contains(&erin));
    assert!(cli.text("user list").contains("SCRAM-SHA-256,SCRAM-SHA-512  4096,4096"));
    cli.text("user delete dave");
    wait_until("the deletion", || has("second") == [false; 2]);
    cli.fails("user delete dave", 3, "there is no stored user \"dave\"");
    Cli::new(address, &site.user("alice")).fails("user list", 1, "CLUSTER_AUTHORIZATION_FAILED");
}

fn manages_acls(site: &Site, address: &str) {
    let [cli, alice, bob] = ["admin", "alice", "bob"].map(|user| Cli::new(address, &site.user(user)));
    cli.text("topic create orders");
    alice.fails("produce orders", 1, "TOPIC_AUTHORIZATION_FAILED");
    cli.text("acl add --allow alice --producer --topic ord --prefixed");
    cli.text("acl add --allow User:bob --consumer --topic orders --group billing");
    cli.text("acl add --deny * --operation describe-configs,ALTER --topic * --host 127.0.0.2");
    cli.shows(
        "acl list --principal bob",
        &[
            "Topic Literal orders User:bob * Allow Read",
            "Topic Literal orders User:bob * Allow Describe",
            "Group Literal billing User:bob * Allow Read",
        ],
    );
    cli.shows(
        "acl list --topic order",
        &[
            "Topic Literal * User:* 127.0.0.2 Deny Alter",
            "Topic Literal * User:* 127.0.0.2 Deny DescribeConfigs",
            "Topic Prefixed ord User:alice * Allow Write",
            "Topic Prefixed ord User:alice * Allow Create",
            "Topic Prefixed ord User:alice * Allow Describe",
        ],
    );
    assert!(alice.run("produce orders", "one\n").status.success());
    assert_eq!(
        bob.run("consume orders --group billing --from-beginning --max-messages 1", "").stdout,
        "one\n"
    );
    bob.fails("consume orders --group other", 1, "GROUP_AUTHORIZATION_FAILED");
    bob.fails("acl add --allow bob --operation all --cluster", 1, "CLUSTER_AUTHORIZATION_FAILED");

    cli.fails("acl add --deny bob --operation write --group billing", 1, "not an operation on a Group");
    cli.fails("acl add --deny bob --operation read --topic ord*", 1, "would match no topic");
    cli.fails("acl add --allow bob --producer --topic t --group g", 2, "--group needs --consumer");
    cli.fails("acl add --allow bob --operation fly --cluster", 2, "write one of");
    cli.fails("acl remove --allow alice --producer --topic ord", 3, "there is no such ACL");
    assert_eq!(
        cli.json("acl remove --allow alice --producer --topic ord --prefixed")[0]["operation"],
        "Write"
    );
    cli.fails("acl clear bob", 2, "add --yes");
    assert_eq!(cli.json("acl clear bob --dry-run")["removed"], false);
    assert!(cli.text("acl clear bob --yes").ends_with("Removed 3 ACLs.\n"));
    cli.text("acl clear * --yes");
    cli.shows("acl list", &[]);
    alice.fails("produce orders", 1, "TOPIC_AUTHORIZATION_FAILED");
}

fn manages_quotas(site: &Site, address: &str) {
    let cli = Cli::new(address, &site.admin());
    cli.text("quota set --user User:carol producer_byte_rate=10M consumer_byte_rate=2048");
    cli.text("quota set --default-user --client-id importer controller_mutation_rate=0.5");
    cli.shows(
        "quota list",
        &[
            "user=(default),client-id=importer controller_mutation_rate 0.5",
            "user=carol consumer_byte_rate 2048",
            "user=carol producer_byte_rate 10485760",
        ],
    );
    cli.fails("quota set --user carol producer_byte_rate=0", 2, "write a rate above 0");
    cli.fails("quota set --user carol speed=1", 1, "INVALID_REQUEST");
    cli.fails("quota set producer_byte_rate=1", 2, "--user");
    cli.text("quota unset --user carol consumer_byte_rate");
    cli.text("quota unset --default-user --client-id importer controller_mutation_rate");
    let left = json!([{ "entity": { "user": "carol" }, "quotas": { "producer_byte_rate": 10485760.0 } }]);
    wait_until("one quota", || cli.json("quota list") == left);
}

#[test]
fn users_acls_and_quotas_are_managed() {
    let settings = [AUTHORIZER, "group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=1"];
    let broker = Secured::start(SASL_SSL, &settings);
    for scenario in [manages_users, manages_acls, manages_quotas] {
        scenario(&broker.site, &broker.address());
    }
}
