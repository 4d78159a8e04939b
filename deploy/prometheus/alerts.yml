# A relay is a (namespace, job) pair: its leader and its standbys. docs/runbook.md has an entry for each alert.
groups:
  - name: outboxd
    rules:
      - alert: OutboxdNoLeader
        expr: |
          (
            max by (namespace, job) (up{job=~".*outboxd.*"})
            or max by (namespace, job) (max_over_time(outboxd_leader[1h]))
          ) unless on (namespace, job) outboxd_leader == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No process of {{ $labels.job }} is publishing events."

      - alert: OutboxdEventsLate
        expr: max by (namespace, job) (outboxd_oldest_unpublished_age_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "An event of {{ $labels.job }} has waited {{ $value | humanizeDuration }} for Kafka."

      - alert: OutboxdStreamHeld
        expr: max by (namespace, job) (outboxd_stream_held and outboxd_leader == 1) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The quarantine of {{ $labels.job }} stops all events."

      - alert: OutboxdEventsHeld
        expr: max by (namespace, job, cause) (outboxd_held_events and ignoring (cause) outboxd_leader == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} holds {{ $value }} events with the cause {{ $labels.cause }}."

      - alert: OutboxdWalNearCap
        expr: |
          max by (namespace, job) (outboxd_wal_safe_bytes < outboxd_wal_retained_bytes / 3)
          or max by (namespace, job) (
            predict_linear(outboxd_wal_safe_bytes[15m], 3600) < 0
            and outboxd_wal_safe_bytes < outboxd_wal_retained_bytes * 10
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Postgres will soon invalidate the slot of {{ $labels.job }}."

      - alert: OutboxdWalGrowing
        expr: max by (namespace, job) (outboxd_wal_retained_bytes) > 10 * 1024 ^ 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The slot of {{ $labels.job }} keeps {{ $value | humanize1024 }}B of WAL."

      - alert: OutboxdSlotLost
        expr: max by (namespace, job) (max_over_time(outboxd_slot_lost[5m])) == 1
        labels: {severity: critical}
        annotations:
          summary: "The slot of {{ $labels.job }} is gone or invalidated."

      - alert: OutboxdPostgresUnreachable
        expr: outboxd_postgres_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} cannot reach its Postgres primary."

      - alert: OutboxdRestarting
        expr: max by (namespace, job) (increase(outboxd_restarts_total[15m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Faults keep making {{ $labels.job }} start over."

      - alert: OutboxdContractsStale
        expr: max by (namespace, job) (outboxd_contracts_stale) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} could not load its changed contracts."

      - alert: OutboxdTopicGrown
        expr: max by (namespace, job) (outboxd_topics_grown and outboxd_leader == 1) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "A topic of {{ $labels.job }} has new partitions that get no events."
