//! The quarantine, backfill and `audit` at size.

use std::time::Instant;

use testbed::{Kafka, ORDER_SCHEMA, Output, Process, World, order_payload, wait_for};

use crate::{PARTITIONS, alone};

const MOST_MEGABYTES: f64 = 150.0;

fn insert(world: &World, event_type: &str, rows: usize) {
    world.sql().execute(&format!(
        "insert into outbox.events (type, key, payload)
         select '{event_type}', 'key-' || n % 50000, '{}' from generate_series(1, {rows}) n",
        order_payload("o")
    ));
}

fn measured(world: &World, arguments: &[&str]) -> Output {
    let (started, process) = (Instant::now(), Process::start("outboxd", &mut world.command(arguments)));
    let mut peak = 0.0;
    wait_for("the command to end", || {
        peak = process.peak_megabytes_so_far().unwrap_or(peak);
        process.status()
    });
    println!("{}: {:.1} s, peak memory {peak:.0} MB", arguments.join(" "), started.elapsed().as_secs_f32());
    assert!(peak < MOST_MEGABYTES);
    process.wait().success()
}

#[test]
fn a_hundred_thousand_held_events() {
    const HELD: usize = 100_000;
    let world = alone();
    insert(&world, "order.later", HELD);
    let relay = world.start();
    relay.wait_for_metric("outboxd_held_events", HELD as f64);
    relay.terminate().success();

    let (started, flowing, relay) = (Instant::now(), world.order("free"), world.spawn());
    assert_eq!(world.records("orders", 1)[0].id(), flowing);
    println!("start to first event: {:.1} s", started.elapsed().as_secs_f32());
    measured(&world, &["held", "list"]).says("100000 events held");

    world.contract("order.later", "topic = '{name}.orders'\nsubject = 'topic-record'", &[ORDER_SCHEMA]);
    relay.wait_for_metric("outboxd_held_events", 0.0);
    println!("the relay's peak memory, release included: {:.0} MB", relay.peak_megabytes());
    assert!(relay.peak_megabytes() < MOST_MEGABYTES);
    assert_eq!(measured(&world, &["audit", "--json"]).json()["counts"]["published"], HELD + 1);
}

#[test]
fn a_full_quarantine_holds_the_stream_until_there_is_room() {
    const CAP: usize = 200_000;
    let world = alone();
    insert(&world, "order.later", CAP + 10);
    let last = world.order("free");
    let relay = world.start();
    relay.wait_for_metric("outboxd_stream_held", 1.0);
    assert_eq!(relay.metric("outboxd_held_events"), Some(CAP as f64));
    assert!(world.reader("orders").read_to_end().is_empty());

    world.contract("order.later", "topic = '{name}.orders'\nsubject = 'topic-record'", &[ORDER_SCHEMA]);
    assert!(world.records("orders", CAP + 11).iter().any(|record| record.id() == last));
    assert_eq!(world.run(&["audit", "--json"]).success().json()["counts"]["published"], CAP + 11);
}

#[test]
fn a_million_rows_backfilled_and_audited() {
    const ROWS: usize = 1_000_000;
    let world = World::builder().kafka(Kafka::builder().start()).build();
    world.configure(&format!("topics.'{{name}}.orders'.partitions = {PARTITIONS}"));
    world.sql().execute(include_str!("../../sql/outbox.sql"));
    insert(&world, "order.placed", ROWS);
    measured(&world, &["setup", "--backfill"]).says("backfilled 1000000 rows");
    assert_eq!(measured(&world, &["audit", "--json"]).json()["counts"]["published"], ROWS);

    insert(&world, "order.placed", ROWS);
    let (started, relay) = (Instant::now(), world.start());
    relay.wait_for_metric("outboxd_events_total", ROWS as f64);
    println!("as many streamed: {:.1} s", started.elapsed().as_secs_f32());
}
