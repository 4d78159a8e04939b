"""Reserves stock for each `stock.requested` event, once, however often it is delivered.

The claim and the reservation commit in one SQL transaction, and the offset only after it.
So a crash at any point means at worst a second delivery, which the claim turns away.
"""

import argparse
import contextlib
import hashlib
import json
from typing import Any

import psycopg
from confluent_kafka import Consumer, KafkaException
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext


def reserve(database: psycopg.Connection, event_id: str, event: dict[str, Any]) -> str:
    """Applies the event unless it was applied before, and says what happened."""
    fingerprint = hashlib.sha256(json.dumps(event, sort_keys=True).encode()).hexdigest()
    with database.transaction():
        claim = database.execute("select inbox.claim('inventory', %s, %s)", (event_id, fingerprint))
        if claim.fetchone() != ("new",):
            return "duplicate"
        # The test is part of the update, so two orders cannot both take the last unit.
        update = database.execute(
            """update stock set available = available - %(quantity)s
               where sku = %(sku)s and %(quantity)s between 1 and available""",
            event,
        )
        granted = update.rowcount == 1
        database.execute(
            "insert into reservations values (%s, %s, %s, %s, %s)",
            (event_id, event["order_id"], event["sku"], event["quantity"], granted),
        )
    return "reserved" if granted else "refused"


def consume(options: argparse.Namespace) -> None:
    decode = AvroDeserializer(SchemaRegistryClient({"url": options.registry}))
    context = SerializationContext(options.topic, MessageField.VALUE)
    settings = {
        "bootstrap.servers": options.brokers,
        "group.id": "inventory",
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
    } | dict(setting.split("=", 1) for setting in options.kafka)
    with (
        psycopg.connect(options.database, autocommit=True) as database,
        contextlib.closing(Consumer(settings)) as consumer,
    ):
        consumer.subscribe([options.topic])
        while True:
            message = consumer.poll(1.0)
            if message is None:
                continue
            if message.error():
                raise KafkaException(message.error())
            headers: dict[str, Any] = dict(message.headers() or [])
            if headers.get("ce_type") != b"stock.requested":
                continue
            event_id = headers["ce_id"].decode()
            event: Any = decode(message.value(), context)
            outcome = reserve(database, event_id, event)
            consumer.commit(message=message, asynchronous=False)
            print(event_id, outcome, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", required=True, help="the inventory's Postgres")
    parser.add_argument("--brokers", required=True)
    parser.add_argument("--registry", required=True)
    parser.add_argument("--topic", default="stock")
    parser.add_argument("--kafka", action="append", default=[], metavar="NAME=VALUE")
    with contextlib.suppress(KeyboardInterrupt):
        consume(parser.parse_args())


if __name__ == "__main__":
    main()
