"""The Kafka requests that the suite sends itself, where starting a client would disturb what is timed."""

import socket
import struct
from collections.abc import Sequence
from typing import NamedTuple

from . import SuiteError
from .machine import PATIENCE_SECONDS

LIST_OFFSETS, METADATA, API_VERSIONS, CREATE_TOPICS, DELETE_TOPICS, DESCRIBE_QUORUM = 2, 3, 18, 19, 20, 55
CREATE_ACLS = 30
LATEST, EARLIEST = -1, -2
UNKNOWN_TOPIC = 3


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def frame(api: int, version: int, body: bytes) -> bytes:
    request = struct.pack(">hhi", api, version, 0) + string("regenerate") + body
    return struct.pack(">i", len(request)) + request


def call(port: int, api: int, version: int, body: bytes) -> bytes:
    """The reply's body. Raises ConnectionError while the broker is not serving."""
    with socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS) as connection:
        return exchange(connection, api, version, body)


def exchange(connection: socket.socket, api: int, version: int, body: bytes) -> bytes:
    connection.sendall(frame(api, version, body))
    with connection.makefile("rb") as replies:
        size = int.from_bytes(replies.read(4), "big")
        reply = replies.read(size)
    if not reply or len(reply) < size:
        raise ConnectionError("the broker closed the connection")
    return reply[4:]


def answers(port: int) -> bool:
    try:
        return bool(call(port, API_VERSIONS, 0, b""))
    except ConnectionError:
        return False


def count_nodes(port: int) -> int:
    """Those that Metadata lists, or 0 while the broker is not serving."""
    try:
        return int.from_bytes(call(port, METADATA, 4, struct.pack(">i?", 0, False))[4:8], "big")
    except ConnectionError:
        return 0


def quorum_leader(port: int) -> int:
    """DescribeQuorum has only the compact encoding: lengths are one too high, and a zero ends each part."""
    name = b"__cluster_metadata"
    partition = bytes([2, len(name) + 1]) + name + b"\2" + struct.pack(">i", 0)
    reply = call(port, DESCRIBE_QUORUM, 0, b"\0" + partition + b"\0\0\0")
    head = b"\0\0\0" + partition + b"\0\0"
    leader = int.from_bytes(reply[len(head) :][:4], "big", signed=True)
    if not reply.startswith(head) or leader < 1:
        raise SuiteError(f"DescribeQuorum names no leader: its reply begins {reply[:40].hex()}")
    return leader


def create_topic(port: int, topic: str, partitions: int) -> None:
    wanted = string(topic) + struct.pack(">ihii", partitions, 1, 0, 0)
    body = struct.pack(">i", 1) + wanted + struct.pack(">i?", PATIENCE_SECONDS * 1000, False)
    (error,) = struct.unpack_from(">h", call(port, CREATE_TOPICS, 2, body), 8 + len(string(topic)))
    if error:
        raise SuiteError(f"creating {partitions} partitions failed with error {error}")


def delete_topic(port: int, topic: str) -> None:
    body = struct.pack(">i", 1) + string(topic) + struct.pack(">i", PATIENCE_SECONDS * 1000)
    (error,) = struct.unpack_from(">h", call(port, DELETE_TOPICS, 1, body), 8 + len(string(topic)))
    # Kafka can still list a topic that the generator has just deleted.
    if error not in (0, UNKNOWN_TOPIC):
        raise SuiteError(f"deleting {topic} failed with error {error}")


class Grant(NamedTuple):
    """An ACL that allows an operation on topics, from any host."""

    user: str
    operation: int
    topic: str
    is_prefix: bool

    def encode(self) -> bytes:
        topics = b"\2" + string(self.topic) + (b"\4" if self.is_prefix else b"\3")
        return topics + string(f"User:{self.user}") + string("*") + bytes([self.operation, 3])


def create_acls(port: int, grants: Sequence[Grant]) -> None:
    body = struct.pack(">i", len(grants)) + b"".join(grant.encode() for grant in grants)
    results = call(port, CREATE_ACLS, 1, body)[8:]
    # Each is an error code and a message, which on success is null or empty.
    if len(results) != 4 * len(grants) or any(error for error, _ in struct.iter_unpack(">hh", results)):
        raise SuiteError(f"creating ACLs failed: the results begin {results[:100]!r}")


def offsets(port: int, topic: str, partitions: int, which: int) -> list[int]:
    """Of the partitions that are served."""
    head = struct.pack(">i", 1) + string(topic) + struct.pack(">i", partitions)
    wanted = b"".join(struct.pack(">iq", index, which) for index in range(partitions))
    reply = call(port, LIST_OFFSETS, 1, struct.pack(">i", -1) + head + wanted)
    return [offset for _, error, _, offset in struct.iter_unpack(">ihqq", reply[len(head) :]) if not error]


def count_records(port: int, topic: str, partitions: int) -> int | None:
    """The sum of the end offsets, or None until every partition is served."""
    ends = offsets(port, topic, partitions, LATEST)
    return sum(ends) if len(ends) == partitions else None
