//! What is on the wire, as clients that we did not write see it.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};
use testbed::{Registry, World, order_payload, provide, repository, run, run_with_input};

use super::*;

fn read_with_python(world: &World, count: usize, framing: [&str; 2]) -> Vec<Value> {
    let mut python = Command::new(provide("python").join("python"));
    python.arg(repository().join("tests/it/relay/consume.py")).env("NO_PROXY", "127.0.0.1");
    python.args([world.kafka.bootstrap(), &world.topic("orders"), &count.to_string()]).args(framing);
    run(&mut python).success().json_lines()
}

fn assert_python_reads(world: &World, framing: [&str; 2]) {
    let _relay = world.start();
    world.order("order-1");
    world.emit("order.placed", "order-1", r#"{"note": "Grüße 🎁", "total": -0.05, "order_id": "order-1"}"#);
    let expected = [
        json!({"order_id": "order-1", "total": "19.90", "note": null}),
        json!({"order_id": "order-1", "total": "-0.05", "note": "Grüße 🎁"}),
    ];
    assert_eq!(read_with_python(world, 2, framing), expected);
    let tailed = world.run(&["tail"]).success().json_lines();
    assert_eq!(tailed.iter().map(|line| line["value"].clone()).collect::<Vec<_>>(), expected);
}

#[test]
fn confluents_python_client_reads_confluent_framing() {
    assert_python_reads(&World::ready(), ["--registry", Registry::shared().url()]);
}

#[test]
fn fastavro_reads_single_object_framing_with_no_registry() {
    let world = World::bare();
    world.unconfigure("registry");
    world.configure("kafka.framing = 'single-object'");
    world.setup();
    assert_python_reads(
        &world,
        ["--schema", world.dir.join("schemas/order.placed/v1.avsc").to_str().unwrap()],
    );
}

#[test]
fn a_record_carries_cloudevents_headers_and_the_commit_time() {
    let postgres = testbed::Postgres::builder().setting("track_commit_timestamp", "on");
    let world = World::builder().postgres(postgres).build();
    world.setup();
    let sql = world.sql();
    let id = sql.value(&format!(
        r#"insert into outbox.events (type, key, payload, headers, created_at)
           values ('order.placed', 'order-1', '{}', '{{"traceparent": "00-ab-cd-01"}}', '2026-05-01 15:30:00.5+05:30')
           returning id"#,
        order_payload("order-1")
    ));
    let _relay = world.start();
    let record = &world.records("orders", 1)[0];
    for (name, value) in [
        ("ce_specversion", "1.0"),
        ("ce_id", &id),
        ("ce_type", "order.placed"),
        ("traceparent", "00-ab-cd-01"),
    ] {
        assert_eq!(record.header(name), Some(value));
    }
    let time: jiff::Timestamp = record.header("ce_time").unwrap().parse().unwrap();
    assert_eq!(time.to_string(), "2026-05-01T10:00:00.5Z");
    assert!(record.header("ce_dataschema").unwrap().ends_with("order.placed/v1"));
    assert!(record.header("ce_source").is_some() && record.header("content-type").is_some());
    let committed =
        "select floor(extract(epoch from pg_xact_commit_timestamp(xmin)) * 1000) from outbox.events";
    assert_eq!(record.timestamp.to_string(), sql.value(committed));
    assert_eq!(&record.value()[5..], b"\x0eorder-1\x04\x07\xc6\x00");
}

fn partitions_by_key(records: &[Record]) -> BTreeMap<&str, i32> {
    records.iter().map(|record| (record.key(), record.partition)).collect()
}

#[test]
fn keys_land_where_javas_producer_puts_them() {
    let world = World::bare();
    world.configure("topics.'{name}.orders'.partitions = 12");
    world.setup();
    let _relay = world.start();
    world.orders(100);
    world.order("заказ-é");

    let topic = world.topic("java");
    world.kafka.create_topic(&topic, 12, &[]);
    let lines: String = (1..=100).map(|n| format!("order-{n}\tx\n")).chain(["заказ-é\tx\n".into()]).collect();
    let mut producer = world.kafka.tool("ConsoleProducer");
    run_with_input(producer.args(["--topic", &topic, "--reader-property", "parse.key=true"]), lines)
        .success();
    assert_eq!(
        partitions_by_key(&world.records("orders", 101)),
        partitions_by_key(&world.records("java", 101))
    );
}

#[test]
fn a_key_keeps_its_partition_when_the_topic_grows_until_the_new_count_is_set() {
    let world = World::bare();
    world.kafka.create_topic(&world.topic("orders"), 2, &[]);
    world.setup();
    let relay = world.start();
    world.orders(50);
    let before = world.records("orders", 50);
    relay.terminate().success();

    world.kafka.grow_topic(&world.topic("orders"), 5);
    let relay = world.start();
    world.orders(50);
    let placed = partitions_by_key(&before);
    assert!(world.records("orders", 100).iter().all(|record| record.partition == placed[record.key()]));
    relay.wait_for_metric("outboxd_topics_grown", 1.0);
    relay.wait_for_log("[topics");
    relay.terminate().success();

    world.configure("topics.'{name}.orders'.partitions = 5");
    let relay = world.start();
    world.orders(50);
    assert!(world.records("orders", 150).iter().any(|record| record.partition == 4));
    assert_eq!(relay.metric("outboxd_topics_grown"), Some(0.0));
}
