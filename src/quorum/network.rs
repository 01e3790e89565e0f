//! Raft's messages to the other voters, and its answers to theirs.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use borsh::BorshDeserialize;
use futures_util::future::select_ok;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{Raft, RaftNetworkFactory, RaftNetworkV2, Snapshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::Types;
use super::door;
use super::encoding::Vote;
use super::messages::{Appended, Ballot, Hello, RaftRequest, Request};
use super::node::{Node, VoterId, lock};
use super::state_machine::{StateMachine, meta_of};
use super::wire::Connection;
use crate::config::Address;

/// For entries, which may be large. Raft itself gives up sooner on a heartbeat or a vote.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Network(pub(super) Arc<Node>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: VoterId, address: &Address) -> Peer {
        Peer { node: self.0.clone(), id, address: address.clone(), idle: None, opening: None }
    }
}

pub(super) struct Peer {
    node: Arc<Node>,
    id: VoterId,
    /// As the quorum has recorded it.
    address: Address,
    /// Taken out during a call, so that one which is dropped closes it.
    idle: Option<Connection>,
    /// Outlives a call that is dropped, since a handshake and a login may take longer than a heartbeat may.
    opening: Option<JoinHandle<io::Result<Connection>>>,
}

impl Peer {
    async fn open(&mut self) -> io::Result<Connection> {
        let Self { node, id, address, opening, .. } = self;
        let task = opening.get_or_insert_with(|| {
            let peer =
                Peer { node: node.clone(), id: *id, address: address.clone(), idle: None, opening: None };
            tokio::spawn(async move { peer.connect().await })
        });
        let opened = task.await;
        *opening = None;
        opened?
    }

    /// Tries every address at which the voter may be. Its welcome tells which is right.
    async fn connect(&self) -> io::Result<Connection> {
        let hello = Hello { cluster_id: Some(self.node.wait_for_cluster_id().await), target: Some(self.id) };
        let configured = self.node.config.cluster.voters.iter();
        let configured = configured.filter(|voter| voter.id.is_none_or(|id| id == self.id.node));
        let mut addresses: BTreeSet<Address> = configured.map(|voter| voter.address.clone()).collect();
        addresses.extend(lock(&self.node.announced).get(&self.id).cloned());
        addresses.insert(self.address.clone());
        let hello = &hello;
        let attempts = addresses.into_iter().map(|address| {
            Box::pin(async move {
                let (connection, welcome) = door::open(&self.node, &address, hello).await?;
                if Some(welcome.id) != hello.target || welcome.cluster_id != hello.cluster_id {
                    return Err(io::Error::other(format!("{address} is another voter, {}", welcome.id)));
                }
                Ok(connection)
            })
        });
        Ok(timeout(self.node.config.cluster.election_timeout, select_ok(attempts)).await??.0)
    }

    async fn call<T: BorshDeserialize + Send>(
        &mut self,
        request: RaftRequest,
        limit: Duration,
    ) -> Result<T, Unreachable<Types>> {
        let exchange = async {
            let mut connection = match self.idle.take().filter(Connection::is_open) {
                Some(connection) => connection,
                None => self.open().await?,
            };
            let answer = timeout(limit, connection.call(&Request::Raft(request))).await??;
            self.idle = Some(connection);
            io::Result::Ok(answer)
        };
        exchange.await.map_err(|error| Unreachable::new(&error))
    }

    async fn canvass(
        &mut self,
        request: VoteRequest<Types>,
        is_trial: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last) = (request.vote.into(), request.last_log_id.map(Into::into));
        let request = RaftRequest::Vote { is_trial, vote, last, is_transfer: request.leadership_transfer };
        let Ballot { vote, granted, last } = self.call(request, CALL_TIMEOUT).await?;
        Ok(VoteResponse { vote: vote.into(), vote_granted: granted, last_log_id: last.map(Into::into) })
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Vec<u8>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _option: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let request = RaftRequest::Append {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        Ok(match self.call(request, CALL_TIMEOUT).await? {
            Appended::All => AppendEntriesResponse::Success,
            Appended::UpTo(last) => AppendEntriesResponse::PartialSuccess(last.map(Into::into)),
            Appended::Conflict => AppendEntriesResponse::Conflict,
            Appended::HigherVote(vote) => AppendEntriesResponse::HigherVote(vote.into()),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Vec<u8>>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let request = RaftRequest::Snapshot { vote: vote.into(), snapshot: snapshot.snapshot };
        tokio::select! {
            vote = self.call::<Vote>(request, SNAPSHOT_TIMEOUT) => Ok(SnapshotResponse::new(vote?.into())),
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _option: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (from, to) = ((*request.from_leader()).into(), *request.to_node_id());
        let request =
            RaftRequest::Transfer { from, to, last: request.last_log_id().map(|&last| last.into()) };
        match self.call(request, CALL_TIMEOUT).await? {
            true => Ok(Ok(())),
            false => Err(Unreachable::from_string("it is not ready to lead").into()),
        }
    }
}

/// Gives another voter's request to Raft, and sends the answer.
pub(super) async fn answer(
    raft: &Raft<Types, StateMachine>,
    request: RaftRequest,
    connection: &mut Connection,
) -> io::Result<()> {
    match request {
        RaftRequest::Append { vote, previous, entries, committed } => {
            let request = AppendEntriesRequest {
                vote: vote.into(),
                prev_log_id: previous.map(Into::into),
                entries: entries.into_iter().map(Into::into).collect(),
                leader_commit: committed.map(Into::into),
            };
            let appended = match raft.append_entries(request).await.map_err(io::Error::other)? {
                AppendEntriesResponse::Success => Appended::All,
                AppendEntriesResponse::PartialSuccess(last) => Appended::UpTo(last.map(Into::into)),
                AppendEntriesResponse::Conflict => Appended::Conflict,
                AppendEntriesResponse::HigherVote(vote) => Appended::HigherVote(vote.into()),
            };
            connection.send(&appended).await
        }
        RaftRequest::Vote { is_trial, vote, last, is_transfer } => {
            let last_log_id = last.map(Into::into);
            let request = VoteRequest { vote: vote.into(), last_log_id, leadership_transfer: is_transfer };
            let response = if is_trial { raft.pre_vote(request).await } else { raft.vote(request).await };
            let VoteResponse { vote, vote_granted, last_log_id } = response.map_err(io::Error::other)?;
            let ballot =
                Ballot { vote: vote.into(), granted: vote_granted, last: last_log_id.map(Into::into) };
            connection.send(&ballot).await
        }
        RaftRequest::Snapshot { vote, snapshot } => {
            let snapshot = Snapshot { meta: meta_of(&snapshot)?, snapshot };
            let response =
                raft.install_full_snapshot(vote.into(), snapshot).await.map_err(io::Error::other)?;
            connection.send(&Vote::from(response.vote)).await
        }
        RaftRequest::Transfer { from, to, last } => {
            let request = TransferLeaderRequest::new(from.into(), to, last.map(Into::into));
            let response = raft.handle_transfer_leader(request).await.map_err(io::Error::other)?;
            connection.send(&response.is_ok()).await
        }
    }
}
