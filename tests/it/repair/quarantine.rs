//! A bad event holds its key and nothing else, until a person or a changed world releases it.

use serde_json::Value;
use testbed::{ORDER_SCHEMA, Proxy, Registry, World, order_payload, run_with_input};

use super::*;

fn held(world: &World) -> Vec<Value> {
    world.run(&["held", "list", "--json"]).success().json()["events"].as_array().unwrap().clone()
}

fn wait_for_held(relay: &Relay, count: usize) {
    relay.wait_for_metric("outboxd_held_events", count as f64);
}

#[test]
fn a_bad_event_holds_its_key_until_it_is_fixed() {
    let world = World::ready();
    let relay = world.start();
    let bad = world.emit("order.placed", "a", BAD_ORDER);
    let (behind, other) = (world.order("a"), world.order("b"));
    assert_eq!(ids(&world.records("orders", 1)), [&other]);

    let [first, second] = &held(&world)[..] else { panic!("two events are held") };
    assert_eq!([&first["id"], &first["cause"], &first["path"]], [&*bad, "payload", "total"]);
    assert_eq!([&second["id"], &second["cause"], &second["waits_for"]], [&*behind, "queued", &*bad]);
    world.run(&["held", "list", "--limit", "1"]).success().says("[payload] total: ").says("2 events held");
    world.run(&["held", "show", &bad]).success().says(BAD_ORDER);
    world.run(&["held", "retry", &behind]).exits(1).says(&format!("waits for {bad}"));
    world.run(&["held", "show", &other]).exits(2).says("is held");

    run_with_input(&mut world.command(&["held", "fix", &bad]), BAD_ORDER).exits(2).says("total");
    world.run(&["held", "fix", &bad, "absent.json"]).exits(2).says("absent.json");
    world.dir.write("fixed.json", format!("\u{feff}{}\r\n", order_payload("mended")));
    world
        .run(&["held", "fix", &bad, "fixed.json", "--reason", "a typo"])
        .success()
        .says("2 events published");

    let records = world.records("orders", 3);
    assert_eq!(ids(&records), [&other, &bad, &behind]);
    assert_positions_rise(&records);
    assert!(String::from_utf8_lossy(records[1].value()).contains("mended"));
    world.run(&["held", "show", &bad]).success().says("published").says("a typo");
    world.run(&["held", "list"]).success().says("Nothing is held");
    assert!(!relay.log().contains("a lot"), "a payload reached the log");
}

#[test]
fn a_drop_needs_a_reason_waits_for_a_leader_and_stays_on_record() {
    let world = World::ready();
    let relay = world.start();
    let bad = ["a", "b"].map(|key| world.emit("order.placed", key, BAD_ORDER));
    let behind = ["a", "b"].map(|key| world.order(key));
    wait_for_held(&relay, 4);
    world.run(&["held", "drop", &bad[0]]).exits(2).says("--reason");
    world.run(&["held", "drop", &bad[0], "--reason", " "]).exits(2);
    let answer = world.run(&["held", "drop", &bad[0], "--reason", "a test order", "--json"]).success().json();
    assert_eq!(answer, serde_json::json!({"outcome": "dropped", "event": null, "released": 1, "held": 2}));

    relay.terminate().success();
    world.sql().wait_until("select not active from pg_replication_slots");
    world.run(&["held", "drop", &bad[1], "--reason", "line\nbreak"]).success().says("queued");
    assert_eq!(ids(&deliver(&world, 2)), [&behind[0], &behind[1]]);
    world.run(&["held", "list", "--decisions"]).success().says("a test order").says(r"line\nbreak");
    assert_eq!(world.run(&["held", "show", &bad[1], "--json"]).success().json()["state"], "dropped");
}

#[test]
fn an_event_for_a_missing_topic_goes_out_once_the_topic_exists() {
    let world = World::ready();
    world.contract("refund.issued", "topic = '{name}.refunds'", &[ORDER_SCHEMA]);
    let relay = world.start();
    let refund = world.emit("refund.issued", "r", &order_payload("r"));
    let order = world.order("o");
    assert_eq!(ids(&world.records("orders", 1)), [&order]);
    relay.wait_for_metric(r#"outboxd_held_events{cause="topic"}"#, 1.0);
    assert_eq!(relay.get("/healthz").unwrap().status, 200);
    world.run(&["held", "list"]).success().says(&world.topic("refunds"));

    world.kafka.create_topic(&world.topic("refunds"), 1, &[]);
    assert_eq!(ids(&world.records("refunds", 1)), [&refund]);
    wait_for_held(&relay, 0);
}

#[test]
fn a_poison_event_is_held_whole_and_its_transaction_goes_on() {
    let world = World::bare();
    world.contract("order.large", "topic = '{name}.large'", &[ORDER_SCHEMA]);
    world.kafka.create_topic(&world.topic("orders"), 1, &[("max.message.bytes", "1000000")]);
    world.kafka.create_topic(&world.topic("large"), 1, &[("max.message.bytes", "8000000")]);
    world.setup();
    let (sql, large) = (world.sql(), with_note(2_000_000));
    sql.execute("alter table outbox.events alter payload type text; begin");
    let insert = |event_type: &str, key: &str, payload: &str| {
        sql.value(&format!(
            "insert into outbox.events (type, key, payload) values ('{event_type}', '{key}', '{payload}') returning id"
        ))
    };
    let first = sql.value(&order_sql("a"));
    let (too_large, not_json) = (insert("order.placed", "b", &large), insert("order.placed", "c", "{oops"));
    let (fits, _behind, last) =
        (insert("order.large", "d", &large), sql.value(&order_sql("b")), sql.value(&order_sql("e")));
    sql.execute("commit");

    assert_eq!(ids(&deliver(&world, 2)), [&first, &last]);
    assert_eq!(ids(&world.records("large", 1)), [&fits]);
    let causes: Vec<_> = held(&world).iter().map(|event| event["cause"].clone()).collect();
    assert_eq!(causes, ["too_large", "payload", "queued"]);
    world.run(&["held", "show", &not_json]).success().says("{oops");
    let shown = world.run(&["held", "show", &too_large, "--json"]).success().says("allows 1000000").json();
    assert!(shown["row"]["payload"] == large, "the held payload is not the one written");
}

#[test]
fn an_event_that_the_broker_rejects_is_found_and_held() {
    let world = World::bare();
    world.kafka.create_topic(&world.topic("orders"), 1, &SMALL_SEGMENTS);
    world.contract("order.other", "topic = '{name}.others'", &[ORDER_SCHEMA]);
    world.setup();
    let others = ["a", "b", "c"].map(|key| world.emit("order.other", key, &order_payload(key)));
    let rejected = world.emit("order.placed", "d", &with_note(2_000_000));
    let last = world.emit("order.other", "e", &order_payload("e"));
    let relay = world.start();
    assert_eq!(ids(&world.records("others", 4)), [&others[0], &others[1], &others[2], &last]);
    relay.wait_for_metric(r#"outboxd_held_events{cause="rejected"}"#, 1.0);
    world.run(&["held", "retry", &rejected]).exits(1).says("rejected the event");

    world.kafka.delete_topic(&world.topic("orders"));
    world.kafka.create_topic(&world.topic("orders"), 1, &SMALL_SEGMENTS[..1]);
    world.run(&["held", "retry"]).success();
    assert_eq!(ids(&world.records("orders", 1)), [&rejected]);
}

#[test]
fn a_registry_outage_holds_nothing() {
    let url = Registry::shared().url();
    let address = url.split('/').nth(2).unwrap();
    let proxy = Proxy::to(address);
    let world = World::builder().registry(&url.replace(address, &proxy.address())).build();
    world.setup();
    proxy.cut();
    let first = world.order("a");
    let relay = world.spawn();
    relay.wait_for_log("trying again");
    proxy.heal();
    world.records("orders", 1);
    proxy.cut();
    let second = world.order("a");
    assert_eq!(ids(&world.records("orders", 2)), [&first, &second]);
    assert_eq!(world.kafka.read(&world.held_topic()), []);
}

#[test]
fn held_events_outlive_a_kill_a_change_of_leader_and_a_failover() {
    let mut world = World::ready();
    let bad = world.emit("order.placed", "a", BAD_ORDER);
    let mut expected = vec![bad.clone(), order_and_delete(&world, "a")];
    // The first commit is the checkpoint with which it takes over, the second the batch that holds them.
    crash(&world, &["run"], "after_commit:2");
    let (leader, standby) = (lead(&world), world.start());
    wait_for_held(&leader, 2);
    leader.kill();
    expected.push(world.order("a"));
    wait_for_held(&standby, 3);
    standby.terminate().success();

    let replica = world.postgres.standby(&[]);
    replica.promote();
    move_to(&mut world, replica);
    expected.push(world.order("a"));
    assert_eq!(counts(&recover_from(&world, "SLOT_LOST")), "2 held, 1 missing");
    let relay = world.start();
    wait_for_held(&relay, 4);
    run_with_input(&mut world.command(&["held", "fix", &bad, "-"]), order_payload("a")).success();
    let records = world.records("orders", 4);
    assert_eq!(ids(&records), expected);
    assert_positions_rise(&records);
}

#[test]
fn a_key_that_cannot_be_read_holds_the_stream() {
    let world = World::bare();
    world.contract(
        "order.placed",
        "topic = '{name}.orders'\nkey = { payload = '/order_id' }",
        &[ORDER_SCHEMA],
    );
    world.setup();
    world.sql().execute("alter table outbox.events alter payload type text");
    let first = world.order("a");
    let unreadable = world
        .sql()
        .value("insert into outbox.events (type, payload) values ('order.placed', '{oops') returning id");
    let later = world.order("b");
    let relay = world.start();
    relay.wait_for_metric("outboxd_stream_held", 1.0);
    world.run(&["held", "list"]).success().says("all later events wait");
    world.run(&["doctor"]).exits(1).says("STREAM_HELD");
    assert_eq!(ids(&world.records("orders", 1)), [&first]);

    run_with_input(&mut world.command(&["held", "fix", &unreadable]), order_payload("b")).success();
    assert_eq!(ids(&world.records("orders", 3)), [&first, &unreadable, &later]);
    relay.wait_for_metric("outboxd_stream_held", 0.0);
}
