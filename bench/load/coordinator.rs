//! A producer's connection to its transaction coordinator: one call at a time, repeated until it succeeds.
//!
//! After any failure but CONCURRENT_TRANSACTIONS, the nodes are asked in turn who the coordinator is now.

use std::net::SocketAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use kafka_protocol::ResponseError::ConcurrentTransactions;
use kafka_protocol::messages::FindCoordinatorRequest;

use super::link::Link;
use super::poller::Token;
use super::routes::NodeIndex;
use super::schedule::MILLISECOND_NS;
use super::worker::{Deadlines, Shared};
use crate::wire::transactions::{Call, Transactor, find_request};
use crate::wire::{error_name, is_retriable, put_request, read_reply};

/// After CONCURRENT_TRANSACTIONS. The Java producer waits 20 ms, which would be most of what is measured, and
/// with no pause the repeats would take the broker's time from the work that they wait for.
pub(super) const CONCURRENT_PAUSE_NS: u64 = MILLISECOND_NS;
const FAILURE_PAUSE_NS: u64 = 20 * MILLISECOND_NS;

pub(super) struct Coordinator {
    lane: u32,
    /// `None` while it is looked for. The link then leads to the node that is asked.
    address: Option<SocketAddr>,
    link: Option<Link>,
    correlation_id: i32,
    /// With the time of its first attempt.
    call: Option<(Call, u64)>,
    /// Set while a request is in flight.
    sent_ns: Option<u64>,
    resume_ns: u64,
    searches: usize,
    last_failure: String,
}

impl Coordinator {
    pub(super) fn connect(lane: u32, address: SocketAddr, shared: &Shared) -> Result<Self> {
        let link = Link::connect(address, shared, Token::Coordinator(lane))?;
        Ok(Self {
            lane,
            address: Some(address),
            link: Some(link),
            correlation_id: 0,
            call: None,
            sent_ns: None,
            resume_ns: 0,
            searches: 0,
            last_failure: String::new(),
        })
    }

    pub(super) fn is_busy(&self) -> bool {
        self.call.is_some()
    }

    /// The next `send` makes the first attempt.
    pub(super) fn begin(&mut self, call: Call, now_ns: u64) {
        self.call = Some((call, now_ns));
    }

    /// Starts an attempt if one is due, and sends what the socket takes.
    pub(super) fn send(&mut self, shared: &mut Shared, transactor: &Transactor, now_ns: u64) -> Result<()> {
        if let Some((call, _)) =
            self.call.as_ref().filter(|_| self.sent_ns.is_none() && now_ns >= self.resume_ns)
        {
            let out = match &mut self.link {
                Some(link) => &mut link.outbox,
                None => {
                    let guide = shared.routes.address((self.searches % shared.routes.nodes()) as NodeIndex);
                    let (address, token) = (self.address.unwrap_or(guide), Token::Coordinator(self.lane));
                    &mut self.link.insert(Link::open(address, shared, token)?).outbox
                }
            };
            self.correlation_id = self.correlation_id.wrapping_add(1);
            if self.address.is_some() {
                transactor.encode_call(shared.names, out, self.correlation_id, call)?;
            } else {
                put_request(
                    out,
                    &find_request(&transactor.id),
                    transactor.dialect.find,
                    self.correlation_id,
                )?;
            }
            self.sent_ns = Some(now_ns);
        }
        if let Some(Err(error)) = self.link.as_mut().map(|link| link.flush(&shared.poller)) {
            self.disconnect(shared, &error);
        }
        Ok(())
    }

    /// Gives the call once it has succeeded.
    pub(super) fn on_ready(
        &mut self,
        shared: &mut Shared,
        transactor: &mut Transactor,
    ) -> Result<Option<Call>> {
        let Some(link) = &mut self.link else { return Ok(None) };
        if let Err(error) = link.receive(usize::MAX) {
            self.disconnect(shared, &error);
            return Ok(None);
        }
        let Some(frame) = link.next_reply()?.map(Bytes::copy_from_slice) else { return Ok(None) };
        let answered = self.sent_ns.take().and(self.call.as_ref());
        let (call, _) = answered.context("the broker sent a reply to no request")?;
        if self.address.is_none() {
            let version = transactor.dialect.find;
            let found = read_reply::<FindCoordinatorRequest>(frame, version, self.correlation_id)?;
            if found.error_code != 0 {
                return self.fail(shared, "FindCoordinator", found.error_code).map(|()| None);
            }
            let address = shared.routes.resolve(&found.host, found.port)?;
            shared.dialer.learn(&found.host, address);
            (self.address, self.link) = (Some(address), None);
            return Ok(None);
        }
        match (call.name(), transactor.decode_call(frame, self.correlation_id, call)?) {
            (_, 0) => Ok(self.call.take().map(|(call, _)| call)),
            (name, error_code) => self.fail(shared, name, error_code).map(|()| None),
        }
    }

    fn fail(&mut self, shared: &mut Shared, api: &str, error_code: i16) -> Result<()> {
        self.last_failure = format!("{api} gave {}", error_name(error_code));
        if error_code == ConcurrentTransactions.code() {
            shared.tally.transactions.concurrent_retries += 1;
            self.resume_ns = shared.wake_in(self.lane, CONCURRENT_PAUSE_NS);
            return Ok(());
        }
        ensure!(is_retriable(error_code), "{}, which cannot be retried", self.last_failure);
        *shared.tally.retries.coordinator_requests.entry(error_name(error_code)).or_default() += 1;
        self.search(shared);
        Ok(())
    }

    fn disconnect(&mut self, shared: &mut Shared, error: &anyhow::Error) {
        self.last_failure = format!("{error:#}");
        shared.tally.retries.failed_connections += 1;
        self.search(shared);
    }

    fn search(&mut self, shared: &mut Shared) {
        (self.address, self.link, self.sent_ns) = (None, None, None);
        self.searches += 1;
        self.resume_ns = shared.wake_in(self.lane, FAILURE_PAUSE_NS);
    }

    pub(super) fn check_timeouts(&mut self, shared: &mut Shared, deadlines: Deadlines) -> Result<()> {
        if self.sent_ns.is_some_and(|sent_ns| sent_ns < deadlines.reply_ns) {
            self.disconnect(shared, &anyhow!("the transaction coordinator did not answer in time"));
        }
        match &self.call {
            Some((call, began_ns)) if *began_ns < deadlines.success_ns => {
                bail!("no {} succeeded within --timeout: {}", call.name(), self.last_failure)
            }
            _ => Ok(()),
        }
    }
}
