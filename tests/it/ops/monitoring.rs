//! Metrics and logs.

use serde_json::Value;
use testbed::{Kafka, Port, Postgres, Relay, World, wait_for, wait_until};

use super::status::Moment;

const AGE: &str = "outboxd_oldest_unpublished_age_seconds";

/// Waits until the relay shows an event as waiting, and checks that it is no older than the one committed then.
fn shows_age(world: &World, relay: &Relay, committed: &Moment) -> f64 {
    let age = || wait_for("an age", || relay.metric(AGE).filter(|age| *age > 0.0));
    let (read, age) = Moment::of(&world.sql(), age);
    assert!(age <= *committed.until(&read).end(), "{age}");
    age
}

#[test]
fn a_standby_shows_the_age_of_what_a_frozen_leader_leaves_waiting() {
    let world = World::ready();
    world.configure(&format!("postgres.url = '{}?options=-cwal_sender_timeout%3D0'", world.postgres.url()));
    let (leader, standby) = (world.start(), world.start());
    standby.wait_for_metric(AGE, 0.0);
    leader.pause();
    let (committed, _) = Moment::of(&world.sql(), || world.order("a"));
    let first = shows_age(&world, &standby, &committed);
    wait_until("the age to grow", || standby.metric(AGE).unwrap() > first);
    leader.resume();
    standby.wait_for_metric(AGE, 0.0);
    assert_eq!(standby.metric("outboxd_wal_safe_bytes"), Some(f64::INFINITY));
}

#[test]
fn a_leader_knows_the_age_of_what_kafka_does_not_take_without_searching_the_slot() {
    let no_free_slot = Postgres::builder().setting("max_replication_slots", "1");
    let world = World::builder().postgres(no_free_slot).kafka(Kafka::builder().start()).build();
    world.setup();
    let relay = world.start();
    relay.wait_for_metric(AGE, 0.0);
    world.kafka.pause(0);
    let (committed, _) = Moment::of(&world.sql(), || world.order("a"));
    shows_age(&world, &relay, &committed);
    assert!(!relay.log().contains("estimate"), "{}", relay.log());
    world.kafka.resume(0);
    relay.wait_for_metric(AGE, 0.0);
}

#[test]
fn a_relay_started_during_a_kafka_outage_shows_how_long_events_have_waited() {
    let (world, closed) = (World::ready(), Port::reserve());
    world.configure(&format!("kafka.brokers = '{}'", closed.address()));
    let sql = world.sql();
    let (committed, _) = Moment::of(&sql, || world.order("a"));
    let (started, relay) = Moment::of(&sql, || world.spawn());
    relay.wait_for_metric("outboxd_postgres_up", 1.0);
    assert_ne!(relay.metric(AGE), Some(0.0));
    assert!(shows_age(&world, &relay, &committed) > *committed.until(&started).start());
    assert!(relay.metric("outboxd_wal_retained_bytes").unwrap() > 0.0);
    assert_eq!(relay.get("/readyz").unwrap().status, 503);
    assert_eq!(relay.get("/healthz").unwrap().status, 200);
}

#[test]
fn a_working_relay_logs_nothing_and_an_outage_once_without_secrets() {
    let world = World::ready();
    let url = world.postgres.url().replacen('@', ":hunter2@", 1);
    world.configure(&format!("postgres.url = '{url}'"));
    let start = |format| {
        let relay = Relay::spawn(&mut world.command(&["run", "--log-format", format]));
        relay.wait_until_ready();
        relay
    };
    let (json, text) = (start("json"), start("text"));
    json.wait_for_log("leading");
    text.wait_for_log("standing by");
    let at_start = [json.log(), text.log()];
    world.orders(100);
    world.records("orders", 100);
    world.wait_until_confirmed();
    json.wait_for_metric(AGE, 0.0);
    assert_eq!([json.log(), text.log()], at_start);
    assert_eq!(json.metric(r#"outboxd_events_total{type="order.placed"}"#), Some(100.0));
    assert_eq!(json.metric("outboxd_commit_latency_seconds_count"), Some(100.0));

    world.postgres.stop();
    for (relay, at_start) in [&json, &text].into_iter().zip(&at_start) {
        wait_until("several attempts", || relay.metric("outboxd_restarts_total").unwrap() >= 4.0);
        relay.wait_for_metric("outboxd_postgres_up", 0.0);
        assert!(relay.metric(AGE).unwrap().is_nan());
        let outage = relay.log()[at_start.len()..].to_owned();
        let news: Vec<_> = outage.lines().filter(|line| !line.contains("still failing")).collect();
        assert!(matches!(news[..], [line] if line.contains("WARN") && line.contains("Postgres")), "{outage}");
    }
    world.postgres.resume();
    for relay in [&json, &text] {
        relay.wait_for_log("working again");
        assert!(!relay.log().contains("hunter2") && !relay.log().contains("19.90"));
    }
    for line in json.terminate().success().stderr.lines() {
        let entry: Value = serde_json::from_str(line).unwrap();
        assert!(["timestamp", "level", "message"].iter().all(|field| entry[field].is_string()), "{line}");
    }
}
