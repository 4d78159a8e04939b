//! The database is promoted, restored or copied. The relay goes on if nothing is missing, and refuses otherwise.

use std::fs;

use testbed::{Postgres, run, run_with_input, wait_until};

use super::*;

fn world() -> World {
    let postgres =
        Postgres::builder().setting("hot_standby_feedback", "on").setting("wal_keep_size", "256MB");
    let world = World::builder().postgres(postgres).build();
    world.setup();
    world
}

fn point_at(world: &World, servers: &[&Postgres]) {
    let hosts: Vec<_> = servers.iter().map(|server| server.address()).collect();
    world.configure(&format!("postgres.url = 'postgres://postgres@{}/postgres'", hosts.join(",")));
}

fn order_on(server: &Postgres, key: &str) {
    let payload = testbed::order_payload(key);
    server.sql().execute(&format!("select outbox.emit('order.placed', '{key}', '{payload}')"));
}

fn create_slot(world: &World, server: &Postgres) {
    server
        .sql()
        .execute(&format!("select pg_create_logical_replication_slot('{}', 'pgoutput')", world.slot()));
}

/// Takes a server's WAL past that of the server from which it was copied.
fn overtake(server: &Postgres) {
    for _ in 0..3 {
        write_elsewhere(&server.sql(), 1);
        server.sql().execute("select pg_switch_wal()");
    }
    write_elsewhere(&server.sql(), 1);
}

#[track_caller]
fn assert_published(world: &World, keys: &[&str]) {
    assert_eq!(world.records("orders", keys.len()).iter().map(Record::key).collect::<Vec<_>>(), keys);
}

#[track_caller]
fn assert_refused(world: &World, why: &str) {
    world.run(&["run"]).exits(4).says(why).says("outboxd recover");
}

/// A standby that has replayed everything, and has the slot if this Postgres can copy slots.
fn ready_standby(world: &World) -> Postgres {
    let standby = world.postgres.failover_standby();
    if standby.has_failover_slots() {
        wait_until("the standby to have the slot", || standby.has_synced_slot(&world.postgres));
    }
    standby
}

/// Only progress without events lies past the fork, and the new timeline writes an event into that stretch.
#[test]
fn a_promotion_needs_no_person_where_slots_fail_over() {
    let world = world();
    world.order("before");
    let relay = start_leading(&world);
    let standby = ready_standby(&world);
    relay.terminate().success();
    point_at(&world, &[&world.postgres, &standby]);
    let relay = start_leading(&world);
    standby.stop();
    write_elsewhere(&world.sql(), 2);
    world.wait_until_confirmed();

    world.postgres.crash();
    standby.resume();
    standby.promote();
    order_on(&standby, "after");
    if standby.has_failover_slots() {
        assert_published(&world, &["before", "after"]);
        relay.assert_running();
    } else {
        relay.wait().exits(4).says("SLOT_LOST");
        assert_published(&world, &["before"]);
    }
}

#[test]
fn a_standby_without_the_slot_is_no_alarm_while_the_primary_restarts() {
    let world = world();
    let standby = world.postgres.standby(&[]);
    point_at(&world, &[&world.postgres, &standby]);
    world.postgres.stop();
    let relay = world.spawn();
    relay.wait_for_log("is a standby; trying again");
    world.postgres.resume();
    world.order("after");
    assert_published(&world, &["after"]);
}

#[test]
fn a_standby_that_is_promoted_while_behind_is_refused() {
    let world = world();
    let relay = start_leading(&world);
    let standby = ready_standby(&world);
    standby.stop();
    world.order("lost with the primary");
    assert_published(&world, &["lost with the primary"]);
    relay.terminate().success();

    world.postgres.crash();
    standby.resume();
    standby.promote();
    order_on(&standby, "after");
    overtake(&standby);
    point_at(&world, &[&world.postgres, &standby]);
    assert_refused(&world, if standby.has_failover_slots() { "HISTORY_FORKED" } else { "SLOT_LOST" });
    assert_published(&world, &["lost with the primary"]);
}

#[test]
fn a_point_in_time_restore_is_refused_even_with_a_new_slot() {
    let world = world();
    let restored = world.postgres.base_backup();
    world.order("kept");
    world.sql().execute("select pg_create_restore_point('noon')");
    world.order("undone");
    let relay = start_leading(&world);
    assert_published(&world, &["kept", "undone"]);
    relay.terminate().success();

    let archive = world.postgres.data_dir().join("pg_wal");
    restored.configure("restore_command", &format!("cp '{}/%f' %p", archive.display()));
    restored.configure("recovery_target_name", "noon");
    restored.configure("recovery_target_action", "promote");
    fs::write(restored.data_dir().join("recovery.signal"), "").unwrap();
    restored.resume();
    restored.sql().wait_until("select not pg_is_in_recovery()");
    assert_eq!(restored.sql().column("select key from outbox.events"), ["kept"]);
    point_at(&world, &[&restored]);
    assert_refused(&world, "SLOT_LOST");
    create_slot(&world, &restored);
    order_on(&restored, "after");
    assert_refused(&world, "HISTORY_FORKED");
    assert_published(&world, &["kept", "undone"]);
}

#[test]
fn a_restored_disk_snapshot_is_refused_also_once_its_wal_has_overtaken_the_checkpoint() {
    let world = world();
    let restored = world.postgres.disk_snapshot();
    write_elsewhere(&world.sql(), 2);
    world.order("undone");
    let relay = start_leading(&world);
    assert_published(&world, &["undone"]);
    relay.terminate().success();

    restored.resume();
    point_at(&world, &[&restored]);
    assert_refused(&world, "this server's WAL ends at");
    overtake(&restored);
    order_on(&restored, "after");
    // The first refusal must not have moved the slot past the evidence.
    for _ in 0..2 {
        assert_refused(&world, "HISTORY_FORKED");
    }
    assert_published(&world, &["undone"]);
}

/// Nothing tells such a copy from the original, and its clock is the later one.
#[test]
fn an_event_that_a_copy_of_the_disk_has_idled_past_is_not_skipped() {
    let world = world();
    let copy = world.postgres.disk_snapshot();
    world.order("passed over");
    copy.resume();
    overtake(&copy);
    point_at(&world, &[&copy]);
    let relay = start_leading(&world);
    // The second round takes the checkpoint's clock past the event's commit.
    for _ in 0..2 {
        write_elsewhere(&copy.sql(), 1);
        let end = copy.sql().value("select pg_current_wal_lsn()");
        let slot = format!("from pg_replication_slots where slot_name = '{}'", world.slot());
        copy.sql().wait_until(&format!("select confirmed_flush_lsn >= '{end}' {slot}"));
    }
    relay.terminate().success();

    overtake(&world.postgres);
    overtake(&world.postgres);
    point_at(&world, &[&world.postgres]);
    assert_refused(&world, "HISTORY_FORKED");
}

#[test]
fn a_clone_with_the_same_kafka_is_refused_and_does_not_fence_the_leader() {
    let world = world();
    let leader = start_leading(&world);
    let (same_timeline, promoted) = (world.postgres.base_backup(), world.postgres.standby(&[]));
    same_timeline.resume();
    promoted.promote();
    world.order("first");
    assert_published(&world, &["first"]);
    for (clone, why) in [(&same_timeline, "SLOT_AHEAD"), (&promoted, "HISTORY_FORKED")] {
        point_at(&world, &[clone]);
        assert_refused(&world, "SLOT_LOST");
        overtake(clone);
        create_slot(&world, clone);
        order_on(clone, "from the clone");
        assert_refused(&world, why);
    }
    world.order("second");
    assert_published(&world, &["first", "second"]);
    assert_eq!(leader.metric("outboxd_restarts_total"), Some(0.0));
}

#[test]
fn a_dump_restored_into_a_new_cluster_is_refused_although_its_wal_is_lower() {
    let world = world();
    overtake(&world.postgres);
    world.order("old");
    let relay = start_leading(&world);
    assert_published(&world, &["old"]);
    relay.terminate().success();

    let new = Postgres::builder().initdb(&[]).start();
    let dump = run(Postgres::program("pg_dump").args(["--exclude-table=elsewhere", &world.postgres.url()]));
    run_with_input(Postgres::program("psql").arg(new.url()), dump.success().stdout).success();
    create_slot(&world, &new);
    order_on(&new, "new");
    point_at(&world, &[&new]);
    assert_refused(&world, "OTHER_SOURCE");
    assert_published(&world, &["old"]);
}

#[test]
fn a_rolling_restart_under_load_repeats_nothing() {
    let world = numbered(World::bare());
    let mut leader = start_leading(&world);
    for _ in 0..3 {
        let standby = world.start();
        world.orders(2_000);
        leader.terminate().success();
        world.orders(10);
        wait_until_leading(&standby);
        leader = standby;
    }
    assert_exactly_once(&world);
}
