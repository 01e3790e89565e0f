//! Asks the shards and the control thread for their figures, and puts the answers together.
//!
//! A question is a byte on a socket, and its answer goes into a queue that nobody sleeps on. So the thread that
//! answers takes no lock and wakes nobody, and one that hangs only leaves its last answer standing.

use std::fs;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::space::{self, Gauge};
use super::{Control, Counts, Disk, Partitions, Report, ShardReport};
use crate::config::BrokerConfig;

/// A thread that leaves a question open for this long is stalled.
const PATIENCE: Duration = Duration::from_secs(1);
/// However many callers there are, the threads are asked no more often than this.
const LEAST_INTERVAL: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_millis(1);

pub(crate) struct Board {
    config: Arc<BrokerConfig>,
    started: Instant,
    desks: Mutex<Desks>,
}

struct Desks {
    shards: Vec<Desk<Counts>>,
    control: Desk<Control>,
    space: Gauge,
    /// With the version of the image that they were counted in.
    partitions: (u64, Partitions),
    /// With when it was begun.
    last: Option<(Instant, Arc<Report>)>,
}

/// A thread's end. The thread tries to send an answer once it has started, which tells a later stall from a slow
/// start, and another after each read from `doorbell`.
pub(crate) struct Post<T> {
    pub(crate) doorbell: UnixStream,
    pub(crate) answers: SyncSender<T>,
}

/// The control thread's, and one for each shard.
type Posts = (Post<Control>, Vec<Post<Counts>>);

/// The board's end.
struct Desk<T> {
    bell: UnixStream,
    answers: Receiver<T>,
    /// When the question that is still open was put.
    asked: Option<Instant>,
    latest: Option<Arc<T>>,
}

impl Board {
    pub(crate) fn new(config: Arc<BrokerConfig>, shards: u16) -> io::Result<(Arc<Self>, Posts)> {
        let (control, control_post) = Desk::new()?;
        let (shards, posts) = (0..shards).map(|_| Desk::new()).collect::<io::Result<(Vec<_>, Vec<_>)>>()?;
        let space = Gauge::new(&config.log_dirs);
        let desks = Mutex::new(Desks { shards, control, space, partitions: Default::default(), last: None });
        Ok((Arc::new(Self { config, started: Instant::now(), desks }), (control_post, posts)))
    }

    /// The figures as of some time after this call, but for those of a stalled thread or disk. Callers that wait
    /// together share one report. It needs tokio's timers, and is safe to drop.
    pub(crate) async fn report(&self) -> Arc<Report> {
        let called = Instant::now();
        let desks = &mut *self.desks.lock().await;
        match &desks.last {
            Some((begun, report)) if *begun >= called => return report.clone(),
            Some((begun, _)) => sleep_until(*begun + LEAST_INTERVAL).await,
            None => {}
        }
        let begun = Instant::now();
        desks.control.ask();
        desks.shards.iter_mut().for_each(Desk::ask);
        desks.space.ask(begun + PATIENCE, space::of_file_system).await;
        desks.space.wait().await;
        desks.control.wait().await;
        for desk in &mut desks.shards {
            desk.wait().await;
        }
        let report = Arc::new(self.assemble(desks));
        desks.last = Some((begun, report.clone()));
        report
    }

    fn assemble(&self, desks: &mut Desks) -> Report {
        let (uptime, control) = (self.started.elapsed(), desks.control.latest.clone());
        if let Some(Control { image, .. }) = control.as_deref()
            && image.version() != desks.partitions.0
        {
            desks.partitions = (image.version(), Partitions::count(image, &self.config));
        }
        let shard =
            |desk: &Desk<_>| ShardReport { counts: desk.latest.clone(), is_stalled: desk.is_stalled() };
        let answers = || desks.shards.iter().filter_map(|desk| desk.latest.as_deref());
        let disks = self.config.log_dirs.iter().enumerate().map(|(place, path)| Disk {
            path: path.clone(),
            space: desks.space.latest[place],
            refuses_writes: answers().any(|counts| counts.storage[place].refuses_writes),
        });
        Report {
            uptime,
            shards: desks.shards.iter().map(shard).collect(),
            control,
            is_control_stalled: desks.control.is_stalled(),
            partitions: desks.partitions.1,
            disks: disks.collect(),
            resident_bytes: resident_bytes(),
        }
    }
}

fn resident_bytes() -> Option<u64> {
    let pages: u64 = fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

impl<T> Desk<T> {
    fn new() -> io::Result<(Self, Post<T>)> {
        let ((bell, doorbell), (sender, answers)) = (UnixStream::pair()?, mpsc::sync_channel(1));
        doorbell.set_nonblocking(true)?;
        Ok((Self { bell, answers, asked: None, latest: None }, Post { doorbell, answers: sender }))
    }

    /// One question is open at a time, so the socket never fills. An answer that finds the queue full is not missed.
    fn ask(&mut self) {
        self.collect();
        if self.asked.is_none() {
            self.asked = Some(Instant::now());
            // This fails only if the thread has ended.
            let _ = self.bell.write(&[1]);
        }
    }

    async fn wait(&mut self) {
        self.collect();
        while self.asked.is_some_and(|asked| asked.elapsed() < PATIENCE) {
            sleep(POLL).await;
            self.collect();
        }
    }

    fn collect(&mut self) {
        if let Ok(answer) = self.answers.try_recv() {
            (self.asked, self.latest) = (None, Some(Arc::new(answer)));
        }
    }

    fn is_stalled(&self) -> bool {
        self.asked.is_some() && self.latest.is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::thread;

    use super::*;

    async fn round(desk: &mut Desk<u32>) -> (Option<u32>, bool) {
        desk.ask();
        desk.wait().await;
        (desk.latest.as_deref().copied(), desk.is_stalled())
    }

    #[tokio::test]
    async fn a_thread_that_hangs_keeps_its_last_figures_and_is_stalled_until_it_answers() {
        let (mut desk, Post { mut doorbell, answers }) = Desk::new().unwrap();
        answers.send(1).unwrap();
        assert_eq!(round(&mut desk).await, (Some(1), true));
        assert_eq!(round(&mut desk).await, (Some(1), true));
        assert_eq!(doorbell.read(&mut [0; 8]).unwrap(), 1, "an open question is not repeated");

        answers.send(2).unwrap();
        doorbell.set_nonblocking(false).unwrap();
        let thread = thread::spawn(move || doorbell.read_exact(&mut [0]).map(|()| answers.send(3)));
        assert_eq!(round(&mut desk).await, (Some(3), false), "a late answer is not taken for a fresh one");
        thread.join().unwrap().unwrap().unwrap();
    }
}
