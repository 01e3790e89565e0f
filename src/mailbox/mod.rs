//! The only link between the shards and the control thread: commands go one way, images and replies the other.
//! The shards also use it for a `census` among themselves.
//!
//! A shard's waker never leaves its thread. The control thread queues what it has to say and writes a byte to
//! the shard's doorbell socket, and the shard then wakes its own tasks. An image is published before the
//! reply that it reflects is sent, so a client never learns of a change that some shard cannot see yet.

mod calls;
mod census;
mod errand;
mod images;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc as std_mpsc};

use kafka_protocol::ResponseError;
use tokio::sync::mpsc;

use crate::controller::{Command, Refusal, Reply};
use crate::env::wait::Signal;
use crate::metadata::Image;
use calls::{Calls, MAX_IN_FLIGHT, URGENT_PLACES};
use census::Census;
pub(crate) use census::Holding;
pub(crate) use images::Images;

/// Makes a shard call [`Mailbox::deliver`] soon, but not from within this call.
pub(crate) type Bell = Box<dyn Fn() + Send + Sync>;

struct Shared {
    /// The version of `image`, so that a shard takes the lock only after a change.
    version: AtomicU64,
    image: Mutex<Image>,
    closed: AtomicBool,
    census: Census,
    /// By shard: whether it has looked at its mail since the last pulse.
    pulses: Vec<AtomicBool>,
    /// By shard: the rings of its bell, and the commands that it has sent.
    messages: Vec<AtomicU64>,
    /// By shard. They live as long as any end does, so a doorbell never reads as closed.
    bells: Vec<Bell>,
}

impl Shared {
    fn image(&self) -> Image {
        self.image.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn ring(&self, shard: usize) {
        self.count_message(shard);
        self.bells[shard]();
    }

    fn count_message(&self, shard: usize) {
        self.messages[shard].fetch_add(1, Ordering::Relaxed);
    }

    fn ring_all(&self) {
        (0..self.bells.len()).for_each(|shard| self.ring(shard));
    }
}

/// Makes the control thread's end, and one for each shard.
pub(crate) fn new(shards: u16) -> io::Result<(ControlEnd, Vec<ShardEnd>)> {
    let (mut bells, mut doorbells) = (Vec::<Bell>::new(), Vec::new());
    for _ in 0..shards {
        let (bell, doorbell) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        // This fails only if the shard has rings left to read, or has ended.
        bells.push(Box::new(move || drop((&bell).write(&[1]))));
        doorbells.push(doorbell);
    }
    let (control, links) = connect(bells);
    Ok((
        control,
        links.into_iter().zip(doorbells).map(|(link, doorbell)| ShardEnd { link, doorbell }).collect(),
    ))
}

/// For shards that share the caller's thread, one for each bell. Neither end needs a runtime.
#[cfg(test)]
pub(crate) fn with_bells(bells: Vec<Bell>) -> (ControlEnd, Vec<Mailbox>) {
    let (control, links) = connect(bells);
    (control, links.into_iter().map(Mailbox::new).collect())
}

fn connect(bells: Vec<Bell>) -> (ControlEnd, Vec<Link>) {
    let shards = bells.len();
    let shared = Arc::new(Shared {
        version: 0.into(),
        image: Mutex::default(),
        closed: false.into(),
        census: Census::new(shards),
        pulses: bells.iter().map(|_| false.into()).collect(),
        messages: bells.iter().map(|_| 0.into()).collect(),
        bells,
    });
    let (sender, commands) = mpsc::channel(shards.max(1) * (MAX_IN_FLIGHT + URGENT_PLACES));
    let ends = (0..shards).map(|shard| {
        let (reply_sender, replies) = std_mpsc::sync_channel(MAX_IN_FLIGHT + URGENT_PLACES);
        let link = Link { shard, shared: Arc::clone(&shared), commands: sender.clone(), replies };
        (reply_sender, link)
    });
    let (replies, ends) = ends.unzip();
    (ControlEnd { shared, commands, replies }, ends)
}

/// Where the reply to one command goes.
pub(crate) struct Caller {
    shard: usize,
    ticket: u64,
}

/// The control thread's end. Dropping it fails every call that has no reply yet.
pub(crate) struct ControlEnd {
    shared: Arc<Shared>,
    commands: mpsc::Receiver<(Command, Caller)>,
    replies: Vec<std_mpsc::SyncSender<(u64, Reply)>>,
}

impl ControlEnd {
    /// Waits for a command and returns it with all that are queued behind it, up to `limit`.
    /// Returns none once every shard has ended.
    pub(crate) async fn receive(&mut self, limit: usize) -> Vec<(Command, Caller)> {
        let mut commands = Vec::new();
        self.commands.recv_many(&mut commands, limit).await;
        commands
    }

    pub(crate) fn publish(&self, image: Image) {
        let version = image.version();
        let mut published = self.shared.image.lock().unwrap_or_else(PoisonError::into_inner);
        // Freeing a large image takes a while, so it happens after the lock is released.
        let _older = std::mem::replace(&mut *published, image);
        drop(published);
        self.shared.version.store(version, Ordering::Release);
        self.shared.ring_all();
    }

    /// Whether every shard has looked at its mail since this last said so. It asks them to look again.
    pub(crate) fn pulse(&self) -> bool {
        let answered = self.shared.pulses.iter().all(|pulse| pulse.load(Ordering::Relaxed));
        if answered {
            self.shared.pulses.iter().for_each(|pulse| pulse.store(false, Ordering::Relaxed));
        }
        self.shared.ring_all();
        answered
    }

    pub(crate) fn reply(&self, caller: Caller, reply: Reply) {
        // There is room for every call in flight, so this fails only if the shard has ended.
        let _ = self.replies[caller.shard].try_send((caller.ticket, reply));
        self.shared.ring(caller.shard);
    }
}

impl Drop for ControlEnd {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::Release);
        self.shared.ring_all();
    }
}

struct Link {
    shard: usize,
    shared: Arc<Shared>,
    commands: mpsc::Sender<(Command, Caller)>,
    replies: std_mpsc::Receiver<(u64, Reply)>,
}

/// A shard's end, on its way to the shard's thread.
pub(crate) struct ShardEnd {
    link: Link,
    doorbell: UnixStream,
}

impl ShardEnd {
    /// The shard must read the socket for as long as it runs, and call [`Mailbox::deliver`] after each read.
    pub(crate) fn open(self) -> (Mailbox, UnixStream) {
        (Mailbox::new(self.link), self.doorbell)
    }
}

/// A shard's end. It cannot leave its thread.
pub(crate) struct Mailbox {
    link: Link,
    image: RefCell<Rc<Image>>,
    calls: Calls,
    rung: Signal,
}

impl Mailbox {
    fn new(link: Link) -> Self {
        let image = RefCell::new(Rc::new(link.shared.image()));
        Self { link, image, calls: Calls::default(), rung: Signal::default() }
    }

    /// The newest image. While it is unchanged this writes to no memory that another core reads.
    pub(crate) fn image(&self) -> Rc<Image> {
        let mut image = self.image.borrow_mut();
        if image.version() < self.link.shared.version.load(Ordering::Acquire) {
            *image = Rc::new(self.link.shared.image());
        }
        Rc::clone(&image)
    }

    /// Has the controller carry out `command`. Dropping the future does not take back a command once sent.
    pub(crate) async fn call(&self, command: Command) -> Reply {
        let call = self.calls.begin();
        let is_urgent = matches!(command, Command::AlterIsr(_));
        if let Some(refusal) = poll_fn(|cx| call.poll_turn(cx, is_urgent)).await {
            return refusal;
        }
        self.link.shared.count_message(self.link.shard);
        let caller = Caller { shard: self.link.shard, ticket: call.ticket() };
        // There is room for every call in flight, so this fails only if the control thread has ended.
        let reply = match self.link.commands.try_send((command, caller)) {
            Ok(()) => poll_fn(|cx| call.poll_reply(cx)).await,
            Err(_) => None,
        };
        reply.unwrap_or_else(|| {
            Reply::Refused(Refusal::new(ResponseError::NotController, "The controller is shutting down."))
        })
    }

    /// How many messages have passed between this shard and the rest of the process.
    pub(crate) fn messages(&self) -> u64 {
        self.link.shared.messages[self.link.shard].load(Ordering::Relaxed)
    }

    /// Hands the replies that have arrived to their callers.
    pub(crate) fn deliver(&self) {
        // Read first: every reply that was sent before closing is then in the queue.
        let closed = self.link.shared.closed.load(Ordering::Acquire);
        for (ticket, reply) in self.link.replies.try_iter() {
            self.calls.complete(ticket, reply);
        }
        if closed {
            self.calls.close();
        }
        self.link.shared.pulses[self.link.shard].store(true, Ordering::Relaxed);
        self.rung.notify();
    }
}

#[cfg(test)]
mod tests;
