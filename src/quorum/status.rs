//! Tells the board how this node stands with the quorum.

use anyhow::Result;
use openraft::ServerState;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::watch;

use super::broker::Broker;
use super::feed::Committed;
use super::node::Node;
use super::voter::Voter;
use super::{Phase, members};
use crate::metrics::{self, Control, Post};

/// Answers for as long as there is a board.
pub(super) async fn answer(
    post: Post<Control>,
    node: &Node,
    broker: Option<&Broker<'_>>,
    voter: Option<&Voter>,
    phase: watch::Receiver<Phase>,
) -> Result<()> {
    let mut doorbell = UnixStream::from_std(post.doorbell)?;
    loop {
        let Committed { log_end, image } = node.feed.latest();
        let _ = post.answers.try_send(Control {
            is_live: broker.is_some_and(|broker| broker.is_live_in(&image)),
            has_controller: broker
                .map_or_else(|| voter.is_some_and(Voter::has_leader), Broker::has_controller),
            is_stopping: *phase.borrow() == Phase::Leaving,
            voter: voter.map(describe),
            image,
            log_end,
        });
        if doorbell.read_u8().await.is_err() {
            return Ok(());
        }
    }
}

fn describe(voter: &Voter) -> metrics::Voter {
    let raft = voter.metrics();
    metrics::Voter {
        // Raft goes on calling itself the leader when its majority has fallen silent.
        is_leader: voter.reign().is_some(),
        term: raft.current_term,
        voters: raft.membership_config.voter_ids().count(),
        voters_in_touch: (raft.state == ServerState::Leader)
            .then(|| members::in_touch(&raft, voter.node.config.cluster.election_timeout)),
    }
}
