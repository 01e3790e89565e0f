//! The directory of `corelog dev`: a settings file and a data directory for each broker, and `dev.json`.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::net::TcpListener;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Arguments;
use crate::cli::output::note;

/// From the first port on lie those of the brokers, and then those of the voters. Each further shard's
/// ports lie a stride higher.
pub(super) const MAX_BROKERS: u16 = 9;
const PORT_STRIDE: u16 = 20;
const DEFAULT_PORT: u16 = 9092;
const DEFAULT_HTTP_PORT: u16 = 8080;
const DEFAULT_BROKERS: u16 = 3;
const SHARD_MEMORY_MIB: u32 = 256;
const HOST: &str = "127.0.0.1";
const SHAPE_FILE: &str = "dev.json";
/// The settings that make the brokers one cluster, and keep it on this machine.
const FIXED: [&str; 12] = [
    "node.id",
    "broker.id",
    "process.roles",
    "listeners",
    "advertised.listeners",
    "controller.quorum.voters",
    "controller.quorum.bootstrap.servers",
    "http.listener",
    "log.dirs",
    "log.dir",
    "shards",
    "shard.port.stride",
];

/// What a later run has to know. The quorum remembers its voters and their ports, so those stay.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Shape {
    brokers: u16,
    voters: u16,
    port: u16,
}

pub(super) struct Setup {
    dir: PathBuf,
    shape: Shape,
    /// By broker.
    http_ports: Vec<u16>,
    /// The directory, locked against a second run.
    _lock: File,
}

impl Setup {
    pub(super) fn prepare(arguments: &Arguments) -> Result<Setup> {
        if let Some((key, _)) = arguments.overrides.iter().find(|(key, _)| FIXED.contains(&key.as_str())) {
            bail!(
                "`corelog dev` sets {key} itself: see --dir, --port, --http-port and --shards, or use `corelog serve`"
            );
        }
        let dir = std::path::absolute(&arguments.dir)?;
        let name = dir.to_str().filter(|name| !name.contains(','));
        let name = name.with_context(|| format!("log.dirs cannot name {dir:?}: give another --dir"))?;
        let unusable = || format!("cannot use the directory {name}");
        let lock = fs::create_dir_all(&dir).and_then(|()| File::open(&dir)).with_context(unusable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another `corelog dev` runs in {name}: stop it, or give --dir")
            }
            outcome => outcome.with_context(unusable)?,
        }
        let shape = Shape::choose(arguments, Shape::read(&dir).with_context(unusable)?)?;
        // Before anything is written, so that a port that is taken does not become the directory's own.
        let held =
            shape.ports(arguments.shards).map(|port| bind(port, "--port")).collect::<Result<Vec<_>>>()?;
        let http_ports = http_ports(arguments.http_port, shape.brokers)?;
        drop(held);
        let setup = Setup { dir: dir.clone(), shape, http_ports, _lock: lock };
        fs::write(dir.join(SHAPE_FILE), serde_json::to_vec(&shape)?).with_context(unusable)?;
        for id in setup.ids() {
            fs::write(setup.file(id), setup.settings(id, arguments)).with_context(unusable)?;
        }
        Ok(setup)
    }

    pub(super) fn ids(&self) -> RangeInclusive<u16> {
        1..=self.shape.brokers
    }

    pub(super) fn file(&self, id: u16) -> PathBuf {
        self.dir.join(format!("broker-{id}.properties"))
    }

    pub(super) fn address(&self, id: u16) -> String {
        format!("{HOST}:{}", self.shape.shard_port(id, 0))
    }

    pub(super) fn http_address(&self, id: u16) -> String {
        format!("{HOST}:{}", self.http_ports[usize::from(id - 1)])
    }

    fn settings(&self, id: u16, arguments: &Arguments) -> String {
        let Shape { brokers, voters, .. } = self.shape;
        let controller = |id: u16| format!("{HOST}:{}", self.shape.voter_port(id));
        let clients = format!("PLAINTEXT://{}", self.address(id));
        let (roles, listeners) = match id <= voters {
            true => ("broker,controller", format!("{clients},CONTROLLER://{}", controller(id))),
            false => ("broker", clients),
        };
        let voters = Vec::from_iter((1..=voters).map(|id| format!("{id}@{}", controller(id))));
        let factor = brokers.min(3);
        let mut settings = BTreeMap::from([
            ("node.id", id.to_string()),
            ("process.roles", roles.into()),
            ("listeners", listeners),
            ("http.listener", self.http_address(id)),
            ("controller.quorum.voters", voters.join(",")),
            ("log.dirs", self.dir.join(format!("broker-{id}")).display().to_string()),
            ("shards", arguments.shards.to_string()),
            ("shard.port.stride", PORT_STRIDE.to_string()),
            ("memory", format!("{}M", u32::from(arguments.shards) * SHARD_MEMORY_MIB)),
            ("default.replication.factor", factor.to_string()),
            ("offsets.topic.replication.factor", factor.to_string()),
            // As many as leave room for one broker to fail.
            ("min.insync.replicas", (factor - 1).max(1).to_string()),
            ("group.initial.rebalance.delay.ms", "0".into()),
        ]);
        settings.extend(arguments.overrides.iter().map(|(key, value)| (key.as_str(), value.clone())));
        let escape = |text: &str| text.replace('\\', r"\\").replace('\n', r"\n").replace('\r', r"\r");
        let lines = settings.iter().map(|(key, value)| format!("{}={}\n", escape(key), escape(value)));
        "# `corelog dev` writes this file anew at each start.\n".to_owned() + &String::from_iter(lines)
    }
}

fn bind(port: u16, flag: &str) -> Result<TcpListener> {
    let taken = || format!("cannot listen on {HOST}:{port}: stop the program that does, or give {flag}");
    TcpListener::bind((HOST, port)).with_context(taken)
}

fn http_ports(first: Option<u16>, brokers: u16) -> Result<Vec<u16>> {
    let bind = |port| bind(port, "--http-port");
    let sockets = (0..brokers).map(|place| match first {
        Some(0) => bind(0),
        Some(first) => bind(first + place),
        None => bind(DEFAULT_HTTP_PORT + place).or_else(|_| bind(0)),
    });
    // All are held at once, so that they differ.
    let sockets = sockets.collect::<Result<Vec<_>>>()?;
    sockets.iter().map(|socket| Ok(socket.local_addr()?.port())).collect()
}

impl Shape {
    fn shard_port(self, id: u16, shard: u16) -> u16 {
        self.port + id - 1 + shard * PORT_STRIDE
    }

    fn voter_port(self, id: u16) -> u16 {
        self.port + MAX_BROKERS + id
    }

    fn ports(self, shards: u16) -> impl Iterator<Item = u16> {
        let brokers =
            (1..=self.brokers).flat_map(move |id| (0..shards).map(move |at| self.shard_port(id, at)));
        brokers.chain((1..=self.voters).map(move |id| self.voter_port(id)))
    }

    /// None for a new directory.
    fn read(dir: &Path) -> Result<Option<Shape>> {
        match fs::read(dir.join(SHAPE_FILE)) {
            Ok(json) => {
                Ok(Some(serde_json::from_slice(&json).with_context(|| format!("{SHAPE_FILE} is damaged"))?))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                ensure!(fs::read_dir(dir)?.next().is_none(), "it has other files: give a new or empty --dir");
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn choose(arguments: &Arguments, earlier: Option<Shape>) -> Result<Shape> {
        let brokers = arguments.brokers.or(earlier.map(|shape| shape.brokers)).unwrap_or(DEFAULT_BROKERS);
        let Some(Shape { voters, port, brokers: before }) = earlier else {
            let voters = if brokers < 3 { 1 } else { 3 };
            return Ok(Shape { brokers, voters, port: arguments.port.unwrap_or(DEFAULT_PORT) });
        };
        ensure!(
            arguments.port.is_none_or(|given| given == port),
            "the cluster in this directory began on port {port}, and keeps it: leave out --port, or give another --dir"
        );
        ensure!(
            brokers >= voters,
            "the cluster in this directory has {voters} voters: run as many brokers, or give another --dir"
        );
        if brokers < before {
            note(format_args!(
                "warning: the cluster had {before} brokers, and the replicas of the others stay offline"
            ));
        }
        Ok(Shape { brokers, voters, port })
    }
}
