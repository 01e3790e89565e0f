# How long a partition goes without acknowledgements when its leader dies. Look at the longest gap.
# The load is light, so that a gap is the failover's and not a queue's.
format: 1
description: 500 requests a second of one 1 KiB record on three replicas, while you stop a broker

producers: 4
partitions: 16
batches-per-request: 1
records-per-batch: 1
record-bytes: 1024
rate: 500  # requests a second

# Needs three brokers, so give --bootstrap-server.
replication-factor: 3
min-isr: 2

catch-up: 5m  # all that came due during the gap is still sent

note: This run stops no broker. Stop one yourself once it prints "measuring".
