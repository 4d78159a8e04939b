//! A record's headers: CloudEvents, then `[headers]`, then the row's own, which cannot replace either.

use std::io::Write;

use jiff::tz::TimeZone;
use jiter::{Jiter, JiterError, Peek};

use super::view::{Layout, Take, View, bad_row};
use crate::{
    config::Config,
    contract::{
        encode::Cell,
        schema::Unit,
        time::{self, Moment},
    },
    event::{ColumnKind, Fault, Headers, Origin},
};

const ID: &str = "ce_id";
const POSITION: &str = "ce_outboxposition";
const DATA_SCHEMA: &str = "ce_dataschema";
const CONTENT_TYPE: &str = "content-type";
/// Confluent's deserializers would trust it over the id in the value.
const SCHEMA_ID: &str = "__value_schema_id";

/// The header that carries the row's id, if any does.
pub fn id_header(config: &Config) -> Option<String> {
    let (mapped, id) = (&config.headers.mapped, &config.outbox.columns.id);
    let is_built_in = config.headers.cloudevents && mapped.iter().all(|(name, _)| name != ID);
    if is_built_in {
        Some(ID.into())
    } else {
        mapped.iter().find(|(_, mapping)| mapping == id).map(|(name, _)| name.clone())
    }
}

/// The value of `ce_source`.
pub fn event_source(config: &Config) -> String {
    format!("outboxd://{}", config.name)
}

pub fn data_schema(config: &Config, contract: &str, version: u32) -> String {
    event_source(config) + &data_schema_suffix(contract, version)
}

pub fn data_schema_suffix(contract: &str, version: u32) -> String {
    format!("/{contract}/v{version}")
}

enum Content {
    Fixed(String),
    Id,
    Type,
    Time,
    DataSchema,
    MediaType,
    Position,
    Mapped(Take),
}

pub struct HeaderPlan {
    ours: Vec<(String, Content)>,
    created_at: Option<Take>,
    of_row: Option<Take>,
}

/// What the headers say about one event.
pub struct Facts<'a> {
    pub id: &'a str,
    pub event_type: &'a str,
    pub origin: Origin,
    pub data_schema: Option<&'a str>,
    pub media_type: Option<&'a str>,
    /// For a `created_at` without one.
    pub zone: Option<&'a TimeZone>,
}

impl HeaderPlan {
    pub fn new(config: &Config, layout: &mut Layout) -> Self {
        let built_in = [
            ("ce_specversion", Content::Fixed("1.0".into())),
            (ID, Content::Id),
            ("ce_source", Content::Fixed(event_source(config))),
            ("ce_type", Content::Type),
            ("ce_time", Content::Time),
            (DATA_SCHEMA, Content::DataSchema),
            (CONTENT_TYPE, Content::MediaType),
            (POSITION, Content::Position),
        ];
        let mut ours: Vec<(String, _)> = built_in
            .into_iter()
            .filter(|_| config.headers.cloudevents)
            .map(|(name, it)| (name.into(), it))
            .collect();
        for (name, mapping) in &config.headers.mapped {
            let content = Content::Mapped(layout.take(mapping));
            match ours.iter_mut().find(|(known, _)| known == name) {
                Some(replaced) => replaced.1 = content,
                None => ours.push((name.clone(), content)),
            }
        }
        let columns = &config.outbox.columns;
        let [created_at, of_row] =
            [&columns.created_at, &columns.headers].map(|it| it.as_ref().map(|it| layout.take(it)));
        Self { ours, created_at, of_row }
    }

    pub fn created_at(&self, view: View, zone: Option<&TimeZone>) -> Result<Option<Moment>, Fault> {
        let moment = view.optional(self.created_at.as_ref())?.map(|cell| time::instant(&cell.text, zone));
        moment.transpose().map_err(|cause| Fault { path: "created_at".into(), ..bad_row(cause) })
    }

    /// `text` is scratch space.
    pub fn write(
        &self,
        view: View,
        facts: &Facts,
        text: &mut Vec<u8>,
        headers: &mut Headers,
    ) -> Result<(), Fault> {
        headers.clear();
        for (name, content) in &self.ours {
            let value = match content {
                Content::Fixed(value) => Some(value.as_bytes()),
                Content::Id => Some(facts.id.as_bytes()),
                Content::Type => Some(facts.event_type.as_bytes()),
                Content::DataSchema => facts.data_schema.map(str::as_bytes),
                Content::MediaType => facts.media_type.map(str::as_bytes),
                Content::Position => Some(&facts.origin.sequence.to_ascii()[..]),
                Content::Time => Some(self.time(view, facts, text)?),
                Content::Mapped(take) => {
                    let cell = view.optional(Some(take))?;
                    headers.push(name, cell.as_ref().map(|cell| as_connect(cell, text)).transpose()?);
                    continue;
                }
            };
            if value.is_some() {
                headers.push(name, value);
            }
        }
        match view.optional(self.of_row.as_ref())? {
            Some(cell) => (self.write_own(&cell.text, facts, text, headers)).map_err(|_| Fault {
                path: "headers".into(),
                ..bad_row("expected a JSON object of names and values")
            }),
            None => Ok(()),
        }
    }

    fn time<'t>(&self, view: View, facts: &Facts, text: &'t mut Vec<u8>) -> Result<&'t [u8], Fault> {
        text.clear();
        if let Some(Cell { kind: ColumnKind::Timestamptz, text: written }) =
            view.optional(self.created_at.as_ref())?
            && let Some(utc) = written.strip_suffix("+00").filter(|utc| utc.as_bytes().get(10) == Some(&b' '))
        {
            // Postgres's own text, which is two characters away from RFC 3339.
            text.extend_from_slice(utc.as_bytes());
            text[10] = b'T';
            text.push(b'Z');
        } else {
            let committed = || Moment::from_count(facts.origin.commit_time, Unit::Micros);
            let moment = self.created_at(view, facts.zone)?.unwrap_or_else(committed);
            moment.write_utc(None, text).ok_or_else(|| bad_row("the event's time is after the year 9999"))?;
        }
        Ok(text)
    }

    fn is_reserved(&self, name: &str, facts: &Facts) -> bool {
        let is_written =
            |content: &Content| !matches!(content, Content::MediaType) || facts.media_type.is_some();
        self.ours.iter().any(|(ours, content)| ours.eq_ignore_ascii_case(name) && is_written(content))
            || name == POSITION
            || (name == SCHEMA_ID && facts.data_schema.is_some())
    }

    /// A string goes out as its text, null as a null header, and any other value as JSON.
    fn write_own(
        &self,
        json: &str,
        facts: &Facts,
        name: &mut Vec<u8>,
        headers: &mut Headers,
    ) -> Result<(), JiterError> {
        let mut jiter = Jiter::new(json.as_bytes());
        let mut member = if jiter.peek()? == Peek::Null {
            jiter.known_null().map(|()| None)?
        } else {
            jiter.next_object()?
        };
        while let Some(written) = member {
            let is_reserved = self.is_reserved(written, facts);
            name.clear();
            name.extend_from_slice(written.as_bytes());
            let (peek, start) = (jiter.peek()?, jiter.current_index());
            let value = if peek == Peek::String {
                Some(jiter.known_str()?.as_bytes())
            } else {
                jiter.known_skip(peek)?;
                (peek != Peek::Null).then(|| jiter.slice_to_current(start))
            };
            if !is_reserved {
                headers.push(&String::from_utf8_lossy(name), value);
            }
            member = jiter.next_key()?;
        }
        jiter.finish()
    }
}

/// A column as Debezium and Kafka Connect's header converter spell it.
fn as_connect<'t>(cell: &'t Cell, text: &'t mut Vec<u8>) -> Result<&'t [u8], Fault> {
    text.clear();
    let respelt = match (cell.kind, || time::instant(&cell.text, Some(&TimeZone::UTC))) {
        (ColumnKind::Bytea, _) => text.write_all(cell.to_base64().map_err(bad_row)?.as_bytes()).ok(),
        (ColumnKind::Timestamp, moment) => {
            moment().and_then(|it| it.count(Unit::Micros)).ok().and_then(|it| write!(text, "{it}").ok())
        }
        (ColumnKind::Timestamptz, moment) => moment().ok().and_then(|it| it.write_utc(Some(6), text)),
        _ => None,
    };
    Ok(if respelt.is_some() { text } else { cell.spelt().as_bytes() })
}
