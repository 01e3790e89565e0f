//! The run's clock, and sleeping until a socket is ready or a deadline comes.
//!
//! The deadline is a timerfd: it counts nanoseconds and, unlike a timeout given to epoll, has no slack.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

use super::routes::NodeIndex;

const TIMER_TOKEN: u64 = u64::MAX;

/// Whose a socket is.
#[derive(Clone, Copy)]
pub(super) enum Token {
    Lane(u32, NodeIndex),
    Reader(u32, NodeIndex),
    Watcher,
    Crew,
    /// Of a lane.
    Coordinator(u32),
}

impl Token {
    fn pack(self) -> EventData {
        EventData::new_u64(match self {
            Self::Lane(index, node) => u64::from(index) << 16 | u64::from(node),
            Self::Reader(index, node) => 1 << 48 | u64::from(index) << 16 | u64::from(node),
            Self::Watcher => 2 << 48,
            Self::Crew => 3 << 48,
            Self::Coordinator(index) => 4 << 48 | u64::from(index),
        })
    }

    /// `None` for the timer.
    fn unpack(data: u64) -> Option<Self> {
        match data >> 48 {
            0 => Some(Self::Lane((data >> 16) as u32, data as NodeIndex)),
            1 => Some(Self::Reader((data >> 16) as u32, data as NodeIndex)),
            2 => Some(Self::Watcher),
            3 => Some(Self::Crew),
            4 => Some(Self::Coordinator(data as u32)),
            _ => None,
        }
    }
}

/// Nanoseconds since the load began.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    origin: Instant,
    origin_unix: Duration,
}

impl Clock {
    pub(super) fn start_in(delay: Duration) -> Self {
        let origin_unix = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { origin: Instant::now() + delay, origin_unix: origin_unix + delay }
    }

    pub(super) fn start_at(unix_ms: u64) -> Self {
        let (now, origin_unix) = (Self::start_in(Duration::ZERO), Duration::from_millis(unix_ms));
        Self { origin: now.origin + origin_unix.saturating_sub(now.origin_unix), origin_unix }
    }

    pub(super) fn await_start(&self) {
        std::thread::sleep(self.origin.saturating_duration_since(Instant::now()));
    }

    pub(super) fn now_ns(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    pub(super) fn unix_ms(&self, at_ns: u64) -> u64 {
        (self.origin_unix.as_nanos() as u64 + at_ns) / 1_000_000
    }
}

pub(super) struct Poller {
    epoll: OwnedFd,
    timer: OwnedFd,
    armed_for_ns: Option<u64>,
}

impl Poller {
    pub(super) fn new() -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        epoll::add(&epoll, &timer, EventData::new_u64(TIMER_TOKEN), EventFlags::IN)?;
        Ok(Self { epoll, timer, armed_for_ns: None })
    }

    pub(super) fn add(&self, socket: impl AsFd, token: Token) -> Result<()> {
        Ok(epoll::add(&self.epoll, socket, token.pack(), EventFlags::IN)?)
    }

    pub(super) fn watch_writes(&self, socket: impl AsFd, token: Token, watch: bool) -> Result<()> {
        let flags = if watch { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        Ok(epoll::modify(&self.epoll, socket, token.pack(), flags)?)
    }

    /// Sleeps, then gives the tokens of the sockets that are ready. A signal ends the sleep early.
    pub(super) fn wait<'a>(
        &mut self,
        events: &'a mut Vec<Event>,
        clock: Clock,
        deadline_ns: u64,
    ) -> Result<impl Iterator<Item = Token> + use<'a>> {
        // Arming also clears an earlier expiry, so the timer is never read.
        if self.armed_for_ns.replace(deadline_ns) != Some(deadline_ns) {
            let delay = Duration::from_nanos(deadline_ns.saturating_sub(clock.now_ns()).max(1));
            let once = Itimerspec { it_interval: Timespec::default(), it_value: delay.try_into()? };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        }
        events.clear();
        match epoll::wait(&self.epoll, spare_capacity(events), None) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(events.iter().filter_map(|event| Token::unpack({ event.data }.u64())))
    }
}
