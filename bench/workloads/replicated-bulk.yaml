# What replication costs in throughput.
format: 1
description: bulk with three replicas, of which two must be in sync

producers: 4
partitions: 16
batches-per-request: 1
records-per-batch: 128
record-bytes: 1024
rate: 0  # as fast as the broker answers

# Needs three brokers, so give --bootstrap-server.
replication-factor: 3
min-isr: 2
