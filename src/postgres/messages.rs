//! Events that are transactional logical messages, written by `outbox.emit_message`, and not rows of a table.
//!
//! The stream does not name a message's author, so this source is refused while every role can write one.

use std::sync::{Arc, LazyLock};

use crate::{
    error::{Error, Refusal, Result},
    event::{Column, ColumnKind, Row},
};

/// With the NUL that ends it on the wire.
pub const PREFIX: &[u8] = b"outboxd\0";
const FORMAT: &str = "1";

/// SQL for the statement that closes `pg_logical_emit_message` to PUBLIC, or NULL if it is closed.
pub const REVOKE_SQL: &str = "(select 'revoke execute on function ' || string_agg(oid::regprocedure::text, ', ')
                                      || ' from public;'
    from pg_proc where proname = 'pg_logical_emit_message' and has_function_privilege('public', oid, 'execute'))";

/// Those of `outbox.events`.
pub static COLUMNS: LazyLock<Arc<[Column]>> = LazyLock::new(|| {
    use ColumnKind::{Json, Number, Text, Timestamptz};
    let names = ["id", "type", "version", "key", "payload", "headers", "created_at"];
    let kinds = [Text, Text, Number, Text, Json, Json, Timestamptz];
    names.into_iter().zip(kinds).map(|(name, kind)| Column { name: name.into(), kind }).collect()
});

/// `revoke` is what [`REVOKE_SQL`] gave.
pub fn check_closed(revoke: Option<&str>) -> Result<()> {
    let message = "every role may call pg_logical_emit_message, and so could publish any event";
    revoke.map_or(Ok(()), |fix| Err(Error::refused(Refusal::UnsafeSetting, message, fix)))
}

/// The content is a JSON array of strings: the format's version, then a value for each column.
pub fn row(content: &[u8]) -> Result<Row> {
    let values: Vec<Option<String>> = serde_json::from_slice(content).unwrap_or_default();
    match values.split_first() {
        Some((Some(format), values)) if format == FORMAT && values.len() == COLUMNS.len() => {
            Ok(Row::new(COLUMNS.clone(), values.iter().map(Option::as_deref)))
        }
        _ => Err(Error::refused(
            Refusal::FormatUnknown,
            "a logical message with the prefix `outboxd` is not as this release's outbox.emit_message writes it",
            "upgrade outboxd, and write such messages only through outbox.emit_message",
        )),
    }
}
