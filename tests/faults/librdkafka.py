"""librdkafka.py SERVERS plain|idempotent|transactional|reader|final

Prints a history, as history.py describes it, until its input ends. `final` reads to the end instead.
"""

import itertools
import random
import sys
import threading
import time

from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from history import FINAL, KINDS, PARTITIONS

SERVERS, ROLE = sys.argv[1:]
NAME = f"librdkafka-{ROLE}"
COMMON = {
    "bootstrap.servers": SERVERS,
    "reconnect.backoff.max.ms": 500,
    "topic.metadata.refresh.interval.ms": 2000,
    "socket.connection.setup.timeout.ms": 3000,
}
TRANSACTION_RECORDS = 6
sequences = itertools.count()
going = threading.Thread(target=sys.stdin.read, daemon=True)


def delivered(error, message):
    if error is None:
        print("acked", message.topic(), message.partition(), message.offset(), message.key().decode())
    else:
        assert ROLE != "idempotent", error


def send(producer, sequence):
    key, value = f"{NAME} {sequence}", random.randbytes(random.choice([10, 100, 1000]))
    producer.produce(ROLE, value, key, partition=random.randrange(PARTITIONS), on_delivery=delivered)
    producer.poll(0)


def write():
    settings = {"acks": "all", "enable.idempotence": ROLE == "idempotent", "message.timeout.ms": 0}
    producer = Producer({**COMMON, **settings})
    while going.is_alive():
        send(producer, next(sequences))
        time.sleep(0.02)
    assert producer.flush(120) == 0


def persist(call):
    while True:
        try:
            return call()
        except KafkaException as failure:
            if not failure.args[0].retriable():
                raise


def transact(producer):
    numbers = list(itertools.islice(sequences, TRANSACTION_RECORDS))
    event = f"transaction {NAME} {numbers[0]} {numbers[-1]}"
    producer.begin_transaction()
    print(event, "open")
    for sequence in numbers:
        send(producer, sequence)
        time.sleep(0.02)
    if random.random() < 0.25:
        persist(producer.abort_transaction)
    else:
        print(event, "committing")
        persist(producer.commit_transaction)
        print(event, "committed")


def write_transactions():
    """After any failure a new producer takes over, which also settles the open transaction."""
    producer = None
    while going.is_alive() or producer is None:
        try:
            if producer is None:
                producer = Producer({**COMMON, "transactional.id": NAME, "transaction.timeout.ms": 20000})
                persist(producer.init_transactions)
            transact(producer)
        except (KafkaException, SystemError) as failure:
            print(failure, file=sys.stderr)
            producer = None


def read():
    settings = {"group.id": NAME, "enable.auto.commit": False, "auto.offset.reset": "error"}
    consumer = Consumer({**COMMON, **settings, "check.crcs": True, "enable.partition.eof": ROLE == FINAL})
    unfinished = set(itertools.product(KINDS, range(PARTITIONS)))
    consumer.assign([TopicPartition(*place, 0) for place in unfinished])
    reader = FINAL if ROLE == FINAL else NAME
    while unfinished if ROLE == FINAL else going.is_alive():
        for message in consumer.consume(1000, 0.1):
            place, error = (message.topic(), message.partition()), message.error()
            if error is None:
                print("read", *place, message.offset(), message.key().decode(), reader)
            elif error.code() == KafkaError._PARTITION_EOF:
                unfinished.discard(place)
            else:
                # The position is beyond the log's end, or the log has been cut under it.
                assert error.code() != KafkaError._AUTO_OFFSET_RESET, error
                print(place, error, file=sys.stderr)


sys.stdout.reconfigure(line_buffering=True)
going.start()
{"plain": write, "idempotent": write, "transactional": write_transactions, "reader": read, FINAL: read}[
    ROLE
]()
