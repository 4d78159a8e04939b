//! The relay beside a database that goes about its own business.

use testbed::{Postgres, World, order_payload};

use super::*;

#[test]
fn an_idle_outbox_keeps_no_wal_and_raises_no_alarm_afterwards() {
    let world = numbered(World::bare());
    let relay = start_leading(&world);
    world.sql().execute("create database other");
    for database in ["postgres", "other"] {
        write_elsewhere(&world.postgres.sql_in(database), 20);
        world.wait_until_confirmed();
    }
    let sql = world.sql();
    testbed::wait_until("the slot to let go of the WAL", || {
        sql.execute("checkpoint");
        sql.holds(
            "select pg_current_wal_lsn() - restart_lsn < 1e6 from pg_replication_slots where not temporary",
        )
    });
    relay.kill();
    let _relay = world.start();
    assert_exactly_once(&world);
}

#[test]
fn the_slot_follows_a_table_that_never_rests() {
    let world = World::ready();
    let _relay = start_leading(&world);
    let sql = world.sql();
    write_elsewhere(&sql, 1);
    for _ in 0..2 {
        let end = sql.value("select pg_current_wal_lsn()");
        testbed::wait_until("the slot to follow", || {
            sql.execute("insert into elsewhere select 'x' from generate_series(1, 100)");
            sql.holds(&format!(
                "select confirmed_flush_lsn >= '{end}' from pg_replication_slots where not temporary"
            ))
        });
    }
}

/// With no time-out, a WAL sender would wait for ever on a relay that did not let go.
#[test]
fn postgres_may_shut_down_or_crash_under_the_relay() {
    let postgres = Postgres::builder().setting("wal_sender_timeout", "0");
    let world = numbered(World::builder().postgres(postgres).build());
    let relay = start_leading(&world);
    for stop in [Postgres::stop, Postgres::crash] {
        world.orders(100);
        write_elsewhere(&world.sql(), 1);
        stop(&world.postgres);
        world.postgres.resume();
        assert_exactly_once(&world);
    }
    world.wait_until_confirmed();
    world.postgres.stop();
    relay.terminate().success();
}

#[test]
fn a_slot_made_anew_is_a_gap_and_stops_the_relay() {
    let world = World::ready();
    world.order("lost");
    let slot = world.slot();
    world.sql().execute(&format!("select pg_drop_replication_slot('{slot}')"));
    world.run(&["run"]).exits(4).says(&slot);
    world.sql().execute(&format!("select pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    world.order("after the gap");
    world.run(&["run"]).exits(4).says("outboxd recover");
    assert_eq!(world.records("orders", 0), []);
}

#[test]
fn a_toasted_payload_arrives_whole_and_updates_send_nothing() {
    let world = numbered(World::bare());
    let sql = world.sql();
    sql.execute("alter table outbox.events add column seen boolean");
    // Only a publication that was there before `setup` can hold more than inserts.
    world.run(&["teardown", "--yes"]).success();
    sql.execute(&format!("create publication {} for table outbox.events", world.slot()));
    world.setup();
    let _relay = world.start();
    let note: String = std::iter::repeat_with(fastrand::alphanumeric).take(300_000).collect();
    let payload = serde_json::json!({"order_id": "big", "total": "1.00", "note": note});
    world.emit("order.placed", "big", &payload.to_string());
    sql.execute("update outbox.events set seen = true");
    assert_exactly_once(&world);
    let records = world.records("orders", 2);
    assert!(records.iter().find(|record| record.key() == "big").unwrap().value().ends_with(note.as_bytes()));
}

#[test]
fn a_partitioned_outbox_may_gain_and_lose_partitions() {
    let world = World::bare();
    let sql = world.sql();
    sql.execute(
        "create schema outbox;
         create table outbox.events (
           id uuid default gen_random_uuid(), type text, version int, key text, payload json, headers json,
           created_at timestamptz default clock_timestamp(), day int default 1
         ) partition by list (day);
         create table outbox.day1 partition of outbox.events for values in (1)",
    );
    let world = numbered(world);
    let relay = start_leading(&world);
    world.orders(5);
    sql.execute("create table outbox.day2 partition of outbox.events for values in (2)");
    let payload = order_payload("k");
    sql.execute(&format!(
        "insert into outbox.events (type, key, payload, day) values ('order.placed', 'k', '{payload}', 2)"
    ));
    assert_exactly_once(&world);
    relay.terminate().success();

    sql.execute("drop table outbox.day2");
    let _relay = world.start();
    world.order("after");
    assert_eq!(world.records("orders", 8).len(), 8);
}
