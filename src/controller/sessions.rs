//! Which brokers are alive, as one controller sees it while it leads. It has no clock or I/O.
//!
//! Sessions age only while the controller is watching. Time that it spends paused or starved counts for
//! little, since the heartbeats of that time are still waiting to be read.

use std::collections::BTreeMap;

use super::Command;
use crate::metadata::{BrokerState, Image};
use crate::types::{BrokerEpoch, BrokerId};

/// What is left to a broker that has probably died: enough to connect again if it has not.
const GRACE_MS: i64 = 300;
/// The most that sessions age between two calls.
const MAX_STEP_MS: i64 = 4 * Sessions::TICK_MS;

struct Session {
    epoch: BrokerEpoch,
    /// In watched time.
    expires_ms: i64,
    is_connected: bool,
    is_serving: bool,
    heartbeats: u64,
}

pub(crate) struct Sessions {
    timeout_ms: i64,
    watched_ms: i64,
    last_call_ms: i64,
    by_broker: BTreeMap<BrokerId, Session>,
}

impl Sessions {
    /// How often [`Self::due`] is to be called.
    pub(crate) const TICK_MS: i64 = 50;

    /// Every broker gets a whole timeout to find the new controller, but for the node that led before:
    /// its silence is why there was an election.
    pub(crate) fn new(image: &Image, timeout_ms: i64, ex_leader: Option<BrokerId>, now_ms: i64) -> Self {
        let mut sessions =
            Self { timeout_ms, watched_ms: 0, last_call_ms: now_ms, by_broker: BTreeMap::new() };
        sessions.follow(image);
        if let Some(session) = ex_leader.and_then(|broker| sessions.by_broker.get_mut(&broker)) {
            session.expires_ms = GRACE_MS.min(timeout_ms);
        }
        sessions
    }

    /// A broker that is still recovering, or is stopping, is alive but not `serving`.
    pub(crate) fn heartbeat(
        &mut self,
        image: &Image,
        broker: BrokerId,
        epoch: BrokerEpoch,
        serving: bool,
        now_ms: i64,
    ) {
        self.advance(now_ms);
        if self.session(broker, epoch).is_none() {
            self.follow(image);
        }
        let expires_ms = self.watched_ms + self.timeout_ms;
        if let Some(session) = self.session(broker, epoch) {
            let heartbeats = session.heartbeats + 1;
            *session = Session { epoch, expires_ms, is_connected: true, is_serving: serving, heartbeats };
        }
    }

    /// The connection that brought the broker's last heartbeat has closed.
    pub(crate) fn disconnected(&mut self, broker: BrokerId, epoch: BrokerEpoch, now_ms: i64) {
        self.advance(now_ms);
        let expires_ms = self.watched_ms + GRACE_MS;
        if let Some(session) = self.session(broker, epoch) {
            session.expires_ms = session.expires_ms.min(expires_ms);
            (session.is_connected, session.is_serving) = (false, false);
        }
    }

    /// What it takes for `image` to agree with the sessions. The same commands are due until it does.
    pub(crate) fn due(&mut self, image: &Image, now_ms: i64) -> Vec<Command> {
        self.advance(now_ms);
        self.follow(image);
        let change = |(&broker, session): (&BrokerId, &Session)| {
            let state = match (image.standing(broker)?.1, self.watched_ms < session.expires_ms) {
                (BrokerState::Live | BrokerState::Stopping, false) => BrokerState::Fenced,
                (BrokerState::Fenced, true) if session.is_serving => BrokerState::Live,
                _ => return None,
            };
            Some(Command::SetBrokerState { broker, epoch: session.epoch, state })
        };
        self.by_broker.iter().filter_map(change).collect()
    }

    /// For a new process that claims the id `broker`: None if the registered one is gone. Otherwise that one's
    /// heartbeats so far, which go on rising if it is alive. A claimant that holds its directory's lock need
    /// not wait for the session to expire.
    pub(crate) fn incumbent_heartbeats(
        &mut self,
        image: &Image,
        broker: BrokerId,
        same_directory: bool,
    ) -> Option<u64> {
        self.follow(image);
        let session = self.by_broker.get(&broker)?;
        let may_live = self.watched_ms < session.expires_ms && (session.is_connected || !same_directory);
        may_live.then_some(session.heartbeats)
    }

    fn session(&mut self, broker: BrokerId, epoch: BrokerEpoch) -> Option<&mut Session> {
        self.by_broker.get_mut(&broker).filter(|session| session.epoch == epoch)
    }

    fn advance(&mut self, now_ms: i64) {
        self.watched_ms += (now_ms - self.last_call_ms).clamp(0, MAX_STEP_MS.min(self.timeout_ms / 4));
        self.last_call_ms = now_ms;
    }

    /// Keeps one session for each registration.
    fn follow(&mut self, image: &Image) {
        let epoch_of = |broker| image.standing(broker).map(|(epoch, _)| epoch);
        self.by_broker.retain(|&broker, session| epoch_of(broker) == Some(session.epoch));
        let expires_ms = self.watched_ms + self.timeout_ms;
        for (broker, epoch) in image.brokers().filter_map(|broker| Some((broker.id, epoch_of(broker.id)?))) {
            let unheard =
                Session { epoch, expires_ms, is_connected: false, is_serving: false, heartbeats: 0 };
            self.by_broker.entry(broker).or_insert(unheard);
        }
    }
}
