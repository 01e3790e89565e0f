//! The controller listener: it serves the other voters' Raft messages and, on the leader, the brokers.

use std::io::{self, ErrorKind};
use std::net;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::messages::{RaftRequest, Request, Welcome};
use super::network::{self, SNAPSHOT_TIMEOUT};
use super::voter::{Line, Voter};
use super::wire::Connection;

const MAX_CONNECTIONS: usize = 4096;
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A peer that is refused tries again at once.
const WARNING_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn serve(voter: &Arc<Voter>, listener: Option<net::TcpListener>) -> anyhow::Result<()> {
    let Some(listener) = listener else { return Ok(()) };
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let (mut connections, mut quiet_until) = (JoinSet::new(), Instant::now());
    loop {
        let warning = tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, from)) => {
                    let voter = voter.clone();
                    connections.spawn(async move { (from, converse(voter, stream).await) });
                    continue;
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

async fn converse(voter: Arc<Voter>, stream: TcpStream) -> io::Result<()> {
    let (mut connection, is_for_raft) = timeout(GREETING_TIMEOUT, greet(&voter, stream)).await??;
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
                Request::Raft(_) => {
                    Err(io::Error::new(ErrorKind::InvalidData, "it is meant for another voter"))
                }
                Request::Leader(question) => connection.send(&voter.answer(question, &mut line).await).await,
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

/// Also tells whether the other side means this very voter.
async fn greet(voter: &Voter, stream: TcpStream) -> io::Result<(Connection, bool)> {
    let node = &voter.node;
    let (mut connection, hello) = Connection::accept(stream).await?;
    let refusal = |cause: String| io::Error::new(ErrorKind::InvalidData, cause);
    let is_for_raft = match &hello.cluster_id {
        Some(id) if hello.target == Some(node.id) => {
            node.adopt(id).map_err(|error| refusal(format!("{error:#}")))?
        }
        _ => false,
    };
    let voters = voter.members().nodes().map(|(_, address)| address.clone()).collect();
    let welcome = Welcome {
        id: node.id,
        process: node.process,
        cluster_id: node.cluster_id(),
        leads: voter.reign().is_some(),
        voters,
    };
    connection.send(&welcome).await?;
    match hello.cluster_id.zip(welcome.cluster_id) {
        Some((theirs, ours)) if theirs != ours => Err(refusal(format!(
            "it belongs to cluster {theirs:?}, and this node to {ours:?}: check its settings"
        ))),
        _ => Ok((connection, is_for_raft)),
    }
}
