//! Logical types: what a number or a run of bytes means.

use std::fmt;

use super::Type;
use crate::contract::{
    finding::closest,
    json::Json,
    rules::{self, Rule},
};

/// The most digits of a decimal, as in Postgres's `numeric(p, s)`.
const MAX_PRECISION: u32 = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Logical {
    Decimal { precision: u32, scale: u32 },
    BigDecimal,
    Uuid,
    Date,
    Time(Unit),
    Timestamp(Unit),
    LocalTimestamp(Unit),
    Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
}

impl Unit {
    pub fn per_second(self) -> i64 {
        match self {
            Self::Millis => 1_000,
            Self::Micros => 1_000_000,
            Self::Nanos => 1_000_000_000,
        }
    }
}

/// Each logical type's name, and the types that it may annotate.
const KNOWN: [(&str, Logical, &str); 13] = [
    ("decimal", Logical::Decimal { precision: 0, scale: 0 }, "bytes or fixed"),
    ("big-decimal", Logical::BigDecimal, "bytes"),
    ("uuid", Logical::Uuid, "string or fixed(16)"),
    ("date", Logical::Date, "int"),
    ("time-millis", Logical::Time(Unit::Millis), "int"),
    ("time-micros", Logical::Time(Unit::Micros), "long"),
    ("timestamp-millis", Logical::Timestamp(Unit::Millis), "long"),
    ("timestamp-micros", Logical::Timestamp(Unit::Micros), "long"),
    ("timestamp-nanos", Logical::Timestamp(Unit::Nanos), "long"),
    ("local-timestamp-millis", Logical::LocalTimestamp(Unit::Millis), "long"),
    ("local-timestamp-micros", Logical::LocalTimestamp(Unit::Micros), "long"),
    ("local-timestamp-nanos", Logical::LocalTimestamp(Unit::Nanos), "long"),
    ("duration", Logical::Duration, "fixed(12)"),
];

/// The rule, the message and the fix.
pub type Flaw = (&'static Rule, String, String);

impl Logical {
    /// Reads the `logicalType` called `name` of `object`, a type of the given kind.
    pub(super) fn read(name: &str, object: &Json, kind: &Type) -> Result<Self, Flaw> {
        let Some(&(_, logical, carriers)) = KNOWN.iter().find(|known| known.0 == name) else {
            let names = KNOWN.map(|known| known.0);
            let fix = match closest(name, names) {
                Some(meant) => format!("write \"{meant}\""),
                None => format!("use one of {}", names.join(", ")),
            };
            let message = format!("Avro has no logical type `{name}`, so readers ignore it");
            return Err((rules::LOGICAL_TYPE_UNKNOWN, message, fix));
        };
        let found = if let Type::Fixed(size) = kind { &format!("fixed({size})") } else { kind.word() };
        if !carriers.split(" or ").any(|carrier| carrier == found || carrier == kind.word()) {
            let message = format!("`{name}` does not apply to {found}, so readers ignore it");
            return Err((rules::LOGICAL_TYPE_MISPLACED, message, format!("put it on {carriers}")));
        }
        if let Self::Decimal { .. } = logical { Self::decimal(object, kind) } else { Ok(logical) }
    }

    fn decimal(object: &Json, kind: &Type) -> Result<Self, Flaw> {
        let most = match kind {
            Type::Fixed(size) => MAX_PRECISION.min(((8.0 * *size as f64 - 1.0) * 2f64.log10()) as u32),
            _ => MAX_PRECISION,
        };
        let precision =
            object.get("precision").and_then(Json::as_number).filter(|it| (1..=most).contains(it));
        let (message, fix) = match (precision, object.get("scale").map_or(Some(0), Json::as_number)) {
            (Some(precision), Some(scale)) if scale <= precision => {
                return Ok(Self::Decimal { precision, scale });
            }
            (Some(precision), _) => (
                format!("the decimal's `scale` is not a number from 0 to its precision, {precision}"),
                "`precision` counts all digits and `scale` those after the point; write both without quotes",
            ),
            (None, _) => (
                format!("the decimal needs a `precision` from 1 to {most}"),
                "write the number of digits beside `logicalType`, without quotes",
            ),
        };
        Err((rules::DECIMAL_INVALID, message, fix.into()))
    }
}

impl fmt::Display for Logical {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            _ => f.write_str(KNOWN.iter().find(|known| known.1 == *self).map_or("", |known| known.0)),
        }
    }
}
