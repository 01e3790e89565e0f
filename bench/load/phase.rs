//! One stretch of load with connections and threads of its own: the writing of a backlog, or the run itself.

use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::crew::Crew;
use super::lane::Identity;
use super::ledger::Ledger;
use super::overseer::Overseer;
use super::plan::Plan;
use super::poller::Clock;
use super::reader::Seat;
use super::schedule::Schedule;
use super::tally::Tally;
use super::worker::Worker;
use crate::cluster::{Leader, Topics, Versions};
use crate::interrupt;
use crate::settings::Settings;
use crate::wire::keys::KeyTable;

const SPARE_FILES: usize = 32;
/// Its poller, timer and bells.
const FILES_PER_THREAD: usize = 5;

pub(super) struct Phase<'a> {
    pub(super) settings: &'a Settings,
    pub(super) topics: &'a Topics<'a>,
    pub(super) leaders: &'a [Leader],
    pub(super) keys: Option<&'a KeyTable>,
    pub(super) ledger: &'a Ledger,
    pub(super) crew: Arc<Crew>,
    /// The number that the first producer of each topic has in the ledger.
    pub(super) first_rank: u32,
}

/// Of one thread, or of several together.
pub(super) struct Output {
    pub(super) tally: Tally,
    pub(super) sent_requests: u64,
    pub(super) unsent_requests: u64,
    pub(super) due_in_window: u64,
    pub(super) sent_in_window: u64,
    pub(super) leader_changes: u64,
    pub(super) thread_cores: Vec<f64>,
}

impl Output {
    fn add(mut self, other: Self) -> Result<Self> {
        self.tally.add(other.tally)?;
        self.sent_requests += other.sent_requests;
        self.unsent_requests += other.unsent_requests;
        self.due_in_window += other.due_in_window;
        self.sent_in_window += other.sent_in_window;
        // Each thread hears of the same ones.
        self.leader_changes = self.leader_changes.max(other.leader_changes);
        self.thread_cores.extend(other.thread_cores);
        Ok(self)
    }
}

impl Phase<'_> {
    /// Deals the producers out to the threads, and opens their connections.
    pub(super) fn connect(&self, seats: &[Arc<Seat>]) -> Result<Vec<Worker<'_>>> {
        let (settings, threads) = (self.settings, self.settings.threads as usize);
        let Plan { lanes, turns } = Plan::new(settings, self.leaders, self.keys)?;
        let other_links = (seats.len() + threads) * (self.leaders.len() + 1);
        let links_per_lane = settings.transactions.map_or(1, |_| self.leaders.len() + 1);
        allow_open_files(
            lanes.len() * links_per_lane + other_links + threads * FILES_PER_THREAD + SPARE_FILES,
        )?;

        let (mut counts, mut own_turns) = (vec![0; threads], vec![Vec::new(); threads]);
        let homes = lanes.iter().map(|lane| {
            let thread = lane.producer as usize % threads;
            counts[thread] += 1;
            (thread, counts[thread] - 1)
        });
        let homes: Vec<(usize, usize)> = homes.collect();
        for (position, &lane) in turns.iter().enumerate() {
            own_turns[homes[lane].0].push((position, homes[lane].1));
        }
        let workers = own_turns.iter().enumerate().map(|(thread, own)| {
            Worker::new(self, thread, Schedule::new(settings, turns.len(), own, &self.crew.allowance))
        });
        let mut workers = workers.collect::<Result<Vec<_>>>()?;

        let dialect = settings.transactions.and(Versions::common_to(self.leaders).transactions);
        let ids = if dialect.is_none() { self.topics.producer_ids(settings.producers)? } else { Vec::new() };
        for (mut lane, (thread, _)) in lanes.into_iter().zip(homes) {
            interrupt::check()?;
            lane.rank += self.first_rank;
            let identity = match dialect {
                Some(dialect) => {
                    let (transactor, coordinator) = self.topics.transactor(lane.producer, dialect)?;
                    Identity::Transactional(transactor, coordinator)
                }
                None => Identity::Plain(ids[lane.producer as usize]),
            };
            workers[thread].add_lane(lane, identity)?;
        }
        seats.iter().for_each(|seat| workers[seat.thread].add_reader(seat.clone()));
        Ok(workers)
    }

    /// Returns once the crew has stopped, be it for a failure or an interruption.
    pub(super) fn run(&self, workers: Vec<Worker>, clock: Clock, overseer: &mut Overseer) -> Result<Output> {
        thread::scope(|scope| {
            let threads = workers.into_iter().enumerate().map(|(index, worker)| {
                let builder = thread::Builder::new().name(format!("load-{index}"));
                builder.spawn_scoped(scope, move || worker.run(clock))
            });
            let threads = threads.collect::<Result<Vec<_>, _>>().inspect_err(|_| self.crew.stop());
            let threads = threads.context("cannot start a thread: lower --threads")?;
            overseer.watch(self, clock, || threads.iter().any(|thread| thread.is_finished()));
            let outputs =
                threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?);
            outputs.reduce(|sum, output| sum?.add(output?)).expect("there is a thread")
        })
    }
}

fn allow_open_files(files: usize) -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    // All that is allowed, since a change of leaders needs more connections.
    let raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    ensure!(
        raised.map_or(limit.current, |()| limit.maximum).is_none_or(|allowed| allowed >= files as u64),
        "the run needs {files} open files, above the hard limit: raise `ulimit -Hn`, or lower --producers"
    );
    Ok(())
}
