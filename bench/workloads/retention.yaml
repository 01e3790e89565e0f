# Whether deleting old segments disturbs producers. Compare p99 in the first 25 seconds with that in the last.
format: 1
description: latency's load, before and after deletion begins

producers: 4
partitions: 16
batches-per-request: 1
records-per-batch: 8
record-bytes: 1024
rate: 2500  # requests a second: 20 MB/s

warmup: 5s
duration: 60s

# Each partition closes a segment about every second, so deletion begins halfway through the window.
topic-config:
  segment.bytes: 1048576
  retention.ms: 35000

note: >
  Brokers look for records to delete every 5 minutes unless log.retention.check.interval.ms is lowered.
  Set it to 1000 on the broker, or with --override for the run's own corelog.
