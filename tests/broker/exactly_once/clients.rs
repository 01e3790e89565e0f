//! Stock clients commit, abort and fence. Java and franz-go use the second protocol, librdkafka the first.
//!
//! Each transactions program in tests/clients takes `SERVER TOPIC`, and answers each line of its input with
//! `ok`, `fenced` or an error:
//!
//! - `init P` starts a producer that is called P here. Its transactional id is TOPIC.
//! - `begin P`, `commit P` and `abort P`.
//! - `send P VALUE` writes to both partitions, and waits for the acknowledgements.
//! - `copy COUNT commit|abort` reads COUNT committed records in the group TOPIC, and writes them to
//!   `TOPIC.copy` in one transaction with their offsets.

use super::*;
use crate::clients::java;
use crate::common::programs::{installed, python, source};
use crate::wire::{Group, Server};

pub(super) fn franz_go() -> Command {
    let mut program = command(installed("go-clients"));
    program.arg("transactions");
    program
}

/// Gives commands, separated by commas, that must succeed.
#[track_caller]
pub(super) fn obey(client: &mut Program, commands: &str) {
    for command in commands.split(", ") {
        assert_eq!(client.ask(command), "ok", "{command}");
    }
}

fn commits_aborts_and_fences(mut program: Command) {
    let server = Server::with(SETTINGS);
    let topic = server.topic(2, &[]);
    let copy = Topic::create(&server.address, &format!("{}.copy", topic.name), 2, &[]);
    let client = &mut Program::start(program.args([&server.address, &topic.name]));
    let settled = |topic: &Topic| {
        wait_until_stable(topic);
        read_committed(topic)
    };

    obey(client, "init a, begin a, send a one");
    assert_eq!(read_committed(&topic), [[""; 0]; 2]);
    obey(client, "commit a");
    assert_eq!(settled(&topic), [["one"]; 2]);
    obey(client, "begin a, send a aborted, abort a, begin a, send a two, commit a");
    assert_eq!(settled(&topic), [["one", "two"]; 2]);

    obey(client, "begin a, send a zombie, init b");
    assert_eq!(client.ask("commit a"), "fenced");
    obey(client, "begin b, send b zombie, init c, begin c, send c three");
    assert_eq!(client.ask("send b late"), "fenced");
    obey(client, "commit c");
    assert_eq!(settled(&topic), [["one", "two", "three"]; 2]);

    obey(client, "copy 6 abort");
    let group = Group::find(&server.address, &topic.name);
    assert_eq!(settled(&copy), [[""; 0]; 2]);
    assert_eq!(group.committed(&topic), [-1; 2]);
    obey(client, "copy 6 commit");
    assert_eq!(settled(&copy), [["one", "two", "three"]; 2]);
    // Six transactions of one record and one marker. franz-go also commits the last marker.
    wait_until("the offsets", || group.committed(&topic).iter().all(|offset| [11, 12].contains(offset)));
}

#[test]
fn java_commits_aborts_and_fences() {
    commits_aborts_and_fences(java("JavaTransactions"));
}

#[test]
fn librdkafka_commits_aborts_and_fences() {
    let mut program = python();
    program.arg(source("tests/clients/transactions.py"));
    commits_aborts_and_fences(program);
}

#[test]
fn franz_go_commits_aborts_and_fences() {
    commits_aborts_and_fences(franz_go());
}
