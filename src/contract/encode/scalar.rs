//! Writes one JSON scalar as one Avro value.

use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT};
use jiff::tz::TimeZone;

use super::{number, shape::Shape};
use crate::contract::{
    schema::{Logical, Node, Type},
    time::{self, Parsed, SECONDS_PER_DAY},
    wire,
};

#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Number(&'a [u8]),
    String(&'a str),
}

impl Scalar<'_> {
    pub fn shape(self) -> Shape {
        match self {
            Self::Null => Shape::Null,
            Self::Bool(_) => Shape::Bool,
            Self::Number(text) if text.iter().any(|byte| b".eE".contains(byte)) => Shape::Fraction,
            Self::Number(_) => Shape::Integer,
            Self::String(_) => Shape::String,
        }
    }
}

/// `Ok(false)` says that the type takes no such scalar at all.
#[inline]
pub fn write(node: &Node, scalar: Scalar, zone: Option<&TimeZone>, out: &mut Vec<u8>) -> Parsed<bool> {
    if let Some(logical) = node.logical {
        return write_logical(&node.kind, logical, scalar, zone, out);
    }
    match (&node.kind, scalar) {
        (Type::String, Scalar::String(text)) => wire::bytes(text.as_bytes(), out),
        (Type::Int | Type::Long, Scalar::Number(text)) => whole(&node.kind, number::integer(text)?, out)?,
        (Type::Null, Scalar::Null) => {}
        (Type::Boolean, Scalar::Bool(flag)) => out.push(flag.into()),
        (Type::Float, Scalar::Number(text)) => out.extend(number::real::<f32>(text, 7)?.to_le_bytes()),
        (Type::Double, Scalar::Number(text)) => out.extend(number::real::<f64>(text, 15)?.to_le_bytes()),
        (Type::Float | Type::Double, Scalar::String(text @ ("NaN" | "Infinity" | "-Infinity"))) => {
            let value = text.parse().unwrap_or(f64::NAN);
            match node.kind {
                Type::Float => out.extend((value as f32).to_le_bytes()),
                _ => out.extend(value.to_le_bytes()),
            }
        }
        (Type::Enum { symbols, .. }, Scalar::String(text)) => {
            let index = symbols.iter().position(|symbol| symbol == text);
            wire::long(index.ok_or("the value is not one of the enum's symbols")? as i64, out);
        }
        (Type::Bytes, Scalar::String(text)) => {
            let start = wire::open_block(out);
            let length = base64(text, out)?;
            wire::set_count(start, length, out);
        }
        (Type::Fixed(size), Scalar::String(text)) => {
            if base64(text, out)? != *size {
                return Err("the number of bytes is not the fixed type's size");
            }
        }
        _ => return Ok(false),
    }
    Ok(true)
}

fn write_logical(
    kind: &Type,
    logical: Logical,
    scalar: Scalar,
    zone: Option<&TimeZone>,
    out: &mut Vec<u8>,
) -> Parsed<bool> {
    let size = if let Type::Fixed(size) = kind { Some(*size) } else { None };
    let text = match scalar {
        Scalar::Number(text) => text,
        Scalar::String(text) => text.as_bytes(),
        Scalar::Null | Scalar::Bool(_) => return Ok(false),
    };
    match (logical, scalar) {
        (Logical::Decimal { precision, scale }, _) => number::decimal(text, precision, scale, size, out)?,
        (Logical::BigDecimal, _) => number::big_decimal(text, out)?,
        (Logical::Timestamp(unit), Scalar::String(text)) => {
            wire::long(time::instant(text, zone)?.count(unit)?, out)
        }
        (Logical::LocalTimestamp(unit), Scalar::String(text)) => {
            wire::long(time::local(text)?.count(unit)?, out)
        }
        (Logical::Date, Scalar::String(text)) => wire::long(time::days(text)?, out),
        (Logical::Time(unit), Scalar::String(text)) => wire::long(time::time_of_day(text)?.count(unit)?, out),
        (Logical::Time(unit), _) => match number::integer(text)? {
            count if (0..SECONDS_PER_DAY * unit.per_second()).contains(&count) => wire::long(count, out),
            _ => return Err("the time of day is negative, or a day or more"),
        },
        (Logical::Timestamp(_) | Logical::LocalTimestamp(_) | Logical::Date, _) => {
            whole(kind, number::integer(text)?, out)?
        }
        (Logical::Uuid, Scalar::String(_)) => {
            let uuid = uuid::Uuid::try_parse_ascii(text).map_err(|_| "the string is not a UUID")?;
            match size {
                Some(_) => out.extend(uuid.as_bytes()),
                None if text.len() == uuid::fmt::Hyphenated::LENGTH => wire::bytes(text, out),
                // Java reads no other spelling.
                None => wire::bytes(
                    uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes(),
                    out,
                ),
            }
        }
        (Logical::Duration, Scalar::String(text)) => {
            out.extend(time::duration(text)?.map(u32::to_le_bytes).as_flattened())
        }
        (Logical::Uuid | Logical::Duration, _) => return Ok(false),
    }
    Ok(true)
}

fn whole(kind: &Type, value: i64, out: &mut Vec<u8>) -> Parsed<()> {
    if matches!(kind, Type::Int) && i32::try_from(value).is_err() {
        return Err("the number does not fit an int's 32 bits");
    }
    wire::long(value, out);
    Ok(())
}

/// Says how many bytes it wrote.
fn base64(text: &str, out: &mut Vec<u8>) -> Parsed<usize> {
    let start = out.len();
    STANDARD_PAD_INDIFFERENT.decode_vec(text, out).map_err(|_| "the string is not base64")?;
    Ok(out.len() - start)
}
