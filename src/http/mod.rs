//! The HTTP server: metrics, the REST API and the console, on a thread that no shard waits for.
//!
//! It finds out who is calling, and then works as a Kafka client with that identity. So the shards apply their
//! ACLs, quotas and audit to it as to any client. `docs/http.md` has the rules.

mod caller;
mod clients;
mod console;
mod dialer;
mod error;
mod extract;
mod identity;
mod monitor;
mod openapi;
mod origin;
mod own;
mod peer;
mod router;
mod seats;
mod server;
mod state;
mod v3;

use caller::Caller;
pub(crate) use dialer::OwnShard;
use error::ApiError;
use extract::{Json, Path, Query, parse_json};
pub(crate) use server::start;
pub(crate) use state::{Phase, Setup, State};
