//! Turns an outbox row into a Kafka record.
//!
//! - `identify` gives the key that `route` gives, or else says that it cannot; a wrong key would let events overtake.
//! - A [`Fault`] names columns, fields and event types, and never a payload's values.

mod columns;
mod headers;
mod passthrough;
mod table;
#[cfg(test)]
mod tests;
mod view;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

pub use columns::check_columns;
use headers::{Facts, HeaderPlan};
pub use headers::{data_schema_suffix, event_source, id_header};
use jiff::tz::TimeZone;
use passthrough::{Passthrough, write_cell};
pub use passthrough::{check_event_topic, check_passthrough, template};
pub use table::Only;
use table::Table;
use view::{Layout, Take, View, bad_row};

use super::{
    Contracts,
    catalog::{Contract, Format},
    decode,
    encode::{Cell, Plan, Scratch},
    registry::{self, Client},
    schema::Unit,
    wire,
};
use crate::{
    config::{Config, Framing, WireText},
    error::Result,
    event::{Cause, ColumnKind, Fault, Identity, Key, Nullable, Origin, Record, Route, Row},
};

const JSON: &str = "application/json";
static UTC: TimeZone = TimeZone::UTC;

/// Clones share the plans.
#[derive(Clone)]
pub struct Router {
    layout: Layout,
    routes: Arc<Routes>,
    /// A `bytea` payload's bytes.
    document: Vec<u8>,
    text: Vec<u8>,
    scratch: Scratch,
}

struct Routes {
    table: Table,
    headers: HeaderPlan,
    types: Vec<EventType>,
    by_spelling: HashMap<String, usize>,
    passthrough: Option<Passthrough>,
}

struct EventType {
    name: String,
    topic: String,
    key: Option<Take>,
    zone: Option<TimeZone>,
    default_version: Option<u32>,
    versions: BTreeMap<u32, Version>,
}

struct Version {
    plan: Plan,
    /// The slot of each of the plan's columns.
    slots: Vec<usize>,
    /// What comes before the Avro datum; `None` if the wire format is JSON.
    prefix: Option<Vec<u8>>,
    data_schema: String,
}

enum Destination<'a> {
    Contract(&'a EventType),
    Passthrough(&'a Passthrough),
}

impl Router {
    /// Asks the registry afresh for every id, and registers what it lacks unless `register = false`.
    pub async fn new(config: &Config, contracts: &Contracts) -> Result<Self> {
        let settings = config.registry.as_ref().filter(|_| config.kafka.framing == Framing::Confluent);
        let client = settings.map(Client::new).transpose()?;
        let mut ids = Vec::new();
        for contract in contracts.iter() {
            ids.push(match (contract.manifest.format(), settings.zip(client.as_ref())) {
                (Format::Avro, Some((settings, client))) => {
                    Some(registry::ids(client, config, contract, settings.register).await?)
                }
                _ => None,
            });
        }
        Self::with_ids(config, contracts, ids)
    }

    /// For judging rows, without the registry. Its records must not be published: they lack the registry's ids.
    pub fn offline(config: &Config, contracts: &Contracts) -> Result<Self> {
        Self::with_ids(config, contracts, std::iter::repeat(None))
    }

    fn with_ids(
        config: &Config,
        contracts: &Contracts,
        ids: impl IntoIterator<Item = Option<BTreeMap<u32, u32>>>,
    ) -> Result<Self> {
        let (mut layout, mut types, mut by_spelling) = (Layout::default(), Vec::new(), HashMap::new());
        for (contract, ids) in contracts.iter().zip(ids) {
            let prefixes = match (contract.manifest.format(), ids) {
                (Format::Json, _) => BTreeMap::new(),
                (Format::Avro, Some(ids)) => {
                    ids.into_iter().map(|(version, id)| (version, wire::confluent_prefix(id))).collect()
                }
                (Format::Avro, None) => contract
                    .versions
                    .iter()
                    .map(|(&version, it)| (version, wire::single_object_prefix(it.fingerprint())))
                    .collect(),
            };
            let spellings = contract.manifest.spellings.iter().map(|spelling| spelling.get_ref());
            by_spelling
                .extend(spellings.chain([&contract.name]).map(|spelling| (spelling.clone(), types.len())));
            types.push(EventType::new(config, contract, prefixes, &mut layout));
        }
        let routes = Routes {
            table: Table::new(config, &mut layout),
            headers: HeaderPlan::new(config, &mut layout),
            passthrough: config
                .passthrough
                .as_ref()
                .map(|it| Passthrough::new(config, it, &mut layout))
                .transpose()?,
            types,
            by_spelling,
        };
        Ok(Self {
            layout,
            routes: routes.into(),
            document: Vec::new(),
            text: Vec::new(),
            scratch: Scratch::default(),
        })
    }

    /// Whether `outbox.only` lets the row through. One that lacks the column is an event, and `route` holds it.
    pub fn is_event(&mut self, row: &Row) -> bool {
        self.routes.table.is_event(self.layout.view(row)).unwrap_or(true)
    }

    /// Where the row goes, even if its payload does not fit.
    pub fn topic_of(&mut self, row: &Row) -> Option<String> {
        let view = self.routes.table.open(self.layout.view(row), &mut self.document).ok()?;
        let (event_type, mut topic) = (self.routes.table.event_type(view).ok()?, String::new());
        match self.routes.destination(event_type.as_ref()).ok()? {
            Destination::Contract(contract) => Some(contract.topic.clone()),
            Destination::Passthrough(passthrough) => {
                passthrough.write_topic(view, &mut topic).ok().map(|()| topic)
            }
        }
    }
}

impl Route for Router {
    fn route(&mut self, row: &Row, origin: Origin, record: &mut Record) -> Result<bool, Fault> {
        let (routes, table, view) = (&self.routes, &self.routes.table, self.layout.view(row));
        if !table.is_event(view)? {
            return Ok(false);
        }
        let view = table.open(view, &mut self.document)?;
        let (id, event_type) = (table.id(view)?, table.event_type(view)?);
        let destination = routes.destination(event_type.as_ref())?;
        let mut facts = Facts {
            id: &id.text,
            event_type: "",
            origin,
            data_schema: None,
            media_type: None,
            zone: Some(&UTC),
        };
        record.contract.clear();
        match destination {
            Destination::Contract(contract) => {
                let version = contract.version(table.version(view)?)?;
                let payload = table.payload(view)?;
                version.write(
                    table.inside(view, payload.as_ref()),
                    &mut self.scratch,
                    &mut self.text,
                    record.value.start(),
                )?;
                record.topic.clone_from(&contract.topic);
                record.contract.push_str(&contract.name);
                facts.event_type = &contract.name;
                facts.zone = contract.zone.as_ref();
                facts.data_schema = Some(&version.data_schema);
                facts.media_type = Some(if version.prefix.is_some() { "application/avro" } else { JSON });
            }
            Destination::Passthrough(passthrough) => {
                passthrough.write_topic(view, &mut record.topic)?;
                let payload = table.payload(view)?;
                passthrough.value.write(payload.as_ref(), &mut record.value)?;
                let is_json = passthrough.value.format == WireText::JsonString
                    || payload.is_some_and(|payload| payload.kind == ColumnKind::Json);
                facts.media_type = record.value.get().and(is_json.then_some(JSON));
                facts.event_type = event_type.as_ref().map_or(&record.topic, Cell::spelt);
            }
        }
        routes
            .write_key(view, Some(&destination), &mut record.key)
            .map_err(|fault| Fault { path: "key".into(), ..fault })?;
        routes.headers.write(view, &facts, &mut self.text, &mut record.headers)?;
        Ok(true)
    }

    fn identify(&mut self, row: &Row) -> Identity {
        let (routes, table, view) = (&self.routes, &self.routes.table, self.layout.view(row));
        let view = table.open(view, &mut self.document).unwrap_or(view);
        let event_type = table.event_type(view);
        let destination = event_type.as_ref().ok().and_then(|it| routes.destination(it.as_ref()).ok());
        let zone = if let Some(Destination::Contract(contract)) = destination {
            contract.zone.as_ref()
        } else {
            None
        };
        let mut key = Nullable::default();
        Identity {
            id: table.id(view).map(|id| id.text.into()).unwrap_or_default(),
            key: match routes.write_key(view, destination.as_ref(), &mut key) {
                Ok(()) => key.get().map_or(Key::Null, |bytes| Key::Bytes(bytes.into())),
                Err(_) => Key::Unreadable,
            },
            created_at: (routes.headers.created_at(view, zone.or(Some(&UTC))).ok().flatten())
                .and_then(|it| it.count(Unit::Micros).ok()),
            event_type: event_type.ok().flatten().map(|cell| cell.text.into()),
        }
    }

    fn with_payload(&self, row: &Row, payload: &[u8]) -> Result<Row, Fault> {
        self.routes.table.with_payload(&self.layout, row, payload)
    }
}

impl Routes {
    #[inline]
    fn destination(&self, event_type: Option<&Cell>) -> Result<Destination<'_>, Fault> {
        let contract = event_type.and_then(|cell| self.by_spelling.get(&*cell.text));
        let destination = contract.map(|&index| Destination::Contract(&self.types[index]));
        destination.or(self.passthrough.as_ref().map(Destination::Passthrough)).ok_or_else(|| {
            let message = event_type.map_or("the row has no type, and [passthrough] is not set".into(), |cell| {
                let name: String = cell.text.chars().take(200).flat_map(char::escape_debug).collect();
                format!("there is no contract for the type `{name}`; add one, or list the type under `match` in another")
            });
            Fault::new(Cause::UnknownType, message)
        })
    }

    /// With no `destination`, the key that a row of unknown type is taken to have.
    #[inline]
    fn write_key(
        &self,
        view: View,
        destination: Option<&Destination>,
        key: &mut Nullable,
    ) -> Result<(), Fault> {
        let mut write = |cell: Option<Cell>| match cell {
            Some(cell) => write_cell(&cell, WireText::Raw, key.start()),
            None => {
                key.set_null();
                Ok(())
            }
        };
        match destination {
            Some(Destination::Contract(EventType { key: Some(take), .. })) => {
                let payload = self.table.payload(view)?;
                match self.table.inside(view, payload.as_ref()).required(take)? {
                    Some(Cell { kind: ColumnKind::Json, .. }) if matches!(take, Take::Pointer(_)) => {
                        Err(bad_row("the key is an object or an array"))
                    }
                    cell => write(cell),
                }
            }
            Some(Destination::Passthrough(passthrough)) => {
                passthrough.key.write(self.table.key(view)?.as_ref(), key)
            }
            None if !self.table.has_key() && self.types.iter().any(|contract| contract.key.is_some()) => {
                Err(bad_row("only the row's contract could say what its key is"))
            }
            _ => write(self.table.key(view)?),
        }
    }
}

impl EventType {
    fn new(
        config: &Config,
        contract: &Contract,
        mut prefixes: BTreeMap<u32, Vec<u8>>,
        layout: &mut Layout,
    ) -> Self {
        let versions = contract.versions.keys().filter_map(|&number| {
            let plan = contract.plan(number)?;
            let slots = plan.columns.iter().map(|name| layout.slot(name)).collect();
            let data_schema = headers::data_schema(config, &contract.name, number);
            Some((number, Version { plan, slots, prefix: prefixes.remove(&number), data_schema }))
        });
        Self {
            versions: versions.collect(),
            name: contract.name.clone(),
            topic: config.prefixed(contract.manifest.topic.get_ref()),
            key: contract.manifest.key().map(|mapping| layout.take(mapping)),
            zone: contract.manifest.zone(),
            default_version: contract.default_version(),
        }
    }

    fn version(&self, written: Option<Cell>) -> Result<&Version, Fault> {
        let number = written.map_or(self.default_version, |cell| cell.text.parse().ok());
        number.and_then(|number| self.versions.get(&number)).ok_or_else(|| {
            let message = match number {
                Some(number) => format!("`{}` has no version {number}; deploy its v{number}.avsc", self.name),
                None => "the row's version is not a positive whole number".into(),
            };
            Fault::new(Cause::UnknownVersion, message)
        })
    }
}

impl Version {
    /// `view` points into the payload. `datum` is scratch space.
    fn write(
        &self,
        view: View,
        scratch: &mut Scratch,
        datum: &mut Vec<u8>,
        value: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let payload = view.document.or((!self.plan.reads_payload()).then_some(b"{}"));
        let payload =
            payload.ok_or_else(|| bad_row("the payload is NULL; only [passthrough] sends tombstones"))?;
        let column = |index: usize| view.lookup(self.slots[index]);
        if let Some(prefix) = &self.prefix {
            value.extend_from_slice(prefix);
            return Ok(self.plan.encode(payload, &column, scratch, value)?);
        }
        // By way of Avro, so that mappings, defaults and `ignore` apply and each value has one spelling.
        datum.clear();
        self.plan.encode(payload, &column, scratch, datum)?;
        decode::write_json(&self.plan.schema, datum, value)
            .ok_or_else(|| Fault::new(Cause::TooLarge, "the event is too large as JSON"))
    }
}
