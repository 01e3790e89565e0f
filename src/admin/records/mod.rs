//! Reads records outside any group: where to start, which batches to show, and a page at a time.

mod cursor;
mod page;
mod scan;
mod shown;

use super::{Error, Result};
use crate::client::{Aborted, Client, Offsets, Place, TopicPartition};
use crate::record::Header;
pub(crate) use cursor::Cursor;
pub(crate) use page::{Origin, RecordPage, Wanted, read};

/// Where to read a partition from, if no commit says.
#[derive(Clone, Copy)]
pub(crate) enum Start {
    Earliest,
    Latest,
    Time(i64),
    At(i64),
    BeforeEnd(i64),
}

pub(crate) fn resolve(client: &mut Client, partitions: &[TopicPartition], start: Start) -> Result<Offsets> {
    let mut offsets = match start {
        Start::Earliest | Start::At(_) => client.offsets(partitions, Place::Start)?,
        Start::Latest | Start::BeforeEnd(_) => client.offsets(partitions, Place::End)?,
        Start::Time(time_ms) => client.offsets(partitions, Place::Time(time_ms))?,
    };
    if let Start::BeforeEnd(count) = start {
        for (partition, first) in client.offsets(partitions, Place::Start)? {
            offsets.entry(partition).and_modify(|end| *end = end.saturating_sub(count).max(first));
        }
    }
    if let (Start::At(offset), [partition]) = (start, partitions) {
        let (first, end) = range(client, partition)?;
        if !(first..=end).contains(&offset) {
            return Err(Error::Invalid(format!(
                "there is no offset {offset} in {partition}: give one from {first} to {end}"
            )));
        }
        offsets.insert(partition.clone(), offset);
    }
    Ok(offsets)
}

pub(crate) fn range(client: &mut Client, partition: &TopicPartition) -> Result<(i64, i64)> {
    let only = std::slice::from_ref(partition);
    Ok((client.offsets(only, Place::Start)?[partition], client.offsets(only, Place::End)?[partition]))
}

/// The whole batches of a fetch: the offset after each, and its bytes unless it is a marker or is aborted.
pub(crate) fn batches(mut bytes: &[u8], mut aborted: Aborted) -> impl Iterator<Item = (i64, Option<&[u8]>)> {
    std::iter::from_fn(move || {
        let header = Header::parse(bytes).filter(|header| header.size_bytes() <= bytes.len())?;
        let batch = bytes.split_off(..header.size_bytes())?;
        let is_hidden = aborted.covers(header, batch) || header.is_control();
        Some((header.next_offset().0, (!is_hidden).then_some(batch)))
    })
}
