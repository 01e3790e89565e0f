# Small transactions, one after another, as an exactly-once application makes them. Look at the commits a second.
# Each is one batch, which is what the Java producer makes of ten records without keys.
format: 1
description: 8 producers, 16 partitions, a commit every 10 records of 1 KiB, at full speed

producers: 8
partitions: 16
batches-per-request: 1
records-per-batch: 10
record-bytes: 1024
commit-every: 10  # records
rate: 0  # as fast as the broker answers
