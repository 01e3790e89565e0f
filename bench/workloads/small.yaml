# Throughput when producers do not batch. The cost of each request decides it, and how many share a sync.
format: 1
description: 50 producers, 16 partitions, one 100 B record a request, at full speed

producers: 50
partitions: 16
batches-per-request: 1
records-per-batch: 1
record-bytes: 100
rate: 0  # as fast as the broker answers
