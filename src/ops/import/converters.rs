//! Connect's converters. The key's also decides each key's partition, so neither is ever guessed.

use super::{Import, settings::Settings, simple_name};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Converter {
    Raw,
    Json { with_schema: bool },
}

impl Converter {
    pub fn format(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Json { .. } => "json-string",
        }
    }
}

impl Import<'_> {
    /// `option` is `key.converter` or `value.converter`.
    pub(super) fn converter(&mut self, option: &str) -> Converter {
        let Some((class, settings)) = self.configured(option) else {
            self.cannot_tell(
                format!("the connector sets no `{option}`, so the worker's decides what Kafka gets"),
                format!(
                    "add --worker with the worker's properties, or copy its `{option}` options into this file"
                ),
            );
            return Converter::Raw;
        };
        self.classify(option, &class, settings)
    }

    pub(super) fn header_converter(&mut self) {
        let is_plain = |class: &str| matches!(alias(class), "SimpleHeader" | "String");
        if self.configured("header.converter").is_some_and(|(class, _)| !is_plain(&class)) {
            self.refuse("header.converter", "headers go out as plain text");
        }
    }

    /// A converter takes its options from the file that names it, and from no other.
    fn configured(&mut self, option: &str) -> Option<(String, Settings)> {
        let prefix = format!("{option}.");
        if let Some(class) = self.connector.take(option) {
            return Some((class, self.connector.take_under(&prefix)));
        }
        for (name, _) in self.connector.take_under(&prefix).rest() {
            self.ignored(&format!("{prefix}{name}"), &format!("the connector sets no `{option}` of its own"));
        }
        self.worker.take(option).map(|class| (class, self.worker.take_under(&prefix)))
    }

    fn classify(&mut self, option: &str, class: &str, mut settings: Settings) -> Converter {
        match alias(class) {
            "String" => {
                let is_utf8 = |name: String| name.replace('-', "").eq_ignore_ascii_case("utf8");
                for name in ["converter.encoding", "encoding"] {
                    if !settings.take(name).is_none_or(is_utf8) {
                        self.refuse(&format!("{option}.{name}"), "text goes out as UTF-8");
                    }
                }
                Converter::Raw
            }
            "Json" => Converter::Json { with_schema: settings.take_flag("schemas.enable").unwrap_or(true) },
            // A delegate is there for heartbeats, which these two cannot write.
            "ByteArray" | "BinaryData" | "ByteBuffer" => {
                let delegate = settings.take("delegate.converter.type");
                if delegate.is_some_and(|class| alias(&class) != "String") {
                    self.check_by_hand(
                        format!("`{option}` is taken to see a bytea column, which goes out as it is"),
                        "if the column is of another type, import again with the delegate as the converter",
                    );
                }
                Converter::Raw
            }
            _ => {
                self.refuse(
                    option,
                    "only the String, JSON and byte converters are reproduced, so the column would go out as it is",
                );
                Converter::Raw
            }
        }
    }
}

/// Connect knows `org.apache.kafka.connect.json.JsonConverter` as `JsonConverter` and as `Json` too.
fn alias(class: &str) -> &str {
    let is_known_package =
        ["org.apache.kafka.connect.", "io.debezium.converters."].iter().any(|it| class.starts_with(it));
    if is_known_package || !class.contains('.') {
        simple_name(class).trim_end_matches("Converter")
    } else {
        class
    }
}
