//! When events do not simply flow: the quarantine, `audit`, `recover` and backfill.

mod audit;
mod backfill;
mod histories;
mod quarantine;
mod recover;
mod reloading;

use std::collections::BTreeMap;

use serde_json::Value;
use testbed::{Postgres, Record, Relay, World, literal, order_payload, run};

const BAD_ORDER: &str = r#"{"order_id": "o", "total": "a lot"}"#;

/// A topic that seems to allow large events, and rejects those that do not fit one segment.
const SMALL_SEGMENTS: [(&str, &str); 2] = [("max.message.bytes", "8000000"), ("segment.bytes", "1048576")];

/// An order that no compression makes smaller.
fn with_note(bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let note: String = std::iter::repeat_with(|| random.alphanumeric()).take(bytes).collect();
    serde_json::json!({"order_id": "o", "total": "1.00", "note": note}).to_string()
}

fn ids(records: &[Record]) -> Vec<&str> {
    records.iter().map(Record::id).collect()
}

fn lead(world: &World) -> Relay {
    let relay = world.spawn();
    relay.wait_for_metric("outboxd_leader", 1.0);
    relay
}

/// Runs a relay until `orders` has `count` records, and stops it.
#[track_caller]
fn deliver(world: &World, count: usize) -> Vec<Record> {
    let relay = world.spawn();
    let records = world.records("orders", count);
    relay.terminate().success();
    records
}

/// Asserts that `run` goes on, and that `orders` then holds just these events, with rising positions for each key.
#[track_caller]
fn assert_goes_on_after(world: &World, expected: &[&String]) {
    let last = world.order("last");
    let records = deliver(world, expected.len() + 1);
    assert_eq!(ids(&records), [expected, &[&last]].concat());
    assert_positions_rise(&records);
}

#[track_caller]
fn assert_positions_rise(records: &[Record]) {
    let mut latest = BTreeMap::new();
    for record in records {
        let position = record.header("ce_outboxposition");
        assert!(latest.insert(record.key(), position).flatten() < position, "{} falls back", record.id());
    }
}

/// Runs a command that dies as by SIGKILL at `point:n`.
#[track_caller]
fn crash(world: &World, arguments: &[&str], point: &str) {
    run(world.command(arguments).env("OUTBOXD_CRASH_AT", point)).exits(-1);
}

fn rules(report: &Value, list: &str) -> Vec<String> {
    report[list].as_array().unwrap().iter().map(|item| item["rule"].as_str().unwrap().into()).collect()
}

/// The report's counts that are not zero, such as `2 published, 1 held`.
fn counts(report: &Value) -> String {
    let counts = report["counts"].as_object().unwrap().iter().filter(|(_, count)| **count != 0);
    counts.map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
}

/// SQL that emits an order and gives its id.
fn order_sql(key: &str) -> String {
    format!("select outbox.emit('order.placed', {}, {}::json)", literal(key), literal(&order_payload(key)))
}

/// Commits an order that only the WAL will have.
fn order_and_delete(world: &World, key: &str) -> String {
    let sql = world.sql();
    sql.execute("begin");
    let id = sql.value(&order_sql(key));
    sql.execute(&format!("delete from outbox.events where id = '{id}'; commit"));
    id
}

fn on_slot(world: &World, call: &str) {
    let sql = world.sql();
    sql.wait_until("select count(*) = 0 from pg_replication_slots where active");
    sql.execute(&format!("select {}", call.replace("SLOT", &literal(&world.slot()))));
}

fn drop_slot(world: &World) {
    on_slot(world, "pg_drop_replication_slot(SLOT)");
}

fn create_slot(world: &World) {
    on_slot(world, "pg_create_logical_replication_slot(SLOT, 'pgoutput')");
}

/// Points the world at another server, and returns the old one.
fn move_to(world: &mut World, postgres: Postgres) -> Postgres {
    world.configure(&format!("postgres.url = '{}'", postgres.url()));
    std::mem::replace(&mut world.postgres, postgres)
}

/// Asserts that `run` refuses for this reason, and returns the report of the `recover` that clears it.
#[track_caller]
fn recover_from(world: &World, refusal: &str) -> Value {
    world.run(&["run"]).exits(4).says(refusal);
    let report = world.run(&["recover", "--yes", "--json"]).success().json();
    assert!(!rules(&report, "reasons").is_empty(), "{report}");
    report
}
