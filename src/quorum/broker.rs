//! A broker's dealings with the quorum: it registers, sends heartbeats, passes its shards' commands on, and
//! hands them the committed metadata.

use std::cell::{Cell, OnceCell};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::stream::{FuturesUnordered, StreamExt};
use kafka_protocol::ResponseError;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use super::batch::{MAX_COMMANDS_PER_ENTRY, is_urgent};
use super::finder::{Finder, Link};
use super::messages::{Answer, Heartbeat, Question};
use super::node::Node;
use super::{BrokerSetup, Notice, Phase};
use crate::auth::users::User;
use crate::controller::{Command, Refusal, Reply};
use crate::mailbox::ControlEnd;
use crate::metadata::{BrokerState, Image, Registration};
use crate::types::{BrokerEpoch, BrokerId};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(3);
/// The whole image may be large.
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Broker<'a> {
    node: &'a Node,
    finder: &'a Finder,
    registration: Registration,
    clean_stop: Option<BrokerEpoch>,
    phase: watch::Receiver<Phase>,
    epoch: OnceCell<BrokerEpoch>,
    /// When every shard had last answered a pulse.
    progressed: Cell<Instant>,
    /// When the controller last answered a heartbeat.
    answered: Cell<Option<Instant>>,
    /// For commands that are not urgent, each of which takes a connection.
    turns: Semaphore,
}

/// Whether carrying it out twice does no harm.
fn is_repeatable(command: &Command) -> bool {
    is_urgent(command) || matches!(command, Command::AllocateProducerIds | Command::DescribeQuorum)
}

impl<'a> Broker<'a> {
    pub(super) fn new(
        node: &'a Node,
        finder: &'a Finder,
        BrokerSetup { registration, clean_stop, mailboxes }: BrokerSetup,
        phase: watch::Receiver<Phase>,
    ) -> (Self, ControlEnd) {
        let (epoch, progressed, answered) = (OnceCell::new(), Instant::now().into(), Cell::new(None));
        let turns = Semaphore::new(MAX_COMMANDS_PER_ENTRY);
        (
            Self { node, finder, registration, clean_stop, phase, epoch, progressed, answered, turns },
            mailboxes,
        )
    }

    /// The image may still have the last process of this broker.
    pub(super) fn is_live_in(&self, image: &Image) -> bool {
        self.epoch
            .get()
            .is_some_and(|&epoch| image.standing(self.registration.id) == Some((epoch, BrokerState::Live)))
    }

    /// An election that goes well is too short to make this false.
    pub(super) fn has_controller(&self) -> bool {
        let cluster = &self.node.config.cluster;
        let patience = 2 * (cluster.heartbeat_interval + cluster.election_timeout);
        cluster.is_alone() || self.answered.get().is_some_and(|answered| answered.elapsed() < patience)
    }

    /// Ends only with an error.
    pub(super) async fn run(&self, mailboxes: ControlEnd, tell: &impl Fn(Notice)) -> Result<()> {
        let live = async {
            let (epoch, log_end) = self.register().await?;
            let serve = async {
                let caught_up = self.node.feed.wait_for(|committed| committed.log_end >= log_end);
                patiently(caught_up, "the metadata: the controller must be able to reach a voter's listener")
                    .await;
                if self.node.config.cluster.is_alone() {
                    self.take_sole_charge().await;
                }
                self.create_first_user().await?;
                self.warn_of_ignored_acls();
                self.serve_shards(mailboxes, epoch, tell).await
            };
            tokio::try_join!(serve, self.send_heartbeats(epoch))
        };
        tokio::try_join!(live, self.fetch_metadata()).map(drop)
    }

    /// Also gives the log end from which the metadata has the registration.
    async fn register(&self) -> Result<(BrokerEpoch, u64)> {
        let command =
            Command::Register { registration: self.registration.clone(), clean_stop: self.clean_stop };
        let (question, limit) = (Question::Command(command), self.call_timeout());
        loop {
            match timeout(limit, self.finder.call(&question, true)).await {
                Ok(Some((Reply::Registered(epoch), log_end))) => {
                    return Ok((*self.epoch.get_or_init(|| epoch), log_end));
                }
                Ok(Some((Reply::Refused(refusal), _))) => {
                    bail!("the controller does not register this broker: {}", refusal.message)
                }
                _ if self.finder.leader.borrow().is_some() => {
                    tracing::warn!("waiting for the controller to register this broker");
                }
                _ => {}
            }
        }
    }

    /// Without a controller listener there are no sessions: this broker is live, and no other can be.
    async fn take_sole_charge(&self) {
        let image = self.node.feed.image();
        for broker in image.brokers().map(|broker| broker.id) {
            let state = if broker == self.registration.id { BrokerState::Live } else { BrokerState::Fenced };
            if let Some((epoch, _)) = image.standing(broker) {
                self.call(Command::SetBrokerState { broker, epoch, state }).await;
            }
        }
    }

    /// Done before the shards get an image, so that the user can log in as soon as the broker is ready.
    async fn create_first_user(&self) -> Result<()> {
        let Some((name, password)) = &self.node.config.security.initial_user else { return Ok(()) };
        while self.node.feed.image().users().version() == 0 {
            let command = Command::CreateFirstUser(name.clone(), User::with_password(password.expose()));
            let Err(Refusal { error, message }) = self.call(command).await.into_done() else {
                tracing::info!("created the first user, {name:?}");
                return Ok(());
            };
            match error {
                ResponseError::DuplicateResource => break,
                ResponseError::RequestTimedOut => tracing::warn!("waiting to create the first user"),
                _ => bail!("cannot create initial.user: {message}"),
            }
            sleep(RETRY_PAUSE).await;
        }
        tracing::info!("initial.user changes nothing now, since the cluster has had a user");
        Ok(())
    }

    fn warn_of_ignored_acls(&self) {
        let count = self.node.feed.image().acls().len();
        if count > 0 && !self.node.config.security.has_authorizer {
            tracing::warn!(
                "the cluster has {count} ACL(s), which this broker ignores: set authorizer.class.name to enforce them"
            );
        }
    }

    /// An image in which this process is not the broker never reaches the shards. Gives the image's
    /// version, and whether the broker is live in it.
    fn publish(&self, mailboxes: &ControlEnd) -> Result<(u64, bool)> {
        let (id, image) = (self.registration.id, self.node.feed.image());
        match image.broker(id) {
            Some(current) if current.incarnation == self.registration.incarnation => {}
            Some(_) => bail!(
                "another process has registered as node {id} while this one was silent: give each its own node.id"
            ),
            None => bail!("broker {id} was removed from the cluster: start it again if it is to rejoin"),
        }
        let published = (image.version(), image.is_live(id));
        mailboxes.publish(image);
        Ok(published)
    }

    async fn serve_shards(
        &self,
        mut mailboxes: ControlEnd,
        epoch: BrokerEpoch,
        tell: &impl Fn(Notice),
    ) -> Result<()> {
        let (feed, cluster) = (&self.node.feed, &self.node.config.cluster);
        let cluster_id = self.node.wait_for_cluster_id().await;
        let (mut published, mut is_live) = self.publish(&mailboxes)?;
        tell(Notice::Registered { epoch, cluster_id });
        let mut pulses = interval(cluster.heartbeat_interval);
        pulses.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut calls, mut has_shards, mut is_ready) = (FuturesUnordered::new(), true, false);
        loop {
            if is_live && !is_ready {
                is_ready = true;
                tell(Notice::Ready);
            }
            let mut finished = None;
            tokio::select! {
                _ = feed.wait_for(|committed| committed.image.version() > published) => {}
                commands = mailboxes.receive(MAX_COMMANDS_PER_ENTRY), if has_shards => {
                    has_shards = !commands.is_empty();
                    for (command, caller) in commands {
                        calls.push(async move { (caller, self.call(command).await) });
                    }
                }
                Some(call) = calls.next() => finished = Some(call),
                _ = pulses.tick(), if !cluster.is_alone() => if mailboxes.pulse() {
                    self.progressed.set(Instant::now());
                },
            }
            if feed.image().version() > published {
                (published, is_live) = self.publish(&mailboxes)?;
            }
            if let Some((caller, reply)) = finished {
                mailboxes.reply(caller, reply);
            }
        }
    }

    /// A node that is alone waits only for its own disk.
    fn call_timeout(&self) -> Duration {
        if self.node.config.cluster.is_alone() { Duration::MAX } else { CALL_TIMEOUT }
    }

    /// The reply comes once the feed shows the change.
    async fn call(&self, command: Command) -> Reply {
        let call = async {
            let _turn = if is_urgent(&command) { None } else { self.turns.acquire().await.ok() };
            let repeatable = is_repeatable(&command);
            let (reply, log_end) = self.finder.call(&Question::Command(command), repeatable).await?;
            self.node.feed.wait_for(|committed| committed.log_end >= log_end).await;
            Some(reply)
        };
        let cause = match timeout(self.call_timeout(), call).await {
            Ok(Some(reply)) => return reply,
            Ok(None) => "The controller lost its quorum, or its connection, during this change.".to_owned(),
            Err(_) => format!("The controller quorum did not answer within {} s.", CALL_TIMEOUT.as_secs()),
        };
        let message = format!(
            "{cause} A change may still take effect. Check that a majority of the voters is running."
        );
        Reply::Refused(Refusal::new(ResponseError::RequestTimedOut, message))
    }

    /// The controller takes a closed connection for a sign of death, so one is kept until the next works.
    async fn send_heartbeats(&self, epoch: BrokerEpoch) -> Result<()> {
        let cluster = &self.node.config.cluster;
        if cluster.is_alone() {
            return Ok(());
        }
        let (mut phase, mut _failed) = (self.phase.clone(), None);
        loop {
            let mut link =
                patiently(self.finder.find(), "a controller: most of the voters must be running").await;
            loop {
                let is_serving = *phase.borrow_and_update() == Phase::Serving;
                if !is_serving {
                    self.progressed.set(Instant::now());
                }
                if self.progressed.get().elapsed() < 2 * cluster.heartbeat_interval {
                    let heartbeat = Heartbeat {
                        from: self.node.id,
                        epoch,
                        is_serving,
                        log_end: self.node.feed.log_end(),
                    };
                    let answer =
                        timeout(cluster.election_timeout, link.ask(Question::Heartbeat(heartbeat))).await;
                    if !matches!(answer, Ok(Answer::Reply { .. })) {
                        break;
                    }
                    self.answered.set(Some(Instant::now()));
                    _failed = None;
                }
                tokio::select! {
                    () = sleep(cluster.heartbeat_interval) => {}
                    Ok(()) = phase.changed() => {}
                    () = link.broken() => break,
                }
            }
            _failed = Some::<Link>(link);
            sleep(RETRY_PAUSE).await;
        }
    }

    /// A broker that is no voter keeps no metadata on disk, and gets it from the leader.
    async fn fetch_metadata(&self) -> Result<()> {
        let (feed, mut leader) = (&self.node.feed, self.finder.leader.subscribe());
        if self.node.config.cluster.is_controller {
            return Ok(());
        }
        loop {
            let mut link = self.finder.find().await;
            leader.mark_unchanged();
            loop {
                let answer = tokio::select! {
                    answer = timeout(FETCH_TIMEOUT, link.ask(Question::Fetch(feed.log_end()))) => answer,
                    // The heartbeats have found another, so this one may hang.
                    _ = leader.changed() => break,
                };
                let Ok(Answer::Update(update)) = answer else { break };
                feed.take(update)
                    .context("the controller's metadata does not continue this broker's: restart it")?;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Has the controller move this broker's leaderships to others. Tells whether it did.
    pub(super) async fn hand_over(&self) -> bool {
        let (broker, image) = (self.registration.id, self.node.feed.image());
        let Some(&epoch) = self.epoch.get().filter(|_| has_successor(&image, broker)) else { return false };
        let stopping = Command::SetBrokerState { broker, epoch, state: BrokerState::Stopping };
        let is_done = matches!(timeout(HAND_OVER_TIMEOUT, self.call(stopping)).await, Ok(Reply::Done));
        if !is_done {
            tracing::warn!(
                "stopping without handing partitions over, since the controller quorum does not answer"
            );
        }
        is_done
    }
}

/// Says now and then what takes so long.
async fn patiently<T>(future: impl Future<Output = T>, awaited: &str) -> T {
    let mut future = pin!(future);
    loop {
        match timeout(CALL_TIMEOUT, &mut future).await {
            Ok(value) => return value,
            Err(_) => tracing::warn!("waiting for {awaited}"),
        }
    }
}

fn has_successor(image: &Image, broker: BrokerId) -> bool {
    image.is_live(broker) && image.brokers().any(|other| other.id != broker && image.is_live(other.id))
}
