//! A first day with ACLs, as Kafka's tools see it.

use crate::common::programs::{kafka, run};
use crate::security::rig::*;
use crate::wire::Topic;
use crate::wire::batch::Batch;

#[test]
fn rules_from_kafka_acls_and_stored_users_hold_after_a_restart() {
    let settings = [AUTHORIZER, "group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=1"];
    let mut broker = Secured::start(SASL_PLAINTEXT, &settings);
    let (address, admin) = (broker.address(), broker.admin());
    let dave = broker.user("dave").with_mechanism(SCRAM_SHA_512);
    let tool = |client: &Client, line: &str| {
        let mut words = line.split(' ');
        let mut command = kafka(words.next().unwrap());
        command.args(words).args(["--bootstrap-server", &address, "--command-config"]);
        run(command.arg(client.properties_file()), b"")
    };
    let ask = |client: &Client, line: &str| {
        let finished = tool(client, line);
        assert!(finished.status.success(), "{line}: {finished:?}");
        finished.stdout
    };
    let refused = |client: &Client, line: &str, exception: &str| {
        let finished = tool(client, line);
        assert!(format!("{finished:?}").contains(exception), "{line}: {finished:?}");
    };

    let _acting = admin.act();
    admin.connect(&address).create_user("dave");
    for topic in ["hr", "orders", "pay-cards", "pay-salaries"] {
        Topic::create(&address, topic, 1, &[]).partition(0).append(&Batch::of(topic));
    }
    for rule in [
        "--allow-principal User:dave --consumer --topic orders --group billing",
        "--allow-principal User:dave --operation Read --topic pay- --resource-pattern-type prefixed",
        "--deny-principal User:dave --operation All --topic pay-salaries",
    ] {
        ask(&admin, &format!("acls --add {rule}"));
    }

    broker.stop();
    broker.restart(&settings);
    let forgetful = dave.clone().with_login(SCRAM_SHA_512, "dave", "wrong");
    refused(&forgetful, "topics --list", "SaslAuthenticationException");
    assert_eq!(ask(&dave, "topics --list"), "orders\npay-cards\n");
    let consume = |topic, group| {
        format!("console-consumer --topic {topic} --group {group} --from-beginning --max-messages 1")
    };
    assert_eq!(ask(&dave, &consume("orders", "billing")), "orders\n");
    refused(&dave, &consume("orders", "other"), "GroupAuthorizationException");
    refused(&dave, &consume("pay-salaries", "billing"), "TopicAuthorizationException");
    refused(&dave, "acls --list", "ClusterAuthorizationException");
    let log = broker.log();
    assert!(
        log.contains(r#""User:dave" from 127.0.0.1 on SECURE was refused Describe on Group "other""#),
        "{log}"
    );
}
