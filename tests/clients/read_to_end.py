"""Prints `OFFSET KEY` for each record of partition 0, until the consumer's position is the end offset."""

import importlib.metadata
import sys

if importlib.metadata.version("kafka-python") == "1.4.6":
    # Its own copy of six cannot be imported from Python 3.12 on.
    import six

    sys.modules["kafka.vendor.six"] = six
    sys.modules["kafka.vendor.six.moves"] = six.moves

from kafka import KafkaConsumer, TopicPartition

server, topic = sys.argv[1:]
partition = TopicPartition(topic, 0)
# One batch a fetch, so that every gap falls between two fetches.
consumer = KafkaConsumer(bootstrap_servers=server, fetch_max_wait_ms=50, max_partition_fetch_bytes=1)
consumer.assign([partition])
consumer.seek_to_beginning()
end = consumer.end_offsets([partition])[partition]
while consumer.position(partition) < end:
    for record in consumer.poll(timeout_ms=100).get(partition, []):
        print(record.offset, record.key.decode())
consumer.close()
