# As `failover`, where a broker's death moves thousands of leaders. Each partition gets a batch about
# every 3 s, so a delay in only a few of them can be understated by that much.
format: 1
description: "failover with 10,000 partitions: 200 requests a second of 16 batches of one 100 B record"

producers: 32
partitions: 10000
batches-per-request: 16
records-per-batch: 1
record-bytes: 100
rate: 200  # requests a second

# Needs three brokers, so give --bootstrap-server.
replication-factor: 3
min-isr: 2

warmup: 20s
catch-up: 5m  # all that came due during the gap is still sent
timeout: 150s  # Kafka can take minutes to create the topic

note: This run stops no broker. Stop one yourself once it prints "measuring".
