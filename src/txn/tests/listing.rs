use kafka_protocol::messages::ListTransactionsRequest;
use kafka_protocol::protocol::StrBytes;

use super::*;

fn in_states(states: &[&'static str]) -> ListTransactionsRequest {
    let states = states.iter().map(|state| StrBytes::from_static_str(state));
    ListTransactionsRequest::default().with_state_filters(states.collect())
}

fn matching(pattern: &str) -> ListTransactionsRequest {
    ListTransactionsRequest::default().with_transactional_id_pattern(Some(pattern.to_owned().into()))
}

#[test]
fn each_filter_narrows_the_list() {
    let (mut world, _) = World::open_in(0);
    world.pass(500);
    world.id = "tx-é".to_owned();
    let second = world.init(None).unwrap();
    world.add(second, &[0]).unwrap();
    world.end(second, COMMIT).unwrap();
    world.pass(500);
    let cases: [(_, &[&str]); 8] = [
        (matching(""), &["tx", "tx-é"]),
        (matching("tx"), &["tx"]),
        (matching("x|tx-."), &["tx-é"]),
        (in_states(&["PrepareCommit", "Empty"]), &["tx-é"]),
        (in_states(&["ongoing"]), &[]),
        (in_states(&[]).with_producer_id_filters(vec![1.into(), 7.into()]), &["tx"]),
        (in_states(&[]).with_duration_filter(500), &["tx"]),
        (in_states(&[]).with_duration_filter(1000), &[]),
    ];
    for (request, expected) in cases {
        let filter = Filter::new(request).unwrap();
        let listed = world.run(|all, cx| all.list(cx, &filter));
        assert_eq!(Vec::from_iter(listed.iter().map(|one| one.transactional_id.as_str())), expected);
    }
}

#[test]
fn bad_filters_are_named() {
    let filter = Filter::new(in_states(&["Dead", "Ongoing", "Open"])).unwrap();
    assert_eq!(filter.unknown_states(), [StrBytes::from_static_str("Open")]);
    for pattern in ["(", "a)(b", r"(\w{100}){100}", &"a".repeat(5000)] {
        assert_eq!(Filter::new(matching(pattern)).err(), Some(ResponseError::InvalidRegularExpression));
    }
}

#[test]
fn a_description_has_the_partitions_until_the_transaction_is_complete() {
    let (mut world, first) = World::open_in(3);
    world.end(first, ABORT).unwrap();
    let described = world.transactions.describe("tx").unwrap();
    assert_eq!((described.transaction_state.as_str(), described.producer_epoch), ("PrepareAbort", 3));
    assert_eq!(
        (described.transaction_start_time_ms, described.transaction_timeout_ms),
        (1_000_000, TIMEOUT_MS)
    );
    assert_eq!((described.topics[0].topic.as_str(), &described.topics[0].partitions[..]), ("t", &[0][..]));
    world.finish();
    assert!(world.transactions.describe("tx").unwrap().topics.is_empty());
    assert_eq!(world.transactions.describe("other").err(), Some(ResponseError::TransactionalIdNotFound));
}
