//! The kinds of value that settings are made of.

use std::{fmt, time::Duration};

use serde::{Deserialize, Deserializer, de};

use super::expand::expand;
use crate::error::{Error, Result};

/// A string whose `${VAR}` and `${file:PATH}` are expanded at each use, so a rotated secret is picked up on
/// the next connection. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn reveal(&self) -> Result<String> {
        expand(&self.0).map_err(|(cause, fix)| Error::usage(cause, fix))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Where a value is taken from a row: `"column"`, `{ payload = "/pointer" }` or `{ value = "constant" }`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Mapping {
    Column(String),
    /// A JSON pointer into the payload column.
    Payload(String),
    Value(String),
}

impl<'de> Deserialize<'de> for Mapping {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use toml::Value::{Boolean, Integer, String, Table};
        let forms = r#"expected "column_name", { payload = "/json/pointer" } or { value = "constant" }"#;
        let table = match toml::Value::deserialize(deserializer)? {
            String(column) => return Ok(Self::Column(column)),
            Table(table) if table.len() == 1 => table,
            _ => return Err(de::Error::custom(forms)),
        };
        match (table.get("payload"), table.get("value")) {
            (Some(String(pointer)), _) if pointer.is_empty() || pointer.starts_with('/') => {
                Ok(Self::Payload(pointer.clone()))
            }
            (Some(String(name)), _) => {
                Err(de::Error::custom(format!("a JSON pointer starts with a slash: write \"/{name}\"")))
            }
            (_, Some(String(constant))) => Ok(Self::Value(constant.clone())),
            (_, Some(constant @ (Integer(_) | Boolean(_)))) => Ok(Self::Value(constant.to_string())),
            _ => Err(de::Error::custom(forms)),
        }
    }
}

/// A length of time such as `90s`, `12h` or `7d`. A day is 24 hours.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Period(pub Duration);

impl std::str::FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<jiff::Span>()
            .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()))
            .ok()
            .and_then(|duration| duration.try_into().ok())
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a length of time such as 90s, 12h or 7d"))
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Says what is wrong with `name` as a Kafka topic, if anything is.
pub fn check_topic_name(name: &str) -> Result<(), &'static str> {
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        Err("a topic's name may hold only ASCII letters, digits, `.`, `_` and `-`")
    } else if matches!(name, "" | "." | "..") || name.len() > 249 {
        Err("a topic's name has 1 to 249 characters and is not `.` or `..`")
    } else {
        Ok(())
    }
}

/// The texts that a value of `outbox.only` stands for: its own, or those of a list's items.
pub fn spellings(value: &toml::Value) -> Vec<String> {
    match value {
        toml::Value::String(text) => vec![text.clone()],
        toml::Value::Array(values) => values.iter().flat_map(spellings).collect(),
        other => vec![other.to_string()],
    }
}
