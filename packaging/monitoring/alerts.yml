# Prometheus alert rules for Stowage. StowageDown expects the names of the scrape jobs to start with "stowage".
groups:
  - name: stowage-hosts
    rules:
      - alert: StowageDown
        expr: up{job=~"stowage.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          remedy: stowage doctor
      - alert: StowageProviderNotReady
        expr: stowage_provider_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The provider {{ $labels.provider }} on {{ $labels.instance }} can make and mount no volume"
          remedy: stowage status
      - alert: StowageHostProblem
        expr: stowage_problems > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a config, a profile document or a disk that it cannot use"
          remedy: stowage doctor
      - alert: StowagePluginCrashLoop
        expr: increase(stowage_plugin_container_terminations_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "The plugin of {{ $labels.provider }} on {{ $labels.instance }} keeps ending"
          remedy: stowage status
      - alert: StowageWorkerCrashed
        expr: increase(stowage_worker_crashes_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The providers' process on {{ $labels.instance }} has crashed in the last hour"
          remedy: journalctl -u stowage
      - alert: StowageOperationStuck
        # A busy provider always has some pending, but those keep ending.
        expr: stowage_operations_pending > 0 unless sum without (result) (increase(stowage_operations_total[10m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.operation }} on {{ $labels.instance }} has been pending for an hour"
          remedy: stowage operation ls

  - name: stowage-space
    rules:
      - alert: StowageVolumeNearlyFull
        expr: stowage_volume_available_bytes / (stowage_volume_used_bytes + stowage_volume_available_bytes) < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.name $labels.volume }} has {{ $value | humanizePercentage }} of its space left"
          remedy: stowage volume resize {{ or $labels.name $labels.volume }} SIZE
      - alert: StowageVolumeFull
        expr: stowage_volume_available_bytes / (stowage_volume_used_bytes + stowage_volume_available_bytes) < 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.name $labels.volume }} is full"
          remedy: stowage volume resize {{ or $labels.name $labels.volume }} SIZE
      - alert: StowageVolumeNearlyOutOfInodes
        expr: stowage_volume_inodes_free / (stowage_volume_inodes_used + stowage_volume_inodes_free) < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.name $labels.volume }} has {{ $value | humanizePercentage }} of its inodes left"
          remedy: stowage volume resize {{ or $labels.name $labels.volume }} SIZE
      - alert: StowageVolumeProblem
        expr: stowage_volumes_with_problems > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} of the volumes on {{ $labels.instance }} have a problem"
          remedy: stowage doctor
      - alert: StowagePoolNearlyFull
        # The trash counts as room, since a new volume can take its place.
        expr: >
          stowage_pool_provisioned_bytes
          / (stowage_pool_provisioned_bytes + stowage_pool_trash_bytes + stowage_pool_free_bytes) > 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.profile }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} taken"
          remedy: stowage pool ls

  - name: stowage-sets
    rules:
      - alert: StowageSchedulerDisconnected
        expr: stowage_scheduler_connected == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The scheduler on {{ $labels.instance }} has no connection to the master, so no member is started again"
          remedy: journalctl -u stowage-scheduler
      - alert: StowageMemberDown
        expr: stowage_member_running == 0 unless stowage_member_stopped == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} has not been running for 10 minutes"
          remedy: stowage ps --service {{ $labels.service }}
      - alert: StowageMemberCrashLoop
        expr: stowage_member_trouble{trouble="crash-loop"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.member }} is in a crash loop"
          remedy: stowage logs {{ $labels.member }}
      - alert: StowageMemberStuck
        expr: stowage_member_trouble{trouble!="crash-loop"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} is stuck: {{ $labels.trouble }}"
          remedy: stowage ps --service {{ $labels.service }}

  - name: stowage-jobs
    rules:
      - alert: StowageJobFailed
        # Backups have an alert of their own, which ends with the next good one.
        expr: stowage_jobs_last_failure_timestamp_seconds{kind!="backup"} > 0 > time() - 3600
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.kind }} job on {{ $labels.instance }} has failed in the last hour"
          remedy: stowage job ls
      - alert: StowageJobSlow
        expr: stowage_jobs_oldest_age_seconds > 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.kind }} job on {{ $labels.instance }} has run for {{ $value | humanizeDuration }}"
          remedy: stowage job ls --running
      - alert: StowageBackupFailed
        expr: stowage_backup_failed == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The last backup of {{ $labels.volume }} has failed"
          remedy: stowage backup create {{ $labels.volume }} --policy {{ $labels.policy }} --role {{ $labels.role }}
      - alert: StowageBackupOverdue
        expr: stowage_backup_overdue == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The backup of {{ $labels.volume }} is over an hour late"
          remedy: stowage backup create {{ $labels.volume }} --policy {{ $labels.policy }} --role {{ $labels.role }}
