use super::*;

#[test]
fn the_original_protocol_keeps_the_epoch_and_answers_a_repeated_end() {
    for commit in [COMMIT, ABORT] {
        let mut world = World::new();
        let first = world.init(None).unwrap();
        assert_eq!((first, world.end(first, commit)), (producer(1, 0), refused(InvalidTxnState)));
        assert_eq!(world.add(first, &[0]), Ok(()));
        assert_eq!(world.end(first, commit), Ok(first));
        assert_eq!(world.finish(), ending(first, commit, false));
        assert_eq!(
            (world.end(first, commit), world.end(first, !commit)),
            (Ok(first), refused(InvalidTxnState))
        );
        assert_eq!(world.log.len(), 4);
    }
}

#[test]
fn the_second_protocol_tells_a_retry_from_the_next_transaction() {
    for commit in [COMMIT, ABORT] {
        let (mut world, first) = World::open_in(0);
        let second = producer(1, 1);
        assert_eq!(world.end_v2(first, commit), Ok(second));
        assert_eq!(world.finish(), ending(second, commit, true));
        world.reload();
        assert_eq!(world.end_v2(first, commit), Ok(second));
        assert_eq!(world.end_v2(first, !commit), refused(InvalidTxnState));
        assert_eq!(world.end_v2(second, COMMIT), refused(InvalidTxnState));
        assert_eq!(world.add(first, &[1]), refused(ProducerFenced));
        assert_eq!(world.add(second, &[1]), Ok(()));
        assert_eq!((world.end_v2(first, commit), world.phase()), (refused(ProducerFenced), "Ongoing"));
    }
}

#[test]
fn the_second_protocol_can_abort_a_transaction_without_partitions() {
    let mut world = World::new();
    let first = world.init(None).unwrap();
    assert_eq!(world.end_v2(first, COMMIT), refused(InvalidTxnState));
    for epoch in 0..3 {
        assert_eq!(world.end_v2(producer(1, epoch), ABORT), Ok(producer(1, epoch + 1)));
        assert!(world.finish().partitions.is_empty());
    }
}

#[test]
fn the_next_transaction_waits_for_the_markers_and_a_new_leader_sends_them_again() {
    let (mut world, first) = World::open_in(0);
    let second = world.end_v2(first, COMMIT).unwrap();
    assert!(world.transactions.next_ending().is_some());
    world.pass(world.config.id_expiration_ms * 2);
    assert_eq!(world.add(second, &[1]), Err(Halt::Completing));
    assert_eq!(world.end_v2(second, ABORT), Err(Halt::Completing));
    assert_eq!(world.end_v2(first, COMMIT), Ok(second));
    assert_eq!(world.init(None), Err(Halt::Completing));
    assert_eq!(world.transactions.next_ending(), None);
    world.reload();
    assert_eq!(world.finish(), ending(second, COMMIT, true));
    world.reload();
    assert_eq!(world.transactions.next_ending(), None);
}

#[test]
fn a_late_request_of_the_original_protocol_does_not_wait_to_meet_the_next_transaction() {
    let (mut world, first) = World::open_in(0);
    world.end(first, COMMIT).unwrap();
    assert_eq!((world.end(first, COMMIT), world.end(first, ABORT)), (Ok(first), refused(InvalidTxnState)));
    assert_eq!(world.verify(first, &[0]), refused(ResponseError::ConcurrentTransactions));
    assert_eq!(world.log.len(), 3);
}

#[test]
fn partitions_are_added_all_or_none_and_only_once() {
    let (mut world, first) = World::open_in(0);
    assert_eq!(world.add(first, &[1, 3]), refused(ResponseError::UnknownTopicOrPartition));
    assert_eq!((world.add(first, &[0, 0]), world.log.len()), (Ok(()), 2));
    assert_eq!(world.add(first, &[2]), Ok(()));
    assert_eq!(world.verify(first, &[0, 1, 2]), Ok(vec![true, false, true]));
    world.end(first, COMMIT).unwrap();
    assert_eq!(world.finish().partitions, [("t".to_owned(), 0), ("t".to_owned(), 2)]);
    assert_eq!(world.verify(first, &[0]), Ok(vec![false]));
}

#[test]
fn a_stranger_changes_nothing() {
    let (mut world, _) = World::open_in(5);
    let strangers = [
        ("tx", producer(1, 4), ProducerFenced),
        ("tx", producer(1, 6), ProducerFenced),
        ("tx", producer(1, -1), ProducerFenced),
        ("tx", producer(2, 5), InvalidProducerIdMapping),
        ("other", producer(1, 5), InvalidProducerIdMapping),
    ];
    for (id, stranger, error) in strangers {
        world.id = id.to_owned();
        assert_eq!(world.add(stranger, &[1]), refused(error));
        assert_eq!(world.verify(stranger, &[0]), refused(error));
        assert_eq!(world.end(stranger, COMMIT), refused(error));
        assert_eq!(world.end_v2(stranger, ABORT), refused(error));
        if id == "tx" {
            assert_eq!(world.init(Some(stranger)), refused(ProducerFenced));
        }
    }
    assert_eq!(world.log.len(), 2);
}

#[test]
fn a_transaction_has_a_limit_on_partitions_and_on_topics() {
    let (mut world, first) = World::open_in(0);
    world.create_topic("wide", MAX_PARTITIONS);
    let add_wide = |world: &mut World, count: usize| {
        world.ask(|all, cx, id, _| {
            all.add(cx, id, first, (0..count as i32).map(|index| ("wide", index)), true)
        })
    };
    assert_eq!(add_wide(&mut world, MAX_PARTITIONS), Err(Halt::Limit(Limit::Partitions)));
    let names = Vec::from_iter((0..MAX_TOPICS - 1).map(|number| format!("{number:0249}")));
    names.iter().for_each(|name| world.create_topic(name, 10));
    let most = || names.iter().flat_map(|name| (0..10).map(move |index| (name.as_str(), index)));
    assert_eq!(world.ask(|all, cx, id, _| all.add(cx, id, first, most(), true)), Ok(()));
    assert!(world.log.last().unwrap().1.len() < 1_000_000);
    assert_eq!(add_wide(&mut world, 1), Err(Halt::Limit(Limit::Partitions)));
}

#[test]
fn full_memory_refuses_new_ids_first_and_lets_every_transaction_end() {
    let (mut world, first) = World::open_in(0);
    let is_full = |halt| matches!(halt, Some(Halt::Limit(Limit::Memory { .. })));
    world.limit_bytes = world.transactions.size_bytes() * 5 / 4;
    world.id = "other".to_owned();
    assert!(is_full(world.init(None).err()));
    world.id = "tx".to_owned();
    assert_eq!(world.add(first, &[1]), Ok(()));
    world.limit_bytes = 0;
    assert!(is_full(world.add(first, &[2]).err()));
    assert_eq!(world.end_v2(first, COMMIT), Ok(producer(1, 1)));
    world.finish();
    assert_eq!(world.init(None), Ok(producer(1, 2)));
}
