//! Kafka Connect's settings, from JSON or from a Java properties file. Errors never quote the file.

use std::{collections::BTreeMap, fs::File, io::Read, path::Path};

use serde_json::Value;

use crate::error::{Error, Result};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Reading a setting removes it, so that what is left at the end is what nobody has looked at.
#[derive(Default)]
pub struct Settings(BTreeMap<String, String>);

/// A small text file of Kafka Connect's, without its byte order mark.
pub fn read_file(path: &Path) -> Result<String> {
    let failed = |cause: String| {
        Error::usage(
            format!("cannot read {}: {cause}", path.display()),
            "name a UTF-8 file of Kafka Connect's",
        )
    };
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|cause| failed(cause.to_string()))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(failed(format!("it is larger than {MAX_FILE_BYTES} bytes")));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

impl Settings {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&read_file(path)?).map_err(|cause| {
            Error::usage(
                format!("{}: {cause}", path.display()),
                "give what `GET /connectors/NAME` returns, or a properties file",
            )
        })
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim_start().starts_with(['{', '[', '/']) { from_json(text) } else { from_properties(text) }
            .map(Self)
    }

    /// Connect trims values. An empty one counts as not set.
    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub fn take_or(&mut self, name: &str, default: &str) -> String {
        self.take(name).unwrap_or_else(|| default.to_owned())
    }

    pub fn take_flag(&mut self, name: &str) -> Option<bool> {
        self.take(name).map(|value| !value.eq_ignore_ascii_case("false"))
    }

    /// The settings under `prefix`, named without it.
    pub fn take_under(&mut self, prefix: &str) -> Self {
        let under = self.0.extract_if(.., |name, _| name.starts_with(prefix));
        Self(under.map(|(name, value)| (name[prefix.len()..].to_owned(), value)).collect())
    }

    pub fn overlay(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn rest(self) -> impl Iterator<Item = (String, String)> {
        self.0.into_iter().map(|(name, value)| (name, value.trim().to_owned()))
    }
}

/// The items of a comma-separated value.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn from_json(text: &str) -> Result<BTreeMap<String, String>, String> {
    let document = serde_json::from_str(text).map_err(|cause| format!("it is not valid JSON: {cause}"))?;
    let Value::Object(mut members) = document else { return Err("it is not one JSON object".into()) };
    if let Some(Value::Object(mut config)) = members.remove("config") {
        config.extend(members.remove_entry("name"));
        members = config;
    }
    let setting = |(name, value): (String, Value)| match value {
        Value::String(text) => Ok((name, text)),
        Value::Null => Ok((name, String::new())),
        Value::Bool(_) | Value::Number(_) => Ok((name, value.to_string())),
        Value::Array(_) | Value::Object(_) => Err(format!("`{name}` is not a string, number or boolean")),
    };
    members.into_iter().map(setting).collect()
}

/// The format of `java.util.Properties`.
fn from_properties(text: &str) -> Result<BTreeMap<String, String>, String> {
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(str::trim_start).enumerate();
    let mut settings = BTreeMap::new();
    while let Some((index, first)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let (mut line, mut last) = (first.to_owned(), first);
        while last.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
            line.pop();
            last = lines.next().map_or("", |(_, next)| next);
            line += last;
        }
        let mut is_escaped = false;
        let name_end = line.find(|c: char| {
            let ends = !is_escaped && (c == '=' || c == ':' || c.is_ascii_whitespace());
            is_escaped = !is_escaped && c == '\\';
            ends
        });
        let (name, value) = line.split_at(name_end.unwrap_or(line.len()));
        let value = value.trim_start();
        let value = value.strip_prefix(['=', ':']).unwrap_or(value);
        let pair = unescape(name).zip(unescape(value));
        settings.extend([pair.ok_or_else(|| format!("line {} has a malformed \\u escape", index + 1))?]);
    }
    Ok(settings)
}

fn unescape(text: &str) -> Option<String> {
    let (mut units, mut chars) = (Vec::new(), text.chars());
    while let Some(c) = chars.next() {
        let c = match (c == '\\').then(|| chars.next()).flatten() {
            None => c,
            Some('u') => {
                units.push(u16::from_str_radix(&chars.by_ref().take(4).collect::<String>(), 16).ok()?);
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            Some(other) => other,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(text: &str) -> Vec<String> {
        Settings::parse(text).unwrap().rest().map(|(name, value)| format!("{name}>{value}")).collect()
    }

    #[test]
    fn properties_are_read_as_java_reads_them() {
        let text =
            "# note\\\na = 1\r\n  ! note\rb:x,\\\n   y\nc\\:d  public\\\\.t\ne=\\u00e9\\uD83D\\uDE00\nf\na=2";
        assert_eq!(pairs(text), ["a>2", "b>x,y", "c:d>public\\.t", "e>é😀", "f>"]);
    }

    #[test]
    fn json_may_have_the_wrapper_of_the_rest_api() {
        let bare = r#"{"name": "n", "a": 1, "b": true}"#;
        assert_eq!(pairs(bare), ["a>1", "b>true", "name>n"]);
        assert_eq!(pairs(r#"{"name": "n", "config": {"a": "1", "b": "true"}, "tasks": []}"#), pairs(bare));
    }

    #[test]
    fn no_text_makes_the_parser_panic() {
        let mut random = fastrand::Rng::with_seed(8);
        let pieces = ["\\", "u", "00e9", "é", "=", ":", " ", "\n", "\r", "#", "a", "{", "D83D"];
        for _ in 0..20_000 {
            let text: String =
                (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            if let Err(cause) = Settings::parse(&text) {
                assert!(cause.contains("JSON") || cause.contains("escape"), "{text:?}: {cause}");
            }
        }
    }
}
