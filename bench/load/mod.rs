//! The load itself: every producer and the consumer, on one thread that sleeps whenever it has nothing to do.
//!
//! A run warms up, measures, then drains: it waits for the last replies and reads the topic to its end.
//! Idempotent producers, and the consumer with them, follow the leaders through failures. Otherwise a broker
//! that fails ends the run, and what was measured until then is kept.

mod book;
mod consumer;
mod lane;
pub(crate) mod ledger;
mod link;
mod poller;
mod progress;
mod routes;
mod schedule;
pub(crate) mod series;
pub(crate) mod tally;
mod window;

use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::consumer::Consumer;
use self::lane::Lane;
use self::ledger::{Integrity, Ledger};
use self::link::Link;
use self::poller::{Clock, Poller, Token};
use self::progress::Progress;
use self::routes::{NodeIndex, Routes};
use self::schedule::{MILLISECOND_NS, Schedule};
use self::tally::{GroupEvents, Tally};
use crate::cluster::{Leader, Topic, Versions};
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
    pub(crate) gap_started_unix_ms: u64,
    pub(crate) leader_changes: u64,
    pub(crate) tally: Tally,
    pub(crate) times: Times,
    pub(crate) integrity: Integrity,
    pub(crate) sent_requests: u64,
    pub(crate) sent_bytes: u64,
    pub(crate) unsent_requests: u64,
    pub(crate) missed_rate: bool,
    pub(crate) consumers: u32,
    /// The share of a core that each of the load's threads used in the window.
    pub(crate) thread_cores: Vec<f64>,
    /// How many the generator may run on.
    pub(crate) cpus: usize,
    /// At the end of each second of the window.
    pub(crate) broker_resident_bytes: Vec<Option<u64>>,
    /// With a backlog, whether the consumers worked it off.
    pub(crate) caught_up: Option<bool>,
    pub(crate) groups: Option<GroupEvents>,
    pub(crate) interrupted: bool,
    pub(crate) short_of_disk: bool,
    /// Why the run ended early.
    pub(crate) failure: Option<String>,
}

/// What the connections have in common.
struct Shared<'a> {
    settings: &'a Settings,
    topic: &'a str,
    versions: Versions,
    clock: Clock,
    poller: Poller,
    routes: Routes,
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
    lanes: Vec<Lane>,
    /// By node.
    consumers: Vec<Consumer>,
    meter: &'a Meter,
    at_start: Option<Times>,
    at_end: Option<Times>,
    next_tick_ns: u64,
    progress: Progress,
    resident_bytes: Vec<Option<u64>>,
}

/// What began before these moments has taken too long.
#[derive(Clone, Copy)]
struct Deadlines {
    /// For one reply.
    reply_ns: u64,
    /// For all the attempts at a request.
    success_ns: u64,
}

pub(crate) fn drive(
    settings: &Settings,
    topic: &Topic,
    leaders: &[Leader],
    meter: &Meter,
) -> Result<Measurement> {
    let mut load = Load::connect(settings, topic, leaders, meter)?;
    let failure = load.run().err();
    interrupt::check()?;
    load.finish(failure)
}

impl<'a> Load<'a> {
    fn connect(
        settings: &'a Settings,
        topic: &'a Topic,
        leaders: &[Leader],
        meter: &'a Meter,
    ) -> Result<Self> {
        let templates = Templates::new(settings.records_per_batch, settings.record_bytes);
        let request_bytes = templates.batch_bytes() as u64 * u64::from(settings.batches_per_request);
        let max_requests = settings.max_bytes.map_or(u64::MAX, |bytes| bytes / request_bytes);
        ensure!(max_requests > 0, "--max-bytes is less than one request, which has {request_bytes} bytes");
        check_leaders(settings, leaders)?;

        let (poller, watcher) = (Poller::new()?, topic.watch()?);
        poller.add(&watcher.bell, Token::Watcher)?;
        let mut shared = Shared {
            settings,
            topic: &topic.name,
            versions: Versions::common_to(leaders),
            poller,
            routes: Routes::new(leaders, settings.partitions, watcher)?,
            schedule: Schedule::new(settings, settings.producers as usize * leaders.len(), max_requests),
            templates,
            ledger: Ledger::new(settings.producers, settings.partitions),
            tally: Tally::new(settings.duration_ms),
            end_offsets: vec![0; settings.partitions as usize],
            read_offsets: vec![0; settings.partitions as usize],
            progressed_ns: 0,
            clock: Clock::start(),
        };

        let link = |node, token| {
            interrupt::check()?;
            Link::connect(shared.routes.address(node), settings.timeout(), &shared.poller, token)
        };
        let mut lanes = Vec::new();
        for producer in (0..).zip(topic.producer_ids()?) {
            for leader in leaders {
                let (index, node) = (lanes.len() as u32, shared.routes.leader(leader.partitions[0]));
                lanes.push(Lane::new(
                    index,
                    producer,
                    leader,
                    link(node, Token::Lane(index, node))?,
                    &shared,
                ));
            }
        }
        let led = (0..=NodeIndex::MAX).zip(shared.routes.by_node());
        let links = led.map(|(node, partitions)| Ok((node, partitions, link(node, Token::Consumer(node))?)));
        let links = links.collect::<Result<Vec<_>>>()?;

        let progress = Progress::new();
        shared.clock = Clock::start();
        let consumers = links
            .into_iter()
            .map(|(node, partitions, link)| Consumer::new(node, partitions, Some(link), &shared))
            .collect();
        Ok(Self {
            shared,
            lanes,
            consumers,
            meter,
            at_start: None,
            at_end: None,
            next_tick_ns: TICK_NS,
            progress,
            resident_bytes: Vec::new(),
        })
    }

    fn run(&mut self) -> Result<()> {
        if self.shared.schedule.window_ns.start > 0 {
            self.progress.enter("warming up");
        }
        self.consumers.iter_mut().try_for_each(|consumer| consumer.fetch(&mut self.shared))?;
        let mut events = Vec::with_capacity(EVENTS_PER_WAIT);
        loop {
            interrupt::check()?;
            let now_ns = self.shared.clock.now_ns();
            for index in self.shared.schedule.newly_due(now_ns) {
                self.lanes[index].send(&mut self.shared)?;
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
                match token {
                    Token::Lane(index, node) => {
                        self.lanes[index as usize].on_ready(&mut self.shared, node)?
                    }
                    Token::Consumer(node) => self.consumers[usize::from(node)].on_ready(&mut self.shared)?,
                    Token::Watcher => self.follow_leaders()?,
                }
            }
        }
    }

    /// Takes in newer routes, and sends what was waiting for them.
    fn follow_leaders(&mut self) -> Result<()> {
        let has_changed = self.shared.routes.refresh()?;
        self.lanes.iter_mut().try_for_each(|lane| lane.send(&mut self.shared))?;
        if has_changed {
            for (node, partitions) in (0..=NodeIndex::MAX).zip(self.shared.routes.by_node()) {
                let consumer = Consumer::new(node, partitions, None, &self.shared);
                match self.consumers.get_mut(usize::from(node)) {
                    Some(old) if old.partitions == consumer.partitions => {}
                    Some(old) => *old = consumer,
                    None => self.consumers.push(consumer),
                }
            }
        }
        self.consumers.iter_mut().try_for_each(|consumer| consumer.fetch(&mut self.shared))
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
        let Shared { settings, schedule, tally, .. } = &self.shared;
        let acknowledged_bytes = tally.records.acknowledged.total * u64::from(settings.record_bytes);
        self.progress.show(now_ns, schedule.window_ns.end, acknowledged_bytes);

        let ago = |timeout: Duration| now_ns.saturating_sub(timeout.as_nanos() as u64);
        let deadlines =
            Deadlines { reply_ns: ago(settings.reply_timeout()), success_ns: ago(settings.timeout()) };
        let shared = &mut self.shared;
        self.lanes.iter_mut().try_for_each(|lane| lane.check_timeouts(shared, deadlines))?;
        self.consumers.iter_mut().try_for_each(|consumer| consumer.check_timeouts(shared, deadlines))?;
        shared.ledger.check_size()
    }

    fn finish_interval(&mut self, now_ns: u64) -> Result<()> {
        let end_ns = now_ns - self.shared.schedule.window_ns.start;
        self.resident_bytes.push(self.meter.broker_resident_bytes());
        self.shared.tally.finish_interval(end_ns)
    }

    /// Whether all is sent, answered and read. A broker that goes on answering fetches for a whole timeout
    /// without the records that it acknowledged has lost them.
    fn is_drained(&mut self, now_ns: u64) -> bool {
        let shared = &mut self.shared;
        if self.at_end.is_none()
            || !shared.schedule.is_finished(now_ns)
            || !self.lanes.iter().all(Lane::is_idle)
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
        self.lanes.iter().for_each(|lane| lane.abandon(&mut self.shared, now_ns));
        self.resident_bytes.push(self.meter.broker_resident_bytes());
        self.shared.tally.finish(now_ns - self.shared.schedule.window_ns.start)?;

        let at_end = self.at_end.unwrap_or_else(|| self.meter.read());
        let Shared { settings, clock, routes, schedule, templates, ledger, tally, .. } = self.shared;
        let times = at_end.since(self.at_start.unwrap_or(at_end));
        Ok(Measurement {
            started_unix_ms: clock.unix_ms(schedule.window_ns.start),
            seconds: (schedule.window_ns.end - schedule.window_ns.start) as f64 / 1e9,
            gap_started_unix_ms: clock.unix_ms(tally.gap.span_ns.start),
            leader_changes: routes.leader_changes,
            tally,
            times,
            consumers: 1,
            thread_cores: vec![times.generator / times.wall.max(1e-9)],
            cpus: crate::host::cpus_of(None)?.len(),
            broker_resident_bytes: self.resident_bytes,
            caught_up: None,
            groups: None,
            interrupted: false,
            short_of_disk: false,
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
    let files = (u64::from(settings.producers) + 2) * leaders.len() as u64 + SPARE_FILES;
    let limit = getrlimit(Resource::Nofile);
    // All that is allowed, since a change of leaders needs more connections.
    let raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    ensure!(
        raised.map_or(limit.current, |()| limit.maximum).is_none_or(|allowed| allowed >= files),
        "the run needs {files} open files, above the hard limit: raise `ulimit -Hn`, or lower --producers"
    );
    Ok(())
}
