"""kafka-python's side of the round trip that tests/broker/clients.rs describes."""

import sys

import any_kafka_python  # noqa: F401
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

PARTITIONS = 4


def produce(server, topic, codec, count):
    producer = KafkaProducer(
        bootstrap_servers=server,
        acks="all",
        compression_type=None if codec == "none" else codec,
    )
    sends = [
        producer.send(topic, key=b"%d" % n, value=b"v%d." % n * 50, partition=n % PARTITIONS)
        for n in range(count)
    ]
    for n, send in enumerate(sends):
        stored = send.get(timeout=100)
        assert (stored.partition, stored.offset) == (n % PARTITIONS, n // PARTITIONS), stored
    producer.close()


def consume(server, topic, count):
    consumer = KafkaConsumer(bootstrap_servers=server, fetch_max_wait_ms=50)
    consumer.assign([TopicPartition(topic, index) for index in range(PARTITIONS)])
    consumer.seek_to_beginning()
    for _, record in zip(range(count), consumer):
        print(topic, record.partition, record.offset, record.key.decode(), record.value.decode())
    consumer.close()


def main():
    server, count, *topics = sys.argv[1:]
    for topic in topics:
        produce(server, topic, topic.split("-")[0], int(count))
        consume(server, topic, int(count))


main()
