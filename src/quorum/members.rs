//! The leader's say on who is in the cluster: it admits and removes voters, and refuses a second process with
//! the id of one that is alive.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use kafka_protocol::ResponseError;
use openraft::{ChangeMembers, Instant as _, LogIdOptionExt, RaftMetrics};
use tokio::time::{Instant, sleep, timeout};

use super::Types;
use super::door;
use super::leader::Reign;
use super::messages::{Answer, Hello};
use super::node::{VoterId, id_text, lock};
use super::voter::Voter;
use crate::config::{Address, MAX_VOTERS};
use crate::controller::{Peer, QuorumStatus, Refusal, Reply};
use crate::metadata::Registration;
use crate::types::BrokerId;

const POLL: Duration = Duration::from_millis(20);
/// For a change of voters, or for a learner to catch up. The asker then tries again.
const STEP_WAIT: Duration = Duration::from_secs(3);

fn refuse(error: ResponseError, message: String) -> Answer {
    Reply::Refused(Refusal::new(error, message)).into()
}

fn taken(node: BrokerId) -> Answer {
    let message = format!(
        "Another process is running as node {node}: give this one its own node.id, or stop the other."
    );
    refuse(ResponseError::DuplicateBrokerRegistration, message)
}

/// The age of the last message that `id` has acknowledged.
pub(super) fn silence(metrics: &RaftMetrics<Types>, id: VoterId) -> Option<Duration> {
    if id == metrics.id {
        return Some(Duration::ZERO);
    }
    Some(metrics.heartbeat.as_ref()?.get(&id)?.as_ref()?.into_inner().elapsed())
}

/// How many voters the leader has heard from within `patience`, itself included.
pub(super) fn in_touch(metrics: &RaftMetrics<Types>, patience: Duration) -> usize {
    let silences = metrics.membership_config.voter_ids().filter_map(|id| silence(metrics, id));
    silences.filter(|&silence| silence < patience).count()
}

pub(super) fn log_end(metrics: &RaftMetrics<Types>, id: VoterId) -> Option<u64> {
    Some(metrics.replication.as_ref()?.get(&id)?.as_ref()?.index + 1)
}

/// Whether the voter answers anything that is sent from now on.
async fn is_alive(voter: &Voter, id: VoterId) -> bool {
    let (asked, patience) = (Instant::now(), voter.node.config.cluster.election_timeout);
    loop {
        match silence(&voter.metrics(), id) {
            Some(silence) if silence <= asked.elapsed() => return true,
            Some(silence) if silence > 2 * patience => return false,
            _ if asked.elapsed() > patience => return false,
            _ => sleep(POLL).await,
        }
    }
}

/// Waits until the registered broker with this id proves to be gone, or alive.
async fn outlast_broker(
    voter: &Voter,
    reign: &Reign,
    node: BrokerId,
    same_directory: bool,
) -> Result<(), Answer> {
    let heartbeats =
        || lock(&reign.sessions).incumbent_heartbeats(&voter.node.feed.image(), node, same_directory);
    let (asked, Some(before)) = (Instant::now(), heartbeats()) else { return Ok(()) };
    loop {
        sleep(POLL).await;
        match heartbeats() {
            None => return Ok(()),
            // One may have been on its way when its sender died.
            Some(count) if count > before + 1 => return Err(taken(node)),
            Some(_) if asked.elapsed() > STEP_WAIT => return Err(Answer::NotNow),
            Some(_) => {}
        }
    }
}

/// The members that have the id `node`, but none of these directories. They must all be gone.
async fn outlast_voters(
    voter: &Voter,
    node: BrokerId,
    directories: &[String],
) -> Result<BTreeSet<VoterId>, Answer> {
    let is_older = |id: &VoterId| id.node == node && !directories.contains(&id_text(id.directory));
    let older: BTreeSet<VoterId> = voter.members().nodes().map(|(&id, _)| id).filter(is_older).collect();
    for &id in &older {
        if is_alive(voter, id).await {
            return Err(taken(node));
        }
    }
    Ok(older)
}

/// Whether `new` may take the place of whoever has its id.
pub(super) async fn check_claim(voter: &Voter, reign: &Reign, new: &Registration) -> Result<(), Answer> {
    let old = voter.node.feed.image().broker(new.id).cloned();
    if voter.node.config.cluster.is_alone()
        || old.as_ref().is_some_and(|old| old.incarnation == new.incarnation)
    {
        return Ok(());
    }
    let same_directory = old.is_some_and(|old| old.directories.iter().any(|id| new.directories.contains(id)));
    outlast_broker(voter, reign, new.id, same_directory).await?;
    outlast_voters(voter, new.id, &new.directories).await.map(drop)
}

/// The process that answers as `id` at `address`.
async fn process_at(voter: &Voter, id: VoterId, address: &Address) -> Option<u64> {
    let hello = Hello { cluster_id: voter.node.cluster_id(), target: None };
    let opened =
        timeout(voter.node.config.cluster.election_timeout, door::open(&voter.node, address, &hello)).await;
    opened.ok()?.ok().filter(|(_, welcome)| welcome.id == id).map(|(_, welcome)| welcome.process)
}

/// Makes `id` a learner and, once it has caught up, a voter in place of any older one with its node id.
pub(super) async fn admit(
    voter: &Voter,
    reign: &Reign,
    id: VoterId,
    address: Address,
    process: u64,
) -> Answer {
    let members = voter.members();
    let is_voter = members.voter_ids().any(|other| other == id);
    if let Some(recorded) = members.get_node(&id) {
        let has_moved = *recorded != address && recorded.port != 0;
        if has_moved && process_at(voter, id, recorded).await.is_some_and(|other| other != process) {
            return taken(id.node);
        }
        // The change of address may need this very voter to commit.
        lock(&voter.node.announced).insert(id, address.clone());
    }
    if is_voter && members.get_node(&id) == Some(&address) && members.get_joint_config().len() == 1 {
        return Reply::Done.into();
    }
    let steps = async {
        let directory = [id_text(id.directory)];
        let is_other = |broker: &Registration| !broker.directories.contains(&directory[0]);
        if !is_voter && voter.node.feed.image().broker(id.node).is_some_and(is_other) {
            outlast_broker(voter, reign, id.node, false).await?;
        }
        let older = outlast_voters(voter, id.node, &directory).await?;
        let _one_at_a_time = reign.changing_members.lock().await;
        let members = voter.members();
        if members.nodes().filter(|(other, _)| other.node != id.node).count() >= MAX_VOTERS {
            let message = format!("The quorum has {MAX_VOTERS} members, the most it can: remove one first.");
            return Err(refuse(ResponseError::InvalidRequest, message));
        }
        if members.get_node(&id) != Some(&address) {
            change(voter, ChangeMembers::SetNodes([(id, address.clone())].into())).await?;
        }
        let (wait, target) = (voter.raft.wait(Some(STEP_WAIT)), voter.node.feed.log_end());
        let has_caught_up = |metrics: &RaftMetrics<Types>| is_voter || log_end(metrics, id) >= Some(target);
        wait.metrics(has_caught_up, "a learner").await.map_err(|_| Answer::NotNow)?;
        // This also completes a change that an earlier leader left half made.
        let voters = members.get_joint_config().last().into_iter().flatten().copied();
        let voters = voters.filter(|other| !older.contains(other)).chain([id]).collect();
        change(voter, ChangeMembers::ReplaceAllVoters(voters)).await?;
        if older.iter().any(|older| voter.members().get_node(older).is_some()) {
            change(voter, ChangeMembers::RemoveNodes(older)).await?;
        }
        tracing::info!("node {id} is a voter at {address}");
        Ok(Reply::Done.into())
    };
    steps.await.unwrap_or_else(|answer| answer)
}

/// A voter that is running would ask to be admitted again, so only one that is not can be removed.
pub(super) async fn remove(voter: &Voter, reign: &Reign, id: VoterId) -> Answer {
    if voter.members().get_node(&id).is_none() {
        let known = Vec::from_iter(voter.members().nodes().map(|(id, _)| id.to_string())).join(", ");
        return refuse(
            ResponseError::VoterNotFound,
            format!("There is no voter {id}. The voters are {known}."),
        );
    }
    if is_alive(voter, id).await {
        let message =
            format!("Voter {} is running: stop it first, or restart it with process.roles=broker.", id.node);
        return refuse(ResponseError::InvalidRequest, message);
    }
    let _one_at_a_time = reign.changing_members.lock().await;
    let removal = match voter.members().voter_ids().any(|other| other == id) {
        true => ChangeMembers::RemoveVoters([id].into()),
        false => ChangeMembers::RemoveNodes([id].into()),
    };
    if let Err(answer) = change(voter, removal).await {
        return answer;
    }
    lock(&voter.node.announced).remove(&id);
    tracing::info!("node {id} is no longer a voter");
    Reply::Done.into()
}

async fn change(voter: &Voter, change: ChangeMembers<VoterId, Address>) -> Result<(), Answer> {
    let changed = timeout(STEP_WAIT, voter.raft.change_membership(change, false)).await;
    changed.ok().and_then(Result::ok).map(drop).ok_or(Answer::Unknown)
}

/// Observers are the learners, and the brokers that are no voters and have been heard lately.
pub(super) fn describe(voter: &Voter, reign: &Reign) -> QuorumStatus {
    let (metrics, members) = (voter.metrics(), voter.members());
    let unix_ms =
        |ago: Duration| Some(SystemTime::UNIX_EPOCH.elapsed().ok()?.saturating_sub(ago).as_millis() as i64);
    let peer = |id: VoterId, log_end, silence: Option<Duration>| {
        let Address { host, port } = members.get_node(&id).cloned().unwrap_or_default();
        Peer {
            id: id.node,
            directory: id.directory,
            host,
            port,
            log_end,
            last_heard_ms: silence.and_then(unix_ms),
        }
    };
    let member = |id: VoterId| {
        let own_end = (id == metrics.id).then(|| metrics.last_log_index.map_or(0, |last| last + 1));
        peer(id, own_end.or(log_end(&metrics, id)), silence(&metrics, id))
    };
    let mut observers: Vec<Peer> = members.learner_ids().map(member).collect();
    for (heartbeat, heard) in lock(&reign.heartbeats).values() {
        let is_recent = heard.elapsed() < voter.node.config.cluster.session_timeout;
        if is_recent && members.get_node(&heartbeat.from).is_none() {
            observers.push(peer(heartbeat.from, Some(heartbeat.log_end), Some(heard.elapsed())));
        }
    }
    QuorumStatus {
        leader: metrics.id.node,
        term: metrics.current_term,
        committed: metrics.last_applied.next_index(),
        voters: members.voter_ids().map(member).collect(),
        observers,
    }
}
