# How fast a consumer that is far behind reads from disk, and what that does to the producers' p99.
# Compare that with the p99 of `latency`.
format: 1
description: a consumer drains 10 GB while latency's load runs

producers: 4
partitions: 16
batches-per-request: 1
records-per-batch: 8
record-bytes: 1024
rate: 2500  # requests a second: 20 MB/s

backlog: 10GB  # make it ten times the broker's memory, page cache included
duration: 10m  # at most: the run ends when the consumer has caught up
