//! The stored form of the quorum's state: a version byte, then borsh.
//!
//! Only the types here and in `metadata` are ever written, so a change in openraft cannot change the file.
//! Raft's messages are made of the same types.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use borsh::{BorshDeserialize, BorshSerialize};
use openraft::type_config::alias::{EntryOf, LeaderIdOf, LogIdOf, SnapshotMetaOf, VoteOf};
use openraft::{EntryPayload, Membership, StoredMembership};

use super::node::VoterId;
use super::{Change, Types};
use crate::config::Address;
use crate::metadata::Record;

const FORMAT_VERSION: u8 = 3;

pub(super) fn encode(value: &impl BorshSerialize) -> io::Result<Vec<u8>> {
    // A snapshot is large, and a vector that grows would take up to three times its size.
    let mut bytes = Vec::with_capacity(borsh::object_length(&(FORMAT_VERSION, value))?);
    (FORMAT_VERSION, value).serialize(&mut bytes)?;
    Ok(bytes)
}

pub(super) fn decode<T: BorshDeserialize>(bytes: &[u8]) -> io::Result<T> {
    decode_prefix(bytes).and_then(|(value, rest)| match rest.len() {
        0 => Ok(value),
        extra => Err(io::Error::other(format!("a stored value has {extra} bytes too many"))),
    })
}

/// Decodes the first part of a value, and returns the rest as it is.
pub(super) fn decode_prefix<T: BorshDeserialize>(mut bytes: &[u8]) -> io::Result<(T, &[u8])> {
    match u8::deserialize(&mut bytes)? {
        FORMAT_VERSION => Ok((T::deserialize(&mut bytes)?, bytes)),
        other => Err(io::Error::other(format!(
            "it has format version {other}, and this corelog reads version {FORMAT_VERSION}: \
             run the corelog that wrote it"
        ))),
    }
}

#[derive(BorshSerialize, BorshDeserialize)]
pub(super) struct LogId {
    term: u64,
    leader: VoterId,
    index: u64,
}

impl From<LogIdOf<Types>> for LogId {
    fn from(id: LogIdOf<Types>) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }
}

impl From<LogId> for LogIdOf<Types> {
    fn from(id: LogId) -> Self {
        Self::new(LeaderIdOf::<Types> { term: id.term, node_id: id.leader }, id.index)
    }
}

#[derive(BorshSerialize, BorshDeserialize)]
pub(super) struct Vote {
    term: u64,
    candidate: VoterId,
    committed: bool,
}

impl From<VoteOf<Types>> for Vote {
    fn from(vote: VoteOf<Types>) -> Self {
        Self { term: vote.leader_id.term, candidate: vote.leader_id.node_id, committed: vote.committed }
    }
}

impl From<Vote> for VoteOf<Types> {
    fn from(vote: Vote) -> Self {
        let leader_id = LeaderIdOf::<Types> { term: vote.term, node_id: vote.candidate };
        Self { leader_id, committed: vote.committed }
    }
}

#[derive(BorshSerialize, BorshDeserialize)]
struct Members {
    /// Two sets while the membership changes, otherwise one.
    voters: Vec<BTreeSet<VoterId>>,
    /// Voters and learners.
    nodes: BTreeMap<VoterId, Address>,
}

impl From<&Membership<VoterId, Address>> for Members {
    fn from(membership: &Membership<VoterId, Address>) -> Self {
        let nodes = membership.nodes().map(|(&id, address)| (id, address.clone())).collect();
        Self { voters: membership.get_joint_config().clone(), nodes }
    }
}

impl From<Members> for Membership<VoterId, Address> {
    fn from(members: Members) -> Self {
        // This fails only for the empty membership of a log that has not begun.
        Self::new(members.voters, members.nodes).unwrap_or_default()
    }
}

#[derive(BorshSerialize, BorshDeserialize)]
enum Payload {
    Blank,
    Records(Vec<Record>),
    Members(Members),
}

/// Begins with its id, which can therefore be read alone.
#[derive(BorshSerialize, BorshDeserialize)]
pub(super) struct Entry {
    id: LogId,
    payload: Payload,
}

impl From<EntryOf<Types>> for Entry {
    fn from(entry: EntryOf<Types>) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(Change(records)) => Payload::Records(records),
            EntryPayload::Membership(membership) => Payload::Members((&membership).into()),
        };
        Self { id: entry.log_id.into(), payload }
    }
}

impl From<Entry> for EntryOf<Types> {
    fn from(entry: Entry) -> Self {
        let payload = match entry.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Records(records) => EntryPayload::Normal(Change(records)),
            Payload::Members(members) => EntryPayload::Membership(members.into()),
        };
        Self { log_id: entry.id.into(), payload }
    }
}

/// A snapshot is this, followed by the image.
#[derive(BorshSerialize, BorshDeserialize)]
pub(super) struct SnapshotHeader {
    last_applied: Option<LogId>,
    members_since: Option<LogId>,
    members: Members,
}

impl From<&SnapshotMetaOf<Types>> for SnapshotHeader {
    fn from(meta: &SnapshotMetaOf<Types>) -> Self {
        Self {
            last_applied: meta.last_log_id.map(Into::into),
            members_since: meta.last_membership.log_id().map(Into::into),
            members: meta.last_membership.membership().into(),
        }
    }
}

impl From<SnapshotHeader> for SnapshotMetaOf<Types> {
    fn from(header: SnapshotHeader) -> Self {
        Self {
            last_log_id: header.last_applied.map(Into::into),
            last_membership: StoredMembership::new(
                header.members_since.map(Into::into),
                header.members.into(),
            ),
        }
    }
}
