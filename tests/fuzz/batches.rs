//! A byte that chooses the topic's rules and a codec, and then a record batch.

use super::Target;
use crate::record::sieve::{Keys, Sieve};
use crate::record::{
    self, Builder, Codec, Damage, HEADER_BYTES, Header, Marker, Recompression, Records, Rules,
};
use crate::types::{Offset, ProducerId};

/// A record may decompress to 64 MiB, in a vector that doubles, and is held for comparison.
pub(super) const BATCH: Target = Target { run, seeds, memory_mib: 512 };

/// A record's offset, its timestamp, and its key, value and headers.
type Content = (Offset, i64, Vec<Option<Vec<u8>>>);

/// Sets the length and the checksum of whatever is long enough for a batch.
pub(crate) fn seal(batch: &mut [u8]) {
    if batch.len() >= HEADER_BYTES {
        let (length, crc) = (batch.len() as i32 - 12, record::crc32c(&batch[21..]));
        batch[8..12].copy_from_slice(&length.to_be_bytes());
        batch[17..21].copy_from_slice(&crc.to_be_bytes());
    }
}

fn run(input: &[u8]) {
    let Some((&choice, raw)) = input.split_first() else { return };
    let rules = Rules {
        max_bytes: 1 << 20,
        now_ms: 1000,
        log_append_time: choice & 0x10 != 0,
        before_max_ms: if choice & 0x20 != 0 { 500 } else { i64::MAX },
        after_max_ms: if choice & 0x20 != 0 { 500 } else { i64::MAX },
        allow_zstd: choice & 0x40 == 0,
        needs_keys: choice & 0x80 != 0,
    };
    let mut sent = raw.to_vec();
    // Both with the length that it claims, and with a true one.
    let _ = record::admit(&mut sent, &rules);
    seal(&mut sent);
    let mut batch = sent.clone();
    if record::admit(&mut batch, &rules).is_err() {
        assert_eq!(batch, sent, "a rejected batch is left as it was");
        // A follower and a scan check only the checksum, so the readers can meet such a batch too.
        let _ = (read(&batch), Marker::parse(&batch), keys(&batch), sift(&batch));
        let _ = record::find_timestamp(&batch, Offset(1), 0);
        return;
    }

    let header = Header::parse(&batch).unwrap();
    let records = read(&batch).expect("an admitted batch can be read");
    assert!(records.iter().map(|it| it.0.0).eq(0..header.next_offset().0));
    let latest = records.iter().find(|it| it.1 == header.max_timestamp()).map(|it| (it.0, it.1));
    assert!(records.iter().all(|it| it.1 <= header.max_timestamp()));
    assert_eq!(record::find_timestamp(&batch, Offset(0), header.max_timestamp()), Ok(latest));
    assert_eq!(keys(&batch), Ok(records.iter().map(|it| it.2[0].clone()).collect()));
    assert_eq!(read(&sift(&batch).unwrap()), Ok(records.iter().step_by(2).cloned().collect()));

    let Ok(codec) = Codec::numbered(choice & 0x0f) else { return };
    let mut work = Recompression::new(&batch, codec, 1, usize::MAX).unwrap();
    while work.step().unwrap() {}
    assert_eq!(read(&work.finish().unwrap()), Ok(records));
}

fn read(batch: &[u8]) -> Result<Vec<Content>, Damage> {
    let (mut records, mut all) = (Records::open(batch)?, Vec::new());
    while let Some(record) = records.next()? {
        let headers = record.headers.iter().flat_map(|(name, value)| [Some(name), value]);
        let fields = [record.key, record.value].into_iter().chain(headers);
        all.push((record.offset, record.timestamp_ms, fields.map(|it| it.map(<[u8]>::to_vec)).collect()));
    }
    Ok(all)
}

fn keys(batch: &[u8]) -> Result<Vec<Option<Vec<u8>>>, Damage> {
    let (mut keys, mut all, mut key) = (Keys::open(batch)?, Vec::new(), Vec::new());
    while let Some(outline) = keys.next(|part| key.extend_from_slice(part))? {
        all.push(Some(std::mem::take(&mut key)).filter(|_| outline.has_key));
    }
    Ok(all)
}

/// Keeps every other record, as compaction might.
fn sift(batch: &[u8]) -> Result<Vec<u8>, Damage> {
    let (count, mut sieve) = (keys(batch)?.len(), Sieve::open(batch)?);
    (0..count.max(1)).try_for_each(|index| sieve.pass(index % 2 == 0))?;
    Ok(sieve.finish())
}

fn seeds() -> Vec<Vec<u8>> {
    let batch = |number: u8| {
        let mut builder = Builder::new(Codec::numbered(number).unwrap());
        builder.push(
            1000,
            Some(b"key"),
            Some(b"value value value"),
            &[(b"name", Some(b"text")), (b"", None)],
        );
        builder.push(900, Some(b"key"), None, &[]);
        builder.push(1100, None, Some(b""), &[]);
        [&[(number + 1) % 5], &builder.finish()[..]].concat()
    };
    let marker = Marker { producer: ProducerId(1), epoch: 0, commit: true, coordinator_epoch: 0 };
    (0..5).map(batch).chain([[&[0], &marker.batch(0)[..]].concat()]).collect()
}
