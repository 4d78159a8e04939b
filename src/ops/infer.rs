//! Drafts a contract from the latest rows of one type.

use serde::Serialize;

use super::draft::{Draft, quoted};
use crate::{
    config::Config,
    contract::{self, Only},
    error::{Error, Result},
    postgres::{Database, Selection},
};

/// Payloads are kept in memory, so reading ends once they weigh this much.
const MAX_SAMPLE_BYTES: usize = 32 << 20;

#[derive(Serialize)]
pub struct Drafted {
    pub rows: usize,
    /// Rows whose payload is no JSON object. No contract can take them.
    pub skipped: usize,
    pub schema: serde_json::Value,
    pub event_toml: String,
}

pub async fn infer(config: &Config, event_type: &str, latest: u32) -> Result<Drafted> {
    let database = Database::connect(config).await?;
    let selection = Selection { event_type: Some(event_type), latest: Some(latest), ..Selection::default() };
    let mut scan = database.select(selection).await?;
    let (mut table, mut payloads, mut bytes) = (Only::new(config), Vec::new(), 0);
    while bytes < MAX_SAMPLE_BYTES
        && let Some(row) = scan.next().await?
    {
        payloads.push(table.payload(&row).unwrap_or_default());
        bytes += row.bytes();
    }
    let inferred = contract::infer(event_type, &payloads);
    if inferred.skipped == payloads.len() {
        return Err(Error::usage(
            format!(
                "{} has no row of the type `{event_type}` with a JSON object as its payload",
                config.outbox.table
            ),
            "spell the type as the table does; if rows are deleted at once, copy some events into a table first",
        ));
    }
    let mut manifest = Draft::default();
    let topic = event_type.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "-");
    manifest.set("topic", quoted(&topic));
    manifest.set("match", format_args!("[{}]", quoted(event_type)));
    if !inferred.renamed.is_empty() {
        manifest.section("v1.fields");
    }
    for (field, pointer) in &inferred.renamed {
        manifest.set(field, format_args!("{{ payload = {} }}", quoted(pointer)));
    }
    let (rows, skipped) = (payloads.len(), inferred.skipped);
    Ok(Drafted { rows, skipped, schema: inferred.schema, event_toml: manifest.to_string() })
}
