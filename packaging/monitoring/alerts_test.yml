# Run with: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: Nothing fires for a short outage, a busy provider, a stopped member, a full trash, or a figure just short of its limit.
    interval: 1m
    input_series:
      - {series: 'up{job="stowage"}', values: 1x90}
      - {series: 'stowage_provider_ready', values: 1x30 0x3 1x55}
      - {series: 'stowage_problems', values: 0x90}
      - {series: 'stowage_plugin_container_terminations_total', values: 0x80 1x9}
      - {series: 'stowage_worker_crashes_total', values: 2x90}
      - {series: 'stowage_operations_pending{operation="create"}', values: 1x90}
      - {series: 'stowage_operations_total{operation="create",result="finished"}', values: 0+1x90}
      - {series: 'stowage_volume_used_bytes{name="db",volume="1"}', values: 890x90}
      - {series: 'stowage_volume_available_bytes{name="db",volume="1"}', values: 110x90}
      - {series: 'stowage_volume_inodes_used{name="db",volume="1"}', values: 89x90}
      - {series: 'stowage_volume_inodes_free{name="db",volume="1"}', values: 11x90}
      - {series: 'stowage_volumes_with_problems', values: 0x90}
      - {series: 'stowage_pool_provisioned_bytes{profile="fast"}', values: 80x90}
      - {series: 'stowage_pool_trash_bytes{profile="fast"}', values: 20x90}
      - {series: 'stowage_pool_free_bytes{profile="fast"}', values: 0x90}
      - {series: 'stowage_scheduler_connected', values: 1x90}
      - {series: 'stowage_member_running{service="db",member="db-0"}', values: 0x90}
      - {series: 'stowage_member_stopped{service="db",member="db-0"}', values: 1x90}
      - {series: 'stowage_member_trouble{service="db",member="db-0",trouble="crash-loop"}', values: 0x90}
      - {series: 'stowage_member_trouble{service="db",member="db-0",trouble="stuck-update"}', values: 0x90}
      - {series: 'stowage_jobs_last_failure_timestamp_seconds{kind="grow"}', values: 0x90}
      - {series: 'stowage_jobs_oldest_age_seconds{kind="backup"}', values: 0+60x90}
      - {series: 'stowage_backup_failed{volume="db",policy="nightly",role="storage"}', values: 0x90}
      - {series: 'stowage_backup_overdue{volume="db",policy="nightly",role="storage"}', values: 0x90}
      - {series: 'up{job="another"}', values: 0x90}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[90m])
        eval_time: 90m
        exp_samples: []

  - name: Each alert fires.
    interval: 1m
    input_series:
      - {series: 'up{job="stowage"}', values: 0x90}
      - {series: 'stowage_provider_ready', values: 0x90}
      - {series: 'stowage_problems', values: 1x90}
      - {series: 'stowage_plugin_container_terminations_total', values: 0+1x90}
      - {series: 'stowage_worker_crashes_total', values: 0x60 1x29}
      - {series: 'stowage_operations_pending{operation="create"}', values: 1x90}
      - {series: 'stowage_operations_total{operation="create",result="finished"}', values: 7x90}
      - {series: 'stowage_volume_used_bytes{name="db",volume="1"}', values: 995x90}
      - {series: 'stowage_volume_available_bytes{name="db",volume="1"}', values: 5x90}
      - {series: 'stowage_volume_inodes_used{name="db",volume="1"}', values: 91x90}
      - {series: 'stowage_volume_inodes_free{name="db",volume="1"}', values: 9x90}
      - {series: 'stowage_volumes_with_problems', values: 1x90}
      - {series: 'stowage_pool_provisioned_bytes{profile="fast"}', values: 91x90}
      - {series: 'stowage_pool_trash_bytes{profile="fast"}', values: 4x90}
      - {series: 'stowage_pool_free_bytes{profile="fast"}', values: 5x90}
      - {series: 'stowage_scheduler_connected', values: 0x90}
      - {series: 'stowage_member_running{service="db",member="db-0"}', values: 0x90}
      - {series: 'stowage_member_stopped{service="db",member="db-0"}', values: 0x90}
      - {series: 'stowage_member_trouble{service="db",member="db-0",trouble="crash-loop"}', values: 1x90}
      - {series: 'stowage_member_trouble{service="db",member="db-0",trouble="stuck-update"}', values: 1x90}
      - {series: 'stowage_jobs_last_failure_timestamp_seconds{kind="grow"}', values: 0x70 4200x19}
      - {series: 'stowage_jobs_oldest_age_seconds{kind="backup"}', values: 86000+60x90}
      - {series: 'stowage_backup_failed{volume="db",policy="nightly",role="storage"}', values: 1x90}
      - {series: 'stowage_backup_overdue{volume="db",policy="nightly",role="storage"}', values: 1x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="StowageDown"}', value: 1}
          - {labels: '{alertname="StowageProviderNotReady"}', value: 1}
          - {labels: '{alertname="StowageHostProblem"}', value: 1}
          - {labels: '{alertname="StowagePluginCrashLoop"}', value: 1}
          - {labels: '{alertname="StowageWorkerCrashed"}', value: 1}
          - {labels: '{alertname="StowageOperationStuck"}', value: 1}
          - {labels: '{alertname="StowageVolumeNearlyFull"}', value: 1}
          - {labels: '{alertname="StowageVolumeFull"}', value: 1}
          - {labels: '{alertname="StowageVolumeNearlyOutOfInodes"}', value: 1}
          - {labels: '{alertname="StowageVolumeProblem"}', value: 1}
          - {labels: '{alertname="StowagePoolNearlyFull"}', value: 1}
          - {labels: '{alertname="StowageSchedulerDisconnected"}', value: 1}
          - {labels: '{alertname="StowageMemberDown"}', value: 1}
          - {labels: '{alertname="StowageMemberCrashLoop"}', value: 1}
          - {labels: '{alertname="StowageMemberStuck"}', value: 1}
          - {labels: '{alertname="StowageJobFailed"}', value: 1}
          - {labels: '{alertname="StowageJobSlow"}', value: 1}
          - {labels: '{alertname="StowageBackupFailed"}', value: 1}
          - {labels: '{alertname="StowageBackupOverdue"}', value: 1}
    alert_rule_test:
      - alertname: StowageVolumeNearlyFull
        eval_time: 14m
      - alertname: StowageVolumeNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, name: db, volume: "1"}
            exp_annotations: {summary: db has 0.5% of its space left, remedy: stowage volume resize db SIZE}
