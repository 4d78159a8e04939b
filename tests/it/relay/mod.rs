//! The binary from end to end: rows in Postgres, events as a `read_committed` consumer sees them.

mod commands;
mod crashes;
mod database;
mod histories;
mod instances;
mod late_commit;
mod outages;
mod records;
mod transactions;
mod wiretap;

use std::collections::BTreeMap;

use testbed::{Record, Relay, World};

const THREE_PARTITIONS: &str = "topics.'{name}.orders'.partitions = 3";

/// A world whose outbox numbers its rows as they are inserted, for [`assert_exactly_once`].
fn numbered(world: World) -> World {
    world.configure(THREE_PARTITIONS);
    world.setup();
    world.sql().execute("alter table outbox.events add column seq bigserial");
    world
}

/// Asserts that each row is in `orders` once, that nothing else is, and that each key's events are in the
/// order of their rows. A relay must be running.
#[track_caller]
fn assert_exactly_once(world: &World) {
    // Whatever a relay would repeat comes before this.
    let last = world.order("last");
    let mut reader = world.reader("orders");
    reader.read_until(|records| records.last().is_some_and(|record| record.id() == last));
    let records = reader.read_to_end();

    let mut by_key = BTreeMap::<String, (Vec<String>, Vec<&Record>)>::new();
    for row in world.sql().rows("select key, id from outbox.events order by seq") {
        let [key, id] = [0, 1].map(|column| row[column].clone().unwrap());
        by_key.entry(key).or_default().0.push(id);
    }
    for record in &records {
        by_key.entry(record.key().into()).or_default().1.push(record);
    }
    for (key, (rows, events)) in by_key {
        assert_eq!(events.len(), rows.len(), "events against rows of {key}");
        assert!(
            events.iter().map(|event| event.id()).eq(&rows),
            "the events of {key} are not its rows in order"
        );
        let positions = events.iter().map(|event| event.header("ce_outboxposition").unwrap());
        assert!(positions.is_sorted_by(|a, b| a < b), "the positions of {key} do not rise");
    }
}

/// Starts a relay that dies as by SIGKILL the nth time it comes to a point, written as `point:n`.
fn spawn_crashing_at(world: &World, point: &str) -> Relay {
    Relay::spawn(world.command(&["run"]).env("OUTBOXD_CRASH_AT", point))
}

fn wait_until_leading(relay: &Relay) {
    relay.wait_for_metric("outboxd_leader", 1.0);
}

fn start_leading(world: &World) -> Relay {
    let relay = world.spawn();
    wait_until_leading(&relay);
    relay
}

/// Writes about this many megabytes of WAL that hold no event.
fn write_elsewhere(sql: &testbed::Sql, megabytes: usize) {
    sql.execute(&format!(
        "create table if not exists elsewhere (filler text);
         insert into elsewhere select repeat('x', 1000) from generate_series(1, {megabytes} * 1000)"
    ));
}

/// Writes orders with COPY, which gives many rows one WAL position.
fn copy_orders(sql: &testbed::Sql, keys: impl Iterator<Item = String>) {
    let lines = keys.map(|key| format!("order.placed\t{key}\t{}\n", testbed::order_payload(&key)));
    sql.copy_in("copy outbox.events (type, key, payload) from stdin", lines.collect::<String>());
}
