//! `recover` on a database that was restored, forked or upgraded.

use std::sync::atomic::{AtomicBool, Ordering};

use testbed::{Postgres, World, run_with_input};

use super::*;

#[test]
fn a_dump_restored_at_a_lower_lsn_goes_on_with_rising_positions() {
    let mut world = World::ready();
    world.sql().execute("select pg_switch_wal(); create table filler (); select pg_switch_wal()");
    let first = world.order("k");
    deliver(&world, 1);
    let undelivered = world.order("k");
    let dump = run(Postgres::program("pg_dump").arg(world.postgres.url())).success().stdout;
    move_to(&mut world, Postgres::builder().initdb(&[]).start());
    run_with_input(Postgres::program("psql").arg(world.postgres.url()), dump).success();
    create_slot(&world);
    let new = world.order("k");
    assert_eq!(counts(&recover_from(&world, "OTHER_SOURCE")), "1 published, 2 missing");
    assert_goes_on_after(&world, &[&first, &undelivered, &new]);
}

#[test]
fn an_upgraded_cluster_goes_on() {
    let mut world = World::builder().postgres(Postgres::builder().setting("autovacuum", "off")).build();
    world.setup();
    let first = world.order("k");
    deliver(&world, 1);
    let undelivered = world.order("k");
    // From 17 on pg_upgrade takes slots along, and only those with no backlog.
    on_slot(&world, "pg_replication_slot_advance(SLOT, pg_current_wal_lsn())");
    let upgraded = world.postgres.upgrade();
    move_to(&mut world, upgraded);
    let new = world.order("k");
    assert_eq!(recover_from(&world, "outboxd recover")["send"], 2);
    assert_goes_on_after(&world, &[&first, &undelivered, &new]);
}

#[test]
fn a_restored_disk_names_what_it_lost_and_sends_rows_that_reuse_an_id() {
    let mut world = World::ready();
    let first = world.order("k");
    let snapshot = world.postgres.disk_snapshot();
    let [lost, reused] = ["k", "k"].map(|key| world.order(key));
    deliver(&world, 3);
    snapshot.resume();
    move_to(&mut world, snapshot);
    // As a sequence does after a restore.
    world.sql().execute(&order_sql("k").replace("::json", &format!("::json, id => '{reused}'")));
    world.sql().execute("create table filler as select generate_series(1, 10000)");

    let report = recover_from(&world, "HISTORY_FORKED");
    assert_eq!(rules(&report, "findings"), ["EVENTS_GONE", "EVENT_LOST_BY_DATABASE", "EVENT_ID_REUSED"]);
    assert!(report["findings"][1]["message"].as_str().unwrap().contains(&lost));
    assert_goes_on_after(&world, &[&first, &lost, &reused, &reused]);
}

#[test]
fn a_clone_is_not_recovered_while_the_real_relay_works() {
    let world = World::ready();
    let clone = world.postgres.standby(&[]);
    clone.promote();
    let relay = lead(&world);
    world.order("k");
    world.records("orders", 1);
    world.configure(&format!("postgres.url = '{}'", clone.url()));
    let (is_over, sql) = (AtomicBool::new(false), world.sql());
    let output = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                sql.execute(&format!("{}, pg_sleep(0.2)", order_sql("k")));
            }
        });
        let output = world.run(&["recover", "--yes"]);
        is_over.store(true, Ordering::Relaxed);
        output
    });
    output.exits(4).says("still writing checkpoints");
    assert_eq!(relay.metric("outboxd_restarts_total"), Some(0.0));
}
