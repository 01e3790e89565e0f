use std::io::Read;
use std::pin::Pin;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;

use super::*;
use crate::metadata::Record;

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// A call that, like a task, is polled once and then only after it was woken.
struct Task<'a> {
    call: Pin<Box<dyn Future<Output = Reply> + 'a>>,
    woken: Arc<Woken>,
}

impl<'a> Task<'a> {
    fn start(mailbox: &'a Mailbox) -> Self {
        let call = Box::pin(mailbox.call(Command::AllocateProducerIds));
        let mut task = Self { call, woken: Arc::new(Woken(true.into())) };
        assert!(task.run().is_pending());
        task
    }

    fn run(&mut self) -> Poll<Reply> {
        if !self.woken.0.swap(false, Ordering::Relaxed) {
            return Poll::Pending;
        }
        self.call.as_mut().poll(&mut Context::from_waker(&Waker::from(Arc::clone(&self.woken))))
    }
}

fn one_shard() -> (ControlEnd, Mailbox, UnixStream) {
    let (control, mut ends) = new(1).unwrap();
    let (mailbox, doorbell) = ends.remove(0).open();
    doorbell.set_nonblocking(true).unwrap();
    (control, mailbox, doorbell)
}

/// Replies to each queued command with its place in the queue.
fn answer_all(control: &mut ControlEnd) -> usize {
    let commands = control.receive(1000).now_or_never().unwrap_or_default();
    let count = commands.len();
    (0..).zip(commands).for_each(|(place, (_, caller))| control.reply(caller, Reply::ProducerIds(0..place)));
    count
}

#[test]
fn every_shard_sees_a_published_image_before_it_reads_its_doorbell() {
    let (control, ends) = new(2).unwrap();
    let shards: Vec<_> = ends.into_iter().map(ShardEnd::open).collect();
    let mut image = Image::default();
    image.replay(Record::ProducerIdsIssued { end: 5 }).unwrap();
    control.publish(image);
    for (mailbox, mut doorbell) in shards {
        assert_eq!(mailbox.image().next_producer_id(), 5);
        assert!(Rc::ptr_eq(&mailbox.image(), &mailbox.image()));
        assert_eq!(doorbell.read(&mut [0; 8]).unwrap(), 1);
    }
}

#[test]
fn a_caller_is_woken_by_its_own_shard_and_never_by_the_control_end() {
    let (mut control, mailbox, mut doorbell) = one_shard();
    let mut tasks = [Task::start(&mailbox), Task::start(&mailbox)];
    answer_all(&mut control);
    assert!(tasks.iter().all(|task| !task.woken.0.load(Ordering::Relaxed)));
    assert!(doorbell.read(&mut [0; 8]).unwrap() > 0);
    mailbox.deliver();
    assert_eq!(tasks[1].run(), Poll::Ready(Reply::ProducerIds(0..1)));
    assert_eq!(tasks[0].run(), Poll::Ready(Reply::ProducerIds(0..0)));
}

#[test]
fn calls_beyond_the_limit_wait_their_turn_even_behind_dropped_ones() {
    let (mut control, mailbox, _doorbell) = one_shard();
    let mut tasks: Vec<Task> = (0..MAX_IN_FLIGHT + 3).map(|_| Task::start(&mailbox)).collect();
    let mut waiting = tasks.split_off(MAX_IN_FLIGHT);
    drop(tasks);
    assert_eq!(answer_all(&mut control), MAX_IN_FLIGHT);
    mailbox.deliver();
    drop(waiting.remove(0));
    assert!(waiting.iter_mut().all(|task| task.run().is_pending()));
    assert_eq!(answer_all(&mut control), 2);
    mailbox.deliver();
    assert!(waiting.iter_mut().all(|task| task.run().is_ready()));
}

#[test]
fn an_isr_change_goes_past_the_line_and_a_timeout_fails_all_who_wait_in_it() {
    let (mut control, mailbox, _doorbell) = one_shard();
    let mut tasks: Vec<Task> = (0..MAX_IN_FLIGHT + 3).map(|_| Task::start(&mailbox)).collect();
    assert!(mailbox.call(Command::AlterIsr(Vec::new())).now_or_never().is_none());
    let mut sent = control.receive(1000).now_or_never().unwrap();
    assert!(matches!(sent[MAX_IN_FLIGHT..], [(Command::AlterIsr(_), _)]));
    let refusal = Refusal::new(ResponseError::RequestTimedOut, "No quorum.");
    control.reply(sent.remove(0).1, Reply::Refused(refusal.clone()));
    mailbox.deliver();
    assert!(
        tasks[MAX_IN_FLIGHT..]
            .iter_mut()
            .all(|task| task.run() == Poll::Ready(Reply::Refused(refusal.clone())))
    );
    assert_eq!(answer_all(&mut control), 0);
}

#[test]
fn a_pulse_needs_an_answer_from_every_shard() {
    let (control, shards) = with_bells(vec![Box::new(|| ()), Box::new(|| ())]);
    for _ in 0..2 {
        shards[0].deliver();
        assert!(!control.pulse());
        shards[1].deliver();
        assert!(control.pulse());
    }
}

#[test]
fn calls_fail_once_the_control_end_is_gone() {
    let (control, mailbox, mut doorbell) = one_shard();
    let mut tasks: Vec<Task> = (0..=MAX_IN_FLIGHT).map(|_| Task::start(&mailbox)).collect();
    drop(control);
    assert_eq!(doorbell.read(&mut [0; 8]).unwrap(), 1);
    mailbox.deliver();
    assert!(tasks.iter_mut().all(|task| matches!(task.run(), Poll::Ready(Reply::Refused(_)))));
    assert!(matches!(mailbox.call(Command::AllocateProducerIds).now_or_never(), Some(Reply::Refused(_))));
    assert_eq!(doorbell.read(&mut [0; 8]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
}
