//! One page of a topic's records, merged by time over its partitions.

use std::collections::{BTreeMap, HashMap};

use regex::bytes::{Regex, RegexBuilder};
use serde::Serialize;
use utoipa::ToSchema;

use super::scan::Scan;
use super::shown::ShownRecord;
use super::{Cursor, Start, resolve};
use crate::admin::{Error, Result};
use crate::client::{Client, Offsets, Place, TopicPartition};
use crate::record::Record;

const MAX_RECORDS: usize = 1_000;
/// A cursor has an offset for each, and must fit in a URL.
const MAX_PARTITIONS: usize = 1_000;
const MAX_SEARCH_BYTES: usize = 256;
/// Each record that a page may have gets an equal share.
const PAGE_BYTES: usize = 4 << 20;
/// For a record that is asked for alone.
const RECORD_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(crate) enum Origin {
    /// Backward from the end.
    Newest,
    Start(Start),
    Cursor(Cursor),
}

#[derive(Clone)]
pub(crate) struct Wanted {
    pub(crate) topic: String,
    pub(crate) partition: Option<i32>,
    pub(crate) origin: Origin,
    pub(crate) limit: usize,
    pub(crate) search: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct RecordPage {
    /// The oldest first.
    records: Vec<ShownRecord>,
    /// Where to go on forward.
    pub(crate) cursor: String,
    /// Whether the cursor is at the end of every partition that has a leader.
    at_end: bool,
    /// The records that were looked at.
    pub(crate) scanned: u64,
    /// Whether a limit on bytes or time ended the scan.
    cut_short: bool,
    /// The partitions that are left out for want of a leader.
    unavailable: Vec<i32>,
}

impl RecordPage {
    /// Whether only a new record could give the reader anything.
    pub(crate) fn is_idle(&self) -> bool {
        self.at_end && !self.cut_short && self.records.is_empty()
    }
}

/// Time, partition and offset.
type Rank = (i64, i32, i64);
type Ranked = BTreeMap<Rank, ShownRecord>;

pub(crate) fn read(client: &mut Client, wanted: &Wanted) -> Result<RecordPage> {
    let sieve = Sieve::new(wanted)?;
    let topic = client.topic(&wanted.topic)?;
    let partitions = topic.select(wanted.partition.as_slice())?;
    check(&partitions, wanted)?;
    let led = topic.led_partitions().filter(|led| wanted.partition.is_none_or(|only| only == led.index));
    let ends = client.available_ends(&Vec::from_iter(led))?;
    let available = Vec::from_iter(ends.keys().cloned());
    // Where a partition stays if it has no leader, and starts if the origin is a cursor.
    let known = |place: usize| match &wanted.origin {
        Origin::Cursor(Cursor(offsets)) => offsets.get(place).copied().unwrap_or(Some(0)),
        Origin::Start(Start::Earliest) => Some(0),
        Origin::Start(Start::At(offset)) => Some(*offset),
        _ => None,
    };
    let mut next = match wanted.origin {
        Origin::Newest => ends.clone(),
        Origin::Start(start) => resolve(client, &available, start)?,
        Origin::Cursor(_) => {
            Offsets::from_iter(partitions.iter().enumerate().filter_map(|(place, partition)| {
                let end = *ends.get(partition)?;
                Some((partition.clone(), known(place).map_or(end, |offset| offset.min(end))))
            }))
        }
    };
    let mut scan = Scan::start();
    let found = match wanted.origin {
        Origin::Newest => sieve.newest(client, &mut scan, &ends)?,
        _ => sieve.oldest(client, &mut scan, &mut next, &ends)?,
    };
    let cursor = partitions.iter().enumerate().map(|(place, one)| next.get(one).copied().or(known(place)));
    Ok(RecordPage {
        records: found.into_values().collect(),
        cursor: Cursor(cursor.collect()).to_string(),
        at_end: ends.iter().all(|(partition, end)| next[partition] >= *end),
        scanned: scan.records,
        cut_short: scan.is_cut_short,
        unavailable: partitions.iter().filter(|one| !ends.contains_key(one)).map(|one| one.index).collect(),
    })
}

fn check(partitions: &[TopicPartition], wanted: &Wanted) -> Result<()> {
    let (name, count) = (&wanted.topic, partitions.len());
    Err(Error::Invalid(match &wanted.origin {
        _ if count > MAX_PARTITIONS => {
            format!(
                "topic {name:?} has {count} partitions, and a page merges at most {MAX_PARTITIONS}: name one"
            )
        }
        Origin::Start(Start::At(_)) if count > 1 => "an offset belongs to one partition: name it".into(),
        Origin::Cursor(Cursor(offsets)) if offsets.len() > count => {
            "the cursor is from a page of another topic, or of more partitions".into()
        }
        _ => return Ok(()),
    }))
}

/// Picks the records of a page. It never holds many more than the page will.
struct Sieve {
    limit: usize,
    needle: Option<Regex>,
}

impl Sieve {
    fn new(wanted: &Wanted) -> Result<Sieve> {
        if !(1..=MAX_RECORDS).contains(&wanted.limit) {
            return Err(Error::Invalid(format!("the limit must be from 1 to {MAX_RECORDS}")));
        }
        let search = wanted.search.as_deref().filter(|text| !text.is_empty());
        if search.is_some_and(|text| text.len() > MAX_SEARCH_BYTES) {
            return Err(Error::Invalid(format!(
                "the text to search for has more than {MAX_SEARCH_BYTES} bytes"
            )));
        }
        let needle = search.map(|text| {
            RegexBuilder::new(&regex::escape(text)).case_insensitive(true).build().expect("a short literal")
        });
        Ok(Sieve { limit: wanted.limit, needle })
    }

    fn show(&self, partition: &TopicPartition, record: &Record) -> Option<ShownRecord> {
        let headers = record.headers.iter().flat_map(|(key, value)| [Some(key), value]);
        let mut parts = [record.key, record.value].into_iter().chain(headers).flatten();
        let matches = self.needle.as_ref().is_none_or(|needle| parts.any(|part| needle.is_match(part)));
        let room_bytes = if self.limit == 1 { RECORD_BYTES } else { PAGE_BYTES / self.limit };
        matches.then(|| ShownRecord::new(partition.index, record, room_bytes))
    }

    /// The first matches from `next` on. Leaves `next` before the first record of each partition that it passes over.
    fn oldest(
        &self,
        client: &mut Client,
        scan: &mut Scan,
        next: &mut Offsets,
        ends: &Offsets,
    ) -> Result<Ranked> {
        let (mut kept, mut clocks, mut dropped) = (Ranked::new(), HashMap::new(), HashMap::new());
        scan.walk(client, next, ends, &mut |partition, record| {
            // A partition's time never runs back, so what is kept of it has no gaps.
            let clock = clocks.entry(partition.index).or_insert(i64::MIN);
            *clock = record.timestamp_ms.max(*clock);
            let rank = (*clock, partition.index, record.offset.0);
            if kept.len() == self.limit && kept.last_key_value().is_some_and(|(last, _)| rank > *last) {
                return false;
            }
            kept.extend(self.show(partition, record).map(|shown| (rank, shown)));
            if kept.len() > self.limit {
                dropped.extend(kept.pop_last().map(|((_, index, offset), _)| (index, offset)));
            }
            true
        })?;
        for (partition, at) in next {
            *at = dropped.get(&partition.index).copied().unwrap_or(*at);
        }
        Ok(kept)
    }

    /// The last matches. A log can only be read forward, so this reads ever longer stretches, each before the last.
    fn newest(&self, client: &mut Client, scan: &mut Scan, ends: &Offsets) -> Result<Ranked> {
        let starts = client.offsets(&Vec::from_iter(ends.keys().cloned()), Place::Start)?;
        let (mut kept, mut upper, is_merged) = (Ranked::new(), ends.clone(), ends.len() > 1);
        let mut length = self.limit.div_ceil(ends.len().max(1)) as i64;
        while !upper.is_empty() {
            let before = |(one, end): (&TopicPartition, &i64)| (one.clone(), (end - length).max(starts[one]));
            let mut lower = Offsets::from_iter(upper.iter().map(before));
            let (mut found, mut firsts) = (Ranked::new(), HashMap::new());
            scan.walk(client, &mut lower.clone(), &upper, &mut |partition, record| {
                let rank =
                    (if is_merged { record.timestamp_ms } else { 0 }, partition.index, record.offset.0);
                firsts.entry(partition.index).or_insert(rank);
                found.extend(self.show(partition, record).map(|shown| (rank, shown)));
                self.drop_oldest(&mut found);
                true
            })?;
            if scan.is_cut_short {
                // The stretch lacks its newest records, so it is only better than nothing.
                return Ok(if kept.is_empty() { found } else { kept });
            }
            kept.append(&mut found);
            self.drop_oldest(&mut kept);
            let bar = kept.keys().next().filter(|_| kept.len() == self.limit);
            let is_outranked = |index| firsts.get(&index).zip(bar).is_some_and(|(first, bar)| first <= bar);
            lower.retain(|partition, at| *at > starts[partition] && !is_outranked(partition.index));
            (upper, length) = (lower, length.saturating_mul(2));
        }
        Ok(kept)
    }

    fn drop_oldest(&self, ranked: &mut Ranked) {
        while ranked.len() > self.limit {
            ranked.pop_first();
        }
    }
}
