//! The lag of the groups that this broker coordinates, so that a cluster reports each group once.
//!
//! The partitions' ends are on other brokers, so it takes requests. They are made with the scraper's rights, only
//! when one asks, and far less often than it may ask.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hashlink::LruCache;

use crate::client::{self, Client, Offsets, TopicPartition};
use crate::http::caller::Identity;
use crate::http::{Caller, Phase, State};
use crate::types::{BrokerId, WireNodeId};

/// From the end of one measurement for a scraper to the start of the next.
const INTERVAL: Duration = Duration::from_secs(10);
/// A scrape that would wait longer gives the last measurement.
const SCRAPE_WAIT: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// No further group is read after this long.
const READING_TIME: Duration = Duration::from_secs(5);
const MAX_SCRAPERS: usize = 16;
const MAX_GROUPS: usize = 5_000;
const MAX_OFFSETS: usize = 100_000;
const MAX_SERIES: usize = 1_000;
/// A name that was cut could be another group's.
const MAX_NAME_BYTES: usize = 255;
/// So that no request keeps a shard for long.
const PARTITIONS_PER_REQUEST: usize = 250;

#[derive(Default)]
pub(super) struct Lags {
    /// The largest first.
    pub(super) series: Vec<Lag>,
    pub(super) is_complete: bool,
}

pub(super) struct Lag {
    pub(super) group: String,
    pub(super) topic: String,
    pub(super) records: i64,
}

pub(in crate::http) struct LagCache(Mutex<LruCache<Identity, Entry>>);

struct Entry {
    latest: Option<(Instant, Arc<Lags>)>,
    is_measuring: bool,
}

impl LagCache {
    pub(in crate::http) fn new() -> LagCache {
        LagCache(Mutex::new(LruCache::new(MAX_SCRAPERS)))
    }

    fn lock(&self) -> MutexGuard<'_, LruCache<Identity, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether it falls to this call to measure.
    fn begin(&self, scraper: &Identity) -> bool {
        let mut entries = self.lock();
        let latest = match entries.get(scraper) {
            None => None,
            Some(Entry { is_measuring: true, .. }) => return false,
            Some(Entry { latest: Some((ended, _)), .. }) if ended.elapsed() < INTERVAL => return false,
            Some(entry) => entry.latest.clone(),
        };
        entries.insert(scraper.clone(), Entry { latest, is_measuring: true });
        true
    }
}

/// None on a node that coordinates nothing, and until the first measurement ends.
pub(super) async fn current(state: &State, caller: &Caller) -> Option<Arc<Lags>> {
    if !state.config.cluster.is_broker || state.phase() != Phase::Serving {
        return None;
    }
    if state.lags.begin(caller.identity()) {
        // A task of its own, which outlasts a scrape that does not wait for it.
        let measuring = tokio::spawn(refresh(state.clone(), caller.within(CALL_TIMEOUT)));
        let _ = tokio::time::timeout(SCRAPE_WAIT, measuring).await;
    }
    Some(state.lags.lock().peek(caller.identity())?.latest.as_ref()?.1.clone())
}

async fn refresh(state: State, caller: Caller) {
    let broker = state.config.node_id;
    let lags = caller.run(move |client| measure(client, broker)).await.unwrap_or_else(|error| {
        tracing::debug!("cannot measure consumer lag: {}", error.message);
        Lags::default()
    });
    let entry = Entry { latest: Some((Instant::now(), Arc::new(lags))), is_measuring: false };
    state.lags.lock().insert(caller.identity().clone(), entry);
}

fn measure(client: &mut Client, broker: BrokerId) -> client::Result<Lags> {
    let (groups, mut is_complete) = commits(client, broker)?;
    // The ends come second, so that no commit lies beyond its end.
    let ends = ends(client, groups.iter().flat_map(|(_, offsets)| offsets.keys()).collect())?;
    let mut sums = BTreeMap::<(&str, &str), Option<i64>>::new();
    for (group, offsets) in &groups {
        for (partition, committed) in offsets {
            let Some(end) = ends.get(partition) else { continue };
            // A sum without one of its partitions would look like progress.
            let sum = sums.entry((group, &partition.topic)).or_insert(Some(0));
            *sum = sum.zip(*end).map(|(sum, end)| sum.saturating_add((end - committed).max(0)));
        }
    }
    let mut known = Vec::from_iter(sums.iter().filter_map(|(names, sum)| Some((names, (*sum)?))));
    known.sort_by_key(|(_, records)| Reverse(*records));
    known.truncate(MAX_SERIES);
    is_complete &= known.len() == sums.len();
    let series = known.into_iter().map(|(&(group, topic), records)| Lag {
        group: group.to_owned(),
        topic: topic.to_owned(),
        records,
    });
    Ok(Lags { series: series.collect(), is_complete })
}

/// What the broker's groups have committed, and whether that is all of them.
fn commits(client: &mut Client, broker: BrokerId) -> client::Result<(Vec<(String, Offsets)>, bool)> {
    let listed =
        client.list_groups_of(&|node| WireNodeId::split(node).is_some_and(|(id, _)| id == broker))?;
    let (mut groups, mut room, deadline) = (Vec::new(), MAX_OFFSETS, Instant::now() + READING_TIME);
    let wanted = listed.iter().filter(|group| group.name.len() <= MAX_NAME_BYTES).take(MAX_GROUPS);
    for group in wanted.take_while(|_| Instant::now() < deadline) {
        // One that the scraper may not describe, or that is moving away, does not hide the others.
        if let Ok(offsets) = client.committed(&group.name)
            && offsets.len() <= room
        {
            room -= offsets.len();
            groups.push((label(&group.name), offsets));
        }
    }
    let is_complete = groups.len() == listed.len();
    Ok((groups, is_complete))
}

/// The text format passes control characters on, and people read it in terminals. Backslashes count too, so
/// that no two names give one label.
fn label(group: &str) -> String {
    let is_odd = group.contains(|c: char| c.is_control() || c == '\\');
    if is_odd { group.escape_debug().to_string() } else { group.to_owned() }
}

/// Leaves out the partitions that no longer exist. One whose leader does not say has None.
fn ends(
    client: &mut Client,
    wanted: BTreeSet<&TopicPartition>,
) -> client::Result<BTreeMap<TopicPartition, Option<i64>>> {
    let mut ends = BTreeMap::new();
    let wanted = Vec::from_iter(wanted);
    for chunk in wanted.chunks(PARTITIONS_PER_REQUEST) {
        let mut names = Vec::from_iter(chunk.iter().map(|partition| partition.topic.as_str()));
        names.dedup();
        let topics = client.existing_topics(&names)?;
        let is_wanted = |partition: &TopicPartition| chunk.binary_search(&partition).is_ok();
        let led = Vec::from_iter(topics.iter().flat_map(|topic| topic.led_partitions()).filter(is_wanted));
        let found = client.available_ends(&led)?;
        for partition in topics.iter().flat_map(|topic| topic.all_partitions()).filter(is_wanted) {
            let end = found.get(&partition).copied();
            ends.insert(partition, end);
        }
    }
    Ok(ends)
}
