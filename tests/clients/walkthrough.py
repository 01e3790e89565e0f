"""A first session with kafka-python: walkthrough.py SERVER TOPIC [API_VERSION]. The topic has two partitions."""

import json
import multiprocessing
import os
import signal
import sys

import any_kafka_python  # noqa: F401
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import NewPartitions
from kafka.structs import OffsetAndMetadata

SERVER, TOPIC, *VERSION = sys.argv[1:]
SETTINGS = {"bootstrap_servers": SERVER}
if VERSION:
    SETTINGS["api_version"] = tuple(map(int, VERSION[0].split(".")))


def send(number, **how):
    producer = KafkaProducer(key_serializer=str.encode, **SETTINGS)
    sends = [
        producer.send(TOPIC, key=str(n % 3), value=json.dumps({"n": n}).encode(), **how)
        for n in range(number)
    ]
    stored = [sent.get(timeout=100) for sent in sends]
    producer.close()
    return {(place.partition, place.offset): n for n, place in enumerate(stored)}


def subscribe():
    return KafkaConsumer(
        TOPIC,
        group_id=TOPIC,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        session_timeout_ms=6000,
        heartbeat_interval_ms=100,
        fetch_max_wait_ms=100,
        metadata_max_age_ms=500,
        **SETTINGS,
    )


def take(consumer, sent, past=1):
    """Reads one record, and commits `past` beyond its offset."""
    record = next(consumer)
    assert json.loads(record.value) == {"n": sent[record.partition, record.offset]}, record
    consumer.commit({TopicPartition(TOPIC, record.partition): OffsetAndMetadata(record.offset + past, None)})
    return record.partition, record.offset


def take_some_and_die(sent, pipe):
    consumer = subscribe()
    pipe.send([take(consumer, sent) for _ in range(40)])
    os.kill(os.getpid(), signal.SIGKILL)


def main():
    sent = send(100)
    assert len(sent) == 100
    assert len({(n % 3, partition) for (partition, _), n in sent.items()}) == 3, "a key keeps its partition"

    ours, theirs = multiprocessing.Pipe()
    victim = multiprocessing.Process(target=take_some_and_die, args=(sent, theirs))
    victim.start()
    victim.join()
    assert victim.exitcode == -signal.SIGKILL
    consumer = subscribe()
    seen = ours.recv() + [take(consumer, sent) for _ in range(59)] + [take(consumer, sent, past=0)]
    assert sorted(seen) == sorted(sent), "the next consumer resumes where the killed one stopped"
    consumer.close()

    consumer = subscribe()
    assert take(consumer, sent) == seen[-1], "committing a record's own offset repeats it"
    # The admin client of 1.4.6 cannot be given a version.
    KafkaAdminClient(bootstrap_servers=SERVER).create_partitions({TOPIC: NewPartitions(3)})
    assert take(consumer, send(1, partition=2)) == (2, 0), "a running consumer is given new partitions"
    consumer.close()


if __name__ == "__main__":
    main()
