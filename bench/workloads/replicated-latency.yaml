# What replication adds to tail latency.
format: 1
description: latency with three replicas, of which two must be in sync

producers: 4
partitions: 16
batches-per-request: 1
records-per-batch: 8
record-bytes: 1024
rate: 2500  # requests a second: 20 MB/s

# Needs three brokers, so give --bootstrap-server.
replication-factor: 3
min-isr: 2
