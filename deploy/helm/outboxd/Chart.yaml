apiVersion: v2
name: outboxd
description: Relays a Postgres outbox to Kafka, exactly once. One release per outbox table.
type: application
version: 0.1.0
appVersion: 0.1.0
