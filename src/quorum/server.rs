//! The controller listener: it serves the other voters' Raft messages and, on the leader, the brokers.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{self, IpAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use super::door::Door;
use super::messages::{RaftRequest, Request, Welcome};
use super::network::{self, SNAPSHOT_TIMEOUT};
use super::voter::{Line, Voter};
use super::wire::{Connection, invalid};

const MAX_CONNECTIONS: usize = 4096;
/// Of those that are not yet known to be a node's, so that one host cannot take every place.
const MAX_STRANGERS_PER_ADDRESS: usize = 128;
const MAX_STRANGERS: usize = 1024;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A peer that is refused tries again at once.
const WARNING_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn serve(voter: &Arc<Voter>, listener: Option<net::TcpListener>) -> anyhow::Result<()> {
    let Some(listener) = listener else { return Ok(()) };
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let door = Arc::new(Door::new(voter.node.clone()).await?);
    let (mut connections, mut quiet_until) = (JoinSet::new(), Instant::now());
    let mut strangers = Strangers::default();
    loop {
        let warning = tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, from)) => {
                    let (voter, door) = (voter.clone(), door.clone());
                    let task = |place| async move { (from, converse(voter, &door, stream, place).await) };
                    if strangers.add(from.ip(), |place| connections.spawn(task(place))) {
                        continue;
                    }
                    format!(
                        "closed the connection from {from}: {MAX_STRANGERS_PER_ADDRESS} others from there have \
                         yet to say who they are"
                    )
                }
                Err(error) => {
                    sleep(ACCEPT_PAUSE).await;
                    format!("cannot accept a connection: {error}")
                }
            },
            Some(ended) = connections.join_next() => match ended {
                Ok((from, Err(error))) if error.kind() == ErrorKind::InvalidData => {
                    format!("closed the connection from {from}: {error}")
                }
                _ => continue,
            },
        };
        if Instant::now() >= quiet_until {
            quiet_until = Instant::now() + WARNING_INTERVAL;
            tracing::warn!("the controller listener {warning}");
        }
    }
}

/// The connections that have yet to be admitted, oldest first. Each holds its address until then.
#[derive(Default)]
struct Strangers(VecDeque<(Weak<IpAddr>, AbortHandle)>);

impl Strangers {
    /// False if `address` has too many. With too many in all the oldest goes, since a node is quick to greet.
    fn add(&mut self, address: IpAddr, spawn: impl FnOnce(Arc<IpAddr>) -> AbortHandle) -> bool {
        let place = Arc::new(address.to_canonical());
        self.0.retain(|(other, _)| other.strong_count() > 0);
        let alike = self.0.iter().filter(|(other, _)| other.upgrade().is_some_and(|other| other == place));
        if alike.count() >= MAX_STRANGERS_PER_ADDRESS {
            return false;
        }
        if self.0.len() >= MAX_STRANGERS
            && let Some((_, oldest)) = self.0.pop_front()
        {
            oldest.abort();
        }
        self.0.push_back((Arc::downgrade(&place), spawn(place)));
        true
    }
}

async fn converse(voter: Arc<Voter>, door: &Door, stream: TcpStream, place: Arc<IpAddr>) -> io::Result<()> {
    let greeted =
        timeout(voter.node.config.security.max_handshake, greet(&voter, door, stream, *place)).await;
    drop(place);
    let (mut connection, is_for_raft) =
        greeted.map_err(|_| invalid("it has not said who it is within connections.max.handshake.ms"))??;
    let (mut line, mut is_from_leader) = (Line::default(), false);
    // Both an idle connection and one request may take this long.
    let limit = SNAPSHOT_TIMEOUT.max(voter.node.config.cluster.session_timeout);
    let error = loop {
        let exchange = async {
            match connection.receive().await? {
                Request::Raft(request) if is_for_raft => {
                    if matches!(request, RaftRequest::Append { .. }) {
                        is_from_leader = true;
                        voter.heard_leader();
                    }
                    network::answer(&voter.raft, request, &mut connection).await
                }
                Request::Raft(_) => Err(invalid("it is meant for another voter")),
                Request::Leader(question) => connection.send(&voter.answer(question, &mut line).await).await,
                Request::Welcome => connection.send(&welcome(&voter)).await,
            }
        };
        if let Err(error) = timeout(limit, exchange).await.unwrap_or_else(|late| Err(late.into())) {
            break error;
        }
    };
    drop(connection);
    line.hang_up();
    if is_from_leader {
        voter.suspect_leader().await;
    }
    Err(error)
}

fn welcome(voter: &Voter) -> Welcome {
    Welcome {
        id: voter.node.id,
        process: voter.node.process,
        cluster_id: voter.node.cluster_id(),
        leads: voter.reign().is_some(),
        voters: voter.members().nodes().map(|(_, address)| address.clone()).collect(),
    }
}

/// Also tells whether the other side means this very voter.
async fn greet(
    voter: &Voter,
    door: &Door,
    stream: TcpStream,
    from: IpAddr,
) -> io::Result<(Connection, bool)> {
    let node = &voter.node;
    let (mut connection, hello) = door.admit(stream, from).await?;
    let is_for_raft = match &hello.cluster_id {
        Some(id) if hello.target == Some(node.id) => {
            node.adopt(id).map_err(|error| invalid(format!("{error:#}")))?
        }
        _ => false,
    };
    let welcome = welcome(voter);
    connection.send(&Ok::<_, String>(&welcome)).await?;
    match hello.cluster_id.zip(welcome.cluster_id) {
        Some((theirs, ours)) if theirs != ours => Err(invalid(format!(
            "it belongs to cluster {theirs:?}, and this node to {ours:?}: check its settings"
        ))),
        _ => Ok((connection, is_for_raft)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn strangers_are_bounded_by_address_and_the_oldest_makes_room() {
        let (mut strangers, mut tasks) = (Strangers::default(), JoinSet::new());
        let mut add = |host: usize| {
            strangers.add([127, 0, 0, host as u8].into(), |place| {
                tasks.spawn(async move {
                    let _place = place;
                    std::future::pending::<()>().await
                })
            })
        };
        assert!((0..MAX_STRANGERS).all(|number| add(number / MAX_STRANGERS_PER_ADDRESS)));
        assert_eq!([add(0), add(200), add(0), add(2)], [false, true, true, false]);
        for _ in 0..2 {
            assert!(tasks.join_next().await.unwrap().unwrap_err().is_cancelled());
        }
        assert_eq!(tasks.len(), MAX_STRANGERS);
    }
}
