"""Group members that cost almost nothing, so that what is timed is the broker. For a broker of one node."""

import asyncio
import io
import select
import socket
import struct
import time
import uuid
from abc import ABC, abstractmethod
from contextlib import ExitStack

from .. import SuiteError
from ..brokers import TOPIC_PREFIX
from ..machine import PATIENCE_SECONDS
from ..protocol import frame, string

TOPIC = f"{TOPIC_PREFIX}members"
MEMBERS = 100
HEARTBEAT_SECONDS = 0.05
SESSION_MS = 1_800_000
OFFSET_COMMIT, JOIN_GROUP, HEARTBEAT, LEAVE_GROUP, SYNC_GROUP, CONSUMER_HEARTBEAT = 8, 11, 12, 13, 14, 68
ILLEGAL_GENERATION, REBALANCE_IN_PROGRESS, MEMBER_ID_REQUIRED = 22, 27, 79


class Reply(io.BytesIO):
    def number(self, size: int) -> int:
        return int.from_bytes(self.read(size), "big", signed=True)

    def text(self) -> str:
        return self.read(max(0, self.number(2))).decode()

    def count(self) -> int:
        """The length of a compact string or array. Null counts as empty."""
        value = shift = 0
        while (byte := self.read(1)[0]) & 0x80:
            value, shift = value | (byte & 0x7F) << shift, shift + 7
        return max(0, (value | byte << shift) - 1)

    def succeeded(self, *passing: int) -> bool:
        """Reads the throttle time and the error code."""
        self.number(4)
        if (error := self.number(2)) and error not in passing:
            raise SuiteError(f"a group member got error {error}")
        return not error


def sized(data: bytes) -> bytes:
    return struct.pack(">i", len(data)) + data


def compact(text: str) -> bytes:
    """Of under 127 bytes."""
    return bytes([len(text) + 1]) + text.encode()


class Member(ABC):
    def __init__(self, group: str, streams: tuple[asyncio.StreamReader, asyncio.StreamWriter]) -> None:
        self.group, (self.reader, self.writer) = group, streams
        self.id, self.generation = "", 0
        self.partitions: list[int] = []

    async def call(self, api: int, version: int, body: bytes) -> Reply:
        self.writer.write(frame(api, version, body))
        size = int.from_bytes(await self.reader.readexactly(4), "big")
        return Reply((await self.reader.readexactly(size))[4:])

    @abstractmethod
    async def step(self) -> bool:
        """One exchange. True if the member has nothing to do until its next heartbeat."""

    @abstractmethod
    async def leave(self) -> None: ...


class ClassicMember(Member):
    """Rebalances eagerly."""

    def identity(self) -> bytes:
        return string(self.group) + struct.pack(">i", self.generation) + string(self.id)

    async def step(self) -> bool:
        if not self.partitions:
            return await self.join()
        reply = await self.call(HEARTBEAT, 2, self.identity())
        if not reply.succeeded(REBALANCE_IN_PROGRESS, ILLEGAL_GENERATION):
            self.partitions = []
        return bool(self.partitions)

    async def join(self) -> bool:
        subscription = struct.pack(">hi", 0, 1) + string(TOPIC) + sized(b"")
        protocols = string("consumer") + struct.pack(">i", 1) + string("range") + sized(subscription)
        timeouts = struct.pack(">ii", SESSION_MS, SESSION_MS)
        reply = await self.call(JOIN_GROUP, 4, string(self.group) + timeouts + string(self.id) + protocols)
        joined = reply.succeeded(MEMBER_ID_REQUIRED, REBALANCE_IN_PROGRESS)
        self.generation, _, _, given_id = reply.number(4), reply.text(), reply.text(), reply.text()
        self.id = given_id or self.id
        if not joined:
            return False
        followers = reply.number(4)
        assignments = struct.pack(">i", followers)
        for rank in range(followers):
            member, _ = reply.text(), reply.read(reply.number(4))
            share = range(rank, MEMBERS, followers)
            partitions = struct.pack(f">i{len(share)}i", len(share), *share)
            assignments += string(member) + sized(
                struct.pack(">hi", 0, 1) + string(TOPIC) + partitions + sized(b"")
            )
        reply = await self.call(SYNC_GROUP, 2, self.identity() + assignments)
        if reply.succeeded(REBALANCE_IN_PROGRESS, ILLEGAL_GENERATION):
            reply.read(4 + 2 + 4 + len(string(TOPIC)))
            self.partitions = [reply.number(4) for _ in range(reply.number(4))]
        return bool(self.partitions)

    async def leave(self) -> None:
        (await self.call(LEAVE_GROUP, 2, string(self.group) + string(self.id))).succeeded()

    def commit_request(self) -> bytes:
        """Its last ten bytes are the offset and an empty metadata string."""
        topics = struct.pack(">i", 1) + string(TOPIC) + struct.pack(">iiq", 1, self.partitions[0], 0)
        return frame(OFFSET_COMMIT, 5, self.identity() + topics + string(""))


class ConsumerMember(Member):
    """Of the consumer protocol (KIP-848), with the broker's default assignor."""

    topic_id = b""
    has_news = False

    def request(self, epoch: int, owned: bytes) -> bytes:
        subscription = b"\2" + compact(TOPIC) if epoch == 0 else b"\0"
        timeout = struct.pack(">i", SESSION_MS if epoch == 0 else -1)
        # Zeros are null fields and empty lists of tagged fields. The first ends the flexible header.
        head = b"\0" + compact(self.group) + compact(self.id) + struct.pack(">i", epoch) + b"\0\0"
        return head + timeout + subscription + b"\0\0" + owned + b"\0"

    async def step(self) -> bool:
        self.id = self.id or uuid.uuid4().hex
        owned = b"\1" if self.generation == 0 or self.has_news else b"\0"
        if self.has_news and (count := len(self.partitions)):
            owned = b"\2" + self.topic_id + struct.pack(f">B{count}i", count + 1, *self.partitions) + b"\0"
        reply = await self.call(CONSUMER_HEARTBEAT, 1, self.request(self.generation, owned))
        reply.read(1)
        reply.succeeded()
        _message, _member_id = reply.read(reply.count()), reply.read(reply.count())
        self.generation, _interval = reply.number(4), reply.number(4)
        assigned = self.partitions
        if reply.number(1) > 0:
            assigned = []
            if reply.count():
                self.topic_id = reply.read(16)
                assigned = sorted(reply.number(4) for _ in range(reply.count()))
        self.has_news, self.partitions = assigned != self.partitions, assigned
        return not self.has_news

    async def leave(self) -> None:
        reply = await self.call(CONSUMER_HEARTBEAT, 1, self.request(-1, b"\0"))
        reply.read(1)
        reply.succeeded()


async def settle(members: list[Member]) -> float:
    """The seconds from when all start to join until each owns one partition, and no two the same."""
    start, seconds = time.monotonic(), 0.0

    async def take_part(member: Member) -> None:
        nonlocal seconds
        while not seconds:
            before = member.partitions
            is_idle = await member.step()
            if member.partitions != before and not seconds and is_settled(members):
                seconds = time.monotonic() - start
            if is_idle:
                await asyncio.sleep(HEARTBEAT_SECONDS)

    await asyncio.gather(*map(take_part, members))
    return seconds


def is_settled(members: list[Member]) -> bool:
    has_one_each = all(len(member.partitions) == 1 for member in members)
    return has_one_each and len({member.partitions[0] for member in members}) == MEMBERS


def commit(port: int, members: list[ClassicMember], seconds: float, offsets: list[int]) -> int:
    """Each member commits its next offset once the last is confirmed. Counts those confirmed in time."""
    requests = [member.commit_request()[:-10] for member in members]
    with ExitStack() as stack, select.epoll() as poller:
        links = {}
        for index in range(len(members)):
            link = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poller.register(link, select.EPOLLIN)
            links[link.fileno()] = (link, index)
        reply_bytes = 4 + 4 + 4 + 4 + len(string(TOPIC)) + 4 + 4 + 2
        pack, confirmed, unanswered = struct.Struct(">qh").pack, 0, len(links)
        end = time.monotonic() + seconds
        for link, index in links.values():
            link.sendall(requests[index] + pack(offsets[index] + 1, 0))
        while unanswered:
            if not (ready := poller.poll(PATIENCE_SECONDS)):
                raise SuiteError("gave up waiting for a commit")
            goes_on = time.monotonic() < end
            for descriptor, _ in ready:
                link, index = links[descriptor]
                reply = link.recv(reply_bytes, socket.MSG_WAITALL)
                if len(reply) != reply_bytes or reply[-2:] != b"\0\0":
                    raise SuiteError(f"a commit failed: the reply is {reply.hex() or 'missing'}")
                offsets[index] += 1
                if goes_on:
                    confirmed += 1
                    link.sendall(requests[index] + pack(offsets[index] + 1, 0))
                else:
                    unanswered -= 1
    return confirmed
