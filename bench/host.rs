//! What Linux says of this machine, and of the CPU and memory that the generator and the broker use.

use std::collections::BTreeSet;
use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// The machine that the generator ran on.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hardware {
    cpu: Option<String>,
    cpus: usize,
    memory_gib: Option<u64>,
    kernel: String,
    tcp_congestion_control: Option<String>,
}

impl Hardware {
    pub(crate) fn read() -> Self {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let congestion_control = fs::read_to_string("/proc/sys/net/ipv4/tcp_congestion_control");
        Self {
            cpu: field(&cpuinfo, "model name").map(Into::into),
            cpus: cpuinfo.lines().filter(|line| line.starts_with("processor")).count(),
            memory_gib: bytes_field("/proc/meminfo", "MemTotal").map(|bytes| bytes.div_ceil(1 << 30)),
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            tcp_congestion_control: congestion_control.ok().map(|name| name.trim().into()),
        }
    }
}

/// Seconds spent, either since some origin or between two readings.
#[derive(Clone, Copy, Default)]
pub(crate) struct Times {
    pub(crate) wall: f64,
    pub(crate) generator: f64,
    /// All the threads of the brokers' processes. Unknown once one of them is gone.
    pub(crate) broker: Option<f64>,
    /// Everything that ran on the broker's cores, kernel workers and interrupts included.
    pub(crate) broker_cores: Option<f64>,
}

impl Times {
    pub(crate) fn since(self, start: Self) -> Self {
        let between = |end: Option<f64>, start: Option<f64>| Some((end? - start?).max(0.0));
        Self {
            wall: self.wall - start.wall,
            generator: self.generator - start.generator,
            broker: between(self.broker, start.broker),
            broker_cores: between(self.broker_cores, start.broker_cores),
        }
    }
}

pub(crate) struct Meter {
    origin: Instant,
    broker_pids: Vec<u32>,
    /// Empty unless the broker is pinned to cores that the generator cannot use.
    pub(crate) broker_cores: BTreeSet<usize>,
}

impl Meter {
    pub(crate) fn new(broker_pids: &[u32]) -> Result<Self> {
        let mut broker_cores = BTreeSet::new();
        for pid in broker_pids {
            let threads = fs::read_dir(format!("/proc/{pid}/task"))
                .with_context(|| format!("there is no process {pid} on this machine: check --broker-pid"))?;
            let ids =
                threads.filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?));
            broker_cores.extend(ids.filter_map(|id| cpus_of(Some(id)).ok()).flatten());
        }
        if !broker_cores.is_disjoint(&cpus_of(None)?) {
            broker_cores.clear();
        }
        Ok(Self { origin: Instant::now(), broker_pids: broker_pids.into(), broker_cores })
    }

    pub(crate) fn read(&self) -> Times {
        let wall = self.origin.elapsed().as_secs_f64();
        Times {
            wall,
            generator: clock_seconds(ClockId::ProcessCPUTime),
            broker: self
                .broker_pids
                .first()
                .and_then(|_| self.broker_pids.iter().copied().map(process_seconds).sum()),
            broker_cores: self
                .unused_core_seconds()
                .map(|unused| wall * self.broker_cores.len() as f64 - unused),
        }
    }

    /// The most that any one broker's process has had resident since it started.
    pub(crate) fn broker_peak_resident_bytes(&self) -> Option<u64> {
        self.broker_pids.iter().filter_map(|pid| bytes_field(&format!("/proc/{pid}/status"), "VmHWM")).max()
    }

    /// What the largest of the brokers' processes has resident now.
    pub(crate) fn broker_resident_bytes(&self) -> Option<u64> {
        self.broker_pids.iter().filter_map(|pid| bytes_field(&format!("/proc/{pid}/status"), "VmRSS")).max()
    }

    /// The first of the brokers' processes that is gone, or has only its exit status left.
    pub(crate) fn ended_broker(&self) -> Option<u32> {
        self.broker_pids
            .iter()
            .copied()
            .find(|pid| bytes_field(&format!("/proc/{pid}/status"), "VmRSS").is_none())
    }

    /// The kernel times idleness exactly but only samples the busy columns, so busy time is taken as the rest.
    fn unused_core_seconds(&self) -> Option<f64> {
        const IDLE_IOWAIT_STEAL: [usize; 3] = [3, 4, 7];
        self.broker_cores.first()?;
        let stat = fs::read_to_string("/proc/stat").ok()?;
        let of_core = |core| {
            let prefix = format!("cpu{core} ");
            column_seconds(stat.lines().find_map(|line| line.strip_prefix(&prefix))?, &IDLE_IOWAIT_STEAL)
        };
        self.broker_cores.iter().map(of_core).sum()
    }
}

/// The CPUs that a thread may run on; `None` is the caller.
pub(crate) fn cpus_of(thread: Option<Pid>) -> Result<BTreeSet<usize>> {
    let set = sched_getaffinity(thread)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// The CPU time of the calling thread.
pub(crate) fn thread_seconds() -> f64 {
    clock_seconds(ClockId::ThreadCPUTime)
}

fn clock_seconds(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn process_seconds(pid: u32) -> Option<f64> {
    const USER_SYSTEM: [usize; 2] = [11, 12];
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The command's name comes first, in parentheses, and may hold anything.
    column_seconds(stat.rsplit_once(')')?.1, &USER_SYSTEM)
}

fn column_seconds(line: &str, columns: &[usize]) -> Option<f64> {
    let ticks = columns.iter().map(|&column| line.split_whitespace().nth(column)?.parse::<u64>().ok());
    Some(ticks.sum::<Option<u64>>()? as f64 / rustix::param::clock_ticks_per_second() as f64)
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

fn bytes_field(path: &str, name: &str) -> Option<u64> {
    let kib: u64 = field(&fs::read_to_string(path).ok()?, name)?.strip_suffix(" kB")?.parse().ok()?;
    Some(kib << 10)
}
