//! Reads the table as the rows that the WAL would have given, in bounded memory.

use std::{pin::Pin, sync::Arc};

use futures_util::{FutureExt, StreamExt};
use tokio_postgres::{SimpleQueryMessage, SimpleQueryStream};

use super::{
    database::Database,
    failure::from_client,
    messages,
    session::Session,
    table::{identifier, literal},
};
use crate::{
    config::{Mapping, spellings},
    error::{Error, Result},
    event::{Column, ColumnKind, Micros, Row},
};

const YEAR_ONE: Micros = -62_135_596_800_000_000;

/// Which rows to read. Those that `outbox.only` leaves out are never among them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Selection<'a> {
    /// An exported snapshot to read in.
    pub snapshot: Option<&'a str>,
    /// The user's own SQL, with or without a leading WHERE. It runs read-only.
    pub condition: Option<&'a str>,
    /// The rows that do not meet the condition instead; if there is none, all. `since` then keeps rows with no time.
    pub inverted: bool,
    /// The first `created_at` to include. Bounds need `created_at` to be a timestamp column.
    pub since: Option<Micros>,
    /// The first `created_at` to leave out.
    pub until: Option<Micros>,
    pub id: Option<&'a str>,
    /// By `created_at`, then `id`, as far as those are columns. Two scans of one snapshot give the same order.
    pub ordered: bool,
    /// As spelt in the table.
    pub event_type: Option<&'a str>,
    /// Only this many, the newest first.
    pub latest: Option<u32>,
}

/// Has a connection of its own, which ends with it.
pub struct Scan {
    session: Session,
    columns: Arc<[Column]>,
    rows: Option<Pin<Box<SimpleQueryStream>>>,
    estimate: u64,
}

impl Database {
    /// Once this returns, the snapshot's exporter may move on.
    pub async fn select(&self, selection: Selection<'_>) -> Result<Scan> {
        let session = self.another_session().await?;
        if !self.config.outbox.has_table() {
            tracing::warn!("events are messages and not rows, so none can be read back or sent again");
            return Ok(Scan { session, columns: messages::COLUMNS.clone(), rows: None, estimate: 0 });
        }
        let id_condition = match selection.id {
            Some(id) => self.id_sql(&session, id).await?,
            None => "true".into(),
        };
        let adopt = selection.snapshot.map(|name| format!("set transaction snapshot {}", literal(name)));
        session
            .rows(&format!("begin isolation level repeatable read read only; {}", adopt.unwrap_or_default()))
            .await?;
        let columns = self.table.columns(&session).await?.ok_or_else(|| self.table.missing())?;

        let mut conditions = vec![self.only_sql(), id_condition];
        for (bound, operator) in [(selection.since, ">="), (selection.until, "<")] {
            let or_null = if selection.inverted && operator == ">=" { " is not false" } else { "" };
            if let Some(bound) = bound {
                conditions.push(format!(
                    "({} {operator} {}){or_null}",
                    self.created_at_sql(&columns)?,
                    time_sql(bound)
                ));
            }
        }
        conditions.extend(selection.event_type.map(|name| self.type_sql(name)).transpose()?);
        let verdict = if selection.inverted { " is not true" } else { "" };
        conditions.extend(selection.condition.map(|it| format!("({}\n){verdict}", without_where(it))));
        let names: Vec<_> = columns.iter().map(|column| identifier(&column.name)).collect();
        let mut sql =
            format!("select {} from {} where {}", names.join(", "), self.table, conditions.join(" and "));
        let mapped = &self.config.outbox.columns;
        let mut order: Vec<_> = mapped.created_at.iter().chain([&mapped.id]).filter_map(column_sql).collect();
        if let Some(count) = selection.latest {
            sql += &format!(" order by {} limit {count}", self.newest_first_sql(&columns));
        } else if selection.ordered {
            order.push("tableoid, ctid".into());
            sql += &format!(" order by {}", order.join(", "));
        }

        // The extended protocol takes one statement only, so a condition cannot end the read-only transaction.
        let plan = session.patiently(session.client.query(&format!("explain {sql}"), &[])).await?;
        let plan = plan.map_err(|error| match error.as_db_error() {
            Some(refusal) if is_faulty_sql(refusal.code().code()) => Error::usage(
                format!("cannot select from {}: {}", self.table, refusal.message()),
                "correct the SQL condition, `outbox.only` or `[outbox.columns]`",
            ),
            _ => from_client(error),
        })?;
        let top = plan.first().and_then(|line| line.try_get::<_, &str>(0).ok());
        let estimate = top.and_then(|line| line.rsplit_once(" rows=")?.1.split(' ').next()?.parse().ok());
        let rows = Box::pin(session.client.simple_query_raw(&sql).await.map_err(from_client)?);
        Ok(Scan { session, columns, rows: Some(rows), estimate: estimate.unwrap_or(0) })
    }

    /// Compares in the column's own type, so that its index serves; text of another form matches nothing.
    async fn id_sql(&self, session: &Session, id: &str) -> Result<String> {
        let subject = column_sql(&self.config.outbox.columns.id).map_or_else(|| self.id_text_sql(), Ok)?;
        let condition = format!("{subject} = {}", literal(id));
        let trial = format!("select from {} where {condition} limit 0", self.table);
        let outcome = session.patiently(session.client.batch_execute(&trial)).await?;
        let is_other_form =
            outcome.is_err_and(|error| error.code().is_some_and(|it| it.code().starts_with("22")));
        Ok(if is_other_form { "false".into() } else { condition })
    }

    pub(super) fn id_text_sql(&self) -> Result<String> {
        self.text_sql(&self.config.outbox.columns.id).ok_or_else(|| {
            Error::usage("events have no id to look up", "map `outbox.columns.id` to a column")
        })
    }

    fn type_sql(&self, name: &str) -> Result<String> {
        let event_type = match &self.config.outbox.columns.event_type {
            Some(Mapping::Value(constant)) => Some(literal(constant)),
            mapping => mapping.as_ref().and_then(|mapping| self.text_sql(mapping)),
        };
        event_type.map(|event_type| format!("{event_type} = {}", literal(name))).ok_or_else(|| {
            Error::usage(
                "the rows have no type",
                "set `type` under [outbox.columns] to a column or a constant",
            )
        })
    }

    /// `None` for a constant.
    fn text_sql(&self, mapping: &Mapping) -> Option<String> {
        let columns = &self.config.outbox.columns;
        let document = columns.envelope.as_deref().map(identifier).or_else(|| column_sql(&columns.payload));
        match (mapping, document) {
            (Mapping::Column(name), _) => Some(format!("{}::text", identifier(name))),
            (Mapping::Payload(pointer), Some(document)) => {
                let step = |step: &str| literal(&step.replace("~1", "/").replace("~0", "~"));
                let path: Vec<_> = pointer.split('/').skip(1).map(step).collect();
                Some(format!("({document}::json #>> array[{}]::text[])", path.join(", ")))
            }
            _ => None,
        }
    }

    /// By time, else by a counter, else by when each row was last written.
    fn newest_first_sql(&self, columns: &[Column]) -> String {
        let is_counter = |column: &&Column| {
            column.kind == ColumnKind::Number
                && self.config.outbox.columns.id == Mapping::Column(column.name.clone())
        };
        let counter = || columns.iter().find(is_counter).map(|column| identifier(&column.name));
        self.created_at_sql(columns)
            .ok()
            .or_else(counter)
            .map_or("age(xmin)".into(), |column| column + " desc")
    }

    /// Refuses a value in `outbox.only` that its column cannot hold, which would silently match no row.
    pub async fn check_only(&self) -> Result<()> {
        if self.config.outbox.only.is_empty() {
            return Ok(());
        }
        let trial = format!("select from {} where {} limit 0", self.table, self.only_sql());
        let outcome = self.session.patiently(self.session.client.batch_execute(&trial)).await?;
        match outcome.as_ref().err().and_then(|error| error.as_db_error()) {
            Some(refusal) if refusal.code().code().starts_with("22") => Err(Error::usage(
                format!("`outbox.only` does not fit {}: {}", self.table, refusal.message()),
                "give each column a value of its own type",
            )),
            _ => Ok(()),
        }
    }

    /// True of the rows that are events.
    pub(super) fn only_sql(&self) -> String {
        let tests = self.config.outbox.only.iter().map(|(column, value)| {
            let values: Vec<_> =
                spellings(value).iter().map(|it| literal(it)).chain(["null".into()]).collect();
            format!("{} in ({})", identifier(column), values.join(", "))
        });
        tests.chain(["true".into()]).collect::<Vec<_>>().join(" and ")
    }

    /// Whether rows can be chosen by their time.
    pub async fn has_created_at(&self) -> Result<bool> {
        Ok(self.table_columns().await?.is_some_and(|columns| self.created_at_sql(&columns).is_ok()))
    }

    pub(super) fn created_at_sql(&self, columns: &[Column]) -> Result<String> {
        let mapping = &self.config.outbox.columns.created_at;
        let column = columns.iter().find(|column| {
            matches!(mapping, Some(Mapping::Column(name)) if *name == column.name)
                && matches!(column.kind, ColumnKind::Timestamp | ColumnKind::Timestamptz)
        });
        column.map(|column| identifier(&column.name)).ok_or_else(|| {
            Error::usage(
                format!("the rows of {} cannot be chosen by their time", self.table),
                "map `outbox.columns.created_at` to a timestamp column",
            )
        })
    }
}

impl Scan {
    /// The planner's guess at the number of rows, for a progress bar.
    pub fn estimate(&self) -> u64 {
        self.estimate
    }

    pub async fn next(&mut self) -> Result<Option<Row>> {
        while let Some(rows) = &mut self.rows {
            let message = match rows.next().now_or_never() {
                Some(message) => message,
                None => self.session.patiently(rows.next()).await?,
            };
            match message.transpose().map_err(from_client)? {
                Some(SimpleQueryMessage::Row(found)) => {
                    let values = (0..found.len()).map(|index| found.try_get(index));
                    let values = values.collect::<Result<Vec<_>, _>>().map_err(from_client)?;
                    let bytes = values.iter().flatten().map(|value| value.len()).sum();
                    let mut row = Row::with_capacity(self.columns.clone(), bytes);
                    values.into_iter().for_each(|value| row.push(value));
                    return Ok(Some(row));
                }
                Some(_) => {}
                None => {
                    self.rows = None;
                    self.session.rows("commit").await?;
                }
            }
        }
        Ok(None)
    }
}

fn column_sql(mapping: &Mapping) -> Option<String> {
    if let Mapping::Column(name) = mapping { Some(identifier(name)) } else { None }
}

/// An untyped literal, so that it fits `timestamp` (taken as UTC) and `timestamptz` alike.
pub fn time_sql(time: Micros) -> String {
    match jiff::Timestamp::from_microsecond(time) {
        Ok(exact) if time >= YEAR_ONE => format!("'{exact}'"),
        _ if time < 0 => "'-infinity'".into(),
        _ => "'infinity'".into(),
    }
}

fn without_where(condition: &str) -> &str {
    let condition = condition.trim().trim_end_matches(';');
    match condition.split_once(char::is_whitespace) {
        Some((first, rest)) if first.eq_ignore_ascii_case("where") => rest,
        _ => condition,
    }
}

fn is_faulty_sql(sqlstate: &str) -> bool {
    sqlstate != "42501" && ["42", "22", "0A"].iter().any(|class| sqlstate.starts_with(class))
}
