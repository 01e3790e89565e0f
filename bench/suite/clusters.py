"""Three nodes of Kafka or of corelog, each both broker and controller, and taking turns at measuring them."""

import os
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Self

from . import SuiteError, protocol
from .brokers import PROMPT_DELETION, Broker, Corelog, Kafka, check_port_is_free
from .machine import pinned, settle, time_limit, wait_until
from .rig import Rig
from .rounds import Run

NODES = 3
REPLICATED = {"replication_factor": NODES, "min_isr": 2}
# Longer than Kafka takes to notice that its timers ran out while it was frozen.
THAW_SECONDS = 3
# A workload, a broker and a round.
Turn = tuple[str, str, int]


class Cluster:
    def __init__(
        self, nodes: Sequence[Broker], controller_offset: int, overrides: tuple[str, ...] = ()
    ) -> None:
        """Node ids count from 1. A node's ports run from its own to its controller's."""
        self.nodes, self.controller_offset = nodes, controller_offset
        self.is_frozen = False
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
        ports = [rig.options.port + 4 + 2 * index for index in range(NODES)]
        return Cluster([Kafka(rig.scratch, port, rig.cores.broker) for port in ports], 1, PROMPT_DELETION)

    @staticmethod
    def of_corelog(rig: Rig) -> "Cluster":
        ports = [rig.options.port + 10 + 3 * index for index in range(NODES)]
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
            yield self

    def make_ready(self) -> None:
        """Thaws it, starts the last victim again, and waits until each node knows of the others."""
        thawed_at = time.monotonic() + (THAW_SECONDS if self.is_frozen else 0)
        self.set_frozen(False)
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

    def set_frozen(self, is_frozen: bool) -> None:
        self.is_frozen = is_frozen
        for node in self.nodes:
            node.process.send_signal(signal.SIGSTOP if is_frozen else signal.SIGCONT)

    def signal_quorum_leader(self, number: signal.Signals) -> None:
        self.victim = self.nodes[protocol.quorum_leader(self.nodes[0].port) - 1]
        os.kill(self.victim.process.pid, number)

    def await_deletion(self) -> None:
        wait_until(
            "Kafka to delete the run's files",
            lambda: not any(any(node.directory.glob("data/corelog-bench-*")) for node in self.nodes),
        )


def turns(rig: Rig, workloads: Sequence[str]) -> list[Turn]:
    """The order of the brokers reverses each round."""
    names = [name for name in rig.options.brokers if name in ("kafka", "corelog")]
    return [
        (workload, name, round_number)
        for round_number in range(1, rig.options.rounds + 1)
        for name in names[:: 1 if round_number % 2 else -1]
        for workload in workloads
    ]


def take_turns(
    rig: Rig,
    wanted: list[Turn],
    warm: Callable[[Rig, Cluster], None],
    measure: Callable[[Rig, Cluster, Turn], Run],
) -> list[Run]:
    """Measures with everything on both cores. One Kafka cluster serves all its turns, and is frozen during
    corelog's. A run that fails is recorded as such, and the turns that would fail as it did are left out."""
    rig = replace(rig, cores=rig.cores.shared())
    runs: list[Run] = []
    kafka: Cluster | None = None
    with pinned(rig.cores.generator), ExitStack() as kafka_life:
        while wanted:
            turn, *wanted = wanted
            workload, name, round_number = turn
            if kafka and name != "kafka":
                kafka.set_frozen(True)
            settle(rig.scratch)
            cluster = (kafka or Cluster.of_kafka(rig)) if name == "kafka" else Cluster.of_corelog(rig)
            with ExitStack() as corelog_life:
                try:
                    with time_limit(rig.options.time_limit):
                        if cluster is not kafka:
                            (kafka_life if name == "kafka" else corelog_life).enter_context(cluster.running())
                        cluster.make_ready()
                        if name == "kafka" and not kafka:
                            kafka = cluster
                            warm(rig, kafka)
                        runs.append(measure(rig, cluster, turn))
                except (SuiteError, OSError) as error:
                    print(f"round {round_number}  {workload}  {name} FAILED: {error}", flush=True)
                    print(*(node.log_end() for node in cluster.nodes), sep="\n", flush=True)
                    runs.append(Run(workload, name, round_number, {}, ["failed"], str(error).splitlines()[0]))
                    wanted = [
                        turn for turn in wanted if turn[1] != name or name != "kafka" and turn[0] != workload
                    ]
            if all(turn[1] != "kafka" for turn in wanted):
                kafka_life.close()
                kafka = None
    return runs
