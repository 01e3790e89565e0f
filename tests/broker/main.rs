//! Tests of the real `corelog serve`. They form one binary, which links once. See docs/testing.md.

#[path = "../common/mod.rs"]
mod common;

mod layers;
