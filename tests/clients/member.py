"""kafka-python or librdkafka as the member that tests/broker/groups/clients.rs describes."""

import contextlib
import signal
import sys
import threading
import time

import any_kafka_python  # noqa: F401


def kafka_python(server, group, topic, reader):
    from kafka import KafkaConsumer
    from kafka.errors import KafkaConnectionError, NodeNotReadyError

    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=server,
        group_id=group,
        auto_offset_reset="earliest",
        auto_commit_interval_ms=100,
        heartbeat_interval_ms=100,
        fetch_max_wait_ms=100,
    )

    def interrupt():
        reader.join()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    # No timeout: version 3.0.13 stops for good if a poll times out between a leader's join and its sync.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            try:
                record = next(consumer)
            except (KafkaConnectionError, NodeNotReadyError) as error:
                # While the broker is down, some of its requests raise instead of trying again.
                print(repr(error), file=sys.stderr)
                time.sleep(0.1)
            else:
                print(record.partition, record.offset, flush=True)
    consumer.close()


def librdkafka(protocol, server, group, topic, reader):
    from confluent_kafka import Consumer

    settings = {
        "bootstrap.servers": server,
        "group.id": group,
        "auto.offset.reset": "earliest",
        "auto.commit.interval.ms": 100,
        "fetch.wait.max.ms": 100,
        "reconnect.backoff.max.ms": 500,
    }
    settings |= {
        "eager": {"heartbeat.interval.ms": 100},
        "cooperative": {"heartbeat.interval.ms": 100, "partition.assignment.strategy": "cooperative-sticky"},
        "consumer": {"group.protocol": "consumer"},
    }[protocol]
    consumer = Consumer(settings)
    # With the consumer protocol, the broker matches the pattern.
    consumer.subscribe([f"^{topic[:-1]}.$"])
    while reader.is_alive():
        message = consumer.poll(0.1)
        if message is not None and message.error():
            print(message.error(), file=sys.stderr)
        elif message is not None:
            print(message.partition(), message.offset(), flush=True)
    consumer.close()


def main():
    client, *arguments = sys.argv[1:]
    reader = threading.Thread(target=sys.stdin.read, daemon=True)
    reader.start()
    {"kafka-python": kafka_python, "librdkafka": librdkafka}[client](*arguments, reader)


main()
