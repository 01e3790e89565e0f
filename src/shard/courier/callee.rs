//! Answers another shard's calls, each as soon as it can.

use std::cell::Cell;
use std::rc::Rc;

use bytes::BytesMut;
use futures_util::{StreamExt, stream};

use super::peer::LANE_BYTES;
use super::{cost_bytes, to_code};
use crate::env::wait::Signal;
use crate::env::{Env, Stream};
use crate::protocol::courier::{Answer, Call, PROTOCOL, Ticket};
use crate::protocol::peer;
use crate::shard::link::{Link, Phase};
use crate::shard::wire::Wire;
use crate::shard::{Shard, greeting};
use crate::types::ShardIndex;

/// Room for the longest transactional id and the most partitions, each with the longest name.
const MAX_CALL_BYTES: usize = 256 << 10;
/// No call is read while those under way cost this much. A caller that keeps to its lanes never gets there.
const MAX_BUSY_BYTES: usize = 4 * LANE_BYTES;

/// Serves a connection that has opened with `hello`, which was followed by `rest`.
pub(in crate::shard) async fn serve<E: Env>(
    shard: &Shard<E>,
    client: &Link,
    stream: impl Stream,
    hello: &[u8],
    rest: BytesMut,
) {
    let wire = &Wire::new(shard.courier.links.add_shard(shard.env.now()), stream);
    let greeted = greeting::welcome::<E, ShardIndex>(shard, client, wire, PROTOCOL, hello);
    wire.drive(async {
        let from = match greeted {
            Ok(hello) => (hello.from, hello.detail),
            Err(cause) => return shard.warn_of(client, format_args!("refusing its transactions: {cause}")),
        };
        let callers = &shard.courier.callers;
        // The caller has given up the calls of its last connection, which may still be on their way.
        if let Some(last) = callers.borrow_mut().insert(from, wire.link.clone()) {
            last.advance(Phase::Closed);
        }
        greeting::while_trusted(shard, client, wire, answer_all(shard, wire, rest)).await;
        callers.borrow_mut().retain(|_, link| !Rc::ptr_eq(link, &wire.link));
    })
    .await;
}

async fn answer_all<E: Env, S: Stream>(shard: &Shard<E>, wire: &Wire<S>, rest: BytesMut) {
    let (busy_bytes, freed) = (&Cell::new(0), &Signal::default());
    let calls = stream::unfold(wire.input(shard, MAX_CALL_BYTES, rest), |mut input| async move {
        wire.until(freed, || (busy_bytes.get() < MAX_BUSY_BYTES).then_some(())).await?;
        wire.has_room().await.then_some(())?;
        let frame = wire.receive(&mut input).await;
        let Some(((ticket, call), _)) = frame.and_then(|frame| peer::decode::<(Ticket, Call)>(&frame.bytes))
        else {
            wire.close();
            return None;
        };
        busy_bytes.update(|bytes| bytes + cost_bytes(&call));
        Some(((ticket, call), input))
    });
    let answer = |(ticket, call): (Ticket, Call)| async move {
        let cost_bytes = cost_bytes(&call);
        wire.send(&(ticket, shard.answer(&wire.link, call).await));
        if busy_bytes.replace(busy_bytes.get() - cost_bytes) >= MAX_BUSY_BYTES {
            freed.notify();
        }
    };
    calls.for_each_concurrent(None, answer).await;
}

impl<E: Env> Shard<E> {
    /// `link` is the connection that the call came by.
    pub(super) async fn answer(&self, link: &Link, call: Call) -> Answer {
        match call {
            Call::Enlist(enlistment) => {
                Answer::Enlisted(self.enlist_here(&enlistment).await.map_err(|error| error.code()))
            }
            Call::Mark { marker, is_v2, partitions } => {
                let outcomes = self.mark_for_coordinator(link, marker, is_v2, &partitions).await;
                Answer::Marked(outcomes.into_iter().map(to_code).collect())
            }
            Call::Lend(id, from) => Answer::Lent(Box::pin(self.lend(id, from)).await),
            Call::ListProducers(id) => {
                Answer::Producers(self.producers_here(id).await.map_err(|error| error.code()))
            }
        }
    }
}
