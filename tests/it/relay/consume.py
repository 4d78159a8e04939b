"""Prints the first events of a topic as JSON lines, using only Confluent's client and fastavro."""

import argparse
import io
import json
from pathlib import Path

import fastavro
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from fastavro.schema import fingerprint, to_parsing_canonical_form


def read_single_object(schema_file: Path, value: bytes) -> object:
    schema = json.loads(schema_file.read_text())
    header = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))
    assert value.startswith(header), f"{value.hex()} does not start with {header.hex()}"
    return fastavro.schemaless_reader(io.BytesIO(value[len(header) :]), schema, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("brokers")
    parser.add_argument("topic")
    parser.add_argument("count", type=int)
    framing = parser.add_mutually_exclusive_group(required=True)
    framing.add_argument("--registry", help="the registry's URL, for Confluent framing")
    framing.add_argument("--schema", type=Path, help="the schema's file, for single-object framing")
    args = parser.parse_args()

    consumer = Consumer(
        {"bootstrap.servers": args.brokers, "group.id": args.topic, "enable.auto.commit": False}
    )
    partitions = consumer.list_topics(args.topic).topics[args.topic].partitions
    consumer.assign([TopicPartition(args.topic, partition, OFFSET_BEGINNING) for partition in partitions])
    for message in consumer.consume(args.count, timeout=100):
        value = message.value()
        assert value is not None and not message.error(), message.error()
        if args.registry:
            deserialize = AvroDeserializer(SchemaRegistryClient({"url": args.registry}))
            event: object = deserialize(value, SerializationContext(args.topic, MessageField.VALUE))
        else:
            event = read_single_object(args.schema, value)
        print(json.dumps(event, default=str))
    consumer.close()


if __name__ == "__main__":
    main()
