//! One core's share of the broker: its connections, its replicas, and their storage.
//!
//! A request's way: `server` accepts, `admission` and `login` find out who it is, `input` cuts frames,
//! `connection` keeps replies in order, and `api` has a file for each request. `routes` finds the partition.
//! `reconcile` gives each `replica` its role, and `replication` copies between shards. Only `commons` and the
//! guards are shared with other threads.

mod admission;
mod api;
mod budget;
mod commons;
mod connection;
mod coordinator;
mod courier;
mod delegation;
mod dial;
mod end;
mod fetch_session;
mod greeting;
mod handover;
mod input;
#[cfg(test)]
pub(crate) mod inspect;
mod link;
mod login;
mod overtaking;
mod quota;
mod reconcile;
mod repair;
mod replica;
mod replication;
mod replies;
mod rights;
mod routes;
mod server;
mod stores;
mod tally;
mod tls;
mod upkeep;
mod wire;

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use bytes::BytesMut;

use crate::config::BrokerConfig;
use crate::env::Env;
use crate::env::wait::Gate;
use crate::guard::{Guards, Warnings};
use crate::log::Store;
use crate::mailbox::Mailbox;
use crate::types::ShardIndex;
pub(crate) use budget::Budget;
pub(crate) use commons::Commons;
use stores::Stores;

pub(crate) struct Shard<E: Env> {
    env: E,
    index: ShardIndex,
    /// As of the start. What can change at run time is read from `config_in_force`.
    config: Arc<BrokerConfig>,
    /// With the version of the image that it follows from.
    in_force: RefCell<(u64, Rc<BrokerConfig>)>,
    cluster_id: Arc<str>,
    budget: Budget,
    mailbox: Mailbox,
    log_dirs: Arc<[PathBuf]>,
    stores: Stores<E>,
    commons: Arc<Commons>,
    guards: Arc<Guards>,
    replicas: reconcile::Replicas,
    replication: replication::Replication,
    courier: courier::Courier,
    /// One batch at a time is recompressed, which bounds the memory for that.
    recompressing: Gate,
    routes: RefCell<routes::Routes>,
    links: Rc<link::Links>,
    warnings: Warnings,
    sessions: fetch_session::Sessions,
    producer_ids: api::ProducerIds,
    coordinator: coordinator::Coordinator,
    /// Bounds the decoded requests, which the network budget does not count.
    heavy_requests: Gate,
    /// Every connection reads into this first, so an idle one needs no buffer.
    scratch: RefCell<BytesMut>,
    tally: tally::Tally,
    /// From clients, since the start.
    requests: Cell<u64>,
    request_bytes: Cell<u64>,
}

/// What every shard of a process has in common.
#[derive(Clone)]
pub(crate) struct Broker {
    pub(crate) config: Arc<BrokerConfig>,
    pub(crate) cluster_id: Arc<str>,
    /// Absolute, in the order of `log.dirs`.
    pub(crate) log_dirs: Arc<[PathBuf]>,
    pub(crate) budget: Budget,
    pub(crate) guards: Arc<Guards>,
}

impl<E: Env> Shard<E> {
    /// `stores` are in the order of `log.dirs`. The mailbox's image has this process's registration.
    pub(crate) fn new(
        env: E,
        broker: Broker,
        index: ShardIndex,
        mailbox: Mailbox,
        commons: Arc<Commons>,
        stores: Vec<Rc<Store<E>>>,
    ) -> Rc<Self> {
        let Broker { config, cluster_id, log_dirs, budget, guards } = broker;
        let image = mailbox.image();
        let (run, _) = image.standing(config.node_id).expect("the broker is registered");
        let shard = Rc::new(Self {
            env,
            index,
            in_force: RefCell::new((image.version(), Rc::new(image.config_in_force(&config)))),
            routes: RefCell::new(routes::Routes::new(Rc::default())),
            replicas: reconcile::Replicas::default(),
            replication: replication::Replication::new(run),
            courier: courier::Courier::default(),
            links: Rc::new(link::Links::new(&budget)),
            warnings: Warnings::default(),
            sessions: fetch_session::Sessions::new(config.fetch_session_slots, budget.session_bytes),
            producer_ids: api::ProducerIds::default(),
            coordinator: coordinator::Coordinator::default(),
            heavy_requests: Gate::new(2),
            scratch: RefCell::new(BytesMut::with_capacity(input::SMALL_BYTES)),
            tally: tally::Tally::new(),
            requests: Cell::new(0),
            request_bytes: Cell::new(0),
            config,
            cluster_id,
            budget,
            mailbox,
            log_dirs,
            stores: Stores(stores),
            commons,
            guards,
            recompressing: Gate::new(1),
        });
        shard.take_stock();
        shard.warn_of_idle_acls();
        shard
    }

    fn config_in_force(&self) -> Rc<BrokerConfig> {
        let (image, mut in_force) = (self.mailbox.image(), self.in_force.borrow_mut());
        if in_force.0 != image.version() {
            *in_force = (image.version(), Rc::new(image.config_in_force(&self.config)));
        }
        in_force.1.clone()
    }

    /// Since the start.
    pub(crate) fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        [
            ("requests", self.requests.get()),
            ("request_bytes", self.request_bytes.get()),
            ("cross_core_messages", self.mailbox.messages()),
        ]
        .into_iter()
    }

    /// Acts on what the control thread has sent. Called after each ring of the doorbell.
    pub(crate) fn collect_mail(&self) {
        self.mailbox.deliver();
        self.reconcile();
    }
}
