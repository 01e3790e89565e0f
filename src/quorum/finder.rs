//! Finds the quorum's leader, in this process or another, and puts questions to it.
//!
//! All known controllers are tried at once, so one that is down or hangs delays nothing.

use std::collections::BTreeSet;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::door;
use super::leader::Reign;
use super::messages::{Answer, Hello, Question, Request};
use super::node::{Node, lock};
use super::voter::{Line, Voter};
use super::wire::Connection;
use crate::config::{Address, MAX_VOTERS};
use crate::controller::Reply;

/// Between two tries at one controller. It doubles, so a handover is noticed at once and an outage is cheap.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// How long the last leader is tried alone.
const HEAD_START: Duration = Duration::from_millis(20);
/// If a reused connection turns out to be dead, nobody knows whether its command arrived. So only fresh
/// ones are reused.
const MAX_IDLE: Duration = Duration::from_millis(200);
const MAX_IDLE_CONNECTIONS: usize = 8;

pub(super) enum Link {
    Local(Arc<Voter>, Arc<Reign>),
    Remote(Connection),
}

impl Link {
    /// The link is of further use only after a reply or an update.
    pub(super) async fn ask(&mut self, question: Question) -> Answer {
        match self {
            Self::Local(voter, _) => voter.answer(question, &mut Line::default()).await,
            Self::Remote(connection) => {
                connection.call(&Request::Leader(question)).await.unwrap_or(Answer::Unknown)
            }
        }
    }

    /// Completes if the idle link is known to lead nowhere.
    pub(super) async fn broken(&self) {
        match self {
            Self::Local(voter, reign) => {
                let is_over =
                    |now: &Option<Arc<Reign>>| now.as_ref().is_none_or(|now| !Arc::ptr_eq(now, reign));
                let _ = voter.reign.subscribe().wait_for(is_over).await.map(drop);
            }
            Self::Remote(connection) => connection.closed().await,
        }
    }
}

pub(super) struct Finder {
    node: Arc<Node>,
    voter: Option<Arc<Voter>>,
    /// The voters that controllers have named, which may be more than the settings do.
    learned: watch::Sender<BTreeSet<Address>>,
    /// Where a leader was last found. It is empty for this process.
    pub(super) leader: watch::Sender<Option<Address>>,
    idle: Mutex<Vec<(Link, Instant)>>,
    /// One call searches at a time, or an outage would bring a storm of connections.
    searching: tokio::sync::Mutex<()>,
}

impl Finder {
    pub(super) fn new(node: Arc<Node>, voter: Option<Arc<Voter>>) -> Self {
        let (learned, leader, idle, searching) = Default::default();
        Self { node, voter, learned, leader, idle, searching }
    }

    /// Asks until there is a reply, and gives it with its log end. It gives up only if the question may have
    /// had its effect and is not `repeatable`.
    pub(super) async fn call(&self, question: &Question, repeatable: bool) -> Option<(Reply, u64)> {
        loop {
            let mut link = match self.reuse() {
                Some(link) => link,
                None => {
                    let _turn = self.searching.lock().await;
                    self.find().await
                }
            };
            match link.ask(question.clone()).await {
                Answer::Reply { reply, log_end } => {
                    let mut idle = lock(&self.idle);
                    if idle.len() < MAX_IDLE_CONNECTIONS && matches!(link, Link::Remote(_)) {
                        idle.push((link, Instant::now()));
                    }
                    return Some((reply, log_end));
                }
                Answer::Unknown | Answer::Update(_) if !repeatable => return None,
                _ => sleep(FIRST_PAUSE).await,
            }
        }
    }

    fn reuse(&self) -> Option<Link> {
        let mut idle = lock(&self.idle);
        idle.retain(|(link, since)| since.elapsed() < MAX_IDLE && link.broken().now_or_never().is_none());
        idle.pop().map(|(link, _)| link)
    }

    /// Waits for as long as there is no leader.
    pub(super) async fn find(&self) -> Link {
        let (address, link) = tokio::select! {
            biased;
            link = self.find_here() => (Address::default(), link),
            found = self.find_elsewhere() => found,
        };
        self.leader.send_if_modified(|leader| leader.replace(address.clone()) != Some(address));
        link
    }

    async fn find_here(&self) -> Link {
        let Some(voter) = &self.voter else { return pending().await };
        let mut reign = voter.reign.subscribe();
        let reign = reign.wait_for(Option::is_some).await.ok().and_then(|reign| reign.clone());
        Link::Local(voter.clone(), reign.expect("the sender is in the voter"))
    }

    async fn find_elsewhere(&self) -> (Address, Link) {
        let (mut learned, last) = (self.learned.subscribe(), self.leader.borrow().clone());
        let members = self
            .voter
            .iter()
            .flat_map(|voter| Vec::from_iter(voter.members().nodes().map(|(_, at)| at.clone())));
        let configured = self.node.config.cluster.voters.iter().map(|voter| voter.address.clone());
        let mut known: BTreeSet<Address> = configured.chain(members).chain(last.clone()).collect();
        let mut tried = BTreeSet::from([Address::default(), self.node.address.clone()]);
        let mut attempts = FuturesUnordered::new();
        loop {
            known.extend(learned.borrow_and_update().iter().cloned());
            for address in known.iter().filter(|&address| tried.insert(address.clone())) {
                let delay = if last.as_ref().is_none_or(|last| last == address) {
                    Duration::ZERO
                } else {
                    HEAD_START
                };
                attempts.push(self.keep_trying(address.clone(), delay));
            }
            tokio::select! {
                Some(found) = attempts.next() => return found,
                _ = learned.changed() => {}
            }
        }
    }

    async fn keep_trying(&self, address: Address, delay: Duration) -> (Address, Link) {
        if !delay.is_zero() {
            sleep(delay).await;
        }
        let (mut pause, mut kept) = (FIRST_PAUSE, None);
        loop {
            if let Ok(Some(connection)) =
                timeout(2 * self.node.config.cluster.election_timeout, self.try_at(&address, &mut kept)).await
            {
                return (address, Link::Remote(connection));
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// A node that has no cluster joins that of the first leader that it meets. The connection to a voter that
    /// does not lead is `kept`, since a handshake for every try would take the time that the election needs.
    async fn try_at(&self, address: &Address, kept: &mut Option<Connection>) -> Option<Connection> {
        let hello = Hello { cluster_id: self.node.cluster_id(), target: None };
        let (connection, welcome) = match kept.take().filter(Connection::is_open) {
            Some(mut connection) => {
                let welcome = connection.call(&Request::Welcome).await.ok()?;
                (connection, welcome)
            }
            None => door::open(&self.node, address, &hello).await.ok()?,
        };
        *kept = Some(connection);
        let cluster_id =
            welcome.cluster_id.filter(|id| hello.cluster_id.as_ref().is_none_or(|own| own == id))?;
        self.learned.send_if_modified(|learned| {
            // The leader's word replaces what the others, which may be behind, have added.
            if welcome.leads {
                learned.clear();
            }
            let before = learned.len();
            learned.extend(welcome.voters.into_iter().take((4 * MAX_VOTERS).saturating_sub(before)));
            learned.len() > before
        });
        if !welcome.leads {
            return None;
        }
        let is_ours = self.node.adopt(&cluster_id).inspect_err(|error| tracing::error!("{error:#}"));
        kept.take().filter(|_| is_ours.unwrap_or(false))
    }
}
