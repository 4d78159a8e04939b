# The whole stack on one machine, for trying outboxd. Nothing in it is secured.
#
#   docker compose up --build --detach
#   docker compose exec postgres psql -U postgres \
#     -c "select outbox.emit('order.placed', 'order-1', '{\"order_id\": \"order-1\", \"total\": \"19.90\"}')"
#   docker compose exec outboxd outboxd tail orders
#
# With `--profile monitoring`, Grafana is at http://localhost:3000.
name: outboxd

x-outboxd: &outboxd
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  read_only: true
  tmpfs: [/tmp]  # audit, recover and backfill sort there
  environment:
    DATABASE_URL: postgres://postgres:postgres@postgres/postgres
  volumes:
    - ./outboxd.toml:/etc/outboxd/outboxd.toml:ro
    - ./schemas:/etc/outboxd/schemas:ro

services:
  postgres:
    image: postgres:18
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=10GB]
    environment:
      POSTGRES_PASSWORD: postgres
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]
      interval: 2s
      retries: 60

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]
      interval: 5s
      retries: 30

  registry:
    image: confluentinc/cp-schema-registry:8.0.0
    environment:
      SCHEMA_REGISTRY_HOST_NAME: registry
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: kafka:19092
    ports: ["127.0.0.1:8081:8081"]
    depends_on:
      kafka: {condition: service_healthy}

  setup:
    <<: *outboxd
    command: [setup]
    depends_on:
      postgres: {condition: service_healthy}
      kafka: {condition: service_healthy}

  outboxd:
    <<: *outboxd
    stop_grace_period: 15s
    ports: ["127.0.0.1:9464:9464"]
    depends_on:
      setup: {condition: service_completed_successfully}
      registry: {condition: service_started}

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    volumes:
      - ../prometheus:/etc/prometheus:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/outboxd.json
    configs:
      - {source: datasource, target: /etc/grafana/provisioning/datasources/prometheus.yaml}
    volumes:
      - ../grafana/outboxd.json:/etc/grafana/outboxd.json:ro
    ports: ["127.0.0.1:3000:3000"]

configs:
  datasource:
    content: |
      apiVersion: 1
      datasources:
        - {name: Prometheus, type: prometheus, url: "http://prometheus:9090", isDefault: true}
