# Alert rules for Prometheus. Each cluster is one job whose name begins with "corelog". See docs/monitoring.md.
groups:
  - name: corelog
    rules:
      - alert: CorelogNodeDown
        expr: up{job=~"corelog.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: Check the process, and that the scraper's login has Describe on the cluster.

      - alert: CorelogNodeNotReady
        expr: corelog_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready"
          description: Its /health/ready gives the reasons.

      - alert: CorelogNoController
        expr: max by (job) (corelog_controller_reachable) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.job }} reaches a controller"
          description: Leaders cannot change and topics cannot be created. Bring back a majority of the voters.

      - alert: CorelogVoterMissing
        expr: corelog_quorum_voters_in_touch < corelog_quorum_voters
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $value }} voters of {{ $labels.job }} are in touch"
          description: "`corelog cluster status` names the silent one."

      - alert: CorelogPartitionsOffline
        expr: max by (job) (corelog_cluster_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no leader"
          description: They take no reads or writes. `corelog cluster status` lists them and their replicas.

      - alert: CorelogPartitionsUnderMinIsr
        expr: sum by (job) (corelog_partitions_under_min_isr) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} refuse writes with acks=all"
          description: Too few of their replicas are in sync. `corelog cluster status` lists them.

      - alert: CorelogPartitionsUnderReplicated
        expr: sum by (job) (corelog_partitions_under_replicated) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have a replica out of sync"
          description: A broker is down or cannot keep up. Do not restart another meanwhile.

      - alert: CorelogReplicasOffline
        expr: corelog_offline_replicas > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot load {{ $value }} replicas in {{ $labels.dir }}"
          description: Its log names the files and the cause.

      - alert: CorelogSegmentsDamaged
        expr: corelog_damaged_segments > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} damaged segments in {{ $labels.dir }}"
          description: No other replica has restored them. See docs/repair.md.

      - alert: CorelogDiskRefusesWrites
        expr: corelog_disk_refuses_writes == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} refuses writes"
          description: It lacks space or open files. Writes resume by themselves once there is room.

      - alert: CorelogDiskFilling
        expr: >-
          corelog_disk_free_bytes / corelog_disk_size_bytes < 0.1
          or corelog_disk_free_bytes / corelog_disk_size_bytes < 0.4
          and predict_linear(corelog_disk_free_bytes[1h], 4 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
          description: Under a tenth is left, or it will be full in four hours. Shorten retention or add disks.

      - alert: CorelogCleanupFailing
        expr: >-
          increase(corelog_compaction_failures_total[1h]) + increase(corelog_retention_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Compaction or retention failed in {{ $labels.dir }} on {{ $labels.instance }}"
          description: The log names the partition, and `corelog topic explain` the trouble.

      - alert: CorelogSyncsSlow
        expr: histogram_quantile(0.99, rate(corelog_sync_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of syncs on {{ $labels.instance }} is {{ $value | humanizeDuration }}"
          description: Every acknowledgement waits for one. The disk is overloaded or failing.

      - alert: CorelogShardBusy
        expr: rate(corelog_shard_busy_seconds_total[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is {{ $value | humanizePercentage }} busy"
          description: A partition uses one core. Add partitions, or try `corelog cluster rebalance`.

      - alert: CorelogShardStalling
        expr: rate(corelog_shard_stall_seconds_total[5m]) > 0.05 or corelog_shard_unresponsive == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} keeps stalling"
          description: Something else may be using its core, or the machine swaps. Run `corelog doctor`.

      - alert: CorelogConsumerFallingBehind
        expr: >-
          max by (job, group, topic) (corelog_consumer_lag_records) > 10000
          and max by (job, group, topic) (deriv(corelog_consumer_lag_records[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value | humanize }} records behind in {{ $labels.topic }}"
          description: Its lag has grown for half an hour. `corelog group describe` shows the members.
