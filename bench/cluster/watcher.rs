//! Asks who leads what while the load runs, on a thread of its own, so that a dead node holds up no request.

use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::Leader;
use super::dialer::Dialer;
use super::node::{Node, address_of};
use crate::wire::names::Names;

/// Between two questions lies four times the length of the first, within these bounds, so that asking about
/// a large topic takes little from the brokers.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// A broker that is slower than that is left alone for as long as it took, up to this.
const LONGEST_RELIEF: Duration = Duration::from_secs(1);
const MAX_SOURCES: usize = 4096;

pub(crate) struct Leadership {
    pub(crate) partition: u32,
    pub(crate) address: SocketAddr,
    /// Negative from a broker that is too old to tell.
    pub(crate) epoch: i32,
}

pub(crate) struct Watcher {
    questions: SyncSender<()>,
    answers: Receiver<Vec<Leadership>>,
    /// Gets a byte for each answer.
    pub(crate) bell: UnixStream,
}

/// A node to ask.
struct Source {
    address: String,
    node: Option<Node>,
    turn: Instant,
}

struct Asker {
    names: Arc<Names>,
    dialer: Arc<Dialer>,
    timeout: Duration,
    sources: Vec<Source>,
    /// Where a name has several addresses, the one that last answered is the right one.
    reached: HashMap<String, SocketAddr>,
}

impl Watcher {
    /// The thread ends after the watcher is dropped.
    pub(super) fn start(
        names: Arc<Names>,
        dialer: Arc<Dialer>,
        addresses: Vec<String>,
        leaders: &[Leader],
        timeout: Duration,
    ) -> Result<Self> {
        let (questions, asked) = sync_channel(1);
        let (answered, answers) = sync_channel(1);
        let (bell, mut rope) = UnixStream::pair()?;
        let reached = leaders.iter().map(|leader| (leader.advertised.clone(), leader.address)).collect();
        let mut asker = Asker { names, dialer, timeout, sources: Vec::new(), reached };
        addresses.iter().for_each(|address| asker.learn(address));
        std::thread::Builder::new().name("metadata".into()).spawn(move || {
            for () in asked {
                let start = Instant::now();
                if answered.send(asker.ask()).is_err() || rope.write_all(&[0]).is_err() {
                    return;
                }
                let took = start.elapsed();
                let pause = (took * 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                std::thread::sleep(pause.max(took.min(LONGEST_RELIEF)));
            }
        })?;
        Ok(Self { questions, answers, bell })
    }

    /// Each question gets one answer. Take it before asking again.
    pub(crate) fn ask(&self) -> Result<()> {
        self.questions.send(()).context("the metadata thread has ended")
    }

    /// The partitions that have a leader. There are none if the node that was asked did not answer.
    pub(crate) fn take_answer(&self) -> Result<Vec<Leadership>> {
        self.answers.recv().context("the metadata thread has ended")
    }
}

impl Asker {
    /// The nodes take turns, since any may be behind. One that fails sits out ten times as long as that took,
    /// and a second at least.
    fn ask(&mut self) -> Vec<Leadership> {
        let Some(index) = (0..self.sources.len()).min_by_key(|&index| self.sources[index].turn) else {
            return Vec::new();
        };
        let start = Instant::now();
        let answer = self.ask_source(index);
        let penalty = answer.is_err().then(|| (start.elapsed() * 10).max(Duration::from_secs(1)));
        self.sources[index].turn = Instant::now() + penalty.unwrap_or_default();
        answer.unwrap_or_default()
    }

    fn ask_source(&mut self, index: usize) -> Result<Vec<Leadership>> {
        let source = &mut self.sources[index];
        let mut node = source
            .node
            .take()
            .map_or_else(|| Node::reach(&self.dialer, &source.address, self.timeout), Ok)?;
        let metadata = node.metadata(&self.names.topics)?;
        self.reached.insert(source.address.clone(), node.peer()?);
        source.node = Some(node);

        let mut addresses = HashMap::default();
        for broker in &metadata.brokers {
            let address = address_of(broker);
            self.learn(&address);
            let reached = self.reached.get(&address).copied();
            if let Some(resolved) = reached.or_else(|| address.to_socket_addrs().ok()?.min()) {
                self.dialer.learn(&broker.host, resolved);
                addresses.insert(broker.node_id, resolved);
            }
        }
        let partitions =
            metadata.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |each| (topic, each)));
        let led = partitions.filter_map(|(topic, partition)| {
            Some(Leadership {
                partition: self.names.number(topic.name.as_ref()?, partition.partition_index)?,
                address: *addresses.get(&partition.leader_id)?,
                epoch: partition.leader_epoch,
            })
        });
        Ok(led.collect())
    }

    fn learn(&mut self, address: &str) {
        if self.sources.len() < MAX_SOURCES && self.sources.iter().all(|source| source.address != address) {
            self.sources.push(Source { address: address.into(), node: None, turn: Instant::now() });
        }
    }
}
