//! The commands that share one log entry, decided one after the other.

use std::time::Duration;

use anyhow::Result;
use kafka_protocol::ResponseError;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::messages::Answer;
use super::store::{RESERVE_BYTES, space_needed};
use super::voter::Voter;
use crate::controller::{self, Command, Refusal, Reply};
use crate::metadata::{Image, Record};

pub(super) const MAX_COMMANDS_PER_ENTRY: usize = 64;
/// An entry takes no further command after this long, or at this size.
const MAX_DECIDING: Duration = Duration::from_millis(50);
const MAX_ENTRY_BYTES: usize = 4 << 20;
/// Deleting topics and lowering retention are how a user empties a full disk, so they may use most of the reserve.
const DELETION_RESERVE_BYTES: u64 = 1 << 20;

/// Whether partitions stay available only if this is carried out.
pub(super) fn is_urgent(command: &Command) -> bool {
    matches!(command, Command::Register { .. } | Command::SetBrokerState { .. } | Command::AlterIsr(_))
}

/// The controller's own commands have nobody to answer.
pub(super) type Job = (Command, Option<oneshot::Sender<Answer>>);

pub(super) struct Batch {
    began: Instant,
    free_bytes: u64,
    size_bytes: usize,
    /// With `records` replayed.
    pub(super) image: Image,
    pub(super) records: Vec<Record>,
    pub(super) replies: Vec<(oneshot::Sender<Answer>, Reply)>,
}

impl Batch {
    pub(super) fn new(voter: &Voter) -> Result<Self> {
        let (free_bytes, image) = ((voter.storage.free_bytes)()?, voter.node.feed.image());
        Ok(Self {
            began: Instant::now(),
            free_bytes,
            size_bytes: 0,
            image,
            records: Vec::new(),
            replies: Vec::new(),
        })
    }

    pub(super) fn has_room(&self) -> bool {
        self.replies.len() < MAX_COMMANDS_PER_ENTRY
            && self.size_bytes < MAX_ENTRY_BYTES
            && self.began.elapsed() < MAX_DECIDING
    }

    /// A failed write is fatal to Raft, so a command that a nearly full disk might not hold is refused. The
    /// space that this leaves is for the urgent ones.
    pub(super) async fn decide(&mut self, voter: &Voter, (command, caller): Job) -> Result<()> {
        if caller.as_ref().is_some_and(oneshot::Sender::is_closed) {
            return Ok(());
        }
        let reserve_bytes = match command {
            Command::DeleteTopics(_) | Command::AlterSettings { .. } => Some(DELETION_RESERVE_BYTES),
            // Nor should a full disk keep a right or a password in force.
            Command::DeleteAcls(_) | Command::AlterUsers(_) => Some(DELETION_RESERVE_BYTES),
            _ => (!is_urgent(&command)).then_some(RESERVE_BYTES),
        };
        let (image, config) = (self.image.clone(), voter.node.config.clone());
        // On another thread, so that heartbeats go on during a slow one.
        let decide =
            move || controller::decide(&image, &config, command, &mut || uuid::Uuid::new_v4().into());
        let decision = tokio::task::spawn_blocking(decide).await?;
        let total_bytes = self.size_bytes + borsh::object_length(&decision.records)?;
        let reply = match reserve_bytes.map(|reserve_bytes| space_needed(total_bytes, reserve_bytes)) {
            Some(needed_bytes) if !decision.records.is_empty() && self.free_bytes < needed_bytes => {
                disk_full(self.free_bytes, needed_bytes)
            }
            _ => {
                (self.image, self.size_bytes) = (decision.image, total_bytes);
                self.records.extend(decision.records);
                decision.reply
            }
        };
        self.replies.extend(caller.map(|caller| (caller, reply)));
        Ok(())
    }
}

fn disk_full(free_bytes: u64, needed_bytes: u64) -> Reply {
    let message = format!(
        "The controller's disk has {} KiB free, and this change needs {} KiB: free some space and try again.",
        free_bytes >> 10,
        needed_bytes.div_ceil(1 << 10)
    );
    Reply::Refused(Refusal::new(ResponseError::KafkaStorageError, message))
}
