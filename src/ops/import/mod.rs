//! Turns a Debezium outbox connector into the `outboxd.toml` that writes the same records.
//!
//! - Every option is translated, known to be of no consequence, or named in a finding.
//! - No password reaches the result. Findings quote names, never values that could be secret.

mod connection;
mod converters;
mod leftovers;
mod router;
pub mod settings;
#[cfg(test)]
mod tests;

use serde::Serialize;
use settings::Settings;

use super::draft::{Draft, quoted, relay_name};
use crate::report::Finding;

#[derive(Debug, Default)]
pub struct Options {
    /// As written in SQL; in place of `table.include.list`.
    pub table: Option<String>,
    /// Options that cannot be honoured, and that the user can do without.
    pub accept: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Imported {
    /// `None` if a finding is an error.
    pub config: Option<String>,
    pub findings: Vec<Finding>,
}

struct Import<'a> {
    connector: Settings,
    worker: Settings,
    options: &'a Options,
    draft: Draft,
    findings: Vec<Finding>,
}

pub fn debezium(connector: Settings, worker: Settings, options: &Options) -> Imported {
    let mut import = Import { connector, worker, options, draft: Draft::default(), findings: Vec::new() };
    import.run();
    let Import { draft, mut findings, .. } = import;
    findings.sort_by_key(|finding| finding.severity);
    Imported { config: (!findings.iter().any(Finding::is_error)).then(|| draft.to_string()), findings }
}

impl Import<'_> {
    fn run(&mut self) {
        let Some(class) = self.connector.take("connector.class") else {
            return self.cannot_tell(
                "the file sets no `connector.class`, so it is not a connector's JSON or properties",
                "give what `GET /connectors/NAME` returns, with nothing around it; YAML is not read",
            );
        };
        if !matches!(simple_name(&class), "PostgresConnector" | "Postgres") {
            return self.cannot_tell(
                "`connector.class` is not Debezium's PostgresConnector",
                "outboxd reads Postgres only; in a properties file, quotes are part of the value",
            );
        }
        let Some(router) = self.event_router() else { return };
        let name = self.connector.take_or("name", "outbox");
        self.draft.set("name", quoted(&relay_name(&name)));
        self.postgres();
        self.outbox(router);
        self.kafka();
        self.leftovers();
    }

    /// Names an option that outboxd cannot honour. `instead` says what happens if the user goes on.
    fn refuse(&mut self, option: &str, instead: &str) {
        let message = format!("`{option}` cannot be honoured: {instead}");
        self.findings.push(match self.options.accept.iter().any(|accepted| accepted == option) {
            true => Finding::warning("OPTION_DROPPED", message, "check that no consumer depends on it"),
            false => Finding::error(
                "OPTION_UNSUPPORTED",
                message,
                format!("if nothing depends on it, add --accept {option}"),
            ),
        });
    }

    fn cannot_tell(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.findings.push(Finding::error("CONNECTOR_UNCLEAR", message, fix));
    }

    fn check_by_hand(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.findings.push(Finding::warning("CHECK_BY_HAND", message, fix));
    }

    /// The value of `option` as a string of `outboxd.toml`: references become variables, and all else stays text.
    fn template(&mut self, option: &str, value: &str) -> String {
        if let Some(variable) = variable_in(value) {
            return format!("${{{variable}}}");
        }
        if !value.contains("${") {
            return value.to_owned();
        }
        let variable = option.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        self.check_by_hand(
            format!("`{option}` comes from a config provider, which outboxd cannot ask"),
            format!("export {variable}=..."),
        );
        format!("${{{variable}}}")
    }
}

/// The name in `${env:NAME}`, or in the `${NAME}` of a template.
fn variable_in(value: &str) -> Option<&str> {
    let reference = value.strip_prefix("${")?.strip_suffix('}')?;
    let name = reference.strip_prefix("env:").unwrap_or(reference);
    (!name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
        .then_some(name)
}

/// Connect also knows a class by its name without the package.
fn simple_name(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}
