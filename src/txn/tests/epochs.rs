use super::*;

#[test]
fn a_new_producer_aborts_the_open_transaction_and_the_old_one_cannot_come_back() {
    let (mut world, old) = World::open_in(0);
    assert_eq!(world.init(None), Err(Halt::Completing));
    assert_eq!(world.finish(), ending(producer(1, 1), ABORT, true));
    let is_fenced = |world: &mut World| {
        assert_eq!(world.init(Some(old)), refused(ProducerFenced));
        assert_eq!(world.end_v2(old, ABORT), refused(ProducerFenced));
        assert_eq!(world.end(old, COMMIT), refused(ProducerFenced));
    };
    is_fenced(&mut world);
    assert_eq!(world.init(None), Ok(producer(1, 2)));
    is_fenced(&mut world);
}

#[test]
fn an_old_producer_does_not_take_the_commit_of_its_successor_for_its_own() {
    let mut world = World::new();
    let (old, new) = (world.init(None).unwrap(), world.init(None).unwrap());
    world.add(new, &[0]).unwrap();
    world.end(new, COMMIT).unwrap();
    world.finish();
    assert_eq!(world.end_v2(old, COMMIT), refused(ProducerFenced));
}

#[test]
fn a_repeated_request_for_a_new_epoch_gets_the_same_one_from_the_next_leader() {
    let (mut world, first) = World::open_in(0);
    assert_eq!(world.init(Some(first)), Err(Halt::Completing));
    world.finish();
    for (claimed, granted) in [(0, 1), (0, 1), (1, 2), (1, 2)] {
        assert_eq!(world.init(Some(producer(1, claimed))), Ok(producer(1, granted)));
        world.reload();
    }
    assert_eq!(world.init(Some(first)), refused(ProducerFenced));
}

#[test]
fn the_last_epoch_ends_under_the_old_id_and_the_producer_goes_on_under_a_new_one() {
    let (mut world, last) = World::open_in(LAST_EPOCH);
    assert_eq!(world.end_v2(last, COMMIT), Ok(producer(2, 0)));
    world.reload();
    assert_eq!(world.add(producer(2, 0), &[0]), Err(Halt::Completing));
    assert_eq!(world.finish(), ending(producer(1, i16::MAX), COMMIT, true));
    assert_eq!(world.end_v2(last, COMMIT), Ok(producer(2, 0)));
    assert_eq!(world.add(last, &[0]), refused(InvalidProducerIdMapping));
    assert_eq!(world.add(producer(2, 0), &[0]), Ok(()));
}

#[test]
fn asking_for_an_epoch_past_the_last_gives_a_new_id() {
    let (mut world, last) = World::open_in(LAST_EPOCH);
    world.end(last, COMMIT).unwrap();
    world.finish();
    assert_eq!([world.init(Some(last)), world.init(Some(last))], [Ok(producer(2, 0)); 2]);
}

#[test]
fn no_producer_is_given_the_epoch_that_fenced_the_last_one() {
    let recoveries: [fn(&mut World, Producer) -> Reply<Producer>; 3] = [
        |world, _| world.init(None),
        |world, last| world.init(Some(last)).and_then(|_| world.init(Some(last))),
        |world, last| world.end_v2(last, ABORT).and_then(|_| world.end_v2(last, ABORT)),
    ];
    for recover in recoveries {
        let (mut world, last) = World::open_in(LAST_EPOCH);
        world.pass(TIMEOUT_MS.into());
        let fence = world.finish().producer;
        assert_eq!(fence, producer(1, i16::MAX));
        assert_eq!(world.add(fence, &[0]), refused(ProducerFenced));
        assert_eq!(world.end_v2(fence, ABORT), refused(ProducerFenced));
        assert_eq!(recover(&mut world, last), Ok(producer(2, 0)));
    }
}
