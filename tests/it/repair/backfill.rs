//! `setup --backfill`: the rows that are there and those that come meanwhile, each once.

use std::sync::atomic::{AtomicBool, Ordering};

use testbed::{ORDER_SCHEMA, World};

use super::*;

fn with_old_rows(count: usize) -> World {
    let world = World::bare();
    world.sql().execute(include_str!("../../../sql/outbox.sql"));
    world.sql().execute("alter table outbox.events add sent boolean, add seq bigserial");
    world.sql().execute(&format!(
        "insert into outbox.events (type, key, payload, sent)
         select 'order.placed', 'k' || n % 7, '{}', n % 10 = 0
         from generate_series(1, {count}) n",
        order_payload("o")
    ));
    world
}

#[test]
fn killed_and_run_again_beside_writers_it_sends_each_row_once_and_in_order() {
    let world = with_old_rows(13_000);
    let (is_over, sql) = (AtomicBool::new(false), world.sql());
    let backfill = ["setup", "--backfill", "WHERE not sent"];
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            // Their `sent` is NULL, so only the slot can deliver those that come after it.
            while !is_over.load(Ordering::Relaxed) {
                sql.execute(&format!("{}, pg_sleep(0.02)", order_sql("k1")));
            }
        });
        let outcome = scope.spawn(|| {
            for point in ["rows_sent:1", "before_commit:2", "after_commit:2", "before_hand_over:1"] {
                crash(&world, &backfill, point);
            }
            world.run(&["setup"]).exits(4).says("UNFINISHED");
            world.run(&["run"]).exits(4).says("UNFINISHED");
            world.run(&backfill).success().says("backfilled 0 rows");
        });
        let outcome = outcome.join();
        is_over.store(true, Ordering::Relaxed);
        outcome
    });
    outcome.unwrap();

    let last = world.order("k1");
    let relay = world.spawn();
    let mut reader = world.reader("orders");
    reader.read_until(|records| records.last().is_some_and(|record| record.id() == last));
    let records = reader.read_to_end();
    let first_streamed = records[11_700].id();
    let expected = sql.column(&format!(
        "select id from outbox.events
         where not sent or seq >= (select seq from outbox.events where id = '{first_streamed}') order by seq"
    ));
    assert!(ids(&records) == expected, "{} records for {} rows", records.len(), expected.len());
    assert_positions_rise(&records);
    let report = world.run(&["audit", "--json"]).success().json();
    assert_eq!(report["counts"]["published"], expected.len());
    // Rows that the first run's snapshot saw are skipped; every later one must have been streamed.
    let checkpoints = world.kafka.read(&world.checkpoint_topic());
    let start = &serde_json::from_slice::<Value>(checkpoints.last().unwrap().value()).unwrap()["start"];
    assert!(sql.holds(&format!(
        "select max(created_at) <= to_timestamp({} / 1e6) from outbox.events
         where seq < (select seq from outbox.events where id = '{first_streamed}')",
        start["time"]
    )));
    relay.terminate().success();
}

#[test]
fn a_resumed_backfill_loses_no_row_while_others_age_out_of_its_condition() {
    let world = with_old_rows(8_000);
    let sql = world.sql();
    sql.execute("update outbox.events set created_at = now() - interval '1h' + seq * interval '30ms' where seq <= 2000");
    let backfill = ["setup", "--backfill", "created_at > now() - interval '1h'"];
    crash(&world, &backfill, "rows_sent:1");
    world.run(&backfill).success();
    let (records, recent) = (
        world.records("orders", 1),
        sql.column("select id from outbox.events where seq > 2000 order by seq"),
    );
    let from_first_recent = ids(&records).into_iter().skip_while(|id| *id != recent[0]).collect::<Vec<_>>();
    assert!(from_first_recent == recent, "{} records for {} rows", from_first_recent.len(), recent.len());
    world.run(&["audit"]).success();
}

#[test]
fn a_bad_condition_changes_nothing_and_bad_rows_are_held() {
    let world = with_old_rows(5);
    world.contract("order.large", "topic = '{name}.large'", &[ORDER_SCHEMA]);
    world.kafka.create_topic(&world.topic("large"), 1, &SMALL_SEGMENTS);
    let good = world.sql().column("select id from outbox.events order by seq");
    world.emit("order.placed", "a", BAD_ORDER);
    world.order("a");
    world.emit("order.large", "b", &with_note(2_000_000));
    let last = world.order("c");

    world.run(&["setup", "--backfill", "snet"]).exits(2).says("snet");
    world.run(&["setup", "--backfill", "true); delete from outbox.events; select (1"]).exits(2);
    assert!(world.sql().holds("select count(*) = 0 from pg_replication_slots"));
    world.run(&["setup", "--backfill"]).success().says("backfilled 9 rows; 3 held");
    world.run(&["setup", "--backfill"]).success().says("Everything was in place");
    world.run(&["held", "list"]).success().says("1 payload, 1 rejected, 1 queued");
    assert_goes_on_after(&world, &good.iter().chain([&last]).collect::<Vec<_>>());
}
