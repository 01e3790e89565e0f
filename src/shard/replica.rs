//! One partition on this shard: its log, and whether it leads or follows.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::routes::error_code;
use crate::config::TopicConfig;
use crate::log::{self, Append, Replicated};
use crate::metadata;
use crate::replica::{Ends, Leadership, Throttles};
use crate::types::{LeaderEpoch, Offset};

pub(super) struct Replica {
    pub(super) log: Rc<log::Partition>,
    /// A place in `log.dirs`.
    pub(super) directory: usize,
    pub(super) config: RefCell<Rc<TopicConfig>>,
    pub(super) throttles: RefCell<Option<Box<Throttles>>>,
    role: RefCell<Role>,
    /// Rises whenever it stops leading or following. What was begun in an earlier term counts for nothing.
    term: Cell<u32>,
    /// The leader epoch in which it last took records as a follower, or -1.
    pub(super) copied_in: Cell<LeaderEpoch>,
    /// The time as of the last check of its followers, by which waiting writes time out.
    checked_at: Cell<Duration>,
}

pub(super) enum Role {
    /// With what to tell clients.
    None(ResponseError),
    Leader(Leadership),
    Follower(metadata::Replica, LeaderEpoch),
}

/// A replica for as long as it keeps the role that it had.
#[derive(Clone)]
pub(super) struct Term {
    pub(super) replica: Rc<Replica>,
    number: u32,
}

/// A point in a leader's log that a reply waits for.
pub(super) struct Wait {
    pub(super) term: Term,
    pub(super) offset: Offset,
    /// By when it has to be committed. `None` if being durable on the leader is enough.
    pub(super) commit_by: Option<Duration>,
}

impl Replica {
    pub(super) fn new(log: Rc<log::Partition>, directory: usize, config: Rc<TopicConfig>) -> Rc<Self> {
        Rc::new(Self {
            log,
            directory,
            config: RefCell::new(config),
            throttles: RefCell::new(None),
            role: RefCell::new(Role::None(ResponseError::NotLeaderOrFollower)),
            term: Cell::new(0),
            copied_in: Cell::new(LeaderEpoch(-1)),
            checked_at: Cell::default(),
        })
    }

    pub(super) fn term(self: &Rc<Self>) -> Term {
        Term { replica: self.clone(), number: self.term.get() }
    }

    /// A leader that stays one keeps its term, since its log stays as it is.
    pub(super) fn assume(&self, role: Role) {
        let stays_leader = matches!((&*self.role.borrow(), &role), (Role::Leader(_), Role::Leader(_)));
        self.term.update(|term| term.wrapping_add(u32::from(!stays_leader)));
        self.role.replace(role);
        if self.lead(|_| ()).is_none() {
            self.log.set_replicated(Replicated::default());
        }
        self.log.wake_all();
    }

    pub(super) fn leader_epoch(&self) -> Option<LeaderEpoch> {
        self.leading(Leadership::epoch)
    }

    pub(super) fn followed(&self) -> Option<(metadata::Replica, LeaderEpoch)> {
        if let Role::Follower(leader, epoch) = *self.role.borrow() { Some((leader, epoch)) } else { None }
    }

    /// Looks at its leadership, if it leads.
    pub(super) fn leading<T>(&self, look: impl FnOnce(&Leadership) -> T) -> Option<T> {
        if let Role::Leader(leadership) = &*self.role.borrow() { Some(look(leadership)) } else { None }
    }

    /// Changes its leadership, if it leads, and lets the high watermark follow.
    pub(super) fn lead<T>(&self, change: impl FnOnce(&mut Leadership) -> T) -> Option<T> {
        let Role::Leader(leadership) = &mut *self.role.borrow_mut() else { return None };
        let outcome = change(leadership);
        let (in_sync, everywhere) = (leadership.in_sync(), leadership.everywhere());
        self.log.set_replicated(Replicated { in_sync, everywhere });
        Some(outcome)
    }

    pub(super) fn ends(&self, epoch: LeaderEpoch) -> Ends {
        Ends {
            start: self.log.start_offset(),
            epoch_start: self.log.end_of_epoch(LeaderEpoch(epoch.0 - 1)).1,
            committed: self.log.committed_offset(),
            appended: self.log.appended_offset(),
        }
    }

    /// Has the writes that wait see the time.
    pub(super) fn note_time(&self, now: Duration) {
        self.checked_at.set(now);
        if self.log.committed_offset() < self.log.appended_offset() {
            self.log.wake_committers();
        }
    }

    pub(super) fn how_to_append(&self, epoch: LeaderEpoch, now_ms: i64) -> Append {
        let TopicConfig { segment_bytes, segment_ms, segment_jitter_ms, .. } = **self.config.borrow();
        Append { epoch, now_ms, segment_bytes, segment_ms, segment_jitter_ms }
    }
}

impl Term {
    pub(super) fn holds(&self) -> bool {
        self.replica.term.get() == self.number
    }

    pub(super) fn check(&self) -> Result<(), ResponseError> {
        match *self.replica.role.borrow() {
            _ if self.holds() => Ok(()),
            Role::None(error) => Err(error),
            Role::Leader(_) | Role::Follower(..) => Err(ResponseError::NotLeaderOrFollower),
        }
    }

    pub(super) fn is(&self, other: &Term) -> bool {
        Rc::ptr_eq(&self.replica, &other.replica) && self.number == other.number
    }
}

impl Wait {
    pub(super) fn poll(&self, cx: &mut Context<'_>) -> Poll<Result<(), ResponseError>> {
        // First, since in a later term these offsets may hold other records.
        self.term.check()?;
        let replica = &self.term.replica;
        let Some(deadline) = self.commit_by else {
            return replica.log.poll_durable(self.offset, cx).map_err(|error| error_code(&error));
        };
        if replica.log.committed_offset() < self.offset {
            if replica.leading(Leadership::is_short) == Some(true) {
                return Poll::Ready(Err(ResponseError::NotEnoughReplicasAfterAppend));
            }
            if replica.checked_at.get() > deadline {
                return Poll::Ready(Err(ResponseError::RequestTimedOut));
            }
        }
        replica.log.poll_committed(self.offset, cx).map_err(|error| error_code(&error))
    }
}
