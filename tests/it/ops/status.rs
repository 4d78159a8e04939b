use std::sync::Arc;

use outboxd::{
    config::Config,
    kafka::{Cluster, checkpoints},
};
use serde_json::{Value, json};
use testbed::{Port, Postgres, Process, Sql, World, order_payload, wait_for, wait_until};

use super::rules;

const AGE: &str = "oldest_unpublished_age_seconds";

fn status(world: &World) -> Value {
    world.run(&["status", "--json"]).success().json()
}

/// When something happened, on the server's clock.
pub(super) struct Moment(f64, f64);

impl Moment {
    pub(super) fn of<T>(sql: &Sql, action: impl FnOnce() -> T) -> (Self, T) {
        let now = || sql.value("select extract(epoch from clock_timestamp())").parse().unwrap();
        let (before, value) = (now(), action());
        (Self(before, now()), value)
    }

    /// The least and the most time that can lie between the two.
    pub(super) fn until(&self, later: &Self) -> std::ops::RangeInclusive<f64> {
        later.0 - self.1..=later.1 - self.0
    }
}

#[test]
fn the_age_is_that_of_a_lone_stuck_event_and_zero_without_one() {
    let world = World::ready();
    let sql = world.sql();
    sql.execute("create table other as select 1 as n");
    assert_eq!(status(&world)[AGE], 0.0);

    // Neither the row's own time nor its transaction's beginning is when it committed.
    let writer = world.sql();
    writer.execute(&format!(
        "begin; insert into outbox.events (type, key, payload, created_at)
         values ('order.placed', 'a', '{}', now() - interval '1 day')",
        order_payload("a")
    ));
    assert_eq!(status(&world)[AGE], 0.0);
    let (committed, ()) = Moment::of(&sql, || writer.execute("commit"));
    let slots = "select string_agg(slot_name || confirmed_flush_lsn, ',') from pg_replication_slots";
    let untouched = sql.value(slots);
    for _ in 0..2 {
        let (asked, stuck) = Moment::of(&sql, || status(&world));
        assert!(committed.until(&asked).contains(&stuck[AGE].as_f64().unwrap()), "{stuck}");
        assert_eq!((&stuck["age_is_exact"], &stuck["has_leader"]), (&json!(true), &json!(false)));
        world.order("later");
    }
    wait_until("the copy of the slot to go", || sql.value(slots) == untouched);

    let _relay = world.start();
    world.records("orders", 3);
    let drained =
        wait_for("the checkpoint", || Some(status(&world)).filter(|it| it["events_published"] == 3));
    assert_eq!(drained[AGE], 0.0);
    assert_eq!(drained["leader"]["address"], "127.0.0.1");
    world.run(&["status"]).success().says("waiting    nothing").says("3 in all");
}

#[test]
fn the_rate_counts_from_the_checkpoint_of_an_earlier_time_and_across_restarts() {
    let world = World::ready();
    let now = || jiff::Timestamp::now().as_millisecond();
    let times = [(2, 2), (3, 5)].map(|(more, total)| {
        let relay = world.start();
        world.orders(more);
        wait_until("the count", || status(&world)["events_published"] == total);
        relay.terminate().success();
        now()
    });
    let text = format!("name='{}'\npostgres.url=''\nkafka.brokers='{}'", world.name, world.kafka.bootstrap());
    let cluster = Cluster::new(&Arc::new(Config::parse(&text, "outboxd.toml".as_ref()).unwrap())).unwrap();
    let count_at = |time| checkpoints::as_of(&cluster, time).unwrap().map(|checkpoint| checkpoint.events);
    assert_eq!([0, times[0], times[1]].map(count_at), [None, Some(2), Some(5)]);
}

#[test]
fn an_open_transaction_that_left_half_a_record_on_disk_is_no_waiting_event() {
    let world = World::ready();
    let (sql, writer) = (world.sql(), world.sql());
    writer.execute("begin; create table other as select repeat('x', 1500) from generate_series(1, 2000)");
    sql.wait_until("select (pg_current_wal_flush_lsn() - '0/0') % 8192 = 0 or pg_current_wal_flush_lsn() = pg_current_wal_insert_lsn()");
    let idle = status(&world);
    assert_eq!((&idle[AGE], &idle["age_is_exact"]), (&json!(0.0), &json!(true)), "{idle}");
}

#[test]
fn rows_that_are_no_events_do_not_wait() {
    let world = World::ready();
    world.configure("outbox.only = { type = 'order.placed' }");
    world.emit("inbox.message", "a", "{}");
    assert_eq!(status(&world)[AGE], 0.0);
    world.order("a");
    assert_ne!(status(&world)[AGE], 0.0);
}

#[test]
fn with_no_free_slot_the_age_is_an_upper_bound_and_says_so() {
    let postgres =
        Postgres::builder().setting("max_replication_slots", "1").setting("max_slot_wal_keep_size", "1GB");
    let world = World::builder().postgres(postgres).build();
    world.setup();
    let sql = world.sql();
    let (committed, _) = Moment::of(&sql, || world.order("a"));
    let (asked, report) = Moment::of(&sql, || world.run(&["status", "--json"]).success());
    assert_eq!(rules(&report), ["NO_LEADER", "AGE_INEXACT"]);
    let status = report.says("max_replication_slots").json();
    assert!(status[AGE].as_f64().unwrap() >= *committed.until(&asked).start());
    assert_eq!(status["age_is_exact"], false);
    assert!(status["wal"]["safe_bytes"].as_u64().unwrap() > 900 << 20);
}

#[test]
fn with_kafka_down_it_still_tells_what_postgres_knows() {
    let (world, closed) = (World::ready(), Port::reserve());
    world.order("a");
    world.configure(&format!("kafka.brokers = '{}'", closed.address()));
    let status = world.run(&["status", "--json"]).exits(3).says("connection refused").json();
    assert!(status[AGE].as_f64().unwrap() > 0.0 && status["wal"]["bytes_per_second"].as_f64().unwrap() > 0.0);
    assert_eq!((&status["held"], &status["has_leader"]), (&Value::Null, &json!(false)));
}

#[test]
fn watching_follows_held_keys_and_outlasts_postgres() {
    let world = World::ready();
    let _relay = world.start();
    let watch = Process::start("status", &mut world.command(&["status", "--watch", "--json"]));
    let shows = |what: &str, is_it: &dyn Fn(&Value) -> bool| {
        wait_until(what, || {
            watch.assert_running();
            let latest = watch.stdout().lines().last().and_then(|line| serde_json::from_str(line).ok());
            latest.is_some_and(|status| is_it(&status))
        });
    };
    world.emit("order.placed", "a", "{}");
    world.order("a");
    let held =
        json!({"events": 2, "keys": 1, "by_cause": {"payload": 1, "queued": 1}, "stops_stream": false});
    shows("the held key", &|status| status["held"] == held && status[AGE] == 0.0);
    world.postgres.stop();
    shows("the outage", &|status| status["has_leader"].is_null() && status["held"] == held);
    world.postgres.resume();
    shows("the leader again", &|status| status["has_leader"] == true);
}
