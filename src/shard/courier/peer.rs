//! The calls to one shard, for the life of one connection. Those that are made in one turn go out in one write.
//!
//! A call fails only together with its connection. So a call that is tried again goes over a newer one, by which the
//! other side knows not to act on the first any more.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::join;
use futures_util::{StreamExt, stream};

use super::cost_bytes;
use crate::env::Env;
use crate::env::wait::{Signal, race};
use crate::metadata::{BrokerState, Image, Replica};
use crate::protocol::courier::{Answer, Call, PROTOCOL, Ticket};
use crate::protocol::peer;
use crate::shard::link::{Link, Phase};
use crate::shard::wire::Wire;
use crate::shard::{Shard, dial, greeting};
use crate::types::BrokerEpoch;

/// Longer than a coordinator or a leader waits before it answers with an error.
const TIMEOUT: Duration = Duration::from_secs(10);
/// What the unanswered calls of one lane may cost. Further calls wait.
pub(super) const LANE_BYTES: usize = 1 << 20;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Peer {
    to: Replica,
    /// That of its broker, when the first call was made.
    standing: Option<(BrokerEpoch, BrokerState)>,
    link: Rc<Link>,
    unsent: RefCell<VecDeque<(Ticket, Call)>>,
    added: Signal,
    unanswered: RefCell<BTreeMap<Ticket, Rc<Pending>>>,
    next_ticket: Cell<Ticket>,
    /// Enlistments wait for markers, so those have a lane of their own.
    lanes_bytes: [Cell<usize>; 2],
    freed: Signal,
}

#[derive(Default)]
struct Pending {
    lane: usize,
    cost_bytes: usize,
    outcome: Cell<Option<Option<Answer>>>,
    settled: Signal,
}

impl Pending {
    fn settle(&self, answer: Option<Answer>) {
        self.outcome.set(Some(answer));
        self.settled.notify();
    }
}

impl Peer {
    pub(super) fn new<E: Env>(shard: &Shard<E>, to: Replica) -> Self {
        Self {
            to,
            standing: shard.mailbox.image().standing(to.0),
            link: shard.courier.links.add_shard(shard.env.now()),
            unsent: RefCell::default(),
            added: Signal::default(),
            unanswered: RefCell::default(),
            next_ticket: Cell::new(0),
            lanes_bytes: Default::default(),
            freed: Signal::default(),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.link.phase() == Phase::Open
    }

    fn end(&self) {
        self.link.advance(Phase::Closed);
    }

    pub(super) fn end_if_outdated(&self, image: &Image) {
        if image.standing(self.to.0) != self.standing {
            self.end();
        }
    }

    pub(super) async fn call(&self, env: &impl Env, call: Call) -> Option<Answer> {
        let exchange = async {
            let (lane, cost_bytes) = (usize::from(matches!(call, Call::Mark { .. })), cost_bytes(&call));
            self.freed.wait_until(|| !self.is_open() || self.lanes_bytes[lane].get() < LANE_BYTES).await;
            self.is_open().then_some(())?;
            self.lanes_bytes[lane].update(|bytes| bytes + cost_bytes);
            let ticket = self.next_ticket.replace(self.next_ticket.get() + 1);
            let pending = Rc::new(Pending { lane, cost_bytes, ..Pending::default() });
            self.unanswered.borrow_mut().insert(ticket, pending.clone());
            self.unsent.borrow_mut().push_back((ticket, call));
            self.added.notify();
            self.link.note_progress();
            pending.settled.wait_for(|| pending.outcome.take()).await
        };
        let timed_out = async {
            env.sleep(TIMEOUT).await;
            self.end();
            None
        };
        race(exchange, timed_out).await
    }

    fn take_answer(&self, ticket: Ticket, answer: Answer) {
        let Some(pending) = self.unanswered.borrow_mut().remove(&ticket) else { return };
        self.lanes_bytes[pending.lane].update(|bytes| bytes - pending.cost_bytes);
        self.freed.notify();
        pending.settle(Some(answer));
    }

    /// `None` once it has ended.
    async fn next_unsent(&self) -> Option<(Ticket, Call)> {
        let next =
            || if self.is_open() { self.unsent.borrow_mut().pop_front().map(Some) } else { Some(None) };
        self.added.wait_for(next).await
    }

    async fn ended(&self) {
        self.link.while_open(std::future::pending::<()>()).await;
    }

    pub(super) async fn run<E: Env>(&self, shard: &Shard<E>) {
        let (broker, index) = self.to;
        let carry = async {
            if self.to == (shard.config.node_id, shard.index) {
                self.answer_here(shard).await;
            } else if let Err(cause) = self.converse(shard).await
                && self.is_open()
                && shard.env.now() >= shard.courier.quiet_until.get()
            {
                shard.courier.quiet_until.set(shard.env.now() + WARNING_INTERVAL);
                tracing::warn!("transactions wait for shard {index} of broker {broker}: {cause}");
            }
            self.end();
        };
        let fail_the_rest = async {
            self.ended().await;
            self.unanswered.take().into_values().for_each(|pending| pending.settle(None));
            self.unsent.take();
            self.freed.notify();
            self.added.notify();
        };
        join(carry, fail_the_rest).await;
        self.link.remove();
    }

    async fn answer_here<E: Env>(&self, shard: &Shard<E>) {
        let calls = stream::unfold((), |()| async move { Some((self.next_unsent().await?, ())) });
        let answer = |(ticket, call): (Ticket, Call)| async move {
            self.take_answer(ticket, shard.answer(&self.link, call).await);
        };
        calls.for_each_concurrent(None, answer).await;
    }

    /// Fails if the other shard does not take the connection.
    async fn converse<E: Env>(&self, shard: &Shard<E>) -> Result<(), String> {
        let wire = &Wire::new(self.link.clone(), dial::connect(shard, self.to, self.ended()).await?);
        let talk = async {
            // A list of producers is as long as the other shard's memory allows.
            let mut input = wire.input(shard, i32::MAX as usize, BytesMut::new());
            greeting::introduce(shard, wire, &mut input, PROTOCOL, self.to, shard.index).await?;
            let send = async {
                while let Some(call) = self.next_unsent().await {
                    wire.send(&call);
                }
            };
            let listen = async {
                while let Some(frame) = wire.receive(&mut input).await
                    && let Some(((ticket, answer), _)) = peer::decode::<(Ticket, Answer)>(&frame.bytes)
                {
                    self.take_answer(ticket, answer);
                }
            };
            race(send, listen).await;
            Ok::<(), String>(())
        };
        wire.drive(talk).await
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.link.remove();
    }
}
