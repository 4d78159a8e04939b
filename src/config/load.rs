//! Reads `outboxd.toml`. Errors give the file and line but never the line's text, which may hold a password.

use std::{
    fmt,
    ops::Range,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer, de};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{Config, Headers, check_topic_name, default_schemas, expand::expand};
use crate::error::{Error, Result};

/// Where in the file, the cause and the fix.
type Flaw = (Option<Range<usize>>, String, String);

/// Settings of type [`super::Secret`], which keep their `${...}` until each use.
const EXPANDED_AT_USE: [&str; 8] = [
    "postgres.url",
    "postgres.password",
    "kafka.token_command",
    "kafka.properties",
    "registry.url",
    "registry.username",
    "registry.password",
    "registry.token",
];

/// How Postgres and Kafka are reached.
const CONNECTIONS: [&str; 5] =
    ["postgres.url", "postgres.password", "kafka.brokers", "kafka.token_command", "kafka.properties"];

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&text_of(path)?, path)
    }

    /// For a command that contacts only the registry. The variables in [`CONNECTIONS`] need not be set.
    pub fn load_for_registry(path: &Path) -> Result<Self> {
        Self::parse_except(&text_of(path)?, path, &CONNECTIONS)
    }

    /// The folder of contracts. No other setting is looked at, and the file need not exist.
    pub fn schemas_folder(path: &Path) -> Result<PathBuf> {
        let text = if path.exists() { text_of(path)? } else { String::new() };
        let folder = read_schemas(&text).map_err(|flaw| located(flaw, &text, path))?;
        Ok(path.parent().unwrap_or(Path::new("")).join(folder))
    }

    /// `path` names the file in errors and anchors relative paths.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        Self::parse_except(text, path, &[])
    }

    fn parse_except(text: &str, path: &Path, unexpanded: &[&str]) -> Result<Self> {
        let mut config = read(text, unexpanded).map_err(|flaw| located(flaw, text, path))?;
        let folder = path.parent().unwrap_or(Path::new(""));
        config.schemas = folder.join(&config.schemas);
        if let Some(ca) = config.registry.as_mut().and_then(|registry| registry.ca.as_mut()) {
            *ca = folder.join(&*ca);
        }
        Ok(config)
    }
}

fn text_of(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|cause| {
        Error::usage(
            format!("cannot read {}: {cause}", path.display()),
            "run `outboxd init` to write one, or name a UTF-8 file with --config",
        )
    })
}

fn located((span, cause, fix): Flaw, text: &str, path: &Path) -> Error {
    let line = span.map_or(0, |span| text.bytes().take(span.start).filter(|&byte| byte == b'\n').count());
    Error::usage(format!("{}:{}: {cause}", path.display(), line + 1), fix)
}

fn table_of(text: &str) -> Result<Spanned<DeTable<'_>>, Flaw> {
    DeTable::parse(text).map_err(|error| {
        (error.span(), error.message().to_owned(), "correct the TOML on this line".to_owned())
    })
}

fn read_schemas(text: &str) -> Result<PathBuf, Flaw> {
    let Some(written) = table_of(text)?.get_mut().remove("schemas") else { return Ok(default_schemas()) };
    let not_text = || ("expected a string".into(), "write the folder's path in quotes".into());
    let folder = written.get_ref().as_str().ok_or_else(not_text).and_then(expand);
    folder
        .map(PathBuf::from)
        .map_err(|(cause, fix)| (Some(written.span()), format!("`schemas`: {cause}"), fix))
}

fn read(text: &str, unexpanded: &[&str]) -> Result<Config, Flaw> {
    let mut root = table_of(text)?;
    for section in ["topics", "kafka.properties"] {
        if let Some(DeValue::Table(table)) = find(root.get_mut(), section).map(Spanned::get_mut) {
            *table = join_dotted_keys(std::mem::take(table), section == "topics");
        }
    }
    expand_table(root.get_mut(), "", unexpanded)?;
    let config: Config = serde_path_to_error::deserialize(toml::de::Deserializer::from(root.clone()))
        .map_err(|error| {
            let (setting, cause) = (error.path().to_string(), error.inner().message());
            // serde quotes a string of the wrong type, and that string may be a connection URL.
            let cause = match cause.rsplit_once(", expected ") {
                Some((found, wanted)) if found.starts_with("invalid type") => format!("expected {wanted}"),
                _ => cause.to_owned(),
            };
            let cause = if setting == "." { cause } else { format!("`{setting}`: {cause}") };
            (
                error.inner().span(),
                cause,
                "correct this setting; docs/configuration.md lists them all".to_owned(),
            )
        })?;
    match config.first_flaw() {
        None => Ok(config),
        Some((setting, fix)) => Err((
            find(root.get_mut(), setting).map(|value| value.span()),
            format!("`{setting}` is not valid"),
            fix.to_owned(),
        )),
    }
}

fn find<'t, 'i>(table: &'t mut DeTable<'i>, setting: &str) -> Option<&'t mut Spanned<DeValue<'i>>> {
    let Some((section, rest)) = setting.split_once('.') else { return table.get_mut(setting) };
    match table.get_mut(section)?.get_mut() {
        DeValue::Table(inner) => find(inner, rest),
        _ => None,
    }
}

/// Property and topic names hold dots, which TOML reads as nesting unless they are quoted. Both spellings work.
fn join_dotted_keys(table: DeTable<'_>, entries_are_tables: bool) -> DeTable<'_> {
    let is_name_part =
        |inner: &DeTable<'_>| !entries_are_tables || inner.values().all(|v| v.get_ref().is_table());
    let mut joined = DeTable::new();
    for (key, value) in table {
        let span = value.span();
        let value = match value.into_inner() {
            DeValue::Table(inner) if !inner.is_empty() && is_name_part(&inner) => {
                for (rest, value) in join_dotted_keys(inner, entries_are_tables) {
                    let name = format!("{}.{}", key.get_ref(), rest.get_ref());
                    joined.insert(Spanned::new(rest.span(), name.into()), value);
                }
                continue;
            }
            DeValue::Integer(number) if !entries_are_tables => DeValue::String(number.to_string().into()),
            DeValue::Boolean(flag) if !entries_are_tables => DeValue::String(flag.to_string().into()),
            other => other,
        };
        joined.insert(key, Spanned::new(span, value));
    }
    joined
}

fn expand_table(table: &mut DeTable<'_>, prefix: &str, unexpanded: &[&str]) -> Result<(), Flaw> {
    table
        .iter_mut()
        .try_for_each(|(key, value)| expand_value(value, &format!("{prefix}{}", key.get_ref()), unexpanded))
}

fn expand_value(value: &mut Spanned<DeValue<'_>>, setting: &str, unexpanded: &[&str]) -> Result<(), Flaw> {
    let span = value.span();
    match value.get_mut() {
        DeValue::Table(inner) => expand_table(inner, &format!("{setting}."), unexpanded)?,
        DeValue::Array(items) => {
            items.iter_mut().try_for_each(|item| expand_value(item, setting, unexpanded))?
        }
        DeValue::String(text) if !unexpanded.iter().any(|name| setting.starts_with(name)) => {
            let expanded =
                expand(text).map_err(|(cause, fix)| (Some(span), format!("`{setting}`: {cause}"), fix))?;
            if !EXPANDED_AT_USE.iter().any(|secret| setting.starts_with(secret)) {
                *text = expanded.into();
            }
        }
        _ => {}
    }
    Ok(())
}

/// Anything else in `outbox.only` would match no row, and every event would be passed over.
fn can_match(value: &toml::Value) -> bool {
    match value {
        toml::Value::Array(values) => !values.is_empty() && values.iter().all(can_match),
        value => !value.is_table(),
    }
}

impl Config {
    /// A setting whose type is right but whose value is not, and the fix.
    fn first_flaw(&self) -> Option<(&'static str, &'static str)> {
        let is_name = |name: &str, most: usize, signs: &[u8]| {
            (1..=most).contains(&name.len())
                && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || signs.contains(&b))
        };
        let columns = &self.outbox.columns;
        let payload_is_sound = match columns.payload {
            super::Mapping::Column(_) => columns.envelope.is_none(),
            super::Mapping::Payload(_) => columns.envelope.is_some(),
            super::Mapping::Value(_) => false,
        };
        let checks = [
            (is_name(&self.name, 48, b"_-"), "name", "use up to 48 lower-case letters, digits, `_` and `-`"),
            (
                is_name(&self.slot(), 63, b"_"),
                "postgres.slot",
                "use up to 63 lower-case letters, digits and `_`",
            ),
            ((1..=63).contains(&self.publication().len()), "postgres.publication", "use 1 to 63 bytes"),
            (!self.kafka.brokers.trim().is_empty(), "kafka.brokers", "list at least one host:port"),
            (
                check_topic_name(&self.checkpoint_topic()).is_ok(),
                "kafka.topic_prefix",
                "use a short prefix of ASCII letters, digits, `.`, `_` and `-`",
            ),
            (
                self.partition_counts().keys().all(|topic| check_topic_name(topic).is_ok()),
                "topics",
                "name each topic with ASCII letters, digits, `.`, `_` and `-`",
            ),
            (
                self.outbox.has_table()
                    || (self.outbox.table == super::Outbox::OWN_TABLE
                        && self.outbox.retention.is_none()
                        && *columns == super::Columns::own_table()),
                "outbox.source",
                "messages have no table, so leave out `table`, `retention` and `[outbox.columns]`",
            ),
            (
                self.outbox.retention.is_none()
                    || matches!(columns.created_at, Some(super::Mapping::Column(_))),
                "outbox.retention",
                "map `outbox.columns.created_at` to a timestamp column, by which rows expire",
            ),
            (
                self.outbox.only.values().all(can_match),
                "outbox.only",
                r#"give each column a plain value or a list of some, as in { kind = "event" }"#,
            ),
            (
                payload_is_sound,
                "outbox.columns.payload",
                "name a column; or write { payload = \"/member\" } and name its column with `envelope`",
            ),
        ];
        checks.into_iter().find(|(sound, ..)| !sound).map(|(_, setting, fix)| (setting, fix))
    }
}

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InWrittenOrder;

        impl<'de> de::Visitor<'de> for InWrittenOrder {
            type Value = Headers;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a table of header names")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Headers, A::Error> {
                let (mut cloudevents, mut mapped) = (true, Vec::new());
                while let Some(name) = entries.next_key::<Spanned<String>>()? {
                    match name.get_ref().as_str() {
                        "cloudevents" => cloudevents = entries.next_value()?,
                        _ => mapped.push((name, entries.next_value()?)),
                    }
                }
                mapped.sort_by_key(|(name, _)| name.span().start);
                let mapped = mapped.into_iter().map(|(name, mapping)| (name.into_inner(), mapping)).collect();
                Ok(Headers { cloudevents, mapped })
            }
        }

        deserializer.deserialize_map(InWrittenOrder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAST: &str =
        "name = 'shop'\n[postgres]\nurl = 'postgres://u:hunter2@db'\n[kafka]\nbrokers = 'k:9092'\n";

    fn parse(text: &str) -> Result<Config> {
        Config::parse(text, Path::new("etc/outboxd.toml"))
    }

    #[test]
    fn three_settings_are_enough_however_the_file_was_saved() {
        for text in [LEAST.to_owned(), format!("\u{feff}{}", LEAST.replace('\n', "\r\n"))] {
            let config = parse(&text).unwrap();
            assert_eq!(
                (config.slot(), config.held_topic()),
                ("outboxd_shop".into(), "outboxd.shop.held".into())
            );
            assert_eq!(config.schemas, Path::new("etc/schemas"));
            assert!(!format!("{config:?}").contains("hunter2"));
        }
    }

    #[test]
    fn dotted_names_need_no_quotes_and_headers_keep_their_order() {
        let config = parse(&format!(
            "{LEAST}[kafka.properties]\nsecurity.protocol = 'ssl'\n'socket.timeout.ms' = 5000\n\
             [topics.shop.orders]\npartitions = 12\n[headers]\nz = 'a'\nb = {{ value = 1 }}\ncloudevents = false"
        ))
        .unwrap();
        assert_eq!(config.kafka.properties["security.protocol"].reveal().unwrap(), "ssl");
        assert_eq!(config.kafka.properties["socket.timeout.ms"].reveal().unwrap(), "5000");
        assert_eq!(config.partition_counts()["shop.orders"], 12);
        assert_eq!(config.headers.mapped.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["z", "b"]);
        assert!(!config.headers.cloudevents);
    }

    #[test]
    fn variables_expand_in_lists_too() {
        let config = parse(&format!("{LEAST}[outbox]\nonly.kind = ['a', '${{CARGO_PKG_NAME}}']")).unwrap();
        assert_eq!(super::super::spellings(&config.outbox.only["kind"]), ["a", "outboxd"]);
    }

    #[test]
    fn a_wrong_setting_is_named_with_its_line_and_without_secrets() {
        for (text, expected) in [
            (format!("{LEAST}brokres = 'x'"), ":6: `kafka.brokres`: unknown field"),
            (format!("{LEAST}delivery = 'twice'"), ":6: `kafka.delivery`: unknown variant"),
            (
                format!("{LEAST}topic_prefix = '${{OUTBOXD_UNSET}}'"),
                ":6: `kafka.topic_prefix`: the environment",
            ),
            (format!("{LEAST}[outbox]\nretention = 'soon'"), ":7: `outbox.retention`: `soon` is not"),
            (format!("{LEAST}[outbox]\nonly = {{ kind = [] }}"), ":7: `outbox.only` is not valid"),
            (
                format!("{LEAST}[outbox]\nonly = {{ kind = {{ value = 'a' }} }}"),
                ":7: `outbox.only` is not valid",
            ),
            (LEAST.replace("shop", "Shop!"), ":1: `name` is not valid"),
            (LEAST.replace("@db'", "@db"), ":3: "),
            (LEAST.replace("[postgres]\nurl", "postgres"), ":2: `postgres`: expected"),
        ] {
            let error = parse(&text).unwrap_err();
            assert!(error.message.starts_with(&format!("etc/outboxd.toml{expected}")), "{error}");
            assert!(!error.to_string().contains("hunter2") && error.exit_code() == 2, "{error}");
        }
    }
}
