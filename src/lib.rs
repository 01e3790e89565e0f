//! A Kafka-compatible broker, thread-per-core on io_uring. `docs/architecture.md` maps the modules.

// Layer 0
mod env;
mod secure;
#[cfg(test)]
mod simulation;
mod types;

// Layer 1
mod auth;
mod config;
mod metadata;
mod metrics;
mod protocol;
mod record;

// Layer 2
mod controller;
mod group;
mod plan;
mod replica;
mod txn;

// Layer 3
mod client;
mod guard;
mod log;
mod mailbox;

// Layer 4
mod admin;
mod http;
mod io;
mod quorum;
mod shard;

// Layer 5
mod cli;
mod host;
mod node;

#[cfg(feature = "fuzz")]
#[path = "../tests/fuzz/targets.rs"]
mod fuzz;
#[cfg(feature = "micro")]
#[path = "../bench/micro/cases.rs"]
mod micro;

pub use cli::main;
