//! What comes before a load in transactions: choosing the protocol, and registering each producer.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, InitProducerIdRequest};

use super::node::{Node, join_host_port};
use super::{Readiness, Topics, not_yet};
use crate::settings::{Settings, Transactions};
use crate::wire::CLIENT_ID;
use crate::wire::batch::ProducerId;
use crate::wire::transactions::{
    ADD_VERSIONS, Dialect, FIND_VERSIONS, SECOND_END, SECOND_PRODUCE, Transactor, find_request,
};

const FEATURE: &str = "transaction.version";
const FIRST_WITH_FEATURES: i16 = 3;
/// The default of the brokers' `transaction.max.timeout.ms`.
const MAX_TIMEOUT_MS: u64 = 900_000;

/// `oldest_produce` is the first version that can carry the run's batches.
pub(super) fn dialect(node: &mut Node, wanted: Transactions, oldest_produce: i16) -> Result<Dialect> {
    let is_second = wanted.protocol != Some(1) && offers_second_protocol(node)?;
    ensure!(
        is_second || wanted.protocol != Some(2),
        "the broker has not finalized {FEATURE} 2: give --transaction-protocol 1, or leave it out"
    );
    let (produce, end) = match is_second {
        true => (SECOND_PRODUCE..=SECOND_PRODUCE, SECOND_END..=SECOND_END),
        false => (oldest_produce..=SECOND_PRODUCE - 1, 0..=SECOND_END - 1),
    };
    Ok(Dialect {
        produce: node.version(ApiKey::Produce, produce)?,
        find: node.version(ApiKey::FindCoordinator, FIND_VERSIONS)?,
        add: node.version(ApiKey::AddPartitionsToTxn, ADD_VERSIONS)?,
        end: node.version(ApiKey::EndTxn, end)?,
    })
}

fn offers_second_protocol(node: &mut Node) -> Result<bool> {
    let versions = FIRST_WITH_FEATURES..=FIRST_WITH_FEATURES;
    if node.version(ApiKey::ApiVersions, versions.clone()).is_err() {
        return Ok(false);
    }
    let request = ApiVersionsRequest::default()
        .with_client_software_name(CLIENT_ID.into())
        .with_client_software_version(env!("CARGO_PKG_VERSION").into());
    let features = node.call(&request, versions)?.finalized_features;
    Ok(features.iter().any(|feature| feature.name.as_str() == FEATURE && feature.max_version_level >= 2))
}

/// `--timeout`, and the time that a producer at a fixed rate takes to fill a transaction.
fn transaction_timeout_ms(settings: &Settings) -> i32 {
    let requests = settings.requests_per_transaction() * u64::from(settings.producers);
    let filling_ms = settings.rate.map_or(0, |rate| requests * 1000 / u64::from(rate));
    (settings.timeout_ms + filling_ms).min(MAX_TIMEOUT_MS) as i32
}

impl Topics<'_> {
    /// Registers a producer's transactional id, and gives its coordinator's address too.
    pub(crate) fn transactor(&self, producer: u32, dialect: Dialect) -> Result<(Transactor, SocketAddr)> {
        let id = self.names.transactional_id(producer);
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(transaction_timeout_ms(self.settings));
        let (producer, address) = self.wait_for("the transaction coordinator", || {
            let found = self.any_node()?.call(&find_request(&id), FIND_VERSIONS)?;
            if found.error_code != 0 {
                return not_yet("FindCoordinator", found.error_code);
            }
            let mut node = self.connect(&join_host_port(&found.host, found.port))?;
            let reply = node.call(&request, 0..=4)?;
            if reply.error_code != 0 {
                return not_yet("InitProducerId", reply.error_code);
            }
            let producer = ProducerId { id: reply.producer_id.0, epoch: reply.producer_epoch };
            Ok(Readiness::Ready((producer, node.peer()?)))
        })?;
        Ok((Transactor { id, producer, dialect, timeout_ms: self.settings.timeout_ms as i32 }, address))
    }
}
