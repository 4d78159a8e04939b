//! Each fault is planted, and `audit` must name it and nothing else.

use serde_json::{Value, json};
use testbed::World;

use super::*;

#[track_caller]
fn audit(world: &World, arguments: &[&str], code: i32) -> Value {
    world.run(&[&["audit", "--json"], arguments].concat()).exits(code).json()
}

/// Commits an order that the slot never sends.
fn hidden_order(world: &World, key: &str) -> String {
    let sql = world.sql();
    sql.execute("begin");
    // Attaching a table that has rows writes none of them to the WAL.
    let table = format!("hidden_{}", fastrand::u32(..));
    sql.execute(&format!("create table {table} (like outbox.events including defaults)"));
    let payload = order_payload(key);
    let id = sql.value(&format!(
        "insert into {table} (type, key, payload, part) values ('order.placed', '{key}', '{payload}', '{table}') returning id"
    ));
    sql.execute(&format!(
        "alter table outbox.events attach partition {table} for values in ('{table}'); commit"
    ));
    id
}

fn partitioned(settings: &[(&str, &str)]) -> World {
    let world = World::bare();
    world.kafka.create_topic(&world.topic("orders"), 1, settings);
    world.sql().execute(
        "create schema outbox;
         create table outbox.events (
           id uuid default gen_random_uuid(), type text, version int, key text, payload json, headers json,
           created_at timestamptz default clock_timestamp(), part text default 'main') partition by list (part);
         create table outbox.main partition of outbox.events for values in ('main')",
    );
    world.setup();
    world
}

#[test]
fn every_row_of_a_healthy_relay_is_accounted_for() {
    let world = World::bare();
    world.configure("topics.'{name}.orders'.partitions = 3");
    world.sql().execute(include_str!("../../../sql/outbox.sql"));
    let skipped = world.orders(3);
    world
        .sql()
        .execute("update outbox.events set created_at = now() - interval '3 days' where key = 'order-1'");
    world.run(&["setup", "--skip-existing"]).success();
    let relay = world.start();
    let published = world.orders(200);
    let [held, dropped] = ["a", "b"].map(|key| world.emit("order.placed", key, BAD_ORDER));
    relay.wait_for_metric("outboxd_held_events", 2.0);
    world.run(&["held", "drop", &dropped, "--reason", "a test"]).success();
    world.sql().execute(&format!("delete from outbox.events where id = '{}'", published[0]));
    // Updates, as a polling relay makes them, do not make an old row new.
    world.sql().execute("update outbox.events set version = 1");
    world.kafka.produce(&world.topic("orders"), b"order-7", b"another producer's");

    let report = audit(&world, &[], 0);
    assert_eq!((&report["counts"]["skipped"], &report["counts"]["missing"]), (&json!(3), &json!(0)));
    assert_eq!(report["events"].as_u64().unwrap() + report["without_row"].as_u64().unwrap(), 205);
    assert_eq!(rules(&report, "findings"), ["EVENT_HELD"]);
    for (id, state) in [(&skipped[1], "skipped"), (&dropped, "dropped"), (&published[0], "published")] {
        assert_eq!(audit(&world, &["--id", id], 0)["state"], state);
    }
    world.run(&["audit", "--id", &held]).success().says("[payload] total: ");
    world.run(&["audit", "--id", "nonsense'"]).exits(1).says("EVENT_UNKNOWN");

    let record = world
        .records("orders", 201)
        .into_iter()
        .find(|it| it.header("ce_id") == Some(&published[5]))
        .unwrap();
    let trail = audit(&world, &["--id", &published[5].to_uppercase()], 0);
    let place = &trail["records"][0];
    assert_eq!((&place["partition"], &place["offset"]), (&json!(record.partition), &json!(record.offset)));
    assert_eq!(trail["row"]["key"], "order-6");
    assert!(world.sql().holds(&format!(
        "select {}::pg_lsn < pg_current_wal_lsn()",
        literal(trail["commit"]["lsn"].as_str().unwrap())
    )));
    assert_eq!(relay.metric("outboxd_restarts_total"), Some(0.0), "the audit disturbed the relay");
}

#[test]
fn missing_doubled_and_overtaken_events_are_named() {
    let world = partitioned(&[]);
    let [doubled, _] = ["a", "b"].map(|key| world.order(key));
    let [missing, overtaken] = ["c", "b"].map(|key| hidden_order(&world, key));
    let records = deliver(&world, 2);
    let topic = world.topic("orders");
    world.kafka.produce_with_headers(&topic, b"a", b"", &records[0].headers);
    let mut headers = records[0].headers.clone();
    headers.iter_mut().find(|(name, _)| name == "ce_id").unwrap().1 = Some(overtaken.clone().into());
    world.kafka.produce_with_headers(&topic, b"b", b"", &headers);

    let report = audit(&world, &[], 1);
    assert_eq!(counts(&report), "3 published, 1 missing");
    assert_eq!(rules(&report, "findings"), ["EVENT_MISSING", "EVENT_DOUBLED", "EVENT_OUT_OF_ORDER"]);
    for (kind, id) in [("missing", &missing), ("doubled", &doubled), ("out_of_order", &overtaken)] {
        assert_eq!(report["examples"][kind].as_array().unwrap().len(), 1);
        assert_eq!(report["examples"][kind][0]["id"], **id);
    }
    world.run(&["audit"]).exits(1).says(&missing).says("outboxd recover");
    assert_eq!(audit(&world, &["--id", &doubled], 1)["records"].as_array().unwrap().len(), 2);

    let since = world.sql().value("select to_json(clock_timestamp()) #>> '{}'");
    world.order("d");
    assert_eq!(counts(&audit(&world, &["--since", &since], 0)), "1 not_yet_due");
    assert_eq!(counts(&audit(&world, &["--since", "1h", "--until", &since], 1)), "3 published, 1 missing");
    world.run(&["audit", "--since", "yesterday"]).exits(2);

    world.configure("kafka.delivery = 'at-least-once'");
    world.run(&["audit"]).exits(1).says("warning[EVENT_DOUBLED]");
}

#[test]
fn a_row_is_due_by_its_commit_and_not_by_its_age() {
    let world = partitioned(&[]);
    let (long, open) = (world.sql(), world.sql());
    for session in [&long, &open] {
        session.execute("begin; set local synchronous_commit = off");
        session.execute(&order_sql("early"));
    }
    world.order("a");
    deliver(&world, 1);
    long.execute("commit");
    let report = audit(&world, &[], 0);
    assert_eq!(counts(&report), "1 published, 1 not_yet_due");

    open.execute("rollback");
    drop_slot(&world);
    let report = audit(&world, &[], 1);
    assert_eq!(counts(&report), "1 published, 1 missing");
    assert_eq!(rules(&report, "findings"), ["SLOT_LOST", "EVENT_MISSING"]);
}

#[test]
fn an_expired_event_is_not_missing_and_is_not_sent_again() {
    let world = partitioned(&[]);
    let [_, kept] = ["a", "b"].map(|key| world.order(key));
    world.sql().execute("select pg_sleep(0.002)");
    let (missing, last) = (hidden_order(&world, "c"), world.order("d"));
    let records = deliver(&world, 3);
    world.kafka.trim(&world.topic("orders"), 0, records[1].offset);
    assert_eq!(counts(&audit(&world, &[], 1)), "2 published, 1 expired, 1 missing");

    world.run(&["recover", "--yes"]).success().says("EVENT_UNPROVEN");
    assert_eq!(ids(&world.records("orders", 3)), [&kept, &last, &missing]);
    assert_eq!(counts(&audit(&world, &[], 0)), "3 published, 1 expired");
    assert_eq!(world.run(&["recover", "--yes", "--include-unproven", "--json"]).success().json()["send"], 1);
    assert_eq!(counts(&audit(&world, &[], 0)), "4 published");
}

/// To a reader, a row that never reached a compacted topic looks just like one that the cleaner has removed.
#[test]
fn on_a_compacted_topic_only_a_later_event_of_the_key_excuses_an_absence() {
    let world = partitioned(&[("cleanup.policy", "compact")]);
    hidden_order(&world, "replaced");
    world.order("replaced");
    world.order("outdated");
    world.sql().execute("select pg_sleep(0.002)");
    hidden_order(&world, "outdated");
    hidden_order(&world, "alone");
    world.order("last");
    deliver(&world, 3);
    assert_eq!(counts(&audit(&world, &[], 1)), "3 published, 1 compacted, 2 missing");
}

#[test]
fn ids_are_read_from_whichever_header_carries_them() {
    let world = World::bare();
    world.configure("headers.cloudevents = false");
    world.setup();
    world.run(&["audit"]).exits(2).says("no header carries");
    world.configure("headers.event = 'id'");
    world.orders(2);
    deliver(&world, 2);
    assert_eq!(counts(&audit(&world, &[], 0)), "2 published");
}
