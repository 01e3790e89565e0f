//! Which node leads each partition, as last heard, and when a request that failed may be tried again.
//!
//! A partition without a leader keeps its last one. What is sent there fails, and that asks again.

use std::io::Read;
use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result};

use crate::cluster::Leader;
use crate::cluster::watcher::{Leadership, Watcher};

/// A node's place in the order in which the run heard of them.
pub(super) type NodeIndex = u16;

/// How many answers about the leaders the run had at some moment.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Eq, Ord)]
pub(super) struct Generation(u64);

pub(super) struct Routes {
    addresses: Vec<SocketAddr>,
    /// By partition, with the leader epoch.
    leaders: Vec<(NodeIndex, i32)>,
    watcher: Watcher,
    is_asking: bool,
    pub(super) generation: Generation,
    changed_in: Generation,
    pub(super) leader_changes: u64,
}

impl Routes {
    pub(super) fn new(leaders: &[Leader], partitions: u32, watcher: Watcher) -> Result<Self> {
        let mut routes = Self {
            addresses: Vec::new(),
            leaders: vec![(0, -1); partitions as usize],
            watcher,
            is_asking: false,
            generation: Generation::default(),
            changed_in: Generation::default(),
            leader_changes: 0,
        };
        for leader in leaders {
            let node = routes.index_of(leader.address)?;
            leader.partitions.iter().for_each(|&partition| routes.leaders[partition as usize].0 = node);
        }
        Ok(routes)
    }

    pub(super) fn leader(&self, partition: u32) -> NodeIndex {
        self.leaders[partition as usize].0
    }

    pub(super) fn address(&self, node: NodeIndex) -> SocketAddr {
        self.addresses[usize::from(node)]
    }

    pub(super) fn nodes(&self) -> usize {
        self.addresses.len()
    }

    /// Of a name's addresses, one at which the run has met a node, if there is one. It may block.
    pub(super) fn resolve(&self, host: &str, port: i32) -> Result<SocketAddr> {
        let found = u16::try_from(port).ok().and_then(|port| (host, port).to_socket_addrs().ok());
        let is_new = |address: &SocketAddr| self.addresses.iter().all(|known| known.ip() != address.ip());
        let best = found.into_iter().flatten().min_by_key(|address| (is_new(address), *address));
        best.with_context(|| {
            format!("a broker names the address {host:?}, port {port}, which does not resolve")
        })
    }

    /// The generation in which to repeat a failed request: this one if leaders have changed since it was sent,
    /// or else the next, which this asks for.
    pub(super) fn retry_in(&mut self, sent_in: Generation) -> Result<Generation> {
        if self.changed_in > sent_in {
            return Ok(self.generation);
        }
        if !std::mem::replace(&mut self.is_asking, true) {
            self.watcher.ask()?;
        }
        Ok(Generation(self.generation.0 + 1))
    }

    /// Takes the watcher's answer once its bell has rung, and says whether a leader changed.
    pub(super) fn refresh(&mut self) -> Result<bool> {
        self.watcher.bell.read_exact(&mut [0]).context("the metadata thread has ended")?;
        self.is_asking = false;
        self.generation.0 += 1;
        for Leadership { partition, address, epoch } in self.watcher.take_answer()? {
            let node = self.index_of(address)?;
            let known = &mut self.leaders[partition as usize];
            if (0..known.1).contains(&epoch) {
                continue;
            }
            if known.0 != node {
                self.leader_changes += 1;
                self.changed_in = self.generation;
            }
            *known = (node, epoch);
        }
        Ok(self.changed_in == self.generation)
    }

    fn index_of(&mut self, address: SocketAddr) -> Result<NodeIndex> {
        let index = self.addresses.iter().position(|&known| known == address).unwrap_or_else(|| {
            self.addresses.push(address);
            self.addresses.len() - 1
        });
        index.try_into().context("the topic has had leaders at over 65,536 addresses")
    }
}
