//! The load itself: every producer and the consumer, on one thread that sleeps whenever it has nothing to do.
//!
//! A run warms up, measures, then drains: it waits for the last replies and reads the topic to its end. A
//! broker that fails ends the run, and what was measured until then is kept.

mod consumer;
pub(crate) mod ledger;
mod link;
mod poller;
mod producer;
mod progress;
mod schedule;
pub(crate) mod series;
mod tally;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::consumer::Consumer;
use self::ledger::{Integrity, Ledger};
use self::link::Link;
use self::poller::{Clock, Poller};
use self::producer::Producer;
use self::progress::Progress;
use self::schedule::{MILLISECOND_NS, Schedule};
use self::tally::Tally;
use crate::cluster::Leader;
use crate::host::{Meter, Times};
use crate::interrupt;
use crate::settings::Settings;
use crate::wire::batch::Templates;

/// How often histograms are logged, progress is shown and timeouts are checked.
const TICK_NS: u64 = 1_000_000_000;
/// Sockets served between two looks at the schedule.
const EVENTS_PER_WAIT: usize = 64;
const SPARE_FILES: u64 = 32;

pub(crate) struct Measurement {
    pub(crate) started_unix_ms: u64,
    pub(crate) seconds: f64,
    pub(crate) tally: Tally,
    pub(crate) times: Times,
    pub(crate) integrity: Integrity,
    pub(crate) sent_requests: u64,
    pub(crate) sent_bytes: u64,
    pub(crate) unsent_requests: u64,
    pub(crate) missed_rate: bool,
    /// Why the run ended early.
    pub(crate) failure: Option<String>,
}

/// What the connections have in common.
struct Shared<'a> {
    settings: &'a Settings,
    clock: Clock,
    poller: Poller,
    schedule: Schedule,
    templates: Templates,
    ledger: Ledger,
    tally: Tally,
    /// By partition: the highest offset that any reply has vouched for, and how far the consumer has read.
    end_offsets: Vec<i64>,
    read_offsets: Vec<i64>,
    /// When the consumer last moved forward, or there was last a producer at work.
    progressed_ns: u64,
}

struct Load<'a> {
    shared: Shared<'a>,
    /// A socket's token is its index in the producers followed by the consumers.
    producers: Vec<Producer>,
    consumers: Vec<Consumer>,
    meter: &'a Meter,
    at_start: Option<Times>,
    at_end: Option<Times>,
    next_tick_ns: u64,
    progress: Progress,
}

pub(crate) fn drive(
    settings: &Settings,
    topic: &str,
    leaders: &[Leader],
    meter: &Meter,
) -> Result<Measurement> {
    let mut load = Load::connect(settings, topic, leaders, meter)?;
    let failure = load.run().err();
    interrupt::check()?;
    load.finish(failure)
}

impl<'a> Load<'a> {
    fn connect(settings: &'a Settings, topic: &str, leaders: &[Leader], meter: &'a Meter) -> Result<Self> {
        let templates = Templates::new(settings.records_per_batch, settings.record_bytes);
        let request_bytes = templates.batch_bytes() as u64 * u64::from(settings.batches_per_request);
        let max_requests = settings.max_bytes.map_or(u64::MAX, |bytes| bytes / request_bytes);
        ensure!(max_requests > 0, "--max-bytes is less than one request, which has {request_bytes} bytes");
        check_leaders(settings, leaders)?;

        let poller = Poller::new()?;
        let link = |leader: &Leader, token| {
            interrupt::check()?;
            Link::connect(leader.address, settings.timeout(), &poller, token)
        };
        let routes = (0..settings.producers).flat_map(|id| leaders.iter().map(move |leader| (id, leader)));
        let producers = routes
            .enumerate()
            .map(|(token, (id, leader))| {
                Ok(Producer::new(id, token, link(leader, token)?, leader, topic, settings))
            })
            .collect::<Result<Vec<_>>>()?;
        let consumers = (producers.len()..)
            .zip(leaders)
            .map(|(token, leader)| Ok(Consumer::new(link(leader, token)?, leader, topic)))
            .collect::<Result<_>>()?;

        let progress = Progress::new();
        let shared = Shared {
            settings,
            poller,
            schedule: Schedule::new(settings, producers.len(), max_requests),
            templates,
            ledger: Ledger::new(settings.producers, settings.partitions),
            tally: Tally::new(),
            end_offsets: vec![0; settings.partitions as usize],
            read_offsets: vec![0; settings.partitions as usize],
            progressed_ns: 0,
            clock: Clock::start(),
        };
        Ok(Self {
            shared,
            producers,
            consumers,
            meter,
            at_start: None,
            at_end: None,
            next_tick_ns: TICK_NS,
            progress,
        })
    }

    fn run(&mut self) -> Result<()> {
        if self.shared.schedule.window_ns.start > 0 {
            self.progress.enter("warming up");
        }
        self.consumers.iter_mut().try_for_each(|consumer| consumer.fetch(&self.shared))?;
        let mut events = Vec::with_capacity(EVENTS_PER_WAIT);
        loop {
            interrupt::check()?;
            let now_ns = self.shared.clock.now_ns();
            for index in self.shared.schedule.newly_due(now_ns) {
                self.producers[index].send(&mut self.shared)?;
            }
            self.follow_window(now_ns);
            if now_ns >= self.next_tick_ns {
                self.tick(now_ns)?;
            }
            if self.is_drained(now_ns) {
                return Ok(());
            }
            let deadline_ns = self.shared.schedule.next_event_ns(now_ns).min(self.next_tick_ns);
            for token in self.shared.poller.wait(&mut events, self.shared.clock, deadline_ns)? {
                match token.checked_sub(self.producers.len()) {
                    None => self.producers[token].on_ready(&mut self.shared)?,
                    Some(index) => self.consumers[index].on_ready(&mut self.shared)?,
                }
            }
        }
    }

    /// Reads the meter as the window opens and closes.
    fn follow_window(&mut self, now_ns: u64) {
        let window_ns = &self.shared.schedule.window_ns;
        if self.at_start.is_none() && now_ns >= window_ns.start {
            self.at_start = Some(self.meter.read());
            self.next_tick_ns = window_ns.start + TICK_NS;
            self.progress.enter("measuring");
        }
        if self.at_end.is_none() && now_ns >= window_ns.end {
            self.at_end = Some(self.meter.read());
            self.progress.enter("draining");
        }
    }

    fn tick(&mut self, now_ns: u64) -> Result<()> {
        self.next_tick_ns += (now_ns - self.next_tick_ns) / TICK_NS * TICK_NS + TICK_NS;
        if self.at_start.is_some() {
            self.finish_interval(now_ns)?;
        }
        let Shared { settings, schedule, tally, ledger, .. } = &self.shared;
        let acknowledged_bytes = tally.acknowledged.total * u64::from(settings.record_bytes);
        self.progress.show(now_ns, schedule.window_ns.end, acknowledged_bytes);

        let sent_after_ns = now_ns.saturating_sub(settings.timeout_ms * MILLISECOND_NS);
        self.producers.iter().try_for_each(|producer| producer.check_timeout(sent_after_ns))?;
        self.consumers.iter().try_for_each(|consumer| consumer.check_timeout(sent_after_ns))?;
        ledger.check_size()
    }

    fn finish_interval(&mut self, now_ns: u64) -> Result<()> {
        let end_ns = now_ns - self.shared.schedule.window_ns.start;
        self.shared.tally.ack.finish_interval(end_ns)?;
        self.shared.tally.e2e.finish_interval(end_ns)
    }

    /// Whether all is sent, answered and read. A broker that goes on answering fetches for a whole timeout
    /// without the records that it acknowledged has lost them.
    fn is_drained(&mut self, now_ns: u64) -> bool {
        let shared = &mut self.shared;
        if self.at_end.is_none()
            || !shared.schedule.is_finished(now_ns)
            || !self.producers.iter().all(Producer::is_idle)
        {
            shared.progressed_ns = now_ns;
            return false;
        }
        let give_up_ns = shared.progressed_ns + shared.settings.timeout_ms * MILLISECOND_NS;
        shared.read_offsets.iter().zip(&shared.end_offsets).all(|(read, end)| read >= end)
            || self.consumers.iter().all(|consumer| consumer.has_answered_since(give_up_ns))
    }

    fn finish(mut self, failure: Option<anyhow::Error>) -> Result<Measurement> {
        let now_ns = self.shared.clock.now_ns();
        self.shared.schedule.cut_short(now_ns);
        self.producers.iter().for_each(|producer| producer.abandon(&mut self.shared, now_ns));
        self.finish_interval(now_ns)?;

        let at_end = self.at_end.unwrap_or_else(|| self.meter.read());
        let Shared { settings, clock, schedule, templates, ledger, tally, .. } = self.shared;
        Ok(Measurement {
            started_unix_ms: clock.unix_ms(schedule.window_ns.start),
            seconds: (schedule.window_ns.end - schedule.window_ns.start) as f64 / 1e9,
            tally,
            times: at_end.since(self.at_start.unwrap_or(at_end)),
            integrity: ledger.close(failure.is_none()),
            sent_requests: schedule.sent,
            sent_bytes: schedule.sent
                * u64::from(settings.batches_per_request)
                * templates.batch_bytes() as u64,
            unsent_requests: schedule.unsent(),
            missed_rate: schedule.missed_rate(),
            failure: failure.map(|error| format!("{error:#}")),
        })
    }
}

/// Checks that each node can take whole requests, and that the connections fit the limit on open files.
fn check_leaders(settings: &Settings, leaders: &[Leader]) -> Result<()> {
    for Leader { address, partitions, .. } in leaders {
        ensure!(
            partitions.len() >= settings.batches_per_request as usize,
            "the node at {address} leads {} partitions, too few for the {} batches of a request: \
             lower --batches-per-request or raise --partitions",
            partitions.len(),
            settings.batches_per_request
        );
    }
    let files = (u64::from(settings.producers) + 1) * leaders.len() as u64 + SPARE_FILES;
    let limit = getrlimit(Resource::Nofile);
    ensure!(
        limit.current.is_none_or(|current| current >= files)
            || setrlimit(Resource::Nofile, Rlimit { current: Some(files), ..limit }).is_ok(),
        "the run needs {files} open files, above the hard limit: raise `ulimit -Hn`, or lower --producers"
    );
    Ok(())
}
