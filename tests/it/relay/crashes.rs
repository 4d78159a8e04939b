//! However the relay ends, nothing is lost, doubled or reordered.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use testbed::{OnDrop, Sql, World, order_payload, wait_until};

use super::*;

/// One transaction on one of a few keys. The lock makes the order of its rows the order of commits.
fn write_something(sql: &Sql, rng: &mut Rng) {
    let number = rng.u8(..8);
    let key = format!("order-{number}");
    let emit = format!("select outbox.emit('order.placed', '{key}', '{}');", order_payload(&key));
    sql.execute(&format!("begin; select pg_advisory_xact_lock({number})"));
    match rng.u8(..20) {
        0 => copy_orders(sql, std::iter::repeat_n(key, rng.usize(1..200))),
        1..4 => sql.execute(&format!("{emit} savepoint s; {emit} rollback to s; {emit}")),
        _ => sql.execute(&emit),
    }
    // Lets other transactions begin later and commit sooner.
    thread::sleep(Duration::from_millis(rng.u64(..40)));
    sql.execute(if rng.u8(..5) == 0 { "rollback" } else { "commit" });
}

#[test]
fn fifty_kills_among_concurrent_writers_rollbacks_and_copy() {
    let seed = std::env::var("SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    let mut rng = Rng::with_seed(seed);
    let world = numbered(World::bare());
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop_writers = OnDrop(|| done.store(true, Ordering::Relaxed));
        for _ in 0..4 {
            let (sql, mut rng, done) = (world.sql(), rng.fork(), &done);
            scope.spawn(move || {
                while !done.load(Ordering::Relaxed) {
                    write_something(&sql, &mut rng);
                }
            });
        }
        for _ in 0..50 {
            let relay = world.spawn();
            // One in three dies while it starts; the others while they publish.
            let longest_wait = if rng.u8(..3) == 0 {
                500
            } else {
                wait_until_leading(&relay);
                100
            };
            thread::sleep(Duration::from_millis(rng.u64(..longest_wait)));
            relay.assert_running();
            relay.kill();
        }
    });
    let _relay = world.start();
    assert_exactly_once(&world);
}

#[test]
fn a_crash_at_each_step_of_a_batch_repeats_nothing() {
    let world = numbered(World::bare());
    // The first commit of a relay is its opening checkpoint, so the second is the one with events.
    let points = [
        "while_fencing:1",
        "before_send:2",
        "after_send:2",
        "before_commit:2",
        "after_commit:2",
        "before_confirm:2",
    ];
    for point in points {
        world.orders(100);
        assert_eq!(spawn_crashing_at(&world, point).wait().code, -1, "at {point}");
    }
    let _relay = world.start();
    assert_exactly_once(&world);
}

#[test]
fn a_copy_that_spans_batches_resumes_in_its_middle() {
    const ROWS: usize = 30_000;
    let world = numbered(World::bare());
    copy_orders(&world.sql(), (0..ROWS).map(|n| format!("order-{}", n % 100)));
    spawn_crashing_at(&world, "after_commit:2").wait().exits(-1);
    let sent = world.records("orders", 1).len();
    assert!(sent < ROWS, "the COPY must be larger than a batch");
    // Leaves a transaction open, behind two commits and an abort.
    for point in ["before_commit:2", "before_commit:3"] {
        spawn_crashing_at(&world, point).wait().exits(-1);
    }
    let _relay = world.start();
    assert_exactly_once(&world);
}

/// With no WAL in between, one transaction ends at the very position at which the next begins.
#[test]
fn an_event_right_at_the_checkpoint_is_neither_skipped_nor_repeated() {
    let world = numbered(
        World::builder().postgres(testbed::Postgres::builder().setting("autovacuum", "off")).build(),
    );
    let (sql, mut reader) = (world.sql(), world.reader("orders"));
    let emit = format!("select outbox.emit('order.placed', 'k', '{}')", order_payload("k"));
    for round in 1..=10 {
        let relay = world.start();
        sql.execute(&emit);
        reader.read_until(|records| records.len() >= 2 * round - 1);
        if round % 2 == 0 {
            relay.kill();
        } else {
            relay.terminate().success();
        }
        sql.execute(&emit);
    }
    let _relay = world.start();
    assert_exactly_once(&world);
}

#[test]
fn sigterm_finishes_the_batch_confirms_it_and_exits_0() {
    let world = numbered(World::bare());
    let relay = start_leading(&world);
    let sql = world.sql();
    let before = sql.value("select pg_current_wal_insert_lsn()");
    world.orders(100);
    world.reader("orders").read_until(|records| records.len() == 100);
    relay.terminate().success();
    sql.wait_until(&format!(
        "select confirmed_flush_lsn > '{before}' and not active from pg_replication_slots where not temporary"
    ));

    world.orders(30_000);
    let relay = world.spawn();
    wait_until("the backlog to flow", || relay.metric("outboxd_events_total") > Some(0.0));
    relay.terminate().success();
    // Reading to the end would wait for a transaction that had been left open.
    world.records("orders", 101);
    let _relay = world.start();
    assert_exactly_once(&world);
}
