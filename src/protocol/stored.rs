//! What the records of the coordinators' topics are made of.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::protocol::StrBytes;

use super::{Malformed, Reader, Writer};

pub(crate) const KEY: Writer = Writer { flexible: false, topic_ids: false };
pub(crate) const VALUE: Writer = Writer { flexible: true, topic_ids: false };

type Result<T> = std::result::Result<T, Malformed>;

/// Ends a struct with those of `tags` that have a value.
pub(crate) fn put_tags(out: &mut BytesMut, tags: &[(u32, Option<&[u8]>)]) {
    let present = || tags.iter().filter_map(|&(tag, value)| Some((tag, value?)));
    Writer::varint(out, present().count());
    for (tag, value) in present() {
        Writer::varint(out, tag as usize);
        Writer::varint(out, value.len());
        out.put_slice(value);
    }
}

/// Reads the end of a struct, and finds the values of the `wanted` tags.
pub(crate) fn tags<'a, const N: usize>(
    from: &mut Reader<'a>,
    wanted: [u32; N],
) -> Result<[Option<Reader<'a>>; N]> {
    let mut found = [const { None }; N];
    for _ in 0..from.varint()? {
        let (tag, size_bytes) = (from.varint()?, from.varint()?);
        let value = from.take(size_bytes as usize)?;
        if let Some(place) = wanted.iter().position(|&known| known == tag) {
            found[place] = Some(Reader::new(value, true));
        }
    }
    Ok(found)
}

pub(crate) fn long(from: &mut Reader<'_>) -> Result<i64> {
    from.array().map(i64::from_be_bytes)
}

/// An array that the broker wrote.
pub(crate) fn list<'a, T>(
    from: &mut Reader<'a>,
    item: impl Fn(&mut Reader<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    (0..from.length()?.unwrap_or(0)).map(|_| item(from)).collect()
}

pub(crate) fn optional_text(from: &mut Reader<'_>) -> Result<Option<StrBytes>> {
    let text = from.string()?.map(|bytes| StrBytes::from_utf8(Bytes::copy_from_slice(bytes)));
    text.transpose().map_err(|_| Malformed::Field("a string that is not UTF-8"))
}

pub(crate) fn text(from: &mut Reader<'_>) -> Result<StrBytes> {
    optional_text(from).map(Option::unwrap_or_default)
}
