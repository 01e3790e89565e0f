//! How a node comes to be in a cluster: by founding one, by joining one, or not at all if it is another's.
//!
//! A cluster is founded only when every configured voter answers that it has none. So empty nodes that are
//! meant to join one, however many they are, never make a second.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::door;
use super::finder::Finder;
use super::messages::{Hello, Question, Welcome};
use super::node::Node;
use super::voter::Voter;
use crate::config;
use crate::controller::Reply;

const FOUNDING_POLL: Duration = Duration::from_millis(50);
const JOIN_INTERVAL: Duration = Duration::from_secs(2);
const JOIN_TIMEOUT: Duration = Duration::from_secs(20);
const FIRST_REPORT: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

type Survey<'a> = Vec<(&'a config::Voter, io::Result<Welcome>)>;

/// What each configured voter says of itself, but for one that has this node's id.
async fn survey(node: &Node) -> Survey<'_> {
    let (cluster, hello) = (&node.config.cluster, &Hello { cluster_id: node.cluster_id(), target: None });
    let others = cluster.voters.iter().filter(|voter| voter.id != Some(node.id.node));
    let ask = async |voter: &config::Voter| {
        let (_, welcome) =
            timeout(cluster.election_timeout, door::open(node, &voter.address, hello)).await??;
        match voter.id {
            Some(id) if id != welcome.id.node => Err(io::Error::other(format!(
                "it is node {}, and controller.quorum.voters says {id}",
                welcome.id.node
            ))),
            _ => Ok(welcome),
        }
    };
    others.clone().zip(join_all(others.map(ask)).await).collect()
}

/// Makes this controller a voter and keeps it one, at its present address.
pub(super) async fn join(voter: &Voter, finder: &Finder) -> Result<()> {
    let node = &voter.node;
    if node.config.cluster.is_alone() {
        return Ok(());
    }
    let question = Question::Join { id: node.id, address: node.address.clone(), process: node.process };
    let ask = async {
        loop {
            if let Ok(Some((Reply::Refused(refusal), _))) =
                timeout(JOIN_TIMEOUT, finder.call(&question, true)).await
            {
                bail!("the quorum does not take this node as a voter: {}", refusal.message);
            }
            sleep(JOIN_INTERVAL).await;
        }
    };
    let asked: Result<((), ())> = tokio::try_join!(found(voter), ask);
    asked.map(drop)
}

/// The voter with the lowest id is the founder.
async fn found(voter: &Voter) -> Result<()> {
    let node = &voter.node;
    let configured = &node.config.cluster.voters;
    while node.cluster_id().is_none() {
        let own = configured.iter().find(|voter| voter.id == Some(node.id.node));
        let mut empty = BTreeMap::from_iter(own.map(|own| (node.id, own.address.clone())));
        for (voter, welcome) in survey(node).await {
            let welcome = welcome.ok().filter(|welcome| welcome.cluster_id.is_none());
            empty.extend(welcome.map(|welcome| (welcome.id, voter.address.clone())));
        }
        let are_all_empty = BTreeSet::from_iter(empty.keys().map(|id| id.node)).len() == configured.len();
        if are_all_empty && empty.keys().next() == Some(&node.id) && node.cluster_id().is_none() {
            return voter.found(empty).await;
        }
        sleep(FOUNDING_POLL).await;
    }
    Ok(())
}

/// A voter that takes itself for the only one would lead at once, whoever else does.
pub(super) async fn check_sole_voter(node: &Node) -> Result<()> {
    let survey = survey(node).await;
    let mut welcomes = survey.iter().filter_map(|(_, welcome)| welcome.as_ref().ok());
    if let Some(leader) = welcomes.find(|welcome| welcome.leads && welcome.cluster_id == node.cluster_id()) {
        bail!(
            "node {} leads this cluster, and the data directory is from before it had other voters: set log.dirs \
             to a new or empty directory",
            leader.id.node
        );
    }
    check_cluster(node, survey).map(drop)
}

/// Fails if most of the configured voters belong to one other cluster. Otherwise it says how each of them is,
/// and whether it is of this node's cluster.
fn check_cluster(node: &Node, survey: Survey<'_>) -> Result<Vec<(String, bool)>> {
    let own = node.cluster_id();
    let clusters = || survey.iter().filter_map(|(_, welcome)| welcome.as_ref().ok()?.cluster_id.as_ref());
    let has_majority =
        |id: &&String| 2 * clusters().filter(|other| other == id).count() > node.config.cluster.voters.len();
    if let Some((theirs, own)) =
        clusters().find(has_majority).zip(own.as_ref()).filter(|(theirs, own)| theirs != own)
    {
        bail!(
            "the data directory belongs to cluster {own}, and the configured voters to cluster {theirs}: correct \
             controller.quorum.voters, or set log.dirs to a new or empty directory"
        );
    }
    let describe = |(voter, welcome): (&config::Voter, io::Result<Welcome>)| {
        let (state, is_ours) = match welcome.map(|welcome| welcome.cluster_id) {
            Err(error) => (format!("does not answer ({error})"), false),
            Ok(None) => ("has no cluster yet".to_owned(), false),
            Ok(Some(id)) if own.as_ref().is_some_and(|own| *own != id) => {
                (format!("is of another cluster, {id}"), false)
            }
            Ok(Some(_)) => ("is up".to_owned(), true),
        };
        (format!("{} {state}", voter.address), is_ours)
    };
    Ok(survey.into_iter().map(describe).collect())
}

/// Says what the node waits for while it has found no leader. It looks out for another cluster until it has
/// seen every configured voter in its own.
pub(super) async fn watch(node: &Node, finder: &Finder) -> Result<()> {
    if node.config.cluster.is_alone() {
        return Ok(());
    }
    sleep(FIRST_REPORT).await;
    loop {
        let (states, are_ours): (Vec<String>, Vec<bool>) =
            check_cluster(node, survey(node).await)?.into_iter().unzip();
        if finder.leader.borrow().is_none() {
            let awaited = match node.cluster_id() {
                Some(_) => "a majority of the voters to elect a leader",
                None => "a leader to join, or for all of the voters to form a new cluster",
            };
            tracing::warn!("waiting for {awaited}: {}", states.join("; "));
        } else if !are_ours.contains(&false) {
            return Ok(());
        }
        sleep(REPORT_INTERVAL).await;
    }
}
