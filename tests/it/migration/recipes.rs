//! The recipes of docs/migration.md, each run from the page's own SQL and files.

use std::{fs, time::Duration};

use apache_avro::{Schema, types::Value};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use testbed::{ORDER_SCHEMA, Record, Registry, Relay, World, http, order_payload};

const PAGE: &str = include_str!("../../../docs/migration.md");

/// Topics get the world's name as their prefix.
pub fn recipe(heading: &str) -> World {
    let world = World::bare();
    world.configure("kafka.topic_prefix = '{name}.'");
    world.contract("order.placed", "topic = 'orders'", &[ORDER_SCHEMA]);
    let (_, section) = PAGE.split_once(&format!("## {heading}\n")).expect(heading);
    for block in section.split("\n##").next().unwrap().split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        match (language, text.lines().next().unwrap().trim_start_matches(['#', '/', ' '])) {
            ("sql", _) => world.sql().execute(text),
            ("sh", _) => {}
            (_, "outboxd.toml") => world.configure(text),
            (_, file) => drop(world.dir.write(file, text.split_once('\n').unwrap().1)),
        }
    }
    world
}

fn started(world: &World) -> Relay {
    world.setup();
    world.start()
}

/// The record's fields, as Apache's reader sees them with the schema that the registry holds.
fn fields(record: &Record) -> Vec<Value> {
    let id = u32::from_be_bytes(record.value()[1..5].try_into().unwrap());
    let registered = http::get(&format!("{}/schemas/ids/{id}", Registry::shared().url())).unwrap().json();
    let schema = Schema::parse_str(registered["schema"].as_str().unwrap()).unwrap();
    let reader = apache_avro::reader::datum::GenericDatumReader::builder(&schema).build().unwrap();
    let Value::Record(fields) = reader.read_value(&mut &record.value()[5..]).unwrap() else {
        panic!("no record")
    };
    fields.into_iter().map(|(_, value)| value).collect()
}

fn keys(records: &[Record]) -> Vec<&str> {
    records.iter().map(Record::key).collect()
}

#[test]
fn pascal_case_names_a_class_name_and_a_key_in_the_payload() {
    let world = recipe("PascalCase names and a class name as the type");
    let _relay = started(&world);
    let id = world.sql().value(
        r#"insert into "Shop"."OutboxMessages" values (gen_random_uuid(), 'Shop.Orders.OrderPlacedEvent',
           '{"OrderId": "o-1", "PlacedAt": "2026-05-01T12:00:00.1234567+02:00"}', '2026-05-01 10:00:01') returning "Id""#,
    );
    let [record] = &world.records("orders", 1)[..] else { panic!("one record") };
    assert_eq!((record.id(), record.key(), record.header("ce_type")), (&*id, "o-1", Some("order.placed")));
    assert_eq!(record.header("ce_time"), Some("2026-05-01T10:00:01Z"));
    assert_eq!(fields(record), [Value::String("o-1".into()), Value::TimestampMicros(1_777_629_600_123_456)]);
}

#[test]
fn a_topic_column_and_bytes_go_out_untouched_and_a_missing_topic_holds_its_key() {
    let world = recipe("A topic column and a binary payload");
    world.kafka.create_topic(&world.topic("a"), 1, &[]);
    let relay = started(&world);
    world.sql().execute(
        r#"insert into outbox (topic, key, payload, headers) values ('later', 'x', 'wait', null),
           ('a', 'k', '\x00ff0a', '{"tenant": "t-1", "try": 2}'), ('no good', 'y', '', null), ('a', null, '', null)"#,
    );
    let [keyed, keyless] = &world.records("a", 2)[..] else { panic!("two records") };
    assert_eq!((keyed.id(), keyed.key(), keyed.value()), ("2", "k", &b"\x00\xff\n"[..]));
    assert_eq!((keyed.header("tenant"), keyed.header("try")), (Some("t-1"), Some("2")));
    assert_eq!((&keyless.key, &keyless.value), (&None, &Some(Vec::new())));

    // This broker creates no topic by itself.
    relay.wait_for_log("holding an event");
    assert_eq!(world.kafka.partitions(&world.topic("later")), None);
    world.kafka.create_topic(&world.topic("later"), 1, &[]);
    assert_eq!(keys(&world.records("later", 1)), ["x"]);
}

#[test]
fn a_null_payload_is_a_tombstone_on_the_partition_that_librdkafka_chose() {
    let world = recipe("Tombstones, and keys placed by CRC32");
    let topic = world.topic("customers");
    world.kafka.create_topic(&topic, 7, &[]);
    let old_relay: BaseProducer = world.kafka.client_config().create().unwrap();
    for n in 1..=40 {
        old_relay.send(BaseRecord::to(&topic).key(&format!("c-{n}")).payload("{}")).unwrap();
    }
    old_relay.flush(Duration::from_secs(60)).unwrap();
    let _relay = started(&world);
    world.sql().execute("insert into customer_changes (customer_id) select 'c-' || generate_series(1, 40)");

    let records = world.records("customers", 80);
    let places = |is_tombstone| {
        let records = records.iter().filter(|record| record.value.is_none() == is_tombstone);
        records.map(|record| (record.key(), record.partition)).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(places(true).len(), 40);
    assert_eq!(places(true), places(false));
}

#[test]
fn only_the_events_of_a_shared_table_are_taken_out_of_their_envelopes() {
    let world = recipe("One table for events, commands and the inbox");
    let insert = |place: &str, kind: &str, key: &str| {
        let body =
            format!(r#"{{"type": "order.placed", "subject": "{key}", "data": {}}}"#, order_payload(key));
        world.sql().execute(&format!(
            "insert into messages values (gen_random_uuid(), '{place}', '{kind}', '{body}')"
        ));
    };
    insert("in", "event", "received before");
    let _relay = started(&world);
    insert("out", "event", "o-1");
    insert("in", "event", "received");
    insert("out", "command", "commanded");
    insert("out", "integration-event", "o-2");
    let records = world.records("orders", 2);
    assert_eq!(keys(&records), ["o-1", "o-2"]);
    assert_eq!(records[1].header("kind"), Some("integration-event"));
    assert_eq!(fields(&records[0])[0], Value::String("o-1".into()));
    assert_eq!(
        world.run(&["schema", "check", "--sample", "9", "--json"]).success().json()["sample"]["rows"],
        2
    );
}

#[test]
fn two_outboxes_share_a_database_and_a_lock_counter_is_no_version() {
    let world = recipe("Two outboxes in one database");
    let _orders = started(&world);
    world.configure("name = '{name}-returns'\noutbox.table = '\"order\".returns_outbox'");
    let _returns = started(&world);
    for (table, key) in
        [("outbox", "o-1"), ("returns_outbox", "r-1"), ("outbox", "o-2"), ("returns_outbox", "r-2")]
    {
        world.sql().execute(&format!(
            r#"insert into "order".{table} values (gen_random_uuid(), 'order.placed', '{key}', '{}', 7);
               update "order".{table} set version = version + 1"#,
            order_payload(key)
        ));
    }
    let records = world.records("orders", 4);
    let of = |relay: &str| {
        let source = format!("outboxd://{}{relay}", world.name);
        records
            .iter()
            .filter(|it| it.header("ce_source") == Some(&source))
            .map(Record::key)
            .collect::<Vec<_>>()
    };
    assert_eq!((of(""), of("-returns")), (vec!["o-1", "o-2"], vec!["r-1", "r-2"]));
}

#[test]
fn typed_columns_feed_a_contract_although_the_row_is_deleted_at_once() {
    let world = recipe("Typed columns, and rows deleted at once");
    let _relay = started(&world);
    world.sql().execute(
        r#"begin;
           insert into payment_events values
             (5, '0b0e7a52-6c1f-4a58-9d5e-3f6f1c2a7b10', 19.9, '2026-05-01 12:00:00.25+02', '{"method": "card"}');
           delete from payment_events;
           commit"#,
    );
    let [record] = &world.records("payments", 1)[..] else { panic!("one record") };
    assert_eq!((record.id(), record.key()), ("5", "0b0e7a52-6c1f-4a58-9d5e-3f6f1c2a7b10"));
    let amount = Value::Decimal(apache_avro::Decimal::new(1990_i16.to_be_bytes()).unwrap());
    assert_eq!(
        fields(record),
        [amount, Value::TimestampMicros(1_777_629_600_250_000), Value::String("card".into())]
    );
}

#[test]
fn two_stages_share_contracts_a_name_and_a_cluster() {
    let stages =
        ["staging", "production"].map(|stage| (stage, recipe("Staging and production on one cluster")));
    let name = &stages[0].1.name;
    let _relays = stages.each_ref().map(|(stage, world)| {
        world.configure(&format!("name = '{name}'"));
        let stage = format!("{name}.{stage}");
        testbed::run(world.command(&["setup"]).env("STAGE", &stage)).success();
        Relay::spawn(world.command(&["run"]).env("STAGE", &stage))
    });
    stages.iter().for_each(|(stage, world)| drop(world.order(stage)));
    for (stage, world) in &stages {
        assert_eq!(keys(&stages[0].1.records(&format!("{stage}.orders"), 1)), [*stage]);
        assert!(world.kafka.partitions(&format!("{name}.{stage}.outboxd.{name}.checkpoint")).is_some());
        let subject = format!("{}/subjects/{name}.{stage}.orders-value/versions", Registry::shared().url());
        assert_eq!(http::get(&subject).unwrap().status, 200);
    }
}

#[test]
fn after_a_polling_relay_each_row_that_it_had_not_marked_is_sent_once() {
    let world = recipe("From a polling relay");
    world.kafka.create_topic(&world.topic("a"), 1, &[]);
    let insert = |key: &str, mark: &str| {
        world.sql().execute(&format!("insert into polled values (default, 'a', '{key}', '{{}}', {mark})"));
    };
    insert("marked", "now()");
    insert("unmarked", "null");
    world.kafka.produce(&world.topic("a"), b"marked", b"{}");
    let condition = PAGE.split_once("\noutboxd setup --backfill \"").unwrap().1.split('"').next().unwrap();
    world.run(&["setup", "--backfill", condition]).success().says("backfilled 1 row");
    insert("streamed", "null");
    let _relay = world.start();
    assert_eq!(keys(&world.records("a", 3)), ["marked", "unmarked", "streamed"]);
    world.run(&["audit"]).success().says("2 published").says("1 skipped");
}

#[test]
fn setup_names_bad_input_before_it_creates_anything() {
    let world = recipe("A topic column and a binary payload");
    let sound = fs::read(world.dir.join("outboxd.toml")).unwrap();
    for (setting, named) in [
        ("outbox.table = 'outbx'", "outbx"),
        ("outbox.columns.key = 'Key'", "no column `Key`"),
        ("outbox.columns.payload = 'id'", "`id` of outbox is a number column"),
        ("outbox.columns.created_at = 'payload'", "`outbox.columns.created_at` cannot use"),
        ("outbox.only = { kind = 'event' }", "no column `kind`"),
        ("outbox.only = { id = 'event' }", "`outbox.only`"),
        ("headers.tenant = 'tenant_id'", "no column `tenant_id`"),
        ("passthrough.topic = '{subject}'", "no column `subject`"),
        ("passthrough.topic = 'shop/{topic}'", "`passthrough.topic`"),
        ("kafka.topic_prefix = 'stage one.'", "`kafka.topic_prefix`"),
    ] {
        world.configure(setting);
        world.run(&["setup"]).exits(2).says(named);
        world.dir.write("outboxd.toml", &sound);
    }
    assert!(
        world
            .sql()
            .holds("select not exists (select from pg_replication_slots union select from pg_publication)")
    );
}
