//! Tests of the real `corelog serve`. They form one binary, which links once. See docs/testing.md.

#[path = "../common/mod.rs"]
mod common;

mod admin;
mod bad_input;
mod clients;
mod crashes;
mod fetch;
mod framing;
mod groups;
mod idempotence;
mod layers;
mod produce;
mod routing;
mod storage;
mod wire;
