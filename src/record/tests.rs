use std::io::Write;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::records::{Compression, Record, RecordBatchDecoder};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::codec::{output_limit_bytes, window_limit_bytes};
use super::header::{CONTROL, LENGTH_FROM, LOG_APPEND_TIME, TRANSACTIONAL, seal};
use super::testing::{batch, encode, records};
use super::*;
use crate::types::{LeaderEpoch, Offset, ProducerId};

const RULES: Rules = Rules {
    max_bytes: usize::MAX,
    now_ms: 5000,
    log_append_time: false,
    before_max_ms: i64::MAX,
    after_max_ms: i64::MAX,
    allow_zstd: true,
    needs_keys: false,
};
const THREE: &[(i64, &[u8])] = &[(1000, b"one"), (3000, b"two"), (2000, b"three")];

#[derive(Clone, Copy, Debug)]
enum Packing {
    Crate(Compression),
    RawSnappy,
}

const PACKINGS: &[Packing] = &[
    Packing::Crate(Compression::None),
    Packing::Crate(Compression::Gzip),
    Packing::Crate(Compression::Snappy),
    Packing::Crate(Compression::Lz4),
    Packing::Crate(Compression::Zstd),
    Packing::RawSnappy,
];

fn pack(records: &[Record], packing: Packing) -> BytesMut {
    match packing {
        Packing::Crate(compression) => encode(records, compression),
        Packing::RawSnappy => recompress(&encode(records, Compression::None), Compression::Snappy, |plain| {
            snap::raw::Encoder::new().compress_vec(plain).unwrap()
        }),
    }
}

fn recompress(batch: &[u8], codec: Compression, compress: impl FnOnce(&[u8]) -> Vec<u8>) -> BytesMut {
    let batch = with_payload(batch, &compress(&batch[HEADER_BYTES..]));
    edited(batch, |header| header.attributes.set(codec as u16))
}

fn with_payload(batch: &[u8], payload: &[u8]) -> BytesMut {
    let mut batch = BytesMut::from(&batch[..HEADER_BYTES]);
    batch.put_slice(payload);
    let length = (batch.len() - LENGTH_FROM) as i32;
    edited(batch, |header| header.length.set(length))
}

fn edited(mut batch: BytesMut, edit: impl FnOnce(&mut Header)) -> BytesMut {
    edit(Header::edit(&mut batch));
    seal(&mut batch);
    batch
}

fn refusal(batch: &[u8], rules: &Rules) -> Option<ResponseError> {
    let mut copy = batch.to_vec();
    let error = admit(&mut copy, rules).err()?.error;
    assert!(copy == batch, "a rejected batch was changed");
    Some(error)
}

fn zstd_with_window(window_log: u32) -> impl FnOnce(&[u8]) -> Vec<u8> {
    move |plain| {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.window_log(window_log).unwrap();
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }
}

fn any_records() -> impl Strategy<Value = Vec<Record>> {
    let small = || option::of(vec(any::<u8>(), 0..20).prop_map(Bytes::from));
    // Large values make records straddle the chunks of the decompressor.
    let large = (0..70_000usize).prop_map(|size| Some(Bytes::from(vec![7; size])));
    let value = prop_oneof![8 => small(), 1 => large];
    vec((0..2_000_000_000i64, small(), value, vec(("[a-z]{0,5}", small()), 0..3)), 1..12).prop_map(|parts| {
        let times: Vec<(i64, &[u8])> = parts.iter().map(|part| (part.0, &b""[..])).collect();
        let fill = |(record, (_, key, value, headers)): (Record, (_, _, _, Vec<(String, _)>))| {
            let headers = headers.into_iter().map(|(name, value)| (name.into(), value)).collect();
            Record { key, value, headers, ..record }
        };
        records(&times, None).into_iter().zip(parts).map(fill).collect()
    })
}

#[test]
fn the_checksum_is_crc32c() {
    assert_eq!(crc32c(b"123456789"), 0xe306_9283);
}

#[test]
fn a_stamped_header_shows_what_was_written() {
    let mut batch = batch(THREE, Some((ProducerId(7), 2, 40)));
    stamp(&mut batch, Offset(100), LeaderEpoch(9));
    let header = verify(&batch).unwrap();
    assert_eq!((header.base_offset(), header.next_offset()), (Offset(100), Offset(103)));
    assert_eq!((header.leader_epoch(), header.max_timestamp()), (LeaderEpoch(9), 3000));
    assert_eq!((header.producer_id(), header.producer_epoch()), (Some(ProducerId(7)), 2));
    assert_eq!((header.base_sequence(), header.last_sequence()), (40, 42));
    assert_eq!((HEADER_BYTES, header.size_bytes()), (61, batch.len()));
}

#[test]
fn sequences_go_on_from_zero_after_the_largest() {
    let wrapping = batch(THREE, Some((ProducerId(0), 0, i32::MAX - 1)));
    assert_eq!(verify(&wrapping).unwrap().last_sequence(), 0);
    let anonymous = batch(THREE, None);
    let header = verify(&anonymous).unwrap();
    assert_eq!((header.producer_id(), header.last_sequence()), (None, -1));
}

#[test]
fn verify_notices_every_cut_and_every_flipped_byte_but_in_the_stamp() {
    let batch = batch(THREE, None);
    for at in 0..batch.len() {
        assert_eq!(verify(&batch[..at]).unwrap_err(), Damage::Incomplete);
        let mut flipped = batch.clone();
        flipped[at] ^= 0x80;
        assert_eq!(verify(&flipped).is_ok(), matches!(at, 0..8 | 12..16), "byte {at}");
    }
    assert!(verify(&[&batch[..], b"the next batch"].concat()).is_ok());
}

#[test]
fn a_missing_or_false_max_timestamp_is_corrected_under_every_codec() {
    for &packing in PACKINGS {
        let right = pack(&records(THREE, None), packing);
        for claimed in [-1, 9000] {
            let mut batch = edited(right.clone(), |header| header.max_timestamp.set(claimed));
            admit(&mut batch, &RULES).unwrap();
            assert_eq!(verify(&batch).unwrap().max_timestamp(), 3000);
            assert_eq!(batch, right, "{packing:?}");
        }
    }
}

#[test]
fn log_append_time_replaces_the_producers_times() {
    let rules = Rules { log_append_time: true, before_max_ms: 0, ..RULES };
    let mut batch = batch(THREE, None);
    admit(&mut batch, &rules).unwrap();
    assert!(verify(&batch).unwrap().is_log_append_time());
    assert_eq!(find_timestamp(&batch, Offset(0), 4000), Ok(Some((Offset(0), 5000))));
    assert_eq!(find_timestamp(&batch, Offset(0), 5001), Ok(None));
}

#[test]
fn a_producer_cannot_claim_log_append_time() {
    let mut claimed = edited(batch(THREE, None), |header| header.attributes.set(LOG_APPEND_TIME));
    assert_eq!(refusal(&claimed, &Rules { log_append_time: true, ..RULES }), Some(InvalidTimestamp));
    admit(&mut claimed, &RULES).unwrap();
    assert_eq!(claimed, batch(THREE, None));
}

#[test]
fn timestamps_must_be_near_the_brokers_clock_or_absent() {
    let rules = Rules { before_max_ms: 100, after_max_ms: 10, ..RULES };
    for (time, allowed) in [(4899, false), (4900, true), (5010, true), (5011, false), (-1, true)] {
        let refusal = refusal(&batch(&[(5000, b""), (time, b"")], None), &rules);
        assert_eq!(refusal, (!allowed).then_some(InvalidTimestamp), "time {time}");
    }
}

#[test]
fn a_bad_header_gets_kafkas_error_code() {
    let check = |error, edit: &dyn Fn(&mut Header)| {
        let batch = edited(batch(THREE, None), edit);
        assert_eq!(refusal(&batch, &RULES), Some(error), "{:?}", Header::parse(&batch));
    };
    check(InvalidRecord, &|header| header.magic = 1);
    check(CorruptMessage, &|header| header.magic = 3);
    check(CorruptMessage, &|header| header.length.set(-1));
    check(InvalidRecord, &|header| header.length.set(i32::MAX));
    check(InvalidRecord, &|header| header.base_offset.set(1));
    check(InvalidRecord, &|header| header.last_offset_delta.set(5));
    check(InvalidRecord, &|header| header.producer_id.set(1));
    check(InvalidRecord, &|header| header.attributes.set(CONTROL));
    check(InvalidRecord, &|header| header.attributes.set(5));
    check(InvalidRecord, &|header| header.attributes.set(TRANSACTIONAL));
}

#[test]
fn a_client_may_write_inside_a_transaction_but_not_as_its_coordinator() {
    for (epoch, sequence, error) in [(0, 0, None), (0, -1, Some(InvalidRecord)), (-1, 0, Some(InvalidRecord))]
    {
        let mut batch = batch(THREE, None);
        stamp_transactional(&mut batch, ProducerId(1), epoch, sequence);
        assert_eq!(refusal(&batch, &RULES), error);
    }
    let marker = Marker { producer: ProducerId(1), epoch: 0, commit: true, coordinator_epoch: 0 };
    assert_eq!(refusal(&marker.batch(5000), &RULES), Some(InvalidRecord));
}

#[test]
fn produce_data_is_one_intact_batch_that_the_rules_allow() {
    let mut batch = batch(THREE, None);
    assert_eq!(refusal(&[], &RULES), Some(InvalidRecord));
    assert_eq!(refusal(&batch.repeat(2), &RULES), Some(InvalidRecord));
    assert_eq!(refusal(&batch, &Rules { max_bytes: batch.len(), ..RULES }), None);
    assert_eq!(refusal(&batch, &Rules { max_bytes: batch.len() - 1, ..RULES }), Some(MessageTooLarge));
    batch[HEADER_BYTES] ^= 1;
    assert_eq!(refusal(&batch, &RULES), Some(CorruptMessage));
    let zstd = encode(&records(THREE, None), Compression::Zstd);
    assert_eq!(refusal(&zstd, &Rules { allow_zstd: false, ..RULES }), Some(UnsupportedCompressionType));
}

#[test]
fn a_lying_record_count_is_refused_under_every_codec() {
    for &packing in PACKINGS {
        for count in [i32::MIN, 0, 2, 4, i32::MAX] {
            let batch = edited(pack(&records(THREE, None), packing), |header| {
                header.record_count.set(count);
                header.last_offset_delta.set(count.wrapping_sub(1));
            });
            assert_eq!(refusal(&batch, &RULES), Some(InvalidRecord), "{packing:?}, {count}");
        }
    }
}

#[test]
fn a_record_must_be_framed_exactly() {
    let one = batch(&[(0, b"")], None);
    let refusal = |record: &[u8]| refusal(&with_payload(&one, record), &RULES);
    // Zigzag: length 6, attributes, time, offset delta, null key, null value, no headers.
    assert_eq!(refusal(&[12, 0, 0, 0, 1, 1, 0]), None);
    for (fault, record) in [
        ("short length", &[10, 0, 0, 0, 1, 1, 0][..]),
        ("padding", &[14, 0, 0, 0, 1, 1, 0, 0]),
        ("offset delta 1", &[12, 0, 0, 2, 1, 1, 0]),
        ("key length -2", &[12, 0, 0, 0, 3, 1, 0]),
        ("header count -1", &[12, 0, 0, 0, 1, 1, 1]),
        ("null header name", &[16, 0, 0, 0, 1, 1, 2, 1, 1]),
        ("six-byte varint", &[22, 0, 0, 0x80, 0x80, 0x80, 0x80, 0x80, 0, 1, 1, 0]),
    ] {
        assert_eq!(refusal(record), Some(InvalidRecord), "{fault}");
    }
}

#[test]
fn a_payload_that_is_cut_or_extended_is_refused_under_every_codec() {
    for &packing in PACKINGS {
        let batch = pack(&records(THREE, None), packing);
        let payload = &batch[HEADER_BYTES..];
        let extended = [payload, b"more"].concat();
        for payload in (0..payload.len()).map(|cut| &payload[..cut]).chain([&extended[..]]) {
            let refusal = refusal(&with_payload(&batch, payload), &RULES);
            assert_eq!(refusal, Some(InvalidRecord), "{packing:?}, {} bytes", payload.len());
        }
        assert_eq!(refusal(&batch, &RULES), None, "{packing:?} after failures");
    }
}

#[test]
fn gzip_members_and_zstd_frames_may_follow_each_other() {
    let plain = batch(THREE, None);
    let gzip = |part: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(part).unwrap();
        encoder.finish().unwrap()
    };
    let zstd = |part: &[u8]| zstd::encode_all(part, 1).unwrap();
    let members = recompress(&plain, Compression::Gzip, |plain| plain.chunks(9).flat_map(gzip).collect());
    let frames = recompress(&plain, Compression::Zstd, |plain| plain.chunks(9).flat_map(zstd).collect());
    assert_eq!((refusal(&members, &RULES), refusal(&frames, &RULES)), (None, None));
}

#[test]
fn lz4_with_linked_blocks_is_refused_because_java_cannot_read_it() {
    use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};
    for (mode, expected) in [(BlockMode::Independent, None), (BlockMode::Linked, Some(InvalidRecord))] {
        let batch = recompress(&batch(THREE, None), Compression::Lz4, |plain| {
            let info = FrameInfo::new().block_mode(mode).content_checksum(true);
            let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        });
        assert_eq!(refusal(&batch, &RULES), expected);
    }
}

#[test]
fn a_compression_bomb_is_too_large_under_every_codec() {
    let bomb = records(&[(0, &vec![0; output_limit_bytes(0)])], None);
    for &packing in &PACKINGS[1..] {
        assert_eq!(refusal(&pack(&bomb, packing), &RULES), Some(MessageTooLarge), "{packing:?}");
    }
}

#[test]
fn a_codec_may_declare_a_large_window_but_not_fill_it() {
    let small = recompress(&batch(THREE, None), Compression::Zstd, zstd_with_window(27));
    assert_eq!(refusal(&small, &RULES), None);

    let large = records(&[(0, &vec![0; window_limit_bytes(0)])], None);
    let zstd = |log| recompress(&encode(&large, Compression::None), Compression::Zstd, zstd_with_window(log));
    assert_eq!(refusal(&zstd(23), &RULES), None);
    assert_eq!(refusal(&zstd(27), &RULES), Some(MessageTooLarge));
    assert_eq!(refusal(&encode(&large, Compression::Snappy), &RULES), None);
    assert_eq!(refusal(&pack(&large, Packing::RawSnappy), &RULES), Some(MessageTooLarge));
}

#[test]
fn a_snappy_block_is_not_believed_about_its_size() {
    let four_gib = |_: &[u8]| vec![0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0];
    let batch = recompress(&batch(THREE, None), Compression::Snappy, four_gib);
    assert_eq!(refusal(&batch, &RULES), Some(InvalidRecord));
}

proptest! {
    #[test]
    fn a_valid_batch_is_admitted_unchanged(records in any_records(), packing in select(PACKINGS)) {
        let sent = pack(&records, packing);
        let mut batch = sent.clone();
        prop_assert_eq!(admit(&mut batch, &RULES), Ok(()));
        prop_assert!(batch == sent);

        stamp(&mut batch, Offset(50), LeaderEpoch(3));
        let read = RecordBatchDecoder::decode(&mut batch).unwrap().records;
        prop_assert_eq!(read.len(), records.len());
        for (read, sent) in read.iter().zip(&records) {
            prop_assert_eq!((read.offset, read.partition_leader_epoch), (50 + sent.offset, 3));
        }
    }

    #[test]
    fn a_time_lookup_finds_the_first_record_that_is_late_enough(
        records in any_records(), packing in select(PACKINGS), near: Index, nudge in -1..=1i64,
    ) {
        let mut batch = pack(&records, packing);
        stamp(&mut batch, Offset(50), LeaderEpoch(0));
        let time = near.get(&records).timestamp + nudge;
        let first = records.iter().find(|record| record.timestamp >= time);
        let expected = first.map(|record| (Offset(50 + record.offset), record.timestamp));
        prop_assert_eq!(find_timestamp(&batch, Offset(0), time), Ok(expected));
    }

    #[test]
    fn a_mangled_batch_with_a_valid_checksum_is_refused_or_readable(
        records in any_records(), packing in select(PACKINGS), edits in vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut batch = pack(&records, packing);
        for (at, byte) in edits {
            *at.get_mut(&mut batch) = byte;
        }
        seal(&mut batch);
        let lookup = find_timestamp(&batch, Offset(0), i64::MIN);
        if admit(&mut batch, &RULES).is_ok() {
            prop_assert!(matches!(lookup, Ok(Some((Offset(0), _)))));
            prop_assert!(find_timestamp(&batch, Offset(0), verify(&batch).unwrap().max_timestamp()).is_ok());
        }
    }

    #[test]
    fn random_bytes_are_refused_as_a_batch_and_as_its_records(
        noise in vec(any::<u8>(), 0..200), packing in select(PACKINGS), kept in 0..20usize,
    ) {
        prop_assert!(refusal(&noise, &RULES).is_some());
        // The start of a real payload takes the noise past the codec's magic.
        let real = pack(&records(THREE, None), packing);
        let payload = [&real[HEADER_BYTES..][..kept], &noise].concat();
        prop_assert!(refusal(&with_payload(&real, &payload), &RULES).is_some());
    }
}

type Content = (i64, i64, Option<Bytes>, Option<Bytes>);

fn decoded(batch: &[u8]) -> Vec<Content> {
    let records = RecordBatchDecoder::decode(&mut Bytes::copy_from_slice(batch)).unwrap().records;
    records.into_iter().map(|record| (record.offset, record.timestamp, record.key, record.value)).collect()
}

proptest! {
    #[test]
    fn what_is_read_and_built_again_in_any_codec_is_the_same(
        records in any_records(), packing in select(PACKINGS), codec in 0..5u8, other in 0..5u8,
    ) {
        let batch = pack(&records, packing);
        let mut reader = Records::open(&batch).unwrap();
        let mut builder = Builder::new(Codec::numbered(codec).unwrap());
        while let Some(record) = reader.next().unwrap() {
            let headers = Vec::from_iter(record.headers.iter());
            builder.push(record.timestamp_ms, record.key, record.value, &headers);
        }
        let built = builder.finish();
        let mut again = super::recompress(&built, Codec::numbered(other).unwrap(), Some(1)).unwrap();
        prop_assert_eq!(admit(&mut again, &RULES), Ok(()));
        prop_assert_eq!(decoded(&built), decoded(&batch));
        prop_assert_eq!(decoded(&again), decoded(&batch));
    }

    #[test]
    fn a_sieved_batch_has_the_chosen_records_at_their_offsets(
        records in any_records(), packing in select(PACKINGS), choices: u64,
    ) {
        let batch = pack(&records, packing);
        let chosen = |offset: i64| (choices | 1) >> (offset % 64) & 1 == 1;
        let (mut keys, mut sieve) = (sieve::Keys::open(&batch).unwrap(), sieve::Sieve::open(&batch).unwrap());
        for record in &records {
            let mut key = Vec::new();
            let outline = keys.next(|part| key.extend_from_slice(part)).unwrap().unwrap();
            prop_assert_eq!(outline.has_key.then_some(&key[..]), record.key.as_deref());
            prop_assert_eq!((outline.offset.0, outline.is_tombstone), (record.offset, record.value.is_none()));
            sieve.pass(chosen(record.offset)).unwrap();
        }
        let sieved = sieve.finish();
        let mut expected = decoded(&batch);
        expected.retain(|record| chosen(record.0));
        let header = verify(&sieved).unwrap();
        prop_assert_eq!(header.next_offset().0, records.len() as i64);
        prop_assert_eq!(header.max_timestamp(), expected.iter().fold(-1, |max, record| record.1.max(max)));
        prop_assert_eq!(decoded(&sieved), expected);
    }
}

#[test]
fn records_larger_than_every_buffer_pass_through_each_codec() {
    let value: Vec<u8> = (0..200_000u32).map(|index| (index % 251) as u8).collect();
    let plain = batch(&[(1, &value), (2, &value)], None);
    for number in 0..5 {
        let packed = super::recompress(&plain, Codec::numbered(number).unwrap(), None).unwrap();
        assert_eq!(decoded(&packed), decoded(&plain));
        assert_eq!(Records::open(&packed).unwrap().next().unwrap().unwrap().value, Some(&value[..]));
    }
}
