//! Says why a partition's oldest data is still there, and when it goes. It reads no file.

use std::time::{Duration, UNIX_EPOCH};

use super::partition::{Inner, Partition};
use super::policy::{Compaction, Policy};
use super::state::Segment;
use crate::types::Offset;

/// The end of the year 9999. Later times stand for never.
const LAST_TIME_MS: i64 = 253_402_300_799_000;

pub(crate) struct Explanation {
    pub(crate) segments: usize,
    pub(crate) reason: String,
    /// When the oldest segment expires if nothing more is written. The first check after that removes it.
    pub(crate) goes_at_ms: Option<i64>,
    pub(crate) trouble: Option<String>,
}

impl Partition {
    pub(crate) fn explain(&self, policy: &Policy, now_ms: i64) -> Explanation {
        let inner = self.inner.borrow();
        let (mut reasons, mut goes_at_ms) = (Vec::new(), None);
        match inner.state.spans().next().filter(|(oldest, _)| oldest.size_bytes > 0) {
            None => reasons.push("the partition is empty".to_owned()),
            Some((oldest, end)) => {
                goes_at_ms = retention(&inner, policy, (oldest, end), now_ms, &mut reasons);
                reasons.extend(policy.compaction.map(|rules| compaction(&inner, policy, &rules, now_ms)));
            }
        }
        if reasons.is_empty() {
            reasons.push("cleanup.policy, retention.ms and retention.bytes set no limit".to_owned());
        }
        let troubles =
            ["retention", "compaction"].into_iter().zip(&inner.troubles).filter_map(|(chore, trouble)| {
                let trouble = trouble.as_ref()?;
                let (failures, retry) = (trouble.failures, time(trouble.retry_at_ms));
                Some(format!(
                    "{chore} failed (attempt {failures}, the next after {retry}): {}",
                    trouble.message
                ))
            });
        let trouble = troubles.reduce(|first, second| format!("{first}; {second}"));
        Explanation { segments: inner.state.segments.len(), reason: reasons.join("; "), goes_at_ms, trouble }
    }
}

fn retention(
    inner: &Inner,
    policy: &Policy,
    (oldest, end): (&Segment, Offset),
    now_ms: i64,
    reasons: &mut Vec<String>,
) -> Option<i64> {
    let state = &inner.state;
    let segment = format!("the oldest segment (offsets {} to {})", oldest.base, end + -1);
    if policy.expired(state, now_ms) > 0 {
        reasons.push(format!("{segment} has expired, and goes at the next retention check"));
        return Some(now_ms);
    }
    if policy.excess_bytes(state).is_some() {
        reasons
            .push(format!("{segment} is far over retention.bytes, and is cut at the next retention check"));
        return Some(now_ms);
    }
    if state.start > oldest.base {
        reasons.push(format!(
            "records before offset {} are deleted, and take space until their segment goes",
            state.start
        ));
    }
    if let Some(retention_ms) = policy.retention_ms {
        let since = if oldest.max_timestamp_ms > oldest.appended_ms {
            format!(
                "its last append, {}, since it has a later timestamp, {}",
                time(oldest.appended_ms),
                time(oldest.max_timestamp_ms)
            )
        } else {
            format!("its newest record, {}", time(oldest.newest_ms()))
        };
        reasons.push(format!("retention.ms={retention_ms} keeps {segment}, counted from {since}"));
    }
    if let Some(limit_bytes) = policy.retention_bytes {
        let rest_bytes = state.size_bytes() - oldest.size_bytes;
        reasons.push(format!(
            "retention.bytes={limit_bytes} lets {segment} go once the later ones hold that much, and they hold {rest_bytes}"
        ));
    }
    policy.retention_ms.map(|ms| oldest.newest_ms().saturating_add(ms)).filter(|&ms| ms <= LAST_TIME_MS)
}

fn compaction(inner: &Inner, policy: &Policy, rules: &Compaction, now_ms: i64) -> String {
    let (state, first_dirty) = (&inner.state, inner.state.first_dirty());
    let backlog = rules.backlog(state, now_ms);
    let stable = state.stable();
    let holds_back = state.closed_spans().any(|(_, end)| end > stable && end <= state.committed);
    let holder =
        state.open().and_then(|open| open.earliest()).filter(|&(first, _)| holds_back && first <= stable);
    let progress = if rules.is_due(state, &backlog, inner.replicated.everywhere, now_ms) {
        format!("it is due from offset {first_dirty} on")
    } else if backlog.oldest_dirty.is_some() {
        let (ratio, least) = (backlog.dirty_ratio(), rules.min_dirty_ratio);
        format!(
            "from offset {first_dirty} on it waits for min.cleanable.dirty.ratio={least}, and is at {ratio:.2}"
        )
    } else if let Some(young) = backlog.young {
        let until = time(young.newest_ms().saturating_add(rules.min_lag_ms));
        format!(
            "from offset {first_dirty} on it waits for min.compaction.lag.ms={}, until {until}",
            rules.min_lag_ms
        )
    } else if holder.is_some() {
        format!("from offset {first_dirty} on it waits")
    } else if let Some(at_ms) = policy.closes_at_ms(state) {
        format!(
            "from offset {first_dirty} on it waits for the open segment to fill, or to close at {}",
            time(at_ms)
        )
    } else {
        "it has nothing left to do".to_owned()
    };
    let is_everywhere = inner.replicated.everywhere >= state.cleaned;
    let unreplicated = if is_everywhere { "" } else { ", and until every replica has them" };
    let tombstones = state.tombstones.first().map(|&(_, since_ms)| {
        let until = time(since_ms.saturating_add(rules.delete_retention_ms));
        format!(
            "; delete.retention.ms={} keeps the oldest tombstones until {until}{unreplicated}",
            rules.delete_retention_ms
        )
    });
    let held = holder.map(|(first, producer)| {
        format!(
            ", and cannot pass the transaction that producer {producer} has had open since offset {first}"
        )
    });
    let (held, tombstones) = (held.unwrap_or_default(), tombstones.unwrap_or_default());
    format!("compaction keeps the last record of each key: {progress}{held}{tombstones}")
}

fn time(ms: i64) -> String {
    if ms > LAST_TIME_MS {
        return "the end of time".to_owned();
    }
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(ms.max(0) as u64)).to_string()
}
