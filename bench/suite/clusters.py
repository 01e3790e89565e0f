"""Three nodes of Kafka or of corelog, each both broker and controller."""

import os
import shutil
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Self

from . import SuiteError, protocol
from .brokers import PROMPT_DELETION, Broker, Corelog, Kafka, check_port_is_free
from .machine import wait_until
from .rig import CORELOG_CLUSTER_PORT, KAFKA_CLUSTER_PORT, Rig, milliseconds

NODES = 3
KEPT_CLUSTER = "kafka cluster"
WARMING_WORKLOADS = ("replicated-bulk", "replicated-latency")
METHOD = (
    "Three nodes, each broker and controller, share the two cores with the generator; corelog has two shards "
    "on each. The replication factor is 3 and min ISR 2, and producers are idempotent."
)
# Longer than Kafka takes to notice that its timers ran out while it was frozen.
THAW_SECONDS = 3


class Cluster:
    def __init__(
        self, nodes: Sequence[Broker], controller_offset: int, overrides: tuple[str, ...] = ()
    ) -> None:
        """Node ids count from 1. A node's ports run from its own to its controller's."""
        self.nodes, self.controller_offset = nodes, controller_offset
        self.frozen_at: float | None = None
        self.victim: Broker | None = None
        controllers = [f"127.0.0.1:{node.port + controller_offset}" for node in nodes]
        voters = ",".join(f"{index + 1}@{address}" for index, address in enumerate(controllers))
        for index, node in enumerate(nodes):
            node.directory = node.directory.with_name(f"{node.directory.name}-{index + 1}")
            node.overrides = (
                f"node.id={index + 1}",
                "process.roles=broker,controller",
                f"listeners=PLAINTEXT://127.0.0.1:{node.port},CONTROLLER://{controllers[index]}",
                f"controller.quorum.voters={voters}",
                *overrides,
            )

    @staticmethod
    def of_kafka(rig: Rig) -> "Cluster":
        ports = [rig.options.port + KAFKA_CLUSTER_PORT + 2 * index for index in range(NODES)]
        return Cluster([Kafka(rig.scratch, port, rig.cores.broker) for port in ports], 1, PROMPT_DELETION)

    @staticmethod
    def of_corelog(rig: Rig) -> "Cluster":
        ports = [rig.options.port + CORELOG_CLUSTER_PORT + 3 * index for index in range(NODES)]
        program = rig.binaries / "corelog"
        return Cluster([Corelog(rig.scratch, port, rig.cores.broker, program, "sync") for port in ports], 2)

    @contextmanager
    def running(self) -> Iterator[Self]:
        """Leaving it ends the processes and deletes their data."""
        with ExitStack() as directories, ExitStack() as processes:
            for node in self.nodes:
                for port in range(node.port, node.port + self.controller_offset + 1):
                    check_port_is_free(port)
                node.directory.mkdir()
                directories.callback(shutil.rmtree, node.directory)
                processes.callback(node.kill)
                node.launch()
            with self.showing_logs():
                yield self

    @contextmanager
    def showing_logs(self) -> Iterator[None]:
        try:
            yield
        except SuiteError as error:
            raise SuiteError("\n".join([str(error), *(node.log_end() for node in self.nodes)])) from None

    def make_ready(self) -> None:
        """Thaws it, starts the last victim again, and waits until each node knows of the others."""
        now = time.monotonic()
        thawed_at = now + min(THAW_SECONDS, now - (self.frozen_at or now))
        self.signal_all(signal.SIGCONT)
        if self.victim:
            self.victim.kill()
            self.victim.launch()
            self.victim = None
        time.sleep(max(0, thawed_at - time.monotonic()))
        wait_until("the cluster to form", self.is_whole)

    def is_whole(self) -> bool:
        """Metadata lists a node for each port that serves clients."""
        listed = NODES * self.controller_offset
        alive = all(node.is_alive() for node in self.nodes)
        return alive and all(protocol.count_nodes(node.port) == listed for node in self.nodes)

    def freeze(self) -> None:
        self.frozen_at = time.monotonic()
        self.signal_all(signal.SIGSTOP)

    def signal_all(self, number: signal.Signals) -> None:
        for node in self.nodes:
            node.process.send_signal(number)

    def signal_quorum_leader(self, number: signal.Signals) -> None:
        self.victim = self.nodes[protocol.quorum_leader(self.nodes[0].port) - 1]
        os.kill(self.victim.process.pid, number)

    def await_deletion(self) -> None:
        for node in self.nodes:
            if isinstance(node, Kafka) and node is not self.victim:
                node.await_deletion()


@contextmanager
def serving_cluster(rig: Rig, name: str) -> Iterator[Cluster]:
    """A new cluster of corelog, or the warmed one of Kafka, which is frozen between its runs."""
    if name == "corelog":
        with Cluster.of_corelog(rig).running() as cluster:
            cluster.make_ready()
            yield cluster
        return
    kafka = rig.kept.get(KEPT_CLUSTER, lambda: warmed_kafka(rig))
    try:
        with kafka.showing_logs():
            kafka.make_ready()
            yield kafka
        kafka.freeze()
    except BaseException:
        rig.kept.end(KEPT_CLUSTER)
        raise


@contextmanager
def warmed_kafka(rig: Rig) -> Iterator[Cluster]:
    print(f"  warming Kafka's cluster for {rig.options.kafka_warmup:g} s", flush=True)
    duration = milliseconds(rig.options.kafka_warmup / len(WARMING_WORKLOADS))
    with Cluster.of_kafka(rig).running() as kafka:
        kafka.make_ready()
        for workload in WARMING_WORKLOADS:
            rig.load(kafka.nodes, workload, warmup="0s", duration=duration, catch_up="0s")
            kafka.await_deletion()
        rig.settle()
        yield kafka
