# For the Compose stack. Give each relay, with its standbys, a job of its own that has `outboxd` in its name.
global:
  scrape_interval: 10s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: outboxd-shop
    static_configs:
      - targets: ["outboxd:9464"]
