//! Users, ACLs and quotas.

use kafka_protocol::ResponseError::TopicAuthorizationFailed;

use super::{corelog, table};
use crate::common::secured::{SCRAM_SHA_256, SCRAM_SHA_512, Secured, password};
use crate::wire::batch::Batch;
use crate::wire::{OK, Topic};

pub(super) fn write(broker: &Secured) {
    corelog(broker, "user create dave", &password("dave"));
    corelog(broker, "user create erin --mechanism SCRAM-SHA-512 --iterations 5000", &password("erin"));
    corelog(broker, "user create gone", &password("gone"));
    for change in [
        "user delete gone",
        "acl add --allow dave --operation read --topic cod --prefixed",
        "acl add --allow dave --operation read --group classic",
        "acl add --allow erin --operation all --transactional-id *",
        "acl add --deny erin --operation alter --cluster --host 192.0.2.1",
        "acl add --allow dave --operation write --topic codecs",
        "acl remove --allow dave --operation write --topic codecs",
        "quota set --user dave producer_byte_rate=10M consumer_byte_rate=20M",
        "quota set --default-user --client-id batch controller_mutation_rate=0.5",
    ] {
        corelog(broker, change, "");
    }
}

pub(super) fn check(broker: &Secured) {
    let users = corelog(broker, "user list", "");
    let credentials = users.as_array().unwrap().iter().map(|user| {
        let credentials = table(&user["credentials"], &["mechanism", "iterations"]);
        format!("{}: {}", user["user"].as_str().unwrap(), credentials.join(", "))
    });
    let expected = [
        "admin: SCRAM-SHA-256 4096, SCRAM-SHA-512 4096",
        "dave: SCRAM-SHA-256 4096, SCRAM-SHA-512 4096",
        "erin: SCRAM-SHA-512 5000",
    ];
    assert_eq!(Vec::from_iter(credentials), expected);
    let login = |mechanism, user| broker.stranger().with_login(mechanism, user, &password(user));
    assert!(login(SCRAM_SHA_512, "erin").try_connect(&broker.address()).is_ok());
    assert!(login(SCRAM_SHA_512, "gone").try_connect(&broker.address()).is_err());

    let fields = ["principal", "permission", "operation", "resource_type", "pattern_type", "name", "host"];
    let expected = [
        "User:dave Allow Read Group Literal classic *",
        "User:dave Allow Read Topic Prefixed cod *",
        "User:erin Allow All TransactionalId Literal * *",
        "User:erin Deny Alter Cluster Literal kafka-cluster 192.0.2.1",
    ];
    assert_eq!(table(&corelog(broker, "acl list", ""), &fields), expected);

    let expected = [
        r#"{"client-id":"batch","user":null} {"controller_mutation_rate":0.5}"#,
        r#"{"user":"dave"} {"consumer_byte_rate":20971520.0,"producer_byte_rate":10485760.0}"#,
    ];
    assert_eq!(table(&corelog(broker, "quota list", ""), &["entity", "quotas"]), expected);

    let _acting = login(SCRAM_SHA_256, "dave").act();
    let mut partition = Topic::find(&broker.address(), "codecs").partition(0);
    assert_eq!(partition.fetch(0).error_code, OK);
    assert_eq!(partition.refusal(&Batch::of("x")), TopicAuthorizationFailed.code());
}
