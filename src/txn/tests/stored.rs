use super::*;

#[test]
fn a_record_has_the_layout_of_kafkas_transaction_log_value() {
    let (mut world, last) = World::open_in(LAST_EPOCH);
    world.pass(5);
    world.end_v2(last, COMMIT).unwrap();
    let expected: [&[u8]; 12] = [
        &[0, 1],
        &1i64.to_be_bytes(),
        &i16::MAX.to_be_bytes(),
        &TIMEOUT_MS.to_be_bytes(),
        // PrepareCommit, and t-0.
        &[2, 2, 2, b't', 2, 0, 0, 0, 0, 0],
        &1_000_005i64.to_be_bytes(),
        &1_000_000i64.to_be_bytes(),
        // The tags: the previous id, the next id, the protocol, and the previous epoch.
        &[4],
        &[0, 8, 0, 0, 0, 0, 0, 0, 0, 1],
        &[1, 8, 0, 0, 0, 0, 0, 0, 0, 2],
        &[2, 2, 0, 2],
        &[0x90, 0x4e, 2, 0x7f, 0xfe],
    ];
    let (key, value) = world.log.last().unwrap();
    assert_eq!((&key[..], &value[..]), (&b"\0\0\0\x02tx"[..], &expected.concat()[..]));
}

#[test]
fn a_record_that_is_cut_short_or_of_an_unknown_kind_is_refused() {
    let (key, value) = World::open_in(0).0.log.pop().unwrap();
    for kept in 0..value.len() {
        assert!(Record::decode(&key, Some(&value[..kept])).is_err(), "{kept}");
    }
    for (place, what) in [(1, "unknown version"), (16, "unknown state")] {
        let mut value = value.clone();
        value[place] = 9;
        assert!(Record::decode(&key, Some(&value)).unwrap_err().to_string().contains(what));
    }
    assert!(Record::decode(b"\0\x01\0\x02tx", None).unwrap_err().to_string().contains("unknown type"));
}
