//! The merged result: counts are added, and each rate is the sum of the counts over the merged window.

use std::collections::{BTreeMap, BTreeSet};

use super::Part;
use super::fit::Window;
use crate::load::ledger::Integrity;
use crate::load::tally::{GroupEvents, Retries, add_counts};
use crate::report::result::{
    Broker, Drain, Errors, FORMAT, Latencies, Mark, Rates, RunResult, Second, Totals, Transactions, Usage,
};
use crate::settings::Settings;

pub(super) fn result(parts: &[Part], window: &Window, label: String, latency_ns: Latencies) -> RunResult {
    let runs = Runs { parts, window };
    let first = &parts[0].result;
    let marks = runs.each().flat_map(|run| run.marks.iter().copied());
    let marks: BTreeSet<Mark> = marks.chain(window.is_staggered().then_some(Mark::Staggered)).collect();
    let topics: Vec<&str> = runs.each().map(|run| run.broker.topic.as_str()).collect();
    let gaps = runs.each().filter_map(|run| run.longest_gap.clone());
    let rates = runs.rates();
    RunResult {
        format: FORMAT,
        label,
        marks: marks.into_iter().collect(),
        started_unix_ms: window.started_unix_ms,
        measured_seconds: window.seconds,
        settings: runs.settings(),
        broker: Broker { topic: topics.join(","), ..first.broker.clone() },
        hardware: first.hardware.clone(),
        latency_ns,
        longest_gap: gaps.max_by(|a, b| a.milliseconds.total_cmp(&b.milliseconds)),
        usage: runs.usage(),
        totals: Totals {
            sent_requests: runs.count(|run| run.totals.sent_requests),
            sent_bytes: runs.count(|run| run.totals.sent_bytes),
            acknowledged_records: runs.count(|run| run.totals.acknowledged_records),
            read_records: runs.count(|run| run.totals.read_records),
        },
        errors: runs.errors(),
        drain: first.drain.map(|_| runs.drain(&rates)),
        groups: first.groups.map(|_| runs.groups()),
        transactions: first.transactions.map(|first| runs.transactions(first.protocol)),
        seconds: runs.seconds(),
        rates,
    }
}

struct Runs<'a> {
    parts: &'a [Part<'a>],
    window: &'a Window,
}

impl Runs<'_> {
    fn each(&self) -> impl Iterator<Item = &RunResult> {
        self.parts.iter().map(|part| &part.result)
    }

    fn count(&self, of: impl Fn(&RunResult) -> u64) -> u64 {
        self.each().map(of).fold(0, u64::saturating_add)
    }

    fn per_second(&self, of: impl Fn(&RunResult) -> f64) -> f64 {
        self.each().map(|run| of(run) * run.measured_seconds).sum::<f64>() / self.window.seconds
    }

    fn settings(&self) -> Settings {
        let add =
            |of: fn(&Settings) -> u32| self.each().map(|run| of(&run.settings)).fold(0, u32::saturating_add);
        let add_bytes = |of: fn(&Settings) -> Option<u64>| {
            self.each().try_fold(0, |sum: u64, run| Some(sum.saturating_add(of(&run.settings)?)))
        };
        let first = &self.parts[0].result.settings;
        Settings {
            rate: first.rate.map(|_| add(|settings| settings.rate.unwrap_or(0))),
            producers: add(|settings| settings.producers),
            topics: add(|settings| settings.topics),
            threads: add(|settings| settings.threads),
            max_bytes: add_bytes(|settings| settings.max_bytes),
            backlog_bytes: add_bytes(|settings| settings.backlog_bytes),
            ..first.clone()
        }
    }

    fn rates(&self) -> Rates {
        Rates {
            requests_per_second: self.per_second(|run| run.rates.requests_per_second),
            records_per_second: self.per_second(|run| run.rates.records_per_second),
            megabytes_per_second: self.per_second(|run| run.rates.megabytes_per_second),
            read_megabytes_per_second: self.per_second(|run| run.rates.read_megabytes_per_second),
        }
    }

    fn usage(&self) -> Usage {
        let charged = self.per_second(|run| run.rates.charged(&run.settings));
        let per_gb = |cores: f64| (charged > 0.0).then(|| cores * 1e3 / charged);
        let generator_cores = self.per_second(|run| run.usage.generator_cores);
        // A run that watched the broker's process saw the work of every machine's load.
        let watchers: Vec<_> = self.each().filter(|run| run.usage.broker_cores.is_some()).collect();
        let watcher = watchers.first().filter(|_| watchers.len() == 1);
        let broker_cores = watcher.and_then(|run| run.usage.broker_cores);
        let busy_cores = watcher.and_then(|run| {
            Some(run.usage.broker_core_busy_seconds_per_gb? * run.rates.charged(&run.settings) / 1e3)
        });
        Usage {
            generator_cores,
            generator_thread_cores: self
                .each()
                .flat_map(|run| run.usage.generator_thread_cores.clone())
                .collect(),
            generator_cpu_seconds_per_gb: per_gb(generator_cores),
            broker_cores,
            broker_cpu_seconds_per_gb: broker_cores.and_then(per_gb),
            broker_pinned_to: watcher.map(|run| run.usage.broker_pinned_to.clone()).unwrap_or_default(),
            broker_core_busy_seconds_per_gb: busy_cores.and_then(per_gb),
            broker_peak_resident_bytes: self
                .each()
                .filter_map(|run| run.usage.broker_peak_resident_bytes)
                .max(),
        }
    }

    fn errors(&self) -> Errors {
        let (mut refused_batches, mut retried) = (BTreeMap::new(), Retries::default());
        for run in self.each() {
            add_counts(&mut refused_batches, run.errors.refused_batches.clone());
            retried.add(run.errors.retried.clone());
        }
        let failures =
            self.each().filter_map(|run| Some(format!("{}: {}", run.label, run.errors.failure.as_ref()?)));
        Errors {
            integrity: Integrity {
                lost: self.count(|run| run.errors.integrity.lost),
                duplicated: self.count(|run| run.errors.integrity.duplicated),
                reordered: self.count(|run| run.errors.integrity.reordered),
                corrupt: self.count(|run| run.errors.integrity.corrupt),
                aborted_but_read: self.count(|run| run.errors.integrity.aborted_but_read),
            },
            refused_batches,
            expired_records: self.count(|run| run.errors.expired_records),
            untimed_records: self.count(|run| run.errors.untimed_records),
            unanswered_requests: self.count(|run| run.errors.unanswered_requests),
            unsent_requests: self.count(|run| run.errors.unsent_requests),
            retried,
            leader_changes: self.count(|run| run.errors.leader_changes),
            failure: failures.reduce(|all, next| format!("{all}; {next}")),
        }
    }

    fn drain(&self, rates: &Rates) -> Drain {
        Drain {
            bytes: self.count(|run| run.drain.map_or(0, |drain| drain.bytes)),
            seconds: self.window.seconds,
            megabytes_per_second: rates.read_megabytes_per_second,
            caught_up: self.each().all(|run| run.drain.is_some_and(|drain| drain.caught_up)),
        }
    }

    fn groups(&self) -> GroupEvents {
        let count = |of: fn(GroupEvents) -> u64| self.count(|run| run.groups.map_or(0, of));
        GroupEvents {
            rebalances: count(|events| events.rebalances),
            commits: count(|events| events.commits),
            coordinator_changes: count(|events| events.coordinator_changes),
            reread_records: count(|events| events.reread_records),
        }
    }

    fn transactions(&self, protocol: u8) -> Transactions {
        let count = |of: fn(Transactions) -> u64| self.count(|run| run.transactions.map_or(0, of));
        Transactions {
            protocol,
            commits_per_second: self
                .per_second(|run| run.transactions.map_or(0.0, |own| own.commits_per_second)),
            commits: count(|own| own.commits),
            aborts: count(|own| own.aborts),
            aborted_records: count(|own| own.aborted_records),
            concurrent_retries: count(|own| own.concurrent_retries),
        }
    }

    fn seconds(&self) -> Vec<Second> {
        let mut sums = vec![Second::default(); self.window.seconds.ceil() as usize];
        let last = sums.len() - 1;
        for part in self.parts {
            for (index, second) in
                (part.first_second(self.window.started_unix_ms)..).zip(&part.result.seconds)
            {
                let sum = &mut sums[index.min(last)];
                sum.records = sum.records.saturating_add(second.records);
                sum.read_records = sum.read_records.saturating_add(second.read_records);
                sum.backlog_records = sum.backlog_records.saturating_add(second.backlog_records);
                sum.broker_resident_bytes = sum.broker_resident_bytes.max(second.broker_resident_bytes);
            }
        }
        // Windows that opened a moment apart leave a sliver at the end, to which no run's second is nearest.
        let ends = self
            .parts
            .iter()
            .map(|part| part.first_second(self.window.started_unix_ms) + part.result.seconds.len());
        sums.truncate(ends.max().unwrap_or(0));
        sums
    }
}
