//! From a table to a configuration, and from its rows to a contract.

use std::fs;

use testbed::{World, run};

const TABLE: &str = r#"
    create table "Events" ("Id" bigserial, "EventType" text, "AggregateId" text, "Payload" text, "Version" int default 9);
    insert into "Events" ("EventType", "AggregateId", "Payload") values
      ('Order''Placed', 'o-0', '{"long_gone": true}'),
      ('Order''Placed', 'o-1', '{"order-id": "o-1", "total": 19.90, "at": "2026-05-01T10:00:00Z", "lines": [{"sku": "s"}]}'),
      ('Other', 'x', '{"other": 1}'),
      ('Order''Placed', 'o-2', '{"order-id": "o-2", "total": 5, "at": "2026-05-01T10:00:00Z", "lines": [], "note": "hunter2"}')"#;

#[test]
fn a_table_becomes_a_configuration_and_its_rows_a_contract_that_is_tried_on_them() {
    let world = World::bare();
    world.sql().execute(TABLE);
    let servers = fs::read_to_string(world.dir.join("outboxd.toml")).unwrap();
    let init = |table| {
        run(world.command(&["init", "--from-table", table]).env("DATABASE_URL", world.postgres.url()))
    };
    init(r#""Events""#).success().says("kept outboxd.toml");
    fs::remove_file(world.dir.join("outboxd.toml")).unwrap();
    fs::remove_dir_all(world.dir.join("schemas")).unwrap();
    init("Events").exits(2).says("needs quotes");
    init(r#""Events""#).success();
    assert!(fs::read_to_string(world.dir.join("outboxd.toml")).unwrap().contains("# version = \"Version\""));
    world.configure(&servers);
    world.configure("kafka.topic_prefix = '{name}.'");

    world.run(&["schema", "infer", "Unknown"]).exits(2).says("no row of the type `Unknown`");
    let drafted = world.run(&["schema", "infer", "Order'Placed", "--sample", "2"]).success();
    let fields = drafted.json()["fields"].as_array().unwrap().clone();
    assert_eq!(
        fields.iter().map(|it| it["name"].clone()).collect::<Vec<_>>(),
        ["order_id", "total", "at", "lines", "note"]
    );
    world.contract("order.placed", &drafted.stderr, &[&drafted.stdout]);

    world.run(&["schema", "check", "--sample", "1"]).success().says("1 fit");
    let checked = world.run(&["schema", "check", "--sample", "9"]).exits(1).says("2 would be held");
    let checked = checked.says("with the id 1: ").says("no contract for the type `Other`");
    assert!(!format!("{drafted:?}{checked:?}").contains("hunter2"));
    let report = world.run(&["schema", "check", "--sample", "9", "--json"]).exits(1).json();
    assert_eq!(
        report["findings"].as_array().unwrap().iter().filter(|it| it["rule"] == "SAMPLE_HELD").count(),
        2
    );

    assert!(report["findings"][0]["file"].as_str().unwrap().ends_with("order.placed/event.toml"), "{report}");

    world.run(&["setup", "--skip-existing"]).success();
    let _relay = world.start();
    world.sql().execute(r#"insert into "Events" select 5, "EventType", "AggregateId", "Payload" from "Events" where "Id" = 2"#);
    let [record] = &world.records("Order-Placed", 1)[..] else { panic!("one record") };
    assert_eq!((record.id(), record.key(), record.header("ce_type")), ("5", "o-1", Some("order.placed")));
}
