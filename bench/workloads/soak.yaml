# Whether latency or memory creeps up. Compare the last minute with the second.
# The disk needs room for about two minutes of what the broker can take.
format: 1
description: keyed for 20 minutes under retention

producers: 16
partitions: 1000
batches-per-request: 32
records-per-batch: 1
record-bytes: 1024
rate: 0  # as fast as the broker answers

duration: 20m

topic-config:
  segment.ms: 30000
  retention.ms: 60000

note: >
  Brokers look for records to delete every 5 minutes unless log.retention.check.interval.ms is lowered.
  Set it to 1000 on the broker, or with --override for the run's own corelog.
