"""librdkafka as the load that tests/broker/cluster/faults.rs describes."""

import sys
import threading

from confluent_kafka import Consumer, KafkaError, Message, Producer

PARTITIONS = 6


def check_not_fatal(error: KafkaError) -> None:
    print(error, file=sys.stderr)
    assert not error.fatal(), error


def check_stored(error: KafkaError | None, message: Message) -> None:
    assert error is None, error
    assert message.value() == str(message.offset()).encode(), (message.value(), message.offset())


def main() -> None:
    servers, group, topic = sys.argv[1:]
    reader = threading.Thread(target=sys.stdin.read, daemon=True)
    reader.start()
    common = {"bootstrap.servers": servers, "reconnect.backoff.max.ms": 500, "error_cb": check_not_fatal}
    producer = Producer({**common, "enable.idempotence": True})
    consumer = Consumer({**common, "group.id": group, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    read = [0] * PARTITIONS
    written = printed = 0
    while reader.is_alive() or printed < written:
        if reader.is_alive():
            for partition in range(PARTITIONS):
                producer.produce(topic, b"%d" % written, partition=partition, on_delivery=check_stored)
            written += 1
        producer.poll(0)
        for message in consumer.consume(1000, 0.02):
            check_stored(message.error(), message)
            index = message.partition()
            assert index is not None and message.offset() == read[index], (index, message.offset(), read)
            read[index] += 1
        if min(read) > printed:
            printed = min(read)
            print(printed, flush=True)
    assert producer.flush(100) == 0
    # This commits the position.
    consumer.close()


main()
