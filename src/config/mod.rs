//! The broker's settings: read from a properties file and overrides, and checked against one table.
//!
//! A [`BrokerConfig`] that loads is consistent. Whatever it accepts and does not act on is named in a
//! warning, and whatever would be unsafe to ignore is refused.

mod cluster;
mod describe;
mod dynamic;
mod entry;
mod given;
mod group;
mod http;
mod kind;
mod listener_security;
mod listeners;
mod machine;
mod scope;
mod security;
mod security_table;
mod table;
#[cfg(test)]
mod tests;
mod throttle;
mod topic;
mod transaction;

use std::path::{Path, PathBuf};
use std::time::Duration;

use self::given::{Given, Remarks};
use self::table::{MAX_SHARDS, MIN_SHARD_MEMORY_BYTES, Setting};
pub(crate) use self::{
    cluster::{Address, ClusterConfig, MAX_VOTERS, Voter},
    describe::{Described, settings_help},
    dynamic::{check_broker_setting, default_broker_list},
    group::{Assignor, GroupConfig},
    http::HttpConfig,
    kind::{items, parse_size},
    listener_security::ListenerSecurity,
    listeners::ListenerConfig,
    machine::{cgroup_dirs, cgroup_limit_bytes, usable_cpus},
    security::SecurityConfig,
    table::{Effect, nearest},
    throttle::ThrottledReplicas,
    topic::{TopicConfig, check_topic_setting, default_topic_list},
    transaction::TransactionConfig,
};
use crate::types::{BrokerId, Durability};

const DEFAULT_SHARD_MEMORY_BYTES: u64 = 1 << 30;
const MAX_LOG_DIRS: usize = 64;
/// What a shard needs more for each data directory after the first.
const MIN_DIRECTORY_MEMORY_BYTES: u64 = 16 << 20;
const DEFAULT_SHARD_CONNECTIONS: usize = 10_000;
/// Stands for "never", and is still safe to add to a clock's reading.
const LONGEST_IDLE: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The most that a string can hold in the older versions of DescribeConfigs.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;

/// Names the setting, where it was set, the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ConfigError(String);

#[derive(Clone, Debug)]
pub(crate) struct BrokerConfig {
    pub(crate) node_id: BrokerId,
    /// Those for clients. A broker has at least one.
    pub(crate) listeners: Vec<ListenerConfig>,
    /// There is at least one.
    pub(crate) log_dirs: Vec<PathBuf>,
    pub(crate) shards: u16,
    pub(crate) shard_port_stride: u16,
    pub(crate) durability: Durability,
    /// For all shards together.
    pub(crate) memory_bytes: u64,
    pub(crate) num_partitions: i32,
    pub(crate) default_replication_factor: i16,
    pub(crate) auto_create_topics: bool,
    pub(crate) delete_topic_enable: bool,
    pub(crate) socket_request_max_bytes: usize,
    /// None leaves the size to the kernel.
    pub(crate) socket_send_buffer_bytes: Option<usize>,
    pub(crate) socket_receive_buffer_bytes: Option<usize>,
    /// For each shard.
    pub(crate) max_connections: usize,
    pub(crate) connections_max_idle: Duration,
    pub(crate) fetch_max_bytes: usize,
    /// For each shard.
    pub(crate) fetch_session_slots: usize,
    pub(crate) producer_id_expiration_ms: i64,
    pub(crate) max_request_partition_size_limit: i32,
    pub(crate) rack: Option<String>,
    pub(crate) logs_json: bool,
    pub(crate) retention_check_interval: Duration,
    /// For the whole broker. Zero turns the scrub off.
    pub(crate) scrub_bytes_per_second: u64,
    pub(crate) scrub_interval: Duration,
    pub(crate) cleaner_enable: bool,
    pub(crate) cleaner_backoff: Duration,
    /// For each shard. None leaves the size to the shard's budget.
    pub(crate) cleaner_buffer_bytes: Option<usize>,
    /// Bytes a second for the whole broker, sent to throttled replicas and received by them.
    pub(crate) leader_throttle: Option<u64>,
    pub(crate) follower_throttle: Option<u64>,
    pub(crate) cluster: ClusterConfig,
    pub(crate) security: SecurityConfig,
    pub(crate) http: HttpConfig,
    pub(crate) policies: Policies,
    pub(crate) groups: GroupConfig,
    pub(crate) transactions: TransactionConfig,
    topic_defaults: TopicConfig,
    given: Given,
    altered: dynamic::Altered,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Policies {
    pub(crate) min_replication_factor: usize,
    pub(crate) max_partition_replicas: Option<usize>,
}

impl BrokerConfig {
    /// Reads `file`, then `overrides` of the form `KEY=VALUE`. Also returns the warnings to log.
    pub(crate) fn load(
        file: Option<&Path>,
        overrides: &[String],
    ) -> Result<(Self, Vec<String>), ConfigError> {
        let (given, mut remarks) = Given::read(file, overrides)?;
        let shards = match given.get("shards") {
            Some(_) => given.parsed("shards"),
            None => usable_cpus().len().min(MAX_SHARDS.into()) as u16,
        };
        let shard_port_stride = given.parsed("shard.port.stride");
        let unless_negative = |name| usize::try_from(given.parsed::<i64>(name)).ok();
        let listeners = listeners::resolve(&given, shards, shard_port_stride, &mut remarks)?;
        let cluster = ClusterConfig::read(&given, &listeners, &mut remarks)?;
        let mut config = BrokerConfig {
            node_id: BrokerId(given.parsed("node.id")),
            security: SecurityConfig::read(&given, &listeners.clients, &cluster, &mut remarks)?,
            cluster,
            listeners: listeners.clients,
            log_dirs: log_dirs(&given)?,
            shards,
            shard_port_stride,
            durability: if given.text("durability") == "write" {
                Durability::Write
            } else {
                Durability::Sync
            },
            memory_bytes: memory_bytes(&given, shards, machine::memory_bytes(), &mut remarks)?,
            num_partitions: given.parsed("num.partitions"),
            default_replication_factor: given.parsed("default.replication.factor"),
            auto_create_topics: given.parsed("auto.create.topics.enable"),
            delete_topic_enable: given.parsed("delete.topic.enable"),
            socket_request_max_bytes: given.parsed("socket.request.max.bytes"),
            socket_send_buffer_bytes: unless_negative("socket.send.buffer.bytes"),
            socket_receive_buffer_bytes: unless_negative("socket.receive.buffer.bytes"),
            connections_max_idle: unless_negative("connections.max.idle.ms")
                .map_or(LONGEST_IDLE, |idle_ms| Duration::from_millis(idle_ms as u64).min(LONGEST_IDLE)),
            fetch_max_bytes: given.parsed("fetch.max.bytes"),
            fetch_session_slots: given.parsed("max.incremental.fetch.session.cache.slots"),
            producer_id_expiration_ms: given.parsed("producer.id.expiration.ms"),
            max_request_partition_size_limit: given.parsed("max.request.partition.size.limit"),
            rack: rack(&given)?,
            logs_json: given.text("logging.format") == "json",
            groups: GroupConfig::read(&given)?,
            transactions: TransactionConfig::read(&given),
            retention_check_interval: interval(&given, "log.retention.check.interval.ms"),
            scrub_bytes_per_second: given.parsed("log.scrub.bytes.per.second"),
            scrub_interval: interval(&given, "log.scrub.interval.ms"),
            cleaner_enable: given.parsed("log.cleaner.enable"),
            given,
            altered: dynamic::Altered::default(),
            // These are derived below.
            http: HttpConfig::default(),
            max_connections: 0,
            cleaner_backoff: Duration::ZERO,
            cleaner_buffer_bytes: None,
            leader_throttle: None,
            follower_throttle: None,
            policies: Policies::default(),
            topic_defaults: TopicConfig::default(),
        };
        config.http = HttpConfig::read(&config)?;
        config.derive_dynamic();
        config
            .topic_defaults
            .check()
            .map_err(|cause| ConfigError(format!("the defaults for topics: {cause}")))?;
        remarks.warnings.extend(config.unreachable_message_size(config.topic_defaults.max_message_bytes));
        Ok((config, remarks.into_warnings()))
    }

    /// The replicas of a new internal topic whose factor is not set. Nodes that have both roles expect their
    /// fellow voters to be brokers too, so that a cluster which is still starting does not settle for fewer.
    pub(crate) fn internal_replication_factor(&self, registered_brokers: usize) -> i16 {
        let ClusterConfig { is_broker, is_controller, voters, .. } = &self.cluster;
        let expected = if *is_broker && *is_controller { voters.len() } else { 0 };
        expected.max(registered_brokers).clamp(1, 3) as i16
    }

    pub(crate) fn shard_memory_bytes(&self) -> usize {
        self.memory_bytes as usize / usize::from(self.shards)
    }

    /// A larger request closes its connection.
    pub(crate) fn max_request_bytes(&self) -> usize {
        self.socket_request_max_bytes.min(self.shard_memory_bytes() / 8)
    }

    /// A warning, if a topic allows larger batches than a request can carry.
    pub(crate) fn unreachable_message_size(&self, max_message_bytes: usize) -> Option<String> {
        let limit = self.max_request_bytes();
        (max_message_bytes > limit).then(|| {
            format!(
                "max.message.bytes is {max_message_bytes}, but a request has at most {limit} bytes: raise \
                 socket.request.max.bytes, and memory to 8 times that size for each shard"
            )
        })
    }
}

/// Checks a value that a client gives under `name`.
fn check_value(setting: &Setting, name: &str, value: &str) -> Result<Effect, String> {
    if value.len() > MAX_VALUE_BYTES {
        return Err(format!("the value of {name} is over {MAX_VALUE_BYTES} bytes"));
    }
    match setting.kind.normalise(value) {
        Some(_) => Ok(setting.effect),
        None => Err(format!("{name}={}: expected {}", quoted(value), setting.kind)),
    }
}

fn interval(given: &Given, name: &str) -> Duration {
    Duration::from_millis(given.parsed(name)).min(LONGEST_IDLE)
}

fn log_dirs(given: &Given) -> Result<Vec<PathBuf>, ConfigError> {
    let paths: Vec<PathBuf> = items(given.text("log.dirs")).map(PathBuf::from).collect();
    match paths.len() {
        0 => Err(given.error("log.dirs", "expected a directory")),
        1..=MAX_LOG_DIRS => Ok(paths),
        _ => Err(given.error("log.dirs", format!("expected at most {MAX_LOG_DIRS} directories"))),
    }
}

fn memory_bytes(
    given: &Given,
    shards: u16,
    machine_bytes: u64,
    remarks: &mut Remarks,
) -> Result<u64, ConfigError> {
    let further = items(given.text("log.dirs")).skip(1).count() as u64;
    let least_bytes = (MIN_SHARD_MEMORY_BYTES + MIN_DIRECTORY_MEMORY_BYTES * further) * u64::from(shards);
    let bytes = match given.get("memory") {
        Some(_) => given.parsed("memory"),
        None => (DEFAULT_SHARD_MEMORY_BYTES * u64::from(shards)).min(machine_bytes / 2).max(least_bytes),
    };
    if bytes < least_bytes {
        let with = if further > 0 { format!(" with {} log.dirs", further + 1) } else { String::new() };
        let problem = format!(
            "{shards} shards{with} need at least {}M: raise memory or lower shards",
            least_bytes >> 20
        );
        return Err(given.error("memory", problem));
    }
    if bytes > machine_bytes {
        remarks.warnings.push(format!(
            "memory is {} MiB, but this process can have only {} MiB and may be killed: lower memory or shards",
            bytes >> 20,
            machine_bytes >> 20
        ));
    }
    Ok(bytes)
}

fn rack(given: &Given) -> Result<Option<String>, ConfigError> {
    const MAX_BYTES: usize = 255;
    match given.text("broker.rack") {
        "" => Ok(None),
        rack if rack.len() <= MAX_BYTES => Ok(Some(rack.to_owned())),
        _ => Err(given.error("broker.rack", format!("expected at most {MAX_BYTES} bytes"))),
    }
}

/// A user's text for a message: escaped, and cut to a readable length.
fn quoted(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
