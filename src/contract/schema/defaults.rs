//! Turns each field's default into Avro bytes, once, so that a missing member costs one copy.

use std::cell::Cell;

use bigdecimal::num_bigint::BigInt;

use super::{At, Id, Logical, MAX_DEPTH, Node, Schema, Type};
use crate::contract::{
    finding::Finding,
    json::{Json, Value},
    rules, wire,
};

/// Defaults that are made of other defaults can grow exponentially; this bounds a schema's values and bytes.
const MAX_WORK: usize = 8 << 20;

/// A default as the schema gives it.
pub struct Written<'a> {
    /// The record, and the field's index in it.
    pub field: (Id, usize),
    pub json: &'a Json<'a>,
    pub at: At,
}

pub fn encode_all(schema: &mut Schema, all: &[Written], findings: &mut Vec<Finding>) {
    let mut sorted: Vec<_> = all.iter().collect();
    sorted.sort_by_key(|written| written.field);
    let work = Cell::new(0);
    for written in all {
        let (record, index) = written.field;
        let (field, mut datum) = (&schema.nodes[record].fields()[index], Vec::new());
        if (Encoder { schema, sorted: &sorted, work: &work })
            .value(field.of.id, written.json, 0, &mut datum)
            .is_none()
        {
            let message =
                format!("the default of `{}` is not a valid {}", field.name, schema.describe(field.of.id));
            let fix =
                advice(schema.branches(&field.of).iter().map(|edge| &schema.nodes[edge.id]), written.json);
            let finding = Finding::new(rules::DEFAULT_INVALID, schema.place(written.at), message, fix);
            findings.push(finding.on(schema.path_to(record, index)));
        } else if let Type::Record(fields) = &mut schema.nodes[record].kind
            && let Some(default) = &mut fields.list[index].default
        {
            default.datum = Some(datum);
        }
    }
}

fn advice<'a>(mut branches: impl Iterator<Item = &'a Node>, json: &Json) -> &'static str {
    match (&json.value, branches.find_map(|node| node.logical)) {
        (Value::Null, _) => "make the type a union with \"null\", or give a value of the type",
        (_, Some(Logical::Decimal { .. })) => {
            "write the bytes of the unscaled number, not its digits: zero is \"\\u0000\", once for each byte of a fixed"
        }
        (_, Some(Logical::Uuid)) => "write a whole UUID, or make the field nullable with the default null",
        (_, Some(_)) => "write a value of the underlying type, such as a number for a time",
        (_, None) => "write a value of the field's type; only strings, bytes and symbols take quotes",
    }
}

struct Encoder<'a> {
    schema: &'a Schema,
    sorted: &'a [&'a Written<'a>],
    work: &'a Cell<usize>,
}

impl Encoder<'_> {
    fn value(&self, id: Id, json: &Json, depth: usize, out: &mut Vec<u8>) -> Option<()> {
        self.work.set(self.work.get() + 1 + json.as_str().map_or(0, str::len));
        if depth > MAX_DEPTH || self.work.get() > MAX_WORK {
            return None;
        }
        let node = &self.schema.nodes[id];
        let real = || json.as_number::<f64>().or_else(|| json.as_str()?.parse().ok());
        match (&node.kind, &json.value) {
            (Type::Null, Value::Null) => {}
            (Type::Boolean, Value::Bool(flag)) => out.push((*flag).into()),
            (Type::Int, _) => wire::long(json.as_number::<i32>()?.into(), out),
            (Type::Long, _) => wire::long(json.as_number()?, out),
            (Type::Float, _) => out.extend((real()? as f32).to_le_bytes()),
            (Type::Double, _) => out.extend(real()?.to_le_bytes()),
            (Type::String, Value::String(text))
                if node.logical.is_none() || uuid::Uuid::try_parse(text).is_ok() =>
            {
                wire::bytes(text.as_bytes(), out)
            }
            (Type::Bytes, Value::String(text)) => wire::bytes(&bytes(text, node)?, out),
            (Type::Fixed(size), Value::String(text)) => {
                out.extend(bytes(text, node).filter(|it| it.len() == *size)?)
            }
            (Type::Enum { symbols, .. }, Value::String(text)) => {
                wire::long(symbols.iter().position(|symbol| symbol == text)? as i64, out)
            }
            (Type::Array(of), Value::Array(items)) => {
                let start = wire::open_block(out);
                items.iter().try_for_each(|item| self.value(of.id, item, depth + 1, out))?;
                wire::close_block(start, items.len(), out);
            }
            (Type::Map(of), Value::Object(members)) => {
                let start = wire::open_block(out);
                for member in members {
                    wire::bytes(member.name.as_bytes(), out);
                    self.value(of.id, &member.json, depth + 1, out)?;
                }
                wire::close_block(start, members.len(), out);
            }
            (Type::Record(fields), Value::Object(_)) => {
                for (index, field) in fields.iter().enumerate() {
                    let own = || self.sorted.binary_search_by_key(&(id, index), |written| written.field).ok();
                    let json = json.get(&field.name).or_else(|| Some(self.sorted[own()?].json))?;
                    self.value(field.of.id, json, depth + 1, out)?;
                }
            }
            (Type::Union(branches), _) => {
                let start = out.len();
                return branches.iter().zip(0..).find_map(|(branch, index)| {
                    out.truncate(start);
                    let is_real = matches!(self.schema.nodes[branch.id].kind, Type::Float | Type::Double);
                    wire::long(index, out);
                    (!is_real || json.as_str().is_none()).then(|| self.value(branch.id, json, depth, out))?
                });
            }
            _ => return None,
        }
        Some(())
    }
}

/// Avro writes each byte of a default as one character.
fn bytes(text: &str, node: &Node) -> Option<Vec<u8>> {
    let bytes: Vec<u8> = text.chars().map(|char| u8::try_from(char).ok()).collect::<Option<_>>()?;
    let Some(Logical::Decimal { precision, .. }) = node.logical else { return Some(bytes) };
    // "0.00" is valid Avro, and means 8083333.60.
    let is_digits = bytes.iter().all(|byte| byte.is_ascii_digit() || b".-".contains(byte));
    let fits =
        || BigInt::from_signed_bytes_be(&bytes).magnitude() < BigInt::from(10).pow(precision).magnitude();
    (!is_digits && fits()).then_some(bytes)
}
