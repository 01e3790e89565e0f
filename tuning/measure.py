#!/usr/bin/env python3
"""Measures the knobs that can be varied without changing the machine, and prints rows for README.md.

Each run has a network namespace of its own, and huge pages are switched off for its processes only.
"""

import argparse
import ctypes
import json
import resource
import select
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

CLONE_NEWNET = 0x40000000
PR_SET_THP_DISABLE = 41
STORM_CONNECTIONS = 8000
FIGURES = {
    "MB/s": ("rates", "megabytes_per_second"),
    "CPU per GB": ("usage", "broker_cpu_seconds_per_gb"),
    "ack p50": ("latency_ns", "ack", "p50"),
    "ack p99": ("latency_ns", "ack", "p99"),
}


@dataclass(frozen=True)
class Side:
    settings: tuple[str, ...] = ()
    sysctls: dict[str, str] = field(default_factory=dict)
    huge_pages: bool = True


@dataclass(frozen=True)
class Trial:
    # The arguments of `corelog-bench run`, or "storm".
    load: str
    before: Side
    after: Side


def buffers(receive_bytes: int, send_bytes: int) -> Side:
    sizes = {"ipv4/tcp_rmem": f"4096 131072 {receive_bytes}", "ipv4/tcp_wmem": f"4096 16384 {send_bytes}"}
    return Side(sysctls=sizes)


def slow_start(value: int) -> Side:
    # BBR ignores the setting, and every namespace may use Reno.
    knobs = {"ipv4/tcp_congestion_control": "reno", "ipv4/tcp_slow_start_after_idle": str(value)}
    return Side(sysctls=knobs)


def backlog(connections: int, handshakes: int) -> Side:
    return Side(sysctls={"core/somaxconn": str(connections), "ipv4/tcp_max_syn_backlog": str(handshakes)})


KAFKAS_BUFFERS = Side(("socket.send.buffer.bytes=102400", "socket.receive.buffer.bytes=102400"))
TRIALS = {
    "durability-quiet": Trial("quiet", Side(), Side(("durability=write",))),
    "durability-bulk": Trial("bulk", Side(), Side(("durability=write",))),
    "memory-keyed": Trial("keyed", Side(("memory=128M",)), Side(("memory=1G",))),
    "socket-buffers": Trial("bulk", KAFKAS_BUFFERS, Side()),
    "tcp-buffers": Trial("bulk", buffers(6 << 20, 4 << 20), buffers(32 << 20, 16 << 20)),
    "slow-start": Trial("bulk --rate 12 --records-per-batch 900", slow_start(1), slow_start(0)),
    "backlog-128": Trial("storm", backlog(128, 128), backlog(65535, 16384)),
    "backlog-4096": Trial("storm", backlog(4096, 2048), backlog(65535, 16384)),
    "huge-pages-keyed": Trial("keyed", Side(huge_pages=False), Side()),
    "huge-pages-latency": Trial("latency", Side(huge_pages=False), Side()),
}


def storm(binaries: Path, scratch: str) -> dict[str, float]:
    """Opens many connections at once, and times them until the last is established."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    command = [str(binaries / "corelog"), "serve", "--override=shards=1", f"--override=log.dirs={scratch}"]
    command += ["--override=listeners=PLAINTEXT://127.0.0.1:0", "--override=http.listener=off"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as broker:
        try:
            assert broker.stdout
            port = int(broker.stdout.readline().split(":")[1].split()[0])
            clients = [
                socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
                for _ in range(STORM_CONNECTIONS)
            ]
            waiting, start = select.epoll(), time.monotonic()
            for client in clients:
                client.connect_ex(("127.0.0.1", port))
            for client in clients:
                waiting.register(client, select.EPOLLOUT | select.EPOLLONESHOT)
            connected = 0
            while connected < STORM_CONNECTIONS:
                connected += len(waiting.poll())
            return {"time to connect": time.monotonic() - start}
        finally:
            broker.kill()


def load(binaries: Path, scratch: str, arguments: str, side: Side, seconds: float) -> dict[str, float]:
    command = [str(binaries / "corelog-bench"), "run", *arguments.split(), f"--data-dir={scratch}"]
    command += [f"--out={scratch}/run", f"--duration={round(seconds * 1000)}ms", "--warmup=300ms"]
    command += [f"--max-bytes={round(seconds * 600)}MB", *(f"--override={text}" for text in side.settings)]
    subprocess.run(command, check=True, stdout=sys.stderr)
    result = json.loads(Path(scratch, "run/result.json").read_text())
    figures = {}
    for name in list(FIGURES)[2:] if result["settings"]["rate"] else list(FIGURES)[:2]:
        value = result
        for key in FIGURES[name]:
            value = value[key]
        figures[name] = float(value)
    return figures


def run_inside(options: argparse.Namespace) -> None:
    libc = ctypes.CDLL(None)
    # Made here, so that no way of calling this script changes the machine's own network.
    if libc.unshare(CLONE_NEWNET):
        sys.exit("cannot make a network namespace")
    trial = TRIALS[options.trials[0]]
    side = trial.after if options.inside == "after" else trial.before
    subprocess.run(["ip", "link", "set", "lo", "up", "mtu", "1500"], check=True)
    for name, value in side.sysctls.items():
        Path("/proc/sys/net", name).write_text(value)
    if not side.huge_pages and libc.prctl(*map(ctypes.c_ulong, (PR_SET_THP_DISABLE, 1, 0, 0, 0))):
        sys.exit("cannot switch huge pages off")
    with tempfile.TemporaryDirectory(dir=options.data_dir) as scratch:
        if trial.load == "storm":
            print(json.dumps(storm(options.binaries, scratch)))
        else:
            print(json.dumps(load(options.binaries, scratch, trial.load, side, options.seconds)))


def run(options: argparse.Namespace, name: str, side: str) -> dict[str, float]:
    command = ["unshare", "--map-root-user", sys.executable, __file__, name, f"--inside={side}"]
    command += [
        f"--binaries={options.binaries}",
        f"--data-dir={options.data_dir}",
        f"--seconds={options.seconds}",
    ]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode:
        sys.exit(f"{name} failed:\n{finished.stderr}")
    return dict(json.loads(finished.stdout))


def compare(options: argparse.Namespace, name: str) -> str:
    ratios: dict[str, list[float]] = {}
    for number in range(options.rounds):
        order = ("after", "before") if number % 2 else ("before", "after")
        sides = {side: run(options, name, side) for side in order}
        for figure, before in sides["before"].items():
            ratios.setdefault(figure, []).append(sides["after"][figure] / before)
    cells = (f"{key} {statistics.median(r):.2f}x ({min(r):.2f} to {max(r):.2f})" for key, r in ratios.items())
    return f"| {name} | {', '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", help=f"by default all: {', '.join(TRIALS)}")
    parser.add_argument("--binaries", type=Path, default=Path(__file__).parent.parent / "target/release")
    parser.add_argument("--data-dir", type=Path, default=Path("/var/tmp"), help="on the disk to measure")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--seconds", type=float, default=1.5, help="of a run, which writes up to 600 MB for each"
    )
    parser.add_argument("--inside", choices=["before", "after"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.trials) - set(TRIALS):
        parser.error(f"there is no trial {min(unknown)}: choose from {', '.join(TRIALS)}")
    if not (options.binaries / "corelog-bench").exists():
        parser.error(
            f"{options.binaries} has no corelog-bench: run `cargo build --release`, or give --binaries"
        )
    if options.inside:
        run_inside(options)
        return
    for name in options.trials or TRIALS:
        print(compare(options, name), flush=True)


if __name__ == "__main__":
    main()
