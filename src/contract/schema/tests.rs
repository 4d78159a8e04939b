use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

#[test]
fn canonical_forms_and_fingerprints_are_javas() {
    let cases = include_str!("../../../tests/it/contract/data/fingerprints.jsonl");
    for case in cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let schema = Schema::from_text("case.avsc", &case["schema"].to_string()).unwrap();
        assert_eq!(schema.form(Form::Canonical), case["canonical"], "{}", case["name"]);
        assert_eq!(format!("{:016x}", schema.fingerprint()), case["rabin"], "{}", case["name"]);
    }
}

#[test]
fn a_shared_type_is_written_out_once_and_keeps_its_name_and_docs() {
    let source = |name: &str, json: Value| Source::new(name, format!("{json:#}").into());
    let unit = json!({"type": "enum", "name": "Unit", "symbols": ["EUR"]});
    let money =
        json!({"type": "record", "name": "Money", "doc": "kept", "fields": [{"name": "unit", "type": unit}]});
    let fields = json!([{"name": "a", "type": "Unit"}, {"name": "b", "type": ["null", "Money"]}, {"name": "c", "type": "Money"}]);
    let order = source("v1.avsc", json!({"type": "record", "name": "shop.Order", "fields": fields}));
    let schema = Schema::from_sources(&order, &[source("Money.avsc", money)]).unwrap();
    let text = schema.self_contained();
    assert!(Schema::from_text("alone.avsc", &text).unwrap().is_equal(&schema, Form::Exact), "{text}");
    assert_eq!((text.matches("\"symbols\"").count(), text.matches("kept").count()), (1, 1), "{text}");
}

#[test]
fn a_cycle_is_seen_when_it_is_entered_at_a_type_defined_inside_another() {
    let source = |name: &str, json: Value| Source::new(name, json.to_string().into());
    let record = |name, of| json!({"type": "record", "name": name, "fields": [{"name": "f", "type": of}]});
    let outer = source("Outer.avsc", record("Outer", record("Inner", json!(["null", "Outer"]))));
    let user = source("v1.avsc", record("User", json!("Inner")));
    assert!(Schema::from_sources(&user, &[outer]).unwrap().is_recursive);
}

#[test]
fn comments_a_byte_order_mark_and_crlf_change_nothing() {
    let clean = r#"{"type": "enum", "name": "E", "doc": "see http://x/* \" //", "symbols": ["A"]}"#;
    let saved = format!("\u{feff}/* licence é\r\n */\r\n{clean} // end\r\n");
    assert_eq!(Schema::from_text("e.avsc", &saved).unwrap().self_contained(), clean);
}

#[test]
fn defaults_that_double_at_each_level_are_refused_not_expanded() {
    let mut schema = json!({"type": "record", "name": "R0", "fields": []});
    for level in 1..50 {
        let fields = json!([{"name": "a", "type": schema, "default": {}}, {"name": "b", "type": format!("R{}", level - 1), "default": {}}]);
        schema = json!({"type": "record", "name": format!("R{level}"), "fields": fields});
    }
    let (source, mut findings) = (Source::new("r.avsc", schema.to_string().into()), Vec::new());
    Schema::parse(&Document::read(&source).unwrap(), &Library::default(), &mut findings);
    assert_eq!(findings[0].rule.id, "DEFAULT_INVALID");
}

const SAMPLE: &str = r#"{"type":"record","name":"a.R","fields":[{"name":"e","type":{"type":"enum","name":"E","symbols":["Ab"]}},{"name":"d","type":{"type":"fixed","name":"F","size":4,"logicalType":"decimal","precision":9},"default":"\u0000abc"},{"name":"r","type":["null",{"type":"array","items":"R"}],"default":null,"aliases":["s"]}]}"#;

proptest! {
    #![proptest_config(crate::contract::seeded(2000))]

    #[test]
    fn a_damaged_schema_gives_a_schema_or_a_located_finding(at in 0..SAMPLE.len(), cut in 0..8usize, patch in r#"[]\[{}",:a-zR0-9./*-]{0,4}"#) {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        bytes.splice(at..(at + cut).min(SAMPLE.len()), patch.bytes());
        match Schema::from_sources(&Source::new("s.avsc", bytes), &[]) {
            Ok(schema) => prop_assert!(Schema::from_text("t.avsc", &schema.self_contained()).unwrap().is_equal(&schema, Form::Exact)),
            Err(finding) => prop_assert!(finding.render(false).contains("s.avsc:1:")),
        }
    }
}
