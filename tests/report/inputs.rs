//! Other tools' logs, and damaged files.
//!
//! Java's HdrHistogram 2.2.2 wrote the logs in `tests/fixtures/`. Each has three intervals of the values 1 to
//! 1,000, for each tag; those tagged `read` are doubled, and those of the `DoubleHistogram` are in 1,024ths.

use std::fs;

use crate::common::programs;
use crate::runs::{Desk, run};

fn java_log(name: &str) -> String {
    fs::read_to_string(programs::source(&format!("tests/fixtures/java-{name}.hlog"))).unwrap()
}

#[test]
fn javas_logs_are_read_in_the_given_unit() {
    let desk = Desk::new();
    desk.write("plain.hlog", java_log("plain"));
    desk.write("double.hlog", java_log("double"));
    desk.compare("plain.hlog double.hlog --unit us,s")
        .exits_with(0)
        .has_row("Latency p99, ms 0.990 967 (977x)");
    desk.compare("plain.hlog --unit ms").exits_with(0).has_row("Latency p50, ms 500");
    desk.compare("plain.hlog").exits_with(0).says("was read as nanoseconds; see --unit");
    desk.compare("plain.hlog --unit us,ms").exits_with(1).says("2 units for 1 logs");

    run("ours", 1.98).save(&desk, "ours");
    desk.compare("ours --unit us").exits_with(1).says("none is given");
    desk.compare("ours plain.hlog --unit us")
        .exits_with(0)
        .has_row("Acknowledged p99, ms 1.98 0.990 (0.500x)");
    desk.write("stated.hlog", format!("#Values are in nanoseconds.\n{}", java_log("plain")));
    desk.compare("stated.hlog plain.hlog --unit us --fail-above 5").exits_with(4).says("0.000990 to 0.990");
    desk.compare("stated.hlog plain.hlog --fail-above 5").exits_with(5).says("is a guess");
}

#[test]
fn each_tag_is_a_series() {
    let desk = Desk::new();
    desk.write("log.hlog", java_log("tagged"));
    let compared = desk.compare("log.hlog --unit us").exits_with(0);
    compared.has_row("log: write log: read");
    compared.has_row("Latency p99, ms 0.990 1.98 (2.00x)");
    desk.compare("log.hlog --unit us --tag read").exits_with(0).has_row("Latency p99, ms 1.98");
    desk.compare("log.hlog --tag read --tag raed").exits_with(1).says("no log has the --tag \"raed\"");
}

#[test]
fn files_work_as_an_editor_saves_them() {
    let desk = Desk::new();
    let resaved = |text: String| format!("\u{feff}{}", text.trim_end().replace('\n', " \r\n\r\n"));
    run("x", 1.0).save(&desk, "run");
    desk.write("log.hlog", java_log("plain"));
    let before = desk.compare("run log.hlog").exits_with(0).output;
    for name in ["run/result.json", "run/ack.hlog", "log.hlog"] {
        desk.write(name, resaved(desk.read(name)));
    }
    assert_eq!(desk.compare("run log.hlog").exits_with(0).output, before);
}

#[test]
fn a_damaged_log_is_named_with_its_line() {
    let desk = Desk::new();
    let log = java_log("plain");
    let (last, end) = (log.lines().count(), log.trim_end().len());
    let flipped = if &log[end - 12..end - 11] == "A" { "B" } else { "A" };
    let utf16: Vec<u8> = format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (contents, message) in [
        (log[..end - 8].into(), format!("line {last}: the file is cut short")),
        (
            [&log[..end - 12], flipped, &log[end - 11..]].concat().into(),
            format!("line {last}: its histogram is damaged"),
        ),
        (format!("{log}junk\n").into(), format!("line {}: expected START,LENGTH", last + 1)),
        ("soon,1.0,1.0,HISTFAAA\n".into(), "line 1: \"soon\" is not a time".into()),
        ("0.0,1.0,1.0,HISTIgAAAAA=\n".into(), "line 1: its histogram is not in the V2 encoding".into()),
        (utf16, "line 1: it is not UTF-8".into()),
        ("# only a comment\n".into(), "it has no samples".into()),
    ] {
        desk.write("bad.hlog", contents);
        let compared = desk.compare("bad.hlog").exits_with(1);
        compared.says("\"bad.hlog\"");
        compared.says(&message);
    }
}

#[test]
fn a_damaged_run_is_named_with_its_file_and_place() {
    let desk = Desk::new();
    type Damage = fn(String) -> String;
    let damages: [(&str, Damage, &str); 5] = [
        ("result.json", |text| text.lines().take(9).collect::<Vec<_>>().join("\n"), "cut short at line 9"),
        ("result.json", |text| text.replacen(':', ";", 1), "at line 2 column"),
        ("result.json", |text| text.replace("\"label\": \"x\"", "\"label\": 7"), "expected a string at line"),
        ("result.json", |_| r#"{"format": 99}"#.into(), "its format is 99"),
        ("e2e.hlog", |text| text.lines().next().unwrap().into(), "5000 samples where result.json says 15000"),
    ];
    run("x", 1.0).save(&desk, "all/good");
    for (file, damage, message) in damages {
        run("x", 1.0).save(&desk, "all/bad");
        let name = format!("all/bad/{file}");
        desk.write(&name, damage(desk.read(&name)));
        let compared = desk.compare("all").exits_with(1);
        compared.says(&name);
        compared.says(message);
    }
    fs::remove_file(desk.path("all/bad/result.json")).unwrap();
    desk.compare("all").exits_with(1).says("cannot read \"all/bad/result.json\"");
    desk.compare("nowhere").exits_with(1).says("cannot read \"nowhere\"");
    desk.write("other/notes.txt", "");
    desk.compare("other").exits_with(1).says("there is no result.json in \"other\"");
}
