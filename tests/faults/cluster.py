"""The three brokers as one: their topics, their health, and whether their copies agree."""

import hashlib
import json
import subprocess
from signal import SIGTERM

from history import KINDS, PARTITIONS
from hosts import IDS, SERVERS, Host, make_bridge, wait_until

RESTORED = "is restored at offsets"


class Cluster:
    def __init__(self, binary, directory):
        make_bridge()
        self.binary, self.hosts = binary, [Host(number, binary, directory) for number in IDS]
        self.repairs_due = dict.fromkeys(self.hosts, 0)
        self.wait_until_whole()
        for topic in KINDS:
            self.ask("topic", "create", topic, f"--partitions={PARTITIONS}").check_returncode()
        described = (json.loads(self.ask("topic", "describe", topic, "--json").stdout) for topic in KINDS)
        self.topic_ids = [topic["id"] for topic in described]

    def ask(self, *words):
        command = [self.binary, *words, f"--bootstrap-server={SERVERS}", "--timeout=10s"]
        return subprocess.run(command, check=False, capture_output=True, text=True)

    def partitions(self, host):
        names = (f"{topic}-{number}" for topic in self.topic_ids for number in range(PARTITIONS))
        return [host.data / "partitions" / name for name in names]

    def has_no_open_transaction(self):
        listed = self.ask("txn", "list", "--open", "--json")
        return listed.returncode == 0 and not json.loads(listed.stdout)

    def start(self):
        for host in self.hosts:
            host.start()

    def expect_repair(self, host):
        self.repairs_due[host] = host.log.read_text().count(RESTORED) + 1

    def wait_until_whole(self):
        def is_whole():
            self.start()
            return self.ask("cluster", "status", "--check").returncode == 0

        def is_repaired():
            return all(host.log.read_text().count(RESTORED) >= due for host, due in self.repairs_due.items())

        try:
            wait_until("every replica is in sync", is_whole)
            wait_until("the flipped bytes are restored", is_repaired)
        except TimeoutError:
            print(self.ask("cluster", "status").stdout)
            raise

    def stop_and_compare(self):
        """Gives anomalies, as a history does."""
        for host in self.hosts:
            host.end(SIGTERM)
            if "panicked" in host.log.read_text():
                yield "panic", f"see {host.log}"
        for copies in zip(*map(self.partitions, self.hosts), strict=True):
            dumps = [[self.binary, "log", "dump", "--records", copy] for copy in copies]
            if len({hashlib.sha256(subprocess.check_output(dump)).digest() for dump in dumps}) > 1:
                yield "diverged", f"the replicas of {copies[0].name} differ"
