"""librdkafka as the program that tests/broker/exactly_once/clients.rs describes."""

import sys

from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)

PARTITIONS = 2
FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)

server, topic = sys.argv[1:]
producers = {}


def new_producer(transactional_id):
    producer = Producer({"bootstrap.servers": server, "transactional.id": transactional_id})
    producer.init_transactions()
    # Otherwise the first record waits for the next scan of unknown topics.
    producer.list_topics(transactional_id)
    return producer


def send(producer, value):
    errors = []
    for partition in range(PARTITIONS):
        producer.produce(topic, value, partition=partition, on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    for error in filter(None, errors):
        raise KafkaException(error)


def copy(count, commit):
    consumer = Consumer(
        {
            "bootstrap.servers": server,
            "group.id": topic,
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
    )
    consumer.subscribe([topic])
    producer = new_producer(f"{topic}.copy")
    producer.begin_transaction()
    offsets = {}
    for message in consumer.consume(count):
        assert message.error() is None, message.error()
        producer.produce(f"{topic}.copy", message.value(), partition=message.partition())
        offsets[message.partition()] = TopicPartition(topic, message.partition(), message.offset() + 1)
    producer.flush()
    producer.send_offsets_to_transaction(list(offsets.values()), consumer.consumer_group_metadata())
    if commit:
        producer.commit_transaction()
    else:
        producer.abort_transaction()
    consumer.close()


def obey(words):
    match words:
        case ["init", name]:
            producers[name] = new_producer(topic)
        case ["begin", name]:
            producers[name].begin_transaction()
        case ["send", name, value]:
            send(producers[name], value)
        case ["commit", name]:
            producers[name].commit_transaction()
        case ["abort", name]:
            producers[name].abort_transaction()
        case ["copy", count, ending]:
            copy(int(count), ending == "commit")
        case _:
            raise ValueError(f"no command {words}")


for line in sys.stdin:
    try:
        obey(line.split())
        print("ok", flush=True)
    except KafkaException as exception:
        print("fenced" if exception.args[0].code() in FENCED else exception, flush=True)
