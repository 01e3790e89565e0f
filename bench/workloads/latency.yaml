# Tail latency at a moderate, fixed rate. Look at p99 and p99.9, acknowledged and end to end.
format: 1
description: 4 producers, 16 partitions, 2,500 requests a second of 8 x 1 KiB

producers: 4
partitions: 16
batches-per-request: 1
records-per-batch: 8
record-bytes: 1024
rate: 2500  # requests a second: 20 MB/s
