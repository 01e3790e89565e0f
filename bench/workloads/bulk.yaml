# Throughput when producers batch well. The cost of each byte decides it: copies, checksums and the disk.
format: 1
description: 4 producers, 16 partitions, batches of 128 x 1 KiB, at full speed

producers: 4
partitions: 16
batches-per-request: 1
records-per-batch: 128
record-bytes: 1024
rate: 0  # as fast as the broker answers
