//! One connection, as TCP behaves: bytes arrive in order or not at all, in pieces of any size.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use rustix::io::Errno;

use super::World;
use crate::env::Stream;

/// The arrival time of a packet that waits for its link.
const HELD: Duration = Duration::MAX;
/// How much may be written and not yet read. Each direction draws one.
const WINDOWS_BYTES: [usize; 4] = [1 << 10, 16 << 10, 256 << 10, 4 << 20];

pub(super) struct Connection {
    world: Rc<World>,
    pub(super) machines: [usize; 2],
    ends: [RefCell<End>; 2],
}

/// One socket, with what is on its way to it.
#[derive(Default)]
struct End {
    incoming: VecDeque<(Duration, Packet)>,
    /// What is sent to it arrives no earlier.
    stalled_until: Duration,
    room_bytes: usize,
    reader: Option<Waker>,
    /// The other end's task, if it waits for room here.
    writer: Option<Waker>,
    is_closed: bool,
}

enum Packet {
    Data(Bytes),
    Finish,
    Reset,
}

pub(crate) struct SimStream {
    connection: Rc<Connection>,
    side: usize,
}

impl Connection {
    pub(super) fn open(world: &Rc<World>, machines: [usize; 2]) -> (Weak<Self>, [SimStream; 2]) {
        let end = |_| End { room_bytes: WINDOWS_BYTES[world.pick(..WINDOWS_BYTES.len())], ..End::default() };
        let connection =
            Rc::new(Self { world: world.clone(), machines, ends: machines.map(end).map(RefCell::new) });
        (Rc::downgrade(&connection), [0, 1].map(|side| SimStream { connection: connection.clone(), side }))
    }

    fn is_open_to(&self, side: usize) -> bool {
        self.world.network.is_open(self.machines[1 - side], self.machines[side])
    }

    fn arrival_at(&self, side: usize) -> Duration {
        let delay = self.world.packet_delay(self.machines[1 - side], self.machines[side]);
        (self.world.executor.now() + delay).max(self.ends[side].borrow().stalled_until)
    }

    pub(super) fn stall(&self, side: usize, until: Duration) {
        self.ends[side].borrow_mut().stalled_until = until;
    }

    fn send_to(&self, side: usize, packet: Packet) {
        let arrival = if self.is_open_to(side) { self.arrival_at(side) } else { HELD };
        let end = &mut *self.ends[side].borrow_mut();
        let arrival = arrival.max(end.incoming.back().map_or(Duration::ZERO, |last| last.0));
        if let Packet::Reset = packet {
            self.wake_at(arrival, self.ends[1 - side].borrow().writer.as_ref());
        }
        end.incoming.push_back((arrival, packet));
        if end.incoming.len() == 1 {
            self.wake_at(arrival, end.reader.as_ref());
        }
    }

    fn wake_at(&self, time: Duration, waker: Option<&Waker>) {
        if let Some(waker) = waker.filter(|_| time != HELD) {
            self.world.executor.wake_at(time, waker.clone());
        }
    }

    /// A closed socket answers data with a reset.
    fn bounce(&self, side: usize) {
        let has_data = |end: &End| end.incoming.iter().any(|(_, packet)| matches!(packet, Packet::Data(_)));
        if self.ends[side].borrow().is_closed && self.is_open_to(side) && has_data(&self.ends[side].borrow())
        {
            self.ends[side].borrow_mut().incoming.clear();
            self.send_to(1 - side, Packet::Reset);
        }
    }

    /// Holds or releases packets after the links have changed.
    pub(super) fn refresh(&self) {
        let now = self.world.executor.now();
        for side in 0..2 {
            let arrival = if self.is_open_to(side) { self.arrival_at(side) } else { HELD };
            let mut has_changed = false;
            for (time, _) in &mut self.ends[side].borrow_mut().incoming {
                if *time > now && (*time == HELD) != (arrival == HELD) {
                    (*time, has_changed) = (arrival, true);
                }
            }
            if has_changed {
                self.wake_at(arrival, self.ends[side].borrow().reader.as_ref());
                self.wake_at(arrival, self.ends[1 - side].borrow().writer.as_ref());
            }
            self.bounce(side);
        }
    }

    fn lose_packets_to(&self, side: usize) {
        let now = self.world.executor.now();
        self.ends[side].borrow_mut().incoming.retain(|&(arrival, _)| arrival <= now);
    }

    fn close(&self, side: usize) {
        if std::mem::replace(&mut self.ends[side].borrow_mut().is_closed, true) {
            return;
        }
        if self.world.network.hosts.borrow()[self.machines[side]].is_off {
            // The peer learns of it only by sending something once the machine is back.
            self.lose_packets_to(1 - side);
        } else {
            self.send_to(1 - side, Packet::Finish);
            self.bounce(side);
        }
    }

    pub(super) fn close_on(&self, machine: usize) {
        (0..2).filter(|&side| self.machines[side] == machine).for_each(|side| self.close(side));
    }

    pub(super) fn reset(&self) {
        for side in 0..2 {
            self.lose_packets_to(side);
            self.send_to(side, Packet::Reset);
        }
    }
}

impl World {
    /// All of `most_bytes` as a rule, and at times any part of it.
    fn portion(&self, most_bytes: usize) -> usize {
        if most_bytes > 1 && self.pick(..16) == 0 { self.pick(1..most_bytes) } else { most_bytes }
    }
}

impl Stream for SimStream {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut BytesMut) -> Poll<io::Result<usize>> {
        let (connection, before_bytes) = (&self.connection, buffer.len());
        assert!(buffer.capacity() > before_bytes, "a read has no room, and would look like a close");
        let (now, end) = (connection.world.executor.now(), &mut *connection.ends[self.side].borrow_mut());
        match end.incoming.front() {
            Some((arrival, Packet::Finish)) if *arrival <= now => return Poll::Ready(Ok(0)),
            Some((arrival, Packet::Reset)) if *arrival <= now => {
                return Poll::Ready(Err(Errno::CONNRESET.into()));
            }
            Some((arrival, _)) if *arrival <= now => {}
            next => {
                connection.wake_at(next.map_or(HELD, |next| next.0), Some(cx.waker()));
                end.reader = Some(cx.waker().clone());
                return Poll::Pending;
            }
        }
        while let Some((arrival, Packet::Data(data))) = end.incoming.front_mut()
            && *arrival <= now
        {
            let len_bytes = connection.world.portion(data.len().min(buffer.capacity() - buffer.len()));
            buffer.extend_from_slice(&data[..len_bytes]);
            data.advance(len_bytes);
            if !data.is_empty() {
                break;
            }
            end.incoming.pop_front();
        }
        end.room_bytes += buffer.len() - before_bytes;
        end.writer.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(buffer.len() - before_bytes))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let (connection, other) = (&self.connection, 1 - self.side);
        let is_reset = |(_, packet): &&(Duration, Packet)| matches!(packet, Packet::Reset);
        let reset =
            connection.ends[self.side].borrow().incoming.iter().find(is_reset).map_or(HELD, |reset| reset.0);
        if reset <= connection.world.executor.now() {
            return Poll::Ready(Err(Errno::PIPE.into()));
        }
        let mut end = connection.ends[other].borrow_mut();
        if end.room_bytes == 0 {
            connection.wake_at(reset, Some(cx.waker()));
            end.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let offered_bytes: usize = slices.iter().map(|slice| slice.len()).sum();
        let len_bytes = connection.world.portion(offered_bytes.min(end.room_bytes));
        end.room_bytes -= len_bytes;
        drop(end);
        let mut data = Vec::with_capacity(len_bytes);
        for slice in slices {
            data.extend_from_slice(&slice[..slice.len().min(len_bytes - data.len())]);
        }
        if len_bytes > 0 {
            connection.send_to(other, Packet::Data(data.into()));
            connection.bounce(other);
        }
        Poll::Ready(Ok(len_bytes))
    }
}

impl Drop for SimStream {
    fn drop(&mut self) {
        self.connection.close(self.side);
    }
}
