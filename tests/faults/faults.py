"""Each fault is a context: entering it does the harm, and leaving it undoes what can be undone.

Brokers that a fault ends are started again by its caller.
"""

import os
import random
from contextlib import contextmanager
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

from hosts import CLIENTS, run


@contextmanager
def dropping(rules):
    for host, own in rules.items():
        host.drop(*own)
    yield
    for host in rules:
        host.drop()


def from_(*addresses):
    return [f"ip saddr {address}" for address in addresses]


def isolate(cluster, victim, others):
    """From the other brokers, and perhaps from the clients."""
    cut_off = [other.address for other in others] + random.choice([[], [CLIENTS]])
    return dropping({victim: from_(*cut_off), **{other: from_(victim.address) for other in others}})


def cut_one_link(cluster, victim, others):
    return dropping({victim: from_(others[0].address), others[0]: from_(victim.address)})


def one_way(cluster, victim, others):
    """It hears no other broker, or none hears it."""
    deaf = {victim: from_(*(other.address for other in others))}
    return dropping(random.choice([deaf, {other: from_(victim.address) for other in others}]))


def refuse_calls(cluster, victim, others):
    """Its own connections work, and those that other brokers open to it do not."""
    return dropping({victim: [f"ip saddr {other.address} tcp dport < 32768" for other in others]})


def lose_packets(cluster, victim, others):
    rule = f"numgen random mod 100 < {random.choice([5, 20, 40])}"
    return dropping({host: [rule] for host in cluster.hosts})


@contextmanager
def pause(cluster, victim, others):
    process = victim.process
    process.send_signal(SIGSTOP)
    yield
    process.send_signal(SIGCONT)


@contextmanager
def stop(cluster, victim, others):
    victim.end(SIGTERM)
    yield


@contextmanager
def kill(cluster, victim, others):
    victim.end(SIGKILL)
    yield


@contextmanager
def kill_all(cluster, victim, others):
    for host in cluster.hosts:
        host.end(SIGKILL)
    yield


@contextmanager
def cut_all_power(cluster, victim, others):
    for host in cluster.hosts:
        host.fail_disk()
    for host in cluster.hosts:
        host.end(SIGKILL)
        host.remount()
    yield


@contextmanager
def io_errors(cluster, victim, others):
    victim.fail_disk()
    yield
    victim.end(SIGKILL)
    victim.remount()


@contextmanager
def fill_disk(cluster, victim, others):
    victim.may_exit = True
    ballast, free = victim.mount / "ballast", os.statvfs(victim.mount)
    with ballast.open("w") as file:
        try:
            left_bytes = random.choice([0, 4 << 20, 40 << 20])
            os.posix_fallocate(file.fileno(), 0, free.f_bavail * free.f_frsize - left_bytes)
        except OSError as error:
            print(f"  {error}")
    yield
    ballast.unlink()
    run("sync", "--file-system", victim.mount)


@contextmanager
def wipe_disk(cluster, victim, others):
    victim.end(SIGKILL)
    victim.unmount()
    victim.new_disk()
    yield


@contextmanager
def flip_bytes(cluster, victim, others):
    """In what a checkpoint covers. Later damage to the only copy on a disk cannot be told from a torn write."""
    victim.end(SIGTERM)
    segments = [path for place in cluster.partitions(victim) for path in place.glob("*.log")]
    segment = random.choice([path for path in segments if path.stat().st_size])
    with segment.open("r+b") as file:
        size_bytes = segment.stat().st_size
        position = random.randrange(size_bytes)
        sound = os.pread(file.fileno(), random.choice([1, 1, 20, 5000]), position)
        os.pwrite(file.fileno(), bytes(byte ^ random.randrange(1, 256) for byte in sound), position)
        os.fsync(file.fileno())
    print(f"  {len(sound)} bytes at {position} of {segment}")
    cluster.expect_repair(victim)
    yield


NETWORK = [isolate, cut_one_link, one_way, refuse_calls, lose_packets]
MACHINE = [pause, stop, kill, kill_all, cut_all_power, io_errors, fill_disk]
# These destroy one copy, so the cluster has to be whole before each.
DESTRUCTIVE = [wipe_disk, flip_bytes]
ALL = {fault.__name__.replace("_", "-"): fault for fault in NETWORK + MACHINE + DESTRUCTIVE}
