//! Flipped bytes: the scrub finds them, other replicas restore them, and `corelog log` reports them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use kafka_protocol::ResponseError::CorruptMessage;
use serde_json::Value;

use super::*;
use crate::common::broker::Broker;
use crate::common::programs::{self, Finished};
use crate::storage::files_of;
use crate::wire::batch::LENGTH;

const EAGER_SCRUB: &str = "log.scrub.interval.ms=200";

/// Flips a bit of a batch in a segment, by the batch's place there.
fn flip(segment: &Path, batch: usize, byte: usize) {
    let bytes = fs::read(segment).unwrap();
    let position = Batch::split(&bytes)[..batch].iter().map(|batch| batch.0.len()).sum::<usize>() + byte;
    let file = File::options().write(true).open(segment).unwrap();
    file.write_all_at(&[bytes[position] ^ 1], position as u64).and_then(|()| file.sync_all()).unwrap();
}

#[track_caller]
fn wait_for_log(broker: &Broker, text: &str) {
    wait_until(&format!("the broker to log {text:?}"), || broker.log().contains(text));
}

fn log_command(command: &str, path: &Path, options: &[&str]) -> Finished {
    let mut corelog = programs::command(env!("CARGO_BIN_EXE_corelog"));
    programs::run(corelog.args(["log", command]).arg(path).args(options), b"")
}

fn json_lines(finished: &Finished) -> Vec<Value> {
    finished.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn the_scrub_restores_leader_and_followers_from_each_other_without_an_election() {
    let mut cluster = steady(3, &[EAGER_SCRUB]);
    let topic = cluster.create("t", &[&[1, 2, 3]], &[MIN_ISR_2, ("segment.bytes", "1048576")]);
    let mut leader = topic.partition(0);
    let mut sent = fill(&mut leader, 140);
    let before = cluster.wait_until_in_sync("t");
    let file = |broker, number: usize| {
        wait_until("the third segment", || segments(&cluster, broker, &topic, 0).len() >= 3);
        segments(&cluster, broker, &topic, 0).remove(number)
    };
    let (first_files, lost) = ([1, 2, 3].map(|broker| file(broker, 0)), file(2, 1));
    flip(&first_files[0], 20, 5000);
    flip(&first_files[1], 20, LENGTH.start + 1);
    flip(&first_files[2], 21, 5000);
    fs::remove_file(lost).unwrap();

    for (broker, offsets) in [(1, "20-20"), (2, "20-20"), (3, "21-21"), (2, "65-129")] {
        sent.extend(fill(&mut leader, 1));
        wait_for_log(&cluster[broker], &format!("partition 0 of \"t\" is restored at offsets {offsets}"));
    }
    assert_eq!(cluster.placements("t"), before);
    assert!(leader.contents() == sent);
    assert_identical_replicas(&mut cluster, &["t"]);
    assert!(log_command("verify", &cluster[2].data_dir(), &[]).status.success());
}

#[test]
fn a_fetch_that_meets_damage_has_it_restored_and_so_has_a_cut() {
    let mut cluster = steady(2, &["log.scrub.bytes.per.second=0"]);
    let topic = cluster.create("t", &[&[1, 2]], &[MIN_ISR_2]);
    let mut leader = topic.partition(0);
    write(&mut leader, &["a", "b", "c"]);
    cluster.kill(2);
    append_to_leader(&mut leader, &Batch::of("only on 1"));
    cluster.kill(1);
    // A start and a clean stop, which put the journal's batches into the segments.
    cluster.restart(2);
    cluster.wait_for_leader("t", 0, Some(2));
    cluster.pause(2);
    cluster.restart(1);
    cluster.stop(1);
    // The last batch that it keeps and the one that it has to drop.
    [2, 3].into_iter().for_each(|batch| flip(&segments(&cluster, 1, &topic, 0)[0], batch, HEADER_BYTES + 3));
    cluster.resume(2);
    cluster.restart(1);
    cluster.wait_until_in_sync("t");
    write(&mut cluster.leader("t", 0), &["d"]);
    wait_for_log(&cluster[1], "is restored at offsets 2-2");

    cluster.stop(2);
    flip(&segments(&cluster, 2, &topic, 0)[0], 1, HEADER_BYTES + 3);
    cluster.restart(2);
    cluster.wait_until_in_sync("t");
    cluster.hand_over("t", 0, 2);
    let mut leader = cluster.leader("t", 0);
    assert_eq!(leader.fetch(1).error_code, CorruptMessage.code());
    wait_for_log(&cluster[2], "is restored at offsets 1-1");
    write(&mut leader, &["e"]);
    assert_eq!(read(&mut leader), ["a", "b", "c", "d", "e"]);
    assert_identical_replicas(&mut cluster, &["t"]);
}

#[test]
fn without_a_copy_the_offsets_are_named_and_stay_until_they_are_discarded() {
    let mut broker = Broker::start(&[EAGER_SCRUB]);
    let mut partition = Topic::create(&broker.address(), "t", 1, &[]).partition(0);
    (0..4).for_each(|_| _ = partition.append(&Batch::new(&[(1, b"x"), (2, b"y"), (3, b"z")])));
    let (root, sound) = (broker.data_dir(), partition.read_from(0));
    assert!(log_command("verify", &root, &[]).stderr.contains("a broker is running"));
    broker.stop();
    let segment = files_of(&broker, "log").remove(0);
    let dir = segment.parent().unwrap();
    assert_eq!(log_command("verify", &root, &[]).stdout, "1 partition, 0 findings. Sound batches: 4.\n");

    flip(&segment, 1, LENGTH.end - 1);
    let damaged = fs::read(&segment).unwrap();
    let verified = log_command("verify", dir, &["--json"]);
    let lines = json_lines(&verified);
    assert_eq!((verified.status.code(), lines.len()), (Some(5), 2));
    assert_eq!([&lines[0]["first_offset"], &lines[0]["last_offset"], &lines[1]["sound_batches"]], [3, 5, 3]);
    let dumped = log_command("dump", dir, &[]);
    assert!(dumped.stdout.lines().nth(1).unwrap().contains(" offsets=6-8 kind=records "), "{dumped:?}");
    assert!(dumped.status.code() == Some(5) && dumped.stderr.contains("offsets 3-5 are damaged"));
    let records = json_lines(&log_command("dump", dir, &["--records", "--offsets", "2-6"]));
    let records = Vec::from_iter(records.iter().map(|it| format!("{} {}", it["offset"], it["value"])));
    assert_eq!(records, ["2 \"z\"", "6 \"x\""]);
    assert_eq!(log_command("discard", dir, &["--offsets", "5-3"]).status.code(), Some(2));
    assert!(log_command("discard", &root, &["--offsets", "3-5"]).stderr.contains("is a data directory"));
    assert!(log_command("verify", &segment, &[]).stderr.contains("is neither a data directory"));

    broker.restart(&[]);
    wait_for_log(&broker, "no replica has a good copy of offsets 3-5.");
    let mut partition = Topic::find(&broker.address(), "t").partition(0);
    assert_eq!(partition.fetch(5).error_code, CorruptMessage.code());
    assert_eq!(partition.read_from(6), sound[2..]);
    assert!(fs::read(&segment).unwrap() == damaged);

    assert!(log_command("discard", dir, &["--offsets", "0-11"]).status.success());
    wait_for_log(&broker, "without offsets 3-5: discarded as told");
    broker.kill();
    assert!(log_command("verify", &root, &[]).status.success());
    broker.restart(&[]);
    let mut partition = Topic::find(&broker.address(), "t").partition(0);
    assert_eq!(Batch::split(&partition.fetch(0).records.unwrap()), [&sound[..1], &sound[2..]].concat());
    assert_eq!(partition.append(&Batch::of("next")), 12);

    // With the state file gone too, the segments alone tell.
    broker.stop();
    flip(&files_of(&broker, "log")[1], 0, HEADER_BYTES);
    fs::write(dir.join("state"), "junk").unwrap();
    let verified = log_command("verify", &root, &[]).stdout;
    assert!(verified.contains("the offsets from 12 on are damaged") && verified.contains("state is damaged"));
}

#[test]
fn a_last_segment_that_is_given_its_size_back_is_restored() {
    let mut cluster = steady(2, &[EAGER_SCRUB]);
    let topic = cluster.create("t", &[&[1, 2]], &[]);
    write(&mut topic.partition(0), &["a", "b", "c"]);
    cluster.stop(2);
    let segment = File::options().write(true).open(&segments(&cluster, 2, &topic, 0)[0]).unwrap();
    let size_bytes = segment.metadata().unwrap().len();
    segment.set_len(0).unwrap();
    let verified = log_command("verify", &cluster[2].data_dir(), &["--json"]);
    assert_eq!(json_lines(&verified)[0]["end_byte"], size_bytes);
    segment.set_len(size_bytes).unwrap();
    cluster.restart(2);
    wait_for_log(&cluster[2], "is restored at offsets 0-2");
    assert_identical_replicas(&mut cluster, &["t"]);
}
