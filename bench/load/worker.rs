//! One of the load's threads, with its producers and readers. It sleeps whenever it has nothing to do.
//!
//! No step visits every lane once the run is under way, so idle connections cost nothing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use slab::Slab;

use super::crew::{Accord, Crew};
use super::lane::{Identity, Lane};
use super::ledger::Ledger;
use super::phase::{Output, Phase};
use super::plan::{LanePlan, producers_per_topic};
use super::poller::{Clock, Poller, Token};
use super::reader::{Reader, Seat};
use super::routes::Routes;
use super::schedule::{MILLISECOND_NS, SECOND_NS, Schedule};
use super::tally::Tally;
use crate::cluster::Versions;
use crate::cluster::dialer::Dialer;
use crate::host::thread_seconds;
use crate::settings::Settings;
use crate::wire::compress::Decompressor;
use crate::wire::names::Names;
use crate::wire::produce::Encoder;
use crate::wire::templates::Templates;

/// Sockets served between two looks at the schedule.
const EVENTS_PER_WAIT: usize = 64;

/// What a thread's connections have in common.
pub(super) struct Shared<'a> {
    pub(super) settings: &'a Settings,
    pub(super) names: &'a Names,
    pub(super) dialer: &'a Dialer,
    pub(super) ledger: &'a Ledger,
    pub(super) crew: &'a Crew,
    pub(super) versions: Versions,
    /// Producers with a higher number wrote the backlog, on another clock.
    pub(super) timed_producers: u32,
    pub(super) clock: Clock,
    pub(super) poller: Poller,
    pub(super) routes: Routes,
    pub(super) schedule: Schedule<'a>,
    pub(super) encoder: Encoder<'a>,
    pub(super) decompressor: Decompressor,
    pub(super) tally: Tally,
    /// By partition: the end of the last batch that was acknowledged.
    pub(super) end_offsets: Vec<i64>,
    /// The lanes that await a reply, or have a transaction open.
    pub(super) busy_lanes: Slab<u32>,
    /// Lent to lanes while they have something to write, so that few are needed and those stay in the cache.
    pub(super) spare_outboxes: Vec<Vec<u8>>,
    pub(super) picks: Vec<(u32, u32)>,
    /// When the pauses of lanes end. A lane has one at most for each request in flight.
    alarms: BinaryHeap<Reverse<(u64, u32)>>,
}

impl Shared<'_> {
    /// Has a lane send again after a pause, and gives the time.
    pub(super) fn wake_in(&mut self, lane: u32, pause_ns: u64) -> u64 {
        let at_ns = self.clock.now_ns() + pause_ns;
        self.alarms.push(Reverse((at_ns, lane)));
        at_ns
    }

    fn next_alarm_ns(&self) -> u64 {
        self.alarms.peek().map_or(u64::MAX, |&Reverse((at_ns, _))| at_ns)
    }
}

/// What began before these moments has taken too long.
#[derive(Clone, Copy)]
pub(super) struct Deadlines {
    /// For one reply.
    pub(super) reply_ns: u64,
    /// For all the attempts at a request.
    pub(super) success_ns: u64,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    WarmingUp,
    Measuring,
    /// The last requests are sent.
    CatchingUp,
    /// They are answered, and the last transactions end.
    Settling,
    Draining,
    GivenUp,
}

pub(super) struct Worker<'a> {
    thread: usize,
    shared: Shared<'a>,
    lanes: Vec<Lane>,
    readers: Vec<Reader>,
    accord: Accord,
    stage: Stage,
    next_tick_ns: u64,
    acknowledged_at_tick: u64,
    accounts_read: usize,
    /// The time and the thread's CPU seconds as the window opened and closed.
    readings: Vec<(u64, f64)>,
}

impl<'a> Worker<'a> {
    pub(super) fn new(phase: &'a Phase, thread: usize, schedule: Schedule<'a>) -> Result<Self> {
        let &Phase { settings, topics, leaders, ledger, keys, ref crew, .. } = phase;
        let (names, versions) = (&*topics.names, Versions::common_to(leaders));
        let (poller, watcher) = (Poller::new()?, topics.watch(leaders)?);
        poller.add(&watcher.bell, Token::Watcher)?;
        poller.add(&crew.bells[thread], Token::Crew)?;
        let shared = Shared {
            settings,
            names,
            dialer: &topics.dialer,
            ledger,
            crew,
            versions,
            timed_producers: producers_per_topic(settings),
            clock: Clock::start_in(Duration::ZERO),
            poller,
            routes: Routes::new(leaders, names.partitions(), watcher)?,
            schedule,
            encoder: Encoder::new(versions.produce, settings, names, Templates::new(settings, keys)?),
            decompressor: Decompressor::default(),
            tally: Tally::new(settings.duration_ms),
            end_offsets: vec![0; names.partitions() as usize],
            busy_lanes: Slab::new(),
            spare_outboxes: Vec::new(),
            picks: Vec::new(),
            alarms: BinaryHeap::new(),
        };
        Ok(Self {
            thread,
            shared,
            lanes: Vec::new(),
            readers: Vec::new(),
            accord: crew.accord(),
            stage: Stage::WarmingUp,
            next_tick_ns: SECOND_NS,
            acknowledged_at_tick: 0,
            accounts_read: 0,
            readings: Vec::new(),
        })
    }

    pub(super) fn add_lane(&mut self, plan: LanePlan, identity: Identity) -> Result<()> {
        self.lanes.push(Lane::connect(self.lanes.len() as u32, plan, identity, &self.shared)?);
        Ok(())
    }

    pub(super) fn add_reader(&mut self, seat: Arc<Seat>) {
        self.readers.push(Reader::new(self.readers.len() as u32, seat));
    }

    /// A failure goes to the crew, and what was measured until then is kept.
    pub(super) fn run(mut self, clock: Clock) -> Result<Output> {
        self.shared.clock = clock;
        clock.await_start();
        if let Err(error) = self.serve() {
            self.shared.crew.fail(&error);
        }
        self.finish()
    }

    fn serve(&mut self) -> Result<()> {
        self.take_news()?;
        let mut events = Vec::with_capacity(EVENTS_PER_WAIT);
        while !self.accord.is_over {
            let now_ns = self.shared.clock.now_ns();
            if now_ns >= self.next_tick_ns {
                self.tick(now_ns)?;
            }
            for number in self.shared.schedule.newly_due(now_ns) {
                self.lanes[self.shared.schedule.lane_of(number)].send(&mut self.shared)?;
            }
            while self.shared.next_alarm_ns() <= now_ns
                && let Some(Reverse((_, lane))) = self.shared.alarms.pop()
            {
                self.lanes[lane as usize].send(&mut self.shared)?;
            }
            if self.shared.schedule.window_ns != self.accord.window_ns {
                self.take_news()?;
            }
            self.follow_stages(now_ns)?;
            let deadline_ns = self.shared.schedule.next_event_ns(now_ns).min(self.next_tick_ns);
            let deadline_ns = deadline_ns.min(self.shared.next_alarm_ns());
            for token in self.shared.poller.wait(&mut events, self.shared.clock, deadline_ns)? {
                match token {
                    Token::Lane(index, node) => {
                        self.lanes[index as usize].on_ready(&mut self.shared, node)?
                    }
                    Token::Reader(index, node) => {
                        self.readers[index as usize].on_ready(&mut self.shared, node)?
                    }
                    Token::Coordinator(index) => {
                        self.lanes[index as usize].on_coordinator_ready(&mut self.shared)?
                    }
                    Token::Watcher => self.follow_leaders()?,
                    Token::Crew => self.take_news()?,
                }
            }
        }
        Ok(())
    }

    /// Trades windows with the crew, and lets the readers see their assignments unless a backlog is to grow.
    fn take_news(&mut self) -> Result<()> {
        let Shared { settings, crew, schedule, .. } = &mut self.shared;
        if schedule.window_ns != self.accord.window_ns {
            crew.change(|accord| accord.narrow(&schedule.window_ns));
        }
        crew.silence(self.thread);
        self.accord = crew.accord();
        schedule.window_ns = self.accord.window_ns.clone();
        if settings.backlog_bytes.is_some() && self.stage == Stage::WarmingUp {
            return Ok(());
        }
        self.readers.iter_mut().try_for_each(|reader| reader.take_news(&mut self.shared))
    }

    /// Takes in newer routes, and sends what was waiting for them.
    fn follow_leaders(&mut self) -> Result<()> {
        if self.shared.routes.refresh()? {
            self.readers.iter_mut().for_each(|reader| reader.follow_leaders(&self.shared));
        }
        self.for_busy_lanes(Lane::send)?;
        self.readers.iter_mut().try_for_each(|reader| reader.fetch(&mut self.shared))
    }

    fn for_busy_lanes(&mut self, visit: impl Fn(&mut Lane, &mut Shared) -> Result<()>) -> Result<()> {
        let busy: Vec<u32> = self.shared.busy_lanes.iter().map(|(_, &index)| index).collect();
        busy.into_iter().try_for_each(|index| visit(&mut self.lanes[index as usize], &mut self.shared))
    }

    fn follow_stages(&mut self, now_ns: u64) -> Result<()> {
        if self.stage == Stage::WarmingUp && now_ns >= self.accord.window_ns.start {
            (self.stage, self.next_tick_ns) = (Stage::Measuring, self.accord.window_ns.start + SECOND_NS);
            self.readings.push((now_ns, thread_seconds()));
            self.take_news()?;
        }
        if self.stage == Stage::Measuring && now_ns >= self.accord.window_ns.end {
            self.stage = Stage::CatchingUp;
            self.readings.push((now_ns, thread_seconds()));
        }
        if self.stage == Stage::CatchingUp && self.shared.schedule.is_finished(now_ns) {
            self.stage = Stage::Settling;
            self.for_busy_lanes(Lane::send)?;
        }
        let Shared { crew, ledger, busy_lanes, end_offsets, .. } = &self.shared;
        if self.stage == Stage::Settling && busy_lanes.is_empty() {
            self.stage = Stage::Draining;
            ledger.note_ends(end_offsets);
            crew.note_progress(now_ns);
            crew.change(|accord| accord.producing -= 1);
        }
        if self.accord.producing == 0 {
            self.follow_drain(now_ns);
        }
        Ok(())
    }

    /// A broker that goes on answering every thread's fetches for a whole timeout, without the records that it
    /// acknowledged, has lost them.
    fn follow_drain(&mut self, now_ns: u64) {
        let Shared { settings, crew, ledger, .. } = self.shared;
        if settings.consumers == 0 || self.accord.hopeful == 0 || ledger.is_all_read(&mut self.accounts_read)
        {
            return crew.stop();
        }
        let give_up_ns = crew.progressed_ns.load(Ordering::Relaxed) + settings.timeout_ms * MILLISECOND_NS;
        let gives_up =
            now_ns > give_up_ns && self.readers.iter().all(|reader| reader.has_answered_since(give_up_ns));
        if gives_up != (self.stage == Stage::GivenUp) {
            self.stage = if gives_up { Stage::GivenUp } else { Stage::Draining };
            crew.change(|accord| {
                accord.hopeful = if gives_up { accord.hopeful - 1 } else { accord.hopeful + 1 }
            });
        }
    }

    /// Once a second: logs the histograms, and checks the timeouts.
    fn tick(&mut self, now_ns: u64) -> Result<()> {
        let Shared { settings, crew, ledger, tally, .. } = &mut self.shared;
        // A thread that was held up still ends one interval for each second, so that they line up.
        while self.next_tick_ns <= now_ns {
            if self.stage >= Stage::Measuring {
                tally.finish_interval(self.next_tick_ns - self.accord.window_ns.start)?;
            }
            self.next_tick_ns += SECOND_NS;
        }
        let acknowledged = tally.records.acknowledged.total;
        let pace = acknowledged - std::mem::replace(&mut self.acknowledged_at_tick, acknowledged);
        crew.paces[self.thread].store(pace, Ordering::Relaxed);
        ledger.check_size()?;

        let ago = |timeout: Duration| now_ns.saturating_sub(timeout.as_nanos() as u64);
        let deadlines =
            Deadlines { reply_ns: ago(settings.reply_timeout()), success_ns: ago(settings.timeout()) };
        self.for_busy_lanes(|lane, shared| lane.check_timeouts(shared, deadlines))?;
        self.readers.iter_mut().try_for_each(|reader| reader.check_timeouts(&mut self.shared, deadlines))
    }

    fn finish(mut self) -> Result<Output> {
        let (now_ns, shared) = (self.shared.clock.now_ns(), &mut self.shared);
        shared.crew.change(|accord| {
            accord.narrow(&shared.schedule.window_ns);
            accord.close_window(now_ns);
        });
        shared.schedule.window_ns = shared.crew.accord().window_ns;
        self.lanes.iter().for_each(|lane| lane.close(shared, now_ns));

        let Shared { settings, routes, schedule, mut tally, .. } = self.shared;
        for (intended_ns, count) in schedule.owed().filter(|(at_ns, _)| schedule.window_ns.contains(at_ns)) {
            tally.time_abandoned(settings, intended_ns, None, now_ns, count);
        }
        tally.finish(now_ns.saturating_sub(schedule.window_ns.start))?;
        self.readings.resize(2, (now_ns, thread_seconds()));
        let [(start_ns, at_start), (end_ns, at_end)] = [self.readings[0], self.readings[1]];
        Ok(Output {
            tally,
            sent_requests: schedule.sent,
            unsent_requests: schedule.unsent(),
            due_in_window: schedule.due_in_window(),
            sent_in_window: schedule.sent_in_window,
            leader_changes: routes.leader_changes,
            thread_cores: vec![if end_ns > start_ns {
                ((at_end - at_start) * 1e9 / (end_ns - start_ns) as f64).min(1.0)
            } else {
                0.0
            }],
        })
    }
}
