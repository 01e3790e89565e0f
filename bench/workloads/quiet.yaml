# The least that a request can take. Requests seldom overlap, so few of them share a sync. Look at p50.
format: 1
description: 4 producers, 16 partitions, 1,000 requests a second of one 1 KiB record

producers: 4
partitions: 16
batches-per-request: 1
records-per-batch: 1
record-bytes: 1024
rate: 1000  # requests a second: 1 MB/s
