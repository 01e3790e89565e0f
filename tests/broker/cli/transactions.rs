//! `corelog txn`, and `corelog consume` of what transactions wrote.

use kafka_protocol::ResponseError::{InvalidProducerEpoch, ProducerFenced};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest, ProducerId,
    TransactionalId,
};
use serde_json::{Value, json};

use super::{Cli, start};
use crate::common::{wait_for, wait_until};
use crate::wire::batch::{ATTRIBUTES, Batch};
use crate::wire::{Connection, OK, Partition, Topic, name};

/// Lets a producer write outside its transaction, which then hangs.
pub(super) const UNVERIFIED: &str = "transaction.partition.verification.enable=false";
const COMMITTED: &str = "--isolation-level read_committed";
const TRANSACTIONAL: i64 = 1 << 4;
const TIMEOUT_MS: i32 = 600_000;

on_both_brokers![
    consume_prints_no_marker_and_on_request_only_what_is_committed,
    an_open_transaction_is_shown_and_aborted
];

/// Writes to partition 0 of a topic, in the original protocol.
struct Producer {
    id: TransactionalId,
    identity: (ProducerId, i16),
    coordinator: Connection,
    partition: Partition,
    sequence: i64,
}

impl Producer {
    fn new(cli: &Cli, id: &str, topic: &Topic) -> Producer {
        let id = TransactionalId(id.to_owned().into());
        let find = FindCoordinatorRequest::default().with_key(id.0.clone()).with_key_type(1);
        let init = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(TIMEOUT_MS);
        let (coordinator, identity) = wait_for("a producer id", || {
            let found = Some(Connection::open(&cli.address).call(3, &find)).filter(|r| r.error_code == OK)?;
            let mut coordinator = Connection::open(&format!("{}:{}", found.host, found.port));
            let reply = coordinator.call(4, &init);
            (reply.error_code == OK).then_some((coordinator, (reply.producer_id, reply.producer_epoch)))
        });
        Producer { id, identity, coordinator, partition: topic.partition(0), sequence: 0 }
    }

    fn write(&mut self, value: &str) {
        let topic = AddPartitionsToTxnTopic::default().with_name(name(&self.partition.topic.name));
        let add = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.identity.0)
            .with_v3_and_below_producer_epoch(self.identity.1)
            .with_v3_and_below_topics(vec![topic.with_partitions(vec![0])]);
        wait_until("the partition to be added", || {
            let reply = self.coordinator.call(3, &add);
            reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code == OK
        });
        self.write_unannounced(value);
    }

    fn write_unannounced(&mut self, value: &str) {
        let batch = Batch::of(value).by(self.identity.0.0, self.identity.1.into(), self.sequence);
        let request = self.partition.produce_request(&batch.with(ATTRIBUTES, TRANSACTIONAL));
        let reply = self.partition.connection.call(9, &request.with_transactional_id(Some(self.id.clone())));
        assert_eq!(reply.responses[0].partition_responses[0].error_code, OK, "{reply:?}");
        self.sequence += 1;
    }

    fn ask_to_end(&mut self, commit: bool) -> i16 {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.identity.0)
            .with_producer_epoch(self.identity.1)
            .with_committed(commit);
        self.coordinator.call(3, &request).error_code
    }

    /// Returns once the marker is written.
    fn end(&mut self, cli: &Cli, commit: bool) {
        assert_eq!(self.ask_to_end(commit), OK);
        let state = if commit { "CompleteCommit" } else { "CompleteAbort" };
        wait_until(state, || cli.json(&format!("txn describe {}", self.id.as_str()))["state"] == state);
    }
}

fn listed(cli: &Cli, flags: &str, id: &str) -> Option<Value> {
    let all = cli.json(format!("txn list {flags}").trim_end());
    all.as_array().unwrap().iter().find(|row| row["transactional_id"] == id).cloned()
}

fn consume_prints_no_marker_and_on_request_only_what_is_committed(cli: &Cli) {
    let topic = Topic::create(&cli.address, "ledger", 1, &[]);
    let [mut first, mut second] = ["ledger-1", "ledger-2"].map(|id| Producer::new(cli, id, &topic));
    first.write("dropped");
    second.write("kept");
    first.write("also dropped");
    first.end(cli, false);
    first.write("kept after an abort");
    second.end(cli, true);
    first.end(cli, true);
    second.write("open");
    cli.feed("produce ledger", "plain\n");

    assert_eq!(cli.read("ledger"), "dropped\nkept\nalso dropped\nkept after an abort\nopen\nplain\n");
    assert_eq!(cli.read(&format!("ledger {COMMITTED}")), "kept\nkept after an abort\n");
    let from_within = format!("consume ledger {COMMITTED} --offset 2 --exit-at-end --print-offset");
    assert_eq!(cli.text(&from_within), "4\tkept after an abort\n");
    let in_group = format!("ledger {COMMITTED} --group auditors");
    assert_eq!(cli.read(&in_group), "kept\nkept after an abort\n");

    second.end(cli, false);
    assert_eq!(cli.read(&in_group), "plain\n");
    assert_eq!(cli.json("group describe auditors")["lag"], 0, "the last marker is committed too");
}

fn an_open_transaction_is_shown_and_aborted(cli: &Cli) {
    let topic = Topic::create(&cli.address, "stuck", 1, &[]);
    cli.feed("produce stuck", "before\n");
    let mut producer = Producer::new(cli, "stuck-1", &topic);
    assert_eq!(listed(cli, "", "stuck-1").unwrap()["state"], "Empty");
    assert_eq!(listed(cli, "--open", "stuck-1"), None);
    assert_eq!(cli.text("txn abort stuck-1"), "\"stuck-1\" has no open transaction.\n");
    producer.write("undecided");
    cli.feed("produce stuck", "after\n");

    let mut described = cli.json("txn describe stuck-1");
    let partitions = described.as_object_mut().unwrap().remove("partitions").unwrap();
    assert_eq!(partitions, json!([{ "topic": "stuck", "partition": 0, "first_offset": 1 }]));
    let facts = ["state", "producer_id", "coordinator", "timeout_ms"].map(|field| &described[field]);
    assert_eq!(json!(facts), json!(["Ongoing", producer.identity.0.0, 1, TIMEOUT_MS]));
    assert_eq!(listed(cli, "--open-for 1ms", "stuck-1"), Some(described));
    assert_eq!(listed(cli, "--open-for 1h", "stuck-1"), None);
    assert!(cli.text("txn describe stuck-1").ends_with("FIRST-OFFSET\nstuck  0          1\n"));
    assert_eq!(cli.text("txn abort --hanging --topic stuck --yes"), "No transaction hangs.\n");

    cli.fails("txn abort stuck-1", 2, "add --yes");
    assert!(cli.text("txn abort stuck-1 --dry-run").contains("in 1 partition"));
    assert_eq!(cli.read(&format!("stuck {COMMITTED}")), "before\n");
    assert_eq!(
        cli.json("txn abort stuck-1 --yes"),
        json!({ "transactional_id": "stuck-1", "aborted": true })
    );
    assert_eq!(cli.read(&format!("stuck {COMMITTED}")), "before\nafter\n");
    assert!([ProducerFenced.code(), InvalidProducerEpoch.code()].contains(&producer.ask_to_end(true)));

    cli.fails("txn describe nobody", 3, "there is no transactional id \"nobody\"");
    cli.fails("txn abort nobody --yes", 3, "`corelog txn list`");
    cli.fails("txn hanging --topic stuck --partition 1", 3, "has no partition 1");
}

/// The broker must be `UNVERIFIED`.
pub(super) fn only_the_transaction_that_hangs_is_found_and_aborted(cli: &Cli) {
    let topic = Topic::create(&cli.address, "hung", 1, &[]);
    let [mut stray, mut healthy] = ["hung-1", "hung-2"].map(|id| Producer::new(cli, id, &topic));
    stray.write_unannounced("stray");
    healthy.write("healthy");

    let found = cli.json("txn hanging --topic hung");
    assert_eq!(found.as_array().unwrap().len(), 1, "{found}");
    let facts = ["topic", "partition", "first_offset", "producer_id"].map(|field| &found[0][field]);
    assert_eq!(json!(facts), json!(["hung", 0, 0, stray.identity.0.0]));
    cli.fails("txn abort --hanging --topic hung", 2, "add --yes");
    let planned = cli.json("txn abort --hanging --topic hung --dry-run");
    assert_eq!(planned, json!({ "executed": false, "transactions": found }));

    let aborted = cli.text("txn abort --hanging --topic hung --partition 0 --yes");
    assert!(aborted.ends_with("Aborted 1 hanging transaction.\n"), "{aborted}");
    assert_eq!(cli.text("txn hanging --topic hung"), "No transaction hangs.\n");
    healthy.end(cli, true);
    assert_eq!(cli.read(&format!("hung {COMMITTED}")), "healthy\n");
}

#[test]
fn hanging_transactions_are_found_in_any_topic_and_an_id_stays_text() {
    let (_broker, cli) = start(&[UNVERIFIED]);
    assert_eq!([cli.json("txn list"), cli.json("txn hanging")], [json!([]), json!([])]);
    only_the_transaction_that_hangs_is_found_and_aborted(&cli);

    let topic = Topic::create(&cli.address, "other", 1, &[]);
    Producer::new(&cli, "\x1b[2J", &topic).write_unannounced("stray");
    assert_eq!(cli.json("txn hanging")[0]["topic"], "other");
    assert!(cli.text("txn list").contains("\n\\u{1b}[2J "));

    Producer::new(&cli, "other-2", &topic).write_unannounced("also stray");
    cli.feed("produce other", "plain\n");
    let found = cli.json("txn hanging");
    assert_eq!(found.as_array().unwrap().len(), 2, "{found}");
    assert_eq!(cli.json("txn abort --hanging --yes"), json!({ "executed": true, "transactions": found }));
    assert_eq!(cli.read(&format!("other {COMMITTED}")), "plain\n");
}
