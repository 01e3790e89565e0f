//! Counts the shard's requests and traffic in plain cells, and copies out all of its figures when asked.

use std::cell::{Cell, RefCell, RefMut};
use std::time::Duration;

use bytes::BytesMut;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::Shard;
use crate::env::Env;
use crate::metrics::{Api, Counts, Executor, Memory, Traffic};
use crate::protocol::{self, FirstError, Malformed, Request};

pub(super) struct Tally {
    /// By API key. Only keys that are served get here. The busiest come first, because a look-up is a scan.
    apis: RefCell<Vec<(i16, Api)>>,
    pub(super) malformed_requests: Cell<u64>,
    pub(super) produced: Cell<Traffic>,
    pub(super) fetched: Cell<Traffic>,
}

#[cold]
fn blank(key: i16) -> (i16, Api) {
    (key, Api { name: protocol::api_name(key), ..Api::default() })
}

impl Tally {
    pub(super) fn new() -> Self {
        let apis = [ApiKey::Produce, ApiKey::Fetch, ApiKey::OffsetCommit].map(|api| blank(api as i16));
        let (malformed_requests, produced, fetched) = Default::default();
        Self { apis: RefCell::new(apis.into()), malformed_requests, produced, fetched }
    }

    fn api(&self, key: i16) -> RefMut<'_, Api> {
        RefMut::map(self.apis.borrow_mut(), |apis| {
            let place = apis.iter().position(|&(known, _)| known == key).unwrap_or_else(|| {
                apis.push(blank(key));
                apis.len() - 1
            });
            &mut apis[place].1
        })
    }

    pub(super) fn note_request(&self, key: i16, took: Duration) {
        self.api(key).latency.record(took);
    }

    /// Takes the first error code of a reply, if it has one.
    pub(super) fn note_error(&self, key: i16, code: Option<i16>) {
        if let Some(code) = code {
            *self.api(key).errors.entry(code).or_default() += 1;
        }
    }

    /// Encodes a reply, and notes its error.
    pub(super) fn reply<T: Encodable + HeaderVersion + FirstError>(
        &self,
        request: &Request<'_>,
        response: &T,
    ) -> Result<BytesMut, Malformed> {
        let frame = protocol::encode_response(request.correlation_id, request.version, response)?;
        self.note_error(request.api as i16, response.first_error());
        Ok(frame)
    }
}

impl<E: Env> Shard<E> {
    /// It goes through no partitions, groups or connections, so it takes microseconds on any broker.
    pub(crate) fn counts(&self, executor: Executor) -> Counts {
        let (tally, budget, stores) = (&self.tally, &self.budget, self.stores.all());
        let (group_bytes, transaction_bytes) = self.coordinator.used_bytes();
        let memory = |used_bytes, limit_bytes| Memory { used_bytes, limit_bytes };
        let caches = || stores.iter().map(|store| store.cache_memory());
        let cache = memory(caches().map(|it| it.used_bytes).sum(), caches().map(|it| it.limit_bytes).sum());
        Counts {
            apis: tally.apis.borrow().iter().map(|(_, api)| api.clone()).collect(),
            malformed_requests: tally.malformed_requests.get(),
            produced: tally.produced.get(),
            fetched: tally.fetched.get(),
            connections: self.links.len(),
            executor,
            memory: [
                ("cache", cache),
                ("network", memory(self.links.used_bytes(), budget.network_bytes)),
                ("groups", memory(group_bytes, budget.group_bytes)),
                ("transactions", memory(transaction_bytes, budget.transaction_bytes)),
            ],
            storage: stores.iter().map(|store| store.report()).collect(),
        }
    }
}
