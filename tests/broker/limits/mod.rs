//! Goes past those of docs/limits.md that no test of a feature does, and prints each refusal with its time.
//!
//! `tests/limits/run` runs these under a cap on memory, also the ones that are too heavy for `cargo test`.

mod coordinators;
mod growth;
mod requests;
mod rest;
mod security;
mod start;
mod topics;

use std::fmt::Debug;
use std::io::Write;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::messages::create_topics_request::CreatableTopic;

use crate::common::broker::Broker;
use crate::common::wait_until;
use crate::wire::{Connection, OK};

/// The metadata is outside the budget, and takes a multiple of its size while a snapshot is written.
const FOR_SNAPSHOTS: &str = "memory=256M";

fn report(what: &str, began: Instant, outcome: &str) {
    println!("{:>6} ms  {what}: {outcome:.160}", began.elapsed().as_millis());
}

/// A reply's first error code that is not 0, and the message that follows it, if any.
fn first_error(reply: &dyn Debug) -> Option<(i16, String)> {
    format!("{reply:?}").split("error_code: ").skip(1).find_map(|rest| {
        let code = rest.split([',', ' ']).next()?.parse().ok().filter(|&code| code != OK)?;
        let message = rest.split_once("error_message: Some(\"").and_then(|(_, it)| it.split("\")").next());
        Some((code, message.unwrap_or_default().to_owned()))
    })
}

#[track_caller]
fn accepted(reply: impl Debug) {
    assert_eq!(first_error(&reply), None);
}

/// `cause` is a part of the message, and empty for a reply that has no room for one.
#[track_caller]
fn refused<R: Debug>(what: &str, error: ResponseError, cause: &str, ask: impl FnOnce() -> R) {
    let began = Instant::now();
    let (code, message) = first_error(&ask()).unwrap_or_else(|| panic!("{what}: accepted"));
    assert!(code == error.code() && message.contains(cause), "{what}: error {code}, {message:?}");
    report(what, began, &format!("{error:?} {message}"));
}

/// The connection must end without a reply, and the log must give the cause.
#[track_caller]
fn closed(what: &str, broker: &Broker, cause: &str, bytes: &[u8]) {
    let (began, mut connection) = (Instant::now(), Connection::plain(&broker.address()).unwrap());
    // The broker need not read it all.
    let _ = connection.write_all(bytes);
    assert!(connection.closes_without_reply(), "{what}: answered");
    wait_until(cause, || broker.log().contains(cause));
    report(what, began, &format!("closed, and the log says {cause:?}"));
}

/// Waits for none of the partitions, unlike `Topic::create`. The old version's reply lists no settings.
fn create(broker: &Broker, topics: impl IntoIterator<Item = CreatableTopic>) -> impl Debug {
    let request = CreateTopicsRequest::default().with_topics(topics.into_iter().collect());
    Connection::open(&broker.address()).call(4, &request)
}
