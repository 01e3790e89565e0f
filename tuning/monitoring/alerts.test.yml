# promtool test rules tuning/monitoring/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: A busy cluster with passing troubles raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="corelog"}', values: 1x60}
      - {series: 'corelog_ready{job="corelog"}', values: 1x60}
      - {series: 'corelog_controller_reachable{job="corelog"}', values: 1x60}
      - {series: 'corelog_quorum_voters{job="corelog"}', values: 3x60}
      - {series: 'corelog_quorum_voters_in_touch{job="corelog"}', values: 3x60}
      - {series: 'corelog_cluster_offline_partitions{job="corelog"}', values: 0x60}
      - {series: 'corelog_partitions_under_min_isr{job="corelog"}', values: 0x60}
      - {series: 'corelog_partitions_under_replicated{job="corelog"}', values: 0x54 4x5}
      - {series: 'corelog_offline_replicas{job="corelog"}', values: 0x60}
      - {series: 'corelog_damaged_segments{job="corelog"}', values: 0x54 1x5}
      - {series: 'corelog_disk_refuses_writes{job="corelog"}', values: 0x60}
      - {series: 'corelog_disk_size_bytes{job="corelog"}', values: 1000x60}
      - {series: 'corelog_disk_free_bytes{job="corelog"}', values: 300x60}
      - {series: 'corelog_compaction_failures_total{job="corelog"}', values: 2x60}
      - {series: 'corelog_retention_failures_total{job="corelog"}', values: 0x60}
      - {series: 'corelog_sync_duration_seconds_bucket{job="corelog", le="0.1"}', values: 0+1000x60}
      - {series: 'corelog_sync_duration_seconds_bucket{job="corelog", le="1"}', values: 0+1001x60}
      - {series: 'corelog_sync_duration_seconds_bucket{job="corelog", le="+Inf"}', values: 0+1001x60}
      - {series: 'corelog_shard_busy_seconds_total{job="corelog"}', values: 0+45x60}
      - {series: 'corelog_shard_stall_seconds_total{job="corelog"}', values: 0+1x60}
      - {series: 'corelog_consumer_lag_records{job="corelog"}', values: 90000-100x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples: []

  - name: Each lasting trouble raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="corelog"}', values: 0x60}
      - {series: 'corelog_ready{job="corelog"}', values: 0x60}
      - {series: 'corelog_controller_reachable{job="corelog"}', values: 0x60}
      - {series: 'corelog_quorum_voters{job="corelog"}', values: 3x60}
      - {series: 'corelog_quorum_voters_in_touch{job="corelog"}', values: 2x60}
      - {series: 'corelog_cluster_offline_partitions{job="corelog"}', values: 1x60}
      - {series: 'corelog_partitions_under_min_isr{job="corelog"}', values: 1x60}
      - {series: 'corelog_partitions_under_replicated{job="corelog"}', values: 1x60}
      - {series: 'corelog_offline_replicas{job="corelog"}', values: 1x60}
      - {series: 'corelog_damaged_segments{job="corelog"}', values: 1x60}
      - {series: 'corelog_disk_refuses_writes{job="corelog"}', values: 1x60}
      - {series: 'corelog_disk_size_bytes{job="corelog"}', values: 1000x60}
      - {series: 'corelog_disk_free_bytes{job="corelog"}', values: 400-3x60}
      - {series: 'corelog_compaction_failures_total{job="corelog"}', values: 0x60}
      - {series: 'corelog_retention_failures_total{job="corelog"}', values: 0x30 1x29}
      - {series: 'corelog_sync_duration_seconds_bucket{job="corelog", le="0.1"}', values: 0+900x60}
      - {series: 'corelog_sync_duration_seconds_bucket{job="corelog", le="1"}', values: 0+1000x60}
      - {series: 'corelog_sync_duration_seconds_bucket{job="corelog", le="+Inf"}', values: 0+1000x60}
      - {series: 'corelog_shard_busy_seconds_total{job="corelog"}', values: 0+58x60}
      - {series: 'corelog_shard_stall_seconds_total{job="corelog"}', values: 0+6x60}
      - {series: 'corelog_consumer_lag_records{job="corelog"}', values: 20000+100x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="CorelogNodeDown"}', value: 1}
          - {labels: '{alertname="CorelogNodeNotReady"}', value: 1}
          - {labels: '{alertname="CorelogNoController"}', value: 1}
          - {labels: '{alertname="CorelogVoterMissing"}', value: 1}
          - {labels: '{alertname="CorelogPartitionsOffline"}', value: 1}
          - {labels: '{alertname="CorelogPartitionsUnderMinIsr"}', value: 1}
          - {labels: '{alertname="CorelogPartitionsUnderReplicated"}', value: 1}
          - {labels: '{alertname="CorelogReplicasOffline"}', value: 1}
          - {labels: '{alertname="CorelogSegmentsDamaged"}', value: 1}
          - {labels: '{alertname="CorelogDiskRefusesWrites"}', value: 1}
          - {labels: '{alertname="CorelogDiskFilling"}', value: 1}
          - {labels: '{alertname="CorelogCleanupFailing"}', value: 1}
          - {labels: '{alertname="CorelogSyncsSlow"}', value: 1}
          - {labels: '{alertname="CorelogShardBusy"}', value: 1}
          - {labels: '{alertname="CorelogShardStalling"}', value: 1}
          - {labels: '{alertname="CorelogConsumerFallingBehind"}', value: 1}
