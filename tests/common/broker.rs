//! A real `corelog serve` with a directory and ports of its own, which it keeps across restarts.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::{programs, temp_dir, wait_for, wait_until};

pub(crate) const MEMORY_BYTES: u64 = 128 << 20;
const MAX_SHARDS: u16 = 7;
/// The claim, the shards and HTTP.
const BLOCK_PORTS: u16 = MAX_SHARDS + 2;
/// Names a program to start in place of this build's `corelog`. Each broker then prints its peak memory.
const OTHER_SERVER: &str = "CORELOG_TEST_SERVER";

pub(crate) struct Broker {
    process: Option<Child>,
    dir: TempDir,
    /// Keeps other tests, in any process, off the ports that follow it while the broker is down.
    claim: TcpListener,
    further_claims: Vec<TcpListener>,
    settings: Vec<String>,
    disk_bytes: Option<u64>,
}

impl Broker {
    /// Starts two shards with `MEMORY_BYTES` and waits until they serve. Settings are `KEY=VALUE`.
    /// The process dies with the calling thread.
    pub(crate) fn start(settings: &[&str]) -> Broker {
        Broker::launch(None, settings)
    }

    /// As `start`, on a file system of the given size that only the broker's mount namespace has.
    /// Its content ends with the process.
    pub(crate) fn start_on_small_disk(disk_bytes: u64, settings: &[&str]) -> Broker {
        Broker::launch(Some(disk_bytes), settings)
    }

    fn launch(disk_bytes: Option<u64>, settings: &[&str]) -> Broker {
        let mut broker = Broker::prepare(disk_bytes);
        broker.restart(settings);
        broker
    }

    /// Has its ports and its directory, but no process yet.
    pub(crate) fn prepare(disk_bytes: Option<u64>) -> Broker {
        let mut broker = Broker {
            process: None,
            dir: temp_dir(),
            claim: claim_ports(),
            further_claims: Vec::new(),
            settings: Vec::new(),
            disk_bytes,
        };
        let disk = broker.dir.path().join("disk");
        fs::create_dir(&disk).unwrap();
        broker.settings = vec![
            format!("listeners=PLAINTEXT://{}", broker.address()),
            format!("http.listener={}", broker.http_address()),
            format!("log.dirs={}", disk.join("data").display()),
            format!("memory={MEMORY_BYTES}"),
            "node.id=1".into(),
            "shards=2".into(),
            "shard.port.stride=1".into(),
        ];
        broker
    }

    /// Starts the broker again after `kill` or `stop`. Earlier settings stay unless given anew.
    pub(crate) fn restart(&mut self, settings: &[&str]) {
        self.spawn(settings);
        self.wait_until_ready();
    }

    pub(crate) fn wait_until_ready(&mut self) {
        let (process, stdout) = (self.process.as_mut().unwrap(), self.dir.path().join("stdout"));
        wait_until("the broker to be ready", || {
            assert_eq!(process.try_wait().unwrap(), None, "the broker did not start");
            fs::read_to_string(&stdout).unwrap().contains("corelog ready on")
        });
    }

    /// Starts the broker and kills it after a delay, however far its recovery has come.
    pub(crate) fn crash_while_starting(&mut self, settings: &[&str], delay: Duration) {
        self.spawn(settings);
        std::thread::sleep(delay);
        self.kill();
    }

    /// For the next start.
    pub(crate) fn set(&mut self, settings: &[&str]) {
        for setting in settings {
            self.settings.retain(|old| old.split('=').next() != setting.split('=').next());
            self.settings.push(setting.to_string());
        }
    }

    /// Takes a key out, for the next start.
    pub(crate) fn unset(&mut self, key: &str) {
        self.settings.retain(|old| old.split('=').next() != Some(key));
    }

    /// Claims ports for one more listener, and gives the address of its shard 0.
    pub(crate) fn further_address(&mut self) -> String {
        let claim = claim_ports();
        let port = claim.local_addr().unwrap().port() + 1;
        self.further_claims.push(claim);
        format!("127.0.0.1:{port}")
    }

    /// As `restart`, without the wait.
    pub(crate) fn spawn(&mut self, settings: &[&str]) {
        assert!(self.process.is_none(), "the broker is still running");
        self.set(settings);
        let stdout = self.dir.path().join("stdout");
        let stderr = File::options().create(true).append(true).open(self.dir.path().join("stderr")).unwrap();
        let mut command = self.command();
        command.stdout(File::create(stdout).unwrap()).stderr(stderr);
        self.process = Some(command.spawn().expect("start setpriv, from util-linux"));
    }

    fn command(&self) -> Command {
        let binary = &std::env::var(OTHER_SERVER).unwrap_or_else(|_| env!("CARGO_BIN_EXE_corelog").into());
        let mut command = programs::command(if self.disk_bytes.is_some() { "unshare" } else { binary });
        if let Some(bytes) = self.disk_bytes {
            // Entering a user namespace may clear the parent-death signal, so it is set again inside.
            let script =
                format!(r#"mount -t tmpfs -o size={bytes} disk "$0" && exec setpriv --pdeathsig KILL "$@""#);
            command.args(["--map-root-user", "--mount", "sh", "-c", &script]);
            command.arg(self.dir.path().join("disk")).arg(binary);
        }
        command.arg("serve").args(self.settings.iter().flat_map(|setting| ["--override", setting]));
        command
    }

    /// Waits until the process ends by itself, as after a refusal to start.
    pub(crate) fn wait_for_exit(&mut self) -> ExitStatus {
        let process = self.process.as_mut().expect("a running broker");
        let status = wait_for("the broker to stop", || process.try_wait().unwrap());
        self.process = None;
        status
    }

    /// `kill -9`.
    pub(crate) fn kill(&mut self) {
        let mut process = self.process.take().expect("a running broker");
        assert_eq!(process.try_wait().unwrap(), None, "the broker had already ended");
        process.kill().unwrap();
        process.wait().unwrap();
    }

    /// SIGTERM, which must end the broker with status 0.
    pub(crate) fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = self.wait_for_exit();
        assert!(status.success(), "a clean stop ended with {status}");
    }

    /// SIGSTOP. A signal takes effect later than its call, so this waits until every thread stands still.
    pub(crate) fn pause(&self) {
        self.signal(Signal::STOP);
        let pid = Pid::from_raw(self.pid() as i32).unwrap();
        waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED).unwrap();
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    pub(crate) fn has_process(&self) -> bool {
        self.process.is_some()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.as_ref().expect("a running broker").id()
    }

    pub(crate) fn port(&self, shard: u16) -> u16 {
        self.claim.local_addr().unwrap().port() + 1 + shard
    }

    /// The bootstrap server: shard 0.
    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port(0))
    }

    /// For a controller listener. It is the last of the shards' ports, which leaves room for six shards.
    pub(crate) fn controller_address(&self) -> String {
        format!("127.0.0.1:{}", self.port(MAX_SHARDS - 1))
    }

    pub(crate) fn http_address(&self) -> String {
        format!("127.0.0.1:{}", self.port(MAX_SHARDS))
    }

    /// `log.dirs`, by a path that the test can open.
    pub(crate) fn data_dir(&self) -> PathBuf {
        let path = self.dir.path().join("disk/data");
        match self.disk_bytes {
            Some(_) => format!("/proc/{}/root{}", self.pid(), path.display()).into(),
            None => path,
        }
    }

    /// All that it has logged, over every restart.
    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join("stderr")).unwrap_or_default()).into_owned()
    }

    /// What this run of the broker has written to storage.
    pub(crate) fn written_bytes(&self) -> u64 {
        let counters = fs::read_to_string(format!("/proc/{}/io", self.pid())).unwrap();
        counters.lines().find_map(|line| line.strip_prefix("write_bytes: ")).unwrap().parse().unwrap()
    }

    /// The most resident memory that this run of the broker has had.
    pub(crate) fn peak_rss_bytes(&self) -> u64 {
        self.status_bytes("VmHWM:")
    }

    pub(crate) fn rss_bytes(&self) -> u64 {
        self.status_bytes("VmRSS:")
    }

    pub(crate) fn descriptors(&self) -> u64 {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count() as u64
    }

    fn status_bytes(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("a live broker");
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let is_live = self.process.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None)));
        if is_live && std::env::var_os(OTHER_SERVER).is_some() {
            println!("peak resident memory: {} MiB", self.peak_rss_bytes() >> 20);
        }
        let ended = self.process.take().and_then(|mut process| {
            let ended = process.try_wait().ok().flatten();
            let _ = process.kill();
            let _ = process.wait();
            ended
        });
        let log = self.log();
        let crashed = ended.is_some() || log.contains("panicked");
        if crashed || std::thread::panicking() {
            let lines: Vec<&str> = log.lines().collect();
            let id = self.settings.iter().find_map(|setting| setting.strip_prefix("node.id=")).unwrap();
            eprintln!("The log of node {id} ends:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
        assert!(!crashed || std::thread::panicking(), "the broker crashed: {ended:?}");
    }
}

/// Binds the first port of a free block. The blocks lie below the range of outgoing connections, one of
/// which could otherwise take a port during a restart.
pub(crate) fn claim_ports() -> TcpListener {
    wait_for("a block of free ports", || {
        let first = 24_000 + fastrand::u16(..8_000 / BLOCK_PORTS) * BLOCK_PORTS;
        let claim = TcpListener::bind((Ipv4Addr::LOCALHOST, first)).ok()?;
        // Bound but not listening, so that a copy inherited by another thread's fork blocks no broker.
        let free = |port| {
            let probe = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            probe.set_reuse_address(true).unwrap();
            probe.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()).is_ok()
        };
        (first + 1..first + BLOCK_PORTS).all(free).then_some(claim)
    })
}
