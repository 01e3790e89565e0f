# What connections cost: the load is that of `latency`, so compare its p99 with that run's.
format: 1
description: latency's load over 1,000 producers

producers: 1000
partitions: 16
batches-per-request: 1
records-per-batch: 8
record-bytes: 1024
rate: 2500  # requests a second: 20 MB/s
