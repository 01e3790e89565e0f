//! The load itself. A run writes its backlog, connects, warms up, measures, then drains: it waits for the last
//! replies and reads the topics to their ends.
//!
//! Each `worker` thread has `lane`s, which produce, and `reader`s, which consume. A lane may write in
//! `transactions`. The threads share the `crew` and the `ledger`, and nothing else. Idempotent producers, and the
//! consumers with them, follow the leaders through failures. Otherwise a broker that fails ends the run, and
//! what was measured until then is kept.

mod backlog;
mod book;
mod coordinator;
mod crew;
mod fetcher;
mod groups;
mod lane;
pub(crate) mod ledger;
mod link;
mod overseer;
mod phase;
mod plan;
mod poller;
mod reader;
mod routes;
mod schedule;
pub(crate) mod series;
pub(crate) mod tally;
mod transactions;
mod window;
mod worker;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};

use self::crew::Crew;
use self::groups::Groups;
use self::ledger::{Integrity, Ledger};
use self::overseer::Overseer;
use self::phase::{Output, Phase};
use self::plan::producers_per_topic;
use self::poller::Clock;
use self::schedule::MILLISECOND_NS;
use self::tally::{GroupEvents, Tally};
use crate::cluster::{Leader, Topics, Versions};
use crate::disk::Room;
use crate::host::{self, Meter, Times};
use crate::interrupt;
use crate::report;
use crate::settings::Settings;
use crate::wire::keys::KeyTable;
use crate::wire::templates::Templates;

/// Connections are opened no sooner than this before `--start-at`, since brokers close idle ones.
const CONNECTING_TIME: Duration = Duration::from_secs(120);
/// For the threads to start in, before the first request is due.
const HEAD_START: Duration = Duration::from_millis(10);
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

pub(crate) struct Measurement {
    pub(crate) nodes: usize,
    pub(crate) versions: Versions,
    pub(crate) started_unix_ms: u64,
    pub(crate) seconds: f64,
    pub(crate) gap_started_unix_ms: u64,
    pub(crate) leader_changes: u64,
    pub(crate) tally: Tally,
    pub(crate) times: Times,
    pub(crate) integrity: Integrity,
    pub(crate) sent_requests: u64,
    pub(crate) unsent_requests: u64,
    /// Whether the window's requests were not sent in time, or not acknowledged at their rate.
    pub(crate) missed_rate: bool,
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

/// What lasts through all the phases.
struct Run<'a> {
    settings: &'a Settings,
    topics: &'a Topics<'a>,
    meter: &'a Meter,
    room: Option<&'a Room>,
    keys: Option<KeyTable>,
    ledger: Arc<Ledger>,
}

/// `room` is that of the run's own broker.
pub(crate) fn drive(
    settings: &Settings,
    topics: &Topics,
    meter: &Meter,
    room: Option<&Room>,
) -> Result<Measurement> {
    let fillers = settings.backlog_bytes.map_or(0, |_| producers_per_topic(&backlog::settings(settings)));
    let ledger =
        Ledger::new(settings.consumers, topics.names.partitions(), producers_per_topic(settings) + fillers)?;
    let keys = KeyTable::new(settings.keys, settings.partitions);
    let run = Run { settings, topics, meter, room, keys, ledger: Arc::new(ledger) };
    let max_requests = run.max_requests()?;
    if let Some(wait) = time_to_start(settings)? {
        report::note(&format!("the load starts in {} s", wait.as_secs()));
    }

    let fill = settings.backlog_bytes.map(|bytes| backlog::write(&run, bytes)).transpose()?;
    run.sleep_until_start(CONNECTING_TIME)?;
    let leaders = topics.await_leaders()?;
    let phase = run.phase(&leaders, Crew::new(settings, max_requests)?);
    let seats = reader::seats(settings);
    let workers = phase.connect(&seats)?;
    let groups = (settings.group_members > 0).then(|| Groups::form(&run, &phase.crew, &seats)).transpose()?;
    run.sleep_until_start(2 * LONGEST_SLEEP)?;
    let clock = settings.start_at_unix_ms.map_or_else(|| Clock::start_in(HEAD_START), Clock::start_at);

    let mut overseer = Overseer::new(meter, room, false);
    let mut output = phase.run(workers, clock, &mut overseer)?;
    if overseer.times().is_none() {
        interrupt::check()?;
    }
    if let Some(fill) = fill {
        output.sent_requests += fill.sent_requests;
        output.tally.add_earlier(fill.tally);
    }
    let measurement = run.conclude(&phase, clock, overseer, output)?;
    Ok(Measurement { groups: groups.map(Groups::leave), ..measurement })
}

impl Run<'_> {
    fn phase<'p>(&'p self, leaders: &'p [Leader], crew: Crew) -> Phase<'p> {
        let (settings, topics, keys) = (self.settings, self.topics, self.keys.as_ref());
        Phase { settings, topics, leaders, keys, ledger: &self.ledger, crew: Arc::new(crew), first_rank: 0 }
    }

    fn max_requests(&self) -> Result<u64> {
        let Some(max_bytes) = self.settings.max_bytes.or(self.room.and_then(|room| room.max_bytes)) else {
            return Ok(u64::MAX);
        };
        let request_bytes = Templates::request_bytes(self.settings, self.keys.is_some());
        let max_requests = max_bytes.saturating_sub(self.settings.backlog_bytes.unwrap_or(0)) / request_bytes;
        ensure!(max_requests > 0, "--max-bytes is less than one request, which has {request_bytes} bytes");
        Ok(max_requests)
    }

    /// Sleeps until at most `lead` is left before `--start-at`.
    fn sleep_until_start(&self, lead: Duration) -> Result<()> {
        while time_to_start(self.settings)?.is_some_and(|left| left > lead) {
            interrupt::check()?;
            std::thread::sleep(LONGEST_SLEEP);
        }
        Ok(())
    }

    /// Adds what the machine knows of a failure.
    fn explain(&self, failure: String) -> String {
        match self.meter.ended_broker() {
            Some(pid) => format!("the broker (process {pid}) has ended: {failure}"),
            None => failure,
        }
    }

    fn conclude(
        &self,
        phase: &Phase,
        clock: Clock,
        overseer: Overseer,
        output: Output,
    ) -> Result<Measurement> {
        let (settings, accord, interrupted) = (self.settings, phase.crew.accord(), interrupt::has_come());
        let length_ns = accord.window_ns.end - accord.window_ns.start;
        let drained = accord.failure.is_none() && !interrupted;
        let met_a_bound = drained && !accord.caught_up && length_ns < settings.duration_ms * MILLISECOND_NS;
        let seconds = length_ns as f64 / 1e9;
        let missed_rate = output.sent_in_window * 100 < output.due_in_window * 99
            || output.tally.fell_short(output.due_in_window, settings.records_per_request(), seconds);
        Ok(Measurement {
            nodes: phase.leaders.len(),
            versions: Versions::common_to(phase.leaders),
            started_unix_ms: clock.unix_ms(accord.window_ns.start),
            seconds,
            gap_started_unix_ms: clock.unix_ms(output.tally.gap.span_ns.start),
            leader_changes: output.leader_changes,
            tally: output.tally,
            times: overseer.times().unwrap_or_default(),
            integrity: self.ledger.close(drained),
            sent_requests: output.sent_requests,
            unsent_requests: output.unsent_requests,
            missed_rate,
            thread_cores: output.thread_cores,
            cpus: host::cpus_of(None)?.len(),
            caught_up: settings.backlog_bytes.map(|_| accord.caught_up),
            groups: None,
            interrupted,
            short_of_disk: overseer.short_of_disk || met_a_bound && settings.max_bytes.is_none(),
            broker_resident_bytes: overseer.resident_bytes,
            // Ctrl-C at a terminal also stops the run's own broker, which is then no failure.
            failure: accord.failure.filter(|_| !interrupted).map(|failure| self.explain(failure)),
        })
    }
}

/// Fails once `--start-at` has passed, since a late start would not line up with the other machines'.
fn time_to_start(settings: &Settings) -> Result<Option<Duration>> {
    let left = settings.start_at_unix_ms.map(|unix_ms| {
        (UNIX_EPOCH + Duration::from_millis(unix_ms)).duration_since(SystemTime::now()).ok().context(
            "--start-at passed before the run was ready: give a later time, and check this machine's clock",
        )
    });
    left.transpose()
}

/// A thread that panics ends the run, so what it leaves behind need not be guarded against.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
