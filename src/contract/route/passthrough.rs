//! Rows with no contract go out as written, in the bytes that Kafka Connect's converters would give.

use std::io::Write;

use super::view::{Layout, Take, View, bad_row};
use crate::{
    config::{self, Config, Mapping, WireText, check_topic_name},
    contract::{encode::Cell, json::Json},
    error::{Error, Result},
    event::{Cause, ColumnKind, Fault, Nullable},
};

pub struct Passthrough {
    topic: Vec<Take>,
    prefix: String,
    pub key: Converter,
    pub value: Converter,
}

/// How a key or a value is written.
pub struct Converter {
    pub format: WireText,
    /// What comes before the JSON, when a schema goes with it.
    opening: Option<String>,
    writes_null: bool,
    blank_is_tombstone: bool,
}

impl Converter {
    fn new(part: &str, format: WireText, schema: Option<&String>, is_debezium: bool) -> Result<Self> {
        if let Some(schema) = schema
            && (format != WireText::JsonString || Json::parse(schema).is_err())
        {
            return Err(Error::usage(
                format!("`passthrough.debezium.{part}_schema` is not valid"),
                format!("write it as JSON, and set `passthrough.{part}_format` to \"json-string\""),
            ));
        }
        let opening = schema.map(|schema| format!(r#"{{"schema":{schema},"payload":"#));
        Ok(Self {
            format,
            opening,
            writes_null: is_debezium && format == WireText::JsonString,
            blank_is_tombstone: false,
        })
    }

    #[inline]
    pub fn write(&self, cell: Option<&Cell>, out: &mut Nullable) -> Result<(), Fault> {
        // Java's `trim` takes control characters too.
        let is_blank = |cell: &Cell| cell.text.bytes().all(|byte| byte <= b' ');
        if (cell.is_none() && !self.writes_null) || (self.blank_is_tombstone && cell.is_none_or(is_blank)) {
            out.set_null();
            return Ok(());
        }
        let out = out.start();
        out.extend(self.opening.iter().flat_map(|opening| opening.bytes()));
        match cell {
            Some(cell) => write_cell(cell, self.format, out)?,
            None => out.extend(b"null"),
        }
        out.extend(self.opening.as_ref().map(|_| b'}'));
        Ok(())
    }
}

/// The constants and columns that a topic template is made of, `topic_prefix` first.
pub fn template(config: &Config, settings: &config::Passthrough) -> Result<Vec<Mapping>> {
    let wrong = |cause: &str| {
        Error::usage(
            format!("`passthrough.topic` is not valid: {cause}"),
            "write it as \"outbox.event.{column_name}\"",
        )
    };
    let (mut parts, mut sample) = (vec![Mapping::Value(config.prefixed(""))], config.prefixed(""));
    for (index, piece) in settings.topic.split('{').enumerate() {
        let constant = match piece.split_once('}') {
            _ if index == 0 => piece,
            Some((column, rest)) if !column.is_empty() => {
                parts.push(Mapping::Column(column.into()));
                sample.push('x');
                rest
            }
            _ => return Err(wrong("a `{` is not followed by a column's name and `}`")),
        };
        parts.push(Mapping::Value(constant.into()));
        sample.push_str(constant);
    }
    check_event_topic(&sample, &config.kafka.topic_prefix).map_err(wrong)?;
    Ok(parts)
}

pub fn check_passthrough(config: &Config, settings: &config::Passthrough) -> Result<()> {
    Passthrough::new(config, settings, &mut Layout::default()).map(drop)
}

/// As [`check_topic_name`], and no event may go where a relay or Kafka keeps its own state.
pub fn check_event_topic(name: &str, prefix: &str) -> Result<(), &'static str> {
    let is_relays = name.strip_prefix(prefix).unwrap_or(name).starts_with("outboxd.")
        && (name.ends_with(".checkpoint") || name.ends_with(".held"));
    if is_relays || matches!(name, "__consumer_offsets" | "__transaction_state" | "_schemas") {
        return Err("that topic holds the state of a relay, of Kafka or of a registry");
    }
    check_topic_name(name)
}

impl Passthrough {
    pub fn new(config: &Config, settings: &config::Passthrough, layout: &mut Layout) -> Result<Self> {
        let topic = template(config, settings)?.iter().map(|part| layout.take(part)).collect();
        let (debezium, is_debezium) =
            (settings.debezium.clone().unwrap_or_default(), settings.debezium.is_some());
        let key = Converter::new("key", settings.key_format, debezium.key_schema.as_ref(), is_debezium)?;
        let value = Converter {
            blank_is_tombstone: debezium.tombstone_on_empty_payload,
            ..Converter::new("value", settings.value_format, debezium.value_schema.as_ref(), is_debezium)?
        };
        Ok(Self { topic, prefix: config.kafka.topic_prefix.clone(), key, value })
    }

    pub fn write_topic(&self, view: View, topic: &mut String) -> Result<(), Fault> {
        let unfit = |cause| {
            Fault::new(
                Cause::Topic,
                format!("`passthrough.topic` gives no usable topic for this row: {cause}"),
            )
        };
        topic.clear();
        for part in &self.topic {
            topic.push_str(
                view.required(part)?.ok_or_else(|| unfit("a column that it names is NULL"))?.spelt(),
            );
        }
        check_event_topic(topic, &self.prefix).map_err(unfit)
    }
}

/// `Raw` is the String converter, or for a `bytea` the ByteArray one; `JsonString` the JSON one without schemas.
#[inline]
pub fn write_cell(cell: &Cell, format: WireText, out: &mut Vec<u8>) -> Result<(), Fault> {
    match (format, cell.kind) {
        (WireText::Raw, ColumnKind::Bytea) => cell.unhex(out).map_err(bad_row)?,
        (WireText::Raw, _) | (_, ColumnKind::Number | ColumnKind::Bool) => {
            out.extend_from_slice(cell.spelt().as_bytes())
        }
        (WireText::JsonString, ColumnKind::Bytea) => {
            write_as_jackson(&cell.to_base64().map_err(bad_row)?, out)
        }
        (WireText::JsonString, _) => write_as_jackson(&cell.text, out),
    }
    Ok(())
}

/// Keys are hashed as written, so every escape must be Jackson's: upper-case hex, and surrogates above U+FFFF.
fn write_as_jackson(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    let mut rest = text;
    while let Some(at) = rest.bytes().position(|byte| matches!(byte, ..0x20 | b'"' | b'\\' | 0xF0..)) {
        out.extend_from_slice(&rest.as_bytes()[..at]);
        let mut chars = rest[at..].chars();
        match chars.next().unwrap_or_default() {
            '"' => out.extend(b"\\\""),
            '\\' => out.extend(b"\\\\"),
            '\n' => out.extend(b"\\n"),
            '\r' => out.extend(b"\\r"),
            '\t' => out.extend(b"\\t"),
            '\u{8}' => out.extend(b"\\b"),
            '\u{c}' => out.extend(b"\\f"),
            other => {
                other.encode_utf16(&mut [0; 2]).iter().for_each(|unit| drop(write!(out, "\\u{unit:04X}")))
            }
        }
        rest = chars.as_str();
    }
    out.extend_from_slice(rest.as_bytes());
    out.push(b'"');
}
