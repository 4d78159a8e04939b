use std::{fs, os::unix::fs::symlink, path::Path};

use super::*;
use crate::{
    contract::{Decoder, stamp},
    event::{Column, ColumnKind::*},
    position::{Lsn, Position, Sequence},
};

const ORDER: &str = r#"{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "string"}]}"#;
const OWN_TABLE: &[(&str, ColumnKind)] = &[
    ("id", Text),
    ("type", Text),
    ("version", Number),
    ("key", Text),
    ("payload", Json),
    ("headers", Json),
    ("created_at", Timestamptz),
];

fn config(folder: &Path, extra: &str) -> Config {
    let text = format!(
        "name = 'shop'\npostgres.url = 'x'\n[kafka]\nbrokers = 'k'\nframing = 'single-object'\n{extra}"
    );
    Config::parse(&text, &folder.join("outboxd.toml")).unwrap()
}

fn write_contract(folder: &Path, manifest: &str, schemas: &[&str]) {
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("event.toml"), format!("topic = 'orders'\n{manifest}")).unwrap();
    schemas
        .iter()
        .zip(1..)
        .for_each(|(schema, n)| fs::write(folder.join(format!("v{n}.avsc")), schema).unwrap());
}

struct Rig {
    config: Config,
    contracts: Contracts,
    router: Router,
    columns: Arc<[Column]>,
}

impl Rig {
    fn new(extra: &str, manifest: &str, schemas: &[&str], columns: &[(&str, ColumnKind)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        write_contract(&folder.path().join("schemas/order.placed"), manifest, schemas);
        let config = config(folder.path(), extra);
        let contracts = Contracts::load(&config).unwrap();
        let router = testbed::block_on(Router::new(&config, &contracts)).unwrap();
        let columns = columns.iter().map(|&(name, kind)| Column { name: name.into(), kind }).collect();
        Self { config, contracts, router, columns }
    }

    /// Values stand between `|`, and `-` is NULL.
    fn row(&self, values: &str) -> Row {
        Row::new(self.columns.clone(), values.split('|').map(|value| (value != "-").then_some(value)))
    }

    fn key(&mut self, values: &str) -> Key {
        let row = self.row(values);
        self.router.identify(&row).key
    }

    /// Also holds `identify` and `topic_of` to what `route` gives.
    fn route(&mut self, values: &str) -> Result<Record, Fault> {
        let (row, mut record) = (self.row(values), Record::default());
        let sequence = Sequence { generation: 0, position: Position::at(Lsn(255)) };
        assert!(self.router.route(&row, Origin { sequence, commit_time: 1_500_000 }, &mut record)?);
        assert_eq!(self.key(values), record.key.get().map_or(Key::Null, |key| Key::Bytes(key.into())));
        assert_eq!(self.router.topic_of(&row).as_ref(), Some(&record.topic));
        Ok(record)
    }

    fn decoded(&self, record: &Record) -> String {
        let (mut decoder, mut json) = (Decoder::new(&self.config, &self.contracts).unwrap(), Vec::new());
        testbed::block_on(decoder.write_json(record.value.get().unwrap(), None, &mut json)).unwrap();
        String::from_utf8(json).unwrap()
    }
}

fn headers(record: &Record) -> Vec<String> {
    let text = |bytes| str::from_utf8(bytes).unwrap();
    record
        .headers
        .iter()
        .map(|(name, value)| format!("{}={}", text(name), value.map_or("NULL", text)))
        .collect()
}

#[test]
fn a_row_becomes_a_cloud_event_whose_headers_it_cannot_forge() {
    let mut rig = Rig::new(
        "topic_prefix = 'test.'\n[headers]\nkind = 'type'\nce_source = { value = '/shop' }",
        "",
        &[ORDER],
        OWN_TABLE,
    );
    let own = r#"{"traceparent": "00-\u0061", "CE_ID": "forged", "kind": "forged", "__value_schema_id": "1", "n": 5, "none": null}"#;
    let record =
        rig.route(&format!(r#"e1|order.placed|-|k|{{"id": "a"}}|{own}|2026-05-01 10:00:00.5+00"#)).unwrap();
    assert_eq!(
        (&*record.topic, &*record.contract, record.key.get()),
        ("test.orders", "order.placed", Some(&b"k"[..]))
    );
    let value = record.value.get().unwrap();
    assert_eq!((&value[..2], &value[10..]), (&[0xC3, 1][..], &b"\x02a"[..]));
    assert_eq!(rig.decoded(&record), r#"{"id":"a"}"#);
    assert_eq!(
        headers(&record),
        [
            "ce_specversion=1.0",
            "ce_id=e1",
            "ce_source=/shop",
            "ce_type=order.placed",
            "ce_time=2026-05-01T10:00:00.5Z",
            "ce_dataschema=outboxd://shop/order.placed/v1",
            "content-type=application/avro",
            "ce_outboxposition=0000-00000000000000FF-0000000000000000-0000",
            "kind=order.placed",
            "traceparent=00-a",
            "n=5",
            "none=NULL",
        ]
    );
}

#[test]
fn created_at_is_the_exact_instant_or_a_fault() {
    for (manifest, created_at, expected) in [
        ("", "2026-05-01T15:30:00+05:30", Ok("2026-05-01T10:00:00Z")),
        ("", "1969-12-31T23:59:59.5Z", Ok("1969-12-31T23:59:59.5Z")),
        ("", "-", Ok("1970-01-01T00:00:01.5Z")),
        ("timezone = '+02:00'", "2026-05-01 12:00:00", Ok("2026-05-01T10:00:00Z")),
        ("", "2026-05-01 12:00:00", Err("created_at")),
        ("", "infinity", Err("created_at")),
    ] {
        let routed = Rig::new("", manifest, &[ORDER], OWN_TABLE)
            .route(&format!(r#"e1|order.placed|-|k|{{"id": "a"}}|-|{created_at}"#));
        let found = routed.map(|record| headers(&record).swap_remove(4)).map_err(|fault| fault.path);
        assert_eq!(found, expected.map(|time| format!("ce_time={time}")).map_err(String::from));
    }
}

#[test]
fn the_row_picks_its_version_and_a_bad_row_keeps_its_key() {
    let second = ORDER.replace("}]", r#"}, {"name": "n", "type": "int", "default": 0}]"#);
    let mut rig = Rig::new("", "default_version = 1\nformat = 'json'", &[ORDER, &second], OWN_TABLE);
    for (values, expected) in [
        (r#"order.placed|-|k|{"id": "a"}|-"#, Ok(r#"{"id":"a"}"#)),
        (r#"order.placed|2|k|{"id": "a"}|null"#, Ok(r#"{"id":"a","n":0}"#)),
        (r#"order.placed|-|k|{"id": "a", "n": 1}|-"#, Err(Cause::Payload)),
        (r#"order.placed|3|k|{"id": "a"}|-"#, Err(Cause::UnknownVersion)),
        (r#"order.lost|-|k|{"id": "a"}|-"#, Err(Cause::UnknownType)),
        (r#"order.placed|-|k|{"id": "a"}|[]"#, Err(Cause::Payload)),
        ("order.placed|-|k|-|-", Err(Cause::Payload)),
    ] {
        let values = format!("e1|{values}|-");
        let routed = rig
            .route(&values)
            .map(|record| record.value.get().unwrap().to_vec())
            .map_err(|fault| fault.cause);
        assert_eq!(routed, expected.map(Vec::from), "{values}");
        assert_eq!(rig.key(&values), Key::Bytes("k".into()));
    }
}

#[test]
fn an_envelope_in_a_shared_table_with_the_key_inside_and_typed_columns() {
    let extra = "[outbox]\nonly = { kind = 'out', done = false }\n[outbox.columns]\nid = 'Id'\nenvelope = 'Body'\n\
                 payload = { payload = '/data' }\ntype = { payload = '/type' }";
    let manifest = "match = ['Shop.Placed']\nkey = { payload = '/id' }\n[v1.fields]\nn = 'Id'\ndone = 'done'";
    let schema =
        ORDER.replace("}]", r#"}, {"name": "n", "type": "long"}, {"name": "done", "type": "boolean"}]"#);
    let mut rig = Rig::new(
        extra,
        manifest,
        &[&schema],
        &[("Id", Number), ("kind", Text), ("done", Bool), ("Body", Text)],
    );
    assert_eq!(rig.contracts.check_columns(&rig.config, &rig.columns), []);
    let values = r#"7|out|f|{"type": "Shop.Placed", "data": {"id": "a"}, "other": 1}"#;
    let record = rig.route(values).unwrap();
    assert_eq!(
        (record.key.get(), &*rig.decoded(&record)),
        (Some(&b"a"[..]), r#"{"id":"a","n":7,"done":false}"#)
    );

    let inbox = rig.row(&values.replace("out", "in"));
    assert!(!rig.router.is_event(&inbox) && Only::new(&rig.config).takes(&rig.row(values)));
    for (from, to) in
        [("Shop.Placed", "Shop.Other"), ("\"id\"", "\"di\""), ("\"a\"", "{}"), ("{\"type", "{type")]
    {
        assert_eq!(rig.key(&values.replace(from, to)), Key::Unreadable, "{to}");
    }
    let mended = rig.router.with_payload(&rig.row(values), br#"{"id": "b"}"#).unwrap();
    assert_eq!(mended, rig.row(&values.replace("\"a\"", "\"b\"")));
}

#[test]
fn rows_without_a_contract_pass_through() {
    let extra = "[outbox.columns]\nid = 'id'\nkey = 'key'\npayload = 'body'\n[headers]\ncloudevents = false\nid = 'id'\n\
                 [passthrough]\ntopic = '{topic}'\n";
    let columns = |body| [("id", Number), ("topic", Text), ("key", Text), ("body", body)];
    let mut rig = Rig::new(extra, "", &[ORDER], &columns(Bytea));
    let record = rig.route("1|t|-|\\x00ff").unwrap();
    assert_eq!(
        (record.key.get(), record.value.get(), headers(&record)),
        (None, Some(&[0, 255][..]), vec!["id=1".into()])
    );
    assert_eq!(id_header(&rig.config).as_deref(), Some("id"));
    assert_eq!(rig.route("1|t|k|-").unwrap().value.get(), None);
    for topic in ["no spaces", "-", "", "outboxd.shop.checkpoint"] {
        assert_eq!(rig.route(&format!("1|{topic}|k|\\x")).unwrap_err().cause, Cause::Topic);
    }

    let mut rig = Rig::new(
        &format!("{extra}key_format = 'json-string'\nvalue_format = 'json-string'"),
        "",
        &[ORDER],
        &columns(Json),
    );
    let record = rig.route("1|t|é\u{1f}😀/\u{7f}|{\"a\": \"\\n\"}\n").unwrap();
    assert_eq!(record.key.get().unwrap(), "\"é\\u001F\\uD83D\\uDE00/\u{7f}\"".as_bytes());
    assert_eq!(record.value.get().unwrap(), br#""{\"a\": \"\\n\"}\n""#);
}

#[test]
fn columns_that_are_missing_or_unfit_are_named() {
    let extra = "[outbox.columns]\nid = 'id'\ntype = 'type'\npayload = 'n'\ncreated_at = 'at'";
    let rig = Rig::new(
        extra,
        "[v1.fields]\nid = 'gone'",
        &[ORDER],
        &[("Id", Text), ("type", Text), ("n", Number), ("at", Timestamp)],
    );
    let findings = rig.contracts.check_columns(&rig.config, &rig.columns);
    let rules: Vec<_> = findings.iter().map(|finding| finding.rule).collect();
    assert_eq!(rules, ["COLUMN_MISSING", "COLUMN_TYPE", "COLUMN_MISSING", "COLUMN_ZONE"]);
    assert!(
        findings[0].fix.contains("\"Id\"") && findings[2].message.contains("`v1.fields.id`"),
        "{findings:?}"
    );
}

#[test]
fn contracts_that_are_unfit_to_run_are_refused_with_file_and_line() {
    let (documented, broken) =
        (ORDER.replace("\"fields", "\"doc\": \"d\", \"fields"), ORDER.replace("string", "int"));
    for (second, framing, expected) in [
        (&documented, Framing::SingleObject, "v2.avsc:1: v2 has the same fingerprint"),
        (
            &documented,
            Framing::Confluent,
            "event.toml:1: `order.placed` is sent as Avro in Confluent framing",
        ),
        (&broken, Framing::SingleObject, "[TYPE_MISMATCH]"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut config = config(folder.path(), "");
        config.kafka.framing = framing;
        assert!(Contracts::load(&config).unwrap_err().message.starts_with("there is no contract"));
        write_contract(&folder.path().join("schemas/order.placed"), "default_version = 1", &[ORDER, second]);
        let error = Contracts::load(&config).unwrap_err();
        assert!(error.message.contains(expected) && error.exit_code() == 2, "{error}");
    }
}

#[test]
fn a_config_map_swap_changes_the_stamp_and_the_contracts() {
    let folder = tempfile::tempdir().unwrap();
    let (config, schemas) = (config(folder.path(), ""), folder.path().join("schemas"));
    let deploy = |name: &str| {
        write_contract(&schemas.join(name).join("order.placed"), &format!("match = ['{name}']"), &[ORDER]);
        symlink(name, schemas.join("..data_tmp")).unwrap();
        fs::rename(schemas.join("..data_tmp"), schemas.join("..data")).unwrap();
    };
    deploy("..1");
    symlink("..data/order.placed", schemas.join("order.placed")).unwrap();
    symlink(".", schemas.join("loop")).unwrap();
    let before = stamp(&config);
    assert!(Contracts::load(&config).unwrap().plan("..1", None).is_ok() && stamp(&config) == before);
    deploy("..2");
    assert!(Contracts::load(&config).unwrap().plan("..2", None).is_ok() && stamp(&config) != before);
}
