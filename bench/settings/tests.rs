//! From a file and flags to settings, or to the message that says what is wrong.

use std::fs;
use std::path::Path;

use clap::{Args, Command, FromArgMatches};
use serde_json::{Value, json};

use super::{Flags, Options, built_in};

const OURS: &str =
    "# A comment\nname: orders\nrate: 50\npartitions: 3\ntopic-config:\n  a.b: 1\n  c.d: x=y\n";
const THEIRS: &str = "\
name: Orders / 2 topics
topics: 2
partitionsPerTopic: 6
messageSize: 500
subscriptionsPerTopic: 2
consumerPerSubscription: 3
producersPerTopic: 4
producerRate: 80000
testDurationMinutes: 7
";

/// The settings and the notes, or the error.
fn load(workload: &str, flags: &str) -> Result<(Value, String), String> {
    let words = ["run", workload].into_iter().chain(flags.split_whitespace());
    let matches = Flags::augment_args(Command::new("run")).try_get_matches_from(words);
    let flags = Flags::from_arg_matches(&matches.map_err(|error| error.to_string())?).unwrap();
    let settings = flags.settings().map_err(|error| format!("{error:#}"))?;
    Ok((json!(settings), flags.workload.notes.join("\n")))
}

fn load_file(contents: impl AsRef<[u8]>, flags: &str) -> Result<(Value, String), String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("mine.yaml");
    fs::write(&path, contents).unwrap();
    load(path.to_str().unwrap(), flags)
}

#[track_caller]
fn gives(contents: &str, flags: &str, expected: Value) -> String {
    let (settings, notes) = load_file(contents, flags).unwrap();
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(settings.get(name), Some(value), "{name}");
    }
    notes
}

#[track_caller]
fn is_refused(contents: impl AsRef<[u8]>, flags: &str, message: &str) {
    let error = load_file(contents, flags).unwrap_err();
    assert!(error.contains(message), "{message:?} is not in {error}");
}

fn repository(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[test]
fn every_file_of_the_suite_is_built_in_and_documented() {
    let page = fs::read_to_string(repository("docs/workloads.md")).unwrap();
    for entry in fs::read_dir(repository("bench/workloads")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert!(built_in::source(name).is_some() && page.contains(&format!("| `{name}` |")), "{name}");
        assert_eq!(load(name, "").unwrap(), load(path.to_str().unwrap(), "").unwrap());
    }
    for key in Options::keys() {
        assert!(page.contains(&format!("`{key}`")), "docs/workloads.md lacks {key}");
    }
}

#[test]
fn a_flag_overrides_the_file_which_overrides_the_default() {
    let from_file = json!({ "workload": "orders", "rate": 50, "partitions": 3, "producers": 1 });
    gives(OURS, "", from_file);
    let overridden = json!({ "rate": null, "partitions": 1, "topic_config": { "a.b": "2", "c.d": "x=y" } });
    gives(OURS, "--rate 0 --partitions 1 --topic-config a.b=2", overridden);
    gives("backlog: 2GiB", "", json!({ "workload": "mine", "backlog_bytes": 1u64 << 31 }));
    gives("backlog: 2GiB", "--backlog 0", json!({ "backlog_bytes": null }));
}

#[test]
fn a_rate_of_records_stays_the_same_when_the_batches_change() {
    gives("record-rate: 1000", "--records-per-batch 10", json!({ "rate": 100 }));
    gives("record-rate: 1000", "--rate 7", json!({ "rate": 7 }));
    gives("rate: highest", "--record-rate 9", json!({ "rate": 9 }));
    is_refused("record-rate: 10", "--records-per-batch 7", "not a whole number of requests of 7");
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let expected = load_file(OURS, "").unwrap();
    for variant in [
        OURS.replace('\n', "\r\n"),
        OURS.replace(' ', "\u{a0}"),
        format!("\u{feff}{OURS}"),
        format!("---\n{OURS}---\n"),
        OURS.replace('\n', " \t\n\n"),
        OURS.replace(": 50", " :\t'50'  # a second"),
        OURS.replace("rate: 50", "format: 1\nrate: &r 50\ndescription: *r").trim_end().into(),
        r#"{"name": "orders", "rate": 50, "partitions": 3, "topic-config": {"a.b": 1, "c.d": "x=y"}}"#.into(),
    ] {
        assert_eq!(load_file(&variant, "").as_ref(), Ok(&expected), "{variant:?}");
    }
}

#[test]
fn a_mistake_names_the_file_the_line_and_the_remedy() {
    for (lines, message) in [
        ("partitons: 3", r#"2: unknown key "partitons": the nearest is "partitions""#),
        ("partitons: 3\nname: x\ntopics: 2", r#"2: unknown key "partitons""#),
        ("record_bytes: 30", r#"2: unknown key "record_bytes": the nearest is "record-bytes""#),
        ("messageSize: 30", r#"2: unknown key "messageSize""#),
        ("\"a\\e[2J\": 1", r#"2: unknown key "a\u{1b}[2J""#),
        ("rate: 2", r#"2: "rate" is already on line 1"#),
        ("record-rate: 2", "2: rate and record-rate both set the rate"),
        ("producers: 1,000", r#"2: producers cannot be "1,000": expected a whole number"#),
        ("producers: 0", r#"2: producers cannot be "0": 0 is not in 1..=100000"#),
        ("duration: 30", r#"2: duration cannot be "30": expected a time"#),
        ("duration: 18446744073709551615s 1000ms", r#"2: duration cannot be "184467"#),
        ("compression: zip", r#"2: compression cannot be "zip": expected one of none, gzip"#),
        ("keys: zipf:0", r#"2: keys cannot be "zipf:0": expected none, round-robin:N"#),
        ("random-fraction: NaN", r#"2: random-fraction cannot be "NaN""#),
        ("acks:", r#"2: "acks" has no value"#),
        ("acks:\n  all: 1", r#"2: "acks" takes one value"#),
        ("topic-config: a=b", r#"2: "topic-config" takes indented lines"#),
        ("topic-config:\n  - a=b", "3: no key takes a list"),
        ("topic-config:\n  a: 1\n  a: 2", r#"4: "a" is already on line 3"#),
        ("topic-config:\n\ta: 1", "3: this is not YAML"),
        ("---\nrate: 2", "3: a second document"),
        ("new-key: 1\nformat: 2", r#"3: format cannot be "2": this corelog-bench reads 1"#),
        ("name: a\0b", "2: this is not UTF-8 text"),
    ] {
        is_refused(format!("rate: 1\n{lines}\n"), "", &format!("mine.yaml:{message}"));
    }
    is_refused("topic-config:\n\ta: 1", "", "use spaces, not tabs");
    is_refused("rate=1", "", "mine.yaml:1: expected lines of `key: value`");
    is_refused("# nothing\n", "", "there are no keys");
    assert!(load("latancy", "").unwrap_err().contains(r#"the nearest is "latency""#));
}

#[test]
fn no_file_can_use_up_memory_or_the_stack() {
    assert!(load("/dev/zero", "").unwrap_err().contains("larger than the 65536 bytes"));
    let doubling: String = (1..60).map(|n| format!("k{n}: &k{n} {{a: *k{0}, b: *k{0}}}\n", n - 1)).collect();
    is_refused(
        format!("k0: &k0 x\n{doubling}"),
        "",
        "mine.yaml:3: an alias may only stand for a single value",
    );
    is_refused("a: &a [x, x]\nb: [*a, *a]", "", "mine.yaml:1: no key takes a list");
    is_refused("{a: ".repeat(10_000), "", "mine.yaml:1: ");
    is_refused((0..300).map(|n| format!("k{n}: 1\n")).collect::<String>(), "", "more than 256 keys");
}

#[test]
fn keys_that_contradict_each_other_are_refused() {
    for (flags, message) in [
        ("--threads 2", "lower --threads or raise --producers"),
        ("--consumers 0 --group-members 2", "need a consumer"),
        ("--consumers 40 --group-members 40", "above the limit of 1024"),
        ("--backlog 2GB --max-bytes 1GB", "leaves nothing of --max-bytes"),
        ("--backlog 2GB --rate highest", "give a --rate"),
        ("--min-isr 1 --topic-config min.insync.replicas=2", "use --min-isr alone"),
    ] {
        is_refused(OURS, flags, message);
    }
}

#[test]
fn an_openmessaging_workload_keeps_its_counts_and_its_rate_of_records() {
    let expected = json!({
        "workload": "Orders / 2 topics", "topics": 2, "partitions": 6, "producers": 8, "record_bytes": 500,
        "consumers": 2, "group_members": 3, "rate": 8000, "records_per_batch": 10, "keys": "none",
        "warmup_ms": 60_000, "duration_ms": 420_000, "backlog_bytes": null, "random_fraction": 1.0,
    });
    let notes = gives(THEIRS, "", expected);
    assert!(
        notes.contains("a request has 10 records") && notes.contains("not a group for each topic"),
        "{notes}"
    );
    gives(THEIRS, "--records-per-batch 1 --warmup 1s", json!({ "rate": 80_000, "warmup_ms": 1000 }));
}

#[test]
fn each_other_openmessaging_key_is_mapped_or_said_to_have_no_effect() {
    for (lines, expected, note) in [
        ("keyDistributor: \"KEY_ROUND_ROBIN\"", json!({ "keys": "round-robin:10000" }), "batching"),
        (
            "keyDistributor: RANDOM_NANO",
            json!({ "keys": "uniform:10000", "batches_per_request": 10, "records_per_batch": 1, "rate": 8000 }),
            "--batches-per-request changes",
        ),
        ("keyDistributor: NO_KEY", json!({ "batches_per_request": 1, "records_per_batch": 10 }), "batching"),
        ("warmupDurationMinutes: 0", json!({ "warmup_ms": 0 }), "batching"),
        ("payloadFile: payload/absent.data", json!({}), "payloadFile has no effect"),
        ("randomBytesRatio: 0.5", json!({ "random_fraction": 1.0 }), "randomBytesRatio has no effect"),
        (
            "useRandomizedPayloads: true\nrandomBytesRatio: 0.25\nrandomizedPayloadPoolSize: 10",
            json!({ "random_fraction": 0.25 }),
            "randomizedPayloadPoolSize has no effect",
        ),
        (
            "consumerBacklogSizeGB: 4",
            json!({ "backlog_bytes": 2u64 << 30, "duration_ms": 3_600_000 }),
            "testDurationMinutes has no effect",
        ),
        ("backlogDrainRatio: 0.9", json!({}), "backlogDrainRatio has no effect"),
        ("producerStartRate: 5", json!({ "rate": 8000 }), "\"producerStartRate\" on line 10 has no effect"),
    ] {
        let notes = gives(&format!("{THEIRS}{lines}"), "", expected);
        assert!(notes.contains(note), "{note:?} is not in {notes}");
    }
    for (from, to, expected, note) in [
        ("80000", "0", json!({ "rate": null, "records_per_batch": 262 }), "find the highest rate"),
        ("500", "20", json!({ "record_bytes": 24 }), "messageSize is raised to 24"),
        (
            "ptionsPerTopic: 2",
            "ptionsPerTopic: 0",
            json!({ "consumers": 0, "group_members": 0 }),
            "nothing is read",
        ),
    ] {
        assert!(gives(&THEIRS.replace(from, to), "", expected).contains(note), "{note}");
    }
}

#[test]
fn a_mistake_in_an_openmessaging_workload_is_named_in_its_own_terms() {
    for (from, to, message) in [
        ("producerRate", "producerRte", r#":8: unknown key "producerRte": the nearest is "producerRate""#),
        ("80000", "fast", r#":8: producerRate cannot be "fast""#),
        ("topics: 2", "topics: 90000", ":7: producersPerTopic gives --producers 360000"),
        ("messageSize: 500", "", "needs messageSize"),
        ("500", "", ":4: an OpenMessaging workload needs messageSize"),
        ("500", "500\nkeyDistributor: ZIPF", ":5: keyDistributor cannot be"),
        ("topics: 2", "driverClass: a.Driver", ":2: this is an OpenMessaging driver file"),
    ] {
        is_refused(THEIRS.replace(from, to), "", message);
    }
}
