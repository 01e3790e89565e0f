# Read throughput when many applications follow one topic.
# Set --rate to half the requests a second that `bulk` reaches on your machine.
format: 1
description: bulk's batches at 1,400 requests a second, read by 8 consumers

producers: 4
partitions: 16
batches-per-request: 1
records-per-batch: 128
record-bytes: 1024
rate: 1400  # requests a second: 184 MB/s

consumers: 8  # each reads everything
