//! `corelog topic`.

use serde_json::json;

use super::{Cli, numbered, start};

on_both_brokers![a_topic_is_created_grown_and_deleted, refusals_name_their_cause];

fn a_topic_is_created_grown_and_deleted(cli: &Cli) {
    let created = cli.text("topic create life --partitions 2 --config retention.ms=3600000");
    assert_eq!(created, "Created topic \"life\" with 2 partitions and replication factor 1.\n");
    let again = json!({ "topic": "life", "created": false, "partitions": 2, "replication_factor": 1 });
    assert_eq!(cli.json("topic create --topic life --partitions 5 --if-not-exists"), again);
    assert_eq!(cli.json("topic alter life --partitions 3")["partitions"], 3);
    cli.feed("produce life --partition 1", numbered(0..12));

    // With corelog these leaders are two shards of broker 1.
    let id = cli.json("topic describe life")["id"].as_str().unwrap().to_owned();
    let described = format!(
        "Topic:               life
Id:                  {id}
Partitions:          3
Replication factor:  1
Config:              retention.ms=3600000

PARTITION  LEADER  REPLICAS  ISR  START-OFFSET  END-OFFSET
0          1       1         1    0             0
1          1       1         1    0             12
2          1       1         1    0             0
"
    );
    assert_eq!(cli.text("topic describe life"), described);
    let listed = json!({ "topic": "life", "partitions": 3, "replication_factor": 1, "internal": false });
    assert!(cli.json("topic list").as_array().unwrap().contains(&listed));

    assert_eq!(cli.text("topic delete life"), "Deleted topic \"life\".\n");
    assert_eq!(cli.json("topic delete life --if-exists")["deleted"], false);
}

fn refusals_name_their_cause(cli: &Cli) {
    cli.text("topic create taken --partitions 2");
    cli.fails("topic create taken", 1, "(TOPIC_ALREADY_EXISTS)");
    cli.fails("topic alter taken --partitions 1", 1, "(INVALID_PARTITIONS)");
    cli.fails("topic create thrice --replication-factor 3", 1, "(INVALID_REPLICATION_FACTOR)");
    cli.fails("topic create unsettled --config retention.ms=soon", 1, "retention.ms");
    cli.fails("consume taken --partition 2", 3, "no partition 2: its last is 1");
    for command in ["topic describe", "topic delete", "topic alter -p 9", "topic explain", "consume"] {
        cli.fails(&format!("{command} absent"), 3, "there is no topic \"absent\"");
    }
    let illegal = cli.run("topic create a\x1b[2Jb", "");
    assert!(illegal.stderr.contains("INVALID_TOPIC") && !illegal.stderr.contains('\x1b'), "{illegal:?}");
}

#[test]
fn explain_says_when_the_oldest_data_goes() {
    let (_broker, cli) = start(&[]);
    cli.text("topic create aging --partitions 3 --config retention.ms=3600000");
    cli.feed("produce aging --partition 1", numbered(0..5));
    let written_ms =
        cli.json("consume aging --from-beginning --max-messages 1")["timestamp_ms"].as_i64().unwrap();
    let partitions = &cli.json("topic explain aging")["partitions"];
    assert_eq!([0, 1, 2].map(|index| partitions[index]["end_offset"].as_i64().unwrap()), [0, 5, 0]);
    let minutes = (partitions[1]["expires_at_ms"].as_i64().unwrap() - written_ms) / 60_000;
    assert!((60..70).contains(&minutes), "{partitions}");
    let text = cli.text("topic explain aging --partition 1");
    assert!(
        text.contains("\nPartition 1: ") && text.contains("retention.ms") && !text.contains("Partition 0"),
        "{text}"
    );
}
