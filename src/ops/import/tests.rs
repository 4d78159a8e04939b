use super::*;

const CONNECTOR: &str = "
    name=Shop Outbox
    connector.class=io.debezium.connector.postgresql.PostgresConnector
    database.hostname=db
    database.user=o'brien
    database.password=hunter2
    database.dbname=shop
    plugin.name=pgoutput
    table.include.list=public\\\\.outbox
    transforms=o
    transforms.o.type=io.debezium.transforms.outbox.EventRouter
";
const WORKER: &str = "
    key.converter=org.apache.kafka.connect.storage.StringConverter
    value.converter=org.apache.kafka.connect.json.JsonConverter
    value.converter.schemas.enable=false
";

fn import_with(connector: &str, worker: &str, options: &Options) -> Imported {
    let parse = |base: &str, more: &str| Settings::parse(&format!("{base}{more}")).unwrap();
    let imported = debezium(parse(CONNECTOR, connector), parse(WORKER, worker), options);
    assert!(!format!("{imported:?}").contains("hunter2"), "{imported:?}");
    imported
}

fn import(connector: &str) -> Imported {
    import_with(connector, "", &Options::default())
}

fn config(connector: &str) -> String {
    let imported = import(connector);
    imported.config.unwrap_or_else(|| panic!("{:?}", imported.findings))
}

#[test]
fn a_connector_with_every_default_becomes_this() {
    let expected = r#"name = "shop-outbox"

[postgres]
url = '''host=db user='o\'brien' dbname=shop'''
password = "${DATABASE_PASSWORD}"
slot = "debezium"
publication = "dbz_publication"

[outbox]
table = "public.outbox"

[outbox.columns]
id = "id"
key = "aggregateid"
payload = "payload"
# type = "type"  # needed for contracts

[passthrough]
topic = "outbox.event.{aggregatetype}"
key_format = "raw"
value_format = "json-string"

[passthrough.debezium]
tombstone_on_empty_payload = false

[headers]
cloudevents = false
id = "id"

[kafka]
brokers = "${KAFKA_BROKERS}"
"#;
    let imported = import("");
    assert_eq!(imported.findings, []);
    let parsed = |text: &str| text.parse::<toml::Table>().unwrap();
    assert_eq!(parsed(&imported.config.unwrap()), parsed(expected));
}

#[test]
fn options_become_settings() {
    for (option, setting) in [
        (
            "transforms.o.route.topic.replacement=${routedByValue}.events",
            r#"topic = "{aggregatetype}.events""#,
        ),
        ("transforms.o.route.topic.replacement=all", r#"topic = "all""#),
        (
            "transforms.o.route.topic.regex=^(.+)$\ntransforms.o.route.topic.replacement=a-$1\ntransforms.o.route.by.field=t",
            r#"topic = "a-{t}""#,
        ),
        (
            "transforms.o.table.fields.additional.placement=type : HEADER : event.type, b:header",
            "\"event.type\" = \"type\"\nb = \"b\"",
        ),
        ("table.include.list=Shop.OutboxMessages", r#"table = '"Shop"."OutboxMessages"'"#),
        ("database.password=${env:PG_SECRET}", r#"password = "${PG_SECRET}""#),
        ("database.user=${file:/run/secrets/db.properties:user}", "user='${DATABASE_USER}'"),
        ("database.hostname=", r#"url = "${DATABASE_URL}""#),
        ("key.converter=JsonConverter", "key_schema = "),
        // The worker's schemas.enable=false goes with the worker's converter only.
        ("value.converter=org.apache.kafka.connect.json.JsonConverter", "value_schema = "),
        ("value.converter=io.debezium.converters.BinaryDataConverter", r#"value_format = "raw""#),
    ] {
        assert!(config(option).contains(setting), "{option}\n{}", config(option));
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_until_accepted() {
    for option in [
        "plugin.name=",
        "slot.drop.on.stop=true",
        "transforms.o.table.expand.json.payload=true",
        "transforms.o.table.fields.additional.placement=type:envelope",
        "transforms.o.table.fields.additional.placement=shard:partition",
        "transforms.o.table.fields.additional.placement=other:header:id",
        "transforms.o.table.field.event.timestamp=at",
        "transforms.o.route.topic.regex=(.*)Event",
        "transforms.o.route.topic.replacement=${other}",
        "transforms.o.route.topic.replacement=a b",
        "transforms.o.tracing.span.context.field=span",
        "value.converter=io.confluent.connect.avro.AvroConverter",
        "value.converter=com.example.JsonConverter",
        "header.converter=org.apache.kafka.connect.json.JsonConverter",
        "column.mask.with.8.chars=public.outbox.payload",
        "binary.handling.mode=hex",
        "skipped.operations=u, c",
        "topic.creation.default.partitions=6",
        "topic.creation.default.cleanup.policy=compact",
    ] {
        let name = option.split('=').next().unwrap();
        let refused = import(option);
        assert_eq!((refused.config, refused.findings[0].rule), (None, "OPTION_UNSUPPORTED"), "{option}");
        assert!(refused.findings[0].message.contains(name), "{option}");
        let accepted = import_with(option, "", &Options { accept: vec![name.into()], table: None });
        assert!(accepted.config.is_some() && accepted.findings[0].message.contains(name), "{option}");
    }
    assert!(import("transforms=o,x\ntransforms.x.type=Filter").findings[0].message.contains("transforms.x"));
    assert!(
        import("producer.override.partitioner.class=Own").findings[0].message.contains("partitioner.class")
    );
}

#[test]
fn what_debezium_ignores_is_ignored_with_a_warning() {
    for option in
        ["transforms.o.table.field.payload=body", "slot.nmae=x", "value.converter.schemas.enable=true"]
    {
        let imported = import(option);
        assert_eq!(imported.config, Some(config("")));
        assert_eq!(imported.findings[0].rule, "OPTION_IGNORED");
        assert!(imported.findings[0].message.contains(option.split('=').next().unwrap()));
    }
    assert_eq!(import("heartbeat.interval.ms=10\nsnapshot.mode=no_data\ntasks.max=1").findings, []);
    assert_eq!(import("hunter2=x").findings[0].rule, "OPTION_IGNORED");
}

#[test]
fn neither_the_table_nor_a_converter_is_guessed() {
    for (connector, worker, named) in [
        ("table.include.list=public.outbox.*", "", "table.include.list"),
        ("table.include.list=public.a,public.b", "", "table.include.list"),
        ("", "key.converter=", "key.converter"),
        ("transforms=", "", "EventRouter"),
        ("connector.class=", "", "sets no `connector.class`"),
        ("connector.class=io.debezium.connector.mysql.MySqlConnector", "", "connector.class"),
    ] {
        let imported = import_with(connector, worker, &Options::default());
        assert!(imported.config.is_none() && imported.findings[0].message.contains(named), "{imported:?}");
    }
}

#[test]
fn the_workers_login_becomes_variables() {
    let worker = "bootstrap.servers=k:9093\nsecurity.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\n\
        producer.sasl.jaas.config=Module required username=\"u\" password=\"hunter2\";\nssl.truststore.location=/a.jks";
    let config = import_with("database.sslpassword=hunter2", worker, &Options::default()).config.unwrap();
    for setting in
        ["\"k:9093\"", "\"SASL_SSL\"", "\"SCRAM-SHA-512\"", "${KAFKA_PASSWORD}", "${KAFKA_CA_PEM_FILE}"]
    {
        assert!(config.contains(setting), "{setting}\n{config}");
    }
}
