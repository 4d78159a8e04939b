//! An event on its way: the row that Postgres gave, and the record that Kafka gets.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::position::{Lsn, Sequence};

/// The most that one row may weigh, as text. A larger one could not even be held.
pub const MAX_ROW_BYTES: usize = 32 << 20;

/// Microseconds since 1970, UTC.
pub type Micros = i64;

/// How to read a column's text. Stored in held records, so names never change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnKind {
    /// Every type not listed here: text, uuid, enums, dates.
    Text,
    Json,
    /// `\x` and hex digits.
    Bytea,
    Number,
    /// `t` or `f`.
    Bool,
    Timestamp,
    Timestamptz,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: ColumnKind,
}

/// One outbox row in Postgres's text format (ISO dates, UTC), whether it came from the WAL or a SELECT.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    columns: Arc<[Column]>,
    text: String,
    cells: Vec<Option<Range<usize>>>,
}

impl Row {
    /// An empty row with room for `bytes` of text; [`Row::push`] fills it column by column.
    pub fn with_capacity(columns: Arc<[Column]>, bytes: usize) -> Self {
        Self { text: String::with_capacity(bytes), cells: Vec::with_capacity(columns.len()), columns }
    }

    pub fn new<'a>(columns: Arc<[Column]>, values: impl IntoIterator<Item = Option<&'a str>>) -> Self {
        let mut row = Self::with_capacity(columns, 0);
        values.into_iter().for_each(|value| row.push(value));
        row
    }

    pub fn push(&mut self, value: Option<&str>) {
        self.cells.push(value.map(|value| {
            self.text.push_str(value);
            self.text.len() - value.len()..self.text.len()
        }));
    }

    /// Rows of one table shape share this allocation, so `Arc::ptr_eq` tells when look-ups can be reused.
    pub fn columns(&self) -> &Arc<[Column]> {
        &self.columns
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// The value of the column at `index`; `None` is NULL.
    pub fn value(&self, index: usize) -> Option<&str> {
        self.text.get(self.cells.get(index)?.clone()?)
    }

    pub fn values(&self) -> impl Iterator<Item = Option<&str>> {
        (0..self.columns.len()).map(|index| self.value(index))
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }
}

/// What the replication stream says, with everything that is not about the outbox left out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Wal {
    Begin {
        commit: Lsn,
        time: Micros,
    },
    Insert {
        change: Lsn,
        row: Row,
    },
    Commit {
        end: Lsn,
    },
    /// A keepalive: the server has decoded this far. Means nothing inside a transaction.
    Progress {
        upto: Lsn,
    },
}

/// Where and when a row was committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Origin {
    pub sequence: Sequence,
    pub commit_time: Micros,
}

/// What a row says about itself, as far as that can be read even when it cannot be encoded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub id: String,
    pub event_type: Option<String>,
    pub key: Key,
    pub created_at: Option<Micros>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Key {
    Null,
    /// The bytes that Kafka gets.
    Bytes(Vec<u8>),
    Unreadable,
}

/// A Kafka record. One is reused for every row, so routing allocates nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    pub topic: String,
    pub key: Nullable,
    pub value: Nullable,
    pub headers: Headers,
    /// The contract's name, or empty for passthrough: bounded, so fit for a metric label.
    pub contract: String,
}

impl Record {
    /// A little more than its key, value and headers take in Kafka, before compression.
    pub fn bytes(&self) -> usize {
        self.key.bytes.len() + self.value.bytes.len() + self.headers.packed.len()
    }
}

/// A byte buffer that can be null without giving up its allocation.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Nullable {
    bytes: Vec<u8>,
    present: bool,
}

impl Nullable {
    /// Makes it present and empty, to be written to.
    pub fn start(&mut self) -> &mut Vec<u8> {
        self.bytes.clear();
        self.present = true;
        &mut self.bytes
    }

    pub fn set_null(&mut self) {
        self.bytes.clear();
        self.present = false;
    }

    pub fn get(&self) -> Option<&[u8]> {
        self.present.then_some(&self.bytes)
    }
}

/// Kafka headers in order, packed into one buffer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Headers {
    packed: Vec<u8>,
}

const NULL_LENGTH: u32 = u32::MAX;

impl Headers {
    pub fn clear(&mut self) {
        self.packed.clear();
    }

    pub fn push(&mut self, name: &str, value: Option<&[u8]>) {
        for part in [Some(name.as_bytes()), value] {
            self.packed.extend(part.map_or(NULL_LENGTH, |part| part.len() as u32).to_le_bytes());
            self.packed.extend_from_slice(part.unwrap_or_default());
        }
    }

    /// Appends headers that were built beforehand.
    pub fn extend(&mut self, other: &Self) {
        self.packed.extend_from_slice(&other.packed);
    }

    pub fn packed(&self) -> &[u8] {
        &self.packed
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        Self::unpack(&self.packed)
    }

    /// The names and values in a copy of [`Headers::packed`].
    pub fn unpack(mut packed: &[u8]) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut part = move || {
            let (length, rest) = packed.split_first_chunk()?;
            packed = rest;
            match u32::from_le_bytes(*length) {
                NULL_LENGTH => Some(None),
                length => packed.split_off(..length as usize).map(Some),
            }
        };
        std::iter::from_fn(move || Some((part()??, part()?)))
    }
}

/// Why one event cannot go out. It names fields and sizes, never values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub cause: Cause,
    pub message: String,
    /// The dotted path of the field at fault, or empty.
    pub path: String,
}

/// Stored in held records and used as a metric label, so names never change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The payload or another column does not fit the contract.
    Payload,
    UnknownType,
    UnknownVersion,
    TooLarge,
    /// The topic is missing, forbidden, or unfit for the event.
    Topic,
    /// The broker refused the event when it was sent alone.
    Rejected,
    /// An earlier event with the same key is held.
    Queued,
}

impl Cause {
    pub const ALL: [Self; 7] = [
        Self::Payload,
        Self::UnknownType,
        Self::UnknownVersion,
        Self::TooLarge,
        Self::Topic,
        Self::Rejected,
        Self::Queued,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Payload => "payload",
            Self::UnknownType => "unknown_type",
            Self::UnknownVersion => "unknown_version",
            Self::TooLarge => "too_large",
            Self::Topic => "topic",
            Self::Rejected => "rejected",
            Self::Queued => "queued",
        }
    }
}

impl Fault {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into(), path: String::new() }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message)
    }
}

/// Turns rows into records. The contracts implement it; the relay's decisions depend on nothing more.
pub trait Route {
    /// Overwrites `record`. `Ok(false)` says that the row is no event, because `outbox.only` leaves it out.
    fn route(&mut self, row: &Row, origin: Origin, record: &mut Record) -> Result<bool, Fault>;

    /// The key is the one that `route` gives, or would give once the row's fault is mended.
    fn identify(&mut self, row: &Row) -> Identity;

    /// The same row with another payload.
    fn with_payload(&self, row: &Row, payload: &[u8]) -> Result<Row, Fault>;
}
