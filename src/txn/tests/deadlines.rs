use super::*;

#[test]
fn a_transaction_times_out_from_its_start_whatever_the_wall_clock_does() {
    for jump_ms in [-100_000, 0, 100_000] {
        let (mut world, first) = World::open_in(0);
        world.skew_ms += jump_ms;
        world.pass(1000);
        world.add(first, &[1]).unwrap();
        world.pass(i64::from(TIMEOUT_MS) - 1001);
        assert_eq!(world.phase(), "Ongoing");
        world.pass(1);
        assert_eq!(world.phase(), "PrepareAbort");
    }
}

#[test]
fn a_new_leader_allows_what_is_left_of_the_timeout_and_never_more_than_all_of_it() {
    for (jump_ms, left_ms) in [(0, 50_000), (-100_000, 60_000), (100_000, 0)] {
        let (mut world, _) = World::open_in(0);
        world.pass(10_000);
        world.skew_ms += jump_ms;
        world.reload();
        assert_eq!(world.transactions.deadline_ms() - world.now_ms, left_ms);
    }
}

#[test]
fn a_producer_that_timed_out_cannot_commit_but_can_go_on_in_the_next_epoch() {
    let (mut world, first) = World::open_in(0);
    let second = producer(1, 1);
    world.pass(TIMEOUT_MS.into());
    assert_eq!(world.finish(), ending(second, ABORT, true));
    assert_eq!(world.add(first, &[0]), refused(ProducerFenced));
    assert_eq!(world.end(first, COMMIT), refused(ProducerFenced));
    assert_eq!(world.end_v2(first, COMMIT), refused(InvalidTxnState));
    assert_eq!(world.end_v2(first, ABORT), Ok(second));
    assert_eq!(world.init(Some(first)), Ok(second));
}

#[test]
fn idle_ids_expire_and_give_back_their_memory() {
    let mut world = World::new();
    for number in 0..250 {
        world.id = format!("tx-{number}");
        world.init(None).unwrap();
    }
    world.pass(world.config.id_expiration_ms - 1);
    let renewed = world.init(None).unwrap();
    world.pass(1);
    world.reload();
    assert_eq!((world.transactions.entries.len(), world.phase()), (1, "Empty"));
    world.pass(world.config.id_expiration_ms);
    assert_eq!((world.transactions.size_bytes(), world.transactions.deadline_ms()), (0, i64::MAX));
    assert_eq!(world.add(renewed, &[0]), refused(InvalidProducerIdMapping));
    assert_eq!(world.init(Some(renewed)), Ok(producer(251, 0)));
}
