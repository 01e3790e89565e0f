//! The definition of every setting. Parsing, validation, DescribeConfigs, `--help` and the tables of
//! `docs/configuration.md` all come from here.

use super::kind::Kind::{self, AnyOf, Boolean, Fraction, Integer, List, OneOf, Replicas, Size, Text};
use super::scope;
use super::security_table::{PER_LISTENER, SECURITY};
use crate::types::WireNodeId;

/// Whether corelog acts on a setting that it accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Honoured,
    None,
}

#[derive(Debug)]
pub(super) struct Setting {
    pub(super) name: &'static str,
    /// Its keys in a properties file, the strongest first, each with the factor to this setting's unit.
    /// For a topic setting they set the default of all topics.
    pub(super) keys: &'static [(&'static str, i64)],
    pub(super) kind: Kind,
    /// None if the default depends on the machine or on other settings.
    pub(super) default: Option<&'static str>,
    pub(super) effect: Effect,
    pub(super) help: &'static str,
}

impl Setting {
    pub(super) fn is_secret(&self) -> bool {
        matches!(self.kind, Kind::Secret)
    }

    /// Its default, if it is a list.
    pub(super) fn default_list(&self) -> Option<&'static str> {
        self.default.filter(|_| matches!(self.kind, AnyOf(_) | Replicas | List))
    }
}

pub(super) const MAX_SHARDS: u16 = 512;
pub(super) const MIN_SHARD_MEMORY_BYTES: u64 = 32 << 20;

pub(super) const INT: i64 = i32::MAX as i64;
pub(super) const LONG: i64 = i64::MAX;
const NEVER: &str = "9223372036854775807";
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

type Keys = &'static [(&'static str, i64)];

pub(super) const fn broker(
    keys: Keys,
    kind: Kind,
    default: Option<&'static str>,
    help: &'static str,
) -> Setting {
    Setting { name: keys[0].0, keys, kind, default, effect: Effect::Honoured, help }
}

const fn topic(
    name: &'static str,
    keys: Keys,
    kind: Kind,
    default: &'static str,
    help: &'static str,
) -> Setting {
    Setting { name, keys, kind, default: Some(default), effect: Effect::Honoured, help }
}

const fn inert(name: &'static str, keys: Keys, kind: Kind, default: &'static str) -> Setting {
    Setting {
        effect: Effect::None,
        ..topic(name, keys, kind, default, "Accepted, but has no effect in corelog.")
    }
}

#[rustfmt::skip]
pub(super) static BROKER: &[Setting] = &[
    broker(&[("node.id", 1), ("broker.id", 1)], Integer(0, WireNodeId::SHARD_STEP as i64 - 1), Some("1"),
        "This broker's id. Clients see shard S as node id + 10000 x S."),
    broker(&[("listeners", 1)], List, Some("PLAINTEXT://127.0.0.1:9092"),
        "Where shard 0 listens, as NAME://HOST:PORT. No host means every interface. Port 0 gives each shard a \
         free port."),
    broker(&[("advertised.listeners", 1)], List, None,
        "Where clients are told to find shard 0, as NAME://HOST:PORT. By default the listener's own address, \
         with the machine's host name for a wildcard."),
    broker(&[("log.dirs", 1), ("log.dir", 1)], List, Some("./data"),
        "The data directories, one for each disk and at most 64. New ones are made if missing."),
    broker(&[("shards", 1)], Integer(1, MAX_SHARDS as i64), None,
        "Pinned threads, each with its own port and partitions. By default one for each CPU that the affinity \
         mask and the cgroup quota allow."),
    broker(&[("shard.port.stride", 1)], Integer(1, u16::MAX as i64), Some("100"),
        "The distance from one shard's port to the next, both bound and advertised."),
    broker(&[("durability", 1)], OneOf(&["sync", "write"]), Some("sync"),
        "With sync, an acknowledged record is on stable storage. With write, the kernel has it: it survives \
         kill -9, but not a power cut."),
    broker(&[("memory", 1)], Size(MIN_SHARD_MEMORY_BYTES as i64, LONG), None,
        "The budget for caches and buffers, split evenly among shards, which need 32 MiB each and 16 MiB \
         more for each further data directory. By default 1 GiB a shard, up to half of the machine's or the cgroup's memory."),
    broker(&[("broker.rack", 1)], Text, None, "The rack reported to clients."),
    broker(&[("logging.format", 1)], OneOf(&["text", "json"]), Some("text"),
        "How the broker's own log is written to standard error. With json, each line is an object."),
    broker(&[("num.partitions", 1)], Integer(1, INT), Some("1"),
        "Partitions of a topic that is created without a count."),
    broker(&[("default.replication.factor", 1)], Integer(1, i16::MAX as i64), Some("1"),
        "Replicas of a topic that is created without a factor. Creation fails if there are fewer brokers."),
    broker(&[("auto.create.topics.enable", 1)], Boolean, Some("true"),
        "Whether asking for a missing topic's metadata may create it."),
    broker(&[("delete.topic.enable", 1)], Boolean, Some("true"), "Whether topics may be deleted."),
    broker(&[("policy.min.replication.factor", 1)], Integer(1, i16::MAX as i64), Some("1"),
        "A new topic with a lower replication factor is refused."),
    broker(&[("policy.max.partition.replicas", 1)], Integer(-1, INT), Some("-1"),
        "The most partitions of all topics together, each counted once for every replica. With -1 there is no \
         quota."),
    broker(&[("socket.request.max.bytes", 1)], Size(1, INT), Some("104857600"),
        "A larger request closes its connection. So does one above an eighth of a shard's memory."),
    broker(&[("socket.send.buffer.bytes", 1)], Size(-1, INT), Some("-1"),
        "SO_SNDBUF of client connections. With -1 the kernel sizes it."),
    broker(&[("socket.receive.buffer.bytes", 1)], Size(-1, INT), Some("-1"),
        "SO_RCVBUF of client connections. With -1 the kernel sizes it."),
    broker(&[("max.connections", 1)], Integer(1, INT), None,
        "Client connections, split evenly among shards and rounded up. By default 10000 a shard, or one for each \
         32 KiB of its memory if that is fewer. The limit on open files may lower it."),
    broker(&[("connections.max.idle.ms", 1)], Integer(-1, LONG), Some("600000"),
        "A connection that is idle for this long is closed. With -1 none is."),
    broker(&[("fetch.max.bytes", 1)], Size(1024, INT), Some("57671680"),
        "The most record bytes in a fetch response, up to 16 MiB or 1/32 of a shard's memory. The first \
         batch is sent even if it is larger."),
    broker(&[("max.incremental.fetch.session.cache.slots", 1)], Integer(0, INT), Some("1000"),
        "Incremental fetch sessions that each shard keeps."),
    broker(&[("producer.id.expiration.ms", 1)], Integer(1, INT), Some("86400000"),
        "How long a partition remembers an idempotent producer that has stopped writing."),
    broker(&[("group.initial.rebalance.delay.ms", 1)], Integer(0, INT), Some("3000"),
        "How long a classic group that was empty waits for a further member."),
    broker(&[("group.min.session.timeout.ms", 1)], Integer(1, INT), Some("6000"),
        "The shortest session timeout that a classic member may ask for."),
    broker(&[("group.max.session.timeout.ms", 1)], Integer(1, INT), Some("1800000"),
        "The longest session timeout that a classic member may ask for."),
    broker(&[("group.max.size", 1)], Integer(1, INT), Some("10000"),
        "The most members of a classic group."),
    broker(&[("group.consumer.session.timeout.ms", 1)], Integer(1, INT), Some("45000"),
        "How long a member of the consumer protocol may be silent."),
    broker(&[("group.consumer.heartbeat.interval.ms", 1)], Integer(1, INT), Some("5000"),
        "How often such a member sends a heartbeat while its group is settled."),
    broker(&[("group.consumer.max.size", 1)], Integer(1, INT), Some("10000"),
        "The most members of a consumer-protocol group."),
    broker(&[("group.consumer.assignors", 1)], AnyOf(&["uniform", "range"]), Some("uniform,range"),
        "The assignors that members may ask for. The first is the default."),
    broker(&[("group.consumer.migration.policy", 1)],
        OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]), Some("bidirectional"),
        "In which directions a group with members may change its protocol."),
    broker(&[("offset.metadata.max.bytes", 1)], Integer(0, INT), Some("4096"),
        "The longest text that a client may commit with an offset."),
    broker(&[("offsets.retention.minutes", 1)], Integer(1, INT), Some("10080"),
        "How long an offset is kept once no member reads its topic."),
    broker(&[("offsets.retention.check.interval.ms", 1)], Integer(1, LONG), Some("600000"),
        "How often expired offsets and unused groups are removed."),
    broker(&[("offsets.topic.num.partitions", 1)], Integer(1, 1000), Some("50"),
        "Partitions of `__consumer_offsets`, when it is created."),
    broker(&[("offsets.topic.replication.factor", 1)], Integer(1, i16::MAX as i64), None,
        "Its replicas. It is not created, and groups wait, while there are fewer brokers. By default up to 3: \
         one for each registered broker or, on a node with both roles, for each voter."),
    broker(&[("offsets.topic.segment.bytes", 1)], Size(1 << 20, INT), Some("104857600"),
        "Its segment.bytes, when it is created."),
    broker(&[("transaction.max.timeout.ms", 1)], Integer(1, INT), Some("900000"),
        "The longest transaction timeout that a producer may ask for."),
    broker(&[("transactional.id.expiration.ms", 1)], Integer(1, INT), Some("604800000"),
        "How long a transactional id is kept after its last transaction."),
    broker(&[("transaction.partition.verification.enable", 1)], Boolean, Some("true"),
        "Whether a write in the original transaction protocol is checked with its coordinator."),
    broker(&[("transaction.state.log.num.partitions", 1)], Integer(1, 1000), Some("50"),
        "Partitions of `__transaction_state`, when it is created."),
    broker(&[("transaction.state.log.replication.factor", 1)], Integer(1, i16::MAX as i64), None,
        "Its replicas, with the rule and the default of offsets.topic.replication.factor."),
    broker(&[("transaction.state.log.min.isr", 1)], Integer(1, INT), Some("2"),
        "Its min.insync.replicas, when it is created. It counts for at most the replication factor."),
    broker(&[("transaction.state.log.segment.bytes", 1)], Size(1 << 20, INT), Some("104857600"),
        "Its segment.bytes, when it is created."),
    broker(&[("max.request.partition.size.limit", 1)], Integer(1, INT), Some("2000"),
        "The most partitions in one DescribeTopicPartitions response."),
    broker(&[("log.retention.check.interval.ms", 1)], Integer(1, LONG), Some("300000"),
        "The time between two checks of a partition's retention."),
    broker(&[("log.cleaner.enable", 1)], Boolean, Some("true"), "Whether compaction runs."),
    broker(&[("log.cleaner.backoff.ms", 1)], Integer(0, LONG), Some("15000"),
        "How long the cleaner rests between two rounds of the partitions."),
    broker(&[("log.cleaner.dedupe.buffer.size", 1)], Size(1, LONG), None,
        "A limit on the memory for the keys of partitions under compaction, split evenly among shards. It can \
         only lower the limit that follows from memory."),
    broker(&[("log.scrub.bytes.per.second", 1)], Size(0, LONG), Some("8388608"),
        "How fast the broker reads its segments in the background, to find damage. With 0 it does not."),
    broker(&[("log.scrub.interval.ms", 1)], Integer(1, LONG), Some("86400000"),
        "The least time from the start of one round of that scrub to the start of the next."),
    broker(&[("process.roles", 1)], AnyOf(&["broker", "controller"]), Some("broker,controller"),
        "A broker holds partitions. A controller is a voter of the quorum that holds the metadata."),
    broker(&[("controller.listener.names", 1)], List, Some("CONTROLLER"),
        "Listeners that are not for clients. A controller opens the first, for the other nodes."),
    broker(&[("listener.security.protocol.map", 1)], List, None,
        "NAME:PROTOCOL for each listener that is not named after its protocol: PLAINTEXT, SSL, \
         SASL_PLAINTEXT or SASL_SSL."),
    broker(&[("controller.quorum.voters", 1)], List, None,
        "ID@HOST:PORT of each voter. A new cluster forms when all of them are up."),
    broker(&[("controller.quorum.bootstrap.servers", 1)], List, None,
        "HOST:PORT of each voter, in place of controller.quorum.voters."),
    broker(&[("controller.quorum.election.timeout.ms", 1)], Integer(200, 600_000), Some("1000"),
        "About how long the voters hear nothing from their leader before they elect another."),
    broker(&[("broker.heartbeat.interval.ms", 1)], Integer(10, INT), Some("250"),
        "How often a broker tells the controller that all of its shards are working."),
    broker(&[("broker.session.timeout.ms", 1)], Integer(200, INT), Some("3000"),
        "How long the controller waits for a heartbeat before it fences a broker and moves its leaderships."),
    broker(&[("inter.broker.listener.name", 1)], Text, None,
        "The listener on which other brokers replicate from this one. By default PLAINTEXT, or else the first."),
    broker(&[("replica.lag.time.max.ms", 1)], Integer(100, LONG), Some("30000"),
        "A follower that has not caught up for this long leaves the in-sync replicas."),
    broker(&[("auto.leader.rebalance.enable", 1)], Boolean, Some("true"),
        "Whether the controller gives partitions back to their preferred leaders."),
    broker(&[("leader.imbalance.check.interval.seconds", 1)], Integer(1, INT), Some("300"),
        "How often it does so."),
    broker(&[("leader.replication.throttled.rate", 1)], Size(0, LONG), None,
        "Bytes a second that this broker sends to throttled replicas that are not in sync."),
    broker(&[("follower.replication.throttled.rate", 1)], Size(0, LONG), None,
        "Bytes a second that this broker's throttled replicas receive while they are not in sync."),
];

#[rustfmt::skip]
pub(super) static TOPIC: &[Setting] = &[
    topic("segment.bytes", &[("log.segment.bytes", 1)], Size(1 << 20, INT), "1073741824",
        "The size at which a segment is closed."),
    topic("segment.ms", &[("log.roll.ms", 1), ("log.roll.hours", HOUR_MS)], Integer(1, LONG), "604800000",
        "The age at which the next append closes a segment."),
    topic("max.message.bytes", &[("message.max.bytes", 1)], Size(0, INT), "1048588",
        "The largest record batch accepted, as compressed."),
    topic("message.timestamp.type", &[("log.message.timestamp.type", 1)],
        OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime",
        "Whether records carry the producer's time or the broker's."),
    topic("message.timestamp.before.max.ms", &[("log.message.timestamp.before.max.ms", 1)], Integer(0, LONG),
        NEVER, "How far a producer's timestamp may lie behind the broker's clock."),
    topic("message.timestamp.after.max.ms", &[("log.message.timestamp.after.max.ms", 1)], Integer(0, LONG),
        "3600000", "How far a producer's timestamp may lie ahead of the broker's clock."),
    topic("segment.jitter.ms", &[("log.roll.jitter.ms", 1), ("log.roll.jitter.hours", HOUR_MS)],
        Integer(0, LONG), "0", "Up to this much is taken off segment.ms, so that partitions do not roll together."),
    topic("cleanup.policy", &[("log.cleanup.policy", 1)], AnyOf(&["compact", "delete"]), "delete",
        "With delete, records expire by age and size. With compact, each key keeps its last value."),
    topic("retention.ms",
        &[("log.retention.ms", 1), ("log.retention.minutes", MINUTE_MS), ("log.retention.hours", HOUR_MS)],
        Integer(-1, LONG), "604800000", "The age at which records expire. With -1 they never do."),
    topic("retention.bytes", &[("log.retention.bytes", 1)], Size(i64::MIN, LONG), "-1",
        "The size of a partition beyond which its oldest segments go. With -1 there is no limit."),
    topic("delete.retention.ms", &[("log.cleaner.delete.retention.ms", 1)], Integer(0, LONG), "86400000",
        "How long compaction keeps a tombstone."),
    topic("min.compaction.lag.ms", &[("log.cleaner.min.compaction.lag.ms", 1)], Integer(0, LONG), "0",
        "Younger records are not compacted."),
    topic("max.compaction.lag.ms", &[("log.cleaner.max.compaction.lag.ms", 1)], Integer(1, LONG), NEVER,
        "A record of this age makes its partition due for compaction."),
    topic("min.cleanable.dirty.ratio", &[("log.cleaner.min.cleanable.ratio", 1)], Fraction, "0.5",
        "The share of uncompacted bytes that makes a partition due for compaction."),
    topic("compression.type", &[("compression.type", 1)],
        OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]), "producer",
        "How batches are stored. One that arrives with another codec is recompressed."),
    topic("compression.gzip.level", &[("compression.gzip.level", 1)], Integer(-1, 9), "-1",
        "The level when the broker compresses with gzip: 1 to 9, or -1 for 6."),
    topic("compression.zstd.level", &[("compression.zstd.level", 1)], Integer(-131_072, 22), "3",
        "The level when the broker compresses with zstd."),
    topic("delete.protection", &[("policy.delete.protection", 1)], Boolean, "false",
        "Whether deleting the topic is refused. Kafka has no such setting."),
    topic("min.insync.replicas", &[("min.insync.replicas", 1)], Integer(1, INT), "1",
        "With fewer replicas in sync, acks=all is refused. It counts for at most the replication factor."),
    topic("unclean.leader.election.enable", &[("unclean.leader.election.enable", 1)], Boolean, "false",
        "Whether a replica that may lack acknowledged records leads when no other can."),
    topic("leader.replication.throttled.replicas", &[], Replicas, "",
        "The replicas that keep to leader.replication.throttled.rate when they lead."),
    topic("follower.replication.throttled.replicas", &[], Replicas, "",
        "The replicas that keep to follower.replication.throttled.rate when they follow."),

    inert("compression.lz4.level", &[("compression.lz4.level", 1)], Integer(1, 17), "9"),
    inert("errors.deadletterqueue.group.enable", &[], Boolean, "false"),
    inert("file.delete.delay.ms", &[("log.segment.delete.delay.ms", 1)], Integer(0, LONG), "60000"),
    inert("flush.messages", &[("log.flush.interval.messages", 1)], Integer(1, LONG), NEVER),
    inert("flush.ms", &[("log.flush.interval.ms", 1)], Integer(0, LONG), NEVER),
    inert("index.interval.bytes", &[("log.index.interval.bytes", 1)], Size(0, INT), "4096"),
    inert("local.retention.bytes", &[("log.local.retention.bytes", 1)], Size(-2, LONG), "-2"),
    inert("local.retention.ms", &[("log.local.retention.ms", 1)], Integer(-2, LONG), "-2"),
    inert("max.decompressed.message.bytes", &[("max.decompressed.message.bytes", 1)], Size(1, INT - 8),
        "2147483639"),
    inert("message.downconversion.enable", &[("log.message.downconversion.enable", 1)], Boolean, "true"),
    inert("message.format.version", &[("log.message.format.version", 1)], Text, "3.0-IV1"),
    inert("message.timestamp.difference.max.ms", &[("log.message.timestamp.difference.max.ms", 1)],
        Integer(0, LONG), NEVER),
    inert("preallocate", &[("log.preallocate", 1)], Boolean, "false"),
    inert("remote.copy.lag.bytes", &[("log.remote.copy.lag.bytes", 1)], Size(-1, LONG), "-1"),
    inert("remote.copy.lag.ms", &[("log.remote.copy.lag.ms", 1)], Integer(-1, LONG), "0"),
    inert("remote.log.copy.disable", &[], Boolean, "false"),
    inert("remote.log.delete.on.disable", &[], Boolean, "false"),
    inert("remote.storage.enable", &[], Boolean, "false"),
    inert("segment.index.bytes", &[("log.index.size.max.bytes", 1)], Size(4, INT), "10485760"),
];

/// The broker's own settings that can change at run time. The defaults for topics all can.
const DYNAMIC: [&str; 7] = [
    "leader.replication.throttled.rate",
    "follower.replication.throttled.rate",
    "max.connections",
    "log.cleaner.backoff.ms",
    "log.cleaner.dedupe.buffer.size",
    "policy.min.replication.factor",
    "policy.max.partition.replicas",
];

const fn idle(keys: Keys, kind: Kind) -> Setting {
    Setting { default: None, ..inert(keys[0].0, keys, kind, "") }
}

/// Kafka's disk throttle and thread counts, which tools set at run time and which are safe to ignore.
#[rustfmt::skip]
pub(super) static DYNAMIC_WITHOUT_EFFECT: &[Setting] = &[
    idle(&[("replica.alter.log.dirs.io.max.bytes.per.second", 1)], Size(0, LONG)),
    idle(&[("background.threads", 1)], Integer(1, INT)),
    idle(&[("log.cleaner.threads", 1)], Integer(0, INT)),
    idle(&[("num.io.threads", 1)], Integer(1, INT)),
    idle(&[("num.network.threads", 1)], Integer(1, INT)),
    idle(&[("num.recovery.threads.per.data.dir", 1)], Integer(1, INT)),
    idle(&[("num.replica.fetchers", 1)], Integer(1, INT)),
];

/// The settings that AlterConfigs takes for a broker. Each has a key.
pub(super) fn dynamic() -> impl Iterator<Item = &'static Setting> {
    let own = BROKER.iter().filter(|setting| DYNAMIC.contains(&setting.name));
    own.chain(TOPIC.iter().filter(|setting| !setting.keys.is_empty())).chain(DYNAMIC_WITHOUT_EFFECT)
}

/// Families of Kafka settings whose middle part is the user's choice.
const KAFKA_PREFIXES: [&str; 4] = [scope::PREFIX, "config.providers.", "rsm.config.", "rlmm.config."];

pub(super) fn all() -> impl Iterator<Item = &'static Setting> {
    own().chain(TOPIC)
}

/// Those that are not defaults for topics.
pub(super) fn own() -> impl Iterator<Item = &'static Setting> {
    BROKER.iter().chain(super::http::HTTP).chain(SECURITY).chain(PER_LISTENER)
}

/// The setting that a key of the form `listener.name.NAME[.MECHANISM].KEY` gives a value.
pub(super) fn of_listener(key: &str) -> Option<&'static Setting> {
    let rest = key.strip_prefix(scope::PREFIX)?;
    let limit = BROKER.iter().filter(|setting| setting.name == "max.connections");
    let ends_key =
        |setting: &&Setting| rest.strip_suffix(setting.name).is_some_and(|name| name.ends_with('.'));
    PER_LISTENER.iter().chain(limit).find(ends_key)
}

/// Kafka's other broker settings, none of which does anything here.
pub(super) fn kafka_only() -> impl Iterator<Item = (&'static str, Kind)> {
    include_str!("kafka_settings.txt").lines().filter(|line| !line.starts_with('#')).map(|line| {
        match line.split_once(' ') {
            None => (line, Text),
            Some((name, "boolean")) => (name, Boolean),
            Some((name, "integer")) => (name, Integer(i64::MIN, LONG)),
            Some((name, min)) => (name, Integer(min.parse().expect("a minimum in kafka_settings.txt"), LONG)),
        }
    })
}

pub(super) fn kafka_only_kind(key: &str) -> Option<Kind> {
    let listed = kafka_only().find(|(name, _)| *name == key).map(|(_, kind)| kind);
    listed.or(KAFKA_PREFIXES.iter().any(|prefix| key.starts_with(prefix)).then_some(Text))
}

/// The name among `known` that `key` is likeliest to be a misspelling of.
pub(crate) fn nearest<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> &'a str {
    // The cut bounds the work that a client's name for a setting can cause.
    let key = key.chars().take(80).collect::<String>().to_lowercase().replace(['_', '-'], ".");
    known.min_by_key(|name| strsim::osa_distance(&key, name)).unwrap_or_default()
}
