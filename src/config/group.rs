//! The settings of consumer groups and of the topic that stores them.

use super::ConfigError;
use super::given::Given;
use super::kind::items;

/// A way for the broker to assign partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct GroupConfig {
    pub(crate) initial_rebalance_delay_ms: i64,
    pub(crate) min_session_timeout_ms: i32,
    pub(crate) max_session_timeout_ms: i32,
    pub(crate) max_size: usize,
    pub(crate) consumer_session_timeout_ms: i32,
    pub(crate) consumer_heartbeat_interval_ms: i32,
    pub(crate) consumer_max_size: usize,
    /// Never empty. The first is the default.
    pub(crate) assignors: Vec<Assignor>,
    pub(crate) may_upgrade: bool,
    pub(crate) may_downgrade: bool,
    pub(crate) offset_metadata_max_bytes: usize,
    pub(crate) retention_ms: i64,
    pub(crate) retention_check_interval_ms: i64,
    pub(crate) topic_partitions: i32,
    /// None leaves it to the size of the cluster.
    pub(crate) topic_replication_factor: Option<i16>,
    pub(crate) topic_segment_bytes: u64,
}

impl GroupConfig {
    pub(super) fn read(given: &Given) -> Result<Self, ConfigError> {
        let named =
            |name| [Assignor::Uniform, Assignor::Range].into_iter().find(|known| known.name() == name);
        let policy = given.text("group.consumer.migration.policy");
        let config = Self {
            initial_rebalance_delay_ms: given.parsed("group.initial.rebalance.delay.ms"),
            min_session_timeout_ms: given.parsed("group.min.session.timeout.ms"),
            max_session_timeout_ms: given.parsed("group.max.session.timeout.ms"),
            max_size: given.parsed("group.max.size"),
            consumer_session_timeout_ms: given.parsed("group.consumer.session.timeout.ms"),
            consumer_heartbeat_interval_ms: given.parsed("group.consumer.heartbeat.interval.ms"),
            consumer_max_size: given.parsed("group.consumer.max.size"),
            assignors: items(given.text("group.consumer.assignors")).filter_map(named).collect(),
            may_upgrade: matches!(policy, "bidirectional" | "upgrade"),
            may_downgrade: matches!(policy, "bidirectional" | "downgrade"),
            offset_metadata_max_bytes: given.parsed("offset.metadata.max.bytes"),
            retention_ms: given.parsed::<i64>("offsets.retention.minutes") * 60_000,
            retention_check_interval_ms: given.parsed("offsets.retention.check.interval.ms"),
            topic_partitions: given.parsed("offsets.topic.num.partitions"),
            topic_replication_factor: given.text("offsets.topic.replication.factor").parse().ok(),
            topic_segment_bytes: given.parsed("offsets.topic.segment.bytes"),
        };
        config.check(given).map(|()| config)
    }

    fn check(&self, given: &Given) -> Result<(), ConfigError> {
        if self.min_session_timeout_ms > self.max_session_timeout_ms {
            let problem = "group.min.session.timeout.ms must not exceed group.max.session.timeout.ms";
            return Err(given.clash("group.min.session.timeout.ms", "group.max.session.timeout.ms", problem));
        }
        if self.consumer_heartbeat_interval_ms >= self.consumer_session_timeout_ms {
            let problem =
                "group.consumer.heartbeat.interval.ms must be below group.consumer.session.timeout.ms";
            return Err(given.clash(
                "group.consumer.heartbeat.interval.ms",
                "group.consumer.session.timeout.ms",
                problem,
            ));
        }
        if self.assignors.is_empty() {
            return Err(given.error("group.consumer.assignors", "expected uniform, range or both"));
        }
        Ok(())
    }
}
