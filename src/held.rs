//! The records of the held topic.
//!
//! | Key | Value | Written by |
//! | --- | --- | --- |
//! | `row/<sequence>/<n>` | the row, in chunks | the leader |
//! | `state/<sequence>` | [`State`]; the event is held while this exists | the leader |
//! | `payload/<request>/<n>` | a replacement payload, in chunks | a command |
//! | `request/<request>` | [`Request`], until the leader has decided | a command |
//! | `decision/<request>` | [`Decision`], for good | the leader |
//! | `roster/<name>` | a [`Roster`] of ids | `setup` and `recover` |
//! | `review` | marks the end of a round of retries | the leader |

use serde::{Deserialize, Serialize};

use crate::{
    error::Result,
    event::{Column, Fault, Key, Micros, Row},
    position::Sequence,
    roster::Roster,
    stored,
};

/// Well under the smallest `max.message.bytes` in common use.
pub const CHUNK_BYTES: usize = 200_000;

/// A record for the held topic; no value makes it a tombstone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    pub key: String,
    pub value: Option<Vec<u8>>,
}

impl Note {
    fn put(key: String, record: &impl Serialize) -> Self {
        Self { key, value: Some(stored::encode(record)) }
    }

    fn erase(key: String) -> Self {
        Self { key, value: None }
    }

    pub fn review_ended() -> Self {
        Self::put("review".into(), &serde_json::Map::new())
    }

    pub fn bytes(&self) -> usize {
        self.key.len() + self.value.as_ref().map_or(0, Vec::len)
    }
}

/// Bytes that are stored as numbered records under one name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunked {
    pub name: String,
    pub chunks: u16,
}

impl Chunked {
    fn split(name: String, bytes: &[u8]) -> (Self, Vec<Note>) {
        let chunked = Self { name, chunks: bytes.len().div_ceil(CHUNK_BYTES).max(1) as u16 };
        let mut parts = bytes.chunks(CHUNK_BYTES);
        let notes =
            chunked.keys().map(|key| Note { key, value: Some(parts.next().unwrap_or_default().to_vec()) });
        let notes = notes.collect();
        (chunked, notes)
    }

    pub fn row(sequence: Sequence, chunks: u16) -> Self {
        Self { name: format!("row/{sequence}"), chunks }
    }

    pub fn keys(&self) -> impl Iterator<Item = String> {
        (0..self.chunks).map(|index| format!("{}/{index}", self.name))
    }
}

/// What waits behind a held event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blocks {
    /// Its key is null.
    Nothing,
    Key(KeyDigest),
    /// Its key cannot be read, so any later event might share it.
    Stream,
}

/// A key of any length in eight bytes. Two keys that collide merely wait for each other.
pub type KeyDigest = u64;

pub fn digest(key: &[u8]) -> KeyDigest {
    murmur2::murmur64a(key, 0)
}

impl Blocks {
    /// Whether a later event must wait for this one.
    pub fn delays(self, later: Self) -> bool {
        self == Self::Stream || self == later && self != Self::Nothing
    }
}

impl From<&Key> for Blocks {
    fn from(key: &Key) -> Self {
        match key {
            Key::Null => Self::Nothing,
            Key::Bytes(bytes) => Self::Key(digest(bytes)),
            Key::Unreadable => Self::Stream,
        }
    }
}

/// Everything about a held event but its row.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub sequence: Sequence,
    pub commit_time: Micros,
    pub id: String,
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    /// For people to read; `blocks` is what counts.
    pub key: Option<String>,
    pub blocks: Blocks,
    pub fault: Fault,
    pub row_chunks: u16,
    /// The payload that `held fix` put in place of the row's.
    pub fix: Option<Chunked>,
}

#[derive(Serialize, Deserialize)]
struct StoredRow<C, V> {
    columns: C,
    values: V,
}

impl State {
    fn key_of(sequence: Sequence) -> String {
        format!("state/{sequence}")
    }

    pub fn note(&self) -> Note {
        Note::put(Self::key_of(self.sequence), self)
    }

    /// The notes that hold `row`. The state comes last, so a reader that meets it has met the whole row.
    pub fn notes_with(mut self, row: &Row) -> Vec<Note> {
        let (chunked, mut notes) = Chunked::split(Chunked::row(self.sequence, 0).name, &encode_row(row));
        self.row_chunks = chunked.chunks;
        notes.push(self.note());
        notes
    }

    /// The notes that end a hold.
    pub fn erasure(sequence: Sequence, row_chunks: u16) -> Vec<Note> {
        let row = Chunked::row(sequence, row_chunks);
        std::iter::once(Self::key_of(sequence)).chain(row.keys()).map(Note::erase).collect()
    }
}

pub fn encode_row(row: &Row) -> Vec<u8> {
    stored::encode(&StoredRow { columns: &**row.columns(), values: row.values().collect::<Vec<_>>() })
}

/// The row whose chunks add up to `bytes`.
pub fn decode_row(bytes: &[u8]) -> Result<Row> {
    let StoredRow::<Vec<Column>, Vec<Option<String>>> { columns, values } =
        stored::decode("a held row", bytes)?;
    Ok(Row::new(columns.into(), values.iter().map(Option::as_deref)))
}

/// A held event's content, read back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Content {
    pub row: Row,
    pub fixed_payload: Option<Vec<u8>>,
}

/// What a person asks of the leader.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub id: String,
    pub action: Action,
    pub by: String,
    pub at: Micros,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    RetryAll,
    Retry(Sequence),
    Fix(Sequence, Chunked),
    Drop(Sequence),
}

impl Action {
    pub fn target(&self) -> Option<Sequence> {
        match *self {
            Self::RetryAll => None,
            Self::Retry(target) | Self::Fix(target, _) | Self::Drop(target) => Some(target),
        }
    }
}

impl Request {
    /// The notes of a replacement payload; they go ahead of the request that names them.
    pub fn payload_notes(request_id: &str, payload: &[u8]) -> (Chunked, Vec<Note>) {
        Chunked::split(format!("payload/{request_id}"), payload)
    }

    pub fn note(&self) -> Note {
        Note::put(format!("request/{}", self.id), self)
    }
}

/// A request that the leader has dealt with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub request: Request,
    /// The target as it stood; `None` if the request had none, or it was no longer held.
    pub event: Option<State>,
}

impl Decision {
    pub fn notes(&self) -> Vec<Note> {
        let id = &self.request.id;
        vec![Note::put(format!("decision/{id}"), self), Note::erase(format!("request/{id}"))]
    }
}

/// A record of the held topic, understood.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Item {
    RowBegins(Sequence),
    PayloadBegins(String),
    State(State),
    Erased(Sequence),
    Request(Request),
    RequestErased(String),
    Decision(Box<Decision>),
    ReviewEnded,
    Roster(Roster),
    RosterErased(String),
    /// Later chunks, and their tombstones.
    Other,
}

impl Item {
    pub fn parse(key: &[u8], value: Option<&[u8]>) -> Result<Self> {
        const WHAT: &str = "a record of the held topic";
        let key = str::from_utf8(key).map_err(|_| stored::foreign(WHAT))?;
        let sequence = |text: &str| text.parse().map_err(|_| stored::foreign(WHAT));
        let mut parts = key.split('/');
        Ok(match (parts.next().unwrap_or_default(), parts.next(), parts.next(), value) {
            ("row", Some(name), Some("0"), Some(_)) => Self::RowBegins(sequence(name)?),
            ("payload", Some(id), Some("0"), Some(_)) => Self::PayloadBegins(format!("payload/{id}")),
            ("row" | "payload", Some(_), Some(_), _) => Self::Other,
            ("state", Some(_), None, Some(value)) => Self::State(stored::decode(WHAT, value)?),
            ("state", Some(name), None, None) => Self::Erased(sequence(name)?),
            ("request", Some(_), None, Some(value)) => Self::Request(stored::decode(WHAT, value)?),
            ("request", Some(id), None, None) => Self::RequestErased(id.to_owned()),
            ("decision", Some(_), None, Some(value)) => Self::Decision(stored::decode(WHAT, value)?),
            ("roster", Some(_), None, Some(value)) => Self::Roster(stored::decode(WHAT, value)?),
            ("roster", Some(name), None, None) => Self::RosterErased(name.to_owned()),
            ("review", None, None, _) => Self::ReviewEnded,
            _ => return Err(stored::foreign(WHAT)),
        })
    }
}
