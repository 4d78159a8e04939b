use apache_avro::{reader::datum::GenericDatumReader, types::Value as Avro};
use bigdecimal::{BigDecimal, num_bigint::BigInt};
use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};

use super::*;
use crate::{
    config::Mapping,
    contract::{decode, schema::Schema},
};

fn record(fields: Value) -> Value {
    json!({"type": "record", "name": "R", "fields": fields})
}

fn logical(carrier: &str, name: &str) -> Value {
    json!({"type": carrier, "logicalType": name})
}

fn decimal(precision: u32, scale: u32) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
}

fn plan(schema: &Value, options: Options) -> Plan {
    Plan::new(Schema::from_text("r.avsc", &schema.to_string()).unwrap().into(), options)
}

fn datum(plan: &Plan, payload: &str) -> Result<Vec<u8>, String> {
    let mut datum = Vec::new();
    plan.encode_example(payload, &mut datum).map_err(|misfit| Fault::from(misfit).to_string())?;
    Ok(datum)
}

/// The payload as it reads back, or the error.
fn round_trip(plan: &Plan, payload: &str) -> Result<String, String> {
    let mut json = Vec::new();
    decode::write_json(&plan.schema, &datum(plan, payload)?, &mut json).unwrap();
    Ok(String::from_utf8(json).unwrap())
}

#[track_caller]
fn assert_outcome(plan: &Plan, payload: &str, expected: Result<&str, &str>) {
    match (round_trip(plan, payload), expected) {
        (Err(error), Err(part)) => assert!(error.contains(part), "{payload}: {error}"),
        (outcome, _) => assert_eq!(outcome.as_deref().map_err(String::as_str), expected, "{payload}"),
    }
}

/// Each case is a value of `kind`, and how it reads back or a part of the error.
#[track_caller]
fn assert_values(kind: Value, cases: &[(&str, Result<&str, &str>)]) {
    let plan = plan(&record(json!([{"name": "a", "type": kind}])), Options::default());
    for (value, expected) in cases {
        let (payload, wrapped) =
            (format!(r#"{{"a":{value}}}"#), expected.map(|it| format!(r#"{{"a":{it}}}"#)));
        assert_outcome(&plan, &payload, wrapped.as_deref().map_err(|part| *part));
        assert!(round_trip(&plan, &payload).err().is_none_or(|error| error.starts_with('a')));
    }
}

#[test]
fn numbers_are_exact_or_refused() {
    assert_values(
        json!("long"),
        &[
            ("9007199254740993", Ok("9007199254740993")),
            ("-9223372036854775808", Ok("-9223372036854775808")),
            ("1e3", Ok("1000")),
            ("2.0", Ok("2")),
            ("9223372036854775808", Err("64 bits")),
            ("1e999999999", Err("64 bits")),
            ("1.5", Err("fraction")),
            ("\"12\"", Err("expected long, found a string")),
            ("null", Err("found null")),
        ],
    );
    assert_values(json!("int"), &[("-2147483648", Ok("-2147483648")), ("2147483648", Err("32 bits"))]);
    assert_values(
        json!("double"),
        &[
            ("5", Ok("5.0")),
            ("123456789012345680000", Ok("1.2345678901234568e+20")),
            ("\"-Infinity\"", Ok("\"-Infinity\"")),
            (&"9".repeat(400), Err("outside the range")),
            ("1e-400", Err("outside the range")),
            ("9007199254740993", Err("more digits")),
        ],
    );
    assert_values(
        json!("float"),
        &[("0.1", Ok("0.1")), ("1e300", Err("range")), ("16777217", Err("more digits"))],
    );
}

#[test]
fn decimals_are_never_rounded() {
    assert_values(
        decimal(19, 2),
        &[
            ("12345678901234567.89", Ok("\"12345678901234567.89\"")),
            ("\"19.9\"", Ok("\"19.90\"")),
            ("-1.2800", Ok("\"-1.28\"")),
            ("1E+2", Ok("\"100.00\"")),
            ("0e-999999", Ok("\"0.00\"")),
            ("0.001", Err("scale")),
            ("1e-999999999", Err("scale")),
            ("123456789012345678", Err("precision")),
            ("\"1,50\"", Err("no grouping")),
            ("\"1_000\"", Err("no grouping")),
            ("\"NaN\"", Err("decimal number")),
            ("\"\"", Err("decimal number")),
        ],
    );
    assert_values(
        logical("bytes", "big-decimal"),
        &[("-1.500", Ok("\"-1.500\"")), ("1e999999999", Err("exceed"))],
    );
}

#[test]
fn times_give_the_exact_instant_or_an_error() {
    assert_values(
        logical("long", "timestamp-micros"),
        &[
            ("\"2026-05-01 10:00:00.5+00\"", Ok("\"2026-05-01T10:00:00.5Z\"")),
            ("\"2026-05-01T15:30:00+05:30\"", Ok("\"2026-05-01T10:00:00Z\"")),
            ("\"1969-12-31T23:59:59.5Z\"", Ok("\"1969-12-31T23:59:59.5Z\"")),
            ("\"1969-12-31T23:59:59.9999999Z\"", Ok("\"1969-12-31T23:59:59.999999Z\"")),
            ("\"9999-12-31T23:59:59Z\"", Ok("\"9999-12-31T23:59:59Z\"")),
            ("-500000", Ok("\"1969-12-31T23:59:59.5Z\"")),
            ("\"2026-05-01 10:00:00\"", Err("no zone")),
            ("\"2026-05-01\"", Err("no time of day")),
            ("\"infinity\"", Err("expected a time")),
            ("\"0044-03-15 10:00:00+00 BC\"", Err("expected a time")),
        ],
    );
    assert_values(logical("long", "timestamp-nanos"), &[("\"2263-01-01T00:00:00Z\"", Err("range"))]);
    assert_values(
        logical("long", "local-timestamp-millis"),
        &[("\"2026-05-01T10:00:00Z\"", Err("has a zone"))],
    );
    assert_values(
        logical("int", "date"),
        &[("\"2026-05-01T10:00:00\"", Err("time of day")), ("\"01/05/2026\"", Err("a date"))],
    );
    assert_values(
        logical("int", "time-millis"),
        &[("\"10:00:00+02\"", Err("no zone")), ("86400000", Err("a day"))],
    );
    assert_values(
        json!({"type": "fixed", "name": "D", "size": 12, "logicalType": "duration"}),
        &[
            ("\"1 year 2 mons 3 days 04:00:05.5\"", Ok("\"P14M3DT14405.500S\"")),
            ("\"-P1D\"", Err("negative")),
        ],
    );
}

#[test]
fn a_contracts_zone_applies_unless_its_clocks_skip_or_repeat_the_time() {
    let zone = jiff::tz::TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").ok();
    let schema = record(json!([{"name": "a", "type": logical("long", "timestamp-millis")}]));
    let plan = plan(&schema, Options { zone, ..Options::default() });
    assert_outcome(&plan, r#"{"a":"2026-07-01 12:00:00"}"#, Ok(r#"{"a":"2026-07-01T10:00:00Z"}"#));
    assert_outcome(&plan, r#"{"a":"2026-07-01 12:00:00Z"}"#, Ok(r#"{"a":"2026-07-01T12:00:00Z"}"#));
    assert_outcome(&plan, r#"{"a":"2026-10-25 02:30:00"}"#, Err("skip or repeat"));
}

#[test]
fn a_union_takes_the_branch_that_the_json_fits() {
    let of = |name: &str, field: &str| json!({"type": "record", "name": name, "fields": [{"name": field, "type": "int"}]});
    assert_values(
        json!(["null", "long", "double", "string", of("Card", "pan"), of("Bank", "iban")]),
        &[
            ("5", Ok("5")),
            ("5.0", Ok("5.0")),
            ("\"5\"", Ok("\"5\"")),
            (r#"{"iban":1}"#, Ok(r#"{"iban":1}"#)),
            (r#"{"iban":1,"pan":2}"#, Err("fit none")),
            (r#"{"string":"wrapped"}"#, Err("fit none")),
            ("true", Err("found a boolean")),
        ],
    );
}

#[test]
fn nothing_is_dropped_or_guessed() {
    let schema = record(json!([
        {"name": "tags", "type": {"type": "array", "items": "int"}},
        {"name": "attrs", "type": {"type": "map", "values": {"type": "enum", "name": "E", "symbols": ["A"], "default": "A"}}},
        {"name": "tier", "type": ["string", "null"], "default": "basic"},
    ]));
    let plan = plan(&schema, Options::default());
    for (payload, expected) in [
        (r#"{"tags":[],"attrs":{},"tier":null}"#, Ok(r#"{"tags":[],"attrs":{},"tier":null}"#)),
        (r#"{"attrs":{},"tags":[]}"#, Ok(r#"{"tags":[],"attrs":{},"tier":"basic"}"#)),
        (r#"{"tier":"gold","\u0074ags":[1],"attrs":{}}"#, Ok(r#"{"tags":[1],"attrs":{},"tier":"gold"}"#)),
        (
            r#"{"tags":[],"attrs":{},"teir":"secret"}"#,
            Err("teir: the schema has no such field (it has `tier`)"),
        ),
        (r#"{"tags":[],"attrs":{"secret":"secret"}}"#, Err("attrs.*: the value is not one of")),
        (r#"{"tags":[1,"secret"],"attrs":{}}"#, Err("tags[1]: expected int")),
        (r#"{"tags":[],"tags":[],"attrs":{}}"#, Err("tags: the member is given twice")),
        (r#"{"tags":[]}"#, Err("attrs: the payload lacks")),
        (r#"{"tags":[],"attrs":{}} secret"#, Err("not valid JSON")),
        ("[]", Err("not a JSON object")),
        ("", Err("not valid JSON")),
    ] {
        assert_outcome(&plan, payload, expected);
        assert!(!round_trip(&plan, payload).err().unwrap_or_default().contains("secret"));
    }
}

#[test]
fn mappings_and_ignore_account_for_every_member() {
    let items = json!({"type": "array", "items": {"type": "record", "name": "I", "fields": []}});
    let fields = [
        ("id", json!("string")),
        ("net", json!("int")),
        ("who", json!("string")),
        ("n", json!("int")),
        ("items", items),
    ];
    let schema = record(fields.iter().map(|(name, kind)| json!({"name": name, "type": kind})).collect());
    let pointer = |text: &str| Mapping::Payload(text.into());
    let mappings =
        [Mapping::Column("key".into()), pointer("/totals/net"), pointer("/Who"), Mapping::Value("7".into())];
    let plan = plan(
        &schema,
        Options {
            fields: fields.iter().map(|field| field.0).zip(&mappings).collect(),
            key: Some(&pointer("/Key")),
            ignore: vec!["/debug", "/items/*/note"],
            zone: None,
        },
    );
    let payload =
        r#"{"$row":{"key":42},"items":[{"note":1}],"Key":1,"debug":{"x":[]},"Who":"me","totals":{"net":5}}"#;
    assert_outcome(&plan, payload, Ok(r#"{"id":"42","net":5,"who":"me","n":7,"items":[{}]}"#));
    assert_outcome(
        &plan,
        &payload.replace("5}", "5,\"gross\":6}"),
        Err("totals.gross: the schema has no such"),
    );
    assert_outcome(&plan, &payload.replace("\"net\":5", ""), Err("net: the payload lacks `/totals/net`"));
    assert_outcome(&plan, &payload.replace("note", "other"), Err("items[0].other: "));
    assert_outcome(
        &plan,
        &payload.replace("debug", "id"),
        Err("id: the contract maps this field from elsewhere"),
    );
    assert_outcome(&plan, &payload.replace("42", "null"), Err("id: expected string, found null"));
}

#[test]
fn a_member_of_no_bytes_may_come_early() {
    let plan = plan(
        &record(json!([{"name": "a", "type": "int"}, {"name": "b", "type": "null"}])),
        Options::default(),
    );
    assert_outcome(&plan, r#"{"b":null,"a":1}"#, Ok(r#"{"a":1,"b":null}"#));
}

#[test]
fn nesting_ends_at_the_stated_limit() {
    let plan = plan(&record(json!([{"name": "a", "type": ["null", "R"]}])), Options::default());
    let nested = |depth: usize| format!("{}null{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
    assert_outcome(&plan, &nested(64), Ok(&nested(64)));
    assert_outcome(&plan, &nested(65), Err("deeper than 64"));
    assert_outcome(&plan, &nested(100_000), Err("deeper than 64"));
}

/// A type, a value of it as JSON text, and what an independent reader must find.
type Sample = (Value, String, Avro);

fn sample<T: Arbitrary + 'static>(
    make: impl Fn(T) -> (Value, Value, Avro) + 'static,
) -> BoxedStrategy<Sample> {
    any::<T>().prop_map(make).prop_map(|(kind, json, avro)| (kind, json.to_string(), avro)).boxed()
}

fn scalars() -> impl Strategy<Value = Sample> {
    use jiff::{Timestamp, tz::Offset};
    let fixed = |size: usize, name: &str| json!({"type": "fixed", "name": "@", "size": size, "logicalType": name, "precision": 38, "scale": 3});
    let plain = |unscaled: &BigInt, scale| json!(BigDecimal::new(unscaled.clone(), scale).to_plain_string());
    let instant = |nanos: i64| Timestamp::from_nanosecond(nanos.into()).unwrap();
    let shifted = move |nanos, hours: i8| {
        json!(instant(nanos).display_with_offset(Offset::constant(hours % 14)).to_string())
    };
    let wall = move |nanos| Offset::UTC.to_datetime(instant(nanos));
    let (of_day, finite) = (
        |nanos: i64| nanos.rem_euclid(86_400_000_000_000),
        |real: f64| if real.is_finite() { real } else { 0.0 },
    );
    prop::strategy::Union::new([
        sample(|flag: bool| (json!("boolean"), json!(flag), Avro::Boolean(flag))),
        sample(|int: i32| (json!("int"), json!(int), Avro::Int(int))),
        sample(|long: i64| (json!("long"), json!(long), Avro::Long(long))),
        sample(move |real: f32| {
            (json!("float"), json!(finite(real.into())), Avro::Float(finite(real.into()) as f32))
        }),
        sample(move |real: f64| (json!("double"), json!(finite(real)), Avro::Double(finite(real)))),
        sample(|text: Vec<char>| {
            (json!("string"), json!(String::from_iter(&text)), Avro::String(String::from_iter(&text)))
        }),
        sample(|bytes: Vec<u8>| (json!("bytes"), json!(STANDARD.encode(&bytes)), Avro::Bytes(bytes))),
        sample(|bytes: [u8; 3]| {
            (
                json!({"type": "fixed", "name": "@", "size": 3}),
                json!(STANDARD.encode(bytes)),
                Avro::Fixed(3, bytes.into()),
            )
        }),
        sample(|second: bool| {
            let symbol = ["A", "B"][usize::from(second)];
            (
                json!({"type": "enum", "name": "@", "symbols": ["A", "B"]}),
                json!(symbol),
                Avro::Enum(second.into(), symbol.into()),
            )
        }),
        sample(move |(number, shift, is_fixed): (i128, u8, bool)| {
            let unscaled = BigInt::from(number >> (2 + shift % 126));
            let kind = if is_fixed { fixed(17, "decimal") } else { decimal(38, 3) };
            (
                kind,
                plain(&unscaled, 3),
                Avro::Decimal(apache_avro::Decimal::new(unscaled.to_signed_bytes_be()).unwrap()),
            )
        }),
        sample(move |(a, b): (i128, i128)| {
            let unscaled = BigInt::from(a) * b;
            (
                decimal(80, 9),
                plain(&unscaled, 9),
                Avro::Decimal(apache_avro::Decimal::new(unscaled.to_signed_bytes_be()).unwrap()),
            )
        }),
        sample(move |(number, scale): (i128, u8)| {
            let value = Avro::BigDecimal(BigDecimal::new(number.into(), scale.into()));
            (logical("bytes", "big-decimal"), plain(&number.into(), scale.into()), value)
        }),
        sample(move |(bits, is_fixed): (u128, bool)| {
            let uuid = uuid::Uuid::from_u128(bits);
            (
                if is_fixed { fixed(16, "uuid") } else { logical("string", "uuid") },
                json!(uuid.to_string()),
                Avro::Uuid(uuid),
            )
        }),
        sample(move |(months, days, millis): (u16, u16, u32)| {
            let text = format!("P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000);
            let bytes = [months.into(), days.into(), millis].map(u32::to_le_bytes);
            (
                fixed(12, "duration"),
                json!(text),
                Avro::Duration(<[u8; 12]>::try_from(bytes.as_flattened()).unwrap().into()),
            )
        }),
        sample(move |n: i64| {
            (
                logical("int", "date"),
                json!(wall(n).date().to_string()),
                Avro::Date(n.div_euclid(86_400_000_000_000) as i32),
            )
        }),
        sample(move |n: i64| {
            (
                logical("int", "time-millis"),
                json!(wall(n).time().to_string()),
                Avro::TimeMillis((of_day(n) / 1_000_000) as i32),
            )
        }),
        sample(move |n: i64| {
            (
                logical("long", "time-micros"),
                json!(wall(n).time().to_string()),
                Avro::TimeMicros(of_day(n) / 1000),
            )
        }),
        sample(move |(n, hours)| {
            (
                logical("long", "timestamp-millis"),
                shifted(n, hours),
                Avro::TimestampMillis(n.div_euclid(1_000_000)),
            )
        }),
        sample(move |(n, hours)| {
            (
                logical("long", "timestamp-micros"),
                shifted(n, hours),
                Avro::TimestampMicros(n.div_euclid(1000)),
            )
        }),
        sample(move |(n, hours)| {
            (logical("long", "timestamp-nanos"), shifted(n, hours), Avro::TimestampNanos(n))
        }),
        sample(move |n: i64| {
            (
                logical("long", "local-timestamp-millis"),
                json!(wall(n).to_string()),
                Avro::LocalTimestampMillis(n.div_euclid(1_000_000)),
            )
        }),
        sample(move |n: i64| {
            (
                logical("long", "local-timestamp-micros"),
                json!(wall(n).to_string()),
                Avro::LocalTimestampMicros(n.div_euclid(1000)),
            )
        }),
        sample(move |n: i64| {
            (
                logical("long", "local-timestamp-nanos"),
                json!(wall(n).to_string()),
                Avro::LocalTimestampNanos(n),
            )
        }),
    ])
}

/// A record whose members come in any order, and whose nullable ones may be left to their default.
fn records(inner: impl Strategy<Value = Sample>, most: usize) -> impl Strategy<Value = Sample> {
    vec((inner, 0..4, any::<u8>()), 0..most).prop_map(|parts| {
        let (mut fields, mut members, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for (index, ((kind, json, avro), style, rank)) in parts.into_iter().enumerate() {
            let name = format!("f{index}");
            let nullable = json!({"name": name, "type": ["null", kind], "default": null});
            fields.push(if style < 2 { json!({"name": name, "type": kind}) } else { nullable });
            members.extend((style < 3).then(|| (rank, format!("\"{name}\": {json}"))));
            values.push((
                name,
                match style {
                    2 => Avro::Union(1, avro.into()),
                    3 => Avro::Union(0, Avro::Null.into()),
                    _ => avro,
                },
            ));
        }
        members.sort();
        let json =
            format!("{{{}}}", members.into_iter().map(|member| member.1).collect::<Vec<_>>().join(", "));
        (json!({"type": "record", "name": "@", "fields": fields}), json, Avro::Record(values))
    })
}

fn events() -> impl Strategy<Value = Sample> {
    let values = scalars().prop_recursive(3, 12, 4, |inner| {
        prop_oneof![
            records(inner.clone(), 5),
            (inner.clone(), prop_oneof![8 => 0..3usize, 1 => 62..66usize]).prop_map(
                |((kind, json, avro), count)| {
                    (
                        json!({"type": "array", "items": kind}),
                        format!("[{}]", vec![json; count].join(",")),
                        Avro::Array(vec![avro; count]),
                    )
                }
            ),
            (inner, any::<String>()).prop_map(|((kind, json, avro), key)| {
                (
                    json!({"type": "map", "values": kind}),
                    format!("{{{}:{json}}}", json!(key)),
                    Avro::Map([(key, avro)].into()),
                )
            }),
        ]
    });
    prop_oneof![records(values, 6), records(scalars(), 40)].prop_map(|(kind, json, avro)| {
        let named: String = kind
            .to_string()
            .split('@')
            .enumerate()
            .map(|(n, part)| if n == 0 { part.into() } else { format!("T{n}{part}") })
            .collect();
        (serde_json::from_str(&named).unwrap(), json, avro)
    })
}

proptest! {
    #![proptest_config(crate::contract::seeded(500))]

    #[test]
    fn an_independent_reader_finds_the_values_that_were_written((schema, payload, expected) in events()) {
        let (plan, theirs) = (plan(&schema, Options::default()), apache_avro::Schema::parse(schema.clone()).unwrap());
        let bytes = datum(&plan, &payload).unwrap();
        let mut rest = &bytes[..];
        prop_assert_eq!(GenericDatumReader::builder(&theirs).build().unwrap().read_value(&mut rest).unwrap(), expected);
        prop_assert!(rest.is_empty());
        prop_assert_eq!(datum(&plan, &round_trip(&plan, &payload).unwrap()), Ok(bytes));
    }

    #[test]
    fn a_damaged_payload_is_refused_or_gives_a_whole_datum((schema, payload, _) in events(), at: prop::sample::Index, patch in r#"[]\[{}",:eE0-9.-]{0,2}"#) {
        let (plan, mut damaged) = (plan(&schema, Options::default()), payload.clone());
        let at = payload.floor_char_boundary(at.index(payload.len()));
        damaged.replace_range(at..payload.ceil_char_boundary(at + 1), &patch);
        if let Ok(bytes) = datum(&plan, &damaged) {
            prop_assert!(decode::write_json(&plan.schema, &bytes, &mut Vec::new()).is_some());
            prop_assert!(bytes.is_empty() || decode::write_json(&plan.schema, &bytes[..bytes.len() - 1], &mut Vec::new()).is_none());
        }
    }
}
