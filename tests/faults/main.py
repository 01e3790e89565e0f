"""Breaks a cluster of real brokers under load, and checks what its clients saw."""

import argparse
import itertools
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import faults
from cluster import Cluster
from history import FINAL, KINDS, History
from hosts import SERVERS, wait_until

HERE = Path(__file__).parent
ROLES = (*KINDS, "reader")


def parse_options():
    parser = argparse.ArgumentParser(prog="tests/faults/run", description=__doc__)
    parser.add_argument("binary", type=lambda path: Path(path).resolve(), help="corelog")
    parser.add_argument(
        "--seconds", type=float, default=0, help="go on for this long, beyond each fault once"
    )
    parser.add_argument("--longest", type=float, default=8, help="seconds that a fault may last")
    parser.add_argument("--faults", nargs="+", choices=faults.ALL, default=list(faults.ALL), metavar="FAULT")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32), help="of the faults")
    parser.add_argument("--dir", default=HERE.parent.parent / "target", help="where the disks and logs go")
    parser.add_argument("--go-clients", help=argparse.SUPPRESS)
    return parser.parse_args()


class Client:
    def __init__(self, command, role, name, directory):
        self.name, self.history = f"{name}-{role}", directory / f"{name}-{role}.history"
        with self.history.open("w") as out, self.history.with_suffix(".log").open("w") as log:
            self.process = subprocess.Popen(
                [*command, SERVERS, role], stdin=subprocess.PIPE, stdout=out, stderr=log
            )

    def check(self):
        if self.process.poll():
            raise RuntimeError(f"{self.name} failed: see {self.history.with_suffix('.log')}")

    def finish(self):
        self.process.stdin.close()
        self.process.wait(300)
        self.check()


def wait_for_progress(clients):
    sizes = {client: client.history.stat().st_size for client in clients}
    for client, size in sizes.items():

        def has_grown(client=client, size=size):
            client.check()
            return client.history.stat().st_size > size

        wait_until(f"{client.name} makes progress", has_grown)


def schedule(options):
    """Rounds of faults. One of the network often joins one of a machine."""
    chosen, deadline = [faults.ALL[name] for name in options.faults], time.monotonic() + options.seconds
    network = [fault for fault in chosen if fault in faults.NETWORK]
    for lap in itertools.count():
        for fault in random.sample(chosen, len(chosen)):
            if lap and time.monotonic() > deadline:
                return
            is_joined = network and fault not in network and random.random() < 0.4
            yield [random.choice(network), fault] if is_joined else [fault]


def break_things(options, cluster, clients):
    counts = Counter()
    for together in schedule(options):
        # Other faults may strike while the cluster is still recovering from the last.
        if together[-1] in faults.DESTRUCTIVE or random.random() < 0.4:
            cluster.wait_until_whole()
            wait_for_progress(clients)
        with ExitStack() as stack:
            for fault in together:
                victim, *others = random.sample(cluster.hosts, 3)
                print(time.strftime("%T", time.gmtime()), fault.__name__, victim, flush=True)
                stack.enter_context(fault(cluster, victim, others))
                counts[f"faults of the kind {fault.__name__}"] += 1
            time.sleep(random.uniform(0.1, 1) * options.longest)
        cluster.start()
        time.sleep(random.uniform(0, 0.5) * options.longest)
    return counts


def main():
    options = parse_options()
    random.seed(options.seed)
    Path(options.dir).mkdir(parents=True, exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix="faults-", dir=options.dir))
    print(
        f"Seed {options.seed}. If this fails, the disks, logs and histories stay in {directory}.", flush=True
    )
    cluster = Cluster(options.binary, directory)
    librdkafka = [sys.executable, "-B", HERE / "librdkafka.py"]
    commands = {"librdkafka": librdkafka, "franz-go": [options.go_clients, "history"]}
    clients = [Client(command, role, name, directory) for name, command in commands.items() for role in ROLES]
    wait_for_progress(clients)

    counts = break_things(options, cluster, clients)
    cluster.wait_until_whole()
    wait_for_progress(clients)
    for client in clients:
        client.finish()
    # Markers are written after a commit has been answered.
    wait_until("no transaction is open", cluster.has_no_open_transaction)
    clients.append(Client(librdkafka, FINAL, "librdkafka", directory))
    clients[-1].finish()
    cluster.wait_until_whole()

    history = History(line for client in clients for line in client.history.read_text().splitlines())
    for what, count in sorted((counts + history.counts()).items()):
        print(f"{count:>10,} {what}")
    anomalies = [*history.anomalies(), *cluster.stop_and_compare()]
    for kind, description in anomalies[:50]:
        print(f"{kind}: {description}")
    if anomalies:
        sys.exit(f"Anomalies: {dict(Counter(kind for kind, _ in anomalies))}")
    print("No anomaly.")
    for host in cluster.hosts:
        host.unmount()
    shutil.rmtree(directory)


main()
