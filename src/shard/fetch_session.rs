//! Incremental fetch sessions (KIP-227): what a consumer is reading, kept between its requests.
//!
//! A session looks only at the partitions that may have something to report, so a fetch costs what has
//! changed and not what is subscribed. A fetch without a session uses one that lasts for the request.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use hashlink::LinkedHashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;

use crate::auth::Principal;
use crate::log::Watcher;
use crate::protocol::TopicRef;
use crate::types::Offset;

/// A session gives way to a new one only after this long without a request, as in Kafka.
const EVICTABLE_AFTER: Duration = Duration::from_secs(120);
/// The memory that a partition takes in a session, without its topic's name.
const SLOT_BYTES: usize = 320;

#[derive(Default)]
pub(super) struct Session {
    /// Zero if it is not kept.
    pub(super) id: i32,
    /// Under an authorizer, the only principal that can continue or close it.
    owner: Option<Principal>,
    next_epoch: i32,
    uses_topic_ids: bool,
    read_committed: bool,
    pub(super) slots: Vec<Slot>,
    name_bytes: usize,
    numbers: HashMap<(TopicRef, i32), u32>,
    /// The slots to look at, in the order in which they are served.
    pub(super) ready: VecDeque<u32>,
    pub(super) watcher: Rc<Watcher>,
    image_version: u64,
    /// What `Sessions` has counted for it.
    counted_bytes: usize,
    used_at: Duration,
}

/// One partition of a session.
pub(super) struct Slot {
    pub(super) topic: TopicRef,
    pub(super) index: i32,
    /// `None` once the consumer has dropped the partition.
    pub(super) wanted: Option<Wanted>,
    /// The start and end offsets that the consumer was last told. The stable offset moves only with these.
    pub(super) reported: Option<(Offset, Offset)>,
    pub(super) is_ready: bool,
    pub(super) is_watched: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) offset: Offset,
    pub(super) max_bytes: usize,
    pub(super) leader_epoch: i32,
}

impl Session {
    pub(super) fn cost_bytes(&self) -> usize {
        self.slots.len() * SLOT_BYTES + self.name_bytes
    }

    pub(super) fn want(&mut self, topic: &TopicRef, partition: &FetchPartition) {
        let index = partition.partition;
        let number = *self.numbers.entry((topic.clone(), index)).or_insert_with(|| {
            if let TopicRef::Name(name) = topic {
                self.name_bytes += 2 * name.len();
            }
            let topic = topic.clone();
            self.slots.push(Slot {
                topic,
                index,
                wanted: None,
                reported: None,
                is_ready: false,
                is_watched: false,
            });
            self.slots.len() as u32 - 1
        });
        self.slots[number as usize].wanted = Some(Wanted {
            offset: Offset(partition.fetch_offset),
            max_bytes: partition.partition_max_bytes.max(0) as usize,
            leader_epoch: partition.current_leader_epoch,
        });
        self.make_ready(number);
    }

    pub(super) fn forget(&mut self, topic: &TopicRef, index: i32) {
        if let Some(&number) = self.numbers.get(&(topic.clone(), index)) {
            let slot = &mut self.slots[number as usize];
            (slot.wanted, slot.reported) = (None, None);
        }
    }

    /// Makes ready the slots whose partitions have changed, and all of them if the metadata has.
    pub(super) fn catch_up(&mut self, image_version: u64) {
        for number in self.watcher.changed.take() {
            self.slots[number as usize].is_watched = false;
            self.make_ready(number);
        }
        if std::mem::replace(&mut self.image_version, image_version) != image_version {
            self.make_all_ready();
        }
    }

    pub(super) fn reads_committed(&self) -> bool {
        self.read_committed
    }

    /// Each request names its isolation level, and under another there may be more to read.
    pub(super) fn set_read_committed(&mut self, read_committed: bool) {
        if std::mem::replace(&mut self.read_committed, read_committed) && !read_committed {
            self.make_all_ready();
        }
    }

    fn make_all_ready(&mut self) {
        (0..self.slots.len() as u32).for_each(|number| self.make_ready(number));
    }

    fn make_ready(&mut self, number: u32) {
        if !std::mem::replace(&mut self.slots[number as usize].is_ready, true) {
            self.ready.push_back(number);
        }
    }
}

/// A shard's sessions. One that is in use is out of the table, so two requests never share it.
pub(super) struct Sessions {
    max_count: usize,
    max_bytes: usize,
    /// Least recently used first.
    idle: RefCell<LinkedHashMap<i32, Session>>,
    count: Cell<usize>,
    used_bytes: Cell<usize>,
}

impl Sessions {
    pub(super) fn new(max_count: usize, max_bytes: usize) -> Self {
        Self { max_count, max_bytes, idle: RefCell::default(), count: Cell::new(0), used_bytes: Cell::new(0) }
    }

    /// The session for a request: the one that it continues, or a new one. `put_back` must follow.
    pub(super) fn take(
        &self,
        id: i32,
        epoch: i32,
        uses_topic_ids: bool,
        owner: Option<Principal>,
    ) -> Result<Session, ResponseError> {
        let mut idle = self.idle.borrow_mut();
        let is_foreign = owner.is_some() && idle.get(&id).is_some_and(|session| session.owner != owner);
        // No session has the id 0.
        let id = if is_foreign { 0 } else { id };
        if matches!(epoch, -1 | 0) {
            idle.remove(&id).inspect(|closed| self.uncount(closed));
            return Ok(Session { owner, uses_topic_ids, ..Session::default() });
        }
        match idle.get(&id) {
            Some(session) if session.next_epoch != epoch => Err(ResponseError::InvalidFetchSessionEpoch),
            Some(session) if session.uses_topic_ids != uses_topic_ids => {
                Err(ResponseError::FetchSessionTopicIdError)
            }
            _ => idle.remove(&id).ok_or(ResponseError::FetchSessionIdNotFound),
        }
    }

    /// Keeps the session for its next request if there is room, and returns its id, or else zero.
    /// `new_id` gives a number that is hard to guess.
    pub(super) fn put_back(&self, mut session: Session, now: Duration, new_id: impl Fn() -> u64) -> i32 {
        let mut idle = self.idle.borrow_mut();
        self.uncount(&session);
        let cost_bytes = session.cost_bytes();
        while self.count.get() >= self.max_count || self.used_bytes.get() + cost_bytes > self.max_bytes {
            match idle.front() {
                Some((_, oldest)) if oldest.used_at + EVICTABLE_AFTER < now => self.uncount(oldest),
                _ => return 0,
            }
            idle.pop_front();
        }
        while session.id == 0 || idle.contains_key(&session.id) {
            session.id = (new_id() >> 33) as i32;
        }
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        (session.counted_bytes, session.used_at) = (cost_bytes, now);
        self.count.update(|count| count + 1);
        self.used_bytes.update(|used| used + cost_bytes);
        let id = session.id;
        idle.insert(id, session);
        id
    }

    fn uncount(&self, session: &Session) {
        self.count.update(|count| count - usize::from(session.id != 0));
        self.used_bytes.update(|used| used - session.counted_bytes);
    }
}
