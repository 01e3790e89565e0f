"""What the machine can do with no broker in the way."""

import mmap
import multiprocessing
import os
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .machine import Cores, pinned, settle

BLOCK_BYTES = 4096
WRITE_BYTES = 1 << 20
WRITERS = 4
SEND_BYTES = 256 << 10
MESSAGE_BYTES = 1024
# The quiet workload's pace, so that both pay for waking an idle core.
PAUSE_SECONDS = 0.001
NETWORK_SECONDS = 3.0


@dataclass(frozen=True)
class Limits:
    disk_megabytes_per_second: float
    disk_gigabytes_written: float
    loopback_megabytes_per_second: float
    synced_round_trip_p50_ms: float
    synced_round_trip_p99_ms: float


def measure(directory: Path, cores: Cores, seconds: float, max_bytes: int) -> Limits:
    path = directory / "limits"
    settle(directory)
    trips_ms = synced_round_trips_ms(path, cores, min(seconds, NETWORK_SECONDS))
    loopback = loopback_bytes_per_second(cores, min(seconds, NETWORK_SECONDS))
    with pinned(cores.broker):
        written, elapsed = write_directly(path, seconds, max_bytes)
    path.unlink()
    return Limits(
        disk_megabytes_per_second=written / elapsed / 1e6,
        disk_gigabytes_written=written / 1e9,
        loopback_megabytes_per_second=loopback / 1e6,
        synced_round_trip_p50_ms=statistics.median(trips_ms),
        synced_round_trip_p99_ms=sorted(trips_ms)[len(trips_ms) * 99 // 100],
    )


@contextmanager
def synchronous(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT | os.O_DSYNC)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def aligned_random(size: int) -> mmap.mmap:
    buffer = mmap.mmap(-1, size)
    buffer.write(os.urandom(size))
    return buffer


def write_directly(path: Path, seconds: float, max_bytes: int) -> tuple[int, float]:
    """Bytes written to a preallocated file, and the seconds that they took."""
    buffer = aligned_random(WRITE_BYTES)

    def write(writer: int) -> int:
        written = 0
        for offset in range(writer * WRITE_BYTES, max_bytes, WRITERS * WRITE_BYTES):
            written += os.pwrite(descriptor, buffer, offset)
            if time.monotonic() > start + seconds:
                break
        return written

    with synchronous(path) as descriptor, ThreadPoolExecutor(WRITERS) as pool:
        os.posix_fallocate(descriptor, 0, max_bytes)
        start = time.monotonic()
        return sum(pool.map(write, range(WRITERS))), time.monotonic() - start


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
            offset = (offset + os.pwrite(descriptor, block, offset)) % WRITE_BYTES
            server.sendall(b"!")

    trips_ms: list[float] = []
    with synchronous(path) as descriptor:
        os.pwrite(descriptor, aligned_random(WRITE_BYTES), 0)
        with connected_to(acknowledge, cores) as client:
            end = time.monotonic() + seconds
            while not trips_ms or time.monotonic() < end:
                time.sleep(PAUSE_SECONDS)
                start = time.monotonic()
                client.sendall(bytes(MESSAGE_BYTES))
                client.recv(1)
                trips_ms.append((time.monotonic() - start) * 1e3)
    return trips_ms
