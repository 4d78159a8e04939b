//! The outbox table: its name, and its columns as both the WAL and a SELECT give them.

use std::{fmt, sync::Arc};

pub use postgres_protocol::escape::escape_identifier as identifier;

use super::session::Session;
use crate::{
    error::{Error, Result},
    event::{Column, ColumnKind},
};

/// Postgres cuts longer names.
const MAX_NAME_BYTES: usize = 63;

/// Built-in types by oid and by name. A domain is read as its base type.
const KINDS: [(u32, &str, ColumnKind); 12] = [
    (16, "bool", ColumnKind::Bool),
    (17, "bytea", ColumnKind::Bytea),
    (20, "int8", ColumnKind::Number),
    (21, "int2", ColumnKind::Number),
    (23, "int4", ColumnKind::Number),
    (114, "json", ColumnKind::Json),
    (700, "float4", ColumnKind::Number),
    (701, "float8", ColumnKind::Number),
    (1114, "timestamp", ColumnKind::Timestamp),
    (1184, "timestamptz", ColumnKind::Timestamptz),
    (1700, "numeric", ColumnKind::Number),
    (3802, "jsonb", ColumnKind::Json),
];

pub fn kind_by_oid(oid: u32) -> ColumnKind {
    KINDS.iter().find(|known| known.0 == oid).map_or(ColumnKind::Text, |known| known.2)
}

pub fn kind_by_name(name: &str) -> ColumnKind {
    KINDS.iter().find(|known| known.1 == name).map_or(ColumnKind::Text, |known| known.2)
}

pub fn literal(text: &str) -> String {
    postgres_protocol::escape::escape_literal(text).trim_start().to_owned()
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    /// `None` until the search path has settled a name that was written without one.
    pub schema: Option<String>,
    pub name: String,
}

/// Quoted, for SQL.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{}.", identifier(schema))?;
        }
        f.write_str(&identifier(&self.name))
    }
}

impl Table {
    pub fn parse(written: &str) -> Result<Self> {
        let parse = || match name_part(written)? {
            (name, "") => Some(Self { schema: None, name }),
            (schema, rest) => match name_part(rest.strip_prefix('.')?)? {
                (name, "") => Some(Self { schema: Some(schema), name }),
                _ => None,
            },
        };
        parse().ok_or_else(|| {
            Error::usage(
                format!("`outbox.table`: `{written}` is not the name of a table"),
                r#"write it as in SQL, such as outbox.events or '"Shop"."OutboxMessages"'"#,
            )
        })
    }

    pub async fn resolve(written: &str, session: &Session) -> Result<Self> {
        let mut table = Self::parse(written)?;
        if table.schema.is_none() {
            let sql = format!(
                "select coalesce((select nspname from pg_class c join pg_namespace n on n.oid = relnamespace
                                  where c.oid = to_regclass({})), current_schema(), 'public')",
                literal(&table.to_string())
            );
            table.schema = Some(session.row(&sql).await?.string(0));
        }
        Ok(table)
    }

    pub fn schema(&self) -> &str {
        self.schema.as_deref().unwrap_or("public")
    }

    /// SQL for the oid that the name stands for now, or NULL. It needs no privilege and takes no lock.
    pub fn oid_sql(&self) -> String {
        format!(
            "(select c.oid from pg_class c join pg_namespace n on n.oid = c.relnamespace
              where n.nspname = {} and c.relname = {} and c.relkind in ('r', 'p'))",
            literal(self.schema()),
            literal(&self.name)
        )
    }

    /// Generated columns are left out, as they are from the WAL.
    pub async fn columns(&self, session: &Session) -> Result<Option<Arc<[Column]>>> {
        let sql = format!(
            "with recursive typed as (
               select attnum, attname, atttypid from pg_attribute
               where attrelid = {} and attnum > 0 and not attisdropped and attgenerated = ''
               union all
               select attnum, attname, typbasetype from typed join pg_type t on t.oid = atttypid and typtype = 'd')
             select attname, atttypid from typed join pg_type t on t.oid = atttypid and typtype <> 'd'
             order by attnum",
            self.oid_sql()
        );
        let rows = session.rows(&sql).await?;
        let columns =
            rows.iter().map(|row| Ok(Column { name: row.string(0), kind: kind_by_oid(row.parse(1)?) }));
        Ok(Some(columns.collect::<Result<Arc<[_]>>>()?).filter(|columns| !columns.is_empty()))
    }

    pub fn missing(&self) -> Error {
        Error::usage(
            format!("the table {self} does not exist"),
            "run `outboxd setup`; for a table of your own, create it or correct `outbox.table`",
        )
    }
}

/// One identifier, folded as Postgres folds it, and what follows.
fn name_part(text: &str) -> Option<(String, &str)> {
    let text = text.trim_start();
    let (mut name, mut rest) = (String::new(), text);
    if text.starts_with('"') {
        while let Some(inside) = rest.strip_prefix('"') {
            let (piece, after) = inside.split_once('"')?;
            name.extend([piece, if after.starts_with('"') { "\"" } else { "" }]);
            rest = after;
        }
    } else {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii();
        rest = text.trim_start_matches(is_plain);
        name = text[..text.len() - rest.len()].to_ascii_lowercase();
    }
    name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
    (!name.is_empty() && !name.contains('\0')).then_some((name, rest.trim_start()))
}
