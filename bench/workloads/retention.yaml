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

# Each partition grows by 1.3 MB a second, so it has a segment to spare after about 33 s.
topic-config:
  segment.bytes: 8388608
  retention.bytes: 33554432

note: >
  Brokers look for records to delete every 5 minutes unless log.retention.check.interval.ms is lowered.
  Set it to 1000 on the broker, or with --override for the run's own corelog.
