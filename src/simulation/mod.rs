//! A whole cluster on one thread, from a seed. `docs/testing.md` says how to run it.
//!
//! Each `process` runs the production shards, storage and mailbox on a machine of `env::sim`, and the
//! `quorum` runs the production controller on a model of Raft. Clients use the Kafka protocol while `faults`
//! and an `admin` disturb them. The `invariants` are checked at each step, and the `audit` comes last.
//!
//! A `transactor` runs transactions. The `scribe` keeps each partition's `history` of them, and how each has ended
//! goes into the `verdicts`.

mod admin;
mod audit;
mod cluster;
mod committer;
mod consumer;
mod faults;
mod filter;
mod history;
mod invariants;
mod ledger;
mod node;
mod process;
mod producer;
mod quorum;
mod quotas;
mod scenario;
mod scribe;
mod session;
mod tests;
mod trace;
mod transactor;
mod verdicts;
mod wire;
mod writes;
