//! The machines' network: names, listeners, and which way packets get through.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::time::Duration;

use rustix::io::Errno;

use super::Sim;
use super::stream::{Connection, SimStream};
use crate::env::wait::{Signal, race};
use crate::env::{Clock, Listener};

/// When Linux gives up on a connection that gets no answer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(127);

#[derive(Default)]
pub(super) struct Network {
    /// By machine.
    pub(super) hosts: RefCell<Vec<Host>>,
    listeners: RefCell<BTreeMap<(usize, u16), Weak<Backlog>>>,
    connections: RefCell<Vec<Weak<Connection>>>,
    /// Packets from the first machine to the second are lost.
    cuts: RefCell<BTreeSet<(usize, usize)>>,
    changed: Signal,
}

pub(super) struct Host {
    pub(super) name: String,
    pub(super) is_off: bool,
    /// Added to the time that each packet to or from it takes.
    pub(super) lag: Cell<Duration>,
}

#[derive(Default)]
struct Backlog {
    streams: RefCell<VecDeque<(SimStream, SocketAddr)>>,
    arrived: Signal,
}

pub(crate) struct SimListener(Rc<Backlog>);

impl Listener for SimListener {
    type Stream = SimStream;

    async fn accept(&self) -> io::Result<(SimStream, SocketAddr)> {
        Ok(self.0.arrived.wait_for(|| self.0.streams.borrow_mut().pop_front()).await)
    }
}

impl Network {
    pub(super) fn is_open(&self, from: usize, to: usize) -> bool {
        let hosts = self.hosts.borrow();
        !hosts[from].is_off && !hosts[to].is_off && !self.cuts.borrow().contains(&(from, to))
    }

    fn connections(&self) -> Vec<Rc<Connection>> {
        self.connections.borrow_mut().retain(|connection| connection.strong_count() > 0);
        self.connections.borrow().iter().filter_map(Weak::upgrade).collect()
    }

    fn refresh(&self) {
        self.connections().iter().for_each(|connection| connection.refresh());
        self.changed.notify();
    }

    pub(super) fn set_power(&self, machine: usize, is_on: bool) {
        self.hosts.borrow_mut()[machine].is_off = !is_on;
        self.refresh();
    }

    /// Closes the sockets of a process that has ended, even those that its memory still holds.
    pub(super) fn end_process(&self, machine: usize) {
        self.listeners.borrow_mut().retain(|&(owner, _), _| owner != machine);
        self.connections().iter().for_each(|connection| connection.close_on(machine));
    }
}

impl Sim {
    /// Takes connections to `port` of this machine's name, until it is dropped.
    pub(crate) fn listen(&self, port: u16) -> SimListener {
        let backlog = Rc::default();
        let listeners = &self.0.world.network.listeners;
        let previous = listeners.borrow_mut().insert((self.0.id, port), Rc::downgrade(&backlog));
        assert!(previous.is_none_or(|previous| previous.strong_count() == 0), "port {port} is in use");
        SimListener(backlog)
    }

    /// Loses the packets from this machine to `other`. Connections stall, and go on once it is mended.
    pub(crate) fn cut_link_to(&self, other: &Self) {
        let network = &self.0.world.network;
        network.cuts.borrow_mut().insert((self.0.id, other.0.id));
        network.refresh();
    }

    pub(crate) fn mend_link_to(&self, other: &Self) {
        let network = &self.0.world.network;
        network.cuts.borrow_mut().remove(&(self.0.id, other.0.id));
        network.refresh();
    }

    pub(crate) fn reaches(&self, other: &Self) -> bool {
        self.0.world.network.is_open(self.0.id, other.0.id)
    }

    pub(crate) fn set_lag(&self, lag: Duration) {
        self.0.world.network.hosts.borrow()[self.0.id].lag.set(lag);
    }

    /// Resets each connection of this machine with a chance of one in `times`, as a firewall might.
    pub(crate) fn reset_connections(&self, times: usize) {
        for connection in self.0.world.network.connections() {
            if connection.machines.contains(&self.0.id) && self.one_in(times) {
                connection.reset();
            }
        }
    }

    /// Holds back the answers on about half of the connections that this machine has opened, as lost packets do.
    pub(crate) fn stall_answers(&self, duration: Duration) {
        for connection in self.0.world.network.connections() {
            if connection.machines[0] == self.0.id && self.one_in(2) {
                connection.stall(0, self.now() + duration);
            }
        }
    }

    pub(super) async fn dial(&self, host: &str, port: u16) -> io::Result<SimStream> {
        let (world, here) = (&self.0.world, self.0.id);
        let network = &world.network;
        let there = network.hosts.borrow().iter().position(|known| known.name == host);
        let there = there.ok_or_else(|| io::Error::other(format!("no machine is named {host}")))?;
        self.sleep(world.packet_delay(here, there)).await;
        let answered = async {
            network.changed.wait_until(|| network.is_open(here, there) && network.is_open(there, here)).await;
            Ok(())
        };
        let gave_up = async {
            self.sleep(CONNECT_TIMEOUT).await;
            Err(Errno::TIMEDOUT)
        };
        race(answered, gave_up).await?;
        let backlog = network.listeners.borrow().get(&(there, port)).and_then(Weak::upgrade);
        let stream = backlog.map(|backlog| {
            let (connection, [near, far]) = Connection::open(world, [here, there]);
            network.connections.borrow_mut().push(connection);
            backlog.streams.borrow_mut().push_back((far, SocketAddr::from(([10, 0, 0, here as u8], 50_000))));
            backlog.arrived.notify();
            near
        });
        self.sleep(world.packet_delay(there, here)).await;
        Ok(stream.ok_or(Errno::CONNREFUSED)?)
    }
}
