//! Runs the controller on the quorum's leader: decide, commit, reply, in that order.
//!
//! A reign lasts while this voter leads in one term and hears from a majority. It opens with an empty entry,
//! which settles all that came before, has one entry in flight at a time, and ends at the first doubt about
//! one. So every decision is made on exactly the image on which it is committed.
//!
//! Commands that arrive together share an entry. Fencing comes first, then what replication waits for.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::errors::{ClientWriteError, ForwardReason};
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::LeaderIdOf;
use openraft::{Instant as _, RaftMetrics, ServerState};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::batch::{Batch, Job, is_urgent};
use super::messages::{Answer, Heartbeat};
use super::node::{Node, lock};
use super::voter::Voter;
use super::{Change, Types};
use crate::controller::{Command, Sessions};
use crate::metadata::{BrokerState, Image, Record};
use crate::types::BrokerId;

const MAX_QUEUED: usize = 1024;
const TICK: Duration = Duration::from_millis(Sessions::TICK_MS as u64);

pub(super) struct Reign {
    began: Instant,
    pub(super) sessions: Mutex<Sessions>,
    /// Each registered broker's last heartbeat, and when it came.
    pub(super) heartbeats: Mutex<BTreeMap<BrokerId, (Heartbeat, Instant)>>,
    /// When each broker's metadata was last up to date, or had moved on.
    kept_up: Mutex<BTreeMap<BrokerId, Instant>>,
    /// By broker. One is held from the check of a registration until its answer.
    pub(super) claims: Mutex<BTreeMap<BrokerId, Arc<tokio::sync::Mutex<()>>>>,
    /// Held while the voters change.
    pub(super) changing_members: tokio::sync::Mutex<()>,
    urgent: mpsc::Sender<Job>,
    other: mpsc::Sender<Job>,
    has_work: Notify,
}

impl Reign {
    fn now_ms(&self) -> i64 {
        self.began.elapsed().as_millis() as i64
    }

    pub(super) async fn submit(&self, command: Command) -> Answer {
        let (sender, answer) = oneshot::channel();
        let queue = if is_urgent(&command) { &self.urgent } else { &self.other };
        if queue.send((command, Some(sender))).await.is_err() {
            return Answer::NotNow;
        }
        self.has_work.notify_one();
        answer.await.unwrap_or(Answer::Unknown)
    }

    /// Returns the time that it has noted. A broker whose metadata is stuck would never learn what it is to
    /// lead, so its heartbeats stop counting.
    pub(super) fn heard(&self, node: &Node, heartbeat: Heartbeat) -> Instant {
        let (Heartbeat { from, epoch, is_serving, log_end }, now) = (heartbeat, Instant::now());
        let image = node.feed.image();
        let Some((_, state)) = image.standing(from.node).filter(|(current, _)| *current == epoch) else {
            return now;
        };
        let last = lock(&self.heartbeats).insert(from.node, (heartbeat, now));
        let mut kept_up = lock(&self.kept_up);
        let kept_up = kept_up.entry(from.node).or_insert(now);
        if !is_serving
            || log_end >= node.feed.log_end()
            || last.is_some_and(|(last, _)| last.log_end < log_end)
        {
            *kept_up = now;
        }
        if now - *kept_up < node.config.cluster.session_timeout {
            lock(&self.sessions).heartbeat(&image, from.node, epoch, is_serving, self.now_ms());
            if is_serving && state == BrokerState::Fenced {
                self.has_work.notify_one();
            }
        }
        now
    }

    /// It means nothing if the broker has been heard on another connection since.
    pub(super) fn disconnected(&self, last: Heartbeat, heard: Instant) {
        if lock(&self.heartbeats).get(&last.from.node).is_some_and(|(_, latest)| *latest == heard) {
            lock(&self.sessions).disconnected(last.from.node, last.epoch, self.now_ms());
        }
    }

    fn due(&self, image: &Image) -> Vec<Command> {
        lock(&self.sessions).due(image, self.now_ms())
    }
}

/// This voter's leadership, if a majority has confirmed it lately.
fn leadership(voter: &Voter, metrics: &RaftMetrics<Types>) -> Option<LeaderIdOf<Types>> {
    let timeout = voter.node.config.cluster.election_timeout;
    let is_confirmed = metrics.membership_config.voter_ids().eq([metrics.id])
        || metrics.last_quorum_acked.is_some_and(|acked| acked.into_inner().elapsed() < timeout);
    (metrics.state == ServerState::Leader && metrics.vote.committed && is_confirmed)
        .then_some(metrics.vote.leader_id)
}

/// Reigns whenever this voter leads, until it resigns.
pub(super) async fn lead(voter: &Voter) -> Result<()> {
    let (mut metrics, mut ex_leader) = (voter.raft.metrics(), None);
    while !*voter.has_resigned.borrow() {
        let (term, leader) = {
            let metrics = metrics.borrow_and_update();
            (leadership(voter, &metrics), metrics.current_leader)
        };
        ex_leader = leader.filter(|leader| *leader != voter.node.id).map(|leader| leader.node).or(ex_leader);
        match term {
            Some(term) => {
                reign(voter, term, &mut ex_leader)
                    .await
                    .map_err(|error| voter.storage.cannot_write(error))?;
                sleep(TICK).await;
            }
            // `Voter::run` tells why Raft has stopped.
            None if metrics.changed().await.is_err() => break,
            None => {}
        }
    }
    Ok(())
}

/// `ex_leader` stays under suspicion until some reign has heard from it.
async fn reign(voter: &Voter, term: LeaderIdOf<Types>, ex_leader: &mut Option<BrokerId>) -> Result<()> {
    let cluster = &voter.node.config.cluster;
    tokio::select! {
        opened = commit(voter, term, Vec::new()) => if opened?.is_err() { return Ok(()) },
        () = lost(voter, term) => return Ok(()),
    }
    let timeout_ms = cluster.session_timeout.as_millis() as i64;
    let ((urgent, urgent_jobs), (other, other_jobs)) = (mpsc::channel(MAX_QUEUED), mpsc::channel(MAX_QUEUED));
    let reign = Arc::new(Reign {
        began: Instant::now(),
        sessions: Sessions::new(&voter.node.feed.image(), timeout_ms, *ex_leader, 0).into(),
        heartbeats: Mutex::default(),
        kept_up: Mutex::default(),
        claims: Mutex::default(),
        changing_members: tokio::sync::Mutex::default(),
        urgent,
        other,
        has_work: Notify::new(),
    });
    voter.reign.send_replace(Some(reign.clone()));
    if !cluster.is_alone() {
        tracing::info!("this node leads the quorum in term {}", term.term);
    }
    let mut queues = [urgent_jobs, other_jobs];
    let outcome = tokio::select! {
        outcome = carry_out(voter, &reign, term, &mut queues) => outcome,
        () = lost(voter, term) => Ok(()),
        () = keep_time(voter, &reign) => Ok(()),
    };
    voter.reign.send_replace(None);
    ex_leader.take_if(|broker| lock(&reign.heartbeats).contains_key(broker));
    for queue in &mut queues {
        queue.close();
        while let Ok((_, caller)) = queue.try_recv() {
            caller.into_iter().for_each(|caller| drop(caller.send(Answer::NotNow)));
        }
    }
    if outcome.is_ok() && !*voter.has_resigned.borrow() {
        tracing::warn!("this node no longer leads the quorum: a majority is silent or follows another");
    }
    outcome
}

async fn lost(voter: &Voter, term: LeaderIdOf<Types>) {
    if voter.node.config.cluster.is_alone() {
        return std::future::pending().await;
    }
    let metrics = voter.raft.metrics();
    while leadership(voter, &metrics.borrow_watched()) == Some(term) {
        sleep(TICK).await;
    }
}

/// Ages the sessions, and asks for preferred leaders now and then. A node that is alone needs neither.
async fn keep_time(voter: &Voter, reign: &Reign) {
    let cluster = &voter.node.config.cluster;
    if cluster.is_alone() {
        return std::future::pending().await;
    }
    let mut rebalanced = Instant::now();
    loop {
        sleep(TICK).await;
        let mut has_work = !reign.due(&voter.node.feed.image()).is_empty();
        if cluster.rebalance_interval.is_some_and(|interval| rebalanced.elapsed() >= interval) {
            rebalanced = Instant::now();
            has_work |= reign.other.try_send((Command::ElectPreferred, None)).is_ok();
        }
        if has_work {
            reign.has_work.notify_one();
        }
    }
}

/// Ends when the voter resigns, or an entry is not known to be committed.
async fn carry_out(
    voter: &Voter,
    reign: &Reign,
    term: LeaderIdOf<Types>,
    [urgent, other]: &mut [mpsc::Receiver<Job>; 2],
) -> Result<()> {
    let mut has_resigned = voter.has_resigned.subscribe();
    while !*has_resigned.borrow_and_update() {
        let mut batch = Batch::new(voter)?;
        // A node that is alone sends no heartbeats, so its session would run out.
        let due = if voter.node.config.cluster.is_alone() { Vec::new() } else { reign.due(&batch.image) };
        for command in due {
            if let Command::SetBrokerState { broker, state, .. } = command {
                match state {
                    BrokerState::Fenced => {
                        tracing::info!("fencing broker {broker}, which is silent or gets no metadata")
                    }
                    _ => tracing::info!("broker {broker} is live"),
                }
            }
            batch.decide(voter, (command, None)).await?;
        }
        for queue in [&mut *urgent, &mut *other] {
            // What is urgent does not wait for a command that may be slow.
            let may_add = batch.records.is_empty();
            while let Some(job) = (may_add && batch.has_room()).then(|| queue.try_recv().ok()).flatten() {
                batch.decide(voter, job).await?;
            }
        }
        let Batch { image, records, replies, .. } = batch;
        drop(image);
        let outcome = if records.is_empty() { Ok(()) } else { commit(voter, term, records).await? };
        let log_end = voter.node.feed.log_end();
        for (caller, reply) in replies {
            let _ = caller.send(match outcome {
                Ok(()) => Answer::Reply { reply, log_end },
                Err(Doubt::NotWritten) => Answer::NotNow,
                Err(Doubt::MayCommit) => Answer::Unknown,
            });
        }
        if outcome.is_err() {
            break;
        }
        if urgent.is_empty() && other.is_empty() {
            tokio::select! {
                () = reign.has_work.notified() => {}
                _ = has_resigned.changed() => {}
            }
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Doubt {
    NotWritten,
    MayCommit,
}

/// Raft takes the entry only in `term`. On success the feed holds it.
async fn commit(voter: &Voter, term: LeaderIdOf<Types>, records: Vec<Record>) -> Result<Result<(), Doubt>> {
    let (responder, applied) = ProgressResponder::complete_only();
    voter.raft.write(Change(records)).with_leader(term).responder(responder).await?;
    Ok(match applied.await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(ClientWriteError::ForwardToLeader(to))) if to.reason == ForwardReason::LeaseExpired => {
            Err(Doubt::NotWritten)
        }
        _ => Err(Doubt::MayCommit),
    })
}
