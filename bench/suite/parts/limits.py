"""What the machine can do with no broker in the way. Each limit is a turn in the part that it bounds."""

import math
import mmap
import multiprocessing
import os
import select
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from .. import SuiteError
from ..machine import Cores, pinned
from ..model import Run, Turn
from ..rig import Rig

BLOCK_BYTES = 4096
TRANSFER_BYTES = 1 << 20
DEPTHS = (4, 16, 64)
# The depths take turns at this many transfers, so that all meet a disk that changes speed in the same states.
STINT_TRANSFERS = 256
SYNCHRONOUS = os.O_WRONLY | os.O_CREAT | os.O_DSYNC
SEND_BYTES = 256 << 10
MESSAGE_BYTES = 1024
# The quiet workload's pace, so that both pay for waking an idle core.
PAUSE_SECONDS = 0.001
# The latency workload's requests.
SCHEDULED_RATE, SCHEDULED_BYTES = 2500, 8192
FIGURES = {
    "write_megabytes_per_second": "Synchronous direct writes of 1 MiB at the best depth, MB/s",
    **{f"write_{depth}_megabytes_per_second": f"The same, {depth} at a time" for depth in DEPTHS},
    "written_gigabytes": "Written for that, GB",
    "read_megabytes_per_second": "Direct reads of 1 MiB at the best depth, MB/s",
    **{f"read_{depth}_megabytes_per_second": f"The same, {depth} at a time" for depth in DEPTHS},
    "loopback_megabytes_per_second": "One loopback connection between the two cores, MB/s",
    "ack_p50_ms": "One round trip and one synchronous write, p50, ms",
    "ack_p99_ms": "The same, p99, ms",
    "ack_p99_9_ms": "The same, p99.9, ms",
    "ack_max_ms": "The same, longest, ms",
}


def disk_writes(rig: Rig, turn: Turn) -> Run:
    """For as long as a run of bulk, since a disk may be fast only at first."""
    options = rig.options
    buffer, size = aligned_random(TRANSFER_BYTES), whole_transfers(options.max_gb * 1e9)
    with opened(rig.scratch / "limit", SYNCHRONOUS) as file, pinned(rig.cores.shared().broker):
        os.posix_fallocate(file, 0, size)
        seconds = options.warmup + options.duration
        figures, written = by_depth("write", lambda offset: os.pwrite(file, buffer, offset), size, seconds)
    return Run(turn, figures | {"written_gigabytes": written / 1e9})


def disk_reads(rig: Rig, turn: Turn, size_bytes: int) -> Run:
    """Of a file that has just been written, as a backlog has."""
    buffer, size = aligned_random(TRANSFER_BYTES), whole_transfers(size_bytes)
    with opened(rig.scratch / "limit", os.O_RDWR | os.O_CREAT) as file, pinned(rig.cores.shared().broker):
        os.posix_fallocate(file, 0, size)
        by_depth("write", lambda offset: os.pwrite(file, buffer, offset), size)
        os.fdatasync(file)
        return Run(turn, by_depth("read", lambda offset: os.preadv(file, [buffer], offset), size)[0])


def loopback(rig: Rig, turn: Turn) -> Run:
    rate = loopback_bytes_per_second(rig.cores, rig.options.warmup)
    return Run(turn, {"loopback_megabytes_per_second": rate / 1e6})


def round_trips(rig: Rig, turn: Turn) -> Run:
    return run_of_trips(
        turn, synced_round_trips_ms(rig.scratch / "limit", rig.cores, rig.options.short_duration)
    )


def scheduled_round_trips(rig: Rig, turn: Turn) -> Run:
    return run_of_trips(
        turn, scheduled_round_trips_ms(rig.scratch / "limit", rig.cores, rig.options.duration)
    )


def run_of_trips(turn: Turn, trips_ms: list[float]) -> Run:
    """Named as a broker's figures are, so that they stand beside them."""
    trips_ms = sorted(trips_ms)
    ranks = {"p50": 0.5, "p99": 0.99, "p99_9": 0.999, "max": 1}
    return Run(
        turn,
        {f"ack_{name}_ms": trips_ms[math.ceil(len(trips_ms) * rank) - 1] for name, rank in ranks.items()},
    )


def whole_transfers(size_bytes: float) -> int:
    return max(len(DEPTHS), int(size_bytes // TRANSFER_BYTES)) * TRANSFER_BYTES


def by_depth(
    verb: str, transfer: Callable[[int], int], size: int, seconds: float = math.inf
) -> tuple[dict[str, float], int]:
    """Goes through a file, to its end or until the time is up. Gives each depth's rate, and the bytes moved."""
    offsets, end = range(0, size, TRANSFER_BYTES), time.monotonic() + seconds
    stint = min(STINT_TRANSFERS, len(offsets) // len(DEPTHS))
    moved, spent = dict.fromkeys(DEPTHS, 0), dict.fromkeys(DEPTHS, 0.0)

    def work(remaining: Iterator[int]) -> int:
        return sum(map(transfer, remaining))

    with ThreadPoolExecutor(max(DEPTHS)) as pool:
        for index in range(len(offsets) // stint):
            depth, start = DEPTHS[index % len(DEPTHS)], time.monotonic()
            if index >= len(DEPTHS) and start > end:
                break
            moved[depth] += sum(pool.map(work, [iter(offsets[index * stint :][:stint])] * depth))
            spent[depth] += time.monotonic() - start
    rates = {f"{verb}_{depth}_megabytes_per_second": moved[depth] / spent[depth] / 1e6 for depth in DEPTHS}
    return {f"{verb}_megabytes_per_second": max(rates.values())} | rates, sum(moved.values())


@contextmanager
def opened(path: Path, flags: int) -> Iterator[int]:
    """For direct I/O. The file goes when it is closed."""
    descriptor = os.open(path, flags | os.O_DIRECT)
    try:
        path.unlink()
        yield descriptor
    finally:
        os.close(descriptor)


def aligned_random(size: int) -> mmap.mmap:
    buffer = mmap.mmap(-1, size)
    buffer.write(os.urandom(size))
    return buffer


@contextmanager
def connected_to(serve: Callable[[socket.socket], None], cores: Cores) -> Iterator[socket.socket]:
    """A loopback connection from the generator's core to a process on the broker's."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection(listener.getsockname())
        server, _ = listener.accept()
    for end in (client, server):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    peer = multiprocessing.get_context("fork").Process(target=serve, args=(server,), daemon=True)
    with pinned(cores.broker), server:
        peer.start()
    with pinned(cores.generator), client:
        yield client
        client.shutdown(socket.SHUT_WR)
        peer.join()


def loopback_bytes_per_second(cores: Cores, seconds: float) -> float:
    buffer = bytearray(SEND_BYTES)

    def discard(server: socket.socket) -> None:
        while server.recv_into(buffer):
            pass

    with connected_to(discard, cores) as client:
        start, sent = time.monotonic(), 0
        while time.monotonic() < start + seconds:
            sent += client.send(buffer)
    return sent / (time.monotonic() - start)


def synced_round_trips_ms(path: Path, cores: Cores, seconds: float) -> list[float]:
    """The least that a durable acknowledgement costs: a request, one block overwritten, a reply."""

    def acknowledge(server: socket.socket) -> None:
        block, offset = aligned_random(BLOCK_BYTES), 0
        while server.recv(MESSAGE_BYTES, socket.MSG_WAITALL):
            offset = (offset + os.pwrite(descriptor, block, offset)) % TRANSFER_BYTES
            server.sendall(b"!")

    trips_ms: list[float] = []
    with opened(path, SYNCHRONOUS) as descriptor:
        os.pwrite(descriptor, aligned_random(TRANSFER_BYTES), 0)
        with connected_to(acknowledge, cores) as client:
            end = time.monotonic() + seconds
            while not trips_ms or time.monotonic() < end:
                time.sleep(PAUSE_SECONDS)
                start = time.monotonic()
                client.sendall(bytes(MESSAGE_BYTES))
                client.recv(1)
                trips_ms.append((time.monotonic() - start) * 1e3)
    return trips_ms


def scheduled_round_trips_ms(path: Path, cores: Cores, seconds: float) -> list[float]:
    """Timed from when each was due. The requests that have gathered share a write, and each gets a byte."""

    def acknowledge(server: socket.socket) -> None:
        buffer, held = memoryview(aligned_random(TRANSFER_BYTES)), 0
        while received := server.recv_into(buffer[held:]):
            whole, held = divmod(held + received, SCHEDULED_BYTES)
            if whole:
                os.pwrite(descriptor, buffer[: whole * SCHEDULED_BYTES], 0)
                server.sendall(bytes(whole))

    trips_ms: list[float] = []
    request, count, sent = bytes(SCHEDULED_BYTES), math.ceil(seconds * SCHEDULED_RATE), 0
    with opened(path, SYNCHRONOUS) as descriptor:
        os.pwrite(descriptor, aligned_random(TRANSFER_BYTES), 0)
        with connected_to(acknowledge, cores) as client:
            start = time.monotonic()
            while len(trips_ms) < count:
                wait = max(0, start + sent / SCHEDULED_RATE - time.monotonic()) if sent < count else None
                if not select.select([client], [], [], wait)[0]:
                    client.sendall(request)
                    sent += 1
                    continue
                if not (answers := client.recv(count)):
                    raise SuiteError("the process that answers the round trips has ended")
                answered, elapsed = len(trips_ms), time.monotonic() - start
                trips_ms += [1e3 * (elapsed - (answered + n) / SCHEDULED_RATE) for n in range(len(answers))]
    return trips_ms
