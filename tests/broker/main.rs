//! Tests of the real `corelog serve`. They form one binary, which links once. See docs/testing.md.

#[path = "../common/mod.rs"]
mod common;

mod admin;
mod bad_input;
mod cli;
mod clients;
mod cluster;
mod compression;
mod crashes;
mod exactly_once;
mod fetch;
mod first_steps;
mod framing;
mod groups;
mod host;
mod http;
mod idempotence;
mod layers;
mod limits;
mod log_dirs;
mod manual;
mod packages;
mod produce;
mod promises;
mod quorum;
mod retention;
mod routing;
mod security;
mod settings;
mod storage;
mod transactions;
mod wire;
