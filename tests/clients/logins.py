"""kafka-python's or librdkafka's side of the logins that tests/broker/security/clients.rs describes."""

import ssl
import sys
import time
from pathlib import Path

import any_kafka_python  # noqa: F401

PARTITIONS = [0, 1]


def token_provider(path):
    from kafka.net.sasl.oauth import AbstractTokenProvider

    class Provider(AbstractTokenProvider):
        def token(self):
            return Path(path).read_text()

    return Provider()


def kafka_python(authority, server, topic, mechanism, secret):
    from kafka import KafkaConsumer, KafkaProducer, TopicPartition

    context = ssl.create_default_context(cafile=authority)
    settings = {"bootstrap_servers": server, "ssl_context": context}
    if mechanism == "SSL":
        context.load_cert_chain(secret)
        settings |= {"security_protocol": "SSL"}
    else:
        settings |= {"security_protocol": "SASL_SSL", "sasl_mechanism": mechanism}
        if mechanism == "OAUTHBEARER":
            settings |= {"sasl_oauth_token_provider": token_provider(secret)}
        else:
            settings |= {"sasl_plain_username": "alice", "sasl_plain_password": secret}
    producer = KafkaProducer(acks="all", **settings)
    for partition in PARTITIONS:
        producer.send(topic, b"v", partition=partition).get(timeout=100)
    producer.close()
    consumer = KafkaConsumer(fetch_max_wait_ms=50, **settings)
    consumer.assign([TopicPartition(topic, partition) for partition in PARTITIONS])
    consumer.seek_to_beginning()
    for _, record in zip(PARTITIONS, consumer):
        print(topic, record.partition, record.value.decode())
    consumer.close()


def librdkafka(authority, server, topic, mechanism, secret):
    from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

    errors = []
    settings = {"bootstrap.servers": server, "ssl.ca.location": authority, "error_cb": errors.append}
    if mechanism == "SSL":
        settings |= {
            "security.protocol": "SSL",
            "ssl.certificate.location": secret,
            "ssl.key.location": secret,
        }
    else:
        settings |= {"security.protocol": "SASL_SSL", "sasl.mechanism": mechanism}
        if mechanism == "OAUTHBEARER":
            settings |= {"oauth_cb": lambda _: (Path(secret).read_text(), time.time() + 600)}
        else:
            settings |= {"sasl.username": "alice", "sasl.password": secret}
    producer = Producer(settings)
    for partition in PARTITIONS:
        producer.produce(topic, b"v", partition=partition)
    while producer.flush(0.1):
        if any(error.code() == KafkaError._AUTHENTICATION for error in errors):
            producer.purge()
            print(topic, "refused")
            return
    consumer = Consumer(settings | {"group.id": "g", "enable.auto.commit": False, "fetch.wait.max.ms": 50})
    consumer.assign([TopicPartition(topic, partition, 0) for partition in PARTITIONS])
    for _ in PARTITIONS:
        message = consumer.poll(100)
        assert not message.error(), message.error()
        print(topic, message.partition(), message.value().decode())
    consumer.close()


def main():
    client, authority, *logins = sys.argv[1:]
    for login in logins:
        {"kafka-python": kafka_python, "librdkafka": librdkafka}[client](authority, *login.split(","))


main()
