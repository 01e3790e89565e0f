//! What nodes say to a controller, and its answers. A change to their borsh layout, or to that of a command,
//! a reply or the metadata, needs a new version in `wire`.

use borsh::{BorshDeserialize, BorshSerialize};

use super::encoding::{Entry, LogId, Vote};
use super::feed::Update;
use super::node::VoterId;
use crate::config::Address;
use crate::controller::{Command, Reply};
use crate::types::BrokerEpoch;

#[derive(BorshSerialize, BorshDeserialize)]
pub(super) struct Hello {
    pub(super) cluster_id: Option<String>,
    /// Whom Raft means to reach. A controller that has no cluster yet and is named here joins the sender's.
    pub(super) target: Option<VoterId>,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub(super) struct Welcome {
    pub(super) id: VoterId,
    pub(super) process: u64,
    pub(super) cluster_id: Option<String>,
    pub(super) leads: bool,
    pub(super) voters: Vec<Address>,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub(super) enum Request {
    Raft(RaftRequest),
    Leader(Question),
    /// Answered by a [`Welcome`] as it would be now.
    Welcome,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub(super) enum RaftRequest {
    /// Answered by [`Appended`].
    Append { vote: Vote, previous: Option<LogId>, entries: Vec<Entry>, committed: Option<LogId> },
    /// Answered by [`Ballot`].
    Vote { is_trial: bool, vote: Vote, last: Option<LogId>, is_transfer: bool },
    /// In its stored form. Answered by the receiver's vote.
    Snapshot { vote: Vote, snapshot: Vec<u8> },
    /// Answered by whether the receiver took it up.
    Transfer { from: Vote, to: VoterId, last: Option<LogId> },
}

#[derive(BorshSerialize, BorshDeserialize)]
pub(super) enum Appended {
    All,
    UpTo(Option<LogId>),
    Conflict,
    HigherVote(Vote),
}

#[derive(BorshSerialize, BorshDeserialize)]
pub(super) struct Ballot {
    pub(super) vote: Vote,
    pub(super) granted: bool,
    pub(super) last: Option<LogId>,
}

/// For the leader alone.
#[derive(Clone, BorshSerialize, BorshDeserialize)]
pub(super) enum Question {
    Command(Command),
    /// A controller asks to be a voter at this address.
    Join {
        id: VoterId,
        address: Address,
        process: u64,
    },
    Heartbeat(Heartbeat),
    /// Waits a while for metadata beyond this log end.
    Fetch(u64),
}

#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub(super) struct Heartbeat {
    pub(super) from: VoterId,
    pub(super) epoch: BrokerEpoch,
    pub(super) is_serving: bool,
    pub(super) log_end: u64,
}

#[derive(Debug, BorshSerialize, BorshDeserialize)]
pub(super) enum Answer {
    /// The metadata shows the effect once it has reached `log_end`.
    Reply {
        reply: Reply,
        log_end: u64,
    },
    Update(Update),
    /// Nothing was done, so it is safe to ask again, here or elsewhere.
    NotNow,
    /// It may yet take effect.
    Unknown,
}

impl From<Reply> for Answer {
    /// For a reply that changes no metadata.
    fn from(reply: Reply) -> Self {
        Self::Reply { reply, log_end: 0 }
    }
}
