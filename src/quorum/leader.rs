//! Runs the controller on the quorum's leader: decide, commit, publish, reply, in that order.
//!
//! Commands that arrive together share one log entry. A failed write is fatal to Raft, so a command that a
//! nearly full disk might not hold is refused before anything is written.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use kafka_protocol::ResponseError;
use openraft::{Config, Raft, ServerState, SnapshotPolicy};
use tokio::sync::oneshot;

use super::log_store::LogStore;
use super::network::NoPeers;
use super::state_machine::StateMachine;
use super::store::Store;
use super::{Change, Types};
use crate::config::BrokerConfig;
use crate::controller::{self, Command, Refusal, Reply};
use crate::mailbox::{Caller, ControlEnd};
use crate::metadata::{Image, Record, Registration};
use crate::types::TopicId;

const MAX_COMMANDS_PER_ENTRY: usize = 64;
/// The free space that must be left after a write.
const RESERVE_BYTES: u64 = 8 << 20;
/// Deleting topics and lowering retention are how a user empties a full disk, so they may use most of the reserve.
const DELETION_RESERVE_BYTES: u64 = 1 << 20;
/// A snapshot is due when the log has outgrown both this and the last snapshot, which keeps the total work
/// linear in the number of changes.
const MIN_LOG_BYTES: usize = 256 << 10;
/// What an entry counts for beside its records, since replaying even a tiny one takes time.
const ENTRY_OVERHEAD_BYTES: usize = 256;
const ELECTION_WAIT: Duration = Duration::from_secs(60);

/// Tells the space left on the file system that holds the store.
pub(super) type FreeBytes = Box<dyn Fn() -> io::Result<u64>>;

pub(super) struct Leader {
    raft: Raft<Types, StateMachine>,
    config: BrokerConfig,
    mailboxes: ControlEnd,
    free_bytes: FreeBytes,
    /// Holds every committed record.
    image: Image,
    /// The log that may still be written before the next snapshot.
    log_allowance_bytes: usize,
}

fn raft_config() -> anyhow::Result<Config> {
    let config = Config {
        // A lone voter has no heartbeat to send and no leader to miss, so an idle quorum never wakes.
        enable_tick: false,
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        api_channel_size: Some(256),
        notification_channel_size: Some(256),
        ..Config::default()
    };
    Ok(config.validate()?)
}

fn random_id() -> TopicId {
    uuid::Uuid::new_v4().into()
}

impl Leader {
    /// Loads the store, takes the lead at once, registers the broker and publishes the first image.
    pub(super) async fn start(
        store: Store,
        config: BrokerConfig,
        registration: Registration,
        mailboxes: ControlEnd,
        free_bytes: FreeBytes,
    ) -> anyhow::Result<Self> {
        let id = u64::try_from(registration.id.0)?;
        let state_machine = StateMachine::load(store.clone())?;
        let raft = Raft::new(id, Arc::new(raft_config()?), NoPeers, LogStore(store), state_machine).await?;
        take_lead(&raft, id).await?;
        // Committing any entry also commits those that a crash left undecided.
        let image = raft.write_blank().await?.data;
        let broker = registration.id;
        let register = Command::Register { registration, clean_stop: None };
        let registered = controller::decide(&image, &config, register, &mut random_id);
        let Reply::Registered(epoch) = registered.reply else {
            anyhow::bail!("the registration was refused: {:?}", registered.reply);
        };
        let live = Command::SetBrokerState { broker, epoch, state: crate::metadata::BrokerState::Live };
        let mut records = registered.records;
        records.extend(controller::decide(&registered.image, &config, live, &mut random_id).records);
        // With no allowance a snapshot follows, so that restarts, which touch every partition, never pile up.
        let mut leader = Self { raft, config, mailboxes, free_bytes, image, log_allowance_bytes: 0 };
        leader.commit(records).await?;
        Ok(leader)
    }

    /// Serves commands until `stop` is sent or dropped. After an error nothing more is acknowledged.
    pub(super) async fn serve(mut self, mut stop: oneshot::Receiver<()>) -> anyhow::Result<()> {
        loop {
            if self.log_allowance_bytes == 0 {
                self.start_snapshot().await?;
            }
            let commands = tokio::select! {
                _ = &mut stop => break,
                error = failure(&self.raft) => return Err(error),
                commands = self.mailboxes.receive(MAX_COMMANDS_PER_ENTRY) => commands,
            };
            if commands.is_empty() {
                break;
            }
            self.carry_out(commands).await?;
        }
        Ok(self.raft.shutdown().await?)
    }

    async fn carry_out(&mut self, commands: Vec<(Command, Caller)>) -> anyhow::Result<()> {
        let free_bytes = (self.free_bytes)()?;
        let mut image = self.image.clone();
        let (mut records, mut replies, mut size_bytes) = (Vec::new(), Vec::new(), 0);
        for (command, caller) in commands {
            let frees_space = matches!(command, Command::DeleteTopics(_) | Command::AlterSettings { .. });
            let reserve_bytes = if frees_space { DELETION_RESERVE_BYTES } else { RESERVE_BYTES };
            let decision = controller::decide(&image, &self.config, command, &mut random_id);
            let total_bytes = size_bytes + borsh::object_length(&decision.records)?;
            let needed_bytes = space_needed(total_bytes, reserve_bytes);
            if !decision.records.is_empty() && free_bytes < needed_bytes {
                replies.push((caller, disk_full(free_bytes, needed_bytes)));
                continue;
            }
            (image, size_bytes) = (decision.image, total_bytes);
            records.extend(decision.records);
            replies.push((caller, decision.reply));
        }
        drop(image);
        if !records.is_empty() {
            self.commit(records).await?;
        }
        replies.into_iter().for_each(|(caller, reply)| self.mailboxes.reply(caller, reply));
        Ok(())
    }

    async fn commit(&mut self, records: Vec<Record>) -> anyhow::Result<()> {
        let size_bytes = borsh::object_length(&records)? + ENTRY_OVERHEAD_BYTES;
        self.image = self.raft.client_write(Change(records)).await?.data;
        self.log_allowance_bytes = self.log_allowance_bytes.saturating_sub(size_bytes);
        self.mailboxes.publish(self.image.clone());
        Ok(())
    }

    /// Raft builds the snapshot in the background and then purges the log. Without room it is put off.
    async fn start_snapshot(&mut self) -> anyhow::Result<()> {
        let size_bytes = borsh::object_length(&self.image)?;
        self.log_allowance_bytes = size_bytes.max(MIN_LOG_BYTES);
        if (self.free_bytes)()? >= space_needed(size_bytes, RESERVE_BYTES) {
            self.raft.trigger().snapshot().await?;
        }
        Ok(())
    }
}

async fn take_lead(raft: &Raft<Types, StateMachine>, id: u64) -> anyhow::Result<()> {
    if raft.is_initialized().await? {
        let (voters, state) = raft
            .with_raft_state(|raft| {
                (raft.membership_state.effective().voter_ids().collect::<Vec<u64>>(), raft.server_state)
            })
            .await?;
        ensure!(voters == [id], "its voters are {voters:?}, and this node is {id}: check node.id");
        // A leader resumes by itself, but a crash during the first election leaves a follower.
        if state != ServerState::Leader {
            raft.trigger().elect(false).await?;
        }
    } else {
        raft.initialize(BTreeSet::from([id])).await?;
    }
    raft.wait(Some(ELECTION_WAIT)).state(ServerState::Leader, "election").await?;
    Ok(())
}

/// Completes if Raft stops by itself, as it does when a snapshot cannot be written.
async fn failure(raft: &Raft<Types, StateMachine>) -> anyhow::Error {
    match raft.wait(None).metrics(|metrics| metrics.running_state.is_err(), "failure").await {
        Ok(metrics) => metrics.running_state.err().map_or_else(|| anyhow!("Raft stopped"), Into::into),
        Err(error) => error.into(),
    }
}

/// redb rounds a large value up to a power of two.
fn space_needed(write_bytes: usize, reserve_bytes: u64) -> u64 {
    2 * write_bytes as u64 + reserve_bytes
}

fn disk_full(free_bytes: u64, needed_bytes: u64) -> Reply {
    let message = format!(
        "The broker's disk has {} KiB free, and this change needs {} KiB: free some space and try again.",
        free_bytes >> 10,
        needed_bytes.div_ceil(1 << 10)
    );
    Reply::Refused(Refusal::new(ResponseError::KafkaStorageError, message))
}
