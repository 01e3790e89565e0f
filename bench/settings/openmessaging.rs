//! Translates a workload file of the OpenMessaging Benchmark into our keys, with a note for whatever cannot
//! be done as that framework does it.

use std::fmt::Display;

use super::values::{boolean, fraction};
use super::workload::Workload;
use super::yaml::{self, Entry, Problem};
use crate::wire::batch::STAMP_BYTES;

const KEYS: [&str; 17] = [
    "name",
    "topics",
    "partitionsPerTopic",
    "keyDistributor",
    "messageSize",
    "payloadFile",
    "useRandomizedPayloads",
    "randomBytesRatio",
    "randomizedPayloadPoolSize",
    "subscriptionsPerTopic",
    "producersPerTopic",
    "consumerPerSubscription",
    "producerRate",
    "consumerBacklogSizeGB",
    "backlogDrainRatio",
    "testDurationMinutes",
    "warmupDurationMinutes",
];
/// An unknown key this near a known one is a typo. The framework's forks add keys of their own.
const TYPO_EDITS: usize = 2;
/// How many keys the framework's distributors draw from.
const KEY_COUNT: u32 = 10_000;
/// A Java producer with `linger.ms=1` and `batch.size=131072`, as in the framework's Kafka driver files.
const LINGERS_PER_SECOND: u64 = 1000;
const BATCH_BYTES: u64 = 128 << 10;
/// Stands in for no limit. A run reserves disk for the results of all of it.
const LONGEST: &str = "1h";

/// By a majority of its keys, so that one stray key is reported as such. Those that both formats have do not count.
pub(super) fn is_its_format(entries: &[Entry], our_keys: &[String]) -> bool {
    let keys = entries.iter().map(|entry| &*entry.key).filter(|key| !["name", "topics"].contains(key));
    let theirs = keys.clone().filter(|key| KEYS.contains(key)).count();
    theirs > keys.filter(|key| our_keys.iter().any(|ours| ours == key)).count()
}

pub(super) fn refuse_driver_file(entries: &[Entry]) -> Result<(), Problem> {
    let Some(entry) = entries.iter().find(|entry| &*entry.key == "driverClass") else { return Ok(()) };
    Err(entry.problem(
        "this is an OpenMessaging driver file: give a workload file, and the driver's settings as flags, \
         such as --bootstrap-server, --replication-factor, --acks and --topic-config"
            .into(),
    ))
}

pub(super) fn translate(entries: &[Entry], workload: &mut Workload) -> Result<(), Problem> {
    let mut file = Translation { entries, workload };
    file.note(
        "this is an OpenMessaging workload. What its driver file would set comes from flags: \
         --replication-factor, --min-isr, --acks, --idempotent, --compression and --topic-config.",
    );
    file.unknown_keys()?;
    if let Some(entry) = file.find("name") {
        file.workload.name = entry.text()?.into();
    }
    let topics = file.copy("topics", "topics", |topics| topics)?;
    file.copy("partitionsPerTopic", "partitions", |partitions| partitions)?;
    let producers = file.copy("producersPerTopic", "producers", |each| each.saturating_mul(topics))?;
    let record_bytes = file.values()?;
    let has_keys = file.keys()?;
    file.rate(producers, record_bytes, has_keys)?;
    let consumers = file.consumers(topics)?;
    file.phases(consumers)
}

struct Translation<'a> {
    entries: &'a [Entry],
    workload: &'a mut Workload,
}

impl<'a> Translation<'a> {
    fn note(&mut self, text: impl Into<String>) {
        self.workload.notes.push(text.into());
    }

    fn find(&self, key: &str) -> Option<&'a Entry> {
        self.entries.iter().find(|entry| &*entry.key == key && !entry.is_null())
    }

    fn number(&self, key: &str) -> Result<Option<u64>, Problem> {
        let parse = |text: &str| text.replace('_', "").parse().map_err(|_| "expected a whole number".into());
        self.find(key).map(|entry| entry.parse(parse)).transpose()
    }

    fn required(&self, key: &str) -> Result<u64, Problem> {
        self.number(key)?.ok_or_else(|| {
            self.problem(key, format!("an OpenMessaging workload needs {key}: give it a value"))
        })
    }

    fn problem(&self, key: &str, text: String) -> Problem {
        self.entries.iter().find(|entry| &*entry.key == key).unwrap_or(&self.entries[0]).problem(text)
    }

    fn set(&mut self, theirs: &str, ours: &str, value: impl Display) -> Result<(), Problem> {
        let outcome = self.workload.given.set(ours, &value);
        outcome.map_err(|cause| self.problem(theirs, format!("{theirs} gives --{ours} {value}: {cause}")))
    }

    fn copy(&mut self, theirs: &str, ours: &str, convert: impl Fn(u64) -> u64) -> Result<u64, Problem> {
        let value = convert(self.required(theirs)?);
        self.set(theirs, ours, value).map(|()| value)
    }

    fn unknown_keys(&mut self) -> Result<(), Problem> {
        for entry in self.entries.iter().filter(|entry| !KEYS.contains(&&*entry.key)) {
            let nearest = yaml::nearest(&entry.key, KEYS);
            if strsim::osa_distance(&entry.key.to_lowercase(), &nearest.to_lowercase()) <= TYPO_EDITS {
                return Err(entry.unknown(KEYS));
            }
            self.note(format!(
                "{} on line {} has no effect: the nearest OpenMessaging key is {nearest:?}.",
                yaml::shown(&entry.key),
                entry.line
            ));
        }
        Ok(())
    }

    fn no_effect(&mut self, key: &str, reason: &str) {
        if self.find(key).is_some() {
            self.note(format!("{key} has no effect: {reason}."));
        }
    }

    /// Gives the size of a value.
    fn values(&mut self) -> Result<u64, Problem> {
        let record_bytes = self.copy("messageSize", "record-bytes", |bytes| bytes.max(STAMP_BYTES as u64))?;
        if record_bytes != self.required("messageSize")? {
            self.note(format!(
                "messageSize is raised to {record_bytes}, which the check of each record needs."
            ));
        }
        if self.find("useRandomizedPayloads").map_or(Ok(false), |entry| entry.parse(boolean))? {
            let ratio = self.find("randomBytesRatio").map_or(Ok(0.0), |entry| entry.parse(fraction))?;
            self.set("randomBytesRatio", "random-fraction", ratio)?;
        } else {
            self.no_effect("randomBytesRatio", "useRandomizedPayloads is not true");
        }
        self.no_effect(
            "payloadFile",
            "values of that size are generated, which matters only with --compression",
        );
        self.no_effect("randomizedPayloadPoolSize", "the generator has its own supply of random bytes");
        Ok(record_bytes)
    }

    /// Gives whether records have any.
    fn keys(&mut self) -> Result<bool, Problem> {
        let Some(entry) = self.find("keyDistributor") else { return Ok(false) };
        let keys: String = entry.parse(|text| match text.to_ascii_uppercase().as_str() {
            "NO_KEY" => Ok("none".into()),
            "KEY_ROUND_ROBIN" => Ok(format!("round-robin:{KEY_COUNT}")),
            "RANDOM_NANO" => Ok(format!("uniform:{KEY_COUNT}")),
            _ => Err("expected NO_KEY, KEY_ROUND_ROBIN or RANDOM_NANO".into()),
        })?;
        self.set("keyDistributor", "keys", &keys).map(|()| keys != "none")
    }

    fn rate(&mut self, producers: u64, record_bytes: u64, has_keys: bool) -> Result<(), Problem> {
        let full_batch = (BATCH_BYTES / record_bytes).max(1);
        let (records, reason) = match self.number("producerRate")?.unwrap_or(0) {
            0 => {
                self.set("producerRate", "rate", "highest")?;
                self.note(
                    "producerRate 0 is approximated: short runs first find the highest rate that producers and \
                     consumers hold, and the measured run stays at it. --rate 0 sends at full speed instead.",
                );
                (full_batch, "as many as fit in 128 KiB")
            }
            rate => {
                self.set("producerRate", "record-rate", rate)?;
                let gathered = (rate / producers / LINGERS_PER_SECOND).clamp(1, full_batch);
                (gathered, "what a producer gathers in 1 ms, from one record to 128 KiB")
            }
        };
        // Each batch draws a partition, as each keyed record does in the Java producer.
        let key = if has_keys { "batches-per-request" } else { "records-per-batch" };
        self.note(format!(
            "batching is approximated: a request has {records} records, {reason}. --{key} changes that."
        ));
        self.set("producerRate", key, records)
    }

    /// Gives how many read everything.
    fn consumers(&mut self, topics: u64) -> Result<u64, Problem> {
        let subscriptions = self.number("subscriptionsPerTopic")?.unwrap_or(0);
        let members = self.number("consumerPerSubscription")?.unwrap_or(0);
        if subscriptions == 0 || members == 0 {
            self.note("nothing is read or checked: subscriptionsPerTopic or consumerPerSubscription is 0 or missing.");
            return self.set("subscriptionsPerTopic", "consumers", 0).map(|()| 0);
        }
        if topics > 1 {
            self.note(format!(
                "subscriptionsPerTopic is approximated: each subscription is one group of {members} over all \
                 {topics} topics, not a group for each topic."
            ));
        }
        self.set("consumerPerSubscription", "group-members", members)?;
        self.set("subscriptionsPerTopic", "consumers", subscriptions).map(|()| subscriptions)
    }

    fn phases(&mut self, consumers: u64) -> Result<(), Problem> {
        let warmup_minutes = self.number("warmupDurationMinutes")?.unwrap_or(1);
        self.set("warmupDurationMinutes", "warmup", format!("{warmup_minutes}m"))?;
        let backlog_gib = self.number("consumerBacklogSizeGB")?.unwrap_or(0);
        if backlog_gib > 0 {
            // The framework counts a record once for each subscription that has yet to read it.
            let bytes = backlog_gib.saturating_mul(1 << 30) / consumers.max(1);
            self.note(
                "consumerBacklogSizeGB is approximated: the backlog is written at full speed, not at \
                 producerRate, and only its draining is measured.",
            );
            self.no_effect(
                "testDurationMinutes",
                "the run ends when the backlog is drained, or at --duration",
            );
            self.no_effect("backlogDrainRatio", "the backlog is drained until the consumers have caught up");
            self.set("consumerBacklogSizeGB", "backlog", bytes)?;
            return self.set("consumerBacklogSizeGB", "duration", LONGEST);
        }
        self.no_effect("backlogDrainRatio", "there is no backlog");
        match self.required("testDurationMinutes")? {
            0 => {
                self.note(format!(
                    "testDurationMinutes 0 is approximated: the run ends after {LONGEST}, or at Ctrl-C."
                ));
                self.set("testDurationMinutes", "duration", LONGEST)
            }
            minutes => self.set("testDurationMinutes", "duration", format!("{minutes}m")),
        }
    }
}
