//! Consumer groups and their offsets, as a state machine for each partition of `__consumer_offsets`.
//!
//! Nothing here has a clock, I/O or unseeded randomness. What must outlive a restart changes only by the
//! replay of a [`Record`], live as when loading, and no reply may be sent before all records so far are
//! durable. Operations are of two kinds:
//!
//! - A proposal returns records, and the caller replays them once the log has taken them.
//! - A step replays as it goes, since one change leads to the next. The log must take its [`Effects`] before
//!   any other record.

mod admin;
mod assign;
mod classic;
mod commit;
mod consumer;
mod embedded;
#[cfg(feature = "fuzz")]
#[path = "../../tests/fuzz/groups.rs"]
pub(crate) mod fuzz;
mod groups;
mod layout;
mod membership;
mod migration;
mod offsets;
mod pending;
mod record;
mod sweep;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;

use crate::auth::authorizer::Viewer;
use crate::config::GroupConfig;
use crate::metadata::Image;
pub(crate) use commit::{Commit, commit_response, refused_commit};
pub(crate) use groups::Groups;
pub(crate) use offsets::Wanted;
use record::Change;
pub(crate) use record::Record;

/// The longest id of a group, a member or an instance. Each is repeated in the keys of many records.
const MAX_ID_BYTES: usize = 1024;
/// The protocol type of classic members whose metadata the broker can read.
const CONSUMER_PROTOCOL: &str = "consumer";

/// The world as an operation sees it.
pub(crate) struct Context<'a> {
    pub(crate) config: &'a GroupConfig,
    pub(crate) image: &'a Image,
    /// Monotonic, for deadlines.
    pub(crate) now_ms: i64,
    /// Since the Unix epoch, for what is stored.
    pub(crate) wall_ms: i64,
    /// How much more memory the shard's groups may take.
    pub(crate) room_bytes: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Client {
    pub(crate) id: StrBytes,
    pub(crate) host: StrBytes,
    /// Goes to the member's subscription, if that has a pattern.
    pub(crate) viewer: Option<Viewer>,
}

/// Names a request whose answer may come from a later step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(crate) u64);

#[derive(Debug)]
pub(crate) enum Answer {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
}

/// What a step did.
#[derive(Default)]
pub(crate) struct Effects {
    /// Replayed already. They belong in one batch.
    pub(crate) records: Vec<Record>,
    pub(crate) answers: Vec<(Ticket, Answer)>,
    /// For the operator's log.
    pub(crate) notes: Vec<String>,
}

/// A step under way, on one group.
struct Step<'a> {
    cx: &'a Context<'a>,
    group: &'a StrBytes,
    effects: &'a mut Effects,
    random: &'a mut fastrand::Rng,
    /// Whether the group's size may have changed, or a deadline come nearer. Most heartbeats do neither.
    changed: bool,
}

impl Step<'_> {
    /// Returns the change, which the caller replays.
    #[must_use]
    fn record(&mut self, change: Change) -> Change {
        self.effects.records.push(Record { group: self.group.clone(), change: change.clone() });
        self.changed = true;
        change
    }

    fn answer_join(&mut self, ticket: Ticket, response: JoinGroupResponse) {
        self.effects.answers.push((ticket, Answer::Join(response)));
    }

    fn answer_sync(&mut self, ticket: Ticket, response: SyncGroupResponse) {
        self.effects.answers.push((ticket, Answer::Sync(response)));
    }

    fn note(&mut self, event: std::fmt::Arguments<'_>) {
        self.effects.notes.push(format!("group {:?} {event}", self.group));
    }

    fn new_member_id(&mut self, prefix: &str) -> StrBytes {
        let unique = uuid::Builder::from_random_bytes(self.random.u128(..).to_be_bytes()).into_uuid();
        format!("{}-{unique}", &prefix[..prefix.floor_char_boundary(MAX_ID_BYTES / 2)]).into()
    }
}

/// The way that a classic member can be assigned partitions, with what it tells the leader.
#[derive(Clone, Debug, PartialEq)]
struct Protocol {
    name: StrBytes,
    metadata: Bytes,
}

pub(crate) fn refused_join(member: StrBytes, error: ResponseError) -> JoinGroupResponse {
    JoinGroupResponse::default().with_error_code(error.code()).with_member_id(member)
}

pub(crate) fn refused_sync(error: ResponseError) -> SyncGroupResponse {
    SyncGroupResponse::default().with_error_code(error.code())
}

pub(crate) fn error_code<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}

pub(crate) fn check_group_id(group: &str) -> Result<(), ResponseError> {
    require((1..=MAX_ID_BYTES).contains(&group.len()), ResponseError::InvalidGroupId)
}

fn require(holds: bool, otherwise: ResponseError) -> Result<(), ResponseError> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn text_bytes(text: &Option<StrBytes>) -> usize {
    text.as_ref().map_or(0, |text| text.len())
}

fn protocols_bytes(protocols: &[Protocol]) -> usize {
    protocols.iter().map(|protocol| 128 + protocol.name.len() + protocol.metadata.len()).sum()
}
