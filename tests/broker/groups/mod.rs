//! Consumer groups and their offsets: at the wire, with stock clients, and with Kafka's tools.

mod classic;
mod clients;
mod consumer;
mod offsets;
mod walkthroughs;

/// So that no test waits for what it does not test. A reference Kafka needs them too.
const SETTINGS: &[&str] = &[
    "group.initial.rebalance.delay.ms=0",
    "group.min.session.timeout.ms=10",
    "group.consumer.heartbeat.interval.ms=200",
];
