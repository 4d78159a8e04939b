//! JSON text to Avro bytes in one pass, with no tree between.
//!
//! - Nothing is rounded, guessed or dropped: what does not fit is a [`Misfit`], which never quotes a value.
//! - Members may come in any order. They are written as they come and put in order when their record ends.

mod number;
mod plan;
mod scalar;
mod shape;
#[cfg(test)]
mod tests;
mod walk;

use std::{borrow::Cow, ops::Range};

use base64::{Engine, engine::general_purpose::STANDARD};
pub use number::MAX_DIGITS;
pub use plan::{Options, Plan};
pub use shape::ambiguous_unions;

use super::json::{Broken, Json, Value};
use crate::event::{Cause, ColumnKind, Fault};

/// A value taken from a row, in Postgres's text format.
#[derive(Debug, Clone)]
pub struct Cell<'a> {
    pub kind: ColumnKind,
    pub text: Cow<'a, str>,
}

impl Cell<'_> {
    /// Appends a `bytea`'s bytes.
    pub fn unhex(&self, out: &mut Vec<u8>) -> Result<(), &'static str> {
        let (digits, start) = (self.text.strip_prefix("\\x").unwrap_or("?"), out.len());
        out.resize(start + digits.len() / 2, 0);
        hex::decode_to_slice(digits, &mut out[start..]).map_err(|_| "the bytea value is not in hex format")
    }

    pub fn to_base64(&self) -> Result<String, &'static str> {
        let mut bytes = Vec::new();
        self.unhex(&mut bytes).map(|()| STANDARD.encode(bytes))
    }

    /// The text, with a boolean spelt out.
    pub fn spelt(&self) -> &str {
        match (self.kind, &*self.text) {
            (ColumnKind::Bool, "t") => "true",
            (ColumnKind::Bool, "f") => "false",
            (_, text) => text,
        }
    }
}

/// Gives the value of one of [`Plan::columns`]: `None` if there is no such column, `Some(None)` for NULL.
pub type Columns<'a, 'r> = &'a dyn Fn(usize) -> Option<Option<Cell<'r>>>;

/// Why a payload does not fit.
#[derive(Debug)]
pub struct Misfit {
    pub message: Cow<'static, str>,
    /// Such as `items[2].price`. A map's keys are values, so they show as `*`.
    pub path: String,
    /// Where in the payload.
    pub offset: usize,
}

type Encoded<T = ()> = Result<T, Box<Misfit>>;

impl Misfit {
    #[cold]
    fn new(message: impl Into<Cow<'static, str>>, offset: usize) -> Box<Self> {
        Box::new(Self { message: message.into(), path: String::new(), offset })
    }

    #[cold]
    fn within(mut self: Box<Self>, step: &str) -> Box<Self> {
        let dot = if self.path.is_empty() || self.path.starts_with('[') { "" } else { "." };
        self.path = format!("{step}{dot}{}", self.path);
        self
    }
}

impl From<Broken> for Box<Misfit> {
    #[cold]
    fn from(Broken { offset, cause }: Broken) -> Self {
        Misfit::new(format!("not valid JSON at byte {offset}: {cause}"), offset)
    }
}

impl From<jiter::JiterError> for Box<Misfit> {
    #[cold]
    fn from(error: jiter::JiterError) -> Self {
        Broken::from(error).into()
    }
}

impl From<Box<Misfit>> for Fault {
    fn from(misfit: Box<Misfit>) -> Self {
        Self { cause: Cause::Payload, message: misfit.message.into(), path: misfit.path }
    }
}

/// Buffers that are kept from one event to the next.
#[derive(Clone, Default)]
pub struct Scratch {
    /// For each field of each open record, where its bytes are.
    slots: Vec<Option<Range<usize>>>,
    unordered: Vec<u8>,
    tape: Vec<u8>,
}

impl Plan {
    /// Appends the Avro datum. After an error, what was appended is of no use.
    pub fn encode(
        &self,
        payload: &[u8],
        columns: Columns,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Encoded {
        scratch.slots.clear();
        walk::Walk { plan: self, payload, columns, scratch, out }.payload()
    }

    /// Encodes a payload whose top-level `$row` member, if it has one, supplies the columns.
    pub fn encode_example(&self, text: &str, out: &mut Vec<u8>) -> Encoded {
        let json = if text.contains("\"$row\"") { Some(Json::parse(text)?) } else { None };
        let row = json.as_ref().and_then(|json| json.get("$row"));
        let mut payload = text.as_bytes().to_vec();
        if let (Some(json), Some(row)) = (&json, row) {
            payload[member_span(text, json, row)].fill(b' ');
        }
        let column = |index: usize| {
            let json = row?.get(&self.columns[index])?;
            let (kind, text) = match &json.value {
                Value::Null => return Some(None),
                Value::String(text) if text.starts_with("\\x") => (ColumnKind::Bytea, &**text),
                Value::String(text) => (ColumnKind::Text, &**text),
                Value::Number(text) => (ColumnKind::Number, *text),
                Value::Bool(flag) => (ColumnKind::Bool, if *flag { "t" } else { "f" }),
                Value::Array(_) | Value::Object(_) => (ColumnKind::Json, &text[json.span.clone()]),
            };
            Some(Some(Cell { kind, text: text.into() }))
        };
        self.encode(&payload, &column, &mut Scratch::default(), out)
    }
}

/// The member of `object` whose value is `value`, with one of the commas beside it.
fn member_span(text: &str, object: &Json, value: &Json) -> Range<usize> {
    let ends = object.members().iter().map(|member| member.json.span.end);
    match ends.take_while(|&end| end < value.span.end).last() {
        Some(previous) => previous..value.span.end,
        None => {
            let after = text[value.span.end..].trim_start();
            object.span.start + 1..text.len() - after.strip_prefix(',').unwrap_or(after).len()
        }
    }
}
