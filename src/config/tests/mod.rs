mod security;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use super::table::Setting;
use super::*;

fn load(file: &str, overrides: &[&str]) -> Result<(BrokerConfig, Vec<String>), String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("f");
    fs::write(&path, file).unwrap();
    let overrides: Vec<String> = overrides.iter().map(|pair| pair.to_string()).collect();
    let shorten = |message: &String| message.replace(path.to_str().unwrap(), "f");
    match BrokerConfig::load(Some(&path), &overrides) {
        Ok((config, warnings)) => Ok((config, warnings.iter().map(shorten).collect())),
        Err(error) => Err(shorten(&error.0)),
    }
}

fn overrides(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

fn addresses(config: &BrokerConfig) -> Vec<String> {
    let line = |listener: &ListenerConfig| {
        let ListenerConfig { name, host, port, advertised_host, advertised_port } = listener;
        format!("{name} {host} {port} as {advertised_host} {advertised_port}")
    };
    config.listeners.iter().map(line).collect()
}

#[test]
fn no_arguments_give_a_durable_broker_on_loopback() {
    let (config, warnings) = BrokerConfig::load(None, &[]).unwrap();
    assert_eq!(addresses(&config), ["PLAINTEXT 127.0.0.1 9092 as 127.0.0.1 9092"]);
    assert_eq!((config.node_id, config.durability), (BrokerId(1), Durability::Sync));
    assert_eq!((config.log_dirs, usize::from(config.shards)), (vec!["./data".into()], usable_cpus().len()));
    assert_eq!((config.socket_send_buffer_bytes, config.max_connections), (None, 10_000));
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn kafkas_stock_files_load_with_one_warning() {
    let (config, warnings) = load(include_str!("../../../tests/fixtures/kafka-4.properties"), &[]).unwrap();
    assert_eq!(addresses(&config), ["PLAINTEXT  9092 as localhost 9092"]);
    assert_eq!(config.socket_receive_buffer_bytes, Some(102_400));
    assert_eq!(config.cluster.controller_listener.unwrap().advertised_host, "localhost");
    let [warning] = &warnings[..] else { panic!("{warnings:?}") };
    for name in ["num.io.threads", "num.network.threads"] {
        assert!(warning.contains(name), "{warning}");
    }
    assert!(!warning.contains("log.segment.bytes"), "{warning}");

    let (config, warnings) = load(include_str!("../../../tests/fixtures/kafka-3.properties"), &[]).unwrap();
    assert_eq!(config.node_id, BrokerId(0));
    assert!(matches!(&warnings[..], [warning] if warning.contains("zookeeper.connect")), "{warnings:?}");
}

#[test]
fn kafkas_files_for_separate_roles_load() {
    let shared = "controller.quorum.bootstrap.servers=localhost:9093\ncontroller.listener.names=CONTROLLER\n";
    let own =
        "process.roles=controller\nlisteners=CONTROLLER://:9093\nadvertised.listeners=CONTROLLER://c:9093";
    let (config, warnings) = load(&format!("{shared}{own}"), &[]).unwrap();
    assert!(config.listeners.is_empty() && !config.cluster.is_broker && warnings.is_empty(), "{warnings:?}");
    assert_eq!(config.cluster.controller_listener.unwrap().advertised_host, "c");

    let own = "process.roles=broker\nnode.id=2\ninter.broker.listener.name=PLAINTEXT";
    let cluster = load(&format!("{shared}{own}"), &[]).unwrap().0.cluster;
    assert!(!cluster.is_controller && !cluster.is_alone());
    assert_eq!(cluster.voters[0].address.to_string(), "localhost:9093");
}

#[test]
fn internal_topics_get_up_to_three_replicas_by_default() {
    let factors =
        |file| [1, 2, 5].map(|brokers| load(file, &[]).unwrap().0.internal_replication_factor(brokers));
    assert_eq!(factors(""), [1, 2, 3]);
    assert_eq!(factors("process.roles=broker\ncontroller.quorum.voters=2@a:1,3@b:1,4@c:1"), [1, 2, 3]);
    let combined = "listeners=PLAINTEXT://:2,CONTROLLER://:1\ncontroller.quorum.voters=1@a:1,2@b:1,3@c:1";
    assert_eq!(factors(combined), [3, 3, 3]);
}

#[test]
fn throttles_follow_their_settings() {
    let rate = overrides(&[("leader.replication.throttled.rate", "1M")]);
    let config = load("", &[]).unwrap().0.altered(&rate, &BTreeMap::new());
    assert_eq!((config.leader_throttle, config.follower_throttle), (Some(1 << 20), None));
    let covered = |list| {
        [(0, 1), (1, 0), (2, 3)]
            .map(|(index, id)| ThrottledReplicas::parse(list).contains(index, BrokerId(id)))
    };
    assert_eq!(
        [covered(""), covered("*"), covered("2:3, 0:1")],
        [[false; 3], [true; 3], [true, false, true]]
    );
}

#[test]
fn an_unknown_key_gets_the_nearest_known_one() {
    let (_, warnings) =
        load("num.partitons=3\nLOG_DIRS=x\nretention.ms=1\nnum.io.thread=2", &["shard=2"]).unwrap();
    let expected = [
        r#"f:1: unknown setting "num.partitons" is ignored; the nearest is num.partitions"#,
        r#"f:2: unknown setting "LOG_DIRS" is ignored; the nearest is log.dirs"#,
        r#"f:3: unknown setting "retention.ms" is ignored; the nearest is log.retention.ms"#,
        r#"f:4: unknown setting "num.io.thread" is ignored; the nearest is num.io.threads"#,
        r#"--override: unknown setting "shard" is ignored; the nearest is shards"#,
    ];
    assert_eq!(warnings, expected);
}

#[test]
fn warnings_never_show_an_ignored_value() {
    let file = "ssl.key.password=hush\nssl.key.password=hush2\nlistener.name.a.sasl.jaas.config=hush\npasword=hush\nhush";
    let (_, warnings) = load(file, &[]).unwrap();
    assert!(warnings.len() == 4 && !warnings.concat().contains("hush"), "{warnings:?}");
}

#[test]
fn a_bad_value_names_its_place_and_its_range() {
    let refusal = |file, overrides| load(file, overrides).unwrap_err();
    assert_eq!(
        refusal("# ids\n\nbroker.id=10000", &[]),
        r#"f:3: broker.id="10000": expected a whole number from 0 to 9999"#
    );
    assert_eq!(
        refusal("", &["durability=fast"]),
        r#"--override: durability="fast": expected one of sync, write"#
    );
    assert_eq!(
        refusal("num.io.threads=0", &[]),
        r#"f:1: num.io.threads="0": expected a whole number, at least 1"#
    );
    assert_eq!(refusal("", &["shards"]), r#"--override "shards": expected KEY=VALUE"#);
}

#[test]
fn what_is_unsafe_or_cannot_work_is_refused_with_its_cause() {
    for (file, cause) in [
        ("listeners=INSIDE://:1", "add INSIDE:PROTOCOL"),
        ("listeners=CONTROLLER://:9093", "none is for clients"),
        ("listeners=localhost:9092", "NAME://HOST:PORT"),
        ("listeners=PLAINTEXT://::1:9092", "[::1]"),
        ("listeners=PLAINTEXT://:65536", "0 to 65535"),
        ("listeners=PLAINTEXT://:1,plaintext://:2", "two listeners"),
        ("listeners=PLAINTEXT://:65500\nshards=2", "port 65600"),
        (
            "listeners=PLAINTEXT://:1,B://b:101\nshards=2\nlistener.security.protocol.map=B:PLAINTEXT",
            "port 101",
        ),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:9092", "cannot connect"),
        ("advertised.listeners=OTHER://a:9092", "no listener named OTHER"),
        ("controller.quorum.voters=1@a:1,2@b:1", "such as CONTROLLER://"),
        ("controller.quorum.voters=2@a:1", "add 1@HOST:PORT"),
        ("controller.quorum.voters=a:1", "is not ID@HOST:PORT"),
        ("controller.quorum.voters=1@a:1,1@b:1", "repeats an id"),
        ("controller.quorum.voters=1@a:1\nprocess.roles=broker", "only a broker"),
        ("controller.quorum.bootstrap.servers=a:1,b:1", "such as CONTROLLER://"),
        ("controller.quorum.bootstrap.servers=a:1,a:2,a:3,a:4,a:5,a:6,a:7,a:8", "at most 7"),
        ("process.roles=broker", "needs its controllers"),
        ("process.roles=controller", "such as CONTROLLER://"),
        ("listeners=PLAINTEXT://:1,CONTROLLER://:101\nshards=2", "both need port 101"),
        ("inter.broker.listener.name=INSIDE", "a client listener"),
        ("broker.heartbeat.interval.ms=2000", "at least twice"),
        ("memory=64M\nshards=2\nlog.dirs=/a,/b", "with 2 log.dirs need at least 96M"),
        ("log.dirs=", "expected a directory"),
        ("log.dirs=/a # the fast disk", "line of its own"),
        ("log.dirs=\"/a\"", "without quotes"),
        ("log.dirs=~/a", "not expanded"),
        ("log.dirs=C:\\temp", "backslash"),
        ("log.segment.bytes=1023K", "from 1048576"),
        ("memory=100M\nshards=4", "at least 128M"),
        ("http.listener=8080", "HOST:PORT"),
        ("http.security.listener.name=SSL", "one of PLAINTEXT"),
        ("http.allowed.hosts=a.example:80", "without a port"),
    ] {
        let message = load(file, &[]).unwrap_err();
        assert!(message.starts_with("f:1: ") && message.contains(cause), "{message}");
    }
}

#[test]
fn an_override_beats_the_file_and_a_clash_within_the_file_is_reported() {
    let file = "log.dirs=a\nshards=${N}\nlog.roll.ms=5\nlog.roll.hours=1\nnum.partitions=2\nnum.partitions=3";
    let (config, warnings) = load(file, &["log.dir=b", "shards=7", "shards=2"]).unwrap();
    assert_eq!((config.log_dirs[0].to_str(), config.shards, config.num_partitions), (Some("b"), 2, 3));
    assert_eq!(config.topic_defaults.segment_ms, 5);
    let expected = [
        r#"f:4: "log.roll.hours" is ignored in favour of "log.roll.ms" at f:3"#,
        r#"f:5: "num.partitions" is ignored in favour of "num.partitions" at f:6"#,
    ];
    assert_eq!(warnings, expected);
}

#[test]
fn a_wildcard_listener_advertises_the_host_name() {
    let file = "listeners=plaintext://0.0.0.0:1, B://[::]:2, C://[::1]:3, D://:4\nshards=1\n\
                advertised.listeners=D://[fd00::1]:0\n\
                listener.security.protocol.map=B:PLAINTEXT,C:PLAINTEXT,D:PLAINTEXT";
    let host = machine::host_name();
    let expected = [
        format!("PLAINTEXT 0.0.0.0 1 as {host} 1"),
        format!("B :: 2 as {host} 2"),
        "C ::1 3 as ::1 3".to_owned(),
        "D  4 as fd00::1 4".to_owned(),
    ];
    assert_eq!(addresses(&load(file, &[]).unwrap().0), expected);
}

#[test]
fn http_takes_the_security_of_the_listener_for_clients_that_asks_who_they_are() {
    let shared = |more: &str| {
        let map = "listener.security.protocol.map=OPEN:PLAINTEXT,NODES:SASL_PLAINTEXT,USERS:SASL_PLAINTEXT";
        load(&format!("{map}\n{more}"), &[]).unwrap().0.http.security_listener
    };
    let all = "listeners=OPEN://:1,NODES://:2,USERS://:3\ninter.broker.listener.name=NODES";
    assert_eq!(shared(all), "USERS");
    assert_eq!(shared(&all.replace(",USERS://:3", "")), "NODES");
    assert_eq!(shared(&format!("{all}\nhttp.security.listener.name=open")), "OPEN");
}

#[test]
fn the_default_memory_fits_the_machine() {
    let default_mib = |shards, machine_mib: u64| {
        memory_bytes(&Given::default(), shards, machine_mib << 20, &mut Remarks::default()).unwrap() >> 20
    };
    assert_eq!([default_mib(2, 16_384), default_mib(16, 16_384), default_mib(4, 200)], [2048, 8192, 128]);
}

#[test]
fn the_connection_limit_is_shared_among_shards() {
    assert_eq!(load("max.connections=10\nshards=4", &[]).unwrap().0.max_connections, 3);
    assert_eq!(load("memory=128M\nshards=2", &[]).unwrap().0.max_connections, 2048);
}

#[test]
fn a_topics_overrides_lie_over_the_brokers_defaults() {
    let (config, _) = load("log.roll.hours=2\nmessage.max.bytes=2M\nlog.segment.bytes=8M", &[]).unwrap();
    let own = overrides(&[("segment.bytes", "1048576"), ("message.timestamp.type", "LogAppendTime")]);
    let expected = TopicConfig {
        segment_bytes: 1 << 20,
        segment_ms: 7_200_000,
        max_message_bytes: 2 << 20,
        log_append_time: true,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: 3_600_000,
        ..config.topic_defaults
    };
    assert_eq!(config.topic_config(&own), expected);
}

#[test]
fn a_topic_setting_is_honoured_exactly_when_it_changes_the_topics_config() {
    let (config, _) = load("", &[]).unwrap();
    for setting in table::TOPIC.iter().filter(|setting| !setting.name.ends_with("throttled.replicas")) {
        let changes = ["2000000", "LogAppendTime", "1", "compact", "lz4", "true"]
            .iter()
            .any(|value| config.topic_config(&overrides(&[(setting.name, value)])) != config.topic_defaults);
        let effect = check_topic_setting(setting.name, setting.default.unwrap()).unwrap();
        assert_eq!(effect == Effect::Honoured, changes, "{}", setting.name);
    }
}

#[test]
fn a_bad_topic_setting_gets_its_range_or_the_nearest_name() {
    for (name, value, cause) in [
        ("segment.bytes", "1048575", "from 1048576"),
        ("cleanup.policy", "compact,shred", "any of compact, delete"),
        ("min.cleanable.dirty.ratio", "NaN", "from 0 to 1"),
        ("leader.replication.throttled.replicas", "0:1,2", "PARTITION:BROKER"),
        ("message.format.version", &"9".repeat(40_000), "over 32767 bytes"),
        ("retention.msec", "1", "nearest is retention.ms"),
        ("message.max.bytes", "1", "nearest is max.message.bytes"),
    ] {
        let message = check_topic_setting(name, value).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_described_value_says_where_it_comes_from() {
    let (config, _) = load("log.segment.bytes=8M\nlog.retention.hours=-1\nshards=3", &[]).unwrap();
    let topic = config.describe_topic(&overrides(&[("segment.bytes", "2M")]));
    let broker = config.describe_broker();
    let find =
        |all: &[Described], name: &str| all.iter().find(|one| one.name.as_str() == name).unwrap().clone();
    let summary =
        |one: Described| format!("{} from {} as {}", one.value.unwrap(), one.source, one.config_type);
    let synonym = |key: &str, value: &str, source| (key.to_owned(), Some(value.to_owned()), source);
    let expected = [
        synonym("segment.bytes", "2097152", 1),
        synonym("log.segment.bytes", "8388608", 4),
        synonym("log.segment.bytes", "1073741824", 5),
    ];
    assert_eq!(find(&topic, "segment.bytes").synonyms, expected);
    assert_eq!(summary(find(&topic, "segment.bytes")), "2097152 from 1 as 3");
    assert_eq!(summary(find(&topic, "retention.ms")), "-1 from 4 as 5");
    assert_eq!(summary(find(&topic, "cleanup.policy")), "delete from 5 as 7");
    assert_eq!(summary(find(&broker, "max.connections")), "30000 from 5 as 3");
    assert!(find(&topic, "flush.ms").documentation.contains("no effect"));
}

#[test]
fn every_key_is_defined_once_and_every_default_is_valid() {
    let ours = table::all().flat_map(|setting| setting.keys).map(|(key, _)| *key);
    let mut seen = BTreeSet::new();
    for key in ours.chain(table::kafka_only().map(|(name, _)| name)) {
        assert!(seen.insert(key), "{key}");
    }
    for setting in table::all() {
        let normal = setting.default.and_then(|default| setting.kind.normalise(default));
        assert_eq!(normal.as_deref(), setting.default, "{}", setting.name);
    }
}

#[test]
fn the_reference_page_has_the_tables_of_the_code() {
    let code = |text: &str| if text.is_empty() { String::new() } else { format!("`{text}`") };
    let keys =
        |setting: &Setting| setting.keys.iter().map(|(key, _)| code(key)).collect::<Vec<_>>().join(", ");
    let values =
        |setting: &Setting| format!("{} | {}", setting.kind, code(setting.default.unwrap_or_default()));
    let topics = |effect| table::TOPIC.iter().filter(move |setting| setting.effect == effect);
    let own = |all: &[Setting]| -> String {
        all.iter().map(|s| format!("| {} | {} | {} |\n", keys(s), values(s), s.help)).collect()
    };
    let tables: [String; 6] = [
        own(table::BROKER),
        own(http::HTTP),
        own(security_table::SECURITY),
        own(security_table::PER_LISTENER),
        topics(Effect::Honoured)
            .map(|s| format!("| `{}` | {} | {} | {} |\n", s.name, keys(s), values(s), s.help))
            .collect(),
        topics(Effect::None).map(|s| format!("| `{}` | {} | {} |\n", s.name, keys(s), values(s))).collect(),
    ];
    let page = include_str!("../../../docs/configuration.md");
    let is_on_page = |rows: &String| page.contains(&format!("---|\n{rows}\n"));
    assert!(
        tables.iter().all(is_on_page),
        "docs/configuration.md needs these rows:\n\n{}",
        tables.join("\n")
    );
}
