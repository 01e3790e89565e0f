//! Storage on the simulated disk: random crashes against a model, and directed tests of single faults.

mod chores;
mod clients;
mod coverage;
mod crashes;
mod cuts;
mod damage;
mod history;
mod isolation;
mod ledger;
mod limits;
mod model;
mod pacing;
mod producers;
mod repair;
mod rig;
mod transactions;
mod upkeep;
mod world;

use super::testing::{KIB, alone, boot, durable, partition_id, tiny_options};
