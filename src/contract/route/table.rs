//! `[outbox]`: which rows are events, and where their parts are.

use super::view::{Layout, Take, View, bad_row};
use crate::{
    config::{Config, Mapping, spellings},
    contract::{encode::Cell, json::Json},
    event::{ColumnKind, Fault, Row},
};

pub struct Table {
    /// Columns, each with the values that it may have.
    only: Vec<(usize, Vec<String>)>,
    /// The column that pointers in the configuration point into.
    document: usize,
    payload: Take,
    id: Take,
    event_type: Option<Take>,
    version: Option<Take>,
    key: Option<Take>,
}

/// `[outbox]` by itself, for callers that route nothing.
pub struct Only(Table, Layout);

impl Only {
    pub fn new(config: &Config) -> Self {
        let mut layout = Layout::default();
        Self(Table::new(config, &mut layout), layout)
    }

    pub fn takes(&mut self, row: &Row) -> bool {
        self.0.is_event(self.1.view(row)).unwrap_or(true)
    }

    /// The event as text, out of its envelope.
    pub fn payload(&mut self, row: &Row) -> Option<String> {
        let mut buffer = Vec::new();
        let view = self.0.open(self.1.view(row), &mut buffer).ok()?;
        let payload = self.0.payload(view).ok()?;
        String::from_utf8(self.0.inside(view, payload.as_ref()).document?.into()).ok()
    }
}

/// The payload's column, or the envelope's.
pub fn document_column(config: &Config) -> &str {
    match &config.outbox.columns.payload {
        Mapping::Column(name) => name,
        _ => config.outbox.columns.envelope.as_deref().unwrap_or_default(),
    }
}

impl Table {
    pub fn new(config: &Config, layout: &mut Layout) -> Self {
        let columns = &config.outbox.columns;
        let [event_type, version, key] = [&columns.event_type, &columns.version, &columns.key]
            .map(|it| it.as_ref().map(|it| layout.take(it)));
        Self {
            only: config
                .outbox
                .only
                .iter()
                .map(|(name, value)| (layout.slot(name), spellings(value)))
                .collect(),
            document: layout.slot(document_column(config)),
            payload: layout.take(&columns.payload),
            id: layout.take(&columns.id),
            event_type,
            version,
            key,
        }
    }

    #[inline]
    pub fn is_event(&self, view: View) -> Result<bool, Fault> {
        for (slot, values) in &self.only {
            if !view
                .column(*slot)?
                .is_some_and(|cell| values.iter().any(|it| it == cell.spelt() || *it == cell.text))
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The view in which the configuration's pointers work. A `bytea` is decoded into `buffer`.
    #[inline]
    pub fn open<'a>(&self, view: View<'a>, buffer: &'a mut Vec<u8>) -> Result<View<'a>, Fault> {
        let document = match view.column(self.document)? {
            Some(cell) if cell.kind == ColumnKind::Bytea => {
                buffer.clear();
                cell.unhex(buffer).map_err(bad_row)?;
                Some(&buffer[..])
            }
            Some(Cell { text: std::borrow::Cow::Borrowed(text), .. }) => Some(text.as_bytes()),
            _ => None,
        };
        Ok(view.pointing_into(document))
    }

    /// The view in which a contract's pointers work: they point into the event, not its envelope.
    #[inline]
    pub fn inside<'a>(&self, view: View<'a>, payload: Option<&'a Cell>) -> View<'a> {
        match self.payload {
            Take::Pointer(_) => view.pointing_into(payload.map(|cell| cell.text.as_bytes())),
            _ => view,
        }
    }

    #[inline]
    pub fn payload<'a>(&'a self, view: View<'a>) -> Result<Option<Cell<'a>>, Fault> {
        if view.document.is_none() { Ok(None) } else { view.required(&self.payload) }
    }

    #[inline]
    pub fn id<'a>(&'a self, view: View<'a>) -> Result<Cell<'a>, Fault> {
        view.required(&self.id)?.ok_or_else(|| bad_row("the row's id is NULL"))
    }

    #[inline]
    pub fn event_type<'a>(&'a self, view: View<'a>) -> Result<Option<Cell<'a>>, Fault> {
        view.optional(self.event_type.as_ref())
    }

    #[inline]
    pub fn version<'a>(&'a self, view: View<'a>) -> Result<Option<Cell<'a>>, Fault> {
        view.optional(self.version.as_ref())
    }

    #[inline]
    pub fn key<'a>(&'a self, view: View<'a>) -> Result<Option<Cell<'a>>, Fault> {
        self.key.as_ref().map_or(Ok(None), |take| view.required(take))
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// In an envelope only the event is replaced; where the envelope has none, `payload` becomes the envelope.
    pub fn with_payload(&self, layout: &Layout, row: &Row, payload: &[u8]) -> Result<Row, Fault> {
        let name = layout.name(self.document);
        let index = row.index_of(name).ok_or_else(|| bad_row(format!("the row has no column `{name}`")))?;
        let old = Cell { kind: row.columns()[index].kind, text: row.value(index).unwrap_or_default().into() };
        let mut document = Vec::new();
        if old.kind != ColumnKind::Bytea || old.unhex(&mut document).is_err() {
            document = old.text.as_bytes().into();
        }
        let member = if let Take::Pointer(pointer) = &self.payload {
            pointer.find(&document).ok().flatten()
        } else {
            None
        };
        let is_json = || str::from_utf8(payload).is_ok_and(|text| Json::parse(text).is_ok());
        if (member.is_some() || old.kind == ColumnKind::Json) && !is_json() {
            return Err(bad_row("the new payload is not valid JSON"));
        }
        document.splice(member.unwrap_or(0..document.len()), payload.iter().copied());
        let text = match old.kind {
            ColumnKind::Bytea => format!("\\x{}", hex::encode(document)),
            _ => String::from_utf8(document).map_err(|_| bad_row("the new payload is not UTF-8"))?,
        };
        let values =
            row.values().enumerate().map(|(at, value)| if at == index { Some(&*text) } else { value });
        Ok(Row::new(row.columns().clone(), values))
    }
}
