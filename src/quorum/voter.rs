//! This node's member of the quorum: its Raft, its snapshots, and the door to its reign while it leads.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use openraft::async_runtime::watch::WatchReceiver;
use openraft::{Config, Membership, Raft, RaftMetrics, ServerState, SnapshotPolicy};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::leader::Reign;
use super::log_store::LogStore;
use super::messages::{Answer, Heartbeat, Question};
use super::network::{Network, SNAPSHOT_TIMEOUT};
use super::node::{Node, VoterId, id_text, lock, new_id};
use super::state_machine::StateMachine;
use super::store::{RESERVE_BYTES, Storage, space_needed};
use super::{Types, members};
use crate::config::{Address, ClusterConfig};
use crate::controller::{Command, Reply};
use crate::metadata::BrokerState;

/// A snapshot is due when the log has outgrown both this and the last snapshot, which keeps the total work
/// linear in the number of changes.
const MIN_LOG_BYTES: usize = 256 << 10;
/// Entries kept behind a snapshot, so that a voter which is only just behind does not need all of it.
const KEPT_ENTRIES: u64 = 8;
const FETCH_WAIT: Duration = Duration::from_secs(5);
const HAND_OVER_WAIT: Duration = Duration::from_secs(3);

pub(super) struct Voter {
    pub(super) node: Arc<Node>,
    pub(super) raft: Raft<Types, StateMachine>,
    pub(super) storage: Storage,
    pub(super) reign: watch::Sender<Option<Arc<Reign>>>,
    /// It is about to stop, and begins no more changes.
    pub(super) has_resigned: watch::Sender<bool>,
    leader_heard: Mutex<Instant>,
}

/// One connection to the leader, and the last heartbeat that it brought.
#[derive(Default)]
pub(super) struct Line(Option<(Arc<Reign>, Heartbeat, Instant)>);

impl Line {
    pub(super) fn hang_up(self) {
        self.0.into_iter().for_each(|(reign, heartbeat, heard)| reign.disconnected(heartbeat, heard));
    }
}

/// A voter refuses to elect anybody for this long after it has heard from a leader. Raft then waits a further
/// 0.4 to 0.6 of the election timeout.
fn lease(cluster: &ClusterConfig) -> Duration {
    cluster.election_timeout * 6 / 10
}

fn raft_config(cluster: &ClusterConfig) -> Result<Config> {
    let timeout_ms = cluster.election_timeout.as_millis() as u64;
    let config = Config {
        election_timeout_min: timeout_ms * 4 / 10,
        election_timeout_max: lease(cluster).as_millis() as u64,
        heartbeat_interval: timeout_ms * 15 / 100,
        install_snapshot_timeout: SNAPSHOT_TIMEOUT.as_millis() as u64,
        enable_pre_vote: Some(true),
        backoff: "100ms".to_owned(),
        // A node that is alone has no heartbeat to send and no leader to miss, so it never wakes while idle.
        enable_tick: !cluster.is_alone(),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: if cluster.is_alone() { 0 } else { KEPT_ENTRIES },
        api_channel_size: Some(256),
        notification_channel_size: Some(256),
        ..Config::default()
    };
    Ok(config.validate()?)
}

impl Voter {
    /// Loads the store. The only voter of its cluster takes the lead at once.
    pub(super) async fn start(node: Arc<Node>, storage: Storage) -> Result<Arc<Self>> {
        let unusable = format!("cannot use the metadata in {:?}", storage.path);
        let start = async {
            let state_machine = StateMachine::load(storage.store.clone(), node.clone())?;
            let (config, log) =
                (Arc::new(raft_config(&node.config.cluster)?), LogStore(storage.store.clone()));
            let raft = Raft::new(node.id, config, Network(node.clone()), log, state_machine).await?;
            let (reign, has_resigned) = Default::default();
            let voter =
                Self { node, raft, storage, reign, has_resigned, leader_heard: Instant::now().into() };
            voter.resume().await.map(|()| Arc::new(voter))
        };
        start.await.context(unusable)
    }

    async fn resume(&self) -> Result<()> {
        let Node { id, config, .. } = &*self.node;
        if !self.raft.is_initialized().await? {
            return match (config.cluster.voters.is_empty(), self.node.cluster_id()) {
                (false, _) => Ok(()),
                (true, None) => self.found([(*id, self.node.address.clone())].into()).await,
                (true, Some(cluster)) => bail!(
                    "this directory belongs to cluster {cluster}, whose metadata other nodes hold: name them in \
                     controller.quorum.voters, or set log.dirs to a new directory"
                ),
            };
        }
        // The founder crashed before it had named the cluster, and so before it had spoken to anybody.
        if self.node.cluster_id().is_none() {
            self.node.adopt(&id_text(new_id()))?;
        }
        let voters = self
            .raft
            .with_raft_state(|raft| Vec::from_iter(raft.membership_state.effective().voter_ids()))
            .await?;
        if voters == [*id] {
            // A leader resumes by itself, but a crash during the first election leaves a follower.
            self.raft.trigger().elect(false).await?;
        } else if config.cluster.is_alone() {
            let voters = Vec::from_iter(voters.iter().map(VoterId::to_string)).join(", ");
            bail!(
                "its voters are {voters}, and this node is {id} and has no controller listener: check node.id, \
                 listeners and controller.quorum.voters"
            );
        }
        // Raft reports its state only once it has begun to run.
        let has_run =
            |metrics: &RaftMetrics<Types>| metrics.membership_config.voter_ids().count() >= voters.len();
        self.raft.wait(None).metrics(has_run, "start").await?;
        Ok(())
    }

    /// Begins a new cluster. Nothing is sent to the others until it has its id.
    pub(super) async fn found(&self, voters: BTreeMap<VoterId, Address>) -> Result<()> {
        self.raft.initialize(voters).await?;
        self.node.adopt(&id_text(new_id())).map(drop)
    }

    /// Ends only if Raft does, as when the store cannot be written.
    pub(super) async fn run(&self) -> Result<()> {
        let wait = self.raft.wait(None);
        let error = tokio::select! {
            biased;
            stopped = wait.metrics(|metrics| metrics.running_state.is_err(), "failure") => match stopped {
                Ok(metrics) => metrics.running_state.err().map_or_else(|| anyhow!("Raft stopped"), Into::into),
                Err(error) => error.into(),
            },
            Err(error) = self.take_snapshots() => error,
        };
        Err(self.storage.cannot_write(error))
    }

    /// Raft builds a snapshot in the background and then purges the log. Without room it is put off.
    async fn take_snapshots(&self) -> Result<()> {
        let feed = &self.node.feed;
        // One follows each start, so that restarts, which touch every partition, never pile up in the log.
        let started = feed.image().version();
        let mut image = feed.wait_for(|committed| committed.image.version() > started).await.image;
        loop {
            let size_bytes = borsh::object_length(&image)?;
            drop(image);
            let next_bytes = feed.applied_bytes() + size_bytes.max(MIN_LOG_BYTES);
            if (self.storage.free_bytes)()? >= space_needed(size_bytes, RESERVE_BYTES) {
                self.raft.trigger().snapshot().await?;
            }
            image = feed.wait_for(|_| feed.applied_bytes() >= next_bytes).await.image;
        }
    }

    pub(super) fn metrics(&self) -> RaftMetrics<Types> {
        self.raft.metrics().borrow_watched().clone()
    }

    pub(super) fn members(&self) -> Membership<VoterId, Address> {
        self.raft.metrics().borrow_watched().membership_config.membership().clone()
    }

    pub(super) fn is_sole(&self) -> bool {
        self.members().voter_ids().eq([self.node.id])
    }

    /// Whether it leads a majority that answers, or has lately heard from a leader.
    pub(super) fn has_leader(&self) -> bool {
        let (metrics, patience) = (self.metrics(), 2 * self.node.config.cluster.election_timeout);
        match metrics.state {
            ServerState::Leader => {
                2 * members::in_touch(&metrics, patience) > metrics.membership_config.voter_ids().count()
            }
            _ => metrics.current_leader.is_some() && lock(&self.leader_heard).elapsed() < patience,
        }
    }

    pub(super) fn reign(&self) -> Option<Arc<Reign>> {
        self.reign.borrow().clone()
    }

    pub(super) async fn answer(&self, question: Question, line: &mut Line) -> Answer {
        let Some(reign) = self.reign() else { return Answer::NotNow };
        let feed = &self.node.feed;
        match question {
            Question::Heartbeat(heartbeat) => {
                line.0 = Some((reign.clone(), heartbeat, reign.heard(&self.node, heartbeat)));
                Reply::Done.into()
            }
            Question::Fetch(from) => {
                let _ = timeout(FETCH_WAIT, feed.wait_for(|committed| committed.log_end > from)).await;
                Answer::Update(feed.update_from(from))
            }
            Question::Join { id, address, process } => {
                members::admit(self, &reign, id, address, process).await
            }
            Question::Command(Command::DescribeQuorum) => {
                Reply::Quorum(members::describe(self, &reign)).into()
            }
            Question::Command(Command::RemoveVoter { id, directory }) => {
                members::remove(self, &reign, VoterId { node: id, directory }).await
            }
            Question::Command(command) => {
                let Command::Register { registration, .. } = &command else {
                    return reign.submit(command).await;
                };
                let claim = lock(&reign.claims).entry(registration.id).or_default().clone();
                let _one_at_a_time = claim.lock().await;
                if let Err(answer) = members::check_claim(self, &reign, registration).await {
                    return answer;
                }
                reign.submit(command).await
            }
        }
    }

    pub(super) fn heard_leader(&self) {
        *lock(&self.leader_heard) = Instant::now();
    }

    /// A connection from the leader has closed. If it stays silent, this stands as soon as the others may
    /// vote. A trial vote comes first, so a false alarm disturbs nobody.
    pub(super) async fn suspect_leader(&self) {
        let (heard, cluster) = (*lock(&self.leader_heard), &self.node.config.cluster);
        let jitter = cluster.election_timeout.mul_f64(0.03 + 0.1 * fastrand::f64());
        sleep((lease(cluster) + jitter).saturating_sub(heard.elapsed())).await;
        if *lock(&self.leader_heard) == heard && self.metrics().vote.committed && !*self.has_resigned.borrow()
        {
            // Two connections close, and one election will do.
            self.heard_leader();
            let _ = self.raft.trigger().elect(true).await;
        }
    }

    /// Lets the best-placed voter lead instead, if this one does.
    pub(super) async fn hand_over(&self) {
        let (metrics, image) = (self.metrics(), self.node.feed.image());
        let is_staying =
            |id: &VoterId| image.standing(id.node).is_none_or(|(_, state)| state == BrokerState::Live);
        let is_awake = |id: &VoterId| {
            members::silence(&metrics, *id).is_some_and(|silence| silence < lease(&self.node.config.cluster))
        };
        let others = metrics.membership_config.voter_ids().filter(|id| *id != self.node.id && is_awake(id));
        let best = others.max_by_key(|id| (is_staying(id), members::log_end(&metrics, *id)));
        let Some(successor) = best.filter(|_| metrics.state == ServerState::Leader) else { return };
        self.has_resigned.send_replace(true);
        let transfer = async {
            // The change in progress gets a sure answer first.
            let _ = self.reign.subscribe().wait_for(Option::is_none).await.map(drop);
            // A successor that is still writing would turn the offer down.
            let has_all =
                |metrics: &RaftMetrics<Types>| members::log_end(metrics, successor) > metrics.last_log_index;
            self.raft.wait(None).metrics(has_all, "the successor's log").await.ok()?;
            self.raft.trigger().transfer_leader(successor).await.ok()?;
            self.raft.wait(None).current_leader(successor, "handing over").await.ok()
        };
        match timeout(HAND_OVER_WAIT, transfer).await {
            Ok(Some(_)) => tracing::info!("node {} now leads the quorum", successor.node),
            _ => tracing::warn!(
                "node {} did not take over the quorum, so the voters must elect",
                successor.node
            ),
        }
    }
}
