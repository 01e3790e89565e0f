"""Judges what clients saw. A history is lines of words, and each client's lines are in its own order:

    acked TOPIC PARTITION OFFSET WRITER SEQUENCE
    transaction WRITER FIRST_SEQUENCE LAST_SEQUENCE open|committing|committed
    read TOPIC PARTITION OFFSET WRITER SEQUENCE READER

A topic's name is the kind of its writers. A plain writer's retries may double and reorder its records.
librdkafka gives the offset `None` where it infers an acknowledgement from that of a later batch.
Readers start at offset 0 with read_committed, and the one called `final` starts after every writer has ended.
"""

import sys
from collections import Counter, defaultdict
from itertools import pairwise

KINDS = ("plain", "idempotent", "transactional")
PARTITIONS = 4
FINAL = "final"


class History:
    def __init__(self, lines):
        self.acked = []
        # A transaction that is left at `committing` may have ended either way.
        self.transactions = {}
        self.reads = defaultdict(list)
        for line in lines:
            event, *words = map(sys.intern, line.split())
            if event == "transaction":
                writer, first, last, state = words
                self.transactions[writer, int(first), int(last)] = state
                continue
            topic, partition, offset, writer, sequence, *reader = words
            place, record = (topic, int(partition)), (writer, int(sequence))
            if event == "acked":
                self.acked.append((place, None if offset == "None" else int(offset), record))
            elif event == "read":
                self.reads[reader[0], place].append((int(offset), record))
            else:
                raise ValueError(f"not an event: {line}")
        self.logs = defaultdict(dict)
        self.logs.update({place: dict(seen) for (who, place), seen in self.reads.items() if who == FINAL})
        self.states = {
            (writer, sequence): state
            for (writer, first, last), state in self.transactions.items()
            for sequence in range(first, last + 1)
        }

    def anomalies(self):
        """Pairs of a kind and a description."""
        yield from self.of_acknowledgements()
        yield from self.of_transactions()
        for (reader, place), seen in self.reads.items():
            yield from self.of_order(reader, place, seen)
            yield from self.of_agreement(reader, place, seen)

    def of_acknowledgements(self):
        for place, offset, record in self.acked:
            log = self.logs[place]
            is_there = record in log.values() if offset is None else log.get(offset) == record
            if self.states.get(record, "committed") == "committed" and not is_there:
                yield "lost", f"{record} was acknowledged at {offset} of {place}, and is not there"

    def of_transactions(self):
        kept = {record for log in self.logs.values() for record in log.values()}
        for (writer, first, last), state in self.transactions.items():
            found = sum((writer, sequence) in kept for sequence in range(first, last + 1))
            if found <= last - first and (found or state == "committed"):
                yield "torn", f"{found} records are left of {first}-{last} by {writer}, which is {state}"

    def of_order(self, reader, place, seen):
        for (before, _), (offset, _) in pairwise(seen):
            if offset <= before:
                kind = "doubled" if offset == before else "reordered"
                yield kind, f"{reader} read {offset} after {before} of {place}"
        if place[0] == "plain":
            return
        newest, known = {}, set()
        for offset, record in seen:
            writer, sequence = record
            if record in known:
                yield "doubled", f"{reader} read {record} again at {offset} of {place}"
            elif sequence < newest.get(writer, 0):
                yield "reordered", f"{reader} read {record} after {newest[writer]}, at {offset} of {place}"
            known.add(record)
            newest[writer] = max(sequence, newest.get(writer, 0))

    def of_agreement(self, reader, place, seen):
        log = self.logs[place]
        for offset, record in seen:
            if place[0] == "transactional" and self.states.get(record, "open") == "open":
                yield "aborted", f"{reader} read {record} at {offset} of {place}, and nobody committed it"
            elif log.get(offset) != record:
                yield "lost", f"{reader} read {record} at {offset} of {place}, and it is not there"
        offsets = {offset for offset, _ in seen}
        end = max(offsets)
        for offset in log.keys() - offsets:
            if offset < end:
                yield "skipped", f"{reader} passed over {offset} of {place}"

    def counts(self):
        counts = Counter(f"records acknowledged to {writer}" for _, _, (writer, _) in self.acked)
        counts.update(f"transactions {state}" for state in self.transactions.values())
        for (reader, _), seen in self.reads.items():
            counts[f"records read by {reader}"] += len(seen)
        return counts
