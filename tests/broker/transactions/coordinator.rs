//! Finding a coordinator, adding partitions, and what it tells an administrator.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::*;

use super::SETTINGS;
use crate::common::broker::Broker;
use crate::wire::batch::{Batch, now_ms};
use crate::wire::{Connection, OK, Producer, Server, Topic, Versions, name};

const STATE_TOPIC: &str = "__transaction_state";

#[test]
fn an_id_lives_where_javas_string_hash_says_and_no_other_shard_serves_it() {
    let broker = Broker::start(&[]);
    for (id, index) in [("g", 3), ("orders", 31), ("polygenelubricants", 0), ("é😀", 12)] {
        let producer = Producer::named(&broker.address(), id, Versions::V2).started();
        let (state, (node, address)) = (Topic::find(&broker.address(), STATE_TOPIC), producer.coordinator());
        assert_eq!((state.leaders.len(), state.leaders[index as usize].node), (50, node));
        let mut partition = state.partition(index);
        assert_eq!(partition.refusal(&Batch::of("x")), InvalidTopicException.code());
        assert_eq!(partition.end_offset(), 1, "{id}");

        let other = state.leaders.iter().find(|leader| leader.address != address).unwrap();
        let reply = Connection::open(&other.address).call(5, &producer.end_request(false));
        assert_eq!(reply.error_code, NotCoordinator.code());
    }
}

#[test]
fn the_state_topic_is_never_created_below_its_replication_factor() {
    let broker = Broker::start(&["transaction.state.log.replication.factor=3"]);
    let mut connection = Connection::open(&broker.address());
    let reply = connection.call(3, &FindCoordinatorRequest::default().with_key("t".into()).with_key_type(1));
    assert_eq!(reply.error_code, CoordinatorNotAvailable.code());
    assert!(reply.error_message.unwrap().contains("needs 3 brokers"));
    assert_eq!(connection.call(12, &MetadataRequest::default().with_topics(None)).topics, []);
}

#[test]
fn one_unknown_partition_keeps_all_of_a_request_out_of_the_transaction() {
    let server = Server::with(SETTINGS);
    let topic = server.topic(1, &[]);
    for versions in Versions::original().take(4) {
        let producer = Producer::new(&server.address, versions);
        let codes = producer.add_partitions(&topic, &[0, 1]);
        assert_eq!(codes, [OperationNotAttempted.code(), UnknownTopicOrPartition.code()], "{versions:?}");
        assert_eq!(producer.state(), "Empty");
    }
}

#[test]
fn the_batched_form_adds_or_verifies_for_each_transaction() {
    let server = Server::with(SETTINGS);
    let topic = server.topic(2, &[]);
    for version in 4..=5 {
        let ask = |producer: &Producer, verify_only, indexes: &[i32]| {
            let topic = AddPartitionsToTxnTopic::default().with_name(name(&topic.name));
            let transaction = AddPartitionsToTxnTransaction::default()
                .with_transactional_id(producer.transactional_id.clone())
                .with_producer_id(producer.id.into())
                .with_producer_epoch(producer.epoch)
                .with_verify_only(verify_only)
                .with_topics(vec![topic.with_partitions(indexes.to_vec())]);
            let request = AddPartitionsToTxnRequest::default().with_transactions(vec![transaction]);
            let mut reply = producer.ask(version, &request, |reply| reply.error_code);
            let mut results =
                reply.results_by_transaction.remove(0).topic_results.remove(0).results_by_partition;
            results.sort_by_key(|result| result.partition_index);
            Vec::from_iter(results.iter().map(|result| result.partition_error_code))
        };
        let producer = Producer::new(&server.address, Versions::V1);
        assert_eq!(ask(&producer, false, &[0]), [OK]);
        assert_eq!(ask(&producer, true, &[0, 1]), [OK, TransactionAbortable.code()]);
        assert_eq!(producer.describe().topics[0].partitions, [0]);
        producer.successor();
        assert_eq!([ask(&producer, true, &[0]), ask(&producer, false, &[0])], [[ProducerFenced.code()]; 2]);
    }
}

#[test]
fn a_description_follows_the_transaction() {
    let server = Server::with(SETTINGS);
    for versions in Versions::BOTH {
        let (mut partition, mut producer) = (server.partition(), Producer::new(&server.address, versions));
        let empty = producer.describe();
        assert_eq!((empty.transaction_state.as_str(), empty.transaction_start_time_ms), ("Empty", -1));

        let before_ms = now_ms();
        producer.write(&mut partition, "x");
        let open = producer.describe();
        assert!((before_ms..=now_ms()).contains(&open.transaction_start_time_ms), "{open:?}");
        assert_eq!((open.producer_id.0, open.producer_epoch), (producer.id, producer.epoch));
        assert_eq!(
            (open.transaction_state.as_str(), open.transaction_timeout_ms),
            ("Ongoing", producer.timeout_ms)
        );
        let [topic] = &open.topics[..] else { panic!("{open:?}") };
        assert_eq!((&topic.topic, &topic.partitions), (&name(&partition.topic.name), &vec![0]));

        producer.commit();
        let done = producer.describe();
        assert_eq!((done.producer_epoch, done.topics.len()), (producer.epoch, 0));
    }
    let unknown = Producer::named(&server.address, "never initialised", Versions::V2);
    assert_eq!(unknown.describe().error_code, TransactionalIdNotFound.code());
}

#[test]
fn the_nodes_together_list_each_id_once_and_heed_every_filter() {
    let server = Server::with(SETTINGS);
    let (mut partition, mut producers) =
        (server.partition(), [(); 6].map(|()| Producer::new(&server.address, Versions::V2)));
    producers[..3].iter_mut().for_each(|producer| _ = producer.write(&mut partition, "x"));
    producers[0].commit();
    let nodes = server.connect().call(12, &MetadataRequest::default().with_topics(Some(Vec::new()))).brokers;
    let ask = |version, request: &ListTransactionsRequest| {
        let addresses = nodes.iter().map(|node| format!("{}:{}", node.host, node.port));
        Vec::from_iter(addresses.map(|address| Connection::open(&address).call(version, request)))
    };
    // The places in `producers`. A reference Kafka has other ids too.
    let list = |version, request: &ListTransactionsRequest| {
        let listed = ask(version, request).into_iter().flat_map(|reply| reply.transaction_states);
        let mut places = Vec::from_iter(listed.filter_map(|listed| {
            producers.iter().position(|it| it.transactional_id == listed.transactional_id)
        }));
        places.sort();
        places
    };
    let all = ListTransactionsRequest::default;
    for version in 0..=2 {
        assert_eq!(list(version, &all()), [0, 1, 2, 3, 4, 5]);
        let by_state = all().with_state_filters(vec!["Ongoing".into(), "Bogus".into()]);
        assert_eq!(list(version, &by_state), [1, 2]);
        assert_eq!(ask(version, &by_state)[0].unknown_state_filters, [name("Bogus").0]);
        let ids = vec![producers[2].id.into(), producers[4].id.into()];
        assert_eq!(list(version, &by_state.with_producer_id_filters(ids)), [2]);
    }
    assert_eq!(
        list(1, &all().with_state_filters(vec!["Ongoing".into()]).with_duration_filter(3_600_000)),
        [0; 0]
    );
    let matching = |pattern: &str| all().with_transactional_id_pattern(Some(pattern.to_owned().into()));
    let suffix = producers[5].transactional_id.strip_prefix("txn").unwrap();
    assert_eq!([list(2, &matching(&format!(".*{suffix}"))), list(2, &matching(suffix))], [vec![5], vec![]]);
    assert_eq!(ask(2, &matching("("))[0].error_code, InvalidRegularExpression.code());
}
