//! `setup --take-over` from a real Debezium.

use std::{
    collections::BTreeMap,
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use serde_json::Value;
use testbed::{Record, Sql, World, run, wait_until};

use super::connect::{Migration, TABLE};

/// The rows bring their ids, since with a volatile default COPY would give each an LSN of its own.
fn copy(sql: &Sql, payload_sizes: impl IntoIterator<Item = usize>) {
    let row = |(n, size)| format!("{:032x}\tcopy-{}\t\"{}\"\n", fastrand::u128(..), n % 7, "x".repeat(size));
    let rows: String = payload_sizes.into_iter().enumerate().map(row).collect();
    sql.copy_in("copy outbox (id, aggregateid, payload) from stdin", rows);
}

fn insert(sql: &Sql, key: &str) {
    sql.execute(&format!("insert into outbox (aggregateid, payload) values ('{key}', '{{}}')"));
}

/// Every row once, and each key's rows in order on one partition. Returns how many Debezium wrote.
fn assert_delivered_once(world: &World) -> usize {
    let rows = world.sql().rows("select aggregateid, id from outbox order by n");
    let records = world.records("Order", rows.len());
    let (mut expected, mut found, mut partitions) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for row in &rows {
        expected.entry(row[0].as_deref().unwrap()).or_insert_with(Vec::new).push(row[1].as_deref());
    }
    for record in &records {
        found.entry(record.key()).or_insert_with(Vec::new).push(record.header("id"));
        assert_eq!(*partitions.entry(record.key()).or_insert(record.partition), record.partition);
    }
    assert_eq!(records.len(), rows.len());
    assert!(found == expected, "the topic and the table differ");
    records.iter().filter(|record| is_debeziums(record)).count()
}

fn is_debeziums(record: &Record) -> bool {
    record.header("__debezium.context.taskId").is_some()
}

#[test]
fn a_cut_over_under_load_loses_and_doubles_nothing_although_it_is_killed() {
    let migration = Migration::start(TABLE, "");
    let (world, is_done) = (&migration.world, AtomicBool::new(false));
    let _relay = thread::scope(|scope| {
        // Also ends the writers when an assertion fails.
        struct Done<'a>(&'a AtomicBool);
        impl Drop for Done<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let _done = Done(&is_done);
        for writer in 0..3 {
            let (sql, is_done) = (world.sql(), &is_done);
            scope.spawn(move || {
                for n in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                    sql.execute("begin");
                    if writer == 0 {
                        copy(&sql, [1; 10])
                    } else {
                        insert(&sql, &format!("{writer}-{}", n % 11))
                    }
                    sql.execute(if n % 9 == 0 {
                        "select pg_sleep(0.01); rollback"
                    } else {
                        "select pg_sleep(0.01); commit"
                    });
                }
            });
        }
        world.reader("Order").read_until(|records| records.len() >= 300);
        migration.take_over().exits(4).says("RUNNING, not STOPPED");
        migration.stop();
        for point in ["take_over_proved:1", "take_over_recorded:1"] {
            run(world.command(&["setup", "--take-over", &migration.url()]).env("OUTBOXD_CRASH_AT", point))
                .exits(-1);
        }
        migration.take_over().success();
        let relay = world.start();
        world
            .reader("Order")
            .read_until(|records| records.iter().rev().take(50).filter(|it| !is_debeziums(it)).count() == 50);
        relay
    });
    assert!(assert_delivered_once(world) >= 300);

    // As under Debezium, the broker creates a topic for the first event of a new kind.
    world.sql().execute("insert into outbox (aggregatetype, aggregateid) values ('Refund', 'r-1')");
    assert_eq!(world.records("Refund", 1)[0].key(), "r-1");
}

/// The connector fails on one row in the middle of a COPY, which is too large for its producer.
#[test]
fn a_connector_that_ended_among_the_rows_of_one_copy_is_taken_over_exactly() {
    let settings =
        "producer.override.max.request.size=20000\nproducer.override.linger.ms=0\nmax.batch.size=1";
    let migration = Migration::start(TABLE, settings);
    let (world, sql) = (&migration.world, migration.world.sql());
    insert(&sql, "first");
    world.records("Order", 1);
    copy(&sql, (0..50).map(|n| if n == 30 { 30_000 } else { 1 }));
    wait_until("the connector to fail", || migration.request("GET", "/status", None).contains("FAILED"));
    migration.stop();
    migration.wait_until_slot_is_free();
    insert(&sql, "last");

    // Before 3.7 an offset does not count the rows that share its LSN.
    let mut offsets: Value = serde_json::from_str(&migration.request("GET", "/offsets", None)).unwrap();
    let count = offsets["offsets"][0]["offset"].as_object_mut().unwrap().remove("lsn_events_processed");
    assert!(count.is_some_and(|count| count.as_u64() > Some(1)), "{offsets}");
    world.dir.write("offsets.json", offsets.to_string());
    world.run(&["setup", "--take-over", "offsets.json"]).success();
    let _relay = world.start();
    assert_eq!(assert_delivered_once(world), 31);
}

#[test]
fn what_cannot_be_proved_is_refused_and_leaves_the_slot_alone() {
    let migration = Migration::start(TABLE, "");
    let (world, sql) = (&migration.world, migration.world.sql());
    copy(&sql, [1; 20]);
    world.records("Order", 20);
    world.dir.write("none.json", r#"{"offsets": []}"#);
    world.run(&["setup", "--take-over", "none.json"]).exits(4).says("still reads the slot");
    migration.stop();
    migration.wait_until_slot_is_free();
    insert(&sql, "waiting");
    let slot =
        || sql.value("select confirmed_flush_lsn from pg_replication_slots where slot_name = 'debezium'");
    let (before, sound) = (slot(), fs::read(world.dir.join("outboxd.toml")).unwrap());

    world.run(&["setup"]).exits(4).says("--take-over");
    world.run(&["setup", "--take-over", "none.json"]).exits(4).says("no offset");
    world.run(&["setup", "--take-over", "connector.json"]).exits(2).says("not the offset");
    let unknown = migration.url().replace("//", "//user:hunter2@") + "-2";
    assert!(!world.run(&["setup", "--take-over", &unknown]).exits(2).says("404").stderr.contains("hunter2"));
    for (setting, code, cause) in [
        ("passthrough.key_format = 'json-string'", 4, "passthrough.key_format"),
        ("kafka.partitioner = 'crc32'", 4, "outboxd would put its key on partition"),
        ("passthrough.topic = '{name}.order'", 4, "is not in the topic"),
        ("postgres.publication = 'other'", 2, "the publication `dbz_publication`"),
    ] {
        world.configure(setting);
        migration.take_over().exits(code).says(cause);
        world.dir.write("outboxd.toml", &sound);
    }
    assert_eq!(slot(), before);

    sql.execute("alter publication dbz_publication set (publish = 'insert')");
    migration.take_over().exits(4).says("publication was changed");
    migration.request("PUT", "/resume", None);
    migration.wait_until_streaming();
    insert(&sql, "resumed");
    world.reader("Order").read_until(|records| records.iter().any(|record| record.key() == "resumed"));
    migration.stop();
    migration.wait_until_slot_is_free();
    insert(&sql, "skipped");

    sql.execute("select pg_replication_slot_advance('debezium', pg_current_wal_lsn()); delete from outbox where aggregateid = 'skipped'");
    insert(&sql, "after the gap");
    migration.take_over().exits(4).says("past the connector's offset");
    world.run(&["setup", "--take-over", &migration.url(), "--assume-published"]).success();
    let _relay = world.start();
    assert_eq!(assert_delivered_once(world), 22);
}

/// Debezium's snapshot publishes five rows, and its stream `streamed` more.
fn take_over_after_a_snapshot(settings: &str, streamed: usize) {
    let table = format!("{TABLE}; insert into outbox (aggregateid) select 'old-' || generate_series(1, 5)");
    let migration = Migration::start(&table, &format!("snapshot.mode=initial\n{settings}"));
    let (world, sql) = (&migration.world, migration.world.sql());
    (0..streamed).for_each(|_| insert(&sql, "streamed"));
    world.records("Order", 5 + streamed);
    migration.stop();
    migration.wait_until_slot_is_free();
    insert(&sql, "new");
    migration.take_over().success();
    let _relay = world.start();
    assert_eq!(assert_delivered_once(world), 5 + streamed);
}

#[test]
fn the_offset_of_a_finished_snapshot_is_taken_over() {
    take_over_after_a_snapshot("", 0);
}

#[test]
fn the_offset_of_a_heartbeat_is_taken_over() {
    take_over_after_a_snapshot("heartbeat.interval.ms=1", 1);
}
