//! Every metric: its name, its help and where its value comes from. `docs/metrics.md` is made from these.
//!
//! Only consumer lag has labels that clients choose, so nothing else grows with the topics, groups or clients.

use kafka_protocol::ResponseError;

use super::exposition::{Family, Page};
use super::lag::Lags;
use crate::config::BrokerConfig;
use crate::metadata::BrokerState;
use crate::metrics::{Counts, Disk, Histogram, Memory, Report, Storage};

pub(super) fn page(config: &BrokerConfig, report: &Report, is_ready: bool, lags: Option<&Lags>) -> Page {
    let mut page = Page::default();
    node(&mut page, config, report, is_ready);
    requests(&mut page, report);
    shards(&mut page, report);
    storage(&mut page, report);
    partitions(&mut page, report);
    quorum(&mut page, report);
    groups(&mut page, lags);
    page
}

/// Of all shards together.
pub(super) fn syncs(report: &Report) -> Histogram {
    let mut syncs = Histogram::default();
    report.counts().flat_map(|counts| &counts.storage).for_each(|storage| syncs.add(&storage.syncs));
    syncs
}

fn node(page: &mut Page, config: &BrokerConfig, report: &Report, is_ready: bool) {
    page.gauge("node_info", "Always 1. Its labels say which node this is.")
        .add(&[("node_id", &config.node_id.0), ("version", &env!("CARGO_PKG_VERSION"))], 1.0);
    page.gauge("ready", "1 if /health/ready finds nothing wrong.").set(f64::from(is_ready));
    page.gauge("uptime_seconds", "Time since the process started.").set(report.uptime.as_secs_f64());
    page.gauge("resident_memory_bytes", "Memory that the process has in RAM.")
        .set(report.resident_bytes.map(|bytes| bytes as f64));
}

fn requests(page: &mut Page, report: &Report) {
    let apis = report.apis();
    let durations = page.histogram(
        "request_duration_seconds",
        "Time from a request's last byte until its reply is ready, with any wait for records, replicas or members.",
    );
    apis.iter().for_each(|api| durations.add_histogram(&[("api", &api.name)], &api.latency));
    let errors = page.counter("request_errors", "Replies with an error, by the first error in each.");
    for api in &apis {
        for (&code, &count) in &api.errors {
            let name =
                ResponseError::try_from_code(code).map_or(code.to_string(), |error| format!("{error:?}"));
            errors.add(&[("api", &api.name), ("error", &name)], count as f64);
        }
    }
    page.counter("malformed_requests", "Requests that could not be read. Each closed its connection.")
        .set(report.counts().map(|counts| counts.malformed_requests).sum::<u64>() as f64);
}

fn shards(page: &mut Page, report: &Report) {
    let answers = || {
        report.shards.iter().enumerate().filter_map(|(index, shard)| Some((index, shard.counts.as_deref()?)))
    };
    let by_shard = |family: &mut Family, figure: fn(&Counts) -> f64| {
        answers().for_each(|(index, counts)| family.add(&[("shard", &index)], figure(counts)));
    };
    let by_use = |family: &mut Family, figure: fn(&Memory) -> usize| {
        for (index, counts) in answers() {
            for (name, memory) in &counts.memory {
                family.add(&[("shard", &index), ("use", name)], figure(memory) as f64);
            }
        }
    };
    let family = page.counter("produced_bytes", "Bytes of the batches that clients wrote, as compressed.");
    by_shard(family, |it| it.produced.bytes as f64);
    let family = page.counter("produced_records", "Records that clients wrote. A resent batch counts again.");
    by_shard(family, |it| it.produced.records as f64);
    let family = page.counter("fetched_bytes", "Bytes of the batches that clients read, as compressed.");
    by_shard(family, |it| it.fetched.bytes as f64);
    let family = page.counter("fetched_records", "Records in the batches that clients read.");
    by_shard(family, |it| it.fetched.records as f64);
    let family = page.gauge("connections", "Open connections of clients.");
    by_shard(family, |it| it.connections as f64);
    let family = page.counter("shard_busy_seconds", "CPU time of the shard's thread. Its rate is the load.");
    by_shard(family, |it| it.executor.busy.as_secs_f64());
    let family =
        page.counter("shard_stalls", "Times that the shard left its sockets and disk for 10 ms or more.");
    by_shard(family, |it| it.executor.stalls as f64);
    let family = page.counter("shard_stall_seconds", "The length of the shard's stalls.");
    by_shard(family, |it| it.executor.stalled.as_secs_f64());
    let family = page.gauge(
        "shard_unresponsive",
        "1 if the shard has not answered for a second. Its other figures are then the last that it gave.",
    );
    for (index, shard) in report.shards.iter().enumerate() {
        family.add(&[("shard", &index)], shard.is_stalled.into());
    }
    let family =
        page.gauge("shard_memory_bytes", "Memory in use for cache, network, groups or transactions.");
    by_use(family, |it| it.used_bytes);
    let family =
        page.gauge("shard_memory_limit_bytes", "The shard's budget for each use. A full cache is normal.");
    by_use(family, |it| it.limit_bytes);
}

fn storage(page: &mut Page, report: &Report) {
    let by_disk = |family: &mut Family, figure: &dyn Fn(usize, &Disk) -> Option<u64>| {
        for (place, disk) in report.disks.iter().enumerate() {
            if let Some(value) = figure(place, disk) {
                family.add(&[("dir", &disk.path.display())], value as f64);
            }
        }
    };
    let summed = |family: &mut Family, figure: fn(&Storage) -> u64| {
        by_disk(family, &|place, _| {
            report.counts().map(|it| figure(&it.storage[place])).reduce(|a, b| a + b)
        });
    };
    page.histogram(
        "sync_duration_seconds",
        "Time of a durable write to a journal, or of the sync of a segment.",
    )
    .add_histogram(&[], &syncs(report));
    let family = page.gauge("disk_free_bytes", "Free space of the data directory's file system.");
    by_disk(family, &|_, disk| Some(disk.space?.0));
    let family = page.gauge("disk_size_bytes", "The size of the data directory's file system.");
    by_disk(family, &|_, disk| Some(disk.space?.1));
    let family =
        page.gauge("disk_refuses_writes", "1 while appends fail for want of space or of open files.");
    by_disk(family, &|_, disk| Some(disk.refuses_writes.into()));
    let family =
        page.counter("appended_bytes", "Bytes of all appended batches, with replicated and internal ones.");
    summed(family, |it| it.appended_bytes);
    let family = page.counter("cache_hits", "Reads that the tail cache served.");
    summed(family, |it| it.cache_hits);
    let family = page.counter("cache_misses", "Reads that the tail cache could not serve.");
    summed(family, |it| it.cache_misses);
    let family = page.counter("compaction_passes", "The cleaner's passes over a partition.");
    summed(family, |it| it.compaction_passes);
    let family = page.counter("compaction_removed_bytes", "Bytes that the cleaner has removed.");
    summed(family, |it| it.compacted_bytes);
    let family =
        page.counter("compaction_failures", "Times that the cleaner failed and set a partition aside.");
    summed(family, |it| it.compaction_failures);
    let family = page.counter("retention_removed_bytes", "Bytes that retention has removed.");
    summed(family, |it| it.expired_bytes);
    let family = page.counter("retention_failures", "Times that retention failed and set a partition aside.");
    summed(family, |it| it.retention_failures);
    let family = page.counter("scrubbed_bytes", "Bytes that the scrub has checked.");
    summed(family, |it| it.scrubbed_bytes);
    let family = page.counter("scrub_rounds", "Rounds that the scrub has finished, summed over the shards.");
    summed(family, |it| it.scrub_rounds);
    let family = page.gauge("damaged_segments", "Segments that were found damaged and are not restored yet.");
    summed(family, |it| it.damaged_segments);
    let family = page.counter("repaired_segments", "Damaged segments that were restored.");
    summed(family, |it| it.repaired_segments);
    let family = page.counter("discarded_offsets", "Damaged offsets that an operator had discarded.");
    summed(family, |it| it.discarded_offsets);
    let family = page.gauge("offline_replicas", "Replicas whose files could not be loaded.");
    summed(family, |it| it.offline_replicas as u64);
}

fn partitions(page: &mut Page, report: &Report) {
    let counts = &report.partitions;
    let mut gauge =
        |name, help, count: usize| page.gauge(name, help).set(report.control.as_ref().map(|_| count as f64));
    gauge("replicas", "Partitions with a replica on this broker.", counts.replicas);
    gauge("partitions_led", "Partitions that this broker leads.", counts.led);
    gauge(
        "partitions_under_replicated",
        "Partitions led here with a replica out of sync, other than one that a move adds.",
        counts.under_replicated,
    );
    gauge(
        "partitions_under_min_isr",
        "Partitions led here with fewer in sync than min.insync.replicas, which refuse acks=all.",
        counts.under_min_isr,
    );
    gauge("partitions_moving", "Partitions led here that are being moved.", counts.moving);
    gauge(
        "cluster_offline_partitions",
        "Partitions of the whole cluster that have no leader.",
        counts.offline,
    );
}

fn quorum(page: &mut Page, report: &Report) {
    let control = report.control.as_deref();
    let brokers = page.gauge("cluster_brokers", "Registered brokers that are up, stopping or down.");
    if let Some(image) = control.map(|control| &control.image) {
        for (state, name) in
            [(BrokerState::Live, "up"), (BrokerState::Stopping, "stopping"), (BrokerState::Fenced, "down")]
        {
            let standings = image.brokers().filter_map(|broker| image.standing(broker.id));
            brokers.add(&[("state", &name)], standings.filter(|(_, its)| *its == state).count() as f64);
        }
    }
    page.gauge("controller_reachable", "1 while this node is in touch with the quorum's leader.")
        .set(control.map(|it| it.has_controller.into()));
    page.gauge("metadata_offset", "Entries of the metadata log that this node has applied.")
        .set(control.map(|it| it.log_end as f64));
    let voter = control.and_then(|control| control.voter.as_ref());
    page.gauge("quorum_leader", "On a controller: 1 if it leads the quorum.")
        .set(voter.map(|it| it.is_leader.into()));
    page.gauge("quorum_term", "On a controller: its term, which rises with each election.")
        .set(voter.map(|it| it.term as f64));
    page.gauge("quorum_voters", "On a controller: the number of voters.")
        .set(voter.map(|it| it.voters as f64));
    page.gauge("quorum_voters_in_touch", "On the leader: itself and the voters that answer it in time.")
        .set(voter.and_then(|it| Some(it.voters_in_touch? as f64)));
}

fn groups(page: &mut Page, lags: Option<&Lags>) {
    let family = page.gauge(
        "consumer_lag_records",
        "Offsets between a group's commits and the ends of a topic's partitions, on the group's coordinator.",
    );
    for lag in lags.iter().flat_map(|lags| &lags.series) {
        family.add(&[("group", &lag.group), ("topic", &lag.topic)], lag.records as f64);
    }
    page.gauge(
        "consumer_lag_complete",
        "0 if a limit, a refusal or a failure kept some lag from being shown.",
    )
    .set(lags.map(|lags| lags.is_complete.into()));
}
