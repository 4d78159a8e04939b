//! Our verdicts against Java Avro's, on recorded pairs and on generated ones.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::json;
use testbed::{Jvm, repository};

use super::*;

const PAIRS: usize = 10_000;

/// The verdict on each pair of a writer and a reader, and whether there is an error that Java would not give.
fn verdicts(project: &Project, pairs: &[(Value, Value)]) -> Vec<(&'static str, bool)> {
    for (index, (writer, reader)) in pairs.iter().enumerate() {
        project.write(&format!("pairs/{index}/v1.avsc"), &writer.to_string());
        project.write(&format!("pairs/{index}/v2.avsc"), &reader.to_string());
    }
    let mut verdicts = vec![("readable", false); pairs.len()];
    for finding in project.findings("pairs --level backward --allow UNION_AMBIGUOUS") {
        let index: usize = finding["file"].as_str().unwrap().split('/').nth(1).unwrap().parse().unwrap();
        match (finding["rule"].as_str().unwrap(), &mut verdicts[index]) {
            ("SCHEMA_INVALID" | "DEFAULT_INVALID" | "ALIAS_AMBIGUOUS", (verdict, _)) => *verdict = "invalid",
            (_, (verdict, _)) if finding["kind"] == "compatibility" && *verdict == "readable" => {
                *verdict = "unreadable"
            }
            (_, (_, is_ours)) => *is_ours |= finding["severity"] == "error",
        }
    }
    verdicts
}

#[test]
fn recorded_pairs_get_javas_verdict_and_changes_of_meaning_fail_too() {
    let cases: Vec<Value> =
        include_str!("data/compat-cases.jsonl").lines().map(|line| line.parse().unwrap()).collect();
    let pairs: Vec<_> = cases.iter().map(|case| (case["writer"].clone(), case["reader"].clone())).collect();
    let mut passing = Vec::new();
    for (case, (verdict, is_ours)) in cases.iter().zip(verdicts(&Project::new(), &pairs)) {
        assert_eq!(verdict, case["java"], "{}", case["name"]);
        passing.extend((verdict == "readable" && !is_ours).then(|| case["name"].as_str().unwrap()));
    }
    assert_eq!(
        passing.join(" "),
        "field-alias reorder-reused drop-defining-field new-earlier-use recursive-same enum-drop-default enum-reorder \
         required-to-nullable union-reorder dec-prec-up dec-prec-down union-default-2nd-branch union-default-null-2nd"
    );
}

#[test]
fn generated_pairs_get_javas_verdict() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut rng, project) = (Rng::with_seed(seed), Project::new());
    let pairs: Vec<_> = (0..PAIRS).map(|_| pair(&mut rng)).collect();
    let ours = verdicts(&project, &pairs);
    let mut java = Jvm::QuickStart.command(&["avro"]);
    java.arg(repository().join("tests/it/contract/Verdicts.java"))
        .arg(project.0.join("pairs"))
        .arg("backward");
    let (theirs, mut counts) = (run(&mut java).success().stdout, BTreeMap::new());
    for (index, verdict) in theirs.lines().map(|line| line.split_once(' ').unwrap()) {
        let index: usize = index.parse().unwrap();
        assert_eq!(
            ours[index].0, verdict,
            "SEED={seed}\nwriter {}\nreader {}",
            pairs[index].0, pairs[index].1
        );
        *counts.entry(verdict).or_insert(0) += 1;
    }
    assert_eq!(counts.values().sum::<usize>(), PAIRS);
    assert!(counts["readable"] > PAIRS / 5 && counts["unreadable"] > PAIRS / 5, "{counts:?}");
}

const NAMED: usize = 5;
const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];
const FIELDS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

#[derive(Clone)]
enum Use {
    Primitive(&'static str),
    Named(usize),
    Array(Box<Use>),
    Map(Box<Use>),
    Union(Vec<Use>),
}

/// A record's field or an enum's symbol. A fixed has a byte for each.
#[derive(Clone)]
struct Part {
    name: &'static str,
    alias: Option<&'static str>,
    of: Use,
    has_default: bool,
}

#[derive(Clone)]
struct Named {
    kind: &'static str,
    name: String,
    alias: Option<String>,
    parts: Vec<Part>,
}

/// A few named types that use one another freely, and the same after a few edits.
fn pair(rng: &mut Rng) -> (Value, Value) {
    let mut types: Vec<Named> = Vec::new();
    for index in 0..NAMED {
        let kind =
            if index == 0 { "record" } else { rng.choice(["record", "record", "enum", "fixed"]).unwrap() };
        let parts = FIELDS[..rng.usize(1..4)].iter().map(|name| part(rng, name)).collect();
        types.push(Named { kind, name: free_name(rng, &types), alias: None, parts });
    }
    let before = print(&Use::Named(0), &types, &mut BTreeSet::new());
    (0..rng.usize(1..5)).for_each(|_| edit(rng, &mut types));
    let after = print(&Use::Named(0), &types, &mut BTreeSet::new());
    if rng.u8(..4) == 0 { (after, before) } else { (before, after) }
}

fn free_name(rng: &mut Rng, types: &[Named]) -> String {
    let mut names = std::iter::repeat_with(|| {
        format!("{}{}", rng.choice(["", "x.", "x.", "y."]).unwrap(), rng.char('A'..='D'))
    });
    // Inside a namespace a bare name means that namespace's type first, so a bare one gets no namesake.
    let clashes = |a: &str, b: &str| a.ends_with(b) || b.ends_with(a);
    names
        .by_ref()
        .take(20)
        .find(|name| types.iter().all(|it| !clashes(&it.name, name)))
        .unwrap_or_else(|| format!("z.Z{}", types.len()))
}

fn part(rng: &mut Rng, name: &'static str) -> Part {
    Part { name, alias: None, of: any_use(rng, 2), has_default: rng.bool() }
}

fn any_use(rng: &mut Rng, depth: u8) -> Use {
    match rng.u8(..if depth == 0 { 6 } else { 10 }) {
        0..3 => Use::Primitive(rng.choice(PRIMITIVES).unwrap()),
        3..6 => Use::Named(rng.usize(..NAMED)),
        6 => Use::Array(any_use(rng, depth - 1).into()),
        7 => Use::Map(any_use(rng, depth - 1).into()),
        _ => Use::Union((0..rng.usize(1..5)).map(|_| any_use(rng, depth - 1)).collect()),
    }
}

fn edit(rng: &mut Rng, types: &mut [Named]) {
    let (new_name, new_field) = (free_name(rng, types), rng.choice(FIELDS).unwrap());
    let named = &mut types[rng.usize(..NAMED).saturating_sub(rng.usize(..2))];
    let (index, is_free) =
        (rng.usize(..named.parts.len()), named.parts.iter().all(|part| part.name != new_field));
    match (rng.u8(..12), &mut named.parts) {
        (0, _) => named.alias = Some(std::mem::replace(&mut named.name, new_name)).filter(|_| rng.bool()),
        (1 | 2, parts) if is_free => parts.insert(index, part(rng, new_field)),
        (3, parts) if parts.len() > 1 => drop(parts.remove(index)),
        (4, parts) if is_free => {
            parts[index].alias =
                Some(std::mem::replace(&mut parts[index].name, new_field)).filter(|_| rng.bool())
        }
        (5, parts) if rng.u8(..4) == 0 => parts[index].alias = Some(new_field),
        (6, parts) => parts[index].has_default ^= true,
        (7, parts) => rng.shuffle(parts),
        (_, parts) => retype(rng, &mut parts[index].of),
    }
}

fn retype(rng: &mut Rng, of: &mut Use) {
    match (rng.u8(..4), &mut *of) {
        (0 | 1, Use::Array(inner) | Use::Map(inner)) => retype(rng, inner),
        (0 | 1, Use::Primitive(word)) => *word = rng.choice(&PRIMITIVES[2..]).unwrap(),
        (0, Use::Union(branches)) if branches.len() > 1 => drop(branches.swap_remove(0)),
        (1, Use::Union(branches)) => retype(rng, &mut branches[0]),
        (2, _) => *of = Use::Union(vec![any_use(rng, 1), of.clone()]),
        _ => *of = any_use(rng, 2),
    }
}

/// A union's branches, with inner unions flattened and each type once.
fn branches(of: &Use) -> Vec<&Use> {
    let Use::Union(listed) = of else { return vec![of] };
    let identity = |of: &Use| match of {
        Use::Primitive(word) => word.to_string(),
        Use::Named(index) => index.to_string(),
        other => format!("{:?}", std::mem::discriminant(other)),
    };
    let mut seen = BTreeSet::new();
    listed.iter().flat_map(branches).filter(|branch| seen.insert(identity(branch))).collect()
}

fn default(of: &Use, types: &[Named]) -> Option<Value> {
    match of {
        Use::Primitive("null") => Some(Value::Null),
        Use::Primitive("boolean") => Some(json!(true)),
        Use::Primitive("bytes" | "string") => Some(json!("")),
        Use::Primitive(_) => Some(json!(1)),
        Use::Array(_) => Some(json!([])),
        Use::Map(_) => Some(json!({})),
        // Java's parser can take `{}` for a recursive record beside the map, and then fail.
        Use::Union(_) => {
            branches(of).into_iter().filter_map(|it| default(it, types)).find(|it| !it.is_object())
        }
        Use::Named(index) => (types[*index].kind == "enum").then(|| json!(types[*index].parts[0].name)),
    }
}

fn print(of: &Use, types: &[Named], defined: &mut BTreeSet<usize>) -> Value {
    let Named { kind, name, alias, parts } = match of {
        Use::Primitive(word) => return json!(word),
        Use::Array(inner) => return json!({"type": "array", "items": print(inner, types, defined)}),
        Use::Map(inner) => return json!({"type": "map", "values": print(inner, types, defined)}),
        Use::Union(_) => {
            return branches(of).into_iter().map(|branch| print(branch, types, defined)).collect();
        }
        Use::Named(index) if !defined.insert(*index) => return json!(types[*index].name),
        Use::Named(index) => &types[*index],
    };
    let (namespace, short) = name.split_once('.').unwrap_or(("", name));
    let aliases = Vec::from_iter(
        alias.iter().map(|it| if it.contains('.') || short == "A" { it.clone() } else { format!(".{it}") }),
    );
    let mut schema = json!({"type": kind, "name": short, "namespace": namespace, "aliases": aliases});
    let mut field = |part: &Part| {
        let mut field = json!({"name": part.name, "type": print(&part.of, types, defined), "aliases": Vec::from_iter(part.alias)});
        if let Some(default) = default(&part.of, types).filter(|_| part.has_default) {
            field["default"] = default;
        }
        field
    };
    match *kind {
        "record" => schema["fields"] = parts.iter().map(&mut field).collect(),
        "enum" => schema["symbols"] = parts.iter().map(|part| part.name).collect(),
        _ => schema["size"] = json!(parts.len()),
    }
    if *kind == "enum" && parts[0].has_default {
        schema["default"] = json!(parts[0].name);
    }
    schema
}
