//! Whether the table has every column that the configuration and the contracts name.

use super::{passthrough::template, table::document_column};
use crate::{
    config::{Config, Mapping},
    contract::{Contracts, finding::closest},
    event::{Column, ColumnKind},
    report::Finding,
};

const ANY: &[ColumnKind] = &[];

/// A column, who names it, and the kinds that will do.
type Use = (String, String, &'static [ColumnKind]);

pub fn check_columns(contracts: &Contracts, config: &Config, columns: &[Column]) -> Vec<Finding> {
    let (table, mapped, mut findings) = (&config.outbox.table, &config.outbox.columns, Vec::new());
    for (name, user, kinds) in uses(contracts, config) {
        match columns.iter().find(|column| column.name == name) {
            None => {
                let names = || columns.iter().map(|column| column.name.as_str());
                let fix = match closest(&name, names()) {
                    Some(meant) => format!("write \"{meant}\"; names are matched in their exact case"),
                    None => format!(
                        "map it under [outbox.columns] or in the contract to one of: {}",
                        names().collect::<Vec<_>>().join(", ")
                    ),
                };
                findings.push(Finding::error(
                    "COLUMN_MISSING",
                    format!("{table} has no column `{name}`, which {user} names"),
                    fix,
                ));
            }
            Some(column) if !kinds.is_empty() && !kinds.contains(&column.kind) => {
                let word = |kind: &ColumnKind| format!("{kind:?}").to_lowercase();
                let message = format!(
                    "`{name}` of {table} is a {} column, which {user} cannot use",
                    word(&column.kind)
                );
                let fix = format!(
                    "name a column of one of these kinds: {}",
                    kinds.iter().map(word).collect::<Vec<_>>().join(", ")
                );
                findings.push(Finding::error("COLUMN_TYPE", message, fix));
            }
            Some(_) => {}
        }
    }
    if mapped.event_type.is_none() && config.passthrough.is_none() {
        let fix = "set `type` under [outbox.columns] to a column or to { value = \"order.placed\" }, or add [passthrough]";
        findings.push(Finding::error(
            "COLUMN_MISSING",
            "no column gives an event's type, so no row finds its contract",
            fix,
        ));
    }
    let has_no_zone =
        |name: &String| columns.iter().any(|it| it.name == *name && it.kind == ColumnKind::Timestamp);
    let writes_time =
        config.headers.cloudevents && config.headers.mapped.iter().all(|(name, _)| name != "ce_time");
    if let Some(Mapping::Column(name)) = &mapped.created_at
        && writes_time
        && has_no_zone(name)
    {
        let fix = "set `timezone` in each event.toml, or leave `created_at` out of [outbox.columns] to use the commit time";
        for contract in contracts.iter().filter(|contract| contract.manifest.timezone.is_none()) {
            let message =
                format!("`{name}` has no time zone, and the contract `{}` names none", contract.name);
            findings.push(Finding::error("COLUMN_ZONE", message, fix));
        }
        if config.passthrough.is_some() {
            let message = format!(
                "`{name}` has no time zone; rows that pass through take it for UTC, as Debezium does"
            );
            findings.push(Finding::warning(
                "COLUMN_ZONE",
                message,
                "if it is not UTC, leave `created_at` out of [outbox.columns]",
            ));
        }
    }
    findings
}

fn uses(contracts: &Contracts, config: &Config) -> Vec<Use> {
    use ColumnKind::{Bytea, Json, Number, Text, Timestamp, Timestamptz};
    let (columns, mut uses) = (&config.outbox.columns, Vec::new());
    let mut add = |mapping: Option<&Mapping>, user: String, kinds| {
        if let Some(Mapping::Column(name)) = mapping {
            uses.push((name.clone(), user, kinds));
        }
    };
    let document = Mapping::Column(document_column(config).into());
    for (setting, mapping, kinds) in [
        ("id", Some(&columns.id), ANY),
        ("payload", Some(&document), &[Json, Text, Bytea]),
        ("type", columns.event_type.as_ref(), &[Text, Number]),
        ("version", columns.version.as_ref(), &[Number, Text]),
        ("key", columns.key.as_ref(), ANY),
        ("headers", columns.headers.as_ref(), &[Json, Text]),
        ("created_at", columns.created_at.as_ref(), &[Timestamptz, Timestamp, Text]),
    ] {
        add(mapping, format!("`outbox.columns.{setting}`"), kinds);
    }
    for name in config.outbox.only.keys() {
        add(Some(&Mapping::Column(name.clone())), "`outbox.only`".into(), ANY);
    }
    for (name, mapping) in &config.headers.mapped {
        add(Some(mapping), format!("`headers.{name}`"), ANY);
    }
    for part in config.passthrough.iter().flat_map(|settings| template(config, settings)).flatten() {
        add(Some(&part), "`passthrough.topic`".into(), &[Text, Number]);
    }
    for contract in contracts.iter() {
        add(contract.manifest.key(), format!("`key` in {}", contract.source.path), ANY);
        for (version, section) in &contract.manifest.sections {
            for (field, mapping) in &section.get_ref().fields {
                add(
                    Some(mapping.get_ref()),
                    format!("`v{version}.fields.{field}` in {}", contract.source.path),
                    ANY,
                );
            }
        }
    }
    uses
}
