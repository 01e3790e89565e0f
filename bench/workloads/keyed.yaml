# What keys do to a broker: each request scatters single records over many partitions.
# The partitions are visited in a shuffled order, so every request has this exact shape. --keys adds real keys.
format: 1
description: 16 producers, 1,000 partitions, 32 batches of one 1 KiB record a request, at full speed

producers: 16
partitions: 1000
batches-per-request: 32
records-per-batch: 1
record-bytes: 1024
rate: 0  # as fast as the broker answers
