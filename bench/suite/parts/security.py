"""What TLS and ACLs cost. The load goes to a secured listener, and the suite's own requests to an open one."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from .. import protocol
from ..brokers import TOPIC_PREFIX, Broker, WarmKafka
from ..figures import TITLES, run_of
from ..model import Part, Run, Source, Target, Turn
from ..protocol import Grant
from ..rig import SECURED_KAFKA_PORT, Result, Rig, milliseconds, output_of
from ..rounds import alternating, lineup, take_turns

WORKLOADS = ("bulk", "small")
CIPHER = "TLS_AES_128_GCM_SHA256"
KEPT = "kafka over TLS"

NONE, FEW, MANY = "no authorizer", "5 ACLs", "10,000 ACLs"
USER = "bench"
READ, WRITE, CREATE, DELETE, DESCRIBE = 3, 4, 5, 6, 8
OWN_GRANTS = [Grant(USER, right, TOPIC_PREFIX, True) for right in (READ, WRITE, CREATE, DELETE, DESCRIBE)]
GRANTS_PER_REQUEST = 1000


def secured_address(broker: Broker) -> str:
    return f"127.0.0.1:{broker.port + (2 if isinstance(broker, WarmKafka) else 1)}"


def load(rig: Rig, broker: Broker, workload: str, turn: Turn | None, client: Path, **flags: object) -> Result:
    flags = {"duration": milliseconds(rig.options.duration), **flags}
    address = secured_address(broker)
    return rig.load(broker, workload, turn, None, bootstrap_server=address, command_config=client, **flags)


def write_client(rig: Rig, *settings: str) -> Path:
    path = rig.scratch / "client.properties"
    path.write_text("\n".join([*settings, ""]))
    return path


def measure_tls(rig: Rig) -> list[Run]:
    key, certificate, store = (rig.scratch / f"{name}.pem" for name in ("key", "certificate", "store"))
    output_of(
        [
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=broker"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
        ]
    )
    store.write_text(key.read_text() + certificate.read_text())
    trust = f"ssl.truststore.location={certificate}"
    client = write_client(rig, "security.protocol=SSL", trust, f"ssl.cipher.suites={CIPHER}")
    settings = ("ssl.keystore.type=PEM", f"ssl.keystore.location={store}")
    turns = [turn for workload in WORKLOADS for turn in lineup(rig, workload)]
    try:
        return take_turns(rig, alternating(rig, turns), partial(over_tls, settings, client))
    finally:
        rig.kept.end(KEPT)


def over_tls(settings: tuple[str, ...], client: Path, rig: Rig, turn: Turn) -> Run:
    if turn.broker.startswith("corelog"):
        corelog = rig.corelog(turn.broker)
        listeners = f"listeners=PLAINTEXT://{corelog.address()},SSL://{secured_address(corelog)}"
        corelog.overrides = (listeners, *settings)
        with corelog.running():
            return run_of(turn, load(rig, corelog, turn.case, turn, client), corelog)
    kafka = rig.kept.get(KEPT, lambda: warmed_kafka(rig, settings, client))
    try:
        with kafka.awake():
            return run_of(turn, load(rig, kafka, turn.case, turn, client), kafka)
    except BaseException:
        rig.kept.end(KEPT)
        raise


@contextmanager
def warmed_kafka(rig: Rig, settings: tuple[str, ...], client: Path) -> Iterator[WarmKafka]:
    """A JVM of its own, so that its code is compiled for TLS."""
    seconds = rig.options.kafka_warmup
    print(f"  warming Kafka for {seconds:g} s", flush=True)
    kafka = WarmKafka(rig.scratch, rig.options.port + SECURED_KAFKA_PORT, rig.cores.broker)
    kafka.directory = rig.scratch / "kafka-tls"
    listeners = f"PLAINTEXT://{kafka.address()},SSL://{secured_address(kafka)}"
    kafka.overrides = (
        f"listeners={listeners},CONTROLLER://127.0.0.1:{kafka.port + 1}",
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT",
        *settings,
    )
    with kafka.running():
        # Twice each, since the second workload makes the JVM discard code that it compiled for the first.
        for workload in WORKLOADS * 2:
            with kafka.awake():
                load(rig, kafka, workload, None, client, warmup="0s", duration=milliseconds(seconds / 4))
        rig.settle()
        yield kafka


def others_grants(count: int) -> list[Grant]:
    """A third each: on other topics, on other prefixes, and on the very topics of the run."""
    patterns = [("topic-{}", False), ("prefix-{}-", True), (TOPIC_PREFIX, True)]
    return [
        Grant(f"user-{number}", WRITE, patterns[number % 3][0].format(number), patterns[number % 3][1])
        for number in range(count)
    ]


def under_acls(rig: Rig, turn: Turn) -> Run:
    corelog, password = rig.corelog(turn.broker), secrets.token_hex(8)
    jaas = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required"
    login = f'{jaas} username="{USER}" password="{password}";'
    client = write_client(rig, "security.protocol=SASL_PLAINTEXT", "sasl.mechanism=PLAIN", login)
    corelog.overrides = (
        f"listeners=PLAINTEXT://{corelog.address()},SASL_PLAINTEXT://{secured_address(corelog)}",
        "sasl.enabled.mechanisms=PLAIN",
        f'listener.name.sasl_plaintext.plain.{jaas} user_{USER}="{password}";',
    )
    grants = []
    if turn.case != NONE:
        authorizer = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"
        corelog.overrides += (authorizer, "super.users=User:ANONYMOUS")
        grants = OWN_GRANTS + others_grants(10_000 - len(OWN_GRANTS) if turn.case == MANY else 0)
    with corelog.running():
        for start in range(0, len(grants), GRANTS_PER_REQUEST):
            protocol.create_acls(corelog.port, grants[start : start + GRANTS_PER_REQUEST])
        return run_of(turn, load(rig, corelog, "small", turn, client), corelog)


def measure_acls(rig: Rig) -> list[Run]:
    turns = [turn for case in (NONE, MANY, FEW) for turn in lineup(rig, case)]
    return take_turns(rig, alternating(rig, turns), under_acls)


def against_kafka(title: str, figure: str, workload: str) -> Target:
    target = Target(f"{title} of {workload}", figure, floor=1, goal=2, higher_is_better=True)
    return replace(target, of=Source(case=workload), over=Source("kafka", workload))


TLS = Part(
    "tls",
    f"bulk and small over TLS 1.3, with `{CIPHER}` on both brokers.",
    measure_tls,
    TITLES,
    [
        against_kafka("throughput", "megabytes_per_second", "bulk"),
        against_kafka("requests a second", "requests_per_second", "small"),
    ],
)
ACLS = Part(
    "acls",
    "small, as a user who has logged in without TLS and has five ACLs. A third of the other ACLs are other "
    "users' on the same topics.",
    measure_acls,
    TITLES,
    [
        Target(
            f"requests a second with {MANY}, to {case}",
            "requests_per_second",
            floor=0.95,
            higher_is_better=True,
            of=Source(case=MANY),
            over=Source(case=case),
        )
        for case in (FEW, NONE)
    ],
    brokers=["corelog"],
)
