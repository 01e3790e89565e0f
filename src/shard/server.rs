//! Accepts connections until told to stop, and then winds the shard down.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join, join_all, join3};

use super::admission::Seat;
use super::link::{Link, Phase};
use super::{Shard, api, connection};
use crate::env::wait::race;
use crate::env::{Env, Listener, Stream};
use crate::guard::INNER_LISTENER;
use crate::log;

/// How long a stopping shard goes on sending the replies that it owes.
const GRACE: Duration = Duration::from_secs(2);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// How long a connection beyond a limit has to show that it is another shard's.
const SPARE_TIME: Duration = Duration::from_secs(2);
const MAX_SPARE: usize = 16;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

impl<E: Env> Shard<E> {
    /// Serves the named listeners until `stop` completes, and leaves every partition at rest. An error
    /// means that the disk has failed.
    pub(crate) async fn serve(
        self: &Rc<Self>,
        listeners: Vec<(Rc<str>, impl Listener)>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), log::Error> {
        self.start_upkeep();
        self.start_repairs();
        let run = async {
            let accept = async {
                join_all(listeners.iter().map(|(name, listener)| self.accept(name, listener))).await;
            };
            let census = self.mailbox.answer_censuses(async || api::holdings(self).await);
            race(
                race(stop, census),
                race(accept, self.links.reap(&self.env, self.config.connections_max_idle)),
            )
            .await;
            drop(listeners);
            let all_gone = || self.links.changed.wait_until(|| self.links.len() == 0);
            self.links.advance_all(Phase::Draining);
            race(all_gone(), self.env.sleep(GRACE)).await;
            self.links.advance_all(Phase::Closed);
            self.courier.stop();
            all_gone().await;
            self.coordinator.stop();
        };
        let run = async {
            join3(run, self.coordinate(), self.run_courier()).await;
            // Only now, since the last replies may have waited for followers.
            self.stop_replication();
            self.stores.stop().await
        };
        let run = async { join(run, self.replicate()).await.0 };
        race(run, async { Err(self.stores.failed().await) }).await
    }

    /// An error says which limit the connection is beyond.
    pub(super) fn find_room(&self, listener: &str, peer: SocketAddr) -> Result<Option<Box<Seat>>, String> {
        let count = self.links.len() - self.links.spares();
        if count >= self.budget.max_connections.min(self.config_in_force().max_connections) {
            return Err(format!("it has {count}: raise max.connections or the limit on open files"));
        }
        self.seat(listener, peer.ip())
    }

    fn add_link(self: &Rc<Self>, listener: &Rc<str>, peer: SocketAddr) -> Rc<Link> {
        let link = self.links.add(peer, listener.clone(), self.env.now());
        if self.has_handshake(listener) {
            link.set_stranger();
            let (shard, link) = (self.clone(), link.clone());
            self.env.spawn(async move { shard.time_handshake(&link).await });
        }
        link
    }

    /// Clients that have filled a shard must not keep out the markers and the followers that they wait for.
    fn spare_connections(&self, listener: &str) -> usize {
        if listener != self.config.cluster.inter_broker_listener && listener != INNER_LISTENER {
            return 0;
        }
        self.mailbox.image().brokers().map(|broker| usize::from(broker.shards)).sum::<usize>().min(MAX_SPARE)
    }

    async fn serve_spare(&self, link: &Link, stream: impl Stream) {
        // Another shard's connection has a link of its own by then.
        let expire = async {
            self.env.sleep(SPARE_TIME).await;
            link.advance(Phase::Closed);
            std::future::pending().await
        };
        race(connection::serve(self, link, stream), expire).await;
    }

    async fn accept(self: &Rc<Self>, name: &Rc<str>, listener: &impl Listener) {
        let mut quiet_until = Duration::ZERO;
        let mut warn = |problem: String| {
            if self.env.now() >= quiet_until {
                quiet_until = self.env.now() + WARNING_INTERVAL;
                tracing::warn!("shard {} turns connections away: {problem}", self.index);
            }
        };
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => match self.find_room(name, peer) {
                    Ok(seat) => {
                        let (shard, link) = (self.clone(), self.add_link(name, peer));
                        link.seat.set(seat);
                        self.env.spawn(async move { connection::serve(&shard, &link, stream).await });
                    }
                    Err(problem) => {
                        warn(problem);
                        if self.links.spares() < self.spare_connections(name) {
                            let (shard, link) = (self.clone(), self.add_link(name, peer));
                            link.set_spare();
                            self.env.spawn(async move { shard.serve_spare(&link, stream).await });
                        }
                    }
                },
                // The client has left already.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOTCONN | libc::ECONNABORTED)) => {}
                Err(error) => {
                    warn(error.to_string());
                    self.env.sleep(ACCEPT_RETRY).await;
                }
            }
            self.env.yield_if_needed().await;
        }
    }
}
