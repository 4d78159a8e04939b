//! For the same rows, an imported configuration gives the records that a real Debezium gives.

use serde_json::Value;
use testbed::{Record, World};

use super::connect::{Migration, TABLE, WORKER};

const TEXT_ROWS: &str = r#"
    insert into outbox (id, aggregateid, payload)
    select md5(n::text)::uuid, 'order-' || n, jsonb_build_object('n', n, 'total', 10.50) from generate_series(1, 20) n;
    insert into outbox (id, aggregateid, payload) values
      (md5('a')::uuid, E'é "😀" \\ / \x1f\x7f\n\t\u2028', '{"note": "é \"😀\" \\ \u001f\n", "none": null, "list": []}'),
      (md5('b')::uuid, '', '"text"'),
      (md5('c')::uuid, 'no payload', null)"#;

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";

/// Debezium publishes `rows`. outboxd takes over, and publishes the same rows again.
fn assert_same_records(table: &str, settings: &str, rows: &str) -> Vec<Record> {
    let migration = Migration::start(table, settings);
    let (world, sql) = (&migration.world, migration.world.sql());
    sql.execute(rows);
    let count = sql.value("select count(*) from outbox").parse().unwrap();
    let theirs = world.records("Order", count);
    migration.stop();
    let took_over = migration.take_over().success();
    let _relay = world.start();
    sql.execute(&format!("delete from outbox; {rows}"));

    let is_theirs = |record: &Record| {
        theirs.iter().any(|it| (it.partition, it.offset) == (record.partition, record.offset))
    };
    let ours: Vec<_> =
        world.records("Order", 2 * count).into_iter().filter(|record| !is_theirs(record)).collect();
    assert_eq!(ours.len(), theirs.len());
    for (ours, theirs) in comparable(&ours).iter().zip(&comparable(&theirs)) {
        assert_eq!(ours, theirs);
    }
    assert!(!took_over.stdout.contains("DIFFER"), "{}", took_over.stdout);
    ours
}

fn comparable(records: &[Record]) -> Vec<String> {
    let show = |bytes: &Option<Vec<u8>>| bytes.as_ref().map(|bytes| bytes.escape_ascii().to_string());
    let describe = |record: &Record| {
        let headers = record.headers.iter().filter(|(name, _)| !name.starts_with("__debezium"));
        let headers: Vec<_> = headers.map(|(name, value)| (name, show(value))).collect();
        let partition = record.key.as_ref().map(|_| record.partition);
        format!("{:?} {partition:?} {:?} {headers:?}", show(&record.key), show(&record.value))
    };
    let mut lines: Vec<_> = records.iter().map(describe).collect();
    lines.sort();
    lines
}

#[test]
fn the_string_converter_and_headers_of_every_kind() {
    let table = format!(
        r#"{TABLE}; alter table outbox add tries int default 3, add urgent bool default true, add nothing text,
           add local timestamp default '2026-05-01 10:00:00.25', add zoned timestamptz default '2026-05-01 12:00:00.25+02',
           add bytes bytea default '\x00ff', add extra jsonb default '{{"b":1,"a":"é"}}'"#
    );
    let settings = "transforms.outbox.table.fields.additional.placement=type:header:eventType,tries:header,\
        urgent:header,nothing:header,local:header,zoned:header,bytes:header,extra:header";
    let records = assert_same_records(&table, settings, TEXT_ROWS);
    assert_eq!(records[0].headers.len(), 9);
    assert!(records.iter().any(|record| record.value() == br#"{"n": 1, "total": 10.50}"#));
}

#[test]
fn the_json_converter_without_schemas() {
    let settings = format!(
        "key.converter={JSON}\nkey.converter.schemas.enable=false\nvalue.converter={JSON}\nvalue.converter.schemas.enable=false"
    );
    let table = format!("{TABLE}; alter table outbox alter aggregateid drop not null");
    let rows = format!("{TEXT_ROWS}, (md5('d')::uuid, null, '1')");
    let records = assert_same_records(&table, &settings, &rows);
    assert!(records.iter().any(|record| record.key() == "\"order-1\""));
}

#[test]
fn the_json_converter_with_schemas_and_tombstones() {
    let settings = format!(
        "key.converter={JSON}\nvalue.converter={JSON}\ntransforms.outbox.route.tombstone.on.empty.payload=true"
    );
    let records = assert_same_records(TABLE, &settings, TEXT_ROWS);
    assert_eq!(records.iter().filter(|record| record.value.is_none()).count(), 1);
}

#[test]
fn the_byte_converters_and_columns_of_other_names() {
    let table = "create table outbox (seq bigint primary key, kind text not null, k bytea, body bytea)";
    let settings = "key.converter=org.apache.kafka.connect.converters.ByteArrayConverter
        value.converter=io.debezium.converters.BinaryDataConverter
        transforms.outbox.table.field.event.id=seq
        transforms.outbox.table.field.event.key=k
        transforms.outbox.table.field.event.payload=body
        transforms.outbox.route.by.field=kind
        transforms.outbox.route.tombstone.on.empty.payload=true";
    let rows = r"insert into outbox select n, 'Order', int4send(n), sha256(int4send(n)) from generate_series(1, 20) n;
        insert into outbox values (21, 'Order', null, '\x00'), (22, 'Order', '', ''), (23, 'Order', 'k', null), (24, 'Order', 'k', ' ')";
    assert_same_records(table, settings, rows);
}

#[test]
fn the_import_knows_every_option_that_debezium_declares() {
    let world = World::builder().kafka(WORKER.kafka.clone()).registry("unused").build();
    let mut connector = String::from("transforms=o\ntransforms.o.type=EventRouter\n");
    for (plugin, prefix) in
        [("PostgresConnector", ""), ("io.debezium.transforms.outbox.EventRouter", "transforms.o.")]
    {
        let options = WORKER.request("GET", &format!("/connector-plugins/{plugin}/config"), None);
        let options: Vec<Value> = serde_json::from_str(&options).unwrap();
        assert!(options.len() > 10);
        let names = options.iter().map(|option| option["name"].as_str().unwrap());
        connector.extend(
            names.filter(|name| !name.starts_with("transforms")).map(|name| format!("{prefix}{name}=x\n")),
        );
    }
    world.dir.write("connector.properties", connector + "connector.class=PostgresConnector");
    let imported =
        world.run(&["import", "debezium", "connector.properties"]).exits(2).says("`plugin.name` cannot");
    assert!(imported.stdout.is_empty() && !imported.stderr.contains("OPTION_IGNORED"), "{}", imported.stderr);
}
