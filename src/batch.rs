//! What one Kafka transaction carries.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use crate::{
    checkpoint::{Checkpoint, Commit},
    error::Error,
    event::{Headers, Micros, Origin, Record},
    held::Note,
    position::Sequence,
};

/// Events for their topics, and notes for the held topic. The events' bytes share one buffer.
#[derive(Debug, Default)]
pub struct Batch {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    pub notes: Vec<Note>,
    /// What counts against the batch limit.
    pub load: usize,
    /// Events by contract.
    pub tally: BTreeMap<String, u64>,
}

#[derive(Debug)]
struct Entry {
    topic: Arc<str>,
    partition: i32,
    origin: Origin,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    headers: Range<usize>,
}

/// One event of a batch.
#[derive(Debug, Clone, Copy)]
pub struct Outgoing<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub sequence: Sequence,
    pub commit_time: Micros,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    packed_headers: &'a [u8],
}

impl<'a> Outgoing<'a> {
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        Headers::unpack(self.packed_headers)
    }
}

/// One for the record and one for each whole KiB, so that a single limit bounds both count and memory.
fn load(bytes: usize) -> usize {
    1 + bytes / 1024
}

impl Batch {
    pub fn push(&mut self, topic: Arc<str>, partition: i32, origin: Origin, record: &Record) {
        self.load += load(record.bytes());
        let mut store = |part: &[u8]| {
            self.bytes.extend_from_slice(part);
            self.bytes.len() - part.len()..self.bytes.len()
        };
        let (key, value) = (record.key.get().map(&mut store), record.value.get().map(&mut store));
        let headers = store(record.headers.packed());
        self.entries.push(Entry { topic, partition, origin, key, value, headers });
        match self.tally.get_mut(&record.contract) {
            Some(count) => *count += 1,
            None => drop(self.tally.insert(record.contract.clone(), 1)),
        }
    }

    pub fn note(&mut self, notes: impl IntoIterator<Item = Note>) {
        for note in notes {
            self.load += load(note.bytes());
            self.notes.push(note);
        }
    }

    pub fn events(&self) -> impl ExactSizeIterator<Item = Outgoing<'_>> {
        self.entries.iter().map(|entry| Outgoing {
            topic: &entry.topic,
            partition: entry.partition,
            sequence: entry.origin.sequence,
            commit_time: entry.origin.commit_time,
            key: entry.key.clone().map(|range| &self.bytes[range]),
            value: entry.value.clone().map(|range| &self.bytes[range]),
            packed_headers: &self.bytes[entry.headers.clone()],
        })
    }

    /// The transaction of its first event.
    pub fn oldest(&self) -> Option<Commit> {
        let origin = self.entries.first()?.origin;
        Some(Commit { lsn: origin.sequence.position.commit, time: origin.commit_time })
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.notes.is_empty()
    }

    /// Empties it for reuse, keeping no more than `keep_bytes` of buffer.
    pub fn recycle(&mut self, keep_bytes: usize) {
        self.bytes.clear();
        self.bytes.shrink_to(keep_bytes);
        self.entries.clear();
        self.notes.clear();
        self.tally.clear();
        self.load = 0;
    }
}

/// A batch with the checkpoint that is true once the batch is in Kafka.
#[derive(Debug)]
pub struct Sealed {
    pub batch: Batch,
    pub checkpoint: Checkpoint,
}

/// A batch that has been tried, given back so that its buffers can be used again.
#[derive(Debug)]
pub struct Published {
    pub sealed: Sealed,
    pub outcome: Result<(), Failure>,
}

/// Why a batch did not commit, or may not have. Only the checkpoint in Kafka can say which.
#[derive(Debug, Clone)]
pub struct Failure {
    pub error: Error,
    /// The broker's reason, when it refused a record as such. An outage never sets this.
    pub rejection: Option<String>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, rejection: None }
    }
}

/// What the cluster says about a topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TopicState {
    Ready(TopicInfo),
    Missing,
    Forbidden,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TopicInfo {
    pub partitions: u32,
    /// `None` when the cluster does not tell.
    pub can_write: Option<bool>,
    pub can_read: Option<bool>,
    /// Empty when we may not describe them.
    pub settings: BTreeMap<String, String>,
}

impl TopicInfo {
    pub fn max_bytes(&self) -> Option<usize> {
        self.settings.get("max.message.bytes")?.parse().ok()
    }

    /// Whether `cleanup.policy` includes `policy`.
    pub fn cleans_up_by(&self, policy: &str) -> bool {
        self.settings.get("cleanup.policy").is_some_and(|policies| policies.contains(policy))
    }
}
