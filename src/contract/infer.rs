//! Drafts a schema that takes every one of some payloads. Only members' names reach it, never their values.

use std::collections::HashMap;

use serde_json::{Value as Avro, json};

use super::{
    json::{Json, Value},
    schema::is_name,
    time,
};

/// An object with more different members than this is taken for a map.
const MAX_FIELDS: usize = 500;
/// A longer fraction is a measurement and not an amount.
const MAX_SCALE: usize = 6;
const PRECISION: usize = 18;

pub struct Inferred {
    pub schema: Avro,
    /// Fields that are not named as their members are, with the members' JSON pointers.
    pub renamed: Vec<(String, String)>,
    /// How many payloads were no JSON object.
    pub skipped: usize,
}

#[derive(Default)]
struct Drafter {
    records: Names,
    renamed: Vec<(String, String)>,
}

pub fn infer(event_type: &str, payloads: &[String]) -> Inferred {
    let parsed: Vec<_> = payloads.iter().filter_map(|payload| Json::parse(payload).ok()).collect();
    let objects: Vec<_> = parsed.iter().filter(|json| matches!(json.value, Value::Object(_))).collect();
    let mut drafter = Drafter::default();
    let mut schema = drafter.record(event_type, &objects);
    if let Some(record) = schema.as_object_mut() {
        record.shift_insert(2, "namespace".into(), "events".into());
    }
    Inferred { schema, renamed: drafter.renamed, skipped: payloads.len() - objects.len() }
}

/// Each member's values, in the order of first appearance.
fn members<'a>(objects: &[&'a Json<'a>]) -> Vec<(&'a str, Vec<&'a Json<'a>>)> {
    let (mut members, mut places) = (Vec::new(), HashMap::new());
    for member in objects.iter().flat_map(|object| object.members()) {
        let place = *places.entry(&*member.name).or_insert(members.len());
        if place == members.len() {
            members.push((&*member.name, Vec::new()));
        }
        members[place].1.push(&member.json);
    }
    members
}

impl Drafter {
    fn record(&mut self, hint: &str, objects: &[&Json]) -> Avro {
        let name = self.records.unused(as_name(&pascal_case(hint)));
        let members = members(objects);
        let mut taken = Names(members.iter().map(|(name, _)| ((*name).to_owned(), 1)).collect());
        let mut fields = Vec::new();
        for (member, values) in &members {
            let mut field = (*member).to_owned();
            if !is_name(member) {
                field = taken.unused(as_name(member));
                self.renamed
                    .push((field.clone(), format!("/{}", member.replace('~', "~0").replace('/', "~1"))));
            }
            let kind = self.kind(&field, values, values.len() < objects.len());
            let is_nullable = kind[0] == "null";
            let mut field = json!({"name": field, "type": kind});
            if values
                .iter()
                .all(|it| matches!(&it.value, Value::Null) || it.as_array().is_some_and(<[_]>::is_empty))
            {
                field["doc"] = "The rows held no value here, so the type is a guess.".into();
            }
            if is_nullable {
                field["default"] = Avro::Null;
            }
            fields.push(field);
        }
        json!({"type": "record", "name": name, "fields": fields})
    }

    fn kind(&mut self, hint: &str, values: &[&Json], may_be_absent: bool) -> Avro {
        let (mut is_nullable, mut has_flags) = (may_be_absent, false);
        let (mut numbers, mut strings, mut arrays, mut objects) = (vec![], vec![], vec![], vec![]);
        for &json in values {
            match &json.value {
                Value::Null => is_nullable = true,
                Value::Bool(_) => has_flags = true,
                Value::Number(text) => numbers.push(*text),
                Value::String(text) => strings.push(&**text),
                Value::Array(items) => arrays.push(items),
                Value::Object(_) => objects.push(json),
            }
        }
        let mut branches = Vec::from_iter(has_flags.then(|| json!("boolean")));
        // A decimal or a time takes both numbers and strings, so beside the other it would be ambiguous.
        match (numbers.is_empty(), strings.is_empty()) {
            (false, true) => branches.push(number_kind(&numbers)),
            (true, false) => branches.push(string_kind(&strings)),
            (false, false) if numbers.iter().all(|it| it.parse::<i64>().is_ok()) => {
                branches.extend([json!("long"), json!("string")]);
            }
            (false, false) => branches.extend([json!("double"), json!("string")]),
            (true, true) => {}
        }
        if !arrays.is_empty() {
            let items: Vec<_> = arrays.into_iter().flatten().collect();
            branches
                .push(json!({"type": "array", "items": self.kind(&format!("{hint} item"), &items, false)}));
        }
        if !objects.is_empty() {
            branches.push(self.object_kind(hint, &objects));
        }
        if branches.is_empty() {
            branches.push(json!("string"));
        }
        if is_nullable {
            branches.insert(0, json!("null"));
        }
        if branches.len() == 1 { branches.swap_remove(0) } else { branches.into() }
    }

    fn object_kind(&mut self, hint: &str, objects: &[&Json]) -> Avro {
        let members = members(objects);
        if (1..=MAX_FIELDS).contains(&members.len()) && members.iter().all(|(name, _)| is_name(name)) {
            return self.record(hint, objects);
        }
        let values: Vec<_> = members.into_iter().flat_map(|(_, values)| values).collect();
        json!({"type": "map", "values": self.kind(&format!("{hint} value"), &values, false)})
    }
}

fn number_kind(numbers: &[&str]) -> Avro {
    if numbers.iter().all(|number| number.parse::<i64>().is_ok()) {
        return json!("long");
    }
    let digits: Option<Vec<_>> = numbers.iter().map(|number| digits(number)).collect();
    digits.and_then(|digits| decimal(&digits)).unwrap_or(json!("double"))
}

fn string_kind(strings: &[&str]) -> Avro {
    let logical = |kind, name| json!({"type": kind, "logicalType": name});
    let all = |test: &dyn Fn(&str) -> bool| strings.iter().all(|text| test(text));
    // jiff also reads 20260501, which is as likely an order number.
    let is_dated = all(&|text| text.as_bytes().get(4) == Some(&b'-'));
    if all(&|text| text.len() == 36 && uuid::Uuid::try_parse(text).is_ok()) {
        logical("string", "uuid")
    } else if is_dated && all(&|text| time::days(text).is_ok()) {
        logical("int", "date")
    } else if is_dated && all(&|text| time::local(text).is_ok()) {
        logical("long", "local-timestamp-micros")
    } else if is_dated && all(&|text| time::instant(text, None).is_ok()) {
        logical("long", "timestamp-micros")
    } else {
        // One scale throughout tells an amount from a version such as "1.2".
        let digits: Option<Vec<_>> = strings.iter().map(|text| digits(text)).collect();
        let amounts =
            digits.filter(|digits| digits.iter().all(|&(_, scale)| scale >= 2 && scale == digits[0].1));
        amounts.and_then(|digits| decimal(&digits)).unwrap_or(json!("string"))
    }
}

/// How many digits a plain decimal number has before and after its point.
fn digits(number: &str) -> Option<(usize, usize)> {
    let unsigned = number.strip_prefix('-').unwrap_or(number);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_plain = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    (is_plain && (whole == "0" || whole.starts_with(|c| c != '0'))).then_some((whole.len(), fraction.len()))
}

fn decimal(digits: &[(usize, usize)]) -> Option<Avro> {
    let (whole, scale) = digits.iter().fold((0, 0), |most, it| (most.0.max(it.0), most.1.max(it.1)));
    let precision = PRECISION.max(whole + scale + 2);
    (scale <= MAX_SCALE)
        .then(|| json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}))
}

fn as_name(text: &str) -> String {
    let name = text.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|c: char| !c.is_ascii_digit()) { name } else { format!("_{name}") }
}

fn pascal_case(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.map(|word| word[..1].to_ascii_uppercase() + &word[1..]).collect()
}

/// The names that are taken, each with the last number that was tried after it.
#[derive(Default)]
struct Names(HashMap<String, usize>);

impl Names {
    fn unused(&mut self, name: String) -> String {
        let mut candidate = name.clone();
        while self.0.contains_key(&candidate) {
            let number = self.0.entry(name.clone()).or_default();
            *number += 1;
            candidate = format!("{name}{number}");
        }
        self.0.insert(candidate.clone(), 1);
        candidate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_members_values_decide_its_type() {
        for (values, expected) in [
            ("1 -2", r#""long""#),
            ("1 2.50", r#"{"type":"bytes","logicalType":"decimal","precision":18,"scale":2}"#),
            ("0.30000000000000004 1e3", r#""double""#),
            (r#""19.90" "0.05""#, r#"{"type":"bytes","logicalType":"decimal","precision":18,"scale":2}"#),
            (r#""1.10" "1.2""#, r#""string""#),
            (r#""20260501""#, r#""string""#),
            (r#""2026-05-01""#, r#"{"type":"int","logicalType":"date"}"#),
            (r#""2026-05-01T10:00:00.1234567Z""#, r#"{"type":"long","logicalType":"timestamp-micros"}"#),
            (r#""2026-05-01T10:00:00""#, r#"{"type":"long","logicalType":"local-timestamp-micros"}"#),
            (r#"null 1 "a""#, r#"["null","long","string"]"#),
            ("[] [true]", r#"{"type":"array","items":"boolean"}"#),
            (r#"{"a@example.com":1}"#, r#"{"type":"map","values":"long"}"#),
        ] {
            let payloads: Vec<_> = values.split(' ').map(|value| format!(r#"{{"m": {value}}}"#)).collect();
            assert_eq!(infer("t", &payloads).schema["fields"][0]["type"].to_string(), expected, "{values}");
        }
    }

    #[test]
    fn a_name_that_is_taken_gets_the_next_free_number() {
        let mut names = Names::default();
        assert_eq!(
            ["A", "A3", "A", "A", "A2"].map(|name| names.unused(name.into())),
            ["A", "A3", "A2", "A4", "A22"]
        );
    }

    fn random_json(random: &mut fastrand::Rng, depth: u32, is_object: bool) -> String {
        let scalars = [
            "null",
            "true",
            "7",
            "1.5",
            "-0.25",
            "2e3",
            r#""a""#,
            r#""19.90""#,
            r#""2026-05-01""#,
            r#""2026-05-01 10:00:00+02""#,
            r#""0b0e7a52-6c1f-4a58-9d5e-3f6f1c2a7b10""#,
        ];
        match if is_object { 0 } else { random.u32(..6) } {
            0 if depth < 3 => {
                let names = ["a", "b", "a_b", "a-b", "1/~"]
                    .into_iter()
                    .filter(|_| random.u32(..3) == 0)
                    .collect::<Vec<_>>();
                let members =
                    names.iter().map(|name| format!("\"{name}\":{}", random_json(random, depth + 1, false)));
                format!("{{{}}}", members.collect::<Vec<_>>().join(","))
            }
            1 if depth < 3 => {
                let items: Vec<_> =
                    (0..random.u32(..3)).map(|_| random_json(random, depth + 1, false)).collect();
                format!("[{}]", items.join(","))
            }
            _ => scalars[random.usize(..scalars.len())].into(),
        }
    }

    #[test]
    fn a_draft_is_a_valid_contract_that_takes_the_payloads_it_was_made_from() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("t")).unwrap();
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let payloads: Vec<_> = (0..random.u32(1..5)).map(|_| random_json(&mut random, 0, true)).collect();
            let draft = infer("t", &payloads);
            let fields: String =
                draft.renamed.iter().map(|(field, at)| format!("{field}.payload = '{at}'\n")).collect();
            std::fs::write(folder.path().join("t/event.toml"), format!("topic = 't'\n[v1.fields]\n{fields}"))
                .unwrap();
            std::fs::write(folder.path().join("t/v1.avsc"), draft.schema.to_string()).unwrap();
            let contracts = crate::contract::Contracts::read(folder.path(), None);
            let plan = contracts
                .unwrap_or_else(|error| panic!("{error}\n{}", draft.schema))
                .plan("t", None)
                .unwrap();
            for payload in &payloads {
                let encoded = plan.encode_example(payload, &mut Vec::new());
                assert!(encoded.is_ok(), "{encoded:?}\n{payload}\n{}", draft.schema);
            }
        }
    }
}
