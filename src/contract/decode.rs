//! An Avro datum as plain JSON, in the form that payloads are written.

use std::io::Write;

use base64::{Engine, engine::general_purpose::STANDARD};
use bigdecimal::{BigDecimal, num_bigint::BigInt};

use super::{
    encode::MAX_DIGITS,
    json::write_string,
    schema::{Id, Logical, MAX_DEPTH, Schema, Type, Unit},
    time::{Moment, SECONDS_PER_DAY},
    wire::{read_bytes, read_long},
};

/// A few bytes can claim billions of nulls.
const MAX_JSON_BYTES: usize = 256 << 20;

/// Appends the JSON. `None` says that the bytes are not one datum of this schema.
pub fn write_json(schema: &Schema, datum: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut reader = Reader { schema, input: datum, limit: out.len() + MAX_JSON_BYTES, out };
    reader.value(schema.root.id, 0)?;
    reader.input.is_empty().then_some(())
}

struct Reader<'a> {
    schema: &'a Schema,
    input: &'a [u8],
    out: &'a mut Vec<u8>,
    limit: usize,
}

impl Reader<'_> {
    fn value(&mut self, id: Id, depth: usize) -> Option<()> {
        // A default may nest as deep again as the payload that left it out.
        if depth > 2 * MAX_DEPTH + 2 || self.out.len() > self.limit {
            return None;
        }
        let (node, input, out) = (&self.schema.nodes[id], &mut self.input, &mut *self.out);
        match &node.kind {
            Type::Null => out.extend(b"null"),
            Type::Boolean => {
                out.extend(["false", "true"].get(usize::from(*input.split_off_first()?))?.bytes())
            }
            Type::Int | Type::Long => whole(read_long(input)?, node.logical, out)?,
            Type::Float => real(f32::from_le_bytes(input.split_off(..4)?.try_into().ok()?), out)?,
            Type::Double => real(f64::from_le_bytes(input.split_off(..8)?.try_into().ok()?), out)?,
            Type::String => write_string(str::from_utf8(read_bytes(input)?).ok()?, out),
            Type::Bytes => bytes(read_bytes(input)?, node.logical, out)?,
            Type::Fixed(size) => bytes(input.split_off(..*size)?, node.logical, out)?,
            Type::Enum { symbols, .. } => write_string(pick(symbols, input)?, out),
            Type::Union(branches) => {
                let branch = pick(branches, input)?;
                self.value(branch.id, depth)?
            }
            Type::Array(of) => self.blocks(*b"[]", |reader| reader.value(of.id, depth + 1))?,
            Type::Map(of) => self.blocks(*b"{}", |reader| {
                write_string(str::from_utf8(read_bytes(&mut reader.input)?).ok()?, reader.out);
                reader.out.push(b':');
                reader.value(of.id, depth + 1)
            })?,
            Type::Record(fields) => {
                out.push(b'{');
                for (index, field) in fields.iter().enumerate() {
                    for part in [if index == 0 { "\"" } else { ",\"" }, &field.name, "\":"] {
                        self.out.extend_from_slice(part.as_bytes());
                    }
                    self.value(field.of.id, depth + 1)?;
                }
                self.out.push(b'}');
            }
        }
        Some(())
    }

    fn blocks(&mut self, [open, close]: [u8; 2], item: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        self.out.push(open);
        let start = self.out.len();
        while let count @ (..=-1 | 1..) = read_long(&mut self.input)? {
            if count < 0 {
                read_long(&mut self.input)?;
            }
            for _ in 0..count.unsigned_abs() {
                if self.out.len() > start {
                    self.out.push(b',');
                }
                item(self)?;
            }
        }
        self.out.push(close);
        Some(())
    }
}

fn pick<'a, T>(choices: &'a [T], input: &mut &[u8]) -> Option<&'a T> {
    choices.get(usize::try_from(read_long(input)?).ok()?)
}

fn real<F: Into<f64> + Copy + serde::Serialize>(value: F, out: &mut Vec<u8>) -> Option<()> {
    match value.into() {
        f64::INFINITY => write_string("Infinity", out),
        f64::NEG_INFINITY => write_string("-Infinity", out),
        wide if wide.is_nan() => write_string("NaN", out),
        _ => serde_json::to_writer(out, &value).ok()?,
    }
    Some(())
}

/// A time that no calendar date can spell stays a number.
fn whole(count: i64, logical: Option<Logical>, out: &mut Vec<u8>) -> Option<()> {
    let civil = |count, unit| Moment::from_count(count, unit).civil();
    let written = match logical {
        Some(Logical::Timestamp(unit)) => civil(count, unit).map(|at| write!(out, "\"{at}Z\"")),
        Some(Logical::LocalTimestamp(unit)) => civil(count, unit).map(|at| write!(out, "\"{at}\"")),
        Some(Logical::Date) => civil(count.saturating_mul(SECONDS_PER_DAY * 1000), Unit::Millis)
            .map(|at| write!(out, "\"{}\"", at.date())),
        Some(Logical::Time(unit)) if (0..SECONDS_PER_DAY * unit.per_second()).contains(&count) => {
            civil(count, unit).map(|at| write!(out, "\"{}\"", at.time()))
        }
        _ => None,
    };
    written.unwrap_or_else(|| write!(out, "{count}")).ok()
}

fn bytes(mut bytes: &[u8], logical: Option<Logical>, out: &mut Vec<u8>) -> Option<()> {
    let decimal = |unscaled: &[u8], scale: i64| {
        let is_sane = unscaled.len() <= MAX_DIGITS && scale.unsigned_abs() <= MAX_DIGITS as u64;
        is_sane.then(|| BigDecimal::new(BigInt::from_signed_bytes_be(unscaled), scale).to_plain_string())
    };
    let text = match logical {
        Some(Logical::Decimal { scale, .. }) => decimal(bytes, scale.into())?,
        Some(Logical::BigDecimal) => decimal(read_bytes(&mut bytes)?, read_long(&mut bytes)?)?,
        Some(Logical::Uuid) => uuid::Uuid::from_slice(bytes).ok()?.to_string(),
        Some(Logical::Duration) => {
            let [months, days, millis] =
                <[[u8; 4]; 3]>::try_from(bytes.as_chunks().0).ok()?.map(u32::from_le_bytes);
            format!("P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000)
        }
        _ => STANDARD.encode(bytes),
    };
    write_string(&text, out);
    Some(())
}
