use serde_json::json;
use testbed::{ORDER_SCHEMA, Output, Port, Registry, World, wait_until};

use super::{administer, fixes, rules};

fn doctor(world: &World) -> Output {
    world.run(&["doctor", "--json"])
}

#[test]
fn before_setup_it_asks_for_setup_and_creates_nothing() {
    let world = World::bare();
    let report = doctor(&world).exits(1);
    assert_eq!(rules(&report), ["NOT_SET_UP"]);
    assert!(world.sql().holds("select to_regnamespace('outbox') is null"));
    assert_eq!(world.kafka.partitions(&world.checkpoint_topic()), None);
    assert!(!Registry::shared().request("GET", "/subjects", None).body.contains(&world.name));
}

#[test]
fn it_passes_a_working_relay_and_does_not_fence_it() {
    let world = World::ready();
    assert_eq!(rules(&doctor(&world).success()), ["NO_LEADER"]);
    let relay = world.start();
    let report = doctor(&world).success();
    assert_eq!(rules(&report), [""; 0]);
    assert_eq!(report.json()["parts"]["relay"], "ok");
    world.run(&["doctor"]).success().says("kafka      ok");
    // One transaction on each id of the ring.
    for count in 1..=outboxd::kafka::RING_SIZE {
        world.order("order-1");
        relay.wait_for_metric("outboxd_events_total", count as f64);
    }
    assert_eq!(relay.metric("outboxd_restarts_total"), Some(0.0));
}

#[test]
fn a_part_that_is_down_hides_no_other() {
    let (world, closed) = (World::ready(), Port::reserve());
    world.kafka.delete_topic(&world.topic("orders"));
    world.postgres.stop();
    world.configure(&format!("registry.url = 'http://{}'", closed.address()));
    let report = doctor(&world).exits(3);
    let want = json!({
        "postgres": "unreachable", "contracts": "ok", "kafka": "errors", "registry": "unreachable", "relay": "unchecked"
    });
    assert_eq!(report.json()["parts"], want);
    assert_eq!(rules(&report), ["UNREACHABLE", "TOPIC_MISSING", "UNREACHABLE"]);

    world.postgres.resume();
    world.sql().execute(&format!("alter publication {} set (publish = 'update')", world.slot()));
    world.configure(&format!("kafka.brokers = '{}'", closed.address()));
    world.dir.write("schemas/order.placed/v1.avsc", "{");
    let report = doctor(&world).exits(3).says("PUBLICATION_NO_INSERTS").says("v1.avsc").says("refused");
    let want = json!({
        "postgres": "errors", "contracts": "errors", "kafka": "unreachable", "registry": "unchecked", "relay": "unchecked"
    });
    assert_eq!(report.json()["parts"], want);
}

#[test]
fn a_slot_left_behind_by_a_rename_is_named_with_its_wal_and_teardown_retires_it() {
    let world = World::ready();
    world.configure("name = '{name}b'");
    world.setup();
    world.sql().execute("select pg_logical_emit_message(true, 'filler', repeat('x', 20 << 20))");
    let report = doctor(&world).success().says(&format!("`{}`, which keeps 20 MB", world.slot()));
    assert!(fixes(&report, "SLOT_ABANDONED")[0].contains("outboxd teardown"));
    assert!(fixes(&report, "WAL_UNCAPPED")[0].contains("max_slot_wal_keep_size"));

    world.configure("name = '{name}'");
    world.run(&["teardown", "--yes"]).success();
    world.configure("name = '{name}b'");
    assert_eq!(rules(&doctor(&world).success()), ["NO_LEADER"]);
}

#[test]
fn it_reports_what_run_would_refuse() {
    let world = World::ready();
    let (sql, slot) = (world.sql(), world.slot());
    sql.execute(&format!("alter publication {slot} set (publish = 'insert')"));
    assert_eq!(rules(&doctor(&world).exits(1)), ["PUBLICATION_CHANGED"]);
    sql.execute(&format!("select pg_drop_replication_slot('{slot}')"));
    assert_eq!(rules(&doctor(&world).exits(1).says("outboxd recover")), ["SLOT_LOST"]);
    sql.execute(&format!("select pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    assert_eq!(rules(&doctor(&world).exits(1)), ["SLOT_AHEAD"]);
    world.kafka.delete_topic(&world.checkpoint_topic());
    assert_eq!(rules(&doctor(&world).exits(1)), ["CHECKPOINT_LOST"]);
}

#[test]
fn risky_topic_settings_come_with_commands_that_mend_them() {
    let world = World::bare();
    let risky = [
        ("cleanup.policy", "compact"),
        ("message.timestamp.type", "LogAppendTime"),
        ("unclean.leader.election.enable", "true"),
    ];
    world.kafka.create_topic(&world.topic("orders"), 2, &risky);
    world.kafka.create_topic(&world.held_topic(), 1, &[risky[0], ("max.message.bytes", "100000")]);
    world.configure("topics.'{name}.orders'.partitions = 3");
    world.run(&["setup"]).success().says("TOPIC_PARTITIONS").says("Events will be held");
    let report = doctor(&world).exits(1);
    let want = [
        "TOPIC_PARTITIONS",
        "TOPIC_SIZE_LIMIT",
        "TOPIC_UNCLEAN_ELECTION",
        "TOPIC_COMPACTED",
        "TOPIC_TIMESTAMPS",
    ];
    assert_eq!(rules(&report)[..5], want);

    administer(&world.kafka, want[..2].iter().flat_map(|rule| fixes(&report, rule)));
    wait_until("the fixes to show", || rules(&doctor(&world))[..3] == want[2..]);
    world.kafka.grow_topic(&world.topic("orders"), 4);
    assert!(fixes(&doctor(&world).success(), "TOPIC_GROWN")[0].contains("partitions = 4"));
}

#[test]
fn a_schema_that_the_registry_lacks_is_an_error_when_the_relay_may_not_register_it() {
    let world = World::ready();
    world.configure("registry.register = false");
    let report = doctor(&world).exits(1).says("schema push");
    assert_eq!(report.json()["parts"]["registry"], "errors");
}

#[test]
fn a_schema_that_clashes_with_what_the_registry_holds_is_found_before_it_is_deployed() {
    let world = World::ready();
    let theirs = ORDER_SCHEMA.replace(r#""type": "string""#, r#""type": "long""#);
    let path = format!("/subjects/{}-value/versions", world.topic("orders"));
    assert_eq!(Registry::shared().request("POST", &path, Some(&json!({"schema": theirs}))).status, 200);
    assert_eq!(doctor(&world).exits(1).says("order_id").json()["parts"]["registry"], "errors");
}

#[test]
fn transactions_that_the_broker_refuses_are_an_error() {
    let world = World::ready();
    world.configure("kafka.properties.'transaction.timeout.ms' = 1_000_000");
    assert!(fixes(&doctor(&world).exits(1), "TRANSACTIONS")[0].contains("transaction.timeout.ms"));
}

#[test]
fn without_a_replication_connection_the_history_is_said_to_be_unchecked() {
    let world = World::ready();
    world.configure("postgres.password_command = 'mkdir only-once && echo secret'");
    assert_eq!(rules(&doctor(&world)), ["REPLICATION_CONNECTION", "HISTORY_UNCHECKED", "NO_LEADER"]);
}
