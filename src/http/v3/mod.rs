//! Version 3 of Confluent's Kafka REST API: its paths, bodies and status codes. See `docs/rest.md`.

mod acls;
mod cluster;
mod configs;
mod groups;
mod links;
mod partitions;
mod produce;
mod record;
mod splitter;
mod table;
mod topics;

use utoipa_axum::router::OpenApiRouter;

use super::{ApiError, State};

type Result<T> = std::result::Result<T, ApiError>;

pub(super) fn routes() -> OpenApiRouter<State> {
    let mut table = table::Table::default();
    for add in
        [cluster::add, topics::add, partitions::add, configs::add, groups::add, acls::add, produce::add]
    {
        add(&mut table);
    }
    table.finish()
}
