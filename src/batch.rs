//! What one Kafka transaction carries.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use crate::{
    checkpoint::{Checkpoint, Commit},
    error::Error,
    event::{Headers, Micros, Origin, Record},
    held::Note,
    position::Sequence,
};

/// Events for their topics, and notes for the held topic.
#[derive(Debug, Default)]
pub struct Batch {
    lanes: BTreeMap<(i32, Arc<str>), Lane>,
    pub notes: Vec<Note>,
    /// What counts against the batch limit.
    pub load: usize,
    /// Events by contract.
    pub tally: BTreeMap<String, u64>,
    /// The transaction of its first event.
    pub oldest: Option<Commit>,
}

/// One partition's events. Kept together, they pass through librdkafka with far fewer cache misses.
#[derive(Debug, Default)]
struct Lane {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

#[derive(Debug)]
struct Entry {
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

    /// As [`Record::bytes`].
    pub fn bytes(&self) -> usize {
        [self.key, self.value, Some(self.packed_headers)].into_iter().flatten().map(<[u8]>::len).sum()
    }
}

/// One for the record and one for each whole KiB, so that a single limit bounds both count and memory.
fn load(bytes: usize) -> usize {
    1 + bytes / 1024
}

impl Batch {
    pub fn push(&mut self, topic: Arc<str>, partition: i32, origin: Origin, record: &Record) {
        self.load += load(record.bytes());
        self.oldest.get_or_insert(Commit { lsn: origin.sequence.position.commit, time: origin.commit_time });
        let lane = self.lanes.entry((partition, topic)).or_default();
        lane.bytes.reserve(record.bytes());
        let mut store = |part: &[u8]| {
            lane.bytes.extend_from_slice(part);
            lane.bytes.len() - part.len()..lane.bytes.len()
        };
        let (key, value) = (record.key.get().map(&mut store), record.value.get().map(&mut store));
        let headers = store(record.headers.packed());
        lane.entries.push(Entry { origin, key, value, headers });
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

    /// For each partition, its events in order.
    pub fn lanes(&self) -> impl Iterator<Item = impl Iterator<Item = Outgoing<'_>>> {
        self.lanes.iter().map(|((partition, topic), Lane { bytes, entries })| {
            entries.iter().map(|entry| Outgoing {
                topic,
                partition: *partition,
                sequence: entry.origin.sequence,
                commit_time: entry.origin.commit_time,
                key: entry.key.clone().map(|range| &bytes[range]),
                value: entry.value.clone().map(|range| &bytes[range]),
                packed_headers: &bytes[entry.headers.clone()],
            })
        })
    }

    /// Partition by partition.
    pub fn events(&self) -> impl Iterator<Item = Outgoing<'_>> {
        self.lanes().flatten()
    }

    pub fn event_count(&self) -> u64 {
        self.tally.values().sum()
    }

    pub fn is_empty(&self) -> bool {
        self.load == 0
    }

    /// Empties it for reuse. It keeps room for twice what it held, so that one huge event is soon forgotten.
    pub fn recycle(&mut self) {
        self.lanes.retain(|_, Lane { bytes, entries }| {
            bytes.shrink_to(2 * bytes.len());
            entries.shrink_to(2 * entries.len());
            bytes.clear();
            entries.drain(..).len() > 0
        });
        self.notes.clear();
        self.tally.clear();
        (self.load, self.oldest) = (0, None);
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
