# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a healthy relay, a takeover and a former leader's old figures raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="outboxd", instance="a"}', values: 1x90}
      - {series: 'outboxd_leader{job="outboxd", instance="a"}', values: 1x10 0x80}
      - {series: 'outboxd_leader{job="outboxd", instance="b"}', values: 0x11 1x79}
      - {series: 'outboxd_held_events{job="outboxd", instance="a", cause="payload"}', values: 0x9 3x81}
      - {series: 'outboxd_stream_held{job="outboxd", instance="a"}', values: 0x9 1x81}
      - {series: 'outboxd_oldest_unpublished_age_seconds{job="outboxd", instance="a"}', values: 0x10 70 0x79}
      - {series: 'outboxd_wal_retained_bytes{job="outboxd", instance="a"}', values: 1000x90}
      - {series: 'outboxd_wal_safe_bytes{job="outboxd", instance="a"}', values: +Inf +Inf +Inf NaN 50000000x86}
      - {series: 'outboxd_restarts_total{job="outboxd", instance="a"}', values: 0x10 2x80}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[90m])', eval_time: 90m, exp_samples: []}

  - name: no leader, whether the processes wait, are down or have vanished
    interval: 1m
    input_series:
      - {series: 'outboxd_leader{job="waiting"}', values: 0x10}
      - {series: 'up{job="outboxd-down"}', values: 0x10}
      - {series: 'outboxd_leader{job="vanished"}', values: 1 1 stale}
      - {series: 'up{job="postgres"}', values: 0x10}
    alert_rule_test:
      - alertname: OutboxdNoLeader
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: waiting, severity: critical}
            exp_annotations: {summary: No process of waiting is publishing events.}
          - exp_labels: {job: outboxd-down, severity: critical}
            exp_annotations: {summary: No process of outboxd-down is publishing events.}
          - exp_labels: {job: vanished, severity: critical}
            exp_annotations: {summary: No process of vanished is publishing events.}

  - name: the cap is near, or will be reached within the hour
    interval: 1m
    input_series:
      - {series: 'outboxd_wal_retained_bytes{job="near"}', values: 900x30}
      - {series: 'outboxd_wal_safe_bytes{job="near"}', values: 100x30}
      - {series: 'outboxd_wal_retained_bytes{job="fast"}', values: 0+15x30}
      - {series: 'outboxd_wal_safe_bytes{job="fast"}', values: 1000-15x30}
      - {series: 'outboxd_wal_retained_bytes{job="slow"}', values: 100+1x30}
      - {series: 'outboxd_wal_safe_bytes{job="slow"}', values: 900-1x30}
    alert_rule_test:
      - alertname: OutboxdWalNearCap
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: near, severity: critical}
            exp_annotations: {summary: Postgres will soon invalidate the slot of near.}
          - exp_labels: {job: fast, severity: critical}
            exp_annotations: {summary: Postgres will soon invalidate the slot of fast.}

  - name: each other alert fires on its own metric
    interval: 1m
    input_series:
      - {series: 'outboxd_leader{job="shop", instance="a"}', values: 1x70}
      - {series: 'outboxd_oldest_unpublished_age_seconds{job="shop", instance="a"}', values: 0+60x70}
      - {series: 'outboxd_oldest_unpublished_age_seconds{job="shop", instance="b"}', values: NaN NaN NaN NaN NaN NaN}
      - {series: 'outboxd_stream_held{job="shop", instance="a"}', values: 1x70}
      - {series: 'outboxd_held_events{job="shop", instance="a", cause="payload"}', values: 3x70}
      - {series: 'outboxd_held_events{job="shop", instance="a", cause="topic"}', values: 0x70}
      - {series: 'outboxd_wal_retained_bytes{job="shop", instance="a"}', values: 21474836480x70}
      - {series: 'outboxd_slot_lost{job="shop", instance="a"}', values: 0 1 stale}
      - {series: 'outboxd_postgres_up{job="shop", instance="b"}', values: 0x70}
      - {series: 'outboxd_restarts_total{job="shop", instance="a"}', values: 0+2x70}
      - {series: 'outboxd_contracts_stale{job="shop", instance="a"}', values: 1x70}
      - {series: 'outboxd_topics_grown{job="shop", instance="a"}', values: 1x70}
    alert_rule_test:
      - alertname: OutboxdEventsLate
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: shop, severity: critical}
            exp_annotations: {summary: An event of shop has waited 5m 0s for Kafka.}
      - alertname: OutboxdStreamHeld
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: shop, severity: critical}
            exp_annotations: {summary: The quarantine of shop stops all events.}
      - alertname: OutboxdEventsHeld
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: shop, cause: payload, severity: warning}
            exp_annotations: {summary: shop holds 3 events with the cause payload.}
      - alertname: OutboxdWalGrowing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations: {summary: The slot of shop keeps 20GiB of WAL.}
      - alertname: OutboxdSlotLost
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: shop, severity: critical}
            exp_annotations: {summary: The slot of shop is gone or invalidated.}
      - alertname: OutboxdPostgresUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: shop, instance: b, severity: warning}
            exp_annotations: {summary: b of shop cannot reach its Postgres primary.}
      - alertname: OutboxdRestarting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations: {summary: Faults keep making shop start over.}
      - alertname: OutboxdContractsStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations: {summary: shop could not load its changed contracts.}
      - alertname: OutboxdTopicGrown
        eval_time: 61m
        exp_alerts:
          - exp_labels: {job: shop, severity: info}
            exp_annotations: {summary: A topic of shop has new partitions that get no events.}
